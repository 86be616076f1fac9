"""The stretch of time that one run of a partition mart counts in: a day, a month or a year."""

import calendar
from datetime import date, timedelta


class Grain:
    """Of days."""

    name = "day"

    def period(self, day: date, offset: int = 0) -> tuple[date, date]:
        """The first and the last day of the one that holds `day`, or of one so many later."""
        return (shifted := day + timedelta(days=offset)), shifted


class Months(Grain):
    name = "month"

    def period(self, day: date, offset: int = 0) -> tuple[date, date]:
        year, month = divmod(day.year * 12 + day.month - 1 + offset, 12)
        return date(year, month + 1, 1), date(year, month + 1, calendar.monthrange(year, month + 1)[1])


class Years(Grain):
    name = "year"

    def period(self, day: date, offset: int = 0) -> tuple[date, date]:
        year = min(max(day.year + offset, date.min.year), date.max.year)
        return date(year, 1, 1), date(year, 12, 31)


DAYS, MONTHS = Grain(), Months()
GRAINS = {each.name: each for each in (DAYS, MONTHS, Years())}
