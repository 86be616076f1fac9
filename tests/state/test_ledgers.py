"""The verdict on each partition of an incremental mart: rule 5."""

from datetime import date

import pytest

from martflow.state.receipts import Mark
from martflow.state.verdicts import State, Verdict
from tests.model.stories import MERGE, day_of
from tests.planning.stored import PARTITION, march, node
from tests.state.memory import MONTHLY, ordinal, select, summed

DAILY = (select(), PARTITION)
EDITED = (select("day = @run_date AND n > 0"), PARTITION)
CHILD = (select(table="marts.m"), PARTITION)
TWO_DAYS = "day BETWEEN @run_date - 1 AND @run_date"
WINDOWED = (select(TWO_DAYS), PARTITION + "partition_window: [-1, 0]\n")
ONES = {1: 1, 2: 1, 3: 1}
GROWN, CORRECTED = ONES | {2: [1, 5]}, ONES | {2: 5}


def built(memory, mart=DAILY, days=(1, 2, 3), **details):
    return memory.marts(m=mart).load(ONES).build("m", *days, **details)


@pytest.mark.parametrize(
    ("rows", "restate", "expected"),
    [
        (ONES, "null", {}),
        (GROWN, "null", {2: "stale raw.s"}),
        (CORRECTED, "null", {2: "rewritten raw.s"}),
        ({1: 1, 3: 1}, "null", {2: "rewritten raw.s"}),
        ({2: 1, 3: 1}, "null", {}),
        (CORRECTED, "always", {2: "stale raw.s"}),
        (GROWN, "never", {}),
    ],
)
def test_a_partition_follows_the_day_that_it_read(memory, rows, restate, expected):
    assert built(memory, (select(), f"{PARTITION}restate: {restate}")).load(rows).listed("m") == expected


def test_a_day_that_is_put_back_is_current_again(memory):
    assert built(memory).load({1: 5, 2: 5, 3: 1}).load(ONES).listed("m") == {}


def test_a_mart_that_always_restates_is_only_redefined_by_an_edit(memory):
    built(memory, days=[1]).marts(m=(EDITED[0], PARTITION + "restate: always"))
    assert memory.verdict("m", 1) == Verdict(march(1), is_redefined=True)


def test_a_mart_whose_dates_are_final_takes_no_digests(memory):
    assert built(memory, (select(), PARTITION + "restate: never")).judge("m").receipts[march(1)].reads is None


def test_a_grown_input_outweighs_a_rewritten_one(memory):
    memory.load(ONES, "raw.t")
    built(memory, (f"{select()} UNION ALL {select(table='raw.t')}", PARTITION))
    assert memory.load(GROWN).load(CORRECTED, "raw.t").listed("m") == {2: "stale raw.s"}


def test_a_changed_lookup_alone_changes_no_state(memory):
    assert built(memory, (summed("TRUE"), PARTITION)).load(GROWN).listed("m") == {}


def test_a_range_whose_first_day_has_left_follows_the_rest(memory):
    built(memory, (summed(TWO_DAYS), PARTITION)).load({2: 1, 3: 1})
    assert memory.listed("m") == {}
    assert memory.load({2: [1, 5], 3: 1}).listed("m") == {2: "stale raw.s", 3: "stale raw.s"}


def test_a_day_that_had_no_rows_is_current_again_once_it_has_none(memory):
    memory.marts(m=DAILY).load({1: 1}).build("m", 2)
    assert memory.load({1: 1, 2: 1}).listed("m") == {2: "stale raw.s"}
    assert memory.load({1: 1}).listed("m") == {}


def test_another_watch_of_the_same_days_stands_in_by_its_times_alone(memory):
    built(memory).load(CORRECTED).load(ONES).inexact.add("raw.s")
    assert memory.listed("m") == {2: "rewritten raw.s"}


