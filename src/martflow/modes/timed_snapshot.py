"""A snapshot with the setting `versions`: its query says when each version starts, in place of the run date."""

from collections.abc import Iterator, Mapping, Sequence

from martflow.modes.base import (
    NEW,
    OLD,
    SAME_VALUES,
    STAGED,
    STORED,
    Insert,
    NewRows,
    Statement,
    Update,
    VersionSettings,
)
from martflow.modes.snapshot import Snapshot
from martflow.sql import days
from martflow.sql.fields import find_field
from martflow.sql.names import quoted


class TimedSnapshot(Snapshot):
    @property
    def _versions(self) -> VersionSettings:
        assert self.settings.versions
        return self.settings.versions

    @property
    def added_columns(self) -> Mapping[str, str]:
        return {}

    @property
    def dated_by(self) -> str:
        return ""

    @property
    def key(self) -> Sequence[str]:
        return [*self.settings.unique_key, self._versions.valid_from]

    def compares(self, column: str) -> bool:
        versions = self._versions
        if column.lower() in map(str.lower, versions.ignore):
            return False
        if versions.compare:
            return column.lower() in map(str.lower, versions.compare)
        return column.lower() not in (versions.valid_from.lower(), versions.valid_to.lower())

    def present_rows(self, alias: str) -> str:
        return f"{alias}.{quoted(self._versions.valid_to)} IS NULL"

    def statements(self, new: NewRows) -> list[Statement]:
        self._refuse_duplicate_keys(new)
        self._refuse_unfit_rows(new)
        if new.stored is None:
            return [Insert()]
        start = quoted(self._versions.valid_from)
        partitioned_by = find_field(new.fields, self.settings.partition_by or "")
        anywhere = days.any_partition(new.stored.required_filter or partitioned_by, OLD)
        # A key that comes back with the start of a closed version has nothing new.
        is_held = f"{self._same_key} AND ({self.present_rows(OLD)} OR {OLD}.{start} = {NEW}.{start})"
        return [
            *self._closings(new),
            Insert(f"NOT EXISTS (SELECT 1 FROM {STORED} AS {OLD} WHERE {anywhere} AND {is_held})"),
        ]

    def _closings(self, new: NewRows) -> Iterator[Update]:
        start, end = quoted(self._versions.valid_from), quoted(self._versions.valid_to)
        its_row, is_present = f"FROM {STAGED} AS {NEW} WHERE {self._same_key}", self.present_rows(OLD)
        has_changed = f"EXISTS (SELECT 1 {its_row} AND {NEW}.{start} > {OLD}.{start} AND NOT ({SAME_VALUES}))"
        yield Update(f"{end} = (SELECT MAX({NEW}.{start}) {its_row})", f"{is_present} AND {has_changed}")
        if not self._versions.keep_missing:
            kind = days.date_field(new.fields, self._versions.valid_to, "versions", new.at).type
            now = "CURRENT_TIMESTAMP()" if kind == "TIMESTAMP" else f"CAST(CURRENT_TIMESTAMP() AS {kind})"
            yield Update(f"{end} = {now}", f"{is_present} AND NOT EXISTS (SELECT 1 {its_row})")

    @property
    def _same_key(self) -> str:
        return " AND ".join(f"{NEW}.{quoted(name)} = {OLD}.{quoted(name)}" for name in self.settings.unique_key)

    def _refuse_unfit_rows(self, new: NewRows) -> None:
        """Such rows would be added again on every run, or never be closed."""
        versions = self._versions
        new.require_columns("versions", [versions.valid_from, versions.valid_to, *versions.compare, *versions.ignore])
        if not any(self.compares(each.name) for each in new.fields):
            raise new.refusal("versions: no column is left to compare. Take one out of `ignore`.")
        needed = [*self.settings.unique_key, versions.valid_from]
        is_unfit = " OR ".join([*(f"{NEW}.{quoted(name)} IS NULL" for name in needed), f"NOT {self.present_rows(NEW)}"])
        if new.select(f"SELECT 1 FROM {quoted(new.table)} AS {NEW} WHERE {is_unfit} LIMIT 1"):
            raise new.refusal(
                f"each row needs a value in {' and '.join(needed)}, and NULL in {versions.valid_to}. "
                f"The rows are in {new.whereabouts}."
            )
