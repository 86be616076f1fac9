"""Tells which branch of is_incremental() dbt compiled. The manifest does not say, so the text has to."""

import re
from collections import defaultdict
from enum import Enum, auto

from jinja2 import TemplateError, nodes

from martflow.importing.macros import Macros
from martflow.importing.manifest import Node
from martflow.importing.rendering import parse
from martflow.sql.placeholders import only_code


class Branch(Enum):
    BOTH = auto()
    """The model has only one."""
    INCREMENTAL = auto()
    FIRST_BUILD = auto()
    UNKNOWN = auto()


def compiled_branch(node: Node, sql: str, macros: Macros) -> Branch:
    if "is_incremental" not in macros.code_of(node):
        return Branch.BOTH
    if (texts := _texts_of(node, macros)) is None:
        return Branch.UNKNOWN
    incremental, first_build = texts.only_in(Branch.INCREMENTAL), texts.only_in(Branch.FIRST_BUILD)
    has_incremental, has_first_build = (
        any(each in _squeezed(sql) for each in side) for side in (incremental, first_build)
    )
    if has_incremental:
        return Branch.UNKNOWN if has_first_build else Branch.INCREMENTAL
    return Branch.FIRST_BUILD if has_first_build or incremental else Branch.UNKNOWN


def differs_only_by(conditions: str, node: Node, macros: Macros) -> bool:
    """Whether a first build is the same query without these conditions, as far as its words show."""
    if (texts := _texts_of(node, macros)) is None:
        return False
    added, otherwise = (_words(texts.all_in(each)) for each in (Branch.INCREMENTAL, Branch.FIRST_BUILD))
    return added <= _words(conditions) and not otherwise


def _texts_of(node: Node, macros: Macros) -> "_Texts | None":
    texts = _Texts(macros, node)
    try:
        texts.walk(parse(node.raw_code), Branch.BOTH)
    except TemplateError:
        return None
    return texts


def _words(sql: str) -> set[str]:
    return set(re.findall(r"\w+", only_code(sql).lower())) - {"where", "having", "qualify", "and", "true"}


def _squeezed(text: str) -> str:
    return "".join(text.split())


class _Texts:
    """The literal pieces of a template and of the macros that it calls, by the branch in which they stand."""

    def __init__(self, macros: Macros, node: Node) -> None:
        self._macros = macros.behind(node)
        self._pieces: dict[Branch, list[str]] = defaultdict(list)
        self._visited: set[tuple[str, Branch]] = set()

    def all_in(self, branch: Branch) -> str:
        return "\n".join(self._pieces[branch])

    def only_in(self, branch: Branch) -> list[str]:
        """Without their spaces."""
        others = "\n".join(_squeezed(piece) for side in Branch if side is not branch for piece in self._pieces[side])
        return [piece for piece in map(_squeezed, self._pieces[branch]) if piece not in others]

    def walk(self, node: nodes.Node, branch: Branch) -> None:
        if isinstance(node, nodes.TemplateData):
            self._pieces[branch].append(node.data)
        elif isinstance(node, nodes.If) and branch is Branch.BOTH:
            when_true, when_false = _branches_of(node.test)
            for child in node.body:
                self.walk(child, when_true)
            for child in (*node.elif_, *node.else_):
                self.walk(child, when_false)
        else:
            if isinstance(node, nodes.Call):
                self._enter(_called(node), branch)
            for child in node.iter_child_nodes():
                self.walk(child, branch)

    def _enter(self, name: str, branch: Branch) -> None:
        if (name, branch) not in self._visited:
            self._visited.add((name, branch))
            for macro in self._macros:
                if macro.name in (name, f"default__{name}", f"bigquery__{name}"):
                    self.walk(parse(macro.macro_sql), branch)


def _called(call: nodes.Node) -> str:
    target = call.node if isinstance(call, nodes.Call) else None
    return target.name if isinstance(target, nodes.Name) else target.attr if isinstance(target, nodes.Getattr) else ""


def _branches_of(test: nodes.Node) -> tuple[Branch, Branch]:
    """In which builds the test is true, and in which it is false."""
    if _called(test) == "is_incremental":
        return Branch.INCREMENTAL, Branch.FIRST_BUILD
    if isinstance(test, nodes.Not):
        when_true, when_false = _branches_of(test.node)
        return when_false, when_true
    if isinstance(test, nodes.And):
        sides = (_branches_of(side)[0] for side in (test.left, test.right))
        return next((side for side in sides if side is not Branch.BOTH), Branch.BOTH), Branch.BOTH
    return Branch.BOTH, Branch.BOTH
