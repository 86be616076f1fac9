// Finds tables by name, column, description, owner and tag.
"use strict";

/** Case, width, accents' spelling and the two kana scripts make no difference, nor does _ for a space. */
function folded(text) {
  const hiragana = (katakana) => String.fromCharCode(katakana.charCodeAt(0) - 0x60);
  return text
    .normalize("NFKC")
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
  return query
    .normalize("NFKC")
    .split(/[\s_]+/)
    .flatMap(split)
    .map(folded)
    .filter(Boolean);
}

function textsOf(table) {
  return (table.texts ??= {
    name: folded(table.name),
    about: folded([table.description, table.owner, ...table.tags].join("\n")),
    columns: table.columns.map((column) => folded(`${column.name}\n${column.description}`)),
  });
}

/** Null unless each word is somewhere. `columns` are those that best explain the match. */
function match(table, words, phrase) {
  const { name, about, columns } = textsOf(table);
  let score = name === phrase || name.endsWith(`.${phrase}`) ? 100 : 0;
  for (const word of words) {
    const weight = name.includes(word)
      ? 8
      : about.includes(word)
        ? 4
        : columns.some((text) => text.includes(word))
          ? 1
          : 0;
    if (!weight) return null;
    score += weight;
  }
  const hits = columns.map((text) => words.filter((word) => text.includes(word)).length);
  const most = Math.max(1, ...hits);
  score += hits.includes(words.length) ? 2 : 0;
  score += [name, about, ...columns].some((text) => text.includes(phrase)) ? 2 : 0;
  return { table, score, columns: table.columns.filter((_, place) => hits[place] === most) };
}

/** The best first. */
function search({ q = "", kind, owner, tag }) {
  const chosen = TABLES.filter(
    (table) =>
      (!kind || table.kind === kind) && (!owner || table.owner === owner) && (!tag || table.tags.includes(tag)),
  );
  const words = wordsOf(q);
  if (!words.length) return chosen.map((table) => ({ table, columns: [] }));
  const phrase = folded(q).trim();
  return chosen
    .map((table) => match(table, words, phrase))
    .filter(Boolean)
    .sort((a, b) => b.score - a.score);
}
