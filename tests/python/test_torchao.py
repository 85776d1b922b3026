"""halp's quantisers and presets against torchao's and PyTorch's own code, run on the CPU."""

import copy
import dataclasses

import pytest

from support.quantizers import wide_range

halp = pytest.importorskip("halp")
torch = pytest.importorskip("torch")
torchao = pytest.importorskip("torchao")

from torchao.float8 import Float8LinearConfig  # noqa: E402
from torchao.float8.float8_linear import Float8Linear  # noqa: E402
from torchao.float8.float8_utils import tensor_to_scale, to_fp8_saturated  # noqa: E402
from torchao.prototype.mx_formats import config, mx_tensor, nvfp4_tensor  # noqa: E402
from torchao.quantization import quant_primitives  # noqa: E402

MX = {
    "mxfp8_e4m3": torch.float8_e4m3fn,
    "mxfp8_e5m2": torch.float8_e5m2,
    "mxfp6_e3m2": "fp6_e3m2",
    "mxfp6_e2m3": "fp6_e2m3",
    "mxfp4": torch.float4_e2m1fn_x2,
}
RULES = {"floor": "FLOOR", "ceil": "CEIL", "even": "EVEN", "up": "RCEIL"}


def values(reach, seed=0, shape=(512, 256)):
    return torch.from_numpy(wide_range(shape, seed, reach))


def assert_same_bits(ours, theirs):
    assert theirs.isfinite().all()
    assert torch.equal(ours.view(torch.int32), theirs.contiguous().view(torch.int32))


def to_mx(x, format, rule):
    mode = config.ScaleCalculationMode[RULES[rule]]
    scales, elements = mx_tensor.to_mx(x, MX[format], 32, mode)
    return mx_tensor.to_dtype(elements, scales, MX[format], 32, torch.float32)


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize("format", MX)
def test_mx(format, rule):
    x, name = values(145), f"{format}:scale={rule}"
    expected = to_mx(x, format, rule)
    assert_same_bits(halp.round(x, f"{name}:dialect=torchao"), expected)
    assert_same_bits(halp.round(x.T, f"{name}:dialect=torchao", axis=0).T.contiguous(), expected)
    if rule != "up":  # Above the least scale, these three need no dialect.
        assert_same_bits(halp.round(values(90), name), to_mx(values(90), format, rule))


def test_rceil_is_not_quite_up():
    x = torch.zeros(1, 32)
    x[0, :2] = torch.tensor([448 * (1 + 2.0**-22), 2.0**-9]) * 2.0**40
    assert_same_bits(
        halp.round(x, "mxfp8_e4m3:scale=up:dialect=torchao"), to_mx(x, "mxfp8_e4m3", "up")
    )
    assert to_mx(x, "mxfp8_e4m3", "up")[0, 1] > 0 == halp.round(x, "mxfp8_e4m3:scale=up")[0, 1]


@pytest.mark.parametrize("reach", [0, 8, 100])
@pytest.mark.parametrize("two_levels", [True, False])
def test_nvfp4(reach, two_levels):
    x = values(reach)
    factor = nvfp4_tensor.per_tensor_amax_to_scale(x.abs().max()) if two_levels else None
    expected = nvfp4_tensor.NVFP4Tensor.to_nvfp4(x, per_tensor_scale=factor).dequantize()
    assert_same_bits(
        halp.round(x, "nvfp4:dialect=torchao", scale=None if two_levels else 1), expected
    )


@pytest.mark.parametrize(
    ("format", "dtype"), [("e4m3fn", torch.float8_e4m3fn), ("e5m2", torch.float8_e5m2)]
)
@pytest.mark.parametrize("axis", [None, 0, 1])
@pytest.mark.parametrize("scale", ["torchao", "torchao-pow2"])
def test_fp8(format, dtype, axis, scale):
    x = values(4 if axis != 1 else 90)
    kinds = torchao.float8.config.ScalingGranularity
    kind = kinds.TENSORWISE if axis is None else kinds.AXISWISE
    s = tensor_to_scale(x, dtype, False, None, kind, axis, scale == "torchao-pow2")
    expected = to_fp8_saturated(x * s, dtype).float() / s
    assert_same_bits(halp.round(x, format, scale=scale, axis=axis), expected)


