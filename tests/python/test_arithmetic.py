"""halp.round and halp.matmul on NumPy arrays."""

import gzip
import os
import subprocess
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

halp = pytest.importorskip("halp")


def spread(shape, dtype=np.float32, seed=0):
    """Both signs, and magnitudes from below to above the range of the narrow formats."""
    random = np.random.default_rng(seed)
    return (random.standard_normal(shape) * 2.0 ** random.uniform(-20, 12, shape)).astype(dtype)


def mx_oracle(line, dtype, emax):
    """One line of an MX format, by the specification's formula."""
    blocks = []
    for block in np.split(line, range(32, len(line), 32)):
        scale = np.float32(2.0 ** (np.frexp(np.abs(block).max())[1] - 1 - emax))
        top = np.float32(ml_dtypes.finfo(dtype).max)
        blocks.append(np.clip(block / scale, -top, top).astype(dtype).astype(np.float32) * scale)
    return np.concatenate(blocks)


@pytest.mark.parametrize(
    "name", ["bfloat16", "float8_e4m3fn", "float8_e5m2", "float8_e4m3fnuz", "float4_e2m1fn"]
)
def test_round_agrees_with_ml_dtypes(name):
    x = spread((50, 70))
    before = x.copy()
    x.flags.writeable = False
    result = halp.round(x, name)
    assert result.dtype == x.dtype
    assert_array_equal(result, x.astype(getattr(ml_dtypes, name)).astype(np.float32))
    assert_array_equal(x, before)


@pytest.mark.parametrize("rounding", ["up", "odd", "stoc", "stoc-b4"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_round_gives_the_programs_bits(program, rounding, dtype):
    x = spread(200, dtype)
    flags = f"round --format e4m3 --rounding {rounding} --saturate --seed {2**64 - 1}"
    printed = program.ok(flags, stdin=" ".join(float(v).hex() for v in x)).stdout
    assert_array_equal(
        halp.round(x, "e4m3", rounding, True, 2**64 - 1), np.float64(printed.split())
    )


def unaligned(x):
    return np.frombuffer(b"\0" + x.tobytes(), x.dtype, offset=1).reshape(x.shape)


VIEWS = {
    "transposed": lambda x: x.T,
    "permuted": lambda x: x.transpose(1, 0, 2),
    "stepped": lambda x: x[::2, :, 1::3],
    "reversed": lambda x: x[::-1, :, ::-1],
    "broadcast": lambda x: np.broadcast_to(x[:1], x.shape),
    "unaligned": unaligned,
    "byte-swapped": lambda x: x.astype(x.dtype.newbyteorder()),
    "empty": lambda x: x[:, :0],
}


@pytest.mark.parametrize("view", VIEWS)
@pytest.mark.parametrize(("format", "rounding"), [("fp16", "near"), ("mxfp4", "stoc")])
def test_the_layout_in_memory_changes_nothing(view, format, rounding):
    x = VIEWS[view](spread((4, 5, 40)))
    before = x.copy()
    result = halp.round(x, format, rounding, seed=1)
    assert (result.shape, result.dtype) == (x.shape, x.dtype)
    plain = np.array(x, np.float32, order="C")
    assert_array_equal(result, halp.round(plain, format, rounding, seed=1))
    assert_array_equal(x, before)


def test_draws_follow_the_place_in_c_order_and_the_seed():
    x = np.full((60, 50), 1.03125, np.float32, order="F")  # A quarter of the way to 1.125.
    result = halp.round(x, "e4m3", "stoc", seed=1)
    assert_array_equal(result.ravel(), halp.round(x.ravel(), "e4m3", "stoc", seed=1))
    assert (result != halp.round(x, "e4m3", "stoc", seed=2)).any()
    assert np.mean(result > 1) == pytest.approx(0.25, abs=4 * np.sqrt(0.25 * 0.75 / x.size))


def test_nothing_is_rounded_twice():
    assert halp.round(-431.99999999999994, "e4m3fn") == -416
    assert halp.round(np.array([16973823], np.int32), "bf16") == 16908288
    assert halp.round([2**60], "bf16").dtype == np.float64
    assert halp.round([2**70, 0.5, 1e300], "e11m7")[0] == 2.0**70
    odd = 2**60 + 2**52 + 1
    for x in ([odd], [odd, 0.5], [odd << 9], [1 << 1024], pd.DataFrame({"a": [odd], "b": [0.5]})):
        with pytest.raises(halp.InputError, match="rounded twice"):
            halp.round(x, "bf16")


def test_a_frame_may_mix_floats_and_booleans():
    frame = pd.DataFrame({"a": [0.3, np.nan, -np.inf], "b": [True, False, True]})
    assert_array_equal(halp.round(frame, "e5m2"), [[0.3125, 1], [np.nan, 0], [-np.inf, 1]])


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.longdouble])
def test_other_dtypes_are_kept(dtype):
    result = halp.round(np.array([0.3, -17, np.inf]).astype(dtype), "e5m2")
    assert result.dtype == dtype
    assert_array_equal(result.astype(np.float64), [0.3125, -16, np.inf])


