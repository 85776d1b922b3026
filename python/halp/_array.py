"""halp.Array: Python's operators and NumPy's protocols, over a Context and its values."""

import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from . import _array_ufuncs as ufuncs
from . import _codes, _core, _seeds
from ._array_context import Context, Values, summation
from ._arrays import default_float_environment, to_carrier
from ._core import CONVERT, SQRT, InputError, call_in_default_environment
from ._scalar_format import checked_name, scalar_format
from ._seeds import Seed

#: The NumPy functions that take an Array. _array_functions.py fills this.
FUNCTIONS: dict[Callable[..., Any], Callable[..., Any]] = {}

#: How many positional arguments come before those, such as `dtype` and `out`, that could take a
#: value out of the format. _array_functions.py fills this too.
POSITIONAL: dict[Callable[..., Any], int] = {}

_PYTHON_NUMBERS = (float, int)  # Not np.float64, which is a subclass of float.


@dataclass(frozen=True)
class Flags:
    """How many roundings met each of IEEE 754's exceptions."""

    inexact: int  #: The result is not the exact one. Underflows and overflows count here too.
    underflow: int  #: It is inexact, and below the least normal number before rounding.
    overflow: int  #: It is out of range, even if the format or the mode then clamps it.
    invalid: int  #: It is a new NaN, as from 0 / 0.
    divide_by_zero: int  #: It is exactly infinite, as from 1 / 0.


def array(
    x: ArrayLike,
    format: str,
    rounding: str = "near",
    saturate: bool = False,
    seed: Seed = None,
    *,
    accumulate: str | None = None,
) -> "Array":
    """Rounds x to a format, and returns an `Array` whose every operation rounds to it too.

    Args:
        x: An array, a list or a number. It is copied.
        format: Any without blocks, such as "fp16", "e4m3fn" or "int16:frac=8".
        rounding: The mode, as in `halp.round`, of this conversion and of each operation.
        saturate: Clamp to the largest value instead of overflowing.
        seed: Starts the array's own random stream, from which each stochastic operation on it and
            on its results takes new bits. None leaves them to `halp.seed`.
        accumulate: How sums and matrix products add their terms, as in `halp.matmul`. By default
            each product and each partial sum is rounded as any operation is.

    Raises:
        InputError: For a bad name, a block format, or an accumulator that cannot take the format.
    """
    scalar = scalar_format(format, rounding, saturate)
    stochastic = scalar.stochastic
    if accumulate is not None:
        sums = summation(scalar, checked_name(accumulate, "accumulate"))
        accumulate, stochastic = sums.name, stochastic or sums.stochastic
    number = _seeds.resolve(seed, stochastic)
    seeds = np.random.PCG64(number) if stochastic and seed is not None else None
    context = Context(scalar, accumulate, seeds, _core.Tally())
    if type(x) is float:
        return wrap(context, scalar.core.compute_number(CONVERT, x, 0.0, number, context.tally))
    arguments = (CONVERT, to_carrier(x, "x"), 0.0, number)
    return wrap(context, call_in_default_environment(context.compute_wide, arguments, {}))


def _arithmetic(ufunc: np.ufunc, reflected: bool = False) -> Callable[["Array", Any], "Array"]:
    """An operator. Scalar loops are common, so two numbers go straight to the extension."""
    operation = ufuncs.OPERATIONS[ufunc]

    def method(self: "Array", other: Any) -> "Array":
        context, a = self._context, self._values
        if type(a) is float:
            b = None
            if type(other) is Array:
                b, context = other._values, context.joined(other._context)
            elif isinstance(other, (float, int)):
                b = context.convert(other)
            if type(b) is float:
                result = _new(Array)
                result._context = context
                if reflected:
                    a, b = b, a
                result._values = context.compute_number(operation, a, b)
                return result
        applied: Array = _apply(ufunc, (other, self) if reflected else (self, other))
        return applied

    return method


def _binary(ufunc: np.ufunc, reflected: bool = False) -> Callable[["Array", Any], "Array"]:
    return lambda self, other: _apply(ufunc, (other, self) if reflected else (self, other))


