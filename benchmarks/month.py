"""A simulated month of nights on BigQuery, in martflow and in dbt: 60 marts with checks, over two years of events."""

import os
import random
import re
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, timedelta
from pathlib import Path

from benchmarks import on_bigquery
from benchmarks.processes import Usage, martflow, measure, running_server
from tests.strict.stand_in import StrictBigQuery

MARTS, NIGHTS = int(os.environ.get("MARTFLOW_MONTH_MARTS", "60")), int(os.environ.get("MARTFLOW_MONTH_NIGHTS", "30"))
WORST_NIGHTS = 3
"""They follow the month. In the worst case every night is alike, so a few are enough."""
START, HISTORY, LOOK_BACK = datetime.now(UTC).date() - timedelta(NIGHTS + WORST_NIGHTS), 730, 5
"""Dates fall due by the calendar, so the last night is today's."""
ROWS_A_DAY = 80
"""Each mart sums them up in 8."""
NOMINAL_BYTES, SECONDS_A_BYTE = 2**40, 10 / 2**40
GROUPS = {"p": "partition marts", "q": "tables that qualify", "w": "other tables"}
NAMES = [f"{'pppqww'[number % 6]}_{number:02}" for number in range(MARTS)]
CHECKS = [*((column, "not_null", None) for column in ("day", "id", "n")), ("kind", "accepted_values", ["new", "old"])]


def events(days: str, batch: int, rows: int) -> str:
    """Of the users 0 to 3, so that the lookup's new rows change no past day."""
    columns = f"day, MOD(k, 4) AS id, IF(k <= 4, 'new', 'old') AS kind, {batch} + k AS n, REPEAT('x', 30) AS detail"
    return f"SELECT {columns} FROM UNNEST({days}) AS day, UNNEST(GENERATE_ARRAY(1, {rows})) AS k"


def query(name: str, days: str = "TRUE") -> str:
    """A running total reads every earlier day, so those tables cannot be built by day."""
    total = "SUM(e.n * u.weight)"
    total = f"SUM({total}) OVER (PARTITION BY id ORDER BY day)" if name[0] == "w" else total
    rows = f"`bench.raw.events` AS e JOIN `bench.raw.users` AS u USING (id) WHERE e.detail != '' AND {days}"
    return f"SELECT day, id, kind, {total} + {int(name[2:])} AS n FROM {rows} GROUP BY day, id, kind"


@contextmanager
def with_martflow(root: Path, endpoint: str) -> Iterator[Callable[[date], Usage]]:
    files = {f"sql/{name}.sql": query(name, "day = @run_date" if name[0] == "p" else "TRUE") for name in NAMES}
    incremental = "\nmode: partition\nrestate: always"
    files |= {f"sql/{name}.yml": "partition_by: day" + incremental * (name[0] == "p") for name in NAMES}
    files["sql/_sources.yml"] = "raw.users: {ready: exists}"
    on_bigquery.write_martflow_project(root, endpoint, files, "skip_unchanged = true")
    with running_server() as server:
        dates = ("--from", str(START - timedelta(LOOK_BACK)), "--to", str(START - timedelta(1)))
        measure(martflow(root, "backfill", *dates, "--select", "p_*"), server)
        on_bigquery.write_suites(root, NAMES, CHECKS)
        yield lambda day: measure(martflow(root, "run", "--date", str(day)), server)


@contextmanager
def with_dbt(root: Path, endpoint: str) -> Iterator[Callable[[date], Usage]]:
    layout = "partition_by={'field': 'day', 'data_type': 'date'}"
    days = ", ".join(
        f"""\"DATE_SUB(DATE '" ~ var('day') ~ "', INTERVAL {back} DAY)\"""" for back in range(LOOK_BACK + 1)
    )
    incremental = f"materialized='incremental', incremental_strategy='insert_overwrite', {layout}, partitions=[{days}]"
    recent = f"day >= DATE_SUB(DATE '{{{{ var('day') }}}}', INTERVAL {LOOK_BACK} DAY)"
    models = {name: f"{{{{ config(materialized='table', {layout}) }}}}\n{query(name)}" for name in NAMES}
    filters = {name: recent for name in NAMES if name[0] == "p"}
    models |= {name: f"{{{{ config({incremental}) }}}}\n{query(name, recent)}" for name in filters}
    on_bigquery.write_dbt_project(root, endpoint, models, CHECKS, filters)
    yield lambda day: on_bigquery.run_dbt(root, "build", str(day))


