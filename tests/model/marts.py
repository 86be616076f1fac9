"""Random marts of every shape, as files. Every row is a day, an id and a number."""

from dataclasses import dataclass
from datetime import date, timedelta

FIRST = date(2025, 9, 29)
"""The first night, which is a Monday. The third begins a month."""
SOURCES = ("raw.s0", "raw.s1")
DECLARED = "raw.s0"
"""The source that has a `date_column`."""
RATES = "raw.rates"
"""A lookup."""
ALL_EARLIER = 9999


@dataclass(frozen=True)
class Kind:
    mode: str
    backs: tuple = ()
    """How many days before its date it may read. With none, it has no filter on the date."""
    is_labelled: bool = False
    """Its rows are dated by @run_date, and not by their own day."""
    reads_itself: bool = False
    is_weekly: bool = False
    is_by_month: bool = False
    settings: str = ""


_ANY = (0, 0, 2, ALL_EARLIER)
KINDS = {
    "table": Kind("table"),
    "view": Kind("view"),
    "recent": Kind("table", _ANY),
    "stamped": Kind("table", _ANY, is_labelled=True),
    "weekly_table": Kind("table", (6,), is_weekly=True),
    "daily": Kind("partition", (0,)),
    "window": Kind("partition", (1, 2)),
    "weekly": Kind("partition", (6,), is_weekly=True),
    "rolling": Kind("partition", _ANY, is_labelled=True),
    "running": Kind("partition", (0,), is_labelled=True, reads_itself=True),
    "snapshot": Kind("partition", is_labelled=True),
    "month": Kind("partition", is_by_month=True),
    "days_of_month": Kind("partition", is_by_month=True),
    "last_month": Kind(
        "partition", is_by_month=True, settings="partition_window: [-1, -1]\nrun_on: [monday, {day: 1}]"
    ),
    "latest": Kind("merge", (0, 0, 2), is_labelled=True, settings="unique_key: id"),
    "merged": Kind("merge", (0, 0, 2), settings="unique_key: [day, id]"),
    "tally": Kind("table", (0,), is_labelled=True, reads_itself=True),
}
_SPELLINGS = (
    "WITH i AS (SELECT * FROM {rows} WHERE day BETWEEN @run_date - {back} AND @run_date)",
    "WITH p AS (SELECT @run_date AS d), i AS (SELECT r.* FROM {rows} AS r JOIN p ON r.day BETWEEN DATE_SUB(p.d, INTERVAL {back} DAY) AND p.d)",
    "WITH i AS (SELECT * FROM {rows} WHERE day >= DATE_SUB(@run_date, INTERVAL {back} DAY) AND day < @run_date + 1)",
    "WITH i AS (SELECT * FROM {rows} WHERE DATE_DIFF(@run_date, day, DAY) BETWEEN 0 AND {back})",
)
_ALL_EARLIER = "WITH i AS (SELECT * FROM {rows} WHERE day <= @run_date)"
_OPEN = "WITH i AS (SELECT * FROM {rows} WHERE day >= @run_date - {back})"


