// Links up the tables and columns of data.js, which refer to each other by number.
"use strict";

const TABLES = DATA.tables.map((table) => ({
  description: "",
  owner: "",
  owners: [],
  tags: [],
  usedBy: [],
  columns: [],
  ...table,
  children: [],
}));

for (const table of TABLES) {
  table.wholeRow = { name: "*", table, parents: [], children: [], isRow: true };
  // What a column leads to is a list, in touches.js.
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
  for (const parent of table.parents) parent.children.push(table);
}

function columnAddress(column) {
  return address(column.table, column.isRow ? null : { column: column.name });
}

/** The dataset of the table `near` goes without saying. */
function shortName(table, near) {
  const dataset = near.name.slice(0, near.name.lastIndexOf(".") + 1);
  return table.name.startsWith(dataset) ? table.name.slice(dataset.length) : table.name;
}

/** Grouped by table, as in "orders (id, day), raw.shops.name". */
function columnLinks(columns, most, near) {
  const link = (column) => h("a", { class: "quiet", href: columnAddress(column) }, column.name);
  const group = ([table, own]) => {
    const name = shortName(table, near);
    return own.length > 1 ? [`${name} (`, joined(own.map(link)), ")"] : [`${name}.`, link(own[0])];
  };
  const groups = [...Map.groupBy(columns.slice(0, most), (column) => column.table)].map(group);
  return h(
    "span",
    { class: "relatives" },
    joined(groups),
    columns.length > most && ` and ${columns.length - most} more`,
  );
}
