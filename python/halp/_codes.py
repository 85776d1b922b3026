"""The values of a format one by one: their codes, their spacing and their neighbours."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from . import _seeds
from ._arithmetic import format_info, round
from ._arrays import default_float_environment, dense, to_carrier
from ._core import InputError
from ._scalar_format import scalar_format
from ._seeds import Seed


def encode(
    x: ArrayLike, format: str, rounding: str = "near", saturate: bool = False, seed: Seed = None
) -> Any:
    """Rounds as `halp.round` does, and gives each result's code: its bits in the format.

    Returns:
        A NumPy array of x's shape, of the narrowest of uint8 to uint64 that holds a code.

    Raises:
        InputError: For a block format, or a NaN for which the format has no code.
    """
    scalar = scalar_format(format, rounding, saturate)
    values = dense(to_carrier(x, "x"), np.float64)
    codes = np.empty(values.shape, np.min_scalar_type(2**scalar.bits - 1))
    number = _seeds.resolve(seed, scalar.stochastic)
    try:
        scalar.core.encode(values, codes, number)
    except ValueError as error:
        raise InputError(str(error)) from None
    return codes[()]


def decode(codes: ArrayLike, format: str) -> Any:
    """The values of a format's codes, exactly, as a float64 array.

    Raises:
        InputError: For a block format, or a code that is negative, too wide or no integer.
    """
    scalar = scalar_format(format)
    given, top = np.asarray(codes), 2**scalar.bits - 1
    if isinstance(codes, list | tuple) and given.dtype.kind == "f":
        # NumPy makes floats of a list in which only some integers need all 64 bits.
        items = np.array(codes, object)
        given = items if all(isinstance(item, int) for item in items.flat) else given
    elif given.dtype == object:
        raise InputError(f"the codes of {scalar.format} are integers from 0 to {top}")
    if given.dtype.kind not in "iuO":
        raise InputError(f"codes must be integers, but their dtype is {given.dtype}")
    for end in (int(given.min()), int(given.max())) if given.size else ():
        if not 0 <= end <= top:
            raise InputError(f"{end} is no code of {scalar.format}, which has 0 to {top}")
    values = np.empty(given.shape)
    scalar.core.decode(np.array(given, np.min_scalar_type(top), order="C"), values)
    return values[()]


@default_float_environment
def ulp(x: ArrayLike, format: str) -> Any:
    """The unit in the last place: the gap between the format's values at x, as float64.

    At a power of two it is the gap further from zero. Beyond the largest value it is the last gap,
    and for infinity and NaN it is NaN.
    """
    info = format_info(scalar_format(format).format)
    size = np.abs(to_carrier(x, "x").astype(np.float64))
    within = np.fmin(size, info.max)
    with np.errstate(under="ignore"):
        gap = np.ldexp(info.epsilon, np.frexp(within)[1] - 1)
    gap = np.where(within < info.min_normal, info.min_positive, gap)
    return np.where(np.isfinite(size), gap, np.nan)[()]


@default_float_environment
def nextafter(x: ArrayLike, y: ArrayLike, format: str) -> Any:
    """The format's first value after x in the direction of y, as float64.

    x need not be a value of the format. Where it equals y, the result is y rounded to nearest.
    After the largest value comes whatever overflow gives: infinity, NaN or that value again.
    """
    least = format_info(scalar_format(format).format).min_positive
    start, goal = (to_carrier(v, name).astype(np.float64) for v, name in ((x, "x"), (y, "y")))
    with np.errstate(all="ignore"):
        nudged = np.asarray(np.nextafter(start, goal))
    result = np.where(start == goal, round(goal, format), np.nan)
    for sign, mode, moves in ((1, "up", goal > start), (-1, "down", goal < start)):
        step = round(nudged, format, mode)
        # A format that flushes subnormal results would never leave zero.
        step = np.where((step == 0) & (sign * start >= 0), sign * least, step)
        result = np.where(moves, step, result)
    return result[()]
