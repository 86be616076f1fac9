"""`martflow undo` puts back what a write replaced."""

import random
from datetime import timedelta

import pytest

from tests.helpers import on_both, on_duckdb
from tests.history.steps import errors_of_check, killed_at, moments, succeeds
from tests.model.stories import DAILY, WINDOWED, backfill, fill_by_hand, listed, load, nights, numbers, on_bigquery
from tests.planning.stored import PARTITION, march

READER = ("SELECT day, 10 * n AS n FROM marts.m WHERE day = @run_date", PARTITION)
LATEST = ("SELECT day, id, n FROM raw.s WHERE day = @run_date", "mode: merge\nunique_key: id")


def clones(site):
    with site.opened() as (_, warehouse):
        staging = warehouse.placement.staging
        names = (each.table for each in warehouse.tables(staging.project, staging.dataset))
        return [name for name in names if "__kept_" in name and not name.endswith("_ledger")]


def pasted(site, report, ending):
    return site.command(next(line.strip() for line in report.lines if "  martflow" in line and ending in line))


@on_both
def test_a_backfill_is_undone_and_the_undo_too(site):
    nights(load(site.marts(m=DAILY, reader=READER), {1: 1, 2: 2}), 1, 2)
    succeeds(backfill(load(site, {1: 7, 2: 8, 3: 3}), 1, 2))
    nights(site, 3)
    assert site.undo("m", dry_run=True).json["restored"][f"{site.prefix}m"]["rows"] == 2
    assert numbers(site, "m") == [7, 8, 3]
    report = site.undo("m")
    assert numbers(site, "m") == [1, 2, 3]
    assert listed(site) == {"m": {"rewritten": [1, 2]}, "reader": {"stale": [1, 2]}}
    succeeds(pasted(site, report, "--exclude"))
    assert numbers(site, "reader") == [10, 20, 30]
    assert site.undo("m").has_succeeded
    assert numbers(site, "m") == [7, 8, 3]


@on_duckdb
def test_it_says_what_the_next_night_builds_again_and_how_to_stop_that(site):
    nights(load(site.marts(m=DAILY), {1: 1}), 1)
    nights(load(site, {1: [1, 99], 2: 2, 3: 3}), 2)
    report = site.undo("m")
    assert "The next run builds 2025-03-01 again" in report.lines[1]
    assert pasted(site, report, "--accept").code == 0
    nights(site, 3)
    assert numbers(site, "m") == [1, 2, 3]


@on_both
def test_a_merges_night_is_undone_and_an_earlier_one_by_its_run(site):
    load(site.marts(m=LATEST), {1: 1, 2: 2, 3: 3})
    runs = [site.run(march(day)).flow_run_id for day in (1, 2, 3)]
    site.undo("m")
    assert numbers(site, "m") == [2]
    site.undo("m", undo_run=runs[1])
    assert numbers(site, "m") == [1]
    assert listed(site) == {"m": {"missing": [2, 3]}}
    assert not site.undo("m", undo_run=runs[0]).has_succeeded


GOOD = "SELECT @run_date AS day, 9007199254740993 AS id, n, 'x' AS note FROM raw.s"
BAD = {
    "dropped": (GOOD.replace(", 'x' AS note", ""), PARTITION + "dropped_columns: [note]", {}),
    "rounded": (GOOD.replace("9007199254740993", "1 / 2"), PARTITION + "columns: {id: FLOAT64}", {}),
    "swapped": (GOOD + " WHERE TRUE", PARTITION + "renamed_columns: {id: n, n: id}", {}),
    "added": (GOOD.replace("n,", "n, 1 AS more,"), PARTITION, {}),
    "refreshed": ("SELECT 1 AS other", "", {"full_refresh": True, "select": ["m"]}),
}


