// A row of days, each a cell. It is one stop for the Tab key, and the arrows move within it.
"use strict";

const CELLS = {
  passed: { words: "Passed", tone: "good" },
  unchanged: { words: "Unchanged since it passed", tone: "good faint", mark: "=" },
  recovered: { words: "Failed, then passed", tone: "good", mark: "↻" },
  warning: { words: "Passed with a warning", tone: "warning", mark: "!" },
  waived: { words: "Failed, and waived", tone: "warning", mark: "w" },
  snoozed: { words: "Failed, and snoozed", tone: "warning", mark: "z" },
  optional: { words: "Late, and optional", tone: "warning", mark: "o" },
  failed: { words: "Failed", tone: "bad", mark: "×" },
  idle: { words: "Did not run", tone: "plain" },
  met: { words: "Met", tone: "good" },
  late: { words: "Published late", tone: "warning", mark: "!" },
  missed: { words: "Not published", tone: "bad", mark: "×" },
};

/** `hrefOf` gives where a date's cell leads. */
function strip(name, dates, cells, hrefOf) {
  const last = cells.findLastIndex(Boolean);
  const cell = (kind, day) => {
    if (!kind) return h("span", { class: "cell", title: dates[day] });
    const { words, tone, mark } = CELLS[kind];
    const label = `${dates[day]}: ${words}`;
    const attributes = { href: hrefOf(dates[day]), title: label, "aria-label": label, tabindex: day === last ? 0 : -1 };
    return h("a", { class: `cell ${tone}`, "data-day": day, ...attributes }, mark);
  };
  return h("div", { class: "strip", role: "group", "aria-label": name, keydown: moveAmongCells }, cells.map(cell));
}

function moveAmongCells(event) {
  const cells = [...event.currentTarget.querySelectorAll("a")];
  const strips = [...event.currentTarget.closest("section").querySelectorAll(".strip")].filter(
    (each) => each.offsetParent,
  );
  const across = (step) => {
    const other = strips[strips.indexOf(event.currentTarget) + step];
    return other?.querySelector(`[data-day="${event.target.dataset.day}"]`) ?? other?.querySelector("a");
  };
  const along = (step) => cells[cells.indexOf(event.target) + step];
  const moves = {
    ArrowLeft: along(-1),
    ArrowRight: along(1),
    Home: cells[0],
    End: cells.at(-1),
    ArrowUp: across(-1),
    ArrowDown: across(1),
  };
  if (moves[event.key] && !event.altKey && !event.metaKey) {
    event.preventDefault();
    moves[event.key].focus();
  }
}

function dateAxis(dates) {
  const labels = dates.map((date, day) => h("span", {}, (dates.length - 1 - day) % 7 === 0 && shortDate(date)));
  return h("div", { class: "axis", "aria-hidden": "true" }, labels);
}

function shortDate(date) {
  return new Date(date).toLocaleDateString("en", { month: "short", day: "numeric", timeZone: "UTC" });
}

function legend(cells) {
  const key = ([, { words, tone, mark }]) => h("span", {}, h("span", { class: `cell ${tone}` }, mark), words);
  return h(
    "div",
    { class: "legend" },
    Object.entries(CELLS)
      .filter(([kind]) => cells.includes(kind))
      .map(key),
  );
}
