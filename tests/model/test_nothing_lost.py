"""Random changes of columns and modes, commands and kills, over a source that forgets its rows.

Each value is unique, and its last digit tells its column. So plain sets say what was lost, and what was mixed up.
"""

import random
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import count

import pytest

from martflow.problems import CannotStartError, WarehouseError
from martflow.warehouse.protocol import Query
from martflow.warehouse.stop import Stop
from tests.driver import Site
from tests.helpers import asked_seeds
from tests.history.steps import killed_at
from tests.planning.stored import PARTITION, march

BIG = 2**55
"""No FLOAT64 holds the last digit of such a value."""
TODAY = "WHERE day = @run_date"
KINDS = {
    "daily": ("day", TODAY, PARTITION),
    "window": ("day", "WHERE day BETWEEN @run_date - 2 AND @run_date", PARTITION + "partition_window: [-2, 0]\n"),
    "narrow window": ("day", TODAY, PARTITION + "partition_window: [-2, 0]\n"),
    "month": ("day", "WHERE day BETWEEN '2025-03-01' AND @run_date", PARTITION + "partition_grain: month\n"),
    "restated": ("day", TODAY, PARTITION + "restate: always\n"),
    "copies": ("@run_date AS day", "", PARTITION),
    "merge": ("day", TODAY, "mode: merge\nunique_key: id\n"),
    "append": ("day", TODAY, "mode: append\n"),
    "snapshot": ("day", "", "mode: snapshot\nunique_key: [day, id]\n"),
    "table": ("day", "", ""),
}


@dataclass
class Files:
    kind: str
    columns: dict = field(default_factory=lambda: {"a": 1, "b": 2})
    """The last digit of each column's values."""
    renamed: dict = field(default_factory=dict)
    dropped: list = field(default_factory=list)
    floats: dict = field(default_factory=dict)
    """For each digit whose column is a FLOAT64: whether its .yml says so."""

    def write(self, site):
        day, where, settings = KINDS[self.kind]
        values = (f"(n + {digit}){' / 1' * (digit in self.floats)} AS {name}" for name, digit in self.columns.items())
        types = {name: "FLOAT64" for name, digit in self.columns.items() if self.floats.get(digit)}
        more = f"renamed_columns: {self.renamed}\ndropped_columns: {self.dropped}\ncolumns: {types}"
        site.marts(m=(f"SELECT {day}, id, {', '.join(values)} FROM raw.s {where}", settings + more))

    def edited(self, rng, unused):
        new = Files(self.kind, dict(self.columns), dict(self.renamed), list(self.dropped), dict(self.floats))
        one, other = rng.sample(sorted(self.columns) * 2, 2)
        edit, is_declared = rng.choice(["rename", "swap", "drop", "add", "float", "mode"]), rng.random() < 0.8
        if edit == "rename" and one not in self.renamed:
            new.columns[name := f"c{next(unused)}"] = new.columns.pop(one)
            new.renamed |= {one: name} if is_declared else {}
        elif edit == "swap" and one != other and not {one, other} & {*self.renamed, *self.renamed.values()}:
            new.columns |= {one: self.columns[other], other: self.columns[one]}
            new.renamed |= {one: other, other: one}
        elif edit == "drop" and len(self.columns) > 1 and one not in self.renamed:
            del new.columns[one]
            new.dropped += [one] if is_declared else []
        elif edit == "add":
            new.columns[f"c{next(unused)}"] = rng.choice(sorted(set(range(1, 10)) - set(self.columns.values())))
        elif edit == "float":
            new.floats[self.columns[one]] = is_declared
        elif edit == "mode":
            new.kind = rng.choice(sorted(KINDS))
        return new


