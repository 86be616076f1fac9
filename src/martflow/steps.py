"""martflow's public Python interface for the steps of prefect.yaml."""

from pathlib import Path

from martflow.problems import CannotStartError
from martflow.project.pin import how_to_pin, pin_of
from martflow.project.settings import find_root, load_settings

__all__ = ["pin"]


def pin() -> dict[str, str]:
    """The project's martflow, as a `requirement` for pip and as the `image` that holds it, which may be empty."""
    root = find_root(Path.cwd())
    if not (pinned := pin_of(root)):
        raise CannotStartError(f"the project pins no martflow. {how_to_pin()}")
    image = load_settings(root).image
    # A managed pool's image splits its packages at spaces.
    return {"requirement": pinned.requirement.replace(" ", ""), "image": pinned.image(image) if image else ""}
