"""All that nearfit asks of Dask: to split collections, run a task on each part, and merge or regroup the results."""

import math
import sys
import uuid
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from nearfit.core.progress import progress
from nearfit.core.threads import blocks, on_one_thread
from nearfit.core.warnings import collected_warnings

Delayed = Any
_MERGED_AT_ONCE = 8
_PASS = "a pass over the chunks"


@dataclass(frozen=True)
class Blocks:
    """A table whose partitions are delayed dictionaries of columns."""

    parts: list[Delayed]
    columns: tuple[str, ...]
    sizes: tuple[int, ...]
    pick: Callable[[Any], Any] = lambda table: table  # what of a partition is meant


def is_lazy(value: Any) -> bool:
    if "dask" not in sys.modules:
        return False
    if isinstance(value, Mapping | list | tuple):
        return any(map(is_lazy, value.values() if isinstance(value, Mapping) else value[:1]))
    return isinstance(value, Blocks) or hasattr(type(value), "__dask_graph__")


def is_frame(value: Any) -> bool:
    """Or a series."""
    return is_lazy(value) and hasattr(type(value), "divisions")


def _unique(name: str) -> str:
    return f"{name}-{uuid.uuid4().hex}"


class _Task:
    def __init__(self, work: Callable[..., Any]) -> None:
        self.work, self.name = work, _unique("work")

    def __dask_tokenize__(self) -> str:
        return self.name


def _run(task: _Task, *arguments: Any) -> Any:
    with on_one_thread(), collected_warnings():  # nobody would see a worker's warnings
        return task.work(*arguments)


def tasks(work: Callable[..., Any]) -> Callable[..., Delayed]:
    """Makes delayed calls of `work`, which reaches each worker once, however many they are."""
    from dask import delayed

    shared = delayed(task := _Task(work), name=task.name, traverse=False)
    return lambda *arguments: delayed(_run, name="nearfit")(shared, *arguments)


def parcel(value: Any) -> Delayed:
    """A value for one task, which Dask neither searches for keys nor hashes."""
    return tasks(lambda: value)()


def _together(*pieces: Any) -> tuple[Any, ...]:
    return pieces


def _frame_parts(frames: Sequence[Any]) -> list[Delayed]:
    """They pass through one call, so that what they share is read once."""
    import dask
    import dask.dataframe as dd

    if len({frame.npartitions for frame in frames}) > 1:
        raise ValueError("the Dask frames and series must have the same partitions; take them from one frame")
    joint = dd.map_partitions(_together, *frames, meta=(None, object), enforce_metadata=False, align_dataframes=False)
    with dask.config.set({"optimization.tune.active": False}):  # which would join partitions
        return list(joint.to_delayed())


def _array_parts(values: Sequence[Any]) -> tuple[list[Delayed], tuple[float, ...]]:
    """Chunks of whole rows, cut as those of the first Dask array are."""
    import dask
    import dask.array as da

    sizes, arrays = next(each for each in values if is_lazy(each)).chunks[0], []
    for array in (each if is_lazy(each) else da.from_array(each, name=False) for each in values):
        known = not math.isnan(array.shape[0] + sum(sizes))
        if known and array.shape[0] != sum(sizes):
            raise ValueError(f"one array has {sum(sizes):,} rows but another has {array.shape[0]:,}")
        if not known and array.numblocks[0] != len(sizes):
            raise ValueError("arrays of unknown length must have the same chunks; call compute_chunk_sizes() first")
        arrays.append(array.rechunk(dict.fromkeys(range(1, array.ndim), -1) | ({0: sizes} if known else {})))
    # Optimised together, so that a y that is made from x shares the work of making x.
    columns = [array.to_delayed(optimize_graph=False).ravel() for array in dask.optimize(*arrays)]
    return [dask.delayed(_together)(*pieces) for pieces in zip(*columns, strict=True)], sizes


def _leaves(value: Any) -> list[Any]:
    return list(value.values()) if isinstance(value, Mapping) else [] if value is None else [value]


def _shape(value: Any) -> Any:
    """What `_filled` needs to put the pieces of a value's leaves in their places."""
    return list(value) if isinstance(value, Mapping) else value is not None


def _is_array(value: Any) -> bool:
    """A plain one in memory can be cut like the others. A frame or a masked array would lose what it knows."""
    if is_lazy(value):
        return hasattr(value, "chunks")
    return type(value) is np.ndarray and value.ndim > 0 and value.dtype != object


def _filled(shapes: list[Any], pieces: Sequence[Any]) -> list[Any]:
    rest = iter(pieces)
    return [
        {key: next(rest) for key in shape} if isinstance(shape, list) else next(rest) if shape else None
        for shape in shapes
    ]


