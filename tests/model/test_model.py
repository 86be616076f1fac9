"""Random graphs go through random nights. No table may be wrong in silence, and one repair must mend them all.

MARTFLOW_MODEL_SEEDS=0-199 runs those seeds. Add `-k duckdb` or `-k bigquery` for one warehouse.
"""

import random
import re
from collections import Counter
from datetime import timedelta
from itertools import count

import pytest

from martflow.problems import CannotStartError
from tests.driver import Killed, Site
from tests.helpers import asked_seeds
from tests.model.estate import BY_DATE, BY_MONTH, MONDAY, SOURCES, WITHOUT_HISTORY, clean_build, files_of, random_marts

READY = 'raw.{0}: {{ready: {{query: "SELECT COUNT(*) FROM raw.{0} WHERE day = @run_date"}}}}\n'
NOT_NEGATIVE = (
    "date_column: day\nexpectations: [{type: expect_column_values_to_be_between, kwargs: {column: n, min_value: 0}}]"
)


def seeds():
    long = (pytest.param(*each, marks=pytest.mark.long) for each in [("duckdb", 3), ("duckdb", 11), ("bigquery", 0)])
    return asked_seeds() or [pytest.param("duckdb", 0, marks=pytest.mark.slow), ("duckdb", 1), *long]


