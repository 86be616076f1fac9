"""Counts and hashes the days of one input, for all of its watches in one query."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from itertools import groupby

from martflow.sql import days
from martflow.sql.fields import Field, find_field
from martflow.sql.names import TableName, quoted
from martflow.state.digests import HASHES, NEVER, NO_DAY, Watch
from martflow.warehouse.hashing import row_hash
from martflow.warehouse.protocol import Query, Warehouse
from martflow.warehouse.stop import Stop

Ranges = Sequence[tuple[int, int]]
"""The first and the last of some days, as `date.toordinal` numbers them."""
EVERY_DAY: Ranges = [(NO_DAY, NEVER)]
_MOST_RANGES = 100


def ranges_of(some_days: Collection[int]) -> Ranges:
    runs = [[day for _, day in run] for _, run in groupby(enumerate(sorted(some_days)), lambda each: each[1] - each[0])]
    return [(run[0], run[-1]) for run in runs] if len(runs) <= _MOST_RANGES else [(runs[0][0], runs[-1][-1])]


@dataclass(frozen=True)
class Scan:
    warehouse: Warehouse
    table: TableName
    fields: Sequence[Field]
    """With those that only a filter can name."""
    required_filter: Field | None
    stop: Stop

    def run(
        self, counted: Mapping[Watch, Ranges], hashed: Mapping[Watch, Ranges]
    ) -> dict[Watch, dict[int, tuple[int, int | None]]]:
        """The rows of each day that has any, and their hash where that was asked for."""
        # Watches of the same days share their counts.
        by_days = {(watch._replace(hashed=()), tuple(ranges)) for watch, ranges in counted.items() if ranges}
        parts = [(watch, ranges, False) for watch, ranges in sorted(by_days)]
        parts += [(watch, tuple(ranges), True) for watch, ranges in hashed.items() if ranges]
        results: list[dict[int, tuple[int, int | None]]] = [{} for _ in parts]
        selects = [self._select(index, *part) for index, part in enumerate(parts)]
        for index, day, rows, total in self._query(" UNION ALL ".join(selects)) if parts else ():
            results[index][day.toordinal() if day else NO_DAY] = (rows, None if total is None else int(total) % HASHES)
        by_part = dict(zip(parts, results, strict=True))
        return {
            watch: by_part.get((watch._replace(hashed=()), tuple(counted.get(watch, ())), False), {})
            | by_part.get((watch, tuple(hashed.get(watch, ())), True), {})
            for watch in {*counted, *hashed}
        }

    def distinct_rows(self, watch: Watch, some_days: Collection[int]) -> dict[int, int]:
        """By all their columns."""
        day, where = self._day(watch), self._where(watch, ranges_of(some_days))
        row = row_hash([each.name for each in self.fields if each not in days.PSEUDO_COLUMNS], "t")
        sql = f"SELECT {day}, COUNT(DISTINCT {row}) FROM {quoted(self.table)} AS t WHERE {where} GROUP BY 1"
        return {each.toordinal(): count for each, count in self._query(sql)}

    def _query(self, sql: str) -> list[tuple]:  # type: ignore[type-arg]
        return self.warehouse.query(Query(sql, path=str(self.table), is_own=True), self.stop).values

    def _select(self, index: int, watch: Watch, ranges: Ranges, with_hash: bool) -> str:
        total = f"SUM({row_hash(watch.hashed, 't')})" if with_hash else "CAST(NULL AS NUMERIC)"
        rows = f"FROM {quoted(self.table)} AS t WHERE {self._where(watch, ranges)}"
        select = f"SELECT {index} AS part, {self._day(watch)} AS martflow_day, COUNT(*) AS n, {total} AS total {rows}"
        return f"{select} GROUP BY martflow_day" if watch.column else select

    def _day(self, watch: Watch) -> str:
        if not watch.column:
            return "CAST(NULL AS DATE)"
        return days.day_sql(self._field(watch), watch.form, self._column(watch))

    def _where(self, watch: Watch, ranges: Ranges) -> str:
        any_partition = days.any_partition(self.required_filter, "t")
        if not watch.column:
            return any_partition
        return f"({' OR '.join(self._conditions(watch, ranges))}) AND {any_partition}"

    def _conditions(self, watch: Watch, ranges: Ranges) -> Iterator[str]:
        for first, last in ranges:
            ends = (date.fromordinal(each) if NO_DAY < each < NEVER else None for each in (first, last))
            yield f"({days.days_sql(self._field(watch), watch.form, self._column(watch), *ends)})"

    def _field(self, watch: Watch) -> Field:
        return find_field(self.fields, watch.column) or days.SHARD_SUFFIX

    def _column(self, watch: Watch) -> str:
        field = self._field(watch)
        return field.name if field in days.PSEUDO_COLUMNS else f"t.{quoted(field.name)}"
