"""`lwr` and `lowess`: their options, their windows, and how they choose their smoothing."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, ClassVar, TypeVar

import numpy as np

from nearfit.core.jit import kernel
from nearfit.core.lazy import lazy
from nearfit.core.pointwise import pointwise
from nearfit.core.warnings import warn
from nearfit.data.arrays import Bits, Floats, Mask
from nearfit.data.axis import Axis
from nearfit.data.options import is_auto, one_of, positive_number, whole_number
from nearfit.data.sample import Sample
from nearfit.data.words import count
from nearfit.local.bandwidth import Nearest, Width
from nearfit.local.engines.shapes import KERNELS
from nearfit.local.estimate import Estimator, Polynomial
from nearfit.local.fit import LocalFit
from nearfit.local.prepared import Prepared, Several
from nearfit.local.robust import FLAT_ENDS, read_passes, reweighted
from nearfit.local.several.tuning import choose_bandwidths, clearly_better
from nearfit.local.small import Passes, in_one_call
from nearfit.local.smoother import Rows, Smoother, default_neighbors, width
from nearfit.local.solve import Want
from nearfit.local.tuning import Search, without_outliers

# R's lowess gives no weight to rows beyond 0.999 of the radius.
_LOWESS = Polynomial(replace(KERNELS["tricube"], trim=0.999), 1)

Tuned = TypeVar("Tuned", bound=LocalFit)


@dataclass(frozen=True, eq=False, repr=False)
class LwrFit(LocalFit):
    """Locally weighted regression with a bandwidth in the units of x (in days, for dates)."""

    name = "lwr"
    tau: float
    neighbors: int | None

    @property
    def settings(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("tau", "neighbors", "degree", "kernel", "robust")}

    @property
    def _remedy(self) -> str:
        return "use a larger tau"

    @property
    def _width(self) -> Width:
        if self.neighbors is None:
            return Width(self.tau)
        return width(self.tau, self.neighbors, self._model, self._data.rows.ordering.points)

    def _plain_smoother(self) -> Smoother:
        return Smoother(self._data.rows, self._width, self._model)

    @lazy
    def _unsorted(self) -> tuple[Estimator, Width] | None:
        estimator = None if self._model.kernel.compact or self.robust else self._data.on_grid(self.tau)
        return (estimator, self._width) if estimator else None


@dataclass(frozen=True, eq=False, repr=False)
class LwrSurfaceFit(LwrFit):
    """The same on several predictors, with a bandwidth for each."""

    tau: Floats  # type: ignore[assignment]
    _data: Several

    def __post_init__(self) -> None:
        self.tau.flags.writeable = False

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self.__post_init__()

    @property
    def settings(self) -> dict[str, Any]:
        return super().settings | {"tau": tuple(self.tau.tolist())}

    def _smoother_of(self, rows: Rows, tau: Floats) -> Smoother:
        window = width(1.0, self.neighbors, self._model, rows.ordering.points, self._data.metric(tau))
        return Smoother(rows, window, self._model)

    def _plain_smoother(self) -> Smoother:
        return self._smoother_of(self._data.rows, self.tau)

    @lazy
    def _unsorted(self) -> None:
        return None

    @pointwise
    def derivative(self, new: Any = None) -> Floats:
        """[point, predictor]: the slopes of each point's polynomial or, with automatic bandwidths, of the surface.

        Those leave a window wide along a predictor that acts linearly. If that one interacts with another, a plane's
        slope in the other is its average over the window, and not the slope at the query.
        """
        if not (self.selection and self.degree == 1):
            return super().derivative(new)
        steps = 0.01 * np.minimum(self.tau, self._data.scales)

        def differences(x: Floats) -> Floats:
            shifts = np.diag(steps / self._data.scales)[:, :, None]
            above, below = (
                [self._estimate(x + side * shift, Want.VALUE)[0][0] for shift in shifts] for side in (1, -1)
            )
            return np.asarray(np.subtract(above, below) / (2 * steps[:, None]))

        return self._for(new, differences).T

    def _tuned_to(self, rows: Rows) -> "LwrSurfaceFit":
        scales = self._data.scales
        tau, selection = choose_bandwidths(rows, self._model, lambda some, tau: self._smoother_of(some, tau * scales))
        return replace(self, selection=selection, tau=tau * scales)


@kernel
def _mark_anchors(points: Floats, delta: float, anchors: Mask) -> None:
    """After each anchor comes the last point within `delta` of it, or else the next."""
    anchor, anchors[0], anchors[-1] = points[0], True, True
    for i in range(1, points.size - 1):
        if points[i + 1] > anchor + delta:
            anchor, anchors[i] = points[i], True


@dataclass(frozen=True, eq=False, repr=False)
class LowessFit(LocalFit):
    """Cleveland's LOWESS: tricube-weighted lines through the nearest `span` of the rows."""

    name = "lowess"
    _slack: ClassVar[float] = 1e-7  # rows, lest rounding in span·n lose one
    _flat_ends: ClassVar[float] = FLAT_ENDS
    span: float
    delta: float

    @property
    def settings(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("span", "robust", "delta")}

    @property
    def _rows_in_window(self) -> int:
        size = self.sample.y.size
        return min(max(int(min(self.span, 1) * size + self._slack), 2), size)

    @property
    def _always_short(self) -> bool:
        return self._rows_in_window <= 2  # the farthest row is on the rim, and has no weight

    def _anchors(self) -> Floats:
        points = self._data.rows.ordering.points
        marks = np.zeros(points.size, np.bool_)
        _mark_anchors(points, self.delta, marks)
        return points[marks]

    def _plain_smoother(self) -> Smoother:
        rows, anchors = self._data.rows, self._anchors() if self.delta else None
        return Smoother(rows, Nearest(self._rows_in_window, rows.ordering.x), self._model, anchors)

    @lazy
    def _small(self) -> Passes | None:
        return None if self.delta else in_one_call(self._plain, self.robust, self._flat_ends)

    @lazy
    def _smoother(self) -> Smoother:
        if not self.robust:
            return self._plain
        if self._small:
            return replace(self._plain, robustness=self._small.robustness)
        return reweighted(self._plain, self.robust, self._layout, self._flat_ends)

    def _estimate_distinct(self, queries: Floats, want: Want) -> tuple[Floats, Bits]:
        points = self._data.rows.ordering.points
        if want is Want.VALUE and (queries is points or np.array_equal(queries, points)) and self._small:
            return self._small.fitted[None].copy(), self._small.flags.copy()
        return super()._estimate_distinct(queries, want)


