"""Reads one call of a date function, or one operator, as steps from one of its arguments."""

import re
from collections.abc import Callable
from typing import NamedTuple

from sqlglot import exp

from martflow.sql import date_steps as steps
from martflow.sql.calendars import LONGEST, MONTHS_IN
from martflow.sql.date_steps import Step
from martflow.sql.forms import UNIX_MICROS, unit_of, zone_named
from martflow.sql.offsets import DAY, HOUR, SECOND

Constant = Callable[[exp.Expr | None], int | str | None]
"""Gives the value of an expression that is always the same number or text."""

MICROS_IN = {
    "MICROSECOND": 1,
    "MILLISECOND": 1000,
    "SECOND": SECOND,
    "MINUTE": 60 * SECOND,
    "HOUR": HOUR,
    "DAY": DAY,
    "WEEK": 7 * DAY,
}
_EARLIER = (exp.DateSub, exp.DatetimeSub, exp.TimestampSub, exp.Sub)
_LATER = (exp.DateAdd, exp.DatetimeAdd, exp.TimestampAdd, exp.Add)
_COUNTS: dict[type, str] = {
    exp.UnixSeconds: "seconds",
    exp.UnixMillis: "millis",
    exp.UnixMicros: "micros",
    exp.UnixDate: "days",
}
_WEEKS = {"WEEK": "SUNDAY", "ISOWEEK": "MONDAY"}
_A_DATE, _NO_DATE = steps.Typed(is_date=True), steps.Typed(is_date=False)
_TO_DATE: list[Step] = [steps.RoundDown(), _A_DATE]
_UNCHANGED = (exp.Paren, exp.Alias, exp.SafeFunc, exp.TsOrDsToDate, exp.TsOrDsToDatetime, exp.TsOrDsToTimestamp)


class Call(NamedTuple):
    argument: exp.Expr
    steps: list[Step]


def read_call(node: exp.Expr, constant: Constant) -> Call | None:
    """None unless the expression only moves or converts one date."""
    if isinstance(node, exp.Concat | exp.DPipe):
        return _concatenated(node, constant)
    if isinstance(node, exp.Extract):
        return _extracted(node, constant)
    if isinstance(node, exp.DateFromParts):
        return _from_parts(node, constant)
    if not isinstance(node.args.get("this"), exp.Expr):
        return None
    if isinstance(node, _UNCHANGED):
        return Call(node.this, [])
    for reader in (_moved, _rounded, _converted, _cast, _counted, _formatted, _cut):
        if found := reader(node, constant):
            return Call(node.this, found)
    return None


def shift_by(amount: int, unit: str) -> Step | None:
    """None beyond a century, which is as good as no bound."""
    if unit in MONTHS_IN:
        months = amount * MONTHS_IN[unit]
        return steps.AddMonths(months) if abs(months) < 1200 else None
    micros = amount * MICROS_IN[unit] if unit in MICROS_IN else None
    return steps.Shift(micros) if micros is not None and abs(micros) < 36500 * DAY else None


def round_to(unit: str) -> Step | None:
    if (period := _WEEKS.get(unit, unit)) in LONGEST:
        return steps.PeriodStart(period)
    return steps.RoundDown(MICROS_IN[unit]) if unit in MICROS_IN else None


def unit_in(node: exp.Expr, default: str = "") -> str:
    """For `WEEK(MONDAY)`, the weekday."""
    unit = node.args.get("unit")
    return default if unit is None else "" if isinstance(unit, exp.IntervalSpan) else unit.name.upper()


def _moved(node: exp.Expr, constant: Constant) -> list[Step] | None:
    if not isinstance(node, _EARLIER + _LATER):
        return None
    sign, by = -1 if isinstance(node, _EARLIER) else 1, node.expression.unnest()
    amount = constant(by.this if isinstance(by, exp.Interval) else by)
    if amount is None or not re.fullmatch(r"-?\d{1,18}", str(amount)):
        return None
    if isinstance(node, exp.Add | exp.Sub) and not isinstance(by, exp.Interval):
        return [steps.Plus(sign * int(amount))]
    if (step := shift_by(sign * int(amount), unit_in(by if isinstance(by, exp.Interval) else node))) is None:
        return None
    return [step] if isinstance(node, exp.DateAdd | exp.DateSub) else [step, _NO_DATE]


def _rounded(node: exp.Expr, constant: Constant) -> list[Step] | None:
    if isinstance(node, exp.LastDay):
        unit = unit_in(node, "MONTH")
        period = _WEEKS.get(unit, unit)
        return [steps.PeriodEnd(period), _A_DATE] if period in LONGEST else None
    is_truncation = isinstance(node, exp.DateTrunc | exp.DatetimeTrunc | exp.TimestampTrunc)
    if not is_truncation or (step := round_to(unit_in(node))) is None:
        return None
    if zone := node.args.get("zone"):
        return [_to_clock(zone, constant), step, _from_clock(zone, constant)]
    return [step] if isinstance(node, exp.DateTrunc) else [step, _NO_DATE]


def _converted(node: exp.Expr, constant: Constant) -> list[Step] | None:
    zone = node.args.get("zone")
    if isinstance(node, exp.Date):
        return [_to_clock(zone, constant), *_TO_DATE] if zone else _TO_DATE
    if isinstance(node, exp.Timestamp):
        return [_from_clock(zone, constant)]
    if isinstance(node, exp.String):
        return [_to_clock(zone, constant), steps.AsText()] if zone is None else None
    if isinstance(node, exp.Datetime):
        # Its second argument is a zone or a time of day. Where that is not known, either moves it by less than a day.
        return [_to_clock(node.expression, constant, otherwise=DAY - 1)]
    return None


