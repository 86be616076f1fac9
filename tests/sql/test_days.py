"""A column's day as SQL, against plain Python."""

import random
from datetime import date

import pytest

from martflow.problems import WarehouseError
from martflow.sql.days import SHARD_SUFFIX, day_sql, days_sql
from martflow.sql.fields import Field, find_field
from martflow.sql.names import TableName
from martflow.warehouse.protocol import Query
from martflow.warehouse.stop import Stop
from tests.helpers import on_both
from tests.sql.rows import FIELDS, day_held, random_rows

FIRST, LAST = date(2025, 3, 9), date(2025, 3, 10)
NEW_YORK = "zone:America/New_York"
FORMS = [
    *((column, "") for column in ("day", "ts", "dt", "iso", "stamp")),
    *(("ts", zone) for zone in ("zone:Asia/Tokyo", NEW_YORK)),
    *((column, f"utc {NEW_YORK}") for column in ("day", "ts", "dt", "stamp")),
    *((column, "text:%Y-%m-%d") for column in ("day", "iso", "stamp")),
    *((column, "text:%Y%m%d") for column in ("ymd", "num")),
    ("short", "text:%y%m%d"),
    ("dmy", "text:%d/%m/%Y"),
    ("shard", "text:in_%Y%m%d"),
    ("days", "unix:days"),
    ("secs", "unix:seconds"),
    ("millis", f"unix:millis {NEW_YORK}"),
    ("micros", "unix:micros"),
]


@on_both
def test_each_form_gives_its_days_and_picks_them(bench):
    rows, table = random_rows(random.Random(1), FIRST, 60), TableName(bench.project, bench.dataset, "a")
    cases = [(find_field(FIELDS, column), form, column) for column, form in FORMS]
    cases += [(SHARD_SUFFIX, "text:in_%Y%m%d", "shard"), (SHARD_SUFFIX, "", "iso")]
    ends = [(FIRST, LAST), (None, FIRST), (LAST, None), (None, None)]
    bench.warehouse.append(table, [*FIELDS, Field("run_date", "DATE")], [{**row, "run_date": FIRST} for row in rows])
    for field, form, column in cases:
        tests = ", ".join(
            f"IFNULL({days_sql(field, form, column, *each)}, FALSE) AS t{n}" for n, each in enumerate(ends)
        )
        sql = f"SELECT {day_sql(field, form, column)} AS d, {tests} FROM `{table}` ORDER BY place"
        for row, (day, *picked) in zip(rows, bench.warehouse.query(Query(sql), Stop()).values, strict=True):
            assert day == day_held(row[column], form), sql
            assert picked == [bool(day) and (first or day) <= day <= (last or day) for first, last in ends], sql


@on_both
def test_a_value_that_is_no_date_has_no_day(bench):
    texts = [(f"'{text}'", form) for text in ("", "soon", "20251399") for form in ("", "text:%Y%m%d")]
    numbers = [
        (number, form)
        for number in ("-9000000000000000000", "9000000000000000000")
        for form in ("text:%Y%m%d", "unix:seconds", "unix:days")
    ]
    cases = [(Field("c", "STRING"), *each) for each in texts] + [(Field("c", "INT64"), *each) for each in numbers]
    for field, value, form in cases:
        picked = f"IFNULL({days_sql(field, form, 'c', FIRST, None)}, FALSE)"
        sql = f"SELECT {day_sql(field, form, 'c')} AS d, {picked} AS picked FROM UNNEST([{value}]) AS c"
        assert tuple(bench.warehouse.query(Query(sql), Stop()).values[0]) == (None, False), sql


@pytest.mark.parametrize(
    ("field", "form", "start"),
    [
        (Field("c", "DATE"), "", "c >= DATE '2025-03-09' AND c < DATE '2025-03-11'"),
        (
            Field("c", "TIMESTAMP"),
            NEW_YORK,
            "c >= TIMESTAMP '2025-03-09 05:00:00+00:00' AND c < TIMESTAMP '2025-03-11 04:00:00+00:00'",
        ),
        (Field("c", "INT64"), "text:%Y%m%d", "c >= 20250309 AND c < 20250311"),
        (SHARD_SUFFIX, "text:in_%Y%m%d", "c >= 'in_20250309' AND c < 'in_20250311'"),
    ],
)
def test_a_column_that_can_prune_is_compared_bare(field, form, start):
    assert days_sql(field, form, "c", FIRST, LAST).startswith(start)


@pytest.mark.parametrize(
    ("field", "form"),
    [
        (Field("c", "INT64"), ""),
        (Field("c", "DATE", "REPEATED"), ""),
        (Field("c", "DATE"), "zone:Asia/Tokyo"),
        (Field("c", "TIMESTAMP"), "zone:Nowhere"),
        (Field("c", "DATE"), "text:%Y%m%d"),
        (Field("c", "STRING"), "text:%Y%m"),
        (Field("c", "STRING"), "unix:seconds"),
    ],
)
def test_a_type_that_cannot_hold_the_form_is_refused(field, form):
    with pytest.raises(WarehouseError, match=r"^c\b"):
        day_sql(field, form, "c")
