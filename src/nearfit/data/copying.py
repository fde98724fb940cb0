"""From columns to checked float64 arrays that are private to a fit."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, Literal

import numpy as np

from nearfit.data.arrays import Floats, Indices, Mask
from nearfit.data.axis import Axis
from nearfit.data.columns import Column, read_column
from nearfit.data.words import count

Missing = Literal["raise", "drop"]
Limits = tuple[tuple[float, float], ...]  # the least and greatest of each predictor
Each = Callable[..., Iterable[Any]]
Copier = Callable[[Floats, Floats, int], tuple[Floats, Floats]]
_PIECE = 1 << 17  # values
_LINE, _FEW = 64, 4  # rows; predictors
MOST_ROWS = 2**31 - 1
LARGEST, NARROWEST = 1e220, 1e-300


def is_by_rows(x: Floats) -> bool:
    return len(x) > 1 and x.strides[0] < x.strides[1]


def take_rows(x: Floats, rows: Indices) -> Floats:
    """Keeps the layout in memory."""
    return x.T.take(rows, axis=0).T if is_by_rows(x) else x.take(rows, axis=1)


def limits_of(x: Floats) -> Limits:
    """NaN for a predictor that holds one."""
    if len(x) == 1 or (len(x) <= _FEW and not is_by_rows(x)):
        return tuple(map(_extremes, x))
    if is_by_rows(x) and len(x) < _LINE < x.shape[1]:  # NumPy is slow along short rows, so many go in one line
        whole = x.shape[1] // _LINE * _LINE
        lines = x.T[:whole].reshape(-1, _LINE * len(x))
        x = np.hstack([*(each.reshape(_LINE, -1).T for each in (lines.min(axis=0), lines.max(axis=0))), x[:, whole:]])
        x = np.ascontiguousarray(x)
    return _paired(x.min(axis=1, initial=np.inf), x.max(axis=1, initial=-np.inf))


def _extremes(values: Floats) -> tuple[float, float]:
    """`argmin` starts sooner than `min`, and finds a NaN as well."""
    return (values.item(values.argmin()), values.item(values.argmax())) if values.size else (np.inf, -np.inf)


def _paired(low: Floats, high: Floats) -> Limits:
    return tuple(zip(low.tolist(), high.tolist(), strict=True))


def copied(
    source: Any, axes: Sequence[Axis], columns: list[Column], by_rows: bool, each: Each, copier: Copier | None
) -> tuple[Floats, Limits]:
    """Coordinates [predictor, row], converted and checked in pieces that fit the cache."""
    size = columns[0].values.size
    x = np.empty((len(axes), size), order="F" if by_rows else "C")
    if len(axes) == 1 and size <= _PIECE:
        return x, (_extremes(axes[0].coordinates(columns[0], x[0])),)
    as_it_is = type(source) is np.ndarray and source.shape == x.T.shape and source.dtype.kind in "biuf"
    as_it_is = as_it_is and all(axis.kind == "numbers" and not axis.origin for axis in axes)
    step = max(_PIECE // len(axes) // 64, 4) * 64 if as_it_is else _PIECE // (8 if by_rows else 1)

    def convert(start: int) -> Limits:
        rows = slice(start, start + step)
        if (
            copier
            and as_it_is
            and len(axes) > 1
            and rows.stop <= size
            and source.flags.c_contiguous
            and source.dtype == x.dtype
        ):
            return _paired(*copier(source[rows], x, start))
        if as_it_is:
            x[:, rows] = source[rows].T
        else:
            for values, axis, column in zip(x, axes, columns, strict=True):
                axis.coordinates(column.part(rows), values[rows])
        return limits_of(x[:, rows])

    pieces = list(each(convert, range(0, max(size, 1), step)))
    if len(pieces) == 1:
        return x, pieces[0]
    low, high = np.array(pieces).T
    return x, _paired(low.min(axis=1), high.max(axis=1))


def _numbers(column: Column) -> Floats:
    if column.values.dtype.kind in "Mm":
        raise ValueError(f"{column.name} must hold numbers, not dates or durations")
    return Axis(column.name).coordinates(column)


def with_limits(column: Column) -> tuple[str, Floats, tuple[float, float]]:
    values = _numbers(column)
    return column.name, values, _extremes(values)


def read_numbers(source: Any, name: str) -> Floats:
    return _numbers(read_column(source, name))


def incomplete_rows(
    columns: Iterable[tuple[str, Floats, tuple[float, float]]], missing: Missing, prefix: str = ""
) -> Mask | None:
    """The rows that lack a value, if any do."""
    incomplete = None
    for name, values, (low, high) in columns:
        if low >= -LARGEST and high <= LARGEST:
            continue
        finite = np.isfinite(values)
        if np.abs(values[finite]).max(initial=0) > LARGEST:
            raise ValueError(f"{prefix}{name} holds values beyond ±{LARGEST:g}, too large to sum; rescale it")
        if missing == "raise":
            rows = np.flatnonzero(~finite)
            raise ValueError(
                f"{prefix}{name} has {count(rows.size, 'missing or infinite value')}, the first at row "
                f'{rows[0]}; fit with missing="drop" to leave out such rows'
            )
        incomplete = ~finite if incomplete is None else incomplete | ~finite
    return incomplete


def check_sizes(columns: list[Column], least: int = 1) -> int:
    size = columns[0].values.size
    for column in columns:
        if column.values.size != size:
            raise ValueError(f"{columns[0].name} has {count(size, 'row')} but {column.name} has {column.values.size:,}")
    if not least <= size <= MOST_ROWS:
        raise ValueError(f"at most {MOST_ROWS:,} rows can be fitted" if size else "there are no observations")
    return size
