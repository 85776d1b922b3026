"""Rounding to any IEEE-style format in as few PyTorch operations as we know, with saturation."""

import functools
from collections.abc import Callable

import numpy as np
import torch

Rounder = Callable[[torch.Tensor], torch.Tensor]

# Below this size, a call to a compiled function costs more than the separate operations.
COMPILED_FROM = 1 << 17


@functools.cache
def fastest(exponent_bits: int, mantissa_bits: int, stochastic: bool) -> Rounder:
    """The formula, fused into one loop by torch.compile where a tensor is large enough to gain."""
    bias = 2 ** (exponent_bits - 1) - 1
    least_normal, largest = 2.0 ** (1 - bias), (2 - 2.0**-mantissa_bits) * 2.0**bias
    epsilon = 2.0**-mantissa_bits
    shift = 1.5 * 2**23 * epsilon  # A float this many binades up has the format's spacing.
    draws = 1 << (22 - mantissa_bits)  # So few that no sum rounds up past a neighbour.
    generator = np.random.SFC64(0)  # Several times faster than PyTorch's.

    def binade(x: torch.Tensor) -> torch.Tensor:
        return (x.view(torch.int32) & 0x7F800000).view(torch.float32).clamp_(min=least_normal)

    def nearest(x: torch.Tensor) -> torch.Tensor:
        power = binade(x)
        return x.add(power, alpha=shift).sub_(power, alpha=shift).clamp_(-largest, largest)

    def at_random(x: torch.Tensor, words: torch.Tensor) -> torch.Tensor:
        gap = binade(x).mul_(epsilon)
        steps = (x / gap).add_(words & (draws - 1), alpha=1 / draws)
        return steps.floor_().mul_(gap).clamp_(-largest, largest)

    plain: Callable[..., torch.Tensor] = at_random if stochastic else nearest
    compiled = torch.compile(plain, dynamic=True)

    def round_row(x: torch.Tensor) -> torch.Tensor:
        formula = plain if len(x) < COMPILED_FROM else compiled
        if not stochastic:
            return formula(x)
        words = generator.random_raw(len(x) // 2 + 1).view(np.int32)[: len(x)]
        return formula(x, torch.from_numpy(words))

    def rounded(x: torch.Tensor) -> torch.Tensor:
        if stochastic or x.numel() >= COMPILED_FROM:
            return in_memory_order(round_row, x)
        return nearest(x)

    rounded(torch.zeros(1 << 20))  # The first size decides whether the loop gets threads.
    return rounded


def in_memory_order(rounder: Rounder, x: torch.Tensor) -> torch.Tensor:
    """Rounds a tensor as one row, and keeps a channels-last layout without a copy."""
    if not x.is_contiguous(memory_format=torch.channels_last):
        x = x.contiguous()
    row = x.as_strided((x.numel(),), (1,)).detach()
    return rounder(row).as_strided(x.shape, x.stride())


def qpytorch(exponent_bits: int, mantissa_bits: int, stochastic: bool) -> Rounder:
    """QPyTorch's kernel. To nearest, it takes ties away from zero."""
    from qtorch.quant import float_quantize

    mode = "stochastic" if stochastic else "nearest"
    kernel = functools.partial(float_quantize, exp=exponent_bits, man=mantissa_bits, rounding=mode)
    return functools.partial(in_memory_order, kernel)
