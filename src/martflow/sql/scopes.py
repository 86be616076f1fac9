"""What each name in a statement can see, by BigQuery's rules. It needs no schema."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from sqlglot import exp

LEAVES = (exp.Identifier, exp.Literal, exp.TableAlias, exp.DataType, exp.Var)
"""These hold no name of a column or a table."""
_AFTER_SELECT = ("group", "having", "qualify", "order")


class Frame:
    """A FROM clause or a part of one: a table, a subquery, an UNNEST, or a join or a pivot of its `inputs`."""

    def __init__(self, node: exp.Expr, *inputs: "Frame") -> None:
        self.node, self.inputs = node, inputs
        is_join = isinstance(node, exp.Join)
        self.alias = "" if is_join else alias_of(node)
        self._items: tuple[Frame, ...] = inputs[0].items + inputs[1].items if is_join else ()

    @property
    def items(self) -> tuple["Frame", ...]:
        """The parts that can be named, in order. A pivot hides its input."""
        return self._items or (self,)

    def parts(self) -> Iterator["Frame"]:
        """Its items and the joins between them, each join after its inputs."""
        for each in self.inputs if self._items else ():
            yield from each.parts()
        yield self

    def holds(self, other: "Frame") -> bool:
        """Whether the other is this frame or a part of it."""
        return other.items[0] in self.items and other.items[-1] in self.items

    @property
    def is_bare_table(self) -> bool:
        """A stored table that was given no alias."""
        return isinstance(self.node, exp.Table) and bool(self.node.db) and not self.node.alias

    @property
    def is_in_backticks(self) -> bool:
        return bool(self.node.meta_get("quoted_table")) and self.is_bare_table

    def called(self, name: str) -> list["Frame"]:
        name = name.lower()
        return [item for item in self.items if item.alias.lower() == name]


class Scope(NamedTuple):
    outer: "Scope | None" = None
    ctes: Mapping[str, exp.CTE] = {}
    """By name, in lower case."""
    frame: Frame | None = None
    query: exp.Query | None = None
    """The query whose own result is in sight, as in its ORDER BY."""

    def inside(self, frame: Frame | None) -> "Scope":
        return Scope(self, self.ctes, frame)

    def levels(self) -> Iterator["Scope"]:
        """From the inside out."""
        scope: Scope | None = self
        while scope is not None:
            yield scope
            scope = scope.outer

    def called(self, name: str) -> list[Frame]:
        return self.frame.called(name) if self.frame else []

    def cte(self, table: exp.Table) -> exp.CTE | None:
        is_path = table.db and not table.meta_get("quoted_table")
        return None if is_path else self.ctes.get(written_name(table).lower())

    def is_array_path(self, table: exp.Table) -> bool:
        """As `o.items` is in `FROM orders AS o, o.items`."""
        # Inside one pair of backticks a dotted name is a single identifier, so it cannot start with an alias.
        if not table.db or table.meta_get("quoted_table") or isinstance(table.parent, exp.TableArgument):
            return False
        return any(scope.called(table.parts[0].name) for scope in self.levels())


class Scopes:
    """The one walk of a file's scopes. Answers are kept by node, so the tree must not change afterwards."""

    def __init__(self, *roots: exp.Expr) -> None:
        self.tables: list[exp.Table] = []
        """Every name that stands where a table can."""
        self.parameters: list[exp.Parameter] = []
        self.frames: dict[int, Frame] = {}
        """By the id of a FROM clause, or of one of its parts."""
        self._scopes: dict[int, Scope] = {}
        # A loop, since a long chain of ORs or UNIONs is too deep to recurse into.
        self._pending = [(root, Scope()) for root in roots]
        while self._pending:
            self._visit(*self._pending.pop())

    def of(self, node: exp.Column | exp.Table) -> Scope:
        return self._scopes[id(node)]

    def from_clause(self, select: exp.Expr) -> Frame | None:
        return self.frames.get(id(select.args.get("from_")))

    def from_items(self, select: exp.Expr) -> tuple[Frame, ...]:
        return frame.items if (frame := self.from_clause(select)) else ()

    def _visit(self, node: exp.Expr, scope: Scope) -> None:
        if type(node) in LEAVES:
            return
        if isinstance(node, exp.Column):
            self._scopes[id(node)] = scope
            if type(node.this) in LEAVES:
                return
        elif isinstance(node, exp.Query):
            self._query(node, scope)
            return
        elif isinstance(node, exp.Table):
            self._scopes[id(node)] = scope
            self.tables.append(node)
        elif isinstance(node, exp.Parameter):
            self.parameters.append(node)
        self._pending += [(child, scope) for child in node.iter_expressions() if not self._has_own_scope(child)]

    def _has_own_scope(self, node: exp.Expr) -> bool:
        return node.arg_key in ("from_", "joins", "pivots") and id(node) in self.frames

    def _query(self, query: exp.Query, scope: Scope) -> None:
        if clause := query.args.get("with_"):
            ctes = {**scope.ctes, **{cte.alias.lower(): cte for cte in clause.expressions}}
            for cte in clause.expressions:
                self._pending.append((cte.this, scope._replace(ctes=ctes) if clause.recursive else scope))
                scope = scope._replace(ctes={**scope.ctes, cte.alias.lower(): cte})
        frame = None
        if source := query.args.get("from_"):
            frame = self._joined(self._item(source.this, scope, scope.inside(None)), query, scope, scope)
            self.frames[id(source)] = frame
        early, late = scope.inside(frame), Scope(scope, scope.ctes, frame, query)
        for child in query.iter_expressions():
            if child is not clause and not self._has_own_scope(child):
                self._pending.append((child, late if child.arg_key in _AFTER_SELECT else early))

    def _item(self, node: exp.Expr, outer: Scope, beside: Scope) -> Frame:
        """`beside` has the earlier items of the same FROM in sight. A subquery does not see them."""
        if isinstance(node, exp.Subquery) and not node.alias and _is_join(node.this):
            frame = self._item(node.this, outer, beside)
        else:
            frame = self.frames[id(node)] = Frame(node)
            self._pending.append((node, outer if isinstance(node, exp.Subquery) else beside))
        for pivot in node.args.get("pivots") or ():
            self._pending.append((pivot, outer.inside(frame)))
            frame = self.frames[id(pivot)] = Frame(pivot, frame)
        # A parenthesised join hangs on its first table.
        return self._joined(frame, node, outer, beside)

    def _joined(self, frame: Frame, holder: exp.Expr, outer: Scope, beside: Scope) -> Frame:
        for join in holder.args.get("joins") or ():
            frame = self.frames[id(join)] = Frame(join, frame, self._item(join.this, outer, beside.inside(frame)))
            self._pending += [(each, beside.inside(frame)) for each in join.iter_expressions() if each is not join.this]
        return frame


