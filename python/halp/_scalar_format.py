"""A format without blocks together with a rounding mode, parsed once and then looked up."""

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np

from . import _core
from ._core import InputError


@dataclass(frozen=True, slots=True)
class ScalarFormat:
    """Two are equal if their names are, which are spelled as halp prints them."""

    format: str
    rounding: str
    core: _core.Arithmetic
    stochastic: bool
    carrier: np.dtype[Any]  #: float32 if that holds every value, or else float64.
    digits: int  #: Significant bits, the hidden one included.
    bits: int  #: Of a code.

    def __eq__(self, other: Any) -> bool:
        return bool(self.format == other.format and self.rounding == other.rounding)

    def __hash__(self) -> int:
        return hash((self.format, self.rounding))

    def __reduce__(self) -> tuple[Any, ...]:
        return scalar_format, (self.format, self.rounding)


def checked_name(value: object, what: str) -> str:
    if not isinstance(value, str):
        raise InputError(f"{what} must be a name, as a string, not {value!r}")
    return value


def scalar_format(format: str, rounding: str = "near", saturate: bool = False) -> ScalarFormat:
    """Looks the names up, and raises InputError for a block format."""
    found = lookup(
        checked_name(format, "format"), checked_name(rounding, "rounding"), bool(saturate)
    )
    if found is None:
        raise InputError(
            f"{format} is a block format, whose elements mean nothing without their block's scale: "
            "name a scalar format, or use halp.round or halp.matmul"
        )
    return found


@functools.lru_cache(maxsize=1024)
def lookup(format: str, rounding: str, saturate: bool) -> ScalarFormat | None:
    """None for a block format."""
    info = _core.describe_format(format)
    if info["block_size"]:
        return None
    core = _core.Arithmetic(format, rounding, saturate)
    return ScalarFormat(
        core.format,
        core.rounding,
        core,
        _core.is_stochastic(rounding),
        np.dtype(np.float32 if info["fits_float32"] else np.float64),
        info["mantissa_bits"] + 1,
        int(info["bits"]),
    )
