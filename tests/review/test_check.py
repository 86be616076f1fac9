import json
import subprocess
import sys

import pytest

from martflow.project.template import write_project
from martflow.review.check.run import check_locally
from martflow.review.flow import Flow
from martflow.review.sources import LocalSources
from martflow.run.increment_build import build_alone
from martflow.run.mart_build import MartBuild
from martflow.sql.fields import as_field
from martflow.warehouse.stop import Stop
from tests.helpers import DAY, REPOSITORY, Folder, finish
from tests.review.tables import CASES, with_sources

NOT_NULL = "expectations:\n  - type: expect_column_values_to_not_be_null\n    kwargs: {{column: {}}}\n"


def checked(folder):
    found = check_locally(folder.load(), "local")
    return list(map(str, found.errors)), list(map(str, found.warnings))


@pytest.fixture(scope="module")
def cases(tmp_path_factory):
    """Every case as a mart of one project: its errors, and its shape."""
    folder = with_sources(Folder(tmp_path_factory.mktemp("cases")))
    folder.write(
        {f"sql/{kind}/{title}.sql": case[0] for kind in ("valid", "mistakes") for title, case in CASES[kind].items()}
    )
    project = folder.load()
    with LocalSources(project) as sources:
        flow = Flow(project, sources.shape_of)
        return checked(folder)[0], {mart.path: flow.add(mart).shape for mart in project.marts.values()}


@pytest.mark.parametrize("title", CASES["valid"])
def test_valid_sql_has_no_errors_and_the_right_columns(cases, title):
    path, columns = f"sql/valid/{title}.sql", CASES["valid"][title][1]
    assert [error for error in cases[0] if error.startswith(path)] == []
    assert (list(cases[1][path].names), cases[1][path].is_open) == ((columns or "").split(), not columns)


@pytest.mark.parametrize("title", CASES["mistakes"])
def test_a_mistake_is_reported_once_at_its_place(cases, title):
    found = [error for error in cases[0] if error.startswith(f"sql/mistakes/{title}.sql")]
    expected = CASES["mistakes"][title][1:]
    assert len(found) == len(expected), found
    assert all(part in error for part, error in zip(expected, found, strict=True)), found


@pytest.fixture(scope="module")
def typed(tmp_path_factory):
    """Every case of a type as a mart that is partitioned by its one column: the errors, and that column's type."""
    folder = with_sources(Folder(tmp_path_factory.mktemp("types")))
    for number, sql in enumerate(CASES["types"]):
        query = sql if sql.startswith(("SELECT", "WITH", "CREATE")) else f"SELECT {sql} AS v FROM raw.t"
        folder.marts(**{f"m{number}": query})
    project = folder.load()
    with LocalSources(project) as sources:
        flow = Flow(project, sources.shape_of)
        columns = {mart.name.table: flow.add(mart).shape.members[0] for mart in project.marts.values()}
    folder.write({f"sql/{mart}.yml": f"partition_by: {name}" for mart, (name, _) in columns.items()})
    return checked(folder)[0], columns


@pytest.mark.parametrize(("number", "sql"), list(enumerate(CASES["types"])))
def test_a_partition_column_is_refused_only_if_it_is_sure_to_be_no_date(typed, number, sql):
    (name, kind), expected = typed[1][f"m{number}"], CASES["types"][sql]
    assert (field.declared_type if (field := as_field(name, kind)) else "?") == expected
    refusal = f"sql/m{number}.yml:1:1: partition_by: {name} is {expected}, not a DATE, DATETIME or TIMESTAMP."
    errors = [error for error in typed[0] if error.startswith(f"sql/m{number}.")]
    assert errors == ([] if expected in ("?", "DATE", "DATETIME") else [refusal])


