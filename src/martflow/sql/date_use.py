"""Tells a query that picks its rows by @run_date, or by the clock, from one that only writes the date on them."""

from collections.abc import Iterator

from sqlglot import exp

from martflow.problems import Location
from martflow.sql.names import TableName
from martflow.sql.outputs import Outputs, using_keys
from martflow.sql.references import RUN_DATE, AnalysedSql
from martflow.sql.statements import CLOCKS
from martflow.sql.value_sources import WHOLE_ROW, Sources, ValueSources, merged


def compared_with_date(analysed: AnalysedSql) -> dict[TableName, frozenset[str]]:
    """The tables whose rows are picked by something made from @run_date, each with the columns involved.

    A bare name among several tables counts for each that may have it. FOR SYSTEM_TIME and a whole row name no column.
    """
    try:
        return _compared_with_date(analysed)
    except RecursionError:
        return dict.fromkeys(analysed.reads if RUN_DATE in analysed.parameters else (), frozenset())


def _compared_with_date(analysed: AnalysedSql) -> dict[TableName, frozenset[str]]:
    sources, found = ValueSources(analysed), dict[TableName, frozenset[str]]()
    for test in _tests(analysed, sources):
        for table, column in test.columns if test.has_date else ():
            found[table] = found.get(table, frozenset()) | ({column} - {WHOLE_ROW})
    for reference in analysed.references:
        if (version := reference.node.args.get("version")) and sources.of(version).has_date:
            found.setdefault(reference.name, frozenset())
    return found


def clock_filter(analysed: AnalysedSql, path: str, text: str) -> Location | None:
    """The first CURRENT_DATE, or one of its kin, that decides which rows count. `text` is what was analysed."""
    offsets = [each.meta_get("start") or 0 for each in deciding_clocks(analysed)]
    return Location.of_offset(path, text, min(offsets)) if offsets else None


def clocks_in(analysed: AnalysedSql) -> list[exp.Expr]:
    return [each for statement in analysed.script.statements for each in statement.find_all(*CLOCKS)]


def deciding_clocks(analysed: AnalysedSql) -> list[exp.Expr]:
    clocks = clocks_in(analysed)
    try:
        deciding = merged(_tests(analysed, ValueSources(analysed))).clocks if clocks else frozenset()
    except RecursionError:
        return []
    return [each for each in clocks if id(each) in deciding]


def is_labelled(analysed: AnalysedSql, column: str) -> bool:
    """Whether that column of the result is made from @run_date alone, in every branch of a union."""
    try:
        return ValueSources(analysed).of_result(analysed.script.query, column.lower()) == Sources(has_date=True)
    except RecursionError:
        return False


def is_the_date(analysed: AnalysedSql, column: str) -> bool:
    """Whether that column of the result is written as plain @run_date."""
    query = analysed.script.query
    item = Outputs(analysed).named(query, column) if isinstance(query, exp.Select) else None
    value = item.unalias().unnest() if item else None
    return isinstance(value, exp.Parameter) and value.name.lower() == RUN_DATE


def only_filters_by(analysed: AnalysedSql, table: TableName) -> bool:
    """Whether a table decides which rows of other tables count, and no value of the result comes from it."""
    try:
        sources = ValueSources(analysed)
        query, tests = analysed.script.query, list(_tests(analysed, sources))
        while isinstance(query, exp.Except):
            tests.append(sources.of_result(query.expression, WHOLE_ROW))
            query = query.this
        in_result = {name for name, _ in sources.of_result(query, WHOLE_ROW).columns}
        in_tests = {name for name, _ in merged(tests).columns}
    except RecursionError:
        return False
    return table in in_tests and bool(in_result) and table not in in_result


def _tests(analysed: AnalysedSql, sources: ValueSources) -> Iterator[Sources]:
    """What each test that decides whether a row counts is made from."""
    for node in (each for statement in analysed.script.statements for each in statement.walk()):
        for condition in _conditions(node):
            yield from map(sources.of, _single_tests(condition))
        if isinstance(node, exp.Join) and (frame := analysed.scopes.frames.get(id(node))):
            for key in using_keys(node):
                yield sources.of_items(sources.outputs.holders(frame, key), key)


def _conditions(node: exp.Expr) -> list[exp.Expr]:
    if isinstance(node, exp.Where | exp.Having | exp.Qualify | exp.CountIf):
        return [node.this]
    if isinstance(node, exp.Join) and node.args.get("on"):
        return [node.args["on"]]
    if isinstance(node, exp.If) and isinstance(node.find_ancestor(exp.AggFunc, exp.Select), exp.AggFunc):
        return [node.this]  # As in SUM(IF(day = @run_date, amount, 0)).
    if isinstance(node, exp.Order) and node.parent and node.parent.args.get("limit"):
        return list(node.expressions)
    return []


def _single_tests(condition: exp.Expr) -> Iterator[exp.Expr]:
    joining = (exp.And, exp.Or, exp.Not, exp.Paren)
    parts = condition.walk(prune=lambda each: not isinstance(each, joining))
    return (each for each in parts if not isinstance(each, joining))
