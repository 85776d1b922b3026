"""`halp round`, against exact fractions and NumPy."""

import math
import random
from fractions import Fraction

import numpy as np
import pytest


def rounded(halp, flags, values):
    text = "\n".join(float(value).hex() for value in values)
    return [float(line) for line in halp.ok("round", flags, stdin=text).stdout.splitlines()]


def bits(values):
    """Compares equal for NaN, and unequal for zeros of different signs."""
    return [float(value).hex() for value in values]


def floor_log2(x):
    size = abs(Fraction(x))
    guess = size.numerator.bit_length() - size.denominator.bit_length()
    return guess - (Fraction(2) ** guess > size)


def reference(x, exponent_bits, mantissa_bits, mode):
    """Rounds a finite x, not zero, to an IEEE-style format, straight from the definitions."""
    bias = 2 ** (exponent_bits - 1) - 1
    spacing = Fraction(2) ** (max(floor_log2(x), 1 - bias) - mantissa_bits)
    whole, rest = divmod(abs(Fraction(x)) / spacing, 1)
    outward = mode == ("up" if x > 0 else "down")
    whole += {
        "near": rest > 0.5 or (rest == 0.5 and whole % 2 == 1),
        "away": rest >= 0.5,
        "odd": rest > 0 and whole % 2 == 0,
    }.get(mode, outward and rest > 0)
    size, largest = whole * spacing, (2 - Fraction(1, 2**mantissa_bits)) * 2**bias
    if size > largest:
        size = math.inf if outward or mode in ("near", "away") else largest
    return float(size) if x > 0 else -float(size)


def hard_values(exponent_bits, mantissa_bits):
    """Values and midpoints with the doubles beside them, from below the range to above it."""
    bias = 2 ** (exponent_bits - 1) - 1
    draw = random.Random(0)
    halves = 2 ** (mantissa_bits + 2)
    for exponent in range(1 - bias, bias + 2, 1 if bias < 20 else 5):
        for count in (1, 2, 3, halves - 2, halves - 1, *draw.choices(range(1, halves), k=4)):
            x = math.ldexp(count, exponent - mantissa_bits - 1)
            for y in (math.nextafter(x, 0), x, math.nextafter(x, math.inf)):
                yield from (y, -y)


@pytest.mark.parametrize("mode", ["near", "away", "zero", "up", "down", "odd"])
@pytest.mark.parametrize(
    ("name", "layout"), [("e3m2", (3, 2)), ("e4m3", (4, 3)), ("fp16", (5, 10)), ("bf16", (8, 7))]
)
def test_agrees_with_exact_fractions(halp, name, layout, mode):
    values = list(hard_values(*layout))
    results = rounded(halp, f"--format {name} --rounding {mode}", values)
    assert bits(results) == bits(reference(x, *layout, mode) for x in values)


def hard_texts(exponent_bits, mantissa_bits):
    """Values and midpoints, and numbers too close to them for a double to tell apart."""
    bias = 2 ** (exponent_bits - 1) - 1
    draw = random.Random(1)
    halves = 2 ** (mantissa_bits + 2)
    for exponent in (1 - bias, 0, bias, bias + 1, *draw.choices(range(1 - bias, bias), k=8)):
        for count in (1, 2, halves - 1, *draw.choices(range(1, halves), k=3)):
            twos = exponent - mantissa_bits - 1
            for nudge in (-1, 0, 1):
                sign = draw.choice((-1, 1))
                digits = sign * (count * 2**200 + nudge)
                yield f"{digits:#x}p{twos - 200}", digits * Fraction(2) ** (twos - 200)
                places = max(-twos, 0) + 40
                digits = sign * (int(count * Fraction(2) ** twos * 10**places) + nudge)
                yield f"{digits}e-{places}", Fraction(digits, 10**places)


@pytest.mark.parametrize("mode", ["near", "away", "zero", "up", "down", "odd"])
@pytest.mark.parametrize(
    ("name", "layout"), [("e4m3", (4, 3)), ("fp32", (8, 23)), ("fp64", (11, 52))]
)
def test_text_is_rounded_once(halp, name, layout, mode):
    texts, values = zip(*hard_texts(*layout), strict=True)
    results = halp.ok(f"round --format {name} --rounding {mode}", stdin="\n".join(texts)).stdout
    assert bits(results.split()) == bits(reference(x, *layout, mode) for x in values)


