"""Random marts of every mode, each as SQL and as plain Python. Every row is a day, an id and a number."""

from collections import Counter
from dataclasses import dataclass
from datetime import date, timedelta

MONDAY = date(2025, 9, 29)
"""The first night. The third begins a month."""
SOURCES = ("raw.s0", "raw.s1")
ALL_EARLIER = 999
_PARTITION = "mode: partition\npartition_by: day\n"
_MONTHS = _PARTITION + "partition_grain: month\n"
_COLUMNS = "columns: {day: DATE, id: INT64, n: INT64}\n"
_SETTINGS = {
    "table": "",
    "view": "mode: view",
    "dated": "",
    "weekly": "run_on: monday",
    "partition": _PARTITION,
    "window": _PARTITION + "partition_window: [-1, 0]",
    "merge": "mode: merge\nunique_key: id",
    "running": _PARTITION + _COLUMNS,
    "tally": _COLUMNS,
    "month": _MONTHS,
    "days_of_month": _MONTHS,
    "last_month": _MONTHS + "partition_window: [-1, -1]\nrun_on: [monday, {day: 1}]",
}
BY_MONTH = ("month", "days_of_month", "last_month")
BY_DATE = ("partition", "window", "running", *BY_MONTH)
WITHOUT_HISTORY = ("table", "view", "dated")
# Ways to write "the last {back} days". The first few can be proved, and the rest are all earlier dates.
_SPELLINGS = (
    "WITH i AS (SELECT * FROM {rows} WHERE day BETWEEN @run_date - {back} AND @run_date)",
    "WITH p AS (SELECT @run_date AS d), i AS (SELECT r.* FROM {rows} AS r JOIN p ON r.day BETWEEN DATE_SUB(p.d, INTERVAL {back} DAY) AND p.d)",
    "WITH i AS (SELECT * FROM {rows} WHERE day >= DATE_SUB(@run_date, INTERVAL {back} DAY) AND day < @run_date + 1)",
    "WITH i AS (SELECT * FROM {rows} WHERE DATE_DIFF(@run_date, day, DAY) BETWEEN 0 AND {back})",
)


@dataclass
class Mart:
    name: str
    kind: str
    parents: list
    back: int
    spelling: int
    calls: str = ""
    """A "scalar" function then holds `plus`, and calls another. A "table" function reads the parents."""
    plus: int = 0
    """What an edit changes."""
    former: str = ""

    @property
    def function(self):
        return f"f_{self.former or self.name}"

    @property
    def files(self):
        """By name: its own SQL and settings, and the SQL of its functions."""
        rows = f"({' UNION ALL '.join(f'SELECT day, id, n FROM {parent}' for parent in self.parents)})"
        plus, function, files = self.plus, f"marts.{self.function}", {}
        if self.calls == "scalar":
            files["same"] = "CREATE FUNCTION marts.same(x INT64) AS (x)"
            files[self.function] = f"CREATE FUNCTION {function}(x INT64) AS (marts.same(x) * {plus})"
            plus = f"{function}(1)"
        elif self.calls == "table":
            files[self.function] = (
                f"CREATE TABLE FUNCTION {function}(x INT64) AS SELECT day, id, n * x AS n FROM {rows}"
            )
            rows = f"{function}(1)"
        renamed = f"\nrenamed_from: marts.{self.former}" if self.former else ""
        return files | {self.name: (self._query(rows, plus), _SETTINGS[self.kind] + renamed)}

    def _query(self, rows, plus):
        picked = _SPELLINGS[self.spelling].format(rows=rows, back=self.back)
        earlier = f"SELECT n FROM marts.{self.name}" + " WHERE day = @run_date - 1" * (self.kind == "running")
        if self.kind in ("table", "view"):
            return f"SELECT day, id, n + {plus} AS n FROM {rows}"
        if self.kind in BY_MONTH:
            last = "DATE_TRUNC(@run_date, MONTH) - 1" if self.kind == "last_month" else "@run_date"
            day = "day" if self.kind == "days_of_month" else "DATE_TRUNC(day, MONTH)"
            within = f"day BETWEEN DATE_TRUNC({last}, MONTH) AND {last}"
            return f"SELECT {day} AS day, id, SUM(n) + {plus} AS n FROM {rows} WHERE {within} GROUP BY 1, 2"
        if self.kind in ("running", "tally"):
            return f"{picked} SELECT @run_date AS day, 0 AS id, IFNULL(SUM(n), 0) + IFNULL(({earlier}), 0) + {plus} AS n FROM i"
        if self.kind == "window":
            return f"{picked} SELECT day, id, SUM(n) + {plus} AS n FROM i GROUP BY day, id"
        return f"{picked} SELECT @run_date AS day, id, SUM(n) + {plus} AS n FROM i GROUP BY id"

    def writes(self, today, day):
        """Whether building a date replaces the rows of that day."""
        if self.kind in BY_MONTH:
            return today.month - day.month == (self.kind == "last_month")
        return 0 <= (today - day).days <= (self.kind == "window")

    def after(self, today, read, held):
        """Its rows after one more night."""
        if self.kind in ("table", "view"):
            return [(day, key, n + self.plus) for day, key, n in read]
        if today.weekday() and (self.kind == "weekly" or (self.kind == "last_month" and today.day != 1)):
            return held
        if self.kind in BY_MONTH:
            sums = Counter()
            for day, key, n in (row for row in read if self.writes(today, row[0])):
                sums[day if self.kind == "days_of_month" else day.replace(day=1), key] += n
            kept = [row for row in held if not self.writes(today, row[0])]
            return kept + [(*group, n + self.plus) for group, n in sums.items()]
        picked = [row for row in read if 0 <= (today - row[0]).days <= self.back]
        if self.kind in ("running", "tally"):
            new = [(today, 0, sum(n for _, _, n in picked) + (held[-1][2] if held else 0) + self.plus)]
            return held + new if self.kind == "running" else new
        sums = Counter()
        for day, key, n in picked:
            sums[day if self.kind == "window" else today, key] += n
        new = [(*group, n + self.plus) for group, n in sums.items()]
        kept = {
            "partition": held,
            "window": [row for row in held if (today - row[0]).days > 1],
            "merge": [row for row in held if (today, row[1]) not in sums],
        }
        return kept.get(self.kind, []) + new


