"""Writes a file whole or not at all."""

import contextlib
import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

STANDARD_OUTPUT = Path("-")


@contextlib.contextmanager
def replacing(target: Path) -> Iterator[Path]:
    """A path of the same name to write to, whose content goes to the target once the block ends without an error.

    In nested blocks, no target changes until all have been written. An `OSError` names the target, not the draft.
    """
    stream = target == STANDARD_OUTPUT or (target.exists() and not target.is_file())
    with _blaming(target):
        scratch = tempfile.TemporaryDirectory(prefix=".nearfit", dir=None if stream else target.resolve().parent)
    with scratch as folder, _blaming(target, folder):
        draft = Path(folder, target.name)
        yield draft
        if stream:
            _pour(draft, target)
            return
        with draft.open("rb+") as written:
            os.fsync(written.fileno())  # some disks report only now that they are full
        if target.exists():
            shutil.copymode(target, draft)
        draft.replace(target.resolve())


@contextlib.contextmanager
def _blaming(target: Path, folder: str = "") -> Iterator[None]:
    """Name the target in an error about a file in the folder, or about no file."""
    try:
        yield
    except OSError as problem:
        if not problem.errno or not str(problem.filename or folder).startswith(folder):
            raise
        name = "standard output" if target == STANDARD_OUTPUT else str(target)
        raise OSError(problem.errno, problem.strerror, name) from None


def _pour(draft: Path, target: Path) -> None:
    standard = target == STANDARD_OUTPUT
    with (
        draft.open("rb") as source,
        open(sys.stdout.fileno() if standard else target, "wb", closefd=not standard) as sink,
    ):
        shutil.copyfileobj(source, sink)
