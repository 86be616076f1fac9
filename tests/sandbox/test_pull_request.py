"""What a pull request runs must fail whenever the next night would. MARTFLOW_MODEL_SEEDS=0-199 runs those seeds."""

import random
import shutil
from datetime import timedelta

import pytest

from martflow.problems import CannotStartError
from martflow.project.selectors import select_nodes
from martflow.review.check.run import check_locally
from tests.helpers import DAY, asked_seeds, commit_all, git, on_both, on_duckdb

NEXT = DAY + timedelta(1)
BY_DAY = "mode: partition\npartition_by: day"
OWN_TYPE = "arguments: {most: number}\nunexpected_rows_query: SELECT * FROM {batch} WHERE n > {most}"


def suite(kind, kwargs, keys=""):
    return f"{keys}\nexpectations: [{{type: {kind}, kwargs: {{{kwargs}}}}}]"


def at_most(most, keys=""):
    return suite("expect_column_values_to_be_between", f"column: n, max_value: {most}", keys)


def refers_to(table):
    return suite("expect_column_values_to_exist_in", f"column: id, table: {table}, other_column: id")


def write(site, files):
    """None removes a file."""
    for path, text in files.items():
        path = path.replace("/marts/", f"/{site.bench.dataset}/")
        if text is None:
            (site.folder.root / path).unlink(missing_ok=True)
        else:
            site.folder.write({path: site.bench.localised(text)})


def in_production(site, files):
    site.load("s", [(day, key, key * 10) for day in (DAY, NEXT) for key in (1, 2)])
    write(site, {".gitignore": ".martflow\n", **files})
    summary = site.run(DAY)
    assert summary.result == "succeeded", summary.verdict
    commit_all(site.folder.root)


def failures(site, summary):
    return sorted(each.outcome.id.replace(site.prefix, "").replace("shop-prod.", "") for each in summary.root_causes)


def tried(site):
    return site.run(NEXT, target="dev", select=["changed:main+"])


SHOP = {
    "sql/shops.sql": "SELECT id FROM UNNEST([1, 2]) AS id",
    "sql/orders.sql": "FROM raw.s",
    "expectations/_types/expect_small.yml": OWN_TYPE,
}


@on_both
@pytest.mark.parametrize(
    ("before", "edit", "failed"),
    [
        ({}, {"expectations/marts/orders.yml": at_most(5)}, "suite:orders"),
        ({"expectations/raw/s.yml": at_most(99)}, {"expectations/raw/s.yml": at_most(5)}, "suite:raw.s"),
        ({}, {"expectations/_shared/a.yml": at_most(5, "applies_to: orders")}, "suite:orders"),
        (
            {"expectations/marts/orders.yml": suite("expect_small", "most: 50")},
            {"expectations/_types/expect_small.yml": OWN_TYPE.replace(">", "<")},
            "suite:orders",
        ),
        ({}, {"expectations/_checks/c.sql": "FROM raw.s", "expectations/_checks/c.yml": at_most(5)}, "check:c"),
        ({}, {"sql/_sources.yml": "raw.s: {ready: {query: SELECT FALSE}}"}, "raw.s"),
        (
            {"expectations/marts/orders.yml": refers_to("marts.shops")},
            {"sql/shops.sql": "SELECT 1 AS id"},
            "suite:orders",
        ),
        (
            {
                "sql/open.sql": "FROM marts.shops",
                "sql/open.yml": "mode: view",
                "expectations/raw/s.yml": refers_to("marts.open"),
            },
            {"sql/shops.sql": "SELECT 1 AS id"},
            "suite:raw.s",
        ),
    ],
)
def test_the_sandbox_runs_each_guard_that_an_edit_touches(site, before, edit, failed):
    in_production(site, SHOP | before)
    write(site, edit)
    assert failures(site, tried(site)) == [failed]


