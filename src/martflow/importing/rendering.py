"""Renders the Jinja that dbt leaves in a manifest, as in hooks: in a sandbox, with macros and `this` alone."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from types import SimpleNamespace
from typing import Any, NoReturn

from jinja2 import StrictUndefined, Template, nodes
from jinja2.sandbox import SandboxedEnvironment

from martflow.importing.macros import Macros
from martflow.importing.manifest import Macro, Node
from martflow.sql.names import TableName

_JINJA = SandboxedEnvironment(undefined=StrictUndefined, extensions=["jinja2.ext.do", "jinja2.ext.loopcontrols"])
_ABSENT = "martflow_absent"


class RenderingError(Exception):
    pass


class _ReturnError(Exception):
    """Carries the value of dbt's `return()` out of a macro."""


@dataclass(frozen=True)
class _Relation:
    database: str
    schema: str
    identifier: str

    @property
    def name(self) -> str:
        return self.identifier

    table = name

    def __str__(self) -> str:
        return f"`{self.database}`.`{self.schema}`.`{self.identifier}`"


def parse(template: str) -> nodes.Template:
    return _JINJA.parse(template)


def render(template: str, node: Node, macros: Macros) -> str:
    """Raises RenderingError if it needs what only dbt has, such as a variable, the target or the warehouse."""
    if "{" not in template:
        return template
    try:
        return _compiled(template).render(_context(node.table, macros))
    except Exception as error:  # A macro can fail in any way that Python can.
        raise RenderingError(str(error) or type(error).__name__) from None


@lru_cache(256)
def _compiled(template: str) -> Template:
    tree = parse(template)
    # As in dbt, an argument that is not passed is false, and prints as nothing.
    for macro in tree.find_all(nodes.Macro):
        required = len(macro.args) - len(macro.defaults)
        macro.defaults[:0] = [nodes.Name(_ABSENT, "load") for _ in range(required)]
    return _JINJA.from_string(tree)


def _context(table: TableName, macros: Macros) -> dict[str, Any]:
    def returning(value: object) -> NoReturn:
        raise _ReturnError(value)

    def bound(macro: Macro) -> Callable[..., object]:
        def call(*arguments: object, **named: object) -> object:
            try:
                return getattr(_compiled(macro.macro_sql).make_module(context), macro.name)(*arguments, **named)
            except _ReturnError as returned:
                return returned.args[0]

        return call

    context: dict[str, Any] = {}
    for name, rivals in macros.by_name.items():
        context[name] = bound(rivals[0])
    for rivals in macros.by_name.values():
        for macro in rivals:
            if not isinstance(context.get(macro.package_name), dict):
                context[macro.package_name] = {}
            context[macro.package_name][macro.name] = bound(macro)
    context |= {
        "this": _Relation(table.project, table.dataset, table.table),
        "execute": True,
        "return": returning,
        "modules": SimpleNamespace(re=SimpleNamespace(sub=re.sub)),
        _ABSENT: "",
    }
    return context
