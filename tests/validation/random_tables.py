"""Random rows of every type, and the same as SQL and as YAML."""

import json
import math
import re
from datetime import UTC, date, datetime, timedelta, timezone
from decimal import Decimal

NAN, BIG = math.nan, 2**53
TOKYO = timezone(timedelta(hours=9))
POOLS = {
    "INT64": [0, 1, 2, 7, -3, BIG, BIG + 1, 2**63 - 1],
    "FLOAT64": [0.0, 0.5, 1.0, 2.0, -1.25, 7.0, NAN],
    "NUMERIC": [*map(Decimal, ("0", "0.1", "0.3", "1", "2", "12345678901234567", "12345678901234567.000000001"))],
    "STRING": ["", "7", "007", "1.50", "true", "a", "a_b", "it's {x} :y", "渋谷", "c\\d"],
    "BOOL": [True, False],
    "DATE": [date(2025, 3, day) for day in (8, 9, 10)],
    "TIMESTAMP": [datetime(2025, 3, day, hour, tzinfo=UTC) for day in (8, 9) for hour in (0, 14, 15)],
}
COLUMNS = {
    "count": "INT64",
    "order": "INT64",
    "value": "FLOAT64",
    "missing": "FLOAT64",
    "金額": "NUMERIC",
    "Rows": "NUMERIC",
    "checked": "STRING",
    "t": "STRING",
    "from": "BOOL",
    "date": "DATE",
    "at": "TIMESTAMP",
}
NUMBERS = ("INT64", "FLOAT64", "NUMERIC")


def random_rows(rng):
    pools = {
        name: [*rng.sample(POOLS[kind], min(len(POOLS[kind]), rng.randint(1, 4)))] for name, kind in COLUMNS.items()
    }
    pools = {name: pool + [None] * (rng.random() < 0.6) for name, pool in pools.items()}
    return [
        {"id": index} | {name: rng.choice(pool) for name, pool in pools.items()} for index in range(rng.randint(2, 9))
    ]


def as_query(rows):
    def cell(value, kind):
        text = "NULL" if value is None else json.dumps(str(value), ensure_ascii=False)
        return f"CAST({text} AS {kind})"

    selects = (", ".join(f"{cell(row[name], kind)} AS `{name}`" for name, kind in COLUMNS.items()) for row in rows)
    return " UNION ALL ".join(f"SELECT {index} AS id, {cells}" for index, cells in enumerate(selects))


def as_yaml(value):
    """As a person would type it: with no quotes where YAML needs none."""
    match value:
        case dict():
            return "{" + ", ".join(f"{key}: {as_yaml(each)}" for key, each in value.items()) + "}"
        case list() | tuple():
            return "[" + ", ".join(map(as_yaml, value)) + "]"
        case None:
            return "null"
        case str():
            return value if re.fullmatch(r"[\w.]+", value) else json.dumps(value, ensure_ascii=False)
        case float() if math.isnan(value):
            return ".nan"
        case Decimal():
            return f"{value:f}"
    return str(value).lower() if isinstance(value, bool) else str(value)
