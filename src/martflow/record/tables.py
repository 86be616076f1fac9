"""The tables of the run record. Rows are only ever added. docs/record.md describes each column."""

from martflow.sql.fields import Field

FORMAT_VERSION = 3
RUNS, NODES, EXPECTATIONS = "runs", "node_outcomes", "validation_results"


def _fields(**types: str) -> tuple[Field, ...]:
    common = {"format_version": "INT64", "run_id": "STRING", "attempt": "INT64", "run_date": "DATE"}
    return tuple(Field(name, kind) for name, kind in (common | types).items())


FIELDS = {
    RUNS: _fields(
        status="STRING",
        started_at="TIMESTAMP",
        ended_at="TIMESTAMP",
        planned="STRING",
        backfill="STRING",
        bytes_billed="INT64",
        message="STRING",
        git_commit="STRING",
        started_by="STRING",
        uncommitted="STRING",
        watching_bytes="INT64",
        saved_bytes="INT64",
    ),
    NODES: _fields(
        node_id="STRING",
        kind="STRING",
        status="STRING",
        started_at="TIMESTAMP",
        ended_at="TIMESTAMP",
        seconds="FLOAT64",
        row_count="INT64",
        bytes_billed="INT64",
        slot_ms="INT64",
        job_ids="STRING",
        definition_hash="STRING",
        blocked_by="STRING",
        waiver_reason="STRING",
        message="STRING",
        waived_by="STRING",
        receipt="STRING",
        undone_to="TIMESTAMP",
    ),
    EXPECTATIONS: _fields(
        node_id="STRING",
        node_status="STRING",
        checked_at="TIMESTAMP",
        expectation_key="STRING",
        expectation_type="STRING",
        column_name="STRING",
        severity="STRING",
        result="STRING",
        expected="STRING",
        observed="STRING",
        observed_value="FLOAT64",
        min_bound="FLOAT64",
        max_bound="FLOAT64",
        unexpected_rows="INT64",
        checked_rows="INT64",
    ),
}
