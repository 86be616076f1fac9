"""Puts expectations and their results into words."""

import json
import math
import re
from collections.abc import Mapping
from datetime import date, time
from decimal import Decimal
from string import Template
from typing import Any

from great_expectations.expectations import registry

from martflow.planning.findings import QUERY_RULES
from martflow.project.suites import Expectation
from martflow.validation.arguments import BOUNDS
from martflow.validation.columns import EXACT

_LONGEST_VALUE = 120
_NAMES = ("column", "column_A", "column_B", "regex", "like_pattern")
_VALUES = (*BOUNDS, "value", "sum_total")


def shown(value: object, whole: bool = False) -> str:
    """A value on one line, with text in quotes so that its spaces and its type can be seen."""
    match value:
        case None:
            text = "NULL"
        case bool() | str():
            text = json.dumps(value, ensure_ascii=False)
        case int() | date() | time():
            text = str(value)
        case float():
            text = "NaN" if math.isnan(value) else repr(value) if whole else f"{value:.12g}"
        case Decimal():
            is_endless = len(value.normalize(EXACT).as_tuple().digits) > 77  # As a mean of 1/3 is.
            text = f"{value:.12g}" if is_endless else f"{value.normalize(EXACT):f}"
        case Mapping():
            text = "{" + ", ".join(f"{key}: {shown(inner)}" for key, inner in value.items()) + "}"
        case list() | tuple() | set():
            text = "[" + ", ".join(map(shown, value)) + "]"
        case _:
            text = str(value)
    return text if whole or len(text) <= _LONGEST_VALUE else text[:_LONGEST_VALUE] + "…"


def sample(row: Mapping[str, object], key_columns: int, only_values: bool) -> str:
    """A failing value or row, and then its key, which is in the last columns."""
    cells = list(row.items())
    values, key = dict(cells[: len(cells) - key_columns]), cells[len(cells) - key_columns :]
    text = shown(next(iter(values.values())) if only_values and len(values) == 1 else values)
    return f"{text} ({', '.join(f'{name}: {shown(value)}' for name, value in key)})" if key else text


def plainly(kind: str, kwargs: Mapping[str, Any]) -> str:
    details = ", ".join(f"{key} {shown(value)}" for key, value in kwargs.items())
    return f"{kind.replace('_', ' ').capitalize()}: {details}."


def in_words(expectation: Expectation, kwargs: Mapping[str, Any], exact: Mapping[str, Any]) -> str:
    """`kwargs` are as Great Expectations takes them, and `exact` those that it would round or retype."""
    queries = [" ".join(sql.split()) for argument, sql in expectation.queries() if argument.endswith("query")]
    if queries:
        rule = QUERY_RULES[0] if len(queries) == 1 else QUERY_RULES[1]
        return expectation.description or f"{rule}: {' versus '.join(sql[:200] for sql in queries)}"
    sentence = _rendered(expectation.type, kwargs, exact) or plainly(expectation.type, {**kwargs, **exact})
    return with_its_context(expectation, sentence)


def with_its_context(expectation: Expectation, sentence: str) -> str:
    if expectation.sql_condition:
        sentence = f"Where {' '.join(expectation.sql_condition.split())}: {sentence}"
    return f"{expectation.description} ({sentence})" if expectation.description else sentence


_TEMPLATES: dict[str, tuple[str, dict[str, Any]] | None] = {}
"""By the form of an expectation. Rendering makes classes, and takes longer with each that has been made."""


def _form(kwargs: Mapping[str, Any], exact: Mapping[str, Any]) -> dict[str, Any]:
    """The arguments, with stand-ins for the names and values that a sentence only repeats."""
    form = dict(kwargs)
    form |= {key: key for key in _NAMES if isinstance(kwargs.get(key), str)}
    form |= {key: 1 for key in _VALUES if key in exact}
    if all(key in exact for key in BOUNDS) and exact["min_value"] != exact["max_value"]:
        form["min_value"] = 0
    if "value_set" in exact:
        form["value_set"] = list(range(len(exact["value_set"])))
    return form


def _template(kind: str, kwargs: Mapping[str, Any]) -> tuple[str, dict[str, Any]] | None:
    """Great Expectations' own sentence, where it has one, and its parameters."""
    try:
        built: Any = registry.get_expectation_impl(kind)(**kwargs)
        built.render()
        rendered = built.rendered_content[0]
        template, parameters = rendered.value.template, rendered.value.params
        if "failed" in rendered.name or not template or "(**" in template:
            return None
        return template, {name: each["value"] for name, each in parameters.items()}
    except Exception:
        return None


def _rendered(kind: str, kwargs: Mapping[str, Any], exact: Mapping[str, Any]) -> str | None:
    form = _form(kwargs, exact)
    if (key := repr((kind, form))) not in _TEMPLATES:
        _TEMPLATES[key] = _template(kind, form)
    if not (found := _TEMPLATES[key]):
        return None
    template, parameters = found
    # It leaves a NULL out of its parameters.
    words = dict.fromkeys(re.findall(r"v__\d+", template), "NULL")
    words |= {name: _as_word(name, value) for name, value in parameters.items()}
    words |= {name: _as_word(name, kwargs[name]) for name in _NAMES if isinstance(kwargs.get(name), str)}
    words |= {name: shown(exact[name]) for name in _VALUES if name in exact}
    words |= {f"v__{index}": shown(value) for index, value in enumerate(exact.get("value_set", ()))}
    sentence = Template(template).safe_substitute(words).strip()
    return (
        sentence
        if kind.startswith("expect_table") or "$column" in template
        else (f"{kwargs['column']}: {sentence}" if "column" in kwargs else sentence)
    )


def _as_word(parameter: str, value: object) -> str:
    if not isinstance(value, str) or parameter.startswith("v__"):
        return shown(value)
    return f'"{value}"' if parameter.startswith(("regex", "like")) else value
