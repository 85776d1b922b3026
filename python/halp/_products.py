"""The work of `halp.matmul`, without gradients, on NumPy arrays or on tensors of one device."""

import functools
import sys
from typing import Any

import numpy as np

from . import _core, _kernels, _scales
from ._arrays import default_float_environment, is_on_gpu, is_tensor, to_carrier
from ._core import InputError

#: The two factors' specs, then accumulate, rounding, saturate and threads.
Product = tuple[str, str, str | None, str, bool, int]


@functools.lru_cache(maxsize=1024)
def multiplier_of(*product: Any) -> _core.Multiplier:
    left, right, accumulate, rounding, saturate, _ = product
    a, b = (_scales.without_history(spec, rounding, saturate).core for spec in (left, right))
    return _core.Multiplier(a, b, accumulate)


@default_float_environment
def multiply(a: Any, b: Any, product: Product, seed: int) -> Any:
    """The product: a NumPy array, unless the factors are on a GPU."""
    multiplier = multiplier_of(*product)
    shape, rows, columns = _stacks(_numbers(a, "a"), _numbers(b, "b"))
    # Random bits go by the places in [n, k]. Without them, b need not be copied to lie so.
    turned = not _core.is_stochastic(product[3]) and _lies_transposed(columns)
    factors = [
        _factor(rows, 0, False, product, seed, multiplier.apart[0]),
        _factor(columns, 1, turned, product, seed, multiplier.apart[1]),
    ]
    sums = _kernels.multiply(factors, (False, turned), multiplier, seed, product[-1])
    return _kernels.carrier(sums, multiplier.wide).reshape(shape)


@default_float_environment
def round_factor(x: Any, side: int, product: Product, seed: int) -> Any:
    """A stack of left (0) or right (1) factors, [..., rows, k], as `multiply` rounds it."""
    rounded = _factor(_numbers(x, "a factor"), side, False, product, seed, apart=False)
    return _kernels.carrier(rounded.values, True).reshape(x.shape)


def _numbers(x: Any, name: str) -> Any:
    return x if is_on_gpu(x) else to_carrier(x, name)


def _lies_transposed(x: Any) -> bool:
    return bool(
        (x.stride() if is_tensor(x) else x.strides)[-1] > (1 if is_tensor(x) else x.itemsize)
    )


def _factor(
    x: Any, side: int, turned: bool, product: Product, seed: int, apart: bool
) -> _kernels.Rounded:
    quantizer = _scales.quantizer(product[side], *product[3:5])
    x = _kernels.stack(x.swapaxes(-1, -2) if turned else x, _kernels.needs_doubles(x, quantizer))
    tiles = quantizer.stack_tiles(tuple(x.shape), turned, separately=True)
    rounded = _kernels.quantize(x, quantizer, tiles, seed, product[-1], side=side, apart=apart)
    return _kernels.as_factor(rounded, quantizer, multiplier_of(*product))


def _stacks(a: Any, b: Any) -> tuple[tuple[int, ...], Any, Any]:
    """The shape of the product, and views of its factors as [..., m, k] and [..., n, k]."""

    def misfit() -> InputError:
        return InputError(f"cannot multiply the shapes {tuple(a.shape)} and {tuple(b.shape)}")

    if is_tensor(a) != is_tensor(b):
        raise InputError("one factor is on a GPU, and the other is not")
    if a.ndim == 0 or b.ndim == 0:
        raise misfit()
    rows = a[None] if a.ndim == 1 else a
    columns = b[None] if b.ndim == 1 else b.swapaxes(-1, -2)
    if rows.shape[-1] != columns.shape[-1]:
        raise misfit()
    stack = tuple(rows.shape[:-2])
    if stack != columns.shape[:-2]:
        try:
            stack = np.broadcast_shapes(stack, tuple(columns.shape[:-2]))
        except ValueError:
            raise misfit() from None
        library = sys.modules["torch"] if is_tensor(a) else np
        rows, columns = (library.broadcast_to(x, (*stack, *x.shape[-2:])) for x in (rows, columns))
    return (*stack, *a.shape[-2:-1], *(b.shape[-1:] if b.ndim > 1 else ())), rows, columns


def dense_stacks(a: Any, b: Any) -> tuple[tuple[int, ...], Any, Any]:
    """The same, as [count, m, k] and [count, n, k] doubles."""
    shape, rows, columns = _stacks(a, b)
    return shape, _kernels.stack(rows, wide=True), _kernels.stack(columns, wide=True)
