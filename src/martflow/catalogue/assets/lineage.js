// The lineage of a table or of one of its columns, and what a change to it touches.
"use strict";

const MOST_SOURCES = 24;
const HOW = {
  same: "Unchanged from ",
  computed: "Computed from ",
  count: "A count of rows",
  made: "Set by the query",
  unknown: "Not known",
};

/** `asked` is the name of a column that the address gives, and that the table lacks. */
function showTableLineage(table, asked) {
  const lack =
    asked === null ? [] : [h("p", { class: "note warning path" }, `It has no column “${asked}” that is known here.`)];
  document.getElementById("path").replaceChildren(...lack);
  document.getElementById("touches").replaceChildren(touchList(table, table.name, touchedByTable(table)));
  document.getElementById("graph").hidden = false;
  // A table at the top or the bottom has the other side's room too.
  const levels = { parents: table.children.length ? 2 : 4, children: table.parents.length ? 2 : 4 };
  drawGraph(document.getElementById("graph"), table, {
    levels,
    look: (each) => ({
      href: address(each),
      above: [each.name.slice(0, each.name.lastIndexOf(".")), each.kind !== "mart" && each.kind]
        .filter(Boolean)
        .join(" · "),
      name: each.name.slice(each.name.lastIndexOf(".") + 1),
      classes: `${each.kind} ${each.badge[1]}`,
      verdict: each.badge,
      hint: [each.name, each.badge[0], each.description].filter(Boolean).join("\n"),
    }),
  });
}

function showColumnPath(column) {
  const sources = sourcesOf(column);
  document
    .getElementById("path")
    .replaceChildren(
      h(
        "div",
        { class: "note path" },
        h(
          "p",
          {},
          `${column.table.name}.`,
          h("strong", {}, column.name),
          " ",
          h("span", { class: "type" }, column.type),
          " ",
          column.description,
        ),
        sources.length > 0 &&
          h("p", { id: "sources" }, "It goes back to ", columnLinks(sources, MOST_SOURCES, column.table), "."),
        h(
          "p",
          { class: "muted" },
          column.parents.length > 0 && "A solid line passes it on unchanged, and a dashed one computes it. ",
          h("a", { href: "#lineage" }, "Show the tables"),
        ),
      ),
    );
  const [{ table }, frame] = [column, document.getElementById("graph")];
  const list = touchList(table, `${table.name}.${column.name}`, touched(table, column.starts), true);
  document.getElementById("touches").replaceChildren(list);
  frame.hidden = !column.parents.length;
  drawGraph(frame, column, {
    levels: { parents: 12, children: 0 },
    isDashed: (each) => each.how !== "same",
    look: (each) => ({
      href: columnAddress(each),
      above: shortName(each.table, column.table),
      name: each.name,
      classes: each.table.kind,
      hint: [`${each.table.name}.${each.name}`, each.type, each.description].filter(Boolean).join("\n"),
    }),
  });
}

function sourcesOf(column) {
  const above = new Set(column.parents);
  for (const each of above) each.parents.forEach((parent) => above.add(parent));
  return [...above].filter((each) => ["source", "seed"].includes(each.table.kind));
}
