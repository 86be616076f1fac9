"""`martflow docs`: its folder, its sums, and what it asks of BigQuery."""

import json
from dataclasses import replace
from datetime import UTC, date, datetime, time, timedelta

import pytest

from martflow.catalogue.cost import cost_of
from martflow.catalogue.facts import gather
from martflow.catalogue.health import deadline_results
from martflow.catalogue.pages import Owners, pages_of
from martflow.catalogue.results import day_results
from martflow.catalogue.trust import trust_in
from martflow.planning.outcomes import Status
from martflow.project.calendar import date_range
from martflow.record.reader import RecordReader
from martflow.record.recent import PastOutcome, older_outcomes
from martflow.warehouse.stop import Stop
from tests.driver import Site
from tests.helpers import DAY, on_duckdb

NOT_NULL = "expectations: [{type: expect_column_values_to_not_be_null, kwargs: {column: n}}]"


def tables_of(site):
    index = json.loads((site / "data.js").read_text().removeprefix("const DATA = ").rstrip(";\n"))
    return {table["name"]: table for table in index["tables"]}


def test_with_no_record_and_no_schemas_it_shows_what_the_files_tell_and_loads_no_prefect(folder, monkeypatch):
    folder.marts(
        a="SELECT o.id, o.cart.total * 2 AS twice FROM raw.o AS o", b="SELECT * FROM raw.o", c="SELECT x FROM marts.b"
    )
    monkeypatch.setenv("PYTHONPROFILEIMPORTTIME", "1")
    stdout, stderr = folder.start("docs", "--json", "--out", "site").communicate(timeout=180)
    assert " martflow.catalogue.site" in stderr
    assert " prefect" not in stderr
    assert {"index.html", "tables/raw.o.html", "assets/dagre/dagre.min.js.LEGAL.txt"} <= {*json.loads(stdout)["files"]}
    assert "what the files alone tell" in (folder.root / "site/index.html").read_text()
    columns = {
        name: sorted(each["name"] for each in table["columns"])
        for name, table in tables_of(folder.root / "site").items()
    }
    assert columns == {
        "marts.a": ["id", "twice"],
        "marts.b": ["x"],
        "marts.c": ["x"],
        "raw.o": ["cart", "cart.total", "id", "x"],
    }


def test_it_replaces_and_removes_only_what_it_wrote(folder):
    def docs():
        return folder.cli("docs", "--out", str(out))

    out = folder.root / "public"
    mine = {"public/index.html": "mine", "public/tables/notes.html": "mine", "outside.txt": "mine"}
    folder.marts(a="SELECT 1 AS n", A="SELECT 2 AS n", b="SELECT 1 AS n").write(mine)
    refused = docs()
    assert (refused.code, "has index.html, which `martflow docs` did not write" in refused.stderr) == (2, True)
    assert sorted(path.name for path in out.rglob("*")) == ["index.html", "notes.html", "tables"]

    (out / "index.html").rename(out / "home.html")
    assert docs().code == 0
    assert len({path.name.lower() for path in out.glob("tables/marts.*")}) == 3
    manifest = json.loads((out / ".martflow-docs.json").read_text())
    folder.write({"public/.martflow-docs.json": json.dumps({"files": [*manifest["files"], "../outside.txt"]})})
    (out / "cost.html").unlink()
    (out / "cost.html").symlink_to(folder.root / "outside.txt")
    (folder.root / "sql/b.sql").unlink()
    assert docs().code == 0
    assert not (out / "tables/marts.b.html").exists()
    assert {(out / path).read_text() for path in ("home.html", "tables/notes.html", "../outside.txt")} == {"mine"}

    refused = folder.cli("docs", "--out", str(folder.root / "outside.txt"))
    assert (refused.code, "the site cannot be written to" in refused.stderr) == (2, True)


def facts_with(folder, **past):
    """Each node's outcomes from DAY on, a list for each date."""
    dates = date_range(DAY, DAY + timedelta(days=max(map(len, past.values())) - 1))
    with folder.warehouse() as warehouse:
        facts = gather(folder.load(), "local", warehouse, datetime.combine(dates[-1], time(6), UTC))
    ids = {
        name: name.replace("suite_", "suite:shop-prod.marts.") if "_" in name else f"shop-prod.marts.{name}"
        for name in past
    }
    record = {
        ids[name]: {day: each for day, each in zip(dates, nights, strict=False) if each}
        for name, nights in past.items()
    }
    return replace(facts, latest=dates[-1], dates=dates, past=record)


def test_a_deadline_counts_from_the_first_daily_run_in_the_projects_time(folder):
    def ended(day, hour, status=Status.SUCCEEDED, **more):
        return PastOutcome(status, datetime.combine(DAY + timedelta(days=day), time(hour), UTC).timestamp(), **more)

    folder.settings('timezone = "Asia/Tokyo"\nrun_date_offset = -1').marts(m="SELECT 1 AS n")
    folder.write({"sql/m.yml": "deadline: '07:00'"})  # 22:00 in UTC on the run date itself.
    failed = ended(3, 20, Status.FAILED)
    nights = [[ended(5, 1, is_backfill=True)], [ended(1, 22), ended(2, 9)], [ended(2, 23)], [failed], [], []]
    assert deadline_results(facts_with(folder, m=nights), "shop-prod.marts.m") == [
        "",
        "met",
        "late",
        "missed",
        "missed",
        "",
    ]


