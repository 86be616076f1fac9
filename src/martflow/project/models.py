"""What all settings files share: strict models, durations, and errors that point at the key."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, Any, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ByteSize,
    ConfigDict,
    Field,
    ValidationError,
    WithJsonSchema,
    model_validator,
)
from pydantic_core import ErrorDetails

from martflow.problems import InvalidFileError, Location, Problem, did_you_mean
from martflow.project.dbt_keys import dbt_hint

KeyPath = Sequence[str | int]
Locate = Callable[[KeyPath], Location]

_UNIT_SECONDS = {"d": 86400, "h": 3600, "ms": 0.001, "m": 60, "s": 1}
_DURATION_PART = r"(\d+(?:\.\d+)?) *(d|h|ms|m|s) *"
_EXPECTED = {
    "model_type": "keys with values, such as `key: value`",
    "dict_type": "keys with values, such as `key: value`",
    "tuple_type": "a list, such as [a, b]",
    "string_type": "text",
    "int_type": "a whole number",
    "byte_size": "a size, such as 500GB",
    "byte_size_unit": "a size, such as 500GB",
    "bool_type": "true or false",
}


class Model(BaseModel):
    """A block of settings. A key with no value counts as absent."""

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        coerce_numbers_to_str=True,
        str_strip_whitespace=True,
        use_attribute_docstrings=True,
        defer_build=True,
    )

    @model_validator(mode="before")
    @classmethod
    def _drop_empty_keys(cls, data: Any) -> Any:
        if not isinstance(data, Mapping):
            return {} if data is None else data
        return {key: value for key, value in data.items() if value is not None or key not in cls.model_fields}


M = TypeVar("M", bound=Model)


def validate(model: type[M], data: object, locate: Locate) -> M:
    try:
        return model.model_validate(data)
    except ValidationError as error:
        problems = [Problem(locate(detail["loc"]), _explain(model, detail)) for detail in error.errors()]
        raise InvalidFileError(*sorted(problems)) from None


def _explain(model: type[Model], detail: ErrorDetails) -> str:
    kind, path, value = detail["type"], detail["loc"], detail["input"]
    key = next((part for part in reversed(path) if isinstance(part, str)), "")
    subject = f"{key}: " if key else ""
    if kind in ("extra_forbidden", "invalid_key"):
        known = _keys_at(model, path[:-1])
        hint = dbt_hint(str(path[-1]), known) or did_you_mean(str(path[-1]), known)
        hint = hint or f" The keys here are {', '.join(known)}."
        return f"unknown key {path[-1]!r}.{hint}"
    if kind == "missing":
        return f"the key {key} is required. Add it."
    if kind == "string_pattern_mismatch" and not str(value).strip():
        return f"{subject}it is empty. Fill it in."
    if kind == "value_error":
        return f"{subject}{detail['ctx']['error']}"
    shown = f"{value!r:.60}" if not isinstance(value, list | dict) else f"a {type(value).__name__}"
    if kind == "literal_error":
        expected = detail["ctx"]["expected"]
        hint = did_you_mean(value, re.findall(r"'([^']+)'", expected)) if isinstance(value, str) else ""
        return f"{subject}expected {expected}, not {shown}.{hint}"
    wanted = _EXPECTED.get(kind) or detail["msg"].removeprefix("Input should be ")
    return f"{subject}expected {wanted}, not {shown}."


def _keys_at(model: type[Model], path: KeyPath) -> list[str]:
    """The keys allowed in the block at `path`, read from the model's JSON Schema."""
    root = model.model_json_schema()

    def resolve(schema: dict[str, Any]) -> dict[str, Any]:
        if "$ref" in schema:
            return resolve(root["$defs"][schema["$ref"].rsplit("/", 1)[1]])
        options = [resolve(option) for option in schema.get("anyOf", ())]
        return next((option for option in options if option.get("type") in ("object", "array")), schema)

    schema = resolve(root)
    for part in path:
        inner = schema.get("properties", {}).get(part) or schema.get("items") or schema["additionalProperties"]
        schema = resolve(inner)
    return list(schema["properties"])


def _seconds(value: object) -> float:
    text = str(value).strip().lower()
    if text == "0":
        return 0
    if not re.fullmatch(f"(?:{_DURATION_PART})+", text):
        raise ValueError(f"{value!r:.60} is not a duration. Give it a unit, as in 30s, 5m, 6h or 1h30m.")
    seconds = sum(float(number) * _UNIT_SECONDS[unit] for number, unit in re.findall(_DURATION_PART, text))
    if seconds > 30 * _UNIT_SECONDS["d"]:
        raise ValueError(f"{value} is longer than the limit of 30d.")
    return seconds


def format_duration(seconds: float) -> str:
    if seconds < 10:
        return f"{round(seconds, 1):g}s"
    minutes, rest = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    parts = ((hours, "h"), (minutes, "m"), (0 if hours else rest, "s"))
    return "".join(f"{amount}{unit}" for amount, unit in parts if amount)


Seconds = Annotated[float, BeforeValidator(_seconds)]
DURATION_SCHEMA = WithJsonSchema({"anyOf": [{"type": "string", "pattern": f"^({_DURATION_PART})+$"}, {"const": 0}]})


def _above_zero(seconds: float) -> float:
    if seconds <= 0:
        raise ValueError("must be longer than 0. Leave the key out for no limit.")
    return seconds


Timeout = Annotated[Seconds, AfterValidator(_above_zero), DURATION_SCHEMA]
Bytes = Annotated[ByteSize, Field(gt=0)]
"""A number of bytes, or a size such as 500GB or 1TiB."""

Words = Annotated[
    tuple[str, ...],
    BeforeValidator(
        lambda value: [word for word in value.split(",") if word.strip()] if isinstance(value, str) else value,
        json_schema_input_type=list[str] | str,
    ),
]
"""A list of names, which may also be typed without its brackets."""
