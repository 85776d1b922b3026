"""scikit-learn estimators that are fitted by `halp.minimize`, with their steps in a narrow format.

They minimise the objectives of scikit-learn's estimators of the same names, and take dense or
sparse data. This module needs scikit-learn 1.6 or later; the rest of halp does not.
"""

import math
import numbers
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import special
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from ._arrays import Array
from ._core import InputError
from ._minimize import minimize

__all__ = ["LogisticRegression", "Ridge"]

_CHECKS = {"accept_sparse": "csr", "dtype": (np.float64, np.float32)}


class _LinearModel(BaseEstimator):  # type: ignore[misc]
    fit_intercept: bool
    format: str
    tol: float
    max_iter: int
    random_state: Any

    def _fit(
        self, loss: Callable[[Any], Any], inputs: Any, outputs: int, penalty: float, weights: Array
    ) -> None:
        """Minimises Σ weights·loss(z) + penalty·‖coef‖²/2, for z = X·coefᵀ + intercept."""
        features = inputs.shape[1]

        def losses(w: Any, x: Any) -> Any:
            z = x @ w[:features]
            return loss(z + w[features] if self.fit_intercept else z) * (weights / weights.mean())

        reg = np.zeros((features + bool(self.fit_intercept), outputs))
        reg[:features] = penalty / weights.sum()
        self.result_ = minimize(
            losses,
            np.zeros_like(reg),
            (inputs,),
            reg=reg,
            format=self.format,
            rtol=self.tol,
            max_passes=self.max_iter,
            seed=check_random_state(self.random_state).randint(2**31),
        )
        # At fp64's own limit there is nothing more to be had.
        if self.result_.limit not in ("none", "fp64"):
            warnings.warn(self.result_.message, ConvergenceWarning, stacklevel=3)
        self.coef_ = self.result_.x[:features].T.copy()
        self.intercept_ = self.result_.x[-1].copy() if self.fit_intercept else np.zeros(outputs)
        self.n_iter_ = max(self.result_.nit, 1)

    def _outputs(self, inputs: Any) -> Any:
        check_is_fitted(self)
        return validate_data(self, inputs, reset=False, **_CHECKS) @ self.coef_.T + self.intercept_

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags


def _sample_weights(given: Any, examples: int) -> Array:
    weights = np.asarray(1.0 if given is None else given, dtype=np.float64)
    if weights.shape not in ((), (examples,)):
        raise InputError(f"sample_weight has the shape {weights.shape}, for {examples} examples")
    if not (np.isfinite(weights) & (weights >= 0)).all() or not weights.any():
        raise InputError("sample_weight must be finite and not negative, and not all zero weights")
    return np.broadcast_to(weights, examples)


class LogisticRegression(ClassifierMixin, _LinearModel):  # type: ignore[misc]
    """Minimises C·Σ cross-entropy + ‖coef‖²/2. With over two classes it is multinomial.

    Args:
        C: The inverse of the regulariser's strength. Infinity for none.
        fit_intercept: Whether there is an intercept, which is not penalised.
        format: The format of the steps.
        tol: The gradient norm to reach, as a part of the first.
        max_iter: The most wide passes over the data.
        random_state: For stochastic rounding, as scikit-learn takes it.
    """

    def __init__(
        self,
        C: float = 1.0,
        *,
        fit_intercept: bool = True,
        format: str = "e4m3",
        tol: float = 1e-12,
        max_iter: int = 1000,
        random_state: Any = 0,
    ) -> None:
        self.C = C
        self.fit_intercept = fit_intercept
        self.format = format
        self.tol = tol
        self.max_iter = max_iter
        self.random_state = random_state

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> "LogisticRegression":
        """Sets `coef_`, `intercept_`, `classes_`, `n_iter_` and the solver's `result_`."""
        if not isinstance(self.C, numbers.Real) or not float(self.C) > 0:
            raise InputError(f"C is {self.C!r}, but must be positive")
        X, y = validate_data(self, X, y, **_CHECKS)
        check_classification_targets(y)
        classes, labels = np.unique(y, return_inverse=True)
        self.classes_: Array = classes
        weights = _sample_weights(sample_weight, len(y))
        if len(np.unique(labels[weights > 0])) < 2:
            raise InputError("y has only one class, but a classifier needs two classes or more")

        def loss(z: Any) -> Any:
            if len(self.classes_) == 2:
                return np.logaddexp(0, (1 - 2 * labels) * z[:, 0])
            return np.logaddexp.reduce(z, axis=1) - z[np.arange(len(y)), labels]

        outputs = 1 if len(self.classes_) == 2 else len(self.classes_)
        self._fit(loss, X, outputs, 1 / self.C, weights)
        return self

    def decision_function(self, X: Any) -> Any:
        """The logits: for two classes, only the second's."""
        z = self._outputs(X)
        return z[:, 0] if z.shape[1] == 1 else z

    def predict_log_proba(self, X: Any) -> Any:
        """The logarithm of each class's probability."""
        z = self._outputs(X)
        return special.log_expit(z * [-1, 1]) if z.shape[1] == 1 else special.log_softmax(z, axis=1)

    def predict_proba(self, X: Any) -> Any:
        """The probability of each class."""
        return np.exp(self.predict_log_proba(X))

    def predict(self, X: Any) -> Any:
        """The likeliest class."""
        z = self.decision_function(X)
        return self.classes_[(z > 0).astype(int) if z.ndim == 1 else z.argmax(axis=1)]


class Ridge(RegressorMixin, _LinearModel):  # type: ignore[misc]
    """Minimises ‖y - X·coefᵀ - intercept‖² + alpha·‖coef‖².

    Args:
        alpha: The regulariser's strength.
        fit_intercept: Whether there is an intercept, which is not penalised.
        format: The format of the steps.
        tol: The gradient norm to reach, as a part of the first.
        max_iter: The most wide passes over the data.
        random_state: For stochastic rounding, as scikit-learn takes it.
    """

    def __init__(
        self,
        alpha: float = 1.0,
        *,
        fit_intercept: bool = True,
        format: str = "e4m3",
        tol: float = 1e-12,
        max_iter: int = 1000,
        random_state: Any = 0,
    ) -> None:
        self.alpha = alpha
        self.fit_intercept = fit_intercept
        self.format = format
        self.tol = tol
        self.max_iter = max_iter
        self.random_state = random_state

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> "Ridge":
        """Sets `coef_`, `intercept_`, `n_iter_` and the solver's `result_`."""
        if not isinstance(self.alpha, numbers.Real) or not 0 <= float(self.alpha) < math.inf:
            raise InputError(f"alpha is {self.alpha!r}, but must be finite and not negative")
        X, y = validate_data(self, X, y, multi_output=True, y_numeric=True, **_CHECKS)
        targets = np.asarray(y, dtype=np.float64).reshape(len(y), -1)
        weights = _sample_weights(sample_weight, len(y))
        self._fit(
            lambda z: np.sum((z - targets) ** 2, axis=1) / 2,
            X,
            targets.shape[1],
            self.alpha,
            weights,
        )
        if y.ndim == 1:
            self.coef_, self.intercept_ = self.coef_[0], self.intercept_[0]
        return self

    def predict(self, X: Any) -> Any:
        """X·coefᵀ + intercept."""
        return self._outputs(X)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags
