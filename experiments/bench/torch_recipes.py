"""Times a layer's forward and backward pass under each preset, beside plain fp32 and torchao."""

# mypy: disable-error-code="import-not-found"

import copy
import dataclasses
import functools
from collections.abc import Callable
from typing import Any

from comparison import NotTimed, race, require_close
from speed_page import Findings, Target, figure, table, versions

import halp

Tensor = Any
Layer = Callable[[Tensor], Tensor]
TOKENS, INPUTS, OUTPUTS = 512, 768, 3072


def float8_linear(name: str, layer: Any) -> Layer:
    from torchao.float8 import Float8LinearConfig
    from torchao.float8.float8_linear import Float8Linear

    config = dataclasses.replace(Float8LinearConfig.from_recipe_name(name), emulate=True)
    converted: Layer = Float8Linear.from_float(layer, config)
    return converted


def mx_linear(layer: Any) -> Layer:
    import torch
    from torchao.prototype.moe_training.mxfp8_linear import mx_mm
    from torchao.prototype.mx_formats import config
    from torchao.quantization.quantize_.common import KernelPreference

    kernels = config.MXFP8Dim0CastKernelChoice.TORCH, config.MXFP8Dim1CastKernelChoice.TORCH
    settings = 32, KernelPreference.EMULATED, *kernels, config.ScaleCalculationMode.RCEIL, False
    return lambda x: mx_mm.apply(x, layer.weight, *[torch.float8_e4m3fn] * 3, *settings)


#: The presets that torchao can emulate on a CPU. Its layers share the given layer's weight.
TORCHAO: dict[str, Callable[[Any], Layer]] = {
    "torchao/fp8-tensorwise": functools.partial(float8_linear, "tensorwise"),
    "torchao/fp8-rowwise": functools.partial(float8_linear, "rowwise"),
    "torchao/fp8-rowwise-gw-hp": functools.partial(float8_linear, "rowwise_with_gw_hp"),
    "torchao/mxfp8": mx_linear,
}


def layer_seconds(
    name: str, shape: tuple[int, int, int], rounds: int
) -> dict[str, float | NotTimed]:
    import torch

    tokens, inputs, outputs = shape
    torch.manual_seed(0)
    plain = torch.nn.Linear(inputs, outputs, bias=False)
    ours = halp.torch.convert(copy.deepcopy(plain), name, quiet=True)
    x, g = torch.randn(tokens, inputs, requires_grad=True), torch.randn(tokens, outputs)
    theirs = functools.cache(lambda: TORCHAO[name](plain))

    def step(layer: Layer, weight: Tensor) -> Any:
        y = layer(x)
        return y.detach(), *torch.autograd.grad(y, (x, weight), g)

    calls = {"fp32": lambda: step(plain, plain.weight), "halp": lambda: step(ours, ours.weight)}
    if name in TORCHAO:
        calls["torchao"] = lambda: step(theirs(), plain.weight)

    def check(who: str, found: Any) -> None:
        for own, other in zip(calls["halp"](), found, strict=True) if who == "torchao" else ():
            require_close(own.numpy(), other.numpy(), max(shape) * 2.0**-24)  # The order of sums.

    return race(calls, check, rounds)


def matmul_ratio(rounds: int) -> float:
    """halp.matmul in mxfp4, over rounding both factors and calling PyTorch."""
    import torch

    a, b = torch.randn(1024, 64), torch.randn(64, 256)
    calls = {
        "halp": lambda: halp.matmul(a, b, "mxfp4", threads=1),
        "apart": lambda: halp.round(a, "mxfp4") @ halp.round(b, "mxfp4", axis=0),
    }
    expected = calls["halp"]().numpy()
    ours, theirs = race(
        calls, lambda _, y: require_close(expected, y.numpy(), 64 * 2.0**-24), rounds
    ).values()
    if isinstance(ours, NotTimed) or isinstance(theirs, NotTimed):
        raise SystemExit(f"halp.matmul: {ours}, {theirs}")
    return ours / theirs


def measure(shape: tuple[int, int, int] = (TOKENS, INPUTS, OUTPUTS), rounds: int = 5) -> Findings:
    findings = Findings(software=versions("torch", "torchao"))
    try:
        import torch
    except ModuleNotFoundError:
        findings.not_timed["The presets"] = "torch is not installed"
        return findings
    torch.set_num_threads(1)
    rows, over_plain, over_torchao = [], {}, {}
    for name in halp.torch.recipes:
        times = layer_seconds(name, shape, rounds)
        plain, ours, theirs = times["fp32"], times["halp"], times.get("torchao")
        if isinstance(ours, NotTimed) or isinstance(plain, NotTimed):
            raise SystemExit(f"{name}: {ours}, {plain}")
        over_plain[name] = ours / plain
        rows.append(
            [f"`{name}`", figure(1e3 * plain), figure(1e3 * ours), figure(ours / plain), ""]
        )
        if isinstance(theirs, NotTimed):
            findings.not_timed[f"torchao, {name}"] = str(theirs)
        elif theirs is not None:
            over_torchao[name] = theirs / ours
            rows[-1][-1] = figure(theirs / plain)
    findings.tables += [
        table(
            ["Preset", "Plain fp32, ms", "halp, ms", "halp over fp32", "torchao over fp32"], rows
        ),
        "`halp.matmul` in `mxfp4` at 1024 by 64 by 256 takes "
        f"{figure(matmul_ratio(10 * rounds))} times as long as rounding both factors and calling "
        "PyTorch.",
    ]
    findings.targets += [
        Target("A preset's time over plain fp32's", 1.4, over_plain, at_most=True),
        Target("torchao's time over halp's", 1, over_torchao),
    ]
    return findings
