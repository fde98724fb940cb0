"""A zip file of one JSON document and the arrays that it refers to. Reading one runs no code."""

import datetime as dt
import io
import json
import math
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

DOCUMENT = "model.json"
_MOST_SWELLING = 50  # of the unpacked content over the file; files are written without compression
_MOST_DOCUMENT = 1 << 30  # bytes
_KINDS = "<f8", "<i8"


def write_archive(path: Path, content: Any) -> None:
    with zipfile.ZipFile(path, "w") as archive:

        def plain(value: Any) -> Any:
            """JSON lacks arrays, dates, infinities and keys other than strings. Each becomes an object with a $ key."""
            if isinstance(value, np.ndarray) and value.dtype.kind in "fi":
                with archive.open(
                    zipfile.ZipInfo(name := f"{len(archive.filelist)}.npy"), "w", force_zip64=True
                ) as entry:
                    np.lib.format.write_array(
                        entry, np.ascontiguousarray(value, _KINDS[value.dtype.kind == "i"]), (1, 0)
                    )
                return {"$array": name}
            if isinstance(value, np.ndarray | np.generic):
                return plain(value.tolist())
            if isinstance(value, Mapping):
                if all(isinstance(key, str) and not key.startswith("$") for key in value):
                    return {key: plain(each) for key, each in value.items()}
                return {"$pairs": plain(list(value.items()))}
            if isinstance(value, list | tuple):
                return [plain(each) for each in value]
            if isinstance(value, float) and not math.isfinite(value):
                return {"$float": str(value)}
            if isinstance(value, dt.datetime):
                return {"$datetime": value.isoformat()}
            if isinstance(value, dt.timedelta):
                return {"$microseconds": value // dt.timedelta(microseconds=1)}
            if value is None or isinstance(value, str | int | float):
                return value
            raise ValueError(f"a model file cannot hold {value!r}; use text, numbers or dates as labels")

        archive.writestr(zipfile.ZipInfo(DOCUMENT), json.dumps(plain(content), allow_nan=False))


def _array(packed: bytes) -> np.ndarray:
    """The header's shape is checked against the bytes before anything is allocated."""
    stream = io.BytesIO(packed)
    np.lib.format.read_magic(stream)
    shape, by_columns, kind = np.lib.format.read_array_header_1_0(stream)
    if kind.str not in _KINDS:
        raise ValueError(f"an array holds {kind}")
    values = np.frombuffer(packed, kind, offset=stream.tell()).reshape(shape, order="F" if by_columns else "C")
    return np.array(values, kind.newbyteorder("="), order="C")


def read_archive(path: Path) -> Any:
    with zipfile.ZipFile(path) as archive:
        unread = {entry.filename: entry for entry in archive.infolist()}
        if (
            sum(entry.file_size for entry in unread.values()) > _MOST_SWELLING * path.stat().st_size
            or unread[DOCUMENT].file_size > _MOST_DOCUMENT
        ):
            raise ValueError("it unpacks to far more than any model")

        def content(name: str) -> bytes:
            """Each entry is read once, so the file's size bounds the memory."""
            with archive.open(entry := unread.pop(name)) as stream:
                return stream.read(entry.file_size + 1)

        readers: dict[str, Any] = {
            "$array": lambda name: _array(content(name)),
            "$pairs": dict,
            "$float": float,
            "$datetime": dt.datetime.fromisoformat,
            "$microseconds": lambda number: dt.timedelta(microseconds=number),
        }

        def rich(members: dict[str, Any]) -> Any:
            key = next(iter(members), None)
            return readers[key](members[key]) if key in readers else members

        return json.loads(content(DOCUMENT), object_hook=rich)
