"""The one place that decides how kernels are compiled."""

import contextlib
import functools
import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., Any])

_OPTIONS = {
    "nogil": True,
    "error_model": "numpy",
    # Fused multiply-adds only: reordering would undo compensated sums.
    "fastmath": {"contract"},
    # Kernels allocate nothing, so reference counting would only slow the compiler and the loops.
    "_nrt": False,
    "no_cfunc_wrapper": True,
}


@functools.cache
def _source_digest() -> str:
    sources = (path.read_bytes() for path in sorted(Path(__file__).parents[1].rglob("*.py")))
    compiled = (source for source in sources if b"nearfit.core.jit" in source or b"numba" in source)
    return hashlib.sha256(b"".join(compiled)).hexdigest()[:8]


def kernel(function: Function) -> Function:
    """Compile a function on its first call, and keep the machine code on disk if a folder is writable.

    Numba notices changes to a kernel's own file only, not to its helpers elsewhere. So the cache file is
    named after all compiled sources, and after the integers that the kernel closes over.
    """
    constants = (str(cell.cell_contents) for cell in function.__closure__ or ())
    function.__qualname__ = "_".join((function.__name__, *constants, _source_digest()))
    compiled = numba.njit(**_OPTIONS)(function)
    with contextlib.suppress(RuntimeError):
        compiled.enable_caching()
    return cast(Function, compiled)


def routine(function: Function) -> Function:
    """Compile a longer function that only kernels call. Copying it into each caller would gain nothing."""
    return cast(Function, numba.njit(no_cpython_wrapper=True, **_OPTIONS)(function))


def helper(function: Function) -> Function:
    """Compile a function that only kernels call."""
    return cast(Function, numba.njit(no_cpython_wrapper=True, forceinline=True, **_OPTIONS)(function))