def _power(a: "Array", b: Any, out: "Array | None") -> "Array":
    """As on NumPy's arrays, `** 0.5` is a square root, which every format has."""
    is_root = type(b) is float and b == 0.5
    result: Array = _apply(np.sqrt, (a,), out) if is_root else _apply(np.power, (a, b), out)
    return result


def _in_place(
    ufunc: np.ufunc, plain: Callable[["Array", Any], "Array"]
) -> Callable[["Array", Any], "Array"]:
    def method(self: "Array", other: Any) -> "Array":
        if type(self._values) is float:  # Like NumPy's scalars, it never changes.
            return plain(self, other)
        _apply(ufunc, (self, other), self)
        return self

    return method


def _comparison(ufunc: np.ufunc, compare: Callable[..., bool]) -> Callable[["Array", Any], Any]:
    def method(self: "Array", other: Any) -> Any:
        a = self._values
        if type(a) is float:
            b = None
            if type(other) is Array:
                b = other._values
            elif type(other) in _PYTHON_NUMBERS:
                b = self._context.comparand(other)
            if type(b) is float:
                return np.True_ if call_in_default_environment(compare, (a, b), {}) else np.False_
        if other is None or isinstance(other, str):
            return NotImplemented
        return _apply(ufunc, (self, other))

    return method


def _method(function: Any) -> Callable[..., Any]:
    return lambda self, *args, **kwargs: function(self, *args, **kwargs)


