"""Puts @run_date in place of the clock. In the imported project, that is the day of the run in UTC."""

import re

from sqlglot import exp

from martflow.importing.drafts import Draft
from martflow.importing.verdicts import LeftError
from martflow.sql.date_use import clocks_in, deciding_clocks

_CLOCK = re.compile(r"""(?i)CURRENT_(DATETIME|DATE|TIMESTAMP)\b(?:\s*\(\s*(?:['"]([^'"]*)['"])?\s*\))?(?!\s*\()""")
_AT_MIDNIGHT = {"DATE": "@run_date", "DATETIME": "DATETIME(@run_date)", "TIMESTAMP": "TIMESTAMP(@run_date)"}
_MOVES = (exp.TimestampAdd, exp.TimestampSub, exp.DatetimeAdd, exp.DatetimeSub, exp.DateAdd, exp.DateSub)
_TRUNCATIONS = (exp.TimestampTrunc, exp.DatetimeTrunc, exp.DateTrunc)
_DAYS_OR_MORE = ("DAY", "WEEK", "ISOWEEK", "MONTH", "QUARTER", "YEAR", "ISOYEAR")


def use_run_date(draft: Draft) -> None:
    """A clock that only stamps the rows with a time stays."""
    analysed = draft.analysed()
    deciding = set(map(id, deciding_clocks(analysed)))
    for clock in sorted(clocks_in(analysed), key=lambda each: -(each.meta_get("start") or 0)):
        found = _CLOCK.match(draft.sql, clock.meta_get("start") or 0)
        zone = found[2] if found and (found[2] or "UTC").upper() != "UTC" else None
        if id(clock) not in deciding and not (found and found[1].upper() == "DATE" and not zone):
            continue
        if not found:
            raise LeftError("It picks its rows by the time of day. Filter on @run_date, and move it by hand.")
        if zone:
            draft.verdict.doubts.append(
                f"{found[0]} is now @run_date, the day of the run in UTC. See that both are the same day when it runs."
            )
        elif not _is_taken_by_day(clock):
            draft.verdict.doubts.append(
                f"{found[0]} is now the midnight at which @run_date starts. See that its filter misses no rows."
            )
        draft.sql = draft.sql[: found.start()] + _AT_MIDNIGHT[found[1].upper()] + draft.sql[found.end() :]


def _is_taken_by_day(clock: exp.Expr) -> bool:
    """Whether only its day in UTC reaches the query."""
    if isinstance(clock, exp.CurrentDate):
        return True
    user = clock.parent
    while isinstance(user, exp.Paren) or (isinstance(user, _MOVES) and _counts_days(user)):
        user = user.parent
    if user is None or user.args.get("zone"):
        return False
    if isinstance(user, exp.Cast):
        return user.to.is_type("date")
    return isinstance(user, exp.Date) or (isinstance(user, _TRUNCATIONS) and _counts_days(user))


def _counts_days(function: exp.Expr) -> bool:
    return function.text("unit").upper() in _DAYS_OR_MORE
