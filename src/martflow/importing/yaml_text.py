"""Writes YAML as a person would: short lists and mappings on one line, and text of several lines as a block."""

import io
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedMap, CommentedSeq
from ruamel.yaml.scalarstring import LiteralScalarString

_SHORT = 100


def yaml_text(data: dict[str, Any]) -> str:
    yaml, text = YAML(), io.StringIO()
    yaml.indent(mapping=2, sequence=4, offset=2)
    yaml.width = 10_000
    yaml.representer.ignore_aliases = lambda _: True
    yaml.dump({key: _styled(value) for key, value in data.items()}, text)
    return text.getvalue()


def _styled(value: Any) -> Any:
    if isinstance(value, str):
        is_a_block = "\n" in value and value.replace("\n", "").isprintable() and not value[0].isspace()
        return LiteralScalarString(value) if is_a_block else value
    if not isinstance(value, dict | list):
        return value
    items = list(value.values()) if isinstance(value, dict) else value
    styled = (
        CommentedMap(zip(value, map(_styled, items), strict=True))
        if isinstance(value, dict)
        else CommentedSeq(map(_styled, items))
    )
    if len(repr(value)) <= _SHORT and all(map(_is_flat, items)) and "description" not in value:
        styled.fa.set_flow_style()
    return styled


def _is_flat(value: Any) -> bool:
    return (
        all(map(_is_flat, value)) if isinstance(value, list) else not isinstance(value, dict) and "\n" not in str(value)
    )
