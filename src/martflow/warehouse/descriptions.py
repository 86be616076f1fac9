"""The descriptions that a mart gives its table, and the digests by which martflow knows them later as its own."""

from martflow.problems import cut
from martflow.project.column_settings import ColumnPath, descriptions_in
from martflow.project.marts import Mart
from martflow.state.definitions import digest

_LONGEST_OF_A_COLUMN = 1024
"""BigQuery refuses a longer one, and with it the labels in the same request."""


def given_by(mart: Mart) -> dict[ColumnPath, str]:
    """The table's own is under the empty path."""
    columns = {path: cut(text, _LONGEST_OF_A_COLUMN) for path, text in descriptions_in(mart.settings.columns).items()}
    return columns | ({(): mart.settings.description} if mart.settings.description else {})


def digest_of(path: ColumnPath, text: str) -> str:
    return digest(path, text)
