"""The terms of a polynomial in several predictors."""

import functools
import itertools
from dataclasses import dataclass

import numpy as np

from nearfit.core.jit import helper
from nearfit.core.lazy import lazy
from nearfit.core.monomials import Monomial, monomials_up_to
from nearfit.data.arrays import Floats, Indices, Mask

DEPENDENT = 1e-17  # a term is dropped if no more than this share of its sum of squares is its own


@dataclass(frozen=True)
class Monomials:
    """1, the predictors, and then the higher terms, degree by degree. Every divisor of a term is a term too."""

    predictors: int
    factors: tuple[Monomial, ...]

    def __len__(self) -> int:
        return len(self.factors)

    @property
    def degree(self) -> int:
        return len(self.factors[-1])

    @lazy
    def places(self) -> dict[Monomial, int]:
        return {factors: term for term, factors in enumerate(self.factors)}

    @lazy
    def exponents(self) -> Indices:
        """[term, predictor]"""
        return np.array([np.bincount(np.array(each, np.intp), minlength=self.predictors) for each in self.factors])

    @lazy
    def recipe(self) -> Indices:
        """[term, (an earlier term, the predictor that multiplies it)]"""
        return np.array([(self.places[each[:-1]], each[-1]) if each else (0, 0) for each in self.factors], np.intp)

    @lazy
    def lowered(self) -> Indices:
        """[term, predictor]: the term with that exponent one less, or -1."""
        lowered = np.full((len(self), self.predictors), -1, np.intp)
        for term, factors in enumerate(self.factors):
            for i, axis in enumerate(factors):
                lowered[term, axis] = self.places[factors[:i] + factors[i + 1 :]]
        return lowered

    @lazy
    def products(self) -> tuple[Indices, Indices]:
        """Two terms that make each distinct product, the terms themselves first; and [a, b]: the product of a and b."""
        numbers: dict[Monomial, int] = {}
        slots = [[numbers.setdefault(tuple(sorted(a + b)), len(numbers)) for b in self.factors] for a in self.factors]
        firsts = np.unique(slots, return_index=True)[1]
        return np.column_stack(np.divmod(firsts, len(self))), np.array(slots, np.intp)

    @lazy
    def of_slots(self) -> list[int | None]:
        """The terms of the value and of each slope, or None for one that is missing."""
        return [0, *(self.places.get((axis,)) for axis in range(self.predictors))]

    def of(self, offsets: Floats) -> Floats:
        """[term, point] from [predictor, point]."""
        values = np.ones((len(self), offsets.shape[1]))
        for term, (parent, axis) in enumerate(self.recipe[1:].tolist(), 1):
            values[term] = values[parent] * offsets[axis]
        return values

    def determined_by(self, z: Floats, metric: Floats) -> "Monomials":
        """Without the terms that no window can determine, such as the square of a predictor with two values."""
        triangle, own = np.empty((0, len(self))), np.ones(len(self), np.bool_)
        few = 2 * len(self) + 20  # rows, which usually settle it
        for start, stop in itertools.pairwise([0, *range(few, z.shape[1], few + 1000), z.shape[1]]):
            offsets = z[:, start:stop] - z[:, :1]
            evened = self.of(offsets) * (1 + metric @ offsets**2) ** (-self.degree / 2)  # or far rows drown the rest
            triangle = np.asarray(np.linalg.qr(np.concatenate([triangle, evened.T]), "r"))
            if (own := _independent(triangle)).all():
                return self
        for term, divisors in enumerate(self.lowered):
            own[term] &= own[divisors[divisors >= 0]].all()
        return _shared(self.predictors, tuple(itertools.compress(self.factors, own)))


_shared = functools.lru_cache(maxsize=64)(Monomials)  # so that the tables of a polynomial are made once


@functools.lru_cache(maxsize=64)
def monomials(predictors: int, degree: int, drop_square: tuple[int, ...] = ()) -> Monomials:
    kept = (each for each in monomials_up_to(predictors, degree) if all(each.count(axis) < 2 for axis in drop_square))
    return _shared(predictors, tuple(kept))


def _independent(triangle: Floats) -> Mask:
    """Which columns of a triangular factor the earlier ones do not span."""
    own, sizes = np.zeros(triangle.shape[1], np.bool_), (triangle**2).sum(axis=0)
    if len(triangle) == own.size and (triangle.diagonal() ** 2 > DEPENDENT * sizes).all():
        return ~own
    for term in range(own.size):
        if triangle.size and (square := np.sum(triangle[:, 0] ** 2)) > DEPENDENT * sizes[term]:
            own[term], direction = True, triangle[:, :1] / np.sqrt(square)
            triangle = triangle - direction * np.sum(direction * triangle, axis=0)
        triangle = triangle[:, 1:]
    return own


@helper
def recentre(recipe: Indices, lowered: Indices, at: Floats, origin: Floats, basis: Floats, i: int) -> None:
    """Write the monomials of x - origin in those of x - query, to `basis[:, :, i]`."""
    basis[0, 0, i] = 1.0
    for a in range(1, len(recipe)):
        parent, axis = recipe[a, 0], recipe[a, 1]
        for j in range(a + 1):  # x - origin = (x - query) + (query - origin)
            raised = basis[parent, lowered[j, axis], i] if lowered[j, axis] >= 0 else 0.0
            basis[a, j, i] = raised + (at[axis, i] - origin[axis]) * basis[parent, j, i]
