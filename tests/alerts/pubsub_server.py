"""Google's Pub/Sub emulator where the Cloud SDK has it, and a small gRPC server elsewhere."""

import math
import shutil
import socket
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

import grpc
from google.iam.v1.iam_policy_pb2 import TestIamPermissionsResponse
from google.protobuf.empty_pb2 import Empty
from google.pubsub_v1 import types

from tests.helpers import eventually


@contextmanager
def pubsub_server():
    sdk = Path(shutil.which("gcloud") or "/none/bin/gcloud").resolve().parents[1]
    jar = next(sdk.glob("platform/pubsub-emulator/lib/*.jar"), None)
    with _google(jar) if jar and shutil.which("java") else small_server() as port:
        yield f"127.0.0.1:{port}"


@contextmanager
def _google(jar):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = ["java", "-jar", jar, "--host=127.0.0.1", f"--port={port}"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            eventually(lambda: _listens(port))
            yield port
        finally:
            process.kill()


def _listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def small_server(permissions=(), lease=None):
    """One topic with one subscription. What is not acknowledged is delivered again.

    With a `lease`, it delivers exactly once: it refuses an acknowledgement that comes after the lease has ended.
    """
    pending, published, ends = {}, [], {}

    def publish(request):
        ids = []
        for message in request.messages:
            published.append(message)
            message.message_id, message.publish_time = str(len(published)), datetime.now(UTC)
            pending[message.message_id] = message
            ids.append(message.message_id)
        return types.PublishResponse(message_ids=ids)

    def pull(request):
        found = [types.ReceivedMessage(ack_id=key, message=each) for key, each in list(pending.items())]
        ends.update({each.ack_id: time.monotonic() + (lease or math.inf) for each in found})
        return types.PullResponse(received_messages=found[: request.max_messages])

    def extend(request):
        ends.update(dict.fromkeys(request.ack_ids if lease else (), time.monotonic() + request.ack_deadline_seconds))
        return Empty()

    def acknowledge(request):
        if any(ends[key] < time.monotonic() for key in request.ack_ids):
            return None
        for key in request.ack_ids:
            pending.pop(key, None)
        return Empty()

    def answer(function, request, context):
        reply = function(request)
        return context.abort(grpc.StatusCode.INVALID_ARGUMENT, "The ack ID has expired.") if reply is None else reply

    def method(function, request_type):
        def serialize(reply):
            return reply.SerializeToString() if isinstance(reply, Empty) else type(reply).serialize(reply)

        return grpc.unary_unary_rpc_method_handler(partial(answer, function), request_type.deserialize, serialize)

    services = {
        "Publisher": {
            "CreateTopic": method(lambda same: same, types.Topic),
            "Publish": method(publish, types.PublishRequest),
        },
        "Subscriber": {
            "CreateSubscription": method(lambda same: same, types.Subscription),
            "Pull": method(pull, types.PullRequest),
            "ModifyAckDeadline": method(extend, types.ModifyAckDeadlineRequest),
            "Acknowledge": method(acknowledge, types.AcknowledgeRequest),
        },
    }
    server = grpc.server(ThreadPoolExecutor(2))
    server.add_generic_rpc_handlers(
        [
            grpc.method_handlers_generic_handler(f"google.pubsub.v1.{name}", methods)
            for name, methods in services.items()
        ]
    )
    held = grpc.unary_unary_rpc_method_handler(
        lambda *_: TestIamPermissionsResponse(permissions=permissions).SerializeToString()
    )
    server.add_generic_rpc_handlers(
        [grpc.method_handlers_generic_handler("google.iam.v1.IAMPolicy", {"TestIamPermissions": held})]
    )
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    try:
        yield port
    finally:
        server.stop(0)
