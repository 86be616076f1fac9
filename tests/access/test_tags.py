"""Policy tags, masks and row policies of what a mart reads, on the stand-in."""

import json
from datetime import timedelta

import pytest

from tests.access.governed import ME, PAY, PEOPLE, PII
from tests.helpers import DAY, commit_all, git
from tests.history.steps import failure, rename

pytestmark = pytest.mark.slow
NEXT = DAY + timedelta(days=1)
DAILY = "SELECT @run_date AS day, id, email FROM raw.people", "mode: partition\npartition_by: day"


def test_a_tagged_value_is_never_in_a_column_without_its_tag(site):
    site.people(email=PII).marts(
        plain="SELECT id, email FROM raw.people",
        script="DECLARE one DEFAULT 1; SELECT email AS address FROM raw.people WHERE id = one",
        daily=DAILY,
    )
    untagged = []
    site.after_each_request(lambda: untagged.extend(each for each in site.columns_holding("ann@") if each[2] != PII))
    site.night()
    site.marts(plain="SELECT STRUCT(email AS e) AS who, email AS again FROM raw.people").night(select=["plain"])
    assert untagged == []
    assert site.tags("marts.plain") == {"who.e": PII, "again": PII}
    assert site.tags("marts.script") == {"address": PII}
    assert site.tags("marts.daily") == {"email": PII}


def test_martflow_removes_only_its_own_tags_and_a_rename_keeps_all(site):
    site.people(email=PII).marts(m="SELECT id, email, region FROM raw.people").night()
    site.edit_columns("marts.m", region={"policyTags": {"names": [PAY]}}).grant("marts.m", "group:hand@x.com")
    sql = "SELECT id, TO_HEX(MD5(email)) AS email, region FROM raw.people"
    site.marts(m=sql).night()
    assert site.tags("marts.m") == {"region": PAY}
    rename(site, "m", "renamed", sql, "").night()
    assert site.tags("marts.renamed") == {"region": PAY}
    assert site.grants("marts.renamed") == {("dataViewer", "group:hand@x.com")}


def test_a_mart_that_cannot_be_tagged_is_not_published(site):
    site.people(email=PII).marts(m="SELECT id, email FROM raw.people")
    checked = site.folder.cli("check", "--json")
    assert list(checked.json["policy_tags"].values()) == [{"email": {"policy_tag": PII, "new": True}}]
    assert f".m.email will get the policy tag {PII}" in checked.stderr
    site.stand_in.access.withheld.add("tables.setCategory")
    message = failure(site.run(DAY))
    assert "roles/bigquery.dataOwner" in message
    assert [name for name, *_ in site.columns_holding("ann@")] == ["shop-prod.raw.people"]
    site.marts(m=("SELECT id, email FROM raw.people", message.split("`")[-2])).night()
    assert site.tags("marts.m") == {}


def test_an_editor_adds_and_describes_columns_without_touching_the_tags(site):
    site.people().marts(m="SELECT id, email FROM raw.people").night()
    site.edit_columns("marts.m", email={"policyTags": {"names": [PII]}})
    site.stand_in.access.withheld.add("tables.setCategory")
    site.marts(
        m=("SELECT id, email, region FROM raw.people", 'columns: {region: {description: "It\'s\\nwhere"}}')
    ).night()
    assert site.tags("marts.m") == {"email": PII}
    assert site.resource("marts.m")["schema"]["fields"][2]["description"] == "It's\nwhere"


def test_masked_values_fail_the_mart_and_leave_it_as_it_was(site):
    site.skipping().people(email=PII).marts(
        m="SELECT id, email FROM raw.people", ids="SELECT id FROM raw.people"
    ).night()
    before = site.resource("marts.m")
    site.stand_in.governance.masked.add(PII)
    site.people(email=PII)
    assert "allow_masked: true" in failure(site.run(NEXT))
    assert site.resource("marts.m") == before
    site.marts(m=("SELECT id, email FROM raw.people", "allow_masked: true")).night(NEXT)
    assert site.night(NEXT, select=["m"]).outcomes[-1].saved is None


@pytest.mark.parametrize("sql", ["FROM marts.shown", "DECLARE one DEFAULT 1; SELECT id FROM raw.people WHERE id = one"])
def test_filtered_rows_fail_the_mart_unless_the_account_sees_all(site, sql):
    site.people().marts(m=sql, shown=("SELECT id FROM raw.people", "mode: view")).night()
    site.sql("CREATE ROW ACCESS POLICY west ON raw.people GRANT TO ('allUsers') FILTER USING (region = 'west')")
    assert "can hide rows of raw.people" in failure(site.run(NEXT))
    assert site.sql("FROM marts.m") == [(1,)]
    site.sql(f"CREATE ROW ACCESS POLICY whole ON raw.people GRANT TO ('{ME}') FILTER USING (TRUE)")
    (built,) = (each for each in site.night(NEXT).outcomes if each.id.endswith(".m"))
    assert built.to_json()["bytes_billed"] is None


def test_pull_leaves_restricted_columns_out_and_git_ignores_its_rows(site, monkeypatch):
    site.people(f"{PEOPLE}, 5 AS pay", email=PII).marts(m="SELECT id FROM raw.people")
    site.folder.write({"sql/_sources.yml": f"raw.people: {{columns: {{pay: {{policy_tag: {PAY}}}}}}}"})
    assert "left out as restricted, and so NULL here: email, pay" in site.folder.cli("pull", "--rows", "5").stdout
    rows = site.folder.root / "data/raw/people.jsonl"
    assert json.loads(rows.read_text()) == {"day": str(DAY), "id": 1, "region": "east"}
    commit_all(site.folder.root)
    assert "git rm" not in site.folder.cli("pull", "--rows", "5").stdout
    git(site.folder.root, "add", "--force", rows)
    assert "git rm --cached -- data/raw/people.jsonl" in site.folder.cli("pull", "--rows", "5").stdout
    site.stand_in.governance.enable_fine_grained_dml("shop-prod.raw.people")
    assert "has fine-grained DML" in site.folder.cli("pull", "--rows", "5").stdout
