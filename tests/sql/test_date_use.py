"""What a query does with @run_date and with the clock."""

import pytest

from martflow.sql.date_use import clock_filter, compared_with_date, is_labelled
from martflow.sql.references import analyse


def analysed(sql):
    return analyse(sql, "m.sql", "p")


@pytest.mark.parametrize(
    ("sql", "compared"),
    [
        ("SELECT * FROM d.t WHERE day = @run_date AND n > 0", {"t": {"day"}}),
        ("SELECT * FROM d.t WHERE udf.odd(a, @run_date) OR b = 1", {"t": {"a"}}),
        ("SELECT @run_date AS day, IF(seen = @run_date, 1, 0) AS is_new FROM d.t WHERE n > 0", {}),
        ("SELECT COUNTIF(seen <= @run_date) AS n FROM d.t", {"t": {"seen"}}),
        ("SELECT SUM(IF(seen = @run_date, n, 0)) AS n FROM d.t", {"t": {"seen"}}),
        ("FROM d.t JOIN d.u USING (id) WHERE t.day = @run_date", {"t": {"day"}}),
        ("FROM d.t JOIN d.u USING (id) WHERE day = @run_date", {"t": {"day"}, "u": {"day"}}),
        ("WITH x AS (SELECT @run_date AS day) FROM d.t JOIN x USING (day)", {"t": {"day"}}),
        ("WITH x AS (SELECT seen = @run_date AS is_new FROM d.t) FROM x WHERE is_new", {"t": {"seen"}}),
        ("FROM (SELECT a FROM d.t UNION ALL SELECT b FROM d.u) WHERE a < @run_date", {"t": {"a"}, "u": {"b"}}),
        ("DECLARE d DEFAULT @run_date; FROM d.t WHERE EXISTS (FROM d.u WHERE u.day = d)", {"u": {"day"}}),
        ("CREATE TEMP FUNCTION f(d DATE) AS ((SELECT 1 FROM d.t WHERE day = d)); SELECT f(@run_date)", {"t": {"day"}}),
        ("FROM d.t FOR SYSTEM_TIME AS OF TIMESTAMP(@run_date)", {"t": set()}),
        ("FROM d.t |> EXTEND a + 1 AS b |> WHERE b = @run_date", {"t": {"a"}}),
    ],
)
def test_the_tables_whose_rows_the_date_picks(sql, compared):
    assert {name.table: columns for name, columns in compared_with_date(analysed(sql)).items()} == compared


@pytest.mark.parametrize(
    ("sql", "line"),
    [
        ("SELECT CURRENT_TIMESTAMP() AS loaded FROM d.t WHERE day = @run_date", None),
        ("WITH x AS (SELECT *, CURRENT_DATE AS today FROM d.t) SELECT * FROM x WHERE n > 0", None),
        ("SELECT CURRENT_DATE AS today\nFROM d.t WHERE day = CURRENT_DATE('Asia/Tokyo')", 2),
        ("WITH x AS (SELECT *,\nCURRENT_DATE AS today FROM d.t)\nSELECT * FROM x WHERE day < today", 2),
        ("\nDECLARE now DEFAULT CURRENT_TIMESTAMP;\nFROM d.t JOIN d.u ON u.ts < now", 2),
        ("\nCREATE TEMP FUNCTION now() AS (CURRENT_DATETIME());\nFROM d.t WHERE dt < now()", 2),
        ("CREATE TEMP FUNCTION f(d DATE) AS (d - 1); SELECT f(CURRENT_DATE) FROM d.t WHERE day = f(@run_date)", None),
    ],
)
def test_where_the_clock_decides_which_rows_count(sql, line):
    found = clock_filter(analysed(sql), "m.sql", sql)
    assert (found.line if found else None) == line


@pytest.mark.parametrize(
    ("sql", "expected"),
    [
        ("SELECT @run_date AS Day, * FROM d.t", True),
        ("DECLARE d DEFAULT @run_date; WITH x AS (SELECT d - 1 AS day, n FROM d.t) SELECT * FROM x", True),
        ("WITH x AS (SELECT @run_date AS day) SELECT * FROM x, d.t", True),
        ("SELECT @run_date AS day FROM d.t UNION ALL SELECT DATE_TRUNC(@run_date, MONTH) FROM d.u", True),
        ("WITH x AS (SELECT @run_date AS day FROM d.t) SELECT x.*, u.* FROM x, d.u", True),
        ("SELECT @run_date AS day FROM d.t UNION ALL SELECT day FROM d.u", False),
        ("SELECT @run_date AS day FROM d.t UNION ALL SELECT DATE '2020-01-01'", False),
        ("SELECT day FROM d.t WHERE day = @run_date", False),
        ("SELECT LEAST(@run_date, seen) AS day FROM d.t", False),
        ("SELECT @run_date - COUNT(*) AS day FROM d.t", False),
        ("SELECT CURRENT_DATE AS day", False),
    ],
)
def test_a_column_that_is_made_from_the_date_alone(sql, expected):
    assert is_labelled(analysed(sql), "day") == expected


@pytest.mark.slow
def test_a_query_too_deep_to_follow_is_taken_to_compare_every_table():
    branches = " UNION ALL ".join(["SELECT day, CURRENT_DATE AS today FROM d.t"] * 1500)
    sql = f"SELECT * FROM ({branches}) WHERE day = @run_date"
    deep = analysed(sql)
    assert [name.table for name in compared_with_date(deep)] == ["t"]
    assert clock_filter(deep, "m.sql", sql) is None
    assert not is_labelled(deep, "day")
