"""One reading of a source's file or of a seed, and what the formats share."""

import csv
import glob
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import Any, TextIO

from martflow.problems import InvalidFileError, Location, did_you_mean
from martflow.project.csv_settings import CsvSettings
from martflow.sql.fields import Field, find_field
from martflow.warehouse.duckdb.database import Cursor
from martflow.warehouse.duckdb.syntax import literal
from martflow.warehouse.stop import Stop

MAX_ROW_BYTES = 16 * 1024 * 1024
ROW_BYTES_IN_PARALLEL = 2 * 1024 * 1024
"""Each thread holds buffers of several times this."""


@dataclass(frozen=True)
class Reading:
    cursor: Cursor
    root: Path
    path: str
    schema: tuple[Field, ...] | None
    rule: CsvSettings
    scratch: Path
    stop: Stop
    rule_path: str = "sql/_sources.yml"
    types: Mapping[str, str] | None = None
    """For a seed, which has no schema: the types that its settings give some columns, by their names in lower case."""

    @property
    def schema_name(self) -> str:
        """Where types are declared."""
        return f"{Path(self.path).stem}.schema.json" if self.types is None else f"`columns` of {self.rule_path}"

    @property
    def title_hint(self) -> str:
        return f" If lines stand above the header, set `skip_rows` in {self.rule_path}."

    def type_given(self, name: str) -> str | None:
        return (self.types or {}).get(name.lower())

    def error(self, line: int, message: str) -> InvalidFileError:
        return InvalidFileError.at(Location(self.path, line), message)

    def explain(self, message: str) -> InvalidFileError:
        """Takes apart the message of `refuse`, or passes on one of DuckDB's own."""
        if ours := re.match(r"line (\d+): (.*)", message):
            return self.error(int(ours[1]), ours[2])
        return self.error(1, f"the file cannot be read: {message}")

    @contextmanager
    def opened(self) -> Iterator[TextIO]:
        """Decoded, and with one kind of line end."""
        try:
            with (self.root / self.path).open(encoding=self.rule.encoding) as file:
                yield file
        except UnicodeError:
            raise self.error(
                1,
                f"the file is not {self.rule.encoding} text. Save it as UTF-8, or set its `encoding` in "
                f"{self.rule_path}: cp932 for Shift-JIS, utf-16 for Excel's Unicode text.",
            ) from None

    def lines(self, skipped: int = 0) -> Iterator[str]:
        """Without a byte-order mark."""
        with self.opened() as file:
            first = file.readline().removeprefix("\ufeff")
            if "\0" in first[:2]:
                raise UnicodeError  # UTF-16 without its mark decodes as UTF-8, into nonsense.
            lines = islice(chain([first], file), skipped, None)
            while batch := list(islice(lines, 100)):
                self.stop.check()
                yield from batch

    def hand_over(self, rows: Iterable[Sequence[object]], width: int) -> "Texts":
        """Each row is a line's number, and then `width` texts. They replace those that were handed over before."""
        file = self.scratch / "texts.csv"
        with file.open("w", encoding="utf-8", newline="") as output:
            csv.writer(output, lineterminator="\n", quoting=csv.QUOTE_ALL).writerows(rows)
        self.cursor.execute(f"CREATE OR REPLACE TEMP TABLE texts AS FROM {text_rows(file, width)}")
        return Texts(self, "texts")

    def match_schema(self, schema: Sequence[Field], names: Sequence[str], line: int, hint: str = "") -> list[int]:
        """For each column of the schema, its position among the file's `names`."""
        positions = {name.lower(): index for index, name in enumerate(names) if name}
        unknown = [name for name in names if name and not find_field(schema, name)]
        if missing := [field.name for field in schema if field.name.lower() not in positions]:
            advice = did_you_mean(missing[0], unknown) or hint or " Add it, or take it out of the schema."
            raise self.error(line, f"the file has no column {missing[0]}, which {self.schema_name} lists.{advice}")
        if unknown:
            raise self.error(line, f"the column {unknown[0]} is not in {self.schema_name}. Add it there.")
        return [positions[field.name.lower()] for field in schema]


@dataclass(frozen=True)
class Texts:
    """Rows in DuckDB, in the order of the file: `line`, and then columns of text c0, c1, …"""

    reading: Reading
    rows: str

    def first(self, condition: str, *values: str) -> tuple[Any, ...]:
        """The line and the values of the first row that meets it. Empty if none does."""
        query = f"SELECT {', '.join(['line', *values])} FROM {self.rows} WHERE {condition} LIMIT 1"
        return self.reading.cursor.execute(query).fetchone() or ()


def text_rows(file: Path, width: int, delimiter: str = ",", parallel: bool = False) -> str:
    """Loads the rows that a reader has written out. An empty cell is NULL, and `""` is empty text."""
    columns = ", ".join(["line: 'BIGINT'", *(f"c{index}: 'VARCHAR'" for index in range(width))])
    longest = ROW_BYTES_IN_PARALLEL if parallel else MAX_ROW_BYTES
    return (
        f"read_csv({file_literal(file)}, columns = {{{columns}}}, delim = {literal(delimiter)}, parallel = {parallel}, "
        "auto_detect = false, strict_mode = true, header = false, quote = '\"', escape = '\"', new_line = '\\n', "
        f"allow_quoted_nulls = false, max_line_size = {longest}, buffer_size = {4 * longest})"
    )


def file_literal(file: Path) -> str:
    return literal(glob.escape(str(file)))


def refuse(*parts: str) -> str:
    """SQL that fails the load with a message about the current line. Each part is an SQL expression."""
    return f"error(concat('line ', line, ': ', {', '.join(parts)}))"
