"""Puts the drop-ins where scanpy, plotnine and seaborn look for the originals, and takes them out again."""

import importlib
import sys
import threading
from collections.abc import Iterable
from contextlib import ExitStack
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec
from typing import Any

from nearfit.compat import skmisc_loess, skmisc_options
from nearfit.compat.statsmodels_lowess import lowess

_SKMISC = {
    name: value
    for module in (skmisc_options, skmisc_loess)
    for name, value in vars(module).items()
    if name.startswith("loess")
}
_LOWESS_HOMES = "statsmodels.nonparametric.smoothers_lowess", "statsmodels.nonparametric.api"

_lock = threading.Lock()
_undo: ExitStack | None = None


def _put(undo: ExitStack, namespace: dict[str, Any], name: str, value: Any) -> None:
    if name in namespace:
        undo.callback(namespace.__setitem__, name, namespace[name])
    else:
        undo.callback(namespace.pop, name, None)
    namespace[name] = value


def _imported(names: Iterable[str]) -> bool:
    try:
        for name in names:
            importlib.import_module(name)
    except (ImportError, ValueError):  # an extension built for another NumPy raises either
        return False
    return True


def _stand_in(undo: ExitStack, names: Iterable[str]) -> None:
    """Make empty packages of these names, which list parents first."""
    for name in names:
        module = module_from_spec(ModuleSpec(name, None, origin="nearfit.compat", is_package=True))
        _put(undo, sys.modules, name, module)
        parent, _, child = name.rpartition(".")
        if parent:
            setattr(sys.modules[parent], child, module)


def _tell_seaborn(has_statsmodels: bool) -> None:
    """seaborn looks for statsmodels only once, when it is imported."""
    if regression := sys.modules.get("seaborn.regression"):
        vars(regression)["_has_statsmodels"] = has_statsmodels


def _replace_skmisc(undo: ExitStack) -> None:
    if not _imported(["skmisc.loess"]):
        _stand_in(undo, ["skmisc", "skmisc.loess"])
    for name, value in _SKMISC.items():
        _put(undo, vars(sys.modules["skmisc.loess"]), name, value)


def _replace_statsmodels(undo: ExitStack) -> None:
    # Importing the whole of it first keeps its own modules from taking the drop-in and holding it after `uninstall`.
    modules = "statsmodels.api", *_LOWESS_HOMES
    if not _imported(modules):
        _stand_in(undo, ["statsmodels", "statsmodels.nonparametric", *modules])
        vars(sys.modules["statsmodels.api"])["nonparametric"] = sys.modules["statsmodels.nonparametric.api"]
        _tell_seaborn(True)
        undo.callback(_tell_seaborn, False)
    for home in _LOWESS_HOMES:
        _put(undo, vars(sys.modules[home]), "lowess", lowess)


def install() -> None:
    """Make scanpy, plotnine and seaborn use nearfit, whether or not scikit-misc and statsmodels are installed.

    Any later import of scikit-misc's `loess` or statsmodels' `lowess` gets the drop-in. A second call does nothing.
    """
    global _undo
    with _lock, ExitStack() as undo:
        if _undo is None:
            _replace_skmisc(undo)
            _replace_statsmodels(undo)
            _undo = undo.pop_all()


def uninstall() -> None:
    """Undo `install`, if it is in force."""
    global _undo
    with _lock:
        if _undo is not None:
            _undo.close()
            _undo = None
