"""Reads the JSON that martflow has stored, which a person or a fault may have damaged since."""

from functools import cache
from typing import Annotated, Any, TypeVar

from pydantic import Field, TypeAdapter, ValidationError

T = TypeVar("T")
Natural = Annotated[int, Field(ge=0, lt=2**53)]
"""A count, a hash or a version. Sums of many still fit into 64 bits."""


@cache
def _adapter(shape: Any) -> TypeAdapter[Any]:
    return TypeAdapter(shape)


def read_json(text: str | None, shape: type[T]) -> T | None:
    """None unless it is JSON of that shape, down to the type of each value."""
    try:
        value: T = _adapter(shape).validate_json(text or "")  # type: ignore[arg-type]
    except ValidationError:
        return None
    return value