def test_the_last_of_many_digits_counts(halp):
    text = "1.00048828125" + "0" * 100_000 + "1"
    assert halp.ok("round --format fp16", stdin=text).stdout == "1.0009765625\n"


def test_stochastic_rounding_sees_digits_that_no_double_holds(halp):
    n, share = 5000, float((Fraction("0.1") - Fraction(0.1)) / -Fraction(math.ulp(0.1)))
    results = halp.ok("round --format fp64 --rounding stoc --seed 0", stdin="0.1\n" * n).stdout
    below = results.split().count(repr(math.nextafter(0.1, 0)))
    assert abs(below - n * share) < 5 * math.sqrt(n * share * (1 - share))  # Standard deviations.


@pytest.mark.parametrize(
    ("name", "dtype"), [("fp16", np.float16), ("fp32", np.float32), ("fp64", np.float64)]
)
def test_agrees_with_numpy_in_digits_that_read_back_exactly(halp, name, dtype):
    draw = np.random.RandomState(0)
    values = np.ldexp(draw.standard_normal(4000), draw.randint(-160, 140, 4000))
    with np.errstate(over="ignore"):
        assert bits(rounded(halp, f"--format {name}", values)) == bits(values.astype(dtype))


@pytest.mark.parametrize(
    ("flags", "values", "expected"),
    [
        ("e4m3fn", "-431.99999999999994", "-416"),  # Through float it would become a tie.
        ("bf16", "16973823", "16908288"),
        ("e4m3fn", "464 465 inf", "448 nan nan"),
        ("e4m3fn --saturate", "465 -1e300", "448 -448"),
        ("e4m3", "247.99 248", "240 inf"),
        ("e5m2", "61439 61440", "57344 inf"),
        ("e2m1fn", ".25 .75 1.25 2.5 5 100", "0 1 1 2 4 6"),
        ("fp16", "-0 0 inf -inf nan -1e-30", "-0 0 inf -inf nan -0"),
        ("fp16", "-Infinity NaN +1.5 1E1", "-inf nan 1.5 10"),
        ("fp16", "1.00048828125000000001 1.00048828125", "1.0009765625 1"),
        (
            "fp16 --rounding up",
            "0x1.00000000000000000001p0 1e-400 -1e400",
            "1.0009765625 5.960464477539063e-08 -65504",
        ),
        (
            "fp64 --rounding odd",
            f"1e{'9' * 30} -1e-{'9' * 30} 0e999",
            "1.7976931348623157e+308 -5e-324 0",
        ),
        ("e8m0", "1e-400 0.000", "5.877471754111438e-39 nan"),
        ("int8 --scale 0.1 --rounding zero", "0.1 0.3 0.29999999999999999999", "0.1 0.3 0.2"),
        ("int4 --scale tensor", "7.00000000000000000001", "8"),
        ("mxfp4", "7.99999999999999999999 0.25000000000000000001", "6 0.5"),
        ("mxfp4:scale=up", "6.00000000000000000001 0.5", "6 0"),
        ("mxfp4:block=1", "1e400 -1e-400", "1.0208471007628154e+39 -0"),
        # The factor is 1, and the second block's scale is just above the midpoint 1.0625.
        ("nvfp4:block=1", "2688 6.37500000000000000001 6.375 -1e-9", "2688 6.75 6 -0"),
        ("e4m3fnuz", "-0 -1e-30 1000", "0 0 nan"),
        ("E4M3", "0x1.1p0 0x1.1000000000001p0 -0X1.3P+1", "1 1.125 -2.5"),
    ],
)
def test_known_values_as_arguments_and_on_standard_input(halp, flags, values, expected):
    lines = expected.replace(" ", "\n") + "\n"
    assert halp.ok("round --format", flags, "--", values).stdout == lines
    assert halp.ok("round --format", flags, stdin=values).stdout == lines


def test_negative_values_need_no_separator(halp):
    assert halp.ok("round -1.5 --format fp16 -inf").stdout == "-1.5\n-inf\n"


@pytest.mark.parametrize(
    "text", ["1\n2\n3\n", "1 2\t3", "1\r\n2\r\n3\r\n", "\ufeff1\n2\n3\n", "\n 1\n\n2 \n3\n\n"]
)
def test_standard_input_takes_any_white_space(halp, text):
    assert halp.ok("round --format fp16", stdin=text).stdout == "1\n2\n3\n"


def test_no_values_give_no_results(halp):
    assert halp.ok("round --format fp16").stdout == ""


