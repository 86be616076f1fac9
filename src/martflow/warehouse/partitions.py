"""What a warehouse's metadata says about each day of a table, without reading its rows."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import date


@dataclass(frozen=True)
class Mark:
    """The metadata of one day. A day whose mark differs from an earlier one may have other rows."""

    text: str
    """Changes whenever the day's time of modification, rows or bytes do. Compare it for equality only."""
    rows: int | None
    """None if the warehouse cannot tell."""


@dataclass(frozen=True)
class Partitions:
    column: str
    """The partitioning column, `_PARTITIONTIME` for ingestion time, or `_TABLE_SUFFIX` for shards."""
    days: Mapping[date, Mark]
    """A timestamp's day is UTC's. An emptied day may be absent, or have 0 rows."""
    is_settled: bool
    """False while some rows are in no day's mark, as streamed rows are at first. Any day may then have changed."""
    undated: str = field(default="", compare=False)
    """The mark of the rows whose day is NULL."""
