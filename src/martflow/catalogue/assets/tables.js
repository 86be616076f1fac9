// Links up the tables and columns of data.js, which refer to each other by number.
"use strict";

const TABLES = DATA.tables.map((table) => ({ description: "", owner: "", tags: [], columns: [], ...table, children: [] }));

for (const table of TABLES) {
  table.wholeRow = { name: "(whole row)", table, parents: [], children: [], isRow: true };
  for (const column of table.columns) Object.assign(column, { table, children: [] });
}

for (const table of TABLES) {
  const columnAt = ([number, place]) => TABLES[number].columns[place] ?? TABLES[number].wholeRow;
  table.parents = (table.parents ?? []).map((number) => TABLES[number]);
  for (const column of table.columns) {
    column.parents = (column.parents ?? []).map(columnAt);
    column.inherits &&= columnAt(column.inherits);
    column.description = (column.inherits ?? column).description ?? "";
  }
  for (const node of [table, ...table.columns]) {
    for (const parent of node.parents) parent.children.push(node);
  }
}

function columnAddress(column) {
  return address(column.table, column.isRow ? null : { column: column.name });
}

function columnLink(column) {
  return h("a", { class: "name quiet", href: columnAddress(column) },
    h("span", { class: "muted" }, `${column.table.name}${column.isRow ? " " : "."}`), h("wbr"), column.name);
}
