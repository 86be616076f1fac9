// The list of a table's columns.
"use strict";

const MOST_RELATIVES = 6;

function columnList(table) {
  const isSource = table.kind === "source";
  const lack = isSource ? [h("code", {}, "martflow pull"), " fetches them."] : "They show once it has been built.";
  if (!table.columns.length) return h("p", { class: "card empty" }, "Its columns are not known. ", lack);

  const isDescribed = table.columns.some((column) => column.description);
  const row = (column) => {
    const depth = column.name.split(".").length - 1;
    return h(
      "tr",
      {},
      h(
        "td",
        { style: depth > 0 && `padding-left: ${1 + depth}rem` },
        h("a", { class: "name", href: columnAddress(column), title: "Show its path" }, column.name),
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
      h(
        "td",
        { class: "origin" },
        isSource ? column.children.length > 0 && "Used by " : HOW[column.how],
        columnLinks(isSource ? column.children : column.parents, MOST_RELATIVES, table),
      ),
    );
  };
  const headings = ["Column", "Type", isDescribed && "Description", isSource ? "Goes to" : "Comes from"];
  return h("div", { class: "card" }, grid(headings.filter(Boolean), table.columns.map(row)));
}
