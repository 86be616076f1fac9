"""Finds marts that compute much the same columns from the same sources, whatever they call them."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache

from martflow.problems import CannotStartError, Location, Problem, counted
from martflow.project.changes import changed_tables, is_under_git
from martflow.project.columns import ColumnId, ColumnLineage
from martflow.project.graph import Graph
from martflow.sql.reach import ELEMENT, UNSURE

_LEAST_SHARE, _LEAST_COLUMNS, _MOST_FOR_A_MART = 0.7, 2, 5
# One author writes these where another does not, for the same figure.
_COSMETIC = {"cast", "trycast", "coalesce", "round", "literal 0", ELEMENT, UNSURE}
_MAIN_BRANCHES = ("origin/HEAD", "origin/main", "main", "origin/master", "master", "HEAD")


@dataclass(frozen=True)
class _Recipe:
    """The columns of sources that a column goes back to, and all that is done to them, in any order."""

    roots: frozenset[ColumnId]
    steps: frozenset[str]


@dataclass(frozen=True)
class LookAlike:
    mart: str
    other: str
    columns: tuple[tuple[str, str], ...]
    """Each of the mart's with its like in the other."""
    share: float
    """Of the columns that either has."""


def look_alikes(lineage: ColumnLineage, of: Collection[str]) -> dict[str, list[LookAlike]]:
    """The closest first. A mart that reads another reuses it, and is no look-alike."""
    graph, sources = lineage.project.graph, lineage.project.sources.keys()
    above = cache(lambda node: graph.with_ancestors([node]))
    recipes = _recipes(lineage, graph.with_descendants(sources & graph.with_ancestors(of)))
    having = defaultdict(list)
    for node, own in recipes.items():
        for recipe in own:
            having[recipe].append(node)

    def compared(node: str, own: dict[_Recipe, str]) -> Iterator[LookAlike]:
        # One that has enough in common has one of the rarest too, so a key that every mart has costs nothing.
        rarest = sorted(own, key=lambda each: len(having[each]))[: len(own) - math.floor(_LEAST_SHARE * len(own)) + 1]
        for other in {each for recipe in rarest for each in having[recipe]} - above(node):
            shared = own.keys() & recipes[other].keys()
            share = len(shared) / (len(own) + len(recipes[other]) - len(shared))
            if share < _LEAST_SHARE or len(shared) < _LEAST_COLUMNS or node in above(other):
                continue
            # Keys and labels in common are not enough, where either computes something.
            if any(each.steps for each in shared) or not any(each.steps for each in (*own, *recipes[other])):
                pairs = tuple((name, recipes[other][recipe]) for recipe, name in own.items() if recipe in shared)
                yield LookAlike(node, other, pairs, share)

    found = {node: list(compared(node, own)) for node, own in recipes.items() if node in of}
    return {
        node: sorted(each, key=lambda like: (-like.share, like.other))[:_MOST_FOR_A_MART]
        for node, each in found.items()
        if each
    }


def in_groups(found: Mapping[str, Sequence[LookAlike]]) -> list[tuple[list[str], LookAlike]]:
    """The marts that likenesses connect, each group with its closest pair. Those with the most in common come first."""
    likes = sorted((like for each in found.values() for like in each), key=lambda like: (-like.share, like.mart))
    neighbours = defaultdict(list)
    for like in likes:
        neighbours[like.mart].append(like.other)
        neighbours[like.other].append(like.mart)
    graph, groups, grouped = Graph(neighbours), [], set[str]()
    for like in likes:
        if like.mart not in grouped:
            grouped |= (members := graph.with_ancestors([like.mart]))
            groups.append((sorted(members), like))
    return sorted(groups, key=lambda group: -len(group[1].columns))


def _recipes(lineage: ColumnLineage, nodes: Collection[str]) -> dict[str, dict[_Recipe, str]]:
    """For each mart among the nodes, the name of its column with each recipe."""
    project, known = lineage.project, dict[ColumnId, _Recipe]()
    graph = project.graph.restricted_to(set(nodes) - project.graph.on_cycles())
    sources: dict[str, frozenset[ColumnId]] = {}

    def recipe_of(place: ColumnId) -> _Recipe:
        if place not in known:
            column = lineage.column(*place) if place.path and place.node in project.marts else None
            if column is None or not (column.parents or column.steps - {UNSURE}):
                known[place] = _Recipe(frozenset([place]), frozenset())  # Nothing is known beyond it.
            else:
                parents = list(map(recipe_of, column.parents))
                # COUNT(*) names no column, and is of the rows of the mart's sources.
                roots = frozenset().union(*(each.roots for each in parents)) or sources.get(place.node, frozenset())
                known[place] = _Recipe(roots, column.steps.union(*(each.steps for each in parents)) - _COSMETIC)
        return known[place]

    found = {}
    for node in graph.parents_first():
        own = [ColumnId(node, ())] if node in project.sources else []
        sources[node] = frozenset(own).union(*(sources[each] for each in graph.parents[node]))
        if node in project.marts and not project.marts[node].function:
            names = filter(None, lineage.shape(node).names)
            found[node] = {recipe_of(ColumnId(node, (name.lower(),))): name for name in names}
    return found


def warnings(lineage: ColumnLineage) -> Iterator[Problem]:
    """For the marts that differ from the main branch, while their author can still choose to reuse."""
    project = lineage.project
    for branch in _MAIN_BRANCHES if is_under_git(project.root) else ():
        with suppress(CannotStartError):
            changed = changed_tables(project, branch) & project.marts.keys()
            for node, (like, *_) in look_alikes(lineage, changed).items():
                other, owner = project.label(like.other), project.owner(like.other)
                yield Problem(
                    Location(project.marts[node].path),
                    f"{project.label(node)} looks like {other}{f' (owner {owner})' if owner else ''}, which computes "
                    f"{counted(len(like.columns), 'column')} the same way from the same sources. "
                    "Unless you need other rows, read that one.",
                )
            return
