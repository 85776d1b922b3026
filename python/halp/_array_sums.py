"""Sums and matrix products of a halp.Array's values, in its accumulator.

These give the accumulator's values as doubles, for the caller to round once to the format.
"""

import math
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ._array_context import Context, Values, summation
from ._arrays import dense
from ._products import dense_stacks

Axes: TypeAlias = int | tuple[int, ...] | None


def lines(values: Values, axis: Axes, keepdims: bool = False) -> NDArray[Any]:
    """The values with the given axes made into one, the last, in C order."""
    x = np.asarray(values)
    named = range(x.ndim) if axis is None else axis if isinstance(axis, tuple) else (axis,)
    np.moveaxis(x, named, range(len(named)))  # It refuses an axis that is repeated or missing.
    axes = sorted(i % x.ndim for i in named)
    kept = [i for i in range(x.ndim) if i not in axes]
    shape = [1 if i in axes else n for i, n in enumerate(x.shape) if keepdims or i in kept]
    return x.transpose(kept + axes).reshape(*shape, math.prod(x.shape[i] for i in axes))


def total(
    context: Context, terms: NDArray[Any], squared: bool = False, running: bool = False
) -> NDArray[Any]:
    """The sums along the last axis: of the terms or their squares, whole or running."""
    rows = dense(terms, np.float64).reshape(math.prod(terms.shape[:-1]), 1, terms.shape[-1])
    shape = terms.shape if running else terms.shape[:-1]
    return _summed(context, rows, rows if squared else None, running, shape)


def matmul(context: Context, a: Values, b: Values) -> NDArray[Any]:
    shape, rows, columns = dense_stacks(np.asarray(a), np.asarray(b))
    return _summed(context, rows, columns, False, shape)


def _summed(
    context: Context, a: NDArray[Any], b: NDArray[Any] | None, running: bool, shape: tuple[int, ...]
) -> NDArray[Any]:
    accumulator = summation(context.scalar, context.accumulate)
    out = np.empty(shape)
    seed = context.next_seed() if accumulator.stochastic else 0
    accumulator.sum(a, b, running, out, seed, context.tally)
    return out
