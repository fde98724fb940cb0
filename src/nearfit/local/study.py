"""The rows of one predictor, pooled as far as the curve allows, and what pilot fits to them say of the noise."""

import math
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from nearfit.core.lazy import lazy
from nearfit.core.selection import Score, doublings
from nearfit.data.arrays import Floats, Indices
from nearfit.data.words import count
from nearfit.local.bandwidth import Bandwidth, kth_distance
from nearfit.local.cycles import Cycle, find_cycle
from nearfit.local.estimate import Polynomial
from nearfit.local.serial import FEWEST, Correlation, find_correlation
from nearfit.local.smoother import Rows, default_neighbors, width
from nearfit.local.validation import PILOT, Bins, Trial, by_bins

# Samples of over four times as many points are pooled into about this many stretches, or more if need be.
_BINS = 800
_FOLLOWED = 4.0  # a pilot with so many parameters for each repeat of a cycle keeps over 80% of it
_BINS_A_CYCLE = 50
_STRETCH = 2000  # points, in which to look for a cycle that the bins hide
_TURNS, _MOST_CYCLES = 3, 3


class _Noise(NamedTuple):
    cycle: Cycle | None
    bins: Bins  # without that cycle
    correlation: Correlation


@dataclass(frozen=True, eq=False)
class Study:
    """Candidate fits to one pooling of the rows."""

    rows: Rows
    bins: Bins
    _trials: dict[tuple[float, int, Polynomial], Trial] = field(default_factory=dict)

    @classmethod
    def of(cls, rows: Rows) -> "Study":
        """Pool as coarsely as the curve allows."""
        most = _BINS
        while (study := cls(rows, Bins.of(rows, most))).pooled and not study._resolves_curve():
            most *= 4
        return study

    @property
    def pooled(self) -> bool:
        return self.bins.x.size < self.rows.ordering.points.size

    def by_tau(self, tau: float, neighbors: int, model: Polynomial) -> Trial:
        key = tau, neighbors, model
        if key not in self._trials:
            self._trials[key] = self.bins.fit(width(tau, neighbors, model, self.bins.x), model)
        return self._trials[key]

    def taus(self, neighbors: int, model: Polynomial) -> list[float]:
        """From where `neighbors` sets most bandwidths to where the fit is all but global."""
        x, stretch = self.bins.x, 2 if model.kernel.compact else 1
        floors = stretch / 2 * kth_distance(x, x, max(neighbors, 3) * (2 if self.pooled else 1))
        if neighbors == 1:  # down to where each tie is fitted by its own mean
            floors = stretch / 4 * kth_distance(x, x, 2)
        return doublings(float(np.partition(floors, x.size // 4)[x.size // 4]), 2 * stretch * float(x[-1] - x[0]))

    def _find_correlation(self) -> Correlation:
        neighbors = default_neighbors(PILOT.degree)
        return find_correlation(
            self.bins, self.taus(neighbors, PILOT), lambda tau, model: self.by_tau(tau, neighbors, model)
        )

    def _cycle_beside(self, correlation: Correlation) -> Cycle | None:
        """One that the pilot follows is the curve already, unless the blocks that are left out would hide it."""
        bins, pilot, values = self.bins, correlation.pilot, np.zeros(self.bins.x.size)
        longest = math.inf if correlation.block else _FOLLOWED * bins.x.size / bins.trace(pilot)
        cycle = find_cycle(bins.x, pilot.residuals, bins.weight, longest) if bins.x.size >= FEWEST else None
        if not cycle or self._is_blurred(cycle):
            return cycle
        # The trend must be too stiff to share in the cycle. At the ends it still does, so the two are fitted in turn.
        tau = float(pilot.smoother.bandwidth.at(bins.x).min())
        for _ in range(_TURNS):
            tau = max(tau, cycle.period / 2)
            left = self._less(values).by_tau(tau, default_neighbors(PILOT.degree), PILOT).residuals
            cycle = find_cycle(bins.x, left + values, bins.weight, longest) or cycle
            values = cycle.values
        return cycle

    def _less(self, values: Floats) -> "Study":
        return type(self)(self.rows, replace(self.bins, mean=self.bins.mean - values))

    @lazy
    def _noise(self) -> _Noise:
        """A cycle would pass for correlated noise, so that is judged again without it. A longer one may then show."""
        rest, cycle, correlation = self, None, self._find_correlation()
        for _ in range(_MOST_CYCLES):
            if not (found := rest._cycle_beside(correlation)):
                break
            if self._is_blurred(found):  # this pooling will be given up
                return _Noise(found, rest.bins, correlation)
            rest = rest._less(found.values)
            larger = max(cycle or found, found, key=lambda each: float(np.var(each.values)))
            cycle = larger._replace(values=self.bins.mean - rest.bins.mean)
            correlation = rest._find_correlation()
        if cycle and np.sum(self.bins.weight * (cycle.values**2 - correlation.pilot.residuals**2)) > 0:
            # Even the rows are then nearer the truth than the trend is. But a line that can follow the cycle would
            # be wild beyond a long block.
            correlation = correlation._replace(block=min(correlation.block, math.ceil(self._bins_in(cycle) / 4)))
        return _Noise(cycle, rest.bins, correlation)

    @property
    def correlation(self) -> Correlation:
        """Between neighbouring bins."""
        return self._noise.correlation

    def without_cycle(self, bandwidth: Bandwidth, model: Polynomial) -> Trial | None:
        """The fit to the rest of y, if it has a cycle. That is known from its other repeats, and never left out."""
        return self._noise.bins.fit(bandwidth, model) if self._noise.cycle else None

    def score(self, trial: Trial) -> Score:
        without = self.without_cycle(trial.smoother.bandwidth, trial.smoother.model) or trial
        return self.leaning(
            self._noise.bins.score(without, self.correlation.block, trial.residuals - without.residuals)
        )

    def leaning(self, score: Score) -> Score:
        """What a wide window loses of a cycle is certain, so the choice does not lean to one.

        With blocks it must, as all windows that are narrower than a block have much the same error.
        """
        return score._replace(noise=0.0) if self._noise.cycle and not self.correlation.block else score

    def _bins_in(self, cycle: Cycle) -> float:
        return cycle.period / float(np.median(np.diff(self.bins.x)))

    def _is_blurred(self, cycle: Cycle) -> bool:
        return self.pooled and cycle.is_strong and self._bins_in(cycle) < _BINS_A_CYCLE

    @lazy
    def _curve(self) -> Floats:
        """At each bin: the pilot, and any cycle."""
        return self.bins.mean - self.correlation.pilot.residuals

    def _hides_cycle(self) -> bool:
        """Whether a cycle has too few bins to be followed, or shows only among the middle rows."""
        if (cycle := self._noise.cycle) and self._is_blurred(cycle):
            return True
        rows, bins = self.rows, self.bins
        first = (rows.ordering.points.size - _STRETCH) // 2
        x = rows.ordering.points[first : first + _STRETCH + 1]
        starts = rows.ordering.x.searchsorted(x)
        some = slice(starts[0], starts[-1])
        w = np.ones(starts[-1] - starts[0]) if rows.weights is None else rows.weights[some]
        weights, sums = np.add.reduceat([w, w * rows.y[some] / bins.unit], starts[:-1] - starts[0], axis=1)
        cycle = find_cycle(x[:-1], sums / weights - np.interp(x[:-1], bins.x, self._curve), weights)
        return cycle is not None and cycle.is_strong

    @lazy
    def _leftovers(self) -> Floats:
        """For the pilot's scores z = w·e: Σ z and Σ z² in each bin.

        Then Σ z·zₖ for the lags k = 1, 2, 3, and Σ (z·z₁)², of which only the totals over the bins have a meaning.
        """
        bins, rows, curve = self.bins, self.rows, self._curve

        def add_up(chosen: slice, starts: Indices) -> Floats:
            z = rows.y[chosen] / bins.unit
            z -= np.interp(rows.ordering.x[chosen], bins.x, curve)
            if rows.weights is not None:
                z *= rows.weights[chosen]
            squares, sums = z * z, np.zeros((6, starts.size))
            sums[:2] = np.add.reduceat(z, starts), np.add.reduceat(squares, starts)
            sums[2:5, 0] = [np.einsum("i,i", z[lag:], z[:-lag]) for lag in (1, 2, 3)]
            sums[5, 0] = np.einsum("i,i", squares[1:], squares[:-1])
            return sums

        return by_bins(add_up, bins.starts, rows.y.size)

    def _resolves_curve(self) -> bool:
        """Whether the pilot spans many bins, and leaves only white noise, or AR(1) noise shorter than a bin."""
        bins, size = self.bins.x.size, self.rows.y.size
        _, energy, *lagged, squares = self._leftovers.sum(axis=1)
        if energy < 1e-12 * size:  # nothing but the pilot's own rounding
            return True
        rho, second, third = np.array(lagged) / energy
        chance = 4.5 * (1 - rho) * min(math.sqrt(squares) / energy, 3 / math.sqrt(size))
        is_autoregressive = abs(second - rho**2) < 0.02 * (1 - rho) + chance
        # Means of such noise, as hourly ones are, have a higher first correlation, and then fall by one ratio too.
        is_averaged = (
            -0.55 * rho * (1 - rho) - chance < second - rho**2 < 0
            and abs(rho * third - second**2) < 0.1 * (1 - rho) + chance
        )
        like_noise = (is_autoregressive or is_averaged) and 1 - rho > bins / size
        is_wide = self.bins.trace(self.correlation.pilot) < bins / 6
        return bool(like_noise and is_wide and not self._hides_cycle())

    @lazy
    def inflation(self) -> float:
        """How many times serial correlation inflates the variance of a long mean."""
        rho = self.correlation.rho
        between = (1 + rho) / (1 - rho)
        if not self.pooled:
            return between
        # Each bin's (Σ z)² against its Σ z², which agree on average if rows are independent.
        sums, squares = self._leftovers[:2]
        sizes = np.diff(self.bins.starts, append=self.rows.y.size)
        # Where y is all but free of noise, as among rows of one class, residuals show only the pilot's bias.
        noisy = (squares / sizes)[self.bins.scatter > 0]
        if not noisy.size:
            return between
        say = np.minimum(sizes, squares / (np.median(noisy) + 1e-300)) + 1e-100
        within, chance = np.average(sums**2 / (squares + 1e-300), weights=say), np.sqrt(2 * say @ say) / say.sum()
        return between * float(within if within > 1 + 3 * chance else 1)

    @property
    def method(self) -> str:
        """What validation leaves out."""
        x, cycle, rows_each = self.bins.x, self._noise.cycle, self.rows.y.size / self.bins.x.size
        if block := self.correlation.block:
            left_out = f"{count(round(block * rows_each), 'row')} on each side"
        else:
            left_out = f"stretches of about {count(round(rows_each), 'row')}" if self.pooled else "one row"
        beside = f", beside a cycle that repeats {round((x[-1] - x[0]) / cycle.period):,} times" if cycle else ""
        return f"leaving out {left_out}{beside}"

    @property
    def mostly_tied(self) -> bool:
        return self.rows.y.size >= 2 * self.rows.ordering.points.size and not self.pooled
