"""What is kept of a chunk for one bandwidth: stand-ins for the fit, an outline for neighbours, and bins for bands."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from nearfit.data.arrays import Floats, Mask
from nearfit.data.sample import Sample
from nearfit.data.scale import binary_unit, centre_and_spread
from nearfit.local.engines.cells import CELL, compressed, on_finer_grids
from nearfit.local.engines.chebyshev import ORDER, exact_width
from nearfit.local.engines.stand_ins import GAIN, SIDE, Crowds, nodes_across
from nearfit.local.engines.sums import Points
from nearfit.local.ordering import Ordering, Scatter
from nearfit.local.prepared import relative_weights
from nearfit.local.summarised.bins import Bins, Boxes

MOST_POINTS = 3_000_000  # stand-ins and bins
_BIN = {1: 1 / 8, 2: 1 / 2, 3: 0.7}  # bandwidths
_LEAST_KEPT = 32  # on several predictors, at each end of an outline's cell


class Units(NamedTuple):
    """What all chunks count y and the weights in."""

    centre: float
    spread: float
    y: float
    weight: float

    @classmethod
    def of(cls, pilot: Sample) -> "Units":
        centre, spread = centre_and_spread(pilot.y)
        weight = 1.0 if pilot.weights is None else binary_unit(pilot.weights.max())
        return cls(centre, spread, binary_unit(spread or 1.0), weight)

    def serve_for(self, right: "Units") -> bool:
        """Whether these, from a first glance, cost no digits that matter."""
        sizes = self.y / right.y, self.weight / right.weight
        return abs(self.centre - right.centre) <= 100 * right.spread and all(1e-20 < each < 1e20 for each in sizes)

    def weights(self, rows: Sample) -> Floats | None:
        return relative_weights(rows, self.weight)


class Plan(NamedTuple):
    tau: Floats
    neighbors: int | None
    degree: int
    units: Units

    @property
    def scales(self) -> Floats:
        """Powers of two near the bandwidths, which keep the squares of distances in range."""
        return np.ldexp(1.0, np.frexp(self.tau)[1])[:, None]

    @property
    def spare(self) -> int:
        """Nodes on each axis of a cell, beyond those that the kernel alone needs."""
        return 2 * self.degree + 1

    @property
    def boxes(self) -> Boxes:
        return Boxes(_BIN[self.tau.size] * self.tau)

    @property
    def cells(self) -> tuple[Floats, int]:
        """The sides of those that have stand-ins, at their widest, and about the most points that one keeps."""
        if self.tau.size == 1:
            return np.array([exact_width(CELL * float(self.tau[0]))]), GAIN * ORDER
        return SIDE * self.tau, GAIN * (nodes_across(SIDE) + self.spare) ** self.tau.size

    def condensed(self, x: Floats, columns: Floats, spare: int, gain: int = GAIN) -> Points:
        """Points of several predictors, with stand-ins for those of crowded cells."""
        crowds = Crowds(x / self.scales, (self.scales[:, 0] / self.tau) ** 2, gain)
        found = crowds.condensed(Points(crowds.z, columns), spare)
        return Points(found.x * self.scales, found.columns)

    def width(self, limits: Floats) -> float:
        """Of the cells of one predictor. They are halved to suit the range, so those of chunks nest."""
        widest, (low, high) = self.cells[0].item(), limits[0]
        return math.ldexp(widest, min(math.frexp((high - low) / 64 / widest)[1] - 1, 0))

    def outline_cells(self, x: Floats) -> Ordering:
        """They are so small that a query within one that is crowded has its neighbours near enough."""
        cells = np.floor(x / (2 * self.tau[:, None] / math.sqrt(len(x))))
        return Ordering(cells[0]) if len(x) == 1 else Scatter(cells, merge_ties=True)

    @property
    def kept(self) -> int:
        return max(self.neighbors or 0, _LEAST_KEPT * (self.tau.size > 1))

    def outline(self, x: Floats) -> Floats:
        """The first and the last distinct x of each cell. On one predictor no others are anyone's far neighbours."""
        if not self.neighbors:
            return x[:, :0]
        points = np.unique(x[0])[None] if len(x) == 1 else Scatter(x, merge_ties=True).points
        cells = self.outline_cells(points)
        after = cells.to_input(np.cumsum(cells.counts)) - cells.unsort(np.arange(points.shape[1]))
        return np.asarray(points[:, (after <= self.kept) | (cells.to_input(cells.counts) - after <= self.kept)])

    def are_thinned(self, outline: Floats) -> Mask:
        """Which points of an outline are in cells that may have lost others."""
        cells = self.outline_cells(outline)
        return np.asarray(cells.to_input(cells.counts > 2 * self.kept))


@dataclass(frozen=True, eq=False)
class Summary:
    plan: Plan
    x: Floats  # [predictor, point]: rows, and stand-ins for those of crowded cells
    columns: Floats  # w and w·(y - centre)
    grain: Floats  # as in `Points`, on one predictor
    magnitudes: Floats
    outline: Floats
    bins: Bins

    @classmethod
    def of(cls, plan: Plan, rows: Sample, robustness: Floats | None = None, columns: Floats | None = None) -> "Summary":
        """`columns` are added up in each bin."""
        limits, units, weights = np.array(rows.limits), plan.units, plan.units.weights(rows)
        if robustness is not None:
            weights = robustness if weights is None else weights * robustness
        if len(rows.x) == 1:
            points = compressed(rows.x[0], rows.y, weights, units.centre, plan.width(limits), rows.limits[0])
            magnitudes = points.magnitudes
        else:
            w = np.ones(rows.y.size) if weights is None else weights
            both = np.stack([w, w * (rows.y - units.centre)])
            points, magnitudes = plan.condensed(rows.x, both, plan.spare), np.abs(both).sum(axis=1)
        positive = weights if robustness is None or weights is None else weights.clip(1e-100)
        bins = Bins.of(rows.x, rows.y, positive, limits, plan.boxes, units.y, columns)
        return cls._checked(plan, points, magnitudes, plan.outline(rows.x), bins)

    @classmethod
    def _checked(cls, plan: Plan, points: Points, magnitudes: Floats, outline: Floats, bins: Bins) -> "Summary":
        if points.columns.shape[1] + bins.rows.size > MOST_POINTS:
            raise ValueError(
                f"tau is so small beside the range of the data that a summary would have over {MOST_POINTS:,} points; "
                "use a larger tau, or fit a part of the data at a time"
            )
        grain = np.empty(0) if points.grain is None else points.grain
        kept = points.columns[0] != 0  # robust passes have rejected the others
        x, columns = (np.atleast_2d(each).compress(kept, axis=1) for each in (points.x, points.columns))
        return cls(plan, x, columns, grain[kept] if grain.size else grain, magnitudes, outline, bins)

    @classmethod
    def merged(cls, parts: list["Summary"]) -> "Summary":
        """Stand-ins are weighted points like any others, and are summarised again."""
        plan, bins = parts[0].plan, Bins.merged([part.bins for part in parts])
        x, columns, grain, outline = (
            np.concatenate([getattr(part, name) for part in parts], axis=-1)
            for name in ("x", "columns", "grain", "outline")
        )
        if len(x) == 1:
            points = on_finer_grids(x[0], columns, grain, plan.width(bins.limits))
        else:
            points = plan.condensed(x, columns, plan.spare)
        magnitudes = np.sum([part.magnitudes for part in parts], axis=0)
        return cls._checked(plan, points, magnitudes, plan.outline(outline), bins)
