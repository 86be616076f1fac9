"""A project on the stand-in, and what an owner of its datasets can see and do behind martflow's back."""

import json

from tests.driver import Site
from tests.helpers import DAY
from tests.history.steps import succeeds

PII, PAY = (f"projects/shop-prod/locations/us/taxonomies/1/policyTags/{number}" for number in (1, 2))
PEOPLE = f"SELECT DATE '{DAY}' AS day, 1 AS id, 'ann@example.com' AS email, 'east' AS region"
ME = "user:local-bigquery@localhost"


def tags_in(fields, above=""):
    found = {}
    for field in fields:
        found |= {above + field["name"]: names[0]} if (names := field.get("policyTags", {}).get("names")) else {}
        found |= tags_in(field.get("fields", ()), f"{above}{field['name']}.")
    return found


class Governed(Site):
    @property
    def stand_in(self):
        return self.bench.stand_in

    def sql(self, text):
        self.bench.admin.create_dataset("raw", exists_ok=True)
        return [tuple(row) for row in self.bench.admin.query(self.bench.localised(text)).result()]

    def people(self, query=PEOPLE, **tags):
        self.sql(f"CREATE OR REPLACE TABLE raw.people AS {query}")
        return self.edit_columns("raw.people", **{name: {"policyTags": {"names": [tag]}} for name, tag in tags.items()})

    def path(self, name):
        *project, dataset, table = self.bench.localised(name).split(".")
        return f"/bigquery/v2/projects/{(project or ['shop-prod'])[0]}/datasets/{dataset}/tables/{table}"

    def resource(self, name):
        status, found = self.stand_in.emulator.send("GET", self.path(name))
        return found if status == 200 else None

    def patch(self, name, **properties):
        assert self.stand_in.emulator.send("PATCH", self.path(name), properties)[0] == 200
        return self

    def edit_columns(self, name, /, **columns):
        fields = [each | columns.get(each["name"], {}) for each in self.resource(name)["schema"]["fields"]]
        return self.patch(name, schema={"fields": fields})

    def tags(self, name):
        return tags_in(self.resource(name)["schema"]["fields"])

    def labels(self, name):
        return {key: value for key, value in self.resource(name)["labels"].items() if not key.startswith("martflow_")}

    def grants(self, name):
        bindings = self.stand_in.emulator.send("POST", self.path(name) + ":getIamPolicy")[1].get("bindings", ())
        return {(each["role"].rpartition(".")[2], member) for each in bindings for member in each["members"]}

    def grant(self, name, member):
        policy = self.stand_in.emulator.send("POST", self.path(name) + ":getIamPolicy")[1]
        bindings = [*policy.get("bindings", ()), {"role": "roles/bigquery.dataViewer", "members": [member]}]
        self.stand_in.emulator.send("POST", self.path(name) + ":setIamPolicy", {"policy": {"bindings": bindings}})

    def policies(self, name):
        found = self.stand_in.emulator.send("GET", self.path(name) + "/rowAccessPolicies")[1].get(
            "rowAccessPolicies", ()
        )
        return {each["rowAccessPolicyReference"]["policyId"][:17]: each["filterPredicate"] for each in found}

    def night(self, day=DAY, **asked):
        return succeeds(self.run(day, **asked))

    def every_table(self, projects=("shop-prod", "shop-dev")):
        emulator = self.stand_in.emulator
        for project in projects:
            for each in emulator.send("GET", f"/bigquery/v2/projects/{project}/datasets")[1].get("datasets", ()):
                dataset = each["datasetReference"]["datasetId"]
                yield from (f"{project}.{dataset}.{table}" for table in emulator.tables(project, dataset))

    def columns_holding(self, marker):
        """Each as its table, its name and its policy tag."""
        for name in self.every_table():
            table = self.resource(name)
            rows = self.stand_in.emulator.send("GET", self.path(name) + "/data")[1] if table["type"] == "TABLE" else {}
            for place, field in enumerate(table["schema"]["fields"]):
                if any(marker in json.dumps(row["f"][place]) for row in rows.get("rows", ())):
                    yield name, field["name"], next(iter(tags_in([field]).values()), None)

    def after_each_request(self, look):
        reply_to = self.stand_in.reply_to

        def replying(request):
            reply = reply_to(request)
            if request.method == "GET" or (request.body or {}).get("configuration", {}).get("dryRun"):
                return reply
            if request.path.endswith("/jobs"):
                self.stand_in.emulator.send(
                    "GET", request.path.replace("/jobs", f"/queries/{request.body['jobReference']['jobId']}")
                )
            look()
            return reply

        self.stand_in.reply_to = replying
