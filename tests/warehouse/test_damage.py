"""A damaged row of what martflow keeps for itself is named, and stops nothing."""

import itertools
import re
from unittest import mock

import pytest

from martflow.problems import CannotStartError
from martflow.record.tables import FIELDS
from martflow.sql.names import TableName, quoted
from martflow.warehouse.duckdb.syntax import qualified
from martflow.warehouse.stop import Stop
from tests.driver import Site
from tests.helpers import on_both, on_duckdb
from tests.planning.stored import PARTITION, march

DAILY = ("SELECT day, SUM(n) AS n FROM raw.s WHERE day = @run_date GROUP BY day", PARTITION)
LEARNED = "date_column: day\nexpectations: [{type: expect_table_row_count_to_be_between, history: {within: 900%}}]"
COMMANDS = (["status"], ["history"], ["history", "raw.s"], ["docs"], ["repair", "--accept"])
# Each is put into a copy of a sound row.
FAULTS = {
    "runs": {"status": ["'paused'"], "started_at": ["NULL"], "planned": ["'[\"a\", '", "'[null]'", "'7'"]},
    "node_outcomes": {
        "node_id": ["NULL"],
        "kind": ["NULL", "'widget'"],
        "status": ["NULL", "'paused'"],
        "ended_at": ["NULL"],
        "seconds": ["NULL"],
        "blocked_by": ["'['"],
        "receipt": ["'{'"],
    },
    "validation_results": {
        "node_status": ["'paused'"],
        "checked_at": ["NULL"],
        "expectation_type": ["NULL"],
        "result": ["'maybe'"],
        "expected": ["NULL"],
    },
}


@pytest.fixture
def site(bench):
    return Site(bench).marts(daily=DAILY, total="SELECT SUM(n) AS n FROM marts.daily")


def two_nights(site, suite=None):
    site.folder.write({"expectations/raw/s.yml": suite} if suite else {})
    load(site, [1, 2])
    for day in (1, 2):
        assert site.run(march(day)).warnings == []


def load(site, days):
    site.load("s", [(march(day), key, 1) for key, day in enumerate(days)])


def edit(site, table, sql):
    """As a person would. `{}` stands for the table, and `ledger` is that of the mart daily."""
    bench, table = site.bench, f"ledger_{site.bench.dataset}__daily" if table == "ledger" else table
    name = TableName(bench.project, bench.datasets["record_dataset"], table)
    if bench.kind == "bigquery":
        bench.admin.query(sql.replace("{}", quoted(name))).result()
    else:
        with bench.warehouse.database.cursor(Stop()) as cursor:
            cursor.execute(sql.replace("{}", qualified(name)))


def cli(site, *arguments):
    """What a command that succeeds prints."""
    with (
        mock.patch("martflow.cli.status.connect", connecting(site)),
        mock.patch("martflow.cli.history.connect", connecting(site)),
        mock.patch("martflow.cli.docs.connect", connecting(site)),
    ):
        result = site.folder.cli(*arguments)
    assert result.code == 0, result.stdout + result.stderr
    return result.stdout + result.stderr


def connecting(site):
    return lambda project, target: site.connect(project, target or project.settings.target)


def warned(summary):
    assert summary.result == "succeeded", summary.verdict
    assert summary.standing.failure is None
    return "\n".join(each.message for each in summary.warnings)


def damage_the_record(site):
    """Returns the table and the column of each fault."""
    for table, faults in FAULTS.items():
        columns = [each.name for each in FIELDS[table]]
        types = {each.name: each.type.replace("FLOAT64", "NUMERIC") for each in FIELDS[table]}
        copies = [
            ", ".join(f"CAST({value} AS {types[each]})" if each == column else each for each in columns)
            for column, values in faults.items()
            for value in values
        ]
        rows = " UNION ALL ".join(f"SELECT {each} FROM sound" for each in copies)
        sound = "SELECT * FROM {} WHERE run_date = '2025-03-02' AND format_version = 3 LIMIT 1"
        edit(site, table, f"INSERT INTO {{}} ({', '.join(columns)}) WITH sound AS ({sound}) {rows}")
        edit(site, table, "INSERT INTO {} (run_id) VALUES (NULL)")
    return {(table, column) for table, faults in FAULTS.items() for column in (*faults, "format_version")}


def named(text):
    return set(re.findall(r"\.(\w+) has \d+ damaged rows? with the run_date .*: the column (\w+) cannot", text))