@dataclass(frozen=True)
class Mart:
    name: str
    kind: str
    parents: tuple
    back: int = 0
    spelling: int = 0
    is_open: bool = False
    """Its filter gives the days no end."""
    sums: bool = True
    """It gives one row for each day and id."""
    looks_up: bool = False
    plus: int = 0
    """What an edit changes."""
    restate: str = ""
    kept_days: int = 0

    @property
    def shape(self):
        return KINDS[self.kind]

    @property
    def is_partitioned(self):
        return self.shape.mode == "partition"

    @property
    def is_cumulative(self):
        return self.shape.mode == "merge" or self.kind == "tally"

    @property
    def is_incremental(self):
        return self.is_partitioned or self.is_cumulative

    @property
    def is_a_snapshot(self):
        """Each partition is dated by @run_date, so it shows its lookups as they stood on that date."""
        return self.is_partitioned and self.shape.is_labelled

    def is_due(self, day):
        if self.kind == "last_month":
            return day.weekday() == 0 or day.day == 1
        return day.weekday() == 0 or not self.shape.is_weekly

    def partition_of(self, day):
        return day.replace(day=1) if self.shape.is_by_month else day

    def window(self, run_date):
        """The partitions that a date gives."""
        if self.kind == "last_month":
            return [self.partition_of(run_date.replace(day=1) - timedelta(1))]
        if self.kind in ("window", "weekly"):
            return days_between(run_date - timedelta(self.back), run_date)
        return [self.partition_of(run_date)]

    @property
    def sql(self):
        rows = f"({' UNION ALL '.join(f'SELECT day, id, n FROM {parent}' for parent in self.parents)})"
        plus = f"{self.plus} + (SELECT SUM(n) FROM {RATES})" if self.looks_up else self.plus
        day = "@run_date" if self.shape.is_labelled else "day"
        if self.shape.is_by_month:
            last = "DATE_TRUNC(@run_date, MONTH) - 1" if self.kind == "last_month" else "@run_date"
            picked = f"WITH i AS (SELECT * FROM {rows} WHERE day BETWEEN DATE_TRUNC({last}, MONTH) AND {last})"
            day = "day" if self.kind == "days_of_month" else "DATE_TRUNC(day, MONTH)"
        elif self.shape.backs:
            spelling = _ALL_EARLIER if self.back == ALL_EARLIER and self.spelling else _SPELLINGS[self.spelling]
            picked = (_OPEN if self.is_open else spelling).format(rows=rows, back=self.back)
        else:
            picked = f"WITH i AS (SELECT * FROM {rows})"
        if self.shape.reads_itself:
            earlier = f"SELECT SUM(n) FROM {self.name}" + " WHERE day = @run_date - 1" * self.is_partitioned
            total = f"IFNULL((SELECT SUM(n) FROM i), 0) + IFNULL(({earlier}), 0)"
            return f"{picked} SELECT @run_date AS day, 0 AS id, {total} + {plus} AS n"
        if not self.sums:
            return f"{picked} SELECT {day} AS day, id, n + {plus} AS n FROM i"
        groups = "id" if self.shape.is_labelled else "1, 2"
        return f"{picked} SELECT {day} AS day, id, SUM(n) + {plus} AS n FROM i GROUP BY {groups}"

    @property
    def settings(self):
        lines = {
            f"mode: {self.shape.mode}": True,
            self.shape.settings: self.shape.settings,
            "partition_by: day": self.is_partitioned,
            "partition_grain: month": self.shape.is_by_month,
            f"partition_window: [-{self.back}, 0]": self.kind in ("window", "weekly"),
            "run_on: monday": self.shape.is_weekly,
            "columns: {day: DATE, id: INT64, n: INT64}": self.shape.reads_itself,
            f"restate: {self.restate}": self.restate,
            f"partition_expiration_days: {self.kept_days}": self.kept_days,
        }
        return "\n".join(line for line, applies in lines.items() if applies)


def days_between(first, last):
    return [first + timedelta(n) for n in range((last - first).days + 1)]


def random_mart(rng, name, parents, kind=None):
    kind = kind or rng.choice([*KINDS, "table", "view", "daily", "daily", "window", "rolling"])
    shape = KINDS[kind]
    is_incremental = shape.mode in ("partition", "merge") or shape.reads_itself
    may_be_open = shape.backs and not shape.is_weekly and (shape.is_labelled or shape.mode == "table")
    return Mart(
        name,
        kind,
        (RATES,) if kind == "snapshot" else parents,
        back=rng.choice(shape.backs or [0]),
        spelling=rng.randrange(len(_SPELLINGS)),
        is_open=bool(may_be_open) and rng.random() < 0.25,
        sums=shape.mode == "merge" or rng.random() < 0.5,
        looks_up=rng.random() < 0.15,
        restate=rng.choice(["always", "always", "never", *[""] * 9]) if is_incremental else "",
        kept_days=rng.choice([5, *[0] * 5]) if kind in ("daily", "window", "rolling") else 0,
    )


def random_marts(rng, count):
    """By name, parents first. Any shape may read any other."""
    marts, names = {}, list(SOURCES)
    for number in range(count):
        parents = {rng.choice(names[-3:]), *([rng.choice(names)] if rng.random() < 0.3 else [])}
        mart = random_mart(rng, f"marts.m{number}", tuple(sorted(parents)))
        marts[mart.name] = mart
        names.append(mart.name)
    return marts
