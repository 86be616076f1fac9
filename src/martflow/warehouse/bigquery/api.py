"""Google's client, with martflow's own time-outs and retries, which a stop can interrupt."""

import random
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import google.auth
import requests
from google.api_core.exceptions import GoogleAPICallError
from google.auth.credentials import AnonymousCredentials
from google.auth.exceptions import GoogleAuthError, TransportError
from google.cloud import bigquery
from google.oauth2 import service_account

from martflow.problems import CannotStartError, Location, WarehouseError
from martflow.project.settings import Target
from martflow.warehouse.protocol import MissingTableError
from martflow.warehouse.stop import Stop

T = TypeVar("T")

# The client's own retries would go on for minutes whatever a stop says, and its requests have no time-out.
ONCE: dict[str, Any] = {"retry": None, "timeout": 60}
TRANSIENT_REASONS = ("backendError", "internalError", "rateLimitExceeded", "badGateway", "tableUnavailable")
# A table that shows a Google Sheet is read through Drive.
SCOPES = [f"https://www.googleapis.com/auth/{name}" for name in ("cloud-platform", "drive.readonly")]
FIRST_PAUSE = 1.0
_MOST_PAUSES = 7
# Fetching a result turns a request's time-out into Python's own.
_LOST = (
    requests.ConnectionError,
    requests.Timeout,
    TimeoutError,
    requests.exceptions.ChunkedEncodingError,
    TransportError,
)
FAILURES = (GoogleAPICallError, GoogleAuthError, *_LOST)


class RefusedError(WarehouseError):
    def __init__(
        self,
        message: str,
        at: Location | None = None,
        status: int | None = None,
        reason: str | None = None,
        may_pass: bool = False,
    ) -> None:
        super().__init__(message, at)
        self.status, self.reason = status, reason
        # A quota is renewed too late for a retry, but perhaps not for a wait of hours.
        self.may_pass = may_pass or reason == "quotaExceeded"
        self.is_denial = reason == "accessDenied"


def make_client(project: str, payer: str, target: Target, credentials: Any, connections: int) -> bigquery.Client:
    try:
        if credentials is None and (target.endpoint or "").startswith("http://"):
            credentials = AnonymousCredentials()  # type: ignore[no-untyped-call]  # An emulator gets no real token.
        if credentials is None:
            credentials, _ = google.auth.default(scopes=SCOPES)
        elif isinstance(credentials, service_account.Credentials):
            credentials = credentials.with_scopes(SCOPES)
    except GoogleAuthError as error:
        raise CannotStartError(
            f"no Google credentials: {error} Run `gcloud auth application-default login`, or set credentials_block."
        ) from None
    options = {"api_endpoint": target.endpoint} if target.endpoint else None
    # Without this, a two-part name means a table of the project that pays.
    defaults = bigquery.QueryJobConfig(
        connection_properties=[bigquery.ConnectionProperty("dataset_project_id", project)]
    )
    client = bigquery.Client(
        payer,
        credentials,
        location=target.location,
        default_query_job_config=defaults if payer != project else None,
        client_options=options,
    )
    for scheme in ("https://", "http://"):
        client._http.mount(scheme, requests.adapters.HTTPAdapter(pool_maxsize=connections))
    return client


def pauses() -> Iterator[float]:
    """Exponential, with jitter so that many marts do not come back at once. About two minutes in all."""
    return (FIRST_PAUSE * 2**attempt * random.uniform(0.5, 1.5) for attempt in range(_MOST_PAUSES))


def call(request: Callable[[], T], stop: Stop, patient: bool = True) -> T:
    """Repeats a request while Google calls its failure transient. Raises WarehouseError for any other."""
    remaining = pauses() if patient else iter([FIRST_PAUSE])
    while True:
        try:
            return request()
        except FAILURES as error:
            pause = next(remaining, None) if _is_transient(error) else None
            if pause is None:
                raise _as_ours(error) from None
        stop.sleep(pause)


def _is_transient(error: Exception) -> bool:
    if not isinstance(error, GoogleAPICallError):
        return isinstance(error, _LOST)
    # quotaExceeded is a 403 like rateLimitExceeded, but lasts until the quota is renewed.
    reason = error.errors[0].get("reason") if error.errors else None
    return reason in TRANSIENT_REASONS if reason else error.code in (429, 500, 502, 503, 504)


def _as_ours(error: Exception) -> WarehouseError:
    if not isinstance(error, GoogleAPICallError):
        cause = "BigQuery cannot be reached" if isinstance(error, _LOST) else "Google refused the credentials"
        return RefusedError(
            f"{cause}: {error}", may_pass=isinstance(error, _LOST) or getattr(error, "retryable", False)
        )
    detail = error.errors[0] if error.errors else {}
    text = str(detail.get("message") or error.message).split("\n\nLocation:")[0]
    if error.code == 404:
        return MissingTableError(text)
    return RefusedError(text, None, error.code, detail.get("reason"), may_pass=_is_transient(error))
