"""Exact local regression in linear time, with automatic smoothing and honest bands."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from nearfit.api import anova, loess, lowess, lwr
    from nearfit.core.fit import Interval, NearfitWarning
    from nearfit.core.selection import Selection
    from nearfit.local.engines.sums import Flag
    from nearfit.local.fit import LocalFit

__version__ = "0.1.0"
__all__ = ["Flag", "Interval", "LocalFit", "NearfitWarning", "Selection", "anova", "loess", "lowess", "lwr"]

# Names are imported on first use, so that `import nearfit` and `nearfit --help` do not wait for Numba.
_HOMES = {
    "Flag": "local.engines.sums",
    "Interval": "core.fit",
    "LocalFit": "local.fit",
    "NearfitWarning": "core.fit",
    "Selection": "core.selection",
}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'nearfit' has no attribute {name!r}")
    return globals().setdefault(name, getattr(import_module(f"nearfit.{_HOMES.get(name, 'api')}"), name))


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
