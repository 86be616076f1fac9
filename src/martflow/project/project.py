"""Loads a whole project: its marts, the sources they read, and the graph between them."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from martflow.problems import CannotStartError, InvalidFileError, Location, Problem, closest, did_you_mean
from martflow.project.columns import ColumnLineage
from martflow.project.functions import calls_of, with_calls
from martflow.project.graph import Graph
from martflow.project.guards import wire
from martflow.project.mart_settings import MartSettings
from martflow.project.marts import Mart, load_marts
from martflow.project.nodes import Kind, label
from martflow.project.own_types import load_types
from martflow.project.settings import Settings, load_settings
from martflow.project.settings_files import SQL_FOLDER
from martflow.project.shared_suites import with_shared_suites
from martflow.project.source_rules import SourceRule, SourceRules, load_source_rules
from martflow.project.validations import Validation, load_validations
from martflow.sql.names import TableName

_LONGEST_PRINTED_CYCLE = 40


@dataclass(frozen=True)
class Source:
    """A table that some query reads and no file builds."""

    name: TableName
    first_read_at: Location
    rule: SourceRule = field(default_factory=SourceRule)
    problems: tuple[Problem, ...] = ()


@dataclass(frozen=True)
class Project:
    """Marts, sources and the graph are keyed by node id, which for a table is its full name."""

    root: Path
    settings: Settings
    marts: Mapping[str, Mart]
    sources: Mapping[str, Source]
    validations: Mapping[str, Validation]
    source_rules: SourceRules
    graph: Graph
    """Which tables each mart reads."""
    order: Graph
    """The same with the validations: what each node waits for."""
    stray_problems: tuple[Problem, ...]
    """Errors in files that belong to no node."""
    warnings: tuple[Problem, ...]

    def problems_of(self, nodes: Iterable[str]) -> list[Problem]:
        owners = (self.marts.get(node) or self.sources.get(node) or self.validations[node] for node in nodes)
        return sorted({problem for owner in owners for problem in owner.problems})

    @property
    def problems(self) -> list[Problem]:
        return sorted({*self.stray_problems, *self.problems_of(self.order.parents)})

    def owner(self, node: str) -> str | None:
        if validation := self.validations.get(node):
            return validation.owner or self.owner(str(validation.table))
        return self.settings_of(node).owner if node in self.marts or node in self.sources else None

    def settings_of(self, table: str) -> MartSettings | SourceRule:
        """Either has an owner, a description and columns."""
        return self.marts[table].settings if table in self.marts else self.sources[table].rule

    def marts_below(self, node: str, among: Collection[str] | None = None) -> list[str]:
        """Labels of the marts that wait for a node, directly or not."""
        below = self.marts.keys() & self.order.with_descendants([node]) - {node}
        return sorted(map(self.label, below if among is None else below.intersection(among)))

    @cached_property
    def columns(self) -> ColumnLineage:
        """As far as sql/ alone tells, without the schemas of sources."""
        return ColumnLineage(self)

    @cached_property
    def functions(self) -> list[Mart]:
        return [mart for mart in self.marts.values() if mart.function]

    @property
    def tables(self) -> dict[str, TableName]:
        marts = {node: mart.name for node, mart in self.marts.items()}
        return marts | {node: source.name for node, source in self.sources.items()}

    def label(self, node: str) -> str:
        return label(node, self.settings.project)

    def kind(self, node: str) -> Kind:
        if node in self.marts:
            return Kind.FUNCTION if self.marts[node].function else Kind.MART
        return Kind.SOURCE if node in self.sources else Kind.VALIDATION

    def is_own_suite(self, node: str) -> bool:
        """Whether it is the suite of a mart, which runs within the mart's turn."""
        validation = self.validations.get(node)
        return bool(validation and not validation.is_check and str(validation.table) in self.marts)

    def checks_staged_rows(self, node: str) -> bool:
        """Whether it is the suite of a stored mart. That of a view also guards its readers, as a source's does."""
        return self.is_own_suite(node) and not self.is_view(str(self.validations[node].table))

    def keeps_history(self, node: str) -> bool:
        return node in self.marts and self.marts[node].mode.keeps_history

    def is_plain_table(self, node: str) -> bool:
        """A mart whose rows each run replaces whole."""
        return node in self.marts and not self.is_view(node) and not self.keeps_history(node)

    def through_views(self, node: str, graph: Graph | None = None, but: Collection[str] = ()) -> set[str]:
        """Its parents in `graph`, by default the order. A view stores nothing, so its parents count too."""
        parents, found = (graph or self.order).parents, set[str]()
        pending = list(parents[node])
        while pending:
            parent = pending.pop()
            if parent not in found and parent not in but and self.is_view(parent):
                pending += parents[parent]
            found.add(parent)
        return found

    def is_view(self, node: str) -> bool:
        return node in self.marts and not self.marts[node].mode.stores_rows