@pytest.mark.parametrize("details", [{}, {"reads": None}])
def test_an_input_that_is_no_longer_watched_changes_nothing_and_hides_no_other(memory, details):
    memory.load(ONES, "raw.t")
    built(memory, (f"{select()} UNION ALL {select(table='raw.t')}", PARTITION), **details).unwatch("raw.s")
    assert memory.load(GROWN, "raw.t").listed("m") == {2: "stale raw.t"}


def test_rows_with_no_digests_are_current_until_a_day_that_they_read_changes(memory):
    to_date = summed("day BETWEEN DATE_TRUNC(@run_date, MONTH) AND @run_date")
    memory.load(ONES, "raw.t")
    built(memory, (f"{to_date} UNION ALL {select(table='raw.t')}", PARTITION), reads=None, definition="")
    assert memory.load(ONES | {0: 1}).listed("m") == {}
    assert memory.load(GROWN | {0: 1}).listed("m") == {2: "stale raw.s", 3: "stale raw.s"}


def test_a_receipt_follows_the_rename_of_its_input(memory):
    built(memory).marts(child=CHILD).build("child", 1, 2, 3)
    (memory.folder.root / "sql/m.sql").unlink()
    (memory.folder.root / "sql/m.yml").unlink()
    memory.marts(new=(select(), PARTITION + "renamed_from: marts.m"), child=(select(table="marts.new"), PARTITION))
    memory.histories[node("new")] = memory.histories.pop(node("m"))
    assert memory.build("new", 2).listed("child") == {1: "current", 2: "stale new", 3: "current"}


@pytest.mark.parametrize(
    ("days", "began", "planned", "expected"),
    [
        ((2, 4), None, None, [3, 5]),
        ((2, 4), 1, None, [1, 3, 5]),
        ((2, 4), 4, None, [3, 5]),
        ((2, 4), None, 1, [3, 5]),
        ((), None, 4, [4, 5]),
        ((), 3, 4, [3, 4, 5]),
        ((), None, None, []),
    ],
)
def test_each_date_since_the_first_that_was_due_is_missing_until_it_is_built(memory, days, began, planned, expected):
    built(memory, days=days).night(5).began("m", began and march(began))
    memory.planned = planned and march(planned)
    assert memory.listed("m") == dict.fromkeys(expected, "missing")


def test_with_no_record_of_a_run_dates_are_due_through_the_latest_that_was_built(memory):
    built(memory, days=(1, 3)).due = None
    assert memory.listed("m") == {2: "missing"}


@pytest.mark.parametrize("settings", ["run_on: friday", "partition_window: [-1, 0]"])
def test_nothing_is_due_before_any_run(memory, settings):
    memory.marts(m=(select(), PARTITION + settings)).planned = march(1)
    assert memory.listed("m") == {}
    assert memory.judge("m").owner(march(1)) is None


def test_a_weekly_mart_owes_only_its_own_dates(memory):
    memory.marts(m=(select(), PARTITION + "run_on: monday")).night(12).planned = march(1)
    assert memory.listed("m") == {3: "missing", 10: "missing"}


def test_a_first_date_owes_its_whole_window(memory):
    memory.marts(m=WINDOWED).night(3).planned = march(3)
    assert memory.state("m").verdicts == dict.fromkeys([march(2), march(3)], Verdict(march(3), State.MISSING))


def test_a_wider_window_owes_no_day_before_the_marts_first(memory):
    assert built(memory, days=[2, 3]).marts(m=WINDOWED).listed("m") == {2: "current", 3: "current"}


def test_a_window_that_moves_owes_no_day_that_belongs_before_the_marts_first_date(memory):
    built(memory, (select(), PARTITION + "partition_window: [-2, -2]"), days=[3])
    assert memory.marts(m=DAILY).listed("m") == {1: "current", 3: "missing"}


def test_a_month_is_missing_if_its_first_due_date_was(memory):
    memory.marts(m=(select(), MONTHLY + "partition_window: [-1, -1]\nrun_on: {day: 1}")).night(2).planned = day_of(0)
    assert memory.state("m").verdicts == {date(2025, 2, 1): Verdict(march(1), State.MISSING)}


