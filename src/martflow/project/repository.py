"""The addresses of git repositories."""

import re
from pathlib import Path

_URL = re.compile(r"(?P<scheme>https?|ssh|git)://(?:[^/]*@)?(?P<host>[\w.-]+)(?P<port>:\d+)?/(?P<path>[\w.~%+/-]+)")
_FOR_SSH = re.compile(r"(?:[\w.-]+@)(?P<host>[\w.-]+):/?(?P<path>[\w.~%+/-]+)")


def shared_address(address: str, relative_to: Path) -> str | None:
    """A URL for a machine that has no SSH key. It holds no password. None if the address is no repository's."""
    if (url := _URL.fullmatch(address)) and url["scheme"] != "ssh":
        return f"{url['scheme']}://{url['host']}{url['port'] or ''}/{url['path'].rstrip('/')}"
    if ssh := url or _FOR_SSH.fullmatch(address):
        return f"https://{ssh['host']}/{ssh['path'].rstrip('/')}"
    if address.startswith("file://"):
        return address
    folder = relative_to / Path(address).expanduser()
    return folder.resolve().as_uri() if folder.is_dir() else None
