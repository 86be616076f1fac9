"""A seed is a `table` mart whose rows are a CSV file. Loading keeps its bytes, and `warehouse/seeds.py` reads them."""

import hashlib
import re
from pathlib import Path

from martflow.problems import InvalidFileError, Location
from martflow.project.files import find_files
from martflow.project.mart_settings import MartSettings

SEED_SUFFIX = ".csv"
MAX_SEED_BYTES = 1_000_000
"""Its rows travel in one query, and BigQuery takes 1,048,576 characters."""
TOO_LARGE = f"over a seed's limit of {MAX_SEED_BYTES:,}. Load it into a table, and read that as a source."
IN_THE_OPEN = (
    "rows travel in the text of a job, where no policy hides them from the project's administrators or its logs. "
    "Load the file into a table, and read that as a source."
)


def is_seed(path: str) -> bool:
    return path.lower().endswith(SEED_SUFFIX)


def find_seeds(root: Path, folder: str) -> list[Path]:
    """Excel keeps a lock file beside the one that it has open."""
    return [path for path in find_files(root, folder, (SEED_SUFFIX,)) if not path.name.startswith("~$")]


def read_seed(root: Path, path: str) -> bytes:
    try:
        if (size := (root / path).stat().st_size) > MAX_SEED_BYTES:
            raise InvalidFileError.at(Location(path), f"the file has {size:,} bytes, {TOO_LARGE}")
        return (root / path).read_bytes()
    except OSError as error:
        raise InvalidFileError.at(Location(path), f"the file cannot be read: {error.strerror}.") from None


def placeholder_sql(content: bytes, settings: MartSettings) -> str:
    """A query that changes whenever the seed's rows can, so that an edited seed is a mart with other SQL.

    Git and editors change line ends by themselves, so those do not count.
    """
    text = re.sub("\r\n?", "\n", content.decode(settings.encoding, "backslashreplace")).removeprefix("\ufeff")
    reading = (settings.skip_rows, settings.delimiter, settings.decimal_point, sorted(settings.column_types.items()))
    digest = hashlib.sha256(repr((text.rstrip("\n"), reading)).encode()).hexdigest()
    return f"SELECT ERROR('the seed {digest} has not been read') AS seed"