def random_marts(rng, count):
    """It leaves out what the manual says cannot be rebuilt: earlier states of a month, or of a merge mart."""
    marts, names = [], list(SOURCES)
    keeps_its_days, shows_a_merge, shows_a_month, comes_a_month_late = set(SOURCES), set(), set(), set()
    for number in range(count):
        name, kind = f"marts.m{number}", rng.choice([*_SETTINGS, "partition", "partition", "table"])
        choices = [each for each in names if kind not in ("window", *BY_MONTH[1:]) or each in keeps_its_days]
        unfit = () if kind in WITHOUT_HISTORY else shows_a_month
        unfit = shows_a_merge | comes_a_month_late if kind in BY_MONTH else unfit
        choices = [each for each in choices if each not in unfit]
        parents = sorted({rng.choice(choices[-4:]), rng.choice(choices)})[: rng.choice([1, 1, 2])]
        back, spelling = rng.choice([0, 0, 2, ALL_EARLIER]), rng.randrange(len(_SPELLINGS))
        calls = rng.choice(["", "", "scalar", "table"])
        if kind == "merge" or shows_a_merge & set(parents):
            back, spelling, calls = 0, rng.randrange(3), calls.replace("table", "")
        marts.append(Mart(f"m{number}", kind, parents, 1 if kind == "window" else back, spelling, calls))
        names.append(name)
        is_copy = kind in ("table", "view")
        if kind in BY_MONTH or shows_a_month & set(parents):
            shows_a_month.add(name)
        if kind == "last_month" or comes_a_month_late & set(parents):
            comes_a_month_late.add(name)
        if kind in ("partition", "window", "running", "days_of_month") or (is_copy and keeps_its_days >= set(parents)):
            keeps_its_days.add(name)
        if kind == "merge" or (is_copy and shows_a_merge & set(parents)):
            shows_a_merge.add(name)
    return marts


def files_of(marts):
    return {name: files for mart in marts for name, files in mart.files.items()}


def clean_build(marts, sources, today):
    """Night by night, from the sources as they are now."""
    tables = {f"marts.{mart.name}": [] for mart in marts}
    for day in (MONDAY + timedelta(days=n) for n in range((today - MONDAY).days + 1)):
        tables |= {name: [row for row in rows if row[0] <= day] for name, rows in sources.items()}
        for mart in marts:
            read = [row for parent in mart.parents for row in tables[parent]]
            tables[f"marts.{mart.name}"] = mart.after(day, read, tables[f"marts.{mart.name}"])
    return {mart.name: sorted(tables[f"marts.{mart.name}"]) for mart in marts}
