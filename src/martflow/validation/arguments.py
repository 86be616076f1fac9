"""Checks a suite's expectations against Great Expectations' own models, which drop or bend many mistakes."""

import difflib
import re
from collections.abc import Collection, Iterator, Mapping
from datetime import date, timedelta
from typing import Any

from great_expectations.exceptions.exceptions import ExpectationNotFoundError
from great_expectations.expectations import registry
from great_expectations.expectations.legacy_row_conditions import condition as condition_grammar
from great_expectations.expectations.row_conditions import PassThroughCondition

from martflow.problems import Problem, did_you_mean
from martflow.project.models import KeyPath
from martflow.project.own_types import COMMON_ARGUMENTS, EXIST_IN, NO_PYTHON, SHIPPED
from martflow.project.suites import QUERY_ARGUMENTS, Entry, Expectation
from martflow.sql.fields import standard_type
from martflow.sql.names import TableName
from martflow.validation.columns import TYPES
from martflow.validation.learning import LEARNABLE
from martflow.validation.vacuous import regex_fault, why_it_cannot_fail

_RUN_DATE = re.compile(r"@run_date(?:\s*([+-])\s*(\d{1,5})(?: days?)?)?")
BOUNDS = ("min_value", "max_value")
BOUNDED_BY_ITS_COLUMN = re.compile("column_(values|min|max|mean|median|sum)_to_be_between")
_LENDS_ITS_MODEL = "expect_column_values_to_not_be_null"
_FILLERS = {"", "expect", "to", "be", "column", "table", "values"}
# What an exported suite may carry that does not bear on the verdict.
_IGNORED = ("batch_id", "catch_exceptions", "result_format", "rendered_content")
# Great Expectations evaluates these in pandas or Spark only.
NOT_IN_SQL = frozenset(
    f"expect_column_values_to_{ending}"
    for ending in (
        *("be_dateutil_parseable", "be_decreasing", "be_increasing"),
        *("be_json_parseable", "match_json_schema", "match_strftime_format"),
    )
)


class ArgumentError(ValueError):
    def __init__(self, keys: KeyPath, message: str) -> None:
        super().__init__(message)
        self.keys = keys


class MissingColumnError(ArgumentError):
    pass


def known_types() -> list[str]:
    """Great Expectations' own. A class that other code in this process has defined is in its registry too."""
    kinds = registry.list_registered_expectation_implementations()
    return sorted(kind for kind in kinds if _is_built_in(kind))


def _is_built_in(kind: str) -> bool:
    try:
        return registry.get_expectation_impl(kind).__module__.startswith("great_expectations.")
    except ExpectationNotFoundError:
        return False


def model_of(entry: Entry) -> Any:
    """A type that is a query borrows a model for the arguments that all types share."""
    return registry.get_expectation_impl(_LENDS_ITS_MODEL if entry.own_type else entry.expectation.type)


