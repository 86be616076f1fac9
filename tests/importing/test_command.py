"""`martflow import dbt`, from the manifest to a project that `check` accepts."""

import json

import pytest
from typer.testing import CliRunner

from martflow.cli.app import app
from martflow.project.project import load_project
from tests.helpers import Result
from tests.importing.manifests import METADATA, document, generic_test, model, relation, saved
from tests.importing.nights import MANIFEST


def cli(*arguments):
    result = CliRunner().invoke(app, [*map(str, arguments), "--json"], catch_exceptions=False)
    return Result(result.exit_code, result.stdout, result.stderr)


def files_in(root):
    return {path.relative_to(root).as_posix(): path.read_bytes() for path in root.rglob("*") if path.is_file()}


@pytest.mark.slow
def test_the_whole_shop_moves_and_gives_the_same_files_each_time(tmp_path):
    first, second = (cli("import", "dbt", MANIFEST, "--out", tmp_path / name) for name in ("one", "other"))
    assert first.code == 0
    assert first.json == second.json
    assert files_in(tmp_path / "one") == files_in(tmp_path / "other")
    assert sorted(files_in(tmp_path / "one")) == first.json["files"]
    assert {each["status"] for each in (*first.json["marts"].values(), *first.json["tests"].values())} == {"moved"}
    assert first.json["frozen"] == {"shop.days_ago": 2, "shop.newer": 2}
    assert cli("check", "--project-dir", tmp_path / "one").json["errors"] == []
    assert [each["status"] for each in cli("test", "--project-dir", tmp_path / "one").json["tests"]] == ["passed"]


def test_the_files_are_in_dbts_folders_with_their_comments_and_shared_settings(shop):
    root, report = shop
    assert (root / "sql/staging/stg_events.sql").read_text() == (
        "-- One row for each event.\nselect\n    id,\n\n    -- The loader's day is in UTC.\n    day,\n\n"
        "    happened_at, kind, n\nfrom `raw.events`\n"
    )
    assert (
        root / "sql/incremental/_defaults.yml"
    ).read_text() == "owner: sales\ntags: [nightly]\nlabels: {team: sales}\n"
    assert "no column gone" in report.marts["shop-prod.marts.stg_events"].notes[0]
    project = load_project(root)
    assert project.settings.run_date_offset == 0
    assert project.marts["shop-prod.marts.by_timestamp"].settings.dataset == "marts"
    assert project.marts["shop-prod.marts.totals"].settings.owner == "sales"
    assert project.marts["shop-prod.marts.totals"].used_by[0].url == "https://bi.example.com/42"


@pytest.mark.slow
def test_what_check_refuses_is_left_and_becomes_a_source(tmp_path):
    nodes = [
        model("first", "select 1 as id", parents=()),
        model("wrong", f"select missing from {relation('first')}", parents=["model.shop.first"]),
        model("m", f"select * from {relation('wrong')}", parents=["model.shop.wrong"]),
        model("unparsed", f"from {relation('first')} |> set id = 2", parents=["model.shop.first"]),
        generic_test("not_null", f"select gone from {relation('first')}", "gone", "first", column_name="gone"),
        generic_test("not_null", f"select id from {relation('first')}", "id", "first", column_name="id"),
    ]
    found = cli("import", "dbt", saved(tmp_path, *nodes), "--out", tmp_path / "out").json
    left = {
        name: each["notes"][0] for name, each in (found["marts"] | found["tests"]).items() if each["status"] != "moved"
    }
    assert left.keys() == {"shop-prod.marts.wrong", "test.shop.gone"}
    assert "no column missing" in left["shop-prod.marts.wrong"]
    project = load_project(tmp_path / "out")
    assert list(project.sources) == ["shop-prod.marts.wrong"]
    assert project.marts["shop-prod.marts.unparsed"].settings.depends_on == ("marts.first",)
    assert cli("check", "--project-dir", tmp_path / "out").json["errors"] == []


def test_no_name_writes_outside_the_folder(tmp_path):
    up = "../../../../escaped"
    nodes = [
        model("alias", node={"alias": up}),
        model("schema", node={"schema": up}),
        model("database", node={"database": up}),
        model("path", node={"original_file_path": f"models/{up}/x.sql"}),
        model("absolute", node={"original_file_path": f"{tmp_path}/escaped/x.sql"}),
        model("package", node={"package_name": up}),
        model("_defaults"),
        model("m" * 1000),
        generic_test("own", f"select * from {relation('path')}, a.b", up, "path"),
        generic_test("not_null", f"select 1 from {relation('m' * 1000)}", "long", "m" * 1000, column_name="id"),
    ]
    out = tmp_path / "a/b/c/d/out"
    found = cli("import", "dbt", saved(tmp_path, *nodes), "--out", out).json
    assert {path for path in files_in(tmp_path) if not path.startswith("a/b/c/d/out/")} == {"dbt/target/manifest.json"}
    assert not any(".." in path for path in found["files"])
    assert {mart.name.table for mart in load_project(out).marts.values()} == {
        "path",
        "absolute",
        "package",
        "_defaults",
        "m" * 1000,
    }


def text_of(**changes):
    return json.dumps(document(model()) | changes)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (text_of()[:200], "is cut off"),
        ("", "is cut off"),
        ("[]", "not a manifest of dbt"),
        (text_of(metadata=METADATA | {"dbt_schema_version": "https://x/dbt/catalog/v1.json"}), "not a manifest of dbt"),
        (
            text_of(metadata=METADATA | {"dbt_schema_version": "/manifest/v10.json", "dbt_version": "1.6.0"}),
            "from dbt 1.6.0",
        ),
        (text_of(metadata=METADATA | {"adapter_type": "snowflake"}), "compiled for snowflake"),
        (json.dumps(document(model(node={"compiled_code": None}))), "is not compiled"),
        (text_of(nodes={"a": {"name": 1}}), "not as dbt writes it, at nodes > a"),
        (text_of(nodes={}), "has no model"),
    ],
    ids=lambda each: each[:20],
)
def test_a_manifest_that_cannot_be_used_gets_one_message(tmp_path, text, message):
    (tmp_path / "manifest.json").write_text(text)
    result = cli("import", "dbt", tmp_path / "manifest.json", "--out", tmp_path / "out")
    (error,) = result.json["errors"]
    assert result.code == 2
    assert message in error["message"]
    assert not (tmp_path / "out").exists()


def test_it_writes_only_into_an_empty_folder(tmp_path):
    (tmp_path / ".keep").touch()
    result = cli("import", "dbt", MANIFEST, "--out", tmp_path)
    assert "is not empty" in result.json["errors"][0]["message"]
    assert list(files_in(tmp_path)) == [".keep"]
