"""encode, decode, ulp and nextafter, against the dtypes of NumPy and ml_dtypes."""

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal

halp = pytest.importorskip("halp")

pytestmark = pytest.mark.filterwarnings("error")

DTYPES = [np.float16, ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2fnuz]


@pytest.mark.parametrize("dtype", [np.dtype(dtype) for dtype in DTYPES])
def test_codes_are_the_dtypes_bits(dtype):
    codes = np.arange(256**dtype.itemsize).astype(f"u{dtype.itemsize}")
    with np.errstate(invalid="ignore"):
        values = codes.view(dtype).astype(np.float64)
    assert_array_equal(halp.decode(codes, dtype.name), values, strict=True)
    numbers = ~np.isnan(values)
    assert_array_equal(halp.encode(values[numbers], dtype.name), codes[numbers], strict=True)


def test_codes_of_any_width_and_mode():
    assert halp.encode(-1.0, "fp64") == 0xBFF0 << 48
    assert halp.decode([0xBFF0 << 48, 0], "fp64").tolist() == [-1, 0]
    assert halp.encode([[1]], "tf32").dtype == np.uint32
    assert halp.encode([-1, 500], "int8").tolist() == [255, 127]
    assert halp.decode([], "fp16").shape == halp.encode([], "fp16").shape == (0,)
    x = np.linspace(0, 500, 99).reshape(9, 11).T
    codes = halp.encode(x, "e4m3fn", "stoc", True, 1)
    assert_array_equal(halp.decode(codes, "e4m3fn"), halp.round(x, "e4m3fn", "stoc", True, 1))


@pytest.mark.parametrize(
    "format", ["fp16", "e4m3fn", "e2m2fn", "e4m3:ftz", "e4m3:nosub", "int6", "e8m0"]
)
def test_neighbours_and_gaps_are_those_of_the_sorted_values(format):
    values = halp.decode(np.arange(2 ** int(halp.format_info(format).bits)), format)
    values = np.unique(values[np.isfinite(values)])
    low, high = values[:-1], values[1:]
    for start in (low, (low + high) / 2):
        assert_array_equal(halp.nextafter(start, np.inf, format), high)
        assert_array_equal(halp.ulp(-start[low >= 0], format), (high - low)[low >= 0])
    assert_array_equal(halp.nextafter(high, -np.inf, format), low)
    assert_array_equal(halp.nextafter(values, values, format), values)


def test_the_ends_of_the_range():
    assert halp.nextafter([65504, np.inf], [np.inf, 0], "fp16").tolist() == [np.inf, 65504]
    assert np.isnan(halp.nextafter([448, 1, np.nan], [999, np.nan, 1], "e4m3fn")).all()
    assert halp.nextafter(6, 9, "e2m1fn") == 6
    assert_array_equal(halp.ulp([1e9, np.inf, np.nan], "fp16"), [32, np.nan, np.nan])
    assert halp.ulp([0, 1], "fp64").tolist() == [5e-324, 2**-52]


@pytest.mark.parametrize(
    ("function", "x", "format", "message"),
    [
        ("encode", [1, np.nan], "e2m1fn", "element 1 is NaN"),
        ("encode", 1, "mxfp4", "block format"),
        ("ulp", 1, "nvfp4", "block format"),
        ("decode", [16], "e2m1fn", "16 is no code"),
        ("decode", [-1], "fp16", "-1 is no code"),
        ("decode", [2**64], "fp64", "integers from 0"),
        ("decode", [1.0], "fp16", "must be integers"),
    ],
)
def test_bad_input_is_named(function, x, format, message):
    with pytest.raises(halp.InputError, match=message):
        getattr(halp, function)(x, format)
