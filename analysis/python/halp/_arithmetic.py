"""Rounding and matrix products, on NumPy arrays and PyTorch CPU tensors."""

import functools
import math
import operator
import sys
import warnings
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar, overload

import numpy as np
from numpy.typing import ArrayLike, NDArray

from . import _core
from ._arrays import Array, dense, is_tensor, like, to_carrier
from ._core import InputError


class _Tensor(Protocol):
    """A PyTorch tensor, for a type checker that may not have PyTorch."""

    def detach(self) -> Any: ...


_T = TypeVar("_T", bound=_Tensor | NDArray[np.floating[Any]])


@dataclass(frozen=True)
class FormatInfo:
    """A format's range and precision. Those of a block format are its elements'."""

    name: str
    bits: float  #: For each value, with its share of a block's scale.
    exponent_bits: int
    mantissa_bits: int
    max: float
    min_normal: float
    min_positive: float
    epsilon: float
    block_size: int  #: 0 if it has no blocks.
    has_tensor_factor: bool  #: Whether all blocks share an fp32 factor, as in nvfp4.
    fits_float32: bool


def format_info(format: str) -> FormatInfo:
    """Describes the format of this name."""
    return _described(_name(format, "format"))


@functools.lru_cache(maxsize=1024)  # Describing a format takes as long as rounding 30,000 numbers.
def _described(name: str) -> FormatInfo:
    return FormatInfo(**_core.describe_format(name))


@overload
def round(
    x: _T,
    format: str,
    rounding: str = ...,
    saturate: bool = ...,
    seed: int = ...,
    *,
    axis: int = ...,
) -> _T: ...
@overload
def round(
    x: ArrayLike,
    format: str,
    rounding: str = ...,
    saturate: bool = ...,
    seed: int = ...,
    *,
    axis: int = ...,
) -> Any: ...
def round(
    x: Any,
    format: str,
    rounding: str = "near",
    saturate: bool = False,
    seed: int = 0,
    *,
    axis: int = -1,
) -> Any:
    """Rounds each element once, from its exact value, to a format.

    Args:
        x: An array, a CPU tensor, a list or a number.
        format: Such as "e4m3fn", "bf16", "e6m9", "int8" or "mxfp4".
        rounding: "near", "away", "zero", "up", "down", "odd", "stoc", or one like "stoc-b4".
        saturate: Clamp to the largest value instead of overflowing.
        seed: For stochastic rounding. An element's draw follows from this and its place in C order.
        axis: The axis along which a block format's blocks run.

    Returns:
        A new array or tensor of x's shape and dtype; for integers, of float64. A tensor has no
        gradient: see `halp.torch.Quantize`.

    Raises:
        InputError: For a bad name, or a result that x's dtype cannot hold.
    """
    info = format_info(format)
    stochastic = _core.is_stochastic(_name(rounding, "rounding"))
    values = to_carrier(x, "x")
    settings = format, rounding, bool(saturate), _seed(seed)
    carrier = values.dtype if info.fits_float32 else np.dtype(np.float64)
    if info.block_size:
        result = _round_dense(values, carrier, _block_layout(values.shape, axis), settings)
        _check_block_values(result, info)
    elif values.flags.fnc and not stochastic:  # The order does not matter, so save transposing.
        result = _round_dense(values.T, carrier, (1, values.size, 1), settings).T
    else:
        result = _round_dense(values, carrier, (1, values.size, 1), settings)
    return like(x, result, f"rounding to {info.name}")


def _round_dense(
    values: Array, carrier: np.dtype[Any], layout: tuple[int, ...], settings: tuple[Any, ...]
) -> Array:
    source = dense(values, carrier)
    # NumPy asks for huge pages, without which the faults of a fresh array cost more than the work.
    borrowed = source is values or np.may_share_memory(source, values)
    out = np.empty(source.shape, carrier) if borrowed else source
    if out.size > 0:
        _core.round(source.reshape(layout), out.reshape(layout), *settings)
    return out


def _block_layout(shape: tuple[int, ...], axis: int) -> tuple[int, int, int]:
    shape = shape or (1,)
    if not -len(shape) <= axis < len(shape):
        raise InputError(f"axis is {axis}, but x has the shape {shape}")
    axis %= len(shape)
    return math.prod(shape[:axis]), shape[axis], math.prod(shape[axis + 1 :])


