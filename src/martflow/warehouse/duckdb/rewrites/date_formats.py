"""FORMAT_DATE, PARSE_DATE and their kin. DuckDB lacks many format elements, and takes no time zone."""

import re

from sqlglot import exp
from sqlglot.dialects.bigquery import BigQuery

from martflow.sql import types as t
from martflow.sql.statements import WRITTEN
from martflow.warehouse.duckdb.calendar_sql import NO_ZONE, offset_text, on_a_day, to_civil, to_instant, zone_of
from martflow.warehouse.duckdb.rewrites.registry import rule
from martflow.warehouse.duckdb.snippets import cast, isolated, using
from martflow.warehouse.duckdb.syntax import literal
from martflow.warehouse.duckdb.writer import Writer

_ELEMENT = re.compile(r"(%E[\d*]+[SY]|%[EO-]?.)", re.DOTALL)
_SHORTHANDS = {
    "%F": "%Y-%m-%d",
    "%T": "%H:%M:%S",
    "%X": "%H:%M:%S",
    "%R": "%H:%M",
    "%D": "%m/%d/%y",
    "%x": "%m/%d/%y",
    "%c": "%a %b %e %H:%M:%S %Y",
    "%r": "%I:%M:%S %p",
    "%h": "%b",
    "%n": "\n",
    "%t": "\t",
    "%E0S": "%S",
}
_SHARED = {*(f"%{letter}" for letter in "AaBbdGHIjMmpSUuVWwYy%"), *(f"%-{letter}" for letter in "dmHIMSjy")}
_COMPUTED = {
    "%e": "lpad(strftime({0}, '%-d'), 2, ' ')",
    "%k": "lpad(strftime({0}, '%-H'), 2, ' ')",
    "%l": "lpad(strftime({0}, '%-I'), 2, ' ')",
    "%P": "lower(strftime({0}, '%p'))",
    "%Q": "CAST(quarter({0}) AS VARCHAR)",
    "%C": "printf('%02d', year({0}) // 100)",
    "%g": "printf('%02d', isoyear({0}) % 100)",
    "%Y": "CAST(year({0}) AS VARCHAR)",
    "%E4Y": "printf('%04d', year({0}))",
    "%E*S": "rtrim(rtrim(strftime({0}, '%S.%f'), '0'), '.')",
    **{f"%E{digits}S": f"rpad(strftime({{0}}, '%S.%f'), {digits + 3}, '0')" for digits in range(1, 10)},
}
_OF_THE_CLOCK = re.compile(r"%-?[HIMSpPkl]|%E[\d*]S")
_READ_AS = {"%e": ["%d"], "%k": ["%H"], "%l": ["%I"], "%P": ["%p"], "%E4Y": ["%Y"], "%Z": ["%Z"]}
_READ_AS |= {"%b": ["%b", "%B"], "%B": ["%B", "%b"], "%a": ["%a", "%A"], "%A": ["%A", "%a"]}
_READ_AS |= {"%z": ["%z", "Z"], "%Ez": ["%z", "Z"], **{f"%E{n}S": ["%S.%f", "%S"] for n in "*123456"}}
_CAST_ELEMENTS = {
    "YYYY": "%Y",
    "YY": "%y",
    "MM": "%m",
    "DDD": "%j",
    "DD": "%d",
    "HH24": "%H",
    "HH12": "%I",
    "HH": "%I",
    "MI": "%M",
    "SS": "%S",
}
_READ_IN_CAST = {"MONTH": "%B", "MON": "%b"} | {
    name: _CAST_ELEMENTS[name] for name in ("YYYY", "MM", "DD", "HH24", "MI", "SS")
}
_PUNCTUATION = " -./,;:"


def _elements(node: exp.Expr, w: Writer) -> list[str]:
    pattern = w.constant(node.args.get("format"))
    if pattern is None:
        w.refuse(node, f"{w.name(node)} with a format that is not a constant")
    is_mangled = "%-d" in pattern or "%S.%f" in pattern or pattern == "None"
    if is_mangled and node.args["format"].is_string and (start := node.meta_get("start")) is not None:
        # sqlglot has turned %e into %-d, %E6S into %S.%f and '' into None. The format is the third token.
        pattern = BigQuery().tokenize(w.context.text[start:])[2].text
    else:
        pattern = pattern.replace("%S.%f", "%E6S")
    pattern = _ELEMENT.sub(lambda found: _SHORTHANDS.get(found[0], found[0]), pattern)
    return [piece for piece in _ELEMENT.split(pattern) if piece]


@rule(exp.TimeToStr)
def format_time(node: exp.TimeToStr, w: Writer) -> str:
    argument = node.this.this  # sqlglot wraps it in a conversion that goes by the function's name.
    kind = w.types.of(argument)
    kind = kind if kind in t.TEMPORAL else w.types.of(node.this)
    elements = _elements(node, w)
    if kind == t.DATE and isinstance(node.this, exp.TsOrDsToDate):
        elements = [f"%{each}" if _OF_THE_CLOCK.fullmatch(each) else each for each in elements]
    return _formatted(cast(w.sql(argument), kind), kind, elements, zone_of(node, w), node, w)


