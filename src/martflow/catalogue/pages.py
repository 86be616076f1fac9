"""What has a page: each mart, source and function, and each validation query. A suite is on its table's page."""

import hashlib
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from martflow.catalogue.facts import Facts
from martflow.catalogue.trust import Trust
from martflow.project.names import slug
from martflow.project.nodes import suite_id
from martflow.project.outside_readers import OutsideReader
from martflow.project.validations import Validation

_KINDS = ("mart", "seed", "source", "function", "check")


class Owner(NamedTuple):
    name: str
    """Empty for what nobody owns."""

    @property
    def key(self) -> str:
        """Growth and growth are one team, as they are for alerts."""
        return slug(self.name) if self.name else "no.owner"

    @property
    def file(self) -> str:
        return _file_name(self.key)


class Owners:
    """Gives each team the spelling that it was first met in."""

    def __init__(self) -> None:
        self.known: dict[str, Owner] = {}

    def __call__(self, name: str | None) -> Owner:
        owner = Owner(name or "")
        return self.known.setdefault(owner.key, owner)


@dataclass(frozen=True)
class Page:
    node: str
    name: str
    kind: str
    description: str
    owner: Owner
    suite_owners: Sequence[Owner]
    """Who gets its validation's alerts, and then the owners of the shared files in it."""
    trust: Trust
    validation: Validation | None
    """Its own suite, or the validation query itself."""
    tags: Sequence[str] = ()
    used_by: Sequence[OutsideReader] = ()

    @cached_property
    def file(self) -> str:
        return _file_name(self.name)

    @property
    def owners(self) -> list[Owner]:
        return list(dict.fromkeys([self.owner, *self.suite_owners]))

    @property
    def is_a_mart(self) -> bool:
        return self.kind in ("mart", "seed")


def _file_name(name: str) -> str:
    """It depends on the name alone, so links last. A name that some file system would bend gets a digest."""
    if re.fullmatch(r"[a-z0-9_][a-z0-9_.-]{0,99}", name):
        return f"{name}.html"
    digest = hashlib.sha256(name.encode(errors="replace")).hexdigest()[:10]
    return f"{re.sub(r'[^a-z0-9_.]+', '-', name.lower())[:80]}--{digest}.html"


def pages_of(facts: Facts, trust: Mapping[str, Trust], owners: Owners) -> dict[str, Page]:
    """By node, in the order of the first page's list."""
    project, pages = facts.project, []
    for node in sorted(trust):
        mart, info, check = project.marts.get(node), facts.tables.get(node), project.validations.get(node)
        validation = check or project.validations.get(suite_id(node))
        given = check.suite.description if check else project.settings_of(node).description
        suite_owners = (
            [project.owner(validation.id), *filter(None, (each.owner for each in validation.suites))]
            if validation
            else []
        )
        pages.append(
            Page(
                node=node,
                name=project.label(node),
                kind="check" if check else "seed" if mart and mart.seed is not None else project.kind(node).value,
                description=given or (info.descriptions.get((), "") if info else ""),
                owner=owners(project.owner(node)),
                suite_owners=list(dict.fromkeys(map(owners, suite_owners))),
                trust=trust[node],
                validation=validation,
                tags=mart.settings.tags if mart else (),
                used_by=mart.used_by if mart else (),
            )
        )
    return {page.node: page for page in sorted(pages, key=lambda page: (_KINDS.index(page.kind), page.name))}
