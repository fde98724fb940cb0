"""The cells engine for two and three predictors: Gaussian sums through a sparse lattice.

In units of the bandwidth, a Gaussian is the convolution of two narrower ones, and the trapezoidal rule on nodes g
that are h apart gives that integral to rounding. With Hermite's polynomials He, along each axis,

    exp(-(x - q)²/2)·(x - q)ᵃ  =  h·√(2/π) · Σ  exp(-(x - g)²) · exp(-(g - q)²)·Heₐ(2·(g - q)).

The first factor knows nothing of the query, so each node caches Σ c·exp(-‖x - g‖²) over the rows. The second knows
nothing of the rows, so a query reads all its sums from the patch of nodes around it. Both factors split by axis, which
makes the work for the points of one cell a few matrix products.

Nodes are stored in blocks, and only where they are asked for. Their values add over any chunks of the rows.
Two predictors are held as three, with a single node on the first axis.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from nearfit.core.jit import helper, kernel
from nearfit.core.lanes import aligned_empty, exp, keep_loops_rolled, load, splat, store, total, where
from nearfit.core.lazy import lazy
from nearfit.core.threads import blocks, in_parallel, thread_count
from nearfit.data.arrays import Floats, Indices
from nearfit.local.engines.matrices import multiply
from nearfit.local.engines.sums import LANES
from nearfit.local.ordering import Ordering
from nearfit.local.sorting import take

_CELL = 4  # nodes along a cell
_BITS = 17  # of a cell's number on each axis: the three fit the digits of a float
_TILE = 32  # points handled at once
_ROUNDING = 2e-15
_CORNERS = np.indices((2, 2, 2)).reshape(3, 1, 8)


@dataclass(frozen=True, eq=False)
class Mesh:
    """Where the cells and nodes lie. Cells are centred on multiples of `side`, which are exact in floating point."""

    side: Floats
    bandwidth: Floats
    first: Floats  # the multiple at which the numbers of the cells start
    nodes: int  # along a patch, and along a block

    @classmethod
    def around(cls, middle: Floats, bandwidth: Floats, degree: int) -> "Mesh":
        """Higher moments need closer nodes, and so more of them."""
        spacing, nodes = (0.375, 32) if degree < 2 else (0.32, 40)
        mantissa, exponent = np.frexp(_CELL * spacing * bandwidth)
        side = np.ldexp(np.round(512 * mantissa), exponent - 9)
        return cls(side, bandwidth, np.round(middle / side) - 2 ** (_BITS - 1), nodes)

    @property
    def is_exact(self) -> bool:
        return bool(np.abs(self.first).max() < 2**42)

    @property
    def patch(self) -> tuple[int, int, int]:
        return self.nodes if self.side.size == 3 else 1, self.nodes, self.nodes

    @lazy
    def spacing(self) -> Floats:
        return self.side / self.bandwidth / _CELL

    @lazy
    def ladder(self) -> Floats:
        """[axis, node]: the nodes of a patch, in bandwidths from the centre of its cell."""
        return np.outer(self.spacing, np.arange(self.nodes) - (self.nodes - 1) / 2)

    def errors(self, order: int) -> tuple[float, float, float]:
        """In moments up to this order, for each unit of: the largest node in a patch, on its rim; and Σ|c|."""
        h, predictors = float(self.spacing.max()), self.side.size
        reach, mass = (self.nodes - _CELL + 1) / 2 * float(self.spacing.min()), math.sqrt(2) ** predictors
        aliasing = 2 * math.exp(-(math.pi**2) / 2 / h**2) * (math.pi / h + 2) ** order
        inside = mass * (predictors * aliasing + _ROUNDING * math.sqrt(math.factorial(order)))
        return inside, mass * math.exp(-(reach**2)) * (2 * reach) ** order, math.exp(-2 * reach**2) * 12.0**order


class Placed(NamedTuple):
    """Points in the order of their cells."""

    order: Indices  # which points these are
    offsets: Floats  # [axis, point]: in bandwidths from the centre of the cell
    bounds: Indices  # where each cell's points start, and where the last end
    shifts: Indices  # [cell, 3]: the node of the first block at which the cell's patch starts
    blocks: Indices  # [cell, corner]: the keys of the blocks that the patch overlaps

    @classmethod
    def on(cls, mesh: Mesh, z: Floats) -> "Placed":
        """Points beyond the numbered cells are gathered in the outermost ones, for which no block may be kept."""
        offsets, numbers = np.empty(z.shape), np.empty(z.shape)

        def locate(part: slice) -> None:
            side, first = mesh.side[:, None], mesh.first[:, None]
            multiples = np.rint(z[:, part] / side)
            offsets[:, part] = (z[:, part] - multiples * side) / mesh.bandwidth[:, None]
            numbers[:, part] = np.clip(multiples - first, 0, 2**_BITS - 1)

        in_parallel(locate, blocks(z.shape[1], 1 << 14))
        keys = numbers[0] - numbers[0].min()
        for along_axis in numbers[1:]:  # small keys sort faster
            keys *= np.ptp(along_axis) + 1
            keys += along_axis
        by_cell = Ordering(keys)
        order, bounds = by_cell.rows, np.append(0, np.cumsum(by_cell.counts))
        cells = np.zeros((3, bounds.size - 1), np.intp)
        cells[-len(z) :] = numbers[:, order[bounds[:-1]]]
        first_block, shifts = np.divmod(_CELL * cells, mesh.nodes)
        i, j, k = first_block[:, :, None] + _CORNERS * (shifts[:, :, None] > 0)
        offsets = np.stack([take(each, order) for each in offsets])
        return cls(order, offsets, bounds, shifts.T.copy(), (i << _BITS | j) << _BITS | k)

    def crowded_blocks(self, mesh: Mesh, least: float) -> Indices:
        """The keys of all that the points need in those regions, as large as a block, that hold `least` of them."""
        regions = np.unique(self.blocks[:, 0], return_inverse=True)[1]
        keys = np.unique(self.blocks[np.bincount(regions, np.diff(self.bounds))[regions] >= least])
        numbers = keys >> _BITS * np.arange(mesh.side.size)[:, None] & (2**_BITS - 1)
        return np.asarray(keys[((numbers > 0) & (numbers < (2**_BITS - 1) * _CELL // mesh.nodes)).all(axis=0)])

    def pieces(self, size: int) -> list["Placed"]:
        """Runs of at most `size` points."""

        def piece(part: slice) -> Placed:
            first, last = self.bounds.searchsorted([part.start, part.stop - 1], "right") - 1
            bounds, cells = self.bounds[first : last + 2].clip(part.start, part.stop), slice(first, last + 1)
            offsets = np.ascontiguousarray(self.offsets[:, part])
            return Placed(self.order[part], offsets, bounds - part.start, self.shifts[cells], self.blocks[cells])

        return [piece(part) for part in blocks(self.order.size, size)]


def _find(keys: Indices, wanted: Indices) -> Indices:
    """The places of some keys among ascending ones, or -1."""
    places = keys.searchsorted(wanted)
    return np.where(np.append(keys, -1)[places] == wanted, places, -1)


@helper
def _in_block(node: tuple[int, int, int], shift: Indices, size: int) -> tuple[int, int, int, int]:
    """The corner whose block holds a node of a patch, and the node's place there."""
    i, j, k = node[0] + shift[0], node[1] + shift[1], node[2] + shift[2]
    over_i, over_j, over_k = i >= size, j >= size, k >= size
    return 4 * over_i + 2 * over_j + over_k, i - size * over_i, j - size * over_j, k - size * over_k


