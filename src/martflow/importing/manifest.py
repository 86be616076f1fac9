"""The parts of dbt's manifest.json that the import reads."""

import json
import re
from collections import Counter
from collections.abc import Mapping
from datetime import datetime
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any

from pydantic import AliasChoices, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator

from martflow.problems import CannotStartError
from martflow.sql.names import TableName

MAX_BYTES = 500_000_000
COMPILE = "Run `dbt compile` with production's target, and import its target/manifest.json."
_OLDEST_SCHEMA = 11
"""That of dbt 1.7."""
_BUILT = ("model", "seed", "snapshot")


def as_list(value: Any) -> Any:
    """dbt takes one value in place of a list."""
    return [] if value is None else value if isinstance(value, list) else [value]


Names = Annotated[list[str], BeforeValidator(as_list)]


class _Part(BaseModel):
    model_config = ConfigDict(frozen=True, coerce_numbers_to_str=True, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _drop_nulls(cls, data: Any) -> Any:
        return {key: value for key, value in data.items() if value is not None} if isinstance(data, Mapping) else data


class Parents(_Part):
    nodes: list[str] = []
    macros: list[str] = []


class Column(_Part):
    description: str = ""
    policy_tags: Names = []


class Hook(_Part):
    sql: str = ""


class PartitionBy(_Part):
    field: str = ""
    data_type: str = "date"
    granularity: str = "day"
    range: dict[str, int] | None = None
    time_ingestion_partitioning: bool = False


class Config(_Part):
    """Its other keys are in `model_extra`."""

    model_config = ConfigDict(extra="allow")

    materialized: str = ""
    meta: dict[str, Any] = {}
    group: str | None = None
    labels: dict[str, Any] = {}
    grants: dict[str, Names] = {}
    pre_hook: list[Hook] = Field(default=[], validation_alias=AliasChoices("pre-hook", "pre_hook"))
    post_hook: list[Hook] = Field(default=[], validation_alias=AliasChoices("post-hook", "post_hook"))
    sql_header: str = ""
    partition_by: PartitionBy | None = None
    partition_expiration_days: int | None = None
    require_partition_filter: bool = False
    cluster_by: Names = []
    contract: dict[str, Any] = {}

    incremental_strategy: str = "merge"
    unique_key: Names = []
    partitions: Names = []
    merge_update_columns: Names = []
    merge_exclude_columns: Names = []
    incremental_predicates: Names = []
    predicates: Names = []
    event_time: str | None = None
    batch_size: str = "day"
    lookback: int = 1
    begin: str = ""

    strategy: str = ""
    updated_at: str | None = None
    check_cols: Names = []
    invalidate_hard_deletes: bool = False
    hard_deletes: str = "ignore"
    dbt_valid_to_current: str | None = None
    snapshot_meta_column_names: dict[str, str | None] = {}

    column_types: dict[str, str] = {}
    delimiter: str = ","

    severity: str = "error"
    where: str | None = None
    limit: int | None = None
    fail_calc: str = "count(*)"
    warn_if: str = "!= 0"
    error_if: str = "!= 0"


class Age(_Part):
    count: int | None = None
    period: str = "day"


class Freshness(_Part):
    warn_after: Age = Age()
    error_after: Age = Age()
    filter: str | None = None


class GenericTest(_Part):
    name: str
    namespace: str | None = None
    kwargs: dict[str, Any] = {}


class Node(_Part):
    """A model, a seed, a snapshot, a source or a test."""

    unique_id: str
    resource_type: str
    name: str
    package_name: str = ""
    path: str = ""
    original_file_path: str = ""
    root_path: str | None = None
    database: str = ""
    dataset: str = Field("", alias="schema")
    alias: str | None = None
    identifier: str | None = None
    language: str = "sql"
    raw_code: str = ""
    compiled_code: str | None = None
    description: str = ""
    columns: dict[str, Column] = {}
    meta: dict[str, Any] = {}
    source_meta: dict[str, Any] = {}
    tags: Names = []
    config: Config = Config()
    depends_on: Parents = Parents()

    loaded_at_field: str | None = None
    loaded_at_query: str | None = None
    freshness: Freshness = Freshness()
    source_name: str = ""

    test_metadata: GenericTest | None = None
    attached_node: str | None = None

    @property
    def table(self) -> TableName:
        """Unchecked. dbt lets a name bring its own backticks."""
        return TableName(
            *(part.strip("`") for part in (self.database, self.dataset, self.identifier or self.alias or self.name))
        )

    @property
    def is_ephemeral(self) -> bool:
        return self.config.materialized == "ephemeral"


class Macro(_Part):
    name: str
    package_name: str
    macro_sql: str = ""
    depends_on: Parents = Parents()


class Owner(_Part):
    name: str | None = None
    email: Names = []

    def __str__(self) -> str:
        return self.name or ", ".join(self.email)


class Exposure(_Part):
    name: str
    label: str | None = None
    url: str | None = None
    owner: Owner = Owner()
    depends_on: Parents = Parents()


class Group(_Part):
    name: str
    owner: Owner = Owner()


class Fixture(_Part):
    input: str = ""
    format: str = "dict"
    rows: str | list[dict[str, Any]] | None = None


class UnitTest(_Part):
    name: str
    description: str = ""
    depends_on: Parents = Parents()
    given: list[Fixture] = []
    expect: Fixture = Fixture()
    overrides: dict[str, dict[str, Any] | None] = {}


class Metadata(_Part):
    project_name: str = "marts"
    generated_at: datetime | None = None


class Manifest(_Part):
    metadata: Metadata
    nodes: dict[str, Node]
    sources: dict[str, Node] = {}
    macros: dict[str, Macro] = {}
    exposures: dict[str, Exposure] = {}
    groups: dict[str, Group] = {}
    unit_tests: dict[str, UnitTest] = {}
    disabled: dict[str, Any] = {}
    metrics: dict[str, Any] = {}
    semantic_models: dict[str, Any] = {}
    saved_queries: dict[str, Any] = {}
    functions: dict[str, Any] = {}

    def of_type(self, *kinds: str) -> list[Node]:
        return [node for _, node in sorted(self.nodes.items()) if node.resource_type in kinds]

    @cached_property
    def models(self) -> list[Node]:
        """With the seeds and the snapshots."""
        return self.of_type(*_BUILT)

    @cached_property
    def project(self) -> str:
        """The Google project that holds most of them."""
        return Counter(node.table.project for node in self.models).most_common(1)[0][0]

    def parents_of(self, node: Node | UnitTest | Exposure) -> list[Node]:
        found = (self.nodes.get(each) or self.sources.get(each) for each in dict.fromkeys(node.depends_on.nodes))
        return [each for each in found if each]

    def label(self, node: Node) -> str:
        return node.table.short(self.project)


def read_manifest(path: Path) -> Manifest:
    """Raises CannotStartError, with one message, for a file of which nothing can be imported."""
    document = _document(path)
    metadata = document.get("metadata") if isinstance(document, dict) else None
    kind = str(metadata.get("dbt_schema_version")) if isinstance(metadata, dict) else ""
    if not isinstance(metadata, dict) or not (version := re.search(r"/manifest/v(\d{1,9})\.json", kind)):
        raise CannotStartError(f"{path} is not a manifest of dbt. {COMPILE}")
    if int(version[1]) < _OLDEST_SCHEMA:
        raise CannotStartError(f"{path} is from dbt {metadata.get('dbt_version')}. Compile it with dbt 1.7 or later.")
    if (adapter := metadata.get("adapter_type")) != "bigquery":
        raise CannotStartError(
            f"{path} was compiled for {adapter or 'no warehouse'}, and martflow reads BigQuery's SQL. "
            "Compile it with a BigQuery target."
        )
    try:
        manifest = Manifest.model_validate(document)
    except ValidationError as error:
        fault = error.errors()[0]
        place = " > ".join(map(str, fault["loc"]))
        raise CannotStartError(f"{path} is not as dbt writes it, at {place}: {fault['msg']}. {COMPILE}") from None
    if not manifest.models:
        raise CannotStartError(f"{path} has no model, seed or snapshot.")
    queries = manifest.of_type("model", "snapshot")
    if queries and not any(node.compiled_code for node in queries):
        raise CannotStartError(f"{path} is not compiled, as after `dbt parse`. {COMPILE}")
    return manifest


def _document(path: Path) -> object:
    try:
        if (size := path.stat().st_size) > MAX_BYTES:
            raise CannotStartError(f"{path} has {size:,} bytes, over the limit of {MAX_BYTES:,}.")
        return json.loads(path.read_bytes())
    except OSError as error:
        raise CannotStartError(f"{path} cannot be read: {error.strerror}. {COMPILE}") from None
    except (ValueError, RecursionError) as error:
        raise CannotStartError(f"{path} is cut off, or is not JSON ({error}). {COMPILE}") from None
