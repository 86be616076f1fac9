"""What a release stored opens whole, and work goes on from where that release left it."""

import json
import lzma
import math
import statistics
import tarfile

import pytest

from tests.helpers import PrefectApi, short
from tests.promises import shop
from tests.promises.shop import D1, D2, D3, D4, D5, RELOADED
from tests.promises.sites import RELEASES, Site, restore_bigquery, serving

each_release = pytest.mark.parametrize("release", sorted(RELEASES.iterdir()), ids=lambda folder: folder.name)


def stored(release, name):
    return json.loads(lzma.decompress((release / f"{name}.json.xz").read_bytes()))


@pytest.fixture
def root(release, tmp_path):
    with tarfile.open(release / "project.tar.xz") as archive:
        archive.extractall(tmp_path / "project", filter="data")
    return tmp_path / "project"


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
    for found, released in ((history, seen["history"]), (site.read(seen["tables"]), seen["tables"])):
        for name, rows in released.items():
            assert as_released(found[name], rows) == as_released(rows, rows), name


def the_stored_tables_are_still_protected(site):
    run = site.expect(1, "run", "--date", D3, "--select", "marts.today", "--select", "marts.tally")
    assert "--allow-rollback" in nodes(run)["today"]["message"]
    assert nodes(run)["tally"]["status"] == "skipped", "it took in a date twice"


def the_last_night_is_resumed(site):
    site.load(visits=shop.visits(D4))
    run = site.expect(0, "run", "--date", D4, "--resume")
    assert worked(run) == {"raw.visits", "tally"}
    assert_right(site, D4, RELOADED, ["marts.tally"])


def the_backfill_is_resumed(site):
    runs = {run["date"]: run for run in site.expect(0, *shop.BACKFILL, "--resume")["runs"]}
    dated = {"stg.shop__orders", "running", "latest"}
    assert {day: worked(run) & dated for day, run in runs.items()} == {
        str(D1): set(),
        str(D2): dated,
        str(D3): {"running", "latest"},
        str(D4): {"running", "latest"},
    }
    waived = nodes(runs[str(D3)])["suite:latest"]
    assert (waived["status"], waived["waiver_reason"]) == ("waived", shop.REASON)
    assert_right(site, D4, RELOADED)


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


def as_released(rows, released):
    """Without the fields that were added since."""
    return sorted(json.dumps({key: row[key] for key in released[0]}) for row in rows)


def assert_right(site, until, raised, marts=shop.MARTS):
    found = {name: sorted(tuple(row.values()) for row in rows) for name, rows in site.read(marts).items()}
    assert found == {name: shop.right_rows(until, raised)[name] for name in marts}
