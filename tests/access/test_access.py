"""Labels, grants, row policies, descriptions and closed datasets, on the stand-in."""

import json
import os
import subprocess

import pytest
from google.cloud import bigquery

from martflow.review.doctor import trial
from martflow.review.doctor.run import check_bigquery
from martflow.warehouse.stop import Stop
from tests.access.governed import PII
from tests.helpers import DAY
from tests.history.steps import errors_of_check, failure

pytestmark = pytest.mark.slow
SQL = "SELECT @run_date AS day, id, region FROM raw.people"
GRANTS = "labels: {team: growth}\ngrants: {roles/bigquery.dataViewer: ['group:a@x.com', 'group:hand@x.com']}\n"
EAST = "row_policies: {east: {grantees: ['group:east@x.com'], filter: \"region = 'east' -- only\"}}\n"
KEY = "projects/k/locations/us/keyRings/r/cryptoKeys/c"


@pytest.mark.parametrize("mode", ["", "mode: partition\npartition_by: day\n"])
def test_access_is_there_before_the_rows_and_costs_no_statement_afterwards(site, mode):
    site.people().marts(m=(SQL, mode + GRANTS + EAST), reader="SELECT id FROM marts.m")
    seen = set()

    def look():
        if int((site.resource("marts.m") or {}).get("numRows", 0)):
            seen.add((len(site.grants("marts.m")), "east" in site.policies("marts.m"), *site.labels("marts.m")))

    site.after_each_request(look)
    site.night()
    assert seen == {(2, True, "team")}
    assert site.sql("FROM marts.reader") == [(1,)]
    site.stand_in.statements.clear(), site.stand_in.calls.clear()
    site.night(select=["m"])
    assert [each.sql for each in site.stand_in.statements if "POLIC" in each.sql] == []
    assert [path for _, path in site.stand_in.calls if "setIamPolicy" in path] == []


def test_martflow_removes_only_what_it_added(site):
    view = "SELECT id FROM raw.people"
    site.people().marts(m=SQL, v=(view, "mode: view")).night()
    for name in ("marts.m", "marts.v"):
        site.patch(name, labels={"by": "hand"}).grant(name, "group:hand@x.com")
    site.marts(m=(SQL, GRANTS + EAST), v=(f"{view} WHERE TRUE", f"mode: view\n{GRANTS}")).night()
    assert (
        site.grants("marts.v")
        == site.grants("marts.m")
        == {("dataViewer", f"group:{each}@x.com") for each in ("a", "hand")}
    )
    site.sql("CREATE ROW ACCESS POLICY hand ON marts.m GRANT TO ('allUsers') FILTER USING (id = 7)")
    site.marts(m=SQL, v=(view, "mode: view")).night()
    assert site.grants("marts.v") == site.grants("marts.m") == {("dataViewer", "group:hand@x.com")}
    assert site.labels("marts.v") == site.labels("marts.m") == {"by": "hand"}
    assert site.policies("marts.m") == {"hand": "id = 7", "martflow_all_rows": "TRUE"}
    site.sql("DROP ROW ACCESS POLICY hand ON marts.m")
    site.marts(m=(SQL, EAST)).night(select=["m"])
    site.marts(m=SQL).night(select=["m"])
    assert site.policies("marts.m") == {}


def test_a_table_whose_access_is_all_in_the_files_can_lose_a_column(site):
    site.people(region=PII).marts(m=(SQL, GRANTS + EAST)).night()
    site.marts(m=("SELECT region FROM raw.people", GRANTS + EAST)).night()
    assert site.tags("marts.m") == {"region": PII}
    assert set(site.policies("marts.m")) == {"east", "martflow_all_rows"}
    assert (len(site.grants("marts.m")), site.labels("marts.m")) == (2, {"team": "growth"})


def test_check_and_doctor_try_them_and_a_run_without_the_role_leaves_no_table(site, monkeypatch):
    monkeypatch.setattr(trial, "_CASES", ())
    site.people().marts(m=(SQL, GRANTS + EAST.replace("region", "regoin")))
    assert "row_policies: east" in errors_of_check(site)
    site.marts(m=(SQL, f"{GRANTS}{EAST}columns: {{id: {{policy_tag: {PII}}}}}"))
    site.bench.admin.create_dataset(site.bench.dataset)
    site.stand_in.access.withheld |= {"tables.setIamPolicy", "rowAccessPolicies.create"}
    assert "roles/bigquery.dataOwner" in failure(site.run(DAY))
    assert site.resource("marts.m") is None
    site.stand_in.access.withheld.add("tables.setCategory")
    found = {each.name: each for each in check_bigquery(site.folder.load(), "prod", None, Stop())}
    message = found[f"access in shop-prod.{site.bench.dataset}"].message
    assert all(f"cannot set {each}" in message for each in ("grants", "row policies", f"the policy tag {PII}"))


