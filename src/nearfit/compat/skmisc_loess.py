"""scikit-misc's `loess`, its results and `loess_anova`."""

from dataclasses import fields
from typing import Any

import numpy as np

from nearfit import api
from nearfit.compat.skmisc_options import finite_copy, listing, loess_control, loess_inputs, loess_model
from nearfit.core.lazy import lazy
from nearfit.core.quantiles import critical_value
from nearfit.core.warnings import warn
from nearfit.data.arrays import Floats
from nearfit.data.options import positive_number
from nearfit.local.loess.model import LoessFit
from nearfit.workflows.anova import anova


class loess_outputs:
    """The results of a fit. Each is computed on first use, and arrays are the caller's to change."""

    def __init__(self, n: int, p: int, family: str) -> None:
        self.n, self.p, self.family = n, p, family
        self._fitted: LoessFit | None = None
        self._prior: Floats | None = None

    def _activate(self, fit: LoessFit, family: str, prior: Floats | None) -> None:
        """Forget the results of any earlier fit. This happens in place, as callers may already hold this object."""
        self.__dict__ = vars(loess_outputs(self.n, self.p, family))
        self._fitted, self._prior = fit, prior

    @property
    def activated(self) -> bool:
        return self._fitted is not None

    @property
    def _fit(self) -> LoessFit:
        if self._fitted is None:
            raise ValueError("there are no outputs until fit() has been called")
        return self._fitted

    @lazy
    def fitted_values(self) -> Floats:
        return np.array(self._fit.fitted)

    @lazy
    def fitted_residuals(self) -> Floats:
        return np.array(self._fit.residuals)

    @lazy
    def diagonal(self) -> Floats:
        """Of the hat matrix."""
        return np.array(self._fit.leverages)

    @lazy
    def robust(self) -> Floats:
        """Each row's weight in the last fit: its prior weight times its robustness weight."""
        return np.asarray(self._fit.robustness_weights * (1.0 if self._prior is None else self._prior))

    @lazy
    def pseudovalues(self) -> Floats:
        if self.family != "symmetric":
            raise ValueError("only a robust fit has pseudovalues; use family='symmetric'")
        return np.array(self._fit.pseudovalues)

    @lazy
    def divisor(self) -> Floats:
        """What each predictor was divided by."""
        return np.array(self._fit.divisors, np.float64)

    @property
    def enp(self) -> float:
        return float(self._fit.enp)

    @property
    def residual_scale(self) -> float:
        return float(self._fit.sigma)

    @property
    def one_delta(self) -> float:
        return float(self._fit.delta1)

    @property
    def two_delta(self) -> float:
        return float(self._fit.delta2)

    @property
    def trace_hat(self) -> float:
        return float(self._fit.trace)

    def __str__(self) -> str:
        names = "fitted_values", "fitted_residuals", "enp", "residual_scale", "one_delta", "two_delta", "divisor"
        return listing("Outputs", {name: getattr(self, name) for name in (names if self.activated else ["activated"])})


