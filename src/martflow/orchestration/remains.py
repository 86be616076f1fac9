"""What a killed run leaves in the Prefect UI: tasks that still run, and pages that still wait."""

import json

from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.actions import ArtifactUpdate
from prefect.client.schemas.filters import ArtifactFilter

from martflow.reporting.nodes import NODES, PROGRESS, rows_after_its_death
from martflow.reporting.pages import after_its_death


def clear_up_after(client: SyncPrefectClient, run_id: object) -> None:
    """Only for a run whose process has ended."""
    end_tasks_of(client, run_id)
    wanted = ArtifactFilter.model_validate({"key": {"any_": [PROGRESS, NODES]}, "flow_run_id": {"any_": [run_id]}})
    for each in client.read_artifacts(artifact_filter=wanted):
        data = str(each.data)
        changed = after_its_death(data) if each.key == PROGRESS else json.dumps(rows_after_its_death(json.loads(data)))
        if changed and changed != data:
            client.update_artifact(each.id, ArtifactUpdate(data=changed))


def end_tasks_of(client: SyncPrefectClient, run_id: object) -> None:
    unfinished = {
        "flow_runs": {"id": {"any_": [str(run_id)]}},
        "task_runs": {"state": {"type": {"any_": ["PENDING", "RUNNING"]}}},
    }
    lost = {"type": "CRASHED", "message": "Prefect never heard how it ended. `martflow history` says."}
    for task in client.request("POST", "/task_runs/filter", json=unfinished).json():
        path = {"id": task["id"]}
        client.request("POST", "/task_runs/{id}/set_state", path_params=path, json={"state": lost, "force": True})
