"""The Markdown of a validation's artifact."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from martflow.planning.findings import Finding, Observation
from martflow.planning.outcomes import Outcome, Status
from martflow.problems import counted, listed
from martflow.reporting.markdown import bullets, code, table, text
from martflow.reporting.plot import figure, plot
from martflow.run.state import Day

_MOST_PLOTS = 200
"""Each takes about 6 kB, and Prefect Cloud takes 5 MB in a request."""


def validation_card(day: Day, outcome: Outcome) -> str:
    """The line under the artifact's name, in a list of them."""
    result = "passed" if outcome.status == Status.SUCCEEDED else outcome.status.value
    warned = " with warnings" if outcome.has_warnings else ""
    # A card cuts off the end, and those of a backfill differ only in their date and result.
    return f"{day.run_date} {result}{warned}: {text(day.project.label(outcome.id))}"


def validation_page(day: Day, outcome: Outcome) -> str:
    return "\n\n".join(_blocks(day, outcome))


def _blocks(day: Day, outcome: Outcome) -> Iterator[str]:
    yield f"## {validation_card(day, outcome)}"
    yield text(outcome.message.splitlines()[0])
    if outcome.causes:
        marts = day.marts_below(outcome.id)
        yield text(f"It holds back {counted(len(marts), 'mart')}: {listed(marts, most=30) or 'none'}.")
    if outcome.evidence:
        yield text(outcome.evidence)
    found = zip(outcome.findings, day.run.observations.trends.of(outcome, day.run_date), strict=True)
    ordered = sorted(found, key=lambda each: (not each[0].blocks, each[0].passed, not each[0].let_through))
    plotted = [finding for finding, trend in ordered if trend]
    without_room = set(map(id, plotted[_MOST_PLOTS:]))
    for finding, trend in ordered:
        shown = () if id(finding) in without_room else trend
        if not finding.passed:
            yield from _unmet(finding, shown, outcome.status != Status.FAILED)
        elif finding.let_through:
            yield from (f"### Let through by mostly: {text(finding.expected)}", text(finding.observed))
            yield from _trend(finding, shown)
        elif shown:
            yield from (f"### Recent values: {text(finding.expected)}", *_trend(finding, shown))
    if without_room:
        yield f"There is no room for {counted(len(without_room), 'more plot')}. The run record has the values."
    if met := [finding for finding in outcome.findings if finding.passed]:
        yield "### Met"
        yield table(["Expected", "Observed"], ([finding.expected, finding.observed] for finding in met), most=200)


def _unmet(finding: Finding, trend: Sequence[Observation], is_let_through: bool) -> Iterator[str]:
    yield f"### {finding.verdict.capitalize()}: {text(finding.expected)}"
    facts = finding.facts | {"such as": "\n".join(finding.samples), "in": str(finding.location)}
    yield bullets((name.capitalize(), fact) for name, fact in facts.items() if fact)
    if finding.failing_rows_query:
        yield from ("To see the rows:", code(finding.failing_rows_query))
    if trend:
        yield from _trend(finding, [*trend[:-1], replace(trend[-1], accepted=is_let_through)])


def _trend(finding: Finding, observations: Sequence[Observation]) -> Iterator[str]:
    """Learned bounds move, so those are listed too."""

    def row(each: Observation) -> list[str]:
        bounds = "learning" if each.low is None or each.high is None else f"{figure(each.low)} to {figure(each.high)}"
        result = "met" if each.met else "not met, let through" if each.accepted else "failed"
        return [f"{each.run_date:%Y-%m-%d %a}", figure(each.value), bounds, result]

    if observations:
        yield plot(observations)
    if observations and finding.trend:
        yield table(["Date", "Value", "Bounds", "Result"], map(row, reversed(observations)))
