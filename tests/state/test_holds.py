"""A written past partition is replaced only when nothing is lost: rule 6."""

import pytest

from martflow.state.holds import Holds
from martflow.state.receipts import Mark
from martflow.state.verdicts import Asker
from tests.helpers import short
from tests.model.stories import MERGE, day_of
from tests.planning.stored import PARTITION, march
from tests.state.memory import select, summed

JOIN = "raw.s JOIN (SELECT id AS other FROM raw.t) ON id = other"
PRICED, SNAPSHOT = select(table=JOIN), summed("day = @run_date", JOIN)
TOTAL = f"{select()} UNION ALL FROM marts.m"
TWO_DAYS = "day BETWEEN @run_date - 1 AND @run_date"
ONES = {1: 1, 2: 1, 3: 1}
GROWN, CORRECTED = ONES | {2: [1, 5]}, ONES | {2: 5}
FREE = (None, None, None)


def built(memory, sql=PRICED, settings=PARTITION, days=(1, 2, 3), **details):
    return memory.marts(m=(sql, settings)).load(ONES).load({1: 1}, "raw.t").build("m", *days, **details)


def reprice(memory):
    return memory.load({1: 2}, "raw.t")


def held(memory, day, name="m"):
    """Against martflow itself, a person who names the date, and the date's own night."""
    holds = Holds(memory.judge(name))
    found = (holds.of(day_of(day), asker) for asker in Asker)
    return tuple(each and f"{each.hold.name.lower()} {short(each.input or '')}".strip() for each in found)


@pytest.mark.parametrize("sql", [PRICED, SNAPSHOT])
def test_a_day_that_has_only_grown_is_built_again(memory, sql):
    assert held(built(memory, sql).load(GROWN), 2) == FREE


def test_a_rewritten_day_is_left_to_a_person(memory):
    assert held(built(memory).load(CORRECTED), 2) == ("rewritten raw.s", None, None)


def test_a_changed_lookup_is_left_to_a_person(memory):
    assert held(reprice(built(memory)), 2) == ("lookup raw.t", None, None)


def test_a_snapshot_whose_lookup_has_changed_is_built_only_on_its_own_night(memory):
    assert held(reprice(built(memory, SNAPSHOT)), 2) == ("snapshot raw.t", "snapshot raw.t", None)


def test_a_mart_that_always_restates_is_held_by_neither(memory):
    assert held(reprice(built(memory, SNAPSHOT, PARTITION + "restate: always")).load(CORRECTED), 2) == FREE


def test_a_mart_that_never_restates_still_fills_its_gaps(memory):
    built(memory, settings=PARTITION + "restate: never", days=[1, 3])
    assert held(memory, 1) == ("final", "final", None)
    assert held(memory, 2) == FREE


def test_a_lookup_counts_as_changed_where_it_cannot_be_compared(memory):
    built(memory).build("m", 1, lookups=None)
    assert held(memory, 1)[0] == "lookup raw.t"
    memory.inexact.add("raw.t")
    assert held(memory, 2)[0] == "lookup raw.t"
    memory.unwatch("raw.t")
    assert held(memory, 2)[0] == "lookup raw.t"


def test_accepted_rows_are_left_to_a_person_but_an_accepted_gap_is_a_gap(memory):
    built(memory, mark=Mark.ACCEPTED).build("m", 2, mark=Mark.ACCEPTED, rows=0)
    assert held(memory, 1) == ("rewritten", None, None)
    assert held(memory, 2) == FREE


def test_a_read_that_is_not_watched_is_left_to_a_person(memory):
    built(memory, summed("MOD(id, 7) = EXTRACT(DAY FROM @run_date)"))
    assert held(memory, 2) == ("unwatched raw.s", None, None)


def test_only_its_own_night_builds_a_date_whose_rows_the_clock_picks(memory):
    built(memory, select("day = CURRENT_DATE()"), PARTITION + "restate: always", days=[1])
    assert held(memory, 1) == ("clock", "clock", None)
    assert held(memory, 2) == ("clock", "clock", None)


def test_a_gap_takes_todays_lookups_unless_the_mart_is_a_snapshot(memory):
    reprice(built(memory, days=[1, 3])).delete("m", 3)
    assert held(memory, 2) == FREE
    assert held(memory, 3) == FREE


def test_a_snapshots_gap_is_filled_only_if_its_lookups_have_stood_since_the_date_before(memory):
    reprice(built(memory, SNAPSHOT, days=[2])).build("m", 4).build("m", 5, mark=Mark.ACCEPTED, rows=0, lookups=None)
    assert held(memory, 1) == ("snapshot raw.t", None, None)
    assert held(memory, 3) == ("snapshot raw.t", None, None)
    assert held(memory, 6) == FREE


def test_a_snapshot_with_no_lookups_any_more_fills_its_gaps(memory):
    reprice(built(memory, SNAPSHOT, days=[1])).marts(m=(summed("day = @run_date"), PARTITION), other="FROM raw.t")
    assert held(memory, 2) == FREE


