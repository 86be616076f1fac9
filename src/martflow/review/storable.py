"""What a table asks of a query's columns: each has a name of its own."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from textwrap import shorten

from sqlglot import exp

from martflow.problems import Problem
from martflow.project.marts import Mart
from martflow.sql.lineage import place_of
from martflow.sql.meanings import PSEUDO_COLUMNS
from martflow.sql.statements import find_name
from martflow.sql.syntax import first_select, output_name, star_of
from martflow.sql.types import Type


def why_unstorable(mart: Mart, query: exp.Expr, result: Type) -> Iterator[Problem]:
    for name, times in Counter(name.lower() for name in result.names if name).items():
        if times > 1:
            message = f"the result has {times} columns named {name}, and a table takes one. Rename or drop the rest."
            yield Problem(find_name(mart.sql, mart.path, name), message)
        elif name in PSEUDO_COLUMNS:
            message = f"BigQuery keeps the name {name.upper()} for itself, so no table can have it. Rename it with AS."
            yield Problem(find_name(mart.sql, mart.path, name), message)
    if all(result.names):
        return
    select = first_select(query)
    unnamed = [item for item in select.expressions if not output_name(item) and not star_of(item)]
    for item in unnamed:
        text = shorten(item.sql("bigquery", comments=False), 60, placeholder=" …")
        message = f"the column {text} has no name, which a table needs. Name it with AS."
        yield Problem(place_of(item, mart.path, mart.sql), message)
    if not unnamed:
        star = next(filter(None, map(star_of, select.expressions)), select)
        message = "* brings in a column that has no name, which a table needs. Name it where it is made, with AS."
        yield Problem(place_of(star, mart.path, mart.sql), message)


def as_mended(result: Type) -> Type:
    """The columns at fault may get any name, so that no reader is blamed for them."""
    faulty = {name for name in result.names if not name or len(result.named(name)) > 1} | {*PSEUDO_COLUMNS}
    return replace(result.without(faulty), is_open=True)
