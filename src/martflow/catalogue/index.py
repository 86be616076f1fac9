"""The tables, their columns and the edges between both, which the scripts read in the browser."""

from collections.abc import Mapping
from dataclasses import dataclass

from martflow.catalogue.facts import Facts
from martflow.catalogue.pages import Owners, Page
from martflow.project.column_settings import ColumnPath, path_of
from martflow.project.columns import Column, ColumnId, members_below
from martflow.review.column_graph import ColumnGraph
from martflow.sql.fields import of_fields
from martflow.sql.reach import UNSURE
from martflow.sql.types import NULL, UNKNOWN, Type

_UNTRACED = Column(UNKNOWN, frozenset(), frozenset())


@dataclass(frozen=True)
class _Listed:
    name: str
    type: str
    column: Column


def index_of(facts: Facts, pages: Mapping[str, Page], owners: Owners) -> dict[str, object]:
    """A table is referred to by its place in the list, and a column by that and its own place."""
    project, listings = facts.project, _listings(facts)
    numbers = {node: number for number, node in enumerate(pages)}
    graph = ColumnGraph(facts.lineage, project.tables.keys())
    in_the_graph = [ColumnId(node, path) for node in pages for path in graph.places.get(node, ())]
    graph_numbers = {place: number for number, place in enumerate(in_the_graph)}
    doubted = {child.node for children in graph.doubtful.values() for child in children}
    names = project.tables
    places = {
        ColumnId(node, path): (numbers[node], number)
        for node, listing in listings.items()
        for number, path in enumerate(listing)
    }

    def column_entry(node: str, path: ColumnPath, listed: _Listed) -> dict[str, object]:
        described, info = facts.lineage.descriptions(node).get(path), facts.tables.get(node)
        giver = places.get(described.given_by) if described and described.given_by.node != node else None
        text = described.text if described else info.descriptions.get(path) if info else None
        return _without_blanks(
            name=listed.name,
            type=listed.type,
            description=None if giver else text,
            inherits=giver,
            how=_how(listed.column) if pages[node].kind in ("mart", "function") else None,
            # A whole row has no place among the columns.
            parents=sorted(places.get(each, (numbers[each.node], -1)) for each in listed.column.parents),
            starts=[graph_numbers[each] for each in graph.starts(names[node], path)],
        )

    tables = [
        _without_blanks(
            name=page.name,
            file=page.file,
            kind=page.kind,
            description=page.description,
            owner=page.owner.name,
            owners=[each.key for each in page.owners],
            tags=page.tags,
            badge=(page.trust.word, page.trust.tone),
            deadline=project.marts[node].settings.deadline if node in project.marts else None,
            usedBy=[
                _without_blanks(name=each.name, url=each.url, owner=each.owner and owners(each.owner).name)
                for each in page.used_by
            ],
            doubt=facts.lineage.why_in_doubt(node) if node in doubted else None,
            sameAs=[numbers[each] for each in graph.named(names[node]) if each != node] if node in names else None,
            places=list(graph.places.get(node, {}).values()),
            parents=[numbers[each] for each in project.graph.parents.get(node, ())],
            columns=[column_entry(node, *each) for each in listings.get(node, {}).items()],
        )
        for node, page in pages.items()
    ]
    return {
        "dates": [*map(str, facts.dates)],
        "tables": tables,
        "ownerFiles": {each.name: each.file for each in owners.known.values()},
        # The places of all tables are numbered in one run.
        "sure": [[graph_numbers[each] for each in graph.sure.get(place, ())] for place in in_the_graph],
        "doubtful": {
            graph_numbers[place]: [graph_numbers[each] for each in children]
            for place, children in graph.doubtful.items()
        },
    }


def _without_blanks(**values: object) -> dict[str, object]:
    return {key: value for key, value in values.items() if value}


def _how(column: Column) -> str:
    if column.parents:
        return "computed" if column.steps else "same"
    if "count" in column.steps:
        return "count"
    return "made" if column.steps and UNSURE not in column.steps else "unknown"


def _listings(facts: Facts) -> dict[str, dict[ColumnPath, _Listed]]:
    """The columns that the SQL shows. Where it does not show all, also those that are stored, described or read."""
    project, lineage = facts.project, facts.lineage
    listings = {node: dict[ColumnPath, _Listed]() for node in project.tables}
    stored = {
        node: {tuple(map(str.lower, path)): (path, kind) for path, kind in members_below(of_fields(info.fields))}
        for node, info in facts.tables.items()
        if node in project.marts and not project.marts[node].function
    }
    pending: list[ColumnId] = []

    def add(node: str, spelled: tuple[str, ...], column: Column) -> None:
        path = tuple(map(str.lower, spelled))
        declared = (each.type for name, each in project.settings_of(node).columns.items() if path_of(name) == path)
        kind = _type_name(column.type) or _type_name(stored.get(node, {}).get(path, ((), UNKNOWN))[1])
        listings[node][path] = _Listed(".".join(spelled), kind or next(declared, None) or "", column)
        pending.extend(sorted(column.parents))

    for node in listings:
        for spelled, column in lineage.columns(node).items():
            add(node, spelled, column)
        for path, (spelled, _) in stored.get(node, {}).items():
            if path not in listings[node] and (unlisted := lineage.column(node, path)):
                add(node, spelled, unlisted)
        pending += (ColumnId(node, path) for path in lineage.descriptions(node) if lineage.column(node, path))
    while pending:
        node, path = pending.pop()
        if path and path not in listings[node]:
            add(node, path, lineage.column(node, path) or _UNTRACED)
            pending.append(ColumnId(node, path[:-1]))
    return {node: _fields_after_their_column(listing) for node, listing in listings.items()}


def _fields_after_their_column(listing: dict[ColumnPath, _Listed]) -> dict[ColumnPath, _Listed]:
    ranks = {path: rank for rank, path in enumerate(listing)}
    order = sorted(listing, key=lambda path: [ranks.get(path[:depth], 0) for depth in range(1, len(path) + 1)])
    return {path: listing[path] for path in order}


def _type_name(kind: Type) -> str:
    """Without a struct's fields, which are listed below it."""
    if kind.name == "ARRAY":
        return f"ARRAY<{inner}>" if (inner := _type_name(kind.parts[0])) else ""
    return "" if kind in (UNKNOWN, NULL) else kind.name
