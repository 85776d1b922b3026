"""halp.minimize, against gradients that are written by hand in experiments/bench/objectives.py."""

import signal

import numpy as np
import pytest

halp = pytest.importorskip("halp")
sparse = pytest.importorskip("scipy.sparse")
pytest.importorskip("sklearn")

import objectives  # noqa: E402
from objectives import LOGISTIC, SOFTMAX, SQUARES, Problem, least_squares, table  # noqa: E402

ROWS = dict(objectives.tables())
# The solver's gradient and the check's differ by their rounding: under 1e-14 of the first.
TARGET = 1.01e-12


def require_solved(problem, **options):
    result = problem.solve(threads=1, **options)
    assert result.success, result.message
    assert problem.reduction(result.x) <= TARGET
    assert result.wide_passes <= 300
    return result


@pytest.mark.parametrize("row", ROWS)
def test_the_defaults_solve_scikit_learns_tables(row):
    for problem in ROWS[row]:
        require_solved(problem)


@pytest.mark.parametrize("kappa", [1, 1e4, 1e8])
def test_the_defaults_solve_least_squares(kappa):
    problem = least_squares(kappa)
    assert np.linalg.cond(problem.inputs) ** 2 == pytest.approx(kappa)
    result = require_solved(problem)
    assert result.wide_passes < require_solved(problem, narrow_loop=False).wide_passes


def test_four_bits_cope_with_scales_beyond_their_range():
    """Whitened and damped, these weights have ridges that differ by 1e8."""
    require_solved(least_squares(1e8, 1000, 100), format="e2m1fn")


@pytest.mark.parametrize("name", ["fp16", "e3m2", "e2m1fn", "int8", "mxfp8_e4m3", "fp64"])
def test_steps_hold_only_values_of_their_format(name):
    result = require_solved(table("wine", True, 0.1), format=name, check_representable=True)
    assert result.checks_passed > 10 * result.narrow_passes


def test_many_examples_get_stochastic_steps_whose_bits_ignore_the_threads():
    problem = least_squares(1e6, 140_000, 4)
    result = require_solved(problem, check_representable=True)
    stochastic = result.periods.query("stochastic")
    assert len(stochastic) > 3
    assert (stochastic["examples"] < 10_000).all()
    assert np.array_equal(problem.solve(threads=3).x, result.x)
    assert not np.array_equal(problem.solve(seed=1).x, result.x)


@pytest.mark.parametrize("unit", [1e-9, 1e9])
def test_units_and_dependent_columns_do_no_harm(unit):
    problem = least_squares(100, 300, 6)
    x = problem.inputs
    inputs = np.c_[x * np.geomspace(1, unit, 6), x[:, 0] + x[:, 1] * unit**0.2, np.zeros(300)]
    result = require_solved(Problem(SQUARES, inputs, problem.targets * unit, 0))
    assert np.isfinite(result.x).all()


@pytest.mark.parametrize("scale", [2.0**-600, 2.0**600])
def test_a_norm_whose_squares_leave_the_range_keeps_its_digits(scale):
    """The C library's hypot would round each partial norm, and not alike on every machine."""
    slopes = np.random.default_rng(0).normal(size=(10, 100))

    def first_norm(slope):
        result = halp.minimize(lambda w: np.sum(slope * w), np.zeros(100), max_passes=1, threads=1)
        return result.periods["gradient_norm"][0]

    for slope in slopes:
        assert first_norm(scale * slope) == scale * first_norm(slope)


def test_the_accounts_add_up():
    examples, features = 2000, 20
    result = least_squares(1e6, examples, features).solve()
    a_pass = 2 * examples * features
    # Scaling reads and rounds the examples once, and whitening does so again.
    assert result.setup_passes == 4
    assert result.wide_passes == result.setup_passes + result.nfev
    assert result.setup_multiply_adds > examples * features**2
    # The solver's own algebra, on vectors of 21 numbers, adds a few percent.
    wide = (result.wide_multiply_adds - result.setup_multiply_adds) / (result.njev * a_pass)
    assert 1 < wide < 1.05
    assert 1 < result.narrow_multiply_adds / (result.narrow_passes * a_pass) < 1.05
    periods = result.periods
    assert result.narrow_passes == periods["steps"].sum() + result.nit  # One finds the scales.
    assert not periods["whitened"][1]
    assert periods["whitened"].iloc[-1]


def test_the_result_is_of_scipys_kind_and_has_a_trace():
    problem = table("wine", True, 0.1)
    result = problem.solve(tol=1e-6)
    assert (result.status, result.limit, result.tol) == (0, "none", 1e-6)
    assert result["x"] is result.x
    assert result.x.shape == result.jac.shape == (14, 3)
    assert np.linalg.norm(result.jac) == pytest.approx(problem.gradient_norm(result.x), rel=1e-6)
    norms = result.trace.recenterings["full_grad_norm"]
    assert len(norms) == result.nit + 1 == len(result.trace.epochs) + 1
    assert norms.iloc[-1] <= 1e-6 < norms.iloc[-2]
    assert result.trace.diagnosis.state == "converged"


def test_a_period_that_does_harm_is_backed_off_from():
    periods = require_solved(table("diabetes", False, 1e-3, objectives.POISSON)).periods
    assert periods["kept"].min() < 1
    assert (periods["loss"].diff().dropna() <= 1e-11 * periods["loss"].abs().max()).all()