def test_a_description_goes_when_the_project_no_longer_gives_it(site):
    base = "SELECT 1 AS gross, 2 AS other", "columns: {gross: {description: Including tax}}"
    site.marts(base=base, m=("FROM marts.base", "description: Mine")).night()
    site.edit_columns("marts.m", other={"description": "By hand"})
    site.marts(m="SELECT gross - 1 AS gross, other FROM marts.base").night()
    table = site.resource("marts.m")
    assert [each.get("description") or None for each in (table, *table["schema"]["fields"])] == [None, None, "By hand"]


def groups(site, dataset):
    entries = site.stand_in.emulator.get(*dataset.split("."))["access"]
    return {each.get("specialGroup", "the account"): each["role"] for each in entries}


def test_its_own_datasets_are_closed_and_encrypted_and_a_sandbox_grants_nothing(site, monkeypatch):
    monkeypatch.setenv("MARTFLOW_USER", "ann")
    with (site.folder.root / "pyproject.toml").open("a") as file:
        file.write(f'kms_key = "{KEY}"\n[tool.martflow.targets.dev]\nwrite_to = "shop-dev.{{user}}_{{dataset}}"\n')
        file.write(f'warehouse = "bigquery"\nendpoint = "{site.stand_in.url}"')
    site.people(region=PII).marts(m=(SQL, f"mode: append\n{GRANTS}"), t=(SQL, GRANTS + EAST))
    keys = set()
    site.after_each_request(
        lambda: keys.update(
            site.resource(name).get("encryptionConfiguration", {}).get("kmsKeyName")
            for name in site.every_table(["shop-prod"])
            if "_staging." in name or name.endswith(".m")
        )
    )
    site.night(select=["m"])
    del site.stand_in.reply_to
    site.night(target="dev", select=["t"])
    names, closed = site.bench.datasets, {"projectOwners": "OWNER", "the account": "OWNER"}
    assert keys == {KEY}
    assert groups(site, f"shop-prod.{names['staging_dataset']}") == closed
    assert groups(site, f"shop-dev.ann_{names['dataset']}") == closed
    assert groups(site, f"shop-prod.{names['record_dataset']}") == closed | dict.fromkeys(
        ["projectReaders", "projectWriters"], "READER"
    )
    table = f"shop-dev.ann_{names['dataset']}.t"
    assert (site.grants(table), site.policies(table), site.tags(table)) == (set(), {}, {"region": PII})


def test_doctor_fails_on_an_open_dataset_and_its_command_closes_it(site, tmp_path, monkeypatch):
    from martflow.review.doctor.access import check_closed
    from martflow.review.doctor.permissions import Account

    def diagnosis():
        with site.opened() as (_, warehouse):
            return check_closed(Account(warehouse, None, None, "", Stop()))

    for key in ("staging_dataset", "record_dataset"):
        dataset = site.bench.admin.create_dataset(site.bench.datasets[key])
        dataset.access_entries = [*dataset.access_entries, bigquery.AccessEntry("READER", "groupByEmail", "ours@x.com")]
        site.bench.admin.update_dataset(dataset, ["access_entries"])
        (tmp_path / f"shop-prod:{dataset.dataset_id}").write_text(
            json.dumps(site.stand_in.emulator.get("shop-prod", dataset.dataset_id))
        )
    # It shows and updates the files that stand for the datasets.
    (tmp_path / "bq").write_text('#!/bin/sh\nif [ "$1" = show ]; then cat "$3"; else cp "$3" "$4"; fi\n')
    (tmp_path / "bq").chmod(0o755)
    found = diagnosis()
    assert found.status == "failed"
    commands = found.message.partition("run:\n")[2]
    subprocess.run(["sh", "-ec", commands], cwd=tmp_path, env={"PATH": f"{tmp_path}:{os.environ['PATH']}"}, check=True)
    for file in tmp_path.glob("shop-prod:*"):
        access = json.loads(file.read_text())["access"]
        assert {"role": "READER", "groupByEmail": "ours@x.com"} in access
        site.stand_in.emulator.send(
            "PATCH", f"/bigquery/v2/projects/{file.name.replace(':', '/datasets/')}", {"access": access}
        )
    assert diagnosis().status == "passed"


def test_an_authorized_routine_stays_authorized(site):
    function = "CREATE TABLE FUNCTION marts.f() AS SELECT id FROM raw.people"
    site.people().marts(f=function).night()
    raw = bigquery.Client.get_dataset(site.bench.warehouse.jobs.client, "shop-prod.raw")
    routine = {"projectId": "shop-prod", "datasetId": site.bench.dataset, "routineId": "f"}
    raw.access_entries = [*raw.access_entries, bigquery.AccessEntry(None, "routine", routine)]
    site.bench.warehouse.jobs.client.update_dataset(raw, ["access_entries"])
    assert "description is left" in str(site.marts(f=(function, "description: New")).night().warnings)
    site.marts(f=f"{function} WHERE id > 0").night()
    assert {"routine": routine} in site.stand_in.emulator.get("shop-prod", "raw")["access"]
    site.stand_in.access.withheld.add("datasets.update")
    assert "authorized routine" in failure(site.marts(f=function).run(DAY))
    assert site.stand_in.governance.expired == set()
