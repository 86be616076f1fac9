"""Notes a mart's `used_by` as it is published, so that `check` still knows it once the mart's files are gone."""

from martflow.project.marts import Mart
from martflow.sql.names import TableName
from martflow.warehouse.notes import Notes


def remember_readers(notes: Notes, mart: Mart) -> None:
    if mart.used_by or readers_when_built(notes, mart.name):
        notes.set(_note(mart.name), list(map(str, mart.used_by)))


def readers_when_built(notes: Notes, name: TableName) -> list[str]:
    return notes.get(_note(name), list[str]) or []


def _note(name: TableName) -> str:
    return f"outside readers of {name}"
