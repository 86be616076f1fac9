"""The generic tests that have a counterpart in Great Expectations, where that fails on the very same rows."""

import re
from collections.abc import Callable
from typing import Any, NamedTuple

from martflow.importing.drafts import column_named
from martflow.importing.manifest import Manifest, Node
from martflow.project.own_types import EXIST_IN
from martflow.sql.fields import standard_type


class Counterpart(NamedTuple):
    expectations: list[dict[str, Any]]
    is_by_row: bool = True
    """It holds for a table if it holds for the rows of each run."""
    other: Node | None = None
    """The table that it reads beside its own."""


class _NoCounterpartError(Exception):
    pass


class _Arguments:
    """Each is taken as it is used. Any that is left over may change the test's meaning."""

    def __init__(self, test: Node, others: list[Node], manifest: Manifest) -> None:
        assert test.test_metadata
        self.given = {key: value for key, value in test.test_metadata.kwargs.items() if key != "model"}
        self.others, self.manifest = others, manifest

    def take(self, name: str, default: Any = None) -> Any:
        value = self.given.pop(name, None)
        return default if value is None else value

    def column(self, name: str = "column_name") -> str:
        return str(_required(column_named(self.take(name))))

    def columns(self, name: str) -> list[str]:
        self.take("quote_columns")
        self.take("column_name")
        return [_required(column_named(each)) for each in _required(self.take(name))]

    def values(self, name: str, quote: str) -> list[Any]:
        """dbt writes them into SQL as they are, so a quote or a backslash in one is SQL."""
        values, are_text = _required(self.take(name)), self.take(quote, True)
        plain = r"[^'\\]*" if are_text else r"-?\d+(\.\d+)?|(?i:true|false)"
        _required(
            isinstance(values, list) and all(each is not None and re.fullmatch(plain, str(each)) for each in values)
        )
        return [str(each) if are_text and isinstance(each, bool) else each for each in values]

    def bounds(self, is_strict: bool) -> dict[str, Any]:
        bounds = {name: value for name in ("min_value", "max_value") if (value := self.take(name)) is not None}
        _required(bounds and all(type(value) in (int, float) for value in bounds.values()))
        return bounds | {f"strict_{name[:3]}": True for name in bounds if is_strict}


def _required(value: Any) -> Any:
    if not value:
        raise _NoCounterpartError
    return value


def _one(kind: str, is_by_row: bool = True, **kwargs: Any) -> Counterpart:
    return Counterpart([{"type": f"expect_{kind}", "kwargs": kwargs}], is_by_row)


def _on_a_column(kind: str, is_by_row: bool = True) -> Callable[[_Arguments], Counterpart]:
    return lambda given: _one(kind, is_by_row, column=given.column())


def _between(kind: str, is_by_row: bool = True) -> Callable[[_Arguments], Counterpart]:
    return lambda given: _one(kind, is_by_row, column=given.column(), **given.bounds(given.take("strictly")))


def _in_set(kind: str, name: str, quote: str) -> Callable[[_Arguments], Counterpart]:
    return lambda given: _one(kind, column=given.column(), value_set=given.values(name, quote))


def _relationships(given: _Arguments) -> Counterpart:
    _required(re.fullmatch(r"\s*(ref|source)\([^()]*\)\s*", str(given.take("to"))) and len(given.others) == 1)
    (other,) = given.others
    kwargs = {"column": given.column(), "table": given.manifest.label(other), "other_column": given.column("field")}
    return Counterpart([{"type": EXIST_IN, "kwargs": kwargs}], is_by_row=False, other=other)


def _unique_together(columns: list[str], ignore_row_if: str) -> Counterpart:
    _required(columns[1:])
    return _one("compound_columns_to_be_unique", False, column_list=columns, ignore_row_if=ignore_row_if)


def _expression_is_true(given: _Arguments) -> Counterpart:
    condition = f"{given.take('column_name', '')} {_required(given.take('expression'))}".strip()
    _required(not re.search(r"(?i)\bselect\b|[{}\\#]|--", condition))
    query = f"SELECT * FROM {{batch}} WHERE NOT ({condition})"
    return Counterpart(
        [{"type": "unexpected_rows_expectation", "description": condition, "kwargs": {"unexpected_rows_query": query}}]
    )


def _in_set_and_not_null(given: _Arguments) -> Counterpart:
    """Unlike Great Expectations, dbt_expectations finds NULL in no set."""
    column, values = given.column(), given.values("value_set", "quote_values")
    both = (
        _one("column_values_to_be_in_set", column=column, value_set=values),
        _one("column_values_to_not_be_null", column=column),
    )
    return Counterpart([each for part in both for each in part.expectations])


