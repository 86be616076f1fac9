"""The days that one partition reads, and the digests that its receipt holds."""

import pytest

from martflow.state.digests import NEVER, NO_DAY
from tests.helpers import short
from tests.model.stories import MERGE, day_of
from tests.planning.stored import PARTITION, march, node
from tests.state.memory import MONTHLY, found_in, ordinal, select, summed

TO_DATE = "day BETWEEN DATE_TRUNC(@run_date, MONTH) AND @run_date"
JOINED = "SELECT s.day, t.n FROM raw.s JOIN raw.t USING (id) WHERE s.day BETWEEN @run_date - 2 AND @run_date"


def days_read(memory, partition, run_date, **options):
    """Its dated reads and its lookups, each as its first and last day."""
    found = memory.judge("m").reads.of(day_of(partition), day_of(run_date), **options)
    return tuple(
        [tuple(day and day - ordinal(0) for day in (each.first, each.last)) for each in kind] for kind in found
    )


@pytest.mark.parametrize(
    ("sql", "settings", "partition", "expected"),
    [
        (JOINED, PARTITION + "partition_window: [-2, 0]", 9, ([(9, 9)], [(NO_DAY, NO_DAY)])),
        (JOINED, MERGE, 10, ([(8, 10)], [(NO_DAY, NO_DAY)])),
        (summed("day < @run_date"), PARTITION, 10, ([(NO_DAY, 9)], [])),
        (summed(TO_DATE), PARTITION, 10, ([(1, 10)], [])),
        (select("day <= @run_date"), MONTHLY, 1, ([(1, 10)], [])),
        (select("day = @run_date"), PARTITION + "partition_window: [-2, 0]", 9, ([], [])),
        (summed("MOD(id, 7) = EXTRACT(DAY FROM @run_date)"), PARTITION, 10, ([], [])),
        (summed("day = @run_date - 3", "marts.m"), PARTITION, 10, ([(7, 7)], [])),
        (summed("day >= @run_date - 5", "marts.m"), PARTITION + "partition_window: [-2, 0]", 10, ([(5, 7)], [])),
    ],
)
def test_the_days_count_from_the_run_date(memory, sql, settings, partition, expected):
    assert days_read(memory.marts(m=(sql, settings)), partition, 10) == expected


def test_the_quick_answer_is_wider_for_a_day_and_exact_for_a_month(memory):
    assert days_read(memory.marts(m=(summed(TO_DATE), PARTITION)), 10, 10, exact=False) == ([(-20, 10)], [])
    assert days_read(memory.marts(m=(summed(TO_DATE), MONTHLY)), 1, 10, exact=False) == ([(1, 10)], [])


@pytest.mark.parametrize(("shift", "day"), [("- 900000", 1), ("+ 3000000", NEVER - 1)])
def test_no_day_lies_outside_the_calendar(memory, shift, day):
    where = f"day BETWEEN @run_date - 900000 AND @run_date {shift}"
    (read,), _ = memory.marts(m=(summed(where), PARTITION)).judge("m").reads.of(march(1), march(1))
    assert read.first == 1
    assert read.last == day


@pytest.mark.parametrize(
    ("where", "settings", "day", "expected"),
    [
        ("day <= @run_date", PARTITION, 30, ([(NO_DAY, 0)], [(1, 30)])),
        ("day <= @run_date", PARTITION, 31, ([(NO_DAY, 31)], [])),
        ("day <= @run_date", PARTITION, 32, ([(NO_DAY, 31)], [(32, 32)])),
        ("day = @run_date", PARTITION, 10, ([], [(1, 10)])),
        ("day = @run_date - 20", PARTITION, 10, ([(-27, -10)], [])),
        ("day = @run_date + 30", PARTITION, 10, ([], [(32, 40)])),
        ("day = @run_date", MONTHLY, 10, ([(1, 10)], [])),
        ("day = @run_date - 20 AND day > @run_date - 19", PARTITION, 10, ([], [])),
        ("ends = @run_date", PARTITION, 10, ([(10, 10)], [])),
    ],
)
def test_a_month_that_is_still_running_is_a_lookup_for_a_daily_reader(memory, where, settings, day, expected):
    memory.columns["months"] = "day DATE, ends DATE, n INT64"
    memory.marts(m=(summed(where, "marts.months"), settings), months=(select(TO_DATE), MONTHLY))
    assert days_read(memory, day, day) == expected


def test_a_receipt_holds_each_reads_days_and_digest(memory):
    memory.marts(m=(JOINED, MERGE)).load({2: 5, 3: [6, 7], 4: 8}).load({1: 1}, "raw.t")
    receipt = memory.judge("m").receipt(march(3), march(3), read_at=9)
    ((name, _, *days, rows, hashed, unhashed),) = receipt.reads
    assert name == node("raw.s")
    assert days == [ordinal(1), ordinal(3), ordinal(2)]
    assert (rows, hashed) == found_in([5, 6, 7])
    assert unhashed == 0
    assert [short(each[0]) for each in receipt.lookups] == ["raw.t"]


def test_a_receipt_holds_no_digests_unless_every_read_has_its_own(memory):
    memory.marts(m=(JOINED, MERGE)).load({1: 1}).inexact.add("raw.s")
    receipt = memory.judge("m").receipt(march(3), march(3), read_at=9)
    assert receipt.reads is None
    assert receipt.lookups is None


def test_a_receipt_counts_a_parents_partitions_and_sums_their_writes(memory):
    memory.marts(p=(select(), PARTITION), m=(summed(TO_DATE, "marts.p"), PARTITION))
    memory.build("p", 1, 2, changed_at=7, rows=5).build("p", 3, rows=0)
    (entry,) = memory.judge("m").receipt(march(3), march(3), read_at=9).reads
    assert entry == (node("p"), "", ordinal(1), ordinal(3), ordinal(1), 2, 14, 0)


def test_a_mart_that_has_no_partitions_any_more_has_no_digests_of_them(memory):
    assert memory.marts(p="FROM raw.s", m=(JOINED, MERGE)).judge("m").reads.digests(node("p"), "") is None


def test_only_a_dated_read_of_the_same_input_stands_in_for_partitions_that_are_gone(memory):
    sql = " UNION ALL ".join([summed("day = @run_date"), summed("TRUE", "marts.a"), summed(TO_DATE, "marts.b")])
    memory.marts(a="FROM raw.s", b="FROM raw.s", m=(sql, PARTITION)).load({1: 1}).load({2: 1}, "a").load({3: 1}, "b")
    reads = memory.judge("m").reads
    assert reads.digests_for_a_receipt(node("a"), "") is None
    assert reads.digests_for_a_receipt(node("b"), "") == (memory.days(node("b"), "day")[0], False)