@kernel
def _spread(offsets: Floats, columns: Floats, bounds: Indices, shifts: Indices, corners: Indices, ladder: Floats,
            bells: Floats, scaled: Floats, patch: Floats, values: Floats) -> None:  # fmt: skip
    """Add Σ c·exp(-‖x - g‖²) to the nodes. `bells` is [3, point, node], and 1 on an axis that is missing."""
    keep_loops_rolled()
    size, missing = ladder.shape[1], 3 - len(ladder)
    for cell in range(len(shifts)):
        if max(corners[cell]) < 0:
            continue
        for first in range(bounds[cell], bounds[cell + 1], _TILE):
            count = min(_TILE, bounds[cell + 1] - first)
            for axis in range(len(ladder)):
                for point in range(count):
                    for node in range(0, size, LANES):
                        gap = load(ladder, (axis, node), LANES) - offsets[axis, first + point]
                        store(bells, (missing + axis, point, node), exp(0.0 - gap * gap))
            for column in range(len(columns)):
                for i in range(patch.shape[1]):
                    for point in range(count):
                        factor = columns[column, first + point] * bells[0, point, i]
                        for j in range(0, size, LANES):
                            store(scaled, (point, j), factor * load(bells, (1, point, j), LANES))
                    multiply(scaled.T, bells[2], patch[column, i], size, count, first > bounds[cell])
        for column in range(len(columns)):
            for i in range(patch.shape[1]):
                for j in range(size):
                    for k in range(0, size, _CELL):
                        corner, a, b, c = _in_block((i, j, k), shifts[cell], size)
                        if corners[cell, corner] >= 0:
                            place = corners[cell, corner], column, a, b, c
                            store(values, place, load(values, place, _CELL) + load(patch, (column, i, j, k), _CELL))


