"""NumPy's ufuncs on a halp.Array's values. Each takes a Context, and then the operands."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import _array_sums, _codes, _elementary
from ._array_context import Context, Values
from ._array_sums import Axes
from ._core import ADD, CONVERT, DIVIDE, MULTIPLY, SQRT, SUBTRACT, InputError

#: Those that a kernel computes.
OPERATIONS: dict[np.ufunc, int] = {np.add: ADD, np.subtract: SUBTRACT, np.multiply: MULTIPLY}
OPERATIONS |= {np.divide: DIVIDE, np.sqrt: SQRT}

#: Those that round an operand only if it is a Python number.
COMPARISONS: set[np.ufunc] = {np.equal, np.not_equal, np.less, np.less_equal, np.greater}
COMPARISONS |= {np.greater_equal}

#: Those that give booleans. They take arrays as they are, of any format or dtype.
TESTS: set[np.ufunc] = COMPARISONS | {np.isnan, np.isinf, np.isfinite, np.signbit}
TESTS |= {np.logical_and, np.logical_or, np.logical_xor, np.logical_not}

#: Those that give one of their operands. Of two zeros it is the first, as in NumPy's float16. In
#: float32 and float64, NumPy's choice depends on the processor.
SELECTIONS = {np.maximum, np.minimum, np.fmax, np.fmin, np.positive, np.conjugate}

#: Those that are exact in float64, though the format may lack the result, as int8 lacks 128.
_EXACT = {np.negative, np.absolute, np.fabs, np.sign, np.copysign, np.heaviside, np.fmod}
_EXACT |= {np.floor, np.ceil, np.trunc, np.rint}


def _exactly(ufunc: np.ufunc, context: Context, *operands: Values) -> Values:
    with np.errstate(all="ignore"):
        results = ufunc(*(np.asarray(x, context.scalar.carrier) for x in operands))
    if ufunc is np.fmod:
        invalid = np.isnan(results) & ~np.isnan(operands[0]) & ~np.isnan(operands[1])
        context.tally.add(0, 0, 0, int(np.sum(invalid)), 0)
    if ufunc not in SELECTIONS:
        return context.compute_wide(CONVERT, results)
    if ufunc.nin == 2:
        first = np.asarray(operands[0], context.scalar.carrier)
        results = np.where(results == first, first, results)
    return results if np.ndim(results) else float(results)


def _remainder(context: Context, a: Values, b: Values) -> Values:
    """Python's %: fmod, which is exact, plus b where their signs differ."""
    with np.errstate(all="ignore"):
        rest = np.fmod(a, b, dtype=np.float64)
    context.tally.add(0, 0, 0, int(np.sum(np.isnan(rest) & ~np.isnan(a) & ~np.isnan(b))), 0)
    zero = np.copysign(0.0, b)
    shift = np.where((rest != 0) & (np.signbit(rest) != np.signbit(b)), b, zero)
    return context.compute_wide(ADD, np.where(rest == 0, zero, rest), shift)


def _power(context: Context, a: Values, b: Any) -> Values:
    if np.ndim(b) == 0 and float(b) in (2, -1):
        return context.compute(MULTIPLY, a, a) if b == 2 else context.compute_wide(DIVIDE, 1.0, a)
    return _elementary.evaluate(np.power, context, a, b)


def _ldexp(context: Context, a: Values, n: Any) -> Values:
    if np.asarray(n).dtype.kind not in "iu" or np.any((n < -1074) | (n > 1023)):
        raise InputError("ldexp takes whole exponents from -1074 to 1023")
    with np.errstate(under="ignore"):
        return context.compute_wide(MULTIPLY, a, np.ldexp(1.0, n))


def _held(context: Context, values: Any) -> Values:
    """Doubles that are values of the format already."""
    return values.astype(context.scalar.carrier) if np.ndim(values) else float(values)


def _spacing(context: Context, a: Values) -> Values:
    gap = _codes.ulp(a, context.scalar.format)
    return context.compute_wide(CONVERT, np.where(np.less(a, 0), -gap, gap))


def matmul(context: Context, a: Values, b: Values) -> Values:
    return context.compute_wide(CONVERT, _array_sums.matmul(context, a, b))


#: All the others that give numbers.
RULES: dict[np.ufunc, Callable[..., Values]] = {
    **{ufunc: functools.partial(_exactly, ufunc) for ufunc in _EXACT | SELECTIONS},
    **{
        getattr(np, name): functools.partial(_elementary.evaluate, getattr(np, name))
        for name in _elementary.FUNCTIONS
    },
    np.square: lambda context, a: context.compute(MULTIPLY, a, a),
    np.reciprocal: lambda context, a: context.compute_wide(DIVIDE, 1.0, a),
    np.power: _power,
    np.remainder: _remainder,
    np.ldexp: _ldexp,
    np.spacing: _spacing,
    np.nextafter: lambda c, a, b: _held(c, _codes.nextafter(a, b, c.scalar.format)),
    np.matmul: matmul,
}


def _with_first_zeros(chosen: Any, terms: NDArray[Any]) -> Any:
    """Gives each zero that was chosen from a line of terms the sign of that line's first zero."""
    if chosen.all():
        return chosen
    first = np.take_along_axis(terms, np.argmax(terms == 0, axis=-1, keepdims=True), axis=-1)
    return np.where(chosen == 0, first, chosen)


def reduce(
    ufunc: np.ufunc, context: Context, values: Values, axis: Axes = 0, keepdims: bool = False
) -> Values:
    terms = _array_sums.lines(values, axis if np.ndim(values) else None, keepdims)
    if ufunc in SELECTIONS:
        chosen = ufunc.reduce(terms, -1, keepdims=True)
        return _held(context, _with_first_zeros(chosen, terms)[..., 0])
    if ufunc is np.add:
        return context.compute_wide(CONVERT, _array_sums.total(context, terms))
    if terms.shape[-1] == 0:
        return context.compute_wide(CONVERT, np.ones(terms.shape[:-1]))
    return _held(context, _running_products(context, terms)[..., -1])


def accumulate(ufunc: np.ufunc, context: Context, values: Values, axis: int = 0) -> Values:
    terms = np.moveaxis(np.asarray(values), axis, -1)
    if ufunc in SELECTIONS:
        results = _with_first_zeros(ufunc.accumulate(terms, -1), terms)
    elif ufunc is np.add:
        results = context.compute_wide(CONVERT, _array_sums.total(context, terms, running=True))
    else:
        results = _running_products(context, terms)
    return np.moveaxis(np.asarray(results), -1, axis)


#: Those that `reduce` and `accumulate` take.
FOLDS = {np.add, np.multiply, np.maximum, np.minimum, np.fmax, np.fmin}


def _running_products(context: Context, factors: Any) -> Any:
    products = factors.astype(context.scalar.carrier)
    for i in range(1, factors.shape[-1]):
        products[..., i] = context.compute(MULTIPLY, products[..., i - 1], products[..., i])
    return products
