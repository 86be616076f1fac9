"""Tries the marts' row policies, and lists the columns that a run would tag."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from martflow.problems import Location, Problem, WarehouseError
from martflow.project.access_settings import Given
from martflow.project.column_settings import policy_tags_in
from martflow.project.marts import Mart
from martflow.project.project import Project
from martflow.sql.fields import Field
from martflow.sql.names import TableName
from martflow.warehouse.protocol import Estimator, Query, TableInfo, Warehouse, no_rows
from martflow.warehouse.restrictions import Describe, Restrictions
from martflow.warehouse.stop import Stop


@dataclass
class AccessCheck:
    project: Project
    warehouse: Warehouse
    live: Describe
    columns: Mapping[TableName, Sequence[Field]]
    """Of each mart's query, as its dry run gave them."""
    errors: list[Problem] = field(default_factory=list)
    warnings: list[Problem] = field(default_factory=list)
    tags: dict[str, dict[str, dict[str, object]]] = field(default_factory=dict)
    """By mart and column: the tag, and whether the table lacks it so far."""

    @cached_property
    def _restrictions(self) -> Restrictions:
        return Restrictions(self.project, self._as_planned)

    def _as_planned(self, name: TableName) -> TableInfo | None:
        """With the columns of its query, and without the tags that a run would work out again."""
        info = self.live(name)
        if name not in self.columns:
            return info
        info, keeps = info or TableInfo(()), self.project.keeps_history(str(name))
        tags = {path: tag for path, tag in info.policy_tags.items() if keeps or tag.given is Given.BY_HAND}
        return replace(info, fields=tuple(self.columns[name]), policy_tags=tags)

    def run(self) -> None:
        for mart in self.project.marts.values():
            if mart.mode.stores_rows and (fields := self.columns.get(mart.name)):
                self.errors += self._of_row_policies(mart, fields)
                try:
                    if self._restrictions.has_any(mart.name):
                        self._list_tags(mart, fields)
                except WarehouseError as error:
                    self.errors.append(error.problem(Location(mart.path)))

    def _list_tags(self, mart: Mart, fields: Sequence[Field]) -> None:
        wanted, live = self._restrictions.tags(mart.name, fields), self.live(mart.name)
        held = {path: tag.name for path, tag in live.policy_tags.items()} if live else {}
        if wanted:
            self.tags[str(mart.name)] = {
                ".".join(path): {"policy_tag": tag.name, "new": held.get(path) != tag.name}
                for path, tag in wanted.items()
            }
        if self._restrictions.is_unfollowed(mart.name) and not policy_tags_in(mart.settings.columns):
            message = (
                "it reads restricted columns, and martflow cannot follow this SQL, so their tags go only by "
                "the names of its columns. Give `policy_tag` to any other that needs one."
            )
            self.warnings.append(Problem(Location(mart.path), message))

    def _of_row_policies(self, mart: Mart, fields: Sequence[Field]) -> Iterator[Problem]:
        """A query with the same filter needs neither the table nor an owner's rights."""
        assert isinstance(self.warehouse, Estimator)
        rows = no_rows({each.name: each.sql_type() for each in fields})
        for name, policy in mart.settings.row_policies.items():
            try:
                self.warehouse.estimate(Query(f"SELECT 1 FROM {rows} WHERE ({policy.filter}\n)"), Stop())
            except WarehouseError as error:
                yield Problem(mart.places["row_policies"], f"row_policies: {name}, for {mart.label}: {error.message}")
