"""Writes a file whole or not at all."""

import contextlib
import shutil
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

STANDARD_OUTPUT = Path("-")


@contextlib.contextmanager
def replacing(target: Path) -> Iterator[Path]:
    """A path to write to, whose content goes to the target once it is complete."""
    stream = target == STANDARD_OUTPUT or (target.exists() and not target.is_file())
    with tempfile.TemporaryDirectory(prefix=".nearfit", dir=None if stream else target.resolve().parent) as folder:
        draft = Path(folder, "draft")
        yield draft
        if not stream:
            if target.exists():
                shutil.copymode(target, draft)
            draft.replace(target.resolve())
            return
        with (
            draft.open("rb") as source,
            open(
                sys.stdout.fileno() if target == STANDARD_OUTPUT else target, "wb", closefd=target != STANDARD_OUTPUT
            ) as sink,
        ):
            shutil.copyfileobj(source, sink)
