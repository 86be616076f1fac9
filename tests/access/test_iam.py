"""The commands that `martflow iam` prints, pasted into a shell, against what a run and `doctor` then need."""

from datetime import timedelta

import pytest

from martflow.problems import CannotStartError
from martflow.review.doctor import trial
from martflow.review.doctor.run import check_bigquery
from martflow.warehouse.stop import Stop
from tests.access.governed import PAY, PEOPLE, PII
from tests.helpers import DAY, bigquery_target
from tests.history.steps import succeeds
from tests.strict.owner import Owner

TAXONOMY = PII.partition("/policyTags")[0]
SHARED = """
grants: {roles/bigquery.dataViewer: ["group:east@example.com"]}
row_policies: {east: {grantees: ["group:east@example.com"], filter: "region = 'east'"}}
"""
DATED = "SELECT day, id, region FROM raw.people WHERE day = @run_date"
NEEDED = [
    ("bigquery.jobUser", "shop-prod"),
    ("bigquery.dataViewer", "shop-prod.raw"),
    ("bigquery.dataViewer", "shop-prod.ops"),
    ("bigquery.dataEditor", "shop-prod.{dataset}"),
    ("bigquery.dataEditor", "shop-prod.{record_dataset}"),
    ("bigquery.dataOwner", "shop-prod.{staging_dataset}"),
    ("bigquery.dataOwner", "shop-prod.shared"),
    ("bigquery.dataOwner", "shop-prod.tagged"),
    ("datacatalog.viewer", TAXONOMY),
    ("datacatalog.categoryFineGrainedReader", PII),
]


@pytest.fixture
def every_feature(site):
    """Nothing reads the source's column `pay`."""
    site.people(f"{PEOPLE}, 5 AS pay", email=PII, pay=PAY)
    site.sql("CREATE SCHEMA ops; CREATE TABLE ops.loads AS SELECT 'people' AS name")
    site.marts(
        days=(DATED, "mode: partition\npartition_by: day"),
        latest=(DATED, "mode: merge\nunique_key: id"),
        log=(DATED, "mode: append"),
        versions=("SELECT id, region FROM raw.people", "mode: snapshot\nunique_key: id"),
        twice="CREATE FUNCTION marts.twice(n INT64) AS (2 * n)",
        shown=("SELECT marts.twice(id) AS n FROM marts.latest", "mode: view"),
    )
    site.folder.write(
        {
            "sql/_sources.yml": "raw.people: {ready: {query: SELECT COUNT(*) FROM ops.loads WHERE name = @table}}",
            "sql/seed.csv": "code,name\n1,east\n",
            "sql/tagged/emails.sql": "SELECT id, email FROM raw.people",
            "sql/shared/regions.sql": "SELECT region FROM raw.people",
            "sql/shared/regions.yml": SHARED,
            "expectations/tagged/emails.yml": "expectations: [{type: expect_column_values_to_be_unique, kwargs: {column: email}}]",
        }
    )
    return site


def commands(folder, *options):
    result = folder.cli("iam", "--json", *options)
    assert result.code == 0, result.stderr
    return result.json["commands"]


def localised(site, role, resource):
    return role, resource.format(**site.bench.datasets)


def without(role, roles):
    """An owner's role must be needed in full, so an editor's takes its place."""
    others = [each for each in roles if each != role]
    return [*others, ("bigquery.dataEditor", role[1])] if role[0] == "bigquery.dataOwner" else others


def failed_checks(site):
    checks = check_bigquery(site.folder.load(), "prod", None, Stop())
    return (each for each in checks if each.status == "failed")


@pytest.mark.slow
def test_the_printed_roles_are_enough_and_each_one_is_needed(every_feature, monkeypatch):
    site = every_feature
    monkeypatch.setattr(trial, "_CASES", ())  # The nights below build in every mode.
    printed = commands(site.folder)
    owner = Owner(site.stand_in).paste(printed)
    assert owner.members == {"serviceAccount:martflow-prod@shop-prod.iam.gserviceaccount.com"}
    assert set(owner.roles) == {localised(site, *each) for each in NEEDED}

    created = list(owner.created)
    assert owner.paste(printed).created == created
    site.night()
    site.sql(f"INSERT INTO raw.people (day, id, region) VALUES ('{DAY + timedelta(days=1)}', 2, 'west')")
    succeeds(site.run(DAY + timedelta(days=1), select=["days", "latest"]))
    assert site.undo("latest").has_succeeded
    assert site.tags("tagged.emails") == {"email": PII}
    assert "east" in site.policies("shared.regions")
    assert list(failed_checks(site)) == []

    for role in dict(owner.roles).items():  # One of each kind. The next test takes away every one.
        owner.hold(without(role, owner.roles))
        advice = (line for each in failed_checks(site) for line in each.message.splitlines())
        assert any(f"roles/{role[0]}" in line and role[1] in line for line in advice), role