def test_a_scalar_stays_one():
    assert type(halp.round(0.3, "e5m2")) is np.float64
    assert type(halp.round(np.float32(0.3), "mxfp4")) is np.float32
    assert type(halp.round(np.array(0.3), "e5m2")) is np.ndarray


@pytest.mark.parametrize(
    ("dtype", "format"),
    [(np.float16, "bf16"), (np.float32, "e9m3"), (np.float32, "mxfp4:scale=up")],
)
def test_a_result_beyond_the_dtype_is_refused(dtype, format):
    x = np.array([np.finfo(dtype).max])
    assert halp.round(x.astype(np.float64), format) == 2.0 ** np.finfo(dtype).maxexp
    with pytest.raises(halp.InputError, match=f"{x.dtype}.*Convert the input"):
        halp.round(x, format)


@pytest.mark.parametrize("axis", [0, 1, -1])
def test_blocks_run_along_the_axis(axis):
    x = spread((33, 3, 70))
    expected = np.apply_along_axis(mx_oracle, axis, x, ml_dtypes.float8_e4m3fn, 8)
    assert_array_equal(halp.round(x, "mxfp8_e4m3", axis=axis), expected)


def test_nvfp4_in_float32_says_that_it_is_not_exact():
    x = spread((4, 32))
    with pytest.warns(UserWarning, match="nearest float32"):
        narrow = halp.round(x, "nvfp4")
    exact = halp.round(x.astype(np.float64), "nvfp4")
    assert_array_equal(narrow, exact.astype(np.float32))
    assert (narrow != exact).any()


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_nvfp4_in_16_bits_is_the_nearest_to_the_exact_value(dtype):
    x = spread((4, 32)).astype(dtype)
    with pytest.warns(UserWarning, match=f"nearest {x.dtype}") as caught:
        held = halp.round(x, "nvfp4")
    assert (held.dtype, caught[0].filename) == (dtype, __file__)
    exact = halp.round(x.astype(np.float64), "nvfp4").reshape(-1, 1)
    magnitudes = np.arange(np.array(np.inf, dtype).view(np.uint16), dtype=np.uint16).view(dtype)
    least = np.abs(np.abs(exact) - magnitudes.astype(np.float64)).min(axis=1)
    assert_array_equal(np.abs(held.astype(np.float64).ravel() - exact.ravel()), least)


def test_format_info_agrees_with_ml_dtypes():
    ours, theirs = halp.format_info("E4M3FN"), ml_dtypes.finfo(ml_dtypes.float8_e4m3fn)
    assert (ours.name, ours.bits, ours.max, ours.epsilon) == ("e4m3fn", 8, theirs.max, theirs.eps)
    assert (ours.min_normal, ours.min_positive) == (theirs.tiny, theirs.smallest_subnormal)
    assert halp.format_info("mxfp4").bits == 4.25


@pytest.mark.parametrize(
    ("x", "options", "message"),
    [
        ([1.0], {"format": "fp8"}, "did you mean 'e4m3fn'"),
        ([], {"rounding": "nearest"}, "did you mean 'near'"),
        ([1.0], {"format": np.float16}, "format must be a name"),
        ([1.0], {"seed": -1}, "seed is -1"),
        ([1.0], {"format": "mxfp4", "axis": 1}, "axis is 1"),
        (["1"], {}, "real numbers"),
        ([1.0, None], {}, "real numbers, but it holds None"),
        ([[1.0], []], {}, "not an array"),
        (np.ma.masked_array([1.0], [True]), {}, "mask would be lost"),
    ],
)
def test_round_refuses_bad_input(x, options, message):
    with pytest.raises(halp.InputError, match=message):
        halp.round(x, **{"format": "fp16"} | options)


