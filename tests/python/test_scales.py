"""Scales in halp.round and halp.matmul, on NumPy arrays. test_torchao.py has the oracles."""

import gzip
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from support import quantizers as plain

halp = pytest.importorskip("halp")


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_given_scale_rounds_the_exact_quotient(dtype):
    x = (np.arange(-300, 300) / 100).astype(dtype)  # Every other one is near a tie.
    steps = [min(max(round(Fraction(float(v)) / Fraction(0.02)), -128), 127) for v in x]
    result = halp.round(x, "int8", scale=0.02)
    assert result.dtype == dtype
    assert_array_equal(result, (np.array(steps) * 0.02).astype(dtype))


def test_given_scales_broadcast_and_keep_the_formats_overflow():
    x, scales = normal(3, 4, 5), 2.0 ** np.arange(-2, 2)[:, None]
    assert_array_equal(halp.round(x, "e5m2", scale=scales), halp.round(x / scales, "e5m2") * scales)
    assert np.isnan(halp.round(500, "e4m3fn", scale=1))
    assert halp.round(500, "e4m3fn", saturate=True, scale=1) == 448


@pytest.mark.parametrize(
    ("options", "tile"),
    [
        ({}, None),
        ({"axis": -1}, (1, 50)),
        ({"tile": "row"}, (1, 50)),
        ({"axis": 0}, (20, 1)),
        ({"tile": 16}, (1, 16)),
        ({"tile": 8, "axis": 0}, (8, 1)),
        ({"tile": (8, 16)}, (8, 16)),
        ({"tile": (128, 128)}, None),
    ],
)
def test_amax_is_shared_as_asked(options, tile):
    x = normal(20, 50)
    scale = plain.amax(x, tile).astype(np.float64) / 127
    expected = (np.rint(x / scale) * scale).astype(np.float32)
    assert_array_equal(halp.round(x, "int8", scale="amax", **options), expected)
    assert_array_equal(halp.round(np.asfortranarray(x), "int8", scale="amax", **options), expected)


def test_each_matrix_of_a_stack_has_its_own_tiles_and_a_middle_axis_its_lines():
    x = normal(3, 5, 7)
    for options, inner in (({"tile": (2, 3)}, {"tile": (2, 3)}), ({"axis": 1}, {"axis": 0})):
        expected = [halp.round(matrix, "int4", scale="amax", **inner) for matrix in x]
        assert_array_equal(halp.round(x, "int4", scale="amax", **options), expected)


def test_containers_zeros_and_what_is_not_finite():
    assert type(halp.round(0.3, "int8", scale="amax")) is np.float64
    assert halp.round(np.float16([0.3, 1]), "int4", scale="amax").dtype == np.float16
    assert halp.round(np.empty((0, 3)), "int4", scale="amax", axis=0).shape == (0, 3)
    x = np.array([[0, 0], [np.inf, 1], [1, np.nan], [7, 2.4]])
    assert halp.round(x, "int4", scale="amax", axis=1, out=x) is x
    assert_array_equal(x, [[0, 0], [np.nan] * 2, [np.nan] * 2, [7, 2]])


@pytest.mark.parametrize(
    ("format", "options", "statement"),
    [
        ("e4m3fn", {"scale": "te"}, plain.te_fp8),
        ("e5m2", {"scale": "te", "axis": 1}, lambda x: plain.te_fp8(x, plain.E5M2, (1, 256))),
        (
            "e4m3fn",
            {"scale": "te-pow2", "tile": 128},
            lambda x: plain.te_fp8(x, tile=(1, 128), power=True),
        ),
        ("e4m3fn", {"scale": "deepgemm", "tile": 128}, lambda x: plain.deepgemm(x, (1, 128))),
        (
            "e4m3fn",
            {"scale": "deepgemm-pow2", "tile": (128, 128)},
            lambda x: plain.deepgemm(x, (128, 128), True),
        ),
        ("mxfp8_e4m3:scale=up:dialect=te", {}, plain.te_mxfp8),
        ("nvfp4:dialect=te", {}, plain.te_nvfp4),
        ("nvfp4:dialect=te", {"tile": (16, 16)}, lambda x: plain.te_nvfp4(x, (16, 16))),
        (
            "e2m1fn",
            {"scale": "tseng", "tile": 32},
            lambda x: (lambda q, power: plain.cast(q, plain.E2M1) * power / 3)(
                *plain.tseng_parts(x)
            ),
        ),
    ],
)
@pytest.mark.parametrize("reach", [4, 135])
def test_a_rule_without_an_oracle_follows_its_description(format, options, statement, reach):
    x = plain.wide_range((256, 256), reach=reach)
    assert_array_equal(halp.round(x, format, **options), statement(x))