@on_duckdb
def test_the_suite_of_an_incremental_mart_checks_one_nights_rows(site):
    unique = suite("expect_column_values_to_be_unique", "column: id")
    in_production(site, {"sql/m.sql": "FROM raw.s WHERE day = @run_date", "sql/m.yml": BY_DAY})
    write(site, {"expectations/marts/m.yml": unique})
    assert tried(site).result == "succeeded"
    assert site.run(NEXT).result == "succeeded"
    assert site.run(NEXT, select=["changed:main"]).result == "succeeded"


@on_duckdb
def test_a_plus_and_impact_reach_a_suite_that_reads_the_table_and_no_further_mart(site):
    write(site.load("s", [(DAY, 1, 1)]), SHOP | {"expectations/marts/orders.yml": refers_to("marts.shops")})
    reader = f"suite:{site.prefix}orders"
    assert select_nodes(site.folder.load(), ["shops+"]) == {f"{site.prefix}shops", reader}
    assert site.folder.cli("impact", "shops", "--json").json["validations"] == [reader]
    assert reader.replace("shop-prod.", "") in site.folder.cli("impact", "shops.id").stdout
    assert site.run(DAY, select=["shops+"]).result == "succeeded"  # The other mart has no rows yet.
    site.run(DAY)
    write(site, {"sql/shops.sql": "SELECT 2 AS id"})
    assert failures(site, site.run(DAY, select=["shops+"])) == ["suite:orders"]
    assert site.run(DAY, NEXT, select=["shops+"]).result == "succeeded"


def test_only_the_sources_and_settings_that_differ_are_changed(folder):
    folder.marts(a="FROM raw.a", b="FROM raw.b").write({"sql/_sources.yml": "raw.a: {wait: 1h}\nraw.b: {wait: 1h}"})
    commit_all(folder.root)
    folder.settings("concurrency = 2").write({"sql/_sources.yml": "raw.*: {wait: 60m}\nraw.b: {skip_rows: 1}"})
    assert select_nodes(folder.load(), ["changed:main+"]) == {"shop-prod.raw.b", "shop-prod.marts.b"}
    folder.settings('timezone = "Asia/Tokyo"')
    assert select_nodes(folder.load(), ["changed:main"]) >= {"shop-prod.marts.a", "shop-prod.marts.b"}


@pytest.mark.parametrize(
    "broken", ["raw.a: {wiat: 1h}", "raw.a: {wait: [", "raw.a:\n\twait: 1h", "a: {wait: 1h}", "raw.*: {wait: soon}"]
)
def test_a_broken_file_of_sources_hides_no_other_mistake(folder, broken):
    rules = f"{broken}\nraw.b:\n  skip_rows: 1\n  ready: {{column: dya}}\nmarts.outside:\n"
    folder.marts(a="SELECT nme FROM raw.a", b="SELECT day FROM raw.b", c="FROM marts.outside", d="FROM marts.gone")
    folder.write(
        {"data/raw/a.csv": "name\nx\n", "data/raw/b.csv": "Title\nday\n2025-03-10\n", "sql/_sources.yml": rules}
    )
    errors = check_locally(folder.load(), "local").errors
    assert [each.location.path for each in errors] == ["sql/_sources.yml"] * 2 + ["sql/a.sql", "sql/d.sql"]
    assert any("no column dya" in each.message for each in errors)


def random_project(rng):
    files = {
        "sql/f.sql": "CREATE FUNCTION marts.f(x INT64) AS (x)",
        "expectations/_types/expect_small.yml": OWN_TYPE,
        "expectations/_shared/all.yml": at_most(50, f"applies_to: {rng.choice(['m0', 'm[12]', 'raw.s'])}"),
    }
    for index in range(4):
        mode = rng.choice(["", "mode: view", BY_DAY, "mode: merge\nunique_key: [day, id]"])
        parent = rng.choice(["raw.s", *(f"marts.m{each}" for each in range(index))])
        dated = " WHERE day = @run_date" if "merge" in mode or mode == BY_DAY else ""
        files[f"sql/m{index}.sql"] = f"SELECT day, id, {rng.choice(['n', 'marts.f(n)'])} AS n FROM {parent}{dated}"
        files[f"sql/m{index}.yml"] = mode
        if rng.random() < 0.6:
            files[f"expectations/marts/m{index}.yml"] = random_suite(rng, index, 50)
    return files