def test_matmul_rounds_after_each_term():
    random = np.random.default_rng(1)
    a, b = random.standard_normal((9, 7)).T, random.standard_normal((9, 10))[:, ::2]
    expected = np.zeros((7, 5), np.float16)
    for x, y in zip(a.T.astype(np.float16), b.astype(np.float16), strict=True):
        # A product of two halves plus a half of this size is exact in a double.
        expected = (expected + np.outer(np.float64(x), np.float64(y))).astype(np.float16)
    result = halp.matmul(a, b, format="fp16", accumulate="fp16")
    assert result.dtype == np.float32
    assert_array_equal(result, expected)


def test_matmul_gives_the_sums_measured_on_an_h100(data_dir):
    with gzip.open(data_dir / "tensor-cores/h100-e4m3fn.txt.gz", "rt") as file:
        rows = np.uint32([[int(word, 16) for word in line.split()] for line in file])
    a, b, _, sums = np.split(rows.view(np.float32), [32, 64, 65], axis=1)
    result = halp.matmul(a[:, None, :], b[:, :, None], format="e4m3fn", accumulate="h100")
    assert_array_equal(result.ravel(), sums.ravel())


@pytest.mark.parametrize(
    ("left", "right"),
    [
        ((3,), (3,)),
        ((3,), (2, 3, 4)),
        ((2, 5, 3), (3,)),
        ((2, 1, 5, 3), (3, 3, 4)),
        ((2, 0), (0, 4)),
        ((0, 3), (3, 4)),
    ],
)
def test_matmul_has_numpys_shapes(left, right):
    random = np.random.default_rng(2)
    a, b = random.integers(-9, 9, left), random.integers(-9, 9, right)
    result = halp.matmul(a, b, accumulate="a100")
    assert result.shape == (a @ b).shape
    assert_array_equal(result, a @ b)


def test_matmul_blocks_each_factor_along_the_sums():
    a, b = np.random.default_rng(3).uniform(0.2, 1, (2, 40, 40)).astype(np.float32)
    a[::2] *= 64  # Blocks that ran the other way would lose the small rows and columns.
    b[:, ::2] *= 64
    left = np.apply_along_axis(mx_oracle, 1, a, ml_dtypes.float4_e2m1fn, 2)
    right = np.apply_along_axis(mx_oracle, 0, b, ml_dtypes.float6_e2m3fn, 2)
    result = halp.matmul(a, b, ("mxfp4", "mxfp6_e2m3"), "fp64")  # Exact, with so few bits.
    assert result.dtype == np.float64
    assert_array_equal(result, np.float64(left) @ np.float64(right))


def test_matmul_rounds_doubles_once_and_keeps_wide_sums():
    assert halp.matmul([-431.99999999999994], [1], "e4m3fn") == -416
    assert halp.matmul([1 + 2.0**-40], [1], "fp64") == 1 + 2.0**-40
    assert halp.matmul([1000], [1], "e4m3fn", saturate=True) == 448


def test_matmul_draws_apart_for_each_factor_and_seed():
    x = np.full(40000, 1.0625)  # Halfway between two values of e4m3.
    mean = halp.matmul(x, x, "e4m3", "fp64", "stoc", seed=0) / len(x)
    # Shared draws would add the variance, 2^-8. A product's deviation is under 0.1.
    assert mean == pytest.approx(1.0625**2, abs=4 * 0.1 / np.sqrt(len(x)))
    assert mean != halp.matmul(x, x, "e4m3", "fp64", "stoc", seed=1) / len(x)


@pytest.mark.parametrize(
    ("shapes", "options", "message"),
    [
        ([(2, 3), (2, 3)], {}, r"shapes \(2, 3\) and \(2, 3\)"),
        ([(2, 1, 1), (3, 1, 1)], {}, "cannot multiply"),
        ([(), (1,)], {}, "cannot multiply"),
        ([1, 1], {"format": "bf16", "accumulate": "v100"}, "fp16"),
        ([1, 1], {"format": "fp64", "accumulate": "fp32"}, "accumulate='fp64'"),
        ([1, 1], {"accumulate": "h1000"}, "h100"),
        ([1, 1], {"threads": 0}, "threads is 0"),
    ],
)
def test_matmul_refuses_bad_input(shapes, options, message):
    with pytest.raises(halp.InputError, match=message):
        halp.matmul(*map(np.ones, shapes), **options)


def test_the_interpreters_openssl_is_loaded_before_the_systems():
    """Or under conda, whose libssl is newer, importing halp fails."""
    code = "import halp, sys; print(*sys.modules)"
    environment = os.environ | {"PYTHONPATH": str(Path(halp.__file__).parents[1])}
    loaded = subprocess.check_output([sys.executable, "-c", code], env=environment).split()
    assert loaded.index(b"_hashlib") < loaded.index(b"halp._core")
