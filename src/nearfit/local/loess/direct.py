"""The direct surface: the local fit at every query."""

from dataclasses import dataclass

from nearfit.data.arrays import Floats
from nearfit.local.smoother import Layout, Smoother

MOST_DISTANCES = 2 * 10**10  # queries times rows, on several predictors


@dataclass(frozen=True, eq=False)
class DirectSmoother(Smoother):
    def lay_out(self, queries: Floats) -> Layout | None:
        count, size = queries.shape[-1], self.rows.y.size
        if queries.ndim > 1 and count * size > MOST_DISTANCES:
            raise ValueError(
                f"{count:,} local fits to {size:,} rows would take too long (the limit is "
                f'{MOST_DISTANCES:.0e} pairs); use surface="interpolate" with a larger span, or ask for fewer points'
            )
        return super().lay_out(queries)
