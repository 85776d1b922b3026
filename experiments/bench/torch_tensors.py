"""Checks that CUDA tensors get the CPU's bits, on the current stream, with no wait for the GPU."""

import argparse
import sys
from collections.abc import Callable
from typing import Any

import torch

import halp
import halp.torch

Tensor = Any
#: Each takes a device, and gives a function of a matrix that lies there.
Case = Callable[[str], Callable[[Tensor], Tensor]]


def _layer(name: str, accumulate: str) -> Case:
    """With halp's own sums, whose order is defined, and called twice for a delayed scale's sake."""

    def make(device: str) -> Callable[[Tensor], Tensor]:
        layer = torch.nn.Linear(160, 160, bias=False, device=device)
        halp.torch.convert(layer, name, accumulate=accumulate, quiet=True)

        def call(x: Tensor) -> Tensor:
            return torch.func.functional_call(layer, {"weight": x.T}, x)

        return lambda x: call(call(x))

    return make


def _function(function: Callable[[Tensor], Tensor]) -> Case:
    return lambda _: function


CASES: dict[str, Case] = {
    "round": _function(lambda x: halp.round(x.T, "e4m3fn", "stoc")),
    "round, bfloat16": _function(lambda x: halp.round(x.bfloat16(), "mxfp4", axis=0)),
    "round, float64": _function(lambda x: halp.round(x.double(), "nvfp4")),
    "round, scaled": _function(lambda x: halp.round(x, "int8", scale="amax", tile=(32, 48))),
    "matmul": _function(lambda x: halp.matmul(x, x[None], "mxfp4", rounding="stoc")),
    "matmul, h100": _function(lambda x: halp.matmul(x, x, "e4m3fn", "h100", scale="te", axis=-1)),
    "Quantize": lambda device: halp.torch.Quantize("e4m3fn", "e5m2", scale="delayed").to(device),
    **{name: _layer(name, "fp32") for name in halp.torch.recipes},
    "deepseek/fp8, h100": _layer("deepseek/fp8", "h100"),
}
#: PyTorch itself sums their gradients, in an order of its own.
FORWARD_ONLY = ("matmul", "matmul, h100")


def inputs() -> Tensor:
    return torch.randn(160, 160, generator=torch.Generator().manual_seed(0))


def results(name: str, function: Callable[[Tensor], Tensor], x: Tensor) -> list[Tensor]:
    halp.seed(0)
    y = function(x.requires_grad_())
    return [y.detach(), *(() if name in FORWARD_ONLY else torch.autograd.grad(y, x, y.detach()))]


def on_a_busy_stream(name: str) -> list[Tensor]:
    """The input is written late, so a kernel on any other stream would read NaNs."""
    function, source = CASES[name]("cuda"), inputs().cuda()
    x = torch.full_like(source, torch.nan)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(10**8)
        torch.cuda.set_sync_debug_mode("error")
        try:
            found = results(name, function, x.copy_(source))
        finally:
            torch.cuda.set_sync_debug_mode("default")
        return [y.cpu() for y in found]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    device = parser.parse_args().device
    failures = 0
    for name, case in CASES.items():
        expected = results(name, case("cpu"), inputs())
        found = on_a_busy_stream(name) if device == "cuda" else results(name, case("cpu"), inputs())
        same = all(map(torch.equal, expected, found))
        failures += not same
        print(f"{'ok' if same else 'FAILED':7} {name}", flush=True)
    return min(failures, 1)


if __name__ == "__main__":
    sys.exit(main())
