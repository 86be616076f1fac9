"""The one reader of a CSV file. It hands DuckDB rows that are numbered, of one width, and quoted in one way.

Python's own reader cannot tell `""` from an empty cell, and DuckDB's names neither the line nor the remedy.
"""

import re
from collections.abc import Iterator
from itertools import chain
from pathlib import Path

from martflow.sql.names import normalized
from martflow.warehouse.duckdb.formats.reading import MAX_ROW_BYTES, ROW_BYTES_IN_PARALLEL, Reading, text_rows

_DELIMITERS = "\t;|,"
"""A comma is the likeliest to stand inside a name, so it loses a tie."""
_IN_QUOTES = r'[^"]*+(?:""[^"]*+)*+'
_CLOSES_A_QUOTE = re.compile(f'{_IN_QUOTES}"').match
_MOST_BYTES_A_LETTER = 4

_Cell = str | None
"""None for an empty one with no quotes."""


class CsvFile:
    def __init__(self, reading: Reading) -> None:
        """Reads the header. Raises InvalidFileError."""
        self._reading, skipped = reading, reading.rule.skip_rows
        self._lines = enumerate(reading.lines(skipped), start=skipped + 1)
        self.header_line, first = next((each for each in self._lines if each[1].strip(_DELIMITERS + " \n")), (1, ""))
        if not first:
            raise reading.error(1, "the file has no header. Start it with the column names.")
        self.delimiter = _delimiter(reading, first)
        self._is_spaced = f"{self.delimiter} " in first
        """Spaces follow its separators, and are no part of the values."""
        self._cell = _cell_pattern(self.delimiter)
        self.names = [normalized(name or "").strip() for name in self._split(self.header_line, first)]
        self._check_header()
        self._width = max(index for index, name in enumerate(self.names) if name) + 1
        """Up to its last named column."""

    def rows(self, copy: Path) -> str:
        """SQL for those that hold anything, if only `""`: `line`, and then c0, c1, … Raises at a faulty one."""
        is_tidy, delimiter, is_simple = self._tidy_pattern().fullmatch, self.delimiter, True
        longest, is_first = ROW_BYTES_IN_PARALLEL // _MOST_BYTES_A_LETTER - 100, True
        with copy.open("w", encoding="utf-8", newline="") as output:
            for number, text in self._lines:
                if is_first or len(text) > longest or not is_tidy(text):
                    text = self._tidied(number, text, is_first)
                    is_simple = is_simple and len(text) <= longest and "\n" not in text[:-1]
                    is_first = is_first and not text
                if text:
                    output.write(f"{number}{delimiter}{text}")
        return text_rows(copy, len(self.names), delimiter, parallel=is_simple)

    def _tidy_pattern(self) -> re.Pattern[str]:
        """For a line that `_tidied` would only quote otherwise, as most are. One match is far quicker than a split."""
        delimiter = re.escape(self.delimiter)
        value = rf'(?:"{_IN_QUOTES}"|(?! )[^"{delimiter}\n]*+)'
        is_blank = rf'[\s"{delimiter}]*+$'
        is_header = rf'\ufeff|"?{re.escape(self.names[0])}\s*"?[{delimiter}\n]'
        return re.compile(f"(?!{is_blank}|{is_header}){delimiter.join(value if name else '' for name in self.names)}\n")

    def _tidied(self, number: int, text: str, is_first: bool) -> str:
        """Empty for a blank row."""
        cells = self._split(number, text)
        if not any(cell == "" or (cell and cell.strip()) for cell in cells):
            return ""
        self._check(number, [cell or "" for cell in cells], is_first)
        kept = [*cells[: self._width], *[None] * (len(self.names) - self._width)]
        return self.delimiter.join("" if cell is None else '"' + cell.replace('"', '""') + '"' for cell in kept) + "\n"

    def _split(self, number: int, text: str) -> list[_Cell]:
        """It takes further lines while a quote is open."""
        cells: list[_Cell] = []
        at = 0
        while True:
            found = self._cell.match(text, at)
            assert found
            if found["quoted"] is not None and not found["closed"]:
                text, at = "".join([text[at:], *self._rest_of_quote(number)]), 0
                continue
            if found["end"] is None:
                raise self._unsplit(number, "text follows a closing quote")
            if found["quoted"] is not None:
                cells.append(found["quoted"].replace('""', '"'))
            else:
                cells.append((found["bare"].lstrip(" ") if self._is_spaced else found["bare"]) or None)
            if found["end"] != self.delimiter:
                return cells
            at = found.end()

    def _rest_of_quote(self, number: int) -> Iterator[str]:
        size = 0
        for _, text in self._lines:
            yield text
            if _CLOSES_A_QUOTE(text):
                return
            if (size := size + len(text)) > MAX_ROW_BYTES:
                break
        raise self._unsplit(number, "a quote is not closed")

    def _unsplit(self, number: int, cause: str) -> Exception:
        advice = 'Close each quote, and write one inside a value as "".'
        return self._reading.error(number, f"this row cannot be split ({cause}). {advice}")

    def _check_header(self) -> None:
        seen, error, hint = set(), self._reading.error, self._reading.title_hint
        for name in filter(None, self.names):
            if name.lower() in seen:
                raise error(self.header_line, f"the header has {name!r} twice. Rename one.{hint}")
            seen.add(name.lower())
        is_declared = self._reading.schema or any(map(self._reading.type_given, seen))
        if not seen or (not is_declared and all(name[0].isdigit() for name in seen)):
            raise error(self.header_line, "this line holds values, not column names. Add a header above it.")

    def _check(self, line: int, cells: list[str], is_first: bool) -> None:
        names, error, hint = self.names, self._reading.error, self._reading.title_hint
        header = f"the header on line {self.header_line}"
        if len(cells) < self._width or any(map(str.strip, cells[len(names) :])):
            cause = f"this row has {len(cells)} fields, but {header} has {len(names)}."
            raise error(line, f"{cause} Put a value that holds the separator in quotes.{hint}")
        for number, (name, cell) in enumerate(zip(names, cells, strict=False), start=1) if "" in names else ():
            if not name and cell.strip():
                raise error(line, f"field {number} has a value, but no name in {header}. Name the column.{hint}")
        if all(cell.strip('\ufeff" ') == name for name, cell in zip(names, cells, strict=False)):
            raise error(line, f"this row repeats {header}, as when files are joined. Remove it.")
        # Under a title, a table with another separator would pass for one column of text.
        may_hide_some = is_first and len(names) == 1 and not self._reading.rule.delimiter
        if may_hide_some and set(_DELIMITERS[:-1]) & set(chain(*names, *cells)):
            cause = f"{header} has one column, but this row seems to have more."
            raise error(line, f"{cause}{hint} If not, set `delimiter` there.")


def _cell_pattern(delimiter: str) -> re.Pattern[str]:
    """A quote that does not open a cell is text, as in 5" nail."""
    separator = re.escape(delimiter)
    quoted = f' *"(?P<quoted>{_IN_QUOTES})(?P<closed>" *)?'
    return re.compile(rf"(?:{quoted}|(?P<bare>[^{separator}\n]*))(?P<end>{separator}|\n|\Z)?")


def _delimiter(reading: Reading, header: str) -> str:
    if reading.rule.delimiter:
        return reading.rule.delimiter.replace("tab", "\t")
    if reading.path.lower().endswith(".tsv"):
        return "\t"
    outside_quotes = "".join(header.split('"')[::2])
    likeliest = max(_DELIMITERS, key=outside_quotes.count)
    return likeliest if likeliest in outside_quotes else ","
