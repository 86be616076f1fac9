// What a validation observed, one day at a time.
"use strict";

const RESULT_TONES = { passed: "good", failed: "bad", error: "bad", warning: "warning", info: "plain" };

/** Returns a function that shows a date, or else the latest. */
function resultsIn(frame, { verdicts, days, texts }) {
  const [cells, details] = [
    strip("Results", DATA.dates, verdicts, (date) => `#on=${date}`),
    h("div", { "aria-live": "polite" }),
  ];
  frame.append(dateAxis(DATA.dates), cells, details);

  const row = (numbers) => {
    const [result, expected, observed] = numbers.map((number) => texts[number]);
    return h(
      "tr",
      {},
      h("td", {}, badge([result[0].toUpperCase() + result.slice(1), RESULT_TONES[result]])),
      h("td", { class: "text" }, expected),
      h("td", { class: "text observed" }, observed),
    );
  };
  const attempt = (date, { verdict, at, findings, waiver, report }, isEarlier) => [
    h(
      "h3",
      {},
      `${isEarlier ? "Before that" : date}: ${CELLS[verdict].words}`,
      h("span", { class: "aside" }, `Ended ${at}`),
    ),
    waiver && h("p", { class: "note warning text" }, `Waived: ${waiver}`),
    findings.length > 0 && grid(["Result", "Expected", "Observed"], findings.map(row)),
    report &&
      (findings.length
        ? h(
            "details",
            { open: verdict === "failed" },
            h("summary", {}, "The run's report"),
            h("pre", { class: "text" }, report),
          )
        : h("p", { class: "text" }, report)),
  ];

  return (date) => {
    const asked = DATA.dates.indexOf(date);
    const day = verdicts[asked] ? asked : verdicts.findLastIndex(Boolean);
    for (const cell of cells.querySelectorAll("a")) cell.ariaCurrent = Number(cell.dataset.day) === day ? "date" : null;
    details.replaceChildren();
    fill(
      details,
      {},
      days[day].map((each, number) => attempt(DATA.dates[day], each, number > 0)),
    );
  };
}
