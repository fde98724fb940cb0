"""`loess`: its fit, its options, and how it chooses its span."""

import math
from dataclasses import dataclass, replace
from functools import partial
from numbers import Integral
from typing import Any, cast

import numpy as np

from nearfit.core.lazy import lazy
from nearfit.core.pointwise import pointwise
from nearfit.core.selection import Selection, doublings
from nearfit.data.arrays import Floats
from nearfit.data.options import is_auto, one_of, positive_number, whole_number
from nearfit.data.sample import Sample
from nearfit.local.bandwidth import Nearest
from nearfit.local.engines.kdtree import grow
from nearfit.local.engines.shapes import KERNELS
from nearfit.local.estimate import Polynomial
from nearfit.local.fit import LocalFit
from nearfit.local.loess.direct import DirectSmoother
from nearfit.local.loess.interpolated import InterpolatedSmoother
from nearfit.local.loess.scaling import Scaled
from nearfit.local.loess.statistics import LoessInference
from nearfit.local.models import announced_if_short, tuned, tuned_on_surface
from nearfit.local.prepared import Prepared
from nearfit.local.robust import read_passes
from nearfit.local.several.tuning import choose_by_leaving_out
from nearfit.local.smoother import Rows, Smoother
from nearfit.local.tuning import Search

MOST_PREDICTORS = 4


@dataclass(frozen=True, eq=False, repr=False)
class LoessWindows(LocalFit):
    """The options and windows of `loess`, which every family shares."""

    name = "loess"
    span: float
    surface: str
    normalize: bool
    cell: float
    statistics: str

    @property
    def parametric(self) -> tuple[int, ...]:
        return self._model.parametric

    @property
    def drop_square(self) -> tuple[int, ...]:
        return self._model.drop_square

    @property
    def settings(self) -> dict[str, Any]:
        names = "span", "degree", "robust", "surface", "normalize", "parametric", "drop_square", "cell", "statistics"
        return {name: getattr(self, name) for name in names}

    @lazy
    def _rows_in_window(self) -> int:
        size = self.sample.y.size
        return max(int(min(size * self.span + 1e-5, size)), 1)

    @property
    def _always_short(self) -> bool:
        return self._rows_in_window - (self.span <= 1) < self._terms  # the farthest row has no weight

    def _plain_smoother(self) -> Smoother:
        rows, predictors = self._data.rows, len(self.sample.axes)
        measured, limits = [axis for axis in range(predictors) if axis not in self.parametric], self._data.limits
        metric = np.bincount(measured, minlength=predictors).astype(np.float64) if predictors > 1 else None
        window = Nearest(self._rows_in_window, rows.ordering.x, math.sqrt(max(self.span, 1)), metric)
        if self.surface == "direct":
            return DirectSmoother(rows, window, self._model)
        most = int(min(rows.y.size * (self.span * self.cell), rows.y.size))
        tree = grow(rows.ordering.x.reshape(predictors, -1), limits[:, :, 0], measured, most)
        return InterpolatedSmoother(rows, window, self._model, tree=tree, limits=limits)

    @property
    def divisors(self) -> Floats:
        """What each predictor is divided by before distances are measured."""
        return self._data.divisors.copy() if isinstance(self._data, Scaled) else np.ones(1)


