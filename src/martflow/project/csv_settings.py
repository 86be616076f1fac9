"""The keys that say how a CSV file is read: a seed, or a source's file in data/."""

import io
from typing import Annotated

from pydantic import AfterValidator, Field, StrictBool, StrictInt

from martflow.project.models import Model


def _encoding(name: str) -> str:
    try:
        io.TextIOWrapper(io.BytesIO(), encoding=name)
    except LookupError:
        raise ValueError(f"unknown encoding {name!r}. Use a name such as utf-8, cp932 or utf-16.") from None
    return name


def _delimiter(value: object) -> str:
    if value not in (",", ";", "|", "tab"):
        raise ValueError(f'expected ",", ";", "|" or tab, not {value!r}.')
    return str(value)


class CsvSettings(Model):
    encoding: Annotated[str, AfterValidator(_encoding)] = "utf-8"
    """The encoding of its file of rows, such as cp932."""
    skip_rows: Annotated[StrictInt, Field(ge=0)] = 0
    """How many lines stand above the header of its CSV file, blank ones included."""
    delimiter: Annotated[str, AfterValidator(_delimiter)] | None = None
    """The separator of its CSV file: ",", ";", "|" or tab. By default, the one in the header."""
    decimal_point: StrictBool = False
    """In its CSV file, 1.200 is 1.2. Needed only where the separator is no comma, and no value shows that."""
