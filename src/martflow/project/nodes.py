"""The kinds of node, and their ids. Only this module knows how an id is spelled."""

import re
from enum import StrEnum

_SUITE, _CHECK = "suite:", "check:"


class Kind(StrEnum):
    SOURCE = "source"
    VALIDATION = "validation"
    MART = "mart"
    FUNCTION = "function"

    @property
    def is_built(self) -> bool:
        """From a file in sql/. The other kinds only let those go ahead."""
        return self in (Kind.MART, Kind.FUNCTION)


def suite_id(table: object) -> str:
    return f"{_SUITE}{table}"


def check_id(name: str) -> str:
    return f"{_CHECK}{name}"


def names_a_validation(typed: str) -> bool:
    """For what a person typed. Elsewhere, the project knows each node's kind."""
    return typed.strip().startswith((_SUITE, _CHECK))


def table_named(typed: str) -> str | None:
    """None for a validation query, which has no table."""
    return None if typed.startswith(_CHECK) else typed.removeprefix(_SUITE)


def label(node: str, default_project: str) -> str:
    """An id as people write it, without the default project. With a date, it must not look like an e-mail address."""
    if "@" in node:
        node = re.sub(r"@(?=\d{4}-\d\d-\d\d$)", " for ", node)
    prefix = _SUITE if node.startswith(_SUITE) else ""
    return prefix + node.removeprefix(prefix).removeprefix(f"{default_project}.")
