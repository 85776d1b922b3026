from collections.abc import Callable, Sequence
from typing import Any, TypeAlias, TypeVar

from numpy.typing import NDArray

_Array: TypeAlias = NDArray[Any]
_Arrays: TypeAlias = dict[str, _Array]
_TraceParts: TypeAlias = tuple[dict[str, Any], dict[str, _Arrays], list[str]]
_R = TypeVar("_R")

__version__: str
metrics: list[tuple[str, str, bool]]  # The name, the label, and whether it is a fraction.

class InputError(ValueError): ...

def call_in_default_environment(
    function: Callable[..., _R], args: tuple[Any, ...], kwargs: dict[str, Any], /
) -> _R: ...
def describe_format(name: str, /) -> dict[str, Any]: ...
def is_stochastic(rounding: str, /) -> bool: ...
def round(
    values: _Array, out: _Array, format: str, rounding: str, saturate: bool, seed: int
) -> None: ...

scale_rules: list[str]  # Those that find a scale from the data.

_Address: TypeAlias = int  # Of a dense array on the device, or 0 for none.
_Tiles: TypeAlias = tuple[int, int, int, int, int, int]

class Quantizer:
    def __init__(self, format: str, rounding: str, saturate: bool, rule: str, /) -> None: ...

class Multiplier:
    def __init__(self, left: Quantizer, right: Quantizer, accumulate: str | None) -> None: ...
    @property
    def wide(self) -> bool: ...
    @property
    def works_wide(self) -> bool: ...
    @property
    def stochastic(self) -> bool: ...
    @property
    def apart(self) -> list[bool]: ...

class StackFactor:
    def __init__(
        self, elements: _Address, wide: bool, transposed: bool, scales: _Address, tiles: _Tiles, /
    ) -> None: ...

class Device:
    @staticmethod
    def cpu(threads: int, /) -> Device: ...
    @staticmethod
    def cuda(index: int, stream: int, /) -> Device: ...
    def scratch_bytes(self, tiles: _Tiles, /) -> int: ...
    def quantize(
        self,
        quantizer: Quantizer,
        tiles: _Tiles,
        values: _Address,
        out: _Address,
        wide: bool,
        given: _Address,
        scales: _Address,
        tally: _Address,
        factor: float,
        seed: int,
        side: int,
        scratch: _Address,
        /,
    ) -> None: ...
    def find_amax(
        self, values: _Address, wide: bool, size: int, amax: _Address, scratch: _Address, /
    ) -> None: ...
    def transform(
        self,
        size: int,
        signs: str,
        seed: int,
        layout: tuple[int, int, int],
        values: _Address,
        out: _Address,
        wide: bool,
        /,
    ) -> None: ...
    def multiply(
        self,
        multiplier: Multiplier,
        a: StackFactor,
        b: StackFactor,
        out: _Address,
        sizes: tuple[int, int, int, int],
        run: int,
        seed: int,
        /,
    ) -> None: ...

CONVERT: int
SQRT: int
ADD: int
SUBTRACT: int
MULTIPLY: int
DIVIDE: int

class Tally:
    def join(self, other: Tally, /) -> None: ...
    def clear(self) -> None: ...
    def add(
        self, inexact: int, underflow: int, overflow: int, invalid: int, divide_by_zero: int, /
    ) -> None: ...
    def counts(self) -> tuple[int, int, int, int, int]: ...

class Arithmetic:
    def __init__(self, format: str, rounding: str, saturate: bool, /) -> None: ...
    @property
    def format(self) -> str: ...
    @property
    def rounding(self) -> str: ...
    def round_number(self, x: float, seed: int, /) -> float: ...
    def compute_number(
        self, operation: int, a: float, b: float, seed: int, tally: Tally, /
    ) -> float: ...
    def compute(
        self, operation: int, a: _Array, b: _Array, out: _Array, seed: int, tally: Tally
    ) -> None: ...
    def encode(self, values: _Array, codes: _Array, seed: int) -> None: ...
    def decode(self, codes: _Array, values: _Array) -> None: ...

class Summation:
    def __init__(self, arithmetic: Arithmetic, accumulate: str | None) -> None: ...
    @property
    def name(self) -> str: ...
    @property
    def stochastic(self) -> bool: ...
    def sum(
        self, a: _Array, b: _Array | None, running: bool, out: _Array, seed: int, tally: Tally
    ) -> None: ...

class Predictor:
    def predict(self, weights: _Arrays, examples: _Array, /) -> tuple[_Array, list[int]]: ...

class Recorded: ...

default_blame_budget: float

_Examples: TypeAlias = tuple[_Array, _Array, tuple[_Array, _Array, int] | None]
_Layout: TypeAlias = tuple[str, list[int], list[int], list[int], list[str]]

def keywords() -> list[tuple[str, str, object, str]]: ...
def train(
    options: dict[bytes, bytes | bool | None],
    exported: bytes | None,
    training: _Examples | None,
    test: _Examples | None,
    warn: Callable[[str], object],
    on_epoch: Callable[[dict[str, float]], object] | None,
) -> tuple[
    int, _Arrays, _Arrays, list[_Layout], Predictor, Recorded | None, _TraceParts | None
]: ...
def blame_run(
    options: dict[bytes, bytes | bool | None],
    exported: bytes | None,
    training: _Examples | None,
    test: _Examples | None,
    recorded: Recorded | None,
    path: bytes,
    budget: float,
    on_trial: Callable[[str], object] | None,
) -> tuple[str, str]: ...
def blame_file(
    path: bytes,
    options: dict[bytes, bytes | bool | None],
    budget: float,
    on_trial: Callable[[str], object] | None,
) -> tuple[str, str]: ...
def minimize(
    operations: Sequence[tuple[str, Sequence[int], Sequence[float]]],
    arrays: Sequence[tuple[Sequence[int], _Array, bool, bool, _Array, _Array]],
    parameters: Sequence[tuple[str, Sequence[int], _Array]],
    examples: int,
    linear: bool,
    penalties: _Array,
    settings: dict[str, Any],
    /,
) -> tuple[dict[str, Any], list[dict[str, float]], _TraceParts]: ...
def batch_size(options: dict[bytes, bytes | bool | None], /) -> int: ...
def probe(content: bytes, x: _Array, dy: _Array, /) -> tuple[_Array, _Array, _Arrays, _Arrays]: ...
def sweep(toml: bytes, out: bytes, command: list[bytes], jobs: int, threads: int, /) -> None: ...
def run_in_child(words: list[bytes], /) -> None: ...
def write_file(path: bytes, content: bytes, /) -> None: ...
def read_trace(path: bytes, /) -> _TraceParts: ...
def label_words(config: str, /) -> list[str]: ...
def read_snapshot(path: bytes, row: int, /) -> tuple[int, float, _Arrays, _Arrays, _Arrays]: ...
def read_sweep(path: bytes, /) -> str: ...
