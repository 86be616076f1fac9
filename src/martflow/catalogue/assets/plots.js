// A mart's recent builds. Each date has [seconds, rows, bytes, failures]. How it ended may stand for a number.
"use strict";

const MEASURES = [
  { name: "Duration", format: duration },
  { name: "Rows", format: (rows) => rows.toLocaleString("en") },
  { name: "Bytes billed", format: size },
];

const MARKS = { failed: ["×", "bad"], blocked: ["!", "warning"], unchanged: ["=", "plain"] };

function duration(seconds) {
  if (seconds < 59.5) return `${Number(seconds.toPrecision(2))}s`;
  const [whole, minutes] = [Math.round(seconds), Math.round(seconds / 60)];
  return whole < 3600 ? `${Math.floor(whole / 60)}m ${whole % 60}s` : `${Math.floor(minutes / 60)}h ${minutes % 60}m`;
}

function size(bytes) {
  const power = bytes && Math.min(5, Math.floor(Math.log2(bytes) / 10));
  return `${(bytes / 1024 ** power).toFixed(power ? 1 : 0)} ${["B", "KiB", "MiB", "GiB", "TiB", "PiB"][power]}`;
}

function buildPlots(builds) {
  const valueOf = (build, place) => build?.[place];
  const words = (build, place) => {
    const value = valueOf(build, place);
    return typeof value === "number" ? MEASURES[place].format(value) : (value ?? (build ? "none" : "no run"));
  };

  const plot = ({ name, format }, place) => {
    const numbers = builds.map((build) => valueOf(build, place)).filter(Number.isFinite);
    const [latest, most] = [numbers.at(-1), Math.max(...numbers)];
    // A view has no count of rows.
    if (place > 0 && !numbers.length) return null;
    const bar = (build, day) => {
      const value = valueOf(build, place);
      return h(
        "span",
        { title: `${DATA.dates[day]}: ${words(build, place)}` },
        Number.isFinite(value) && most > 0 && h("i", { style: `height: ${(100 * value) / most}%` }),
        value in MARKS && h("b", { class: MARKS[value][1] }, MARKS[value][0]),
      );
    };
    return h(
      "figure",
      { class: "card plot" },
      h(
        "figcaption",
        {},
        h("span", { class: "muted" }, name),
        h("strong", {}, latest === undefined ? "None" : format(latest)),
        most > latest && h("span", { class: "aside" }, `peak ${format(most)}`),
      ),
      h("div", { class: "bars", "aria-hidden": "true" }, builds.map(bar)),
      h(
        "div",
        { class: "ends" },
        [DATA.dates[0], DATA.dates.at(-1)].map((date) => h("span", {}, shortDate(date))),
      ),
    );
  };

  const row = (build, day) =>
    build &&
    h(
      "tr",
      {},
      [DATA.dates[day], ...MEASURES.map((_, place) => words(build, place)), String(build[3])].map((text) =>
        h("td", {}, text),
      ),
    );
  const table = grid(
    ["Run date", ...MEASURES.map(({ name }) => name), "Failed attempts"],
    builds.map(row).reverse(),
    "",
  );
  return [
    h("div", { class: "plots" }, MEASURES.map(plot)),
    h("details", { class: "card loose" }, h("summary", {}, "As numbers"), h("div", { class: "scroll" }, table)),
  ];
}
