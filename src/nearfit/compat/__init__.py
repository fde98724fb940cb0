"""Drop-ins for scikit-misc's `loess` and statsmodels' `lowess`. Nothing is patched until `install()` is called."""

from nearfit.compat.patching import install, uninstall
from nearfit.compat.plotnine_smoother import plotnine_loess
from nearfit.compat.skmisc_loess import loess, loess_anova, loess_confidence_intervals, loess_outputs, loess_prediction
from nearfit.compat.skmisc_options import loess_control, loess_inputs, loess_model
from nearfit.compat.statsmodels_lowess import lowess

__all__ = [
    "install",
    "loess",
    "loess_anova",
    "loess_confidence_intervals",
    "loess_control",
    "loess_inputs",
    "loess_model",
    "loess_outputs",
    "loess_prediction",
    "lowess",
    "plotnine_loess",
    "uninstall",
]
