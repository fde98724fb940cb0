"""The options that are not a model's own, and the checks that come before any work."""

import contextlib
import os
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from nearfit.core.files import STANDARD_OUTPUT
from nearfit.data.options import positive_number
from nearfit.report.words import Band

_PICTURES = "png", "svg", "pdf", "jpg", "jpeg", "webp"
_NOT_WRITTEN = ".xlsx", ".xls", ".ods", ".json", ".feather", ".arrow", ".gz", ".zip"


def _identity(path: Path) -> tuple[int, int] | None:
    """The same for every name of a file. `-` is the file behind standard input, if there is one."""
    with contextlib.suppress(OSError):
        status = os.fstat(sys.stdin.fileno()) if str(path) == "-" else path.stat()
        return status.st_dev, status.st_ino
    return None


def check_targets(targets: Mapping[str, Path], inputs: Sequence[Path]) -> None:
    """Refuse, before any work, to write where it would fail or destroy something. The keys are the options' names."""
    options: dict[Path, str] = {}
    for option, target in targets.items():
        if (other := options.setdefault(target.resolve(), option)) != option:
            raise ValueError(f"{other} and {option} name the same file")
        if target == STANDARD_OUTPUT:
            continue
        if target.is_file() and _identity(target) in map(_identity, inputs):
            raise ValueError(f"{option} {target} is an input file, and will not be written over")
        if any(path.is_dir() and target.resolve().is_relative_to(path.resolve()) for path in inputs):
            raise ValueError(f"{option} {target} is in the input folder, where it would be read as data")
        if target.is_dir():
            raise ValueError(f"cannot write {option} {target}: it is a folder")
        if not target.parent.is_dir():
            raise ValueError(f"cannot write {option} {target}: its folder does not exist")
        if not os.access(target if target.exists() else target.parent, os.W_OK):
            raise ValueError(f"cannot write {option} {target}: it is read-only")


@dataclass(frozen=True)
class Options:
    """Each command has some of them."""

    file: Path
    model: Path | None = None
    x: Sequence[str] | None = None
    y: str | None = None
    formula: str | None = None
    weights: str | None = None
    by: Sequence[str] | None = None
    grid: int | None = None
    at: Path | None = None
    out: Path | None = None
    plot: Path | None = None
    report: Path | None = None
    save: Path | None = None
    as_json: bool = False
    level: float = 0.95
    band: str = "confidence"
    method: str | None = None
    decimal: str | None = None
    dates: str = "auto"
    empty: Sequence[str] | None = None
    encoding: str = "utf-8"
    sheet: str | None = None
    stream: bool | None = None
    scheduler: str | None = None

    @property
    def targets(self) -> dict[str, Path]:
        return {f"--{name}": path for name in ("out", "plot", "report", "save") if (path := getattr(self, name))}

    @property
    def interval(self) -> Band:
        """The band around the curve. The method "profile" is for coefficients only."""
        return Band(self.level, self.band, None if self.method == "profile" else self.method)

    def check(self) -> None:
        if self.grid and self.at:
            raise ValueError("pass --grid or --at, not both")
        if self.as_json and self.out == STANDARD_OUTPUT:
            raise ValueError("--json and --out - would both write to standard output; give --out a file")
        if self.plot and self.plot.suffix.lower()[1:] not in _PICTURES:
            raise ValueError(f"--plot must end in .{', .'.join(_PICTURES)}, not be {self.plot}")
        if self.out and self.out.suffix.lower() in _NOT_WRITTEN:
            raise ValueError(f"--out writes CSV, TSV or Parquet, not {self.out.suffix}")
        if STANDARD_OUTPUT in (self.save, self.report):
            raise ValueError("--save and --report need the name of a file")
        if self.scheduler and self.stream is False:
            raise ValueError("--scheduler streams the file, so it cannot go with --no-stream")
        positive_number(self.level, "--level", below=1)
        check_targets(self.targets, [path for path in (self.file, self.at, self.model) if path])
