"""Functions that DuckDB lacks, which it calls back for, a row at a time. Stored views use them by these names."""

import base64
import hashlib
import math
import operator
import re
from collections.abc import Callable, Sequence
from decimal import ROUND_HALF_UP, Context, Decimal, localcontext
from fractions import Fraction
from functools import wraps
from typing import Any

import duckdb
import farmhash  # type: ignore[import-untyped]

from martflow.warehouse.duckdb.json_text import json_appended, json_keys, json_pointer, parsed_json, readable_json

_EXACT = Context(prec=120, rounding=ROUND_HALF_UP, Emax=120)
_DECIMAL_OPERATIONS: dict[str, Callable[[Decimal, Decimal], Decimal]] = {
    "value": lambda x, _: x,
    "mul": operator.mul,
    "div": operator.truediv,
    "intdiv": operator.floordiv,
    "mod": operator.mod,
    "pow": lambda x, y: x**y if y else Decimal(1),
    "sqrt": lambda x, _: x.sqrt(),
    "exp": lambda x, _: x.exp(),
    "ln": lambda x, _: x.ln(),
    "log": lambda base, x: x.ln() / base.ln() if base else Decimal("NaN"),
}
_SPELLED_NUMBER = re.compile(r"\s*([+-]?)\s*((?:,*\d[\d,]*\.?\d*|\.\d+)(?:[eE][+-]?\d+)?)\s*([+-]?)\s*", re.ASCII)
_DAY = 86400 * 10**6


def _fingerprint(value: bytes) -> int:
    unsigned: int = farmhash.fingerprint64(value)
    return unsigned - 2**64 * (unsigned >= 2**63)


def _decimal(operation: str, x: str, y: str, decimals: int) -> str | None:
    """None where it is not defined, or has over 82 digits before its point."""
    try:
        with localcontext(_EXACT):
            return f"{_DECIMAL_OPERATIONS[operation](Decimal(x), Decimal(y)).quantize(Decimal(10) ** -decimals):f}"
    except ArithmeticError:
        return None


def _exact_text(value: float) -> str:
    return str(Decimal(value))


def _parsed_number(text: str) -> str | None:
    found = _SPELLED_NUMBER.fullmatch(text)
    return None if not found or (found[1] and found[3]) else found[1] + found[3] + found[2].replace(",", "")


def _mean(values: Sequence[str | None], decimals: int) -> str | None:
    with localcontext(_EXACT):
        numbers = [Decimal(each) for each in values if each is not None]
        return _decimal("div", str(sum(numbers)), str(len(numbers)), decimals)


def _float_sum(values: Sequence[float | None]) -> float | None:
    numbers = [each for each in values if each is not None]
    if math.isinf(total := sum(numbers)) and all(map(math.isfinite, numbers)):
        raise OverflowError("SUM overflows FLOAT64.")
    return total if numbers else None


def _edit_distance(one: str, other: str) -> int:
    row = list(range(len(other) + 1))
    for letter in one:
        above, row = row, [row[0] + 1]
        for at, theirs in enumerate(other):
            row.append(min(above[at + 1] + 1, row[at] + 1, above[at] + (letter != theirs)))
    return row[-1]


def _from_base32(text: str) -> bytes | None:
    try:
        return base64.b32decode(text + "=" * (-len(text) % 8), casefold=True)
    except ValueError:
        return None


def _justified(months: int, days: int, micros: int, moves_hours: bool, moves_days: bool) -> list[int]:
    def carried(high: int, low: int, size: int) -> tuple[int, int]:
        whole = int(Fraction(high * size + low, size))
        return whole, high * size + low - whole * size

    if moves_hours and moves_days:
        months, days = 0, months * 30 + days
    if moves_hours:
        days, micros = carried(days, micros, _DAY)
    if moves_days:
        months, days = carried(months, days, 30)
    return [months, days, micros]


def _iso_interval(months: int, days: int, micros: int) -> str:
    years, hours = int(Fraction(months, 12)), int(Fraction(micros, _DAY // 24))
    minutes = int(Fraction(micros, 60 * 10**6))
    seconds = Decimal(micros - minutes * 60 * 10**6).scaleb(-6).normalize()
    date = {"Y": years, "M": months - 12 * years, "D": days}
    time = {"H": hours, "M": minutes - 60 * hours, "S": seconds and f"{seconds:f}"}
    day, clock = ("".join(f"{count}{unit}" for unit, count in each.items() if count) for each in (date, time))
    return f"P{day}T{clock}" if clock else f"P{day or '0Y'}"


_FUNCTIONS: dict[str, tuple[Callable[..., Any], str]] = {
    "fingerprint": (_fingerprint, "BLOB -> BIGINT"),
    "sha512": (lambda value: hashlib.sha512(value).digest(), "BLOB -> BLOB"),
    "to_base32": (lambda value: base64.b32encode(value).decode(), "BLOB -> VARCHAR"),
    "from_base32": (_from_base32, "VARCHAR -> BLOB"),
    "bytes_as_letters": (lambda value: value.decode("latin-1"), "BLOB -> VARCHAR"),
    "letters_as_bytes": (lambda text: text.encode("latin-1"), "VARCHAR -> BLOB"),
    "upper": (str.upper, "VARCHAR -> VARCHAR"),
    "lower": (str.lower, "VARCHAR -> VARCHAR"),
    "edit_distance": (_edit_distance, "VARCHAR VARCHAR -> BIGINT"),
    "decimal": (_decimal, "VARCHAR VARCHAR VARCHAR BIGINT -> VARCHAR"),
    "exact_text": (_exact_text, "DOUBLE -> VARCHAR"),
    "parsed_number": (_parsed_number, "VARCHAR -> VARCHAR"),
    "mean": (_mean, "VARCHAR[] BIGINT -> VARCHAR"),
    "float_sum": (_float_sum, "DOUBLE[] -> DOUBLE"),
    "justified": (_justified, "BIGINT BIGINT BIGINT BOOLEAN BOOLEAN -> BIGINT[]"),
    "iso_interval": (_iso_interval, "BIGINT BIGINT BIGINT -> VARCHAR"),
    "json_pointer": (json_pointer, "VARCHAR BOOLEAN -> VARCHAR"),
    "readable_json": (readable_json, "VARCHAR VARCHAR -> VARCHAR"),
    "parsed_json": (parsed_json, "VARCHAR BOOLEAN -> VARCHAR"),
    "json_keys": (json_keys, "VARCHAR BIGINT VARCHAR -> VARCHAR[]"),
    "json_appended": (json_appended, "VARCHAR VARCHAR VARCHAR -> VARCHAR"),
}


def _null_for_null(function: Callable[..., Any]) -> Callable[..., Any]:
    """DuckDB does this itself only for a function that never gives NULL."""
    return wraps(function)(lambda *values: None if None in values else function(*values))


# DuckDB does not keep a function alive for the cursors that outlast its connection.
_CALLED = {name: (_null_for_null(function), signature) for name, (function, signature) in _FUNCTIONS.items()}


def add_python_functions(connection: duckdb.DuckDBPyConnection) -> None:
    for name, (function, signature) in _CALLED.items():
        *takes, _, gives = signature.split()
        options: dict[str, Any] = {"parameters": takes, "return_type": gives, "null_handling": "special"}
        connection.create_function(f"martflow_{name}", function, **options)
