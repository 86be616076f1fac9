"""The private names of dependencies that martflow uses. sqlglot's are in project/."""

import re

import pytest
from google.auth.credentials import AnonymousCredentials
from google.cloud import bigquery
from prefect.server.events.storage import database

from martflow.orchestration.server.process import _write_events_in_bulk
from martflow.project.settings import Target
from martflow.warehouse.bigquery.api import make_client
from martflow.warehouse.bigquery.jobs import was_filtered
from tests.helpers import REPOSITORY
from tests.loopback import Loopback

PRIVATE_NAMES = {
    "_write_sqlite_events": "Prefect's server: replaced, so that the local server writes its events in bulk",
    "_write_postgres_events": "Prefect's server: what replaces it. Without either, the server is only slower.",
    "_internal": "Prefect's loggers: keeps their errors about an outage off the terminal",
    "_http": "the BigQuery client: keeps a connection for each slot",
    "_connection": "the BigQuery client: lists row policies, reads a ledger, waits for a job and stamps a function",
    "_properties": "a BigQuery job: tells whether row policies filtered it",
}


def client_of(url):
    return make_client("shop-prod", "shop-prod", Target(warehouse="bigquery", endpoint=url), AnonymousCredentials(), 77)


def test_every_private_name_of_a_dependency_is_listed():
    source = "".join(file.read_text("utf-8") for file in (REPOSITORY / "src").rglob("*.py"))
    own = set(re.findall(r"(?:def |self\.)(_\w+)(?:\(| =|:)", source)) - {"_connection", "_http"}
    standard = {"_replace", "_asdict", "_make", "_exit"}
    used = set(re.findall(r"(?<!self)(?<!cls)\.(_[a-z]\w*[a-z])\b", source)) - own - standard
    assert "_http" in used
    assert used <= PRIVATE_NAMES.keys()


def test_the_bigquery_client_keeps_as_many_connections_as_there_are_slots():
    url = "http://127.0.0.1:1"
    assert client_of(url)._http.get_adapter(url).poolmanager.connection_pool_kw["maxsize"] == 77


def test_the_bigquery_client_can_send_a_request_that_it_has_no_method_for():
    with Loopback() as server:
        server.replies = [(200, {"rowAccessPolicies": []})]
        assert client_of(server.url)._connection.api_request("GET", "/x") == {"rowAccessPolicies": []}


def test_a_job_keeps_the_statistics_that_it_has_no_property_for():
    job = {"jobReference": {"jobId": "j", "projectId": "p"}, "configuration": {"query": {"query": "SELECT 1"}}}
    applied = {"statistics": {"rowLevelSecurityStatistics": {"rowLevelSecurityApplied": True}}}
    client = client_of("http://127.0.0.1:1")
    assert [was_filtered(bigquery.QueryJob.from_api_repr(each, client)) for each in (job, job | applied)] == [
        False,
        True,
    ]


@pytest.mark.parametrize("later_prefect", ["as tested", "without the writer", "with another signature"])
def test_the_local_servers_speed_patch_applies_only_where_its_hook_is_as_it_was(monkeypatch, later_prefect):
    slow, fast = database._write_sqlite_events, database._write_postgres_events
    monkeypatch.setattr(database, "_write_sqlite_events", slow)
    if later_prefect == "without the writer":
        monkeypatch.delattr(database, "_write_postgres_events")
    elif later_prefect == "with another signature":
        monkeypatch.setattr(database, "_write_postgres_events", lambda: None)
    _write_events_in_bulk()
    assert database._write_sqlite_events is (fast if later_prefect == "as tested" else slow)
