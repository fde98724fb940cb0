"""Columns by name, from pandas, Polars, Arrow or a dictionary."""

import difflib
from collections.abc import Mapping, Sequence
from typing import Any

from nearfit.data.columns import Column, Text, read_column


def named_columns(source: Any) -> Mapping[str, Any] | None:
    """Each column as its library holds it, or None if this is no table with names."""
    if isinstance(source, list) and source and isinstance(source[0], Column):
        return {column.name: column for column in source}
    if isinstance(source, Mapping):
        return source
    if type(source).__module__.partition(".")[0] in ("pandas", "polars", "pyarrow"):
        import narwhals.stable.v2 as nw

        frame = nw.from_native(source, pass_through=True)
        if isinstance(frame, nw.LazyFrame):
            frame = frame.collect()
        if isinstance(frame, nw.DataFrame) and all(isinstance(name, str) for name in frame.columns):
            return _Frame(frame)
    return None


class _Frame(Mapping[str, Any]):
    def __init__(self, frame: Any) -> None:
        self._frame, self._names = frame, dict.fromkeys(frame.columns)

    def __getitem__(self, name: str) -> Any:
        return self._frame.get_column(name).to_native()

    def __contains__(self, name: object) -> bool:
        return name in self._names

    def __iter__(self) -> Any:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)


def pick(table: Mapping[str, Any], names: Sequence[str], text: Text, what: str = "the data") -> list[Column]:
    for name in names:
        if name not in table:
            nearest = difflib.get_close_matches(name, [*map(str, table)], 6, 0)
            raise ValueError(f"{what} have no column {name!r}; the nearest names are {', '.join(map(repr, nearest))}")
    return [read_column(table[name], name, text)._replace(name=name) for name in names]