class World:
    def __init__(self, site, seed):
        self.site, self.rng, self.log = site, random.Random(seed), []
        self.rows, self.unused, self.today = {}, count(1), 0
        self.files = self.published = Files(sorted(set(KINDS) - {"table", "narrow window"})[seed % 8])
        self.files.write(site)

    def load(self):
        """Today's rows come, and others come late, change or go."""
        rng, self.today = self.rng, self.today + 1
        keys = [(self.today, 0), *((rng.randint(max(1, self.today - 3), self.today), rng.randrange(3)) for _ in "ab")]
        oldest = self.today - rng.choice([1, 9, 9])
        kept = {key: n for key, n in self.rows.items() if key[0] >= oldest and rng.random() < 0.9}
        self.rows = kept | {key: BIG - BIG % 10 + 10 * next(self.unused) for key in keys}
        self.site.load("s", [(march(day), key, n) for (day, key), n in self.rows.items()])

    def table(self):
        with suppress(WarehouseError):
            return sorted(self.site.rows("SELECT TO_JSON_STRING(t) FROM marts.m AS t"))
        return []

    def columns(self):
        with self.site.opened() as (_, warehouse), suppress(WarehouseError):
            rows = warehouse.query(Query(self.site.bench.localised("FROM marts.m")), Stop()).as_dicts()
            return {name: {row[name] for row in rows if _is_a_value(row[name])} for name in rows[0]} if rows else {}
        return {}

    def values(self):
        return set().union(*self.columns().values())

    def command(self):
        rng, day = self.rng, march(self.rng.randint(1, self.today))
        return rng.choice(
            [
                {"first": day},
                {"first": day, "last": march(self.today), "select": ["raw.s+"]},
                {"first": day, "allow_rollback": True},
                {"first": march(self.today), "full_refresh": True, "select": ["m"]},
                {"repair": True, "redefined": True},
            ]
        )

    def run(self, **asked):
        """Whatever it loses, an undo brings back, and a second undo takes the first one back."""
        before, kill = self.values(), killed_at(self.rng.randrange(60)) if self.rng.random() < 0.25 else None
        self.log.append(f"{self.files} {asked} {'killed' * bool(kill)}")
        was_history = self.published.kind != "table"
        run = self.site.start(on_request=kill, **asked)
        with suppress(CannotStartError):
            run.finish()
        in_the_source = {n + digit for n in self.rows.values() for digit in range(10)}
        if was_history and (lost := before - self.values() - in_the_source):
            self.undo(lost)
        elif run.summary and any(each.kind == "mart" and each.status == "succeeded" for each in run.summary.outcomes):
            self.has_published()

    def undo(self, lost):
        after = self.table()
        self.published.write(self.site)
        assert self.site.undo("m").has_succeeded, self.story
        assert lost <= self.values(), self.story
        if self.files.kind == self.published.kind and self.rng.random() < 0.6:
            assert self.site.undo("m").has_succeeded, self.story
            assert set(after) <= set(self.table()), self.story
            self.files.write(self.site)
            self.run(first=march(self.today))
        else:
            self.log.append("the change is reverted")
            self.files = self.published

    def has_published(self):
        self.published = self.files
        for name, values in self.columns().items():
            assert {each % 10 for each in values} <= {self.files.columns.get(name)}, self.story

    @property
    def story(self):
        return "\n".join(self.log)


def _is_a_value(cell):
    return isinstance(cell, int) and cell > BIG // 2


SEEDS = [
    *(("duckdb", seed) for seed in (0, 6)),
    *(pytest.param("duckdb", seed, marks=pytest.mark.slow) for seed in (*range(8, 18), 35, 48)),
    *(pytest.param("bigquery", seed, marks=pytest.mark.slow) for seed in (2,)),
]


@pytest.mark.parametrize(("bench", "seed"), asked_seeds() or SEEDS, indirect=["bench"])
def test_no_value_is_lost_unless_undo_brings_it_back(bench, seed):
    world = World(Site(bench, seed), seed)
    rng = world.rng
    for _ in range(9 if bench.kind == "duckdb" else 5):
        world.load()
        if world.today > 1 and rng.random() < 0.5:
            # A change that was not published is reverted, or goes out together with the next.
            world.files = rng.choice([world.files, world.published]).edited(rng, world.unused)
            world.files.write(world.site)
        if world.today == 1 or rng.random() < 0.85:
            world.run(first=march(world.today))
        if rng.random() < 0.4:
            world.run(**world.command())
