// The lineage of a table, or the path of one of its columns.
"use strict";

const MOST_SOURCES = 24;
const HOW = {
  same: "Unchanged from ",
  computed: "Computed from ",
  count: "A count of rows",
  made: "Set by the query",
  unknown: "Not known",
};

function showTableLineage(table) {
  document.getElementById("path").replaceChildren();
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
      classes: `${each.kind} ${each.badge?.[1] ?? ""}`,
      hint: [each.name, each.badge?.[0], each.description].filter(Boolean).join("\n"),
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
          "A solid line passes it on unchanged, and a dashed one computes it. ",
          h("a", { href: "#lineage" }, "Show the tables"),
        ),
      ),
    );
  drawGraph(document.getElementById("graph"), column, {
    levels: { parents: 12, children: 2 },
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
  return [...above].filter((each) => each.table.kind === "source");
}
