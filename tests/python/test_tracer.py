"""A traced function has NumPy's value and its finite differences' slope, or is refused by name."""

import math

import numpy as np
import pytest

halp = pytest.importorskip("halp")
special = pytest.importorskip("scipy.special")
sparse = pytest.importorskip("scipy.sparse")
pd = pytest.importorskip("pandas")

N = 2 * 8192 + 1  # Two batches, of different sizes.
RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(N, 3))
Y = RANDOM.integers(3, size=N)
W = RANDOM.normal(size=12) / 2
BYTES = RANDOM.integers(1, 256, size=(N, 3), dtype=np.uint8)


def logits(w, x):
    return x @ w[:9].reshape(3, 3) + w[9:]


def shifted_softmax(w, x, y):
    z = logits(w, x)
    z -= z.max(axis=1, keepdims=True)
    p = np.exp(z) / np.exp(z).sum(axis=1, keepdims=True)
    return -np.log(p)[np.arange(len(y)), y]


def textbook_logistic(w, x, y):
    p = 1 / (1 + np.exp(-x.dot(w[:3])))
    return -(y > 0).astype(float) * np.log(p) - (y == 0) * np.log(1 - p)


def huber(w, x, y):
    r = np.dot(x, w[3:6]) - y
    return np.where((r > -1) & ~(r >= 1), r**2 / 2, np.abs(r) - 0.5)


def network(w, x, y):
    first, second = np.split(w, [9])
    return np.square(np.tanh(x @ first.reshape((3, 3), order="F")) @ second - y)


FUNCTIONS = {
    "softmax": shifted_softmax,
    "logistic": textbook_logistic,
    "huber": huber,
    "network": network,
    "log-sum-exp": lambda w, x, y: (
        np.log(np.exp(logits(w, x)).sum(1)) - np.take_along_axis(logits(w, x), y[:, None], 1)[:, 0]
    ),
    "examples last": lambda w, x, y: np.logaddexp.reduce(w.reshape(4, 3) @ x.T * y, axis=0),
    "a column each": lambda w, x, y: np.stack([x @ w[k::4] for k in range(3)], -1).min(-1) * y,
    "shared weights": lambda w, x, y: (x @ w[:3] - y) ** 2 + np.linalg.norm(w) ** 2 + w[0] * w[-1],
    "overlap": lambda w, x, y: np.logaddexp(x @ w[:3], x @ w[1:4]),
    "two matrices": lambda w, x, y: (x @ w[:3]) ** 2 - x**2 @ w[3:6] ** 2 + (x @ np.sinh(w[6:9])),
    "indices in the data": lambda w, x, y: (
        special.huber(0.7, w[y] - x[:, 0]) + special.gammaln(y + 1)
    ),
    "no product": lambda w, x, y: np.linalg.norm(x - w[:3], axis=1) + np.diff(w).mean() ** 2,
    "coupled examples": lambda w, x, y: (x @ w[:3] - np.mean(np.cosh(x @ w[3:6]))) ** 2,
    "one loss": lambda w, x, y: np.mean(np.log1p(np.exp(x @ w[:3]))),
    "a column": lambda w, x, y: np.clip(x @ w[:3, None], -1, None) ** 3,
    "joined": lambda w, x, y: np.column_stack([logits(w, x)[..., ::-2], x]).mean(axis=-1) ** 2,
    "functions": lambda w, x, y: (
        special.erf(z := x @ w[:3])
        + special.ndtr(z)
        + special.log_expit(z)
        + special.expit(z)
        + 2.0**z
        + np.log10(np.hypot(z, 1))
        + np.sqrt(1 + z * z) ** -1.3
        + np.sign(z) * z**2
    ),
    "outer": lambda w, x, y: (
        np.outer(y, w[:2]).sum(1) ** 2 + np.maximum(0, 1 - y * (x @ w[2:5])) ** 2
    ),
}

BYTES = RANDOM.integers(1, 256, size=(N, 3), dtype=np.uint8)
FUNCTIONS |= {
    "narrow data": lambda w, x, y: (
        np.hypot(BYTES, w[:3]) / 256
        + np.hypot(w[3:6], x.astype(np.float32))
        + BYTES ** (w[6:9] / 8)
        + special.huber(300 + w[9], BYTES) / 65536
    ).mean(axis=1),
    "a masked term": lambda w, x, y: np.logaddexp(np.where(y > 0, -1e30, 0.5), x @ w[:3]),
    "other indices": lambda w, x, y: (
        logits(w, x)[pd.RangeIndex(N), pd.Series(y)] ** 2
        + pd.Series(y) * logits(w, x)[:, (0, 2)].sum(1)
        + np.take(logits(w, x), [True, False, True], axis=1).sum(1)
    ),
    "stacked": lambda w, x, y: (
        np.hstack([logits(w, x), x]).mean(1) * np.vstack([x @ np.hstack([w[0], 1, 2]), y]).mean(0)
    ),
}


