"""Between the caller's arrays and the floats or doubles that the C++ code takes.

No function here changes a value. One that would have to raises InputError instead.
"""

import numbers
import sys
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from ._core import InputError

Array = NDArray[Any]


def is_tensor(x: object) -> bool:
    """Whether x is a PyTorch tensor, found without importing PyTorch."""
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(x, torch.Tensor)


def to_carrier(x: object, name: str) -> Array:
    """The values of x as float32 or float64, with any strides. It may share x's memory."""
    array = _from_tensor(x, name) if is_tensor(x) else _from_array_like(x, name)
    if array.dtype in (np.float32, np.float64):
        return array
    if array.dtype.kind in "fV" and np.can_cast(array.dtype, np.float32):  # V: ml_dtypes.
        return array.astype(np.float32)
    if array.dtype.kind not in "biuf":
        raise InputError(f"{name} must hold real numbers, but its dtype is {array.dtype}")
    with np.errstate(all="ignore"):
        wide = array.astype(np.float64)
    if array.dtype.kind == "f":
        exact = np.array_equal(wide, array, equal_nan=True)
    else:  # NumPy would compare these as doubles. Python compares them exactly.
        large = np.abs(wide) >= 2.0**53
        exact = wide[large].tolist() == array[large].tolist()
    if not exact:
        raise _rounded_twice(name, array.dtype)
    return wide


def _rounded_twice(name: str, kind: object) -> InputError:
    return InputError(
        f"{name} has {kind} values that no float64 holds, so they would be rounded twice. If that "
        "will do, convert them to float64 first"
    )


def _from_array_like(x: object, name: str) -> Array:
    if isinstance(x, np.ndarray) and hasattr(x, "mask"):
        raise InputError(f"{name} is a masked array, whose mask would be lost: pass its filled()")
    try:
        array = np.asarray(x)
    except ValueError as error:
        raise InputError(f"{name} is not an array: {error}") from None
    if array.dtype == object:  # Such as a data frame with columns of floats and of booleans.
        return _from_objects(array, name)
    if array.dtype == np.float64 and not hasattr(x, "dtype"):
        large = np.abs(array) >= 2.0**53  # Among floats, NumPy has made integers floats too.
        if large.any():
            mixed = x.astype(object) if hasattr(x, "astype") else x
            _from_objects(np.asarray(mixed, dtype=object)[large], name)
    return array


def _from_objects(objects: Array, name: str) -> Array:
    values = []
    for item in objects.flat:
        number = item.item() if isinstance(item, np.generic) else item
        if not isinstance(number, numbers.Real):
            raise InputError(f"{name} must hold real numbers, but it holds {item!r}")
        try:
            values.append(float(number))
        except OverflowError:
            values.append(np.inf)
        if values[-1] != number and not np.isnan(values[-1]):  # Python compares exactly.
            raise _rounded_twice(name, type(item).__name__)
    return np.array(values).reshape(objects.shape)


def _from_tensor(x: Any, name: str) -> Array:
    torch = sys.modules["torch"]
    if x.device.type != "cpu":
        raise InputError(f"{name} is on the device '{x.device}': pass its cpu()")
    if x.layout != torch.strided or x.is_quantized:
        raise InputError(f"{name} is a sparse or quantized tensor: pass a plain, dense one")
    x = x.detach().resolve_conj().resolve_neg()
    narrow = x.is_floating_point() and x.element_size() < 4  # NumPy lacks most of these types.
    return np.asarray((x.float() if narrow else x).numpy())


def dense(array: Array, dtype: DTypeLike | None = None) -> Array:
    """The array, or a copy of it, aligned and in C order."""
    result = np.asarray(array, dtype, order="C")  # np.require takes ten times as long.
    return result if result.flags.aligned else result.copy()


def like(x: Any, values: Array, what: str) -> Any:
    """The values in the container and the dtype of x, or for integers in float64."""
    if is_tensor(x):
        result = wide = sys.modules["torch"].from_numpy(values)
        if x.is_floating_point() and x.dtype != wide.dtype:
            result = wide.to(x.dtype)
            _require_equal(result.to(wide.dtype).numpy(), values, x.dtype, what)
        return result

    dtype = np.dtype(x.dtype) if isinstance(x, np.ndarray | np.generic) else values.dtype
    result = values
    if dtype.kind in "fV" and dtype != values.dtype:
        with np.errstate(all="ignore"):
            result = values.astype(dtype)
        _require_equal(result.astype(values.dtype), values, dtype, what)
    return result if isinstance(x, np.ndarray) or result.ndim > 0 else result[()]


def _require_equal(kept: Array, values: Array, dtype: object, what: str) -> None:
    changed = (kept != values) & ~(np.isnan(kept) & np.isnan(values))
    if changed.any():
        raise InputError(
            f"{what} gives {float(values[changed][0])!r}, which {dtype} cannot hold. "
            f"Convert the input to {values.dtype} first"
        )
