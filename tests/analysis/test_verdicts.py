"""`halp inspect` and `halp audit` on data that invite a claim which is not true."""

from fractions import Fraction

import h5py
import numpy as np
import pytest

from support import exact
from support.exact import mp
from support.runs import read_trace
from support.traces import inspect, snapshots_of

ROWS = 60
HALP = "--solver halp --center-format fp64"
LINREG = f"--model linreg {HALP}"


@pytest.fixture
def train(halp, tmp_path):
    """Trains on all of x and y, and returns the trace."""

    def train(x, y, *flags):
        data, trace = tmp_path / "data.npz", tmp_path / "run.h5"
        np.savez(data, x_train=x, y_train=y, x_test=x[:2], y_test=y[:2])
        halp.train("--dataset", data, "-bs 20", *flags, "--force --trace-snapshots --trace", trace)
        return trace

    return train


def audit(halp, trace):
    return halp.ok("audit --json --snapshots 1", trace).rows[0]


def regression(scale=1.0, noise=0.1):
    random = np.random.default_rng(0)
    x = random.normal(size=(ROWS, 3))
    y = x @ [1, 2, -3] + noise * random.normal(size=ROWS)
    return x * [scale, 1, 1], y


def classes(scale=1.0):
    x, y = regression(scale, noise=4)
    return x, np.digitize(y, [-2, 2])


def with_ones(x):
    return np.column_stack([x, np.ones(len(x))])


fractions = np.frompyfunc(Fraction, 1, 1)
real = np.frompyfunc(lambda q: mp.mpf(q.numerator) / q.denominator, 1, 1)


def solve(a, b):
    """Gauss-Jordan elimination in fractions, for a positive definite a."""
    rows = np.column_stack([a, b])
    for i in range(len(rows)):
        pivot = rows[i] / rows[i, i]
        rows = rows - np.outer(rows[:, i], pivot)
        rows[i] = pivot
    return rows[:, -1]


def weights_of(optimum):
    return fractions(optimum["weights"]) + fractions(optimum["weights_low"])


def last_weights(trace):
    return list(list(snapshots_of(trace).values())[-1]["center"].values())


def extreme_eigenvalues(hessian, flat=0):
    with mp.workdps(250):
        values = sorted(mp.eigsy(mp.matrix(hessian.tolist()), eigvals_only=True))
    return float(values[flat]), float(values[-1])


@pytest.mark.parametrize("reg", [0, 0.125])
@pytest.mark.parametrize("scale", [1e-60, 1e-20, 1e-7, 1, 1e7, 1e15])
def test_the_optimum_of_least_squares_is_exact_at_any_scale(halp, train, scale, reg):
    x, y = regression(scale)
    trace = train(x, y, LINREG, f"--format fp64 -e 3 --reg {reg} -a {0.3 / max(scale, 1) ** 2}")
    report = audit(halp, trace)
    optimum = report["optimum"]
    a, b = fractions(with_ones(x)), fractions(y)
    hessian = a.T @ a / ROWS + fractions(reg * np.eye(4))
    truth = solve(hessian, a.T @ b / ROWS)
    loss = ((a @ truth - b) ** 2).sum() / (2 * ROWS) + Fraction(reg) / 2 * (truth @ truth)
    error = exact.norm([real(weights_of(optimum) - truth)])
    assert error <= optimum["accuracy"] <= 1e-20 * exact.norm([real(truth)])
    assert optimum["loss"] == pytest.approx(float(loss), rel=4 * 2.0**-53)
    assert optimum["flat_directions"] == 0
    with mp.workdps(250):
        least, greatest = extreme_eigenvalues(real(hessian))
    # At like scales the condition number is under 10, so some hundred roundings remain.
    assert optimum["least_eigenvalue"] == pytest.approx(least, rel=1e-13, abs=0)
    assert optimum["greatest_eigenvalue"] == pytest.approx(greatest, rel=1e-13)


def test_a_snapshot_has_its_50_digits_beside_a_huge_feature(halp, train):
    x, y = regression(1e30)
    trace = train(x, y, LINREG, "--format fp64 -bs 60 -e 60 -a 1e-60")
    (found,) = audit(halp, trace)["snapshots"]
    loss, _ = exact.dense(last_weights(trace), x, y, exact.squared_loss)
    assert loss < 100  # The huge feature's weight has become tiny.
    assert abs(mp.mpf(found["loss_digits"]) / loss - 1) < 1e-47


