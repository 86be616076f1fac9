"""Which partitions a date writes, and whose each is, against a count over the calendar."""

from datetime import date, timedelta

import pytest

from martflow.state.partitions import first_due, oldest_kept, owner_of, partitions_between, window_of
from tests.planning.stored import PARTITION, march, node
from tests.state.memory import MONTHLY, select

CALENDAR = [date(2024, 10, 1) + timedelta(days=number) for number in range(240)]
DUE = {
    "": lambda day: True,
    "run_on: monday": lambda day: day.weekday() == 0,
    "run_on: {day: 31}": lambda day: (day + timedelta(days=1)).day == 1,
}


def mart_with(memory, settings):
    return memory.marts(m=(select(), settings)).project.marts[node("m")]


def distance(partition, day, by_month):
    if by_month:
        return (partition.year - day.year) * 12 + partition.month - day.month
    return (partition - day).days


@pytest.mark.parametrize("by_month", [False, True])
@pytest.mark.parametrize("run_on", DUE)
@pytest.mark.parametrize(("start", "end"), [(0, 0), (-2, 0), (-1, -1), (0, 1)])
def test_a_partition_belongs_to_the_latest_due_date_whose_window_covers_it(memory, by_month, run_on, start, end):
    mart = mart_with(memory, f"{MONTHLY if by_month else PARTITION}partition_window: [{start}, {end}]\n{run_on}")
    partitions = [day for day in CALENDAR if day.day == 1 or not by_month]
    due = list(filter(DUE[run_on], CALENDAR))
    for through in CALENDAR[120:160:3]:
        window = [each for each in partitions if start <= distance(each, through, by_month) <= end]
        assert window_of(mart, through) == window
        for partition in (
            each for each in partitions if each > CALENDAR[60] and abs(distance(each, through, by_month)) < 9
        ):
            covering = [day for day in due if day <= through and start <= distance(partition, day, by_month) <= end]
            assert owner_of(mart, partition, through) == max(covering, default=None)


def test_the_months_between_two_days_begin_with_that_of_the_first(memory):
    assert partitions_between(mart_with(memory, MONTHLY), date(2025, 2, 20), march(1)) == [date(2025, 2, 1), march(1)]


@pytest.mark.parametrize("run_on", DUE)
def test_the_first_due_date_is_the_nearest_from_a_day_on(memory, run_on):
    mart = mart_with(memory, PARTITION + run_on)
    for since in CALENDAR[:70]:
        assert first_due(mart, since) == min(day for day in filter(DUE[run_on], CALENDAR) if day >= since)


@pytest.mark.parametrize(("days", "oldest"), [(1, march(10)), (3, march(8)), (10**6, date.min), ("null", date.min)])
def test_as_many_days_are_kept_as_the_expiration_says(memory, days, oldest):
    assert oldest_kept(mart_with(memory, f"{PARTITION}partition_expiration_days: {days}"), march(10)) == oldest
