"""JSON paths, and text that is not quite JSON. BigQuery reads such text only as far as the value that it looks for."""

import json
import re
from collections.abc import Iterator, Sequence
from decimal import Decimal
from typing import Any

_NAME = r"[\w:\s-]+"
_STEP = {
    False: re.compile(rf'\.({_NAME})|\[\s*({_NAME}?)\s*\]|\."((?:\\"|[^"])*)"'),
    True: re.compile(rf"\.({_NAME})|\[\s*({_NAME}?)\s*\]|\[\s*'((?:\\'|[^'])*)'\s*\]"),
}
"""By whether the path is one of JSON_EXTRACT and its kin."""
_TOKEN = re.compile(
    r"""\s*("(?:[^"\\]|\\.)*+"|'(?:[^'\\]|\\.)*+'|-?(?:0|[1-9]\d*+)(?:\.\d+)?+(?:[eE][+-]?\d+)?+(?![.eE])|true|false|null|[][{}:,])""",
    re.ASCII,
)
_NEEDS_QUOTES = re.compile(r'[."]')


def steps_of(path: str, is_legacy: bool) -> list[str] | None:
    """None unless it is a valid path. A step of digits is a key in an object, and a position in an array."""
    path = path.removesuffix(".") if is_legacy else path
    found = list(_STEP[is_legacy].finditer(path))
    if "$" + "".join(each[0] for each in found) != path:
        return None
    return [re.sub(r"\\(['\"])", r"\1", "".join(each.groups(""))) for each in found]


def json_pointer(path: str, is_legacy: bool) -> str | None:
    """DuckDB's own paths tell keys from positions, and its pointers do not."""
    steps = steps_of(path, is_legacy)
    return None if steps is None else "".join("/" + step.replace("~", "~0").replace("/", "~1") for step in steps)


def readable_json(text: str, pointer: str) -> str | None:
    """Valid JSON that holds only the value at the pointer. None if the text goes wrong before that value's end."""
    steps = [step.replace("~1", "/").replace("~0", "~") for step in pointer.split("/")[1:]]
    reader = _Reader(text)
    try:
        found = reader.find(steps)
    except (ValueError, RecursionError):
        return None
    return found and "".join(f"{{{json.dumps(step)}:" for step in steps) + found + "}" * len(steps)


class _Reader:
    """Its methods raise ValueError. It allows single quotes, and a comma before a closing bracket."""

    def __init__(self, text: str) -> None:
        self._text, self._at = text, 0

    def find(self, steps: Sequence[str]) -> str | None:
        for step in steps:
            if (opener := self._take()) not in ("{", "["):
                return None
            for key in self._keys(opener):
                if key == step:
                    break
                self._value()
            else:
                return None
        return self._value()

    def _value(self) -> str:
        token = self._take()
        if token == "[":
            return f"[{','.join(self._value() for _ in self._keys(token))}]"
        if token == "{":
            members = (f"{json.dumps(key, ensure_ascii=False)}:{self._value()}" for key in self._keys(token))
            return f"{{{','.join(members)}}}"
        if token in ("]", "}", ":", ","):
            raise ValueError(token)
        return json.dumps(_string(token), ensure_ascii=False) if token[0] in "'\"" else token

    def _keys(self, opener: str) -> Iterator[str]:
        """The caller reads the value of each."""
        closer, position = "]" if opener == "[" else "}", 0
        while not self._skip(closer):
            key = str(position) if opener == "[" else _string(self._take())
            if opener == "{" and not self._skip(":"):
                raise ValueError(key)
            yield key
            position += 1
            if not self._skip(",") and self._peek()[1] != closer:
                raise ValueError(key)

    def _peek(self) -> re.Match[str]:
        if not (found := _TOKEN.match(self._text, self._at)):
            raise ValueError(self._at)
        return found

    def _take(self) -> str:
        found = self._peek()
        self._at = found.end()
        return found[1]

    def _skip(self, token: str) -> bool:
        return self._peek()[1] == token and bool(self._take())


def _string(token: str) -> str:
    if token[0] not in "'\"":
        raise ValueError(token)
    inside = re.sub(r"""\\.|\"""", lambda found: {"\\'": "'", '"': '\\"'}.get(found[0], found[0]), token[1:-1])
    return str(json.loads(f'"{inside}"', strict=False))


def parsed_json(text: str, rounds: bool) -> str | None:
    """As BigQuery keeps it: with its keys in order, and the first value of each. None if it cannot."""

    def fraction(written: str) -> float:
        if not rounds and Decimal(repr(float(written))) != Decimal(written):
            raise ValueError(written)
        return float(written)

    def whole(written: str) -> int | float:
        return int(written) if -(2**63) <= int(written) < 2**64 else fraction(written)

    try:
        value = json.loads(
            text, parse_float=fraction, parse_int=whole, object_pairs_hook=lambda pairs: dict(pairs[::-1])
        )
        return json.dumps(value, ensure_ascii=False, allow_nan=False, sort_keys=True, separators=(",", ":"))
    except (ValueError, RecursionError):
        return None


def json_keys(document: str, depth: int, mode: str) -> list[str]:
    def keys(value: Any, levels: int, is_in_an_array: bool = False) -> Iterator[str]:
        if isinstance(value, list) and (mode == "lax recursive" or (mode == "lax" and not is_in_an_array)):
            for element in value:
                yield from keys(element, levels, is_in_an_array=True)
        elif isinstance(value, dict) and levels:
            for key, member in value.items():
                name = json.dumps(key, ensure_ascii=False) if _NEEDS_QUOTES.search(key) else key
                yield name
                yield from (f"{name}.{inner}" for inner in keys(member, levels - 1))

    return sorted(set(keys(json.loads(document), depth)))


def json_appended(document: str, pointer: str, elements: str) -> str:
    """The elements, a JSON array, go at the end of the array or in the place of the null that the pointer names."""

    def changed(value: Any, steps: Sequence[str]) -> Any:
        if not steps:
            return [*(value or ()), *json.loads(elements)] if value is None or isinstance(value, list) else value
        key = steps[0].replace("~1", "/").replace("~0", "~")
        if isinstance(value, list):
            return [changed(each, steps[1:]) if str(at) == key else each for at, each in enumerate(value)]
        if isinstance(value, dict) and key in value:
            return value | {key: changed(value[key], steps[1:])}
        return value

    return json.dumps(changed(json.loads(document), pointer.split("/")[1:]), ensure_ascii=False)
