"""`martflow check` on 1,000 marts, as a whole process."""

import json
import tempfile
from pathlib import Path

from benchmarks.processes import martflow, measure, median
from benchmarks.projects import layered_graph, layered_project, write_files, write_project

MARTS = 1000
COLUMNS = [f"c{number}" for number in range(20)]


def wide_query(parents: list[str]) -> str:
    """Twenty columns through a CTE, joins and a window."""
    first, *others = [f"marts.{parent}" for parent in parents] or ["raw.events"]
    joins = "".join(f"\nLEFT JOIN {table} AS j{index} USING (id)" for index, table in enumerate(others))
    sums = "".join(f" + IFNULL(j{index}.c1, 0)" for index in range(len(others)))
    return (
        f"WITH recent AS (\n  SELECT * FROM {first} WHERE day >= DATE_SUB(@run_date, INTERVAL 30 DAY)\n)\n"
        f"SELECT id, r.day, r.c0{sums} AS c0, {', '.join(f'r.{name}' for name in COLUMNS[1:])}\n"
        f"FROM recent AS r{joins}\nQUALIFY ROW_NUMBER() OVER (PARTITION BY id ORDER BY r.day DESC) = 1"
    )


def wide_project(root: Path, marts: int) -> Path:
    schema = [{"name": name, "type": "DATE" if name == "day" else "INT64"} for name in ("id", "day", *COLUMNS)]
    files = {f"sql/{name}.sql": wide_query(parents) for name, parents in layered_graph(marts).items()}
    return write_project(root, files | {"data/raw/events.schema.json": json.dumps(schema)})


def with_a_suite(root: Path, marts: int) -> Path:
    """One suite is enough to load Great Expectations."""
    suite = "expectations: [{type: expect_column_values_to_be_unique, kwargs: {column: id}}]"
    return write_files(layered_project(root, marts), {"expectations/marts/m00000.yml": suite})


def main(runs: int = 3) -> None:
    kinds = {"2 columns": layered_project, "22 columns": wide_project, "2 columns, and a suite": with_a_suite}
    for title, write in kinds.items():
        with tempfile.TemporaryDirectory() as scratch:
            command = martflow(write(Path(scratch), MARTS), "check")
            print(f"check, {MARTS:,} marts of {title}: {median([measure(command) for _ in range(runs)])}", flush=True)


if __name__ == "__main__":
    main()
