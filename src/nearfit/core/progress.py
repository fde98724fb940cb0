"""A progress bar for work that must be quadratic."""

import contextlib
import sys
from collections.abc import Callable, Iterator


@contextlib.contextmanager
def progress(description: str, steps: int, long: bool) -> Iterator[Callable[..., None]]:
    """Yields the function to call after each step. Shows only for `long` work, on a terminal or in a notebook."""
    if not long or not (sys.stderr.isatty() or "ipykernel" in sys.modules):
        yield lambda steps=1: None
        return
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task(description, total=steps)
        yield lambda steps=1: bar.advance(task, steps)