def test_types_flow_from_mart_to_mart_and_into_suites_and_rules(folder):
    with_sources(folder).marts(
        text="SELECT FORMAT_DATE('%F', day) AS day FROM raw.t",
        below="SELECT MAX(day) AS day FROM marts.text",
        mended="SELECT PARSE_DATE('%F', day) AS day FROM marts.text",
        shards="SELECT day FROM `raw.days_*`",
    ).write(
        {
            **{f"sql/{name}.yml": "partition_by: day" for name in ("below", "mended", "shards")},
            "data/raw/days_1.schema.json": '[{"name": "day", "type": "STRING"}]',
            "data/raw/days_2.schema.json": '[{"name": "day", "type": "DATE"}]',
            "expectations/marts/text.yml": "date_column: day\n" + NOT_NULL.format("day"),
            "sql/_sources.yml": "raw.t:\n  ready: {column: tags}",
        }
    )
    assert [error.split(", not a DATE")[0] for error in checked(folder)[0]] == [
        "expectations/marts/text.yml:1:1: date_column: day is STRING",
        "sql/_sources.yml:1:1: ready: tags is ARRAY<STRING>",
        "sql/below.yml:1:1: partition_by: day is STRING",
    ]


@pytest.mark.parametrize(
    "long",
    [
        "SELECT {} AS n FROM raw.t".format(" + ".join(["zz", *["a"] * 3000])),
        "SELECT a FROM raw.t WHERE {}".format(" OR ".join(["zz = 1", *["a = 1"] * 3000])),
        " UNION ALL ".join(["SELECT zz AS n FROM raw.t", *["SELECT 1"] * 3000]),
        "WITH w0 AS (SELECT 1 a), {} SELECT zz FROM w900".format(
            ", ".join(f"w{n + 1} AS (SELECT * FROM w{n})" for n in range(900))
        ),
    ],
    ids=["sum", "or", "union", "with"],
)
def test_a_mistake_is_found_at_the_far_end_of_a_long_chain(folder, long):
    (error,) = checked(with_sources(folder).marts(m=long))[0]
    assert "no column zz" in error


def test_a_renamed_column_names_exactly_the_files_that_read_it(folder):
    folder.marts(
        people="SELECT 1 AS id, 30 AS age_years",
        star="SELECT * FROM marts.people",
        reader="SELECT id,\n  age FROM marts.star",
        below_reader="SELECT age FROM marts.reader",
        unrelated="SELECT id FROM marts.people",
    )
    assert checked(folder)[0] == ["sql/reader.sql:2:3: no column age in marts.star. Did you mean age_years?"]


def test_every_kind_of_error_comes_at_once_and_none_is_passed_down(folder):
    with_sources(folder).marts(
        syntax="SELECT FROM raw.t",
        one="SELECT * FROM marts.two",
        two="SELECT * FROM marts.one",
        settings="SELECT 1 AS n",
        table="SELECT a FROM raw.events_2025031O",
        gone="SELECT a FROM marts.removed",
        below="SELECT s.p, o.q, t.r, g.a FROM marts.syntax s, marts.one o, (SELECT a AS r FROM marts.table) t, marts.gone g",
    ).write({"sql/settings.yml": "onwer: me"})
    errors = checked(folder)[0]
    assert [error.split(":")[0] for error in errors] == [
        f"sql/{name}" for name in ("gone.sql", "one.sql", "settings.yml", "syntax.sql", "table.sql")
    ]
    assert "Did you mean raw.events_20250310?" in errors[-1]


def test_a_result_that_no_table_can_hold_is_blamed_on_its_own_file(folder):
    folder.marts(
        unnamed="SELECT 1 AS id, 1 + 1",
        twins="SELECT 1 AS n, 2 AS N",
        stars="SELECT * FROM marts.unnamed, marts.twins",
        names="SELECT two, n FROM marts.unnamed, marts.twins",
    ).write({"expectations/_checks/c.sql": "SELECT 1 AS id, 2", "expectations/_checks/c.yml": NOT_NULL.format("id")})
    assert [error.split(",")[0] for error in checked(folder)[0]] == [
        "expectations/_checks/c.sql:1:17: the column 2 has no name",
        "sql/twins.sql:1:13: the result has 2 columns named n",
        "sql/unnamed.sql:1:17: the column 1 + 1 has no name",
    ]