class World:
    def __init__(self, bench, seed):
        self.rng, self.site, self.is_local = random.Random(seed), Site(bench, seed), bench.kind == "duckdb"
        self.marts = random_marts(self.rng, self.rng.randint(5, 8) if self.is_local else 4)
        self.read = [source for source in SOURCES if any(source in mart.parents for mart in self.marts)]
        self.amounts = {source: {} for source in self.read}
        self.today, self.troubles, self.log = MONDAY - timedelta(days=1), [], []
        self.site.marts(**files_of(self.marts))
        if seed % 2:
            self.site.skipping()
        bench.folder.write({"sql/_sources.yml": "".join(READY.format(each[4:]) for each in self.read)})
        bench.folder.write({f"expectations/raw/{self.read[0][4:]}.yml": NOT_NEGATIVE})

    def rows_of(self, source):
        return [(day, key, n) for day, n in self.amounts[source].items() for key in (0, 1 + day.day % 2)]

    def put(self, source, day, amount):
        self.amounts[source] |= {day: amount} if amount else {}
        self.site.load(source[4:], self.rows_of(source))

    def start(self, *dates, **asked):
        self.log.append((*map(str, dates), {name: value for name, value in asked.items() if name != "on_request"}))
        return self.site.start(*dates, **asked)

    def disturbed(self, *dates, **asked):
        """A run that may be killed, or have another beside it. Returns whether it was left in peace."""
        fate, moment, requests = self.rng.random(), self.rng.randrange(1, 60), count()

        def kill():
            if next(requests) >= moment:
                raise Killed

        def let_a_rival_run():
            if next(requests) == moment:
                self.start(self.some_day(), resume=True).finish()

        if fate < 0.2:
            self.log.append(f"killed at {moment}")
            self.start(*dates, on_request=kill, **asked).finish()
        elif fate < 0.3 and not self.is_local:  # Two local runs would stage under one name.
            self.start(*dates, on_request=let_a_rival_run, **asked).finish()
        elif fate < 0.4:
            self.log.append("two at once")
            first = self.start(*dates, **asked)
            going = [first, self.start(self.some_day(), resume=self.rng.random() < 0.5)] if first.step() else []
            while going:
                if not (each := self.rng.choice(going)).step():
                    going.remove(each)
        else:
            self.start(*dates, **asked).finish()
        return fate >= 0.4

    def some_day(self):
        return max(MONDAY, self.today - timedelta(days=self.rng.randrange(4)))

    def some_marts(self):
        return [self.rng.choice(["{}", "{}+", "+{}"]).format(self.rng.choice(self.marts).name)]

    def night(self, quiet=False):
        self.today += timedelta(days=1)
        fates = {source: "fine" if quiet else self.rng.choice(["fine"] * 5 + ["late", "bad"]) for source in self.read}
        for source, fate in fates.items():
            self.put(source, self.today, {"fine": self.rng.randint(1, 9), "late": None, "bad": -50}[fate])
        self.log.append(fates)
        if quiet:
            assert self.start(self.today).finish().summary.result == "succeeded"
        elif self.today > MONDAY and self.rng.random() < 0.2:
            self.start(self.today, select=self.some_marts()).finish()
            self.troubles += [(source, self.today, False) for source in fates if fates[source] != "fine"]
        else:
            was_seen = self.disturbed(self.today) and not any(
                mart.kind in ("weekly", "last_month") for mart in self.marts
            )
            noticed = {
                source: was_seen and (fate == "late" or source == self.read[0]) for source, fate in fates.items()
            }
            self.troubles += [(source, self.today, noticed[source]) for source in fates if fates[source] != "fine"]

    def mend_a_source(self):
        """Where no run has seen the trouble, a person has to say that the source changed."""
        source, day, was_seen = self.troubles.pop(self.rng.randrange(len(self.troubles)))
        self.put(source, day, self.rng.randint(1, 9))
        if was_seen and self.rng.random() < 0.7:
            self.start(day, resume=True).finish()
        else:
            self.backfill(source, day)

    def correct(self):
        source, day = self.rng.choice(self.read), self.some_day()
        if self.amounts[source].get(day, 0) > 0:
            self.put(source, day, self.amounts[source][day] + 100)
            self.backfill(source, day)

    def backfill(self, source, day):
        excluded = []
        for _ in range(3):
            try:
                return self.disturbed(day, day, select=[f"{source}+"], exclude=excluded)
            except CannotStartError as refusal:
                excluded = excluded + re.findall(r"--exclude (\S+\+)", str(refusal))
        raise AssertionError("the advice on a refused backfill does not work")

    def edit(self):
        mart = self.rng.choice(self.marts)
        mart.plus += 1000
        self.log.append(f"edit {mart.name}")
        self.site.marts(**mart.files)

    def rename(self):
        status = self.site.status()
        histories = [each for each in self.marts if each.kind not in ("weekly", *WITHOUT_HISTORY) and not each.former]
        if built := [each for each in histories if status[each.name].state != "unbuilt"]:
            mart = self.rng.choice(built)
            self.log.append(f"rename {mart.name}")
            for file in list(self.site.folder.root.glob(f"sql/{mart.name}.*")):
                file.unlink()
            mart.former, mart.name = mart.name, f"{mart.name}_renamed"
            for reader in self.marts:
                reader.parents = [each + "_renamed" * (each == f"marts.{mart.former}") for each in reader.parents]
            self.site.marts(**files_of(self.marts))

    def act(self):
        acts = [
            self.correct,
            self.edit,
            self.rename,
            lambda: self.disturbed(self.some_day(), resume=True),
            lambda: self.start(self.some_day(), select=self.some_marts()).finish(),
            lambda: self.disturbed(repair=True),
        ]
        self.rng.choice(acts + [self.mend_a_source] * 3 * bool(self.troubles))()

    def check(self):
        """Returns the dates that status lists for each mart, or None for one that is unbuilt."""
        status = self.site.status()
        listed = {
            name: None if each.state == "unbuilt" else {*each.missing, *each.stale, *each.redefined, *each.on_older_sql}
            for name, each in status.items()
        }
        built = [mart for mart in self.marts if listed[mart.name] is not None]
        queries = [f"SELECT '{mart.name}', day, id, n FROM marts.{mart.name}" for mart in built]
        found = self.site.rows(" UNION ALL ".join(queries)) if built else []
        right = clean_build(self.marts, {source: self.rows_of(source) for source in self.read}, self.today)
        for mart in built:
            held, clean = Counter(row[1:] for row in found if row[0] == mart.name), Counter(right[mart.name])
            wrong, told = {row[0] for row in (held - clean) + (clean - held)}, listed[mart.name]
            untold = {day for day in wrong if not any(mart.writes(each, day) for each in told)}
            assert not untold if mart.kind in BY_DATE else told or not wrong, self.explain(mart.name, wrong, told)
        return listed

    def explain(self, *facts):
        return "\n".join(map(str, [facts, *self.marts, *self.log]))

    def assert_all_is_current(self):
        assert all(dates == set() for dates in self.check().values()), self.explain(self.site.status())

    def assert_needed(self, timetable, listed):
        """A date that status does not list is built only for the sake of a table that had to be put back or renewed."""
        built = {node.removeprefix(self.site.prefix): set(days) for node, days in timetable.dates.items()}
        renewed = set()
        for mart in self.marts:
            extra = (
                built.get(mart.name, set()) - (listed[mart.name] or set()) if listed[mart.name] is not None else None
            )
            if extra and mart.kind in BY_MONTH:
                extra = {day for day in extra if day.month not in {each.month for each in listed[mart.name]}}
            if renewed & set(mart.parents) or (extra and mart.kind not in BY_DATE):
                renewed.add(f"marts.{mart.name}")
            else:
                assert not extra, self.explain(mart.name, extra)
        assert not renewed or any(each != set() for each in listed.values())


@pytest.mark.parametrize(("bench", "seed"), seeds(), indirect=["bench"])
def test_no_table_is_wrong_in_silence_and_one_repair_mends_all(bench, seed):
    world = World(bench, seed)
    for _ in range(9 if world.is_local else 3):
        world.night()
        world.check()
        for _ in range(world.rng.randint(0, 2) if world.is_local else 1):
            world.act()
            world.check()
    while world.troubles:
        world.mend_a_source()
    listed = world.check()
    repair = world.start(repair=True, redefined=True).finish()
    assert repair.summary.result == "succeeded", world.explain(repair.summary.root_causes, repair.summary.out_of_date)
    world.assert_needed(repair.run.passes[0].plan.timetable, listed)
    world.assert_all_is_current()
    assert world.start(repair=True, redefined=True).finish().run.days == []


@pytest.mark.parametrize("bench", ["duckdb"], indirect=True)
@pytest.mark.parametrize("seed", [100, *(pytest.param(seed, marks=pytest.mark.long) for seed in range(101, 102))])
def test_a_quiet_fortnight_shows_nothing_stale(bench, seed):
    world = World(bench, seed)
    for _ in range(14):
        world.night(quiet=True)
        world.assert_all_is_current()
