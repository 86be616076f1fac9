// Finds tables by name, column, description, owner and tag.
"use strict";

/** Case, width, accents and the two kana scripts make no difference, nor does _ for a space. */
function folded(text) {
  const hiragana = (katakana) => String.fromCharCode(katakana.charCodeAt(0) - 0x60);
  return text
    .normalize("NFKD")
    .replace(/[\u0300-\u036f]/g, "")
    .normalize("NFC")
    .toLowerCase()
    .replace(/[ァ-ヶ]/g, hiragana)
    .replaceAll("_", " ");
}

/** Japanese has no spaces between its words, so the browser's dictionary finds them. */
function wordsOf(query) {
  const segmenter = Intl.Segmenter && new Intl.Segmenter("ja", { granularity: "word" });
  const split = (word) =>
    segmenter && /[ぁ-ヶ一-龠]/.test(word)
      ? [...segmenter.segment(word)].filter((part) => part.isWordLike).map((part) => part.segment)
      : [word];
  // Words in quotes must stand together. Other punctuation around a word is no part of it.
  const quoted = /["“„«「]([^"“”»」]+)["“”»」]/;
  const parts = query.normalize("NFKC").split(quoted);
  const words = parts.flatMap((part, place) => (place % 2 ? [part] : part.split(/[\s_]+/).flatMap(split)));
  return words
    .map((word) => folded(word).replace(/^[\p{P}`\s]+|[\p{P}`\s]+$/gu, "") || folded(word).trim())
    .filter(Boolean);
}

/** An English word finds its singular and its plural. A plural that only adds to the word is found anyway. */
function formsOf(word) {
  const endings = [
    [/(?<=\w\w)ies$/, "y"],
    [/(?<=\w[^aeiou])y$/, "ies"],
    [/(?<=\w(?:[sxz]|ch|sh))es$/, ""],
    [/(?<=\w\w[^s])s$/, ""],
  ];
  return [...new Set([word, ...endings.map(([ending, other]) => word.replace(ending, other))])];
}

function has(text, forms) {
  return forms.some((form) => text.includes(form));
}

function textsOf(table) {
  return (table.texts ??= {
    name: folded(table.name),
    about: folded([table.description, table.owner, ...table.tags].join("\n")),
    columns: table.columns.map((column) => folded(`${column.name}\n${column.description}`)),
  });
}

/** Null unless each word is somewhere, in one of its forms. `columns` are those that best explain the match. */
function match(table, words, phrase) {
  const { name, about, columns } = textsOf(table);
  let score = name === phrase || name.endsWith(`.${phrase}`) ? 100 : 0;
  for (const word of words) {
    const weight = has(name, word) ? 8 : has(about, word) ? 4 : columns.some((text) => has(text, word)) ? 1 : 0;
    if (!weight) return null;
    score += weight;
  }
  const hits = columns.map((text) => words.filter((word) => has(text, word)).length);
  const most = Math.max(1, ...hits);
  score += hits.includes(words.length) ? 2 : 0;
  score += [name, about, ...columns].some((text) => text.includes(phrase)) ? 2 : 0;
  return { table, score, columns: table.columns.filter((_, place) => hits[place] === most) };
}

/** The best first. `owner` is the key of one. */
function search({ q = "", kind, owner, tag }) {
  const chosen = TABLES.filter(
    (table) =>
      (!kind || table.kind === kind) && (!owner || table.owners.includes(owner)) && (!tag || table.tags.includes(tag)),
  );
  const words = wordsOf(q);
  if (!words.length) return chosen.map((table) => ({ table, columns: [] }));
  const [forms, phrase] = [words.map(formsOf), words.join(" ")];
  return chosen
    .map((table) => match(table, forms, phrase))
    .filter(Boolean)
    .sort((a, b) => b.score - a.score);
}
