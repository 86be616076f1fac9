// What a change can touch. The edges are those that `martflow impact` walks, in review/column_graph.py.
"use strict";

/** Each is a column of a table or, with no name, its choice of rows. */
const PLACES = TABLES.flatMap((table) => (table.places ?? []).map((name) => ({ table, name })));

/** Maps each place that is reached to the mart at which its way first became doubtful, if it did. */
function walk(reached, kinds) {
  for (const [place, lostIn] of reached) {
    for (const edges of kinds) {
      for (const child of edges[place] ?? []) {
        if (!reached.has(child)) reached.set(child, lostIn ?? (edges === DATA.sure ? null : PLACES[child].table));
      }
    }
  }
  return reached;
}

/** The marts below `origin` that a change to these places can change, each with what of it can. */
function touched(origin, starts = []) {
  const reached = walk(new Map(starts.map((place) => [place, null])), [DATA.sure]);
  const certain = new Set([...reached.keys()].map((place) => PLACES[place].table));
  const byTable = Map.groupBy(walk(reached, [DATA.sure, DATA.doubtful]), ([place]) => PLACES[place].table);
  const whatOf = (table, places) => {
    const lostIn = !certain.has(table) && places[0][1];
    if (lostIn) return `cannot tell: ${lostIn === table ? "it" : `${lostIn.name}, above it,`} ${lostIn.doubt}`;
    const names = places
      .map(([place]) => place)
      .sort((a, b) => a - b)
      .map((place) => PLACES[place].name);
    return names.includes("") ? "its rows" : [...new Set(names)].join(", ");
  };
  return [...byTable]
    .filter(([table]) => table !== origin && table.kind !== "source")
    .map(([table, places]) => ({ table, what: () => whatOf(table, places) }));
}

/** All that is downstream, and the files with errors that may be. A wildcard and its shards count as one table. */
function touchedByTable(origin) {
  const same = [origin, ...(origin.sameAs ?? []).map((number) => TABLES[number])];
  const below = new Set(same.flatMap((table) => table.children));
  for (const each of below) each.children.forEach((child) => below.add(child));
  const own = PLACES.flatMap(({ table }, place) => (same.includes(table) ? [place] : []));
  for (const { table } of touched(origin, own)) below.add(table);
  return [...below].filter((table) => table !== origin).map((table) => ({ table }));
}

function touchList(origin, name, found, isOpen) {
  const marts = found.toSorted((a, b) => (a.table.name < b.table.name ? -1 : 1));
  const readers = [origin, ...marts.map(({ table }) => table)].flatMap((table) =>
    table.usedBy.map((reader) => ({ ...reader, table })),
  );
  const changes = `A change to ${name} can change ${marts.length ? counted(marts.length, "mart") : "no other mart"}.`;
  const headline = readers.length ? `${changes} It reaches ${counted(readers.length, "outside reader")}.` : changes;
  if (!marts.length && !readers.length) return h("p", { class: "card empty loose" }, headline);

  const tableLink = (table) => h("a", { class: "name", href: address(table) }, table.name);
  const martRow = ({ table, what }) =>
    h("tr", {}, [
      h("td", {}, tableLink(table)),
      h("td", {}, ownerLink(table.owner)),
      h("td", { class: "date", "data-label": "Deadline" }, table.deadline),
      what && h("td", { class: "text", "data-label": "Can change" }, what()),
    ]);
  const readerRow = ({ name, url, owner, table }) =>
    h("tr", {}, [
      h("td", { class: "name" }, url ? h("a", { href: url, rel: "noreferrer" }, name) : name),
      h("td", {}, owner && ownerLink(owner)),
      h("td", { class: "date", "data-label": "Reads" }, tableLink(table)),
    ]);
  const owners = [...Map.groupBy(marts, ({ table }) => table.owner)].sort((a, b) => b[1].length - a[1].length);
  const lists = () => [
    marts.length > 0 && [
      h(
        "p",
        { class: "owners" },
        owners.map(([owner, own]) =>
          h("span", { class: "tag" }, ownerLink(owner), ` ${own.length.toLocaleString("en")}`),
        ),
      ),
      h(
        "div",
        { class: "scroll marts" },
        grid(["Mart", "Owner", "Deadline", ...(marts[0].what ? ["What can change"] : [])], marts.map(martRow)),
      ),
    ],
    readers.length > 0 &&
      h("div", { class: "scroll readers" }, grid(["Used by", "Owner", "Reads"], readers.map(readerRow))),
  ];
  // A closed list can have a thousand rows, which are made when it is opened.
  const complete = () => card.children.length > 1 || fill(card, {}, lists());
  const card = h("details", { class: "card touches", open: isOpen, toggle: complete }, h("summary", {}, headline));
  if (isOpen) complete();
  return card;
}

function ownerLink(owner) {
  return h(
    "a",
    { class: owner ? "quiet" : "muted", href: `${ROOT}owners/${DATA.ownerFiles[owner]}` },
    owner || "No owner",
  );
}
