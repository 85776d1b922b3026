"""exp, log, sin and their like, correctly rounded to a format that float32 holds.

This is Ziv's strategy. NumPy's float64 result is within a few units in its last place, so it rounds
as the exact one does unless it lies very near a value of the format or a midpoint. Those few are
found again by mpmath, and rounded to odd in float64, which keeps them on the right side.
"""

import math
import threading
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import _core
from ._array_context import Context, Values

#: NumPy's name for each function, and mpmath's.
FUNCTIONS = {
    **{name: name for name in ("exp", "expm1", "log", "log10", "log1p", "hypot", "power")},
    **{name: name for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
    **{f"arc{name}": f"a{name}" for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh", "tan2")},
    "exp2": lambda mp, x: mp.power(2, x),
    "log2": lambda mp, x: mp.log(x, 2),
    "cbrt": lambda mp, x: mp.sign(x) * mp.cbrt(abs(x)),
}

#: Beyond these arguments the result rounds in the same way, in every format and mode.
_LIMITS = {
    "exp": (-700, 700),
    "exp2": (-1000, 1000),
    "expm1": (-40, 700),
    "sinh": (-700, 700),
    "cosh": (-700, 700),
    "tanh": (-20, 20),
}

#: A bound on the relative error of NumPy's functions: 64 units or more, where its tests allow 4.
_ERROR = 2.0**-46

#: hypot(2^127, 2^-149) is within 2^-553 of its first argument, and no inexact result that comes of
#: a series' first term is nearer. mpmath works with more bits, so that exact results round to such.
_BITS, _SPARE_BITS = 600, 64

_thread = threading.local()  # mpmath's functions change their context's precision as they go.


def evaluate(ufunc: np.ufunc, context: Context, *operands: Any) -> Values:
    name, scalar = ufunc.__name__, context.scalar
    if scalar.carrier != np.float32:
        raise TypeError(
            f"halp.Array does not emulate numpy.{name} in {scalar.format}, whose values do not all "
            "fit in float32. To compute it in fp64, pass np.asarray(a)"
        )
    arguments = np.array(np.broadcast_arrays(*operands), np.float64)
    shape = arguments.shape[1:]
    arguments = arguments.reshape(len(operands), -1)
    finite = np.isfinite(arguments).all(axis=0)
    if name in _LIMITS:
        arguments = np.where(finite, np.clip(arguments, *_LIMITS[name]), arguments)
    with np.errstate(all="ignore"):
        results = ufunc(*arguments)
        halves = np.ldexp(np.frexp(results)[0], scalar.digits + 1)  # Midpoints are whole too.
        near = np.abs(halves - np.rint(halves)) <= np.abs(halves) * _ERROR
    # At zero and infinity each function is exact, or else a multiple of pi that is near nothing.
    doubtful = (near | np.isinf(results)) & finite & arguments.all(axis=0)
    if doubtful.any():
        results[doubtful] = _recomputed(name, arguments[:, doubtful])
    invalid = np.isnan(results) & ~np.isnan(arguments).any(axis=0)
    context.tally.add(0, 0, 0, int(invalid.sum()), int((np.isinf(results) & finite).sum()))
    return context.compute_wide(_core.CONVERT, results.reshape(shape))


def _recomputed(name: str, arguments: NDArray[Any]) -> NDArray[Any]:
    if not hasattr(_thread, "mp"):
        import mpmath

        _thread.mp = mpmath.mp.clone()
        _thread.mp.prec = _BITS + _SPARE_BITS
    mp, function = _thread.mp, FUNCTIONS[name]
    distinct, places = np.unique(arguments, axis=1, return_inverse=True)
    results = []
    for column in distinct.T.tolist():
        xs = map(mp.mpf, column)
        exact = getattr(mp, function)(*xs) if isinstance(function, str) else function(mp, *xs)
        results.append(_to_odd(mp.mpf(exact, prec=_BITS)))
    return np.array(results)[places.ravel()]


def _to_odd(exact: Any) -> float:
    """Rounds to odd in float64. Far outside float32's range, all that counts is the side."""
    if exact == 0 or abs(exact) == math.inf:
        return float(exact)
    exact = min(max(abs(exact), 2.0**-1000), 2.0**1000) * (1 if exact > 0 else -1)
    nearest = float(exact)
    if nearest == exact or math.frexp(nearest)[0] * 2**53 % 2:
        return nearest
    return math.nextafter(nearest, math.inf if exact > nearest else -math.inf)
