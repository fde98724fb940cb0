"""nearfit's models as scikit-learn estimators. They need the `sklearn` extra.

Each takes the options of its function and, like it, penalises nothing unasked. So that pipelines keep running, the
global ones drop dependent columns and meet separation with Firth's estimate, with a warning. After `fit`, the nearfit
fit is in `fit_`; a classifier has `fits_`, which for more than two classes holds one for each against the rest.
"""

from collections.abc import Callable
from typing import Any, ClassVar, Self

import narwhals.stable.v2 as nw
import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_consistent_length, check_is_fitted, validate_data

from nearfit import api
from nearfit.core.warnings import collected_warnings, warn
from nearfit.data.arrays import Floats
from nearfit.data.columns import numbered, read_columns
from nearfit.data.copying import read_numbers
from nearfit.data.words import listed

__all__ = [
    "LocalClassifier",
    "LocalRegressor",
    "LoessRegressor",
    "LogisticClassifier",
    "PerceptronClassifier",
    "PolynomialRegressor",
]


class _Adapter(BaseEstimator):  # type: ignore[misc]
    _function: ClassVar[Callable[..., Any]]
    _fixed: ClassVar[dict[str, Any]] = {}

    def _read(self, X: Any, reset: bool = True) -> Any:
        """A matrix of numbers, or the columns of a frame that holds other things, such as dates."""
        if _is_mixed_frame(X):
            validate_data(self, X, reset=reset, skip_check_array=True)
            return self._named(read_columns(X, "x"))
        # The functions find missing values as they copy the data, which spares a pass.
        return validate_data(self, X, reset=reset, ensure_all_finite=False)

    def _named(self, columns: Any) -> dict[str, Any]:
        return dict(zip(getattr(self, "feature_names_in_", numbered("x", len(columns))), columns, strict=True))

    def _fits(self, x: Any, targets: list[Any], sample_weight: Any) -> list[Any]:
        rows, options = len(targets[0]), self.get_params() | self._fixed
        if sample_weight is not None:
            sample_weight = np.asarray(sample_weight)
            if sample_weight.shape != (rows,) or not read_numbers(sample_weight, "sample_weight").any():
                raise ValueError(f"sample_weight must hold a weight for each of the {rows:,} rows, and not all zero")
        if isinstance(x, np.ndarray) and hasattr(self, "feature_names_in_"):
            x = self._named(x.T)
        with collected_warnings() as remarks:
            fits = [_in_their_words(type(self)._function, x, y, weights=sample_weight, **options) for y in targets]
        columns = getattr(fits[0], "terms", [])[: self.n_features_in_ + 1]  # and not their powers
        if dropped := [name for name in getattr(fits[0], "dropped", []) if name in columns]:
            remarks.append(f"left out {listed(dropped)}, as dependent on earlier columns")
        if options.get("firth") == "auto" and any(fit.firth for fit in fits):
            remarks.append("the classes are separated, so Firth's estimate is used")
        if remarks:
            warn("; and ".join(dict.fromkeys([remarks[0], *remarks[-2:]])))
        return fits


def _is_mixed_frame(X: Any) -> bool:
    """scikit-learn would make one matrix of it, in which dates are ticks of any unit, or an error."""
    frame = nw.from_native(X, eager_only=True, pass_through=True)
    return isinstance(frame, nw.DataFrame) and not all(
        kind.is_numeric() or kind.is_boolean() for kind in frame.schema.dtypes()
    )


