"""A loopback proxy before the emulator, which refuses what BigQuery's documents refuse and counts the rest."""

import re
import threading
import time
from dataclasses import dataclass
from urllib.parse import parse_qs, unquote, urlsplit

from google.auth.credentials import AnonymousCredentials
from google.cloud import bigquery

from tests.loopback import Loopback
from tests.strict import meter, rules
from tests.strict.access import Access
from tests.strict.emulator import Emulator
from tests.strict.governance import ACCOUNT, Governance, mentions_tags, tags_in
from tests.strict.refusal import RefusalError
from tests.strict.review import Review

_ROUTE = re.compile(
    r"/bigquery/v2/projects/(?P<project>[^/]+)/(?P<collection>datasets|jobs|queries)(?:/(?P<id>[^/]+))?"
    r"(?P<tables>/tables|/routines)?(?:/(?P<table>(?!cancel$)[^/:]+))?(?P<action>[/:].*)?"
)
_DATASET_CALLS = {
    "GET": "datasets.get",
    "POST": "datasets.create",
    "PATCH": "datasets.update",
    "DELETE": "datasets.delete",
}
_TABLE_CALLS = {
    "GET": "tables.get",
    "PATCH": "tables.update",
    "PUT": "tables.update",
    "DELETE": "tables.delete",
    "GET/data": "tables.getData",
    "GET/rowAccessPolicies": "rowAccessPolicies.list",
    "POST:getIamPolicy": "tables.getIamPolicy",
    "POST:setIamPolicy": "tables.setIamPolicy",
}


@dataclass(frozen=True)
class Counted:
    """A statement that ran."""

    sql: str
    labels: dict
    billed_columns: set
    billed_bytes: int


