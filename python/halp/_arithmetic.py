"""Rounding and matrix products, on NumPy arrays and PyTorch tensors."""

import functools
import numbers
import operator
import sys
import warnings
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar, overload

import numpy as np
from numpy.typing import ArrayLike, NDArray

from . import _core, _kernels, _products, _scales, _seeds
from ._arrays import (
    Array,
    default_float_environment,
    dense,
    is_sparse,
    is_tensor,
    keeps_dtype,
    like,
    to_carrier,
)
from ._core import InputError
from ._scalar_format import ScalarFormat, checked_name, lookup
from ._scales import Scale, Tile, block_layout
from ._seeds import Seed

#: The format, the rounding, whether to saturate, and the seed.
_Settings = tuple[str, str, bool, int]
_DOUBLES, _FLOAT32 = (float, np.float64), np.dtype(np.float32)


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
    dialect: str = "exact"  #: Whose arithmetic applies the blocks' scales: "torchao" or "te".


def format_info(format: str) -> FormatInfo:
    """Describes the format of this name."""
    return _described(checked_name(format, "format"))


@functools.lru_cache(maxsize=1024)  # Describing a format takes as long as rounding 30,000 numbers.
def _described(name: str) -> FormatInfo:
    return FormatInfo(**_core.describe_format(name))


@overload
def round(
    x: _T,
    format: str,
    rounding: str = ...,
    saturate: bool = ...,
    seed: Seed = ...,
    *,
    scale: Any = ...,
    tile: Tile = ...,
    axis: int | None = ...,
    out: NDArray[Any] | None = ...,
) -> _T: ...
@overload
def round(
    x: ArrayLike,
    format: str,
    rounding: str = ...,
    saturate: bool = ...,
    seed: Seed = ...,
    *,
    scale: Any = ...,
    tile: Tile = ...,
    axis: int | None = ...,
    out: NDArray[Any] | None = ...,
) -> Any: ...
def round(
    x: Any,
    format: str,
    rounding: str = "near",
    saturate: bool = False,
    seed: Seed = None,
    *,
    scale: Any = None,
    tile: Tile = None,
    axis: int | None = None,
    out: NDArray[Any] | None = None,
) -> Any:
    """Rounds each element once, from its exact value, to a format.

    Args:
        x: An array, a tensor, a SciPy sparse matrix, a list or a number. The two parts of a
            complex number are rounded apart.
        format: Such as "e4m3fn", "bf16", "e6m9", "int8" or "mxfp4".
        rounding: "near", "away", "zero", "up", "down", "odd", "stoc", or one like "stoc-b4".
        saturate: Clamp to the largest value instead of overflowing.
        seed: For stochastic rounding. None gives fresh bits at each call: see `halp.seed`. With a
            number, an element's bits follow from it and the element's place in C order. A NumPy
            Generator is asked for such a number.
        scale: Round x / scale, and give that times the scale. It is a number, an array that
            broadcasts to x, or a rule that finds it from the greatest magnitude: "amax" brings that
            to the format's largest value, and "torchao", "te" and others are those libraries' ways.
        tile: What shares a scale that is found, or stands in for a block format's blocks: n
            elements along the axis, or (rows, columns) of the last two axes.
        axis: Along which blocks and tiles run: by default the last. Without a tile, it gives a
            rule a scale for each line along it, rather than one for the whole array.
        out: A NumPy array of x's shape, to fill and return. It may be x.

    Returns:
        A new array or tensor of x's shape and dtype; for integers, of float64. A tensor's
        gradient passes straight through. Scaled values and nvfp4's are held as the dtype's
        nearest.

    Raises:
        InputError: For a bad name, or a result that x's dtype cannot hold.
    """
    if scale is not None or tile is not None:
        return _round_scaled(x, format, rounding, bool(saturate), seed, scale, tile, axis, out)
    axis = -1 if axis is None else axis
    # One number needs none of the arrays below, which would take ten times as long.
    is_number = type(x) in _DOUBLES or (type(x) is int and abs(x) <= 2**53)
    if is_number and out is None and type(format) is type(rounding) is str:
        scalar = lookup(format, rounding, bool(saturate))
        if scalar is not None:
            number = _seeds.resolve(seed, scalar.stochastic)
            return np.float64(scalar.core.round_number(float(x), number))
    if type(x) is np.float32 and out is None and type(format) is type(rounding) is str:
        scalar = lookup(format, rounding, bool(saturate))
        if scalar is not None and scalar.carrier is _FLOAT32:
            arguments = (scalar, x, _seeds.resolve(seed, scalar.stochastic))
            return _core.call_in_default_environment(_round_float32, arguments, {})
    format, rounding, saturate = (
        checked_name(format, "format"),
        checked_name(rounding, "rounding"),
        bool(saturate),
    )
    if out is not None and (is_tensor(x) or is_sparse(x)):
        raise InputError("out is for NumPy arrays, but x is a tensor or a sparse matrix")
    if is_tensor(x):
        return _round_tensor(x, format, rounding, saturate, seed, axis)
    settings = format, rounding, saturate, _seeds.resolve(seed, _core.is_stochastic(rounding))
    if is_sparse(x):
        return _round_sparse(x, settings)
    if out is not None:
        return _round_into(out, x, settings, axis)
    if _is_complex(x):
        return _round_complex(x, settings, axis)
    return round_values(x, *settings, axis)