@pytest.mark.parametrize("scale", [1e-20, 1, 1e7])
def test_only_exactly_dependent_features_leave_flat_directions(halp, train, scale):
    x, y = regression(scale)
    x = np.column_stack([x, -2 * x[:, 0]])
    trace = train(x, y, LINREG, f"--format fp64 -e 3 -a {0.05 / max(scale, 1) ** 2}")
    optimum = audit(halp, trace)["optimum"]
    assert optimum["flat_directions"] == 1
    a = fractions(with_ones(x[:, :3]))
    truth = solve(a.T @ a, a.T @ fractions(y))

    def distance(w):
        gaps = real(np.array([w[0] - 2 * w[3], w[1], w[2], w[4]]) - truth)
        return exact.norm([gaps / [mp.sqrt(5), 1, 1, 1]])

    assert distance(weights_of(optimum)) <= optimum["accuracy"]
    last = optimum["distances"][-1]
    wanted = distance(fractions(np.column_stack(last_weights(trace))[0]))
    assert abs(last["distance"] - wanted) <= last["error"] < 1e-10 * wanted


@pytest.mark.parametrize("offset", [0, 1e10])
def test_features_that_are_almost_dependent_get_no_optimum(halp, train, offset):
    # The targets depend on what sets the first feature apart from the second, or from a constant.
    x, y = regression()
    x[:, 0] = x[:, 0] + offset if offset else x[:, 1] + 1e-10 * x[:, 0]
    trace = train(x, y, LINREG, f"--format fp64 -e 80 -a {0.3 / max(offset, 1) ** 2}")
    assert audit(halp, trace)["optimum"] == {"search": "unresolved"}
    assert "No optimum was found" in halp.ok("audit --snapshots 1", trace).stdout
    assert inspect(halp, trace)["state"] != "converged"


@pytest.mark.parametrize("reg", [0, 0.125])
@pytest.mark.parametrize("scale", [1e-20, 1e-7, 1e7, 1e15])
def test_the_optimum_of_softmax_is_exact_at_any_scale(halp, train, scale, reg):
    x, y = classes(scale)
    trace = train(x, y, HALP, f"--format fp64 -e 2 --reg {reg} -a {0.3 / max(scale, 1) ** 2}")
    optimum = audit(halp, trace)["optimum"]
    with mp.workdps(150):
        w = real(weights_of(optimum)).reshape(3, 4)
        loss, gradient = exact.dense([w[:, :-1], w[:, -1]], x, y, reg=reg)
        a = exact.exact(with_ones(x))
        p = exact.exp(a @ w.T)
        p /= p.sum(axis=1, keepdims=True)
        terms = (
            np.kron(np.diag(q) - np.outer(q, q), np.outer(v, v)) for q, v in zip(p, a, strict=True)
        )
        hessian = sum(terms) / ROWS + reg * np.eye(12)
        # Curvature in the flat directions makes Newton's step unique, and changes no other.
        firm = hessian + (0 if reg else np.kron(np.ones((3, 3)), np.eye(4)))
        left = mp.lu_solve(mp.matrix(firm.tolist()), np.column_stack(gradient).ravel().tolist())
        least, greatest = extreme_eigenvalues(hessian, 0 if reg else 4)
    assert mp.norm(left) <= optimum["accuracy"] <= 1e-20 * exact.norm([w])
    assert optimum["loss"] == pytest.approx(float(loss), rel=4 * 2.0**-53)
    assert optimum["least_eigenvalue"] == pytest.approx(least, rel=1e-5, abs=0)
    assert optimum["greatest_eigenvalue"] == pytest.approx(greatest, rel=1e-5)


def test_a_class_that_alone_can_be_separated_gets_no_optimum(halp, train):
    x, y = classes()
    x[:, 0] = np.where(y == 2, 1, -1) * (1 + abs(x[:, 0]))
    assert audit(halp, train(x, y, HALP, "-e 2"))["optimum"] == {"search": "unresolved"}


@pytest.mark.parametrize("reg", [0, 0.01])
@pytest.mark.parametrize("scale", [1e7, 1e12])
def test_a_huge_first_gradient_does_not_make_a_run_converged(halp, train, scale, reg):
    flags = f"{LINREG} --format fp32 --reg {reg} -e 80 -a {0.5 / scale**2}"
    report = inspect(halp, train(*regression(scale), flags))
    assert report["last"] < 1e-12 * report["first"]
    assert (report["state"], report["findings"][0]["cause"]) == ("stalled", "conditioning")
    trace = train(*regression(scale), flags, report["findings"][0]["flags"])
    assert list(snapshots_of(trace).values())[-1]["loss"] < 0.2  # It was about 6.


@pytest.mark.parametrize("scale", [1e-14, 1e-20, 1e-200])
def test_a_tiny_feature_that_is_not_fitted_does_not_make_a_run_converged(halp, train, scale):
    report = inspect(halp, train(*regression(scale), LINREG, "-e 80 -a 0.3"))
    assert report["last"] < 1e-13 * report["first"]
    assert report["state"] == "stalled"


@pytest.mark.parametrize(
    ("data", "flags"),
    [
        (regression(), LINREG),
        (regression(noise=0), LINREG),
        (regression(1e-20), f"{LINREG} --reg 1"),
        (classes(), f"{HALP} -a 1 -e 250"),
    ],
)
def test_a_run_that_has_reached_the_optimum_is_converged(halp, train, data, flags):
    trace = train(*data, "-e 80 -a 0.3", flags)
    assert audit(halp, trace)["optimum"]["distances"][-1]["distance"] < 1e-12
    assert inspect(halp, trace)["state"] == "converged"


