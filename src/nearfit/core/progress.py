"""A progress bar, which appears once work has lasted two seconds, on a terminal or in a notebook only."""

import contextlib
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

Item = TypeVar("Item")

DELAY = 2.0  # seconds


@contextlib.contextmanager
def progress(description: str, steps: int, may_be_long: bool = True) -> Iterator[Callable[..., object]]:
    """Yields the function to call after each step, or with the number of steps. Any thread may call it."""
    if not may_be_long or not ((sys.stderr and sys.stderr.isatty()) or "ipykernel" in sys.modules):
        yield lambda steps=1: None
        return
    from tqdm import tqdm

    layout = "{desc} {bar} {percentage:3.0f}%, {remaining} left"
    with tqdm(desc=description, total=steps, delay=DELAY, leave=False, miniters=1, bar_format=layout) as bar:
        yield bar.update


def stepping(description: str, items: Sequence[Item], may_be_long: bool = True) -> Iterator[Item]:
    """The items, with a step after each."""
    with progress(description, len(items), may_be_long) as advance:
        for item in items:
            yield item
            advance()
