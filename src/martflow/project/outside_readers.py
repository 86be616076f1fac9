"""The key `used_by`: the dashboards and other readers of a mart that no file in the project shows."""

from typing import Annotated
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator

from martflow.project.models import Model


def _one_line(text: str) -> str:
    if not text.split():
        raise ValueError("it is empty. Fill it in.")
    return " ".join(text.split())


def _web_address(text: str) -> str:
    """It becomes a link, where another scheme could run a script."""
    parts = urlsplit(text)
    if parts.scheme not in ("http", "https") or not parts.hostname or not text.isprintable():
        raise ValueError(f"{text!r:.100} is not a web address. Start it with https:// or http://.")
    return text.replace(" ", "%20")


class OutsideReader(Model):
    name: Annotated[str, AfterValidator(_one_line)]
    """What people call it, such as Weekly trading."""
    url: Annotated[str, AfterValidator(_web_address)] | None = None
    """Where it is. It starts with https:// or http://."""
    owner: Annotated[str, AfterValidator(_one_line)] | None = None
    """Who to tell when the mart fails or changes."""

    def __str__(self) -> str:
        return f"{self.name} ({self.owner})" if self.owner else self.name


def _as_list(value: object) -> object:
    return [value] if isinstance(value, str | dict) else value


def _as_reader(value: object) -> object:
    return {"name": value} if isinstance(value, str) else value


_Reader = Annotated[OutsideReader, BeforeValidator(_as_reader, json_schema_input_type=OutsideReader | str)]
UsedBy = Annotated[
    tuple[_Reader, ...], BeforeValidator(_as_list, json_schema_input_type=list[_Reader] | OutsideReader | str)
]
"""A name alone may stand for an entry, and one entry for the list."""
