"""Files as teams already have them."""

import subprocess
from datetime import date

import pytest

from tests.driver import Site
from tests.helpers import DAY, on_both
from tests.planning.stored import PARTITION, march


def settings_of(folder, name):
    return next(mart.settings for mart in folder.load().marts.values() if mart.name.table == name)


@on_both
def test_other_names_for_the_date_and_constants_keep_their_meaning(bench):
    settings = (bench.folder.root / "pyproject.toml").read_text()
    bench.folder.write({"pyproject.toml": settings.replace("timezone", 'date_parameters = ["ds", "@Day_X"]\ntimezone')})
    sql = (
        "SELECT @ds AS a, @DAY_X - @n AS b, 1 -@low AS c, @text AS d, '@ds' AS e, @since AS f, @share AS g, @n AS h -- @n\n"
        "FROM UNNEST(@ids) AS id WHERE @on GROUP BY @n LIMIT @n"
    )
    given = """parameters: {n: 20, low: -2, text: "it's \\n", since: 2025-01-02, share: 1.0, ids: [1, 2], on: true}"""
    bench.build("m", sql, given)
    assert bench.rows("FROM marts.m") == [(DAY, date(2025, 2, 18), 3, "it's \n", "@ds", date(2025, 1, 2), 1.0, 20)]


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"m.sql": "SELECT\n @ds"}, "m.sql:2:2: unknown parameter @ds. martflow sets only @run_date. Give it a value"),
        ({"m.yml": "parameters: {n: [1, a]}"}, "m.yml:1:14: n: give a number"),
        (
            {"m.yml": "parameters: {code: 010, release: 1.10}"},
            'm.yml:1:14: 010 could be a code or a number. If it is text, write "010"',
        ),
        ({"_defaults.yml": "parameters:\n  phones: [1, +81]"}, "_defaults.yml:2:15: +81 could be a code"),
        ({"m.yml": "parameters: {lot: 12e3}"}, "12e3 could be a code"),
        ({"m.yml": "table: 007"}, "007 could be a code"),
        ({"m.yml": "materialized: view"}, "unknown key 'materialized'. That is dbt's. Write `mode`: table, view"),
        ({"_defaults.yml": "+schema: x"}, "That is dbt's. Write `dataset`."),
        ({"m.yml": "columns: {n: {data_type: INT64}}"}, "That is dbt's. Write `type`."),
        ({"m.yml": "parameters: {n: null}"}, "m.yml:1:14: n: give a number"),
        ({"m.yml": "parameters: {run_date: 1}"}, "is the date of the run"),
        (
            {"m.sql": "CREATE VIEW marts.other AS SELECT 1"},
            "m.sql:1:13: this creates marts.other, but the file builds marts.m",
        ),
        ({"m.sql": "CREATE VIEW `other-prod.marts.m` AS SELECT 1"}, "this creates other-prod.marts.m, but"),
        ({"m.sql": "CREATE VIEW marts.m (a) AS SELECT 1"}, "AS must follow"),
        ({"m.sql": "CREATE VIEW marts.m AS SELECT 1", "m.yml": "mode: table"}, "its .yml says mode table"),
        ({"m.sql": "CREATE VIEW\n  marts.m\nAS SELECT a,, b"}, "m.sql:3:13: a comma"),
        ({"_defaults.yml": "ownr: x", "m.yml": "owner: y"}, "_defaults.yml:1:1: unknown key 'ownr'"),
        ({"_defaults.yml": "parameters:\n\tn: 1", "m.sql": "SELECT @n"}, "_defaults.yml:2:"),
        ({"_defaults.yml": "table: x"}, "table is about one mart"),
        ({"_defaults.yml": "\nmode: merge"}, "_defaults.yml:2:1: mode merge needs unique_key"),
        ({"_default.yml": "owner: x"}, "Did you mean _defaults.yml?"),
        ({"m.yml": "dataset: martflow"}, "m.yml:1:1: the dataset martflow is martflow's own"),
        ({"m.yml": "run_on: [monday, thursdy]"}, "Did you mean thursday?"),
    ],
)
def test_a_mistake_is_named_where_it_is(folder, files, expected):
    (problem,) = folder.marts(m="SELECT 1").write({f"sql/{path}": text for path, text in files.items()}).problems()
    assert expected in problem


