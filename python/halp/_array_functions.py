"""The NumPy functions that take a halp.Array, apart from ufuncs.

Each entry of FUNCTIONS takes the Array on which NumPy dispatched, and then the call's arguments.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from . import _array_sums
from . import _array_ufuncs as ufuncs
from ._array import FUNCTIONS, POSITIONAL, Array, exact_values, not_emulated, operands, stored, wrap
from ._array_sums import Axes
from ._core import CONVERT, DIVIDE, SQRT, InputError

_Function = Callable[..., Any]


def _named(names: str) -> list[_Function]:
    return [getattr(np, name) for name in names.split()]


def _implements(*functions: _Function) -> Callable[[_Function], _Function]:
    def register(rule: _Function) -> _Function:
        for function in functions:
            FUNCTIONS[function] = lambda _, *args, **kwargs: rule(*args, **kwargs)
        return rule

    return register


# Functions that move or select elements, and so round nothing.


def _move(function: _Function, _: Array, a: Any, *args: Any, **kwargs: Any) -> Any:
    if not isinstance(a, Array) or any(isinstance(x, Array) for x in (*args, *kwargs.values())):
        raise not_emulated(f"numpy.{function.__name__} with an Array after the first argument")
    result = function(stored(a._context, a._values), *args, **kwargs)
    if isinstance(result, list):
        return [wrap(a._context, part) for part in result]
    return wrap(a._context, result)


def _join(function: _Function, _: Array, arrays: Any, *args: Any, **kwargs: Any) -> Array:
    context, values = operands(*arrays)
    return wrap(context, function([stored(context, x) for x in values], *args, **kwargs))


def _ask(function: _Function, _: Array, *args: Any, **kwargs: Any) -> Any:
    def plain(x: Any) -> Any:
        return np.asarray(x) if isinstance(x, Array) else x

    return function(*map(plain, args), **{name: plain(x) for name, x in kwargs.items()})


def _make(function: _Function, like: Array, *args: Any, **kwargs: Any) -> Array:
    """Makes numbers that may not be in the format, such as the zeros of `tril` in e8m0."""
    made = _ask(function, like, *args, **kwargs)
    context = operands(like, *(x for x in (*args, *kwargs.values()) if isinstance(x, Array)))[0]
    return wrap(context, context.convert(made))


_KINDS: dict[_Function, str] = {
    _move: "reshape ravel transpose swapaxes moveaxis squeeze expand_dims broadcast_to copy real "
    "atleast_1d atleast_2d diagonal flip fliplr flipud roll take take_along_axis repeat tile "
    "delete split array_split hsplit vsplit",
    _join: "concatenate stack hstack vstack column_stack",
    _ask: "argmax argmin argsort argwhere nonzero flatnonzero count_nonzero any all searchsorted "
    "array_equal isclose allclose iscomplexobj isrealobj isposinf isneginf",
    _make: "diag tril triu zeros_like ones_like full_like zeros ones full eye identity arange",
}
for _rule, _names in _KINDS.items():
    FUNCTIONS.update({f: functools.partial(_rule, f) for f in _named(_names)})

for _count, _names in {
    1: "zeros_like ones_like empty_like zeros ones empty identity atleast_1d atleast_2d",
    2: "full_like full concatenate stack sum prod cumsum cumprod mean max min amax amin",
    3: "take eye arange",
}.items():
    POSITIONAL.update(dict.fromkeys(_named(_names), _count))

FUNCTIONS[np.empty_like], FUNCTIONS[np.empty] = FUNCTIONS[np.zeros_like], FUNCTIONS[np.zeros]
FUNCTIONS[np.shape] = lambda _, a: a.shape
FUNCTIONS[np.ndim] = lambda _, a: a.ndim
FUNCTIONS[np.size] = lambda _, a, axis=None: np.size(a._values, axis)


def _converted(like: Array, x: Any) -> Array:
    context, (_, values) = operands(like, x)
    return wrap(context, values)


FUNCTIONS[np.asarray] = _converted
FUNCTIONS[np.array] = lambda like, x: _converted(like, x).copy()


@_implements(np.where)
def _where(condition: Any, *choices: Any) -> Any:
    mask = exact_values(condition) != 0
    if not any(isinstance(x, Array) for x in choices):
        return np.where(mask, *choices)
    context, values = operands(*choices)
    return wrap(context, np.where(mask, *(stored(context, x) for x in values)))


@_implements(np.sort)
def _sort(a: Array, axis: int | None = -1, kind: Any = None, *, stable: Any = None) -> Array:
    """Always stable, since NumPy's vectorised sort can turn -0 into 0."""
    return wrap(a._context, np.sort(stored(a._context, a._values), axis, kind="stable"))


@_implements(np.append)
def _append(arr: Any, values: Any, axis: int | None = None) -> Any:
    return np.concatenate([arr, values], axis)


