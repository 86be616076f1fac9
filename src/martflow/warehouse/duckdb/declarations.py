"""DECLARE, as variables of one DuckDB cursor, and CREATE TEMP FUNCTION, as SQL that each call fills in."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache

from sqlglot import exp

from martflow.sql.types import UNKNOWN, Type, written_type
from martflow.warehouse.duckdb.snippets import cast, placeholder
from martflow.warehouse.duckdb.syntax import identifier, literal
from martflow.warehouse.duckdb.traits import Traits, own_traits
from martflow.warehouse.duckdb.writer import Context, Value, Writer


class Declarations:
    def __init__(self, context: Context, statements: Sequence[exp.Expr]) -> None:
        self._context = context
        self.variables: dict[str, Value] = {}
        self.setup: list[str] = []
        for statement in statements:
            if isinstance(statement, exp.Declare):
                for item in statement.expressions:
                    self._declare(item)
            else:
                context.functions[statement.this.this.name.lower()] = self._function(statement)
                context.traits[statement.this.this.name.lower()] = self._traits(statement.expression)

    def _traits(self, body: exp.Expr | None) -> Traits:
        traits = Traits.NONE
        for node in body.dfs() if body else ():
            traits |= Traits.QUERIES if isinstance(node, exp.Query) else own_traits(node, self._context.traits)
        return traits

    def _declare(self, item: exp.Expr) -> None:
        default = item.args.get("default") or exp.Null()
        value = _written(self._context, default, item.args.get("kind"), self.variables)
        for name in (variable.name.lower() for variable in item.this):
            self.setup.append(f"SET VARIABLE {identifier(name)} = {value.sql}")
            self.variables[name] = replace(value, sql=f"getvariable({literal(name)})")

    def _function(self, statement: exp.Expr) -> Callable[[Sequence[Type]], Value]:
        name, parameters = statement.this.this.name, statement.this.expressions
        returns = statement.find(exp.ReturnsProperty)
        context = replace(self._context, functions=dict(self._context.functions))  # Only earlier ones: no recursion.
        declared = [written_type(each.args.get("kind")) for each in parameters]

        @cache
        def written(types: tuple[Type, ...]) -> Value:
            """Once for each list of types that ANY TYPE stands for, since the rules depend on them."""
            arguments = {
                each.name.lower(): Value(cast(placeholder(number), fixed), kind)
                for number, (each, fixed, kind) in enumerate(zip(parameters, declared, types, strict=True))
            }
            body = _written(context, statement.expression, returns.this if returns else None, arguments)
            return Value(body.sql, body.type, takes=types)

        def define(given: Sequence[Type]) -> Value:
            writer = Writer(context, statement.this, {})
            if language := statement.find(exp.LanguageProperty):
                written_in = "JavaScript" if language.name.lower() == "js" else language.name
                advice = "Write it in SQL, or build this mart on BigQuery."
                writer.refuse(statement.this, f"{name}, which is written in {written_in}", advice)
            if len(given) != len(parameters):
                writer.refuse(statement.this, f"{name} with {len(given)} arguments", f"It takes {len(parameters)}.")
            return written(tuple(new if old == UNKNOWN else old for old, new in zip(declared, given, strict=True)))

        return define


def _written(context: Context, value: exp.Expr, kind: exp.Expr | None, names: Mapping[str, Value]) -> Value:
    tree = value.copy()
    if kind and written_type(kind) != UNKNOWN:
        tree = exp.Cast(this=tree, to=kind.copy())
    writer = Writer(context, exp.Paren(this=tree), names)
    return Value(writer.write(), writer.types.of(tree).settled(), value.name if value.is_string else None)
