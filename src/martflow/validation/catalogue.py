"""The arguments of each expectation type, from Great Expectations' own models and the project's types."""

from collections.abc import Mapping
from typing import Any

from great_expectations.expectations import registry

from martflow.project.own_types import COMMON_ARGUMENTS, OwnType
from martflow.validation.arguments import NOT_IN_SQL, known_types

# Accepted, as exported suites carry them, but not worth offering.
_UNLISTED = (
    *("id", "meta", "notes", "result_format", "description", "catch_exceptions", "rendered_content", "severity"),
    *("windows", "batch_id", "metadata", "library_metadata", "condition_parser", "comparison_data_source_name"),
)


def argument_schemas(types: Mapping[str, OwnType]) -> dict[str, dict[str, Any]]:
    built_in = {kind: _arguments_of(kind) for kind in known_types() if kind not in NOT_IN_SQL}
    return built_in | {name: _own_arguments(each) for name, each in sorted(types.items()) if not each.problems}


def _own_arguments(own: OwnType) -> dict[str, Any]:
    described = {
        name: {"description": " ".join(filter(None, [f"{each.type.capitalize()}.", each.description]))}
        for name, each in own.arguments.items()
    }
    return {
        "properties": described | {name: {} for name in COMMON_ARGUMENTS},
        "required": [name for name, each in own.arguments.items() if each.default is None],
        "additionalProperties": False,
    }


def _arguments_of(kind: str) -> dict[str, Any]:
    """Names alone: most values may also be "@run_date" or a parameter, and `martflow validate` checks them."""
    model: Any = registry.get_expectation_impl(kind)
    fields = {name: field for name, field in model.__fields__.items() if name not in _UNLISTED}
    return {
        "properties": {name: {} for name in fields},
        "patternProperties": {"^(batch_id|result_format|catch_exceptions|cond.*|comparison_data.*)$": {}},
        "required": [name for name, field in fields.items() if field.required is True],
        "additionalProperties": False,
    }
