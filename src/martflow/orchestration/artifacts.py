"""Artifacts of the current flow run."""

import re
import zlib
from uuid import UUID

from prefect.client.orchestration import get_client
from prefect.client.schemas.actions import ArtifactCreate, ArtifactUpdate
from prefect.client.schemas.filters import ArtifactFilter
from prefect.client.schemas.sorting import ArtifactSort
from prefect.context import TaskRunContext

from martflow.orchestration.current import current_run


def artifact_key(name: str) -> str:
    """Keys take a-z, digits and dashes. The checksum keeps names apart that differ in anything else."""
    return f"{re.sub('[^a-z0-9]+', '-', name.lower()).strip('-')}-{zlib.crc32(name.encode()) % 16**4:04x}"


class Artifact:
    """Created on the first `write`, and changed in place after that."""

    def __init__(self, key: str, description: str, kind: str = "markdown") -> None:
        task_context = TaskRunContext.get()
        self._blank = ArtifactCreate(
            key=key,
            type=kind,
            description=description,
            flow_run_id=current_run().id,
            task_run_id=task_context.task_run.id if task_context else None,
        )
        self._id: UUID | None = None

    def take_over(self) -> object:
        """Goes on with the artifact that an earlier attempt of the run left, and returns what it holds."""
        wanted = {"key": {"any_": [self._blank.key]}, "flow_run_id": {"any_": [self._blank.flow_run_id]}}
        with get_client(sync_client=True) as client:
            found = client.read_artifacts(
                artifact_filter=ArtifactFilter.model_validate(wanted), sort=ArtifactSort.CREATED_DESC
            )
        self._id = found[0].id if found else None
        return found[0].data if found else None

    def write(self, data: str, description: str | None = None) -> None:
        changes = {"data": data, "description": description or self._blank.description}
        with get_client(sync_client=True) as client:
            if self._id is None:
                self._id = client.create_artifact(self._blank.model_copy(update=changes)).id
            else:
                client.update_artifact(self._id, ArtifactUpdate.model_validate(changes))
