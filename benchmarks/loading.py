"""Loading data/ on the local target: a large CSV against DuckDB alone, and JSON Lines with a large schema."""

import json
import shutil
import sys
import tempfile
from itertools import cycle, islice
from pathlib import Path

import duckdb

from benchmarks.processes import Usage, martflow, measure
from benchmarks.projects import write_files, write_project

_ROWS = 10_600_000
_MART = {"sql/m.sql": "SELECT * FROM raw.t"}
_COLUMNS = {
    "id": ("INT64", "i"),
    "customer": ("STRING", "'c' || hash(i, 1) % 100000"),
    "zip": ("STRING", "lpad((hash(i, 2) % 100000)::VARCHAR, 5, '0')"),
    "day": ("DATE", "DATE '2024-01-01' + (i % 700)::INTEGER"),
    "sold_at": ("DATETIME", "TIMESTAMP '2024-01-01' + to_seconds(i)"),
    "quantity": ("INT64", "nullif(hash(i, 3) % 20, 0)"),
    "amount": ("FLOAT64", "hash(i, 4) % 1000000 / 100"),
    "paid": ("BOOL", "i % 7 > 0"),
    "note": ("STRING", "'parcel ' || hash(i, 5) % 1000 || ', leave at the door'"),
}
_ALONE = "import sys, duckdb; duckdb.connect(sys.argv[1]).execute('CREATE TABLE t AS FROM read_csv(?)', sys.argv[2:])"
_VALUES = {
    "STRING": "a",
    "INT64": 1,
    "FLOAT64": 1.5,
    "BOOL": True,
    "DATE": "2025-03-01",
    "TIMESTAMP": "2025-03-01 09:00:00 UTC",
    "NUMERIC": "1.25",
}


def _loaded(root: Path, rows: int) -> Usage:
    shutil.rmtree(root / ".martflow", ignore_errors=True)
    return measure(martflow(root, "query", f"SELECT IF(COUNT(*) = {rows}, 1, ERROR('rows are lost')) FROM raw.t"))


def _csv(root: Path) -> None:
    file = write_project(root, {"data/raw/t.csv": "", **_MART}) / "data/raw/t.csv"
    values = ", ".join(f"{value} AS {name}" for name, (_, value) in _COLUMNS.items())
    duckdb.sql(f"SELECT {values} FROM range({_ROWS}) AS numbers(i)").write_csv(str(file))
    alone = measure([sys.executable, "-c", _ALONE, root / "alone.duckdb", file])
    print(f"{file.stat().st_size / 1e9:.2f} GB of CSV into a file of DuckDB's, alone: {alone}", flush=True)
    schema = json.dumps([{"name": name, "type": kind} for name, (kind, _) in _COLUMNS.items()])
    for label, files in (("without a schema", {}), ("with a schema", {"data/raw/t.schema.json": schema})):
        usage = _loaded(write_files(root, files), _ROWS)
        ratios = f"{usage.seconds / alone.seconds:.1f}x the time, {usage.cpu_seconds / alone.cpu_seconds:.1f}x the CPU"
        print(f"martflow {label}: {usage}; {ratios}", flush=True)


def _nested(*widths: int) -> tuple[list[dict[str, object]], dict[str, object]]:
    """A schema with so many fields on each level, and a row that fills them all. Every other record repeats."""
    if len(widths) == 1:
        kinds = {f"f{number}": kind for number, kind in enumerate(islice(cycle(_VALUES), widths[0]))}
        return [{"name": name, "type": kind} for name, kind in kinds.items()], {n: _VALUES[k] for n, k in kinds.items()}
    fields, row = _nested(*widths[1:])
    modes = {f"r{number}": "REPEATED" if number % 2 else "NULLABLE" for number in range(widths[0])}
    schema = [{"name": name, "type": "RECORD", "mode": mode, "fields": fields} for name, mode in modes.items()]
    return schema, {name: [row] if mode == "REPEATED" else row for name, mode in modes.items()}


def _json_lines(root: Path) -> None:
    for label, widths in (("1 field", (1,)), ("324 fields, 5 deep", (3, 3, 3, 3, 4)), ("2,000 fields", (10, 10, 20))):
        schema, row = _nested(*widths)
        files = {"data/raw/t.schema.json": json.dumps(schema), "data/raw/t.jsonl": f"{json.dumps(row)}\n" * 2}
        print(f"two rows of JSON Lines, {label}: {_loaded(write_project(root, files | _MART), 2)}", flush=True)


def main() -> None:
    for part in (_json_lines, _csv):
        with tempfile.TemporaryDirectory() as scratch:
            part(Path(scratch))
