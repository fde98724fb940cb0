"""One column from any container: a list, NumPy, pandas, Polars or Arrow."""

import datetime as dt
import itertools
import re
import sys
from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

import numpy as np

ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d")
_WHOLE = int, np.integer, np.bool_
MOST_LABELS = 1_000_000  # in a column of groups or classes
MOST_TERM_LABELS = 100_000  # in one of a formula, of which the rows of any one fit may use far fewer

Text = Literal["never", "unless dates", "always"]  # when strings are labels; otherwise they must be ISO dates


class Column(NamedTuple):
    name: str
    values: np.ndarray  # integers, floats, dates or durations; may be the caller's own array
    absent: np.ndarray | None = None  # entries that are missing though their type cannot say so
    zone: str | None = None  # of dates, which are held in UTC
    labels: np.ndarray | None = None  # of text: its distinct values, which `values` index

    def part(self, rows: slice | np.ndarray) -> "Column":
        absent = None if self.absent is None else self.absent[rows]
        return Column(self.name, self.values[rows], absent, self.zone, self.labels)


def read_columns(source: Any, name: str, text: Text = "never") -> list[Column]:
    """The columns of a vector, matrix, series or frame. `name` serves where they have none of their own."""
    if type(source) is np.ndarray and source.ndim == 1:
        return [_from_array(source, name, text)]
    if isinstance(source, Column):
        return [source]
    if isinstance(source, list) and source and isinstance(source[0], Column):
        return source
    if isinstance(source, Mapping):
        return [read_column(values, str(key), text)._replace(name=str(key)) for key, values in source.items()]
    if type(source).__module__.partition(".")[0] in ("pandas", "polars", "pyarrow"):
        import narwhals.stable.v2 as nw

        if (arrow := sys.modules.get("pyarrow")) and isinstance(source, arrow.Array):  # Narwhals takes only chunks
            source = arrow.chunked_array([source])
        wrapped = nw.from_native(source, eager_only=True, allow_series=True, pass_through=True)
        if isinstance(wrapped, nw.DataFrame):
            names = numbered(name, len(wrapped.columns))
            return [
                _from_series(series, each, text) for series, each in zip(wrapped.iter_columns(), names, strict=True)
            ]
        if isinstance(wrapped, nw.Series):
            return [_from_series(wrapped, name, text)]
        name = source.name if isinstance(getattr(source, "name", None), str) else name  # a pandas index
    try:
        values = np.asanyarray(source)
        if values.dtype.kind == "U" and not isinstance(source, np.ndarray):  # NumPy has spelt out any NaN
            values = np.array(source, object)
    except ValueError:
        raise ValueError(f"{name} must be a column or a table, but its rows differ in length") from None
    if values.ndim > 2:
        raise ValueError(f"{name} must be a column or a table, but it has shape {values.shape}")
    if values.ndim < 2:
        return [_from_array(values.reshape(-1), name, text)]
    return [_from_array(values[:, j], each, text) for j, each in enumerate(numbered(name, values.shape[1]))]


def numbered(name: str, columns: int) -> list[str]:
    return [name] if columns == 1 else [f"{name}[{j}]" for j in range(columns)]


def read_column(source: Any, name: str, text: Text = "never") -> Column:
    columns = read_columns(source, name, text)
    if len(columns) != 1:
        raise ValueError(f"{name} must be one column, but it has {len(columns)}")
    return columns[0]


def _from_series(series: Any, fallback: str, text: Text) -> Column:
    name = series.name if isinstance(series.name, str) and series.name else fallback
    if text != "never" and (order := _declared_order(series)) is not None:
        return _from_text(series.to_list(), name, text, order)
    if tzinfo := getattr(getattr(native := series.to_native(), "dtype", None), "tz", None):  # Narwhals misreads some
        if zone := zone_name(tzinfo):
            return Column(name, native.dt.tz_convert(None).to_numpy(), zone=zone)
        return _from_array(native.to_numpy(object), name, text)
    if zone := getattr(series.dtype, "time_zone", None):
        return Column(name, series.dt.convert_time_zone("UTC").dt.replace_time_zone(None).to_numpy(), zone=zone)
    # Going through floats would round big integers, and turn the labels True and False into 1.0 and 0.0.
    if (series.dtype.is_integer() or series.dtype.is_boolean()) and series.null_count():
        absent, known = series.is_null().to_numpy(), series.drop_nulls().to_numpy()
        return _with_gaps(name, known, absent)
    return _from_array(series.to_numpy(), name, text)


def _with_gaps(name: str, known: np.ndarray, absent: np.ndarray) -> Column:
    values = np.full(absent.size, known[0]) if known.size else np.zeros(absent.size, np.int64)
    values[~absent] = known
    return Column(name, values, absent if absent.any() else None)


def _declared_order(series: Any) -> list[Any] | None:
    """Of the categories, which decides the reference level and the event."""
    native = series.to_native()
    if getattr(getattr(native, "dtype", None), "name", None) == "category":
        return list(native.cat.categories.tolist())
    if type(series.dtype).__name__ == "Categorical" and not series.implementation.is_polars():  # Arrow's dictionaries
        chunks = getattr(arrow := series.to_arrow(), "chunks", [arrow])
        return [*dict.fromkeys(label for chunk in chunks for label in chunk.dictionary.drop_null().to_pylist())]
    return list(series.dtype.categories) if type(series.dtype).__name__ == "Enum" else None