def _cast(node: exp.Expr, constant: Constant) -> list[Step] | None:
    if not isinstance(node, exp.Cast) or node.args.get("format"):
        return None
    kinds: dict[exp.DType, list[Step]] = {
        exp.DType.DATE: _TO_DATE,
        exp.DType.TIMESTAMP: [steps.ToClock("")],  # sqlglot's name for a DATETIME.
        exp.DType.TIMESTAMPTZ: [steps.FromClock("")],
        exp.DType.TEXT: [steps.AsText()],
        exp.DType.BIGINT: [steps.AsNumber()],
        exp.DType.INT: [steps.AsNumber()],
    }
    return kinds.get(node.to.this)


def _counted(node: exp.Expr, constant: Constant) -> list[Step] | None:
    if unit := _COUNTS.get(type(node)):
        return [steps.RoundDown(UNIX_MICROS[unit]), steps.ToCount(unit)]
    if isinstance(node, exp.UnixToTime):
        unit = {"": "seconds", "3": "millis", "6": "micros"}.get(node.text("scale"))
        return [steps.FromCount(unit)] if unit else None
    if isinstance(node, exp.DateFromUnixDate):
        return [steps.FromCount("days"), *_TO_DATE]
    if isinstance(node, exp.Mul | exp.IntDiv) and (factor := constant(node.expression)) in (1000, 1_000_000):
        return [steps.Rescale(times=int(factor)) if isinstance(node, exp.Mul) else steps.Rescale(divisor=int(factor))]
    return None


def _formatted(node: exp.Expr, constant: Constant) -> list[Step] | None:
    if not isinstance(node, exp.TimeToStr | exp.StrToDate | exp.StrToTime | exp.ParseDatetime):
        return None
    pattern = str(constant(node.args.get("format"))).replace("%E4Y", "%Y").replace("%F", "%Y-%m-%d")
    unit, zone = unit_of(pattern), node.args.get("zone")
    if isinstance(node, exp.TimeToStr):
        rounding = round_to(unit or "")
        return [_to_clock(zone, constant), rounding, steps.Format(pattern)] if rounding else None
    if unit is None:
        return None
    if isinstance(node, exp.StrToTime):
        return [steps.Parse(pattern), _from_clock(zone, constant)]
    return [steps.Parse(pattern), _A_DATE if isinstance(node, exp.StrToDate) else _NO_DATE]


def _cut(node: exp.Expr, constant: Constant) -> list[Step] | None:
    if isinstance(node, exp.Replace):
        drops_hyphens = (constant(node.expression), constant(node.args.get("replacement"))) == ("-", "")
        return [steps.WithoutHyphens()] if drops_hyphens else None
    if isinstance(node, exp.Substring) and constant(node.args.get("start")) in (0, 1):
        length = constant(node.args.get("length"))
    else:
        length = constant(node.expression) if isinstance(node, exp.Left) else None
    return [steps.Head(length)] if isinstance(length, int) else None


def _concatenated(node: exp.Expr, constant: Constant) -> Call | None:
    parts = node.expressions if isinstance(node, exp.Concat) else [node.this, node.expression]
    texts = [constant(part) for part in parts]
    if texts.count(None) != 1:
        return None
    place = texts.index(None)
    before, after = ("".join(map(str, each)) for each in (texts[:place], texts[place + 1 :]))
    if not re.fullmatch(r"[\w/.:-]*", before, re.ASCII) or not re.fullmatch(r"[ T]?[\d:.]*", after):
        return None
    found: list[Step] = [steps.AsText(), steps.Prefix(before)]
    return Call(parts[place], [*found, steps.TimeOfDay()] if after else found)


def _extracted(node: exp.Extract, constant: Constant) -> Call | None:
    value, zone = node.expression, None
    if isinstance(value, exp.AtTimeZone):
        value, zone = value.this, value.args["zone"]
    part, clock = node.name.upper(), _to_clock(zone, constant)
    if part == "YEAR":
        return Call(value, [clock, steps.PeriodStart("YEAR"), steps.Format("%Y")])
    return Call(value, [clock, *_TO_DATE]) if part == "DATE" else None


def _from_parts(node: exp.DateFromParts, constant: Constant) -> Call | None:
    """`DATE(EXTRACT(YEAR FROM d), 1, 1)`, or the same for d's month."""
    year, month, day = (node.args.get(part) for part in ("year", "month", "day"))
    if not isinstance(year, exp.Extract) or year.name.upper() != "YEAR" or constant(day) != 1:
        return None
    if isinstance(month, exp.Extract) and month.name.upper() == "MONTH" and month.expression == year.expression:
        return Call(year.expression, [steps.PeriodStart("MONTH"), _A_DATE])
    return Call(year.expression, [steps.PeriodStart("YEAR"), _A_DATE]) if constant(month) == 1 else None


def _to_clock(zone: exp.Expr | None, constant: Constant, otherwise: int = 15 * HOUR) -> Step:
    name = _zone_name(zone, constant)
    return steps.Blur(otherwise) if name is None else steps.ToClock(name)


def _from_clock(zone: exp.Expr | None, constant: Constant) -> Step:
    name = _zone_name(zone, constant)
    return steps.Blur(15 * HOUR) if name is None else steps.FromClock(name)


def _zone_name(zone: exp.Expr | None, constant: Constant) -> str | None:
    """Empty for UTC, and None if it is not known."""
    name = "UTC" if zone is None else constant(zone)
    if not isinstance(name, str) or zone_named(name) is None:
        return None
    return "" if re.fullmatch(r"(Etc/)?(UTC|GMT)|[+-]00?(:00)?", name) else name
