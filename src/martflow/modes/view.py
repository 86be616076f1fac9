"""The query runs whenever the mart is read."""

from collections.abc import Iterator

from martflow.modes.base import Mode, Shape
from martflow.problems import Location, Problem
from martflow.sql.names import TableName
from martflow.sql.references import RUN_DATE, AnalysedSql


class View(Mode):
    name = "view"

    @property
    def shape(self) -> Shape:
        return Shape.VIRTUAL

    @classmethod
    def refused_settings(cls, given: set[str]) -> Iterator[tuple[str, str]]:
        for key in given & {"partition_by", "cluster_by", "row_policies"}:
            yield key, f"a view stores no rows, so it takes no {key}."

    def refused_sql(self, name: TableName, path: str, analysed: AnalysedSql) -> Iterator[Problem]:
        fix = "Use `mode: table`."
        if location := analysed.parameters.get(RUN_DATE):
            yield Problem(location, f"a view cannot use @run_date, since it runs when it is read. {fix}")
        if analysed.script.declarations:
            yield Problem(Location(path), f"a view cannot have temp functions or variables. {fix}")
        for read, location in analysed.reads.items():
            if read.matches(name):
                yield Problem(location, f"a view cannot read itself. {fix}")