def test_separable_classes_have_no_optimum():
    x = np.random.default_rng(0).normal(size=(50, 2))
    result = Problem(LOGISTIC, x, np.sign(x[:, 0]), 0).solve()
    assert (result.success, result.limit) == (False, "no_optimum")
    assert "no optimum" in result.message
    falling = halp.minimize(lambda w, x: x @ w, np.zeros(2), (x,))
    assert (falling.success, falling.limit) == (False, "no_optimum")


@pytest.mark.parametrize(
    ("problem", "options", "limit", "word"),
    [
        (table("diabetes", False, 0.1), {"tol": 1e-20}, "fp64", "fp64"),
        (table("digits", False, 1e-5), {"format": "e2m1fn", "max_passes": 30}, "format", "e2m1fn"),
        (least_squares(1e8), {"whiten": False, "max_passes": 12}, "budget", "conditioning"),
    ],
)
def test_a_failure_says_what_limits_it(problem, options, limit, word):
    result = problem.solve(**options)
    assert (result.success, result.limit) == (False, limit)
    assert result.status > 0
    assert word in result.message
    assert np.linalg.norm(result.jac) > result.tol


def test_a_kink_at_the_optimum_is_no_success():
    y = np.random.default_rng(0).normal(size=51)
    # The regulariser keeps the slope that is taken on the kink itself from being 0.
    result = halp.minimize(lambda w, y: abs(w[0] - y), [3.0], (y,), reg=1e-3)
    assert not result.success
    assert "kink" in result.message or "not smooth" in result.message
    assert result.x[0] == pytest.approx(np.median(y), abs=1e-6)


def test_kinks_are_not_blamed_on_the_format():
    hinge = objectives.Loss(lambda z, y: np.maximum(0, 1 - y * z), None)
    problem = table("breast_cancer", True, 1e-3)
    result = Problem(hinge, problem.inputs, problem.targets, 1e-3).solve()
    assert result.limit in ("conditioning", "fp64")


def test_a_start_far_out_does_not_loosen_the_tolerance():
    problem = table("diabetes", False, 1e-3, objectives.POISSON)
    start = np.full(11, 0.08)
    assert problem.reduction(start) > 1e15
    result = halp.minimize(
        lambda w, x, y: problem.loss.value(x @ w[:-1] + w[-1], y),
        start,
        (problem.inputs, problem.targets),
        reg=problem.reg,
    )
    assert result.success
    # It takes ‖H·w‖ for the first gradient, which is z ≈ 5 times the one at 0, within the factor
    # of 1,000 by which a tolerance must be too high to be lowered.
    assert problem.reduction(result.x) < 1e4 * TARGET


def test_a_distant_optimum_is_not_taken_for_none():
    result = halp.minimize(lambda w: (w - 1e8) ** 2, [1.0], max_passes=1)
    assert result.limit == "budget"


def test_a_function_needs_no_data():
    def rosenbrock(w):
        return 100 * (w[1:] - w[:-1] ** 2) ** 2 + (1 - w[:-1]) ** 2

    result = halp.minimize(rosenbrock, [-1.2, 1])
    assert result.success
    np.testing.assert_allclose(result.x, 1, rtol=1e-8)  # The tolerance over the least curvature.


@pytest.mark.parametrize("loss", [LOGISTIC, SOFTMAX])
def test_sparse_work_follows_the_nonzeros(loss):
    """Dense, this matrix would take 32 GB."""
    random = np.random.default_rng(0)
    shape, count = (40_000, 100_000), 20_000
    places = random.integers(shape[0], size=count), random.integers(shape[1], size=count)
    inputs = sparse.coo_array((random.normal(size=count), places), shape=shape)
    labels = random.integers(2, size=shape[0])
    result = require_solved(
        Problem(loss, inputs, labels if loss is SOFTMAX else 2 * labels - 1, 1e-3)
    )
    assert result.narrow_multiply_adds < 10 * result.narrow_passes * (count + result.x.size)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"reg": -1}, "reg must be finite"),
        ({"reg": [1, 2]}, "reg has the shape"),
        ({"tol": float("nan")}, "tol is nan"),
        ({"max_passes": 0}, "max_passes is 0"),
        ({"format": "e4m"}, "e4m"),
        ({"format": "e8m0"}, "cannot train in"),
        ({"x0": []}, "at least one weight"),
        ({"x0": [1000.0]}, "at the starting point the objective is inf"),
        ({"data": (np.array([[np.nan]]),)}, "the data hold NaN"),
        ({"data": (np.empty((0, 1)),)}, "one loss for each example"),
    ],
)
def test_bad_input_is_refused_and_leaves_no_file(options, message, tmp_path):
    arguments = {"x0": [0.0], "data": (np.ones((4, 1)),), "trace": tmp_path / "run.h5"} | options
    with pytest.raises(halp.InputError, match=message):
        halp.minimize(lambda w, x: np.exp(x @ w), **arguments)
    assert list(tmp_path.iterdir()) == []


def test_a_signal_ends_the_run():
    def interrupt(*_):
        raise KeyboardInterrupt

    usual = signal.signal(signal.SIGVTALRM, interrupt)
    signal.setitimer(signal.ITIMER_VIRTUAL, 0.1)
    try:
        with pytest.raises(KeyboardInterrupt):
            ROWS["digits, raw"][2].solve(tol=0, max_passes=10**6)
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, usual)
