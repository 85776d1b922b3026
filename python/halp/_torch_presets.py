"""The published recipes, as data. docs/pytorch-recipes.md says how each was checked."""

from dataclasses import replace

from ._torch_recipe import Hadamard, Operand, Recipe


def _fp8(name: str, scale: str, source: str, checked: bool = False) -> Recipe:
    """One scale for each tensor: e4m3 for X and W, and e5m2 for G."""
    value, gradient = Operand("e4m3fn", scale), Operand("e5m2", scale)
    backward = gradient, value
    return Recipe(value, backward, backward, name=name, source=source, checked=checked)


def _uniform(name: str, operand: Operand, source: str, checked: bool = False) -> Recipe:
    return Recipe(operand, operand, operand, name=name, source=source, checked=checked)


def _blockwise(name: str, scale: str, source: str, checked: bool = False) -> Recipe:
    """DeepSeek-V3's tiles: 128 by 128 for W, and 1 by 128 for the rest."""
    run, square = Operand("e4m3fn", scale, 128), Operand("e4m3fn", scale, (128, 128))
    return Recipe((run, square), (run, square), run, name=name, source=source, checked=checked)


_ROW = Operand("e4m3fn", "torchao-pow2", "row")
_NVFP4 = Operand("nvfp4:dialect=te")
_NVFP4_WEIGHT = replace(_NVFP4, tile=(16, 16))
_NVFP4_GRADIENT = replace(_NVFP4, rounding="stoc-a8")
_TE_TRANSFORM = Hadamard(16, "+++-+------+-+--", "bf16")
_MXFP4 = Operand("e2m1fn", "tseng", 32, "stoc", Hadamard(64))

_PRESETS = (
    _fp8("torchao/fp8-tensorwise", "torchao", "torchao 0.18: Float8Linear, tensorwise", True),
    _uniform("torchao/fp8-rowwise", _ROW, "torchao 0.18: Float8Linear, rowwise", True),
    Recipe(
        forward=_ROW,
        input_gradient=(_ROW, replace(_ROW, tile=None)),
        weight_gradient=None,
        name="torchao/fp8-rowwise-gw-hp",
        source="torchao 0.18: Float8Linear, rowwise_with_gw_hp",
        checked=True,
    ),
    _blockwise(
        "torchao/fp8-blockwise",
        "torchao-block",
        "torchao 0.18: the quantisers of blockwise_fp8_training, whose layer needs a GPU",
        True,
    ),
    _uniform(
        "torchao/mxfp8",
        Operand("mxfp8_e4m3:scale=up:dialect=torchao"),
        "torchao 0.18: mx_mm, with its default rule RCEIL",
        True,
    ),
    _fp8("te/fp8-current", "te", "Transformer Engine 2.20: current scaling"),
    _fp8("te/fp8-delayed", "delayed", "Transformer Engine 2.20: delayed scaling"),
    _blockwise("te/fp8-blockwise", "te-pow2", "Transformer Engine 2.20: block scaling"),
    _uniform(
        "te/mxfp8", Operand("mxfp8_e4m3:scale=up:dialect=te"), "Transformer Engine 2.20: MXFP8"
    ),
    Recipe(
        forward=(_NVFP4, _NVFP4_WEIGHT),
        input_gradient=(_NVFP4_GRADIENT, _NVFP4_WEIGHT),
        weight_gradient=(
            replace(_NVFP4_GRADIENT, transform=_TE_TRANSFORM),
            replace(_NVFP4, transform=_TE_TRANSFORM),
        ),
        name="te/nvfp4",
        source="Transformer Engine 2.20: NVFP4. Its eight random bits are not Philox's here",
    ),
    _blockwise(
        "deepseek/fp8",
        "deepgemm",
        "DeepSeek-V3, with DeepGEMM's scales. accumulate='h100' adds its promoted sums",
    ),
    Recipe(
        forward="bf16",
        input_gradient=_MXFP4,
        weight_gradient=_MXFP4,
        name="tseng/mxfp4",
        source="Tseng, Yu and Park: Training LLMs with MXFP4",
    ),
)

recipes: dict[str, Recipe] = {recipe.name: recipe for recipe in _PRESETS}
