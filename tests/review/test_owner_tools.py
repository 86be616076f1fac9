import json
from datetime import date

import jsonschema
import pytest
from ruamel.yaml import YAML

from martflow.project.calendar import date_range
from martflow.review.schemas import schemas
from martflow.run.increment_build import build_alone
from martflow.run.mart_build import MartBuild
from martflow.warehouse.stop import Stop
from tests.helpers import REPOSITORY

AWKWARD = 'id,"na: me",店舗,n,none\n' + "".join(f"{n},{('NO', 'a #b')[n % 2]},渋谷,{n - 3 or ''},\n" for n in range(9))


@pytest.mark.parametrize("rows", [AWKWARD, "id\n", "id\n1\n"])
def test_a_suggested_suite_passes_on_its_table(folder, rows):
    suggested = folder.marts(m="FROM raw.t").write({"data/raw/t.csv": rows}).cli("suggest", "t").stdout
    result = folder.write({"expectations/raw/t.yml": suggested}).cli("validate", "--json")
    assert result.code == 0
    assert {each["result"] for each in result.nodes["suite:raw.t"]["expectations"]} == {"passed"}


def test_a_suggested_suite_catches_a_duplicate_key(folder):
    suggested = folder.marts(m="FROM raw.t").write({"data/raw/t.csv": "id\n1\n2\n"}).cli("suggest", "raw.t").stdout
    result = folder.write({"expectations/raw/t.yml": suggested, "data/raw/t.csv": "id\n1\n1\n"}).cli("validate")
    assert result.code == 1
    assert "id values must be unique" in result.stdout
    assert "holds back 1 mart: marts.m" in result.stdout


def test_validate_fails_for_a_mart_that_was_never_built(folder):
    suite = "expectations: [{type: expect_column_to_exist, kwargs: {column: n}}]"
    result = folder.marts(m="SELECT 1 AS n").write({"expectations/marts/m.yml": suite}).cli("validate", "-s", "m")
    assert result.code == 1
    assert "no table marts.m yet" in result.stdout


def test_the_committed_schemas_are_those_of_the_models():
    """After changing a model, run `martflow schemas`."""
    for path, schema in schemas().items():
        assert json.loads((REPOSITORY / path).read_text("utf-8")) == schema


@pytest.mark.parametrize(
    ("name", "files", "wrong"),
    [
        (
            "suite",
            "expectations/**/*.yml",
            {"expectations": [{"type": "expect_column_to_exist", "kwargs": {"colum": 1}}]},
        ),
        ("mart", "sql/*/**/*.yml", {"mode": "veiw"}),
        ("sources", "sql/_sources.yml", {"raw.*": {"wait": "long"}}),
    ],
)
def test_a_schema_accepts_the_shops_files_and_refuses_a_typo(name, files, wrong):
    validator = jsonschema.Draft202012Validator(schemas()[f"schemas/{name}.json"])
    documents = [YAML(typ="safe").load(path) for path in REPOSITORY.glob(files)]
    assert documents
    for document in documents:
        validator.validate(document)
    assert not validator.is_valid(wrong)


def test_a_partition_marts_history_is_not_held_to_the_size_of_one_build(folder):
    folder.marts(m="SELECT @run_date AS day").write({"sql/m.yml": "mode: partition\npartition_by: day"})
    project = folder.load()
    with folder.warehouse() as warehouse:
        for day in date_range(date(2025, 3, 1), date(2025, 3, 4)):
            build_alone(MartBuild(warehouse, *project.marts.values(), Stop()), day)
    assert "row_count" not in folder.cli("suggest", "m").stdout
    suite = "expectations: [{type: expect_table_row_count_to_be_between, history: {within: 30%}}]"
    result = folder.write({"expectations/marts/m.yml": suite}).cli("validate", "--json", "--date", "2025-03-04")
    assert result.nodes["suite:m"]["expectations"][0]["observed_value"] == 1