class StrictBigQuery(Loopback):
    def __init__(self, emulator_url):
        super().__init__()
        self._emulator_url = emulator_url
        self.emulator, self.access, self.rate = Emulator(emulator_url), Access(), rules.UpdateRate()
        self.governance, self.counts_partitions = Governance(self.emulator), False
        self.meter = meter.Meter(self.emulator)
        self._children = {}
        """The jobs of each script's statements."""
        self.statements, self.dry_runs, self.refusals = [], [], []
        self.faults = []
        """Each a pattern and a reason. The next statement that matches the first fails with its reason."""
        self.streaming = set()
        """The full names of the tables that have a streaming buffer."""
        self.routines = {}
        """The analysis of the statement that created each."""
        self._jobs = {}
        """What to put over the emulator's account of each job."""
        self.seconds_a_statement, self.seconds_a_byte = 0, 0
        """For so long a job seems to run. Its statements take effect at once."""
        self._ends_at = {}
        self.calls = []
        """The method and the path of each request."""
        self._view_texts = {}
        """As they were sent. The emulator writes them anew."""
        self._lock = threading.Lock()

    def __exit__(self, *_):
        super().__exit__()
        self.emulator.close()

    def admin(self, project, location=None):
        """A client that no rule binds, for a test's own preparations."""
        options = {"api_endpoint": self._emulator_url}
        return bigquery.Client(project, AnonymousCredentials(), location=location, client_options=options)

    def miss_deletes(self):
        """From now on, a partition that loses rows keeps its last_modified_time, as Google says that it may."""
        self.emulator.send("POST", "/miss-deletes")

    def fail_if_asked(self, statement):
        with self._lock:
            if self.faults and re.search(self.faults[0][0], statement.code):
                raise RefusalError("fault", "It went wrong.", self.faults.pop(0)[1])

    def reply_to(self, request):
        route = {key: value and unquote(value) for key, value in _ROUTE.fullmatch(request.path).groupdict().items()}
        self.calls.append((request.method, request.path))
        try:
            if route["collection"] != "datasets":
                return self._job_call(request, route)
            if route["tables"] == "/routines":
                return self._routine_call(request, (route["project"], route["id"], route["table"]))
            return self._table_call(request, route) if route["tables"] else self._dataset_call(request, route)
        except RefusalError as refusal:
            self.refusals.append(refusal)
            return refusal.reply

    def _forward(self, request, body=None):
        etag = request.headers.get("If-Match")
        return self.emulator.send(request.method, request.target, body or request.body, etag and {"If-Match": etag})

    def _routine_call(self, request, name):
        self.access.require(
            {"GET": "routines.get", "PUT": "routines.update", "DELETE": "routines.delete"}[request.method], *name
        )
        if request.method == "PUT" and not {"routineType", "definitionBody"} <= request.body.keys():
            raise RefusalError("analysis", "An update replaces the whole routine, so it needs every field.", "invalid")
        if request.method == "PUT":
            self.governance.note_update(name)
        if request.method == "DELETE":
            self.routines.pop(name, None)
        return self._forward(request)

    def _dataset_call(self, request, route):
        project = route["project"]
        self.access.require(_DATASET_CALLS[request.method], *filter(None, [project, route["id"]]))
        rules.labels((request.body or {}).get("labels") or {})
        entries = (request.body or {}).get("access")
        if entries is not None and not any(each.get("role") == "OWNER" for each in entries):
            raise RefusalError("dataset access", "A dataset must have an owner.", "invalid")
        status, reply = self._forward(request)
        if status == 200 and "datasetReference" in reply:
            self.governance.note_access((project, reply["datasetReference"]["datasetId"]), reply.get("access", ()))
        if request.method == "POST" and status == 200:
            self.access.created(project, reply["datasetReference"]["datasetId"])
        return status, reply

    def _table_call(self, request, route):
        dataset = (route["project"], route["id"])
        if route["table"] is None and request.method == "GET":
            self.access.require("tables.list", *dataset)
            return self._forward(request)
        name = (*dataset, route["table"] or request.body["tableReference"]["tableId"])
        permission = _TABLE_CALLS[request.method + (route["action"] or "")] if route["table"] else "tables.create"
        self.access.require(permission, *name)
        if route["action"] == "/data" and (listed := self.emulator.readable(name)):
            if listed["type"] != "TABLE":
                raise RefusalError("table read", f"Cannot list a table of type VIEW: {name[2]}", "invalid")
            selected = parse_qs(urlsplit(request.target).query).get("selectedFields", [""])[0]
            self.governance.require_to_list(name, listed, selected and selected.split(","))
        if permission in ("tables.create", "tables.update"):
            table = (self.emulator.readable(name) or {}) | request.body
            rules.table(table)
            if mentions_tags(request.body.get("schema", {}).get("fields", ())):
                self.access.require("tables.setCategory", *name, rule="set category")
                self.access.require_to_set(tags_in(request.body["schema"]["fields"]))
            if "view" in request.body and route["table"]:
                self.access.require_to_redefine(name)
            self.rate.update(name, bool(rules.partition_columns(table)))
        status, reply = self._forward(request)
        if "view" in (request.body or ()):
            self._view_texts.pop(name, None)
        if "numRows" in reply and ".".join(name) in self.streaming:
            reply["streamingBuffer"] = {"estimatedRows": "1", "estimatedBytes": "8"}
        if "view" in reply:
            reply["view"]["query"] = self._view_texts.get(name, reply["view"]["query"])
        return status, reply

    def _job_call(self, request, route):
        if route["id"] is None and request.method == "GET":
            return 200, {"jobs": self._children[parse_qs(urlsplit(request.target).query)["parentJobId"][0]]}
        if route["id"] is None:
            if route["collection"] == "queries":
                raise RefusalError("analysis", "The stand-in has not learned jobs.query.", "invalid")
            return self._insert(request, route["project"])
        job = self._jobs.get(route["id"])
        options = parse_qs(urlsplit(request.target).query)
        asked = options.get("location", [None])[0]
        location = job and job["jobReference"]["location"].lower()
        if job is None or location not in ([asked.lower()] if asked else ["us", "eu"]):
            raise RefusalError("job location", f"Not found: Job {route['project']}:{route['id']}", "notFound")
        is_held = route["collection"] == "queries"
        if is_held and (left := self._seconds_left(route["id"])):
            time.sleep(min(left, int(options.get("timeoutMs", [10_000])[0]) / 1000))
            if self._seconds_left(route["id"]):
                return 200, {"jobReference": job["jobReference"], "jobComplete": False}
        if "status" in job:
            if is_held:
                error = job["status"]["errorResult"]
                return RefusalError("fault", error["message"], error["reason"]).reply
            return 200, {"job": job} if route["action"] else job
        status, reply = self._forward(request)
        if status == 200:
            _overlay(
                reply.get("job", reply), job if route["collection"] == "jobs" else {"jobReference": job["jobReference"]}
            )
        return status, self._as_of_now(route["id"], reply)

    def _seconds_left(self, job_id):
        return max(0, self._ends_at.get(job_id, 0) - time.monotonic())

    def _as_of_now(self, job_id, reply):
        return reply | {"status": {"state": "RUNNING"}} if "status" in reply and self._seconds_left(job_id) else reply

    def _insert(self, request, project):
        began = time.monotonic()
        job, configuration = request.body, request.body["configuration"]
        query, job_id = configuration["query"], job["jobReference"].get("jobId")
        self.access.require("jobs.create", project)
        rules.labels(configuration.get("labels") or {})
        rules.query_length(query["query"])
        if job_id in self._jobs:
            raise RefusalError("job location", f"Already Exists: Job {project}:{job_id}", "duplicate")
        review, refusal = Review(self, project, job), None
        try:
            review.run()
        except RefusalError as error:
            if configuration.get("dryRun"):
                raise
            refusal = error
            self.refusals.append(error)
        ours = {"jobReference": job["jobReference"] | {"location": review.location or "US"}, "user_email": ACCOUNT}
        # The emulator ignores dataset_project_id, and takes the default dataset's project in its place.
        sent = {
            **job,
            "configuration": configuration
            | {
                "query": query
                | {"query": _for_the_emulator(query["query"]), "defaultDataset": {"projectId": review.default_project}}
            },
        }
        if configuration.get("dryRun"):
            self.dry_runs.append(query["query"])
            ours["statistics"] = {"query": self.governance.statistics(review.passed[-1])["query"]}
            if self.meter.is_on:
                ours["statistics"]["query"]["totalBytesProcessed"] = str(sum(map(meter.processed, review.passed)))
            if len(review.passed) > 1:  # The emulator cannot dry-run several statements.
                is_script = any(each.noun != "FUNCTION" for each in review.passed[:-1])
                told = {} if is_script else {"schema": {"fields": review.passed[-1].columns}}
                return 200, job | ours | {"status": {"state": "DONE"}, "statistics": {"query": told | _size_in(ours)}}
            status, reply = self._forward(request, sent)
            return status, _overlay(reply, ours) if status == 200 else reply
        self._count(review.passed, configuration, ours)
        if refusal:
            self._jobs[job_id] = job | ours | {"status": {"state": "DONE", "errorResult": refusal.error_result}}
            if any(statement.target for statement in review.passed):
                sent["configuration"]["query"]["query"] = ";".join(
                    each.sql[each.start :] + "\n" for each in review.passed
                )
                self._forward(request, sent)
                self.emulator.send("GET", f"/bigquery/v2/projects/{project}/queries/{job_id}?timeoutMs=50000")
            return 200, self._jobs[job_id]
        self._jobs[job_id] = ours
        self._ends_at[job_id] = began + sum(map(self.seconds_of, map(meter.billed, review.passed)))
        status, reply = self._forward(request, sent)
        return status, self._as_of_now(job_id, _overlay(reply, ours)) if status == 200 else reply

    def seconds_of(self, billed_bytes):
        return self.seconds_a_statement + self.seconds_a_byte * billed_bytes

    def _count(self, statements, configuration, job):
        billed = str(sum(map(meter.billed, statements)))
        told = list(map(self.governance.statistics, statements))
        is_script = sum(each.noun != "FUNCTION" for each in statements) > 1
        job["statistics"] = (
            {"query": {}, "numChildJobs": str(len(told))} if is_script else (told or [{"query": {}}])[-1]
        )
        is_hidden = any("rowLevelSecurityStatistics" in each for each in told)
        job["statistics"]["query"]["totalBytesBilled"] = None if is_hidden else billed
        self._children[job["jobReference"].get("jobId")] = [
            {"jobReference": job["jobReference"], "configuration": {"query": {}}, "statistics": each} for each in told
        ]
        for statement in statements:
            if statement.verb != "DECLARE" and statement.noun != "FUNCTION":
                columns = set() if statement.noun in ("VIEW", "ROUTINE") else statement.billed_columns
                self.statements.append(
                    Counted(statement.code, configuration.get("labels") or {}, columns, meter.billed(statement))
                )
            if statement.noun == "ROUTINE":
                self.routines[statement.target] = statement
            if (statement.verb, statement.noun) == ("CREATE", "VIEW"):
                self._view_texts[statement.target] = statement.sql.partition(" AS ")[2].strip()
            if statement.verb == "CREATE" and statement.noun == "TABLE" and len(statements) == 1:
                destination = dict(zip(("projectId", "datasetId", "tableId"), statement.target, strict=True))
                job["configuration"] = {"query": {"destinationTable": destination}}


