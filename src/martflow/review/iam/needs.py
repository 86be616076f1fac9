"""The table of what a target reads, writes and restricts, and the least roles that follow from it."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property

from martflow.alerts.pubsub import path_of
from martflow.problems import InvalidFileError, WarehouseError
from martflow.project.access_settings import UNRESTRICTED
from martflow.project.column_settings import policy_tags_in
from martflow.project.image import registry_of
from martflow.project.marts import Mart
from martflow.project.placement import Placement
from martflow.project.project import Project, Source
from martflow.project.settings import Target
from martflow.project.source_rules import READY_PARAMETERS
from martflow.review.iam import grants
from martflow.review.iam.grants import Grant, Kind
from martflow.sql.columns_read import columns_read
from martflow.sql.functions import stored_functions_in
from martflow.sql.names import TableName
from martflow.sql.references import analyse
from martflow.warehouse.bigquery.datasets import DatasetName, read_by, written_by
from martflow.warehouse.restrictions import Restrictions

# Everyone may read them, and nobody else may grant a role there.
_PUBLIC_PROJECTS = ("bigquery-public-data", "bqutil")


@dataclass
class Governed:
    """What martflow sets on the tables of one dataset, beyond their rows."""

    grants: bool = False
    row_policies: bool = False
    tags: set[str] = field(default_factory=set)


@dataclass(frozen=True)
class Needs:
    project: Project
    target_name: str
    placement: Placement
    restrictions: Restrictions

    @property
    def target(self) -> Target:
        return self.project.settings.find_target(self.target_name)

    @property
    def payer(self) -> str:
        return self.target.billing_project or self.placement.staging.project

    @cached_property
    def written(self) -> list[DatasetName]:
        return written_by(self.project, self.placement)

    @cached_property
    def sources(self) -> list[Source]:
        """With the tables that only a `ready` rule reads."""
        project, found = self.project, dict(self.project.sources)
        for source in project.sources.values():
            if (ready := source.rule.ready) and ready.query:
                place = project.source_rules.place_of_ready(source.rule)
                with suppress(InvalidFileError):
                    for name in analyse(ready.query, place.path, project.settings.project, READY_PARAMETERS).reads:
                        found.setdefault(str(name), Source(name, place, source.rule))
        return [each for node, each in found.items() if node not in project.marts]

    @cached_property
    def read(self) -> list[DatasetName]:
        project, marts, validations = self.project, self.project.marts.values(), self.project.validations.values()
        names = [source.name for source in self.sources]
        reads = [*(mart.reads for mart in marts), *(each.reads for each in validations)]
        names += (name for each in reads for name in each if name.is_metadata)
        names += (mart.former_name for mart in marts if mart.former_name)
        for sql in (*(mart.sql for mart in marts), *(each.all_sql for each in validations)):
            names += stored_functions_in(sql, project.settings.project)
        # The views of a whole project or region belong to no dataset.
        others = {(name.project, name.dataset) for name in names if name.dataset and "-" not in name.dataset}
        return sorted({*read_by(project, self.placement), *others.difference(self.written)})

    @cached_property
    def governed(self) -> dict[DatasetName, Governed]:
        """Raises WarehouseError if the sources' tags cannot be seen."""
        found: dict[DatasetName, Governed] = {}
        for mart in (each for each in self.project.marts.values() if not each.function):
            table = self.placement.written(mart.name)
            its = found.setdefault((table.project, table.dataset), Governed())
            its.tags |= self._tags_of(mart)
            if not self.placement.sandbox:
                its.grants |= bool(mart.settings.grants)
                its.row_policies |= bool(mart.settings.row_policies)
        staging, every_tag = self.placement.staging, {tag for each in found.values() for tag in each.tags}
        found[staging.project, staging.dataset] = Governed(tags=every_tag)
        return {name: each for name, each in sorted(found.items()) if each != Governed()}

    def _tags_of(self, mart: Mart) -> set[str]:
        """Those that its table gets. Before its first build, any that it could get."""
        restrictions = self.restrictions
        if not (mart.mode.stores_rows and restrictions.has_any(mart.name)):
            return set()
        if (info := restrictions.info(mart.name)) and info.fields:
            with suppress(WarehouseError):  # `check` says what is wrong.
                return {tag.name for tag in restrictions.tags(mart.name, info.fields).values()}
        declared = set(policy_tags_in(mart.settings.columns).values()) - {UNRESTRICTED}
        return declared | restrictions.tags_within(mart.name)

    def is_read(self, table: TableName, column: str) -> bool:
        """Whether a run may read a column of a source, unmasked."""
        if self.target.allow_masked:
            return False
        if any(table in (each.table, *each.reads) for each in self.project.validations.values()):
            return True
        source, named = self.project.sources.get(str(table)), set[str]()
        if source is None:
            return True
        for mart in (each for each in self.project.marts.values() if table in each.reads):
            analysed = mart.analysed()
            its = columns_read(analysed).get(table) if analysed else None
            if not mart.settings.allow_masked:
                named |= {column} if its is None else its
        dates = (source.rule.date_column, source.rule.ready and source.rule.ready.column)
        return column in named or column in (each.lower() for each in dates if each)

    def tags_read_in(self, table: TableName) -> set[str]:
        info, source = self.restrictions.info(table), self.project.sources.get(str(table))
        tags = {path: tag.name for path, tag in info.policy_tags.items()} if info else {}
        declared = policy_tags_in(source.rule.columns) if source and not info else {}
        return {tag for path, tag in (tags | declared).items() if tag != UNRESTRICTED and self.is_read(table, path[0])}

    @cached_property
    def tags_read(self) -> set[str]:
        found = {tag for source in self.sources for tag in self.tags_read_in(source.name)}
        for mart in self.project.marts.values():  # Its staged rows are read to publish them.
            if not (mart.function or mart.settings.allow_masked or self.target.allow_masked):
                found |= self._tags_of(mart)
        return found

    def roles(self) -> Iterator[Grant]:
        """None of them implies another."""
        yield Grant(grants.JOB_USER, Kind.PROJECT, self.payer)
        for name in self.read:
            if name not in self.written and name[0] not in _PUBLIC_PROJECTS:
                yield Grant.on_dataset(grants.VIEWER, name)
        yield from (Grant(grants.EDITOR, Kind.PROJECT, each) for each in self.own_projects)
        for name in self.written:
            if name[0] not in self.own_projects:
                yield Grant.on_dataset(grants.OWNER if name in self.governed else grants.EDITOR, name)
        to_set = sorted({tag for each in self.governed.values() for tag in each.tags})
        yield from dict.fromkeys(map(Grant.to_set, to_set))
        yield from (Grant(grants.TAG_READER, Kind.TAG, tag) for tag in sorted(self.tags_read))
        if topic := self.target.results_topic:
            yield Grant(grants.PUBLISHER, Kind.TOPIC, path_of("topics", topic, self.project.settings.project))
        if (image := self.project.settings.image) and registry_of(image) and self.target.is_production:
            yield Grant(grants.IMAGE_WRITER, Kind.IMAGE, image)

    @cached_property
    def own_projects(self) -> list[str]:
        """Those that hold only sandboxes. Each user and pull request creates datasets there, and so owns them."""
        production = {project for project, _ in (*self.read, *written_by(self.project, self.placement.production))}
        return sorted({project for project, _ in self.written} - production)
