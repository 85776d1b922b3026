from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar

from numpy.typing import NDArray

_Array: TypeAlias = NDArray[Any]
_Arrays: TypeAlias = dict[str, _Array]
_R = TypeVar("_R")

__version__: str

class InputError(ValueError): ...

def call_in_default_environment(
    function: Callable[..., _R], args: tuple[Any, ...], kwargs: dict[str, Any], /
) -> _R: ...
def describe_format(name: str, /) -> dict[str, Any]: ...
def is_stochastic(rounding: str, /) -> bool: ...
def round(
    values: _Array, out: _Array, format: str, rounding: str, saturate: bool, seed: int
) -> None: ...

class Multiplier:
    def __init__(
        self,
        left: str,
        right: str,
        accumulate: str | None,
        rounding: str,
        saturate: bool,
        threads: int,
    ) -> None: ...
    @property
    def wide(self) -> bool: ...
    @property
    def stochastic(self) -> bool: ...
    def round_factor(self, stack: _Array, side: int, seed: int) -> _Array: ...
    def multiply(self, a: _Array, b_transposed: _Array, seed: int) -> _Array: ...

def check_flags(flags: list[bytes], /) -> None: ...
def train(
    flags: list[bytes],
    training: tuple[_Array, _Array] | None,
    test: tuple[_Array, _Array] | None,
    warn: Callable[[str], object],
    on_epoch: Callable[[dict[str, float]], object] | None,
) -> tuple[_Arrays, _Arrays]: ...
def read_trace(path: bytes, /) -> tuple[dict[str, Any], dict[str, _Arrays], list[str]]: ...
def read_snapshot(path: bytes, row: int, /) -> tuple[int, float, _Arrays, _Arrays, _Arrays]: ...
def read_sweep(path: bytes, /) -> str: ...