def _round_scaled(
    x: Any,
    format: str,
    rounding: str,
    saturate: bool,
    seed: Seed,
    scale: Any,
    tile: Tile,
    axis: int | None,
    out: Any,
) -> Any:
    rounding = checked_name(rounding, "rounding")
    is_array = not (scale is None or isinstance(scale, (str, numbers.Real)))
    if is_array and axis is not None and 0 < _ndim(scale, "scale") < _ndim(x, "x"):
        raise InputError(
            f"an array of scales is broadcast to x, whatever axis={axis} says. Give it as many "
            "axes as x has, as in scale[:, None] for the rows of a matrix"
        )
    tile = _scales.tile_along(scale, tile, axis)
    spec = _scales.spec(format, _scales.EACH if is_array else scale, tile)
    given = scale if is_array else None
    if not is_tensor(x):
        return _round_scaled_array(x, spec, rounding, saturate, seed, given, axis, out)
    if out is not None:
        raise InputError("out is for NumPy arrays, but x is a tensor")
    from . import _operators

    return _operators.round_scaled(x, spec, rounding, saturate, seed, axis, given=given)


def _ndim(x: Any, name: str) -> int:
    return int((x if is_tensor(x) else to_carrier(x, name)).ndim)


def given_scales(scale: Any, shape: tuple[int, ...]) -> Array:
    """An array of scales, checked, with one for each element."""
    scales = to_carrier(scale, "scale")
    if not (np.isfinite(scales) & (scales > 0)).all():
        raise InputError("every scale must be positive and finite")
    try:
        return dense(np.broadcast_to(scales, shape), np.float64)
    except ValueError:
        raise InputError(f"scale has the shape {scales.shape}, but x has {shape}") from None


@default_float_environment
def _round_scaled_array(
    x: Any,
    spec: str,
    rounding: str,
    saturate: bool,
    seed: Seed,
    given: Any,
    axis: int | None,
    out: Any,
) -> Any:
    quantizer = _scales.without_history(spec, rounding, saturate)
    values = to_carrier(x, "x")
    values = _kernels.carrier(values, _kernels.needs_doubles(values, quantizer))
    result = _kernels.quantize(
        values,
        quantizer,
        quantizer.array_tiles(values.shape, axis),
        _seeds.resolve(seed, quantizer.stochastic),
        threads=1,
        given=None if given is None else given_scales(given, values.shape),
    ).values
    if keeps_dtype(x) and x.dtype.kind in "fV":
        result = result.astype(x.dtype, copy=False)
    if out is None:
        return result if isinstance(x, np.ndarray) or result.ndim > 0 else result[()]
    return _fill(out, result, quantizer.format)


def _round_float32(scalar: ScalarFormat, x: np.float32, seed: int) -> np.float32:
    return np.float32(scalar.core.round_number(float(x), seed))


def _round_tensor(x: Any, format: str, rounding: str, saturate: bool, seed: Seed, axis: int) -> Any:
    from . import _operators

    if not x.is_complex():
        return _operators.round(x, format, rounding, saturate, seed, axis)
    torch = sys.modules["torch"]
    parts = torch.view_as_real(torch.atleast_1d(x).resolve_conj())
    rounded = _operators.round(
        parts, format, rounding, saturate, seed, _before_parts(axis, x, format)
    )
    return torch.view_as_complex(rounded).reshape(x.shape)


def _is_complex(x: Any) -> bool:
    if isinstance(x, np.ndarray):
        return bool(x.dtype.kind == "c")
    try:
        return np.iscomplexobj(x)
    except ValueError:  # A ragged list, of which to_carrier tells.
        return False


def _before_parts(axis: int, x: Any, format: str) -> int:
    """The axis of the blocks, once a last axis holds the real and the imaginary parts."""
    if format_info(format).block_size:
        block_layout(tuple(x.shape), axis)
    return axis % max(int(x.ndim), 1)


