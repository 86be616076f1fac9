"""The project's functions, and the queries that call them."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import replace

from martflow.problems import Location, Problem
from martflow.project.marts import Mart
from martflow.sql.functions import calls_in
from martflow.sql.inlining import Inliner
from martflow.sql.names import TableName


def calls_of(sql: str, path: str, default_project: str, functions: Collection[TableName]) -> dict[TableName, Location]:
    calls = reversed(calls_in(sql, default_project, functions))
    return {call.name: Location.of_offset(path, sql, call.start) for call in calls}


def with_calls(marts: Mapping[TableName, Mart]) -> dict[TableName, Mart]:
    functions = {name for name, mart in marts.items() if mart.function}

    def linked(mart: Mart) -> Mart:
        calls = calls_of(mart.sql, mart.path, mart.default_project, functions)
        problems = [
            Problem(at, f"{name.table} is a function. Call it, with brackets.")
            for name, at in mart.reads.items()
            if name in functions
        ]
        if at := calls.pop(mart.name, None):
            problems.append(Problem(at, "a function cannot call itself. Use WITH RECURSIVE in a mart's own query."))
        return replace(mart, calls=calls).with_problems(*problems) if calls or problems else mart

    return {name: linked(mart) for name, mart in marts.items()} if functions else dict(marts)


def inlined(mart: Mart, marts: Mapping[str, Mart], stand_in: Callable[[TableName], str | None] | None = None) -> Mart:
    """The mart with the definitions of the functions that it calls, and with the tables that those read."""
    if not mart.calls:
        return mart
    usable = {each.name: each.function for each in marts.values() if each.function and not each.problems}
    inliner = Inliner(mart.default_project, usable, lambda name: marts[str(name)].sql, stand_in)
    sql = inliner.inline(mart.sql)
    first = min(mart.calls.values())
    reads = {name: first for each in inliner.used for name in marts[str(each)].reads}
    return replace(mart, sql=sql, reads=reads | dict(mart.reads), calls={}, trees={})
