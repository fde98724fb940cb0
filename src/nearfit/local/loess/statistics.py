"""The statistics that R reports for a LOESS fit. All come from the smoother before any robust pass."""

import bisect
import math
from dataclasses import dataclass, replace
from functools import partial
from typing import cast

import numpy as np

from nearfit.core.lazy import lazy
from nearfit.core.progress import progress
from nearfit.core.threads import blocks
from nearfit.data.arrays import Floats
from nearfit.local.bandwidth import Nearest
from nearfit.local.engines.surface import hermite
from nearfit.local.inference import Errors, Inference
from nearfit.local.loess.interpolated import InterpolatedSmoother
from nearfit.local.loess.operators import candidates, operators
from nearfit.local.smoother import Smoother
from nearfit.local.solve import Want

MOST_OPERATIONS = 2e12  # for exact δ₂ on the direct surface

# The empirical formula of Cleveland and Grosse (1991): [predictors - 1, (δ₁, δ₂), (linear, quadratic), (a, b, c)].
_SHAPES = np.array([
    [.2971620, .3802660, .5886043, .1611761, .3091323, .4401023,
     .2848308, .2254512, .2914126, .2075670, .2822574, .2369957],
    [.4263766, .3346498, .6271053, .2939609, .3580278, .5555741,
     .5393624, .2517230, .3898970, .3911566, .2981154, .3623232],
    [.5241198, .3484836, .6687687, .3972390, .4171278, .6293196,
     .7603231, .2969113, .4740130, .5508869, .3501989, .4371032],
    [.6338795, .4076457, .7207693, .4675173, .4699070, .6674802,
     .9664956, .3629838, .5348889, .7002667, .4291632, .4930370],
]).reshape(4, 2, 2, 3).tolist()  # fmt: skip
# Its correction, a piecewise cubic: knots, values and slopes.
_CORRECTION = (
    [-.005, .1204, .2017, .2815, .3705, .4536, .5591, .7132, .8751, 1.005],
    [-.090572, .095807, .026152, -.031926, -.053718, -.064170, -.058387, -.020636, .040172, -.010856],
    [4.4844, -.7978, -.7286, -.4457, -.3495, .032813, .1611, .3350, -.041032, -.7736],
)  # fmt: skip


def approximate_deltas(size: int, trace: float, predictors: int, terms: int) -> tuple[float, float]:
    knots, values, slopes = _CORRECTION
    least = math.sqrt(terms / size)
    zeta = min(max((math.sqrt(terms / trace) - least) / (1 - least), 0.0), 1.0) if least != 1 else 0.0
    k = bisect.bisect_left(knots, zeta) - 1
    ends = hermite(zeta, knots[k], knots[k + 1])
    correction = sum(
        values[k + end] * on_value + slopes[k + end] * on_slope for end, (on_value, on_slope) in enumerate(ends)
    )
    quadratic = (terms - predictors - 1) / (predictors * (predictors + 1) / 2)

    def delta(a: float, b: float, c: float) -> float:
        return size - trace * math.exp(a * zeta**b * (1 - zeta) ** c * math.exp(correction))

    first, second = ((1 - quadratic) * delta(*low) + quadratic * delta(*high) for low, high in _SHAPES[predictors - 1])
    return first, second