@pytest.mark.parametrize(
    "format", ["nvfp4:dialect=te", "nvfp4:dialect=torchao", "mxfp4:scale=even", "mxfp4:scale=ceil"]
)
def test_the_program_knows_the_rules_and_dialects(program, format):
    x = plain.wide_range((4, 64), reach=2).ravel()
    printed = program.ok(f"round --format {format}", stdin=" ".join(float(v).hex() for v in x))
    assert_array_equal(np.float64(printed.stdout.split()), halp.round(x, format))
    flags = "--dataset synthetic --samples 200 -e 2 --solver lp-sgd --check-representable --format"
    assert np.isfinite(program.train(flags, format)[-1]["train_loss"])


@pytest.mark.parametrize(
    ("format", "rounding", "options", "parts", "bias"),
    [
        (
            "e2m1fn",
            "stoc",
            {"scale": "tseng", "tile": 32},
            lambda x: (lambda q, p: (q, p / 3))(*plain.tseng_parts(x)),
            0,
        ),
        (
            "e2m1fn",
            "stoc",
            {"scale": "amax"},
            lambda x: (x / (abs(x).max() / 6), abs(x).max() / 6),
            0,
        ),
        ("nvfp4:dialect=te", "stoc-a8", {}, plain.te_nvfp4_parts, 2**-8),
    ],
)
def test_stochastic_quantisers_have_only_their_own_bias(format, rounding, options, parts, bias):
    x, draws = normal(1, 64), 20000
    quotient, scale = parts(x)
    wanted = np.clip(quotient, -6, 6)  # NVFP4's rounded scale may clip.
    step = np.select([abs(wanted) < 2, abs(wanted) < 4], [0.5, 1], 2)
    elements = halp.round(x.repeat(draws, 0), format, rounding, seed=1, **options) / scale
    assert (abs(elements - wanted) <= step).all()
    # A draw's deviation is at most half a step. Variant A with 8 bits loses up to 2^-8 of one.
    limit = step * (5 * 0.5 / np.sqrt(draws) + bias)
    assert (abs(elements.mean(0, dtype=np.float64) - wanted) < limit).all()


@pytest.mark.parametrize(
    ("options", "left", "right"),
    [
        ({"scale": "amax"}, {"scale": "amax"}, {"scale": "amax"}),
        ({"scale": (0.25, None)}, {"scale": 0.25}, {}),
        ({"scale": "te", "axis": -1}, {"scale": "te", "axis": 1}, {"scale": "te", "axis": 0}),
        (
            {"scale": "amax", "tile": (16, (2, 8))},
            {"scale": "amax", "tile": 16},
            {"scale": "amax", "tile": (8, 2)},
        ),
    ],
)
@pytest.mark.parametrize("order", ["C", "F"])
def test_matmul_multiplies_what_round_gives(options, left, right, order):
    a, b = normal(2, 5, 40), np.asarray(normal(40, 6, seed=1), order=order)
    rounded = np.float64([halp.round(x, "e4m3fn", **left) for x in a])
    expected = rounded @ halp.round(b, "e4m3fn", **right)
    found = halp.matmul(a, b, "e4m3fn", "fp64", **options)
    assert (abs(found - expected) <= 40 * 2.0**-51 * (abs(a) @ abs(b))).all()  # The order of sums.