@on_both
def test_damaged_rows_of_the_record_are_named_by_every_command_and_stop_none(site):
    two_nights(site, LEARNED)
    history = cli(site, "history", "raw.s")
    faults = damage_the_record(site)
    for command in COMMANDS:
        assert named(cli(site, *command)) == faults, command
    assert history in cli(site, "history", "raw.s")
    assert named(warned(site.run(march(2), resume=True))) == faults
    load(site, [1, 1, 2])
    assert named(warned(site.run(repair=True))) == faults
    load(site, [1, 1, 2, 3])
    assert named(warned(site.run(march(3)))) == faults
    assert site.rows("SELECT n FROM marts.total") == [(4,)]


@on_duckdb
def test_a_resumed_run_checks_again_what_a_damaged_row_said_had_passed(site):
    two_nights(site, LEARNED)
    edit(site, "node_outcomes", "UPDATE {} SET ended_at = NULL WHERE kind = 'validation' AND run_date = '2025-03-02'")
    summary = site.run(march(2), resume=True)
    assert named(warned(summary)) == {("node_outcomes", "ended_at")}
    assert summary.days[0].outcomes["suite:shop-prod.raw.s"].status == "succeeded"


@on_duckdb
def test_a_row_of_a_newer_format_is_not_taken_for_a_damaged_one(site):
    two_nights(site)
    edit(site, "node_outcomes", "UPDATE {} SET format_version = 4, kind = 'seed'")
    with pytest.raises(CannotStartError, match="rows of format 4, from a newer martflow"):
        site.run(march(3))


FIRST, HEAD = "WHERE run_date = '2025-03-01'", "WHERE run_date IS NULL"
LEDGER_FAULTS = {
    "no version anywhere": "UPDATE {} SET version = NULL, receipt = '[' WHERE TRUE",
    "no receipt": f"UPDATE {{}} SET receipt = NULL {FIRST}",
    "half a receipt": f"UPDATE {{}} SET receipt = SUBSTR(receipt, 1, 30) {FIRST}",
    "no day": f"UPDATE {{}} SET receipt = '[0' || SUBSTR(receipt, 8) {FIRST}",
    "a short read": f'UPDATE {{}} SET receipt = \'[739311,1,1,"",1,[[1]],[],0,"",""]\' {FIRST}',
    "no version": f"UPDATE {{}} SET version = NULL {FIRST}",
    "half a head": f"UPDATE {{}} SET receipt = SUBSTR(receipt, 1, 30) {HEAD}",
    "a head with no date": f"UPDATE {{}} SET receipt = REPLACE(receipt, '2025-03-01', 'March') {HEAD}",
    "no head": f"DELETE FROM {{}} {HEAD}",
    "an empty row": "INSERT INTO {} (version) VALUES (NULL)",
}
DIGEST_FAULTS = {
    "no version": "UPDATE {} SET version = NULL WHERE TRUE",
    "no content": "UPDATE {} SET content = NULL WHERE TRUE",
    "half of each": "UPDATE {} SET content = SUBSTR(content, 1, 5) || '{' WHERE TRUE",
    "a text for a day": "UPDATE {} SET content = REPLACE(content, '739311', '\"first\"') WHERE TRUE",
}


def on_each(faults):
    """BigQuery gets only the first in CI, since the same code reads the rows of both warehouses."""
    marks = itertools.chain([pytest.mark.slow], itertools.repeat(pytest.mark.long))
    remote = [pytest.param("bigquery", fault, marks=mark) for fault, mark in zip(faults, marks, strict=False)]
    return pytest.mark.parametrize(
        ("bench", "fault"), [*(("duckdb", each) for each in faults), *remote], indirect=["bench"]
    )


def is_named_and_then_mended(site, warning):
    """A receipt also stands for its rows, so the table below may be stale until the next night."""
    assert warning in cli(site, "status", "--select", "daily")
    load(site, [1, 2, 2, 3])
    assert warning in warned(site.run(march(3)))
    assert site.rows("SELECT n FROM marts.total") == [(4,)]
    assert "damaged" not in cli(site, "status")


@on_each(LEDGER_FAULTS)
def test_a_damaged_row_of_a_ledger_is_named_until_the_next_write_mends_it(site, fault):
    two_nights(site)
    edit(site, "ledger", LEDGER_FAULTS[fault])
    is_named_and_then_mended(site, "__daily has a damaged row")


@on_each(DIGEST_FAULTS)
def test_damaged_digests_are_named_until_the_next_run_takes_them_again(site, fault):
    two_nights(site)
    edit(site, "digests", DIGEST_FAULTS[fault])
    is_named_and_then_mended(site, "digests has a damaged row with the name shop-prod.raw.s.")