@helper
def _fetch(values: Floats, column: int, corners: Indices, shift: Indices, patch: Floats) -> tuple[float, float]:
    """Copy a patch from its blocks. Return about the largest size of any node, and of those on its rim."""
    size, largest, on_rim = patch.shape[1], splat(0.0, _CELL), splat(0.0, _CELL)
    for i in range(len(patch)):
        for j in range(size):
            outer = min(j, size - 1 - j) < _CELL or (len(patch) > 1 and min(i, size - 1 - i) < _CELL)
            for k in range(0, size, _CELL):
                corner, a, b, c = _in_block((i, j, k), shift, size)
                nodes = load(values, (corners[corner], column, a, b, c), _CELL)
                store(patch, (i, j, k), nodes)
                largest = where(largest < abs(nodes), abs(nodes), largest)
                if outer or k == 0 or k == size - _CELL:
                    on_rim = where(on_rim < abs(nodes), abs(nodes), on_rim)
    return total(largest) / 2, total(on_rim) / 2


@helper
def _hermite_functions(ladder: Floats, offsets: Floats, first: int, count: int, functions: Floats) -> None:
    """[3, a, point, node]: exp(-(g - q)²)·Heₐ(2·(g - q))."""
    for axis in range(len(ladder)):
        for point in range(count):
            for node in range(0, ladder.shape[1], LANES):
                gap = load(ladder, (axis, node), LANES) - offsets[axis, first + point]
                before, function = splat(0.0, LANES), exp(0.0 - gap * gap)
                for a in range(functions.shape[1]):
                    store(functions, (3 - len(ladder) + axis, a, point, node), function)
                    before, function = function, 2 * gap * function - a * before


@kernel
def _read(values: Floats, offsets: Floats, bounds: Indices, shifts: Indices, corners: Indices, ladder: Floats,
          exponents: Indices, scales: Floats, orders: Indices, errors: Floats, functions: Floats, patch: Floats,
          slab: Floats, lines: Floats, sums: Floats) -> None:  # fmt: skip
    """Sum each patch against the Hermite functions: over its second axis, its first, and then its last."""
    keep_loops_rolled()
    size, depth, error = ladder.shape[1], patch.shape[1], sums.shape[1] - 1
    for cell in range(len(shifts)):
        if min(corners[cell]) < 0:
            continue
        for column in range(len(orders)):
            largest, on_rim = _fetch(values, column, corners[cell], shifts[cell], patch[column])
            for q in range(bounds[cell], bounds[cell + 1]):
                sums[column, error, q] = errors[column, 0] * largest + errors[column, 1] * on_rim + errors[column, 2]
        for first in range(bounds[cell], bounds[cell + 1], _TILE):
            count = min(_TILE, bounds[cell + 1] - first)
            _hermite_functions(ladder, offsets, first, count, functions)
            for column in range(len(orders)):
                for i in range(depth):
                    for b in range(orders[column] + 1):
                        multiply(
                            functions[1, b], patch[column, i], slab if depth > 1 else lines[0, b], count, size, False
                        )
                        for a in range(orders[column] + 1 - b if depth > 1 else 0):
                            for q in range(count):
                                factor = functions[0, a, q, i]
                                for k in range(0, size, LANES):
                                    term = factor * load(slab, (q, k), LANES)
                                    store(lines, (a, b, q, k), term + load(lines, (a, b, q, k), LANES) if i else term)
                for slot in range(error):
                    a, b, c = exponents[slot, 0], exponents[slot, 1], exponents[slot, 2]
                    for q in range(count if a + b + c <= orders[column] else 0):
                        running = splat(0.0, LANES)
                        for k in range(0, size, LANES):
                            running += load(lines, (a, b, q, k), LANES) * load(functions, (2, c, q, k), LANES)
                        sums[column, slot, first + q] = scales[slot] * total(running)