def test_a_source_of_unknown_columns_is_a_warning(folder):
    with_sources(folder).marts(a="SELECT anything FROM ext.other, raw.events_20240101", b="SELECT other FROM marts.a")
    errors, warnings = checked(folder)
    assert errors == ["sql/b.sql:1:8: no column other in marts.a."]
    assert [warning.split(" are unknown")[0] for warning in warnings] == [
        "sql/a.sql:1:22: the columns of ext.other",
        "sql/a.sql:1:33: the columns of raw.events_20240101",
    ]


def test_a_source_named_in_the_rules_is_no_typo(folder):
    folder.marts(orders="SELECT 1 AS n", a="SELECT x FROM marts.order").write({"sql/_sources.yml": "marts.order: {}"})
    assert checked(folder)[0] == []


def test_columns_come_from_a_data_file_and_a_broken_one_is_an_error(folder):
    folder.marts(a="SELECT nmae FROM raw.good", b="SELECT x FROM raw.bad")
    errors = checked(folder.write({"data/raw/good.csv": "id,name\n1,x\n", "data/raw/bad.jsonl": '{"x": 1}\n{oops\n'}))[
        0
    ]
    assert errors[0].startswith("data/raw/bad.jsonl:2:")
    assert errors[1:] == ["sql/a.sql:1:8: no column nmae in raw.good. Did you mean name?"]


def test_marts_that_read_themselves_or_are_not_parsed(folder):
    folder.marts(
        total="SELECT @run_date AS day, MAX(n) + 1 AS n FROM marts.total",
        wrong="SELECT MAX(m) AS n FROM marts.wrong",
        opaque="SELECT WITH(a AS 1, a) AS n",
        below="SELECT whatever FROM marts.opaque",
    ).write({"sql/opaque.yml": "parse: false\ndepends_on: []", "sql/total.yml": "columns: {n: INT64}"})
    assert checked(folder)[0] == ["sql/wrong.sql:1:12: no column m in marts.wrong."]


def test_columns_named_outside_the_sql_must_exist(folder):
    with_sources(folder).marts(
        m="SELECT id, day, b FROM raw.t",
        n="SELECT id FROM raw.t",
        o="SELECT IF(a > 0, DATE(day), '2025-01-01') AS d FROM raw.t",
    ).write(
        {
            "sql/m.yml": "mode: merge\npartition_by: DAY\nunique_key: [id, idd]\ncluster_by:\n  - b\n  - a",
            "sql/o.yml": "partition_by: d",
            "sql/n.yml": "partition_by: id",
            "sql/_sources.yml": "raw.t:\n  ready: {column: loaded}",
            "expectations/raw/t.yml": "date_column: dya\n" + NOT_NULL.format("id"),
            "expectations/marts/m.yml": NOT_NULL.format("a")
            + "  - type: unexpected_rows_expectation\n    kwargs: {unexpected_rows_query: 'SELECT 1 FROM {batch} WHERE s > 0'}\n"
            + "  - type: expect_column_values_to_be_uniqe\n",
            "expectations/_checks/c.sql": "SELECT COUNT(bb) AS gap FROM raw.t",
            "expectations/_checks/c.yml": NOT_NULL.format("gaps"),
        }
    )
    assert [error.split(". ")[0] for error in checked(folder)[0]] == [
        "expectations/_checks/c.sql:1:14: no column bb in raw.t",
        "expectations/_checks/c.yml:3:14: column: no column gaps in the result of expectations/_checks/c.sql",
        "expectations/marts/m.yml:3:14: column: no column a in marts.m",
        "expectations/marts/m.yml:5:14: unexpected_rows_query: no column s in marts.m",
        "expectations/marts/m.yml:6:5: unknown expectation type 'expect_column_values_to_be_uniqe'",
        "expectations/raw/t.yml:1:1: date_column: no column dya in raw.t",
        "sql/_sources.yml:1:1: ready: no column loaded in raw.t",
        "sql/m.yml:3:18: unique_key: no column idd in marts.m",
        "sql/m.yml:6:5: cluster_by: no column a in marts.m",
        "sql/n.yml:1:1: partition_by: id is INT64, not a DATE, DATETIME or TIMESTAMP.",
    ]


