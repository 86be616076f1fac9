"""JSON Schemas of the settings files, generated from the models that read them."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from martflow.project.mart_settings import MartSettings
from martflow.project.own_types import SHIPPED, OwnType, TypeFile, load_types
from martflow.project.source_rules import SourceRule
from martflow.project.suites import Suite
from martflow.review.unit_tests.files import UnitTestFile
from martflow.validation.catalogue import argument_schemas

FOLDER = "schemas"
_DRAFT = {"$schema": "https://json-schema.org/draft/2020-12/schema"}


def schemas(types: Mapping[str, OwnType] = SHIPPED) -> dict[str, dict[str, Any]]:
    rule = SourceRule.model_json_schema()
    sources = {"$defs": rule.pop("$defs"), "type": "object", "additionalProperties": rule}
    suite = Suite.model_json_schema()
    entry, by_type = suite["$defs"]["Expectation"], argument_schemas(types)
    entry["properties"]["type"]["enum"] = list(by_type)
    entry["allOf"] = [
        {
            "if": {"properties": {"type": {"const": kind}}, "required": ["type"]},
            "then": {"properties": {"kwargs": kwargs}},
        }
        for kind, kwargs in by_type.items()
    ]
    everything = {
        "mart": MartSettings.model_json_schema(),
        "sources": sources,
        "suite": suite,
        "test": UnitTestFile.model_json_schema(),
        "type": TypeFile.model_json_schema(),
    }
    return {f"{FOLDER}/{name}.json": _DRAFT | schema for name, schema in everything.items()}


def write_schemas(root: Path) -> list[str]:
    (root / FOLDER).mkdir(exist_ok=True)
    generated = schemas(load_types(root))
    for path, schema in generated.items():
        (root / path).write_text(json.dumps(schema, indent=1, ensure_ascii=False) + "\n", encoding="utf-8")
    return list(generated)
