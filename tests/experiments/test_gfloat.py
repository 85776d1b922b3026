"""`halp round` against gfloat, and NVFP4, which gfloat lacks, against exact fractions."""

import math
import random
from fractions import Fraction

import numpy as np
import pytest

gfloat = pytest.importorskip("gfloat")
formats = pytest.importorskip("gfloat.formats")
Mode = gfloat.RoundMode

MODES = {
    "near": Mode.TiesToEven,
    "away": Mode.TiesToAway,
    "zero": Mode.TowardZero,
    "up": Mode.TowardPositive,
    "down": Mode.TowardNegative,
}
VARIANTS = {"A": Mode.StochasticFastest, "B": Mode.StochasticFast, "C": Mode.Stochastic}
SCALARS = {
    "fp32": formats.format_info_binary32,
    "fp16": formats.format_info_binary16,
    "bf16": formats.format_info_bfloat16,
    "e5m2": formats.format_info_ocp_e5m2,
    "e4m3fn": formats.format_info_ocp_e4m3,
    "e3m2fn": formats.format_info_ocp_e3m2,
    "e2m3fn": formats.format_info_ocp_e2m3,
    "e2m1fn": formats.format_info_ocp_e2m1,
    "int8:frac=6": formats.format_info_ocp_int8,
}
BLOCKS = {
    "mxfp8_e5m2": formats.format_info_mxfp8_e5m2,
    "mxfp8_e4m3": formats.format_info_mxfp8_e4m3,
    "mxfp6_e3m2": formats.format_info_mxfp6_e3m2,
    "mxfp6_e2m3": formats.format_info_mxfp6_e2m3,
    "mxfp4": formats.format_info_mxfp4_e2m1,
    "mxint8": formats.format_info_mxint8,
}


def assert_rounds(halp, flags, values, expected):
    """Bit for bit, the sign of zero included."""
    text = "\n".join(value.hex() for value in values)
    results = halp.ok("round", flags, stdin=text).stdout.split()
    for value, result, wanted in zip(values, results, expected, strict=True):
        assert float(result).hex() == float(wanted).hex(), f"{flags} on {value.hex()}"


def hard_values(info, rng, count):
    """Values, midpoints and other sixteenths of gaps, with the doubles beside them."""
    top = info.code_of_max
    values = [math.inf, -math.inf, 0.0, -0.0, info.smallest / 1024]
    for code in {0, 1, top - 1, top, *(rng.randrange(top) for _ in range(count))}:
        low = gfloat.decode_float(info, code).fval
        other = gfloat.decode_float(info, code + 1 if code < top else code - 1).fval
        for sixteenths in (0, 8, rng.randrange(16)):
            x = rng.choice((-1, 1)) * (low + abs(other - low) * sixteenths / 16)
            values += [x, math.nextafter(x, 0), math.nextafter(x, 2 * x)]
    return values


def clamps(info):
    return info.num_nans == 0


def round_float(info, x, mode, *arguments):
    """gfloat adds a half to the fraction in doubles, which rounds the double just below a half up.
    Ties away and ties to even differ only at a tie, so the latter serves there."""
    if mode == Mode.TiesToAway and abs(x) == math.nextafter(info.smallest / 2, 0):
        mode = Mode.TiesToEven
    return gfloat.round_float(info, x, mode, *arguments)


@pytest.mark.parametrize("name", SCALARS)
def test_scalar_formats(halp, name):
    info = SCALARS[name]
    values = hard_values(info, random.Random(1), 40)
    for mode, theirs in MODES.items():
        for flag in ("", "--saturate"):
            expected = [round_float(info, x, theirs, bool(flag) or clamps(info)) for x in values]
            if info.is_twos_complement:  # gfloat saturates to -max, though -2 is a value.
                expected = [-2 if x < -2 else y for x, y in zip(values, expected, strict=True)]
            assert_rounds(halp, f"--format {name} --rounding {mode} {flag}", values, expected)


@pytest.mark.parametrize("bits", range(3, 17))
def test_signed_p3109_formats(halp, bits):
    rng = random.Random(bits)
    for precision in range(max(1, bits - 11), bits):
        finite = rng.random() < 0.5
        domain = gfloat.Domain.Finite if finite else gfloat.Domain.Extended
        info = formats.format_info_p3109(bits, precision, domain=domain)
        values, mode = hard_values(info, rng, 12), rng.choice(["near", *MODES])
        expected = [round_float(info, x, MODES[mode], finite) for x in values]
        name = f"binary{bits}p{precision}{'sf' if finite else 'se'}"
        assert_rounds(halp, f"--format {name} --rounding {mode}", values, expected)


