"""Finds the header among a file's first rows, and the wanted names in the header."""

import difflib
import unicodedata
from collections.abc import Iterable, Sequence
from typing import NamedTuple

HEADER_WITHIN = 100  # rows


class Header(NamedTuple):
    cells: list[str]
    end: int  # how many lines lie above the data
    origin: str  # the separator or the sheet that gave these cells


def _plain(name: str) -> str:
    letters = unicodedata.normalize("NFKD", name.casefold().replace("_", " "))
    return " ".join("".join(letter for letter in letters if not unicodedata.combining(letter)).split())


def position(name: str, header: Sequence[str], noun: str = "column") -> int:
    """Of that name, or else of that name in another case, spacing or accent."""
    found = [j for j, cell in enumerate(header) if cell == name]
    found = found or [j for j, cell in enumerate(header) if _plain(cell) == _plain(name)]
    if len(found) > 1:
        raise ValueError(f"{len(found)} {noun}s are named {name!r}; rename all but one")
    if not found:
        nearest = difflib.get_close_matches(name, [cell[:60] for cell in header if cell], 12, 0)
        raise ValueError(f"there is no {noun} {name!r}; the nearest names are {', '.join(map(repr, nearest))}")
    return found[0]


def names_held(row: Header, names: Sequence[str]) -> int:
    held = set(map(_plain, row.cells))
    return sum(_plain(name) in held for name in names)


def find_header(rows: Iterable[Header], names: Sequence[str]) -> Header:
    """The first row that holds most of the names. A title may hold one too, but it has a single cell."""

    def rank(row: Header) -> tuple[int, ...]:
        filled = sum(map(bool, row.cells))
        return names_held(row, names), filled > 1, -row.end, len(row.cells)

    header = max((row for row in rows if any(row.cells)), key=rank, default=None)
    if header is None:
        raise ValueError("the file is empty")
    return header