@on_both
@pytest.mark.parametrize("change", BAD)
def test_a_bad_change_is_reverted_and_undone_through_any_kill(site, change):
    nights(load(site.marts(m=(GOOD, PARTITION)), {1: 1}), 1)
    before, (sql, settings, asked) = site.rows("FROM marts.m"), BAD[change]
    succeeds(load(site.marts(m=(sql, settings)), {1: 2}).run(march(2), **asked))
    site.marts(m=(GOOD, PARTITION))
    stays = change in ("dropped", "added")
    expected = {"m": {"redefined" if stays else "missing": [2]}}
    for moment in moments(site, random.Random(change)):
        site.undo("m", on_request=killed_at(moment))
        if site.rows("FROM marts.m")[:1] == before and listed(site) == expected:
            break
    else:
        assert site.undo("m").has_succeeded
    assert site.rows("FROM marts.m")[:1] == before
    assert numbers(site, "m") == ([1, 2] if stays else [1])
    succeeds(site.run(march(2)))
    assert numbers(site, "m") == [1, 2]
    assert listed(site) == {}


@on_both
@pytest.mark.parametrize("mart", ["SELECT 5 AS n", ("SELECT 5 AS n", "mode: view"), ("SELECT 5 AS n", "mode: append")])
def test_another_tools_table_comes_back(site, mart):
    fill_by_hand(site, "m", "SELECT 1 AS n")
    nights(site.marts(m=mart), 1)
    assert site.undo("m").has_succeeded
    assert site.rows("FROM marts.m") == [(1,)]


@on_duckdb
@pytest.mark.slow
def test_one_clone_is_kept_for_a_run_and_none_where_nothing_is_lost(site, monkeypatch):
    nights(load(site.marts(m=DAILY, windowed=WINDOWED, whole="FROM raw.s"), {1: 1, 2: 2}), 1, 2)
    nights(load(site, {1: 1, 2: 2, 3: 3}), 3, 3)
    backfill(site, 1, 3)
    assert clones(site) == []
    assert not site.undo("m").has_succeeded
    backfill(load(site, {1: 5, 2: 6, 3: 7}), 1, 3, "m")
    (first,) = clones(site)
    monkeypatch.setattr("martflow.warehouse.kept.KEPT_LIFETIME", timedelta(0))
    assert not site.undo("m").has_succeeded
    backfill(load(site, {1: 8, 2: 6, 3: 7}), 1, 1, "m")
    assert first not in clones(site)


@on_duckdb
def test_a_clone_whose_write_failed_is_passed_over_and_an_undo_is_recorded(site):
    nights(load(site.marts(m=LATEST), {1: 1, 2: 2}), 1, 2)
    assert site.load("s", [(march(3), 0, 3), (march(3), 0, 4)]).run(march(3)).result == "failed"
    site.undo("m", reason="a bad load")
    assert numbers(site, "m") == [1]
    record = site.bench.datasets["record_dataset"]
    ((message, by),) = site.rows(f"SELECT message, started_by FROM {record}.runs WHERE message LIKE 'Undo%'")
    assert message.endswith(".m. Reason: a bad load")
    assert by == "a test"


TAG = {"names": ["projects/p/locations/us/taxonomies/1/policyTags/2"]}


@on_bigquery
def test_a_column_comes_back_with_its_policy_tag_and_the_table_keeps_its_own(site):
    admin, name = site.bench.admin, f"{site.bench.dataset}.m"
    nights(load(site.marts(m=(GOOD, PARTITION)), {1: 1}), 1)
    table = admin.get_table(name)
    fields = (each.to_api_repr() for each in table.schema)
    table.schema = [each | {"policyTags": TAG} if each["name"] in ("n", "note") else each for each in fields]
    admin.update_table(table, ["schema"])
    site.bench.stand_in.access.as_an_owner()
    succeeds(site.marts(m=BAD["dropped"][:2]).run(march(2)))
    assert site.marts(m=(GOOD, PARTITION)).undo("m").has_succeeded
    assert site.rows("SELECT n, note FROM marts.m WHERE day = '2025-03-01'") == [(1, "x")]
    assert [each.name for each in admin.get_table(name).schema if each.policy_tags] == ["n", "note"]
    assert admin.get_table(name).created == table.created


