"""Warnings that name the caller's line, or that a thread collects."""

import contextlib
import inspect
import warnings
from collections.abc import Iterator
from contextvars import ContextVar
from types import FrameType


class NearfitWarning(UserWarning):
    """The result stands, but deserves a look."""


_collected: ContextVar[list[str] | None] = ContextVar("collected", default=None)


@contextlib.contextmanager
def collected_warnings() -> Iterator[list[str]]:
    """Keeps this thread's warnings in a list instead. Python's own filters would affect other threads too."""
    messages: list[str] = []
    token = _collected.set(messages)
    try:
        yield messages
    finally:
        _collected.reset(token)


def calling_frame() -> tuple[FrameType | None, int]:
    """That of the code that called nearfit, and how far it is above the caller."""
    frame, level = inspect.currentframe(), 0
    while frame and frame.f_globals.get("__name__", "").startswith("nearfit."):
        frame, level = frame.f_back, level + 1
    return frame, level


def warn(message: str) -> None:
    """Warn at the line that called nearfit."""
    if (messages := _collected.get()) is None:
        warnings.warn(message, NearfitWarning, stacklevel=calling_frame()[1])
    else:
        messages.append(message)
