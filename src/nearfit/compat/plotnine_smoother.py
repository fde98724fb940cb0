"""A smoother for plotnine that needs no patching."""

from typing import Any

import numpy as np

from nearfit.compat.skmisc_loess import loess


def plotnine_loess(data: Any, xseq: Any, params: dict[str, Any]) -> Any:
    """Pass this as `geom_smooth(method=plotnine_loess)`. It takes the `method_args` of `method="loess"`."""
    x, options = np.asarray(xseq), {"span": params["span"]}
    if x.min() < data["x"].min() or x.max() > data["x"].max():  # plotnine's own choice, for the same curve
        options["surface"] = "direct"
    smoother = loess(data["x"], data["y"], data.get("weight"), **options | params["method_args"])
    prediction = smoother.predict(x, stderror=params["se"])
    columns = {"x": x, "y": prediction.values}
    if params["se"]:
        lower, upper = prediction._limits(params["level"])
        columns |= {"se": prediction.stderr, "ymin": lower, "ymax": upper}
    return type(data)(columns)
