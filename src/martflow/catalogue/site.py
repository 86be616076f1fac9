"""Turns the facts into the site's files. Templates escape all text, and scripts set only `textContent`."""

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from datetime import datetime
from functools import partial
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from martflow.catalogue.cost import builds_of, cost_of
from martflow.catalogue.exemptions import exemptions_of
from martflow.catalogue.facts import Facts
from martflow.catalogue.findings import line_of, rule_of
from martflow.catalogue.health import Health, deadline_results, guards_of, health_of
from martflow.catalogue.highlight import highlighted
from martflow.catalogue.index import index_of
from martflow.catalogue.owners import owner_views
from martflow.catalogue.pages import Owners, Page, pages_of
from martflow.catalogue.results import day_results, results_of
from martflow.catalogue.trust import trust_in
from martflow.planning.outcomes import in_bytes
from martflow.problems import InvalidFileError, counted
from martflow.project.changes import git_commit
from martflow.project.files import read_text
from martflow.project.models import format_duration
from martflow.review.look_alikes import in_groups, look_alikes

_HERE = Path(__file__).parent
_COMPACT = {"separators": (",", ":"), "ensure_ascii": False}


def site_files(facts: Facts) -> dict[str, str]:
    """The text of each, by its path."""
    project, owners, exemptions = facts.project, Owners(), exemptions_of(facts)
    pages = pages_of(facts, trust_in(facts, exemptions), owners)
    health, alike = health_of(facts, pages, exemptions), look_alikes(facts.lineage, project.marts)
    views = owner_views(facts, pages, health, owners)
    # A suite is told of on the page of its table.
    homes = pages | {page.validation.id: page for page in pages.values() if page.validation}
    environment = _environment()
    environment.filters["linked"] = partial(_linked, {project.label(node): page for node, page in homes.items()})
    environment.globals.update(
        facts=facts,
        pages=homes,
        owner_named=owners,
        owners=[view.owner for view in views],
        title=project.settings.title,
        commit=git_commit(project.root),
    )

    def render(template: str, root: str = "", **values: object) -> str:
        return environment.get_template(template).render(root=root, **values)

    return {
        **dict(_assets()),
        # A script, since a page that is opened from a file may not fetch one.
        "data.js": f"const DATA = {json.dumps(index_of(facts, pages, owners), separators=(',', ':'))};\n",
        **{
            f"tables/{page.file}": render(
                "table.html", "../", page=page, alike=alike.get(node), **_about(facts, page, health)
            )
            for node, page in pages.items()
        },
        **{f"owners/{view.owner.file}": render("owner.html", "../", view=view) for view in views},
        "owners.html": render("owners.html", views=views),
        "health.html": render("health.html", health=health),
        "cost.html": render("cost.html", cost=cost_of(facts, pages)),
        "look-alikes.html": render("look-alikes.html", groups=in_groups(alike)),
        "index.html": render("index.html", listed=list(pages.values())),
    }


def _linked(named: Mapping[str, Page], sentence: str) -> list[tuple[str, Page | None]]:
    """Its pieces, each with the page that it names."""
    return [(piece, named.get(piece)) for piece in re.split(r"([.,:]?(?: |$))", sentence)]


def _environment() -> Environment:
    environment = Environment(
        loader=FileSystemLoader(_HERE / "templates"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    environment.policies["json.dumps_kwargs"] = _COMPACT
    environment.tests["date"] = re.compile(r"\d{4}-\d\d-\d\d").fullmatch
    environment.filters.update(
        counted=counted, bytes=lambda size: in_bytes(int(size)), duration=_duration, rule=rule_of, line=line_of
    )
    return environment


def _duration(seconds: float) -> str:
    """Local builds take hundredths of a second."""
    return f"{seconds:.2f}s" if seconds < 1 else format_duration(seconds)


def _assets() -> Iterator[tuple[str, str]]:
    for path in sorted((_HERE / "assets").rglob("*.*")):
        yield path.relative_to(_HERE).as_posix(), path.read_text(encoding="utf-8")


def _about(facts: Facts, page: Page, health: Health) -> Mapping[str, object]:
    """What table.html shows."""
    project, node, validation = facts.project, page.node, page.validation
    mart, last = project.marts.get(node), facts.last_outcome(node)
    path = mart.path if mart else validation.query_path if validation else None
    guards = guards_of(project, node) if mart else []
    data = {
        "name": page.name,
        "builds": builds_of(facts, node) if page.is_a_mart and node in facts.past else None,
        "probes": day_results(facts, node) if page.kind == "source" and node in facts.past else None,
        "deadlines": deadline_results(facts, node) if mart else None,
        "results": results_of(facts, validation) if validation and validation.id in facts.past else None,
    }
    return {
        "mart": mart,
        "source": project.sources.get(node),
        "path": path,
        "sql": highlighted(_text_of(project.root, path)) if path and page.kind != "seed" else "",
        "team": project.settings.owner_named(page.owner.name),
        "problems": project.problems_of({node, validation.id if validation else node}),
        "last_date": last[0] if last else None,
        "last": last[1] if last else None,
        "ended": datetime.fromtimestamp(last[1].ended_at, project.settings.zone) if last else None,
        "guards": [each for each in guards if each is not validation],
        "further_up": len(project.validations.keys() & project.order.with_ancestors([node])) if not guards else 0,
        "snoozes": [each for each in health.snoozes if each[0] is page],
        "waivers": [each for each in health.waivers if each.page is page],
        "data": data,
    }


def _text_of(root: Path, path: str) -> str:
    with suppress(InvalidFileError):  # Its page says why not.
        return read_text(root, path).rstrip()
    return ""