def _from_array(values: np.ndarray, name: str, text: Text) -> Column:
    absent = np.ma.getmaskarray(values) if type(values).__name__ == "MaskedArray" else None
    values = np.asarray(values).reshape(-1)
    if values.dtype.kind in "biufMm":
        return Column(name, values, absent)
    if values.dtype.kind == "c":
        raise ValueError(f"{name} holds complex numbers")
    items = values.tolist()
    if absent is not None:
        items = [None if masked else item for item, masked in zip(items, absent, strict=True)]
    first = next(filter(_is_known, items), None)
    if isinstance(first, str) and (text == "always" or (text != "never" and not ISO_DATE.match(first))):
        return _from_text(items, name, text)
    return _from_objects([item if _is_known(item) else None for item in items], name)


def _is_known(item: Any) -> bool:
    """NaN, NaT and pandas' NA are the things that do not plainly equal themselves."""
    return item is not None and ((same := item == item) is True or same is np.True_)


def too_many_labels(name: str, most: int) -> ValueError:
    return ValueError(f"{name} has over {most:,} different labels, too many for categories; is it an identifier?")


def _from_text(items: list[Any], name: str, text: Text, order: list[Any] | None = None) -> Column:
    distinct, spell = set(items), str if order is None else lambda item: item
    most = MOST_LABELS if text == "always" else MOST_TERM_LABELS
    if len(distinct) > most and any(True for _ in itertools.islice(filter(_is_known, distinct), most, None)):
        raise too_many_labels(name, most)
    labels = sorted({str(item) for item in distinct if _is_known(item)}) if order is None else order
    places = {label: place for place, label in enumerate(labels)}
    codes = {item: places[spell(item)] if _is_known(item) else -1 for item in distinct}
    values = np.fromiter(map(codes.__getitem__, items), np.intp, len(items))
    return Column(name, values.clip(0), values < 0 if -1 in codes.values() else None, labels=np.array(labels, object))


def _from_objects(items: list[Any], name: str) -> Column:
    first = next((item for item in items if item is not None), None)
    if isinstance(first, _WHOLE) and all(item is None or isinstance(item, _WHOLE) for item in items):
        known = np.array([item for item in items if item is not None])
        if known.dtype.kind in "biu":
            return _with_gaps(name, known, np.array([item is None for item in items]))
    if isinstance(first, dt.date | np.datetime64) or (isinstance(first, str) and ISO_DATE.match(first)):
        kind, convert, wanted = "datetime64", _to_date, "a date"
    elif isinstance(first, dt.timedelta | np.timedelta64):
        kind, convert, wanted = "timedelta64", _to_duration, "a duration"
    else:
        kind, convert, wanted = "float64", _to_number, "a number"
    converted = []
    for row, item in enumerate(items):
        try:
            converted.append(item if item is None else convert(item))
        except (TypeError, ValueError, OverflowError):
            raise ValueError(f"{name} holds {item!r} at row {row}, which is not {wanted}") from None
    return Column(name, np.array(converted, kind), zone=_zone_of(items, name) if convert is _to_date else None)


def zone_name(zone: dt.tzinfo, moment: dt.datetime | None = None) -> str | None:
    """As zoneinfo, pytz or dateutil has it, or else the offset that holds always, or at that moment."""
    in_path = getattr(zone, "_filename", "").partition("zoneinfo/")[2]
    if named := getattr(zone, "key", None) or getattr(zone, "zone", None) or in_path:
        return str(named)
    offset = zone.utcoffset(moment)
    return None if offset is None else str(dt.timezone(offset)).removeprefix("UTC") or "UTC"


def _zone_of(dates: list[Any], name: str) -> str | None:
    """The one that they share, or UTC if they have several."""
    first_rows: dict[str | None, int] = {}
    for row, item in enumerate(dates):
        if item is not None:
            moment = dt.datetime.fromisoformat(item) if isinstance(item, str) else item
            zone = getattr(moment, "tzinfo", None)
            first_rows.setdefault(zone and zone_name(zone, moment), row)
    if len(first_rows) > 1 and None in first_rows:
        naive = first_rows.pop(None)
        raise ValueError(
            f"{name} has a time zone at row {min(first_rows.values())} but none at row {naive}; give one to all its "
            "times, or to none"
        )
    return next(iter(first_rows)) if len(first_rows) == 1 else "UTC"


def _to_number(item: Any) -> Any:
    if isinstance(item, str | bytes):
        raise TypeError
    return float(item)


def _to_duration(item: Any) -> Any:
    if not isinstance(item, dt.timedelta | np.timedelta64):
        raise TypeError
    return item.to_numpy() if hasattr(item, "to_numpy") else np.timedelta64(item)


def _to_date(item: Any) -> Any:
    if isinstance(item, str):
        item = dt.datetime.fromisoformat(item)
    if not isinstance(item, dt.date | np.datetime64):
        raise TypeError
    if hasattr(item, "to_numpy"):  # pandas' timestamps have nanoseconds
        return item.to_numpy()
    if isinstance(item, dt.datetime) and item.tzinfo:
        item = item.astimezone(dt.UTC).replace(tzinfo=None)
    return np.datetime64(item)
