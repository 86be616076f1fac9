// What a validation observed, one day at a time.
"use strict";

const RESULT_TONES = { passed: "good", failed: "bad", error: "bad", info: "plain" };

function noResultFor(date) {
  return h("p", { id: "no-results", class: "note warning" }, `The site has no result for “${date}”.`);
}

/** Returns a function that shows a date, or the latest if it is given none. */
function resultsIn(frame, { verdicts, days, texts }) {
  const [cells, details] = [
    strip("Results", DATA.dates, verdicts, (date) => `#on=${date}`),
    h("div", { "aria-live": "polite" }),
  ];
  frame.append(dateAxis(DATA.dates), cells, details);

  const row = (numbers) => {
    const [result, expected, observed, place] = numbers.map((number) => texts[number]);
    return h(
      "tr",
      {},
      h("td", {}, badge([result[0].toUpperCase() + result.slice(1), RESULT_TONES[result] ?? "warning"])),
      h("td", { class: "text" }, expected, place && h("div", { class: "place" }, place)),
      h("td", { class: "text observed" }, observed),
    );
  };
  // Of an earlier attempt that had trouble, only the trouble is shown.
  const attempt = (date, { verdict, at, findings, waiver, report }, isEarlier) => [
    h(
      "h3",
      {},
      `${isEarlier ? "Before that" : date}: ${CELLS[verdict].words}`,
      h("span", { class: "aside" }, `Ended ${at}`),
    ),
    waiver && h("p", { class: "note warning text" }, `Waived${waiver[1] ? ` by ${waiver[1]}` : ""}: ${waiver[0]}`),
    findings.length > 0 &&
      grid(
        ["Result", "Expected", "Observed"],
        findings.filter(([result]) => !isEarlier || verdict === "passed" || texts[result] !== "passed").map(row),
      ),
    report &&
      (findings.length
        ? h(
            "details",
            { open: verdict === "failed" && !isEarlier },
            h("summary", {}, "The run's report"),
            h("pre", { class: "text" }, report),
          )
        : h("p", { class: "text" }, report)),
  ];

  return (date) => {
    const day = date === null ? verdicts.findLastIndex(Boolean) : DATA.dates.indexOf(date);
    for (const cell of cells.querySelectorAll("a")) cell.ariaCurrent = Number(cell.dataset.day) === day ? "date" : null;
    details.replaceChildren();
    fill(
      details,
      {},
      verdicts[day] ? days[day].map((each, number) => attempt(DATA.dates[day], each, number > 0)) : [noResultFor(date)],
    );
  };
}
