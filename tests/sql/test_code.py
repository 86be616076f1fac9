"""Which edits leave a query's code the same."""

import pytest

from martflow.sql.edits import code_of, folded_code_of


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT TO_JSON_STRING(STRUCT(1 AS {}))",
        "SELECT 1 {}, 2",
        "SELECT {} FROM d.t",
        "SELECT SUM(n) {} FROM d.t",
        "SELECT STRUCT<{} STRING>('x')",
        "SELECT CAST(x AS STRUCT<a INT64, {} ARRAY<INT64>>)",
        "SELECT CAST(TO_JSON_STRING((SELECT AS STRUCT 1 AS {})) AS STRING)",
        "SELECT * FROM d.t UNPIVOT (v FOR k IN ({}, b))",
        "SELECT j.{} FROM d.t",
        "SELECT * FROM d.by-{}",
        "CREATE TEMP FUNCTION {}(x INT64) AS (x); SELECT 1",
    ],
)
@pytest.mark.parametrize(
    "name", ["Date", "Time", "Offset", "Row", "First", "Filter", "Temp", "Replace", "Returns", "Plain"]
)
def test_the_case_of_a_name_is_part_of_the_code(sql, name):
    assert code_of(sql.format(name)) != code_of(sql.format(name.lower()))


def test_a_reserved_word_is_a_name_in_a_path():
    assert code_of("FROM d.by-Range") != code_of("FROM d.by-range")


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT SUM(n) AS total FROM raw.s WHERE n IS NOT NULL GROUP BY t ORDER BY 1 DESC NULLS LAST LIMIT 1 OFFSET 2",
        "SELECT CAST(a AS DATE), SAFE_CAST(b AS ARRAY<STRUCT<c INT64, d STRING>>), DATE '2025-03-10'",
        "SELECT SUM(n) OVER (PARTITION BY a ROWS BETWEEN 1 PRECEDING AND CURRENT ROW) FROM UNNEST(x) WITH OFFSET",
        "DECLARE d DATE DEFAULT NULL; CREATE TEMP FUNCTION f(x INT64) RETURNS INT64 AS (x); SELECT f(1)",
    ],
)
def test_comments_layout_and_the_case_of_keywords_are_not(sql):
    assert code_of("-- why\n" + sql.lower().replace(" ", "\n  ") + ";") == code_of(sql)


def test_the_code_that_earlier_releases_digested_stays_the_same():
    words = ["SELECT", "SUM", "(", "n", ")", "AS", "DATE", "FROM", "raw", ".", "date", "GROUP BY", "t"]
    assert folded_code_of("select sum(n) as Date from raw.date group  by t;") == words
