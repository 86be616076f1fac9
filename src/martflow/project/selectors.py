"""Picks part of the graph with dbt's selectors."""

from collections.abc import Collection, Sequence
from fnmatch import fnmatchcase

from martflow.problems import CannotStartError, did_you_mean
from martflow.project.changes import CHANGED_PREFIX, changed_nodes
from martflow.project.nodes import names_a_validation, suite_id
from martflow.project.project import Project
from martflow.sql.names import TableName, normalized


def select_nodes(project: Project, select: Sequence[str] = (), exclude: Sequence[str] = ()) -> set[str]:
    """The chosen nodes, with the sources and validations that guard them. Those select no further marts."""
    wanted, unwanted = _matches(project, select, exclude)
    if not select:
        wanted = set(project.marts)
        wanted |= {node for node in project.validations if not unwanted & set(project.order.parents[node])}
        wanted -= {suite_id(node) for node in unwanted}
    chosen = wanted - unwanted
    if exclude and wanted and not chosen:
        raise CannotStartError("--exclude leaves nothing selected.")
    chosen = with_guards(project, chosen)
    guards = [each for each in exclude if names_a_validation(each)]
    if kept := chosen & project.validations.keys() & _matches(project, (), guards)[1]:
        label = project.label(min(kept))
        raise CannotStartError(f"{label} guards a selected mart, so it cannot be left out. Use --waive {label}.")
    return chosen


def with_guards(project: Project, nodes: Collection[str]) -> set[str]:
    """The nodes with the sources and validations that they wait for, behind views too."""
    chosen = {*nodes, *({suite_id(node) for node in nodes} & project.validations.keys())}
    pending = list(chosen)
    while pending:
        guards = {each for each in project.through_views(pending.pop()) if each not in project.marts} - chosen
        chosen |= guards
        pending += guards
    return chosen


def with_marts_to_stage(project: Project, nodes: Collection[str]) -> set[str]:
    """The nodes, with each mart whose selected suite would check other rows in a night than those that it has."""
    suites = [project.validations[node] for node in nodes if project.checks_staged_rows(node)]
    marts = ((project.marts[str(each.table)], each) for each in suites)
    dated = {
        str(mart.name)
        for mart, suite in marts
        if mart.mode.keeps_history or mart.uses_run_date or suite.looks_at_the_date
    }
    return with_guards(project, {*nodes, *dated})


def named_nodes(project: Project, select: Sequence[str]) -> set[str]:
    """What the selectors name themselves, without what a + adds."""
    return _matches(project, [selector.strip("+ ") for selector in select], ())[0]


def select_validations(project: Project, select: Sequence[str] = (), exclude: Sequence[str] = ()) -> set[str]:
    """The validations that are named, or that check or guard a named table."""

    def concerning(nodes: set[str], guards_too: bool) -> set[str]:
        return {
            node
            for node, each in project.validations.items()
            if nodes & {node, str(each.table), *(map(str, each.reads) if each.is_check else ())}
            or (guards_too and nodes & set(each.guards))
        }

    wanted, unwanted = _matches(project, select, exclude)
    return (concerning(wanted, True) if select else set(project.validations)) - concerning(unwanted, False)


def find_table(project: Project, text: str) -> TableName:
    """A full name, or the bare name of one of the project's tables."""
    if "." in text:
        try:
            return TableName.parse(text, project.settings.project)
        except ValueError as error:
            raise CannotStartError(str(error)) from None
    matches = [name for name in project.tables.values() if name.table == text]
    if len(matches) > 1:
        raise CannotStartError(f"{text} could be {' or '.join(project.label(str(name)) for name in matches)}.")
    if not matches:
        raise CannotStartError(
            f"no table {text}.{did_you_mean(text, (name.table for name in project.tables.values()))}"
        )
    return matches[0]


def _matches(project: Project, select: Sequence[str], exclude: Sequence[str]) -> tuple[set[str], set[str]]:
    wanted = {selector: _pick(project, selector, is_wanted=True) for selector in select}
    unwanted = {selector: _pick(project, selector, is_wanted=False) for selector in exclude}
    # An empty `changed:` is no typo: a pull request need not touch a mart.
    empty = (selector for selector, nodes in (wanted | unwanted).items() if not nodes)
    if unmatched := [selector for selector in empty if not selector.lstrip("+ ").startswith(CHANGED_PREFIX)]:
        raise CannotStartError("\n".join(_explain_no_match(project, selector) for selector in unmatched))
    return set().union(*wanted.values()), set().union(*unwanted.values())


def _pick(project: Project, selector: str, is_wanted: bool) -> set[str]:
    """A mart with a broken .yml may have any tag. It stays in the run, to fail there and not go stale unseen."""
    text = normalized(selector).strip()
    core = text.removeprefix("+").removesuffix("+")
    if core.startswith(CHANGED_PREFIX):
        named = changed_nodes(project, core.removeprefix(CHANGED_PREFIX))
    else:
        named = {node for node, names in _names(project, core).items() if any(fnmatchcase(n, core) for n in names)}
    if is_wanted and core.startswith("tag:"):
        named |= {node for node, mart in project.marts.items() if mart.settings_unreadable}
    graph = project.order if named & project.validations.keys() else project.graph
    ancestors = graph.with_ancestors(named) if text.startswith("+") else named
    if not text.endswith("+"):
        return ancestors
    # An edited validation changes no row, so nothing is below it.
    tables = named - project.validations.keys()
    below = project.graph.with_descendants(tables) if core.startswith(CHANGED_PREFIX) else graph.with_descendants(named)
    return ancestors | below | (validations_reading(project, below) if is_wanted else set())


def validations_reading(project: Project, nodes: Collection[str]) -> set[str]:
    """Those that check one of the nodes, or whose SQL reads or calls one."""
    readers = (child for node in nodes for child in project.order.children[node])
    return project.validations.keys() & {*readers, *map(suite_id, nodes)}


def _names(project: Project, pattern: str) -> dict[str, list[str]]:
    """For each node, the names by which a pattern of this kind can pick it."""
    if pattern.startswith("tag:"):
        return {node: [f"tag:{tag}" for tag in mart.settings.tags] for node, mart in project.marts.items()}
    if names_a_validation(pattern):
        return {
            node: [node] if each.is_check else [suite_id(name) for name in each.table.spellings(pattern)]
            for node, each in project.validations.items()
        }
    return {node: name.spellings(pattern) for node, name in project.tables.items()}


def _explain_no_match(project: Project, selector: str) -> str:
    core = selector.strip("+ ")
    hint = did_you_mean(core, {name for names in _names(project, core).values() for name in names})
    advice = hint or " `martflow graph` lists the names; repeat the option for several."
    return f"the selector {selector!r} matches nothing.{advice}"
