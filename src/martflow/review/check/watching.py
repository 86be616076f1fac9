"""What keeps martflow from following the days that an incremental mart reads."""

from collections.abc import Iterator, Sequence
from functools import cache

from martflow.problems import Location, Problem
from martflow.project.project import Project
from martflow.project.settings_files import SQL_FOLDER
from martflow.review.flow import Flow
from martflow.run.refusals import forgetting
from martflow.run.watches import Watches
from martflow.sql.days import SHARD_SUFFIX, filterable
from martflow.sql.fields import Field, find_field, known_fields
from martflow.state.coverage import forgets_days
from martflow.state.inputs import Inputs
from martflow.state.reads import Reads, unfollowed
from martflow.state.wording import why_unwatched


class Watching:
    def __init__(self, project: Project, flow: Flow) -> None:
        self._project, self._flow, self._names = project, flow, project.tables
        self._schemas = cache(self._fields)
        self.reads = Reads(Inputs(project), self._schemas)
        marts = (node for node in self.reads.inputs.rank if not project.marts[node].problems)
        self._incremental = list(filter(project.keeps_history, marts))

    def _fields(self, node: str) -> Sequence[Field] | None:
        name = self._names[node]
        fields = known_fields(self._flow.shape_of(name))
        return [*filterable(fields), *([SHARD_SUFFIX] if name.is_wildcard else [])] if fields else None

    def errors(self) -> Iterator[Problem]:
        for node in self._incremental:
            if place := self.reads.clock_filter(node, self.reads.of(node)):
                yield Problem(
                    place,
                    f"the clock picks the rows of {self._project.label(node)}, which keeps each date, so no past date "
                    "of it can be built. Filter on @run_date instead.",
                )
            if forgets_days(self.reads, node):
                yield forgetting(mart := self._project.marts[node]).problem(Location(mart.path))
        for node, source in self._project.sources.items():
            column, fields = source.rule.date_column, self._schemas(node)
            if column and fields and not find_field(fields, column):
                message = f"date_column: {self._project.label(node)} has no column {column}."
                yield Problem(Location(f"{SQL_FOLDER}/_sources.yml"), message)

    def warnings(self, on_bigquery: bool) -> Iterator[Problem]:
        project = self._project
        for node in self._incremental:
            mart = project.marts[node]
            for each in unfollowed(self.reads.of(node)) if mart.settings.restate != "never" else ():
                place = mart.reads.get(self._names[each], Location(mart.path))
                yield Problem(place, f"this mart {why_unwatched(project, each)}")
        yield from self._without_readiness(on_bigquery)
        yield from self._never_catching_up()

    def _never_catching_up(self) -> Iterator[Problem]:
        project = self._project
        optional = {node for node, source in project.sources.items() if source.rule.optional}
        for node in self._incremental if optional else ():
            mart = project.marts[node]
            if not (mart.mode.is_final or mart.settings.restate == "never"):
                continue
            why = "a snapshot builds no date again" if mart.mode.is_final else "it has `restate: never`"
            for source in sorted(optional & project.graph.with_ancestors([node])):
                yield Problem(
                    mart.reads.get(self._names[source], Location(mart.path)),
                    f"{project.label(source)} is optional, and this mart never takes in a day that came late: {why}.",
                )

    def _without_readiness(self, on_bigquery: bool) -> Iterator[Problem]:
        """A local file arrives whole, but a table in BigQuery exists long before the day's rows are in it."""
        watches = Watches(self.reads, self._schemas)
        for node, source in self._project.sources.items():
            has_no_rule = not source.problems and "ready" not in source.rule.model_fields_set
            if (on_bigquery or source.name.is_wildcard) and has_no_rule and not watches.awaited(node, None):
                rule = '{shard: "%Y%m%d"}' if source.name.is_wildcard else "{column: …}"
                yield Problem(
                    source.first_read_at,
                    f"{self._project.label(node)} has no readiness rule, so marts are built before the day's rows "
                    f"have come. Give it `ready: {rule}` in {SQL_FOLDER}/_sources.yml, or `ready: exists` if that is "
                    "enough.",
                )