def test_a_gradient_that_has_rounded_to_zero_is_a_stall(halp, train):
    flags = "--model linreg --solver lp-svrg --gradient-format e4m3 --scaling none -a 0.3"
    flags += " --weight-format fp32"
    trace = train(*regression(noise=0), flags, "-e 20")
    assert audit(halp, trace)["snapshots"][0]["grad_norm"] > 1e-4
    norms = list(read_trace(trace)["recenterings"]["full_grad_norm"])
    # However lately it has become zero.
    for epochs in (20, max(norms.index(0) + 1, 6)):
        report = inspect(halp, train(*regression(noise=0), flags, f"-e {epochs}"))
        assert (report["last"], report["state"]) == (0, "stalled")
        assert "rounded to zero" in report["headline"]
        assert report["rate"] > 0.7**3 / 2  # Three steps an epoch, at a curvature of about 1.


def test_classes_that_have_been_separated_have_not_converged(halp, train):
    x, y = regression()
    x[:, 0] += 9 * np.sign(y)
    report = inspect(halp, train(x, (y > 0).astype(int), "--solver svrg --format fp64 -a 1e3 -e 9"))
    assert report["last"] < 1e-13 * report["first"]
    assert report["state"] == "stalled"


@pytest.mark.parametrize("flags", ["sgd", "sgd --full-grad-norm", "svrg", "halp"])
@pytest.mark.parametrize(
    "factors",
    [
        pytest.param([1, 900, 800, 700, 600, 500, 400, 300, 200, 100], id="falling after a leap"),
        pytest.param([1, 0.5, 0.1, 0.01, 0.9, 0.8, 0.7, 0.6, 0.5, 0.4], id="after a setback"),
        pytest.param([1, 0.9, 0.8, 0.7, 0.6, 0.5, 0.4, 0.3, 0.2, 3], id="a leap at the end"),
    ],
)
def test_a_loss_that_has_risen_is_not_converging_whatever_falls(halp, train, flags, factors):
    trace = train(*classes(), "-e 10 -a 0.05 --solver", flags)
    assert inspect(halp, trace)["state"] == "converging"
    with h5py.File(trace, "r+") as file:
        losses = file["steps/loss"][0] * np.array(factors)
        file["epochs/train_loss"][...] = losses
        if len(file["recenterings/loss"]):
            file["recenterings/loss"][...] = losses
    assert inspect(halp, trace)["state"] == "stalled"


def test_a_network_that_was_thrown_uphill_in_its_first_epoch_is_not_converging(halp, tmp_path):
    problem = "--dataset synthetic --samples 200 --features 8 -bs 20 --model mlp --hidden 16"
    rows = halp.train(
        problem, "-a 30 -e 10 --lr-milestones 1 --lr-gamma 1e-5 --trace", tmp_path / "t.h5"
    )
    losses = [row["train_loss"] for row in rows]
    assert losses[1:] == sorted(losses[1:], reverse=True)
    assert losses[-1] > 10
    report = inspect(halp, tmp_path / "t.h5")
    assert (report["state"], report["findings"][0]["cause"]) == ("stalled", "learning_rate")
    assert report["headline"].startswith("Not converging: the loss has risen")


def test_a_loss_that_keeps_rising_has_no_floor(halp, tmp_path):
    flags = "--dataset synthetic --model linreg -a 2.1 -bs 4000 -e 24 --trace"
    halp.train(flags, tmp_path / "run.h5")
    report = inspect(halp, tmp_path / "run.h5")
    assert (report["floor"], report["findings"][0]["cause"]) == (None, "learning_rate")
    assert report["headline"].startswith("Not converging")


@pytest.mark.parametrize("solver", ["halp --center-format fp64", "sgd"])
def test_a_run_that_creeps_after_a_plunge_has_no_floor(halp, train, solver):
    # The large feature is fitted at once. The others then gain a thousandth in each epoch.
    data, flags = regression(50), f"--model linreg -a 1e-4 -bs 60 --solver {solver}"
    report = inspect(halp, train(*data, flags, "-e 60"))
    assert (report["state"], report["floor"]) == ("converging", None)
    sizes = np.sqrt(np.mean(data[0] ** 2, axis=0))
    least, greatest = (float(f"{x:.0e}") for x in (sizes.min(), sizes.max()))
    assert f"from about {least:g} to {greatest:g}" in " ".join(report["notes"])
    losses = read_trace(train(*data, flags, "-e 600"))["epochs"]["train_loss"]
    assert losses[-1] < 0.95 * losses[59]


@pytest.mark.parametrize(("scale", "flags"), [(1, ""), (50, "--standardize")])
def test_features_of_a_usual_size_are_not_mentioned(halp, train, scale, flags):
    report = inspect(halp, train(*regression(scale), LINREG, flags))
    assert "features" not in " ".join(report["notes"])
