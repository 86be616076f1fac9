"""A project of random marts, with its loaders, its nights and the people who look after it."""

import random
import shlex
import threading
from dataclasses import replace
from datetime import date, timedelta
from itertools import count

from martflow.planning.request import Request
from martflow.problems import CannotStartError
from martflow.reporting.advice import advice
from martflow.reporting.status import statuses
from martflow.run.stored import Stored
from martflow.state.survey import Survey
from martflow.warehouse.ledger import read_ledger
from martflow.warehouse.protocol import DayWriter, Query
from martflow.warehouse.stop import Stop
from tests.driver import Killed, Site
from tests.model.marts import DECLARED, FIRST, RATES, SOURCES, days_between, random_mart, random_marts
from tests.model.witness import WHOLE, Asked, NightCheck, StatusCheck, Witness


class World:
    def __init__(self, bench, seed, monkeypatch):
        self.bench, self.rng, self.site = bench, random.Random(seed), Site(bench, seed)
        self.is_local = bench.kind == "duckdb"
        self.marts = random_marts(self.rng, self.rng.randint(4, 7) if self.is_local else 3)
        self.witness, self.log = Witness(self.marts, self.rng.choice([3, 14, 14])), []
        self.sources = [each for each in SOURCES if any(each in mart.parents for mart in self.marts.values())]
        self.today, self.asked, self._late = FIRST - timedelta(1), Asked(), []
        self.status, self._advice, self._checked_at = {}, [], None
        self._refusals = {}
        """The message of each mart whose last build failed."""
        self._seen, self._is_staging, self._is_writing = {}, False, set()
        self._watch_writes(monkeypatch)
        if self.is_local:
            self._execute("", "SET threads = 1")  # The tables are tiny.
        self.site.setting(f"catch_up_days = {self.witness.catch_up_days}")
        if seed % 3 == 0:
            self.site.skipping()
        if DECLARED in self.sources:
            bench.folder.write({"sql/_sources.yml": f"{DECLARED}: {{date_column: day}}"})
        for mart in self.marts.values():
            self._write(mart)
        for source in self.sources:
            self._load(
                source, [row for day in days_between(FIRST - timedelta(2), self.today) for row in self._new(day)]
            )
        self.change_the_lookup()

    # The loaders.

    def _new(self, day, most=3):
        return [(day, self.rng.randrange(4), self.rng.randint(1, 999)) for _ in range(self.rng.randint(1, most))]

    def _load(self, source, rows):
        self.site.load(source.removeprefix("raw."), self.rng.sample(rows, len(rows)))
        self.witness.holds(source, rows)

    def _change(self, words, change):
        """`change` takes a recent day of a source and its rows, and gives the new rows."""
        if not self.sources:
            return
        source = self.rng.choice(self.sources)
        rows = self.witness.tables[source]
        day = self.rng.choice(sorted({row[0] for row in rows})[-6:])
        self.log.append(f"{words}: {source} {day}")
        self._load(source, [row for row in rows if row[0] != day] + change(day, [r for r in rows if r[0] == day]))

    def add_late_rows(self):
        self._change("late rows", lambda day, rows: rows + self._new(day, 2))

    def correct(self):
        def corrected(day, rows):
            return [(day, self.rng.choice([rows[0][1], 7]), rows[0][2] + 1000), *rows[1:]]

        self._change("a correction", corrected)

    def remove_rows(self):
        has_one_day = any(len({row[0] for row in self.witness.tables[each]}) == 1 for each in self.sources)
        self._change("a removal", lambda _, rows: rows if has_one_day else rows[self.rng.choice([1, 1, 9]) :])

    def load_twice(self):
        self._change("a day loaded twice", lambda _, rows: rows * 2)

    def load_the_same(self):
        self._change("the same rows again", lambda _, rows: rows)

    def expire(self):
        for source in self.rng.sample(self.sources, min(1, len(self.sources))):
            rows = self.witness.tables[source]
            oldest = max(rows)[0] - timedelta(self.rng.randint(2, 5))
            self.log.append(f"expiry: {source} before {oldest}")
            self._load(source, [row for row in rows if row[0] >= oldest])

    def change_the_lookup(self):
        self.log.append("the lookup changes")
        self._load(RATES, [(date(2020, 1, 1), 0, self.rng.randint(1, 99) * 10_000)])

    def dusk(self, may_be_late=False):
        """The day's rows arrive, with those of a day that was late, and partitions expire."""
        self.today = self.witness.today = self.today + timedelta(1)
        self.log.append(f"--- {self.today}")
        late, self._late = self._late, [each for each in self.sources if may_be_late and self.rng.random() < 0.08]
        for source in self.sources:
            days = [self.today - timedelta(1)] * (source in late) + [self.today] * (source not in self._late)
            self._load(source, self.witness.tables[source] + [row for day in days for row in self._new(day)])
        self.log += [f"a late day: {each}" for each in self._late]

    def _expire_partitions(self):
        """Neither DuckDB nor the emulator does that by itself."""
        for name, mart in self.marts.items():
            rows, oldest = self.witness.tables.get(name, ()), self.witness.through - timedelta(mart.kept_days - 1)
            if mart.kept_days and rows and rows[0][0] < oldest:
                self._execute(name, f"DELETE FROM {{}} WHERE day < DATE '{oldest}'")
                self.witness.holds(name, [row for row in rows if row[0] >= oldest])

    def _execute(self, name, sql):
        table = f"{self.bench.project}.{self.bench.localised(name)}"
        if not self.is_local:
            self.bench.admin.query(sql.format(f"`{table}`")).result()
            return
        with self.bench.warehouse.database.cursor(Stop()) as cursor:
            cursor.execute(sql.format(".".join(f'"{each}"' for each in table.split("."))))

    # The authors.

    def _write(self, mart):
        if mart.sql != self.marts[mart.name].sql or mart.kind != self.marts[mart.name].kind:
            self.witness.was_edited(mart)
        self.marts[mart.name] = mart
        self.site.marts(**{mart.name.removeprefix("marts."): (mart.sql, mart.settings)})

    def _some_mart(self, fits=lambda _: True):
        return self.rng.choice([each for each in self.marts.values() if fits(each)] or [None])

    def edit(self):
        mart = self._some_mart()
        self.log.append(f"edit {mart.name}")
        self._write(replace(mart, plus=mart.plus + 100_000))

    def revert(self):
        if mart := self._some_mart(lambda each: each.plus):
            self.log.append(f"revert {mart.name}")
            self._write(replace(mart, plus=mart.plus - 100_000))

    def restate(self):
        if mart := self._some_mart(lambda each: each.is_incremental and each.restate != "never"):
            self.log.append(f"restate of {mart.name} was {mart.restate!r}")
            self._write(replace(mart, restate="" if mart.restate else "always"))

    def change_mode(self):
        """Rows of another layout are dropped by a full refresh, as the manual says."""
        if not (old := self._some_mart(lambda each: each.kind != "snapshot")):
            return
        tables, days = ("table", "view", "recent", "stamped"), ("daily", "window", "rolling")
        alike = next((each for each in (tables, days) if old.kind in each and self.rng.random() < 0.7), None)
        new = random_mart(self.rng, old.name, old.parents, self.rng.choice(alike) if alike else None)
        if alike is days:
            new = replace(new, restate=old.restate, kept_days=old.kept_days)
        self.log.append(f"{old}\n  becomes {new}")
        self._write(new)
        if not alike:
            self._refresh(new.name)

    def _refresh(self, name):
        self.calmly(FIRST, self.today, select=[self._label(self.marts[name])], full_refresh=True)

    # The runs.

    def _label(self, mart):
        return self.bench.localised(mart.name)

    def _some_day(self):
        return max(FIRST, self.witness.through - timedelta(self.rng.randrange(5)))

    def _some_marts(self):
        if self.sources and self.rng.random() < 0.3:
            return [f"{self.rng.choice(self.sources)}+"]
        return [self.rng.choice(["{}", "{}+", "+{}"]).format(self._label(self._some_mart()))]

    def _start(self, first=None, last=None, on_request=None, is_crowded=False, **given):
        """Returns the run, and a function that takes it one task further."""
        self.log.append(f"run {first or ''} {last or ''} {given}")
        run = self.site.start(first, last, on_request=on_request, **given)
        is_a_night = bool(first and not last)
        asked = Asked(
            first or date.max,
            last or first or date.min,
            is_a_night=is_a_night,
            is_tonight=is_a_night and first >= self.witness.through,
            resumes=given.get("resume", False),
            full_refresh=given.get("full_refresh", False),
            is_crowded=is_crowded,
            began_at=self.witness.clock,
        )

        if last:
            self.witness.was_backfilled(first, last)

        def step():
            outer, self.asked = self.asked, asked
            try:
                return run.step()
            except CannotStartError as refusal:
                self.log.append(f"  refused: {refusal}")
                return False
            finally:
                self.asked = outer

        return run, step

    def calmly(self, *dates, **given):
        run, step = self._start(*dates, **given)
        while step():
            pass
        self._ended(run)
        return run.summary

    def _ended(self, run):
        if run.run is None or not run.run.days:
            return
        request = run.run.request
        if run.summary is None:
            self.witness.was_killed(day.run_date for day in run.run.days)
            return
        if request.first:
            self.witness.through = max(self.witness.through, request.last or request.first)
        ended = [(day.run_date, each) for day in run.summary.days for each in day.outcomes.values()]
        for day, each in (*ended, *((mend.run_date, mend.outcome) for mend in run.summary.mends)):
            name = f"marts.{each.id.removeprefix(self.site.prefix)}"
            if each.status == "failed" and name in self.marts:
                self._refusals[name] = each.message
            if each.causes:
                self.witness.unfinished.add((name, day))
                self.log.append(f"  {each.status}: {each.id} {day} {each.message}")
            elif each.status == "succeeded":
                self.witness.unfinished.discard((name, day))
                self._refusals.pop(name, None)

    def in_any_weather(self, *dates, **given):
        """The run may be killed, or have another beside it. Returns its summary if it was left in peace."""
        fate, moment, requests = self.rng.random(), self.rng.randrange(self.rng.choice([20, 60, 150])), count()

        def kill():
            if next(requests) >= moment:
                self.log.append(f"  killed at request {moment}")
                raise Killed

        def let_a_rival_run():
            if not self._is_staging and next(requests) == moment:
                self.calmly(is_crowded=True, **self._a_rival())

        if fate < 0.15:
            self.calmly(*dates, on_request=kill, **given)
        elif fate < 0.3 and not self.is_local:  # Two local runs would stage under one name.
            self.calmly(*dates, on_request=let_a_rival_run, is_crowded=True, **given)
        elif fate < 0.3:
            self._two_at_once(*dates, **given)
        else:
            return self.calmly(*dates, **given)
        return None

    def _a_rival(self):
        day = self._some_day()
        backfill = {"first": day, "last": day, "select": self._some_marts()}
        return self.rng.choice([{"first": day}, {"first": day, "resume": True}, {"repair": True}, backfill])

    def _two_at_once(self, *dates, **given):
        self.log.append("two at once")
        run, step = self._start(*dates, is_crowded=True, **given)
        if not step():
            self._ended(run)
            return
        if dates:
            self.witness.through = max(self.witness.through, *dates)
        going = [(run, step), self._start(is_crowded=True, **self._a_rival())]
        while going:
            run, step = self.rng.choice(going)
            if not step():
                self._ended(run)
                going.remove((run, step))

    def night(self, is_calm=False):
        fate = 1 if is_calm else self.rng.random()
        if fate < 0.12:
            self.log.append("a missed night")
        elif fate < 0.2:
            self.in_any_weather(self.today, select=self._some_marts())
        elif summary := (self.calmly if is_calm else self.in_any_weather)(self.today):
            if summary.result == "succeeded":
                self.witness.had_a_whole_night()
                status = self.check()
                for mart in self.marts.values():
                    NightCheck(self.witness, mart, status).check()
                self._raise_faults()
            return summary
        return None

    def resume(self):
        self.in_any_weather(self._some_day(), resume=True)

    def run_a_past_date(self):
        self.in_any_weather(self._some_day(), select=self.rng.choice([[], self._some_marts()]))

    def backfill(self):
        self.in_any_weather(*sorted([self._some_day(), self._some_day()]), select=self._some_marts())

    def repair(self):
        self.in_any_weather(repair=True, redefined=self.rng.random() < 0.5)

    def take_advice(self):
        """Does what failed runs have said to do. Then it runs the first command that status prints, and returns it."""
        self._heed_refusals()
        self.check()
        if not self._advice:
            return None
        command = self._advice[0][1]
        self.log.append(f"advised: {command}")
        words = shlex.split(command)
        values = {flag: [words[at + 1] for at, each in enumerate(words) if each == flag] for flag in _WITH_VALUES}
        if "--accept" in words:
            names = [each.rpartition(".")[2] for each in values["--select"]]
            for name, days in self.site.accept(*names).items():
                self.witness.accepted(f"marts.{name}", days)
        else:
            dates = map(date.fromisoformat, [*values["--date"], *values["--from"], *values["--to"]])
            flags = {each[2:].replace("-", "_"): True for each in words if each[:2] == "--" and each not in values}
            self.calmly(*dates, select=values["--select"], repair=words[1] == "repair", **flags)
        return command

    def _heed_refusals(self):
        refusals, self._refusals = self._refusals, {}
        for name, message in sorted(refusals.items()):
            mart = self.marts[name]
            # A window or a month can ask a table for more days than that holds.
            reads_a_dated_table = any(each.kind in ("recent", "stamped") for each in self.witness.oracle.parts(mart))
            if "the query leaves out days" in message and reads_a_dated_table:
                self.log.append(f"{name} becomes daily")
                self._write(replace(mart, kind="daily", back=0))
                self._refresh(name)
            elif "--full-refresh" in message:
                self._refresh(name)

    # The checks.

    def check(self):
        """Returns the status of each mart."""
        self._raise_faults()
        if self._checked_at == (len(self.log), self.witness.clock):
            return self.status  # Nothing has happened since.
        with self.site.opened() as (project, warehouse):
            stored = Stored(project, warehouse, None, Stop())
            # A run that was killed may or may not have left word of its date.
            self.witness.through = max(self.witness.through, stored.started)
            self._expire_partitions()
            found = statuses(project, Survey(stored).states(project.marts))
            self.status = {f"marts.{node.removeprefix(self.site.prefix)}": each for node, each in found.items()}
            built = [name for name, told in self.status.items() if told.state != "unbuilt"]
            rows = self._rows(warehouse, [name for name in built if name in self.witness.tables])
        self._advice = advice(found, Request(root=project.root, target=project.settings.target), project)
        for name, mart in self.marts.items():
            StatusCheck(self.witness, mart, self.status[name]).check(rows.get(name))
        self._raise_faults()
        self._checked_at = (len(self.log), self.witness.clock)
        return self.status

    def _rows(self, warehouse, names):
        selects = [f"SELECT '{index}' AS t, day, id, n FROM {name}" for index, name in enumerate(names)]
        sql = names and warehouse.placement.resolved(self.bench.localised(" UNION ALL ".join(selects)), "query")
        found = sorted(warehouse.query(Query(sql), Stop()).values) if names else []
        return {name: [row[1:] for row in found if row[0] == str(index)] for index, name in enumerate(names)}

    def _raise_faults(self):
        assert not self.witness.faults, self.story(*self.witness.faults)

    def story(self, *facts):
        told = [words for each in self.status.values() for words in (*each.faults, *each.notes)]
        lines = [f"catch_up_days = {self.witness.catch_up_days}", *self.marts.values(), *self.log, *told, *facts]
        return "\n".join(map(str, ["", *lines])).replace(self.bench.dataset, "marts")

    def _watch_writes(self, monkeypatch):
        kind = type(self.bench.warehouse)
        stage, publish, build = kind.stage, kind.publish, kind.build

        def staging(warehouse, mart, *more, **options):
            self._is_staging, self._seen[threading.get_ident(), mart.name] = True, self.witness.tables
            try:
                return stage(warehouse, mart, *more, **options)
            finally:
                self._is_staging = False

        def publishing(warehouse, staged, stamp, increment, stop):
            seen = self._seen.get((threading.get_ident(), staged.mart.name), self.witness.tables)
            self._witnessed(
                staged.mart, stamp, increment, seen, lambda: publish(warehouse, staged, stamp, increment, stop)
            )

        def building(warehouse, mart, stamp, held, stop):
            self._is_staging = True
            try:
                return self._witnessed(
                    mart, stamp, None, self.witness.tables, lambda: build(warehouse, mart, stamp, held, stop)
                )
            finally:
                self._is_staging = False

        for name, function in {"stage": staging, "publish": publishing, "build": building}.items():
            monkeypatch.setattr(kind, name, function)
        if isinstance(self.bench.warehouse, DayWriter):
            monkeypatch.setattr(kind, "replace_days", self._watching_days(kind.replace_days))

    def _watching_days(self, replace_days):
        """Such rows land before their receipts do."""

        def replacing(warehouse, rows, days, stamp, change, stop):
            placed, seen = getattr(rows, "mart", rows), self.witness.tables
            seen = seen if placed is rows else self._seen.get((threading.get_ident(), placed.name), seen)
            try:
                return replace_days(warehouse, rows, days, stamp, change, stop)
            finally:
                jobs = replace(self.bench.warehouse.jobs, charge=warehouse.jobs.charge).tagged(change.token, Stop())
                if any("MERGE INTO" in job.query and not job.error_result for job in jobs):
                    self._tell_of(placed, change.receipts, seen)

        return replacing

    def _tell_of(self, placed, receipts, seen, drops_rows=False):
        mart = self.marts[f"marts.{placed.name.table}"]
        dates = {partition: each.run_date for partition, each in receipts.items()}
        rows = [] if mart.kind == "view" else self._rows(self.bench.warehouse, [mart.name])[mart.name]
        self.witness.wrote(mart, dates, rows, seen, self.asked, drops_rows)
        self.log.append(f"    wrote {mart.name} {' '.join(sorted(set(map(str, dates.values()))))}")

    def _witnessed(self, placed, stamp, increment, seen, write):
        key = (threading.get_ident(), placed.name)
        if key in self._is_writing:
            return write()
        self._is_writing.add(key)
        has_landed = False
        try:
            result, has_landed = write(), True
            return result
        finally:
            self._is_writing.remove(key)
            if has_landed or self._has_landed(placed, stamp, increment):
                receipts = _newest(increment.change.receipts) if increment else {WHOLE: stamp}
                self._tell_of(placed, receipts, seen, bool(increment and increment.drop_rows))

    def _has_landed(self, placed, stamp, increment):
        """Of a write whose run was killed."""
        warehouse = self.bench.warehouse
        info = warehouse.describe(placed.name, Stop())
        if info is None or increment is None:
            return bool(info and info.stamp and info.stamp.version == stamp.version)
        stored = read_ledger(warehouse, placed, placed.name, info, Stop()).history.receipts
        return all(
            day in stored and stored[day].read_at == new.read_at for day, new in increment.change.receipts.items()
        )


def _newest(receipts):
    """A write that converts a ledger also stores the earlier receipts again. Its own are numbered one after another."""
    last = max(each.read_at for each in receipts.values())
    return {partition: each for partition, each in receipts.items() if each.read_at > last - len(receipts)}


_WITH_VALUES = ("--date", "--from", "--to", "--select", "--target")
