"""What a release stored opens whole, and work goes on from where that release left it."""

import json
import lzma
import math
import statistics
import tarfile
from datetime import date

import pytest
from google.auth.credentials import AnonymousCredentials
from google.cloud import bigquery

from tests.helpers import PrefectApi, short
from tests.promises import estate, shop
from tests.promises.shop import D1, D2, D3, D4, D5, RELOADED
from tests.promises.sites import RELEASES, Site, out_of_date, restore_bigquery, serving

each_release = pytest.mark.parametrize("release", sorted(RELEASES.iterdir()), ids=lambda folder: folder.name)
each_estate = pytest.mark.parametrize(
    "release", sorted(file.parent for file in RELEASES.glob("*/estate.tar.xz")), ids=lambda folder: folder.name
)


def stored(release, name):
    return json.loads(lzma.decompress((release / f"{name}.json.xz").read_bytes()))


def unpacked(release, name, folder):
    with tarfile.open(release / f"{name}.tar.xz") as archive:
        archive.extractall(folder / name, filter="data")
    return folder / name


@pytest.fixture
def root(release, tmp_path):
    return unpacked(release, "project", tmp_path)


@pytest.fixture(params=["duckdb", "bigquery"])
def stored_estate(request, release, tmp_path):
    """The stored estate on each warehouse, and what its release showed of it."""
    root, document = unpacked(release, "estate", tmp_path), stored(release, "estate")
    if request.param == "duckdb":
        return Site(root), document["seen"]["duckdb"]
    stand_in = request.getfixturevalue("stand_in")
    admin = stand_in.admin(shop.PROJECT, shop.LOCATION)
    introduce_the_function(stand_in, admin)
    restore_bigquery(admin, document["bigquery"])
    return Site(root, admin, stand_in.url), document["seen"]["bigquery"]


def introduce_the_function(stand_in, admin):
    """The stand-in knows a function only from a statement that creates it. The dump then restores the stored one."""
    options = {"api_endpoint": stand_in.url}
    client = bigquery.Client(shop.PROJECT, AnonymousCredentials(), location=shop.LOCATION, client_options=options)
    admin.create_dataset("udf")
    client.query(estate.FILES["sql/udf/twice.sql"]).result()
    admin.delete_dataset("udf", delete_contents=True)


@each_estate
def test_an_estate_opens_with_the_same_rows_and_the_same_status(stored_estate):
    site, seen = stored_estate
    the_status_is_what_it_was(site, seen["status"])
    assert_as_released(site.read(seen["tables"]), seen["tables"])


@pytest.mark.slow
@each_estate
def test_the_first_night_of_an_estate_builds_its_date_and_no_past_date_that_was_current(stored_estate, api):
    site, seen = stored_estate
    estate.load_the_next_date(site)
    site.expect(0, "run", "--date", estate.NEXT_DATE)

    the_next_date_of_the_estate_is_right(site)
    for mart in estate.INCREMENTAL:
        rebuilt = rebuilt_days(site, mart, seen["tables"][f"marts.{mart}"])
        if mart in estate.REWRITTEN_BY_THE_NEXT_DATE:
            assert rebuilt == estate.REWRITTEN_BY_THE_NEXT_DATE[mart], mart
        else:
            assert rebuilt <= set(estate.OUT_OF_DATE.get(mart, {}).get("stale_dates", ())), mart
    _, status = site.call("status")
    # The next date of this merge rests on its stale dates, unless the night has mended them.
    assert listed_dates(status) - listed_dates(seen["status"]) <= {("refunds_merged", estate.NEXT_DATE)}


def rebuilt_days(site, mart, released):
    """The days whose stored rows are no longer in the mart. A build gives each of its rows a new `write_id`."""
    kept = {row["write_id"] for row in site.expect(0, "query", f"SELECT write_id FROM marts.{mart}")}
    return {date.fromisoformat(row["day"]) for row in released if row["write_id"] not in kept}


def listed_dates(status):
    return {(mart, day) for mart, kinds in out_of_date(status).items() for days in kinds.values() for day in days}


def the_next_date_of_the_estate_is_right(site):
    assert numbers(site, "merged") == [10, 20, 30, 40, 50, 60]
    assert numbers(site, "snapshot") == [5, 6, 7, 8, 9, 10]
    assert numbers(site, "snapshot_stale") == [100, 99, 98, 97, 96, 95]
    assert numbers(site, "fridays") == [30]
    assert site.expect(0, "query", "SELECT n FROM marts.weekly") == [{"n": 30}]
    assert numbers(site, "windowed") == [10, 20, 30, 40, 50, 60]
    assert numbers(site, "today_kept") == [10, 20, 30, 40, 50, 60]
    assert numbers(site, "new_name") == [10, 20, 30, 40, 50, 60]
    assert numbers(site, "doubled") == [20, 40, 60, 80, 100, 120]
    assert numbers(site, "monthly") == [30, 180]


@pytest.mark.slow
@each_release
def test_work_goes_on_from_a_release_on_duckdb_and_its_local_prefect_server(release, root):
    seen = stored(release, "seen")["duckdb"]
    with serving(root) as address:
        api, site = PrefectApi(address), Site(root)
        last_night = seen["history"]["runs"][0]["run_id"]
        assert (api.flow_run(last_night)["name"], api.flow_run(last_night)["state_type"]) == (str(D4), "FAILED")
        assert "raw.visits" in api.artifacts(last_night)["martflow-summary"]
        go_on(site, seen)
        recorded = {run["run_id"] for run in site.expect(0, "history", "--limit", 99)["runs"]}
        assert {run["id"] for run in api.post("/flow_runs/filter", {})} == recorded


