"""A seed keeps its file, and gets the types that dbt gave its columns."""

import csv
import io
import re
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

from martflow.importing.drafts import Draft
from martflow.importing.manifest import Manifest, Node
from martflow.importing.verdicts import LeftError
from martflow.project.seeds import IN_THE_OPEN, MAX_SEED_BYTES, TOO_LARGE, is_seed
from martflow.sql.fields import standard_type

_DAY = r"\d{4}-\d\d?-\d\d?"
# dbt takes the first that every value fits. So, unlike martflow, it makes a number of 007.
_TYPES = {
    "INT64": r"[+-]?\d+",
    "FLOAT64": r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?",
    "DATE": _DAY,
    "DATETIME": rf"{_DAY}[ T]\d\d?:\d\d:\d\d|{_DAY}T\d\d:\d\d:\d\d\.\d+",
    "BOOL": "(?i:true|false)",
}


def fill(draft: Draft, manifest: Manifest, folder: Path) -> None:
    if draft.settings.get("row_policies") or any("policy_tag" in each for each in draft.settings["columns"].values()):
        raise LeftError(f"It has a policy tag or a row policy. A seed's {IN_THE_OPEN}")
    config, draft.seed = draft.node.config, _content(draft.node, manifest, folder)
    try:
        header, *rows = csv.reader(io.StringIO(draft.seed.decode("utf-8-sig"), newline=""), delimiter=config.delimiter)
    except (ValueError, TypeError, csv.Error):
        raise LeftError("Its file is empty, or is not CSV in UTF-8. Mend it, and import again.") from None
    rows = [row for row in rows if row]
    declared = {
        name.lower(): standard_type(kind).replace("TEXT", "STRING") for name, kind in config.column_types.items()
    }
    described = {name.lower(): (name, column) for name, column in draft.settings["columns"].items()}
    columns = {}
    for index, name in enumerate(header):
        kind = declared.get(name.lower()) or _type_of([row[index].strip() for row in rows if row[index:]])
        _, column = described.pop(name.lower(), (name, None))
        columns[name] = {"type": kind} | column if column else kind
    draft.settings["columns"] = columns | dict(described.values())
    if config.delimiter != ",":
        draft.settings |= {"delimiter": config.delimiter.replace("\t", "tab"), "decimal_point": True}
    if any(not any(cell.strip() for cell in row) for row in rows):
        draft.verdict.doubts.append("It has a row of empty cells, which dbt loaded and martflow skips. Remove it.")
    if any(cell != cell.strip() for row in rows for cell in row):
        draft.seed = _with_spaces_in_quotes(draft.seed, config.delimiter)


def _content(node: Node, manifest: Manifest, folder: Path) -> bytes:
    path = PurePosixPath(node.original_file_path.replace("\\", "/"))
    if path.is_absolute() or ".." in path.parts or not is_seed(str(path)) or not str(path).isprintable():
        raise LeftError("Its path is not that of a CSV file within the dbt project. Copy the file into sql/ by hand.")
    is_of_a_package = node.package_name != manifest.metadata.project_name and node.package_name.isidentifier()
    roots = [folder / "dbt_packages" / node.package_name if is_of_a_package else folder, node.root_path]
    for file in (Path(root, path) for root in roots if root):
        try:
            if (size := file.stat().st_size) > MAX_SEED_BYTES:
                raise LeftError(f"Its file has {size:,} bytes, {TOO_LARGE}")
            return file.read_bytes()
        except (OSError, ValueError):
            continue
    raise LeftError(f"Its file {path} was not found. Import the manifest from the dbt project's own target/ folder.")


def _type_of(values: Sequence[str]) -> str:
    given = [value for value in values if value]
    fitting = (kind for kind, pattern in _TYPES.items() if all(re.fullmatch(pattern, each, re.ASCII) for each in given))
    return next(fitting, "STRING")


def _with_spaces_in_quotes(content: bytes, delimiter: str) -> bytes:
    """BigQuery kept the spaces around a cell. martflow does so only within quotes."""

    def cell(found: re.Match[str]) -> str:
        text = found[0]
        return text if text.startswith('"') or text == text.strip() else '"{}"'.format(text.replace('"', '""'))

    return re.sub(rf'"(?:[^"]|"")*+"|[^{re.escape(delimiter)}\r\n]+', cell, content.decode("utf-8-sig")).encode()
