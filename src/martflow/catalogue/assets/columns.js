// The list of a table's columns.
"use strict";

const MOST_RELATIVES = 6;

function columnList(table) {
  const isSource = table.kind === "source";
  const hasOrigins = !isSource && table.kind !== "seed";
  const lack = isSource ? [h("code", {}, "martflow pull"), " fetches them."] : "They show once it has been built.";
  if (!table.columns.length) return h("p", { class: "card empty" }, "Its columns are not known. ", lack);

  const isDescribed = table.columns.some((column) => column.description);
  const row = (column) => {
    const count = touched(table, column.starts).length;
    const depth = column.name.split(".").length - 1;
    return h(
      "tr",
      {},
      h(
        "td",
        { style: depth > 0 && `padding-left: ${1 + depth}rem` },
        h(
          "a",
          { class: "name", href: columnAddress(column), title: "Show where it comes from, and what it touches" },
          column.name,
        ),
      ),
      h("td", { class: "type" }, column.type),
      isDescribed &&
        h(
          "td",
          { class: "text" },
          column.description,
          column.inherits && [
            " ",
            h(
              "a",
              { class: "tag", href: columnAddress(column.inherits), title: `From ${column.inherits.table.name}` },
              "inherited",
            ),
          ],
        ),
      hasOrigins && h("td", { class: "origin" }, HOW[column.how], columnLinks(column.parents, MOST_RELATIVES, table)),
      h(
        "td",
        { class: "number", "data-label": "Touches" },
        h("a", { class: !count && "muted", href: columnAddress(column) }, count ? counted(count, "mart") : "no mart"),
      ),
    );
  };
  const headings = ["Column", "Type", isDescribed && "Description", hasOrigins && "Comes from", "Touches"];
  return h("div", { class: "card" }, grid(headings.filter(Boolean), table.columns.map(row)));
}