@dataclass(frozen=True, eq=False, repr=False)
class StatsmodelsLowessFit(LowessFit):
    """LOWESS as statsmodels has it: no weight is rounded to 0 or 1, and the last row but one is an anchor too."""

    _slack, _flat_ends = 1e-10, 0.0

    @classmethod
    def of(cls, sample: Sample, span: float, passes: int, delta: float) -> "StatsmodelsLowessFit":
        return cls(sample, None, passes, Polynomial(KERNELS["tricube"], 1), _prepared(sample), span, delta)

    @property
    def _remedy(self) -> str:
        return "use a larger frac"

    def _anchors(self) -> Floats:
        return np.union1d(super()._anchors(), self._data.rows.ordering.x[-2:])

    def curve(self) -> Floats:
        """[row, 2]: x and the fit, in the order of x, for the rows that count."""
        ordering, places = self._data.rows.ordering, self.sample.places
        return np.stack([ordering.x, ordering.sort(self.fitted if places is None else self.fitted[places])]).T


def _prepared(sample: Sample) -> Prepared:
    if len(sample.axes) != 1:
        raise ValueError(f"lowess takes one predictor, but x has {len(sample.axes)} columns; see loess or lwr")
    return Prepared(sample)


def tuned(fit: Tuned, choose: Callable[[Search], Tuned]) -> Tuned:
    """The fit with its smoothing chosen. A robust fit chooses again once it knows its outliers."""
    if fit._data.rows.ordering.points.size < 2:  # every choice gives the mean
        return fit
    first = choose(Search(fit._data.study))
    return choose(Search(first._study)) if fit.robust else first


def tuned_on_surface(fit: Tuned, choose: Callable[[Rows], Tuned]) -> Tuned:
    """As `tuned`, for several predictors."""
    first = choose(fit._data.rows)
    return choose(without_outliers(first._smoother)) if fit.robust else first


def announced_if_short(fit: Tuned, rows_in_window: int) -> Tuned:
    """Warn at the outset where no window of a span can determine the polynomial."""
    if fit._always_short:
        warn(
            f"span={fit.settings['span']:.3g} holds {count(rows_in_window, 'row')} of {fit.sample.y.size:,}, too few "
            f"points for degree {fit.degree}, so the fit has a lower degree and follows the data; {fit._remedy}"
        )
    return fit


