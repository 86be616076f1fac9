"""Each run replaces all rows."""

from collections.abc import Iterator

from martflow.modes.base import Mode
from martflow.problems import Problem
from martflow.sql.date_use import only_filters_by
from martflow.sql.names import TableName
from martflow.sql.references import AnalysedSql

SELF_READING = "self"
WHAT_FITS = "To add the new rows to the old, set `mode: append`, or `mode: merge` with a `unique_key`."


class Table(Mode):
    name = "table"

    @property
    def stamp(self) -> str:
        return SELF_READING if self.reads_itself else self.name

    def refused_sql(self, name: TableName, path: str, analysed: AnalysedSql) -> Iterator[Problem]:
        is_the_default = "mode" not in self.settings.model_fields_set
        if is_the_default and name in analysed.reads and only_filters_by(analysed, name):
            fault = "the query reads its own table only to pick new rows, and each run would replace the old ones."
            yield Problem(analysed.reads[name], f"{fault} {WHAT_FITS} If that is meant, set `mode: table`.")