def _regex(kind: str) -> Callable[[_Arguments], Counterpart]:
    def counterpart(given: _Arguments) -> Counterpart:
        regex, is_raw = str(_required(given.take("regex"))), given.take("is_raw")
        _required("'" not in regex and (is_raw or "\\" not in regex))
        return _one(kind, column=given.column(), regex=regex)

    return counterpart


def _number(given: _Arguments) -> int:
    value = given.take("value")
    _required(type(value) is int)
    return int(value)


def _column_set(is_exact: bool) -> Callable[[_Arguments], Counterpart]:
    return lambda given: _one(
        "table_columns_to_match_set", column_set=given.columns("column_list"), exact_match=is_exact
    )


_DBT_EXPECTATIONS: dict[str, Callable[[_Arguments], Counterpart]] = {
    "column_values_to_not_be_null": _on_a_column("column_values_to_not_be_null"),
    "column_values_to_be_null": _on_a_column("column_values_to_be_null"),
    "column_values_to_be_unique": _on_a_column("column_values_to_be_unique", False),
    "column_values_to_be_in_set": _in_set_and_not_null,
    "column_values_to_not_be_in_set": _in_set("column_values_to_not_be_in_set", "value_set", "quote_values"),
    "column_values_to_be_between": _between("column_values_to_be_between"),
    "column_value_lengths_to_be_between": _between("column_value_lengths_to_be_between"),
    "column_value_lengths_to_equal": lambda it: _one(
        "column_value_lengths_to_equal", column=it.column(), value=_number(it)
    ),
    "column_values_to_match_regex": _regex("column_values_to_match_regex"),
    "column_values_to_not_match_regex": _regex("column_values_to_not_match_regex"),
    "compound_columns_to_be_unique": lambda it: _unique_together(
        it.columns("column_list"), it.take("ignore_row_if", "all_values_are_missing")
    ),
    "table_row_count_to_be_between": lambda it: _one(
        "table_row_count_to_be_between", False, **it.bounds(it.take("strictly"))
    ),
    "table_row_count_to_equal": lambda it: _one("table_row_count_to_equal", False, value=_number(it)),
    "column_to_exist": _on_a_column("column_to_exist"),
    "column_values_to_be_of_type": lambda it: _one(
        "column_values_to_be_of_type", column=it.column(), type_=standard_type(str(_required(it.take("column_type"))))
    ),
    "table_columns_to_match_set": _column_set(is_exact=True),
    "table_columns_to_contain_set": _column_set(is_exact=False),
}
_COUNTERPARTS: dict[tuple[str, str], Callable[[_Arguments], Counterpart]] = {
    ("dbt", "not_null"): _on_a_column("column_values_to_not_be_null"),
    ("dbt", "unique"): _on_a_column("column_values_to_be_unique", False),
    ("dbt", "accepted_values"): _in_set("column_values_to_be_in_set", "values", "quote"),
    ("dbt", "relationships"): _relationships,
    ("dbt_utils", "not_accepted_values"): _in_set("column_values_to_not_be_in_set", "values", "quote"),
    ("dbt_utils", "accepted_range"): lambda it: _one(
        "column_values_to_be_between", column=it.column(), **it.bounds(not it.take("inclusive", True))
    ),
    ("dbt_utils", "unique_combination_of_columns"): lambda it: _unique_together(
        it.columns("combination_of_columns"), "never"
    ),
    ("dbt_utils", "expression_is_true"): _expression_is_true,
    **{("dbt_expectations", f"expect_{name}"): convert for name, convert in _DBT_EXPECTATIONS.items()},
}


def counterpart_of(test: Node, table: Node, manifest: Manifest) -> Counterpart | None:
    generic = test.test_metadata
    convert = _COUNTERPARTS.get((generic.namespace or "dbt", generic.name)) if generic else None
    if convert is None:
        return None
    given = _Arguments(test, [each for each in manifest.parents_of(test) if each is not table], manifest)
    conditions = [str(each) for each in (test.config.where, given.take("row_condition")) if each]
    if re.search(r"\{[{%]|\b(env_)?var\(", repr(given.given)) or re.search(
        r"(?i)[{}#]|--|\bselect\b", " ".join(conditions)
    ):
        return None
    try:
        found = convert(given)
    except _NoCounterpartError:
        return None
    if any(given.given.values()):
        return None
    condition = " AND ".join(f"({each})" for each in conditions) if conditions[1:] else "".join(conditions)
    for kwargs in (each["kwargs"] for each in found.expectations if condition):
        if "unexpected_rows_query" in kwargs:
            kwargs["unexpected_rows_query"] += f" AND ({condition})"
        else:
            kwargs["row_condition"] = condition
    return found
