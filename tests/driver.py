"""Carries out runs step by step without Prefect, so that a test can kill them and run others in between."""

import random
import threading
import uuid
from contextlib import closing, contextmanager, nullcontext, suppress
from functools import partial
from unittest import mock

from martflow.planning.request import Permissions, Request
from martflow.planning.scheduler import Scheduler
from martflow.reporting.status import statuses
from martflow.reporting.summary import Summary
from martflow.run.holdings import Holdings
from martflow.run.prepare import catch_up, prepare_run
from martflow.run.recording import open_record, take_stock, write_record
from martflow.run.steps import Assignment, StepRun
from martflow.warehouse.connect import open_warehouse
from martflow.warehouse.protocol import Query
from martflow.warehouse.stop import Stop


class Killed(BaseException):
    pass


class Driven:
    """One run. `on_request` is called before each request that a step sends to the warehouse."""

    def __init__(self, site, request, rng, on_request=None):
        self._site, self._rng, self._on_request, self._armed = site, rng, on_request, False
        self.summary = self.run = None
        self._steps = self._carry_out(request)

    def step(self):
        """False once it has ended."""
        with suppress(Killed):
            return next(self._steps, False)
        return False

    def finish(self):
        while self.step():
            pass
        return self

    def _carry_out(self, request):
        with prepare_run(request, partial(self._site.connect, hook=self._hook), Stop()) as run:
            self.run, run.flow_run_id, current = run, str(uuid.uuid4()), run.passes[0]
            while current:
                record = open_record(run, list(current.days.values()), 1, "a test")
                self._flush = partial(write_record, run, record)
                yield from self._dispatch(current)
                self._flush()
                take_stock(run)
                current = catch_up(run)
        self.summary = Summary.of(run)

    def _hook(self):
        if self._armed and self._on_request and threading.current_thread() is threading.main_thread():
            self._on_request()

    def _dispatch(self, current):
        linked = current.plan.linked
        scheduler = Scheduler(linked, 1, {key: self._rng.random() for key in linked.steps})
        while not scheduler.done:
            turns = scheduler.next_turns()
            assert turns, "the plan has a cycle"
            for turn in turns:
                yield True
                node, run_date = linked.origins[turn.step.id]
                day, self._armed = current.days[run_date], True
                outcome = self._work(Assignment(day, day.plan.steps[node], turn.blocked_by))
                self._armed = False
                scheduler.finish(turn.step.id, turn.blocked_by or outcome.causes)
                if self._rng.random() < 0.1:
                    self._flush()

    def _work(self, assignment):
        outcome = StepRun(assignment, mock.Mock(exception=_raise_again), None, self._work).run()
        assignment.day.progress.update(outcome)
        return outcome


def _raise_again(*_):
    raise


class Site:
    """The project of a `bench`, with sources that tests fill."""

    def __init__(self, bench, seed=0):
        self.bench, self.folder, self._rng = bench, bench.folder, random.Random(seed)
        self.prefix = f"{bench.project}.{bench.dataset}."

    def connect(self, project, target, hook=lambda: None):
        if self.bench.kind == "bigquery":
            warehouse = open_warehouse(project, target)
            connection = warehouse.jobs.client._connection
            connection.api_request = _after(hook, connection.api_request)
            return closing(warehouse)
        # One process can hold a DuckDB file only once.
        database = _Shared(self.bench.warehouse.database, hook)
        with mock.patch("martflow.warehouse.duckdb.warehouse.Database", return_value=database):
            return nullcontext(open_warehouse(project, target))

    def skipping(self):
        path = self.folder.root / "pyproject.toml"
        path.write_text(path.read_text().replace("[tool.martflow]\n", "[tool.martflow]\nskip_unchanged = true\n"))
        return self

    def marts(self, **marts):
        """Each as its SQL, or its SQL and its settings."""
        for name, mart in marts.items():
            sql, settings = (mart, "") if isinstance(mart, str) else mart
            self.folder.write(
                {f"sql/{name}.sql": self.bench.localised(sql), f"sql/{name}.yml": self.bench.localised(settings)}
            )
        return self

    def load(self, name, rows):
        """Replaces the rows of a table in the dataset raw. Each is a day, an id and a number."""
        if self.bench.kind == "bigquery":
            self.bench.admin.create_dataset("raw", exists_ok=True)
            values = ", ".join(f"(DATE '{day}', {key}, {n})" for day, key, n in rows)
            select = f"SELECT * FROM UNNEST(ARRAY<STRUCT<day DATE, id INT64, n INT64>>[{values}])"
            self.bench.admin.query(f"CREATE OR REPLACE TABLE raw.{name} AS {select}").result()
        else:
            schema = (
                '[{"name": "day", "type": "DATE"}, {"name": "id", "type": "INT64"}, {"name": "n", "type": "INT64"}]'
            )
            text = "day,id,n\n" + "".join(f"{day},{key},{n}\n" for day, key, n in rows)
            if not (self.folder.root / f"data/raw/{name}.csv").exists():
                self.folder.write({f"data/raw/{name}.schema.json": schema})
            self.folder.write({f"data/raw/{name}.csv": text})
        return self

    def start(self, first=None, last=None, on_request=None, **asked):
        flags = {name: asked.pop(name) for name in ("allow_rollback", "full_refresh", "reapply") if name in asked}
        request = Request(root=self.folder.root, first=first, last=last, permissions=Permissions(**flags), **asked)
        return Driven(self, request, self._rng, on_request)

    def run(self, *dates, **asked):
        return self.start(*dates, **asked).finish().summary

    @contextmanager
    def opened(self, target=None):
        project = self.folder.load()
        with self.connect(project, target or project.settings.target) as warehouse:
            yield project, warehouse

    def status(self, target=None):
        with self.opened(target) as (project, warehouse):
            found = statuses(Holdings(project, warehouse, Stop()).survey(project.marts), project.marts)
        return {node.removeprefix(self.prefix): each for node, each in found.items()}

    def rows(self, sql, target=None):
        with self.opened(target) as (_, warehouse):
            sql = warehouse.placement.resolved(self.bench.localised(sql), "query")
            return sorted(warehouse.query(Query(sql), Stop()).values)


class _Shared:
    def __init__(self, database, hook):
        self._database, self.cursor = database, _after(hook, database.cursor)

    def __getattr__(self, name):
        return getattr(self._database, name)


def _after(hook, function):
    def hooked(*arguments, **options):
        hook()
        return function(*arguments, **options)

    return hooked