def random_suite(rng, index, most):
    query = f"unexpected_rows_query: 'FROM {{batch}} WHERE marts.f(n) > {most}'"
    others = [refers_to(f"marts.m{each}") for each in range(index)]
    return rng.choice(
        [at_most(most), suite("expect_small", f"most: {most}"), suite("unexpected_rows_expectation", query), *others]
    )


def random_edit(rng, site, files):
    index, most = rng.randrange(4), rng.choice([5, 15, 70])
    sql, settings = files[f"sql/m{index}.sql"], (site.folder.root / "pyproject.toml").read_text()
    changes = [(" AS n", " * 9 AS n"), (" AS n", " AS k"), (" id,", " id + 1 AS id,"), (" AS n", " / (id - 1) AS n")]
    rules = ["ready: {query: SELECT FALSE}", "ready: {column: day}", "skip_rows: 1", "delimiter: ';'", "owner: ann"]
    modes = ["", "mode: view", "mode: merge\nunique_key: day", "cluster_by: gone", "table: other", "tags: [a]"]
    return rng.choice(
        [
            {f"sql/m{index}.sql": sql.replace(*rng.choice(changes))},
            {f"sql/m{index}.sql": sql.replace(*rng.choice(changes))},
            {f"sql/m{index}.sql": None, f"sql/m{index}.yml": None, f"expectations/marts/m{index}.yml": None},
            {f"sql/m{index}.yml": rng.choice(modes)},
            {
                "sql/f.sql": rng.choice(
                    [None, *(files["sql/f.sql"].replace("(x)", new) for new in ("(x * 9)", "(x + 1)"))]
                )
            },
            {f"expectations/marts/m{index}.yml": random_suite(rng, index, most)},
            {"expectations/raw/s.yml": at_most(most, rng.choice(["", "date_column: day"]))},
            {"expectations/_shared/all.yml": at_most(most, f"applies_to: m{index}")},
            {"expectations/_types/expect_small.yml": rng.choice([None, OWN_TYPE.replace("n >", f"n + {most} >")])},
            {"expectations/_checks/c.sql": f"FROM marts.m{index}", "expectations/_checks/c.yml": at_most(most)},
            {"sql/_sources.yml": f"raw.s: {{{rng.choice(rules)}}}"},
            {"pyproject.toml": settings.replace("timezone = ", rng.choice(["catch_up_days = 0\ntimezone = ", "# "]))},
        ]
    )


def fails(command):
    try:
        return command()
    except CannotStartError:
        return True


SEEDS = [seed for kind, seed in asked_seeds() if kind == "duckdb"] or [0, 1]


@pytest.mark.slow
@on_duckdb
@pytest.mark.parametrize("seed", SEEDS)
def test_whenever_the_next_night_would_fail_the_pull_request_fails(site, seed, tmp_path):
    rng, root = random.Random(seed), site.folder.root
    files = random_project(rng)
    in_production(site, files)
    site.bench.warehouse.close()
    shutil.copytree(root / ".martflow", tmp_path / "production")
    for _ in range(4):
        edit = random_edit(rng, site, files) | (random_edit(rng, site, files) if rng.random() < 0.3 else {})
        write(site, edit)
        is_refused = fails(lambda: bool(check_locally(site.folder.load(), "local").errors))
        site.bench.reopen()  # `check` sees the tables only while nothing holds them.
        is_refused = is_refused or fails(lambda: tried(site).result != "succeeded")
        assert is_refused or not fails(lambda: site.run(NEXT).result != "succeeded"), (files, edit)
        site.bench.warehouse.close()
        git(root, "checkout", ".")
        git(root, "clean", "-fd")
        shutil.rmtree(root / ".martflow")
        shutil.copytree(tmp_path / "production", root / ".martflow")
