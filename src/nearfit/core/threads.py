"""Runs serial kernels on all cores.

Numba's own threading layers break under `fork` or under callers' threads, and their sums depend on the number
of threads. Here the work is cut into tasks that depend on the data alone, and results come back in order.
"""

import functools
import os
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

Task = TypeVar("Task")
Result = TypeVar("Result")


def thread_count() -> int:
    """`NEARFIT_THREADS`, or else every core that this process may use."""
    if setting := os.environ.get("NEARFIT_THREADS"):
        if not setting.isdecimal() or int(setting) < 1:
            raise ValueError(f"NEARFIT_THREADS must be a whole number of at least 1, not {setting!r}")
        return int(setting)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@functools.cache
def _pool(workers: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(workers, thread_name_prefix="nearfit")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)  # a child inherits the pool but not its threads


def in_parallel(work: Callable[[Task], Result], tasks: Sequence[Task]) -> list[Result]:
    """`[work(task) for task in tasks]`. The caller works too, so Ctrl-C is heard between tasks."""
    helpers = thread_count() - 1 if len(tasks) > 1 else 0
    if not helpers:
        return [work(task) for task in tasks]
    waiting = deque(enumerate(tasks))
    results: dict[int, Result] = {}

    def take_tasks() -> None:
        try:
            while True:
                try:
                    position, task = waiting.popleft()
                except IndexError:
                    return
                results[position] = work(task)
        finally:
            waiting.clear()  # after an error or an interrupt, the others stop too

    futures = [_pool(helpers).submit(take_tasks) for _ in range(min(helpers, len(tasks) - 1))]
    take_tasks()
    started = [future for future in futures if not future.cancel()]  # a busy pool must not hold this call up
    for future in started:
        future.result()
    return [results[position] for position in range(len(tasks))]


def blocks(count: int, size: int) -> list[slice]:
    """Consecutive slices of at most `size` items that cover `count`."""
    return [slice(start, min(start + size, count)) for start in range(0, count, size)]