def _in_their_words(function: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    try:
        return function(*arguments, **options)
    except ValueError as problem:
        message, advice = str(problem), '; fit with missing="drop" to leave out such rows'
        if message.endswith(advice):
            raise ValueError(f"Input contains NaN or infinity: {message.removesuffix(advice)}") from None
        raise


def _unwrapped(y: Any) -> Any:
    """The array in a series of NumPy's numbers, which scikit-learn would take a millisecond to get at."""
    dtype = getattr(y, "dtype", None)
    return y.to_numpy() if hasattr(y, "to_numpy") and isinstance(dtype, np.dtype) and dtype.kind in "biuf" else y


class _Regressor(RegressorMixin, _Adapter):  # type: ignore[misc]
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        # scikit-learn's checks of a plain column would only repeat the function's own.
        is_plain = type(y := _unwrapped(y)) is np.ndarray and y.ndim == 1 and y.dtype.kind == "f"
        y = y if is_plain else validate_data(self, y=y, y_numeric=True)
        (self.fit_,) = self._fits(self._read(X), [y], sample_weight)
        return self

    def predict(self, X: Any) -> Any:
        check_is_fitted(self)
        return _in_their_words(self.fit_.predict, self._read(X, reset=False))


class _Classifier(ClassifierMixin, _Adapter):  # type: ignore[misc]
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        two = _two_numbers(y := _unwrapped(y)) or _two_numbers(y := validate_data(self, y=y))
        x = self._read(X)  # after y, whose check forgets the feature names
        if two:
            self.classes_, targets = two
        else:
            check_consistent_length(X, y)
            check_classification_targets(y)
            present = sample_weight is not None and np.shape(sample_weight) == y.shape and np.asarray(sample_weight) > 0
            self.classes_ = np.unique(y[present] if np.any(present) else y)
            targets = [y == label for label in self.classes_[self.classes_.size == 2 :]]
        if self.classes_.size < 2:
            raise ValueError(f"y has only one class, {self.classes_.tolist()[0]!r}; a fit needs rows of at least two")
        self.fits_ = self._fits(x, targets, sample_weight)
        return self

    def _by_class(self, compute: Callable[[Any, Floats], Floats], X: Any) -> Floats:
        check_is_fitted(self)
        X = self._read(X, reset=False)
        return np.column_stack([_in_their_words(compute, fit, X) for fit in self.fits_])


def _two_numbers(y: Any) -> tuple[np.ndarray, list[np.ndarray]] | None:
    """The usual labels and the rows of the larger, in two passes, where scikit-learn's checks would sort y."""
    if type(y) is not np.ndarray or y.ndim != 1 or y.dtype.kind not in "biuf" or not y.size:
        return None
    is_first = y == y[0]
    two = y[[0, is_first.argmin()]]
    is_other = y == two[1]
    if np.count_nonzero(is_first) + np.count_nonzero(is_other) != y.size or not all(
        map(float.is_integer, map(float, two))
    ):
        return None
    return np.sort(two), [is_other if two[0] < two[1] else is_first]


class _Probabilistic(_Classifier):
    def predict_proba(self, X: Any) -> Floats:
        """[row, class]. With more than two classes, the probabilities against the rest are scaled to add up to 1."""
        each = self._by_class(lambda fit, x: fit.predict(x), X)
        return np.asarray(np.c_[1 - each, each] if each.shape[1] == 1 else each / each.sum(axis=1, keepdims=True))

    def predict(self, X: Any) -> Any:
        probabilities = self.predict_proba(X)
        return self.classes_[probabilities.argmax(axis=1)]


class _Hyperplanes(_Classifier):
    @property
    def coef_(self) -> Floats:
        """[fit, feature]"""
        return np.array([fit.coef[-self.n_features_in_ :] for fit in self.fits_])

    @property
    def intercept_(self) -> Floats:
        return np.array([fit.coef[: -self.n_features_in_].sum() for fit in self.fits_])

    def decision_function(self, X: Any) -> Floats:
        """θᵀx: one column for two classes, and otherwise one for each."""
        each = self._by_class(lambda fit, x: fit.linear_predictor(x), X)
        return each[:, 0] if each.shape[1] == 1 else each

    def predict(self, X: Any) -> Any:
        scores = self.decision_function(X)
        return self.classes_[(scores >= 0).astype(np.intp) if scores.ndim == 1 else scores.argmax(axis=1)]


class LocalRegressor(_Regressor):
    """`nearfit.lwr`. `family` is "gaussian" or "poisson"."""

    _function = api.lwr

    def __init__(self, *, tau: Any = "auto", degree: int = 1, kernel: str = "gaussian", family: str = "gaussian",
                 robust: int | None = 0, neighbors: int | None = None) -> None:  # fmt: skip
        self.tau, self.degree, self.kernel, self.family = tau, degree, kernel, family
        self.robust, self.neighbors = robust, neighbors


class LocalClassifier(_Probabilistic):
    """`nearfit.lwr` with family="binomial"."""

    _function, _fixed = api.lwr, {"family": "binomial"}

    def __init__(
        self, *, tau: Any = "auto", degree: int = 1, kernel: str = "gaussian", neighbors: int | None = None
    ) -> None:
        self.tau, self.degree, self.kernel, self.neighbors = tau, degree, kernel, neighbors


class LoessRegressor(_Regressor):
    """`nearfit.loess`, on one to four features."""

    _function = api.loess

    def __init__(self, *, span: float | str = 0.75, degree: int = 2, family: str = "gaussian", robust: int | None = 0,
                 surface: str = "interpolate", normalize: bool = True, parametric: Any = (), drop_square: Any = (),
                 cell: float = 0.2) -> None:  # fmt: skip
        self.span, self.degree, self.family, self.robust, self.surface = span, degree, family, robust, surface
        self.normalize, self.parametric, self.drop_square, self.cell = normalize, parametric, drop_square, cell


class PolynomialRegressor(_Regressor):
    """`nearfit.polynomial`. With degree=1 it is plain least squares."""

    _function, _fixed = api.polynomial, {"collinear": "drop"}

    def __init__(self, *, degree: int | str = "auto", ridge: float | str = 0.0) -> None:
        self.degree, self.ridge = degree, ridge

    @property
    def coef_(self) -> Any:
        """Of the terms after the intercept, which `fit_.terms` names."""
        return self.fit_.coef[1:]

    @property
    def intercept_(self) -> Any:
        return self.fit_.coef[0]


class LogisticClassifier(_Hyperplanes, _Probabilistic):
    """`nearfit.logistic`."""

    _function, _fixed = api.logistic, {"collinear": "drop"}

    def __init__(self, *, intercept: bool = True, ridge: float | str = 0.0, firth: bool | str = "auto",
                 solver: str = "newton", rate: float | None = None, epochs: int | None = None, standardize: bool = True,
                 seed: int = 0) -> None:  # fmt: skip
        self.intercept, self.ridge, self.firth, self.solver = intercept, ridge, firth, solver
        self.rate, self.epochs, self.standardize, self.seed = rate, epochs, standardize, seed


class PerceptronClassifier(_Hyperplanes):
    """`nearfit.perceptron`."""

    _function = api.perceptron

    def __init__(self, *, rate: float = 1.0, epochs: int = 1000, standardize: bool = True, shuffle: bool = True,
                 average: bool = False, seed: int = 0) -> None:  # fmt: skip
        self.rate, self.epochs, self.standardize = rate, epochs, standardize
        self.shuffle, self.average, self.seed = shuffle, average, seed
