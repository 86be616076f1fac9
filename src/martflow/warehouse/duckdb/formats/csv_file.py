"""The header and the lines of a CSV file. DuckDB's strict reader splits the rest, but it knows no line numbers."""

import csv
import re
from collections.abc import Iterator
from itertools import chain, islice, tee
from pathlib import Path
from typing import NamedTuple

from martflow.sql.names import normalized
from martflow.warehouse.duckdb.formats.reading import MAX_ROW_BYTES, Reading

_DELIMITERS = ",;\t|"
_CHUNK = 2**20
TITLE_HINT = " If lines stand above the header, set `skip_rows` in sql/_sources.yml."


class _Row(NamedTuple):
    line: int
    cells: list[str]
    text: str


class CsvFile:
    def __init__(self, reading: Reading) -> None:
        """Reads the header and the first row. Raises InvalidFileError."""
        self._reading = reading
        lines = enumerate(reading.lines(reading.rule.skip_rows), start=reading.rule.skip_rows)
        self._above, first = next((each for each in lines if each[1].strip(_DELIMITERS + " \n")), (0, ""))
        self.delimiter = _delimiter(reading, first)
        self.is_spaced = f"{self.delimiter} " in first
        """Spaces follow its separators, which DuckDB would keep."""
        rows = self._rows()
        if not first or not (header := next(rows, None)):
            raise reading.error(1, "the file has no header. Start it with the column names.")
        self._header, self.header_line = header, header.line
        self.names = [normalized(name).strip() for name in header.cells]
        self._check_header()
        self.width = max(index for index, name in enumerate(self.names) if name) + 1
        """Up to its last named column."""
        if row := next(rows, None):
            self._check(row)
            self._check_for_hidden_columns(row)

    def copy_body(self, copy: Path) -> None:
        """As UTF-8 with one kind of line end, which is all that DuckDB reads."""
        with self._reading.opened() as file, copy.open("w", encoding="utf-8", newline="") as output:
            for _ in range(self.header_line + self._header.text.rstrip("\n").count("\n")):
                file.readline()
            while chunk := file.read(_CHUNK):
                self._reading.stop.check()
                output.write(chunk)

    def tidy_body(self, copy: Path) -> None:
        """The same, row by row, without blank rows, spare spaces and spare separators. Raises at a faulty row."""
        spaces, delimiter = " *" if self.is_spaced else "", re.escape(self.delimiter)
        as_written = re.compile(rf'{spaces}("(?:[^"]|"")*+"|[^{delimiter}\n]*){delimiter}?').findall
        with copy.open("w", encoding="utf-8", newline="") as output:
            for row in islice(self._rows(), 1, None):
                self._check(row)
                output.write(self.delimiter.join(as_written(row.text + "\n")[: self.width]) + "\n")

    def line_of(self, number: int) -> int:
        """Where the row starts that is so many below the header."""
        return next(islice(self._rows(), number, None), self._header).line

    def _rows(self) -> Iterator[_Row]:
        """Every row that holds anything, if only `""`."""
        csv.field_size_limit(MAX_ROW_BYTES)
        parsed, as_written = tee(self._reading.lines(self._above))
        reader = csv.reader(parsed, delimiter=self.delimiter, skipinitialspace=self.is_spaced, strict=True)
        start = self._above + 1
        try:
            for cells in reader:
                end = self._above + reader.line_num + 1
                text = "".join(islice(as_written, end - start))
                if '""' in text or any(map(str.strip, cells)):
                    yield _Row(start, cells, text)
                start = end
        except csv.Error as error:
            message = f'this row cannot be split ({error}). Close each quote, and write one inside a value as "".'
            raise self._reading.error(start, message) from None

    def _check_header(self) -> None:
        seen, error = set(), self._reading.error
        for name in filter(None, self.names):
            if name.lower() in seen:
                raise error(self.header_line, f"the header has {name!r} twice. Rename one.{TITLE_HINT}")
            seen.add(name.lower())
        if not seen or (not self._reading.schema and all(name[0].isdigit() for name in seen)):
            raise error(self.header_line, "this line holds values, not column names. Add a header above it.")

    def _check(self, row: _Row) -> None:
        (line, cells, _), names, error = row, self.names, self._reading.error
        header = f"the header on line {self.header_line}"
        if len(cells) < self.width or any(map(str.strip, cells[len(names) :])):
            cause = f"this row has {len(cells)} fields, but {header} has {len(names)}."
            raise error(line, f"{cause} Put a value that holds the separator in quotes.{TITLE_HINT}")
        for number, (name, cell) in enumerate(zip(names, cells, strict=False), start=1) if "" in names else ():
            if not name and cell.strip():
                raise error(line, f"field {number} has a value, but no name in {header}. Name the column.{TITLE_HINT}")
        if cells[: self.width] == names[: self.width]:
            raise error(line, f"this row repeats {header}, as when files are joined. Remove it.")

    def _check_for_hidden_columns(self, row: _Row) -> None:
        """Under a title, a table with another separator would pass for one column of text."""
        may_hide_some = len(self.names) == 1 and not self._reading.rule.delimiter
        if may_hide_some and set(_DELIMITERS[1:]) & set(chain(*self.names, *row.cells)):
            cause = f"the header on line {self.header_line} has one column, but this row seems to have more."
            raise self._reading.error(row.line, f"{cause}{TITLE_HINT} If not, set `delimiter` there.")


def _delimiter(reading: Reading, header: str) -> str:
    if reading.rule.delimiter:
        return reading.rule.delimiter.replace("tab", "\t")
    if reading.path.lower().endswith(".tsv"):
        return "\t"
    try:
        return csv.Sniffer().sniff(header[:10_000], _DELIMITERS).delimiter
    except csv.Error:
        return ","  # A header of one column has no separator to find.
