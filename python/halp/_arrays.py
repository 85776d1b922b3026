"""Between the caller's arrays and the floats or doubles that the C++ code takes.

No function here changes a value. One that would have to raises InputError instead.
"""

import functools
import numbers
import sys
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

import numpy as np
from numpy.typing import DTypeLike, NDArray

from ._core import InputError, call_in_default_environment

Array = NDArray[Any]
_P = ParamSpec("_P")
_R = TypeVar("_R")
_WIDEN = "Convert the input to {} first"


def default_float_environment(function: Callable[_P, _R]) -> Callable[_P, _R]:
    """Runs a function under round-to-nearest with subnormals, whatever the caller has set.

    After `torch.set_flush_denormal(True)`, even a cast from float32 to float64 loses them.
    """

    @functools.wraps(function)
    def guarded(*args: _P.args, **kwargs: _P.kwargs) -> _R:
        return call_in_default_environment(function, args, kwargs)

    return guarded


def is_tensor(x: object) -> bool:
    """Whether x is a PyTorch tensor, found without importing PyTorch."""
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(x, torch.Tensor)


def is_on_gpu(x: Any) -> bool:
    """Whether x is a CUDA tensor."""
    return is_tensor(x) and bool(x.is_cuda)


def is_sparse(x: object) -> bool:
    """Whether x is a SciPy sparse matrix or array, found without importing SciPy."""
    sparse = sys.modules.get("scipy.sparse")
    return sparse is not None and bool(sparse.issparse(x))


def keeps_dtype(x: object) -> bool:
    """Whether `like` gives its result the dtype of x, if that is a floating-point one."""
    return is_tensor(x) or isinstance(x, np.ndarray | np.generic)


@default_float_environment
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
    if is_sparse(x):
        raise InputError(f"{name} is a sparse matrix: pass its toarray()")
    try:
        array = np.asarray(x)
    except ValueError as error:
        raise InputError(f"{name} is not an array: {error}") from None
    if array.dtype == object:  # Such as a data frame with columns of floats and of booleans.
        return _from_objects(array, name)
    if array.dtype == np.float64 and not (hasattr(x, "dtype") or hasattr(x, "__array_function__")):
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
    return np.asarray((x.float() if _numpy_lacks(x) else x).numpy())


def _numpy_lacks(x: Any) -> bool:
    """Whether a tensor is of bfloat16 or an 8-bit float, which PyTorch must convert.

    NumPy makes all other casts, since PyTorch's threads have floating-point states of their own.
    """
    narrow = x.is_floating_point() and x.element_size() < 4
    return bool(narrow and x.dtype != sys.modules["torch"].float16)


@default_float_environment
def dense(array: Array, dtype: DTypeLike | None = None) -> Array:
    """The array, or a copy of it, aligned and in C order."""
    result = np.asarray(array, dtype, order="C")  # np.require takes ten times as long.
    return result if result.flags.aligned else result.copy()


def sparse_rows(x: Any, name: str) -> tuple[Array, Array, Array]:
    """A SciPy matrix's nonzeros, where each row's begin, and their columns, all as float64."""
    if x.ndim != 2:
        raise InputError(f"{name} is a sparse array of the shape {x.shape}, but must be a matrix")
    rows = x.tocsr()
    if not rows.has_canonical_format:
        rows = rows.copy()  # The caller's matrix stays as it is.
        rows.sum_duplicates()
    nonzeros = dense(to_carrier(rows.data, name), np.float64)
    return nonzeros, rows.indptr.astype(np.float64), rows.indices.astype(np.float64)


@default_float_environment
def like(x: Any, values: Array, what: str, remedy: str = _WIDEN) -> Any:
    """The values in the container and the dtype of x, or for integers in float64."""
    if not is_tensor(x):
        dtype = np.dtype(x.dtype) if isinstance(x, np.ndarray | np.generic) else values.dtype
        result = _cast(values, dtype, what, remedy)
        return result if isinstance(x, np.ndarray) or result.ndim > 0 else result[()]

    from_numpy = sys.modules["torch"].from_numpy
    if not _numpy_lacks(x):
        return from_numpy(_cast(values, x.new_empty(0).numpy().dtype, what, remedy))
    with np.errstate(all="ignore"):
        tensor = from_numpy(values.astype(np.float32, copy=False)).to(x.dtype)
    _require_equal(tensor.float().numpy(), values, x.dtype, what, remedy)
    return tensor


def _cast(values: Array, dtype: np.dtype[Any], what: str, remedy: str) -> Array:
    if dtype.kind not in "fV" or dtype == values.dtype:
        return values
    with np.errstate(all="ignore"):
        result = values.astype(dtype)
    _require_equal(result.astype(values.dtype), values, dtype, what, remedy)
    return result


def _require_equal(kept: Array, values: Array, dtype: object, what: str, remedy: str) -> None:
    changed = (kept != values) & ~(np.isnan(kept) & np.isnan(values))
    if changed.any():
        raise InputError(
            f"{what} gives {float(values[changed][0])!r}, which {dtype} cannot hold. "
            + remedy.format(values.dtype)
        )
