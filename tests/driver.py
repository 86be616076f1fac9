"""Carries out runs without Prefect, one task at a time, so that a test can kill them and run others in between."""

import json
import queue
import random
import shlex
import threading
import uuid
from contextlib import ExitStack, closing, contextmanager, nullcontext, suppress
from dataclasses import replace
from functools import partial
from unittest import mock

from martflow.orchestration.undoing import carry_out_undo
from martflow.planning.request import Permissions, Request
from martflow.reporting.status import statuses
from martflow.reporting.summary import Summary
from martflow.run.accept import accept_dates
from martflow.run.loop import Timing, carry_out
from martflow.run.prepare import prepare_run
from martflow.run.recording import open_record, take_stock, write_record
from martflow.run.standing import standing_of
from martflow.run.stored import Stored
from martflow.state.survey import Survey
from martflow.warehouse.connect import open_warehouse
from martflow.warehouse.protocol import Query
from martflow.warehouse.stop import Stop


class Killed(BaseException):
    pass


class Driven:
    """One run, and the runner of its loop. `on_request` is called before each request that a task sends.

    Once that has raised Killed, so does every later request, as no clean-up follows a real kill.
    """

    def __init__(self, site, request, rng, on_request=None, due=None):
        self._site, self._request, self._rng, self._on_request, self._due = site, request, rng, on_request, due or {}
        self._working_thread, self._is_killed = None, False
        self._go, self._paused = threading.Semaphore(0), queue.SimpleQueue()
        self._thread, self._has_ended = None, False
        self.summary = self.run = None
        self.started = []
        """The label of each task, in order."""

    def step(self):
        """Runs up to the next task. False once the run has ended."""
        if self._has_ended:
            return False
        if self._thread is None:
            self._thread = threading.Thread(target=self._in_steps, daemon=True)
            self._thread.start()
        else:
            self._go.release()
        news = self._paused.get()
        self._has_ended = news is not True
        if isinstance(news, BaseException):
            raise news
        return news

    def finish(self):
        if self._thread is None and not self._has_ended:
            self._has_ended = True
            self._carry_out()
        while self.step():
            pass
        return self

    def _in_steps(self):
        try:
            self._carry_out()
            self._paused.put(False)
        except BaseException as error:
            self._paused.put(error)

    def _carry_out(self):
        try:
            with prepare_run(self._request, partial(self._site.connect, hook=self._hook), Stop()) as run:
                self.run = run
                if run.days:
                    self._run_tasks(run)
                else:
                    run.standing = standing_of(run.stored, run.selected)
            self.summary = Summary.of(run).in_full()
        except Killed:
            pass

    def _run_tasks(self, run):
        run.flow_run_id = str(uuid.uuid4())
        self._flush = partial(write_record, run, open_record(run, 1, "a test"))
        priority = {node: self._rng.random() for node in run.plan.steps}
        carry_out(run, self, replace(Timing.of(run, self._due), slots=1, priority=priority))
        self._flush()
        take_stock(run)

    def start(self, task, on_end):
        if self._thread:
            self._paused.put(True)
            self._go.acquire()
        self._working_thread = threading.current_thread()
        self.run_within(task)
        self._working_thread = None
        if self._rng.random() < 0.1:
            self._flush()
        on_end()

    def run_within(self, task):
        self.started.append(task.label)
        task.work(mock.Mock(exception=_raise_again))

    def _hook(self):
        if self._is_killed:
            raise Killed
        if self._on_request and threading.current_thread() is self._working_thread:
            try:
                self._on_request()
            except Killed:
                self._is_killed = True
                raise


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

    def setting(self, line):
        path = self.folder.root / "pyproject.toml"
        path.write_text(path.read_text().replace("[tool.martflow]\n", f"[tool.martflow]\n{line}\n"))
        return self

    def skipping(self):
        return self.setting("skip_unchanged = true")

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
        return self.table(name, "day DATE, id INT64, n INT64", rows)

    def table(self, name, columns, rows):
        """The same, with other columns. No value may be NULL, or hold a comma or a quote."""
        fields = dict(each.split() for each in columns.split(", "))
        if self.bench.kind == "bigquery":
            self.bench.admin.create_dataset("raw", exists_ok=True)
            values = ", ".join(f"STRUCT({', '.join(map(_literal, fields.values(), row))})" for row in rows)
            select = f"SELECT * FROM UNNEST(ARRAY<STRUCT<{columns}>>[{values}])"
            self.bench.admin.query(f"CREATE OR REPLACE TABLE raw.{name} AS {select}").result()
        else:
            schema = json.dumps([{"name": column, "type": kind} for column, kind in fields.items()])
            path = self.folder.root / f"data/raw/{name}.schema.json"
            if not path.exists() or path.read_text() != schema:
                self.folder.write({f"data/raw/{name}.schema.json": schema})
            text = "".join(",".join(map(str, row)) + "\n" for row in [fields, *rows])
            self.folder.write({f"data/raw/{name}.csv": text})
        return self

    def start(self, first=None, last=None, on_request=None, due=None, **asked):
        flags = {name: asked.pop(name) for name in ("allow_rollback", "full_refresh", "reapply") if name in asked}
        request = Request(root=self.folder.root, first=first, last=last, permissions=Permissions(**flags), **asked)
        return Driven(self, request, self._rng, on_request, due)

    def run(self, *dates, **asked):
        return self.start(*dates, **asked).finish().summary

    def command(self, line):
        """A line as a person would paste it. It gives the summary if it builds, and otherwise what it printed."""
        requests = []
        with ExitStack() as patches:
            patches.enter_context(mock.patch("martflow.cli.status.connect", self._connect_for_a_command))
            for verb in ("run", "backfill", "repair"):
                patches.enter_context(
                    mock.patch(
                        f"martflow.cli.{verb}.carry_out", lambda request, *_, **__: requests.append(request) or 0
                    )
                )
            result = self.folder.cli(*shlex.split(line.removeprefix("martflow ")))
        return Driven(self, requests[0], self._rng).finish().summary if requests else result

    def _connect_for_a_command(self, project, target):
        return self.connect(project, target or project.settings.target)

    @contextmanager
    def opened(self, target=None):
        project = self.folder.load()
        with self.connect(project, target or project.settings.target) as warehouse:
            yield project, warehouse

    def status(self, target=None):
        with self.opened(target) as (project, warehouse):
            found = statuses(project, Survey(Stored(project, warehouse, target, Stop())).states(project.marts))
        return {node.removeprefix(self.prefix): each for node, each in found.items()}

    def accept(self, *names):
        with self.opened() as (project, warehouse):
            selected = [self.prefix + name for name in names] or project.marts
            accepted = accept_dates(Stored(project, warehouse, None, Stop()), selected, dry_run=False)
        return {node.removeprefix(self.prefix): days for node, days in accepted.items()}

    def undo(self, *select, on_request=lambda: None, **asked):
        """Its report, or None if it was killed. After a kill no request is sent any more."""
        request = Request(root=self.folder.root, select=list(map(self.bench.localised, select)), **asked)
        connect = partial(self.connect, hook=on_request)
        with mock.patch("martflow.orchestration.undoing.connect", connect), suppress(Killed):
            return carry_out_undo(request, str(uuid.uuid4()), "a test")
        return None

    def rows(self, sql, target=None):
        with self.opened(target) as (_, warehouse):
            sql = warehouse.placement.resolved(self.bench.localised(sql), "query")
            return sorted(warehouse.query(Query(sql), Stop()).values)


class _Shared:
    def __init__(self, database, hook):
        self._database, self.cursor = database, _after(hook, database.cursor)

    def __getattr__(self, name):
        return getattr(self._database, name)


def _literal(kind, value):
    return {"INT64": f"{value}", "STRING": f"'{value}'"}.get(kind, f"{kind} '{value}'")


def _after(hook, function):
    def hooked(*arguments, **options):
        hook()
        return function(*arguments, **options)

    return hooked
