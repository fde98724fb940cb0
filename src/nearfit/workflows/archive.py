"""A zip file of one JSON document and the arrays that it refers to. Reading one runs no code."""

import datetime as dt
import json
import math
import re
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

DOCUMENT = "model.json"
_MOST_SWELLING = 50  # of the unpacked content over the file; files are written without compression
_MOST_DOCUMENT = 1 << 30  # bytes
_MOST_NESTING = 32  # of the document's lists and objects; a model has about ten
_MOST_EMPTY_LINES = 100_000  # in an array without values, whose shape no bytes vouch for
_KINDS = "<f8", "<i8"
_ARRAY_HEADER = re.compile(
    rb"\x93NUMPY\x01\x00..\{'descr': '(<[fi]8)', 'fortran_order': (False|True), 'shape': \(([\d, ]{0,80})\), \} *\n",
    re.DOTALL,
)
_STRING = re.compile(rb'"(?:[^"\\]++|\\.)*+"?', re.DOTALL)
_STEPS = np.array([(byte in b"[{") - (byte in b"]}") for byte in range(256)], np.int8)


def write_archive(path: Path, content: Any) -> None:
    with zipfile.ZipFile(path, "w") as archive:

        def plain(value: Any) -> Any:
            """JSON lacks arrays, dates, infinities and keys other than strings. Each becomes an object with a $ key."""
            if isinstance(value, np.ndarray) and value.dtype.kind in "fi":
                name, kind = f"{len(archive.filelist)}.npy", _KINDS[value.dtype.kind == "i"]
                with archive.open(zipfile.ZipInfo(name), "w", force_zip64=True) as entry:
                    np.lib.format.write_array(entry, np.ascontiguousarray(value, kind), (1, 0))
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

        if len(document := json.dumps(plain(content), allow_nan=False)) > _MOST_DOCUMENT:
            raise ValueError("these fits need a document of over 1 GiB; save fewer groups in one file")
        archive.writestr(zipfile.ZipInfo(DOCUMENT), document)


def _array(packed: bytes) -> np.ndarray:
    """The header's shape is checked against the bytes before anything is allocated."""
    if not (header := _ARRAY_HEADER.match(packed)):
        raise ValueError("an array is not one of float64 or int64")
    kind, shape = np.dtype(header[1].decode()), [int(length) for length in re.findall(rb"\d+", header[3])]
    values = np.frombuffer(packed, kind, offset=header.end())
    if math.prod(filter(None, shape)) > (values.size or _MOST_EMPTY_LINES):
        raise ValueError("an array has the wrong shape")
    values = values.reshape(shape, order="F" if header[2] == b"True" else "C")
    return np.array(values, kind.newbyteorder("="), order="C")


def _shallow(document: bytes) -> str:
    """Whatever reads a deep document would overflow its stack."""
    steps = _STEPS[np.frombuffer(_STRING.sub(b"", document), np.uint8)]
    if np.cumsum(steps[steps != 0], dtype=np.int32).max(initial=0) > _MOST_NESTING:
        raise ValueError(f"it nests over {_MOST_NESTING} levels deep")
    return document.decode()


def read_archive(path: Path) -> Any:
    with zipfile.ZipFile(path) as archive:
        unread = {entry.filename: entry for entry in archive.infolist()}
        if (
            sum(entry.file_size for entry in unread.values()) > _MOST_SWELLING * path.stat().st_size
            or unread[DOCUMENT].file_size > _MOST_DOCUMENT
        ):
            raise ValueError("it unpacks to far more than any model")
        # The other methods unpack an entry whole, whatever size it declares.
        if any(entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) for entry in unread.values()):
            raise ValueError("it is compressed by a method other than deflate")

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

        return json.loads(_shallow(content(DOCUMENT)), object_hook=rich)
