"""Hands dense float32 and float64 arrays to the C++ kernels, wherever their memory lies.

An array is NumPy's or PyTorch's, and each result is of the same kind and on the same device. For a
CUDA tensor the kernels are queued on PyTorch's current stream, and nothing waits for them.
"""

import contextlib
import functools
import math
import sys
import threading
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from . import _core
from ._arrays import dense, is_tensor
from ._core import InputError
from ._scales import Quantizer, Tiles

_local = threading.local()  # A CPU device has a pool of threads, and serves one caller at a time.
_gpu = functools.lru_cache(maxsize=256)(lambda index, stream: _core.Device.cuda(index, stream))


@contextlib.contextmanager
def _device_of(x: Any, threads: int) -> Iterator[_core.Device]:
    kind = x.device.type if is_tensor(x) else "cpu"
    if kind == "cpu":
        if getattr(_local, "threads", None) != threads:
            _local.device, _local.threads = _core.Device.cpu(threads), threads
        yield _local.device
    elif kind == "cuda":
        cuda = sys.modules["torch"].cuda
        with cuda.device(x.device):  # This undoes the kernels' own choice of the current GPU.
            yield _gpu(x.device.index, cuda.current_stream(x.device).cuda_stream)
    else:
        raise InputError(f"halp has no kernels for the device '{x.device}': use the CPU or CUDA")


def _address(x: Any) -> int:
    if x is None:
        return 0
    return int(x.data_ptr() if is_tensor(x) else x.__array_interface__["data"][0])


def is_wide(x: Any) -> bool:
    return bool(x.itemsize == 8)


def _dtype(x: Any, wide: bool) -> Any:
    library = sys.modules["torch"] if is_tensor(x) else np
    return library.float64 if wide else library.float32


def _empty(like: Any, shape: tuple[int, ...], wide: bool) -> Any:
    dtype = _dtype(like, wide)
    return like.new_empty(shape, dtype=dtype) if is_tensor(like) else np.empty(shape, dtype)


def _filled(like: Any, shape: tuple[int, ...], wide: bool, value: float) -> Any:
    dtype = _dtype(like, wide)
    return (
        like.new_full(shape, value, dtype=dtype)
        if is_tensor(like)
        else np.full(shape, value, dtype)
    )


def carrier(x: Any, wide: bool) -> Any:
    """x, or a copy of it, as dense float64 or float32."""
    if not is_tensor(x):
        return dense(x, _dtype(x, wide))
    if x.layout != sys.modules["torch"].strided or x.is_quantized or x.is_complex():
        raise InputError("this takes plain, dense tensors of real numbers: not sparse or complex")
    return x.detach().resolve_neg().contiguous().to(_dtype(x, wide))


def needs_doubles(x: Any, quantizer: Quantizer) -> bool:
    """Whether floats cannot hold both x and its rounded values."""
    is_narrow = x.itemsize < 8 and (not is_tensor(x) or x.is_floating_point())
    return not (is_narrow and quantizer.fits_float32)


def stack(x: Any, wide: bool) -> Any:
    """The same, for matrices, as [count, rows, columns]."""
    return carrier(x, wide).reshape(math.prod(x.shape[:-2]), *x.shape[-2:])


def _scratch(device: _core.Device, like: Any, tiles: Tiles) -> Any:
    """PyTorch reuses this memory only for later work on the same stream, so it may be dropped."""
    size = device.scratch_bytes(tiles)
    return _empty(like, (size // 8,), True) if size else None


class Rounded(NamedTuple):
    values: Any  #: The elements alone, if there are scales.
    scales: Any
    tiles: Tiles


def quantize(
    x: Any,
    quantizer: Quantizer,
    tiles: Tiles,
    seed: int,
    threads: int,
    *,
    side: int = -1,
    given: Any = None,
    tally: Any = None,
    apart: bool = False,
) -> Rounded:
    """Rounds a carrier. `given` and `tally` are those of the C++ QuantizeCall, in float64."""
    arrays, matrices, rows, columns, high, wide = tiles
    count = arrays * matrices * -(-rows // max(high, 1)) * -(-columns // max(wide, 1))
    if quantizer.number is not None:
        given = _filled(x, (count,), True, quantizer.number)
    out = _empty(x, tuple(x.shape), is_wide(x))
    scales = _empty(x, (count,), True) if apart else None
    with _device_of(x, threads) as device:
        scratch = _scratch(device, x, tiles)
        device.quantize(
            quantizer.core,
            tiles,
            _address(x),
            _address(out),
            is_wide(x),
            _address(given),
            _address(scales),
            _address(tally),
            quantizer.factor,
            seed,
            side,
            _address(scratch),
        )
    return Rounded(out, scales, tiles)


def amax(x: Any, threads: int) -> Any:
    """A carrier's greatest magnitude, NaNs apart, in an array of one float64."""
    size, result = math.prod(x.shape), _empty(x, (1,), True)
    with _device_of(x, threads) as device:
        scratch = _scratch(device, x, (1, 1, 1, size, 1, size))
        device.find_amax(_address(x), is_wide(x), size, _address(result), _address(scratch))
    return result


def hadamard(
    x: Any, layout: tuple[int, int, int], size: int, signs: str, seed: int, threads: int
) -> Any:
    """The transform of a carrier, along the middle axis of its layout."""
    out = _empty(x, tuple(x.shape), is_wide(x))
    with _device_of(x, threads) as device:
        device.transform(size, signs, seed, layout, _address(x), _address(out), is_wide(x))
    return out


def as_factor(rounded: Rounded, quantizer: Quantizer, multiplier: _core.Multiplier) -> Rounded:
    """Holds a factor's values as floats, unless they need doubles and the sums can use those."""
    stays_wide = quantizer.has_scale and multiplier.works_wide and rounded.scales is None
    if not is_wide(rounded.values) or not quantizer.fits_float32 or stays_wide:
        return rounded
    with np.errstate(over="ignore"):
        return rounded._replace(values=carrier(rounded.values, False))


def multiply(
    factors: list[Rounded],
    transposed: tuple[bool, bool],
    multiplier: _core.Multiplier,
    seed: int,
    threads: int,
) -> Any:
    """a·bᵀ for stacks [count, rows, k], of which a transposed one lies as [count, k, rows]."""
    a, b = (factor.values for factor in factors)
    (m, k), (n, _) = (
        x.shape[:0:-1] if t else x.shape[1:] for x, t in zip((a, b), transposed, strict=True)
    )
    if is_tensor(a) and a.device != b.device:
        raise InputError(f"the factors are on two devices: '{a.device}' and '{b.device}'")
    shape = len(a), m, n
    if k * math.prod(shape) == 0:
        return _filled(a, shape, multiplier.works_wide, 0)
    stacks, lengths = [], []
    for (values, scales, tiles), turned in zip(factors, transposed, strict=True):
        stacks.append(
            _core.StackFactor(_address(values), is_wide(values), turned, _address(scales), tiles)
        )
        is_whole = tiles[1:3] == (1, 1) and tiles[3] == tiles[5]
        if scales is not None and not is_whole and tiles[4 if turned else 5] < k:
            lengths.append(tiles[4 if turned else 5])
    out = _empty(a, shape, multiplier.works_wide)
    with _device_of(a, threads) as device:
        run = math.gcd(*lengths) or k
        device.multiply(multiplier, stacks[0], stacks[1], _address(out), (*shape, k), run, seed)
    return out
