"""The interpolated surface: local fits at the vertices of a k-d tree, blended in between.

Its smoother matrix is L = B·A, where A holds the weights on y of each vertex's value and slopes, and B the few
blending weights of each row. So every statistic comes from small matrices over those slots, such as A·Aᵀ.
"""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from nearfit.core.lazy import lazy
from nearfit.core.threads import blocks, in_parallel
from nearfit.data.arrays import Floats, Indices
from nearfit.local.engines.kdtree import KdTree
from nearfit.local.engines.matrices import product
from nearfit.local.engines.surface import blend, gradients, quadratic_forms
from nearfit.local.estimate import Estimates
from nearfit.local.loess.direct import DirectSmoother
from nearfit.local.loess.vertices import VertexFits
from nearfit.local.smoother import Layout, Smoother
from nearfit.local.solve import Want

MOST_SLOTS = 8000  # for standard errors and exact statistics, which keep square matrices over the slots
_BLOCK = 1 << 15  # blending weights held at once
_ROWS = 2048


def _gram(lines: Floats, weights: Floats) -> Floats:
    return product(lines * weights, lines.T, symmetric=True)


@dataclass(frozen=True, eq=False)
class InterpolatedSmoother(Smoother):
    tree: KdTree = field(kw_only=True)
    limits: Floats = field(kw_only=True)  # [(low, high), predictor, 1], of the data

    @property
    def _size(self) -> int:
        """The slots of a vertex."""
        return len(self.tree.vertices) + 1

    @lazy
    def _direct(self) -> Smoother:
        return DirectSmoother(self.rows, self.bandwidth, self.model, None, self.robustness, self.noise)

    @lazy
    def _vertices(self) -> VertexFits:
        quiet = DirectSmoother(self.rows, self.bandwidth, self.model, None, self.robustness)
        return VertexFits(quiet, self.tree.vertices)

    def with_noise(self, *columns: Floats) -> Smoother:
        other = super().with_noise(*columns)
        vars(other)["_vertices"] = self._vertices
        return other

    def lay_out(self, queries: Floats) -> None:
        return None

    def weights_at(self, query: Floats) -> Floats:
        return self._direct.weights_at(query)

    def at(self, queries: Floats, want: Want, layout: Layout | None = None) -> Estimates:
        """Outside the data, and for coefficients, this is the local fit itself. Only own points have a leverage."""
        if want is Want.COEFFICIENTS:
            return self._direct.at(queries, want)
        own = queries is self.rows.ordering.points
        at = np.ascontiguousarray(queries[None] if queries.ndim == 1 else queries)
        order = self.tree.order if own else None  # leaf by leaf, the way down the tree is easy to foresee
        at = at if order is None else at.take(order, axis=1)
        table, flags = np.zeros((want.count(0), at.shape[1])), np.zeros(at.shape[1], np.uint8)
        values, vertex_flags = self._vertices.slots, self._vertices.flags
        operators = self._vertices.operators if own and want is not Want.VALUE else None
        products = self._products if want is Want.VARIANCES else []
        flagged = bool(np.count_nonzero(vertex_flags))

        def interpolate(part: slice) -> None:
            slots, weights = blend(self.tree, at, part.start, values, table[0, part], flagged or want is not Want.VALUE)
            if operators:
                table[1, part] = operators.mixed(np.ascontiguousarray(at[:, part]), slots, weights)
            for row, matrix in enumerate(products, 2):
                quadratic_forms(slots, weights, matrix, table[row, part])
            if len(products) == 1:
                table[3, part] = table[2, part]
            if flagged:
                flags[part] = np.bitwise_or.reduce(vertex_flags[slots // self._size] * (weights != 0), axis=1)

        in_parallel(interpolate, blocks(at.shape[1], max(4 * _BLOCK // self._size**3, 512)))
        if order is not None:
            for line in (*table, flags) if flagged else table:
                line[order] = line.copy()
        if not own and (outside := self._outside(at)).size:
            table[:, outside], flags[outside], _ = self._direct.at(queries[..., outside], want)
        return Estimates(table, flags, np.empty(0, np.intp))

    def _outside(self, at: Floats) -> Indices:
        return np.flatnonzero(((at < self.limits[0]) | (at > self.limits[1])).any(axis=0))

    def slopes(self, queries: Floats) -> Floats:
        """[predictor, query]: those of the surface or, outside the data, of the local fit. For several predictors."""
        slopes = gradients(self.tree, np.ascontiguousarray(queries), self._vertices.slots)
        if (outside := self._outside(queries)).size:
            slopes[:, outside] = self._direct.at(queries[:, outside], Want.COEFFICIENTS).table[1 : self._size]
        return slopes

    def _blending(self, z: Floats) -> tuple[Indices, Floats]:
        return blend(self.tree, z, 0, self._vertices.slots, np.empty(z.shape[1]), keep=True)

    def _vertices_near(self, z: Floats) -> Indices:
        """Those that some points blend, or may have weight in."""
        is_near = self._vertices.operators.reach(z)
        is_near[self._blending(z)[0][:, :: self._size] // self._size] = True
        return np.flatnonzero(is_near)

    def _add_up(self, count: int, terms: Callable[[Indices, Floats, Indices, Floats], list[Floats]]) -> list[Floats]:
        """The sums over all points of `count` matrices over the slots.

        `terms` is given some neighbouring points, by number and by place, the slots of the vertices near them, and A/W.
        """
        size, slots = self._size, self.tree.vertices.shape[1] * self._size
        if slots > MOST_SLOTS:
            raise ValueError(
                f"the surface has {self.tree.vertices.shape[1]:,} vertices, too many for standard errors (the limit "
                f'is {MOST_SLOTS // size:,}); use a larger span or cell, or surface="direct"'
            )
        operators, points = self._vertices.operators, np.atleast_2d(self.rows.ordering.points)
        order = np.arange(points.shape[1]) if self.tree.order is None else self.tree.order
        parts = blocks(order.size, _ROWS if slots < 1000 or size == 2 else _ROWS // 4)
        numbers = np.arange(slots).reshape(-1, size)

        def add(part: slice) -> tuple[Indices, list[Floats]]:
            z = points.take(order[part], axis=1)
            near = slice(None) if len(parts) == 1 else self._vertices_near(z)
            used = numbers[near].ravel()
            return used, terms(order[part], z, used, operators.on(near, z).reshape(used.size, -1))

        if len(parts) == 1:
            return [np.ascontiguousarray(each) for each in add(parts[0])[1]]
        totals = np.zeros((count, slots, slots))
        for batch in blocks(len(parts), 64 if size < 4 else 8):
            for used, matrices in in_parallel(add, parts[batch]):
                for sum_so_far, matrix in zip(totals, matrices, strict=True):
                    sum_so_far[np.ix_(used, used)] += matrix
        return list(totals)

    @lazy
    def _products(self) -> list[Floats]:
        """(A/W)·c·(A/W)ᵀ for each column c of `noise`, or only one if they are equal."""
        noise = self.noise[: 1 + bool(np.count_nonzero(self.noise[0] != self.noise[1]))]
        return self._add_up(len(noise), lambda chosen, _, __, fits: [_gram(fits, c[chosen]) for c in noise])

    def fourth_order_trace(self) -> float:
        """tr N², where N = (I - L)(I - L)ᵀ - I, by cycling each product of L = B·A down to the slots."""
        ordering = self.rows.ordering
        weights = np.ones(self.rows.y.size) if self.weights is None else self.weights
        counts, merged, squares = (ordering.merge(weights**power) for power in range(3))

        def terms(chosen: Indices, z: Floats, used: Indices, fits: Floats) -> list[Floats]:
            slots, shares = self._blending(z)
            cells = used.searchsorted(slots) * chosen.size + np.arange(chosen.size)[:, None]
            blending = np.asarray(np.bincount(cells.ravel(), shares.ravel(), fits.size), np.float64).reshape(fits.shape)
            return [
                _gram(blending, counts[chosen]),
                product(fits * merged[chosen], blending.T),
                _gram(fits, squares[chosen]),
            ]

        btb, ab, aat = self._add_up(3, terms)
        outer = aat @ btb  # has the traces of L·Lᵀ
        return float(2 * np.sum(ab * ab.T) + 2 * np.trace(outer) - 4 * np.sum(ab * outer.T) + np.sum(outer * outer.T))