@default_float_environment
def _round_complex(x: Any, settings: _Settings, axis: int) -> Any:
    whole = np.asanyarray(x)
    pairs = (
        np.ascontiguousarray(whole) if type(whole) is np.ndarray else np.atleast_1d(whole).copy()
    )
    parts = pairs[..., np.newaxis].view(whole.real.dtype)
    rounded = round_values(parts, *settings, _before_parts(axis, whole, settings[0]))
    result = np.ascontiguousarray(rounded).view(whole.dtype).reshape(whole.shape)
    return result if isinstance(x, np.ndarray) else result[()]


@default_float_environment
def _round_sparse(x: Any, settings: _Settings) -> Any:
    format = settings[0]
    if format_info(format).block_size or round(0.0, format) != 0:
        raise InputError(
            f"a sparse matrix needs a format with a zero and without blocks, which {format} is "
            "not: pass its toarray()"
        )
    entries = x.tocoo(copy=True)
    entries.sum_duplicates()  # An element is the sum of its entries, and is rounded once.
    entries.data = round(entries.data, *settings)
    return entries.tobsr(x.blocksize) if x.format == "bsr" else entries.asformat(x.format)


@default_float_environment
def _round_into(out: Any, x: Any, settings: _Settings, axis: int) -> Any:
    _require_writeable(out)
    if _is_complex(x):
        result = np.asarray(_round_complex(x, settings, axis))
    else:
        values = to_carrier(x, "x")
        if _rounds_directly(values, out, format_info(settings[0])):
            _core.round(values.reshape(1, -1, 1), np.asarray(out).reshape(1, -1, 1), *settings)
            return out
        result = round_values(dense(values, np.float64), *settings, axis)
    return _fill(out, result, settings[0])


def _require_writeable(out: Any) -> None:
    if not isinstance(out, np.ndarray) or hasattr(out, "mask") or not out.flags.writeable:
        raise InputError("out must be a NumPy array that can be written to, and has no mask")


def _fill(out: Any, result: Array, format: str) -> Any:
    _require_writeable(out)
    if out.shape != result.shape:
        raise InputError(f"out has the shape {out.shape}, but x has {result.shape}")
    is_real = out.dtype.kind == "f" or (out.dtype.kind == "V" and np.can_cast(out.dtype, float))
    if not (out.dtype.kind == "c" or (is_real and result.dtype.kind != "c")):
        raise InputError(f"out has the dtype {out.dtype}, which cannot hold {result.dtype} values")
    what = f"rounding to {format_info(format).name}"
    if out.dtype.kind == "c":
        out.real, out.imag = [_held(p, out.real, what) for p in (result.real, result.imag)]
    else:
        out[...] = _held(result, out, what)
    return out


def _held(values: Array, out: Array, what: str) -> Any:
    """The values in the dtype of `out`, which must hold them exactly."""
    return like(out, values, what, "Give an out of {}")


def _rounds_directly(values: Array, out: Array, info: FormatInfo) -> bool:
    """Whether the kernel can write to `out` itself."""
    alike = values.dtype == out.dtype and values.shape == out.shape and values.size > 0
    holds = not info.block_size and (info.fits_float32 or out.dtype == np.float64)
    laid_out = all(a.flags.c_contiguous and a.flags.aligned for a in (values, out))
    return alike and holds and laid_out and (values is out or not np.may_share_memory(values, out))


@default_float_environment
def round_values(
    x: Any,
    format: str,
    rounding: str,
    saturate: bool,
    seed: int,
    axis: int,
    fit_dtype: bool = False,
) -> Any:
    """`round` without gradients. Under `fit_dtype`, a 16-bit dtype refuses no result."""
    info = format_info(format)
    values = to_carrier(x, "x")
    settings = format, rounding, saturate, seed
    dtype = str(x.dtype).removeprefix("torch.") if keeps_dtype(x) else ""
    fitted = dtype in ("bfloat16", "float16") and (fit_dtype or info.has_tensor_factor)
    # A result that is fitted must be exact until then, or it would be rounded once more.
    narrow = info.fits_float32 and not (fitted and info.block_size)
    carrier = values.dtype if narrow else np.dtype(np.float64)
    if info.block_size:
        result = _round_dense(values, carrier, block_layout(values.shape, axis), settings)
        _check_block_values(result, info)
    elif values.flags.fnc and not _core.is_stochastic(rounding):  # This saves transposing.
        result = _round_dense(values.T, carrier, (1, values.size, 1), settings).T
    else:
        result = _round_dense(values, carrier, (1, values.size, 1), settings)
    if fitted:
        result = _fit(result, info, dtype)
    return like(x, result, f"rounding to {info.name}")


