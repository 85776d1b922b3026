"""Symbolic arrays, which record what a NumPy function does with the weights.

The function is called once, on the real data and a `Traced` w. Whatever it computes from the data
alone, NumPy computes there and then, so any function will do for that. Only what depends on w is
recorded, as operations of the C++ graph.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NoReturn

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from ._arrays import Array, is_sparse
from ._core import InputError

Shape = tuple[int, ...]
#: For each axis of a result that can be cut into batches: the same axis in each operand, or None
#: for an operand that every batch needs whole.
Sources = Mapping[int, Sequence[int | None]]

#: By name, what stands for a ufunc or another function of NumPy. _traced_functions fills it.
FUNCTIONS: dict[str, Callable[..., Any]] = {}
_serials = itertools.count()


def refuse(operation: str, remedy: str = "") -> NoReturn:
    raise InputError(f"halp.minimize cannot trace {operation}{remedy and '. '}{remedy}")


def _call(name: str, shown: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    if name not in FUNCTIONS:
        refuse(f"{shown} of a value that depends on the weights")
    try:
        return FUNCTIONS[name](*args, **kwargs)
    except TypeError as error:
        refuse(f"{shown} with these arguments: {error}")


def _method(name: str) -> Callable[..., Any]:
    return lambda *args, **kwargs: _call(name, f"the method {name}", args, kwargs)


class Traced(NDArrayOperatorsMixin):
    """An operation's result. A leaf is a "view" of w, by the indices in `value`, or an "array"."""

    def __init__(
        self,
        op: str,
        shape: Shape,
        operands: Sequence[Traced] = (),
        sources: Sources | None = None,
        numbers: Sequence[float] = (),
        value: Any = None,
    ) -> None:
        self.op, self.shape, self.operands = op, tuple(shape), tuple(operands)
        self.sources, self.numbers, self.value = sources or {}, tuple(numbers), value
        self.serial = next(_serials)
        self.affine = True  #: Whether no nonlinear function has acted since the last product.
        self.truth = False  #: Whether NumPy would hold it as booleans.

    dtype = np.dtype(np.float64)
    __pandas_priority__ = 5000  # So that `series * z` is left to this class.

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def T(self) -> Any:
        return FUNCTIONS["transpose"](self)

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("len() of unsized object")
        return self.shape[0]

    def __iter__(self) -> Iterator[Any]:
        return (self[i] for i in range(len(self)))

    def __repr__(self) -> str:
        return f"<traced {self.op} of shape {self.shape}>"

    def __getitem__(self, key: Any) -> Any:
        return FUNCTIONS["getitem"](self, key)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **kwargs: Any) -> Any:
        for out in kwargs.pop("out", ()):  # As in `z += b`, which rebinds z to the result.
            if isinstance(out, np.ndarray) and not out.flags.writeable:
                refuse(f"{ufunc.__name__} in place on the data", "Write r = y - z, not y -= z")
        name = ufunc.__name__ if method == "__call__" else f"{ufunc.__name__}.{method}"
        return _call(name, name, args, kwargs)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        name = function.__name__
        return _call(name, f"{function.__module__}.{name}", args, kwargs)

    sum, mean, max, min = _method("sum"), _method("mean"), _method("max"), _method("min")
    dot, clip, squeeze = _method("dot"), _method("clip"), _method("squeeze")
    ravel, flatten, copy = _method("ravel"), _method("ravel"), _method("copy")
    astype, swapaxes, take = _method("astype"), _method("swapaxes"), _method("take")

    def reshape(self, *shape: Any, **kwargs: Any) -> Any:
        return _method("reshape")(self, shape[0] if len(shape) == 1 else shape, **kwargs)

    def transpose(self, *axes: Any) -> Any:
        return _method("transpose")(self, axes[0] if len(axes) == 1 else axes or None)

    def __getattr__(self, name: str) -> NoReturn:
        if not name.startswith("_") and callable(getattr(np.ndarray, name, None)):
            refuse(f"the method {name} of a value that depends on the weights")
        raise AttributeError(name)

    def __bool__(self) -> NoReturn:
        refuse(
            f"a branch on the result of {self.op}, which depends on the weights: bool(), if, "
            "while, and, or, or Python's own max or min",
            "Use np.where, np.maximum or np.minimum",
        )

    def __float__(self) -> NoReturn:
        refuse(
            "float() or int() of a value that depends on the weights",
            "Use NumPy's functions, not those of the module math",
        )

    __int__ = __index__ = __float__

    def __array__(self, *args: Any, **kwargs: Any) -> NoReturn:
        refuse(
            "np.asarray or np.array of a value that depends on the weights, as most of SciPy calls",
            "Use NumPy's own functions: np.stack for a list, np.logaddexp.reduce for logsumexp. "
            "A sparse matrix must come from `data`, in the form that multiplies the weights",
        )

    def __setitem__(self, key: Any, value: Any) -> NoReturn:
        refuse("an assignment to elements", "Use np.where or np.concatenate")


