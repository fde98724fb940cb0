"""The local fits at the vertices of the tree, which the interpolated surface blends."""

from dataclasses import dataclass
from typing import NamedTuple, cast

import numpy as np

from nearfit.core.lazy import lazy
from nearfit.data.arrays import Bits, Floats
from nearfit.local.bandwidth import Nearest
from nearfit.local.engines.flags import Flag
from nearfit.local.engines.sums import Windows
from nearfit.local.loess.operators import CarefulFits, Operators, operators, rows_with_weight
from nearfit.local.loess.powers import PlainFits
from nearfit.local.smoother import Layout, Smoother
from nearfit.local.solve import Want, solve

_FEW_PAIRS = 1 << 20  # vertices times rows, for which choosing an engine would take longer than the slowest does


class _Found(NamedTuple):
    coefficients: Floats  # [term, vertex]
    flags: Bits
    source: PlainFits | CarefulFits | None = None  # of the operators, if the sums have been kept


@dataclass(frozen=True, eq=False)
class VertexFits:
    """Each vertex has a slot for its value, and one for each slope."""

    direct: Smoother
    at: Floats  # [predictor, vertex]

    @lazy
    def _found(self) -> _Found:
        return self._by_powers() or self._carefully() or self._by_engines()

    def _by_powers(self) -> _Found | None:
        k = cast(Nearest, self.direct.bandwidth).k
        fits = PlainFits.of(self.direct, self.at[0], k) if len(self.at) == 1 else None
        return fits and _Found(fits.coefficients, np.zeros(self.at.size, np.uint8), fits)

    def _carefully(self) -> _Found | None:
        """Not for one predictor, which promises more digits, nor where terms must be dropped or windows widened."""
        direct, metric = self.direct, self.direct.bandwidth.metric
        if metric is None or self.at.shape[1] * direct.rows.y.size > _FEW_PAIRS:
            return None
        rows, terms = rows_with_weight(direct), direct.model.terms(metric.size)
        fits = CarefulFits.of(rows, Windows(self.at, direct.bandwidth.at(self.at)), terms, metric)
        if not fits.has_distinct_terms and len(terms.determined_by(rows.x, metric)) < len(terms):
            return None
        flags = cast(Bits, fits.sums.flags) | fits.is_empty * np.uint8(Flag.EMPTY_WINDOW)
        if direct.robustness is not None and np.count_nonzero(flags):
            return None
        solve(fits.sums, Want.COEFFICIENTS, np.inf, np.inf, table := np.empty((len(terms), flags.size)))
        return _Found(table, flags, fits)

    @property
    def _queries(self) -> Floats:
        return self.at[0] if len(self.at) == 1 else self.at

    @lazy
    def _layout(self) -> Layout | None:
        return self.direct.lay_out(self._queries)

    def _by_engines(self) -> _Found:
        return _Found(*self.direct.at(self._queries, Want.COEFFICIENTS, self._layout)[:2])

    @lazy
    def slots(self) -> Floats:
        table, slots = self._found.coefficients, np.zeros((self.at.shape[1], len(self.at) + 1))
        slots[:, : len(table)] = table[: slots.shape[1]].T
        return slots.ravel()

    @property
    def flags(self) -> Bits:
        return self._found.flags

    @lazy
    def operators(self) -> Operators:
        """Of the slots."""
        source, size = self._found.source, len(self.at) + 1
        return source.operators(size) if source else operators(self.direct, self.at, size, self._layout)
