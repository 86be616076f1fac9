"""Mistakes in a user's files, and the words that describe them."""

import difflib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self


def readable(text: str) -> str:
    """Python keeps the bytes of a file name that is not UTF-8 as surrogates, which no warehouse or API takes."""
    return text if text.isascii() else text.encode(errors="backslashreplace").decode().replace("\\udc", "\\x")


@dataclass(frozen=True, order=True)
class Location:
    """A place in a file. The path is relative to the project; lines and columns count from 1."""

    path: str
    line: int = 1
    column: int = 1

    def __post_init__(self) -> None:
        object.__setattr__(self, "path", readable(self.path))

    @classmethod
    def of_offset(cls, path: str, text: str, offset: int) -> "Location":
        return cls(path, text.count("\n", 0, offset) + 1, offset - text.rfind("\n", 0, offset))

    def __str__(self) -> str:
        return f"{self.path}:{self.line}:{self.column}"


@dataclass(frozen=True, order=True)
class Problem:
    location: Location
    message: str

    def __post_init__(self) -> None:
        object.__setattr__(self, "message", readable(self.message))

    def __str__(self) -> str:
        return f"{self.location}: {self.message}"

    def to_json(self) -> dict[str, object]:
        at = self.location
        return {"path": at.path, "line": at.line, "column": at.column, "message": self.message}


class InvalidFileError(Exception):
    """A file cannot be used. Carries everything that is wrong with it."""

    def __init__(self, *problems: Problem) -> None:
        super().__init__("\n".join(map(str, problems)))
        self.problems = problems

    @classmethod
    def at(cls, location: Location, message: str) -> "InvalidFileError":
        return cls(Problem(location, message))


class Quote(NamedTuple):
    """The part of an error that can hold values of the data."""

    text: str
    instead: str | None
    """Other words for it. None for a warehouse's own message, of which only the kind may be told."""
    kept_in: str
    """Where a person can read such a message."""


class WarehouseError(Exception):
    """A warehouse refused or failed, or martflow will not write to it. The message is for the user."""

    may_pass = False
    """The same request may succeed later, as after an outage."""
    is_denial = False
    """The account lacks a permission."""
    quote: Quote | None = None

    def __init__(self, message: str, at: Location | None = None) -> None:
        super().__init__(f"{at}: {message}" if at else message)
        self.message, self.at = message, at

    @classmethod
    def of(cls, first: Problem, *others: Problem) -> Self:
        return cls("\n".join([first.message, *map(str, others)]), first.location)

    def quoting(self, text: str, instead: str | None = None, kept_in: str = "on a terminal") -> Self:
        self.quote = Quote(text, instead, kept_in)
        return self

    def problem(self, otherwise: Location) -> Problem:
        return Problem(self.at or otherwise, self.message)


class CannotStartError(Exception):
    """Nothing can be attempted: a bad call, bad settings, or a warehouse or API out of reach."""

    def __init__(self, message: str, problems: Sequence[Problem] = ()) -> None:
        super().__init__(readable(message))
        self.problems = tuple(problems)


def closest(word: str, candidates: Iterable[str], cutoff: float) -> str | None:
    by_folded = {candidate.casefold(): candidate for candidate in candidates if candidate != word}
    matches = difflib.get_close_matches(word.casefold(), by_folded, n=1, cutoff=cutoff)
    return by_folded[matches[0]] if matches else None


def did_you_mean(word: str, candidates: Iterable[str], cutoff: float = 0.7) -> str:
    """A sentence to append to a message, or nothing when no candidate is close."""
    match = closest(word, candidates, cutoff)
    return f" Did you mean {match}?" if match else ""


def suggestion(name: str, columns: Iterable[str]) -> str:
    """The likeliest of the columns, or else a list of them. A renamed column often keeps the old name as a part."""
    known = list(filter(None, columns))
    longer = [each for each in known if name.lower() in each.lower().split("_")]
    hint = did_you_mean(name, known) or did_you_mean(name, longer, cutoff=0)
    return hint or (f" There are {listed(list(dict.fromkeys(known)), most=8)}." if len(known) > 1 else "")


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def cut(text: str, most: int) -> str:
    return text if len(text) <= most else text[: most - 1] + "…"


def cut_between_words(text: str, most: int) -> str:
    """At the end of a line, or else of a word, unless that would lose half of the room."""
    if len(text) <= most:
        return text
    kept = text[: most - 1]
    if (end := kept.rfind("\n")) < most // 2:
        end = kept.rfind(" ")
    return f"{kept[:end]} …" if end >= most // 2 else cut(text, most)


def listed(names: Sequence[str], most: int = 5) -> str:
    shown = ", ".join(names[:most])
    return shown if len(names) <= most else f"{shown} and {len(names) - most:,} more"