def _size_in(job):
    return {key: value for key, value in job["statistics"]["query"].items() if key == "totalBytesProcessed"}


def _for_the_emulator(sql):
    """It wants a clone's options before its source, and has no word for the one kind of BY NAME that it does."""
    sql = re.sub(r"^(CREATE TABLE \S+)( (?:CLONE|COPY) \S+)( OPTIONS .*)", r"\1\3\2", sql)
    sql = re.sub(r"(ROW ACCESS POLICY (?:IF EXISTS )?)`(\w+)`", r"\1\2", sql)  # It would keep the quotes.
    if renames := re.match(r"(ALTER TABLE \S+) RENAME COLUMN", sql):  # It takes one at a time.
        sql = sql.replace(", RENAME COLUMN", f"; {renames[1]} RENAME COLUMN")
    if alter := re.match(r"(ALTER TABLE \S+) ALTER COLUMN \S+ SET OPTIONS", sql):
        sql = sql.replace("), ALTER COLUMN", f"); {alter[1]} ALTER COLUMN")
    return sql.replace("FULL UNION ALL BY NAME", "UNION ALL BY NAME")


def _overlay(document, over):
    for key, value in over.items():
        document[key] = _overlay(document.get(key, {}), value) if isinstance(value, dict) else value
    return document
