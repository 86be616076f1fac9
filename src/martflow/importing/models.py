"""Makes the draft of a model, a seed or a snapshot."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from martflow.importing import incremental, seeds, snapshots
from martflow.importing.drafts import Draft, columns_named
from martflow.importing.hooks import access_of
from martflow.importing.macros import Macros
from martflow.importing.manifest import Manifest, Node
from martflow.importing.rendering import RenderingError, render
from martflow.importing.sql_text import query_of, tidy, with_jinja_comments, with_short_names, written
from martflow.importing.verdicts import LeftError
from martflow.problems import InvalidFileError, Location, listed
from martflow.project.mart_settings import MartSettings
from martflow.project.models import validate

_MODES = {"table": "table", "view": "view", "ephemeral": "view"}
_ONLY_FOR_PEOPLE = ("description", "owner", "tags", "labels", "used_by")
# What these say is in the node's name, holds in martflow anyway, or is about dbt's own work.
_WITH_NO_EFFECT = {
    *("enabled", "alias", "schema", "database", "target_schema", "target_database", "tags", "docs", "persist_docs"),
    *("quoting", "quote_columns", "access", "packages", "static_analysis", "on_configuration_change"),
    *("on_schema_change", "concurrent_batches", "latest_version_pointer"),
}
_ABOUT_ACCESS_OR_EXPIRY = ("grant_access_to", "kms_key_name", "hours_to_expiration", "resource_tags")


def draft_of(node: Node, manifest: Manifest, macros: Macros, folder: Path) -> Draft:
    """`folder` is where the dbt project may be, with its seeds."""
    draft = Draft(node, manifest.project)
    try:
        _check_name(node)
        draft.settings = _described(node, manifest) | _layout(draft) | access_of(node, macros)
        if node.resource_type == "seed":
            seeds.fill(draft, manifest, folder)
        else:
            _fill_query(draft, manifest, macros)
        _note_the_rest(draft)
        draft.settings = dict(_valid_settings(draft))
    except LeftError as error:
        draft.verdict.why_left = str(error)
    return draft


def owner_of(node: Node, manifest: Manifest) -> str | None:
    given = (node.source_meta | node.meta | node.config.meta).get("owner")
    if isinstance(given, dict):
        given = given.get("name") or given.get("email")
    group = next((each for each in manifest.groups.values() if each.name == node.config.group), None)
    owner = ", ".join(map(str, given)) if isinstance(given, list) else given or (group and str(group.owner))
    return str(owner) if owner else None


def columns_of(node: Node) -> dict[str, dict[str, str]]:
    columns = {}
    for name, column in node.columns.items():
        given = {"description": column.description.strip(), "policy_tag": next(iter(column.policy_tags), "")}
        if given := {key: value for key, value in given.items() if value}:
            columns[name.replace("`", "")] = given
    return columns


def _check_name(node: Node) -> None:
    try:
        if node.table.checked().is_wildcard:
            raise ValueError("it ends in *.")
    except ValueError as error:
        raise LeftError(f"BigQuery does not take its name: {error}") from None


def _described(node: Node, manifest: Manifest) -> dict[str, Any]:
    readers = (each for _, each in sorted(manifest.exposures.items()) if node.unique_id in each.depends_on.nodes)
    used_by = (
        {"name": each.label or each.name, "url": _address(each.url), "owner": str(each.owner)} for each in readers
    )
    return {
        "description": node.description.strip(),
        "owner": owner_of(node, manifest),
        "tags": sorted(set(node.tags)),
        "labels": node.config.labels,
        "used_by": [{key: value for key, value in each.items() if value} for each in used_by],
        "columns": columns_of(node),
    }


def _address(url: str | None) -> str | None:
    """dbt takes one without its scheme."""
    return f"https://{url}" if url and ":" not in url else url


def _layout(draft: Draft) -> dict[str, Any]:
    config = draft.node.config
    if config.materialized in ("view", "ephemeral"):
        return {}
    cluster_by = [name for each in config.cluster_by for name in each.split(",")]
    layout: dict[str, Any] = {"cluster_by": columns_named(cluster_by, "cluster_by")}
    if (by := config.partition_by) is None:
        return layout
    if by.time_ingestion_partitioning:
        raise LeftError("It is partitioned by ingestion time. Partition it by a column, in a new table.")
    grain = by.granularity.lower()
    if grain == "hour":
        raise LeftError("It is partitioned by the hour, and martflow by the day at least. Partition it by the day.")
    layout["partition_by"] = columns_named([by.field], "partition_by")[0]
    if by.data_type.lower() == "int64" and by.range:
        layout["partition_range"] = {"step" if key == "interval" else key: value for key, value in by.range.items()}
    else:
        layout["partition_grain"] = None if grain == "day" else grain
        layout["partition_expiration_days"] = config.partition_expiration_days
    return layout | {"require_partition_filter": config.require_partition_filter}


def _fill_query(draft: Draft, manifest: Manifest, macros: Macros) -> None:
    node, kind = draft.node, draft.node.config.materialized
    if node.language != "sql":
        raise LeftError(f"It is written in {node.language}. Keep it in dbt, or write it in SQL.")
    if kind not in (*_MODES, "incremental", "snapshot"):
        raise LeftError(f"martflow has no mode for the materialization {kind}. Keep it in dbt, or make it a table.")
    draft.sql = query_of(node, manifest)
    draft.verdict.doubts += macros.doubts(node, draft.sql)
    if kind == "snapshot":
        snapshots.fill(draft)
    draft.sql = _header(draft, macros) + draft.sql
    if kind == "incremental":
        incremental.fill(draft, manifest, macros)
    elif kind in _MODES:
        _fill_plain(draft, _MODES[kind])
    draft.sql = with_jinja_comments(draft.sql, node.raw_code)


def _header(draft: Draft, macros: Macros) -> str:
    try:
        header = render(draft.node.config.sql_header, draft.node, macros)
    except RenderingError as error:
        raise LeftError(f"Only dbt can render its sql_header: {error}. Move it by hand.") from None
    return f"{tidy(with_short_names(header, draft.project))}\n\n" if header.strip() else ""


def _fill_plain(draft: Draft, mode: str) -> None:
    node, verdict = draft.node, draft.verdict
    draft.settings["mode"] = mode
    if node.is_ephemeral:
        verdict.remarks.append("It was ephemeral, and is now a view.")
    if written(node.table, draft.project) in draft.sql and node.table in draft.analysed().reads:
        raise LeftError("It reads its own table, and is not incremental. Move it by hand, with the mode that fits.")
    if draft.settings.get("partition_by"):
        verdict.remarks.append(
            "martflow replaces a partitioned table that it never built only when told to: give its first run "
            f"`--select {node.table.short(draft.project)} --full-refresh`."
        )
    if mode == "view":
        _take_policy_tags_off(draft)


def _take_policy_tags_off(draft: Draft) -> None:
    columns = draft.settings["columns"]
    if tagged := [name for name, column in columns.items() if column.pop("policy_tag", None)]:
        draft.settings["columns"] = {name: column for name, column in columns.items() if column}
        draft.verdict.doubts.append(
            f"BigQuery keeps no policy tag on a view. Give that of {listed(tagged)} to the table behind it."
        )


def _note_the_rest(draft: Draft) -> None:
    config, verdict = draft.node.config, draft.verdict
    others = {key for key, value in (config.model_extra or {}).items() if value not in (None, "", [], {})}
    for key in sorted(others.intersection(_ABOUT_ACCESS_OR_EXPIRY)):
        verdict.doubts.append(f"martflow has no setting for a model's {key}. See to it in BigQuery.")
    if config.contract.get("enforced"):
        verdict.doubts.append(
            "Its contract set the order of its columns, and checked their types and constraints. "
            "See that the query has that order, and write the checks in its suite."
        )
    if unmoved := sorted(others - _WITH_NO_EFFECT - set(_ABOUT_ACCESS_OR_EXPIRY)):
        verdict.remarks.append(f"Not moved: the config {listed(unmoved)}.")
    if meta := sorted((draft.node.meta | config.meta).keys() - {"owner"}):
        verdict.remarks.append(f"Not moved: the meta {listed(meta)}.")


def _valid_settings(draft: Draft) -> Iterator[tuple[str, Any]]:
    """Each is tried alone, before it can be shared with other marts."""
    for key, value in draft.settings.items():
        if value in (None, False, "", [], {}):
            continue
        try:
            validate(MartSettings, {key: value}, lambda _: Location(draft.node.name))
            yield key, value
        except InvalidFileError as error:
            why = re.sub(rf"^{key}: ", "", error.problems[0].message)
            if key not in _ONLY_FOR_PEOPLE:
                raise LeftError(f"martflow refuses its {key}: {why}") from None
            draft.verdict.remarks.append(f"Its {key} did not move: {why}")
