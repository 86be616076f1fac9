"""A CSV file in sql/ is a mart."""

import csv
import io
import random
from datetime import UTC, date, datetime, time
from decimal import Decimal

import pytest

from martflow.project.changes import changed_nodes, uncommitted_files
from martflow.sql.names import TableName
from martflow.warehouse.stop import Stop
from tests.driver import Site
from tests.helpers import commit_all, on_both, on_duckdb, short
from tests.model.stories import POSITIVE, fill_by_hand, guard, listed, load, on_bigquery
from tests.planning.stored import PARTITION, march

TAG = "projects/p/locations/us/taxonomies/1/policyTags/2"
EVERY_TYPE = (
    "id,code,name,share,price,is_on,day,at,local,clock,blob,Order Date\n"
    '1,007,"it\'s a \\n ""b"", |~^\nc @run_date",0.1,10.50,true,2025/1/2,2025-01-02 09:00+09:00,2025-01-02T03:04:05.6,9:30,AAE=,東\n'
    '2,010,"",1e+300,100,false,,,,,,\n'
    "-9223372036854775808,,,,0,,,,,,,\n"
)


@on_both
def test_a_seed_has_the_same_rows_and_types_on_each_warehouse(bench):
    bench.folder.write({"sql/t.csv": EVERY_TYPE})
    assert bench.build("t", settings="columns: {price: NUMERIC, clock: TIME, BLOB: BYTES}") == 3
    fields = bench.warehouse.describe(TableName(bench.project, bench.dataset, "t"), Stop()).fields
    assert [each.type for each in fields] == [
        *("INT64", "STRING", "STRING", "FLOAT64", "NUMERIC", "BOOL"),
        *("DATE", "TIMESTAMP", "DATETIME", "TIME", "BYTES", "STRING"),
    ]
    assert bench.rows("SELECT * FROM marts.t") == [
        (-(2**63), None, None, None, 0, *[None] * 7),
        (
            *(1, "007", 'it\'s a \\n "b", |~^\nc @run_date', 0.1, Decimal("10.5"), True, date(2025, 1, 2)),
            *(
                datetime(2025, 1, 2, tzinfo=UTC),
                datetime.fromisoformat("2025-01-02 03:04:05.6"),
                time(9, 30),
                b"\0\1",
                "東",
            ),
        ),
        (2, "010", "", 1e300, 100, False, *[None] * 6),
    ]


@on_both
def test_any_text_arrives_as_pythons_csv_wrote_it(bench):
    rng, text = random.Random(1), io.StringIO()
    pieces = [*map(chr, range(32, 127)), *"\n\t\x1f¡¢東😀", "\\n", "'''", "--", "/*", "@run_date", "NULL"]
    pieces += ["\0", "\\x41"] if bench.kind == "duckdb" else []  # The emulator misreads these in a literal.
    rows = [(n, *("".join(rng.choices(pieces, k=rng.randrange(12))) for _ in "ab")) for n in range(200)]
    csv.writer(text, quoting=csv.QUOTE_ALL).writerows([("line", "cells", "seed"), *rows])
    bench.folder.write({"sql/t.csv": text.getvalue()})
    bench.build("t")
    assert sorted(bench.rows("SELECT * FROM marts.t")) == rows


@on_both
def test_a_header_alone_is_an_empty_table(bench):
    bench.folder.write({"sql/t.csv": "id,name\n"})
    assert bench.build("t", settings="columns: {id: INT64}") == 0
    assert bench.rows("SELECT SUM(id + 1) FROM marts.t") == [(None,)]


@pytest.mark.slow
def test_a_seed_of_the_largest_size_is_built(bench):
    lines = [f"{n:07},{'x' * 90}\n" for n in range(10_100)]
    bench.folder.write({"sql/t.csv": "".join(["code,words\n", *lines]).ljust(1_000_000, "\n")})
    assert bench.build("t") == 10_100


def night(site, day, **asked):
    summary = site.run(march(day), **asked)
    return {each.id.rpartition(".")[2]: each.status for each in summary.outcomes if each.kind == "mart"}