def test_a_dates_verdict_is_its_last_that_says_anything(folder):
    passed, failed, skipped, blocked = (
        PastOutcome(Status(each), 0) for each in ("succeeded", "failed", "skipped", "blocked")
    )
    same = skipped._replace(is_unchanged=True)
    folder.marts(m="SELECT 1 AS n").write({"expectations/marts/m.yml": NOT_NULL})
    facts = facts_with(
        folder,
        suite_m=[
            [failed, passed],
            [failed, skipped],
            [passed, same],
            [blocked, same],
            [failed, blocked],
            [blocked],
            [],
        ],
    )
    (suite,) = facts.project.validations
    assert day_results(facts, suite) == ["recovered", "failed", "passed", "unchanged", "failed", "idle", ""]


def test_cost_sums_every_attempt_by_owner_and_one_bad_night_is_no_growth(folder):
    def nights(gigabytes, seconds=1):
        return [[PastOutcome(Status.SUCCEEDED, 0, seconds, 1, size * 10**9)] for size in gigabytes]

    folder.marts(**dict.fromkeys(("grows", "spikes", "slow"), "SELECT 1 AS n"))
    folder.write(
        {"sql/_defaults.yml": "owner: a", "sql/slow.yml": "owner: b", "expectations/marts/grows.yml": NOT_NULL}
    )
    slow = [*nights([1] * 3, seconds=60), *nights([1] * 3, seconds=100)]
    slow[0].insert(0, PastOutcome(Status.FAILED, 0, 20, None, 10**9))
    facts = facts_with(
        folder, grows=nights([1, 1, 1, 2, 2, 2]), suite_grows=nights([3]), spikes=nights([1] * 5 + [6]), slow=slow
    )
    cost = cost_of(facts, pages_of(facts, trust_in(facts, []), Owners()))
    assert [(each.owner.name, each.marts, each.bytes / 1e9, each.seconds) for each in cost.owners] == [
        ("a", 2, 23, 12),
        ("b", 1, 7, 500),
    ]
    assert [(each.page.name, each.usual_seconds) for each in cost.tables] == [
        ("marts.grows", 1),
        ("marts.spikes", 1),
        ("marts.slow", 80),
    ]
    assert [(each.page.name, *each[1:]) for each in cost.growing] == [
        ("marts.grows", "bytes", 1e9, 2e9),
        ("marts.slow", "seconds", 60, 100),
    ]


@on_duckdb
def test_a_sandbox_shows_its_own_builds_and_productions_for_the_rest(bench, monkeypatch):
    monkeypatch.setenv("MARTFLOW_USER", "ann")
    settings = (bench.folder.root / "pyproject.toml").read_text()
    bench.folder.write({"pyproject.toml": settings + '[tool.martflow.targets.dev]\nwrite_to = "{user}_{dataset}"'})
    site = Site(bench).marts(a="SELECT 1 AS n", b="SELECT n FROM marts.a")
    site.run(DAY)
    site.marts(b="SELECT n FROM marts.a, UNNEST([1, 2])").run(DAY, target="dev", select=["b"])
    for target, rows in (("local", [1, 1]), ("dev", [1, 2])):
        with site.opened(target) as (project, warehouse):
            facts = gather(project, target, warehouse, datetime.now(UTC))
        assert [each.rows for name in "ab" for each in facts.past[site.prefix + name][DAY]] == rows


@pytest.mark.parametrize("bench", ["bigquery"], indirect=True)
def test_on_bigquery_it_only_reads_and_its_jobs_do_not_grow_with_the_marts(bench, monkeypatch):
    monkeypatch.setattr("martflow.run.stored.now", lambda: datetime.combine(DAY, time(3), UTC))

    def jobs():
        bench.stand_in.statements.clear()
        assert bench.folder.cli("docs").code == 0
        assert all(each.sql.startswith("SELECT") and "run_date" in each.sql for each in bench.stand_in.statements)
        return len(bench.stand_in.statements)

    site = Site(bench).load("t", [(DAY, 1, 2)]).marts(m="SELECT n FROM raw.t")
    bench.folder.write({f"expectations/{bench.dataset}/m.yml": NOT_NULL})
    source = bench.admin.get_table("raw.t")
    source.description = "From the console"
    bench.admin.update_table(source, ["description"])
    site.run(DAY)
    few = jobs()
    site.marts(more="SELECT n FROM marts.m", days=("SELECT * FROM raw.t", "mode: partition\npartition_by: day"))
    site.run(DAY, select=["more", "days"])
    assert jobs() == few > 0
    with site.opened(None) as (_, warehouse):
        older = older_outcomes(
            RecordReader(warehouse, Stop(), DAY),
            date.max,
            [("suite:x", DAY, 0), ("suite:x", date.max, 0)],
            [f"{site.prefix}more"],
        )
    assert {node: list(dates) for node, dates in older.items()} == {f"{site.prefix}more": [DAY]}
    tables = tables_of(bench.folder.root / ".martflow/docs")
    assert tables["raw.t"]["description"] == "From the console"
    assert tables["raw.t"]["columns"][0].items() >= {"name": "day", "type": "DATE"}.items()
    assert tables[f"{bench.dataset}.days"]["badge"] == ["Current", "good"]
    assert "0 of 1 row" in (bench.folder.root / f".martflow/docs/tables/{bench.dataset}.m.html").read_text()
