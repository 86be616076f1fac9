// The lists of Health, Cost and the owners. Each can be sorted, and the address can narrow all of them to one owner.
"use strict";

const FIRST_ROWS = 20;
const ownerField = document.getElementById("owner");
const isWanted = (row) => {
  const key = ownerField?.value && ownerField.selectedOptions[0].dataset.key;
  return !ownerField?.value || (row.dataset.owners ?? "").split(" ").includes(key);
};

/** Returns a function that shows the rows again. */
function listing(card) {
  const [body, headings] = [card.querySelector("tbody"), [...card.querySelectorAll("th")]];
  const rows = [...body.rows];
  const none = h("p", { class: "card empty" }, "This owner has nothing here.");
  const more = h("button", { class: "more" });
  let isWhole = false;
  card.after(none, more);
  card.classList.add("ready");

  function show() {
    const wanted = rows.filter(isWanted);
    const shown = new Set(isWhole ? wanted : wanted.slice(0, FIRST_ROWS));
    for (const row of rows) row.hidden = !shown.has(row);
    for (const row of shown) complete(row, headings);
    [card.hidden, none.hidden, more.hidden] = [!wanted.length, wanted.length > 0, shown.size === wanted.length];
    card.classList.toggle("single", wanted.length === 1);
    more.textContent = `Show all ${wanted.length.toLocaleString("en")}`;
    return wanted;
  }

  function sortBy(heading, place) {
    const valueOf = ({ cells }) =>
      cells[place].dataset.sort ? Number(cells[place].dataset.sort) : cells[place].textContent;
    const isNumeric = typeof valueOf(rows[0]) === "number";
    const isDescending = heading.ariaSort ? heading.ariaSort === "ascending" : isNumeric;
    const compare = isNumeric ? (a, b) => a - b : new Intl.Collator("en", { numeric: true }).compare;
    rows.sort((a, b) => compare(valueOf(a), valueOf(b)) * (isDescending ? -1 : 1));
    for (const each of headings) each.ariaSort = null;
    heading.ariaSort = isDescending ? "descending" : "ascending";
    body.append(...rows);
    show();
  }

  more.addEventListener("click", () => {
    isWhole = true;
    show()[FIRST_ROWS].querySelector("a")?.focus();
  });
  for (const [place, heading] of headings.entries()) {
    if (heading.matches(".days")) {
      heading.append(dateAxis(PAGE.dates));
      card.append(legend(rows.flatMap((row) => row.cells[place].dataset.cells.split(","))));
    } else {
      heading.replaceChildren(h("button", { click: () => sortBy(heading, place) }, heading.textContent));
    }
  }
  return show;
}

/** Only a row that is shown gets its strip of days, and the labels that its cells have on a phone. */
function complete(row, headings) {
  for (const [place, cell] of [...row.cells].entries()) {
    if (cell.matches(".number, .date")) cell.dataset.label = headings[place].textContent;
    if (cell.matches(".days:empty")) {
      const link = row.querySelector("a");
      const href = link.getAttribute("href");
      const hrefOf = (date) => href.replace("#guards", `#on=${date}`);
      cell.append(strip(link.textContent, PAGE.dates, cell.dataset.cells.split(","), hrefOf));
    }
  }
}

const listings = [...document.querySelectorAll(".listing")].map(listing);
const ownerNote = h("p", { class: "note warning", role: "status", hidden: true });

function narrow() {
  for (const show of listings) show();
  if (!ownerField) return;
  for (const each of document.querySelectorAll(".of-all")) each.hidden = ownerField.value !== "";
  for (const total of document.querySelectorAll("[data-total]")) {
    const rows = [...document.querySelectorAll(total.dataset.total)].filter(
      (row) => row.dataset.owners && isWanted(row),
    );
    const sum = rows.reduce((sum, row) => sum + Number(row.dataset[total.dataset.key] ?? 1), 0);
    [total.textContent, total.dataset.value] = [sum.toLocaleString("en"), sum];
  }
  ownerNote.textContent = unknownChoice(ownerField, "owner") ?? "";
  ownerNote.hidden = !ownerNote.textContent;
}

if (ownerField) {
  document.querySelector(".lead").after(ownerNote);
  choose(ownerField, new URLSearchParams(location.search).get("owner"));
  ownerField.addEventListener("input", () => {
    const query = ownerField.value ? `?${new URLSearchParams({ owner: ownerField.value })}` : location.pathname;
    history.replaceState(null, "", query);
    narrow();
  });
}
narrow();
