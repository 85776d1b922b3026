"""Problems for halp.minimize. Each has a gradient that is written by hand, to check it with."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import special
from sklearn import datasets

import halp

Array = NDArray[Any]
TABLES = "breast_cancer", "wine", "digits", "diabetes"
PENALTIES = 1e-1, 1e-3, 1e-5


@dataclass(frozen=True)
class Loss:
    """A function of the outputs z = X·W + b and the targets, and its derivative in z."""

    value: Callable[[Any, Array], Any]
    slope: Callable[[Array, Array], Any]


LOGISTIC = Loss(lambda z, y: np.logaddexp(0, -y * z), lambda z, y: -y * special.expit(-y * z))
SOFTMAX = Loss(
    lambda z, y: np.logaddexp.reduce(z, axis=1) - z[np.arange(len(y)), y],
    lambda z, y: special.softmax(z, axis=1) - np.eye(z.shape[1])[y],
)
SQUARES = Loss(lambda z, y: (z - y) ** 2 / 2, lambda z, y: z - y)
HUBER = Loss(lambda z, y: special.huber(1, z - y), lambda z, y: np.clip(z - y, -1, 1))
POISSON = Loss(lambda z, y: np.exp(z) - y * z, lambda z, y: np.exp(z) - y)


@dataclass(frozen=True)
class Problem:
    """A linear model. The last row of its weights is the intercept, which is penalised too."""

    loss: Loss
    inputs: Any
    targets: Array
    reg: float

    @property
    def start(self) -> Array:
        classes = (int(self.targets.max()) + 1,) if self.loss is SOFTMAX else ()
        return np.zeros((self.inputs.shape[1] + 1, *classes))

    def solve(self, **options: Any) -> halp.MinimizeResult:
        def losses(w: Any, inputs: Any, targets: Array) -> Any:
            return self.loss.value(inputs @ w[:-1] + w[-1], targets)

        return halp.minimize(
            losses, self.start, (self.inputs, self.targets), reg=self.reg, **options
        )

    def gradient_norm(self, w: Array) -> float:
        slopes = self.loss.slope(self.inputs @ w[:-1] + w[-1], self.targets) / len(self.targets)
        gradient = np.concatenate([self.inputs.T @ slopes, slopes.sum(axis=0, keepdims=True)])
        return float(np.linalg.norm(gradient + self.reg * w))

    def reduction(self, w: Array) -> float:
        """The gradient's norm at w, over that at the start."""
        return self.gradient_norm(w) / self.gradient_norm(self.start)


def table(name: str, standardize: bool, reg: float, loss: Loss | None = None) -> Problem:
    """One of scikit-learn's tables, by default with the loss that suits its targets."""
    units = {"scaled": False} if name == "diabetes" else {}
    inputs, targets = getattr(datasets, f"load_{name}")(return_X_y=True, **units)
    if standardize:
        deviations = inputs.std(axis=0)
        inputs = (inputs - inputs.mean(axis=0)) / np.where(deviations > 0, deviations, 1)
    if name == "breast_cancer":
        return Problem(LOGISTIC, inputs, 2.0 * targets - 1, reg)
    return Problem(loss or (SQUARES if name == "diabetes" else SOFTMAX), inputs, targets, reg)


def tables() -> Iterator[tuple[str, list[Problem]]]:
    """A row of three problems for each table and scaling, and then for two more losses."""
    rows = [(name, name, None) for name in TABLES]
    others = [("diabetes, Huber", "diabetes", HUBER), ("diabetes, Poisson", "diabetes", POISSON)]
    for label, name, loss in (*rows, *others):
        for scaling, standardize in ("raw", False), ("standardised", True):
            problems = [table(name, standardize, reg, loss) for reg in PENALTIES]
            yield f"{label.replace('_', ' ')}, {scaling}", problems


def least_squares(condition_number: float, examples: int = 1000, features: int = 50) -> Problem:
    """The Hessian's eigenvalues fall evenly on a logarithmic scale, along random directions."""
    random = np.random.default_rng(0)
    left = np.linalg.qr(np.c_[np.ones(examples), random.normal(size=(examples, features))])[0]
    right = np.linalg.qr(random.normal(size=(features, features)))[0]
    spread = np.sqrt(examples * np.geomspace(1, 1 / condition_number, features))
    inputs = left[:, 1:] * spread @ right
    targets = inputs @ random.normal(size=features) + 0.1 * random.normal(size=examples)
    return Problem(SQUARES, inputs, targets, 0.0)
