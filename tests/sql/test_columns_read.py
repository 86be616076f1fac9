"""Which columns of a table can bear on a query's result."""

import pytest

from martflow.sql.columns_read import columns_read
from martflow.sql.references import analyse


def read(sql, wanted=None):
    """Those of d.t, whose columns are a, b, c and s."""
    found = columns_read(analyse(sql, "m.sql", "p"), wanted)
    columns = next(columns for name, columns in found.items() if name.table == "t")
    return "*" if columns is None else "".join(sorted(columns & set("abcs")))


@pytest.mark.parametrize(
    ("sql", "columns"),
    [
        ("SELECT A FROM d.t WHERE t.b > 0", "ab"),
        ("SELECT COUNT(*) AS n FROM d.t", ""),
        ("SELECT * FROM d.t", "*"),
        ("SELECT TO_JSON_STRING(t) AS j FROM d.t", "*"),
        ("SELECT s.x, t.s.y, s.* FROM d.t", "s"),
        ("SELECT x FROM d.t, t.s AS x", "s"),
        ("WITH x AS (SELECT * FROM d.t) SELECT a, b FROM x", "ab"),
        ("WITH x AS (SELECT a, b + c AS e FROM d.t) SELECT a FROM x", "a"),
        ("WITH x AS (SELECT * REPLACE (b AS a) FROM d.t) SELECT a FROM x", "ab"),
        ("WITH x AS (SELECT DISTINCT * FROM d.t) SELECT a FROM x", "*"),
        ("WITH x AS (SELECT a, b FROM d.t GROUP BY 1, 2) SELECT a FROM x", "ab"),
        ("WITH x AS (SELECT a, b FROM d.t GROUP BY ALL) SELECT a FROM x", "ab"),
        ("WITH x AS (SELECT a, b AS e FROM d.t ORDER BY e LIMIT 1) SELECT a FROM x", "ab"),
        ("WITH x AS (SELECT AS VALUE s FROM d.t) SELECT a FROM x", "s"),
        ("SELECT a FROM (SELECT a, b FROM d.u UNION ALL SELECT c, b FROM d.t)", "c"),
        ("SELECT a FROM (SELECT a, b FROM d.u UNION ALL SELECT * FROM d.t)", "*"),
        ("SELECT a FROM (SELECT a, b FROM d.t EXCEPT DISTINCT SELECT a, b FROM d.u)", "ab"),
        ("SELECT u.* FROM d.u JOIN d.t USING (a)", "a"),
        ("SELECT * FROM d.u WHERE EXISTS (SELECT * FROM d.t WHERE t.a = u.b)", "a"),
        ("SELECT (SELECT MAX(x) FROM d.u WHERE x = t.c) AS m FROM d.t", "c"),
        ("SELECT a FROM d.t PIVOT (SUM(b) FOR c IN (1, 2))", "*"),
        ("SELECT a FROM ML.PREDICT(MODEL d.m, TABLE d.t)", "*"),
        ("CREATE TEMP FUNCTION f(x INT64) AS ((SELECT SUM(a) FROM d.t WHERE b = x)); SELECT f(1) AS n", "ab"),
        ("DECLARE n DEFAULT (SELECT MAX(c) FROM d.t); SELECT n", "c"),
    ],
)
def test_the_columns_that_a_query_reads(sql, columns):
    assert read(sql) == columns


def test_only_the_wanted_columns_of_the_result_count():
    assert read("SELECT *, b AS e FROM d.t WHERE c > 0", frozenset(["A"])) == "ac"
