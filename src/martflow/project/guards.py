"""Works out which marts each validation guards, from what the SQL reads."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase

from martflow.problems import Problem, did_you_mean
from martflow.project.graph import Graph
from martflow.project.marts import Mart
from martflow.project.nodes import suite_id
from martflow.project.validations import CHECKS_FOLDER, FOLDER, Validation


def wire(
    validations: Sequence[Validation], inputs: Mapping[str, Collection[str]], marts: Mapping[str, Mart], lineage: Graph
) -> tuple[dict[str, Validation], Graph]:
    """The validations with their guards, and the order of all nodes. `inputs` are the nodes each one reads."""
    wired = {}
    for validation in validations:
        if validation.is_check:
            tables = [node for node in inputs[validation.id] if not (node in marts and marts[node].function)]
            wired[validation.id] = _wire_check(validation, tables, marts, lineage)
        else:
            wired[validation.id] = _wire_suite(validation, marts, lineage)
    order = _order(wired.values(), inputs, marts, lineage)
    on_cycles = order.cycles()
    # A check's own choice of guards closes no cycle, so suites and `guards:` take the blame.
    for node in [node for node in on_cycles if node in wired]:
        if not wired[node].is_check or wired[node].suite.guards:
            wired[node] = wired[node].with_problems(_cycle_problem(wired[node], on_cycles[node]))
    # The suite of a view waits for what the view shows. That closes no cycle, so it is added only now.
    views = {node: str(each.table) for node, each in wired.items() if _is_of_a_sound_view(each, marts)}
    inputs = {**inputs, **{node: [*inputs[node], *lineage.parents[view]] for node, view in views.items()}}
    return wired, _order(wired.values(), inputs, marts, lineage) if on_cycles or views else order


def _is_of_a_sound_view(validation: Validation, marts: Mapping[str, Mart]) -> bool:
    mart = None if validation.is_check else marts.get(str(validation.table))
    return bool(mart and not mart.mode.stores_rows and not mart.problems)


def _order(
    validations: Iterable[Validation], inputs: Mapping[str, Collection[str]], marts: Collection[str], lineage: Graph
) -> Graph:
    parents = {node: list(each) for node, each in lineage.parents.items()}
    for validation in validations:
        own_source = [] if validation.is_check or str(validation.table) in marts else [str(validation.table)]
        parents[validation.id] = [] if validation.problems else [*own_source, *inputs[validation.id]]
        for mart in validation.guards:
            parents[mart].append(validation.id)
    return Graph(parents)


def _wire_suite(suite: Validation, marts: Mapping[str, Mart], lineage: Graph) -> Validation:
    table = str(suite.table)
    if table not in marts:
        return replace(suite, guards=tuple(lineage.children[table]))
    if marts[table].function:
        message = "a function has no rows to check. Give the suite to a mart that calls it."
        suite = suite.with_problems(Problem(suite.locate(), message))
    former = marts[table].former_name
    return replace(suite, guards=(table,), former_id=suite_id(former) if former else None)


def _wire_check(check: Validation, inputs: Collection[str], marts: Mapping[str, Mart], lineage: Graph) -> Validation:
    # Read from the raw file, so that a mistake elsewhere in it does not lose the list.
    data = check.file.data if check.file else None
    listed = data.get("guards") if isinstance(data, dict) else None
    unknown_reads = check.sql is None
    unknown_list = check.file is None and check.path != check.query_path
    fallback = set(marts) if unknown_reads or unknown_list else _readers_below(inputs, marts, lineage)
    if not isinstance(listed, list | str):
        return replace(check, guards=tuple(sorted(fallback)))
    guards: set[str] = set()
    for index, entry in enumerate(listed.split(",") if isinstance(listed, str) else listed):
        pattern = str(entry).strip()
        spellings = {node: mart.name.spellings(pattern) for node, mart in marts.items()}
        if matched := {node for node in marts if any(fnmatchcase(each, pattern) for each in spellings[node])}:
            guards |= matched
        else:
            hint = did_you_mean(pattern, (each for names in spellings.values() for each in names))
            check = check.with_problems(Problem(check.locate("guards", index), f"guards: no mart {pattern}.{hint}"))
            guards |= fallback
    return replace(check, guards=tuple(sorted(guards)))


def _readers_below(inputs: Collection[str], marts: Collection[str], lineage: Graph) -> set[str]:
    """The marts that read one of the inputs, and descend from every input that is a mart."""
    guards = {child for node in inputs for child in lineage.children[node]}
    for node in inputs:
        if node in marts:
            guards &= lineage.with_descendants(lineage.children[node])
    return guards


def _cycle_problem(validation: Validation, cycle: Sequence[str]) -> Problem:
    position = cycle.index(validation.id)
    read, guarded = cycle[(position + 1) % len(cycle)], cycle[position - 1]
    if validation.is_check:
        message = f"guards: the query reads {read}, so it cannot also run before {guarded}. Take that off the list."
        return Problem(validation.locate("guards"), message)
    location = next((at for name, at in validation.reads.items() if str(name) == read), validation.locate())
    return Problem(
        location,
        f"the suite reads {read}, which is built only after this suite has passed. "
        f"Write the rule as a validation query in {FOLDER}/{CHECKS_FOLDER}/.",
    )
