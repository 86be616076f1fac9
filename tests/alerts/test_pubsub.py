import json
import socket
import threading
import time
from contextlib import suppress
from contextvars import copy_context

import pytest
from google.cloud import pubsub_v1

from martflow.alerts import pubsub
from martflow.orchestration.deploy.listen import start_runs
from martflow.warehouse.stop import Stop, StoppedError
from tests.alerts import pubsub_server as servers
from tests.helpers import eventually

TOPIC, SUBSCRIPTION = "projects/shop-prod/topics/events", "projects/shop-prod/subscriptions/events"
SUITE = "expectations: [{type: expect_column_values_to_be_between, kwargs: {column: n, min_value: 5}}]"


@pytest.fixture
def clients(monkeypatch):
    with servers.pubsub_server() as address:
        monkeypatch.setenv("PUBSUB_EMULATOR_HOST", address)
        publisher, subscriber = pubsub_v1.PublisherClient(), pubsub_v1.SubscriberClient()
        publisher.create_topic(name=TOPIC)
        subscriber.create_subscription(name=SUBSCRIPTION, topic=TOPIC, ack_deadline_seconds=10)
        yield publisher, subscriber


@pytest.fixture
def validated(folder, api):
    folder.settings('[tool.martflow.targets.local]\nresults_topic = "events"')
    return folder.marts(m="SELECT 1 AS n").write({"expectations/marts/m.yml": SUITE})


@pytest.mark.slow
def test_each_validation_result_is_published(validated, clients):
    run_id = validated.run().json["flow_run_id"]
    (received,) = clients[1].pull(subscription=SUBSCRIPTION, max_messages=5).received_messages
    document = json.loads(received.message.data)
    assert (document["flow_run_id"], document["id"], document["status"]) == (
        run_id,
        "suite:shop-prod.marts.m",
        "failed",
    )
    assert document["expectations"][0]["unexpected_rows"] == 1


@pytest.mark.slow
def test_an_outage_neither_hangs_nor_fails_the_run(validated, api, monkeypatch):
    monkeypatch.setattr(pubsub, "PATIENCE", 0.5)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        monkeypatch.setenv("PUBSUB_EMULATOR_HOST", f"127.0.0.1:{closed.getsockname()[1]}")
        result = validated.marts(m="SELECT 5 AS n").run()
    assert result.code == 0
    assert any("1 result did not reach" in line["message"] for line in api.logs(result.json["flow_run_id"]))


@pytest.mark.slow
def test_a_message_makes_one_run_though_it_is_redelivered_and_a_malformed_one_does_not_loop(folder, api, clients):
    flow = api.post("/flows/", {"name": "listened"})
    deployment = api.post("/deployments/", {"name": "daily", "flow_id": flow["id"]})
    for data in (b"not json", b'{"date": "2025-03-10"}'):
        clients[0].publish(TOPIC, data).result()
    said, stop = [], Stop()

    def say(text):
        said.append(text)
        if sum(" run " in each for each in said) == 1 and " run " in text:
            raise ConnectionError("lost before the acknowledgement")

    def work():
        with suppress(StoppedError):
            start_runs(folder.load(), "events", "listened/daily", say, stop)

    listener = threading.Thread(target=copy_context().run, args=(work,))
    listener.start()
    try:
        eventually(lambda: sum(" run " in each for each in said) == 2)
    finally:
        stop.request()
        listener.join()
    (run,) = api.post("/flow_runs/filter", {"deployments": {"id": {"any_": [deployment["id"]]}}})
    assert run["parameters"] == {"date": "2025-03-10", "resume": True, "rebuild_reloaded": True}
    assert sum("malformed" in each for each in said) == 1


def test_a_slow_start_keeps_its_message(monkeypatch):
    with servers.small_server(lease=0.2) as port:
        monkeypatch.setenv("PUBSUB_EMULATOR_HOST", f"127.0.0.1:{port}")
        pubsub_v1.PublisherClient().publish(TOPIC, b'{"date": "2025-03-10"}').result()
        said, stop = [], Stop()

        def start(_):
            time.sleep(0.5)
            stop.request()

        with suppress(StoppedError):
            pubsub.listen("events", "shop-prod", None, start, said.append, stop)
        assert not pubsub_v1.SubscriberClient().pull(subscription=SUBSCRIPTION, max_messages=1).received_messages
