"""The exact median of values that come in chunks.

Non-negative floats sort like their bits. So a pass counts the leading bits of the values in a bracket, and the next
pass looks only among those that share the median's. Once a bracket holds few values, all their bits are counted.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from nearfit.data.arrays import Floats, Indices
from nearfit.data.sample import Sample

_FEW = 1 << 18  # values
_BITS = 14  # told apart in each pass
_EVERYTHING = 0, 2**63 - 1


class _Tally(NamedTuple):
    below: int
    keys: Indices
    counts: Indices

    @classmethod
    def merged(cls, parts: "tuple[_Tally, ...]") -> "_Tally":
        keys, places = np.unique(np.concatenate([part.keys for part in parts]), return_inverse=True)
        counts = np.bincount(places, np.concatenate([part.counts for part in parts])).astype(np.intp)
        return cls(sum(part.below for part in parts), keys, counts)


class _Bracket(NamedTuple):
    low: int
    high: int
    values: float  # about how many it holds

    @property
    def shift(self) -> int:
        return 0 if self.values <= _FEW else max((self.high - self.low).bit_length() - _BITS, 0)

    def tally(self, bits: Indices) -> _Tally:
        inside = bits[(bits >= self.low) & (bits <= self.high)]
        keys, counts = np.unique((inside - self.low) >> self.shift, return_counts=True)
        return _Tally(int(np.count_nonzero(bits < self.low)), keys, counts)

    def narrowed(self, tally: _Tally, rank: int, size: int) -> "_Bracket":
        place = int(np.cumsum(tally.counts).searchsorted(rank - tally.below, "right"))
        if rank < tally.below or place == tally.keys.size:  # the pilot was unlucky
            return _Bracket(*_EVERYTHING, size)
        low = self.low + (int(tally.keys[place]) << self.shift)
        return _Bracket(low, min(low + (1 << self.shift) - 1, self.high), tally.counts[place])


def median_and_largest(sample: Sample, sizes_of: Callable[[Sample], Floats], pilot: Floats) -> tuple[float, float]:
    """Of the non-negative `sizes_of` the rows. `pilot` holds those of some rows at random."""
    margin = min(2.5 / np.sqrt(pilot.size), 0.5)
    low, high = np.quantile(pilot, [0.5 - margin, 0.5 + margin]).view(np.int64).tolist()
    brackets = dict.fromkeys([(sample.rows - 1) // 2, sample.rows // 2], _Bracket(low, high, 2 * margin * sample.rows))
    unsettled = list(set(brackets.values()))

    def count(rows: Sample) -> tuple[float, list[_Tally]]:
        sizes = sizes_of(rows)
        return float(sizes.max()), [bracket.tally(sizes.view(np.int64)) for bracket in unsettled]

    def merge(parts: list[tuple[float, list[_Tally]]]) -> tuple[float, list[_Tally]]:
        largest, tallies = zip(*parts, strict=True)
        return max(largest), [_Tally.merged(each) for each in zip(*tallies, strict=True)]

    while unsettled:
        largest, tallies = sample.total(count, merge)
        found = dict(zip(unsettled, tallies, strict=True))
        brackets |= {
            rank: each.narrowed(found[each], rank, sample.rows) for rank, each in brackets.items() if each in found
        }
        unsettled = list({each for each in brackets.values() if each.high > each.low})
    return float(np.array([each.low for each in brackets.values()]).view(np.float64).mean()), largest
