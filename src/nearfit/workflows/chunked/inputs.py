"""From the Dask collections that a public function was given to a sample in chunks, or to groups."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, cast

from nearfit.core.partitions import Blocks, Partitions, is_frame
from nearfit.data.copying import Missing
from nearfit.data.frames import named_columns, pick
from nearfit.data.options import one_of
from nearfit.data.sample import Sample
from nearfit.workflows.chunked.chunks import chunked_sample
from nearfit.workflows.inputs import Given, Inputs, Model, Terms, keys_named


@dataclass(frozen=True)
class ChunkedInputs(Given):
    partitions: Partitions  # of `Inputs`
    formula: Terms | None
    is_grouped: bool
    at_a_glance: bool = False  # for a model that surveys the chunks in its own first pass

    @classmethod
    def of(cls, x: Any, y: Any, weights: Any, missing: Missing, by: Any, intercept: Any) -> "ChunkedInputs":
        one_of(missing, "missing", ["raise", "drop"])
        if not isinstance(x, str):
            Inputs.check_unnamed(weights, by)
            pieces = Partitions.of(x, y, weights, by)
            return cls(pieces.then(lambda p: Inputs.of(p[0], p[1], p[2], missing, p[3])), None, by is not None)
        names = list(y) if isinstance(y, Mapping) else list(y.columns) if hasattr(y, "columns") else None
        terms, by_names = Terms.of(x, names, weights, by, intercept), keys_named(by)
        weights_name = weights if isinstance(weights, str) else None
        used = terms.columns([*(by_names or ()), *filter(None, [weights_name])])
        pick(dict.fromkeys(names or (), ()), used, "never")  # says which is lacking
        table = y if isinstance(y, Blocks) else y[used] if is_frame(y) else {name: y[name] for name in used}

        def read(pieces: list[Any]) -> Inputs:
            whole: Any = named_columns(pieces[0])
            return Inputs.of_table(terms, whole, weights_name or pieces[1], missing, by_names or pieces[2])

        pieces = Partitions.of(table, None if weights_name else weights, None if by_names else by)
        return cls(pieces.then(read), terms, by is not None)

    def fit(self, model: Callable[[Sample], Model], outcome: Any = "gaussian") -> Model:
        """As `Inputs.fit`."""
        partitions = self.partitions.then(lambda part: part.in_columns(outcome))
        if self.is_grouped:
            from nearfit.workflows.chunked.groups import fit_groups

            return cast(Model, fit_groups(partitions, model, outcome))
        return model(chunked_sample(partitions, outcome, self.at_a_glance))
