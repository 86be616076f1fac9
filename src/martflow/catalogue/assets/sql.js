// Colours SQL. A token that it gets wrong only has the wrong colour.
"use strict";

const KEYWORDS =
  "all and array as asc between by case cast create cross declare default desc distinct else end except exists false " +
  "from full function group having in inner intersect interval is join left like limit not null on or order outer over " +
  "partition qualify recursive replace returns right select struct table temp then true union unnest using view when " +
  "where window with";
const TOKENS = {
  comment: /--.*|#.*|\/\*[^]*?\*\//,
  string: /'''[^]*?'''|"""[^]*?"""|'(?:\\.|[^'\\\n])*'|"(?:\\.|[^"\\\n])*"/,
  quoted: /`[^`]*`/,
  constant: /@\w+|\b\d+(?:\.\d+)?\b/,
  keyword: new RegExp(`(?<![\\w.])(?:${KEYWORDS.replaceAll(" ", "|")})\\b`),
};

function colourSql(element) {
  const pattern = new RegExp(
    Object.entries(TOKENS)
      .map(([kind, { source }]) => `(?<${kind}>${source})`)
      .join("|"),
    "gi",
  );
  const [text, coloured] = [element.textContent, new DocumentFragment()];
  let end = 0;
  for (const token of text.matchAll(pattern)) {
    const kind = Object.keys(TOKENS).find((each) => token.groups[each]);
    coloured.append(text.slice(end, token.index), h("span", { class: kind }, token[0]));
    end = token.index + token[0].length;
  }
  element.replaceChildren(coloured, text.slice(end));
}
