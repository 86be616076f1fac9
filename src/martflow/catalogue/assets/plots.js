// A mart's recent builds. Each date has [seconds, rows, bytes], or else a word for how it ended, or nothing.
"use strict";

const MEASURES = [
  { name: "Duration", format: duration },
  { name: "Rows", format: (rows) => rows.toLocaleString("en") },
  { name: "Bytes billed", format: size },
];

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
  const valuesOf = (place) => builds.map((build) => (Array.isArray(build) ? build[place] : null));
  const words = (build, place) =>
    !Array.isArray(build) ? (build ?? "no run") : build[place] === null ? "none" : MEASURES[place].format(build[place]);

  const plot = ({ name, format }, place) => {
    const values = valuesOf(place);
    const [latest, most] = [values.findLast((value) => value !== null), Math.max(...values)];
    const bar = (build, day) =>
      h("span", { title: `${DATA.dates[day]}: ${words(build, place)}` },
        values[day] !== null && h("i", { style: `height: ${most ? (100 * values[day]) / most : 0}%` }),
        ["failed", "blocked"].includes(build) && h("b", { class: build === "failed" ? "bad" : "warning" }, "×"));
    return h("figure", { class: "card plot" },
      h("figcaption", {},
        h("span", { class: "muted" }, name),
        h("strong", {}, latest === undefined ? "None" : format(latest)),
        most > 0 && h("span", { class: "aside" }, `at most ${format(most)}`)),
      h("div", { class: "bars", "aria-hidden": "true" }, builds.map(bar)),
      h("div", { class: "ends" }, [DATA.dates[0], DATA.dates.at(-1)].map((date) => h("span", {}, shortDate(date)))));
  };

  const row = (build, day) =>
    build && h("tr", {}, [DATA.dates[day], ...MEASURES.map((_, place) => words(build, place))].map((text) => h("td", {}, text)));
  const numbers = grid(["Run date", ...MEASURES.map(({ name }) => name)], builds.map(row).reverse());
  numbers.className = "";
  return [
    h("div", { class: "plots" }, MEASURES.map(plot)),
    h("details", { class: "card loose" }, h("summary", {}, "As numbers"), numbers),
  ];
}