@on_both
def test_a_seed_is_built_when_its_content_changes_and_its_readers_follow(bench):
    site = Site(bench).marts(reader="SELECT n FROM marts.rates")
    site.folder.write({"sql/rates.csv": "n\n1\n"})
    assert night(site, 1)["rates"] == "succeeded"
    site.folder.write({"sql/rates.csv": "\ufeffn\r\n1\r\n", "sql/rates.yml": "description: What we charge"})
    assert night(site, 2)["rates"] == "skipped"
    site.folder.write({"sql/rates.csv": "n\n2\n"})
    assert listed(site)["rates"] == {"redefined": [2]}
    assert night(site, 2, select=["rates"]) == {"rates": "succeeded"}
    assert listed(site) == {"reader": {"stale": [2]}}
    assert night(site, 2, resume=True) == {"rates": "skipped", "reader": "succeeded"}
    assert site.rows("SELECT n FROM marts.reader") == [(2,)]


@on_duckdb
@pytest.mark.slow
def test_only_its_rows_can_cause_a_build(bench):
    site = guard(Site(bench), "rates", f"date_column: day\nallow_empty: true\n{POSITIVE}")
    site.folder.write({"sql/rates.csv": "day,n\n2025-03-01,1\n"})
    night(site, 1)
    assert night(site, 2) == {"rates": "skipped"}
    assert "succeeded" not in night(site, 1, last=march(2), select=["rates"]).values()
    site.folder.write({"sql/rates.yml": "columns: {n: FLOAT64}"})
    assert night(site, 2, resume=True) == {"rates": "succeeded"}
    site.folder.write({"sql/rates.csv": "day,n\n2025-03-01,2\n"})
    assert night(site, 2, resume=True) == {"rates": "succeeded"}
    assert night(site, 2, full_refresh=True, select=["rates"]) == {"rates": "succeeded"}


@on_duckdb
@pytest.mark.slow
def test_an_edit_that_fails_its_suite_or_cannot_be_read_leaves_the_table_as_it_was(bench):
    site = guard(Site(bench).marts(reader="SELECT n FROM marts.rates"), "rates", POSITIVE)
    site.folder.write({"sql/rates.csv": "n\n1\n", "sql/rates.yml": "columns: {n: INT64}"})
    night(site, 1)
    for day, content in ((2, "n\n-1\n"), (3, "n\n-1\n"), (4, "n\none\n")):
        site.folder.write({"sql/rates.csv": content})
        assert night(site, day) == {"rates": "failed", "reader": "blocked"}
    assert site.rows("SELECT n FROM marts.rates") == [(1,)]


@on_duckdb
@pytest.mark.slow
def test_an_edited_seed_leaves_the_past_dates_of_its_reader_alone(bench):
    daily = "SELECT day, n * rate AS n FROM raw.s, marts.rates WHERE day = @run_date"
    site = load(Site(bench).marts(daily=(daily, PARTITION)), {1: 1, 2: 1})
    for day in (1, 2):
        site.folder.write({"sql/rates.csv": f"rate\n{10 * day}\n"})
        night(site, day)
    assert site.rows("SELECT n FROM marts.daily") == [(10,), (20,)]
    assert listed(site) == {}


@on_duckdb
@pytest.mark.slow
def test_undo_puts_back_the_table_that_a_seed_took_over(bench):
    site = Site(bench)
    fill_by_hand(site, "rates", "SELECT 7 AS n")
    (site.folder.root / "sql/rates.sql").unlink()
    site.folder.write({"sql/rates.csv": "n\n1\n"})
    night(site, 1)
    assert site.undo("rates").has_succeeded
    assert site.rows("SELECT n FROM marts.rates") == [(7,)]
    assert night(site, 2) == {"rates": "succeeded"}


