"""Rounding inside PyTorch models. This module needs PyTorch; the rest of halp does not."""

from dataclasses import dataclass

from . import _core, _operators, _scales, _torch_state
from ._torch_convert import convert
from ._torch_library import torch
from ._torch_optimizer import NarrowOptimizer
from ._torch_presets import recipes
from ._torch_recipe import Hadamard, Operand, Recipe
from ._torch_report import plot_report, report

__all__ = [
    "Hadamard",
    "NarrowOptimizer",
    "Operand",
    "Quantize",
    "Recipe",
    "convert",
    "plot_report",
    "recipes",
    "report",
]


@dataclass(frozen=True)
class _Rounder:
    """One direction's settings."""

    format: str | None
    rounding: str
    saturate: bool
    axis: int | None
    scale: _scales.Scale = None
    tile: _scales.Tile = None
    spec: str | None = None  # Only if either direction has a scale or a tile.

    def __post_init__(self) -> None:
        _core.is_stochastic(self.rounding)
        if self.format is not None:  # So that a bad name fails here, not in the first backward().
            _scales.quantizer(self.spec or self.format, self.rounding, self.saturate)


class Quantize(torch.nn.Module):
    """Rounds its input to one format, and the gradient that comes back to another.

    The derivative is taken as 1: the straight-through estimator. Stochastic rounding draws a new
    seed for each tensor from PyTorch's generator, as dropout does, so `torch.manual_seed` repeats
    a run. So does `halp.seed`.

    The result has the input's dtype. Where bfloat16 or float16 cannot hold a value, there is a
    warning: one of nvfp4 is held as the nearest, and one at the end of a range as the next smaller.
    A scaled value is held as the dtype's nearest.

    Args:
        forward: The format of the output, or None to leave it as it is.
        backward: The format of the gradient, or None to leave it as it is.
        rounding: The mode of both directions.
        backward_rounding: The gradient's mode, if it is another.
        saturate: Clamp to the largest value instead of overflowing.
        scale: The scale of both directions, as in `halp.round`: a number, or a rule such as "amax".
            "delayed" is Transformer Engine's, from the greatest magnitudes of earlier calls.
        backward_scale: The gradient's scale, if it is another.
        tile: What shares a scale that is found, as in `halp.round`.
        axis: Along which blocks and tiles run, as in `halp.round`.
        history: The calls that a delayed scale remembers.
        margin: A delayed scale leaves room for values 2^margin times as great.
    """

    def __init__(
        self,
        forward: str | None = None,
        backward: str | None = None,
        *,
        rounding: str = "near",
        backward_rounding: str | None = None,
        saturate: bool = False,
        scale: _scales.Scale = None,
        backward_scale: _scales.Scale = None,
        tile: _scales.Tile = None,
        axis: int | None = None,
        history: int = 1024,
        margin: int = 0,
    ) -> None:
        super().__init__()
        if forward is None and backward is None:
            raise _core.InputError("Quantize needs a forward format, a backward format or both")
        scales = scale, scale if backward_scale is None else backward_scale
        scaled = tile is not None or scales != (None, None)

        def rounder(format: str | None, mode: str, own: _scales.Scale) -> _Rounder:
            if not scaled or format is None:
                return _Rounder(format, mode, saturate, axis)
            spec = _scales.spec(format, own, _scales.tile_along(own, tile, axis), history, margin)
            return _Rounder(format, mode, saturate, axis, own, tile, spec)

        self._forward = rounder(forward, rounding, scales[0])
        self._backward = rounder(backward, backward_rounding or rounding, scales[1])
        if "delayed" in scales:
            self.register_buffer("halp_state", _torch_state.new(2, history), persistent=False)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        ahead, back = self._forward, self._backward
        if ahead.spec or back.spec:
            return _operators.round_scaled(
                x,
                ahead.spec,
                ahead.rounding,
                ahead.saturate,
                None,
                ahead.axis,
                state=getattr(self, "halp_state", None),
                gradient_spec=back.spec,
                gradient_rounding=back.rounding,
            )
        return _operators.round(
            x,
            ahead.format,
            ahead.rounding,
            ahead.saturate,
            None,
            -1 if ahead.axis is None else ahead.axis,
            fit_dtype=True,
            gradient_format=back.format,
            gradient_rounding=back.rounding,
        )

    def extra_repr(self) -> str:
        ahead, back = self._forward, self._backward
        text = (
            f"forward={ahead.format!r}, backward={back.format!r}, rounding={ahead.rounding!r}, "
            f"backward_rounding={back.rounding!r}, saturate={ahead.saturate}, axis={ahead.axis}"
        )
        if ahead.spec or back.spec:
            text += f", scale={ahead.scale!r}, backward_scale={back.scale!r}"
            text += f", tile={ahead.tile or back.tile!r}"
        return text
