"""The task of an incremental mart. It decides its own dates, once its parents are done."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from datetime import date

from martflow.modes.grain import DAYS
from martflow.planning.choice import Choice, choose
from martflow.planning.outcomes import Job, Outcome, Status
from martflow.planning.planner import drops_rows
from martflow.problems import Location, Problem
from martflow.project.calendar import date_spans
from martflow.project.nodes import suite_id
from martflow.run.column_order import order_flags
from martflow.run.increment_build import DateToWrite, IncrementBuild, Written
from martflow.run.mart_build import until_not_overtaken
from martflow.run.mart_task import MartTask, Spans
from martflow.run.neighbours import as_one, can_share, neighbours
from martflow.run.refusals import refuse_to_forget_days
from martflow.run.renames import LateRename, take_over
from martflow.run.work import Work, causes_of
from martflow.sql.days import date_field
from martflow.state.coverage import reaches_its_first_day
from martflow.state.digests import Change
from martflow.state.ledgers import Judge
from martflow.state.reads import How
from martflow.state.receipts import History, Mark, OvertakenError, Receipt, version_after
from martflow.state.verdicts import State
from martflow.state.wording import why_held
from martflow.warehouse.ledger import Ledger
from martflow.warehouse.protocol import DayWriter, TableInfo


@dataclass(frozen=True)
class Decision:
    """What to build, and all that it was decided from."""

    info: TableInfo | None
    ledger: Ledger
    judge: Judge
    choice: Choice
    looked_at: dict[str, int]
    """The version of the look at each watched input."""
    since: date | None
    drops_rows: bool

    def restarts_with(self, days: Sequence[date]) -> bool:
        """A new date goes on top, also where the earlier ones could not be built again."""
        return self.choice.restarts and days[0] <= (self.judge.latest or date.min)


@dataclass
class IncrementTask:
    task: MartTask
    _ended: dict[date, Outcome] = field(default_factory=dict)
    _has_written: bool = False
    _wasted: dict[date, Sequence[Job]] = field(default_factory=dict)
    """The jobs of a shared statement that failed. They count for the first of its dates."""

    def run(self) -> None:
        task, run = self.task, self.task.run
        if run.warehouse.placement.sandbox and not task.tonight and not self._has_work_in_production():
            return  # It would be cloned for nothing.
        decision = self._first_decision()
        days = self._to_do(decision)
        while days and not run.stop.requested:
            if self._can_go_side_by_side():
                self._build_side_by_side(decision, days)
                break
            self._build(decision, self._together(decision, days))
            if self._is_stuck() or (not days[1:] and not task.mart.mode.reads_itself):
                break
            decision = self._decide()
            days = self._to_do(decision)
        self._report_the_rest(decision)

    def _has_work_in_production(self) -> bool:
        task = self.task
        judge = task.run.survey.judge(task.node)
        return task.ask.permissions.full_refresh or bool(choose(judge, task.ask).builds)

    def _first_decision(self) -> Decision:
        task, run = self.task, self.task.run
        work = task.work(task.tonight or run.stored.through(task.node) or date.min)
        refuse_to_forget_days(run.stored.reads, task.node)
        run.sandbox_tables.prepare(task.node, work.warehouse, work.run_date, task.ask)
        if task.mart.former_name and not task.ask.permissions.full_refresh:
            until_not_overtaken(lambda: self._rename(work), run.stop)
        decision = self._decide()
        if not task.mart.mode.is_partitioned:
            task.refuse_a_mistyped_date(decision.judge.latest)
        return decision

    def _rename(self, work: Work) -> None:
        task, stored, build = self.task, self.task.run.stored, self.task.builder(work)
        if (info := build.describe()) is None:
            take_over(work.warehouse, task.mart, work.run_date, task.run.stop)
        else:
            ledger = stored.ledger(task.node, build.placed.name, info)
            LateRename(stored, task.mart, info, ledger).make(work.warehouse, build.keep)

    def _decide(self) -> Decision:
        task, run, stored = self.task, self.task.run, self.task.run.stored
        build = task.builder(task.work(date.min))
        info = build.describe()
        ledger = stored.ledger(task.node, build.placed.name, info)
        watches = defaultdict(set)
        for read in stored.reads.of(task.node) if task.mart.settings.restate != "never" else ():
            if read.watch and read.how is not How.UNWATCHED:
                watches[read.input].add(read.watch)
        looks = {node: stored.looks.refresh(node, each) for node, each in watches.items()}
        judge = run.survey.judge(task.node, ledger.history)
        since, drops = judge.since, not self._has_written and drops_rows(ledger.history, task.node, task.ask)
        judge = run.survey.judge(task.node, History()) if drops else judge
        looked_at = {node: look.at for node, look in looks.items() if look}
        return Decision(info, ledger, judge, choose(judge, task.ask), looked_at, since, drops)

    def _to_do(self, decision: Decision) -> list[date]:
        """Where past dates would put a deadline at risk, they are left to a second pass."""
        task, judge = self.task, decision.judge
        days = [day for day in decision.choice.builds if day not in self._ended]
        past = [day for day in days if day != task.tonight and day not in decision.choice.named]
        # Tonight's rows may build on a missing date, or have to follow a replay.
        is_needed_now = task.mart.mode.carries_over and (
            any(day not in judge.receipts for day in past) or task.tonight in judge.receipts
        )
        if task.tonight and past and not is_needed_now and not task.turn.has_time_for(len(past)):
            task.run.postponed.add(task.node)
            return [day for day in days if day not in past]
        return days

    def _can_go_side_by_side(self) -> bool:
        """The first write goes alone, since it may make the table, drop its rows or convert its ledger."""
        suite = self.task.run.project.validations.get(suite_id(self.task.node))
        return self._has_written and self.task.mart.mode.builds_side_by_side and not (suite and suite.learned_bounds)

    def _build_side_by_side(self, decision: Decision, days: list[date]) -> None:
        task = self.task
        may_share = isinstance(task.run.warehouse, DayWriter) and not task.step.suite and can_share(task.mart)
        groups = {each[0]: each for each in (neighbours(task.mart, days) if may_share else ([day] for day in days))}

        def build(first: date) -> None:
            if groups[first][1:]:
                self._build_as_one(decision, groups[first])
            for day in groups[first]:
                if day not in self._ended and not task.run.stop.requested:
                    self._build(decision, [day])

        task.turn.side_by_side(build, groups)

    def _build_as_one(self, decision: Decision, days: list[date]) -> None:
        """If anything is in the way, it reports nothing. Each date then meets its own fate."""
        task, work, written = self.task, self.task.work(days[-1]), Written()

        def attempt() -> Outcome:
            nonlocal written
            if outcome := self._obstacle(work, decision, days):
                return outcome
            written = self._write(work, decision, days)
            return task.published(work, written.rows[days[-1]])

        outcome = task.attempt(work, attempt)
        if outcome.status != Status.SUCCEEDED:
            self._wasted[days[0]] = outcome.jobs
            return
        for day in days:
            self._report(decision, day, self._outcome_of(day, work, outcome, written))

    def _together(self, decision: Decision, days: list[date]) -> list[date]:
        """The next dates that are published as one."""
        if not self._is_a_replay(decision):
            return days[:1]
        if decision.drops_rows:
            return days
        return [day for day in days if day <= (decision.judge.latest or date.min)] or days[:1]

    def _is_a_replay(self, decision: Decision) -> bool:
        """Whether building one date can call for others in the same write."""
        mode = self.task.mart.mode
        if mode.is_partitioned or mode.is_final:
            return False
        return mode.carries_over or decision.choice.restarts or decision.drops_rows

    def _is_stuck(self) -> bool:
        """In a backfill, a mart that builds on its earlier dates stops at the first that fails."""
        failed = any(each.causes for each in self._ended.values())
        return failed and self.task.mart.mode.carries_over and self.task.run.request.has_many_dates

    def _build(self, decision: Decision, days: list[date]) -> None:
        task, work, written = self.task, self.task.work(days[-1]), Written()
        decisions = [decision]

        def attempt() -> Outcome:
            nonlocal written
            present = decisions.pop() if decisions else self._decide()
            chosen = self._chosen(present, days)
            if outcome := self._obstacle(work, present, chosen):
                return outcome
            written = self._write(work, present, chosen)
            self._has_written = True
            return task.published(work, written.rows.get(days[-1], 0), self._warnings(written))

        outcome = task.attempt(work, lambda: until_not_overtaken(attempt, task.run.stop))
        for day in sorted({*days, *written.rows}):
            self._report(decision, day, self._outcome_of(day, work, outcome, written))

    def _chosen(self, decision: Decision, days: list[date]) -> list[date]:
        """Another run may have built some of them meanwhile, or added a date that a replay must now include."""
        builds = list(decision.choice.builds)
        if not self._is_a_replay(decision) or not set(days) & set(builds):
            return [day for day in days if day in builds]
        last = max(days[-1], decision.judge.latest or date.min)
        return [day for day in builds if day <= last and (decision.restarts_with(days) or day >= days[0])]

    def _outcome_of(self, day: date, work: Work, outcome: Outcome, written: Written) -> Outcome:
        """The dates of a replay share its fate. Its jobs count once."""
        if day == work.run_date:
            return outcome
        if outcome.causes:
            return self.task.work(day).blocked(causes_of(work.run, outcome, work.run_date))
        if day not in written.rows:
            return replace(outcome, jobs=())
        return replace(self.task.published(self.task.work(day), written.rows[day]), started_at=outcome.started_at)

    def _report(self, decision: Decision, day: date, outcome: Outcome) -> None:
        verdicts = (decision.judge.verdicts.get(each) for each in decision.choice.builds.get(day, ()))
        outcome = self._ended[day] = replace(outcome, jobs=(*self._wasted.pop(day, ()), *outcome.jobs))
        self.task.run.report(day, outcome, next(filter(None, verdicts), None))

    def _obstacle(self, work: Work, decision: Decision, days: Sequence[date]) -> Outcome | None:
        if not days:
            return work.ended(Status.SKIPPED, "another run has built it meanwhile.")
        for day in days:
            partitions, spans = decision.choice.builds[day], self._spans(decision, day)
            is_a_gap = any(each not in decision.judge.receipts for each in partitions)
            if causes := self.task.causes(day, spans, is_a_gap):
                return work.blocked(causes)
            if lack := self._lack(work, decision, day):
                return lack
        return None

    def _spans(self, decision: Decision, day: date) -> Spans:
        spans = defaultdict(list)
        for partition in decision.choice.builds[day]:
            for node, _, first, last in decision.judge.reads.of(partition, day)[0]:
                spans[node].append((first, last))
        return spans

    def _lack(self, work: Work, decision: Decision, day: date) -> Outcome | None:
        """No rows would pass for a quiet day, so a date is not built from a mart that lacks it."""
        run, judge = self.task.run, decision.judge
        if lacking := run.survey.lacking_input(judge, decision.choice.builds[day], day):
            label, wanted = run.project.label(lacking[0]), lacking[1]
            return work.blocked_by_itself(f"it reads {label}, which lacks {wanted}. `martflow repair` builds both.")
        reads_itself = any(each.input == judge.node for each in judge.reads.all)
        if reads_itself and (missing := self._own_missing_dates(judge, day)):
            message = f"it reads its own previous date, and lacks {date_spans(missing)}. Repair that first."
            return replace(work.blocked_by_itself(message), missing_dates=tuple(missing))
        return None

    def _own_missing_dates(self, judge: Judge, day: date) -> list[date]:
        """Empty unless the one just before its window is among them."""
        start = self.task.mart.mode.days_of(day)[0]
        missing = [each for each, verdict in judge.verdicts.items() if verdict.state is State.MISSING and each < start]
        missing = [each for each in missing if each not in judge.receipts or each in judge.history.gone]
        built = max((each for each in judge.receipts if each < start and each not in missing), default=date.min)
        is_blocked = self.task.mart.settings.require_previous_date and missing and missing[-1] > built
        return sorted({judge.verdicts[each].run_date for each in missing}) if is_blocked else []

    def _write(self, work: Work, decision: Decision, days: Sequence[date]) -> Written:
        task, run, build = self.task, self.task.run, self.task.builder(work)
        seen = [*decision.looked_at.values(), decision.ledger.version]
        seen += (each.version for each in decision.ledger.claims)
        seen += (
            run.survey.state(each.input).changed_at for each in decision.judge.reads.all if each.input != task.node
        )
        version, dates = version_after(*seen), []
        for turn, day in enumerate(days):
            own_version = version if task.mart.mode.is_partitioned else version + turn
            query = task.query(work, build.mart, day)
            parts = {each: run.stored.stamp(each) for each in run.stored.definitions.parts(task.node)}
            stood = {
                each: stamp.definition for each, stamp in parts.items() if stamp and each not in query.tables_to_stage
            }
            definition = run.stored.definitions.as_published(task.node, stood)
            partitions = decision.choice.builds[day]
            receipts = {each: self._receipt(decision, each, day, own_version, definition) for each in partitions}
            may_forget = task.mart.mode.grain is not DAYS and not reaches_its_first_day(
                run.stored.reads, task.node, day
            )
            dates.append(DateToWrite(day, receipts, query.placed, may_forget))
        if dates[1:] and task.mart.mode.is_partitioned:
            fields = decision.info.fields if decision.info else ()
            column = date_field(fields, task.mart.settings.partition_by or "", "partition_by")
            dates = [as_one(dates, column, run.project.settings.zone)]
        drops = decision.drops_rows or decision.restarts_with(days)
        flags = order_flags(run.stored, task.node)
        confirm = lambda: self._confirm(decision)  # noqa: E731
        return IncrementBuild(build, decision.ledger, decision.info, drops, decision.since, flags, confirm).write(dates)

    def _receipt(self, decision: Decision, partition: date, day: date, version: int, definition: str) -> Receipt:
        task, judge = self.task, decision.judge
        before, mark = judge.receipts.get(partition), ""
        if before and (before.lineage or not task.run.warehouse.placement.sandbox):  # A clone's are production's.
            task.guard_newer_files(before.definition, before.loaded_at)
        if before and not task.mart.mode.is_partitioned:
            if before.rows != 0 and before.definition not in ("", definition):
                mark = Mark.REDEFINED
            elif before.rows != 0 and any(each[-1] is Change.REWRITTEN for each in judge.compare(partition, before)):
                mark = Mark.REWRITTEN
            elif before.mark in (Mark.REDEFINED, Mark.REWRITTEN):  # Its old keys stay, even if it now gives no rows.
                mark = before.mark
        details = {"loaded_at": task.run.loaded_at, "lineage": task.run.stored.lineage(task.node)}
        return judge.receipt(partition, day, version)._replace(definition=definition, mark=mark, **details)  # type: ignore[arg-type]

    def _confirm(self, decision: Decision) -> None:
        for node, looked_at in decision.looked_at.items():
            look = self.task.run.stored.looks.refresh(node)
            if look is None or look.at != looked_at:
                raise OvertakenError

    def _warnings(self, written: Written) -> list[Problem]:
        others = [day for day in written.emptied if day not in written.rows]
        if not others or not self.task.tonight:
            return []
        emptied = f"it emptied {date_spans(others)}, which had rows. Each run replaces its whole partition_window."
        return [Problem(Location(self.task.mart.path), emptied)]

    def _report_the_rest(self, decision: Decision) -> None:
        """The named dates that are left as they are, and those that a failure has cut off."""
        task, project = self.task, self.task.run.project
        causes = [cause for day, each in self._ended.items() for cause in causes_of(task.run, each, day)]
        for day in decision.choice.builds if causes and self._is_stuck() else ():
            if day not in self._ended:
                self._report(decision, day, task.work(day).blocked(causes))
        for day, held in decision.choice.held.items():
            if day not in self._ended:
                self._report(decision, day, self._left_as_it_is(decision, day, why_held(project, held)))
        if task.tonight and task.tonight not in self._ended and not task.run.stop.requested:
            task.run.report(task.tonight, self._in_place_of_tonight(decision, task.tonight))

    def _left_as_it_is(self, decision: Decision, day: date, why: str) -> Outcome:
        task, latest = self.task, decision.judge.latest or day
        if task.mart.mode.is_final and day < latest and task.was_asked_for_its_own_sake:
            return task.work(day).ended(Status.FAILED, f"it holds {latest}, and takes in no earlier date.")
        return task.work(day).ended(Status.SKIPPED, f"left as it is: {why}.")

    def _in_place_of_tonight(self, decision: Decision, day: date) -> Outcome:
        """A past date's partition may belong to a later date, which has then been built in its place."""
        task, work = self.task, self.task.work(day)
        for other, outcome in self._ended.items():
            if other in decision.choice.named or other in decision.choice.held:
                causes = tuple(each for each in outcome.blocked_by if each == task.node)
                message = f"as part of {other}, {outcome.message}"
                return replace(outcome, message=message, jobs=(), blocked_by=causes)
        if task.mart.mode.takes_each_date_once and not task.ask.resumes:
            return work.ended(Status.SKIPPED, f"it has taken in {day} already. --reapply adds it again.")
        return work.ended(Status.SKIPPED, f"it has already succeeded for {day}.")
