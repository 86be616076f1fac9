import pytest

from martflow.alerts import messages
from martflow.alerts.alert import Origin
from martflow.planning.deadlines import News, Notice
from martflow.planning.outcomes import Outcome, Status
from martflow.planning.request import Request
from martflow.project.nodes import Kind
from tests.bench import Bench
from tests.driver import Site
from tests.helpers import DAY, commit_all, git
from tests.model.stories import on_bigquery


def readers(folder, mart):
    return [(each.name, each.url, each.owner) for each in folder.load().marts[f"shop-prod.marts.{mart}"].used_by]


def test_a_mart_names_its_outside_readers_or_takes_those_of_its_folder(folder):
    folder.marts(a="SELECT 1 AS x", b="SELECT 1 AS x").write(
        {
            "sql/_defaults.yml": "used_by: Finance workbook",
            "sql/a.yml": "used_by:\n- {name: Weekly trading, url: 'https://bi.example.com/4 2', owner: finance}\n- Till",
        }
    )
    assert readers(folder, "a") == [("Weekly trading", "https://bi.example.com/4%202", "finance"), ("Till", None, None)]
    assert readers(folder, "b") == [("Finance workbook", None, None)]


@pytest.mark.parametrize("url", ["javascript:alert(1)", "bi.example.com/42", "https://", "ftp://a/b", "https://a\\nb"])
def test_a_readers_url_is_a_web_address(folder, url):
    folder.marts(a="SELECT 1 AS x").write({"sql/a.yml": f'used_by:\n- name: Till\n  url: "{url}"'})
    (problem,) = folder.problems()
    assert problem.startswith("sql/a.yml:3:")
    assert "is not a web address" in problem


def test_a_mistyped_key_of_a_reader_is_named(folder):
    folder.marts(a="SELECT 1 AS x").write({"sql/a.yml": "used_by: [{name: Till, onwer: finance}]"})
    (problem,) = folder.problems()
    assert "unknown key 'onwer'. Did you mean owner?" in problem


USED = {
    "sql/base.sql": "SELECT 1 AS id, 2 AS total, [STRUCT(1 AS sku, 2 AS price)] AS items",
    "sql/sales.sql": "SELECT * FROM marts.base",
    "sql/sales.yml": "used_by: [{name: Weekly trading, owner: finance}]",
}
WITHOUT_TWO = {"sql/base.sql": "SELECT 1 AS ID, 3 AS more, [STRUCT(1 AS sku)] AS items"}


def warnings(folder, *arguments):
    found = folder.cli("check", "--json", *arguments).json["warnings"]
    return [each["message"].partition(". ")[0] for each in found if "used by" in each["message"]]


def remove_sales(folder):
    for suffix in ("sql", "yml"):
        (folder.root / f"sql/sales.{suffix}").unlink()


def test_check_warns_of_the_columns_that_a_branch_takes_from_outside_readers(folder):
    commit_all(folder.write(USED).root)
    assert warnings(folder) == []
    git(folder.root, "checkout", "-b", "edit")
    git(folder.write(WITHOUT_TWO).root, "commit", "-am", "Edit")
    assert warnings(folder) == [
        "marts.sales loses the column items.price, and is used by Weekly trading (finance)",
        "marts.sales loses the column total, and is used by Weekly trading (finance)",
    ]
    assert warnings(folder, "--base", "edit") == []
    assert "--base mian: git knows no commit" in folder.cli("check", "--base", "mian").stderr


def test_check_warns_of_a_removed_or_renamed_mart_also_in_a_subfolder_of_the_repository(folder):
    commit_all(folder.write(USED).root.parent)
    remove_sales(folder)
    assert warnings(folder) == ["the mart marts.sales is removed, and was used by Weekly trading (finance)"]
    folder.write({"sql/revenue.sql": USED["sql/sales.sql"], "sql/revenue.yml": "renamed_from: marts.sales"})
    assert warnings(folder) == ["marts.sales is no longer built, and was used by Weekly trading (finance)"]


def test_columns_that_cannot_be_told_are_not_taken_for_lost(folder):
    commit_all(folder.write(USED).root)
    assert warnings(folder.marts(base="SELECT * FROM raw.unknown")) == []


def check_against_what_is_built(folder, dataset):
    folder.write(WITHOUT_TWO)
    assert len(warnings(folder)) == 2
    remove_sales(folder)
    assert warnings(folder) == [f"the mart {dataset}.sales is removed, and was used by Weekly trading (finance)"]


def test_without_git_the_local_tables_tell(folder):
    with Bench(folder, "duckdb", "shop-prod", None).opened() as bench:
        folder.write({path: bench.localised(text) for path, text in USED.items()})
        Site(bench).run(DAY)
    check_against_what_is_built(folder, bench.dataset)


@on_bigquery
@pytest.mark.slow
def test_without_git_productions_tables_tell(bench):
    bench.folder.write({path: bench.localised(text) for path, text in USED.items()})
    Site(bench).run(DAY)
    check_against_what_is_built(bench.folder, bench.dataset)


def test_alerts_name_the_outside_readers_of_what_failed_or_is_held_back(folder):
    folder.write(
        USED | {"sql/base.yml": "used_by: <!channel>", "sql/apart.sql": "SELECT 1", "sql/apart.yml": "used_by: Till"}
    )
    project, node = folder.load(), "shop-prod.marts.base"
    failed = Outcome(node, Kind.MART, Status.FAILED, "it broke.")
    alert = messages.failure(project, failed, ["marts.sales"], DAY, Request(root=folder.root, first=DAY)).alert
    text = Origin(project.settings, "prod").slack_message(alert)["text"]
    assert "That affects &lt;!channel&gt;, Weekly trading (finance)." in text
    late = messages.deadline(project, Notice("shop-prod.marts.apart", News.MISSED, "due 07:00"), DAY)
    assert late.headline.endswith("That affects Till.")