def _filled(number: float, *shape: int) -> Floats:
    array = aligned_empty(*shape)
    array[...] = number
    return array


@dataclass(frozen=True, eq=False)
class Lattice:
    """Some columns of the rows, spread over the nodes of some blocks."""

    mesh: Mesh
    keys: Indices  # of the blocks, ascending
    values: Floats  # [block, column, node, node, node]
    magnitudes: Floats  # Σ|c| for each column

    @classmethod
    def of(cls, mesh: Mesh, rows: Placed, columns: Floats, keys: Indices) -> "Lattice":
        """The rows' share of the blocks with these keys."""

        def spread(piece: Placed) -> Lattice:
            touched, some = np.intersect1d(keys, piece.blocks), columns.take(piece.order, axis=1)
            values = _filled(0, touched.size, len(columns), *mesh.patch)
            _spread(piece.offsets, some, piece.bounds, piece.shifts, _find(touched, piece.blocks), mesh.ladder,
                    _filled(1, 3, _TILE, mesh.nodes), aligned_empty(_TILE, mesh.nodes),
                    aligned_empty(len(columns), *mesh.patch), values)  # fmt: skip
            return cls(mesh, touched, values, np.abs(some).sum(axis=1))

        pieces = rows.pieces(1 << 15 if mesh.side.size == 2 else 1 << 12)
        batches = (in_parallel(spread, pieces[batch]) for batch in blocks(len(pieces), 4 * thread_count()))
        return cls.added(mesh, keys, len(columns), (part for batch in batches for part in batch))

    @classmethod
    def added(cls, mesh: Mesh, keys: Indices, columns: int, parts: Iterable["Lattice"]) -> "Lattice":
        """The lattice of all the rows of the parts, whose blocks are among `keys`."""
        values, magnitudes = _filled(0, keys.size, columns, *mesh.patch), np.zeros(columns)
        for part in parts:
            for place, block in zip(keys.searchsorted(part.keys), part.values, strict=True):
                values[place] += block
            magnitudes += part.magnitudes
        return cls(mesh, keys, values, magnitudes)

    def read(self, queries: Placed, exponents: Indices, orders: list[int], unit: float, sums: Floats) -> None:
        """Write the sums [column, slot, query] of c·K·((x - query)/bandwidth·unit)^exponents, and then their error.

        Each column gets the slots up to its order. Queries whose patch is not stored get nothing.
        """
        mesh, most = self.mesh, max(orders) + 1
        scales = np.prod(mesh.spacing * math.sqrt(2 / math.pi)) * unit ** exponents.sum(axis=1)
        errors = np.array([mesh.errors(order) for order in orders])
        errors[:, 2] *= self.magnitudes
        _read(self.values, queries.offsets, queries.bounds, queries.shifts, _find(self.keys, queries.blocks),
              mesh.ladder, np.pad(exponents, ((0, 0), (3 - mesh.side.size, 0))), scales, np.array(orders), errors,
              _filled(0, 3, most, _TILE, mesh.nodes), aligned_empty(len(orders), *mesh.patch),
              aligned_empty(_TILE, mesh.nodes), aligned_empty(most, most, _TILE, mesh.nodes), sums)  # fmt: skip
