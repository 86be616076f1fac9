"""The verdict on a table or a view."""

import pytest

from martflow.state.receipts import UNTIMED, Flag
from martflow.state.survey import Survey
from martflow.state.verdicts import State, Verdict
from tests.planning.stored import PARTITION, march, node
from tests.state.memory import MONTHLY, VIEW, described, ordinal, select, summed

DAILY = (select(), PARTITION)
EDITED = (select("day = @run_date AND n > 0"), PARTITION)
WEEKLY = "run_on: monday"
TWO_DAYS = summed("day BETWEEN @run_date - 1 AND @run_date", "marts.p")
ONES = {1: 1, 2: 1, 3: 1, 4: 1}


def below_days(memory, table, **details):
    """3 March 2025 is a Monday."""
    return memory.marts(p=DAILY, t=table).load(ONES).build("p", 1, 2, 3).build("t", 3, **details)


def may_be_behind(memory):
    return Survey(memory).table_judge(node("t")).may_be_behind()


@pytest.mark.parametrize(
    ("settings", "planned", "through", "expected"),
    [
        ("", 1, 4, {4: "missing"}),
        ("", 4, 4, {4: "missing"}),
        ("", None, 4, {}),
        ("", 1, None, {}),
        (WEEKLY, 3, 4, {3: "missing"}),
        (WEEKLY, 4, 5, {}),
    ],
)
def test_an_unbuilt_table_is_missing_once_it_was_due(memory, settings, planned, through, expected):
    memory.marts(t=("FROM raw.s", settings))
    memory.planned, memory.due = planned and march(planned), through and march(through)
    assert memory.listed("t") == expected


@pytest.mark.parametrize(
    ("settings", "through", "expected"),
    [("", 3, {}), ("", 2, {}), ("", 4, {4: "missing"}), (WEEKLY, 9, {}), (WEEKLY, 11, {10: "missing"}), (VIEW, 4, {})],
)
def test_a_table_is_judged_as_of_its_last_due_date(memory, settings, through, expected):
    assert memory.marts(t=("FROM raw.s", settings)).build("t", 3).night(through).listed("t") == expected


def test_a_table_is_current_with_no_record_of_a_run(memory):
    memory.marts(t="FROM raw.s").build("t", 3).due = None
    assert memory.listed("t") == {}


@pytest.mark.parametrize(
    ("settings", "through", "is_behind"),
    [("", 3, True), ("", 2, True), (WEEKLY, 3, True), (WEEKLY, 4, False), (VIEW, 3, False)],
)
def test_a_table_is_behind_when_only_a_source_has_changed(memory, settings, through, is_behind):
    memory.marts(t=("FROM raw.s", settings)).load(ONES).build("t", 3).night(through)
    assert not may_be_behind(memory)
    assert memory.load({1: 5}).listed("t") == ({3: "behind"} if is_behind else {})
    assert memory.state("t").is_behind is is_behind
    assert may_be_behind(memory) is is_behind


def test_a_table_may_be_behind_a_source_that_could_change_unseen(memory):
    assert not may_be_behind(memory.marts(t="FROM raw.s"))
    assert may_be_behind(memory.build("t", 3))
    assert may_be_behind(memory.marts(t="FROM `raw.e_*`").load(ONES, "raw.e_*").build("t", 3))
    assert not may_be_behind(memory.marts(t="SELECT 1 AS n").build("t", 3, reads=""))


@pytest.mark.parametrize("details", [{}, {"reads": ""}])
def test_a_table_is_stale_when_a_mart_that_it_reads_has_changed(memory, details):
    memory.marts(a="SELECT 1 AS n", b="SELECT 1 AS n", v=("FROM marts.b", VIEW), t="FROM marts.a, marts.v, raw.s")
    assert memory.build("a", 3).build("b", 3).build("v", 3).build("t", 3, **details).listed("t") == {}
    assert memory.build("b", 3).load(ONES).listed("t") == {3: "stale b"}