@_implements(np.clip)
def _clip(a: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Any:
    for ufunc, limits in ((np.maximum, (a_min, min)), (np.minimum, (a_max, max))):
        for limit in limits:
            a = a if limit is None else ufunc(a, limit)
    return np.copy(a)


@_implements(np.copyto)
def _copyto(dst: Any, src: Any) -> None:
    dst[...] = src


@_implements(np.fill_diagonal)
def _fill_diagonal(a: Array, val: Any) -> None:
    context, values = operands(a, val)
    np.fill_diagonal(stored(context, values[0]), values[1])


# Sums and products.


def _reduction(
    ufunc: np.ufunc, _: Array, a: Any, axis: Axes = None, *, keepdims: bool = False
) -> Any:
    return ufunc.reduce(a, axis, keepdims=keepdims)


def _running(ufunc: np.ufunc, _: Array, a: Any, axis: int | None = None) -> Any:
    return ufunc.accumulate(np.ravel(a)) if axis is None else ufunc.accumulate(a, axis)


FUNCTIONS[np.sum] = functools.partial(_reduction, np.add)
FUNCTIONS[np.prod] = functools.partial(_reduction, np.multiply)
FUNCTIONS[np.max] = FUNCTIONS[np.amax] = functools.partial(_reduction, np.maximum)
FUNCTIONS[np.min] = FUNCTIONS[np.amin] = functools.partial(_reduction, np.minimum)
FUNCTIONS[np.cumsum] = functools.partial(_running, np.add)
FUNCTIONS[np.cumprod] = functools.partial(_running, np.multiply)


@_implements(np.mean)
def _mean(a: Any, axis: Axes = None, *, keepdims: bool = False) -> Array:
    """The accumulator's sum over the exact count, rounded once."""
    context, (values,) = operands(a)
    terms = _array_sums.lines(values, axis, keepdims)
    sums = _array_sums.total(context, terms)
    return wrap(context, context.compute_wide(DIVIDE, sums, float(terms.shape[-1])))


@_implements(np.trace)
def _trace(a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Any:
    return np.diagonal(a, offset, axis1, axis2).sum(-1)


@_implements(np.diff)
def _diff(a: Any, n: int = 1, axis: int = -1) -> Any:
    if n < 0:
        raise InputError(f"n is {n}, but must not be negative")
    a = np.moveaxis(a, axis, 0)
    for _ in range(n):
        a = a[1:] - a[:-1]
    return np.moveaxis(a, 0, axis)


def _vectors(*inputs: Any) -> list[Array]:
    context, values = operands(*inputs)
    return [wrap(context, stored(context, x).ravel()) for x in values]


@_implements(np.outer)
def _outer(a: Any, b: Any) -> Any:
    x, y = _vectors(a, b)
    return x[:, np.newaxis] * y


@_implements(np.vdot)
def _vdot(a: Any, b: Any) -> Any:
    x, y = _vectors(a, b)
    return x @ y


@_implements(np.inner)
def _inner(a: Any, b: Any) -> Any:
    if np.ndim(a) == 0 or np.ndim(b) == 0:
        return np.multiply(a, b)
    context, values = operands(a, b)
    x, y = (stored(context, v) for v in values)
    rows, columns = (_array_sums.lines(v, tuple(range(v.ndim - 1))) for v in (x, y))
    sums = _array_sums.matmul(context, rows.T, columns).reshape(x.shape[:-1] + y.shape[:-1])
    return wrap(context, context.compute_wide(CONVERT, sums))


@_implements(np.dot)
def _dot(a: Any, b: Any) -> Any:
    if np.ndim(a) > 0 and 0 < np.ndim(b) <= 2:
        context, values = operands(a, b)
        return wrap(context, ufuncs.matmul(context, *values))
    return _inner(a, np.swapaxes(b, -1, -2) if np.ndim(a) > 0 and np.ndim(b) > 2 else b)


@_implements(np.linalg.norm)
def _norm(x: Array, ord: Any = None, axis: Axes = None, keepdims: bool = False) -> Any:
    """Unscaled, as NumPy's is: the squares can overflow though the norm would not."""
    axes = tuple(range(x.ndim)) if axis is None else axis if isinstance(axis, tuple) else (axis,)
    if ord is None or (ord, len(axes)) in ((2, 1), ("fro", 2)):
        terms = _array_sums.lines(x._values, axes, keepdims)
        sums = _array_sums.total(x._context, terms, squared=True)
        return wrap(x._context, x._context.compute_wide(SQRT, sums))
    if ord not in (1, np.inf) or len(axes) not in (1, 2):
        raise not_emulated(f"numpy.linalg.norm with ord={ord!r} over {len(axes)} axes")
    sizes = abs(x)
    if len(axes) == 2 or ord == 1:
        sizes = sizes.sum(axes[0] if ord == 1 else axes[1], keepdims=True)
    return sizes.max(axes, keepdims=keepdims)
