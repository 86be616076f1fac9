"""Which dates of a parent a mart reads. What cannot be proved must be all earlier dates."""

from math import inf

import pytest

from martflow.sql.column_order import order_use
from martflow.sql.names import TableName
from martflow.sql.references import analyse
from martflow.state.definitions import own_definition
from martflow.state.inputs import Inputs
from tests.planning.stored import PARTITION, node, project_of

PARENT = ("SELECT @run_date AS day, 1 AS id, 1 AS n", PARTITION)
ALL = (-inf, 0)


def span(folder, sql, settings="", origin="p", **others):
    project = project_of(folder, **{"p": PARENT, "m": (sql, PARTITION + settings), **others})
    return next(tuple(feed.span) for feed in Inputs(project).feeds(node("m")) if feed.origin == node(origin))


@pytest.mark.parametrize("mode", ["mode: view", ""])
def test_a_filter_reaches_through_a_view_or_a_table_unless_that_mixes_days(folder, mode):
    reader = "SELECT * FROM marts.between WHERE d = @run_date"
    assert span(folder, reader, between=("SELECT day + 1 AS d, n FROM marts.p", mode)) == (-1, -1)
    assert span(folder, reader, between=("SELECT day AS d, SUM(n) OVER (ORDER BY day) AS n FROM marts.p", mode)) == ALL


def test_settings_take_the_place_of_a_proof(folder):
    assert span(folder, "FROM marts.p", "look_back_days: 3\nlook_ahead_days: 2") == (-3, 2)


def test_a_day_is_counted_as_the_run_date_that_writes_it(folder):
    lagging = ("SELECT @run_date - 1 AS day", PARTITION + "partition_window: [-1, -1]")
    assert span(folder, "FROM marts.p WHERE day = @run_date - 1", p=lagging) == (0, 0)


def test_a_source_is_read_by_the_column_that_its_rule_names(folder):
    query = "FROM raw.s WHERE signed_up = @run_date"
    assert span(folder, query, origin="raw.s") == (0, 0)
    assert span(folder.write({"sql/_sources.yml": "raw.s: {ready: {column: day}}"}), query, origin="raw.s") == ALL


@pytest.mark.parametrize(
    ("sql", "is_snapshot"),
    [
        ("SELECT @run_date AS day, * FROM raw.s WHERE n > 0", True),
        ("DECLARE d DEFAULT @run_date; WITH x AS (SELECT d AS day, n FROM raw.s) SELECT * FROM x", True),
        ("SELECT @run_date AS day, COUNT(*) + (SELECT n FROM marts.m WHERE day = @run_date - 1) AS n FROM raw.s", True),
        ("SELECT @run_date AS day, COUNTIF(seen <= @run_date) AS n FROM raw.s", False),
        ("WITH x AS (SELECT @run_date AS day) SELECT * FROM raw.s JOIN x USING (day)", False),
        ("SELECT @run_date AS day", False),
    ],
)
def test_a_snapshot_only_writes_the_date_on_its_sources_rows(folder, sql, is_snapshot):
    assert Inputs(project_of(folder, m=(sql, PARTITION))).is_snapshot(node("m")) == is_snapshot


@pytest.mark.parametrize(
    ("edit", "settings", "is_same"),
    [
        ("-- why\nselect\n  sum( n ) as total, 'a  b' as t\nfrom raw.date group   by t;", "owner: me\ntags: [x]", True),
        ("SELECT SUM(n) AS total, 'a b' AS t FROM raw.date GROUP BY t", "", False),
        ("SELECT SUM(n) AS total, 'A  b' AS t FROM raw.date GROUP BY t", "", False),
        ("SELECT SUM(n) AS total, 'a  b' AS t FROM raw.DATE GROUP BY t", "", False),
        ("SELECT SUM(n) AS total, 'a  b' AS t FROM raw.date GROUP BY t", "mode: merge\nunique_key: t", False),
    ],
)
def test_comments_and_layout_redefine_nothing(folder, edit, settings, is_same):
    marts = project_of(
        folder, a=("SELECT SUM(n) AS total, 'a  b' AS t FROM raw.date GROUP BY t", ""), b=(edit, settings)
    ).marts
    assert (own_definition(marts[node("a")]) == own_definition(marts[node("b")])) == is_same


@pytest.mark.parametrize(
    ("sql", "by_position", "passed_on"),
    [
        ("SELECT 1 AS a, 2 AS b UNION ALL SELECT * FROM d.t", True, True),
        (
            "WITH x AS (SELECT t.* EXCEPT (c) FROM d.t) SELECT a FROM (SELECT * FROM x EXCEPT DISTINCT SELECT 1, 2)",
            True,
            False,
        ),
        ("SELECT t FROM d.t UNION ALL SELECT STRUCT(1, 2)", True, True),
        ("SELECT * FROM d.t ORDER BY 2 LIMIT 1", True, True),
        ("SELECT * FROM d.u WHERE (a, b) IN (SELECT AS STRUCT * FROM d.t)", True, False),
        ("SELECT 1 AS a, 2 AS b UNION ALL BY NAME SELECT * FROM d.t", False, True),
        ("SELECT a, COUNT(*) FROM (SELECT * FROM d.t) GROUP BY 1 UNION ALL SELECT 1, 2", False, False),
        ("SELECT * FROM d.u WHERE EXISTS (SELECT * FROM d.t)", False, False),
    ],
)
def test_where_the_order_of_columns_matters(sql, by_position, passed_on):
    use, table = order_use(analyse(sql, "m.sql", "p")), TableName("p", "d", "t")
    assert (table in use.by_position, table in use.passed_on) == (by_position, passed_on)