def test_a_partition_that_has_gone_is_missing(memory):
    built(memory).delete("m", 2)
    assert memory.listed("m") == {2: "missing"}


def test_an_expired_partition_has_no_verdict(memory):
    built(memory, (select(), PARTITION + "partition_expiration_days: 2"), days=[1]).night(4)
    assert memory.listed("m") == {3: "missing", 4: "missing"}


@pytest.mark.parametrize("mart", [WINDOWED, (select(), MONTHLY)])
def test_a_partition_is_missing_once_a_later_date_should_have_written_it(memory, mart):
    built(memory, mart, days=[1]).night(2)
    assert memory.verdict("m", 1) == Verdict(march(2), State.MISSING)


def test_a_day_that_was_written_ahead_is_missing_once_its_own_date_is_due(memory):
    built(memory, (select(), PARTITION + "partition_window: [0, 1]"), days=[1]).night(2)
    assert memory.verdict("m", 2) == Verdict(march(2), State.MISSING)


def test_a_partition_is_never_taken_back_to_an_earlier_date(memory):
    built(memory, WINDOWED).night(2)
    assert memory.judge("m").owner(march(2)) == march(3)
    assert memory.listed("m") == {}


def test_a_partition_that_the_later_date_could_not_write_is_not_missing(memory):
    built(memory, WINDOWED, days=[1]).night(2)
    assert memory.marts(m=(WINDOWED[0], WINDOWED[1] + "restate: never")).listed("m") == {2: "missing"}
    assert memory.marts(m=WINDOWED).load({2: 1}).listed("m") == {2: "missing"}


def test_a_partition_that_older_sql_wrote_is_redefined_and_not_missing(memory):
    built(memory, days=[1]).night(2).marts(m=WINDOWED)
    assert memory.verdict("m", 1) == Verdict(march(2), is_redefined=True)


def test_older_sql_is_told_on_its_dates_and_on_those_that_read_them(memory):
    built(memory, days=[1]).marts(m=EDITED, child=CHILD, below=(select(table="marts.child"), PARTITION))
    memory.build("m", 2).build("child", 1, 2).build("below", 1, 2)
    assert memory.state("m").verdicts == {march(1): Verdict(march(1), is_redefined=True)}
    assert memory.state("child").verdicts == {march(1): Verdict(march(1), rests_on_older_sql=node("m"))}
    assert memory.state("below").verdicts == {march(1): Verdict(march(1), rests_on_older_sql=node("child"))}


def test_a_stale_day_makes_its_readers_wait_and_its_rebuild_makes_them_stale(memory):
    built(memory).marts(child=CHILD).build("child", 1, 2, 3).load(GROWN)
    assert memory.state("child").verdicts == {march(2): Verdict(march(2), State.STALE, waits_for=node("m"))}
    assert memory.build("m", 2).listed("child") == {2: "stale m"}


def test_a_rewritten_day_does_not_spread(memory):
    assert built(memory).marts(child=CHILD).build("child", 1, 2, 3).load(CORRECTED).listed("child") == {}


def test_an_empty_partition_is_as_good_as_none_to_its_readers(memory):
    built(memory, days=[1, 3]).marts(child=CHILD).build("child", 1, 2, 3)
    assert memory.build("m", 2, rows=0).listed("child") == {}
    assert memory.build("m", 2).listed("child") == {2: "stale m"}


def test_a_month_is_unsettled_up_to_the_date_that_it_belongs_to(memory):
    built(memory, (select(), MONTHLY), days=[1]).night(3)
    assert memory.state("m").unsettled == [ordinal(1), ordinal(2), ordinal(3)]


@pytest.mark.parametrize(("window", "days"), [("[-1, -1]", [1, 2]), ("[1, 1]", [3, 4])])
def test_a_day_is_unsettled_whichever_date_it_belongs_to(memory, window, days):
    memory.marts(m=(select(), f"{PARTITION}partition_window: {window}")).night(3).planned = march(2)
    assert memory.state("m").unsettled == [*map(ordinal, days)]


