import subprocess
import sys

import pytest

from tests.helpers import finish


@pytest.fixture
def shop(folder):
    (folder.root / "pyproject.toml").unlink()
    assert folder.cli("init").code == 0
    return folder


@pytest.mark.parametrize("day", ["2020-02-29", "2040-01-01"])
@pytest.mark.slow
def test_the_shop_that_init_writes_passes_on_any_day(shop, api, day):
    result = shop.run(day=day)
    assert (result.code, result.json["warnings"]) == (0, [])
    assert sum(node["kind"] == "mart" for node in result.json["nodes"]) >= 15
    totals = shop.rows("SELECT SUM(sales) FROM reports.weekly_kpi UNION ALL SELECT SUM(sales) FROM marts.product_sales")
    assert totals[0] == totals[1] != (None,)


def test_graph_gives_reads_and_errors_as_json(folder):
    result = folder.marts(a="SELECT * FROM raw.s, marts.a", b="SELECT\n  * FROM nowhere").cli("graph", "--json")
    assert result.code == 1
    assert result.json["marts"]["shop-prod.marts.a"] == {
        "path": "sql/a.sql",
        "reads": ["shop-prod.marts.a", "shop-prod.raw.s"],
        "calls": [],
        "owner": None,
        "description": None,
        "tags": [],
    }
    assert [(each["path"], each["line"], each["column"]) for each in result.json["errors"]] == [("sql/b.sql", 2, 10)]


def test_a_project_large_enough_to_be_parsed_in_several_processes_gives_the_same_graph(folder):
    folder.marts(**{f"m{n}": f"FROM marts.m{n + 1}" for n in range(250)}, bad="SELECT (")
    folder.write({"sql/m7.yml": "run_on: monday\ntags: [x]", "sql/m9.yml": "mod: view"})
    document = finish(folder.start("graph", "--json", "--exclude", "tag:x")).json
    assert {node: each["reads"] for node, each in document["marts"].items()} == {
        f"shop-prod.marts.m{n}": [f"shop-prod.marts.m{n + 1}"] for n in range(250) if n != 7
    } | {"shop-prod.marts.bad": []}
    assert [error["path"] for error in document["errors"]] == ["sql/bad.sql", "sql/m9.yml"]


@pytest.mark.parametrize(
    ("form", "expected"),
    [("tree", "raw.s_* (source)\n└── marts.a\n"), ("mermaid", "n1 --> n0"), ("dot", '"raw.s_*" -> "marts.a";')],
)
def test_graph_draws(folder, form, expected):
    assert expected in folder.marts(a="FROM `raw.s_*`").cli("graph", "--format", form).stdout


def test_query_prints_values_as_text(folder):
    output = folder.cli("query", r"SELECT '[red]x\x1b[2J' AS t, CAST(NULL AS INT64) AS n").stdout
    assert r"[red]x\x1b[2J  NULL" in output


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["run", "--date", "3/10"], "not a date"),
        (["run", "--select", "nothing"], "matches nothing"),
        (["run", "--target", "prod"], "unknown target"),
        (["run", "--bogus"], "No such option"),
        (["run", "--exclude", "suite:marts.a"], "Use --waive suite:marts.a"),
        (["backfill", "--from", "2025-03-01"], "--to"),
        (["backfill", "--from", "2025-03-01", "--to", "2025-03-01", "-s", "raw.s"], "--select raw.s+"),
        (["history", "marts.aa"], "Did you mean marts.a?"),
        (["query", "DROP TABLE marts.a"], "does not start a query"),
    ],
)
def test_a_bad_call_exits_2(folder, arguments, expected):
    suite = "expectations: [{type: expect_column_to_exist, kwargs: {column: n}}]"
    result = folder.marts(a="FROM raw.s").write({"expectations/marts/a.yml": suite}).cli(*arguments, "--json")
    assert result.code == 2
    assert expected in result.stderr
    assert expected in result.json["errors"][0]["message"]


def test_bad_settings_are_json_too(folder):
    result = folder.settings("dataset = 1\ncolour = 2").run()
    assert result.code == 2
    assert result.json["errors"][-1]["line"] == 4


@pytest.mark.parametrize(
    ("arguments", "absent"),
    [
        ("--help", {"prefect", "sqlglot", "pydantic", "duckdb"}),
        ("graph", {"prefect", "duckdb"}),
        ("--version", {"sqlglot"}),
    ],
)
def test_a_command_loads_only_what_it_uses(folder, arguments, absent):
    command = [sys.executable, "-X", "importtime", "-m", "martflow", arguments]
    trace = subprocess.run(command, cwd=folder.root, capture_output=True, text=True, check=True).stderr
    loaded = {line.rpartition("|")[2].strip() for line in trace.splitlines()}
    assert "typer" in loaded
    assert not loaded & absent
