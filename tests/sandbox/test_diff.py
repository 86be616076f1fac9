"""`martflow diff`, against pandas on random tables, and as an analyst meets it."""

import math
import random
import re
from collections import Counter
from unittest import mock

import pandas as pd
import pytest

from martflow.project.template import write_project
from tests.helpers import REPOSITORY, Folder, commit_all, on_duckdb
from tests.model.stories import DAILY, load, nights, on_bigquery
from tests.planning.stored import PARTITION, march
from tests.sandbox.test_building import PLAIN, dev, times_ten

# For each column: its type, and values as SQL and as Python. Equal Python values are to be equal in a diff.
VALUES = {
    "n": ("INT64", {"NULL": None, "0": 0, "1": 1, "9007199254740993": 2**53 + 1, "9007199254740992": 2**53}),
    "x": (
        "FLOAT64",
        {"NULL": None, "CAST('NaN' AS FLOAT64)": "nan", "CAST('inf' AS FLOAT64)": math.inf, "0.0": 0.0}
        | {"CAST('-0.0' AS FLOAT64)": -0.0, "0.3": 0.3, "0.30000000000000004": 0.1 + 0.2},
    ),
    "s": (
        "STRING",
        {"NULL": None, "''": "", "'NULL'": "NULL", "'null'": "null", "'a,\"b'": 'a,"b', "'é'": "é", "'E'": "E"},
    ),
    "side": ("DATE", {"NULL": None, "DATE '2025-01-01'": 1, "DATE '2025-01-02'": 2}),
    "t": ("ARRAY<INT64>", {"NULL": (), "ARRAY<INT64>[]": (), "[1, 2]": (1, 2), "[2, 1]": (2, 1), "[12]": (12,)}),
    "r": (
        "STRUCT<a INT64, b STRING>",
        {"NULL": None, "STRUCT(1 AS a, 'x' AS b)": (1, "x"), "STRUCT(1 AS a, CAST(NULL AS STRING) AS b)": (1, None)}
        | {"STRUCT(CAST(NULL AS INT64) AS a, CAST(NULL AS STRING) AS b)": (None, None)},
    ),
    "j": (
        "JSON",
        {
            "NULL": None,
            "JSON 'null'": "null",
            """JSON '{"a": 1, "b": [2]}'""": "ab",
            """JSON '{"a":1,"b":[3]}'""": "other",
        }
        | {"""PARSE_JSON('{"b": [2], "a": 1}')""": "ab"},
    ),
}


def diff(site, *arguments):
    """The command, on the warehouse that the test holds open."""
    with mock.patch("martflow.cli.diff.connect", site.connect):
        return site.folder.cli("diff", "--target", "dev", *arguments)


def marts_of(site, *arguments):
    result = diff(site, "--json", *arguments)
    assert result.code == 0, result.stderr
    return {node.removeprefix(site.prefix): each for node, each in result.json["marts"].items()}


def random_row(rng, key, columns):
    return {"id": key, **{name: rng.choice(list(VALUES[name][1])) for name in columns}}


def as_sql(rows, columns):
    def select(row):
        values = "".join(f", CAST({row[name]} AS {VALUES[name][0]}) AS {name}" for name in columns)
        return f"SELECT CAST({row['id']} AS INT64) AS id{values}"

    return " UNION ALL ".join(map(select, rows))


def as_frame(rows, columns):
    """Each value as the number of the first that equals it, since pandas cannot group the values themselves."""

    def code(name, sql):
        values = VALUES[name][1]
        return list(values.values()).index(values[sql])

    return pd.DataFrame([{"id": str(row["id"]), **{name: code(name, row[name]) for name in columns}} for row in rows])


def by_pandas(before, after, shared, has_key):
    counts = {"before": len(before), "after": len(after)}
    if not (has_key and before["id"].is_unique and after["id"].is_unique):
        gain = after.value_counts(["id", *shared]).sub(before.value_counts(["id", *shared]), fill_value=0)
        return counts | {"added": gain[gain > 0].sum(), "removed": -gain[gain < 0].sum(), "changed": 0}, {}
    joined = before.merge(after, on="id", how="outer", indicator=True)
    both, sides = joined[joined["_merge"] == "both"], joined["_merge"].value_counts()
    differs = pd.DataFrame({name: both[f"{name}_x"] != both[f"{name}_y"] for name in shared})
    counts |= {"added": sides["right_only"], "removed": sides["left_only"], "changed": differs.any(axis=1).sum()}
    return counts, {name: count for name, count in differs.sum().items() if count}