@dataclass
class Nights:
    seconds: float = 0
    statements: int = 0
    billed: Counter[str] = field(default_factory=Counter)
    """By group of marts, with their checks."""
    rows: list[tuple[object, ...]] = field(default_factory=list)


def group_of(labels: dict[str, str], sql: str) -> str:
    if labels.get("mart") == "watching":
        return "watching"
    named = re.search(r"(?<![a-z])([pqw])_\d\d", labels.get("mart", "") if labels.get("tool") else sql)
    return GROUPS[named[1]] if named else "the rest"


def loads(night: int, rng: random.Random) -> Iterator[str]:
    """A late batch is a tenth of a day."""
    day = START + timedelta(night)
    yield f"INSERT INTO raw.events {events(f'[DATE {str(day)!r}]', night, ROWS_A_DAY)}"
    late = range(1, LOOK_BACK + 1) if night > NIGHTS else [rng.randint(1, LOOK_BACK)] if night % 5 == 3 else []
    for back in late:
        yield f"INSERT INTO raw.events {events(f'[DATE {str(day - timedelta(back))!r}]', night, ROWS_A_DAY // 10)}"
    if night % 7 == 4:
        yield f"INSERT INTO raw.users VALUES ({10 + night}, 1)"


def nights(numbers: range, run: Callable[[date], Usage], stand_in: StrictBigQuery) -> Nights:
    admin, found, rng = stand_in.admin("bench"), Nights(), random.Random(1)
    stand_in.statements.clear()
    for night in numbers:
        for statement in loads(night, rng):
            admin.query(statement).result()
        found.seconds += run(START + timedelta(night)).seconds
        print(f"night {night}: {found.seconds:,.0f} s, {len(stand_in.statements):,} statements", file=sys.stderr)
    for each in stand_in.statements:
        found.billed[group_of(each.labels, each.sql)] += each.billed_bytes
    found.statements, found.rows = len(stand_in.statements), on_bigquery.totals(stand_in, NAMES)
    return found


def month_and_worst_case(tool: Callable[..., object]) -> tuple[Nights, Nights]:
    with on_bigquery.empty_warehouse() as (root, stand_in):
        admin = stand_in.admin("bench")
        past = f"GENERATE_DATE_ARRAY('{START - timedelta(HISTORY)}', '{START}')"
        admin.query(f"CREATE TABLE raw.events PARTITION BY day AS {events(past, 0, ROWS_A_DAY)}").result()
        admin.query("CREATE TABLE raw.users AS SELECT id, id + 1 AS weight FROM UNNEST([0, 1, 2, 3]) AS id").result()
        stand_in.meter.enlarge("bench.raw.events", NOMINAL_BYTES)
        for name in (each for each in NAMES if each[0] == "p"):
            older = query(name, f"day < '{START - timedelta(LOOK_BACK)}'" if tool is with_martflow else "TRUE")
            admin.query(f"CREATE TABLE marts.{name} PARTITION BY day AS {older}").result()
            stand_in.meter.hand_on([("bench", "raw", "events")], ("bench", "marts", name))
        with tool(root, stand_in.url) as run:
            run(START)
            stand_in.seconds_a_statement, stand_in.seconds_a_byte = on_bigquery.SECONDS_A_STATEMENT, SECONDS_A_BYTE
            month = nights(range(1, NIGHTS + 1), run, stand_in)
            return month, nights(range(NIGHTS + 1, NIGHTS + WORST_NIGHTS + 1), run, stand_in)


def report(title: str, ours: Nights, theirs: Nights) -> None:
    print(title)
    figures = {
        "seconds": (ours.seconds, theirs.seconds),
        "statements": (ours.statements, theirs.statements),
        **{f"GiB, {key}": (ours.billed[key] / 2**30, theirs.billed[key] / 2**30) for key in sorted(ours.billed)},
        "GiB in all": (ours.billed.total() / 2**30, theirs.billed.total() / 2**30),
    }
    for name, (own, other) in figures.items():
        print(f"  {name}: martflow {own:,.1f}, dbt {other:,.1f}" + (f", {own / other:.2f}x" if other else ""))
    assert ours.rows == theirs.rows, "the two built different tables"


def main() -> None:
    on_bigquery.install_tools()
    # Both mostly wait for their stand-ins, so they can run at once.
    with ProcessPoolExecutor(2) as pool:
        ours, theirs = pool.map(month_and_worst_case, (with_martflow, with_dbt))
    report(f"{NIGHTS} nights, of which one in five has a late batch:", ours[0], theirs[0])
    report(f"{WORST_NIGHTS} nights on which every one of the 5 days gains rows:", ours[1], theirs[1])