def view(indices: Any) -> Traced:
    indices = np.asarray(indices)
    return Traced("view", indices.shape, value=indices)


def lift(x: Any) -> Traced:
    """x, or the leaf for a number, an array or a sparse matrix."""
    if isinstance(x, Traced):
        return x
    if is_sparse(x):
        refuse("a sparse matrix in anything but a product X @ w")
    array: Array = np.asarray(x)
    if array.dtype.kind not in "biuf":
        refuse(f"an array of {array.dtype}", "What meets the weights must be real numbers")
    # The function may yet change an array of its own.
    leaf = Traced("array", array.shape, value=array.copy() if array.flags.writeable else array)
    leaf.truth = array.dtype == bool
    return leaf


def wide(x: Any) -> Any:
    """x, with data in float64, as NumPy has them once they meet the weights."""
    return x if isinstance(x, Traced) else lift(x).value.astype(np.float64)


def number(x: Traced) -> float | None:
    """The value of a leaf that is one number."""
    return float(x.value) if x.op == "array" and not x.shape else None


def axis_of(x: Traced, axis: int) -> int:
    """An axis, counted from the first."""
    if not -x.ndim <= axis < x.ndim:
        raise InputError(f"an array of shape {x.shape} has no axis {axis}")
    return int(axis) % x.ndim


def derived(op: str, shape: Shape, x: Traced, axes: Mapping[int, int], *numbers: float) -> Traced:
    """A move or a reduction of x, in which each of `axes` is that axis of x."""
    result = Traced(op, shape, [x], {new: [old] for new, old in axes.items()}, numbers)
    result.affine = x.affine
    result.truth = x.truth and op != "sum"
    return result


def elementwise(op: str, *operands: Any, numbers: Sequence[float] = ()) -> Traced:
    leaves = [lift(x) for x in operands]
    shape = np.broadcast_shapes(*(x.shape for x in leaves))

    def own_axis(x: Traced, axis: int) -> int | None:
        axis -= len(shape) - x.ndim
        return axis if axis >= 0 and x.shape[axis] != 1 else None

    sources = {axis: [own_axis(x, axis) for x in leaves] for axis in range(len(shape))}
    result = Traced(op, shape, leaves, sources, numbers)
    result.affine = False
    if op in ("multiply", "maximum", "minimum", "where", "absolute"):  # Booleans stay so.
        result.truth = all(x.truth for x in leaves[op == "where" :])
    return result


def reshape(x: Traced, shape: Any) -> Traced:
    shape = np.broadcast_to(0, x.shape).reshape(shape).shape
    if x.op == "view":
        return view(x.value.reshape(shape))
    if shape == x.shape:
        return x
    places = {(math.prod(x.shape[:axis]), size): axis for axis, size in enumerate(x.shape)}
    keys = [(math.prod(shape[:axis]), size) for axis, size in enumerate(shape)]
    return derived("reshape", shape, x, {i: places[k] for i, k in enumerate(keys) if k in places})


def transpose(x: Traced, axes: Sequence[int] | None = None) -> Traced:
    order = [axis_of(x, a) for a in axes or range(x.ndim)[::-1]]
    if x.op == "view":
        return view(x.value.transpose(order))
    shape = np.broadcast_to(0, x.shape).transpose(order).shape
    if order == sorted(order):
        return x
    return derived("transpose", shape, x, dict(enumerate(order)), *order)


def along(op: str, x: Traced, axis: int, size: int, *numbers: float) -> Traced:
    """An operation that mixes the entries along one axis, and leaves it this size."""
    shape = (*x.shape[:axis], size, *x.shape[axis + 1 :])
    return derived(op, shape, x, {a: a for a in range(x.ndim) if a != axis}, *numbers)


def matmul(a: Any, b: Any) -> Traced:
    if np.ndim(b) > 2:
        refuse("matmul of a stack of matrices on the right")
    if is_sparse(b) or (not isinstance(b, Traced) and a.op == "view" and a.ndim <= 2):
        return transpose(matmul(b.T if is_sparse(b) else np.transpose(b), transpose(a)))
    left = Traced("sparse", a.shape, value=a) if is_sparse(a) else lift(a)
    right = lift(b)
    if left.truth and right.truth:
        refuse("matmul of two arrays of booleans", "Use astype(float)")
    if not left.shape or not right.shape or left.shape[-1] != right.shape[0]:
        raise InputError(f"matmul cannot multiply the shapes {left.shape} and {right.shape}")
    if right.ndim == 1:
        return reshape(matmul(a, reshape(right, (-1, 1))), left.shape[:-1])
    if left.ndim == 1:
        return reshape(matmul(np.reshape(a, (1, -1)), right), right.shape[1:])
    last = left.ndim - 1
    sources = {axis: [axis, None] for axis in range(last)} | {last: [None, 1]}
    return Traced("matmul", (*left.shape[:-1], right.shape[1]), [left, right], sources)