@pytest.mark.parametrize(
    ("bench", "seed", "count"),
    [
        ("duckdb", 0, 12),
        *(pytest.param(*each, marks=pytest.mark.slow) for each in (("duckdb", 1, 40), ("bigquery", 2, 4))),
    ],
    indirect=["bench"],
)
def test_a_diff_equals_pandas_on_random_tables(site, seed, count):
    rng, tables = random.Random(seed), {}
    for number in range(count):
        old_columns, new_columns = (rng.sample(list(VALUES), rng.choice([5, 7, 7])) for _ in range(2))
        keys = [*rng.sample(["NULL", *range(12)], 10), *rng.choice([[], [], [3, 3]])]
        old = [random_row(rng, key, VALUES) for key in keys]
        new = [row | random_row(rng, row["id"], rng.sample(list(VALUES), rng.choice([0, 1, 3]))) for row in old[2:]]
        new += [random_row(rng, key, VALUES) for key in range(20, 20 + rng.randrange(3))]
        tables[f"m{number}"] = (old, old_columns), (rng.sample(new, len(new)), new_columns)
    site.marts(**{name: as_sql(*before) for name, (before, _) in tables.items()})
    assert nights(site, 2) == ["succeeded"]
    assert dev(site.marts(**{name: as_sql(*after) for name, (_, after) in tables.items()})).result == "succeeded"
    for key in ([], ["--key", "id"]):
        statements = site.bench.stand_in.statements if site.bench.stand_in else []
        statements.clear()
        found = marts_of(site, *key)
        assert len(statements) <= 2 * count + 1
        assert found.keys() == tables.keys()
        for name, (before, after) in tables.items():
            shared = [column for column in after[1] if column in before[1]]
            rows, columns = by_pandas(as_frame(*before), as_frame(*after), shared, bool(key))
            assert (found[name]["rows"], found[name]["columns"]["changed"]) == (rows, columns), name
            assert set(found[name]["columns"]["added"]) == set(after[1]) - set(shared)
            assert set(found[name]["columns"]["removed"]) == set(before[1]) - set(shared)
            shown = Counter(each["change"] for each in found[name]["examples"])
            assert (shown["changed"], shown["added"]) == (min(3, rows["changed"]), min(3, rows["added"]))


@pytest.fixture
def edited(site):
    rows = "SELECT * FROM UNNEST([STRUCT(1 AS id, {} AS n, 'a' AS s, 0 AS {}), {}])"
    site.marts(m=rows.format(5, "old", "(2, 6, 'b', 0), (3, 7, 'c', 0)"), same="SELECT 1 AS id", other="SELECT 1 AS id")
    nights(site, 2)
    site.marts(m=rows.format(5.0, "fresh", "(2, 6.5, '<b>|@ann ```', 0), (4, 8.0, NULL, 0)"), added="SELECT 1 AS id")
    dev(site, "m", "same", "added")
    return site


@on_duckdb
def test_it_names_the_columns_and_shows_examples(edited):
    assert diff(edited, "--key", "ID").stdout.replace(f"{edited.bench.dataset}.", "").splitlines() == [
        "added: new, with 1 row.",
        "  column id added: INT64",
        "m: 3 -> 3 rows: 1 added, 1 removed, 1 changed, by ID.",
        "  column n retyped: INT64 -> FLOAT64",
        "  column fresh added: INT64",
        "  column old removed",
        "  column n changed in 1 row",
        "  column s changed in 1 row",
        '''  ~ id 2: n "6" -> "6.5", s "b" -> "<b>|@ann ```"''',
        '  + id 4, n "8", s NULL',
        '  - id 3, n "7", s "c"',
        "same: the same 1 row.",
        "Compared 3 marts with production: 2 changed, 1 the same.",
    ]
    mart = marts_of(edited, "--key", "id")["m"]
    assert mart["columns"]["retyped"] == ["n"]
    assert mart["examples"][1] == {"change": "added", "row": {"id": 4, "n": "8", "s": None}, "values": {}}


@on_duckdb
def test_markdown_keeps_values_in_a_code_block(edited):
    assert "@ann" not in diff(edited, "--key", "id", "--format", "markdown").stdout
    edited.setting("samples = true")
    before, block, after = diff(edited, "--key", "id", "--format", "markdown").stdout.split("````")
    assert "@ann" in block
    assert "@ann" not in before + after
    assert ".m | 3 | 3 | 1 | 1 | 1 | 3 |" in before


@on_duckdb
@pytest.mark.parametrize("is_shared", [False, True])
def test_a_suite_gives_the_key_and_can_forbid_samples(edited, is_shared):
    suite = "key: [id]\nsamples: false\nexpectations: [{type: expect_column_to_exist, kwargs: {column: id}}]"
    path = f"expectations/{'_shared' if is_shared else edited.bench.dataset}/m.yml"
    edited.setting("samples = true").folder.write({path: "applies_to: [m]\n" * is_shared + suite})
    mart = marts_of(edited)["m"]
    assert (mart["key"], mart["rows"]["changed"]) == (["id"], 1)
    assert "@ann" not in diff(edited, "--format", "markdown").stdout