def _fit(exact: Array, info: FormatInfo, dtype: str) -> Array:
    """The values as a 16-bit dtype holds them, with a warning if that changes any.

    Without a tensor factor, only a value at the end of either's range can change. It goes towards
    zero, so that it stays within both ranges.
    """
    mode, held_as = ("near", "nearest") if info.has_tensor_factor else ("zero", "next smaller")
    held = _round_dense(exact, exact.dtype, (1, exact.size, 1), (dtype, mode, False, 0))
    if not np.array_equal(held, exact, equal_nan=True):
        warnings.warn(
            f"rounding to {info.name} gives values that {dtype} cannot hold, so each is returned "
            f"as the {held_as} {dtype}. Convert the input to float64 to have them exactly",
            stacklevel=5,
        )
    return held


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


def _check_block_values(result: Array, info: FormatInfo) -> None:
    """An element times its scales is exact in a double, but may not be in a float."""
    if result.dtype != np.float32:
        return
    if np.isinf(result).any():  # No block holds an infinity.
        raise InputError(
            f"rounding to {info.name} gives a value beyond float32. Convert the input to float64"
        )
    if info.has_tensor_factor and info.dialect == "exact":
        warnings.warn(
            f"the values of {info.name} are products with an fp32 factor, so each is returned as "
            "the nearest float32. Convert the input to float64 to have them exactly",
            stacklevel=5,
        )


def matmul(
    a: Any,
    b: Any,
    format: str | tuple[str, str] = "fp16",
    accumulate: str | None = None,
    rounding: str = "near",
    saturate: bool = False,
    seed: Seed = None,
    *,
    scale: Scale | tuple[Scale, Scale] = None,
    tile: Tile | tuple[Tile, Tile] = None,
    axis: int | None = None,
    threads: int | None = None,
) -> Any:
    """Rounds a and b to a format, and sums their product as an accumulator would.

    Shapes are those of `numpy.matmul`. Blocks run along the sums, and each matrix of a stack is
    rounded by itself. As in training, nvfp4's values are held as the nearest float32.

    Args:
        a, b: Arrays or tensors.
        format: Of both factors, or a pair with one for each.
        accumulate: As `--accumulate`, such as "h100", "fp16" or "bf16,stoc,chunk=64". By default
            "fp32", or "fp64" for a format that float32 cannot hold.
        rounding: The factors' mode.
        saturate: Clamp the factors instead of overflowing.
        seed: For stochastic rounding, of the factors and of the sums. As in `halp.round`.
        scale: A number or a rule, as in `halp.round`, or a pair with one for each factor. An
            emulated accumulator sums the elements, and their scales are applied to its sums.
        tile: What shares a scale that is found: "row" for a whole sum, n terms of one, or (rows of
            a or columns of b, terms). Or a pair of those, as in (128, (128, 128)).
        axis: -1 means the same as tile="row".
        threads: By default all cores. It changes no result.

    Returns:
        The accumulator's values, not rounded again: float32, or float64 if they need it. A tensor
        if either factor is one, with the gradients of the rounded factors' exact product.

    Raises:
        InputError: For a bad name, shapes that do not fit, or an accumulator that cannot take
            the format.
    """
    formats, scales = _pair(format, "format", "a name"), _pair(scale, "scale", "one scale")
    tiles = (tile, tile) if _scales.is_matrix_tile(tile) else _pair(tile, "tile", "one tile")
    if axis not in (None, -1):
        raise InputError(f"axis is {axis}, but scales lie along the sums: pass -1, or a tile")
    if threads is not None and not 1 <= operator.index(threads) <= 1024:
        raise InputError(f"threads is {threads}, but must be from 1 to 1024")
    product: _products.Product = (
        _scales.spec(formats[0], scales[0], _scales.tile_along(scales[0], tiles[0], axis)),
        _scales.spec(formats[1], scales[1], _scales.tile_along(scales[1], tiles[1], axis)),
        None if accumulate is None else checked_name(accumulate, "accumulate"),
        checked_name(rounding, "rounding"),
        bool(saturate),
        int(threads or 0),
    )
    if is_tensor(a) or is_tensor(b):
        from . import _operators

        return _operators.matmul(a, b, product, seed)
    number = _seeds.resolve(seed, _products.multiplier_of(*product).stochastic)
    return _products.multiply(a, b, product, number)[()]


def _pair(x: Any, keyword: str, one: str) -> tuple[Any, ...]:
    pair = tuple(x) if isinstance(x, (tuple, list)) else (x, x)
    if len(pair) != 2:
        raise InputError(f"{keyword} must be {one}, or a pair with one for each factor, not {x!r}")
    return pair
