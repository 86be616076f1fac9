"""Moves the unit tests whose fixtures are plain rows."""

import csv
import io
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import date, datetime
from typing import Any

from martflow.importing.drafts import Draft
from martflow.importing.manifest import Fixture, Manifest, Node, UnitTest
from martflow.importing.verdicts import LeftError, Verdict


@dataclass
class Case:
    key: str
    mart: Draft | None = None
    content: dict[str, Any] = field(default_factory=dict)
    verdict: Verdict = field(default_factory=Verdict)


def case_of(key: str, manifest: Manifest, marts: Mapping[str, Draft]) -> Case:
    test = manifest.unit_tests[key]
    try:
        mart = next((marts[each] for each in test.depends_on.nodes[:1] if each in marts), None)
        if mart is None:
            raise LeftError("Its model is left. Move that first.")
        _refuse_overrides(test, mart)
        given = {manifest.label(_input(each, mart.node, manifest)): _rows(each) for each in test.given}
        name = " ".join(test.description.split()) or test.name
        return Case(key, mart, {"name": name, "given": given, "expect": _rows(test.expect)})
    except LeftError as error:
        return Case(key, verdict=Verdict(why_left=str(error)))


def _refuse_overrides(test: UnitTest, mart: Draft) -> None:
    """A mart that finds its table empty does what the model did in a first build."""
    names = [name for each in test.overrides.values() for name in each or () if name != "is_incremental"]
    if names:
        raise LeftError(f"It overrides {names[0]}, which is now written in the SQL. Write it again for that value.")
    if "@run_date" in mart.sql:
        raise LeftError("Its mart now uses @run_date. Write it by hand, with a `run_date`.")


def _input(fixture: Fixture, model: Node, manifest: Manifest) -> Node:
    if fixture.input.strip() == "this":
        return model
    words = re.findall(r"""(?<!=)['"]([^'",]+)['"]""", fixture.input)
    is_a_source = fixture.input.lstrip().startswith("source")
    for parent in manifest.parents_of(model):
        if (
            words == [parent.source_name, parent.name]
            if is_a_source
            else not parent.source_name and words[-1:] == [parent.name]
        ):
            return parent
    raise LeftError(f"Its model does not read {fixture.input} itself. Write it by hand, for the tables that it reads.")


def _rows(fixture: Fixture) -> list[dict[str, Any]]:
    if fixture.format not in ("dict", "csv") or fixture.rows is None:
        raise LeftError("A fixture of it is SQL, or is not in the manifest. Write its rows by hand.")
    rows = list(csv.DictReader(io.StringIO(fixture.rows))) if isinstance(fixture.rows, str) else fixture.rows
    return [{str(name): _value(value, fixture.format == "csv") for name, value in row.items()} for row in rows]


def _value(value: Any, is_cell: bool) -> Any:
    """The manifest holds dates as text. Without quotes, they show their type where no schema does."""
    if not isinstance(value, str):
        return value
    if is_cell and value in ("", "true", "false"):
        return {"true": True, "false": False}.get(value)
    for read in (*((int, float) if is_cell else ()), date.fromisoformat, datetime.fromisoformat):
        with suppress(ValueError):
            if str(typed := read(value)) == value:
                return typed
    return value
