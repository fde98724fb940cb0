"""Regular cycles, such as those of the day, the week and the year, in what a pilot fit has left.

Noise spreads its power over all frequencies, however it is correlated. A cycle gathers it in a line. So the highest
peak of the periodogram is tested against its surroundings, fitted and taken out, until none stands out.
"""

import math
from typing import NamedTuple

import numpy as np

from nearfit.core.threads import in_parallel
from nearfit.data.arrays import Floats

_FALSE_ALARMS = 1e-3  # of samples without a cycle
_FEWEST_REPEATS = 3
_MOST_LINES = 12
_SIDES = 10, 30  # independent frequencies on each side of a peak, which show the noise's power there
_FINER = 4  # frequencies are tried so many times more closely than they are independent
_ROUNDING = 1e-12  # a mean square that the pilot's own errors can reach
_PIECE = 1 << 15  # points, in which a cycle must keep its beat


class Cycle(NamedTuple):
    values: Floats  # at each point
    period: float  # the longest that has much of the power, in the units of x
    is_strong: bool  # enough that a fit may gain more by following it than the noise that this lets in


def _correlation(z: Floats) -> float:
    return float(np.sum(z[1:] * z[:-1]) / (np.sum(z * z) + 1e-300))


def _periodogram(t: Floats, z: Floats, rho: float, most: float) -> Floats:
    """Of the scores z, up to the `most` repeats, after the filter that would whiten AR(1) noise."""
    # On a grid that is finer than the points, so that months and other uneven steps keep their phase.
    cells = 2 << t.size.bit_length()
    grid = np.bincount(np.rint(t[1:] * cells).astype(np.intp), z[1:] - rho * z[:-1])
    return np.abs(np.fft.rfft(grid, _FINER * cells)[: math.ceil(_FINER * most)]) ** 2


def _surprise(height: float, powers: Floats, place: int) -> float:
    """-log of the chance that noise with these `powers` reaches such a height at that place."""
    near, around = (powers[max(place - _FINER * side, 0) : place + _FINER * side] for side in _SIDES)
    # The powers are exponential, and the median of m of them is as good as the mean of m/2.
    mean, known_from = max(map(np.median, (near, around, powers))) / math.log(2), around.size / _FINER / 2
    return known_from * math.log1p(height / (mean + 1e-300) / known_from)


def _wave(t: Floats, z: Floats, roots: Floats, repeats: float) -> Floats:
    """The least-squares wave, for t from 0 to 1. It may drift in size and phase, as seasons grow with a trend."""
    drift = np.polynomial.legendre.legvander(2 * t - 1, int(np.clip(repeats // 6, 1, 3)))
    angle = 2 * math.pi * repeats * t[:, None]
    terms = np.hstack([drift * np.cos(angle), drift * np.sin(angle)])
    weighted = terms * roots[:, None]
    gram, moments = np.einsum("ia,ib->ab", weighted, weighted), np.einsum("ia,i->a", weighted, z)
    return np.asarray(np.einsum("ia,a->i", terms, np.linalg.lstsq(gram, moments, rcond=1e-6)[0]))


def _in_piece(x: Floats, residuals: Floats, weights: Floats, longest: float) -> Cycle:
    length, roots = float(x[-1] - x[0]), np.sqrt(weights)
    t, values, periods = (x - x[0]) / length, np.zeros(x.size), list[tuple[float, float]]()
    most = min(0.5 / float(np.median(np.diff(t)) + 1e-300) + 1, x.size)  # repeats that the points can show
    first, needed = math.ceil(_FINER * max(x.size / longest, _FEWEST_REPEATS)), math.log(most / _FALSE_ALARMS)
    while first < _FINER * most and len(periods) < _MOST_LINES:
        z = roots * (residuals - values)
        powers = _periodogram(t, z, max(_correlation(z), 0), most)
        peak = first + int(powers[first:].argmax())
        if np.sum(z * z) < _ROUNDING * weights.sum() or _surprise(powers[peak], powers, peak) < needed / 2:
            break
        # A cycle makes the noise look more correlated than it is, and that filter would take too much of the peak.
        wave = _wave(t, z, roots, peak / _FINER)
        rho = _correlation(z - roots * wave)
        height = _periodogram(t, roots * wave, rho, most)[peak]
        if _surprise(height, _periodogram(t, z, rho, most), peak) < needed:
            break
        values += wave
        periods.append((float(np.sum(weights * wave**2)), length * _FINER / peak))
    largest = max(periods, default=(0.0, 0.0))[0]
    period = max((period for power, period in periods if power >= largest / 4), default=0.0)
    # Following takes over two parameters for each repeat.
    return Cycle(values, period, bool(largest * period > 2 * length * np.mean(weights * (residuals - values) ** 2)))


def find_cycle(x: Floats, residuals: Floats, weights: Floats, longest: float = math.inf) -> Cycle | None:
    """The sum of all the cycles that last no more than `longest` points. The residuals count in spreads of y."""
    ends = np.linspace(0, x.size, -(-x.size // _PIECE) + 1).astype(np.intp)
    pieces = in_parallel(
        lambda part: _in_piece(x[part], residuals[part], weights[part], longest), list(map(slice, ends, ends[1:]))
    )
    strongest = max(pieces, key=lambda piece: float(np.sum(piece.values**2)))
    return strongest._replace(values=np.concatenate([piece.values for piece in pieces])) if strongest.period else None
