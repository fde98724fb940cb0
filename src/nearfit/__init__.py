"""Exact local regression in linear time, with automatic smoothing and honest bands."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from nearfit.version import __version__ as __version__

if TYPE_CHECKING:
    from nearfit.api import anova, compare, linear, loess, logistic, lowess, lwr, perceptron, polynomial
    from nearfit.core.fit import Fit, Interval
    from nearfit.core.selection import Selection
    from nearfit.core.table import Table
    from nearfit.core.warnings import NearfitWarning
    from nearfit.local.engines.flags import Flag
    from nearfit.local.fit import LocalFit
    from nearfit.parametric.fit import GlobalFit
    from nearfit.parametric.separation import SeparationError
    from nearfit.workflows.calibration import Calibration, calibration
    from nearfit.workflows.groups import Groups
    from nearfit.workflows.saving import load

__all__ = [
    "Calibration",
    "Fit",
    "Flag",
    "GlobalFit",
    "Groups",
    "Interval",
    "LocalFit",
    "NearfitWarning",
    "Selection",
    "SeparationError",
    "Table",
    "anova",
    "calibration",
    "compare",
    "linear",
    "load",
    "loess",
    "logistic",
    "lowess",
    "lwr",
    "perceptron",
    "polynomial",
]

# Names are imported on first use, so that `import nearfit` and `nearfit --help` do not wait for Numba.
_HOMES = {
    "Calibration": "workflows.calibration",
    "calibration": "workflows.calibration",
    "Fit": "core.fit",
    "Flag": "local.engines.flags",
    "GlobalFit": "parametric.fit",
    "Groups": "workflows.groups",
    "load": "workflows.saving",
    "Interval": "core.fit",
    "LocalFit": "local.fit",
    "NearfitWarning": "core.warnings",
    "Selection": "core.selection",
    "SeparationError": "parametric.separation",
    "Table": "core.table",
}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'nearfit' has no attribute {name!r}")
    return globals().setdefault(name, getattr(import_module(f"nearfit.{_HOMES.get(name, 'api')}"), name))


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
