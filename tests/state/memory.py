"""The facts of a real project, held in memory. No query runs, so a test takes a few milliseconds."""

import itertools
import zlib
from dataclasses import replace

from martflow.sql.days import filterable
from martflow.sql.fields import Field
from martflow.state.definitions import Definitions
from martflow.state.digests import HASHES, NO_DAY, Sighting
from martflow.state.inputs import Inputs
from martflow.state.partitions import window_of
from martflow.state.reads import Reads
from martflow.state.receipts import UNTIMED, Beginning, History, Stamp
from martflow.state.survey import Survey
from tests.helpers import short
from tests.model.stories import day_of, number_of
from tests.planning.stored import PARTITION, node

MONTHLY = PARTITION + "partition_grain: month\n"
VIEW = "mode: view"


def select(where="day = @run_date", table="raw.s"):
    return f"SELECT day, id, n FROM {table} WHERE {where}"


def summed(where, table="raw.s"):
    """Its rows are dated by @run_date itself, so the partition bounds none of the days that it reads."""
    return f"SELECT @run_date AS day, SUM(n) AS n FROM {table} WHERE {where}"


def ordinal(number):
    return day_of(number).toordinal()


def found_in(rows):
    return len(rows), sum(zlib.crc32(repr(row).encode()) for row in rows) % HASHES


class Memory:
    """Days are numbered from 1 March 2025, and nodes go by their short names."""

    def __init__(self, folder):
        self.folder, self.due, self.planned = folder, None, None
        self.histories, self.stamps, self.versions, self.columns = {}, {}, {}, {}
        self.unbound, self.found_stale, self.inexact = set(), set(), set()
        self._days, self._clock = {}, itertools.count(UNTIMED + 1)

    def marts(self, are_sound=True, **marts):
        """Each as its SQL, or its SQL and its settings."""
        for name, mart in marts.items():
            sql, settings = (mart, "") if isinstance(mart, str) else mart
            self.folder.write({f"sql/{name}.sql": sql, f"sql/{name}.yml": settings})
        self.project = self.folder.load()
        if are_sound:
            assert self.project.problems == []
        self.inputs = Inputs(self.project)
        self.definitions, self.reads = Definitions(self.inputs), Reads(self.inputs, self.fields)
        return self

    def load(self, amounts, name="raw.s"):
        """Replaces an input's rows, and looks at it. Each day has one amount, or a list of them."""
        rows = {ordinal(day): each if isinstance(each, list) else [each] for day, each in amounts.items()}
        dated, whole = self._days.get(node(name), (None, None))
        found = dict.fromkeys(dated.by_day if dated else (), (0, 0)) | {day: found_in(rows[day]) for day in rows}
        at = self.tick()
        self._days[node(name)] = (
            Sighting(found, at, recent_from=1).applied_to(dated),
            Sighting({NO_DAY: found_in(list(rows.items()))}, at, recent_from=1).applied_to(whole),
        )
        self.versions[node(name)] = str(at)
        return self

    def unwatch(self, name):
        del self._days[node(name)]

    def tick(self):
        return next(self._clock)

    def night(self, day):
        self.due = day_of(day)
        return self

    def build(self, name, *days, **details):
        """Writes each date's whole window. `details` overrule those of its receipts or its stamp."""
        for day in map(day_of, days):
            self.due = max(day, self.due or day)
            write = self._write_receipts if self.project.keeps_history(node(name)) else self._write_stamp
            write(node(name), day, details)
        return self

    def _write_receipts(self, mart, day, details):
        judge, at = Survey(self).judge(mart), self.tick()
        window = window_of(judge.mart, day)
        written = {each: judge.receipt(each, day, at)._replace(**{"rows": 1, **details}) for each in window}
        self.histories[mart] = replace(judge.history, receipts=dict(sorted((judge.receipts | written).items())))

    def _write_stamp(self, mart, day, details):
        mode, definition = self.project.marts[mart].mode, self.definitions.in_the_files(mart)
        reads = Survey(self).table_judge(mart).digest(day) if mode.stores_rows else ""
        self.stamps[mart] = replace(Stamp(mode.stamp, day, self.tick(), definition, reads), **details)

    def began(self, name, since=None, is_own=False):
        self.histories[node(name)] = replace(self.history(node(name)), beginning=Beginning(since, is_own))

    def delete(self, name, *days):
        """As a person would, behind martflow's back."""
        self.histories[node(name)] = replace(self.history(node(name)), gone=frozenset(map(day_of, days)))

    def judge(self, name):
        return Survey(self).judge(node(name))

    def state(self, name):
        return Survey(self).state(node(name))

    def listed(self, name):
        """The state of each partition that has a verdict, followed by the input that caused it."""
        return described(self.state(name))

    def verdict(self, name, day):
        return self.state(name).verdicts.get(day_of(day))

    def fields(self, table):
        columns = self.columns.get(short(table), "day DATE, id INT64, n INT64")
        return columns and filterable([Field(*each.split()) for each in columns.split(", ")])

    # The rest is the protocol `Facts`.

    def read_ahead(self, nodes):
        return iter(nodes)

    def history(self, mart):
        return self.histories.get(mart, History())

    def stamp(self, mart):
        return self.stamps.get(mart)

    def version(self, table):
        return self.versions.get(table)

    def days(self, table, key):
        if table not in self._days:
            return None
        dated, whole = self._days[table]
        return whole if key.startswith("|") else dated, short(table) not in self.inexact

    def through(self, _):
        return self.due

    def first_planned(self, _):
        return self.planned

    def rejecting_suite(self, view):
        return None

    def is_unbound(self, view):
        return short(view) in self.unbound

    def was_stale(self, table):
        return short(table) in self.found_stale


def described(state):
    return {
        number_of(partition): f"{each.state} {short(each.cause or '')}".strip()
        for partition, each in state.verdicts.items()
    }