@dataclass(frozen=True, eq=False, repr=False)
class LoessFit(LoessWindows):
    """Local regression as R's `loess` computes it."""

    _rough_trace: bool = False

    @lazy
    def _inference(self) -> LoessInference:
        return LoessInference(self._smoother, self.statistics == "exact", self.span, self._rough_trace)

    def with_approximate_trace(self) -> "LoessFit":
        """The same fit, with the statistics that R gives under `trace.hat = "approximate"`."""
        return replace(self, _rough_trace=True)

    @property
    def delta1(self) -> float:
        """tr A, where A = (I - L)(I - L)ᵀ for the smoother matrix L."""
        return self._inference.delta1

    @property
    def delta2(self) -> float:
        """tr A²."""
        return self._inference.delta2

    @property
    def enp(self) -> float:
        """The equivalent number of parameters, tr LᵀL."""
        return self.delta1 + 2 * self.trace - self.sample.y.size

    @property
    def df_residual(self) -> float:
        """δ₁²/δ₂, the degrees of freedom of classical intervals."""
        return self.delta1**2 / self.delta2 if self.has_band else 0.0

    @property
    def band_method(self) -> str:
        return "corrected" if super().band_method == "corrected" else "classical"

    @pointwise
    def derivative(self, new: Any = None) -> Floats:
        """The slope of each point's polynomial (per day, for dates), or [point, predictor] if there are several.

        An interpolated surface on several predictors gives its own slopes, which equal those at its vertices.
        """
        if not (self.degree and isinstance(self._data, Scaled) and self.surface == "interpolate"):
            return super().derivative(new)
        return np.asarray(self._for(new, cast(InterpolatedSmoother, self._smoother).slopes).T / self._data.scales)

    @lazy
    def leverages(self) -> Floats:
        """The diagonal of the smoother matrix before any robust pass."""
        return self._by_row(self._inference.hat_diagonal, 0.0)

    @lazy
    def pseudovalues(self) -> Floats:
        """The responses from which a robust fit takes its `sigma`; y itself in a plain fit."""
        return self._by_row(self._inference.pseudovalues + self._data.centre, self.sample.idle_y)


def _choose_on_surface(fit: LoessFit, rows: Rows) -> LoessFit:
    def smoother(span: float) -> Smoother:
        return replace(replace(fit, span=span)._plain_smoother(), rows=rows)

    least = min(max(3 * fit._terms / rows.y.size, 0.01 * len(fit.sample.axes) ** 2 / 4), 1.0)
    return _with_span(fit, choose_by_leaving_out("span", doublings(least, 4.0), smoother, rows))


def _with_span(fit: LoessFit, selection: Selection) -> LoessFit:
    return replace(fit, selection=selection, span=selection.chosen)


def _with_automatic_span(start: LoessFit) -> LoessFit:
    def choose(search: Search) -> LoessFit:
        return _with_span(start, search.choose_span(start._model))

    if len(start.sample.axes) == 1:
        return tuned(start, choose)
    return tuned_on_surface(start, partial(_choose_on_surface, start))


def _positions(chosen: Any, option: str, sample: Sample) -> tuple[int, ...]:
    if isinstance(chosen, tuple) and not chosen:
        return ()
    names = [axis.name for axis in sample.axes]
    in_any_case = {name.casefold(): name for name in names}
    positions = set()
    for each in [chosen] if isinstance(chosen, str | Integral) else chosen:
        if isinstance(each, str):
            positions.add(
                names.index(
                    one_of(
                        each if each in names else in_any_case.get(each.casefold(), each),
                        f"each name in {option}",
                        names,
                    )
                )
            )
        else:
            positions.add(whole_number(each, f"each position in {option}", 0, len(names) - 1))
    return tuple(sorted(positions))


def fit_loess(sample: Sample, span: Any, degree: Any, robust: Any, surface: Any, normalize: Any, parametric: Any,
              drop_square: Any, cell: Any, statistics: Any) -> LoessFit:  # fmt: skip
    predictors = len(sample.axes)
    if predictors > MOST_PREDICTORS:
        raise ValueError(f"loess takes one to {MOST_PREDICTORS} predictors, but x has {predictors}; for more, see lwr")
    model = Polynomial(
        KERNELS["tricube"], whole_number(degree, "degree", 0, 2),
        _positions(parametric, "parametric", sample), _positions(drop_square, "drop_square", sample),
    )  # fmt: skip
    if len(model.parametric) == predictors:
        raise ValueError("at least one predictor must not be parametric")
    if model.drop_square and (model.degree < 2 or predictors == 1):
        raise ValueError("drop_square needs degree 2 and at least two predictors")
    fit = LoessFit(
        sample, None, read_passes(robust, sample.y),
        model, Prepared(sample) if predictors == 1 else Scaled(sample, bool(normalize)),
        1.0 if is_auto(span) else positive_number(span, "span"), one_of(surface, "surface", ["interpolate", "direct"]),
        bool(normalize), positive_number(cell, "cell"), one_of(statistics, "statistics", ["approximate", "exact"]),
    )  # fmt: skip
    fit = _with_automatic_span(fit) if is_auto(span) else fit
    return announced_if_short(fit, fit._rows_in_window)