@each_release
def test_work_goes_on_from_a_release_on_bigquery(release, root, stand_in, api):
    admin = stand_in.admin(shop.PROJECT, shop.LOCATION)
    restore_bigquery(admin, stored(release, "bigquery"))
    go_on(Site(root, admin, stand_in.url), stored(release, "seen")["bigquery"])
    table = admin.get_table("stg.shop__orders")
    assert (table.time_partitioning.field, table.clustering_fields) == ("day", ["customer"])


def go_on(site, seen):
    everything_reads_as_it_did(site, seen)
    the_stored_tables_are_still_protected(site)
    the_last_night_is_resumed(site)
    the_backfill_is_resumed(site)
    the_next_date_is_built(site)
    a_new_backfill_reaches_into_the_stored_dates(site)
    for table, rows in site.read(shop.RECORD).items():
        earlier = as_released(seen["tables"][table], seen["tables"][table])
        assert set(earlier) < set(as_released(rows, seen["tables"][table])), f"{table} lost rows"


def everything_reads_as_it_did(site, seen):
    history = {"runs": site.expect(0, "history")["runs"], **site.expect(0, "history", "marts.latest")}
    assert_as_released(history, seen["history"])
    assert_as_released(site.read(seen["tables"]), seen["tables"])
    if "status" in seen:
        the_status_is_what_it_was(site, seen["status"])


def the_status_is_what_it_was(site, released):
    status = site.expect(1, "status")
    assert out_of_date(status) == out_of_date(released)
    assert states(status) == states(released)


def the_stored_tables_are_still_protected(site):
    run = site.expect(1, "run", "--date", D3, "--select", "marts.today", "--select", "marts.tally")
    assert "--allow-rollback" in nodes(run)["today"]["message"]
    assert nodes(run)["tally"]["status"] == "skipped", "it took in a date twice"


def the_last_night_is_resumed(site):
    site.load(visits=shop.visits(D4))
    run = site.expect(0, "run", "--date", D4, "--resume")
    assert {"raw.visits", "tally"} <= worked(run)
    assert str(D1) not in json.dumps(run["mended"]), "it built a date again that was current"
    assert_right(site, D4, RELOADED, ["marts.tally"])


def the_backfill_is_resumed(site):
    """The resumed night may have done its work already. The merge's third date passes only by its stored waiver."""
    site.expect(0, *shop.BACKFILL, "--resume")
    assert_right(site, D4, RELOADED)
    waivers = "SELECT waiver_reason FROM martflow.node_outcomes WHERE status = 'waived' AND format_version = 3"
    assert {row["waiver_reason"] for row in site.expect(0, "query", waivers)} == {shop.REASON}
    assert site.expect(0, *shop.BACKFILL, "--resume")["runs"] == []


def the_next_date_is_built(site):
    site.load(orders=shop.orders(D5, RELOADED), visits=shop.visits(D5))
    run = site.expect(0, "run", "--date", D5)
    assert {node["status"] for node in run["nodes"]} == {"succeeded"}
    assert [node["id"] for node in run["nodes"] if node["missing_dates"] or node["stale_dates"]] == []
    median = statistics.median(shop.ORDERS_A_DAY[day] for day in (D1, D2, D3, D4))
    learned = f"SELECT min_bound, max_bound FROM martflow.validation_results WHERE run_date = '{D5}' AND min_bound > 0"
    assert site.expect(0, "query", learned) == [{"min_bound": math.ceil(median / 2), "max_bound": int(median * 1.5)}]
    assert_right(site, D5, RELOADED)


def a_new_backfill_reaches_into_the_stored_dates(site):
    raised = RELOADED | {D4: 11}
    site.load(orders=shop.orders(D5, raised))
    site.expect(0, "backfill", "--from", D4, "--to", D4, "--select", "raw.orders+")
    assert_right(site, D5, raised)
    # Only the release has built the parent's first date, so this needs that row of its ledger.
    run = site.expect(0, "run", "--date", D1, "--select", "marts.running")
    assert worked(run) == {"running"}


def nodes(run):
    return {short(node["id"]): node for node in run["nodes"]}


def worked(run):
    return {name for name, node in nodes(run).items() if node["status"] != "skipped"}


def numbers(site, mart):
    return [row["n"] for row in site.expect(0, "query", f"SELECT n FROM marts.{mart} ORDER BY day")]


def states(status):
    return {name: mart["state"] for name, mart in status["marts"].items()}


def assert_as_released(found, released):
    for name, rows in released.items():
        assert as_released(found[name], rows) == as_released(rows, rows), name


def as_released(rows, released):
    """Without the fields that were added since."""
    return sorted(json.dumps({key: row[key] for key in released[0]}) for row in rows)


def assert_right(site, until, raised, marts=shop.MARTS):
    found = {name: sorted(tuple(row.values()) for row in rows) for name, rows in site.read(marts).items()}
    assert found == {name: shop.right_rows(until, raised)[name] for name in marts}
