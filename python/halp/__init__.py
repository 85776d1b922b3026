"""Exact low-precision arithmetic and bit-centred training.

`round` and `matmul` emulate number formats on arrays, and `array` runs any NumPy algorithm in one.
`train` runs a solver and `sweep` many, and `load_trace` and `load_sweep` read what runs left.
`minimize` solves your own objective, and `halp.sklearn` has estimators on top of it.
`halp.plot` draws traces, and `halp.torch` rounds inside PyTorch models.
"""

# An interpreter with an OpenSSL of its own, as conda's has, must load that before _core can bring
# the system's: a process holds only one libcrypto, and the newer libssl refuses the older.
import hashlib as _hashlib  # noqa: F401
import importlib
from types import ModuleType
from typing import TYPE_CHECKING

from . import _array_functions  # noqa: F401  It tells Array which NumPy functions it takes.
from ._arithmetic import FormatInfo, format_info, matmul, round
from ._array import Array, Flags, array
from ._codes import decode, encode, nextafter, ulp
from ._core import InputError, __version__
from ._diagnosis import Blame, Culprit, Diagnosis, Finding
from ._minimize import MinimizeResult, minimize
from ._module import export_onnx
from ._seeds import seed
from ._sweep import Sweep, load_sweep
from ._sweeping import sweep
from ._trace import Run, Snapshot, Trace, load_trace
from ._training import train

__all__ = [
    "Array",
    "Blame",
    "Culprit",
    "Diagnosis",
    "Finding",
    "Flags",
    "FormatInfo",
    "InputError",
    "MinimizeResult",
    "Run",
    "Snapshot",
    "Sweep",
    "Trace",
    "__version__",
    "array",
    "decode",
    "encode",
    "export_onnx",
    "format_info",
    "load_sweep",
    "load_trace",
    "matmul",
    "minimize",
    "nextafter",
    "round",
    "seed",
    "sweep",
    "train",
    "ulp",
]

if TYPE_CHECKING:
    from . import plot as plot
    from . import sklearn as sklearn
    from . import torch as torch
else:

    def __getattr__(name: str) -> ModuleType:
        """What these three need is slow to import, so they wait until they are used."""
        if name in ("plot", "sklearn", "torch"):
            return importlib.import_module(f".{name}", __name__)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
