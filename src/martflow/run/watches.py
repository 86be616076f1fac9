"""Which digests of each input are wanted: by its incremental readers, by its suite, and to tell if it is late."""

from collections import defaultdict
from collections.abc import Callable
from datetime import date

from martflow.project.nodes import suite_id
from martflow.sql.days import PSEUDO_COLUMNS
from martflow.sql.fields import find_field
from martflow.sql.forms import Form
from martflow.state.digests import Watch
from martflow.state.reads import How, Reads
from martflow.state.uses import Schemas


class Watches:
    def __init__(self, reads: Reads, schemas: Schemas) -> None:
        self._reads, self._schemas = reads, schemas
        self._inputs, self._project = reads.inputs, reads.inputs.project

    def of(self, node: str) -> set[Watch]:
        marts = self._project.marts
        readers = self._readers(node, through=self._inputs.is_seen_through)
        watching = [
            each for each in readers if marts[each].mode.keeps_history and marts[each].settings.restate != "never"
        ]
        reads = (read for each in watching for read in self._reads.of(each))
        watches = {read.watch for read in reads if read.input == node and read.watch and read.how is not How.UNWATCHED}
        if node in self._project.sources:
            watches.update(filter(None, [self.of_suite(node)]))
            counted = {each._replace(hashed=()) for each in watches}
            watches.update(self.awaited(node, None).keys() - counted)
        return watches

    def of_suite(self, source: str) -> Watch | None:
        """A suite with a `date_column` checks each day that has changed."""
        validation, fields = self._project.validations.get(suite_id(source)), self._schemas(source) or ()
        columns = [each.date_column for each in (validation.suites if validation else ()) if each.date_column]
        if not columns or not find_field(fields, columns[0]):
            return None
        column, hashed = columns[0].lower(), sorted(each.name.lower() for each in fields if each not in PSEUDO_COLUMNS)
        ready = self._project.sources[source].rule.ready
        form = str(Form("text", ready.shard)) if ready and ready.shard else self._reads.own_form(column, fields)
        return Watch(column, form, tuple(hashed))

    def awaited(self, source: str, run_date: date | None) -> dict[Watch, int]:
        """For a source with no `ready` rule: the last day that its readers ask for, counted from the run date."""
        if "ready" in self._project.sources[source].rule.model_fields_set:
            return {}
        marts, last = self._project.marts, defaultdict[Watch, list[int]](list)
        for reader in self._readers(source, through=self._project.is_plain_table):
            if marts[reader].uses_run_date and (run_date is None or marts[reader].settings.is_due(run_date)):
                for read in self._reads.bounded_sources(reader, run_date):
                    if read.input == source and read.watch and read.span.first <= 0:
                        last[read.watch._replace(hashed=())].append(min(0, int(read.span.last)))
        return {watch: max(days) for watch, days in last.items()}

    def _readers(self, node: str, through: Callable[[str], bool]) -> list[str]:
        """The marts that read it directly, through views, or through such tables."""
        project, found, pending = self._project, set[str](), [node]
        while pending:
            for child in set(project.graph.children[pending.pop()]) - found:
                found.add(child)
                if project.is_view(child) or through(child):
                    pending.append(child)
        return sorted(each for each in found if each in self._inputs.rank and not project.marts[each].problems)
