"""A role on a resource, and the command that gives it. Each command adds to the grants that are there."""

import json
import shlex
from dataclasses import dataclass
from enum import StrEnum

from martflow.project.image import registry_of
from martflow.sql.names import quoted
from martflow.warehouse.bigquery.datasets import DatasetName

JOB_USER, VIEWER = "roles/bigquery.jobUser", "roles/bigquery.dataViewer"
EDITOR, OWNER = "roles/bigquery.dataEditor", "roles/bigquery.dataOwner"
TAG_SETTER, TAG_READER = "roles/datacatalog.viewer", "roles/datacatalog.categoryFineGrainedReader"
PUBLISHER, SUBSCRIBER = "roles/pubsub.publisher", "roles/pubsub.subscriber"
IMAGE_WRITER = "roles/artifactregistry.writer"


class Kind(StrEnum):
    PROJECT = "project"
    DATASET = "dataset"
    TAXONOMY = "taxonomy"
    TAG = "policy tag"
    TOPIC = "topic"
    SUBSCRIPTION = "subscription"
    IMAGE = "image"


_GCLOUD_GROUPS = {
    Kind.PROJECT: "projects",
    Kind.TAXONOMY: "data-catalog taxonomies",
    Kind.TAG: "data-catalog taxonomies policy-tags",
    Kind.TOPIC: "pubsub topics",
    Kind.SUBSCRIPTION: "pubsub subscriptions",
    Kind.IMAGE: "artifacts repositories",
}


@dataclass(frozen=True)
class Grant:
    role: str
    kind: Kind
    resource: str

    @classmethod
    def on_dataset(cls, role: str, dataset: DatasetName) -> "Grant":
        return cls(role, Kind.DATASET, ".".join(dataset))

    @classmethod
    def to_set(cls, tag: str) -> "Grant":
        return cls(TAG_SETTER, Kind.TAXONOMY, tag.partition("/policyTags/")[0])

    def command(self, member: str, payer: str) -> str:
        """`payer` is the project in which a statement runs."""
        if self.kind == Kind.DATASET:
            # `bq add-iam-policy-binding` takes no dataset, and `bq update` replaces a dataset's whole list.
            statement = f"GRANT `{self.role}` ON SCHEMA {quoted(self.resource)} TO {json.dumps(member)}"
            return shlex.join(["bq", f"--project_id={payer}", "query", "--use_legacy_sql=false", statement])
        resource = repository_arguments(self.resource) if self.kind == Kind.IMAGE else [self.resource]
        # Without it, gcloud stops to ask where the policy has any condition.
        condition = ["--condition=None"] if self.kind in (Kind.PROJECT, Kind.IMAGE) else []
        binding = ["add-iam-policy-binding", *resource, f"--member={member}", f"--role={self.role}", *condition]
        return shlex.join(["gcloud", *_GCLOUD_GROUPS[self.kind].split(), *binding])


def repository_arguments(image: str) -> list[str]:
    registry = registry_of(image)
    assert registry
    return [registry.repository, f"--project={registry.project}", f"--location={registry.region}"]


def edit_of_access(dataset: DatasetName, edit: str) -> str:
    """A command that passes a dataset through a jq program. SQL has no name for a project's viewers and editors."""
    place, file = ":".join(dataset), f"{'.'.join(dataset)}.json"
    show = shlex.join(["bq", "show", "--format=json", place])
    update = shlex.join(["bq", "update", "--source", file, place])
    return f"{show} | {shlex.join(['jq', edit])} > {shlex.quote(file)} && {update} && {shlex.join(['rm', file])}"
