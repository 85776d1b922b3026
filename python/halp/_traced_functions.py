"""NumPy's functions on traced arrays, in terms of the graph's operations."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ._core import InputError
from ._tracer import (
    FUNCTIONS,
    Traced,
    along,
    axis_of,
    elementwise,
    lift,
    matmul,
    number,
    refuse,
    reshape,
    transpose,
    view,
    wide,
)

Axes = int | Sequence[int] | None

# Arithmetic. A few common formulas are recognised, and recorded in forms that neither overflow nor
# cancel: in 8 bits they would, long before they do in NumPy.


def _beside_one(x: Traced, op: str) -> Traced | None:
    """u, if x is 1 + op(u)."""
    if x.op == "add":
        for one, other in (x.operands, x.operands[::-1]):
            if number(one) == 1 and other.op == op:
                return other.operands[0]
    return None


def _add_or_subtract(op: str, a: Any, b: Any) -> Traced:
    a, b = lift(a), lift(b)
    if a.truth and b.truth:
        refuse(f"{op} of two arrays of booleans", "Use & and |, or astype(float)")
    if op == "subtract" and number(a) == 1 and b.op == "expit":
        return elementwise("expit", -b.operands[0])
    result = elementwise(op, a, b)
    if a.affine and b.affine:
        # A residual is a value of its own, or its centre would be a difference of rounded copies.
        result = elementwise("stored", result)
        result.affine = True
    return result


def _scale(op: str, *operands: Any) -> Traced:
    """A product, a quotient or a negation, which is affine if only one affine operand moves."""
    result = elementwise(op, *operands)
    moving = [x for x in result.operands if x.op != "array"]
    is_divisor = op == "divide" and result.operands[1].op != "array"
    result.affine = len(moving) == 1 and moving[0].affine and not is_divisor
    return result


def _summed_exponents(x: Traced) -> tuple[Traced, int] | None:
    """u and the axis, if x is the sum of exp(u) along one axis."""
    total = x.operands[0] if x.op == "reshape" else x
    if total.op == "sum" and len(total.numbers) == 1 and total.operands[0].op == "exp":
        return total.operands[0].operands[0], int(total.numbers[0])
    return None


def _by_rows(op: str, x: Traced, axis: int, size: int) -> Traced:
    result = along(op, _swapaxes(x, axis, -1), x.ndim - 1, size)
    result.affine = False
    return _swapaxes(result, axis, -1)


def _divide(a: Any, b: Any) -> Traced:
    a, b = lift(a), lift(b)
    if (u := _beside_one(b, "exp")) is not None:
        if a.op == "exp" and a.operands[0] is u:
            return elementwise("expit", u)
        return elementwise("expit", -u) if number(a) == 1 else a * elementwise("expit", -u)
    if (found := _summed_exponents(b)) and a.op == "exp" and a.operands[0] is found[0]:
        z, axis = found
        if b.shape == (*z.shape[:axis], 1, *z.shape[axis + 1 :]):
            return _by_rows("softmax", z, axis, z.shape[axis])
    return _scale("divide", a, b)


def _log(x: Traced) -> Any:
    if (u := _beside_one(x, "exp")) is not None:
        return elementwise("softplus", u)
    if x.op == "expit":
        return -elementwise("softplus", -x.operands[0])
    if x.op == "softmax":
        return x.operands[0] - _by_rows("logsumexp", x.operands[0], x.ndim - 1, 1)
    if found := _summed_exponents(x):
        return reshape(_by_rows("logsumexp", *found, 1), x.shape)
    return elementwise("log", x)


def _log1p(x: Traced) -> Traced:
    return elementwise("softplus", x.operands[0]) if x.op == "exp" else elementwise("log1p", x)


def _logaddexp(a: Any, b: Any) -> Any:
    a, b = lift(a), lift(b)
    if number(b) is not None:
        a, b = b, a
    if number(a) == 0:
        return elementwise("softplus", b)
    # a + softplus(b - a) would lose b where a is far below it.
    shape = np.broadcast_shapes(a.shape, b.shape)
    both = [x if x.shape == shape else _broadcast_to(x, shape) for x in (a, b)]
    return _logsumexp(_stack(both, -1), -1)


def _power(base: Any, exponent: Any) -> Any:
    if not isinstance(exponent, Traced) and np.ndim(exponent) == 0:
        if exponent == 2 and base.op == "power" and base.numbers == (0.5,):
            return base.operands[0]  # The square of a norm, whose slope at 0 is then finite.
        return elementwise("power", base, numbers=[float(exponent)])
    if isinstance(base, Traced) or np.any(np.less_equal(base, 0)):
        refuse("power, unless the exponent is one number or the base is positive data")
    return np.exp(exponent * np.log(wide(base)))


def _truth(x: Traced) -> Traced:
    x.truth = True
    return x


def _compare(op: str, a: Any, b: Any) -> Traced:
    return _truth(elementwise(op, a, b))


def _logical(combine: str, *operands: Any) -> Traced:
    if not all(lift(x).truth for x in operands):
        refuse("&, | or ~ on anything but the results of comparisons")
    return _truth(elementwise(combine, *operands))


def _not(x: Any) -> Traced:
    return _logical("less", x, True)


def _where(condition: Any, a: Any, b: Any) -> Traced:
    return elementwise("where", condition, a, b)


def _clip(x: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Any:
    for op, bound in (("maximum", a_min), ("maximum", min), ("minimum", a_max), ("minimum", max)):
        if bound is not None and not np.all(lift(bound).op == "array" and np.isinf(bound)):
            x = elementwise(op, x, bound)
    return x


def _hypot(a: Any, b: Any) -> Any:
    return (wide(a) ** 2 + wide(b) ** 2) ** 0.5


def _huber(delta: Any, r: Any) -> Traced:
    delta, r = wide(delta), wide(r)
    return _where(abs(r) <= delta, r * r / 2, delta * (abs(r) - delta / 2))


def _astype(x: Traced, dtype: Any, copy: bool = True) -> Any:
    if np.dtype(dtype) != np.float64:
        refuse(f"astype({np.dtype(dtype)})")
    return x * 1.0 if x.truth else x


# Reductions.


def _reduce(
    step: Callable[[Traced, int], Traced], x: Traced, axis: Axes = None, keepdims: bool = False
) -> Traced:
    axes = range(x.ndim) if axis is None else [axis_of(x, each) for each in np.ravel(axis)]
    shape = [size for each, size in enumerate(x.shape) if each not in axes]
    x = functools.reduce(step, axes, x)
    return x if keepdims else reshape(x, shape)


_sum = functools.partial(_reduce, lambda x, axis: along("sum", x, axis, 1, axis))
_max = functools.partial(_reduce, lambda x, axis: along("max", x, axis, 1, axis))
_logsumexp = functools.partial(_reduce, lambda x, axis: _by_rows("logsumexp", x, axis, 1))


def _min(x: Traced, axis: Axes = None, keepdims: bool = False) -> Any:
    return -_max(-x, axis, keepdims)


def _mean(x: Traced, axis: Axes = None, keepdims: bool = False) -> Any:
    total = _sum(x, axis, keepdims)
    return total / (x.size // total.size)


def _norm(x: Traced, ord: Any = None, axis: Axes = None, keepdims: bool = False) -> Any:
    is_vector = x.ndim == 1 or np.isscalar(axis)
    if ord == 1 and is_vector:
        return _sum(abs(x), axis, keepdims)
    if ord not in (None, 2 if is_vector else "fro"):
        refuse(f"numpy.linalg.norm with ord={ord!r}")
    return _sum(x * x, axis, keepdims) ** 0.5


def _dot(a: Any, b: Any) -> Any:
    return a * b if np.ndim(a) == 0 or np.ndim(b) == 0 else matmul(a, b)


# Movement.


def _swapaxes(x: Traced, axis1: int, axis2: int) -> Traced:
    order = list(range(x.ndim))
    order[axis1], order[axis2] = order[axis2], order[axis1]
    return transpose(x, order)


def _reshaped_as(function: Callable[..., Any]) -> Callable[..., Traced]:
    """A function of NumPy that changes only the shape."""
    return lambda x, *args, **kwargs: reshape(
        x, function(np.broadcast_to(0, x.shape), *args, **kwargs).shape
    )


def _broadcast_to(x: Traced, shape: Any) -> Any:
    return x * np.broadcast_to(np.broadcast_to(1.0, x.shape), shape)


def _reshape(x: Traced, shape: Any, order: str = "C") -> Traced:
    if order == "F":
        return transpose(reshape(transpose(x), np.atleast_1d(shape)[::-1]))
    return reshape(x, shape)


def _take(x: Traced, indices: Any, axis: int | None = None) -> Traced:
    if isinstance(indices, Traced):
        refuse("an index that depends on the weights", "Use np.where")
    if x.op == "view":
        return view(np.take(x.value, indices, axis))
    if axis is None:
        x, axis = reshape(x, -1), 0
    axis = axis_of(x, axis)
    places = np.take(np.arange(x.shape[axis]), indices)
    shape = (*x.shape[:axis], *places.shape, *x.shape[axis + 1 :])
    if not np.array_equal(places.ravel(), np.arange(x.shape[axis])):
        x = along("take", x, axis, places.size, axis, *places.ravel().tolist())
    return reshape(x, shape)


def _take_along_axis(x: Traced, indices: Any, axis: int = -1) -> Any:
    if isinstance(indices, Traced) or np.shape(indices)[axis] != 1:
        refuse("numpy.take_along_axis, unless it takes one entry of each row by the data")
    places = np.arange(x.shape[axis])
    line = places.reshape([-1 if a == axis % x.ndim else 1 for a in range(x.ndim)])
    return _sum(_where(line == places[indices], x, 0), axis, keepdims=True)


def _getitem(x: Traced, key: Any) -> Any:
    parts = key if isinstance(key, tuple) else (key,)
    if any(isinstance(part, Traced) for part in parts):
        refuse("an index that depends on the weights", "Use np.where")
    if x.op == "view":
        return view(x.value[key])
    shape = np.broadcast_to(0, x.shape)[key].shape
    arrays = [np.asarray(part) for part in parts if np.ndim(part) > 0]
    pair = x.ndim == len(arrays) == 2 and all(a.dtype != bool and a.ndim == 1 for a in arrays)
    if pair and len(arrays[1]) == len(x) and np.array_equal(arrays[0], np.arange(len(x))):
        return reshape(_take_along_axis(x, arrays[1][:, np.newaxis]), shape)  # z[np.arange(n), y]
    mixed = arrays and any(isinstance(part, int | np.integer) for part in parts)
    if len(arrays) > 1 or mixed or any(a.ndim > 1 and a.dtype == bool for a in arrays):
        return _take(x, np.arange(x.size).reshape(x.shape)[key])
    parts = tuple(part for part in parts if part is not None)
    dots = next((i for i, part in enumerate(parts) if part is Ellipsis), len(parts))
    after = zip(range(x.ndim)[::-1], parts[:dots:-1], strict=False)
    for axis, part in [*enumerate(parts[:dots]), *after]:
        x = _take(x, np.ravel(np.arange(x.shape[axis])[part, ...]), axis)
    return reshape(x, shape)


def _concatenate(arrays: Sequence[Any], axis: int = 0) -> Traced:
    parts = [lift(x) for x in arrays]
    if all(x.op == "view" for x in parts):
        return view(np.concatenate([x.value for x in parts], axis))
    axis = axis_of(parts[0], axis)
    shape = list(parts[0].shape)
    if any(np.delete(x.shape, axis).tolist() != np.delete(shape, axis).tolist() for x in parts):
        raise InputError(f"concatenate cannot join the shapes {[x.shape for x in parts]}")
    shape[axis] = sum(x.shape[axis] for x in parts)
    sources = {a: [a] * len(parts) for a in range(len(shape)) if a != axis}
    return Traced("concatenate", tuple(shape), parts, sources, [axis])


def _stack(arrays: Sequence[Any], axis: int = 0) -> Traced:
    return _concatenate([np.expand_dims(x, axis) for x in arrays], axis)


def _at_least(ndim: int, x: Any) -> Any:
    return np.reshape(x, (1,) * (ndim - np.ndim(x)) + np.shape(x))


def _split(x: Traced, indices_or_sections: Any, axis: int = 0) -> list[Traced]:
    return [
        _take(x, part, axis) for part in np.split(np.arange(x.shape[axis]), indices_or_sections)
    ]


def _diff(x: Traced, n: int = 1, axis: int = -1) -> Any:
    for _ in range(n):
        x = _take(x, np.arange(1, x.shape[axis]), axis) - _take(
            x, np.arange(x.shape[axis] - 1), axis
        )
    return x


_AS_THEY_ARE = "absolute", "exp", "expm1", "tanh", "erf", "erfc", "expit", "maximum", "minimum"
FUNCTIONS.update(
    {name: functools.partial(elementwise, name) for name in _AS_THEY_ARE},
    add=functools.partial(_add_or_subtract, "add"),
    subtract=functools.partial(_add_or_subtract, "subtract"),
    multiply=functools.partial(_scale, "multiply"),
    negative=functools.partial(_scale, "negative"),
    divide=_divide,
    positive=lambda x: x,
    reciprocal=lambda x: 1 / x,
    fabs=abs,
    sign=lambda x: _where(x > 0, 1, _where(x < 0, -1, 0)),
    power=_power,
    float_power=_power,
    square=lambda x: x**2,
    sqrt=lambda x: x**0.5,
    hypot=_hypot,
    exp2=lambda x: 2.0**x,
    sinh=lambda x: (np.expm1(x) - np.expm1(-x)) / 2,
    cosh=lambda x: (np.exp(x) + np.exp(-x)) / 2,
    log=_log,
    log1p=_log1p,
    log2=lambda x: _log(x) / math.log(2),
    log10=lambda x: _log(x) / math.log(10),
    logaddexp=_logaddexp,
    log_expit=lambda x: -elementwise("softplus", -x),
    ndtr=lambda x: elementwise("erfc", x * -math.sqrt(0.5)) / 2,
    huber=_huber,
    less=functools.partial(_compare, "less"),
    less_equal=functools.partial(_compare, "less_equal"),
    equal=functools.partial(_compare, "equal"),
    greater=lambda a, b: _compare("less", b, a),
    greater_equal=lambda a, b: _compare("less_equal", b, a),
    not_equal=lambda a, b: _not(_compare("equal", a, b)),
    logical_not=_not,
    invert=_not,
    logical_and=functools.partial(_logical, "minimum"),
    bitwise_and=functools.partial(_logical, "minimum"),
    logical_or=functools.partial(_logical, "maximum"),
    bitwise_or=functools.partial(_logical, "maximum"),
    where=_where,
    clip=_clip,
    astype=_astype,
    copy=lambda x: x,
    matmul=matmul,
    dot=_dot,
    outer=lambda a, b: np.reshape(a, (-1, 1)) * np.ravel(b),
    sum=_sum,
    mean=_mean,
    max=_max,
    amax=_max,
    min=_min,
    amin=_min,
    norm=_norm,
    shape=lambda x: x.shape,
    ndim=lambda x: x.ndim,
    size=lambda x: x.size,
    zeros_like=lambda x: np.zeros(x.shape),
    ones_like=lambda x: np.ones(x.shape),
    reshape=_reshape,
    ravel=lambda x: reshape(x, -1),
    squeeze=_reshaped_as(np.squeeze),
    expand_dims=_reshaped_as(np.expand_dims),
    broadcast_to=_broadcast_to,
    transpose=transpose,
    swapaxes=_swapaxes,
    getitem=_getitem,
    take=_take,
    take_along_axis=_take_along_axis,
    concatenate=_concatenate,
    stack=_stack,
    hstack=lambda tup: _concatenate([_at_least(1, x) for x in tup], int(np.ndim(tup[0]) > 1)),
    vstack=lambda tup: _concatenate([_at_least(2, x) for x in tup]),
    column_stack=lambda tup: _concatenate([np.reshape(x, (len(x), -1)) for x in tup], 1),
    split=_split,
    diff=_diff,
)
FUNCTIONS["add.reduce"] = functools.partial(_sum, axis=0)
FUNCTIONS["maximum.reduce"] = functools.partial(_max, axis=0)
FUNCTIONS["logaddexp.reduce"] = functools.partial(_logsumexp, axis=0)