def _type_meant(kind: str, known: Collection[str]) -> str | None:
    """All names are much alike, so only the words in which two differ are compared."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", kind).lower().split("_")
    for each in difflib.get_close_matches("_".join(words), known, n=3):
        theirs = each.split("_")
        own, other = ("".join(word for word in a if word not in b) for a, b in ((words, theirs), (theirs, words)))
        if {own, other} <= _FILLERS or difflib.SequenceMatcher(None, own, other).ratio() >= 0.75:
            return each
    return None


def find_problems(entry: Entry) -> list[Problem]:
    try:
        return [Problem(entry.locate(*error.keys), str(error)) for error in _errors(entry)]
    except Exception as error:  # Whatever one suite holds, the other branches must run.
        return [Problem(entry.locate(), f"this expectation cannot be read: {error}")]


def _errors(entry: Entry) -> Iterator[ArgumentError]:
    expectation = entry.expectation
    kind = expectation.type
    if entry.own_type and _is_built_in(kind):
        yield ArgumentError(
            ["type"], f"{kind} is built in, and {entry.own_type.path} defines it too. Rename that file."
        )
        return
    if not (entry.own_type or _is_built_in(kind)):
        meant = _type_meant(kind, [*known_types(), *entry.types])
        hint = f"Did you mean {meant}?" if meant else NO_PYTHON
        yield ArgumentError(["type"], f"unknown expectation type {kind!r}. {hint}")
        return
    if kind in NOT_IN_SQL:
        yield ArgumentError(["type"], f"{kind} cannot run in a warehouse. Write it as an unexpected_rows_expectation.")
        return
    model, kind = model_of(entry), _LENDS_ITS_MODEL if entry.own_type else kind
    # The arguments of a type that is a query were checked as the project was read.
    allowed = set(expectation.kwargs) if entry.own_type else set(model.__fields__) - {"severity", "windows"}
    unknown = [key for key, value in expectation.kwargs.items() if key not in allowed and (value or key != "windows")]
    for key in unknown:
        hint = " Put it beside `type`." if key == "severity" else did_you_mean(key, allowed, cutoff=0.6)
        yield ArgumentError(["kwargs", key], f"{kind} has no argument {key!r}.{hint}")
    if unknown:
        return
    if expectation.history and not (LEARNABLE.fullmatch(kind) and stand_in_bounds(expectation, expectation.kwargs)):
        message = "history needs a …_to_be_between type of one number, such as a row count, with a bound left out."
        yield ArgumentError(["history"], message)
        return
    try:
        given = arguments(entry, date(2000, 1, 1))
        built = model(**given | stand_in_bounds(expectation, given))
    except ArgumentError as error:
        yield error
    except Exception as error:  # Its models raise pydantic's errors, its own and Python's.
        yield from _explain(error)
    else:
        yield from (bent := list(_bent_arguments(expectation, built)))
        if not bent and not expectation.history and (reason := why_it_cannot_fail(kind, built)):
            yield ArgumentError([], f"this expectation cannot fail: {reason}. Tighten it, or remove it.")


def _explain(error: Exception) -> Iterator[ArgumentError]:
    details = error.errors() if hasattr(error, "errors") else [{"loc": ["__root__"], "msg": str(error)}]
    first_for_each = {detail["loc"][0]: detail["msg"] for detail in reversed(details)}
    whole = first_for_each.pop("__root__", None)
    for key, message in first_for_each.items():
        cause = "this argument is required" if message == "field required" else message
        yield ArgumentError(["kwargs", key], f"{key}: {cause}.")
    if whole and not first_for_each:
        yield ArgumentError(["kwargs"], f"{whole.rstrip('.')}.")


def _bent_arguments(expectation: Expectation, built: Any) -> Iterator[ArgumentError]:
    written, keys = expectation.kwargs.get("row_condition"), ["kwargs", "row_condition"]
    advice = "Write it as BigQuery SQL, without condition_parser, as in: status = 'paid' AND amount > 0"
    if isinstance(getattr(built, "row_condition", None), PassThroughCondition):
        named = expectation.kwargs.get("condition_parser")
        cause = "this form is for pandas or Spark" if named else "col(…) needs condition_parser: great_expectations"
        yield ArgumentError(keys, f"row_condition: {cause}. {advice}")
    elif isinstance(written, str) and not expectation.sql_condition and not condition_grammar.matches(written):
        yield ArgumentError(keys, f"row_condition: Great Expectations would read only the start of this. {advice}")
    for key in ("min_value", "max_value", "value", "threshold"):
        if isinstance(getattr(built, key, None), dict):
            yield ArgumentError(["kwargs", key], f"{key}: expected a number or a date.")
    for key in ("regex", "regex_list"):
        patterns = getattr(built, key, None) or []
        for fault in filter(None, map(regex_fault, [patterns] if isinstance(patterns, str) else patterns)):
            yield ArgumentError(["kwargs", key], f"{key}: {fault}")
    for name in [getattr(built, "type_", None), *(getattr(built, "type_list", None) or ())]:
        if name is not None and name not in TYPES:
            hint = did_you_mean(name, TYPES) or f" Use one of {', '.join(TYPES)}."
            key = "type_" if hasattr(built, "type_") else "type_list"
            yield ArgumentError(["kwargs", key], f"{name!r} is not one of BigQuery's types.{hint}")


def stand_in_bounds(expectation: Expectation, given: Mapping[str, Any]) -> dict[str, Any]:
    """For each bound that is learned, a value that Great Expectations' model takes."""
    stand_in = next((given[key] for key in BOUNDS if given.get(key) is not None), 1)
    return {key: stand_in for key in BOUNDS if expectation.history and given.get(key) is None}