@pytest.mark.long
@pytest.mark.parametrize("role", NEEDED, ids=" ".join)
def test_without_any_one_role_a_night_fails_too(every_feature, role):
    site = every_feature
    owner = Owner(site.stand_in).paste(commands(site.folder))
    owner.hold(without(localised(site, *role), owner.roles))
    try:
        outcome = site.run(DAY).result
    except CannotStartError:
        outcome = "failed"
    assert outcome == "failed"


@pytest.fixture
def offline(folder, monkeypatch, tmp_path):
    monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(tmp_path / "missing.json"))
    return folder.marts(m="FROM raw.t")


def with_targets(folder, first="", prod=""):
    preview = '[tool.martflow.targets.preview]\nwarehouse = "bigquery"\nlocation = "EU"\nwrite_to = "shop-dev.{user}_{dataset}"'
    return folder.settings(f'{first}\n{bigquery_target(None)}location = "EU"\n{prod}\n{preview}')


def test_without_a_login_it_goes_by_the_files_and_says_what_it_could_not_see(offline):
    offline.marts(
        calls="SELECT SAFE.util.f(1), NET.HOST('a.b(c)'), bqutil.fn.g(2) FROM `bigquery-public-data.samples.natality`",
        meta="SELECT table_name FROM logs.INFORMATION_SCHEMA.TABLES -- not.this(1)",
    )
    result = with_targets(offline).cli("iam", "--account", "o'neil@example.com")
    viewed = [line.split("`")[3] for line in result.stdout.splitlines() if "dataViewer" in line]
    assert viewed == ["shop-prod.logs", "shop-prod.raw", "shop-prod.util"]
    assert "service-accounts" not in result.stdout
    assert "'--member=user:o'\"'\"'neil@example.com'" in result.stdout
    assert "raw.t cannot be seen from here" in result.stderr


def test_the_topic_the_subscription_and_the_image_each_get_their_role(offline):
    with_targets(offline, 'image = "europe-west1-docker.pkg.dev/shop-prod/ours/shop"', 'results_topic = "results"')
    member = "--member=group:ops@example.com"
    assert commands(offline, "--account", "group:ops@example.com", "--subscription", "loads")[-3:] == [
        f"gcloud pubsub topics add-iam-policy-binding projects/shop-prod/topics/results {member} --role=roles/pubsub.publisher",
        f"gcloud artifacts repositories add-iam-policy-binding ours --project=shop-prod --location=europe-west1 {member} --role=roles/artifactregistry.writer --condition=None",
        f"gcloud pubsub subscriptions add-iam-policy-binding projects/shop-prod/subscriptions/loads {member} --role=roles/pubsub.subscriber",
    ]


def test_a_sandbox_gets_another_account_that_cannot_write_production(offline, stand_in):
    with_targets(offline, f'name = "{"long-" * 7}name"')
    stand_in.admin("shop-prod", "EU").create_dataset("raw")
    production = Owner(stand_in).paste(commands(offline))
    sandbox = Owner(stand_in).paste(commands(offline, "--target", "preview"))
    assert sandbox.members.isdisjoint(production.members)
    assert sandbox.roles == [
        ("bigquery.jobUser", "shop-dev"),
        ("bigquery.dataViewer", "shop-prod.martflow"),
        ("bigquery.dataViewer", "shop-prod.marts"),
        ("bigquery.dataViewer", "shop-prod.raw"),
        ("bigquery.dataEditor", "shop-dev"),
    ]


@pytest.mark.parametrize(
    ("settings", "options", "expected"),
    [
        ("", [], "is DuckDB"),
        (bigquery_target(None), [], "a `location` first"),
        (bigquery_target(None), ["--account", "a@b.c; rm x"], "is not an address"),
    ],
)
def test_what_it_cannot_answer_is_refused(offline, settings, options, expected):
    result = offline.settings(settings).cli("iam", *options)
    assert (result.code, result.stdout) == (2, "")
    assert expected in result.stderr