def test_a_table_follows_a_past_date_of_its_parent(memory):
    assert below_days(memory, "FROM marts.p").build("p", 1).listed("t") == {3: "stale p"}


def test_a_table_follows_a_parent_that_was_written_with_an_earlier_version(memory):
    assert below_days(memory, "FROM marts.p").build("p", 1, changed_at=5).listed("t") == {3: "stale p"}


def test_a_table_follows_a_parent_that_another_tool_writes(memory):
    memory.marts(p="SELECT 1 AS n", t="FROM marts.p").build("t", 3)
    assert memory.load(ONES, "p").listed("t") == {3: "stale p"}


def test_a_table_whose_write_was_interrupted_is_stale(memory):
    assert below_days(memory, "FROM marts.p", flags={Flag.WRITING}).listed("t") == {3: "stale t"}


def test_a_table_that_an_earlier_release_found_stale_stays_so(memory):
    below_days(memory, "FROM marts.p").found_stale.add("t")
    assert memory.listed("t") == {3: "stale t"}


@pytest.mark.parametrize(
    ("details", "is_redefined"),
    [({"definition": "older"}, True), ({"mode": "view"}, True), ({"definition": ""}, False)],
)
def test_a_table_is_redefined_by_its_sql_or_its_mode(memory, details, is_redefined):
    expected = Verdict(march(3), is_redefined=True) if is_redefined else None
    assert below_days(memory, "FROM marts.p", **details).verdict("t", 3) == expected


def test_a_table_that_now_reads_other_inputs_is_only_redefined(memory):
    below_days(memory, "SELECT 1 AS n").marts(t="FROM marts.p, raw.s")
    assert memory.verdict("t", 3) == Verdict(march(3), is_redefined=True)


@pytest.mark.parametrize(
    ("table", "day", "waits"),
    [
        ("FROM marts.p", 1, True),
        ("FROM marts.p", 4, True),
        (("FROM marts.p", VIEW), 1, True),
        (TWO_DAYS, 1, False),
        (TWO_DAYS, 2, True),
        ((TWO_DAYS, WEEKLY), 4, False),
        (("FROM marts.p", WEEKLY), 4, False),
        (("FROM marts.p", WEEKLY), 3, True),
    ],
)
def test_a_table_waits_for_the_stale_days_that_it_reads(memory, table, day, waits):
    memory.marts(p=DAILY, t=table).load(ONES).build("p", 1, 2, 3, 4).build("t", 3).night(3).load(ONES | {day: [1, 5]})
    assert memory.verdict("t", 3) == (Verdict(march(3), State.STALE, waits_for=node("p")) if waits else None)


@pytest.mark.parametrize(("day", "waits"), [(1, True), (3, True), (4, False)])
def test_a_dated_table_waits_for_any_day_so_far_of_a_mart_that_it_looks_up(memory, day, waits):
    memory.marts(p=(select(), "mode: merge\nunique_key: id"), t=summed("TRUE", "marts.p")).load(ONES)
    memory.build("p", 1, 2, 3, 4).build("t", 3).night(3).load(ONES | {day: [1, 5]})
    assert memory.listed("t") == ({3: "stale"} if waits else {})


def test_a_table_waits_for_a_month_that_is_still_running(memory):
    memory.marts(p=(select(), MONTHLY), t=summed("day <= @run_date", "marts.p")).build("p", 0, 2).build("t", 3)
    assert memory.verdict("t", 3) == Verdict(march(3), State.STALE, waits_for=node("p"))


def test_a_table_passes_on_the_unsettled_days_of_its_inputs_and_its_own(memory):
    below_days(memory, "FROM marts.p").load(ONES | {1: [1, 5]})
    assert memory.state("t").unsettled == [ordinal(1)]
    assert memory.build("p", 2).state("t").unsettled == [ordinal(1), ordinal(3)]