@on_both
@pytest.mark.parametrize("name", ["`{0}.{1}.v`", "{1} . v"])
def test_a_create_view_of_the_files_own_name_is_a_view(bench, name):
    bench.build(
        "v", f"-- A view.\ncreate or replace view {name.format(bench.project, bench.dataset)} as select 1 AS n;"
    )
    assert (bench.write("v").settings.mode, bench.rows("FROM marts.v")) == ("view", [(1,)])


@on_both
def test_a_create_may_leave_out_the_project_that_its_settings_give(bench):
    there = f"other-prod.{bench.dataset}"
    site = Site(bench).marts(
        twice=(f"CREATE FUNCTION {bench.dataset}.twice(n INT64) AS (n * 2)", "project: other-prod"),
        v=(f"CREATE VIEW {bench.dataset}.v AS SELECT `{there}.twice`(4) AS n", "project: other-prod"),
        total=f"SELECT n FROM `{there}.v`",
    )
    assert (site.run(march(1)).result, site.rows("FROM marts.total")) == ("succeeded", [(8,)])


def test_the_nearest_defaults_win_key_by_key_and_changed_follows_them(folder):
    folder.marts(
        **{"top": "SELECT 1", "d/x/deep": "SELECT 1", "d/own": "SELECT 1", "d/v": "CREATE VIEW d.v AS SELECT 1"}
    )
    folder.write({"sql/_defaults.yml": "owner: all\ntags: [a]", "sql/d/_defaults.yml": f"owner: d\n{PARTITION}"})
    folder.write({"sql/d/own.yml": "tags:\nmode: table\nrun_on: [monday, {day: 1}]"})
    assert folder.problems() == []
    found = {name: settings_of(folder, name) for name in ("top", "deep", "own", "v")}
    assert [(each.owner, each.tags, each.mode, each.partition_by) for each in found.values()] == [
        ("all", ("a",), "table", None),
        ("d", ("a",), "partition", "day"),
        ("d", (), "table", "day"),
        ("d", ("a",), "view", None),
    ]
    assert [day for day in range(1, 12) if found["own"].is_due(march(day))] == [1, 3, 10]
    for command in ("init -q", "add .", "-c user.name=t -c user.email=t@example.com commit -qm first"):
        subprocess.run(["git", *command.split()], cwd=folder.root, check=True)
    folder.write({"sql/d/x/_defaults.yml": "owner: x"})
    assert list(folder.cli("graph", "--json", "--select", "changed:HEAD").json["marts"]) == ["shop-prod.d.deep"]


@on_both
def test_marts_of_several_projects_share_one_graph(bench):
    site, there = Site(bench).load("s", [(march(1), 1, 5), (march(2), 1, 7)]), f"other-prod.{bench.dataset}"
    elsewhere = "project: other-prod\n"
    site.marts(
        daily=("SELECT * FROM raw.s WHERE day = @run_date", f"{PARTITION}{elsewhere}table: days"),
        days=("SELECT day, n * 100 AS n FROM raw.s WHERE day = @run_date", PARTITION),
        both=(f"SELECT n FROM marts.days UNION ALL SELECT n FROM `{there}.days`", f"mode: view\n{elsewhere}"),
        total=f"SELECT SUM(n) AS n FROM `{there}.both`",
    )
    assert [site.run(march(day)).result for day in (1, 2)] == ["succeeded"] * 2
    assert site.rows("FROM marts.total") == [(1212,)]
    assert {each.state for each in site.status().values()} == {"current"}
