"""Asks the resolver about every name in a file, which finds the mistakes, and how far a change reaches."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace

from sqlglot import exp

from martflow.problems import Location, Problem, counted
from martflow.sql import signatures
from martflow.sql.declarations import ScriptResolver
from martflow.sql.meanings import field_of, follow, meanings, why_missing
from martflow.sql.names import TableName
from martflow.sql.references import AnalysedSql
from martflow.sql.resolver import remembered
from martflow.sql.scopes import LEAVES, Frame
from martflow.sql.types import BOOL, UNKNOWN, Reach, Type, unknown, written_type

ShapeOf = Callable[[TableName], Type]
"""Gives the shape of a table: the struct of its columns."""

# Bare words that functions take as arguments, and that sqlglot sometimes reads as columns.
_KEYWORDS = {
    *("microsecond", "millisecond", "second", "minute", "hour", "day", "week", "isoweek", "month", "quarter"),
    *("year", "isoyear", "dayofweek", "dayofyear", "nfc", "nfkc", "nfd", "nfkd"),
    *("sunday", "monday", "tuesday", "wednesday", "thursday", "friday", "saturday"),
}
# The arguments whose fields stay apart in the result. Every other argument reaches all of it.
_PASSED_ON: dict[type[exp.Expr], tuple[str, ...]] = {
    **dict.fromkeys((*signatures.CHOOSING, exp.ArrayAgg, exp.Bracket, exp.Cast, exp.TryCast), ("this",)),
    **dict.fromkeys((exp.Struct, exp.Tuple, exp.Array), ("expressions",)),
    **{kind: signatures.MEETING[kind] for kind in (exp.If, exp.Case, exp.Coalesce)},
}
_READ_AS_A_WHOLE = (exp.Column, exp.Dot, exp.Query, exp.Exists, exp.Window, exp.Anonymous, *signatures.CHAINED)
_AROUND_KEYS = (exp.Group, exp.Order, exp.Rollup, exp.Cube, exp.GroupingSets, exp.Paren, exp.Ordered)


@dataclass(frozen=True)
class Traced:
    shape: Type
    problems: tuple[Problem, ...] = ()


def trace(analysed: AnalysedSql, text: str, path: str, default_project: str, shape_of: ShapeOf) -> Traced:
    tracer, script = _Tracer(analysed, default_project, shape_of), analysed.script
    try:
        for statement in script.declarations:
            tracer.declare(statement)
        result = tracer.rows(script.query)
    except RecursionError:
        return Traced(unknown(tracer.doubt))
    # The same mistake is reported once for each line, where it was first met.
    found = (Problem(place_of(node, path, text), message) for node, message in reversed(tracer.mistakes))
    problems = sorted({(each.location.line, each.message): each for each in found}.values())
    if script.first_pipe:
        return Traced(unknown(tracer.doubt), tuple(_beyond_doubt(problems, analysed, shape_of)))
    return Traced(result if result.name == "STRUCT" else unknown(result.total), tuple(problems))


def place_of(node: exp.Expr, path: str, text: str) -> Location:
    """The start of the file for a node such as NULL, whose place sqlglot does not keep."""
    offset = next((each.meta["start"] for each in node.dfs() if "start" in each.meta), 0)
    return Location.of_offset(path, text, offset)


def _beyond_doubt(problems: list[Problem], analysed: AnalysedSql, shape_of: ShapeOf) -> list[Problem]:
    """sqlglot turns pipes into WITH clauses whose scopes differ, so only a name that exists nowhere is a mistake."""
    known = {name.lower() for table in analysed.reads for name in shape_of(table).names}
    for statement in analysed.script.statements:
        known |= {node.alias.lower() for node in statement.find_all(exp.Alias)}
    missing = ((problem, re.match(r"no column (\w+)", problem.message)) for problem in problems)
    return [problem for problem, found in missing if found and found[1].lower() not in known]


class _Tracer(ScriptResolver):
    """Adds to each type the reach of whatever else decides the value, or chooses the rows."""

    def __init__(self, analysed: AnalysedSql, default_project: str, shape_of: ShapeOf) -> None:
        super().__init__(analysed, shape_of)
        self._labels = {id(each.node): each.name.short(default_project) for each in analysed.references}
        self.doubt = min(Reach.PERHAPS, max((table.total for table in self._tables.values()), default=Reach.NO))

    def _typed(self, value: exp.Expr | None, kind: exp.Expr | None) -> Type:
        found = self.of(value).settled() if value else UNKNOWN
        return written_type(kind).reached(found.total) if kind else found

    def label(self, frame: Frame) -> str:
        return self._labels.get(id(frame.node)) or super().label(frame)

    def value(self, column: exp.Column, path: list[exp.Expr]) -> Type:
        """Where a name has several meanings all count, so that neither an error nor a spared mart rests on a guess."""
        found, fields = list(meanings(column, path, self)), path[1:]
        if len(found) == 1:
            return field_of(found[0], fields, self)
        if not found:
            if not fields and column.name.lower() in _KEYWORDS and _is_option(column):
                return UNKNOWN
            return self.report(path[0], why_missing(column, path, self))
        ends = [end for each in found if isinstance(end := follow(each.type, fields), Type)]
        if not ends:
            return field_of(found[0], fields, self)
        return ends[0] if all(map(ends[0].is_same, ends[1:])) else unknown(*(end.total for end in ends))

    def infer(self, node: exp.Expr) -> Type:
        kind = super().infer(node)
        if isinstance(node, (exp.Column, exp.Literal, exp.Query)):
            return kind
        match node:
            case exp.Dot() if not isinstance(node.expression, exp.Identifier | exp.Star):
                # `dataset.function(x)`, or a chained call such as `(x).upper()`, where sqlglot takes x for a name.
                is_name = all(isinstance(each, exp.Column | exp.Dot | exp.Identifier) for each in node.this.walk())
                return kind.reached(self._reach_of([node.expression]), Reach.NO if is_name else self.doubt)
            case exp.Dot():
                return kind
            case exp.Exists():
                return BOOL.reached(self.rows(node.this).reach)
            case exp.Cast():
                kind = _as_declared(self.of(node.this), kind)
            case exp.Window() if node.args.get("alias") and node.parent_select:
                kind = kind.reached(self._named_windows(node.parent_select))
        passed_on = _PASSED_ON.get(type(node), ())
        return kind.reached(self._reach_of(each for each in node.iter_expressions() if each.arg_key not in passed_on))

    @remembered
    def rows(self, query: exp.Expr) -> Type:
        if clause := query.args.get("with_"):
            for cte in clause.expressions:  # One that nothing reads may have mistakes too.
                self.cte(cte)
        joined = self._from_reach(self.scopes.from_clause(query))
        result = super().rows(query).reached(joined)
        # Order chooses rows under LIMIT, and shows in arrays. Only a table's own rows have none.
        order = self._keys(query.args.get("order"), query)
        result = result.reached(order) if query.parent or query.args.get("limit") else result
        if isinstance(query, exp.SetOperation) and (query.args.get("distinct") or not isinstance(query, exp.Union)):
            return result.reached(self.rows(query.this).total, self.rows(query.expression).total)
        return result.reached(*self._row_choices(query)) if isinstance(query, exp.Select) else result

    def _from_reach(self, frame: Frame | None) -> Reach:
        if not frame:
            return Reach.NO
        reaches = [*map(self._from_reach, frame.inputs), self.star(frame).reach]
        if condition := frame.node.args.get("on") or frame.node.args.get("version"):
            reaches.append(self._reach_of([condition]))
        return max(*reaches, self.doubt if frame.node.args.get("method") else Reach.NO)

    def _row_choices(self, select: exp.Select) -> Iterator[Reach]:
        self._named_windows(select)  # One that nothing uses may have mistakes too.
        yield self._reach_of(map(select.args.get, ("where", "having", "qualify")))
        if select.args.get("distinct"):
            yield self.selected(select).total
        if select.args.get("laterals") or select.args.get("match"):
            yield self.doubt
        yield self._keys(group := select.args.get("group"), select)
        if group and group.args.get("all"):
            yield from (self.columns_of(item, select).total for item in select.expressions if not _aggregates(item))

    def _named_windows(self, select: exp.Select) -> Reach:
        return self._reach_of(each for window in select.args.get("windows") or () for each in window.iter_expressions())

    def _keys(self, clause: exp.Expr | None, query: exp.Expr) -> Reach:
        """The reach of GROUP BY or ORDER BY, in which a number stands for a column of the result."""
        if not clause:
            return Reach.NO
        reach, result = self._reach_of([clause]), self.selected(query)
        around = (*_AROUND_KEYS, exp.Tuple) if isinstance(clause, exp.Group) else _AROUND_KEYS
        for number in clause.walk(prune=lambda node: not isinstance(node, around)):
            if isinstance(number, exp.Literal) and number.is_int:
                if result.is_open or result.name != "STRUCT":
                    reach = max(reach, min(result.total, Reach.PERHAPS) if result.is_open else result.total)
                elif 1 <= int(number.name) <= len(result.parts):
                    reach = max(reach, result.parts[int(number.name) - 1].total)
                else:
                    selects = counted(len(result.parts), "column")
                    self.report(number, f"there is no column {number.name}: the query selects {selects}.")
        return reach

    def _reach_of(self, nodes: Iterable[exp.Expr | None]) -> Reach:
        """Checks the names in some expressions. It loops, since a long chain of ORs is a deep tree."""
        reach, pending = Reach.NO, [node for node in nodes if node][::-1]
        while pending:
            node = pending.pop()
            if isinstance(node, _READ_AS_A_WHOLE):
                reach = max(reach, self.of(node).total)
            elif type(node) not in LEAVES:
                pending += node.iter_expressions(reverse=True)
        return reach


def _as_declared(value: Type, declared: Type) -> Type:
    """A cast keeps the fields of a struct apart."""
    if not declared.parts or value.is_open or (value.name, len(value.parts)) != (declared.name, len(declared.parts)):
        return declared.reached(value.total)
    return replace(declared, parts=tuple(map(_as_declared, value.parts, declared.parts)), reach=value.reach)


def _is_option(column: exp.Column) -> bool:
    """Elsewhere `month` is a column like any other, as in DATE(year, month, 1)."""
    if isinstance(column.parent, exp.Anonymous):
        return column.index != 0
    return isinstance(column.parent, exp.Week | exp.WeekStart) or column.arg_key in ("unit", "form")


def _aggregates(item: exp.Expr) -> bool:
    return any(call.find_ancestor(exp.Window, exp.Select) is item.parent for call in item.find_all(exp.AggFunc))
