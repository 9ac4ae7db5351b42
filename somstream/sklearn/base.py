"""What the estimators share: making the model from their parameters, and feeding it."""

from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import check_random_state, check_scalar
from sklearn.utils.validation import check_is_fitted, validate_data

from somstream.models import Encoder, Model, create_model
from somstream.protocol.arrays import Array, Floats, Integers
from somstream.protocol.errors import BadRequest

_NOT_OPTIONS = ("passes", "shuffle", "random_state")


def _has_words(X: Any) -> bool:
    """Whether X is a DataFrame with text that is no number."""
    if not (hasattr(X, "iloc") and X.ndim == 2):
        return False
    try:
        X.select_dtypes(["object", "string", "category"]).astype("Float64")
    except (TypeError, ValueError):
        return True
    return False


class Estimator(BaseEstimator):  # type: ignore[misc]
    """Every parameter but `passes`, `shuffle` and `random_state` is the model's option of that name."""

    _kind: ClassVar[str]
    _allows_nan: ClassVar[bool] = True
    passes: int
    shuffle: bool
    random_state: Any
    model_: Model

    def _store(self, arguments: dict[str, Any]) -> None:
        """Keep a constructor's `locals()`. scikit-learn wants each parameter listed, and stored as it is."""
        self.__dict__.update({name: value for name, value in arguments.items() if name != "self"})

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = self._allows_nan
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "model_")

    def _checked(self, X: Any, y: Any = "no_validation", *, reset: bool = False, **checks: Any) -> Any:
        if np.ma.is_masked(y):
            raise BadRequest("y has masked values; leave those rows out")
        if np.ma.is_masked(X):  # scikit-learn would drop the mask, and keep the numbers under it.
            X = np.where(X.mask, np.nan, X.data)
        if _has_words(X):
            if self._kind == "assom":
                raise BadRequest("X has a column of words; an ASSOM takes only numbers")
            cells = X.astype(object).where(X.notna(), None)
            return validate_data(self, cells, y, reset=reset, dtype=object, ensure_all_finite=False, **checks)
        finite = "allow-nan" if self._allows_nan else True
        return validate_data(
            self, X, y, reset=reset, dtype=(np.float64, np.float32), ensure_all_finite=finite, **checks
        )

    def _as_argument(self, X: Array) -> dict[str, Any]:
        """Rows as an op's argument."""
        return {"x": X}

    def _options(self) -> dict[str, Any]:
        options = {name: value for name, value in self.get_params().items() if name not in _NOT_OPTIONS}
        seed = self.random_state
        options["seed"] = seed if isinstance(seed, Integral) else check_random_state(seed).randint(2**31 - 1)
        return {**options, "features": getattr(self, "feature_names_in_", None)}

    def _fit(self, X: Array, labels: Array | None = None) -> None:
        check_scalar(self.passes, "passes", Integral, min_val=1)
        model = create_model(self._kind, {**self._options(), "publish": "manual"})
        rng = np.random.default_rng(model.options.seed)
        for _ in range(self.passes):
            order = rng.permutation(len(X)) if self.shuffle else slice(None)
            model.learn(y=None if labels is None else labels[order], **self._as_argument(X[order]))
        model.prune(model.publish())
        model.configure(publish="auto")
        self.model_ = model

    def _partial_fit(self, X: Array, labels: Array | None = None) -> None:
        model = self.model_ if self.__sklearn_is_fitted__() else create_model(self._kind, self._options())
        model.learn(y=labels, **self._as_argument(X))
        self.model_ = model

    def _live(self) -> Encoder:
        """What answers: the model as it is now, so that each `partial_fit` counts at once."""
        check_is_fitted(self)
        return self.model_.live_encoder()


class Map(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Estimator):  # type: ignore[misc]
    """An unsupervised estimator whose `transform` gives a column for each unit of a lattice."""

    def fit(self, X: Any, y: Any = None) -> Self:
        """Start again, and learn the rows `passes` times. `y` is ignored."""
        self._fit(self._checked(X, reset=True))
        return self

    def partial_fit(self, X: Any, y: Any = None) -> Self:
        """Learn the rows once, in order. `y` is ignored."""
        self._partial_fit(self._checked(X, reset=not self.__sklearn_is_fitted__()))
        return self

    def predict(self, X: Any) -> Integers:
        """Each row's code: the index of its winning unit, or -1 if it has no values."""
        return np.asarray(self._live().encode(**self._as_argument(self._checked(X))).code)

    def fit_predict(self, X: Any, y: Any = None) -> Integers:
        return self.fit(X).predict(X)

    def score_samples(self, X: Any) -> Floats:
        """Minus each row's distance from its winner, so that lower is more unusual."""
        return np.asarray(-self._live().encode(**self._as_argument(self._checked(X))).distance)

    def score(self, X: Any, y: Any = None) -> float:
        """Minus the quantization error, so that higher is better."""
        return float(np.nanmean(self.score_samples(X)))

    @property
    def _n_features_out(self) -> int:
        return self.model_.options.unit_count
