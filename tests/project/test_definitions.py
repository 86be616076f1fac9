"""What redefines a mart, and where the order of its columns matters."""

import pytest

from martflow.sql.column_order import order_use
from martflow.sql.names import TableName
from martflow.sql.references import analyse
from martflow.state.definitions import own_definition
from tests.planning.stored import node, project_of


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
