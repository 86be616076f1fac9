"""What the tasks of all marts share: their guards on each date, their own suite, and how a build ends."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, date, datetime
from functools import partial

from martflow.planning.ask import Ask
from martflow.planning.outcomes import Outcome, Status
from martflow.planning.plan import Step
from martflow.planning.preflight import former_marts
from martflow.problems import Problem, WarehouseError, counted
from martflow.project.marts import Mart
from martflow.project.models import format_duration
from martflow.project.nodes import suite_id
from martflow.run.descriptions import described, remember_descriptions
from martflow.run.guards import Guards
from martflow.run.mart_build import MartBuild, RollbackError, SupersededError
from martflow.run.outside_readers import remember_readers
from martflow.run.past_query import PastQuery
from martflow.run.renames import likely_renames
from martflow.run.state import Run
from martflow.run.work import Logger, Turn, Work, causes_of
from martflow.warehouse.protocol import Staged
from martflow.warehouse.stop import TimedOutError

Spans = Mapping[str, Sequence[tuple[int, int]]]
"""The days that a date reads of each of its dated inputs."""


class RejectedError(Exception):
    def __init__(self, staged: Staged | None, causes: Sequence[str]) -> None:
        self.staged, self.causes = staged, causes


@dataclass
class MartTask:
    run: Run
    guards: Guards
    step: Step
    turn: Turn
    ask: Ask
    verdicts: dict[date, Outcome] = field(default_factory=dict)
    """Its own suite's."""

    @property
    def node(self) -> str:
        return self.step.id

    @property
    def mart(self) -> Mart:
        return self.run.project.marts[self.node]

    @property
    def tonight(self) -> date | None:
        """The one date that a night is for. A backfill, a repair and a second pass have none."""
        return self.ask.first if self.ask.first == self.ask.last and not self.ask.is_backfill else None

    @property
    def was_asked_for_its_own_sake(self) -> bool:
        """Otherwise the run of a past date has only come by it, and it is no fault that it has moved on."""
        project = self.run.project
        readers = project.graph.with_descendants([self.node]) & self.run.selected - {self.node}
        return bool(self.tonight) and not self.ask.resumes and not any(map(project.keeps_history, readers))

    def work(self, run_date: date) -> Work:
        return Work(self.run, self.node, run_date, self.turn.logger)

    def builder(self, work: Work) -> MartBuild:
        run, validate = self.run, self.validate if self.step.suite else None
        mart = run.stored.restrictions.tagging(described(run.stored, self.node), work.warehouse)
        keep = partial(run.keeper.keep, work.warehouse, mart, run.flow_run_id or "", run.stop)
        return MartBuild(work.warehouse, mart, run.stop, self.ask.permissions, validate, keep)

    def query(self, work: Work, mart: Mart, run_date: date) -> PastQuery:
        return PastQuery(work, mart, run_date, partial(self._validate_another, run_date))

    def causes(self, run_date: date, spans: Spans, is_a_gap: bool = False) -> list[str]:
        """What holds a date back. Tonight's guards have passed already, or the task would not have begun."""
        if run_date == self.tonight:
            return []
        causes = [
            cause for each in self._guards(is_a_gap) for cause in self.guards.causes(each, run_date, self.turn.logger)
        ]
        for parent in self._above() if self.run.request.has_many_dates else ():
            for day, outcome in list(self.run.failures.get(parent, {}).items()):
                if self._matters(parent, day, run_date, spans):
                    causes += causes_of(self.run, outcome, day)
        return causes

    def _above(self) -> set[str]:
        """What it waits for, and what its suite and its dated tables do."""
        project, found = self.run.project, set[str]()
        pending = [self.node, *([suite_id(self.node)] if self.step.suite else [])]
        while pending:
            above = project.through_views(pending.pop()) - found
            parents = {each for each in above if not project.checks_staged_rows(each)}
            found |= parents
            pending += filter(self.run.stored.inputs.is_seen_through, parents) if self.mart.mode.keeps_history else ()
        return found

    def _guards(self, is_a_gap: bool) -> Iterator[str]:
        """A date that was never built also needs the sources behind its tables to have had that date."""
        project, above = self.run.project, self._above()
        yield from sorted(above - project.marts.keys()) if self.mart.mode.stores_rows else ()
        pending = list(filter(project.is_plain_table, above)) if is_a_gap else []
        while pending:
            parents = set(self.run.stored.inputs.direct(pending.pop())) - above
            above |= parents
            yield from sorted(parents & project.sources.keys())
            pending += filter(project.is_plain_table, parents)

    def _matters(self, parent: str, failed: date, run_date: date, spans: Spans) -> bool:
        project = self.run.project
        if not self.mart.mode.keeps_history:
            return self.mart.mode.stores_rows
        mart, validation = project.marts.get(parent), project.validations.get(parent)
        first, last = (each.toordinal() for each in (mart.mode.days_of(failed) if mart else (failed, failed)))
        if mart and not mart.mode.is_partitioned:
            return failed <= run_date
        read = spans.get(str(validation.table) if validation else parent, ())
        return failed == run_date or any(start <= last and first <= end for start, end in read)

    def validate(self, staged: Staged | None, run_date: date) -> None:
        """Without staged rows, its suite checks the table as it stands."""
        suite = self.step.suite
        assert suite

        def check(logger: Logger) -> Outcome:
            outcome = self.guards.of_a_mart(Work(self.run, suite.id, run_date, logger), staged)
            self.run.report(run_date, outcome)
            return outcome

        is_its_task = run_date == self.tonight and self.run.outcome(suite.id, run_date) is None
        verdict = self.turn.run_within(suite, check) if is_its_task else check(self.turn.logger)
        self.verdicts[run_date] = verdict
        self.run.stop.check()
        if verdict.causes:
            raise RejectedError(staged, causes_of(self.run, verdict, run_date))

    def _validate_another(self, run_date: date, table: str, staged: Staged) -> None:
        if suite_id(table) in self.run.project.validations:
            verdict = self.guards.evaluate(Work(self.run, suite_id(table), run_date, self.turn.logger), staged)
            self.run.stop.check()
            if verdict.causes:
                raise WarehouseError(
                    f"{self.run.project.label(table)}, as of {run_date}, fails its suite: {verdict.bare_message}"
                )

    def attempt(self, work: Work, build: Callable[[], Outcome]) -> Outcome:
        def explained() -> Outcome:
            try:
                return build()
            except TimedOutError:
                limit = format_duration(self.mart.settings.timeout or 0)
                advice = "Make it faster, or raise its `timeout`."
                return work.ended(Status.FAILED, f"{self.mart.path}:1:1: the query timed out after {limit}. {advice}")
            except RejectedError as error:
                return _rejected(work, error)
            except SupersededError:
                return work.ended(Status.SKIPPED, "a run that began later has published it, with other SQL.")

        return work.attempt(explained)

    def refuse_a_mistyped_date(self, held: date | None) -> None:
        """No night would ever get past it."""
        today, tonight = self.run.project.settings.latest_date(datetime.now(UTC)), self.tonight
        if tonight and held and tonight <= today < held and not self.ask.permissions.allow_rollback:
            raise RollbackError(self.mart, held, tonight, meant=max(tonight, self.run.stored.started or tonight))

    def guard_newer_files(self, definition: str, loaded_at: int) -> None:
        own = self.run.stored.definitions.in_the_files(self.node)
        if definition not in (own, "") and loaded_at > self.run.loaded_at:
            raise SupersededError

    def published(self, work: Work, rows: int | None, more: Collection[Problem] = ()) -> Outcome:
        run, previous = self.run, self.run.planner.previous
        if sandbox := run.warehouse.placement.sandbox:
            sandbox.held[self.mart.name] = run.stored.lineage(self.node)
        remember_descriptions(run.stored, self.node)
        remember_readers(run.stored.notes, self.mart)
        warnings = {*work.charge.warnings, *more, *filter(None, [run.keeper.warnings.get(self.node)])}
        if self.node not in previous.publishes:
            warnings.update(likely_renames(work.warehouse, self.mart, former_marts(run.project, previous), run.stop))
        for warning in sorted(warnings):
            work.logger.warning("%s: %s", work.label, warning)
        message = "published as a view." if rows is None else f"published {counted(rows, 'row')}."
        return replace(work.ended(Status.SUCCEEDED, message, rows), warnings=tuple(sorted(warnings)))


def _rejected(work: Work, error: RejectedError) -> Outcome:
    causes = work.blocked(error.causes).blocked_by
    if error.staged is None:
        is_view = work.run.project.is_view(work.node)
        message = (
            "the view shows rows that fail its suite." if is_view else "its rows are unchanged, and now fail its suite."
        )
        return replace(work.ended(Status.FAILED, message), blocked_by=causes)
    message = f"not published: its suite failed. All its staged rows are in {error.staged.whereabouts}."
    return replace(work.ended(Status.FAILED, message, error.staged.rows), blocked_by=causes)
