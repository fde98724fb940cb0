"""The definitions, one query at a time in 300-digit arithmetic: slow, and simple enough to check by eye."""

import decimal
import itertools
import math
from decimal import Decimal

import numpy as np

RIM = 4 * np.finfo(float).eps
CONTEXT = decimal.Context(prec=300, Emin=-(10**15), Emax=10**15)


def exact(values):
    return np.array([Decimal(value) for value in np.asarray(values, float).tolist()], dtype=object)


def spread(y):
    low, middle, high = np.quantile(y, [0.25, 0.5, 0.75])
    return high - low if high > low else np.median(np.abs(y - middle)[y != middle]) if np.ptp(y) else 0.0


def compact_weights(inside, u, kernel):
    u = np.where(inside, u, 1)
    return inside * {"tricube": (1 - u**3) ** 3, "epanechnikov": 1 - u**2, "uniform": 1.0}[kernel]


def kernel_weights(x, query, bandwidth, kernel, degree, trim=1.0):
    distance = np.abs(x - query)
    if kernel == "gaussian":
        # Relative to the last point that the polynomial needs. Heavier points are interpolated at any weight.
        needed = exact(np.unique(x)[np.argsort(np.abs(np.unique(x) - query))[: degree + 1][-1:]])[0]
        squares = (exact(x) - Decimal(query)) ** 2 - (needed - Decimal(query)) ** 2
        return np.exp(np.minimum((-squares / (2 * Decimal(bandwidth) ** 2)).astype(float), 200))
    for share in trim, 1.0:
        reach = share * bandwidth - RIM * (abs(query) + bandwidth)
        inside = (x > query - reach) & (x < query + reach)
        if np.unique(x[inside]).size > degree:
            break
    if not inside.any():
        reach = distance.min() + RIM * (abs(query) + distance.min())
        return ((x > query - reach) & (x < query + reach) | (distance == distance.min())) * 1.0
    return compact_weights(inside, distance / bandwidth, kernel)


def least_squares(design, weights):
    """[term, row]: the weights on y of each coefficient. A term that the earlier ones span gets none."""
    terms, weighted = len(design), design * weights
    system = np.hstack([weighted @ design.T, weighted])
    sizes = system.diagonal().copy()
    for a in range(terms):
        system[a] = system[a] / system[a, a] if system[a, a] > Decimal("1e-250") * sizes[a] else 0 * system[a]
        for b in set(range(terms)) - {a}:
            system[b] -= system[b, a] * system[a]
    return system[:, terms:].astype(float)


def operator(x, w, query, bandwidth, kernel="gaussian", degree=1, trim=1.0):
    """[power, row]: the weights on y of each coefficient of the local polynomial in x - query."""
    with decimal.localcontext(CONTEXT):
        weights = np.zeros(x.size)
        weights[w > 0] = w[w > 0] * kernel_weights(x[w > 0], query, bandwidth, kernel, degree, trim)
        used = weights > 0
        terms = min(degree + 1, np.unique(x[used]).size)
        design = np.cumprod([exact(np.ones(used.sum()))] + [exact(x[used]) - Decimal(query)] * (terms - 1), axis=0)
        rows = np.zeros((degree + 1, x.size))
        rows[:terms, used] = least_squares(design, exact(weights[used]))
        return rows


def surface_weights(x, query, tau, kernel="gaussian", neighbors=None):
    """The kernel weights of the rows of x, in exact arithmetic."""
    with decimal.localcontext(CONTEXT):
        squares = sum(((exact(x[:, a]) - Decimal(query[a])) / Decimal(tau[a])) ** 2 for a in range(len(tau)))
        distance, bandwidth = np.sqrt(squares.astype(float)), 1.0
        if neighbors:
            kth = np.sort(distance[np.unique(x, axis=0, return_index=True)[1]])[:neighbors][-1]
            bandwidth = max(1.0, kth * (0.5 if kernel == "gaussian" else 1))
        if kernel == "gaussian":
            return np.exp(-(squares - squares.min()).astype(float) / bandwidth**2 / 2)
    size = np.abs(query / tau).max()
    inside = distance < bandwidth - RIM * (size + bandwidth)
    if not inside.any():
        return (distance <= distance.min() + RIM * (size + distance.min())) * 1.0
    return compact_weights(inside, distance / bandwidth, kernel)


def surface_operator(x, query, tau, kernel="gaussian", degree=1, neighbors=None, weights=None):
    """[term, row]: as `operator`, for x of several columns."""
    weights = surface_weights(x, query, tau, kernel, neighbors) * (1 if weights is None else weights)
    used = weights > 0
    with decimal.localcontext(CONTEXT):
        offsets = [exact(x[used, a]) - Decimal(query[a]) for a in range(len(tau))]
        products = (itertools.combinations_with_replacement(offsets, order) for order in range(degree + 1))
        design = np.array([math.prod(each, start=exact(np.ones(used.sum()))) for each in itertools.chain(*products)])
        rows = np.zeros((len(design), len(x)))
        rows[:, used] = least_squares(design, exact(weights[used]))
        return rows


def tau_at(x, query, tau, neighbors=None, kernel="gaussian"):
    if neighbors is None:
        return tau
    distance = np.sort(np.abs(np.unique(x) - query))[:neighbors][-1]
    return max(tau, distance * (0.5 if kernel == "gaussian" else 1))


def radius_at(x, query, span):
    return np.sort(np.abs(x - query))[min(max(int(span * x.size + 1e-7), 2), x.size) - 1]


def lwr_operator(x, queries, tau, kernel="gaussian", degree=1, neighbors=None, weights=None, power=0):
    w = np.ones(x.size) if weights is None else weights
    return np.array([operator(x, w, q, tau_at(x, q, tau, neighbors, kernel), kernel, degree)[power] for q in queries])


def lowess_operator(x, queries, span, weights=None):
    w = np.ones(x.size) if weights is None else weights
    return np.array([operator(x, w, q, radius_at(x, q, span), "tricube", 1, 0.999)[0] for q in queries])


def bisquare(residuals, y):
    u = np.abs(residuals) / max(6 * np.median(np.abs(residuals)), 1e-9 * spread(y))
    return np.where(u <= 0.001, 1, np.where(u <= 0.999, (1 - u**2) ** 2, 0))


def excess_error(got, operator, y, sizes=None, share=1e-9):
    """The worst error as a multiple of the promised bound: a share of the spread of y, and 1e-12 of Σ|ℓ·y|."""
    expected = np.array([math.fsum(row * y) for row in operator])
    rounding = 1e-12 * (np.abs(operator) if sizes is None else sizes) @ np.abs(y)
    return np.max(np.abs(got - expected) / (share * spread(y) + rounding + 1e-300))
