"""A mart on its way to its files."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

from martflow.importing.manifest import Node
from martflow.importing.verdicts import LeftError, Verdict
from martflow.modes.registry import DEFAULT, MODES
from martflow.problems import InvalidFileError
from martflow.sql.references import AnalysedSql, analyse

_analyse = lru_cache(4)(analyse)
"""Several steps ask about the same text, and none changes the tree."""


@dataclass
class Draft:
    node: Node
    project: str
    """That of the two-part names in its SQL."""
    sql: str = ""
    seed: bytes | None = None
    settings: dict[str, Any] = field(default_factory=dict)
    verdict: Verdict = field(default_factory=Verdict)

    @property
    def is_written(self) -> bool:
        return not self.verdict.why_left

    @property
    def is_incremental(self) -> bool:
        return MODES[self.settings.get("mode", DEFAULT)].is_incremental

    def analysed(self) -> AnalysedSql:
        try:
            return _analyse(self.sql, self.node.name, self.project)
        except InvalidFileError as error:
            why = error.problems[0].message
            raise LeftError(f"martflow has to edit its query, and cannot read it: {why} Move it by hand.") from None


def column_named(text: object) -> str | None:
    """None for what dbt also takes in place of a column: an expression, or a field of a struct."""
    found = re.fullmatch(r"\s*(`?)([A-Za-z_]\w*)\1\s*", text, re.ASCII) if isinstance(text, str) else None
    return found[2] if found else None


def columns_named(texts: Sequence[str], setting: str) -> list[str]:
    """Raises LeftError unless each is a plain column."""
    names = [column_named(text) for text in texts]
    if None in names:
        raise LeftError(f"Its {setting} is an expression. Select that as a column, and name the column there.")
    return [name for name in names if name]
