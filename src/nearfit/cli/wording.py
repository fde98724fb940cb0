"""The library's messages, in the command's terms."""

import re
import sys

_OPTIONS = {
    "with by=": "with --by",
    "without by=": "without --by",
    "and by= fits": "and --by fits",
    "with .compute()": "with --no-stream",
    "with robust=3": "with --robust 3",
    "firth=True": "--firth yes",
    "standardize=True": "--standardize",
    "rate=None": "no --rate",
}


def in_options(message: str) -> str:
    """Remedies name arguments, which here are options."""
    for argument, option in _OPTIONS.items():
        message = message.replace(argument, option)
    return re.sub(r'\b(collinear|solver|method|family|surface|statistics)="(\w+)"', r"--\1 \2", message)


def note(message: str) -> None:
    print(f"nearfit: {in_options(message)}", file=sys.stderr)
