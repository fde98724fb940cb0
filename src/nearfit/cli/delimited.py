"""CSV and its relatives.

DuckDB scans a regular file in place, on all cores, and fails on anything else: its lenient modes lose cells and rows
without a word. Python's `csv` then puts the rows in order for it.
"""

import contextlib
import csv
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import IO

from nearfit.cli.database import literal
from nearfit.cli.headers import HEADER_WITHIN, Header, find_header, position
from nearfit.cli.source import LONGEST_LINE, Source, scan_rows, scan_text, text_fields

_SEPARATORS = "\t,;|"  # a single column gets the first, which leaves decimal commas whole
_LATE_QUOTE = '  %"%'  # DuckDB overlooks a quote that follows several spaces
_WIDEST_SCAN = 1000  # columns; DuckDB is slow to plan a query on more


def _lines(text: IO[str]) -> Iterator[str]:
    while line := text.readline(LONGEST_LINE):
        if len(line) == LONGEST_LINE:
            raise ValueError(f"a line is over {LONGEST_LINE:,} characters long; is this a table?")
        yield line


def _possible_headers(lines: list[str]) -> Iterator[Header]:
    for separator in _SEPARATORS:
        reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
        with contextlib.suppress(csv.Error):
            for cells in reader:
                yield Header([cell.strip() for cell in cells], reader.line_num, separator)


class Delimited:
    """A UTF-8 file, and where the wanted columns lie in it."""

    def __init__(self, path: Path, names: Sequence[str]) -> None:
        csv.field_size_limit(LONGEST_LINE)
        with path.open(encoding="utf-8-sig") as text:
            head = list(itertools.islice(_lines(text), HEADER_WITHIN))
            mixed_line_ends = isinstance(text.newlines, tuple)
        self._path, self._header = path, find_header(_possible_headers(head), names)
        self._separator, self._width = self._header.origin, len(self._header.cells)
        self._positions = [position(name, self._header.cells) for name in names]
        self._fields = text_fields([self._header.cells[place] for place in self._positions])
        # DuckDB skips the data too if the lines above them have stray quotes or another line end.
        cell = f'("[^"]*")+|[^"{self._separator}]*'
        row = re.compile(f"({cell})([{self._separator}]({cell}))*")
        skippable = not mixed_line_ends and all(row.fullmatch(line.rstrip("\n")) for line in head[: self._header.end])
        self.looks_regular = skippable and self._width <= _WIDEST_SCAN

    def in_place(self) -> Source:
        """Its query fails at an irregular row."""
        cells = [f"f{place}" for place in range(self._width)]
        scan = scan_text(self._path, cells, self._separator, f"skip = {self._header.end}")
        wanted = [cells[place] for place in self._positions]
        filled = f"""CASE
            WHEN {" AND ".join(f"{cell} >= '!'" for cell in wanted)} THEN true
            WHEN {" OR ".join(f"{cell} LIKE {literal(_LATE_QUOTE)}" for cell in wanted)} THEN error('a late quote')
            ELSE trim(concat({", ".join(cells)}), ' \t') <> '' END"""
        named = ", ".join(f"{cell} AS c{j}" for j, cell in enumerate(wanted))
        return Source(f"SELECT {named} FROM {scan} WHERE {filled}", self._fields, self._separator)

    def repaired(self, folder: Path) -> Source:
        """Allows for short rows, mixed line ends and spaces around quotes."""
        with self._path.open(encoding="utf-8-sig") as text:
            rows = self._rows(itertools.islice(_lines(text), self._header.end, None))
            query = scan_rows(rows, [field.text for field in self._fields], folder)
        return Source(query, self._fields, self._separator)

    def _rows(self, lines: Iterable[str]) -> Iterator[list[str]]:
        padded = re.compile(f'" +(?=[{self._separator}]|$)')
        closed = (padded.sub('"', line) if '" ' in line else line for line in lines)
        row = 0
        try:
            for cells in csv.reader(closed, delimiter=self._separator, skipinitialspace=True, strict=True):
                if not "".join(cells).strip(" \t"):
                    continue
                row += 1
                if len(cells) != self._width:
                    if extra := [cell for cell in cells[self._width :] if cell.strip()]:
                        raise ValueError(f"row {row:,} has more cells than the header, such as {extra[0][:60]!r}")
                    cells += [""] * (self._width - len(cells))
                yield [cells[place] for place in self._positions]
        except csv.Error:
            raise ValueError(f"row {row + 1:,} has a quote that is not closed at the end of its cell") from None