class Array:
    """An array in a number format, whose every operation rounds once. `halp.array` makes one.

    It takes Python's operators, indexing and NumPy's own functions. A function that it does not
    emulate raises TypeError. `np.asarray(a)` gives a float64 copy of its values. An element is an
    Array with no axes, which like a NumPy scalar never changes.
    """

    __slots__ = ("_context", "_values")
    _context: Context
    _values: Values

    def __new__(cls, *_args: Any, **_kwargs: Any) -> "Array":
        raise TypeError("make an Array with halp.array(x, format)")

    @property
    def format(self) -> str:
        """The format's name, which ends in `:sat` under `saturate`."""
        return self._context.scalar.format

    @property
    def rounding(self) -> str:
        """The rounding mode."""
        return self._context.scalar.rounding

    @property
    def accumulate(self) -> str | None:
        """The accumulator, if one was named."""
        return self._context.accumulate

    @property
    def flags(self) -> Flags:
        """The counts so far. An array shares them with its results, and with all that it meets."""
        return Flags(*self._context.tally.counts())

    def clear_flags(self) -> None:
        """Sets the counts to zero, for all the arrays that share them."""
        self._context.tally.clear()

    def codes(self) -> Any:
        """Each element's bits, as from `halp.encode`."""
        return _codes.encode(self._values, self.format)

    def astype(
        self,
        format: str,
        rounding: str = "near",
        saturate: bool = False,
        seed: Seed = None,
        *,
        accumulate: str | None = None,
    ) -> "Array":
        """`halp.array` of these values: a copy, with new settings and counts of its own."""
        if not isinstance(format, str):
            raise InputError(
                f"format must be a name, not {format!r}. For a dtype, use np.asarray(a)"
            )
        return array(self._values, format, rounding, saturate, seed, accumulate=accumulate)

    # Shapes and elements.

    @property
    def shape(self) -> tuple[int, ...]:
        return getattr(self._values, "shape", ())

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return getattr(self._values, "size", 1)

    @property
    def T(self) -> "Array":
        return self.transpose()

    @property
    def real(self) -> "Array":
        return self

    def reshape(self, *shape: Any, order: Any = "C") -> "Array":
        return self._moved(lambda x: x.reshape(*shape, order=order))

    def transpose(self, *axes: Any) -> "Array":
        return self._moved(lambda x: x.transpose(*axes))

    def flatten(self, order: Any = "C") -> "Array":
        return self._moved(lambda x: x.flatten(order))

    def copy(self, order: Any = "C") -> "Array":
        return self._moved(lambda x: x.copy(order))

    def fill(self, value: Any) -> None:
        self[...] = value

    def tolist(self) -> Any:
        return np.asarray(self).tolist()

    def item(self, *index: Any) -> float:
        return float(np.asarray(self).item(*index))

    @default_float_environment
    def _moved(self, move: Callable[[NDArray[Any]], Any]) -> "Array":
        return wrap(self._context, move(stored(self._context, self._values)))

    def __getitem__(self, key: Any) -> "Array":
        values = self._values
        if isinstance(values, float):
            return self._moved(operator.itemgetter(key))
        return wrap(self._context, values[key])

    @default_float_environment
    def __setitem__(self, key: Any, value: Any) -> None:
        if isinstance(self._values, float):
            raise TypeError("an Array with no axes cannot be changed")
        self._values[key] = operands(self, value)[1][1]

    def __len__(self) -> int:
        if isinstance(self._values, float):
            raise TypeError("an Array with no axes has no length")
        return len(self._values)

    def __iter__(self) -> Iterator["Array"]:
        return map(self.__getitem__, range(len(self)))

    def __contains__(self, value: Any) -> bool:
        return bool(np.any(self == value))

    # Leaving the format.

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        if copy is False:
            raise ValueError(
                "a halp.Array gives only copies, so that its values stay in its format"
            )
        wide = np.float64 if dtype is None else dtype
        return call_in_default_environment(np.array, (self._values, wide), {})

    def __float__(self) -> float:
        return self._values if type(self._values) is float else self.item()

    def __int__(self) -> int:
        return int(float(self))

    def __bool__(self) -> bool:
        return call_in_default_environment(bool, (self._values,), {})

    def __hash__(self) -> int:
        return hash(self._values)

    def __format__(self, spec: str) -> str:
        return format(self._values, spec) if spec else str(self)

    def __str__(self) -> str:
        return str(np.asarray(self))

    def __repr__(self) -> str:
        values = np.array2string(np.asarray(self), separator=", ", prefix="halp.array(")
        mode = "" if self.rounding == "near" else f", {self.rounding!r}"
        sums = "" if self.accumulate is None else f", accumulate={self.accumulate!r}"
        return f"halp.array({values}, {self.format!r}{mode}{sums})"

    def __reduce__(self) -> tuple[Any, ...]:
        return wrap, (self._context, self._values)

    def __copy__(self) -> "Array":
        return self.copy()

    def __deepcopy__(self, memo: Any) -> "Array":
        return self.copy()  # A copy of the random stream would repeat its bits.

    # Arithmetic.

    __add__, __radd__ = _arithmetic(np.add), _arithmetic(np.add, True)
    __sub__, __rsub__ = _arithmetic(np.subtract), _arithmetic(np.subtract, True)
    __mul__, __rmul__ = _arithmetic(np.multiply), _arithmetic(np.multiply, True)
    __truediv__, __rtruediv__ = _arithmetic(np.divide), _arithmetic(np.divide, True)
    __rpow__ = _binary(np.power, True)
    __mod__, __rmod__ = _binary(np.remainder), _binary(np.remainder, True)
    __matmul__, __rmatmul__ = _binary(np.matmul), _binary(np.matmul, True)
    __iadd__, __isub__ = _in_place(np.add, __add__), _in_place(np.subtract, __sub__)
    __imul__, __itruediv__ = _in_place(np.multiply, __mul__), _in_place(np.divide, __truediv__)
    __imod__ = _in_place(np.remainder, __mod__)
    __imatmul__ = _in_place(np.matmul, __matmul__)
    __eq__, __ne__ = _comparison(np.equal, operator.eq), _comparison(np.not_equal, operator.ne)
    __lt__, __le__ = _comparison(np.less, operator.lt), _comparison(np.less_equal, operator.le)
    __gt__ = _comparison(np.greater, operator.gt)
    __ge__ = _comparison(np.greater_equal, operator.ge)

    def __pow__(self, other: Any) -> "Array":
        return _power(self, other, None)

    def __ipow__(self, other: Any) -> "Array":
        return _power(self, other, None if type(self._values) is float else self)

    def __neg__(self) -> "Array":
        return self._signed(operator.neg)

    def __abs__(self) -> "Array":
        return self._signed(abs)

    def __pos__(self) -> "Array":
        return self.copy()

    def _signed(self, change: Callable[[Any], Any]) -> "Array":
        """Changes signs, and then rounds, since the format may lack -0 or have no sign at all."""
        return wrap(self._context, self._context.compute(CONVERT, change(self._values)))

    sum, cumsum, mean, trace = map(_method, (np.sum, np.cumsum, np.mean, np.trace))
    prod, cumprod, dot, clip = map(_method, (np.prod, np.cumprod, np.dot, np.clip))
    max, min, argmax, argmin = map(_method, (np.max, np.min, np.argmax, np.argmin))
    any, all, nonzero, argsort = map(_method, (np.any, np.all, np.nonzero, np.argsort))
    ravel, squeeze, swapaxes = map(_method, (np.ravel, np.squeeze, np.swapaxes))
    diagonal, take, repeat, conj = map(_method, (np.diagonal, np.take, np.repeat, np.conj))

    # NumPy's protocols.

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
        if ufunc is np.sqrt and method == "__call__" and not kwargs and type(self._values) is float:
            return wrap(self._context, self._context.compute_number(SQRT, self._values))
        out = kwargs.pop("out", (None,))[0]
        if method in ("reduce", "accumulate") and ufunc in ufuncs.FOLDS:
            refuse_keywords(ufunc.__name__, kwargs, "axis", "keepdims")
            return _fold(ufunc, method, inputs[0], out, kwargs)
        if method == "outer" and ufunc.nin == 2:
            left = inputs[0]
            if not isinstance(left, Array):
                _require_format(common_context(*inputs, out), left)
                left = to_carrier(left, "an operand")
            inputs = (left.reshape(left.shape + (1,) * np.ndim(inputs[1])), inputs[1])
        elif method != "__call__":
            raise not_emulated(f"numpy.{ufunc.__name__}.{method}")
        refuse_keywords(ufunc.__name__, kwargs)
        return _apply(ufunc, inputs, out)

    @default_float_environment
    def __array_function__(
        self, function: Callable[..., Any], _types: Any, args: Any, kwargs: dict[str, Any]
    ) -> Any:
        if function not in FUNCTIONS:
            raise not_emulated(f"{function.__module__}.{function.__name__}")
        if len(args) > POSITIONAL.get(function, len(args)):
            raise not_emulated(f"numpy.{function.__name__} with {len(args)} positional arguments")
        kwargs = dict(kwargs)
        out = kwargs.pop("out", None)
        if out is self and next(_nested_arrays([*args, *kwargs.values()]), None) is None:
            raise not_emulated(f"numpy.{function.__name__} of plain arrays into out=")
        if function is np.eye and kwargs.get("dtype") is float:  # It passes its own default on.
            del kwargs["dtype"]
        refuse_keywords(function.__name__, kwargs, *kwargs.keys() - {"dtype", "initial", "where"})
        return _delivered(FUNCTIONS[function](self, *args, **kwargs), out)


