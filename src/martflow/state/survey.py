"""The state of each mart, worked out when it is first asked for, and after its parents'."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from datetime import date

from martflow.state.facts import Facts
from martflow.state.holds import Holds
from martflow.state.ledgers import Judge
from martflow.state.reads import unfollowed
from martflow.state.receipts import History
from martflow.state.tables import TableJudge
from martflow.state.verdicts import Asker, Held, MartState, State

_NO_MART = MartState()


class Survey:
    def __init__(self, facts: Facts) -> None:
        self.facts, self.inputs, self.project = facts, facts.inputs, facts.inputs.project
        self._states: dict[str, MartState] = {}

    def state(self, node: str) -> MartState:
        if node not in self.inputs.rank:
            return _NO_MART
        return self._states.get(node) or self.states([node])[node]

    def states(self, nodes: Collection[str]) -> dict[str, MartState]:
        """Parents first. A mart on a cycle has none."""
        rank = self.inputs.rank
        found = {node: state for node in nodes if (state := self._states.get(node))}
        for each in self.facts.read_ahead(self._unjudged([node for node in nodes if node not in found])):
            found[each] = self._states[each] = self._judged(each)
        return {node: found[node] for node in sorted(found.keys() & set(nodes), key=rank.__getitem__)}

    def _unjudged(self, nodes: Collection[str]) -> list[str]:
        """With their ancestors, parents first. Nothing recurses, so depth is no limit."""
        rank, parents = self.inputs.rank, self.project.graph.parents
        found, pending = set[str](), [node for node in nodes if node in rank]
        while pending:
            if (each := pending.pop()) not in found:
                found.add(each)
                pending += (parent for parent in parents[each] if parent in rank and parent not in self._states)
        return sorted(found, key=rank.__getitem__)

    def lacks(self, node: str, day: date) -> bool:
        """Whether a mart was due to take in that day, and has not."""
        state, mart = self.state(node), self.project.marts[node]
        if not mart.mode.keeps_history:
            return mart.mode.stores_rows and mart.settings.is_due(day) and (state.latest or day) < day
        partition = mart.mode.grain.period(day)[0]
        verdict, written = state.verdicts.get(partition), state.days and state.days.by_day.get(partition.toordinal())
        is_missing = verdict is not None and verdict.state is State.MISSING
        return is_missing and (not written or (state.latest or day) < day)

    def lacking_input(self, judge: Judge, partitions: Iterable[date], run_date: date) -> tuple[str, date] | None:
        """Another mart that lacks the last day that these partitions read of it, and that day."""
        dated = [read for partition in partitions for read in judge.reads.of(partition, run_date)[0]]
        for node in dict.fromkeys(each.input for each in judge.reads.all):
            last = max((read.last for read in dated if read.input == node), default=run_date.toordinal())
            wanted = min(run_date, date.fromordinal(last))
            if node != judge.node and node in self.project.marts and self.lacks(node, wanted):
                return node, wanted
        return None

    def forget(self, node: str) -> None:
        """And the states below it, which were worked out from its own."""
        pending = [node]
        while pending:
            self._states.pop(each := pending.pop(), None)
            pending += (child for child in self.project.graph.children[each] if child in self._states)

    def judge(self, node: str, history: History | None = None) -> Judge:
        return Judge(self.facts, self.state, node, history or self.facts.history(node))

    def table_judge(self, node: str) -> TableJudge:
        return TableJudge(self.facts, self.state, node)

    def _judged(self, node: str) -> MartState:
        return self.state_by(self.judge(node)) if self.project.keeps_history(node) else self.table_judge(node).state()

    def state_by(self, judge: Judge) -> MartState:
        """Its receipts are not kept, so that years of them are never in memory for all marts together."""
        changed, holds = [each.changed_at for each in judge.receipts.values()], Holds(judge)
        return MartState(
            verdicts=judge.verdicts,
            latest=judge.latest,
            changed_at=max(changed, default=0),
            identity=sum(changed),
            days=judge.days if judge.mart.mode.is_partitioned or judge.mart.mode.dated_by else None,
            unsettled=judge.unsettled,
            on_older_sql=judge.on_older_sql,
            holds=dict(_held(judge, holds)),
            waiting=set(self._waiting(judge)),
            unwatched=unfollowed(judge.reads.all) if judge.mart.settings.restate != "never" else (),
        )

    def _waiting(self, judge: Judge) -> Iterator[date]:
        for partition, verdict in judge.verdicts.items():
            day = verdict.run_date
            if verdict.needs_a_build and (
                judge.unsettled_inputs(partition, day) or self.lacking_input(judge, [partition], day)
            ):
                yield partition

    def suppose_built(self, node: str, state: MartState, days: Iterable[int]) -> None:
        """For a forecast: the marts below are judged as if these days had been written anew."""
        built = set(days)
        unsettled = [day for day in state.unsettled if day not in built]
        self._states[node] = replace(state, unsettled=unsettled, about_to_change=sorted(built))


def _held(judge: Judge, holds: Holds) -> Iterator[tuple[date, tuple[Held, bool]]]:
    for partition, verdict in judge.verdicts.items():
        if verdict.needs_a_build and (held := holds.of(partition, Asker.MARTFLOW)):
            for_a_person = holds.of(partition, Asker.PERSON)
            yield partition, (for_a_person or held, for_a_person is None)
