"""What martflow relies on in sqlglot beyond its public interface. Start here when a new version breaks something.

_retreat, _index: bound the parser's backtracking
_parse_function_call, _curr, _tokens: let a temporary function take a built-in's name, and keep `CAST … FORMAT`
_parse_pipe_syntax_aggregate_group_order_by, _prev, _match_text_seq: sort as `GROUP AND ORDER BY` says
_parse_table_parts: keep the place where a table's name starts
_parse_table, _match_pair, _match, _parse_id_var, UNNEST_OFFSET_ALIAS_TOKENS: read `WITH OFFSET` after an array path
SUPPORTS_IMPLICIT_UNNEST: turn off its guess at array paths, which loses real tables
FUNCTION_PARSERS, FUNCTIONS: read `JSON_OBJECT(key, value)` as two columns
to_json_path: keep a JSON path as it was written
ARRAY_CONSTRUCTORS: read `list[0]` as a subscript
quoted_table, quoted_column: tell a dotted name in one pair of backticks from a path
EXPRESSION_METADATA: find the type that a function returns
"""

import re

import pytest
from sqlglot import exp

from martflow.sql import statements
from martflow.sql.lineage import trace
from martflow.sql.references import analyse
from martflow.sql.statements import UnparsedSqlError, parse_script
from martflow.sql.types import FLOAT64, INT64, struct_of
from tests.helpers import REPOSITORY


def traced(sql):
    return trace(analyse(sql, "m.sql", "p"), sql, "m.sql", "p", lambda _: struct_of([("n", INT64)]))


def tables(sql):
    return [(str(each.name), each.location.column) for each in analyse(sql, "m.sql", "p").references]


def test_retreat_and_index_bound_backtracking():
    with pytest.raises(UnparsedSqlError, match="nested too deeply"):
        parse_script("SELECT " + "DATE(" * 60 + "1" + ")" * 60, "m.sql")


def test_parse_function_call_lets_a_temporary_function_take_a_known_name():
    assert not parse_script("SELECT nvl(1, 2)", "m.sql").query.find(exp.Anonymous)
    assert parse_script("CREATE TEMP FUNCTION nvl(a INT64) AS (a); SELECT nvl(1)", "m.sql").query.find(exp.Anonymous)


def test_the_aggregate_step_of_a_pipe_sorts_by_its_keys_first():
    query = parse_script("FROM d.t |> AGGREGATE SUM(n) AS s DESC GROUP AND ORDER BY a, b DESC", "m.sql").query
    assert query.find(exp.Order).sql("bigquery") == "ORDER BY a, b DESC, s DESC"


def test_tokens_give_the_type_and_the_format_of_a_cast():
    (cast,) = parse_script("SELECT CAST('1' AS TIME FORMAT 'HH24')", "m.sql").query.expressions
    assert isinstance(cast, exp.ParseTime)
    assert cast.meta[statements.WRITTEN] == "HH24"


def test_without_its_own_parser_json_object_keeps_its_columns():
    assert len(traced("SELECT JSON_OBJECT(key, value) AS j FROM d.t").problems) == 2


def test_to_json_path_keeps_a_path_as_it_was_written():
    (value,) = parse_script("SELECT JSON_VALUE('{}', 'a.0')", "m.sql").query.expressions
    assert value.expression.meta[statements.WRITTEN] == "a.0"


def test_parse_table_parts_keeps_where_a_name_starts():
    assert tables("SELECT 1 FROM `q.d`.t") == [("q.d.t", 15)]


@pytest.mark.parametrize(("written", "name"), [("AS k", "k"), ("k", "k"), ("WHERE TRUE", "offset")])
def test_parse_table_reads_an_offset_after_an_array_path(written, name):
    query = analyse(f"SELECT 1 FROM d.t, t.items WITH OFFSET {written}", "m.sql", "p").script.query
    assert query.find(exp.Unnest).args["offset"].name == name


def test_without_implicit_unnest_and_with_quoted_table_no_table_is_lost():
    assert tables("SELECT 1 FROM d.sales, `sales.targets`") == [("p.d.sales", 15), ("p.sales.targets", 24)]


def test_without_array_constructors_only_the_keyword_makes_an_array():
    query = parse_script("SELECT list[0], t.array[0], `array`[0], ARRAY[0], ARRAY<INT64>[0]", "m.sql").query
    assert [isinstance(each, exp.Bracket) for each in query.expressions] == [True, True, True, False, False]


def test_quoted_column_marks_a_column_after_a_name_in_backticks():
    assert traced("SELECT `d.t`.n FROM `d.t`").problems == ()
    assert traced("SELECT d.t.n FROM d.t").problems != ()


def test_expression_metadata_gives_the_type_of_a_function():
    assert traced("SELECT COS(n) AS c FROM d.t").shape.parts == (FLOAT64,)


def test_every_private_name_of_the_parser_is_listed():
    source = (REPOSITORY / "src/martflow/sql/statements.py").read_text()
    used = set(re.findall(r"(?:self|super\(\))\.(_\w+)", source))
    assert "_retreat" in used
    assert used <= set(re.findall(r"\w+", __doc__))


def test_the_compiled_build_is_refused_with_the_remedy(folder, monkeypatch):
    def as_when_compiled(**_):
        raise TypeError("interpreted classes cannot inherit from compiled")

    monkeypatch.setattr(statements, "_Parser", as_when_compiled)
    result = folder.marts(m="SELECT 1 AS n").cli("graph")
    assert (result.code, "Uninstall the package sqlglotc" in result.stderr) == (2, True)