def with_a_row_policy(site):
    policy = f"p ON {site.bench.dataset}.m GRANT TO ('allAuthenticatedUsers') FILTER USING (TRUE)"
    site.bench.admin.query(f"CREATE ROW ACCESS POLICY {policy}").result()


@on_bigquery
def test_a_table_that_cannot_be_cloned_is_copied_and_the_plan_and_the_run_say_so(site):
    nights(load(site.marts(m=LATEST), {1: 1, 2: 2}), 1)
    before = site.rows("SELECT * FROM marts.m")
    with_a_row_policy(site)
    plan = site.folder.cli("backfill", "--from", "2025-03-01", "--to", "2025-03-01", "-s", "m", "--dry-run", "--json")
    assert "a query copies it" in plan.json["cautions"][0]
    (warning,) = succeeds(site.run(march(2))).warnings
    assert "takes roles/bigquery.dataOwner" in warning.message
    assert site.rows("SELECT * FROM marts.m") != before
    assert "so a query copies it" in site.undo("m").lines[1]
    assert site.rows("SELECT * FROM marts.m") == before
    site.marts(m=(LATEST[0].replace(", n", ""), LATEST[1] + "\ndropped_columns: [n]"))
    assert "BigQuery can neither rename nor drop the column n" in errors_of_check(site)


@on_bigquery
def test_a_copied_table_brings_back_its_partitions_under_a_required_filter(site):
    nights(load(site.marts(m=(DAILY[0], DAILY[1] + "\nrequire_partition_filter: true")), {1: 1, 2: 2}), 1, 2)
    with_a_row_policy(site)
    backfill(load(site, {1: 7, 2: 2}), 1, 1)
    assert site.undo("m").has_succeeded
    assert site.rows("SELECT n FROM marts.m WHERE day >= '2025-03-01' ORDER BY day") == [(1,), (2,)]


@on_bigquery
def test_nothing_is_written_where_the_rows_can_be_neither_cloned_nor_copied(site):
    nights(load(site.marts(m=LATEST), {1: 1, 2: 2}), 1)
    before = site.rows("SELECT * FROM marts.m")
    with_a_row_policy(site)
    site.bench.stand_in.faults.append((r"^SELECT \* FROM \S+ AS t WHERE TRUE$", "responseTooLarge"))
    (failure,) = site.run(march(2)).root_causes
    assert "nothing was written" in failure.outcome.message
    assert site.rows("SELECT * FROM marts.m") == before
    assert not site.undo("m").has_succeeded


@on_both
def test_a_reader_that_looked_up_the_undone_rows_is_stale(site):
    reader = ("SELECT s.day, shown.n FROM raw.s JOIN marts.shown USING (id) WHERE s.day = @run_date", PARTITION)
    nights(load(site.marts(m=LATEST, shown="SELECT id, n FROM marts.m", reader=reader), {1: 1, 2: 2}), 1)
    nights(site.marts(m=(LATEST[0].replace(", n", ", 100 * n AS n"), LATEST[1])), 2)
    site.marts(m=LATEST).undo("m")
    assert listed(site)["reader"] == {"stale": [2]}
    succeeds(site.command(site.run(repair=True).remedies[0][1]))
    assert numbers(site, "reader") == [1, 2]


@on_duckdb
def test_a_partition_that_was_empty_keeps_the_rows_that_came_later(site):
    nights(load(site.marts(m=DAILY), {1: 1, 3: 3}), 1, 2, 3)
    backfill(load(site, {1: 7, 3: 3}), 1, 1)
    nights(load(site, {1: 7, 2: 2, 3: 3, 4: 4}), 4)
    site.undo("m")
    assert numbers(site, "m") == [1, 2, 3, 4]