def _is_join(node: exp.Expr) -> bool:
    if isinstance(node, exp.Subquery):
        return bool(node.alias or node.args.get("joins")) or _is_join(node.this)
    return isinstance(node, exp.Table | exp.Unnest)


def names_rows(table: exp.Table) -> bool:
    """False for what sqlglot also calls a table: a table function, a model, a function being defined."""
    if not isinstance(table.this, exp.Identifier | exp.Dot) or not isinstance(table.parts[-1], exp.Identifier):
        return False
    if isinstance(table.parent, exp.Func) and not isinstance(table.parent, exp.Unnest):
        return False  # `MODEL m`; sqlglot wraps `TABLE t` in a TableArgument.
    return not isinstance(table.parent, exp.UserDefinedFunction | exp.Create)


def alias_of(item: exp.Expr) -> str:
    """The name by which the rest of the query refers to a FROM item. Only a table has one without AS."""
    if isinstance(item, exp.Unnest):
        return next(iter(item.alias_column_names), item.alias)
    is_table = isinstance(item, exp.Table) and isinstance(item.this, exp.Identifier | exp.Dot)
    return item.alias or (item.this.name.rpartition(".")[2] if is_table else "")


def written_name(table: exp.Table) -> str:
    return ".".join(part.name for part in table.parts)