@on_duckdb
def test_what_was_not_built_from_the_present_files_is_named_and_not_compared(edited):
    edited.marts(m="SELECT 2 AS id")
    result = diff(edited, "--json")
    assert (result.json["not_built"], len(result.json["marts"])) == ([f"{edited.prefix}m"], 2)
    assert "Not compared, since the sandbox has no build from the present files" in result.stderr
    assert diff(edited, "--json", "--select", "other").json == {"marts": {}, "not_built": [f"{edited.prefix}other"]}


@on_duckdb
def test_a_mart_that_failed_or_was_left_out_is_named_but_no_edit_that_was_taken_back(site):
    nights(site.marts(a="SELECT 1 AS n", below="FROM marts.a", broken="SELECT 1 AS n", undone="SELECT 1 AS n"), 2)
    dev(site.marts(a="SELECT 2 AS n", broken="SELECT oops", undone="SELECT 2 AS n"), "a", "broken", "undone")
    not_built = diff(site.marts(undone="SELECT 1 AS n"), "--json").json["not_built"]
    assert sorted(not_built) == [f"{site.prefix}below", f"{site.prefix}broken"]


@on_duckdb
def test_a_bad_call_says_what_to_do(edited):
    assert "--key: no mart in the sandbox has a column idd. Did you mean id?" in diff(edited, "--key", "idd").stderr
    result = edited.folder.cli("diff")
    assert (result.code, "the target local is none. Use --target dev." in result.stderr) == (2, True)


@on_duckdb
def test_digits_hide_the_noise_of_floating_point_sums(site):
    nights(site.marts(m="SELECT 1 AS id, 0.3 AS x, 0.5 AS y, CAST('NaN' AS FLOAT64) AS z"), 2)
    dev(site.marts(m="SELECT 1 AS id, 0.1 + 0.2 AS x, 0.5001 AS y, CAST('NaN' AS FLOAT64) AS z"))
    assert marts_of(site, "--key", "id")["m"]["columns"]["changed"] == {"x": 1, "y": 1}
    assert marts_of(site, "--key", "id", "--digits", "12")["m"]["columns"]["changed"] == {"y": 1}


NESTED = "SELECT 1 AS id, STRUCT({0} AS v, 'a' AS s) AS one, [STRUCT([{0}, {1}] AS vs)] AS many"


@pytest.mark.parametrize("bench", ["duckdb", pytest.param("bigquery", marks=pytest.mark.slow)], indirect=True)
def test_digits_reach_the_floats_in_structs_and_arrays(site):
    nights(site.marts(noise=NESTED.format(0.6, 1.0), real=NESTED.format(0.6, 1.0)), 2)
    dev(site.marts(noise=NESTED.format(0.6000000000000001, 1.0), real=NESTED.format(0.6, 1.001)))
    assert marts_of(site, "--key", "id")["noise"]["columns"]["changed"] == {"one": 1, "many": 1}
    found = marts_of(site, "--key", "id", "--digits", "12")
    assert found["noise"]["verdict"] == "the same"
    assert found["real"]["columns"]["changed"] == {"many": 1}


@on_duckdb
def test_a_new_or_moved_field_changes_no_row_by_itself(site):
    rows = "SELECT id, [STRUCT({})] AS s FROM UNNEST([1, 2]) AS id"
    nights(site.marts(m=rows.format("id AS a, 'x' AS b")), 2)
    dev(site.marts(m=rows.format("'x' AS b, 1 AS a, 0 AS c")))
    mart = marts_of(site, "--key", "id")["m"]
    assert mart["columns"]["retyped"] == ["s"]
    assert mart["columns"]["changed"] == {"s": 1}


@on_duckdb
@pytest.mark.parametrize(
    ("columns", "renamed", "changed"),
    [
        ("@run_date AS day, a * 100 AS sales, b", {"a": "sales"}, {"sales": 2}),
        ("@run_date AS day, a AS sales, b", {"a": "sales"}, {}),
        ("@run_date AS day, a AS b, b + 1 AS a", {"a": "b", "b": "a"}, {"a": 2}),
        ("@run_date AS sold, a, b", {"day": "sold"}, {}),
    ],
)
def test_a_renamed_column_is_compared_with_its_former_self(site, columns, renamed, changed):
    rows = "SELECT id, {} FROM (SELECT id, id * 10 AS a, 7 AS b FROM UNNEST([1, 2]) AS id)"
    nights(site.marts(m=(rows.format("@run_date AS day, a, b"), PARTITION)), 1, 2)
    settings = PARTITION.replace("day", renamed.get("day", "day")) + f"renamed_columns: {renamed}"
    assert dev(site.marts(m=(rows.format(columns), settings))).result == "succeeded"
    mart = marts_of(site, "--key", "id")["m"]
    assert mart["verdict"] == "changed"
    assert mart["columns"] == {
        "added": [],
        "removed": [],
        "retyped": [],
        "types": {},
        "renamed": renamed,
        "changed": changed,
    }
    assert mart["rows"]["before"] == 2