def test_an_emulated_accumulator_sums_the_elements():
    a, b = normal(4, 300), normal(300, 5, seed=1)
    whole = np.rint(a.astype(float) / 0.03) @ np.rint(b.astype(float) / 0.05)
    assert abs(a).max() < 127 * 0.03
    found = halp.matmul(a, b, "int8", "int32", scale=(0.03, 0.05))
    assert_array_equal(found, (0.03 * 0.05) * whole)


def test_deepseeks_sums_are_promoted_with_their_scales():
    a, b = normal(3, 300), normal(140, 300, seed=1)
    (qa, da), (qb, db) = (
        plain.deepgemm(x, tile, parts=True) for x, tile in ((a, (1, 128)), (b, (128, 128)))
    )
    total = np.zeros((3, 140), np.float32)
    for k in range(0, 300, 128):
        part = halp.matmul(qa[:, k : k + 128], qb[:, k : k + 128].T, "e4m3fn", "h100")
        total += np.outer(da[:, k], db[:, k]) * part
    for sums in ("h100", "h100,chunk=128,outer=fp32"):
        found = halp.matmul(a, b.T, "e4m3fn", sums, scale="deepgemm", tile=(128, (128, 128)))
        assert_array_equal(found, total)


def test_chunks_on_tensor_cores_are_added_in_fp32():
    a, b = (halp.round(normal(*shape), "e4m3fn") for shape in ((3, 300), (300, 4)))
    parts = [
        halp.matmul(a[:, k : k + 128], b[k : k + 128], "e4m3fn", "h100") for k in (0, 128, 256)
    ]
    sums = "h100,chunk=128,outer=fp32"
    assert_array_equal(halp.matmul(a, b, "e4m3fn", sums), sum(parts))
    own = halp.array(a, "e4m3fn", accumulate=sums) @ halp.array(b, "e4m3fn", accumulate=sums)
    assert_array_equal(np.asarray(own), halp.round(sum(parts), "e4m3fn"))


def test_tensor_cores_take_a_block_format_block_by_block():
    a, b = np.ones((1, 64)), np.ones((64, 1))
    a[0, :32] = 2.0**14  # In one sum on the 8-bit path, the ones would be cut off.
    assert halp.matmul(a, b, "mxfp8_e4m3", "h100") == 2**19 + 32


def test_fp16_sums_are_those_measured_on_a_b200(data_dir):
    with gzip.open(data_dir / "tensor-cores/fp16-out/b200-e4m3fn.txt.gz", "rt") as file:
        rows = np.uint32([[int(word, 16) for word in line.split()] for line in file])
    a, b, c, sums = np.split(rows.view(np.float32), [32, 64, 65], axis=1)
    block = halp.matmul(a[:, None, :], b[:, :, None], "e4m3fn", "b200,output=fp16")[:, 0]
    assert_array_equal(block.astype(np.float16) + c.astype(np.float16), sums)  # c comes last.


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"scale": "max"}, "did you mean 'amax'"),
        ({"scale": 0}, "positive and finite"),
        ({"scale": np.nan}, "positive and finite"),
        ({"scale": True}, "scale must be a number"),
        ({"scale": [1, -1]}, "positive and finite"),
        ({"scale": [1, 2, 3]}, r"shape \(3,\), but x has \(2, 2\)"),
        ({"scale": "delayed"}, "halp.torch.Quantize"),
        ({"tile": 2}, "scale='amax'"),
        ({"scale": 2, "tile": 2}, "the whole tensor's"),
        ({"scale": "amax", "tile": 0}, "tile must be"),
        ({"scale": "amax", "tile": (2, 2), "axis": 0}, "last two axes"),
        ({"scale": "amax", "axis": 2}, "axis is 2"),
        ({"scale": "amax", "format": "mxfp4"}, "chooses its own scales"),
        ({"scale": "amax", "x": np.ones(2, complex)}, "real numbers"),
    ],
)
def test_bad_scales_are_refused(options, message):
    with pytest.raises(halp.InputError, match=message):
        halp.round(**{"x": np.ones((2, 2), ml_dtypes.bfloat16), "format": "int8"} | options)
