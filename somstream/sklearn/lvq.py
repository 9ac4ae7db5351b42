"""Learning vector quantization as a classifier."""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets, unique_labels

from somstream.protocol.arrays import Array, Floats
from somstream.sklearn.base import Estimator


class LVQ(ClassifierMixin, Estimator):  # type: ignore[misc]
    """Classifies by labelled prototypes, which it grows as it needs them. NaN is a missing value.

    >>> from somstream.sklearn import LVQ
    >>> LVQ().fit([[0], [1], [8], [9]], ["low", "low", "high", "high"]).predict([[8.5]]).tolist()
    ['high']
    """

    _kind = "lvq"
    labels: Any
    classes_: Array

    def __init__(
        self,
        units: int = 1024,
        *,
        scale: Any = None,
        distance: str = "euclidean",
        weights: Any = None,
        labels: Any = None,
        types: Any = None,
        missing: Any = None,
        memory: float | None = None,
        rule: str = "auto",
        class_weight: Any = None,
        rate_start: float | None = None,
        rate: float | None = None,
        steps: int | None = None,
        passes: int = 1,
        shuffle: bool = True,
        random_state: Any = 0,
    ) -> None:
        self._store(locals())

    def fit(self, X: Any, y: Any) -> Self:
        """Start again, and learn the rows `passes` times."""
        X, y = self._checked(X, y, reset=True)
        classes = self._classes_of(y)
        self._fit(X, y)
        self.classes_ = classes
        return self

    def partial_fit(self, X: Any, y: Any, classes: Any = None) -> Self:
        """Learn the rows once, in order. `classes` is optional, since a new one may appear at any time."""
        is_new = not self.__sklearn_is_fitted__()
        X, y = self._checked(X, y, reset=is_new)
        known = self._classes_of(y, classes, None if is_new else self.classes_)
        self._partial_fit(X, y if is_new else self._as_learned(y))
        self.classes_ = known
        return self

    def predict_proba(self, X: Any) -> Floats:
        """The chance of each of `classes_`. A row with no values gets equal chances."""
        result = self._live().classify(self._checked(X), with_=["scores"])
        column = {label: place for place, label in enumerate(self.classes_.tolist())}
        shares = np.zeros((len(result.scores), len(column)))
        shares[:, [column[label] for label in result.classes.tolist()]] = result.scores
        shares[np.isnan(result.confidence)] = 1
        return np.asarray(shares / shares.sum(axis=1, keepdims=True))

    def predict(self, X: Any) -> Array:
        best = self.predict_proba(X).argmax(axis=1)
        return np.asarray(self.classes_[best])

    def _options(self) -> dict[str, Any]:
        options = super()._options()
        if isinstance(weights := options["class_weight"], Mapping):  # To scikit-learn, True is 1.
            twins = {str(key): weights[key] for key in (0, 1, False, True) if key in weights}
            options["class_weight"] = {**twins, **weights}
        return options

    def _as_learned(self, y: Array) -> Array:
        """True as 1, or 1 as True, if the model has that class. It would take them for two."""
        own = {label: label for label in self.model_.classes}
        return np.array([own.get(label, label) for label in y.tolist()], object)

    def _classes_of(self, y: Array, *others: Any) -> Array:
        check_classification_targets(y)
        starting = None if self.labels is None else [label for label in self.labels if label is not None]
        classes = unique_labels(y, *(each for each in (*others, starting) if each is not None))
        return np.asarray(classes, object if y.dtype == object else None)