def _check_block_values(result: Array, info: FormatInfo) -> None:
    """An element times its scales is exact in a double, but may not be in a float."""
    if result.dtype != np.float32:
        return
    if np.isinf(result).any():  # No block holds an infinity.
        raise InputError(
            f"rounding to {info.name} gives a value beyond float32. Convert the input to float64"
        )
    if info.has_tensor_factor:
        warnings.warn(
            f"the values of {info.name} are products with an fp32 factor, so each is returned as "
            "the nearest float32. Convert the input to float64 to have them exactly",
            stacklevel=3,
        )


def matmul(
    a: Any,
    b: Any,
    format: str | tuple[str, str] = "fp16",
    accumulate: str | None = None,
    rounding: str = "near",
    saturate: bool = False,
    seed: int = 0,
    *,
    threads: int | None = None,
) -> Any:
    """Rounds a and b to a format, and sums their product as an accumulator would.

    Shapes are those of `numpy.matmul`. Blocks run along the sums, and each matrix of a stack is
    rounded by itself. As in training, nvfp4's values are held as the nearest float32.

    Args:
        a, b: Arrays or CPU tensors.
        format: Of both factors, or a pair with one for each.
        accumulate: As `--accumulate`, such as "h100", "fp16" or "bf16,stoc,chunk=64". By default
            "fp32", or "fp64" for a format that float32 cannot hold.
        rounding: The factors' mode.
        saturate: Clamp the factors instead of overflowing.
        seed: For stochastic rounding, of the factors and of the sums.
        threads: By default all cores. It changes no result.

    Returns:
        The accumulator's values, not rounded again: float32, or float64 if they need it. A tensor,
        without gradient, if either factor is one.

    Raises:
        InputError: For a bad name, shapes that do not fit, or an accumulator that cannot take
            the format.
    """
    left, right = to_carrier(a, "a"), to_carrier(b, "b")
    stack, rows, columns = _stacks(left, right)
    pair = tuple(format) if isinstance(format, tuple | list) else (format, format)
    if len(pair) != 2:
        raise InputError(f"format must be a name or a pair of names, not {format!r}")
    if threads is not None and not 1 <= operator.index(threads) <= 1024:
        raise InputError(f"threads is {threads}, but must be from 1 to 1024")
    sums, wide = _core.matmul(
        rows,
        columns,
        (_name(pair[0], "format"), _name(pair[1], "format")),
        None if accumulate is None else _name(accumulate, "accumulate"),
        _name(rounding, "rounding"),
        bool(saturate),
        _seed(seed),
        int(threads or 0),
    )
    shape = stack + left.shape[-2:-1] + (right.shape[-1:] if right.ndim > 1 else ())
    result = sums.astype(np.float64 if wide else np.float32, copy=False).reshape(shape)
    return sys.modules["torch"].from_numpy(result) if is_tensor(a) or is_tensor(b) else result[()]


def _stacks(a: Array, b: Array) -> tuple[tuple[int, ...], Array, Array]:
    """The shape of the stack, and its factors as [count, m, k] and [count, n, k] doubles."""
    misfit = InputError(f"cannot multiply the shapes {a.shape} and {b.shape}")
    if a.ndim == 0 or b.ndim == 0:
        raise misfit
    rows = np.atleast_2d(a)
    columns = b[np.newaxis] if b.ndim == 1 else b.swapaxes(-1, -2)
    if rows.shape[-1] != columns.shape[-1]:
        raise misfit
    try:
        stack = np.broadcast_shapes(rows.shape[:-2], columns.shape[:-2])
    except ValueError:
        raise misfit from None

    def flat(x: Array) -> Array:
        whole = dense(np.broadcast_to(x, stack + x.shape[-2:]), np.float64)
        return whole.reshape(math.prod(stack), *x.shape[-2:])

    return stack, flat(rows), flat(columns)


def _name(value: object, what: str) -> str:
    if not isinstance(value, str):
        raise InputError(f"{what} must be a name, as a string, not {value!r}")
    return value


def _seed(seed: object) -> int:
    if not isinstance(seed, int | np.integer) or not 0 <= int(seed) < 2**64:
        raise InputError(f"seed is {seed!r}, but must be a whole number from 0 to 2^64 - 1")
    return int(seed)
