"""An owner who pastes commands into a shell. Its `bq` and `gcloud` act on the stand-in, and know only these calls."""

import json
import re
import subprocess
from pathlib import Path
from tempfile import TemporaryDirectory

from tests.strict.access import ROLES

# What BigQuery gives a dataset that is created with no list, by docs/reference/rest/v2/datasets.
_DEFAULT_ACCESS = [
    {"role": "READER", "specialGroup": "projectReaders"},
    {"role": "WRITER", "specialGroup": "projectWriters"},
    {"role": "OWNER", "specialGroup": "projectOwners"},
    {"role": "OWNER", "userByEmail": "owner@example.com"},
]
# Each program writes its arguments as a line of JSON, and reads its exit code and its output.
_PROGRAMS = """
set -e
exec 3>&1 4<&0 >&2
ask() { jq -cn '$ARGS.positional' --args -- "$@" >&3; read -r code output <&4; echo "$output"; return "$code"; }
bq() { ask bq "$@"; }
gcloud() { ask gcloud "$@"; }
sleep() { :; }
"""
_GROUPS = "projects|data-catalog taxonomies(?: policy-tags)?|pubsub (?:topics|subscriptions)|artifacts repositories"


class Owner:
    def __init__(self, stand_in):
        self._emulator, self._access = stand_in.emulator, stand_in.access
        self.created, self.members = [], set()
        self.roles = []
        """Each with its resource."""

    def paste(self, commands):
        """Afterwards the account has the roles that have been granted here, and no others."""
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        script = ["bash", "-c", "\n".join([_PROGRAMS, *commands])]
        with TemporaryDirectory() as self._folder, subprocess.Popen(script, cwd=self._folder, **pipes) as shell:
            for line in shell.stdout:
                output = self._carry_out(" ".join(json.loads(line)))
                print(int(output is None), json.dumps(output), file=shell.stdin, flush=True)
        assert shell.returncode == 0
        self.hold(self.roles)
        return self

    def hold(self, roles):
        self._access.grants = {}
        for role, resource in roles:
            self._access.grants.setdefault(resource, set()).update(ROLES[role])

    def _carry_out(self, call):
        """None if it fails."""
        if found := re.fullmatch(r"bq show (?:--format=json )?(\S+):(\w+)", call):
            return self._emulator.get(*found.groups())
        if found := re.fullmatch(r"bq --location=(\S+) mk --dataset (\S+):(\w+)", call):
            location, project, dataset = found.groups()
            self.created.append(f"{project}.{dataset}")
            name = {"projectId": project, "datasetId": dataset}
            body = {"datasetReference": name, "location": location, "access": _DEFAULT_ACCESS}
            return self._send("POST", f"{project}/datasets", body)
        if found := re.fullmatch(r"bq update --source (\S+) (\S+):(\w+)", call):
            access = json.loads(Path(self._folder, found[1]).read_text())["access"]
            return self._send("PATCH", f"{found[2]}/datasets/{found[3]}", {"access": access})
        grant = r'GRANT `roles/(\S+)` ON SCHEMA `(\S+)\.(\w+)` TO "(\S+)"'
        if found := re.fullmatch(rf"bq --project_id=\S+ query --use_legacy_sql=false {grant}", call):
            return self._emulator.get(found[2], found[3]) and self._grant(found[1], f"{found[2]}.{found[3]}", found[4])
        binding = r"add-iam-policy-binding (\S+)(?: --project=\S+ --location=\S+)? --member=(\S+) --role=roles/(\S+)"
        if found := re.fullmatch(rf"gcloud (?:{_GROUPS}) {binding}(?: --condition=None)?", call):
            return self._grant(found[3], found[1], found[2])
        if re.fullmatch(r"gcloud services enable \S+ --project=\S+", call):
            return "done"
        found = re.match(r"gcloud (?:iam service-accounts|artifacts repositories) (create|describe) ([\w-]+)", call)
        assert found, call
        self.created += [found[2]] if found[1] == "create" else []
        return "done" if found[2] in self.created else None

    def _send(self, method, path, body):
        status, reply = self._emulator.send(method, f"/bigquery/v2/projects/{path}", body)
        return reply if status == 200 else None

    def _grant(self, role, resource, member):
        self.members.add(member)
        self.roles += [] if (role, resource) in self.roles else [(role, resource)]
        return "done"
