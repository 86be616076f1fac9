"""A loopback server that answers as BigQuery's REST reference says, and fails on request. It runs no SQL."""

import re
import time

from tests.loopback import Loopback

COLUMNS = {"fields": [{"name": "n", "type": "INTEGER"}]}


def error(status, reason, message="it went wrong"):
    return status, {"error": {"code": status, "message": message, "errors": [{"reason": reason, "message": message}]}}


class FakeBigQuery(Loopback):
    def __init__(self):
        super().__init__()
        self.jobs = {}
        self.tables = {}
        self.row_policies = []
        self.iam = []
        self.after_job = lambda: None
        self.insert_faults = []
        """For each next real job: an error reply, or "lose the reply" to take the job and hang up."""
        self.job_endings = []
        """For each next real job: an errorResult, or "never" to keep it running until it is cancelled."""

    def answer(self, method, path, body):
        if path.endswith("/jobs") and method == "POST":
            return self._insert(body)
        if found := re.search(r"/jobs/([^/]+)(/cancel)?$", path):
            if (job := self.jobs.get(found[1])) is None:
                return error(404, "notFound", "Not found: Job")
            if found[2]:
                job["status"] = {"state": "DONE", "errorResult": {"reason": "stopped", "message": "cancelled"}}
            return 200, {"job": job} if found[2] else job
        if found := re.search(r"/queries/([^/]+)$", path):
            is_done = self.jobs[found[1]]["status"]["state"] == "DONE"
            time.sleep(0 if is_done else 0.1)
            return 200, {"jobComplete": is_done}
        if path.endswith("/rowAccessPolicies"):
            return 200, {
                "rowAccessPolicies": [
                    {"rowAccessPolicyReference": {"policyId": p}, "filterPredicate": "n > 1"} for p in self.row_policies
                ]
            }
        if path.endswith(":getIamPolicy"):
            return 200, {"bindings": self.iam}
        if found := re.search(r"/projects/([^/]+)/datasets/([^/]+)/tables/([^/]+)$", path):
            reference = dict(zip(("projectId", "datasetId", "tableId"), found.groups(), strict=True))
            table = {"schema": COLUMNS} if found[2] == "martflow_staging" else self.tables.get(found[3])
            if table is None:
                return error(404, "notFound", "Not found: Table")
            if method == "PATCH":
                labels = table.get("labels", {}) | body.get("labels", {})
                table.update(body, labels={key: value for key, value in labels.items() if value is not None})
            return 200, {"tableReference": reference, "type": "TABLE", "numRows": "1", **table}
        return 200, {"datasetReference": {"projectId": "shop-prod", "datasetId": "any"}}

    def _insert(self, job):
        job["statistics"] = {
            "totalSlotMs": "1500",
            "query": {"totalSlotMs": "1500", "totalBytesBilled": "10485760", "schema": COLUMNS},
        }
        job["status"] = {"state": "DONE"}
        if job["configuration"].get("dryRun"):
            return 200, job
        if job["jobReference"]["jobId"] in self.jobs:
            return error(409, "duplicate", "Already Exists: Job")
        fault = self.insert_faults.pop(0) if self.insert_faults else None
        if isinstance(fault, tuple):
            return fault
        if ending := self.job_endings.pop(0) if self.job_endings else None:
            job["status"] = {"state": "RUNNING"} if ending == "never" else {"state": "DONE", "errorResult": ending}
        self.jobs[job["jobReference"]["jobId"]] = job
        self.after_job()
        return None if fault else (200, job)