def load_project(root: Path, keep_trees: bool = False, rules: SourceRules | None = None) -> Project:
    """Raises CannotStartError for bad settings. Every other mistake is kept with the node it breaks."""
    settings = load_settings(root)
    if not (root / SQL_FOLDER).is_dir():
        raise CannotStartError(f"no {SQL_FOLDER}/ folder in {root}. Put each mart there as one SELECT file.")
    marts, stray = load_marts(root, settings, keep_trees)
    marts, rules = with_calls(marts), rules or load_source_rules(root, settings.project)
    types = load_types(root)
    validations, stray_suites = load_validations(root, settings, types)
    sources: dict[str, Source] = {}

    def nodes_behind(reads: Mapping[TableName, Location], reader: TableName) -> list[str]:
        nodes = []
        for name, location in reads.items():
            built = [mart for mart in (marts if name.is_wildcard else {name} & marts.keys()) if name.matches(mart)]
            nodes += [str(mart) for mart in built if mart != reader]
            if name != reader and not name.is_metadata and not set(built) - {reader}:
                nodes.append(str(name))
                if str(name) not in sources:
                    sources[str(name)] = _source(name, location, rules)
        return nodes

    parents = {str(name): [*nodes_behind(mart.reads, name), *map(str, mart.calls)] for name, mart in marts.items()}
    for each in validations:
        nodes_behind(each.reads, each.table)  # A shared suite applies to the sources that only these read, too.
    known = [source.name for source in sources.values()]
    validations, stray_shared = with_shared_suites(root, validations, marts.values(), known, settings.project, types)
    functions = {name for name, mart in marts.items() if mart.function}
    called = {each.id: calls_of(each.all_sql, each.path, settings.project, functions) for each in validations}
    inputs = {each.id: [*nodes_behind(each.reads, each.table), *map(str, called[each.id])] for each in validations}
    graph = Graph({**parents, **dict.fromkeys(sources, ())})
    by_id = {str(name): mart for name, mart in marts.items()}
    for node, cycle in graph.cycles().items():
        by_id[node] = by_id[node].with_problems(_cycle_problem(cycle, by_id))

    orphans = {each.id: each for each in validations if not each.is_check and str(each.table) not in graph.parents}
    wired, order = wire([each for each in validations if each.id not in orphans], inputs, by_id, graph)
    errors, warnings = _unused_rules(rules, sources, by_id, settings.project)
    errors += [*stray, *stray_suites, *stray_shared]
    errors += (_orphan_problem(each, graph, settings.project) for each in orphans.values())
    return Project(root, settings, by_id, sources, wired, rules, graph, order, tuple(errors), tuple(warnings))


def _orphan_problem(suite: Validation, graph: Graph, default_project: str) -> Problem:
    """A misspelt file name would otherwise switch a guard off in silence."""
    name = suite.table.short(default_project)
    hint = did_you_mean(name, (node.removeprefix(f"{default_project}.") for node in graph.parents))
    advice = hint or " Rename the file, or remove it."
    return Problem(suite.locate(), f"this suite is for {name}, which no query reads and no file builds.{advice}")


def _source(name: TableName, location: Location, rules: SourceRules) -> Source:
    try:
        return Source(name, location, rules.rule_for(name))
    except InvalidFileError as error:
        return Source(name, location, problems=error.problems)


def _cycle_problem(cycle: list[str], marts: Mapping[str, Mart]) -> Problem:
    first, second = marts[cycle[0]], marts[cycle[1]]
    names = [marts[node].name.short(first.default_project) for node in cycle[:_LONGEST_PRINTED_CYCLE]]
    if len(cycle) > len(names):
        names.append(f"({len(cycle) - len(names):,} more)")
    location = next(
        (at for name, at in {**first.reads, **first.calls}.items() if name.matches(second.name)), Location(first.path)
    )
    path = " -> ".join([*names, names[0]])
    return Problem(location, f"these marts read each other in a cycle: {path}. Remove one of the reads.")


def _unused_rules(
    rules: SourceRules, sources: Mapping[str, Source], marts: Mapping[str, Mart], default_project: str
) -> tuple[list[Problem], list[Problem]]:
    """Errors and warnings for entries that match no source. A likely typo is an error: it ends a wait."""
    errors: list[Problem] = []
    warnings: list[Problem] = []
    patterns = {entry.pattern for entry in rules.entries}
    prefix = f"{default_project}."
    without_entry = [node.removeprefix(prefix) for node in sources if node not in patterns]
    all_reads_known = not any(mart.problems for mart in marts.values())
    for entry in rules.entries:
        if any(entry.matches(source.name) for source in sources.values()):
            continue
        errors += entry.problems
        key = entry.pattern.removeprefix(prefix)
        if entry.pattern in marts:
            warnings.append(Problem(entry.location, f"{key} is a mart, so these rules do nothing. Remove them."))
        elif entry.values.keys() & {"ready", "wait"} and all_reads_known:
            if match := closest(key, without_entry, cutoff=0.85):
                errors.append(Problem(entry.location, f"no mart reads {key}. Did you mean {match}?"))
            else:
                warnings.append(Problem(entry.location, f"no mart reads {key}, so nothing waits for it."))
        elif entry.values.keys() & {"description", "owner", "columns"} and all_reads_known:
            hint = did_you_mean(key, without_entry, cutoff=0.85)
            warnings.append(Problem(entry.location, f"no mart reads {key}, so this describes nothing.{hint}"))
    return errors, warnings
