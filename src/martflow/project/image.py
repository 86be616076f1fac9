"""The name of a project's image, in Google's Artifact Registry."""

import re
from typing import NamedTuple

_REGIONS = {"us": "us-central1", "eu": "europe-west1"}
# The registry writes the project example.com:shop as example.com/shop.
_NAME = re.compile(r"([a-z0-9-]+)-docker\.pkg\.dev/((?:[^/]+\.[^/]+/)?[^/.]+)/([^/]+)/.+")


class Registry(NamedTuple):
    region: str
    project: str
    repository: str


def region_of(location: str) -> str:
    """A region within a location of BigQuery's."""
    return _REGIONS.get(location.lower(), location.lower())


def image_for(project: str, location: str, name: str) -> str:
    return f"{region_of(location)}-docker.pkg.dev/{project.lower().replace(':', '/')}/martflow/{name}"


def registry_of(image: str) -> Registry | None:
    """None for an image that is kept elsewhere."""
    found = _NAME.fullmatch(image)
    return Registry(found[1], found[2].replace("/", ":"), found[3]) if found else None
