"""The states of a whole graph, and what follows from a verdict."""

import pytest

from martflow.state.receipts import History
from martflow.state.survey import Survey
from martflow.state.verdicts import Held, Hold, MartState, State, Verdict, any_within
from tests.helpers import short
from tests.model.stories import MERGE, day_of
from tests.planning.stored import PARTITION, march, node
from tests.state.memory import MONTHLY, VIEW, described, ordinal, select, summed

DAILY = (select(), PARTITION)
CHILD = (select(table="marts.p"), PARTITION)
ONES = {1: 1, 2: 1, 3: 1}


def test_states_come_parents_first_and_only_for_the_marts_that_are_asked_for_and_on_no_cycle(memory):
    memory.marts(z=DAILY, y="FROM marts.z", x="FROM marts.y", a="FROM marts.b", b="FROM marts.a", are_sound=False)
    assert [*map(short, Survey(memory).states([*map(node, ["x", "a", "raw.s", "z"])]))] == ["z", "x"]
    assert memory.state("a") == MartState()


def test_each_mart_is_judged_once_after_its_parents_until_it_is_forgotten(memory):
    judged = []
    memory.marts(z=DAILY, y="FROM marts.z", x="FROM marts.y, marts.z", w="FROM marts.x")
    memory.read_ahead = lambda nodes: judged.extend(map(short, nodes)) or nodes
    survey = Survey(memory)
    survey.state(node("x"))
    survey.states([node("y"), node("w")])
    assert judged == ["z", "y", "x", "w"]
    survey.forget(node("y"))
    survey.state(node("y"))
    assert judged[4:] == ["y"]


def test_a_state_tells_the_latest_date_and_the_last_write(memory):
    memory.marts(p=DAILY, t="FROM raw.s")
    for name in ("p", "t"):
        assert memory.state(name).latest is None
        assert memory.state(name).changed_at == 0
    memory.build("p", 2, changed_at=7).build("p", 1, changed_at=9).build("t", 2, version=9)
    for name in ("p", "t"):
        assert memory.state(name).latest == march(2)
        assert memory.state(name).changed_at == 9


def test_only_a_partition_mart_has_days_for_its_readers(memory):
    assert memory.marts(m=(select(), MERGE)).build("m", 1).state("m").days is None


def test_a_mart_can_be_judged_as_if_it_had_no_rows(memory):
    assert Survey(memory.marts(p=DAILY).build("p", 1)).judge(node("p"), History()).receipts == {}


@pytest.mark.parametrize(
    ("settings", "days", "lacking"),
    [
        (PARTITION, [1, 3], [2, 4]),
        (MERGE, [1, 3], [2, 4]),
        (PARTITION + "partition_window: [-1, 0]", [1, 3], [4]),
        (MONTHLY, [2], [3, 4]),
        ("", [2], [3, 4]),
        ("", [], []),
        ("run_on: monday", [-4], [3]),
        (VIEW, [2], []),
    ],
)
def test_a_mart_lacks_the_days_that_it_was_due_to_take_in(memory, settings, days, lacking):
    survey = Survey(memory.marts(p=("FROM raw.s", settings)).build("p", *days).night(4))
    assert [day for day in range(1, 5) if survey.lacks(node("p"), day_of(day))] == lacking


def test_a_stale_day_is_not_lacking(memory):
    memory.marts(p=(select(), MERGE)).load(ONES).build("p", 1).load(ONES | {1: [1, 5]})
    assert not Survey(memory).lacks(node("p"), march(1))


def test_a_state_says_why_a_listed_date_is_held_and_whether_a_backfill_builds_it(memory):
    memory.marts(p=DAILY).load(ONES | {4: 1}).build("p", 1, 3).build("p", 4, definition="older")
    memory.load({3: 5, 4: 1})
    assert memory.state("p").holds == {
        march(2): (Held(Hold.EXPIRED, node("raw.s")), False),
        march(3): (Held(Hold.REWRITTEN, node("raw.s")), True),
    }


def test_the_reason_that_holds_a_person_back_is_the_one_that_is_given(memory):
    memory.marts(p=(f"{select()} UNION ALL FROM marts.p", "")).load(ONES).build("p", 1).load(ONES | {1: 5})
    assert memory.state("p").holds == {march(1): (Held(Hold.OWN_ROWS), False)}


def test_a_date_that_only_inherits_its_state_is_neither_held_nor_waiting(memory):
    memory.marts(p=DAILY, child=(CHILD[0], PARTITION)).load(ONES).build("p", 1, 2).build("child", 1, mark="accepted")
    state = memory.load(ONES | {1: [1, 5]}).night(3).state("child")
    assert described(state) == {1: "stale", 2: "missing", 3: "missing"}
    assert state.holds == {}
    assert state.waiting == {march(3)}


@pytest.mark.parametrize(("restate", "unwatched"), [("null", ["raw.s"]), ("never", [])])
def test_a_state_names_the_inputs_that_cannot_be_watched(memory, restate, unwatched):
    memory.marts(p=(summed("day > @run_date"), f"{PARTITION}restate: {restate}"))
    assert [*map(short, memory.state("p").unwatched)] == unwatched


def test_a_forecast_judges_readers_as_if_those_days_had_been_built(memory):
    memory.marts(p=DAILY, child=CHILD).load(ONES).build("p", 1, 2, 3).build("child", 1, 2, 3)
    survey = Survey(memory.load({1: [1, 5], 2: [1, 5], 3: 1}))
    survey.suppose_built(node("p"), survey.state(node("p")), [ordinal(2)])
    assert survey.state(node("child")).verdicts == {
        march(1): Verdict(march(1), State.STALE, waits_for=node("p")),
        march(2): Verdict(march(2), State.STALE, cause=node("p")),
    }


@pytest.mark.parametrize(
    ("details", "expected"),
    [
        ({}, set()),
        ({"is_redefined": True}, {"is_listed", "needs_a_build"}),
        ({"state": State.MISSING}, {"is_due", "is_listed", "needs_a_build"}),
        ({"state": State.STALE, "cause": "p"}, {"is_due", "is_listed", "needs_a_build"}),
        ({"state": State.STALE}, {"is_due", "is_inherited"}),
        ({"state": State.BEHIND}, {"is_listed", "needs_a_build"}),
        ({"state": State.REWRITTEN, "keeps_old_keys": True}, {"is_listed"}),
    ],
)
def test_what_follows_from_a_verdict(details, expected):
    verdict = Verdict(march(1), **details)
    assert {
        name for name in ("is_due", "is_listed", "needs_a_build", "is_inherited") if getattr(verdict, name)
    } == expected


@pytest.mark.parametrize("days", [[], [2], [1, 4]])
def test_a_range_includes_both_its_ends(days):
    for first in range(6):
        for last in range(6):
            assert any_within(days, first, last) is any(first <= day <= last for day in days)


def test_a_month_to_date_does_not_wait_for_a_day_of_the_month_before(memory):
    to_date = summed("day BETWEEN DATE_TRUNC(@run_date, MONTH) AND @run_date", "marts.p")
    memory.marts(p=DAILY, child=(to_date, PARTITION)).build("p", -1, 1).planned = march(1)
    assert memory.listed("child") == {1: "missing"}
    assert memory.state("child").waiting == set()
