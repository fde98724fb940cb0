"""The triangle R of the weighted design's QR factorisation, and the terms that depend on others.

R comes from the Cholesky factor of BᵀWB, which takes one pass but squares the condition number. Where that would cost
digits, a second pass factors the design as turned by the first R, which is nearly orthogonal (shifted Cholesky QR).
"""

import math
from typing import Any, NamedTuple

import numpy as np

from nearfit.core.families import Family
from nearfit.core.newton import cholesky, inverse_of
from nearfit.data.arrays import Floats
from nearfit.data.options import one_of
from nearfit.data.sample import Sample
from nearfit.data.words import count, listed
from nearfit.parametric.basis import Basis, name_of
from nearfit.parametric.design import Sums, sums_over

_WELL_CONDITIONED = 1e6  # the sum of the variance inflation factors, and about the growth of rounding errors
_DEPENDENT = 1e-10  # of a term's length, if no more is left beside the earlier terms


def _triangle_of(matrix: Floats) -> Floats:
    return np.asarray(np.linalg.qr(matrix, "r"))


class Factor(NamedTuple):
    basis: Basis
    triangle: Floats  # R, with RᵀR = BᵀWB
    projection: Floats  # Qᵀ·√W·y
    weight: float  # Σ w
    is_well_conditioned: bool

    def only(self, places: list[int]) -> "Factor":
        basis = self.basis.only(places)
        if places == list(range(size := len(places))):
            return self._replace(basis=basis, triangle=self.triangle[:size, :size], projection=self.projection[:size])
        both = _triangle_of(np.c_[self.triangle[:, places], self.projection])
        return self._replace(basis=basis, triangle=both[:size, :size], projection=both[:size, size])

    @property
    def lengths(self) -> Floats:
        return np.asarray(np.sqrt(np.square(self.triangle).sum(axis=0)))

    def whitener(self, penalty: Floats | None = None) -> Floats:
        """The lower triangle M with MᵀM = (BᵀWB + penaltyᵀ·penalty)⁻¹."""
        return inverse_of((self.triangle if penalty is None else _triangle_of(np.r_[self.triangle, penalty])).T)

    def means(self, predictors: int) -> list[float]:
        """Of the predictors, or zeros in a model without an intercept."""
        means, basis = [0.0] * predictors, self.basis
        for place, term in enumerate(basis.terms):
            if len(term) == 1 and basis.has_intercept:
                offset = self.triangle[0, place] / self.triangle[0, 0] / basis.scales[term[0], 0]
                means[term[0]] = basis.nodes[term[0], 0] + offset
        return means

    def standardiser(self) -> Floats:
        """From θ to the coefficients of the centred predictors' powers, each scaled to a standard deviation of 1.

        Without an intercept nothing is centred, and the scale is the root mean square.
        """
        basis, skip = self.basis, int(self.basis.has_intercept)
        powers = basis.to_powers(np.eye(basis.size), self.means(len(basis.nodes)))
        deviations = np.linalg.norm(inverse_of(powers.T) @ self.triangle.T[:, skip:], axis=1) / math.sqrt(self.weight)
        deviations[:skip] = 1
        return np.asarray(deviations[:, None] * powers)

    def penalty(self, ridge: float = 1.0) -> Floats | None:
        """The matrix S for which ‖Sθ‖² is the ridge penalty, which spares the intercept."""
        return math.sqrt(ridge) * self.standardiser()[int(self.basis.has_intercept) :] if ridge else None

    def solve(self, penalty: Floats | None) -> tuple[Floats, Floats]:
        """The least-squares θ, and the `whitener`."""
        whitener = self.whitener(penalty)
        scores = self.projection if penalty is None else whitener @ (self.projection @ self.triangle)
        return (whitener * scores[:, None]).sum(axis=0), whitener


def _lower(sums: Sums, shift: Floats | float = 0.0) -> Floats:
    size = sums.gradient.size
    matrix = sums.information[:size, :size] * np.tri(size)
    matrix.flat[:: size + 1] += shift
    cholesky(matrix, size)
    return matrix


