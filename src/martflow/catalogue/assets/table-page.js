// The page of one table. Its address says which column's path, or which date's results, it shows.
"use strict";

const table = TABLES.find((each) => each.name === PAGE.name);
const part = (id) => document.getElementById(id);

part("columns")?.append(columnList(table));
if (PAGE.builds) part("builds").append(...buildPlots(PAGE.builds));
const daysCard = (name, cells, href) =>
  h(
    "div",
    { class: "card loose" },
    h("h3", {}, name),
    dateAxis(DATA.dates),
    strip(name, DATA.dates, cells, () => href),
    legend(cells),
  );
if (PAGE.builds && PAGE.deadlines.length) part("builds").append(daysCard("Its deadline", PAGE.deadlines, "#builds"));
if (PAGE.probes) part("probes").append(daysCard("Its probe", PAGE.probes, "#probes"));
const showResults = PAGE.results ? resultsIn(part("results"), PAGE.results) : showNoResults;

function showNoResults(date) {
  part("no-results")?.remove();
  if (date !== null) part("guards")?.firstChild.after(noResultFor(date));
}

function followAddress() {
  const place = new URLSearchParams(location.hash.slice(1));
  const column = table.columns.find((each) => each.name === place.get("column"));
  if (column) showColumnPath(column);
  else if (part("graph") && !(place.has("on") && part("graph").firstChild))
    showTableLineage(table, place.get("column"));
  showResults(place.get("on"));

  // The sections were empty when the browser looked for the place.
  const section = part(place.has("column") ? "lineage" : place.has("on") ? "guards" : location.hash.slice(1));
  if (section && !(place.has("on") && section.contains(document.activeElement))) {
    section.tabIndex = -1;
    section.focus({ preventScroll: true });
    section.scrollIntoView();
  }
}

addEventListener("hashchange", followAddress);
followAddress();
