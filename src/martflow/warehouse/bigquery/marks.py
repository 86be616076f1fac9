"""What martflow has added to a table, so that it never removes anything else.

Each label, grant, row policy and policy tag leaves a short digest in the table's labels. So it changes with the table,
and outlasts the run record. A grant or a policy is marked before it is added, and unmarked after it is removed.
"""

import base64
import hashlib
from collections.abc import Collection, Mapping
from enum import StrEnum
from typing import Any

from martflow.project.access_settings import OWN_PREFIX

_LABEL = f"{OWN_PREFIX}added_"
_LENGTH, _IN_A_LABEL, _MOST_LABELS = 6, 10, 18


class Kind(StrEnum):
    """In the order of their letters. What does not fit into the labels stays on the table for good."""

    GRANT = "g"
    LABEL = "l"
    ROW_POLICY = "p"
    ROW_POLICY_AS_GIVEN = "q"
    DECLARED_TAG = "t"
    INHERITED_TAG = "u"


def mark(kind: Kind, *parts: object) -> str:
    return kind + base64.b32encode(hashlib.sha256(repr(parts).encode()).digest()).decode().lower()[: _LENGTH - 1]


def is_of_marks(label: str) -> bool:
    return label.startswith(_LABEL)


def marks_of(table: Any, *kinds: Kind) -> set[str]:
    text = "".join(value for key, value in table.labels.items() if is_of_marks(key) and value)
    found = {text[start : start + _LENGTH] for start in range(0, len(text), _LENGTH)}
    return {each for each in found if not kinds or each[0] in kinds}


def as_labels(marks: Collection[str]) -> Mapping[str, str]:
    ordered = sorted(marks)[: _IN_A_LABEL * _MOST_LABELS]
    starts = range(0, len(ordered), _IN_A_LABEL)
    return {f"{_LABEL}{number}": "".join(ordered[start : start + _IN_A_LABEL]) for number, start in enumerate(starts)}


def set_marks(table: Any, marks: Collection[str], *kinds: Kind) -> list[str]:
    """In place of its marks of these kinds. Returns the changed properties."""
    before = {key: value for key, value in table.labels.items() if is_of_marks(key) and value}
    after = as_labels(marks_of(table) - marks_of(table, *kinds) | set(marks))
    if after == before:
        return []
    table.labels = {**table.labels, **dict.fromkeys(before), **after}
    return ["labels"]
