"""The stretch of time that one run of a partition mart counts in: a day or a month."""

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


DAYS = Grain()
MONTHS = Months()
