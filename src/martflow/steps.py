"""martflow's public Python interface for the steps of prefect.yaml."""

from pathlib import Path

from martflow.orchestration.pulling import refuse_unreadable_settings
from martflow.problems import CannotStartError
from martflow.project.pin import how_to_pin, pin_of
from martflow.project.settings import find_root, load_settings

__all__ = ["check_settings", "folder", "pin"]


def folder() -> dict[str, str]:
    """The `folder` in which `prefect deploy` runs."""
    return {"folder": str(Path.cwd())}


def check_settings(directory: str = ".") -> dict[str, str]:
    """The last pull step. If Prefect could not start in `directory`, it fails the run with the cause and the commit."""
    refuse_unreadable_settings(Path(directory).resolve())
    return {}


def pin() -> dict[str, str]:
    """The project's martflow, as a `requirement` for pip and as the `image` that holds it, which may be empty."""
    root = find_root(Path.cwd())
    if not (pinned := pin_of(root)):
        raise CannotStartError(f"the project pins no martflow. {how_to_pin()}")
    image = load_settings(root).image
    # A managed pool's image splits its packages at spaces.
    return {"requirement": pinned.requirement.replace(" ", ""), "image": pinned.image(image) if image else ""}