def test_nan_is_not_passed_off_as_a_number(halp):
    result = halp.ok("round --format e2m1fn nan nan")
    assert result.stdout == "nan\nnan\n"
    assert result.stderr.count("has no NaN") == 1


@pytest.mark.parametrize(
    ("name", "low", "high", "share"),
    [("e4m3", 1, 1.125, 1 / 4), ("bf16", -1, -1 - 2**-7, 1 / 32), ("fp16", 0, 2**-24, 1 / 2)],
)
def test_stochastic_rounding_is_unbiased(halp, name, low, high, share):
    n = 20000
    results = rounded(
        halp, f"--format {name} --rounding stoc --seed 0", [low + share * (high - low)] * n
    )
    assert set(results) == {low, high}
    # Five standard deviations of a binomial: a fair generator fails for one seed in two million.
    assert abs(results.count(high) - n * share) < 5 * math.sqrt(n * share * (1 - share))


def test_without_a_seed_the_draws_are_fresh(halp):
    flags, values = "round --format e4m3 --rounding stoc", "1.0625\n" * 64
    assert halp.ok(flags, stdin=values).stdout != halp.ok(flags, stdin=values).stdout


def test_the_seed_alone_decides_the_draws(halp):
    flags, values = "round --format e4m3 --rounding stoc", "1.0625\n" * 64
    default = halp.ok(flags, "--seed 0", stdin=values).stdout
    assert halp.ok(flags, "--seed 0", values).stdout == default
    assert halp.ok(flags, "--seed 1", stdin=values).stdout != default
    assert halp.ok(flags, f"--seed {2**32}", stdin=values).stdout != default


@pytest.mark.parametrize(
    ("flags", "values", "expected"),
    [
        ("--format mxfp8_e4m3", [957, 960], [896, 896]),
        ("--format mxfp8_e4m3:scale=up", [957, 960], [960, 960]),
        ("--format mxfp4", [96] * 32 + [0.25], [96] * 32 + [0.25]),
        ("--format int8", [2.5, -0.2, 1000, -math.inf], [2, 0, 127, -128]),
        ("--format int8 --scale 0.25", [0.3, 100], [0.25, 31.75]),
        ("--format int4 --scale tensor", [0.4, -0.1], [0.375, -0.125]),
        # The double nearest to 0.3 is just below it, and the scale is exactly a tenth.
        ("--format int8 --scale 0.1 --rounding zero", [0.3, 0.5], [0.2, 0.5]),
        ("--format e4m3 --bias 8", [120, 128], [120, math.inf]),
        ("--format e4m3 --bias -1 --saturate", [1e9], [61440]),
        ("--format fp16 --flush-to-zero", [6e-5, -6e-5, 2**-14], [0, -0.0, 2**-14]),
        ("--format fp16:nosub", [6e-5], [2**-14]),
    ],
)
def test_blocks_scales_and_changed_formats(halp, flags, values, expected):
    assert bits(rounded(halp, flags, values)) == bits(expected)


def test_a_spoilt_block_is_announced(halp):
    result = halp.ok("round --format mxfp4:block=2 -- 1 inf 3")
    assert result.stdout.split() == ["nan", "nan", "3"]
    assert "becomes all nan" in result.stderr


def test_a_few_bit_mode_has_a_name(halp):
    flags = "--format int8 --rounding stoc --random-bits 2 --seed 0"
    assert rounded(halp, flags, [0.375] * 99) == rounded(
        halp, "--format int8 --rounding stoc-c2 --seed 0", [0.375] * 99
    )
    # Variant A sees only the first two bits of the fraction.
    assert set(rounded(halp, f"{flags} --stoc-variant A", [0.24] * 99)) == {0}


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--format fp16 --random-bits 4", "needs --rounding stoc"),
        ("--format fp16 --rounding stoc --random-bits 24", "from 1 to 23"),
        ("--format fp16 --rounding stoc --stoc-variant B", "needs --random-bits"),
        ("--format mxfp4 --scale 2", "its own scales"),
        ("--format int8 --scale 0", "--scale"),
        ("--format int8 --flush-to-zero", "floating-point formats"),
        ("--format fp16 --bias x", "whole number"),
        ("--format fp64 --bias 0", "fit in a double"),
    ],
)
def test_flags_that_do_not_go_together_are_refused(halp, flags, cause):
    result = halp("round", flags, "1")
    assert (result.status, result.stdout) == (2, "")
    assert cause in result.stderr