def test_a_mart_that_reads_itself_waits_for_its_own_earlier_dates(memory):
    running = (f"{select()} UNION ALL {summed('day = @run_date - 1', 'marts.m')}", PARTITION)
    assert built(memory, running).load(GROWN).listed("m") == {2: "stale raw.s", 3: "stale"}
    assert memory.build("m", 2).listed("m") == {3: "stale m"}


@pytest.mark.parametrize(
    ("mark", "expected"),
    [
        (Mark.ACCEPTED, None),
        (Mark.STALE, Verdict(march(1), State.STALE, node("m"))),
        (Mark.REWRITTEN, Verdict(march(1), State.REWRITTEN, keeps_old_keys=True)),
        (Mark.REDEFINED, Verdict(march(1), is_redefined=True, keeps_old_keys=True)),
    ],
)
def test_a_mark_tells_what_the_digests_do_not(memory, mark, expected):
    assert built(memory, (select(), MERGE), days=[1], mark=mark).verdict("m", 1) == expected


def test_a_date_with_old_keys_needs_a_build_again_once_its_rows_or_its_sql_change(memory):
    built(memory, (select(), MERGE), days=[2], mark=Mark.REWRITTEN)
    assert not memory.load(GROWN).verdict("m", 2).keeps_old_keys
    assert not memory.load(ONES).marts(m=(EDITED[0], MERGE)).verdict("m", 2).keeps_old_keys


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        (GROWN, {2: "stale raw.s", 3: "stale"}),
        (GROWN | {3: [1, 5]}, {2: "stale raw.s", 3: "stale raw.s"}),
        (CORRECTED, {2: "rewritten raw.s"}),
    ],
)
def test_each_date_of_a_cumulative_mart_waits_for_the_earlier_ones(memory, rows, expected):
    assert built(memory, (select(), MERGE)).load(rows).listed("m") == expected


def test_a_rewritten_date_of_a_cumulative_mart_only_waits_behind_a_gap(memory):
    built(memory, (select(), MERGE), days=[1, 3]).night(4).load(ONES | {3: 5})
    assert memory.verdict("m", 3) == Verdict(march(3), State.STALE, waits_for=node("m"))
    assert memory.verdict("m", 4).state is State.MISSING


def test_a_date_of_a_cumulative_mart_names_the_parent_that_it_waits_for_before_itself(memory):
    built(memory).marts(child=(CHILD[0], MERGE)).build("child", 1, 3).load(ONES | {3: [1, 5]})
    assert memory.verdict("child", 3).waits_for == node("m")


def test_the_later_dates_of_a_cumulative_mart_rest_on_its_older_sql(memory):
    built(memory, (select(), MERGE), days=[1]).marts(m=(EDITED[0], MERGE)).build("m", 2)
    assert memory.verdict("m", 2) == Verdict(march(2), rests_on_older_sql=node("m"))


@pytest.mark.parametrize(
    ("settings", "mark", "expected"),
    [(MERGE, "", {2: "stale m", 3: "stale m"}), (MERGE, Mark.ACCEPTED, {}), (PARTITION, "", {})],
)
def test_a_date_that_was_merged_out_of_order_makes_the_later_ones_stale(memory, settings, mark, expected):
    assert built(memory, (select(), settings)).build("m", 1, mark=mark).listed("m") == expected


def test_an_overtaken_date_needs_a_build_though_it_keeps_old_keys(memory):
    built(memory, (select(), MERGE), days=[2], mark=Mark.REWRITTEN).build("m", 1)
    assert memory.verdict("m", 2).needs_a_build


def test_dates_that_share_a_version_overtake_none(memory):
    assert built(memory, (select(), MERGE), read_at=5).listed("m") == {}


def test_a_date_that_read_partitions_is_rewritten_once_its_parent_has_none(memory):
    built(memory).marts(child=CHILD).build("child", 1).marts(m="FROM raw.s").build("m", 3).load(ONES, "m")
    assert memory.verdict("child", 1) == Verdict(march(1), State.REWRITTEN, node("m"))