class loess:
    """LOESS with the arguments and attributes of `skmisc.loess.loess`.

    `options` are those of `loess_model` and `loess_control`. Call `fit()`, then read `outputs` or call `predict`.
    """

    def __init__(self, x: Any, y: Any, weights: Any = None, **options: Any) -> None:
        def taken_by(holder: Any) -> dict[str, Any]:
            names = [field.name for field in fields(holder) if field.name != "p"]
            return {name: options.pop(name) for name in names if name in options}

        self.inputs = loess_inputs(x, y, weights)
        self.model = loess_model(self.inputs.p, **taken_by(loess_model))
        self.control = loess_control(**taken_by(loess_control))
        self.outputs = loess_outputs(self.inputs.n, self.inputs.p, self.model.family)
        if options:  # scikit-misc ignores them, so an error would break working code
            warn(f"loess has no option {' or '.join(map(repr, options))}, and ignores it")

    def fit(self) -> None:
        """Fit with the present `model` and `control`, and fill `outputs`."""
        inputs, model, control = self.inputs, self.model, self.control
        fit = api.loess(
            inputs.x,
            inputs.y,
            weights=inputs.weights,
            span=model.span,
            degree=model.degree,
            robust=control.iterations if model.family == "symmetric" else 0,
            normalize=model.normalize,
            parametric=np.flatnonzero(model.parametric).tolist(),
            drop_square=np.flatnonzero(model.drop_square).tolist(),
            surface=control.surface,
            statistics=control.statistics,
            cell=control.cell,
        )
        if control._decide_trace(inputs.n):
            fit = fit.with_approximate_trace()
        self.outputs._activate(fit, model.family, inputs.weights)

    @property
    def _fit(self) -> LoessFit:
        if not self.outputs.activated:
            self.fit()
        return self.outputs._fit

    def predict(self, newdata: Any, stderror: bool = False) -> "loess_prediction":
        """The fit at new points, [point] or [point, predictor], with standard errors if asked."""
        return loess_prediction(newdata, self, stderror)

    def input_summary(self) -> str:
        return f"{self.model}\n\n{self.control}"

    def output_summary(self) -> str:
        outputs = self.outputs
        entries: dict[str, Any] = {"Number of Observations": outputs.n, "Fit flag": int(outputs.activated)}
        if outputs.activated:
            scale = "Residual Standard Error" if outputs.family == "gaussian" else "Residual Scale Estimate"
            entries |= {"Equivalent Number of Parameters": f"{outputs.enp:.1f}", scale: f"{outputs.residual_scale:.4f}"}
        return listing("Output Summary", entries)


class loess_prediction:
    """`values` at `m` new points, and their `stderr` if it was asked for."""

    allocated = True

    def __init__(self, newdata: Any, loess: loess, stderror: bool = False) -> None:
        points, self._fit = finite_copy(newdata, "newdata"), loess._fit
        if points.ndim < 2 and points.size % loess.inputs.p == 0:
            points = points.reshape(-1, loess.inputs.p)
        self._band = self._fit.interval(points, method="classical") if stderror else None
        self.values: Floats = np.array(self._band.fit) if self._band else self._fit.predict(points)
        self.m = self.values.size

    @lazy
    def stderr(self) -> Floats:
        if self._band is None:
            raise ValueError("there are no standard errors; predict with stderror=True")
        return np.array(self._band.se)

    @property
    def residual_scale(self) -> float:
        return float(self._fit.sigma)

    @property
    def df(self) -> float:
        """The degrees of freedom of the t distribution for intervals."""
        return float(self._fit.df_residual)

    def _limits(self, level: float) -> tuple[Floats, Floats]:
        margin = self.stderr * critical_value(positive_number(level, "level", below=1), self.df)
        return self.values - margin, self.values + margin

    def confidence(self, alpha: float = 0.05) -> "loess_confidence_intervals":
        """Pointwise intervals. As in scikit-misc, both 0.05 and 0.95 ask for 95%."""
        return loess_confidence_intervals(self, alpha)


class loess_confidence_intervals:
    """`lower` and `upper` limits around `fit`, at `m` points."""

    def __init__(self, pred: loess_prediction, alpha: float) -> None:
        alpha = positive_number(alpha, "alpha", below=1)
        self.m, self.fit = pred.m, pred.values.copy()
        self.lower, self.upper = pred._limits(max(alpha, 1 - alpha))


class loess_anova:
    """The F test between two fits, in either order: `F_value` on `dfn` and `dfd` degrees of freedom, and `Pr_F`."""

    def __init__(self, loess_one: loess, loess_two: loess) -> None:
        test = anova(loess_one._fit, loess_two._fit)
        self.F_value, self.Pr_F = float(test.statistic), float(test.p_value)
        self.dfn, self.dfd = float(test.df_numerator), float(test.df_denominator)