def test_it_warns_of_what_guards_less_than_it_seems_to(folder):
    with_sources(folder).marts(
        shards="SELECT a FROM `raw.events_*`", shown="SELECT a FROM raw.t", kept="SELECT a FROM raw.t"
    ).write(
        {
            "sql/shown.yml": "mode: view",
            "expectations/raw/t.yml": NOT_NULL.format("id"),
            "expectations/_checks/c.sql": "SELECT a FROM marts.kept",
            "expectations/_checks/c.yml": NOT_NULL.format("a"),
        }
    )
    errors, warnings = checked(folder)
    assert errors == []
    assert [warning.split(",")[0] for warning in warnings] == [
        "expectations/_checks/c.yml:1:1: check:c guards nothing",
        "sql/shards.sql:1:15: raw.events_* has no readiness rule",
        "sql/shown.sql:1:15: this view shows the rows of raw.t as they arrive",
    ]


@pytest.mark.slow
def test_it_warns_of_a_table_whose_mart_is_gone_and_works_beside_a_busy_database(folder):
    project = folder.marts(old="SELECT 1 AS n", kept="SELECT 1 AS n").load()
    with folder.warehouse() as warehouse:
        for mart in project.marts.values():
            build_alone(MartBuild(warehouse, mart, Stop()), DAY)
        (folder.root / "sql/old.sql").unlink()
        assert finish(folder.start("check")).code == 0
    assert [warning.split(",")[0] for warning in checked(folder)[1]] == ["sql:1:1: the mart of marts.old is gone"]


def test_the_command_writes_nothing_and_loads_no_prefect(folder):
    folder.marts(a="SELECT nope FROM raw.t").write({"data/raw/t.csv": "id\n1\n"})
    before = sorted(folder.root.rglob("*"))
    command = [sys.executable, "-X", "importtime", "-m", "martflow", "check", "--json"]
    done = subprocess.run(command, cwd=folder.root, capture_output=True, text=True, check=False)
    assert done.returncode == 1
    assert json.loads(done.stdout)["errors"] == [
        {"path": "sql/a.sql", "line": 1, "column": 8, "message": "no column nope in raw.t."}
    ]
    assert " sqlglot" in done.stderr
    assert " prefect" not in done.stderr
    assert sorted(folder.root.rglob("*")) == before


def test_annotations_are_escaped_and_start_at_the_repository(folder):
    (folder.root.parent / ".git").mkdir()
    result = folder.write({"sql/marts/a,b:c/m.sql": "SELECT `50%\\n::x`"}).cli("check", "--format", "github")
    assert (
        result.stdout.splitlines()[0]
        == "::error file=project/sql/marts/a%2Cb%3Ac/m.sql,line=1,col=8::no column 50%25%0A::x."
    )


@pytest.mark.slow
def test_a_new_project_has_a_workflow_whose_commands_pass(tmp_path):
    folder = Folder(tmp_path / "new")
    (folder.root / "pyproject.toml").unlink()
    write_project(folder.root)
    workflow = (folder.root / ".github/workflows/marts.yml").read_text().partition("\n  diff:")[0]
    commands = [line.partition("martflow ")[2].split() for line in workflow.splitlines() if "run martflow" in line]
    results = {command[0]: folder.cli(*command) for command in commands}
    assert {name: result.code for name, result in results.items()} == {"check": 0, "test": 0}
    assert "0 errors, 0 warnings" in results["check"].stdout
    assert all(f"{path.stem}: " in results["test"].stdout for path in (REPOSITORY / "tests/marts").iterdir())