_new = object.__new__


def wrap(context: Context, values: Any) -> Array:
    """An Array of these values, which are in the format already. It shares their memory."""
    result = _new(Array)
    result._context = context
    if type(values) is not float and values.ndim == 0:
        values = call_in_default_environment(float, (values,), {})
    result._values = values
    return result


def stored(context: Context, values: Values) -> NDArray[Any]:
    """The values as a NumPy array of the carrier, even if they are one number."""
    return np.asarray(values, context.scalar.carrier)


def common_context(*inputs: Any) -> Context:
    contexts = [x._context for x in inputs if type(x) is Array]
    if not contexts:
        raise TypeError("no operand is a halp.Array, so there is no format to compute in")
    context = contexts[0]
    for other in contexts[1:]:
        context = context.joined(other)
    return context


def operands(*inputs: Any) -> tuple[Context, list[Values]]:
    """The context of a result, and the inputs' values. A plain input is rounded to the format."""
    context = common_context(*inputs)
    return context, [_values_in(context, x) for x in inputs]


def _values_in(context: Context, x: Any) -> Values:
    if type(x) is Array:
        return x._values
    _require_format(context, x)
    return context.convert(x)


def _require_format(context: Context, x: Any) -> None:
    """A list must not be a way round the rule on mixing formats."""
    for item in _nested_arrays(x):
        context.joined(item._context)


