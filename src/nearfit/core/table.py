"""Small tables of results."""

import html
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np


def _text(cell: Any) -> str:
    return ("" if np.isnan(cell) else f"{cell:.5g}") if isinstance(cell, float) else str(cell)


class Table(Mapping[str, np.ndarray]):
    """Columns by key or attribute. It prints as a table, and `dict(table)` makes a data frame in any library."""

    def __init__(self, title: str, **columns: Any) -> None:
        self.title, self._columns = title, {name: np.array(values) for name, values in columns.items()}

    def __getitem__(self, name: str) -> np.ndarray:
        return self._columns[name]

    def __getattr__(self, name: str) -> np.ndarray:
        if name not in vars(self).get("_columns", ()):
            raise AttributeError(f"the table has no column {name!r}")
        return self._columns[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._columns)

    def __len__(self) -> int:
        return len(self._columns)

    def _cells(self) -> list[list[str]]:
        return [[name, *map(_text, values.tolist())] for name, values in self.items()]

    def __repr__(self) -> str:
        aligned = [
            [(cell.ljust if values.dtype.kind in "UO" else cell.rjust)(max(map(len, cells))) for cell in cells]
            for cells, values in zip(self._cells(), self.values(), strict=True)
        ]
        return "\n".join([self.title, *("  " + "  ".join(row).rstrip() for row in zip(*aligned, strict=True))])

    def _repr_html_(self) -> str:
        rows = (
            "".join(f"<{tag}>{html.escape(cell)}</{tag}>" for cell in row for tag in ["td" if number else "th"])
            for number, row in enumerate(zip(*self._cells(), strict=True))
        )
        return f"<table><caption>{html.escape(self.title)}</caption><tr>{'</tr><tr>'.join(rows)}</tr></table>"
