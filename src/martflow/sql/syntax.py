"""What the syntax alone tells of a query, such as the names of its SELECT list's items. It needs no schema."""

from sqlglot import exp

from martflow.sql.scopes import Scope
from martflow.sql.statements import IS_AGGREGATE


def output_name(item: exp.Expr) -> str:
    """An alias, or the one that BigQuery implies."""
    while isinstance(item, exp.Paren):
        item = item.this
    if isinstance(item, exp.Column) and isinstance(item.this, exp.Dot):
        item = item.this
    if isinstance(item, exp.Dot):
        return item.name if isinstance(item.expression, exp.Identifier) else ""
    return item.alias if isinstance(item, exp.Alias) else item.name if isinstance(item, exp.Column) else ""


def star_of(item: exp.Expr) -> exp.Star | None:
    star = item.this if isinstance(item, exp.Column) else item.expression if isinstance(item, exp.Dot) else item
    return star if isinstance(star, exp.Star) else None


def first_select(query: exp.Expr) -> exp.Expr:
    """The one that names the columns."""
    while isinstance(query, exp.Subquery | exp.SetOperation):
        query = query.this
    return query


def left_operands(node: exp.Expr, kinds: tuple[type[exp.Expr], ...]) -> list[exp.Expr]:
    """For the whole of `a + b + c`: `a`, then `a + b`. Asked in this order, a long chain needs no deep recursion."""
    chain = [] if isinstance(node.parent, kinds) and node.arg_key == "this" else [node]
    while chain and isinstance(chain[-1], kinds):
        chain.append(chain[-1].this)
    return chain[:0:-1]


def selected_as(column: exp.Column, scope: Scope) -> exp.Expr | None:
    """The item of the SELECT list that a name in GROUP BY, HAVING, QUALIFY or ORDER BY means."""
    if not isinstance(scope.query, exp.Select):
        return None
    name = column.parts[0].name.lower()
    is_grouped = isinstance(column.find_ancestor(exp.Group, exp.Select), exp.Group)
    if (is_grouped and not is_grouping_key(column)) or (column.table and scope.called(name)):
        return None
    item = next((item for item in scope.query.expressions if output_name(item).lower() == name), None)
    # In `SELECT ship.due AS ship ... GROUP BY ship.due`, the path does not start at its own alias.
    is_own_value = item and column.table and item.unalias() == column
    return None if item is None or is_own_value or _would_nest(column, item) else item


def _would_nest(column: exp.Column, item: exp.Expr) -> bool:
    """An aggregate sees no alias, and a window function none that stands for another."""
    around = column.parent
    while around and not (is_aggregate(around) or isinstance(around, exp.Window | exp.Select)):
        around = around.parent
    if around and is_aggregate(around):
        call = around.parent if isinstance(around.parent, exp.IgnoreNulls | exp.RespectNulls) else around
        if not (isinstance(call.parent, exp.Window) and call.arg_key == "this"):
            return True
    return not isinstance(around, exp.Select) and item.find(exp.Window) is not None


def is_grouping_key(node: exp.Expr) -> bool:
    parent = node.parent
    while isinstance(parent, exp.Rollup | exp.Cube | exp.GroupingSets | exp.Tuple | exp.Paren):
        parent = parent.parent
    return isinstance(parent, exp.Group)


def grouping_keys(select: exp.Expr) -> list[exp.Expr]:
    group = select.args.get("group")
    return list(filter(is_grouping_key, group.dfs())) if group else []


def is_aggregate(node: exp.Expr) -> bool:
    """Whether it calls an aggregate function, built in or temporary."""
    return isinstance(node, exp.AggFunc) or bool(node.meta_get(IS_AGGREGATE))
