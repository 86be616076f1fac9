// The page of one table. Its address says which column's path, or which date's results, it shows.
"use strict";

const table = TABLES.find((each) => each.name === PAGE.name);
const part = (id) => document.getElementById(id);

part("columns")?.append(columnList(table));
if (part("sql")) colourSql(part("sql"));
if (PAGE.builds) part("builds").append(...buildPlots(PAGE.builds));
if (PAGE.builds && PAGE.deadlines.length) {
  const days = strip("Deadline", DATA.dates, PAGE.deadlines, () => "#builds");
  part("builds").append(
    h("div", { class: "card loose" }, h("h3", {}, "Its deadline"), dateAxis(DATA.dates), days, legend(PAGE.deadlines)),
  );
}
const showResults = PAGE.results ? resultsIn(part("results"), PAGE.results) : () => {};

function followAddress() {
  const place = new URLSearchParams(location.hash.slice(1));
  const column = table.columns.find((each) => each.name === place.get("column"));
  if (column) showColumnPath(column);
  else if (part("graph") && !(place.has("on") && part("graph").firstChild)) showTableLineage(table);
  showResults(place.get("on"));

  // The sections were empty when the browser looked for the place.
  const section = part(column ? "lineage" : place.has("on") ? "guards" : location.hash.slice(1));
  if (section && !(place.has("on") && section.contains(document.activeElement))) {
    section.tabIndex = -1;
    section.focus({ preventScroll: true });
    section.scrollIntoView();
  }
}

addEventListener("hashchange", followAddress);
followAddress();
