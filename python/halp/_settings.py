"""Keywords, in the form in which the C++ table of options reads them."""

import numbers
import os
from collections.abc import Mapping

import numpy as np

from ._arrays import default_float_environment
from ._core import InputError

Settings = dict[bytes, bytes | bool | None]


def encode(options: Mapping[str, object]) -> Settings:
    return {name.encode(): _setting(value, name) for name, value in options.items()}


@default_float_environment
def _setting(value: object, name: str) -> bytes | bool | None:
    if isinstance(value, bool | np.bool_):
        return bool(value)
    return None if value is None else os.fsencode(as_text(value, name))


def as_text(value: object, name: str) -> str:
    if isinstance(value, str | bytes | os.PathLike):
        text = os.fsdecode(value)
        if "\0" in text:
            raise InputError(f"{name} holds a null character")
        return text
    if isinstance(value, numbers.Integral):
        return str(int(value))
    if isinstance(value, numbers.Real):
        return repr(float(value))
    if isinstance(value, list | tuple | range) or (isinstance(value, np.ndarray) and value.ndim):
        return ",".join(as_text(item, name) for item in value)
    raise InputError(f"{name} must be a string, a number or a list, not {type(value).__name__}")