def written_arguments(entry: Entry) -> dict[str, Any]:
    """Those that Great Expectations defines."""
    parameters = entry.written_parameters
    return {key: _parameter(key, text, parameters) for key, text in entry.written.items() if _is_passed_on(entry, key)}


def _is_passed_on(entry: Entry, key: str) -> bool:
    if own := entry.own_type:
        return key in COMMON_ARGUMENTS or (key == "column" and own is SHIPPED[EXIST_IN])
    return key not in _IGNORED


def arguments(entry: Entry, run_date: date) -> dict[str, Any]:
    """The arguments as Great Expectations' models take them, with a stand-in for SQL."""
    expectation, kwargs = entry.expectation, dict[str, Any]()
    for key, written in expectation.kwargs.items():
        if _is_passed_on(entry, key) and not (key == "row_condition" and expectation.sql_condition):
            kwargs[key] = with_run_date(_parameter(key, written, entry.suite.suite_parameters or {}), run_date)
            if key in BOUNDS and isinstance(kwargs[key], str) and kwargs[key].startswith("@"):
                raise ArgumentError(["kwargs", key], f'{key}: write a date as "@run_date" or "@run_date - 7".')
    if entry.own_type:
        return kwargs | {"column": "any"}
    if BOUNDED_BY_ITS_COLUMN.search(expectation.type):
        kwargs |= _stand_ins_for_text(model_of(entry), kwargs)
    for key in QUERY_ARGUMENTS:
        if isinstance(expectation.kwargs.get(key), str):
            kwargs[key] = "SELECT 1 FROM {batch}"
        elif key in kwargs:
            raise ArgumentError(["kwargs", key], f"{key}: expected a query.")
    if "comparison_query" in kwargs:
        kwargs["comparison_data_source_name"] = "warehouse"
    if isinstance(kwargs.get("type_"), str):
        kwargs["type_"] = standard_type(kwargs["type_"])
    if isinstance(kwargs.get("type_list"), list):
        kwargs["type_list"] = [standard_type(str(name)) for name in kwargs["type_list"]]
    return kwargs


def _stand_ins_for_text(model: Any, given: Mapping[str, Any]) -> dict[str, Any]:
    """A model calls all text that it cannot read a bad float. Only the column's type tells what is wrong with it."""
    texts = [key for key in BOUNDS if isinstance(given.get(key), str)]
    unread = [key for key in texts if model.__fields__[key].validate(given[key], {}, loc=key)[1]]
    other = next((given[key] for key in BOUNDS if key not in unread and given.get(key) is not None), 1)
    return dict.fromkeys(unread, other)


def other_table(expectation: Expectation, default_project: str) -> TableName | None:
    name = expectation.kwargs.get("other_table_name")
    return TableName.parse(name, default_project) if isinstance(name, str) else None


def _parameter(key: str, value: Any, parameters: Mapping[str, Any]) -> Any:
    if not isinstance(value, dict) or "$PARAMETER" not in value:
        return value
    parameters = {**parameters, "run_date": "@run_date"}
    if (name := str(value["$PARAMETER"])) not in parameters:
        hint = did_you_mean(name, parameters) or " Give it one under suite_parameters."
        raise ArgumentError(["kwargs", key], f"{key}: the parameter {name} has no value.{hint}")
    return parameters[name]


def with_run_date(value: Any, run_date: date) -> Any:
    if isinstance(value, list):
        return [with_run_date(each, run_date) for each in value]
    if isinstance(value, str) and (found := _RUN_DATE.fullmatch(value.strip())):
        return run_date + timedelta(days=int(f"{found[1]}{found[2]}") if found[1] else 0)
    return value
