"""Rounding inside PyTorch models. This module needs PyTorch; the rest of halp does not."""

from dataclasses import dataclass

from . import _core, _operators
from ._torch_library import torch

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


class Quantize(torch.nn.Module):
    """Rounds its input to one format, and the gradient that comes back to another.

    The derivative is taken as 1: the straight-through estimator. Stochastic rounding draws a new
    seed for each tensor from PyTorch's generator, as dropout does, so `torch.manual_seed` repeats
    a run. So does `halp.seed`.

    The result has the input's dtype. Where bfloat16 or float16 cannot hold a value, there is a
    warning: one of nvfp4 is held as the nearest, and one at the end of a range as the next smaller.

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
        ahead, back = self._forward, self._backward
        return _operators.round(
            x,
            ahead.format,
            ahead.rounding,
            ahead.saturate,
            None,
            ahead.axis,
            fit_dtype=True,
            gradient_format=back.format,
            gradient_rounding=back.rounding,
        )

    def extra_repr(self) -> str:
        ahead, back = self._forward, self._backward
        return (
            f"forward={ahead.format!r}, backward={back.format!r}, rounding={ahead.rounding!r}, "
            f"backward_rounding={back.rounding!r}, saturate={ahead.saturate}, axis={ahead.axis}"
        )
