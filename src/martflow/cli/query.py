"""`martflow query`."""

import json
import sys
from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime
from decimal import Decimal
from typing import Annotated

import typer
from rich.cells import cell_len

from martflow.cli.options import Json, ProjectDir, RunDate, Target
from martflow.cli.terminal import FAILED, OK, console, jsonable, plain, print_errors_as_json, print_json
from martflow.orchestration.credentials import connect
from martflow.problems import CannotStartError, InvalidFileError, WarehouseError, counted
from martflow.project.project import load_project
from martflow.project.settings import project_root
from martflow.run.signals import Signals
from martflow.sql.plain_query import with_parameters
from martflow.sql.references import analyse
from martflow.warehouse.protocol import Charge, Query
from martflow.warehouse.stop import StoppedError


def command(
    sql: Annotated[str, typer.Argument(metavar="SQL", help="A BigQuery SELECT, or - to read it from standard input.")],
    run_date: RunDate = None,
    target: Target = None,
    as_json: Json = False,
    project_dir: ProjectDir = None,
) -> int:
    project, signals = load_project(project_root(project_dir)), Signals()
    run_date = run_date or project.settings.run_date(datetime.now(UTC))
    sql = sys.stdin.read().removeprefix("\ufeff") if sql == "-" else sql
    query = Query(with_parameters(sql, project.settings.date_parameters, {}), {"run_date": run_date})
    try:
        analyse(query.sql, query.path, project.settings.project)
    except InvalidFileError as error:
        raise CannotStartError(str(error), error.problems) from None
    charge = Charge(maximum_bytes_billed=project.settings.maximum_bytes_billed)
    try:
        with connect(project, target) as warehouse:
            placed = replace(query, sql=warehouse.placement.resolved(query.sql, query.path))
            rows = signals.run_stoppable(lambda: warehouse.on_behalf_of(charge).query(placed, signals.stop))
    except StoppedError:
        return signals.exit_code
    except WarehouseError as error:
        console(stderr=True).print(plain(error, "red"))
        if as_json:
            print_errors_as_json(str(error))
        return FAILED
    if as_json:
        print_json(rows.as_dicts())
    else:
        print_table(rows.columns, rows.values)
        print(counted(len(rows.values), "row"))
    return OK


def print_table(columns: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    """Never cuts or wraps a value, so that the output can be searched and paged."""
    cells = [[_cell(value) for value in row] for row in (columns, *rows)]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    numeric = [any(isinstance(row[index], int | float | Decimal) for row in rows) for index in range(len(columns))]
    for line in (cells[0], ["-" * width for width in widths], *cells[1:]):
        padding = [" " * (width - cell_len(cell)) for cell, width in zip(line, widths, strict=True)]
        aligned = (pad + cell if right else cell + pad for cell, pad, right in zip(line, padding, numeric, strict=True))
        print("  ".join(aligned).rstrip())


def _cell(value: object) -> str:
    shown = jsonable(value)
    text = "NULL" if value is None else shown if isinstance(shown, str) else json.dumps(shown, ensure_ascii=False)
    return plain(text.replace("\n", "\\n").replace("\t", "\\t")).plain