@on_duckdb
def test_a_merge_mart_is_not_the_same_when_its_query_gives_fewer_rows(site):
    rows, merge = "SELECT id FROM UNNEST([1, 2, 3, 4]) AS id", "mode: merge\nunique_key: [id]"
    nights(site.marts(m=(rows, merge), below="FROM marts.m", tidied=(rows, merge)), 2)
    dev(site.marts(m=(f"{rows} WHERE id > 1000", merge), tidied=(f"{rows} WHERE id > 0", merge)))
    found = marts_of(site)
    assert {name: each["verdict"] for name, each in found.items()} == {
        "m": "changed",
        "below": "uncertain",
        "tidied": "the same",
    }
    assert found["m"]["notes"][0] == "For 2025-03-02 its query gave 0 rows, and production's 4."
    assert "no longer gives are still there" in diff(site, "--format", "markdown").stdout


@on_duckdb
@pytest.mark.parametrize(("settings", "day"), [("mode: merge\nunique_key: [id]", 2), ("mode: append", 3)])
def test_a_clone_that_may_hide_lost_rows_is_uncertain(site, settings, day):
    rows = "SELECT EXTRACT(DAY FROM @run_date) AS id FROM UNNEST([0]) WHERE {}"
    nights(site.marts(m=(rows.format("TRUE"), settings)), 1, 2)
    dev(site.marts(m=(rows.format("@run_date = '2025-03-02'"), settings)), day=day)
    result = diff(site)
    assert "the same" not in result.stdout
    assert result.stdout.endswith("1 uncertain.\n")


@on_duckdb
def test_only_the_dates_that_the_sandbox_built_are_compared(site):
    load(site.marts(daily=DAILY, a=PLAIN), {day: day for day in range(1, 6)})
    nights(site, 1, 2, 3)
    site.marts(daily=times_ten(DAILY))
    for day in (1, 3, 5):
        dev(site, "daily", day=day)
    dev(site, "a", day=3)
    nights(site, 4)
    found = marts_of(site, "--key", "day")
    assert found["daily"]["dates"] == [str(march(day)) for day in (1, 3, 5)]
    assert found["daily"]["rows"] == {"before": 2, "after": 3, "added": 1, "removed": 0, "changed": 2}
    assert found["daily"]["notes"] == ["Production has not built 2025-03-05."]
    assert found["a"]["notes"] == ["Production holds 2025-03-04, and the sandbox 2025-03-03."]


@pytest.mark.slow
def test_the_readmes_change_and_the_workflows_commands_work_on_the_shop(tmp_path, api):
    shop = Folder(tmp_path / "shop")
    (shop.root / "pyproject.toml").unlink()
    write_project(shop.root)
    commit_all(shop.root)
    assert shop.cli("run").code == 0
    file = shop.root / "sql/marts/customers/customer_segments.sql"
    file.write_text(file.read_text().replace("orders >= 4", "orders >= 5"))
    shown = (REPOSITORY / "README.md").read_text("utf-8").partition("## See what")[2].split("```")[1].splitlines()[1:]
    run, compared = (shop.cli(*line.split()[4:]) for line in shown[:2])
    assert (run.code, compared.stdout.splitlines()[:-1]) == (0, shown[2:])

    job = (shop.root / ".github/workflows/marts.yml").read_text().partition("\n  diff:")[2]
    commands = re.findall(
        r"run martflow ([^>\n]*)", job.replace('"$CHANGED"', "changed:main+").replace("preview", "dev")
    )
    checked, run, compared = (shop.cli(*command.split()) for command in commands)
    assert checked.code == 0
    assert (run.code, "| marts.customer_segments | 4 | 4 |" in compared.stdout) == (0, True)


@on_bigquery
@pytest.mark.slow
def test_it_brings_a_partition_filter_and_obeys_the_cost_cap(site):
    settings = DAILY[1] + "require_partition_filter: true\n"
    load(site.marts(daily=(DAILY[0], settings)), {2: 2})
    nights(site, 2)
    site.bench.stand_in.access.as_in_a_sandbox("shop-prod", "shop-dev")
    dev(site.marts(daily=times_ten((DAILY[0], settings))))
    assert marts_of(site)["daily"]["rows"] == {"before": 1, "after": 1, "added": 1, "removed": 1, "changed": 0}
    result = diff(site.marts(daily=times_ten((DAILY[0], settings + "maximum_bytes_billed: 15MB"))))
    assert (result.code, "raise maximum_bytes_billed" in result.stdout) == (1, True)
