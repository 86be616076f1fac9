// Validations and deadlines by day.
"use strict";

const FIRST_ROWS = 20;

function showStrips(section, rows, hrefOf) {
  if (!section || !rows.length) return;
  const line = (row) =>
    h(
      "div",
      { class: "line" },
      h("div", {}, h("a", { class: "name", href: hrefOf(row) }, row.name), h("span", { class: "muted" }, row.owner)),
      strip(row.name, PAGE.dates, row.cells, (date) => hrefOf(row, date)),
    );
  const lines = h("div", {}, rows.slice(0, FIRST_ROWS).map(line));
  const click = (event) => {
    lines.append(...rows.slice(FIRST_ROWS).map(line));
    lines.children[FIRST_ROWS].querySelector("a").focus();
    event.target.remove();
  };
  fill(section, {}, [
    h(
      "div",
      { class: "card lines" },
      h("div", { class: "line" }, h("div"), dateAxis(PAGE.dates)),
      lines,
      legend(rows.flatMap((row) => row.cells)),
    ),
    rows.length > FIRST_ROWS && h("button", { class: "more", click }, `Show all ${rows.length.toLocaleString("en")}`),
  ]);
}

showStrips(document.getElementById("validations"), PAGE.validations, (row, on) =>
  on ? address(row, { on }) : `${address(row)}#guards`,
);
showStrips(document.getElementById("deadlines"), PAGE.deadlines, (row) => `${address(row)}#builds`);
