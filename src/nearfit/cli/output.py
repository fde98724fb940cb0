"""Writes the command's files, each whole or not at all."""

import contextlib
import shutil
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from nearfit.cli.tables import connect
from nearfit.local.engines.sums import Flag

STANDARD_OUTPUT = Path("-")
FLAG_NAMES = [str(Flag(bits).name).lower() if bits else None for bits in range(2 ** len(Flag))]


def check_targets(targets: list[Path], inputs: list[Path]) -> None:
    """Refuse, before any work, to write where it would fail or destroy something."""
    files = [target for target in targets if target != STANDARD_OUTPUT]
    if len({target.resolve() for target in files}) < len(files):
        raise ValueError("--out and --plot name the same file")
    for target in files:
        if target.exists() and any(source.exists() and target.samefile(source) for source in inputs):
            raise ValueError(f"{target} is an input file, and will not be written over")
        if target.is_dir() or not target.parent.is_dir():
            raise ValueError(
                f"cannot write {target}: {'it is a folder' if target.is_dir() else 'its folder does not exist'}"
            )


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


def as_text(name: str) -> str:
    """A spreadsheet would run a cell that starts like a formula."""
    return f"'{name}" if name.lstrip().startswith(("=", "+", "-", "@")) else name


def write_table(target: Path, columns: dict[str, np.ndarray]) -> None:
    """CSV, or Parquet if the name ends so. The last column holds the flags."""
    parquet = target.suffix.lower() in (".parquet", ".pq")
    arrays, expressions = {}, []
    for j, (name, values) in enumerate(columns.items()):
        arrays[f"c{j}"], expression = np.ma.getdata(values), f"c{j}"
        if values.dtype.kind == "M":
            whole_days = np.all((values == values.astype("M8[D]")) | np.isnat(np.ma.getdata(values)))
            arrays[f"c{j}"], expression = (
                arrays[f"c{j}"].astype("M8[us]"),
                f"c{j}::DATE" if whole_days else expression,
            )
        elif values.dtype.kind == "f":
            expression = f"if(isnan(c{j}), NULL, c{j})"
        elif j == len(columns) - 1:
            expression = f"{FLAG_NAMES[1:]}[nullif(c{j}, 0)]"
        if np.ma.is_masked(values):
            arrays[f"m{j}"], expression = np.ma.getmaskarray(values), f"if(m{j}, NULL, {expression})"
        quoted = (name if parquet else as_text(name)).replace('"', '""')
        expressions.append(f'{expression} AS "{quoted}"')
    with replacing(target) as draft, connect() as connection:
        connection.register("result", arrays)
        table = connection.table("result").project(", ".join(expressions))
        if parquet:
            table.write_parquet(str(draft))
        else:
            table.write_csv(str(draft), sep="\t" if target.suffix.lower() == ".tsv" else ",")
