"""What the syntax tells of the columns that a query or an item of FROM gives. All names are in lower case."""

from collections.abc import Mapping, Sequence

from sqlglot import exp

from martflow.sql.fields import Field
from martflow.sql.names import TableName
from martflow.sql.references import AnalysedSql
from martflow.sql.scopes import Frame
from martflow.sql.syntax import first_select, output_name, star_of

Schemas = Mapping[TableName, Sequence[Field]]
OTHERS = "*"
"""In a list of names, it stands for any number of columns that are not known."""


class Outputs:
    def __init__(self, analysed: AnalysedSql, schemas: Schemas | None = None) -> None:
        self.scopes, self.schemas = analysed.scopes, schemas or {}
        self._tables = {id(each.node): each.name for each in analysed.references}
        self._names: dict[int, list[str]] = {}

    def table_of(self, item: Frame) -> TableName | None:
        return self._tables.get(id(item.node))

    def query_of(self, item: Frame) -> exp.Expr | None:
        """That of a CTE, a subquery or `UNNEST(ARRAY(SELECT AS STRUCT …))`, which is an inlined table function."""
        node = item.node
        if isinstance(node, exp.Table):
            cte = self.scopes.of(node).cte(node)
            return cte.this if cte else None
        if isinstance(node, exp.Subquery):
            return node.this if isinstance(node.this, exp.Query) else None
        if isinstance(node, exp.Unnest) and not node.args.get("offset") and isinstance(node.expressions[0], exp.Array):
            inner: exp.Expr | None = next(iter(node.expressions[0].expressions), None)
            return inner if isinstance(inner, exp.Select) and inner.args.get("kind") == "STRUCT" else None
        return None

    def starred(self, select: exp.Expr, item: exp.Expr) -> Sequence[Frame] | None:
        """The items of FROM whose columns a `*` or `t.*` gives. None where it spreads a struct."""
        items = self.scopes.from_items(select)
        if isinstance(item, exp.Star):
            return items
        is_of_a_table = isinstance(item, exp.Column) and not item.db
        return [each for each in items if is_of_a_table and each.alias.lower() == item.text("table").lower()] or None

    def named(self, select: exp.Expr, name: str) -> exp.Expr | None:
        """The item of the SELECT list, or of its REPLACE, that has this name."""
        for item in () if is_value_table(select) else select.expressions:
            star = star_of(item)
            candidates: Sequence[exp.Expr] = (star.args.get("replace") or ()) if star else [item]
            for each in candidates:
                if output_name(each).lower() == name:
                    return each
        return None

    def stars_with(self, select: exp.Expr, name: str) -> list[exp.Expr]:
        """The starred items of the SELECT list that may give this name."""
        stars = [(item, self._of_item(select, item)) for item in select.expressions if star_of(item)]
        sure = [item for item, names in stars if name in names]
        return sure or [item for item, names in stars if OTHERS in names and name not in _left_out(item)]

    def names(self, query: exp.Expr) -> list[str]:
        """In order. A column without a name has an empty one."""
        if id(query) not in self._names:
            self._names[id(query)] = [OTHERS]  # For a CTE that reads itself.
            select = first_select(query)
            if isinstance(select, exp.Select) and not is_value_table(select) and not _adds_names(query):
                self._names[id(query)] = [name for item in select.expressions for name in self._of_item(select, item)]
        return self._names[id(query)]

    def may_have(self, query: exp.Expr, name: str) -> bool:
        return name in self.names(query) or OTHERS in self.names(query)

    def names_in(self, frame: Frame) -> list[str]:
        node = frame.node
        if isinstance(node, exp.Join):
            keys = using_keys(node)
            return [*keys, *(name for each in frame.inputs for name in self.names_in(each) if name not in keys)]
        if query := self.query_of(frame):
            return self.names(query)
        table = self.table_of(frame)
        fields = self.schemas.get(table) if table else None
        return [field.name.lower() for field in fields] if fields else [OTHERS]

    def holders(self, frame: Frame, name: str) -> list[Frame]:
        """The items that a bare name may belong to. Where one is known to have it, a second would be an error."""
        if isinstance(frame.node, exp.Join):
            sure = [each for each in frame.inputs if self.surely_has(each, name)]
            sides = sure if sure and name not in using_keys(frame.node) else frame.inputs
            return [item for side in sides for item in self.holders(side, name)]
        is_pseudo_column = name.startswith("_") and self.table_of(frame)
        return [frame] if is_pseudo_column or self.surely_has(frame, name) or OTHERS in self.names_in(frame) else []

    def surely_has(self, frame: Frame, name: str) -> bool:
        is_element = any(isinstance(each.node, exp.Unnest) and each.alias.lower() == name for each in frame.items)
        return is_element or name in self.names_in(frame)

    def on_the_right(self, operation: exp.Expr, name: str) -> str | None:
        """What the right side of a set operation calls a column. None if that is not known."""
        if operation.args.get("by_name"):
            return name
        left, right = self.names(operation.this), self.names(operation.expression)
        for one, other in ((left, right), (left[::-1], right[::-1])):
            for own, opposite in zip(one, other, strict=False):
                if OTHERS in (own, opposite):
                    break
                if own == name:
                    return opposite if opposite and right.count(opposite) == 1 else None
        return None

    def _of_item(self, select: exp.Expr, item: exp.Expr) -> list[str]:
        if (star := star_of(item)) is None:
            return [output_name(item).lower()]
        frame, starred = self.scopes.from_clause(select), self.starred(select, item)
        if not frame or not starred:
            return [OTHERS]
        left_out = _left_out(item)
        return [name for name in self.names_in(frame if star is item else starred[0]) if name not in left_out]


def using_keys(join: exp.Expr) -> list[str]:
    return [key.name.lower() for key in join.args.get("using") or ()]


def is_value_table(select: exp.Expr) -> bool:
    """The columns of `SELECT AS VALUE` are the fields of its one item."""
    return select.args.get("kind") == "VALUE"


def _left_out(item: exp.Expr) -> set[str]:
    star = star_of(item)
    return {each.name.lower() for each in star.args.get("except_") or ()} if star else set()


def _adds_names(query: exp.Expr) -> bool:
    """`FULL UNION ALL BY NAME` and its kin do not give just the columns of their first query."""
    while isinstance(query, exp.Subquery | exp.SetOperation):
        if query.args.get("by_name") and any(query.args.get(each) for each in ("side", "kind", "on")):
            return True
        query = query.this
    return False