@on_bigquery
@pytest.mark.slow
def test_descriptions_and_labels_reach_bigquery_without_a_build(bench):
    site = Site(bench)
    site.folder.write({"sql/people.csv": "id,email\n1,a@example.com\n"})
    night(site, 1)
    site.folder.write({"sql/people.yml": "labels: {team: crm}\ncolumns: {email: {description: Where to write}}"})
    assert night(site, 2) == {"people": "skipped"}
    table = bench.admin.get_table(f"{site.prefix}people")
    assert table.labels["team"] == "crm"
    assert table.schema[1].description == "Where to write"


@on_bigquery
@pytest.mark.slow
def test_no_job_gets_the_rows_of_a_seed_that_was_tagged_by_hand(bench):
    bench.stand_in.access.as_an_owner()
    site = Site(bench)
    site.folder.write({"sql/people.csv": "email\nnone\n"})
    night(site, 1)
    table = bench.admin.get_table(f"{site.prefix}people")
    table.schema = [table.schema[0].to_api_repr() | {"policyTags": {"names": [TAG]}}]
    bench.admin.update_table(table, ["schema"])
    site.folder.write({"sql/people.csv": "email\nsecret@example.com\n"})
    assert night(site, 2) == {"people": "failed"}
    assert "secret" not in str([bench.stand_in.statements, bench.stand_in.dry_runs])


def test_a_seed_is_named_by_its_place_and_takes_only_the_defaults_that_fit(folder):
    defaults = f"{PARTITION}owner: finance\nencoding: cp932\ncolumns: {{day: DATE}}\nallow_masked: true"
    files = {
        "sql/ref/deep/regions.CSV": "名\n東\n".encode("cp932"),
        "sql/ref/~$regions.csv": "",
        "sql/_defaults.yml": defaults,
    }
    folder.write(files).marts(days="SELECT @run_date AS day, `名` FROM ref.regions")
    seed = folder.load().marts["shop-prod.ref.regions"]
    assert (seed.settings.mode, seed.settings.partition_by, seed.settings.owner) == ("table", None, "finance")
    assert folder.cli("check", "--json").json["errors"] == []


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"sql/t.sql": "SELECT 1 AS n"}, "sql/t.csv:1: sql/t.sql and sql/t.csv both build shop-prod.marts.t."),
        ({"sql/t.csv": "n\n" * 500_001}, "sql/t.csv:1: the file has 1,000,002 bytes, over a seed's limit of 1,000,000"),
        pytest.param(
            {"sql/t.csv": "n\n" + "t\n" * 250_000, "sql/t.yml": "columns: {n: BOOL}"},
            "sql/t.csv:1: written out in full",
            marks=pytest.mark.slow,
        ),
        ({"sql/t.yml": "mode: view"}, "sql/t.yml:1: a seed is a table."),
        ({"sql/t.yml": "depends_on: [raw.a]"}, "sql/t.yml:1: depends_on is for a query"),
        ({"sql/u.sql": "SELECT 1 AS n", "sql/u.yml": "skip_rows: 1"}, "sql/u.yml:1: skip_rows is for a seed"),
        ({"sql/t.yml": "columns: {n: ARRAY<INT64>}"}, "sql/t.yml:1: a seed cannot hold ARRAY<INT64>."),
        ({"sql/t.yml": "columns: {nn: STRING}"}, "sql/t.yml:1: columns: no column nn in marts.t."),
        ({"sql/t.yml": f"columns: {{n: {{policy_tag: {TAG}}}}}"}, "sql/t.yml:1: the seed marts.t can have no policy"),
        ({"sql/_defaults.yml": f"columns: {{N: {{policy_tag: {TAG}}}}}"}, "sql/_defaults.yml:1: the seed marts.t can"),
        (
            {"sql/t.yml": "row_policies: {a: {grantees: ['group:a@example.com'], filter: n = 1}}"},
            "no policy tag or row",
        ),
        ({"sql/t.yml": "columns: {n: DATE}"}, "sql/t.csv:2: n has '1', not a valid DATE"),
        ({"sql/t.csv": "n\n1\n2\nx\n"}, "If the column is text, say so in `columns` of sql/t.yml."),
        ({"sql/t.csv": "Rates\nn,m\n1,2\n"}, "set `skip_rows` in sql/t.yml."),
        ({"sql/t.csv": "price ($)\n1\n"}, "sql/t.csv:1: BigQuery"),
        ({"sql/u.sql": "SELECT m FROM marts.t"}, "sql/u.sql:1: no column m in marts.t."),
        ({"sql/u.csv.txt": "n\n"}, "Rename it to u.csv."),
    ],
)
def test_check_names_each_mistake(folder, files, expected):
    (error,) = folder.write({"sql/t.csv": "n\n1\n"} | files).cli("check", "--json").json["errors"]
    assert expected in "{path}:{line}: {message}".format(**error)