@pytest.mark.parametrize(
    ("name", "tile"),
    [("weight_quant", (128, 128)), ("act_quant_lhs", (1, 128)), ("act_quant_rhs", (128, 1))],
)
def test_block_fp8(name, tile):
    pytest.importorskip("triton")
    from torchao.prototype.blockwise_fp8_training import kernels

    x = values(30)
    elements, scales = getattr(kernels, f"torch_blockwise_scale_{name}")(x)
    expected = elements.float() * scales.repeat_interleave(tile[0], 0).repeat_interleave(tile[1], 1)
    assert_same_bits(halp.round(x, "e4m3fn", scale="torchao-block", tile=tile), expected)


@pytest.mark.parametrize(("format", "top"), [("int8", 127), ("int4", 7)])
@pytest.mark.parametrize("tile", [(512, 256), (1, 256), (1, 32)])
def test_torchaos_integers(format, top, tile):
    x, symmetric = values(130), quant_primitives.MappingType.SYMMETRIC
    limits = torch.int8, -top - 1, top
    s, zero = quant_primitives.choose_qparams_affine(x, symmetric, tile, *limits)
    elements = quant_primitives.quantize_affine(x, tile, s, zero, *limits)
    expected = quant_primitives.dequantize_affine(elements, tile, s, zero, *limits)
    assert torch.equal(halp.round(x, format, scale="torchao-int", tile=tile), expected)


def test_the_integers_of_pytorchs_observers_and_of_int8_tensor():
    from torch.ao.quantization import MinMaxObserver, PerChannelMinMaxObserver
    from torchao.quantization import Int8Tensor, PerRow

    x = values(30)
    whole = MinMaxObserver(torch.qint8, torch.per_tensor_symmetric)
    rows = PerChannelMinMaxObserver(0, torch.qint8, torch.per_channel_symmetric)
    whole(x), rows(x)
    s, zero = whole.calculate_qparams()
    expected = torch.fake_quantize_per_tensor_affine(x, s.item(), zero.item(), -128, 127)
    assert torch.equal(halp.round(x, "int8", scale="torch-int"), expected)
    s, zero = rows.calculate_qparams()
    ours = halp.round(x, "int8", scale="torch-int", axis=1)
    assert torch.equal(ours, torch.fake_quantize_per_channel_affine(x, s, zero.int(), 0, -128, 127))
    assert torch.equal(ours, Int8Tensor.from_hp(x, PerRow()).dequantize())


def float8_linear(name):
    settings = dataclasses.replace(Float8LinearConfig.from_recipe_name(name), emulate=True)
    return lambda layer, x: Float8Linear.from_float(layer, settings)(x)


def mx_linear(layer, x):
    from torchao.prototype.moe_training.mxfp8_linear import mx_mm
    from torchao.quantization.quantize_.common import KernelPreference

    kernels = config.MXFP8Dim0CastKernelChoice.TORCH, config.MXFP8Dim1CastKernelChoice.TORCH
    settings = 32, KernelPreference.EMULATED, *kernels, config.ScaleCalculationMode.RCEIL, False
    return mx_mm.apply(x, layer.weight, *[torch.float8_e4m3fn] * 3, *settings)


LAYERS = {
    "torchao/fp8-tensorwise": float8_linear("tensorwise"),
    "torchao/fp8-rowwise": float8_linear("rowwise"),
    "torchao/fp8-rowwise-gw-hp": float8_linear("rowwise_with_gw_hp"),
    "torchao/mxfp8": mx_linear,
}


@pytest.mark.parametrize("name", LAYERS)
def test_all_three_products_agree_up_to_the_order_of_their_sums(name):
    x, w, g = (
        values(3, seed, shape) for seed, shape in enumerate([(64, 96), (160, 96), (64, 160)])
    )
    layer = torch.nn.Linear(96, 160, bias=False)
    layer.weight.data = w

    def products(call):
        own, tokens = copy.deepcopy(layer), x.reshape(2, 32, 96).clone().requires_grad_()
        y = call(own, tokens)
        y.backward(g.reshape(y.shape))
        return y.reshape(64, 160), tokens.grad.reshape(64, 96), own.weight.grad

    ours = products(lambda own, tokens: halp.torch.convert(own, name, quiet=True)(tokens))
    pairs = (x, w.T), (g, w), (g.T, x)
    for found, expected, (a, b) in zip(ours, products(LAYERS[name]), pairs, strict=True):
        # Each side has k roundings of 2^-24·Σ|terms|, and quantising at most doubles a factor.
        assert ((found - expected).abs() <= 8 * len(b) * 2.0**-24 * (a.abs() @ b.abs())).all()


def test_the_presets_that_say_they_were_checked_are_these():
    checked = {name for name, recipe in halp.torch.recipes.items() if recipe.checked}
    assert checked == {*LAYERS, "torchao/fp8-blockwise"}