def _read_tau(tau: Any, axis: Axis, name: str = "the bandwidth tau") -> float:
    return positive_number(axis.length(tau, name), name)


def _read_taus(tau: Any, sample: Sample) -> Floats:
    """From one value for all the predictors, or one for each, in their order or by their names."""
    axes, names = sample.axes, [axis.name for axis in sample.axes]
    if hasattr(tau, "keys") and any(isinstance(key, str) for key in tau.keys()):  # noqa: SIM118  (pandas iterates values)
        if sorted(map(str, tau.keys())) != sorted(names):
            raise ValueError(f"tau names {', '.join(map(str, tau.keys()))}, but the predictors are {sample.predictors}")
        tau = [tau[name] for name in names]
    if isinstance(tau, str) or not np.iterable(tau):
        return np.array([_read_tau(tau, axis) for axis in axes])
    if len(each := list(tau)) != len(axes):
        raise ValueError(
            f"tau has {count(len(each), 'value')}, but x has {len(axes)} predictors; give one number, or one for each"
        )
    pairs = zip(each, axes, strict=True)
    return np.array([_read_tau(value, axis, f"the bandwidth tau of {axis.name}") for value, axis in pairs])


def _lwr_on_surface(sample: Sample, tau: Any, model: Polynomial, passes: int, k: int | None) -> LwrSurfaceFit:
    predictors, data = len(sample.axes), Several(sample)
    model.check_size(predictors, "use a lower degree or fewer predictors")
    if not is_auto(tau):
        return LwrSurfaceFit(sample, None, passes, model, data, _read_taus(tau, sample), k)
    enough = k or default_neighbors(model.degree, predictors)
    start = LwrSurfaceFit(sample, None, passes, model, data, np.ones(predictors), enough)

    def choose(rows: Rows) -> LwrSurfaceFit:
        """Neighbours guard sparse points. Ties are not sparse, and go without if that is clearly more accurate."""
        guarded = start._tuned_to(rows)
        if k or np.count_nonzero(rows.ordering.counts == 1) > 0.02 * rows.y.size:
            return guarded
        bare = replace(start, neighbors=1)._tuned_to(rows)
        smoothers = (each._smoother_of(rows, each.tau) for each in (bare, guarded))
        return bare if clearly_better(*smoothers) else guarded

    return tuned_on_surface(start, choose)


def lwr(sample: Sample, tau: Any, degree: Any, kernel: Any, robust: Any, neighbors: Any) -> LwrFit:
    several, data = len(sample.axes) > 1, Prepared(sample)
    degree = whole_number(degree, "degree" + " on several predictors" * several, 0, 2 if several else 3)
    model = Polynomial(KERNELS[one_of(kernel, "kernel", KERNELS)], degree)
    passes = read_passes(robust, sample.y)
    k = None if neighbors is None else whole_number(neighbors, "neighbors", 1)
    if several:
        return _lwr_on_surface(sample, tau, model, passes, k)
    if is_auto(tau):
        start = LwrFit(sample, None, passes, model, data, 1.0, k or default_neighbors(model.degree))

        def choose(search: Search) -> LwrFit:
            selection, enough = (search.choose_tau(k, model), k) if k else search.choose_tau_and_neighbors(model)
            return replace(start, selection=selection, tau=selection.chosen, neighbors=enough)

        return tuned(start, choose)
    return LwrFit(sample, None, passes, model, data, _read_tau(tau, sample.axes[0]), k)


def lowess(sample: Sample, span: Any, robust: Any, delta: Any) -> LowessFit:
    data = _prepared(sample)
    passes = read_passes(robust, sample.y)
    gap = sample.axes[0].length(delta, "delta")
    if gap < 0:
        raise ValueError(f"delta must not be negative, not {delta!r}")
    if is_auto(span):
        start = LowessFit(sample, None, passes, _LOWESS, data, 1.0, gap)

        def choose(search: Search) -> LowessFit:
            selection = search.choose_span(_LOWESS)
            return replace(start, selection=selection, span=selection.chosen)

        return tuned(start, choose)
    fit = LowessFit(sample, None, passes, _LOWESS, data, positive_number(span, "span"), gap)
    return announced_if_short(fit, fit._rows_in_window)