def test_a_seed_can_opt_out_of_its_folders_policies_as_the_error_says(folder):
    policy = "row_policies: {a: {grantees: ['group:a@example.com'], filter: n = 1}}"
    folder.write({"sql/t.csv": "n\n1\n", "sql/_defaults.yml": f"{policy}\ncolumns: {{n: {{policy_tag: {TAG}}}}}"})
    told = str(folder.cli("check", "--json").json["errors"])
    assert "give the column n `policy_tag: none` in sql/t.yml" in told
    assert "set `row_policies: null` in sql/t.yml" in told
    assert folder.write({"sql/t.yml": "row_policies: null\ncolumns: {n: {policy_tag: none}}"}).cli("check").code == 0


def test_git_shows_an_edited_and_a_removed_seed(folder):
    folder.marts(reader="FROM ref.gone").write({f"sql/ref/{name}.csv": "n\n1\n" for name in ("same", "edited", "gone")})
    commit_all(folder.root)
    (folder.write({"sql/ref/edited.csv": "n\n2\n"}).root / "sql/ref/gone.csv").unlink()
    assert set(map(short, changed_nodes(folder.load(), "main"))) == {"ref.edited", "ref.gone"}
    assert uncommitted_files(folder.root) == ["sql/ref/edited.csv", "sql/ref/gone.csv"]


def test_impact_and_unit_tests_know_its_columns(folder):
    case = "tests: [{name: a, given: {ref.rates: [{code: 1, rate: 2}]}, expect: [{label: 1x}]}]"
    folder.write({"sql/ref/rates.csv": "code,rate\n007,1.5\n", "tests/marts/labels.yml": case})
    folder.marts(labels="SELECT code || 'x' AS label FROM ref.rates", doubled="SELECT 2 * rate AS r FROM ref.rates")
    assert folder.cli("test").code == 0
    impact = folder.cli("impact", "ref.rates.rate").stdout
    assert "marts.doubled" in impact
    assert "marts.labels" not in impact


@pytest.mark.slow
def test_the_catalogue_has_a_page_for_it(folder):
    folder.write({"sql/ref/people.csv": "email\nann@example.com\n"}).marts(reader="SELECT * FROM ref.people")
    written = folder.cli("docs", "--json").json
    assert written["errors"] == []
    assert any((folder.root / written["folder"]).rglob("ref.people.html"))


@on_bigquery
@pytest.mark.slow
def test_check_on_bigquery_takes_a_new_seed_and_warns_of_one_that_is_left_in_data(bench):
    site = Site(bench).table("codes", "n INT64", [(1,)]).table("loaded", "n INT64", [(1,)]).load("s", [])
    site.marts(
        reader="SELECT r.n + 1 AS n FROM marts.rates AS r, raw.codes, raw.loaded, raw.s",
        other="SELECT * FROM raw.absent",
    )
    files = {f"data/raw/{name}.csv": "n\n1\n" for name in ("codes", "loaded", "s", "absent")}
    site.folder.write(files | {"sql/rates.csv": "n\n1\n", "sql/_sources.yml": "raw.loaded: {ready: exists}"})
    checked = site.folder.cli("check", "--json").json
    assert [each["path"] for each in checked["errors"]] == ["sql/other.sql"]
    warnings = {each["path"]: each["message"] for each in checked["warnings"] if each["path"].startswith("data/")}
    assert list(warnings) == ["data/raw/absent.csv", "data/raw/codes.csv"]
    assert "move it to sql/raw/codes.csv" in warnings["data/raw/codes.csv"]
