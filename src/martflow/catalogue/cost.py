"""What builds took, by mart and by owner, and where that is growing."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from statistics import median
from typing import Literal, NamedTuple

from martflow.catalogue.facts import Facts
from martflow.catalogue.pages import Owner, Page
from martflow.planning.outcomes import Status
from martflow.record.recent import PastOutcome, deciding

_WEEK, _FEWEST_BUILDS, _LEAST_GROWTH = 7, 3, 1.25
Measure = Literal["bytes", "seconds"]
# Less than this is rounding: BigQuery bills at least 10 MB, and a job's time varies by seconds.
_LEAST_INCREASE: dict[Measure, float] = {"bytes": 10 * 2**20, "seconds": 5}


class Spending(NamedTuple):
    page: Page
    bytes: int
    """Billed for all its jobs and its suite's, failed ones too."""
    seconds: float
    builds: Sequence[PastOutcome]
    """The last success of each date."""

    @property
    def usual_seconds(self) -> float:
        return median(each.seconds for each in self.builds) if self.builds else 0


class OwnerSpending(NamedTuple):
    owner: Owner
    marts: int
    bytes: int
    seconds: float


class Growth(NamedTuple):
    page: Page
    measure: Measure
    before: float
    now: float


@dataclass(frozen=True)
class Cost:
    owners: list[OwnerSpending]
    tables: list[Spending]
    """The dearest first, and then those that took longest."""
    growing: list[Growth]


def cost_of(facts: Facts, pages: Mapping[str, Page]) -> Cost:
    spent = [spending_of(facts, page) for page in pages.values() if page.node in facts.past]
    spent.sort(key=lambda each: (-each.bytes, -each.seconds))
    by_owner = defaultdict(list)
    for each in spent:
        by_owner[each.page.owner].append(each)
    owners = (
        OwnerSpending(
            owner,
            sum(each.page.is_a_mart for each in own),
            sum(each.bytes for each in own),
            sum(each.seconds for each in own),
        )
        for owner, own in by_owner.items()
    )
    growing = (growth for each in spent for growth in _growth(each))
    return Cost(
        sorted(owners, key=lambda each: (-each.bytes, -each.seconds)),
        [each for each in spent if each.bytes or each.seconds],
        sorted(growing, key=lambda each: (each.measure, each.before - each.now)),
    )


def spending_of(facts: Facts, page: Page) -> Spending:
    def outcomes(node: str) -> list[PastOutcome]:
        return [each for of_date in facts.past.get(node, {}).values() for each in of_date]

    own = outcomes(page.node)
    suite = outcomes(page.validation.id) if page.validation and page.validation.id != page.node else []
    # A mart's time includes its suite's, and a source's is spent waiting.
    seconds = sum(each.seconds for each in (suite if page.kind == "source" else own))
    builds = filter(None, map(_build, facts.past.get(page.node, {}).values())) if page.is_a_mart else ()
    return Spending(page, sum(each.bytes_billed for each in (*own, *suite)), seconds, list(builds))


def _build(outcomes: Sequence[PastOutcome]) -> PastOutcome | None:
    return next((each for each in reversed(outcomes) if each.status == Status.SUCCEEDED), None)


def _growth(spending: Spending) -> Iterator[Growth]:
    """Medians of its first and last week of builds, so that one bad night or a weekend is no trend."""
    if (size := min(_WEEK, len(spending.builds) // 2)) < _FEWEST_BUILDS:
        return
    for measure, least in _LEAST_INCREASE.items():
        values = [each.bytes_billed if measure == "bytes" else each.seconds for each in spending.builds]
        before, now = median(values[:size]), median(values[-size:])
        if before and now >= before * _LEAST_GROWTH and now - before >= least:
            yield Growth(spending.page, measure, before, now)
            return  # More bytes take more time, which is no further news.


def builds_of(facts: Facts, node: str) -> list[object]:
    """For each date: seconds, rows and bytes billed, or for each how the mart ended, and how often it failed."""

    def of_date(outcomes: Sequence[PastOutcome]) -> object:
        last, failures = deciding(outcomes), sum(each.status == Status.FAILED for each in outcomes)
        if build := _build(outcomes):
            return [round(build.seconds, 2), build.rows, build.bytes_billed, failures]
        if last.is_unchanged:
            return ["unchanged", last.rows, "unchanged", failures]
        return [last.status.value] * 3 + [failures]

    past = facts.past.get(node, {})
    return [of_date(past[day]) if day in past else None for day in facts.dates]
