import pytest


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