def random_word(seed, index):
    """RandomStream(seed).bits(index), from halp/emu/random.hpp."""

    def mix(x):
        x = (x + 0x9E3779B97F4A7C15) % 2**64
        x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9 % 2**64
        x = (x ^ x >> 27) * 0x94D049BB133111EB % 2**64
        return x ^ x >> 31

    twist, offset = divmod(mix(mix(seed)), 2**32)
    x = (index * 0x9E3779B9 + offset) % 2**32
    x = ((x ^ x >> 16) * 0x21F0AAAD + twist) % 2**32
    return (x ^ x >> 15) * 0x735A2D97 % 2**32


@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize(("name", "bits"), [("e2m1fn", 1), ("e4m3fn", 3), ("bf16", 2), ("fp16", 8)])
def test_few_bit_stochastic_rounding(halp, name, bits, variant):
    info = SCALARS[name]
    # As floats, since gfloat adds the draw to the fraction in doubles, and must not round that sum.
    with np.errstate(over="ignore"):
        exact = np.float32(hard_values(info, random.Random(2), 60) * 3)
        values = [float(x) for x in (*exact, *np.nextafter(exact, np.float32(0)))]
    draws = [random_word(7, i) >> (32 - bits) for i in range(len(values))]
    expected = [
        gfloat.round_float(info, x, VARIANTS[variant], clamps(info), draw, bits)
        for x, draw in zip(values, draws, strict=True)
    ]
    flags = f"--format {name} --rounding stoc --seed 7 --random-bits {bits}"
    assert_rounds(halp, f"{flags} --stoc-variant {variant}", values, expected)


def blocks_of_values(rng, size, exponents):
    """Short numbers, which make ties, and long ones. The last block is short."""
    values = []
    for exponent in exponents:
        spread = rng.choice((0, 3, 20))
        for _ in range(size):
            x = rng.choice((rng.randint(-64, 64) / 64, rng.uniform(-1, 1)))
            values.append(math.ldexp(x, exponent - rng.randint(0, spread)))
    return [0.0] * size + values[: -size // 3]


@pytest.mark.parametrize("name", BLOCKS)
def test_mx_formats(halp, name):
    rng = random.Random(3)
    values = blocks_of_values(rng, 32, [-140, -125, 130, 150, *range(-8, 8)])
    blocks = [np.array(values[i : i + 32]) for i in range(0, len(values), 32)]
    for mode, theirs in MODES.items():
        rounded = [
            gfloat.quantize_block(BLOCKS[name], block, gfloat.compute_scale_amax, theirs)
            for block in blocks
        ]
        if name == "mxint8":  # gfloat saturates to -max, though -2 is a value.
            for block, result in zip(blocks, rounded, strict=True):
                result[block < -(2.0**128)] = -(2.0**128)
        assert_rounds(halp, f"--format {name} --rounding {mode}", values, np.concatenate(rounded))


def nearest(x, mantissa_bits, least_exponent, largest):
    """A fraction that is not negative, rounded to nearest even and clamped."""
    exponent = least_exponent
    while Fraction(2) ** (exponent + 1) <= x:
        exponent += 1
    spacing = Fraction(2) ** (exponent - mantissa_bits)
    return min(round(x / spacing) * spacing, largest)


def nvfp4_scales(values):
    sizes = [abs(Fraction(x)) for x in values]
    factor = nearest(max(sizes) / (448 * 6), 23, -126, math.inf)
    blocks = [sizes[i : i + 16] for i in range(0, len(sizes), 16)]
    return [nearest(max(block) / 6 / factor, 3, -6, 448) * factor for block in blocks]


@pytest.mark.parametrize("top", [-135, 0, 100])
def test_nvfp4(halp, top):
    rng = random.Random(top)
    values = blocks_of_values(rng, 16, range(top - 22, top))
    # Elements on ties, and a double to either side, where a second rounding would show.
    for block, scale in enumerate(nvfp4_scales(values)):
        for i in range(16 * block, min(16 * block + 5, len(values))):
            tie = float(scale * Fraction(rng.choice((1, 3, 5, 7, 10, 14)), 4))
            if abs(values[i]) < 4 * scale:
                values[i] = math.nextafter(tie, tie * rng.randrange(3))
    scales = [scale for scale in nvfp4_scales(values) for _ in range(16)]
    expected = [
        math.copysign(scale and nearest(abs(Fraction(x)) / scale, 1, 0, 6) * scale, x)
        for x, scale in zip(values, scales, strict=False)
    ]
    assert_rounds(halp, "--format nvfp4", values, expected)
