"""A snapshot keeps dbt's four columns, so that its table and its readers stay as they are."""

from martflow.importing.drafts import Draft, columns_named
from martflow.importing.sql_text import indented
from martflow.importing.verdicts import LeftError
from martflow.sql.names import quoted

_COLUMNS = ("dbt_scd_id", "dbt_updated_at", "dbt_valid_from", "dbt_valid_to")
_NOW = "CURRENT_TIMESTAMP()"


def fill(draft: Draft) -> None:
    config = draft.node.config
    if config.strategy not in ("timestamp", "check"):
        raise LeftError(f"martflow does not know the strategy {config.strategy}. Keep it in dbt.")
    if config.hard_deletes == "new_record" or config.dbt_valid_to_current:
        setting = "dbt_valid_to_current" if config.dbt_valid_to_current else "hard_deletes: new_record"
        raise LeftError(f"martflow's snapshots have nothing like {setting}. Keep it in dbt.")
    key = columns_named(config.unique_key, "unique_key")
    names = columns_named([config.snapshot_meta_column_names.get(each) or each for each in _COLUMNS], "meta column")
    version_id, updated_at, valid_from, valid_to = names
    start = config.updated_at or _NOW
    parts = ", '|', ".join(f"COALESCE(CAST({each} AS STRING), '')" for each in (*map(quoted, key), start))
    draft.sql = (
        f"SELECT\n  *,\n  TO_HEX(MD5(CONCAT({parts}))) AS {version_id},\n  {start} AS {updated_at},\n"
        f"  {start} AS {valid_from},\n  NULLIF({start}, {start}) AS {valid_to}\nFROM (\n{indented(draft.sql)}\n)"
    )
    versions: dict[str, object] = {"valid_from": valid_from, "valid_to": valid_to}
    if config.strategy == "timestamp":
        versions["compare"] = [valid_from]
    elif config.check_cols == ["all"]:
        versions["ignore"] = [version_id, updated_at]
    else:
        versions["compare"] = columns_named(config.check_cols, "check_cols")
    if config.strategy == "check" and config.updated_at:
        draft.verdict.doubts.append(
            f"martflow opens a version only if {start} is later than before, and dbt did so in any case. "
            "See that it moves with each change."
        )
    if not (config.invalidate_hard_deletes or config.hard_deletes == "invalidate"):
        versions["keep_missing"] = True
    draft.settings |= {"mode": "snapshot", "unique_key": key, "versions": versions}