@pytest.mark.parametrize("details", [{}, {"reads": None}])
@pytest.mark.parametrize(
    ("where", "lost"), [("day = @run_date", [1]), (TWO_DAYS, [1, 2]), ("day <= @run_date", [1, 2, 3])]
)
def test_nobody_builds_a_date_again_once_a_day_that_it_read_has_expired(memory, details, where, lost):
    built(memory, summed(where), PARTITION + "restate: always", **details)
    assert [held(memory, day) for day in ONES] == [FREE] * 3
    memory.load({2: 1, 3: 1})
    for day in ONES:
        assert held(memory, day) == (("expired raw.s",) * 3 if day in lost else FREE)


def test_a_day_that_had_no_rows_loses_none_by_expiring(memory):
    memory.marts(m=(select(), PARTITION)).load({1: 1, 3: 1}).build("m", 2).load({3: 1})
    assert held(memory, 2) == FREE


@pytest.mark.parametrize(
    ("where", "day", "is_lost"),
    [
        ("day = @run_date", 0, False),
        ("day = @run_date", 1, True),
        ("day = @run_date", 2, False),
        (TWO_DAYS, 2, True),
        ("day <= @run_date", 2, False),
        ("day BETWEEN DATE_TRUNC(@run_date, MONTH) AND @run_date", 31, True),
    ],
)
def test_a_gap_is_not_filled_from_a_day_that_has_expired(memory, where, day, is_lost):
    built(memory, summed(where), days=[3]).load({2: 1, 3: 1})
    assert held(memory, day) == (("expired raw.s", "expired raw.s", None) if is_lost else FREE)


def test_a_month_to_date_needs_no_day_of_the_month_before(memory):
    built(memory, summed("day BETWEEN DATE_TRUNC(@run_date, MONTH) AND @run_date"), days=[3])
    assert held(memory.load(ONES | {-1: 1}).load(ONES), 2) == FREE


@pytest.mark.parametrize(("rows", "expected"), [(1, "expired raw.s"), (None, "expired raw.s"), (0, None)])
def test_rows_from_before_an_input_was_first_seen_are_kept(memory, rows, expected):
    assert held(built(memory, days=[0], reads=None, rows=rows), 0)[1] == expected


def test_a_parents_expired_partition_holds_its_reader(memory):
    built(memory, settings=PARTITION + "partition_expiration_days: 3").marts(child=(select(table="marts.m"), PARTITION))
    memory.build("child", 1).night(5)
    assert held(memory, 1, "child")[0] == "expired m"
    assert held(memory, 2, "child")[0] == "expired m"
    assert held(memory, 3, "child")[0] is None


def test_a_parent_that_dropped_its_first_dates_holds_its_reader(memory):
    built(memory, days=[3]).marts(child=(select(table="marts.m"), PARTITION)).build("child", 2, reads=None)
    assert held(memory, 2, "child")[0] == "expired m"
    assert held(memory, 1, "child")[0] is None


def test_a_replay_is_held_by_any_later_date(memory):
    built(memory, settings=MERGE).load(CORRECTED)
    assert held(memory, 1) == ("rewritten raw.s", None, None)
    assert held(memory, 3) == FREE


def test_no_night_replays_a_later_date_of_a_snapshot(memory):
    reprice(built(memory, summed("TRUE", "raw.t"), MERGE))
    assert held(memory, 2)[2] == "snapshot raw.t"
    assert held(memory, 3)[2] is None


def test_a_mart_that_reads_itself_is_held_by_any_of_its_dates(memory):
    built(memory, TOTAL, "").load(CORRECTED).began("m", march(1), is_own=True)
    assert held(memory, 1) == ("rewritten raw.s", None, None)
    assert held(memory, 2) == ("rewritten raw.s", None, None)
    assert held(memory, 3) == ("rewritten raw.s",) * 3
    assert held(memory, 4) == FREE


def test_a_mart_that_reads_itself_builds_its_latest_date_again_for_a_person(memory):
    built(memory, TOTAL, "").load(ONES | {3: 5}).began("m", march(1), is_own=True)
    assert held(memory, 3) == ("rewritten raw.s", None, None)


def test_a_mart_that_began_with_another_tools_rows_only_goes_on(memory):
    assert held(built(memory, TOTAL, "", days=[]), 1) == FREE
    assert held(memory.build("m", 1), 1) == ("own_rows",) * 3
    assert held(memory, 2) == FREE


def test_a_gap_waits_for_its_parents_first_date_unless_that_will_never_be_built(memory):
    built(memory, days=[3]).marts(child=(summed(TWO_DAYS, "marts.m"), PARTITION)).began("m", march(1))
    assert held(memory, 1, "child") == FREE
    assert held(memory, 2, "child") == FREE
    memory.build("m", 1, mark=Mark.ACCEPTED, rows=0, changed_at=0)
    assert held(memory, 1, "child")[0] == "expired m"
    assert held(memory, 3, "child") == FREE


def test_a_gap_is_held_by_the_days_of_the_date_that_it_belongs_to(memory):
    built(memory, summed("day = @run_date"), PARTITION + "partition_window: [-1, 0]", days=[]).night(3)
    assert held(memory.load({2: 1, 3: 1}), 1) == FREE


def test_an_input_that_is_not_watched_has_lost_nothing_and_hides_no_other(memory):
    built(memory, f"{select(table='raw.a')} UNION ALL {select()}", days=[3])
    assert held(memory, 1) == FREE
    assert held(memory.load({2: 1, 3: 1}), 1)[0] == "expired raw.s"
