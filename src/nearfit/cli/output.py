"""Writes the command's files, each whole or not at all."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from nearfit.cli.tables import connect
from nearfit.core.files import STANDARD_OUTPUT, replacing
from nearfit.data.columns import Column


def check_targets(targets: Mapping[str, Path], inputs: list[Path]) -> None:
    """Refuse, before any work, to write where it would fail or destroy something. The keys are the options' names."""
    options: dict[Path, str] = {}
    for option, target in targets.items():
        if (other := options.setdefault(target.resolve(), option)) != option:
            raise ValueError(f"{other} and {option} name the same file")
        if target == STANDARD_OUTPUT:
            continue
        if target.exists() and any(source.exists() and target.samefile(source) for source in inputs):
            raise ValueError(f"{target} is an input file, and will not be written over")
        if target.is_dir() or not target.parent.is_dir():
            raise ValueError(
                f"cannot write {target}: {'it is a folder' if target.is_dir() else 'its folder does not exist'}"
            )


def as_text(name: str) -> str:
    """A spreadsheet would run a cell that starts like a formula."""
    return f"'{name}" if name.lstrip().startswith(("=", "+", "-", "@")) else name


def write_table(target: Path, columns: list[Column]) -> None:
    """CSV, or Parquet if the name ends so."""
    parquet = target.suffix.lower() in (".parquet", ".pq")
    arrays, expressions = {}, []
    for j, (name, values, absent, _, labels) in enumerate(columns):
        arrays[f"c{j}"], expression = values if labels is None else labels.astype(object)[values], f"c{j}"
        if values.dtype.kind == "M":
            whole_days = np.all((values == values.astype("M8[D]")) | np.isnat(values))
            arrays[f"c{j}"], expression = (
                arrays[f"c{j}"].astype("M8[us]"),
                f"c{j}::DATE" if whole_days else expression,
            )
        elif values.dtype.kind == "f":
            expression = f"if(isnan(c{j}), NULL, c{j})"
        if absent is not None:
            arrays[f"m{j}"], expression = absent, f"if(m{j}, NULL, {expression})"
        quoted = (name if parquet else as_text(name)).replace('"', '""')
        expressions.append(f'{expression} AS "{quoted}"')
    with replacing(target) as draft, connect() as connection:
        connection.register("result", arrays)
        table = connection.table("result").project(", ".join(expressions))
        if parquet:
            table.write_parquet(str(draft))
        else:
            table.write_csv(str(draft), sep="\t" if target.suffix.lower() == ".tsv" else ",")
