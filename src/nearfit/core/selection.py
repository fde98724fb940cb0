"""Chooses how flexible a model should be. One routine serves every model and parameter."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from nearfit.core.progress import progress
from nearfit.core.threads import in_parallel
from nearfit.data.arrays import Floats

_MOST_RUNGS = 40
_LEAN = 0.4  # of the noise that each parameter fits; set by benchmarks/simulation.py


class Score(NamedTuple):
    training: float
    validation: float
    trace: float  # the effective number of parameters
    noise: float  # by how much chance moves the validation error, for each of those parameters


@dataclass(frozen=True, eq=False)
class Selection:
    """The errors of every candidate that was tried, in ascending order of the parameter.

    Errors are weighted means of squares, or of deviances. A model overfits where its training error falls but its
    validation error rises, and underfits where both rise.
    """

    parameter: str
    candidates: Floats
    training_error: Floats
    validation_error: Floats
    trace: Floats
    chosen: float
    method: str  # what validation left out

    @property
    def at_end(self) -> Literal["smallest", "largest"] | None:
        """Which end of the search range the choice lies at, if any."""
        if self.chosen == self.candidates[-1]:
            return "largest"
        return "smallest" if self.chosen == self.candidates[0] else None

    def __repr__(self) -> str:
        rows = zip(self.candidates, self.trace, self.training_error, self.validation_error, strict=True)
        lines = [
            "".join(f"{cell:>12.5g}" for cell in row) + "  <- chosen" * bool(row[0] == self.chosen) for row in rows
        ]
        header = "".join(f"{name:>12}" for name in (self.parameter, "trace", "training", "validation"))
        return "\n".join([header, *lines])


def _choose(scores: list[Score], lean: float, simplest: int) -> int:
    """The lowest validation error, where a more flexible model must also make up for the luck that it may have had.

    Plain minimisation follows chance dips of a flat error curve, and those lie on the side of overfitting.
    """
    _, validation, trace, noise = np.array(scores).T
    charged = validation + lean * noise[np.argmin(validation)] * trace
    return int(np.flatnonzero(charged <= charged.min() + 1e-12 * abs(charged.min()))[simplest])


def beside(candidates: list[float], chosen: float) -> list[float]:
    """The neighbours of one of some sorted candidates."""
    place = candidates.index(chosen)
    return candidates[max(place - 1, 0) : place] + candidates[place + 1 : place + 2]


def halfway(one: float, other: float) -> float:
    """On a logarithmic scale."""
    return math.sqrt(one) * math.sqrt(other)


def select(
    parameter: str,
    ladder: Sequence[float],
    score: Callable[[float], Score],
    method: str,
    unit: float,
    between: Callable[[float, float], float] | None = None,
    lean: float = _LEAN,
    ascending: bool = False,
) -> Selection:
    """Score the candidates of `ladder`, and twice more those `between` the choice and its neighbours.

    Scores count errors in squares of `unit`. A larger value makes a simpler model, unless flexibility is `ascending`.
    """
    scores: dict[float, Score] = {}
    for _ in range(3 if between else 1):
        fresh = sorted(set(ladder) - set(scores))
        with progress(f"choosing {parameter}", len(fresh)) as advance:
            scores |= zip(fresh, in_parallel(lambda each: (score(each), advance())[0], fresh), strict=True)
        candidates = sorted(scores)
        best = _choose([scores[candidate] for candidate in candidates], lean, 0 if ascending else -1)
        if between:
            ladder = [between(candidates[best], other) for other in beside(candidates, candidates[best])]
    training, validation, trace, _ = np.array([scores[candidate] for candidate in candidates]).T
    with np.errstate(over="ignore"):
        errors = training * unit * unit, validation * unit * unit
    return Selection(parameter, np.array(candidates), *errors, trace, candidates[best], method)


def doublings(low: float, high: float) -> list[float]:
    rungs = min(max(round(math.log2(high / low)), 1), _MOST_RUNGS)
    return [low * (high / low) ** (rung / rungs) for rung in range(rungs + 1)]