def _nested_arrays(x: Any) -> Iterator[Array]:
    if type(x) is Array:
        yield x
    elif isinstance(x, list | tuple):
        for item in x:
            yield from _nested_arrays(item)


def exact_values(x: Any) -> NDArray[Any]:
    """Any operand as it is, in a dtype that NumPy will not round the other operand to."""
    return np.asarray(x._values) if type(x) is Array else to_carrier(x, "an operand")


def not_emulated(name: str) -> TypeError:
    return TypeError(
        f"halp.Array does not emulate {name}. To compute it in fp64, pass np.asarray(a)"
    )


def refuse_keywords(name: str, kwargs: dict[str, Any], *allowed: str) -> None:
    """Removes `dtype=None`, and raises for any other keyword that is not allowed."""
    if kwargs.get("dtype") is None:
        kwargs.pop("dtype", None)
    for keyword in kwargs.keys() - allowed:
        raise not_emulated(f"the keyword {keyword}= of numpy.{name}")


@default_float_environment
def _apply(ufunc: np.ufunc, inputs: tuple[Any, ...], out: Any = None) -> Any:
    if ufunc in ufuncs.TESTS:
        like = next((x for x in inputs if type(x) is Array), None)
        if ufunc in ufuncs.COMPARISONS and like is not None:
            inputs = tuple(
                like._context.comparand(x) if type(x) in _PYTHON_NUMBERS else x for x in inputs
            )
        exact = [exact_values(x) for x in inputs]
        if any(x.dtype == np.float64 for x in exact):  # NumPy 1 would narrow a lone number.
            exact = [x.astype(np.float64, copy=False) for x in exact]
        return ufunc(*exact) if out is None else _delivered(ufunc(*exact), out)
    if ufunc not in ufuncs.OPERATIONS and ufunc not in ufuncs.RULES:
        raise not_emulated(f"numpy.{ufunc.__name__}")
    context = common_context(*inputs, out)
    exponents = _whole_exponents(inputs[1]) if ufunc in (np.power, np.ldexp) else None
    if exponents is None:
        values = [_values_in(context, x) for x in inputs]
    else:
        values = [_values_in(context, inputs[0]), exponents]
    if ufunc in ufuncs.RULES:
        return _delivered(wrap(context, ufuncs.RULES[ufunc](context, *values)), out)
    target = out._values if type(out) is Array and isinstance(out._values, np.ndarray) else None
    second = values[1] if len(values) > 1 else 0.0
    result = context.compute(ufuncs.OPERATIONS[ufunc], values[0], second, target)
    return out if result is target else _delivered(wrap(context, result), out)


def _whole_exponents(x: Any) -> NDArray[np.int64] | None:
    """Integers as they are, since they count factors. None for any other operand."""
    if type(x) is Array or not (isinstance(x, int) or np.asarray(x).dtype.kind in "iu"):
        return None
    if np.any(np.abs(to_carrier(x, "an exponent")) > 2.0**53):
        raise InputError("a whole exponent must be from -2^53 to 2^53")
    return np.asarray(x, np.int64)


@default_float_environment
def _fold(ufunc: np.ufunc, method: str, x: Any, out: Any, kwargs: dict[str, Any]) -> Any:
    context = common_context(x, out)
    values = getattr(ufuncs, method)(ufunc, context, _values_in(context, x), **kwargs)
    return _delivered(wrap(context, values), out)


def _delivered(result: Any, out: Any) -> Any:
    if out is None:
        return result
    if type(result) is Array and type(out) is not Array:
        raise TypeError(
            "a halp.Array cannot be computed into a plain array, as by `x += a`: make x with "
            "halp.array, or pass np.asarray(a) to compute in fp64"
        )
    if np.broadcast_shapes(np.shape(result), out.shape) != out.shape:
        raise InputError(f"out has the shape {out.shape}, but the result has {np.shape(result)}")
    out[...] = result
    return out
