"""What a halp.Array has besides its values, and the element-wise operations on those.

*Values* are a Python float, or a NumPy array of one or more axes whose dtype is the format's
carrier. Whoever passes an array holds the default floating-point environment.
"""

import functools
import math
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from . import _core, _seeds
from ._arrays import to_carrier
from ._core import InputError
from ._scalar_format import ScalarFormat, scalar_format

Values: TypeAlias = float | NDArray[Any]


@functools.lru_cache(maxsize=1024)
def summation(scalar: ScalarFormat, accumulate: str | None) -> _core.Summation:
    return _core.Summation(scalar.core, accumulate)


class Context:
    """The format, the mode, the accumulator, the random bits and the flag counts."""

    __slots__ = ("accumulate", "scalar", "seeds", "tally")

    def __init__(
        self,
        scalar: ScalarFormat,
        accumulate: str | None,
        seeds: np.random.PCG64 | None,
        tally: _core.Tally,
    ) -> None:
        self.scalar = scalar
        self.accumulate = accumulate
        self.seeds = seeds  #: One for each operation. None leaves them to `halp.seed`.
        self.tally = tally

    def __reduce__(self) -> tuple[Any, ...]:
        return _restored, (self.scalar, self.accumulate, self.seeds, self.tally.counts())

    def joined(self, other: "Context") -> "Context":
        """The context of a result that has operands from both, which share their counts now."""
        if other is self:
            return self
        if other.scalar is not self.scalar and other.scalar != self.scalar:
            raise InputError(
                f"one array is in {self.scalar.format} with the rounding {self.scalar.rounding}, "
                f"and the other in {other.scalar.format} with {other.scalar.rounding}: convert "
                "one with astype(format, rounding)"
            )
        if other.accumulate != self.accumulate and self.accumulate and other.accumulate:
            raise InputError(
                f"one array has the accumulator '{self.accumulate}', and the other "
                f"'{other.accumulate}': convert one with astype(format, accumulate=...)"
            )
        self.tally.join(other.tally)
        accumulate, seeds = self.accumulate or other.accumulate, self.seeds or other.seeds
        if accumulate is self.accumulate and seeds is self.seeds:
            return self
        return Context(self.scalar, accumulate, seeds, self.tally)

    def next_seed(self) -> int:
        return _seeds.resolve(None, True) if self.seeds is None else self.seeds.random_raw()

    def compute_number(self, operation: int, a: float, b: float = 0.0) -> float:
        scalar = self.scalar
        seed = self.next_seed() if scalar.stochastic else 0
        return scalar.core.compute_number(operation, a, b, seed, self.tally)

    def compute(
        self, operation: int, a: Values, b: Values = 0.0, out: NDArray[Any] | None = None
    ) -> Values:
        """One rounded operation on values of the format. It writes to `out` if that is easy."""
        if type(a) is float and type(b) is float:
            return self.compute_number(operation, a, b)
        return self._compute_array(operation, a, b, self.scalar.carrier, out, None)

    def compute_wide(self, operation: int, a: Any, b: Any = 0.0, seed: int | None = None) -> Values:
        """The same on any floats or doubles, which are not rounded first."""
        narrow = operation == _core.CONVERT and getattr(a, "dtype", None) == np.float32
        carrier = self.scalar.carrier if narrow else np.dtype(np.float64)
        result = self._compute_array(operation, a, b, carrier, None, seed)
        return result.astype(self.scalar.carrier, copy=False) if result.ndim else float(result)

    def convert(self, x: Any) -> Values:
        """A plain number or array, rounded to the format."""
        if isinstance(x, float) or (type(x) is int and abs(x) <= 2**53):
            return self.compute_number(_core.CONVERT, float(x))
        if type(x) is int and x.bit_length() <= 1024:  # Such as a factorial.
            return self.compute_number(_core.ADD, *_two_doubles(x))
        return self.compute_wide(_core.CONVERT, to_carrier(x, "an operand"))

    def comparand(self, x: float) -> Any:
        """A Python number as a comparison takes it: rounded to the format, as in NumPy's NEP 50.

        The answer must not be random, so a stochastic mode rounds it to nearest. A number that
        would be clamped or become NaN is left as it is, or `a < 1000` would fail in e4m3fn.
        """
        scalar = scalar_format(self.scalar.format) if self.scalar.stochastic else self.scalar
        tally = _core.Tally()
        rounded = Context(scalar, None, None, tally).convert(x)
        _, _, overflow, invalid, _ = tally.counts()
        return float(x) if (overflow or invalid) and not math.isinf(rounded) else rounded

    def _compute_array(
        self,
        operation: int,
        a: Any,
        b: Any,
        carrier: np.dtype[Any],
        out: NDArray[Any] | None,
        seed: int | None,
    ) -> NDArray[Any]:
        a, b = np.asarray(a, carrier), np.asarray(b, carrier)
        shape = a.shape if b.ndim == 0 or a.shape == b.shape else np.broadcast(a, b).shape
        a, b = _spread(a, shape), _spread(b, shape)
        if out is None or not _takes_results(out, shape, a, b):
            out = np.empty(shape, carrier)
        if seed is None:
            seed = self.next_seed() if self.scalar.stochastic else 0
        self.scalar.core.compute(operation, a, b, out, seed, self.tally)
        return out


def _two_doubles(n: int) -> tuple[float, float]:
    """Doubles whose exact sum is n rounded to odd at 106 bits, and so rounds as n does."""
    shift = max(n.bit_length() - 106, 0)
    high, low = divmod(abs(n) >> shift | (n % 2**shift != 0), 2**53)
    sign = -1 if n < 0 else 1
    return float(sign * high << shift + 53), float(sign * low << shift)


def _spread(x: NDArray[Any], shape: tuple[int, ...]) -> NDArray[Any]:
    """An operand as the kernels take it: one element, or all of them in C order."""
    if x.size == 1 or x.shape == shape:
        return x if x.flags.c_contiguous and x.flags.aligned else x.copy()
    whole = np.empty(shape, x.dtype)
    whole[...] = x
    return whole


def _takes_results(out: NDArray[Any], shape: tuple[int, ...], *operands: NDArray[Any]) -> bool:
    """Whether a kernel can write straight to `out`, and overwrite nothing that it has to read."""
    fits = out.shape == shape and out.flags.c_contiguous and out.flags.writeable
    return fits and all(x is out or not np.may_share_memory(x, out) for x in operands)


def _restored(
    scalar: ScalarFormat,
    accumulate: str | None,
    seeds: np.random.PCG64 | None,
    counts: tuple[int, int, int, int, int],
) -> Context:
    tally = _core.Tally()
    tally.add(*counts)
    return Context(scalar, accumulate, seeds, tally)