def at_start(function, w, data):
    return halp.minimize(function, w, data, reg=0.25, tol=1e300, threads=1)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_the_value_is_numpys_and_the_gradient_is_its_slope(name):
    def objective(w):
        return np.mean(FUNCTIONS[name](w, X, Y)) + w @ w / 8

    result = at_start(FUNCTIONS[name], W, (X, Y))
    assert result.nit == 0
    assert result.fun == pytest.approx(objective(W), rel=1e-13)
    # With a step of 1e-6, rounding leaves 1e-9. An example that crosses a kink adds up to 1 / N.
    slopes = [(objective(W + h) - objective(W - h)) / 2e-6 for h in 1e-6 * np.eye(W.size)]
    kinked = name == "a column each"
    np.testing.assert_allclose(result.jac, slopes, rtol=0, atol=1e-4 if kinked else 1e-8)


@pytest.mark.parametrize("examples", [7, N])
def test_weights_that_every_loss_takes_alike_have_a_gradient_in_fp64(examples):
    """Their slopes are sums of 1 / examples, with no wide factor. Floats would leave 1e-8."""
    result = at_start(lambda w, y: y + w @ w + w[0] / 3, W, (Y[:examples],))
    exact = 2.25 * W + np.eye(W.size)[0] / 3
    np.testing.assert_allclose(result.jac, exact, rtol=examples * 2.0**-52)


@pytest.mark.parametrize("name", ["softmax", "logistic", "huber", "shared weights", "no product"])
def test_the_narrow_loop_copes_with_each_way_of_writing(name):
    data = X[:500], Y[:500]
    result = halp.minimize(FUNCTIONS[name], W, data, reg=1e-3, check_representable=True)
    assert result.success, result.message
    assert result.wide_passes < 60
    assert result.checks_passed > 0


@pytest.mark.parametrize("kind", ["csr_matrix", "csc_array", "coo_matrix", "lil_array"])
def test_a_sparse_matrix_gives_what_its_dense_twin_does(kind):
    def losses(w, x, y):
        z = x @ w[:9].reshape(3, 3)
        return np.logaddexp.reduce(z, axis=1) + (x.dot(w[9:] ** 2) + w[9:] @ x.T - y) ** 2

    dense = np.where(abs(X) > 1, X, 0)
    ours, twin = (at_start(losses, W, (x, Y)) for x in (getattr(sparse, kind)(dense), dense))
    np.testing.assert_allclose(ours.jac, twin.jac, rtol=1e-12)


def assigns(w, x):
    z = x @ w
    z[0] = 0
    return z


@pytest.mark.parametrize(
    ("function", "named"),
    [
        (lambda w, x: x @ w if w[0] > 0 else -x @ w, "a branch on the result of less"),
        (lambda w, x: max(w[0], w[1]) * x[:, 0], "Python's own max"),
        (lambda w, x: np.sin(x @ w), "cannot trace sin"),
        (lambda w, x: np.sort(x @ w), "numpy.sort"),
        (lambda w, x: (x @ w).cumsum(), "the method cumsum"),
        (lambda w, x: math.exp(w[0]) * x[:, 0], "float()"),
        (lambda w, x: special.logsumexp(x * w, axis=1), "np.logaddexp.reduce"),
        (lambda w, x: (z := x @ w)[z > 0], "an index that depends on the weights"),
        (lambda w, x: np.sum(x * w, axis=1, dtype=np.float32), "dtype"),
        (lambda w, x: w[0] ** (x @ w), "power"),
        (assigns, "an assignment"),
        (lambda w, x: np.subtract(x, w, out=x).sum(1), "in place on the data"),
        (lambda w, x: (w @ np.ones((3, 3, 3))).sum(1), "a stack of matrices"),
        (lambda w, x: ((x * w > 0) @ (w > 0)) * w[0], "booleans"),
        (lambda w, x: ((x @ w > 0) * (w[0] > 0) + (w[1] > 0) * True) * w[0], "booleans"),
        (lambda w, x: x[:, 0], "not an array that depends on the weights"),
        (lambda w, x: x @ w - x[:, :1], r"the shape \(5, 5\)"),
        (lambda w, x: x @ w[:2], r"\(5, 3\) and \(2,\)"),
    ],
)
def test_what_cannot_be_traced_is_named(function, named):
    with pytest.raises(halp.InputError, match=named):
        halp.minimize(function, np.ones(3), (X[:5],))


def test_a_function_that_is_not_what_was_traced_is_caught():
    def aliased(w, x):
        r = same = x @ w
        r -= 1  # In NumPy this changes `same` too.
        return r**2 + same**2

    with pytest.raises(halp.InputError, match="must not change arrays in place"):
        halp.minimize(aliased, np.ones(3), (X[:50],))
