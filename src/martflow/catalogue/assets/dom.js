// What every page's scripts share. They are classic scripts, since a page opened from a file may load no module.
"use strict";

const ROOT = document.body.dataset.root;
const PAGE = JSON.parse(document.getElementById("page-data")?.textContent ?? "{}");

/** An element. Strings among the children become text, never markup. Empty children and attributes are left out. */
function h(tag, attributes = {}, ...children) {
  return fill(document.createElement(tag), attributes, children);
}

function svg(tag, attributes = {}, ...children) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name, value);
    else if (value || value === 0) element.setAttribute(name, value);
  }
  element.append(...children.flat(Infinity).filter(Boolean));
  return element;
}

function joined(items, separator = ", ") {
  return items.flatMap((item, index) => (index ? [separator, item] : [item]));
}

function counted(number, noun) {
  return `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;
}

function badge([text, tone]) {
  return h("span", { class: `badge ${tone}` }, text);
}

/** On a phone, the cells of a stacked table go one below the other. */
function grid(headings, rows, kind = "stacked") {
  return h(
    "table",
    { class: kind },
    h(
      "thead",
      {},
      h(
        "tr",
        {},
        headings.map((heading) => h("th", {}, heading)),
      ),
    ),
    h("tbody", {}, rows),
  );
}

/** The address of a table's page, with a place on it such as {column: "sales"}. */
function address(table, place) {
  return `${ROOT}tables/${table.file}${place ? `#${new URLSearchParams(place)}` : ""}`;
}

/** Sets a list to what the address asks for. A value that it lacks is added, so that nothing else passes for it. */
function choose(field, value) {
  const isIt = (option) => [option.value.toLowerCase(), option.dataset.key].includes(value.toLowerCase());
  const known = value
    ? ([...field.options].find((option) => option.value === value) ?? [...field.options].find(isIt))
    : field.options[0];
  field.hidden &&= !value;
  (known ?? field.appendChild(h("option", { value, class: "unknown" }, value))).selected = true;
}

function unknownChoice(field, noun) {
  return field.selectedOptions[0].matches(".unknown") ? `The project has no ${noun} “${field.value}”.` : null;
}

// A night that never ran has not written the site again either, so only the reader's clock can tell.
const HOURS_OLD = (Date.now() - Date.parse(document.body.dataset.written)) / 3_600_000;
if (HOURS_OLD > 26) {
  const age = counted(Math.round(HOURS_OLD / 24), "day");
  const words = `This site was written ${age} ago. Its verdicts are those of then, and may no longer hold.`;
  document.querySelector("main").prepend(h("p", { class: "note warning banner" }, words));
}

document.addEventListener("keydown", (event) => {
  if (event.key === "/" && !event.target.matches("input, select") && !event.ctrlKey && !event.metaKey) {
    event.preventDefault();
    document.getElementById("search").focus();
  }
});
