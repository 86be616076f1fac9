// The list of tables, narrowed as one types. The address holds the search.
"use strict";

const AT_ONCE = 100;
const MOST_COLUMNS = 3;
const [form, list, more] = [".finder", "#found", "#more"].map((selector) => document.querySelector(selector));
let found = [];

function entry({ table, columns }) {
  const hit = (column) =>
    h(
      "p",
      { class: "hit" },
      h("a", { href: columnAddress(column) }, h("code", {}, column.name)),
      " ",
      column.description,
    );
  const others = columns.length - MOST_COLUMNS;
  return h(
    "li",
    {},
    h(
      "div",
      {},
      h("a", { class: "name", href: address(table) }, table.name),
      table.kind !== "mart" && h("span", { class: "tag" }, table.kind),
      table.description
        ? h("p", { class: "summary" }, table.description)
        : !columns.length && h("p", { class: "summary type" }, table.columns.map((column) => column.name).join(", ")),
      columns.slice(0, MOST_COLUMNS).map(hit),
      others > 0 && h("p", { class: "hit" }, `and ${counted(others, "more column")}`),
    ),
    h("span", { class: "muted" }, table.owner),
    badge(table.badge),
  );
}

function showMore() {
  const added = found.slice(list.children.length, list.children.length + AT_ONCE).map(entry);
  list.append(...added);
  more.hidden = list.children.length === found.length;
  return added;
}

function update() {
  const asked = Object.fromEntries([...new FormData(form)].filter(([, value]) => value));
  const isNarrowed = Object.keys(asked).length > 0;
  const unknown = [...form.querySelectorAll("select")].map((field) => unknownChoice(field, field.name)).find(Boolean);
  found = unknown ? [] : search({ ...asked, owner: form.elements.owner.selectedOptions[0].dataset.key });
  list.replaceChildren();
  list.hidden = !found.length;
  showMore();
  const count = found.length ? counted(found.length, "result") : (unknown ?? "Nothing matches. Try fewer words.");
  document.getElementById("count").textContent = isNarrowed ? count : "";
  return isNarrowed ? `?${new URLSearchParams(asked)}` : "index.html";
}

form.addEventListener("input", () => history.replaceState(null, "", update()));
form.addEventListener("submit", (event) => {
  event.preventDefault();
  list.querySelector("a")?.focus();
});
more.addEventListener("click", () => showMore()[0].querySelector("a").focus());

document.addEventListener("keydown", (event) => {
  const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
  const stops = [form.elements.q, ...list.querySelectorAll("a")];
  // While a word is being composed, the arrows choose among its spellings.
  if (step && !event.isComposing && stops.includes(event.target)) {
    event.preventDefault();
    stops[stops.indexOf(event.target) + step]?.focus();
  }
});

const given = new URLSearchParams(location.search);
form.elements.q.value = given.get("q") ?? "";
for (const field of form.querySelectorAll("select")) choose(field, given.get(field.name));
update();
