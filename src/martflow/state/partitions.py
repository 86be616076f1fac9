"""The partitions of an incremental mart, each named by its first day. A cumulative mart has one for each date."""

from datetime import date, timedelta

from martflow.modes.grain import DAYS
from martflow.project.calendar import date_range
from martflow.project.marts import Mart


def partitions_between(mart: Mart, first: date, last: date) -> list[date]:
    grain = mart.mode.grain
    days = date_range(grain.period(first)[0], last)
    return days if grain is DAYS else [day for day in days if day == grain.period(day)[0]]


def window_of(mart: Mart, run_date: date) -> list[date]:
    """The partitions that the query of a run date gives."""
    return partitions_between(mart, *mart.mode.days_of(run_date))


def owner_of(mart: Mart, partition: date, through: date) -> date | None:
    """The latest due date, up to `through`, whose window covers the partition.

    With the window [-2, 0], 1 March belongs to 1 March on that night, and to 3 March from then on.
    """
    start, end = mart.settings.partition_window
    earliest, latest = mart.mode.grain.period(partition, -end)[0], mart.mode.grain.period(partition, -start)[1]
    owner = mart.settings.last_due(min(latest, through))
    return owner if owner >= earliest else None


def first_due(mart: Mart, since: date) -> date:
    return next(day for ahead in range(32) if mart.settings.is_due(day := since + timedelta(days=ahead)))


def oldest_kept(mart: Mart, today: date) -> date:
    """Partitions before this day have expired."""
    days = mart.settings.partition_expiration_days
    return date.fromordinal(max(1, today.toordinal() - days + 1)) if days else date.min
