"""A persistent function. Like a view it stores nothing, so its callers answer for what it reads."""

from collections.abc import Iterator

from martflow.modes.base import Mode, Shape
from martflow.problems import Problem
from martflow.sql.names import TableName
from martflow.sql.references import RUN_DATE, AnalysedSql


class FunctionMode(Mode):
    name = "function"

    @property
    def shape(self) -> Shape:
        return Shape.VIRTUAL

    def refused_sql(self, name: TableName, path: str, analysed: AnalysedSql) -> Iterator[Problem]:
        if location := analysed.parameters.get(RUN_DATE):
            yield Problem(location, "a function cannot use @run_date. Give it a DATE parameter.")