def _direct_delta2(smoother: Smoother) -> float:
    """The sum of squares of (I - L)(I - L)ᵀ, block by block, over the columns where both blocks have weight."""
    z, size = np.atleast_2d(smoother.rows.ordering.x), smoother.rows.y.size
    parts = blocks(size, int(np.clip(2**22 // size, 256, 512)))
    spans = [candidates(z, z[:, part], cast(Nearest, smoother.bandwidth).k) for part in parts]
    starts, stops = np.array([(span.start, span.stop) for span in spans]).T
    operations = (
        2.0
        * parts[0].stop ** 2
        * sum(np.maximum(np.minimum(stops[: i + 1], stops[i]) - starts[i], 0).sum() for i in range(len(parts)))
    )
    if operations > MOST_OPERATIONS:
        raise ValueError(
            f"exact statistics of the direct surface on {size:,} rows would take too long; "
            'use statistics="approximate" or surface="interpolate"'
        )
    fits = operators(smoother, z, 1)

    def residual_rows(part: slice, columns: slice) -> Floats:
        rows: Floats = fits.on(part, z[:, columns])[:, 0]
        if smoother.weights is not None:
            rows *= smoother.weights[columns]
        own = np.arange(max(part.start, columns.start), min(part.stop, columns.stop))
        rows[own - part.start, own - columns.start] -= 1
        return rows

    def squares(i: int, rows: Floats, j: int) -> float:
        shared = slice(starts[i], min(stops[i], stops[j]))
        product = rows[:, : shared.stop - shared.start] @ (rows if i == j else residual_rows(parts[j], shared)).T
        return float(np.sum(product * product)) * (1 if i == j else 2)

    delta2 = 0.0
    with progress("exact statistics", len(parts), operations > 3e10) as advance:
        for i, part in enumerate(parts):
            overlapping = [j for j in range(i + 1) if stops[j] > starts[i]]
            delta2 += sum(map(partial(squares, i, residual_rows(part, spans[i])), overlapping))  # BLAS has the threads
            advance()
    return delta2


@dataclass(frozen=True, eq=False)
class LoessInference(Inference):
    """R's trace, δ₁, δ₂, σ and classical errors. The sandwich is that of any local fit."""

    exact: bool
    span: float
    rough_trace: bool = False  # R's trace.hat = "approximate"

    @property
    def _plain(self) -> Inference:
        return self if self.smoother.robustness is None else self._before_passes

    @lazy
    def _before_passes(self) -> Inference:
        return Inference(replace(self.smoother, robustness=None))

    @property
    def _predictors(self) -> int:
        return 1 if (metric := self.smoother.bandwidth.metric) is None else metric.size

    @property
    def _terms(self) -> int:
        """As R counts them: degree 0 has as many as degree 1."""
        count, model = self._predictors, self.smoother.model
        return (count + 1) * (count + 2) // 2 - len(model.drop_square) if model.degree == 2 else count + 1

    @lazy
    def _plain_fit(self) -> Floats:
        """The value, and the leverage of a unit of weight, at each sorted row. Exact statistics need variances too."""
        plain, ordering = self._plain, self.smoother.rows.ordering
        table = plain._at_points[:2] if self.exact else plain.smoother.at(ordering.points, Want.LEVERAGE).table
        return ordering.repeat(table)

    @lazy
    def hat_diagonal(self) -> Floats:
        return self._plain._weighted(self._prior, self._plain_fit[1])

    @lazy
    def trace(self) -> float:
        if self.rough_trace and not self.exact and isinstance(self.smoother, InterpolatedSmoother):
            count = self._predictors
            return self._terms * max(1, (1.05 + 0.13 * count - 0.08125 * count**2) / self.span)
        return float(self.hat_diagonal.sum())

    @lazy
    def _approximate(self) -> tuple[float, float] | None:
        """R's formula, unless it is not wanted or gives nonsense, as it can for fits that nearly interpolate."""
        if self.exact or self.trace <= 0:
            return None
        deltas = approximate_deltas(self._prior.size, self.trace, self._predictors, self._terms)
        return deltas if min(deltas) > 0 else None

    @lazy
    def delta1(self) -> float:
        if self._approximate:
            return self._approximate[0]
        squares = self.smoother.rows.ordering.repeat(self._plain._at_points[3])
        return float(self._prior.size - 2 * self.hat_diagonal.sum() + squares.sum())

    @lazy
    def delta2(self) -> float:
        if self._approximate:
            return self._approximate[1]
        smoother = self._plain.smoother
        if isinstance(smoother, InterpolatedSmoother):
            return 2 * self.delta1 - self._prior.size + smoother.fourth_order_trace()
        return _direct_delta2(smoother)

    @property
    def has_freedom(self) -> bool:
        return self._prior.size - self.trace >= 0.5 and self.delta1 > 1e-6

    @lazy
    def pseudovalues(self) -> Floats:
        """Responses whose plain fit behaves like the robust fit of y."""
        y, robustness = self.smoother.rows.y, self.smoother.robustness
        if robustness is None:
            return y
        fitted = self.smoother.fitted()
        sizes = np.abs(y - fitted) * np.sqrt(self._prior)
        scaled = np.where(robustness > 0, sizes, 0) / max(6 * float(np.median(sizes)), 1e-9 * self.unit)
        return np.asarray(fitted + robustness * (y - fitted) / np.mean(np.sqrt(robustness) * (1 - 5 * scaled**2)))

    @lazy
    def sigma(self) -> float:
        plain = self._plain.smoother
        if self._plain is self and not self.rough_trace:
            fitted = self._plain_fit[0]
        else:
            fitted = replace(plain, rows=replace(plain.rows, y=self.pseudovalues)).fitted()
        residuals = (self.pseudovalues - fitted) / self.unit
        return self.unit * math.sqrt((self._prior * residuals**2).sum() / self.delta1)

    def classical(self, queries: Floats) -> Errors:
        """As in R, the interpolated surface leaves the robustness weights out of ℓ, and the direct one does not."""
        source = self._plain if isinstance(self.smoother, InterpolatedSmoother) else self
        value, _, variance, _ = source._variances(source._even, queries)
        return Errors(value, self.sigma * np.sqrt(variance), self.delta1**2 / self.delta2)
