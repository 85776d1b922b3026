"""Rounding inside PyTorch models. This module needs PyTorch; the rest of halp does not."""

from dataclasses import dataclass
from typing import Any

try:
    import torch
except ModuleNotFoundError as error:
    if error.name != "torch":
        raise
    raise ModuleNotFoundError("halp.torch needs PyTorch: pip install torch", name="torch") from None

from . import _arithmetic, _core

__all__ = ["Quantize"]


@dataclass(frozen=True)
class _Rounder:
    """One direction's settings."""

    format: str | None
    rounding: str
    saturate: bool
    axis: int

    def __post_init__(self) -> None:
        _core.is_stochastic(self.rounding)
        if self.format is not None:  # So that a bad name fails here, not in the first backward().
            _core.describe_format(self.format)

    def draw_seed(self) -> int:
        if self.format is None or not _core.is_stochastic(self.rounding):
            return 0
        return int(torch.randint(2**63 - 1, (), device="cpu"))

    def __call__(self, x: torch.Tensor, seed: int) -> torch.Tensor:
        if self.format is None:
            return x.clone()  # Autograd forbids in-place operations on a view made in a Function.
        return _arithmetic.round(x, self.format, self.rounding, self.saturate, seed, axis=self.axis)


class _StraightThrough(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: torch.Tensor, forward: _Rounder, backward: _Rounder) -> torch.Tensor:
        ctx.rounders = backward, forward
        return forward(x, forward.draw_seed())

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor) -> tuple[torch.Tensor, None, None]:
        return _StraightThrough.apply(gradient, *ctx.rounders), None, None


class Quantize(torch.nn.Module):
    """Rounds its input to one format, and the gradient that comes back to another.

    The derivative is taken as 1: the straight-through estimator. Stochastic rounding draws a new
    seed for each tensor from PyTorch's generator, as dropout does, so `torch.manual_seed` repeats
    a run.

    Args:
        forward: The format of the output, or None to leave it as it is.
        backward: The format of the gradient, or None to leave it as it is.
        rounding: The mode of both directions.
        backward_rounding: The gradient's mode, if it is another.
        saturate: Clamp to the largest value instead of overflowing.
        axis: The axis along which a block format's blocks run.
    """

    def __init__(
        self,
        forward: str | None = None,
        backward: str | None = None,
        *,
        rounding: str = "near",
        backward_rounding: str | None = None,
        saturate: bool = False,
        axis: int = -1,
    ) -> None:
        super().__init__()
        if forward is None and backward is None:
            raise _core.InputError("Quantize needs a forward format, a backward format or both")
        self._forward = _Rounder(forward, rounding, saturate, axis)
        self._backward = _Rounder(backward, backward_rounding or rounding, saturate, axis)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return _StraightThrough.apply(x, self._forward, self._backward)

    def extra_repr(self) -> str:
        ahead, back = self._forward, self._backward
        return (
            f"forward={ahead.format!r}, backward={back.format!r}, rounding={ahead.rounding!r}, "
            f"backward_rounding={back.rounding!r}, saturate={ahead.saturate}, axis={ahead.axis}"
        )