def test_a_table_that_is_only_behind_unsettles_nothing(memory):
    assert memory.marts(t="FROM raw.s").build("t", 3).load(ONES).state("t").unsettled == []


def test_a_table_rests_on_older_sql_for_the_days_that_it_reads(memory):
    below_days(memory, TWO_DAYS).marts(p=EDITED, whole="FROM marts.p").build("p", 2, 3).build("t", 3).build("whole", 3)
    assert memory.verdict("t", 3) is None
    assert memory.verdict("whole", 3) == Verdict(march(3), rests_on_older_sql=node("p"))
    assert memory.state("whole").on_older_sql == [ordinal(1)]
    assert memory.marts(whole="FROM marts.p LIMIT 9").state("whole").on_older_sql == [ordinal(1), ordinal(3)]


def test_a_view_is_stale_only_while_it_shows_other_tables_than_a_sandbox_holds(memory):
    assert below_days(memory, ("FROM marts.p", VIEW)).build("p", 1).listed("t") == {}
    memory.unbound.add("t")
    assert memory.listed("t") == {3: "stale t"}


@pytest.mark.parametrize("details", [{}, {"reads": ""}])
@pytest.mark.parametrize(("day", "expected"), [(1, {}), (2, {3: "stale p"}), (4, {})])
def test_a_weekly_table_answers_only_for_the_partitions_that_it_read(memory, details, day, expected):
    assert below_days(memory, (TWO_DAYS, WEEKLY), **details).build("p", day).listed("t") == expected


@pytest.mark.parametrize(("day", "expected"), [(3, {3: "stale p"}), (4, {})])
def test_a_weekly_table_follows_a_table_only_on_its_own_night(memory, day, expected):
    memory.marts(p="FROM raw.s", t=(TWO_DAYS, WEEKLY)).build("p", 3).build("t", 3)
    assert memory.build("p", day).load(ONES, "p").listed("t") == expected


@pytest.mark.parametrize(
    ("table", "day", "expected"),
    [("FROM marts.p", 1, {3: "stale p"}), ((TWO_DAYS, WEEKLY), 2, {3: "stale p"}), ((TWO_DAYS, WEEKLY), 1, {})],
)
def test_a_forecast_takes_a_table_as_stale_below_a_day_that_will_be_built(memory, table, day, expected):
    survey = Survey(below_days(memory, table))
    survey.suppose_built(node("p"), survey.state(node("p")), [ordinal(day)])
    assert described(survey.state(node("t"))) == expected


def test_one_source_that_could_change_unseen_is_enough(memory):
    assert may_be_behind(memory.marts(t="FROM raw.s, raw.t").load(ONES).build("t", 3))


def test_tables_that_an_earlier_release_left_are_no_newer_than_each_other(memory):
    memory.marts(p="FROM raw.s", t="FROM marts.p").build("p", 3, version=UNTIMED)
    assert memory.build("t", 3, version=UNTIMED, reads="").listed("t") == {}


def test_a_daily_table_follows_even_a_day_that_it_did_not_read(memory):
    assert below_days(memory, TWO_DAYS, reads="").build("p", 1).listed("t") == {3: "stale p"}


def test_a_table_waits_for_one_of_the_ranges_that_it_reads_of_that_very_parent(memory):
    reads = [("day = @run_date", "marts.p"), ("day = @run_date - 1", "marts.p"), ("day = @run_date - 2", "raw.t")]
    below_days(memory, " UNION ALL ".join(summed(*each) for each in reads))
    assert memory.load(ONES | {1: [1, 5]}).listed("t") == {}
    assert memory.load(ONES | {1: [1, 5], 2: [1, 5]}).listed("t") == {3: "stale"}


def test_a_table_waits_for_a_dated_table_that_it_sees_through(memory):
    memory.marts(p=select(), t=select(table="marts.p")).build("p", 2).build("t", 3)
    assert memory.verdict("t", 3) == Verdict(march(3), State.STALE, waits_for=node("p"))
