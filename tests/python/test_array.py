"""halp.Array against NumPy's float16, exact fractions, mpmath and published results."""

import copy
import functools
import math
import operator
import pickle
from fractions import Fraction

import mpmath
import numpy as np
import pytest

halp = pytest.importorskip("halp")

pytestmark = pytest.mark.filterwarnings("error")

ALL_HALVES = np.arange(2**16, dtype=np.uint16).view(np.float16)
MODES = ["near", "away", "zero", "up", "down", "odd"]
OPERATORS = [operator.add, operator.sub, operator.mul, operator.truediv]


def assert_same(found, expected):
    """Bit for bit, but that all NaNs are one."""
    assert type(found) is halp.Array
    found, expected = np.asarray(found), np.asarray(expected, np.float64)
    np.testing.assert_array_equal(found, expected, strict=True)
    assert (np.signbit(found) == np.signbit(expected))[~np.isnan(expected)].all()


def halves(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(np.float16)


def fp16(x, *args, **kwargs):
    return halp.array(x, "fp16", *args, **kwargs)


def rounded(exact, format, mode):
    """A Fraction, rounded once: by way of the double that rounds it to odd."""
    near = float(exact)
    if near != exact and np.float64(near).view(np.uint64) % np.uint64(2) == 0:
        near = math.nextafter(near, math.inf if exact > near else -math.inf)
    return halp.round(near, format, mode)


# Element-wise operations.


UFUNCS = "add subtract multiply divide sqrt square reciprocal negative absolute sign floor ceil "
UFUNCS += "rint trunc copysign fmod remainder"


@pytest.mark.parametrize("name", UFUNCS.split())
def test_fp16_is_numpys_float16(name):
    ufunc, random = getattr(np, name), np.random.default_rng(0)
    inputs = [np.tile(ALL_HALVES, 8), random.choice(ALL_HALVES, 8 * 2**16)][: ufunc.nin]
    with np.errstate(all="ignore"):
        expected = ufunc(*inputs)
        wide = expected.astype(np.float64)
        inputs = [fp16(x) for x in inputs]
    found = ufunc(*inputs)
    assert_same(found, wide)
    numbers = ~np.isnan(wide)
    assert (found.codes()[numbers] == expected.view(np.uint16)[numbers]).all()


@pytest.mark.parametrize("format", ["e4m3fn", "e3m2fn", "bf16", "fp32", "e9m40", "int16:frac=6"])
@pytest.mark.parametrize("mode", MODES)
def test_arrays_and_numbers_round_the_exact_result(format, mode):
    x, y = halp.round(np.random.default_rng(1).uniform(0.5, 4, (2, 40)) * [[1], [-1]], format)
    a, b = halp.array(x, format, mode), halp.array(y, format, mode)
    for op in OPERATORS:
        pairs = zip(map(Fraction, x), map(Fraction, y), strict=True)
        expected = [rounded(op(p, q), format, mode) for p, q in pairs]
        assert op(a, b).tolist() == op(x, b).tolist() == op(a, y).tolist() == expected
        assert [float(op(p, q)) for p, q in zip(a, b, strict=True)] == expected
        assert [float(op(float(p), q)) for p, q in zip(a, b, strict=True)] == expected


#: NumPy's names, and mpmath's.
TRIGONOMETRIC = ["sin", "cos", "tan", "sinh", "cosh", "tanh"]
ELEMENTARY = {name: name for name in ["exp", "expm1", "log", "log10", "log1p", *TRIGONOMETRIC]}
ELEMENTARY |= {f"arc{name}": f"a{name}" for name in TRIGONOMETRIC}


@pytest.mark.parametrize("name", ELEMENTARY)
def test_elementary_functions_round_the_exact_result(name):
    """The small and large arguments give results that float64 takes for values of bf16."""
    x = halp.round([2.0**-120, 2.0**-30, 0.01, 0.3, 0.99, 1.5, 3, 25, 80], "bf16")
    x = np.concatenate([x, -x])
    with mpmath.workprec(2000):
        exact = [getattr(mpmath, ELEMENTARY[name])(float(v)) for v in x]
        real = [isinstance(v, mpmath.mpf) for v in exact]
        exact = [Fraction(int(v * 2**1500), 2**1500) for v in np.array(exact)[real]]
    for mode in MODES:
        found = getattr(np, name)(halp.array(x, "bf16", mode))
        assert found[real].tolist() == [rounded(v, "bf16", mode) for v in exact]
        assert found.flags.inexact == sum(real)
        assert found.flags.invalid == np.isnan(found).sum() == len(x) - sum(real)


@pytest.mark.parametrize("mode", [*MODES, "stoc"])
def test_exact_values_of_elementary_functions_stay_exact(mode):
    a = functools.partial(fp16, rounding=mode)
    for found, expected in [
        (np.exp(a([0, -np.inf])), [1, 0]),
        (np.log(a(1)), 0),
        (np.log2(a([8, 0.25])), [3, -2]),
        (np.exp2(a(-24)), 2.0**-24),
        (np.log10(a(1000)), 3),
        (np.cbrt(a(-27)), -3),
        (np.hypot(a(3), 4), 5),
        (a([-3, 2]) ** 5, [-243, 32]),
        (a(9) ** 1.5, 27),
        (2 ** a([3, -1]), [8, 0.5]),
        (a(-1) ** 2049, -1),  # fp16 lacks this exponent.
        (a(-1) ** [2049, 2], [-1, 1]),
        (np.ldexp(a(3), -4), 3 / 16),
        (np.ldexp(a(3), [-4, 1]), [3 / 16, 6]),
        (np.ldexp(a(2.0**-24), np.uint64(30)), 64),
    ]:
        assert_same(found, expected)
        assert found.flags.inexact == 0


def test_elementary_functions_beyond_float64s_range():
    assert np.exp(fp16([-60000, 60000], "up")).tolist() == [2.0**-24, np.inf]
    assert (fp16([2.0**-10, 1000], "odd") ** 200).tolist() == [2.0**-24, 65504]
    assert np.arctan2(fp16(2.0**-24, "down"), 1).item() == 0
    assert np.log(fp16(0)).flags.divide_by_zero == np.arctanh(fp16(1)).flags.divide_by_zero == 1


def test_a_plain_operand_is_rounded_first():
    assert_same(fp16(1) + (2**-11 + 2**-30), 1)  # The exact sum is past the tie.
    assert_same(np.float64(2**-11 + 2**-30) + fp16([1]), [1])


@pytest.mark.parametrize("mode", MODES)
def test_a_long_integer_is_rounded_once(mode):
    """The first two are a hair from a tie of bf16, and would be that tie in float64."""
    for n in (2**100 + 2**92 + 1, -(2**120 + 3 * 2**112) + 1, math.factorial(25), 2**60 + 1):
        assert_same(halp.array(0, "bf16", mode) + n, rounded(Fraction(n), "bf16", mode))
    n = 2**300 + 2**247 + 1  # A hair above a tie of fp64.
    above = mode in ("near", "away", "up", "odd")
    assert_same(halp.array([1], "fp64", mode) * n, [2.0**300 + above * 2.0**248])


@pytest.mark.parametrize("name", ["lt", "le", "eq", "ne", "ge", "gt"])
def test_comparisons_are_those_of_numpy_2s_float16(name):
    """NEP 50 rounds a Python number to float16, and widens float16 to meet any other operand."""
    compare, x = getattr(operator, name), np.float16([0, 0.1, 2048, 65504, np.inf, np.nan])
    a, wide = fp16(x), x.astype(np.float64)
    for number in (0.1, 1e-10, 2049, 65510.0, 1e6, 10**30, math.inf, math.nan):
        with np.errstate(over="ignore"):
            expected = compare(x, np.float16(float(number))).tolist()
        assert compare(a, number).tolist() == [compare(s, number) for s in a] == expected
        for exact in (np.float64(number), [float(number)]):
            assert compare(a, exact).tolist() == compare(wide, exact).tolist()
            assert compare(a[1], exact) == compare(wide[1], exact)
    assert np.equal(0.1, a).tolist() == (x == np.float16(0.1)).tolist()
    assert a.flags.inexact == 0


def test_comparisons_beyond_float16():
    for format, top in [("e4m3fn", 448), ("e4m3fn:sat", 448), ("int8", 127), ("e2m1fn", 6)]:
        a = halp.array([top], format)
        assert np.hstack([a < 1000, a[0] < 1000, a < math.inf, a > -(10**30)]).all()
    assert halp.array(1, "e8m0") > 0
    assert fp16(0.1, "up") == 0.1
    assert all(fp16(np.float16(0.1), "stoc") == 0.1 for _ in range(100))
    assert fp16(0.1) < halp.array(0.1, "bf16")
    assert fp16(1) not in (None, "1")


@pytest.mark.parametrize(
    "choose",
    [
        lambda a: np.maximum(a, 0),
        lambda a: np.stack([f(a, a[::-1]) for f in (np.maximum, np.minimum, np.fmax, np.fmin)]),
        lambda a: np.hstack([a.max(axis=0), a.min(axis=1), a.max(), np.fmin.reduce(a)]),
        lambda a: np.maximum.accumulate(a) - np.minimum.accumulate(-a, axis=1),
    ],
)
def test_the_first_of_two_zeros_is_chosen(choose):
    x = np.random.default_rng(0).choice(np.float16([0, -0.0, -1]), (40, 40))
    assert_same(choose(fp16(x)), choose(x))


def test_sorting_keeps_the_signs_of_zeros():
    x = np.random.default_rng(0).choice([0, -0.0, 1], 40)
    assert_same(np.sort(fp16(x)), sorted(x))


def test_a_half_power_is_a_square_root():
    assert_same(fp16([-0.0, -np.inf, 2]) ** 0.5, [-0.0, np.nan, np.sqrt(np.float16(2))])
    a = halp.array([2, 9], "fp64")
    view = a[:]
    view **= 0.5
    assert_same(a, [math.sqrt(2), 3])


# Shapes and views.


def eliminate(a):
    """LU with partial pivoting, in place. Returns the order of the rows."""
    rows = np.arange(len(a))
    for k in range(len(a) - 1):
        p = k + np.argmax(abs(a[k:, k]))
        a[[k, p]], rows[[k, p]] = a[[p, k]], rows[[p, k]]
        a[k + 1 :, k] /= a[k, k]
        a[k + 1 :, k + 1 :] -= np.outer(a[k + 1 :, k], a[k, k + 1 :])
    return rows


def overlapping(a):
    flat = a.reshape(-1)
    flat[1:] += flat[:-1]
    flat *= flat[:1]
    a -= a.T
    np.multiply(a, a, out=a)
    return a


def scalars_never_change(a):
    s = t = a[0, 0]
    s += a[0, 1]
    a[0, 0] = 5
    return np.stack([s, t, a[0, 0]])


def filled(a):
    np.fill_diagonal(a, 0.1)
    a[a < 0] = 0.3
    a[1].fill(7)
    np.copyto(a[2], a[3])
    return a


ALGORITHMS = [
    overlapping,
    scalars_never_change,
    filled,
    lambda a: a[eliminate(a)],
    lambda a: 2 * a[::2, None, ::-1] + a.T[:5] / 3,
    lambda a: np.where(a > 0, a, 0.5 * a),
    lambda a: np.concatenate([np.tril(a), np.triu(a, 1), np.diag(np.diag(a))], axis=1),
    lambda a: np.vstack([np.zeros_like(a), np.ones_like(a), np.full_like(a, 0.1)]),
    lambda a: np.append(np.sort(a, axis=0).ravel(), a.max()),
    lambda a: np.clip(a, -0.5, 1).min(axis=1, keepdims=True),
    lambda a: np.cumsum(a, axis=0) - a.cumsum().reshape(a.shape),
    lambda a: np.cumsum(-0.0 * abs(a[0])),
    lambda a: np.cumprod(a, axis=1) + np.prod(a, axis=0),
    lambda a: a.sum(axis=0),  # NumPy adds rows one at a time, in float16.
    lambda a: np.diff(a, 2, axis=0) ** 2,
    lambda a: np.add.reduce(a[0, 0]) * np.maximum.reduce(a[0, 1]),
    lambda a: np.subtract.outer(a[0], a[:2]),
    lambda a: np.maximum.accumulate(np.roll(a, 3, 1)),
    lambda a: np.nextafter(a, a.T) + np.spacing(abs(a)),
    lambda a: a[:0] @ a + a[:0, :0].sum(),
    lambda a: a[:, :0] @ a[:0],
]


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_an_algorithm_gives_what_it_does_in_float16(algorithm):
    x = halves(12, 12)
    assert_same(algorithm(fp16(x)), algorithm(x.copy()))


def test_values_cannot_leave_the_format():
    x = np.ones(3, np.float32)
    a = fp16(x)
    x[0] = np.asarray(a)[1] = 0.1
    assert a.tolist() == [1, 1, 1]
    assert np.asarray(a).dtype == np.float64
    assert_same(np.eye(2, like=a) / 3, np.eye(2, dtype=np.float16) / np.float16(3))
    assert_same(np.array([0.1], like=a), [np.float16(0.1)])
    assert np.isnan(np.zeros_like(halp.array([1], "e8m0"))).all()
    assert (-halp.array([-128, 0], "int8")).codes().tolist() == [127, 0]
    assert halp.round(halp.array([2.0**60], "bf16"), "bf16") == 2.0**60


def test_printing_and_copying():
    a = halp.array([0.5, 1000], "e5m2fn", "up", saturate=True, accumulate="FP32")
    assert_same(eval(repr(a)), a)
    assert (a.format, a.rounding, a.accumulate) == ("e5m2fn:sat", "up", "fp32")
    assert f"{a[0]} {a[0]:.2f} {int(a[1])}" == "0.5 0.50 1024"
    for b in (pickle.loads(pickle.dumps(a)), copy.copy(a), copy.deepcopy(a)):
        assert (repr(b), b.flags) == (repr(a), a.flags)
        b += a
        assert (a[0], b[0]) == (0.5, 1)


# Sums.


@pytest.mark.parametrize(
    ("format", "total", "term"), [("fp16", 7.0859375, 513), ("bf16", 5.0625, 65)]
)
def test_the_harmonic_sums_of_higham_and_pranesh(format, total, term):
    terms = halp.array(1 / np.arange(1, 2001), format)
    sums = np.cumsum(terms)
    assert terms.sum() == sums[-1] == sum(terms) == total
    assert np.argmax(sums[1:] == sums[:-1]) + 2 == term


@pytest.mark.parametrize(
    ("name", "error", "condition"),
    [
        ("bcsstk03", 4.18e-4, 442),
        ("bcsstk04", 1.41e-3, 27.1),
        ("lund_a", 1.22e-3, 1.55e3),
        ("mcca", 1.96e-4, 1.52),
    ],
)
def test_the_lu_table_of_pranesh(data_dir, name, error, condition):
    a = pytest.importorskip("scipy.io").mmread(data_dir / f"matrices/{name}.mtx").toarray()
    scaled, left, right = a, np.ones(len(a)), np.ones(len(a))
    for _ in range(10):
        rows, columns = abs(scaled).max(axis=1), abs(scaled).max(axis=0)
        left, right = left / np.sqrt(rows), right / np.sqrt(columns)
        scaled = left[:, None] * a * right
        if max(abs(rows - 1).max(), abs(columns - 1).max()) <= 1e-4:
            break
    factors = fp16(0.1 * 65504 * scaled)
    order = eliminate(factors)
    lower = (np.tril(np.asarray(factors), -1) + np.eye(len(a)))[np.argsort(order)] / left[:, None]
    upper = np.triu(np.asarray(factors)) / right / (0.1 * 65504)
    found = np.linalg.norm(a - lower @ upper, np.inf) / np.linalg.norm(a, np.inf)
    preconditioned = np.linalg.solve(upper, np.linalg.solve(lower, a))
    assert float(f"{found:.3g}") == error
    assert float(f"{np.linalg.cond(preconditioned, np.inf):.3g}") == condition
    assert factors.flags.overflow == 0


@pytest.mark.parametrize("accumulate", [None, "fp32", "bf16,up,chunk=8,outer=fp32", "h100"])
def test_products_are_halp_matmuls_rounded_once(accumulate):
    x, y = halves(2, 7, 40), halves(40, 9, seed=1)
    a, b = fp16(x), fp16(y, accumulate=accumulate)
    expected = halp.round(halp.matmul(x, y, "fp16", accumulate or "fp16,unfused"), "fp16")
    for found in (a @ b, x @ b, np.dot(a, b), np.inner(a, b.T), np.dot(a, b[None])[:, :, 0]):
        assert_same(found, expected)
    assert_same(np.vdot(a[1, 2], b[:, 3]), expected[1, 2, 3])
    assert_same(a[0].dot(b[:, 3]), expected[0, :, 3])


def test_the_accumulator_serves_every_sum():
    ones = fp16(np.ones((2, 4096)), accumulate="fp32")
    assert fp16(ones).sum(axis=1).tolist() == [2048, 2048]
    assert ones.sum(axis=(1, 0)) == ones.cumsum()[-1] == 8192
    assert ones.sum(-1, keepdims=True).shape == (2, 1)
    assert (100 * ones).mean() == 100  # The sum is beyond fp16, and is not rounded to it.
    assert np.linalg.norm(300 * ones[0]) == 19200
    assert np.linalg.norm(300 * fp16(ones[0])) == np.inf
    a = fp16([[1, -2], [3, 4]])
    assert [np.linalg.norm(a, ord) for ord in (1, np.inf)] == [6, 7]
    assert np.linalg.norm(a, 1, axis=1).tolist() == [3, 7]
    assert (np.trace(a), a.prod(), a[:0].prod()) == (5, -24, 1)


# Random bits.


def test_stochastic_operations_are_unbiased_and_independent():
    count, chance = 20000, 1 / 32
    ones = halp.array(np.ones(count), "bf16", "stoc", seed=1)
    first, second = (ones + 2**-12 > 1 for _ in range(2))
    numbers = np.array([one + 2**-12 > 1 for one in ones])
    sums = np.stack([ones, ones * 2**-12]).sum(axis=0) > 1
    for events, p in [(x, chance) for x in (first, numbers, sums)] + [(first & second, chance**2)]:
        assert abs(events.sum() - count * p) < 5 * math.sqrt(count * p)  # Five deviations.


def test_seeds():
    x = np.linspace(1, 2, 200)

    def run(seed):
        a = halp.array(x, "e4m3", "stoc", seed=seed)
        return np.append(a / 3, [float((a / 8).sum()), float(a[7] / 3)]).tolist()

    assert run(1) == run(1) != run(2)
    assert run(None) != run(None)
    assert run(np.random.default_rng(1)) == run(np.random.default_rng(1))
    assert (halp.seed(3), run(None)) == (halp.seed(3), run(None))
    assert_same(halp.array(x, "e4m3", "stoc", seed=1), halp.round(x, "e4m3", "stoc", seed=1))


# Flags.


def test_flags_count_each_rounding_once():
    a = fp16(np.tile([1, 300, 2.0**-13, 1 + 2.0**-10], 25))
    b = fp16([0.1])
    assert (a.flags, b.flags) == (halp.Flags(0, 0, 0, 0, 0), halp.Flags(1, 0, 0, 0, 0))
    squares = a * a
    assert squares.flags == a[1:].flags == halp.Flags(75, 25, 25, 0, 0)
    b[:] = squares[0]
    assert b.flags == a.flags == (b + a[0] + b).flags == halp.Flags(76, 25, 25, 0, 0)
    assert a.astype("bf16").flags == halp.Flags(25, 0, 0, 0, 0)
    b.clear_flags()
    assert (a[0] / 0 * 0).flags == halp.Flags(0, 0, 0, 1, 1)
    assert (fp16([[300, 1]]) @ fp16([300, 1])).flags == halp.Flags(1, 0, 1, 0, 0)
    assert fp16(np.ones(2050)).sum().flags.inexact == 2


# What is refused.


def plain_in_place(a):
    x = np.ones((2, 2))
    x += a


@pytest.mark.parametrize(
    "call",
    [
        np.linalg.inv,
        np.fft.fft,
        np.std,
        np.round,
        plain_in_place,
        lambda a: np.einsum("ij->i", a),
        lambda a: np.linalg.norm(a, 2),
        lambda a: np.logaddexp(a, a),
        lambda a: np.add.at(a, 0, 1),
        lambda a: np.subtract.reduce(a),
        lambda a: np.add(a, a, dtype=np.float64),
        lambda a: np.add(a, a, where=True),
        lambda a: a.sum(dtype=np.float64),
        lambda a: np.zeros_like(a, dtype=np.float64),
        lambda a: np.zeros_like(a, np.float64),
        lambda a: np.full_like(a, 0.1, np.float32),
        lambda a: np.max(a, 0, None, False, 1000.1),
        lambda a: np.concatenate([a, a], 0, np.zeros((4, 2))),
        lambda a: np.take(a, [0], 0, np.zeros((1, 2), np.float32)),
        lambda a: np.cumsum(np.ones(2), out=a[0]),
        lambda a: np.outer(np.ones(2), np.ones(2), out=a),
        lambda a: np.exp(a.astype("fp64")),
    ],
)
def test_nothing_falls_back_to_fp64(call):
    with pytest.raises(TypeError, match=r"np\.asarray\(a\)"):
        call(fp16(np.eye(2)))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda a: a + a.astype("bf16"), "in fp16 .* in bf16"),
        (lambda a: a[0] * a.astype("fp16", "up")[0], "near, .* with up"),
        (lambda a: a.fill(a.astype("bf16")[0]), "astype"),
        (lambda a: a + list(a.astype("bf16")), "astype"),
        (lambda a: np.hstack([a, a.astype("fp16", saturate=True)]), "fp16:sat"),
        (lambda a: fp16(a, accumulate="fp32") @ fp16(a, accumulate="h100"), "'fp32', .* 'h100'"),
        (lambda a: a.astype("mxfp4"), "block format"),
        (lambda a: a.astype(np.float32), "format must be a name"),
        (lambda a: a.astype("fp32", accumulate="h100"), "cannot multiply"),
        (lambda a: a.astype("e8m0").sum(), "cannot accumulate in e8m0"),
        (lambda a: a @ a[:1], "cannot multiply the shapes"),
        (lambda a: a + 1j, "real numbers"),
        (lambda a: a[0] + np.int64(2**60 + 1), "rounded twice"),
        (lambda a: a ** (2**53 + 1), "rounded twice"),
        (lambda a: np.outer(a, list(a.astype("bf16"))), "astype"),
        (lambda a: np.vdot(list(a.astype("bf16")), a), "astype"),
        (lambda a: np.add.outer(list(a.astype("bf16")), a), "astype"),
        (lambda a: np.full_like(a, fill_value=a.astype("bf16")[0]), "astype"),
        (lambda a: np.add(a, a, out=a[:1]), "out has the shape"),
        (lambda a: (a.astype("e2m1fn") * 0 / 0).codes(), "no code for NaN"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(halp.InputError, match=message):
        call(fp16([1, 2]))