def _formatted(value: str, kind: t.Type, elements: list[str], zone: str | None, node: exp.Expr, w: Writer) -> str:
    def write(instant: str, civil: str) -> str:
        pieces, run = [], ""
        for element in elements:
            if (element in _SHARED and element != "%Y") or not element.startswith("%") or element.startswith("%%"):
                run += "%%" if element == "%" else element
                continue
            pieces += [f"strftime({civil}, {literal(run)})"] if run else []
            pieces.append(_computed(element, instant, civil) or w.refuse(node, f"the format element {element}"))
            run = ""
        pieces += [f"strftime({civil}, {literal(run)})"] if run else []
        return f"({' || '.join(pieces)})" if pieces else f"left(CAST({civil} AS VARCHAR), 0)"

    value = on_a_day(value) if kind == t.TIME else value
    if zone is None:
        return using(lambda x: write(x, to_civil(x, None)), value)
    return using(lambda x, z: using(write, x, to_civil(x, z)), value, zone)


def _computed(element: str, instant: str, civil: str) -> str | None:
    if element in ("%z", "%Ez"):
        return offset_text(instant, civil, ":" if element == "%Ez" else "")
    if element == "%Z":  # UTC, UTC+9 or UTC+0530
        return rf"('UTC' || regexp_replace({offset_text(instant, civil, '')}, '^\+0000$|^([+-])0?(\d+)00$', '\1\2'))"
    if element == "%s":
        return f"CAST(epoch_us(date_trunc('second', CAST({instant} AS TIMESTAMP))) // 1000000 AS VARCHAR)"
    return _COMPUTED[element].format(civil) if element in _COMPUTED else None


@rule(exp.Cast, exp.TryCast)
def cast_with_format(node: exp.Cast, w: Writer) -> str | None:
    if not node.args.get("format"):
        return None
    kind, pattern = w.type(node.this), w.constant(node.args["format"]) or "?"
    elements = [
        _CAST_ELEMENTS.get(each.upper(), each)
        for each in re.findall(r"(?i)YYYY|YY|MM|DDD|DD|HH24|HH12|HH|MI|SS|.", pattern)
    ]
    if kind not in t.TEMPORAL or any(len(each) == 1 and each not in _PUNCTUATION for each in elements):
        w.refuse(node, "CAST with this FORMAT", "Use FORMAT_DATE, FORMAT_TIMESTAMP or FORMAT.")
    return _formatted(w.sql(node.this), kind, elements, None, node, w)


def _elements_of_cast(model: str, kind: t.Type, node: exp.Expr, w: Writer) -> list[str]:
    """A cast takes what its format leaves out from today's date, so the year and the month must be there."""
    pieces = re.findall("|".join([*_READ_IN_CAST, "."]), model.upper())
    is_dated = kind == t.TIME or ("YYYY" in pieces and bool({"MM", "MON", "MONTH"} & {*pieces}))
    if not is_dated or any(each not in _READ_IN_CAST and each not in _PUNCTUATION for each in pieces):
        w.refuse(node, "CAST with this FORMAT", "Use PARSE_DATE or one of its kin.")
    return [_READ_IN_CAST.get(each, each) for each in pieces]


@rule(exp.StrToDate, exp.ParseDatetime, exp.StrToTime, exp.ParseTime)
def parse_time(node: exp.Expr, w: Writer) -> str:
    kind, model = w.types.of(node), node.meta_get(WRITTEN)
    elements = _elements(node, w) if model is None else _elements_of_cast(model, kind, node, w)
    if elements == ["%s"]:
        return cast(f"make_timestamp(CAST({w.sql(node.this)} AS BIGINT) * 1000000)", kind)
    # What the text leaves out is taken from 1970, not from DuckDB's 1900.
    has_year = bool({"%Y", "%y", "%G", "%E4Y"} & set(elements))
    patterns = ["" if has_year else "%Y "]
    for element in elements:
        if element.startswith("%") and element not in _SHARED and element not in _READ_AS:
            w.refuse(node, f"{w.name(node)} with the format element {element}")
        patterns = [pattern + choice for pattern in patterns for choice in _READ_AS.get(element, [element])]
    # With no %p, twelve o'clock is midnight. A leap second is the start of the next minute.
    lacks_half = bool({"%I", "%l"} & set(elements)) and not {"%p", "%P"} & set(elements)
    patterns = [f"{each} %p" for each in patterns] if lacks_half else patterns
    leaping = [each.replace("%S", "60") for each in patterns if "%S" in each and "%f" not in each]
    has_zone = bool({"%z", "%Ez", "%Z"} & set(elements))

    def read(text: str, zone: str) -> str:
        dated = text if has_year else f"'1970 ' || {text}"
        if any(each.endswith("S") and each.startswith("%E") for each in elements):
            dated = rf"regexp_replace({dated}, '(\.\d{{6}})\d+', '\1')"  # DuckDB reads no more decimals.
        dated += " || ' AM'" if lacks_half else ""
        attempts = [f"try_strptime({dated}, {literal(each)})" for each in patterns]
        attempts += (f"try_strptime({dated}, {literal(each)}) + INTERVAL 1 MINUTE" for each in leaping)
        value = f"coalesce({', '.join(attempts)})"
        unread = f"{text} IS NOT NULL AND NOT coalesce(year({value}) > 0 AND {text} NOT ILIKE 'epoch', false)"
        unread += rf" OR regexp_matches({text}, '\b{NO_ZONE}\b')" if "%Z" in elements else ""
        value = w.failing(node, unread, "text that does not fit the format: ", value, shown=text)
        return to_instant(value, zone) if node.args.get("zone") and not has_zone else cast(value, kind)

    text, zone = w.sql(node.this), zone_of(node, w) or "NULL"
    return (
        isolated(lambda *both: f"TRY({read(*both)})", text, zone) if node.args.get("safe") else using(read, text, zone)
    )