@dataclass(frozen=True)
class Partitions:
    """Delayed values, one for each consecutive run of rows."""

    parts: list[Delayed]
    sizes: tuple[float, ...]  # NaN where unknown
    read: Callable[[Any], Any] = lambda part: part  # applied within each task, which spares Dask a task of its own

    @classmethod
    def of(cls, *values: Any) -> "Partitions":
        """Each part is the list of the values' pieces. A value is a collection, a dictionary of them, or None."""
        shapes, leaves = [*map(_shape, values)], [leaf for value in values for leaf in _leaves(value)]
        if isinstance(leaves[0], Blocks):
            picks = [leaf.pick for leaf in leaves]
            return cls(leaves[0].parts, leaves[0].sizes, lambda part: _filled(shapes, [pick(part) for pick in picks]))
        if all(map(is_frame, leaves)):
            parts = _frame_parts(leaves)
            sizes: tuple[float, ...] = (math.nan,) * len(parts)
        elif all(map(_is_array, leaves)):
            parts, sizes = _array_parts(leaves)
        else:
            raise ValueError(
                "pass Dask arrays throughout, or Dask frames and series throughout, so that rows line up; several "
                "predictors go in one matrix, frame or dictionary"
            )
        return cls(parts, sizes, lambda part: _filled(shapes, part))

    def then(self, convert: Callable[[Any], Any]) -> "Partitions":
        read = self.read
        return Partitions(self.parts, self.sizes, lambda part: convert(read(part)))

    def first(self, count: int) -> "Partitions":
        return Partitions(self.parts[:count], self.sizes[:count], self.read)

    def each(self, work: Callable[..., Any], *others: list[Delayed]) -> list[Delayed]:
        """`work(number, part)` for each part, with its own member of any `others`."""
        read = self.read

        def located(number: int, part: Any, *more: Any) -> Any:
            try:
                return work(number, read(part), *more)
            except ValueError as problem:
                raise ValueError(f"in partition {number}, {problem}") from None

        task = tasks(located)
        return [task(number, *pieces) for number, pieces in enumerate(zip(self.parts, *others, strict=True))]

    def total(self, work: Callable[[int, Any], Any], merge: Callable[[list[Any]], Any]) -> Any:
        """The results that are not None, merged in a fixed tree, so that no bit depends on who ran what when."""

        def join(*results: Any) -> Any:
            present = [result for result in results if result is not None]
            return merge(present) if present else None

        leaves = level = self.each(work)
        joined = tasks(join)
        while level is leaves or len(level) > 1:
            level = [joined(*level[some]) for some in blocks(len(level), _MERGED_AT_ONCE)]
        return computed(level, leaves)[0]


def _client(wanted: list[Delayed]) -> Any:
    """That of the cluster in force, if one is."""
    import dask.base

    return getattr(dask.base.get_scheduler(collections=wanted), "__self__", None)


def _submitted(client: Any, wanted: list[Delayed]) -> list[Any]:
    """A summary in a graph may be large. Scattered instead, as Dask advises, it would be lost with its worker."""
    import dask

    with dask.config.set({"distributed.admin.large-graph-warning-threshold": "2 GB"}):
        return list(client.compute(wanted))


def computed(wanted: list[Delayed], steps: list[Delayed] | None = None) -> list[Any]:
    """On the scheduler in force. Progress counts the `steps`."""
    import dask

    steps = steps or wanted
    with progress(_PASS, len(steps)) as advance:
        if not (client := _client(wanted)):
            keys = {step.key for step in steps}
            after_task = None, None, None, lambda key, *_: key in keys and advance(), None
            return list(dask.compute(*wanted, callbacks=[after_task]))
        from distributed import as_completed

        futures = _submitted(client, [*wanted, *steps])
        finished, futures = as_completed(futures[len(wanted) :]), futures[: len(wanted)]
        for step in finished:  # each is forgotten in turn, so that its result need not stay on the cluster
            if step.status == "error":
                break
            advance()
        return list(client.gather(futures))


def consume(parts: list[Delayed], use: Callable[[int, Any], None]) -> None:
    """`use(number, result)` in this process, in any order, without holding all the results."""
    if not (client := _client(parts)):
        computed(list(map(tasks(use), range(len(parts)), parts)))
        return
    from distributed import as_completed

    numbers = {part.key: number for number, part in enumerate(parts)}
    with progress(_PASS, len(parts)) as advance:
        for future in as_completed(_submitted(client, parts)):
            use(numbers[future.key], future.result())
            advance()


def regrouped(dealt: list[Delayed], count: int) -> list[Delayed]:
    """A shuffle. Each of `dealt` is a list of pairs (number, piece); each result, the pairs of one number."""
    import cloudpickle  # type: ignore[import-untyped]
    import dask
    import dask.dataframe as dd

    def packed(pairs: list[tuple[int, Any]]) -> np.ndarray:
        return np.array([(pair[0], cloudpickle.dumps(pair)) for pair in pairs], object).reshape(-1, 2)

    with dask.config.set({"dataframe.convert-string": False}):
        table = as_array([*map(tasks(packed), dealt)], [math.nan] * len(dealt), packed([]))
        frame = dd.from_dask_array(table, columns=["number", "piece"]).astype({"number": np.int64})
        parts = frame.set_index("number", divisions=[*range(count + 1)]).to_delayed()
    return [*map(tasks(lambda part: [*map(cloudpickle.loads, part["piece"])]), parts)]


def as_array(parts: list[Delayed], sizes: Sequence[float], example: np.ndarray) -> Any:
    """One Dask array of blocks that are like the example in all but length."""
    import dask.array as da
    from dask.highlevelgraph import HighLevelGraph

    name, rest = _unique("nearfit"), example.shape[1:]
    layer = {(name, number, *[0] * len(rest)): part.key for number, part in enumerate(parts)}
    graph = HighLevelGraph.from_collections(name, layer, dependencies=parts)
    return da.Array(graph, name, (tuple(sizes), *((size,) for size in rest)), meta=example[:0])