def factorise(basis: Basis, sample: Sample) -> Factor:
    size = basis.size
    sums = sums_over(sample, basis, Family.GAUSSIAN, np.zeros(size))
    squares = sums.information.diagonal()[:size]
    with np.errstate(all="ignore"):
        inverse = inverse_of(lower := _lower(sums))
        if squares.all() and (np.square(inverse) * squares).sum() < _WELL_CONDITIONED:
            return Factor(basis, lower.T, (inverse * sums.gradient).sum(axis=1), sums.mass, True)
    first = _lower(sums, 1e-13 * size * np.where(squares > 0, squares, 1))
    turned = sums_over(sample, basis, Family.GAUSSIAN, np.zeros(size), inverse_of(first))
    second = _lower(turned, 4e-16 * (size + 10))
    triangle = (first @ second).T * (squares > 0)
    return Factor(basis, triangle, inverse_of(second) @ turned.gradient, sums.mass, False)


def _dependent(factor: Factor) -> list[int]:
    basis, (earlier, predictor, level) = factor.basis, factor.basis.recipe.T
    # Far from 0, a column's own rounding may be all that tells it from a constant or from a sum of others.
    offset = np.abs(basis.nodes * basis.scales)[predictor, level] * (predictor >= 0)
    rounding = 4e-16 * offset * np.append(factor.lengths, 0)[earlier]
    lost = np.abs(factor.triangle.diagonal()) <= (_DEPENDENT + 1e-13 * basis.size) * factor.lengths + rounding
    gone: set[tuple[int, ...]] = set()
    for place, term in enumerate(basis.terms):  # a multiple of a dependent term is dependent too
        if lost[place] or any(term[:k] + term[k + 1 :] in gone for k in range(len(term))):
            gone.add(term)
    return [place for place, term in enumerate(basis.terms) if term in gone]


def _explain(factor: Factor, place: int, sample: Sample) -> str:
    """In words, how the first dependent term follows from those before it."""
    basis, name = factor.basis, name_of(factor.basis.terms[place], sample)
    if place >= sample.rows:
        return f"{count(basis.size, 'term')} cannot be fitted to {count(sample.rows, 'row')}"
    relation = np.zeros(basis.size)
    relation[:place], relation[place] = (
        np.linalg.solve(factor.triangle[:place, :place], factor.triangle[:place, place]),
        -1,
    )
    sizes = np.abs(basis.to_powers(relation, [axis.zero for axis in sample.axes]))
    names = [name_of(term, sample) for term, size in zip(basis.terms, sizes, strict=True) if size > 1e-7 * sizes[place]]
    with_intercept = basis.has_intercept and bool(sizes[0] > 1e-7 * sizes[place])
    low, high = sample.limits[basis.terms[place][0]]
    if len(names) - with_intercept == 1 or math.isclose(low, high, rel_tol=1e-14):
        return f"{name} is constant"
    return f"{listed(names[with_intercept:])}{' and the intercept' * with_intercept} are linearly dependent"


def may_drop(collinear: Any) -> bool:
    return one_of(collinear, "collinear", ["raise", "drop"]) == "drop"


def determined(factor: Factor, sample: Sample, ridge: bool, may_drop_from: float) -> Factor:
    """Without the terms that depend on earlier ones. One of a degree below `may_drop_from` is an error.

    A `ridge` determines all terms but the constant ones, which cannot be standardised.
    """
    if factor.is_well_conditioned and np.abs(factor.basis.nodes * factor.basis.scales).max() < 1e9:
        return factor
    dependent = _dependent(factor)
    if ridge:
        spread, lengths = np.linalg.norm(factor.triangle[int(factor.basis.has_intercept) :], axis=0), factor.lengths
        dependent = [j for j in dependent if spread[j] <= _DEPENDENT * lengths[j] or len(factor.basis.terms[j]) > 1]
    if not dependent:
        return factor
    terms = [factor.basis.terms[place] for place in dependent]
    if len(terms) == factor.basis.size:
        raise ValueError(f"{sample.predictors} must not be all 0 in a model without an intercept")
    if len(terms[0]) < may_drop_from and not ridge:
        raise ValueError(
            f"{_explain(factor, dependent[0], sample)}, so the coefficients are not determined; leave out "
            f'{listed([name_of(term, sample) for term in terms])}, or pass collinear="drop" or a ridge'
        )
    return factor.only(sorted(set(range(factor.basis.size)) - set(dependent)))
