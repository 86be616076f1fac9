"""Each date's rows are added, once."""

from collections.abc import Sequence

from martflow.modes.base import Insert, Mode, NewRows, Shape, Statement
from martflow.sql.names import TableName, quoted


class Append(Mode):
    name = "append"
    own_settings = ("look_back_days", "look_ahead_days")
    is_incremental = True

    @property
    def shape(self) -> Shape:
        return Shape.CUMULATIVE

    @property
    def carries_over(self) -> bool:
        return self.reads_itself

    @property
    def takes_each_date_once(self) -> bool:
        """No row says which date added it."""
        return True

    def statements(self, new: NewRows) -> list[Statement]:
        return [Insert()]

    def combined(self, tables: Sequence[TableName], last: NewRows) -> str:
        return " UNION ALL ".join(f"SELECT * FROM {quoted(table)}" for table in tables)
