"""Minimising the user's own objective, with nothing to tune."""

from __future__ import annotations

import functools
import math
import numbers
import os
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from . import _core, _seeds
from ._arrays import Array, default_float_environment, dense, is_sparse, is_tensor, to_carrier
from ._core import InputError
from ._trace import Trace, make_trace
from ._traced_program import Program

if TYPE_CHECKING:
    from pandas import DataFrame


@dataclass(frozen=True, eq=False)
class MinimizeResult(Mapping[str, Any]):
    """The end of `minimize`. As in SciPy, `result["x"]` is `result.x`."""

    message: str  #: What was reached and, if that is not enough, what limits it.
    success: bool  #: Whether the gradient, computed in fp64, meets the tolerance at an optimum.
    status: int  #: 0 for success.
    #: "none", "format", "conditioning", "fp64", "no_optimum" or "budget".
    limit: str
    fun: float  #: The objective at `x`, regulariser included.
    x: Array  #: The weights, in the shape of x0.
    jac: Array  #: The objective's gradient there.
    tol: float  #: The gradient norm that was to be reached.
    nit: int  #: The periods.
    nfev: int  #: Evaluations of the objective in fp64,
    njev: int  #: and of its gradient.
    wide_passes: int  #: Passes over the data in fp64, set-up included, rounded up.
    narrow_passes: int  #: Those in the narrow format, rounded up.
    setup_passes: int  #: The wide passes that scaled or whitened the data, rounded up.
    wide_multiply_adds: int  #: In fp64, set-up included.
    narrow_multiply_adds: int  #: Of factors in the narrow format.
    setup_multiply_adds: int  #: The wide ones that scaled or whitened the data.
    checks_passed: int  #: With `check_representable`, the tensors that were checked.
    _periods: list[dict[str, float]] = field(repr=False)
    _trace: Callable[[], Trace] = field(repr=False)

    # These two wait until they are used, as pandas takes longer to import than most problems do.
    @functools.cached_property
    def trace(self) -> Trace:
        """The run's trace, for `halp.plot`. Each period is an epoch."""
        return self._trace()

    @functools.cached_property
    def periods(self) -> DataFrame:
        """A row for the start and for each period: what the solver chose, and the work so far."""
        import pandas as pd

        return pd.DataFrame(self._periods)

    def __iter__(self) -> Iterator[str]:
        return (each.name for each in fields(self) if each.repr)

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __getitem__(self, key: str) -> Any:
        if key not in (*self, "trace", "periods"):
            raise KeyError(key)
        return getattr(self, key)

    def __repr__(self) -> str:
        with np.printoptions(threshold=6, precision=4):
            return "\n".join(f"{key:>20}: {value}" for key, value in self.items())


def minimize(
    losses: Callable[..., Any],
    x0: Any,
    data: Any = (),
    *,
    reg: Any = 0.0,
    format: str = "e4m3",
    rounding: str = "stoc",
    tol: float | None = None,
    rtol: float = 1e-12,
    max_passes: int = 1000,
    seed: _seeds.Seed = 42,
    threads: int = 0,
    check_representable: bool = False,
    whiten: bool = True,
    narrow_loop: bool = True,
    trace: str | os.PathLike[str] | None = None,
    force: bool = False,
) -> MinimizeResult:
    """Minimises mean(losses(w, *data)) + reg·‖w‖²/2, with its steps in a narrow format.

    Other threads go on meanwhile, and Ctrl-C ends the run at its next batch.

    Args:
        losses: Returns one loss for each example, from NumPy's own functions. It is traced, so it
            must not branch on anything that depends on w.
        x0: The weights to start from, in any shape.
        data: The function's further arguments. A matrix may be one of SciPy's sparse ones.
        reg: λ, or an array with one λ for each weight.
        format: The format of every tensor in a step.
        rounding: Its rounding mode.
        tol: The run ends once the gradient's Euclidean norm is this or less.
        rtol: Without `tol`, the tolerance is this part of the gradient's norm at x0, or less if x0
            proves to be far out.
        max_passes: No period starts after this many wide passes.
        seed: For stochastic rounding and sampling. None for fresh bits.
        threads: 0 for all cores. It changes no result.
        check_representable: Verify that each step's tensors hold only values of the format.
        whiten: Whether the features may be decorrelated before they are rounded.
        narrow_loop: False leaves only the outer method, in fp64: the baseline.
        trace: Where to keep an HDF5 trace with snapshots, for `halp audit`. The traced function and
            the data that it reads are saved beside that.
        force: Replace a trace that exists.

    Raises:
        InputError: For a bad option or array, or a function that cannot be traced.
    """
    if not callable(losses):
        raise InputError(f"losses must be a function, not {type(losses).__name__}")
    start = dense(to_carrier(x0, "x0"), np.float64)
    if start.size == 0 or not np.isfinite(start).all():
        raise InputError("x0 must hold at least one weight, and only finite ones")
    penalties = _penalties(reg, start)
    settings = {
        "format": _text(format, "format"),
        "rounding": _text(rounding, "rounding"),
        "tol": None if tol is None else _not_negative(tol, "tol"),
        "rtol": _not_negative(rtol, "rtol"),
        "max_passes": _count(max_passes, "max_passes", 1),
        "seed": _seeds.resolve(seed, stochastic=True),
        "threads": _count(threads, "threads", 0),
        "check_representable": bool(check_representable),
        "whiten": bool(whiten),
        "narrow_loop": bool(narrow_loop),
        "trace": None if trace is None else os.fsencode(_text(os.fspath(trace), "trace")),
        "force": bool(force),
    }
    arguments = [_argument(x) for x in (data if isinstance(data, tuple | list) else [data])]
    program = default_float_environment(Program)(losses, start, arguments)
    found, periods, parts = _core.minimize(
        program.operations,
        program.arrays,
        program.parameters,
        program.examples,
        program.linear,
        dense(penalties.ravel()[program.order]),
        settings,
    )
    for key in "x", "jac":
        found[key] = found[key][np.argsort(program.order)].reshape(start.shape)
    _require_same_loss(losses, arguments, penalties, found, periods[0]["loss"])
    found["wide_passes"] += 1  # That check.
    evaluations = round(found["wide_passes"] - found["setup_passes"])
    for key in found:
        if key.endswith(("_passes", "_multiply_adds")):
            found[key] = math.ceil(round(found[key], 6))
    return MinimizeResult(
        **found,
        success=found["limit"] == "none",
        nit=len(periods) - 1,
        nfev=evaluations,
        njev=evaluations - 1,
        _periods=periods,
        _trace=functools.partial(make_trace, trace and Path(trace).absolute(), *parts),
    )


def _argument(x: Any) -> Any:
    """Tables, tensors and lists become arrays. Anything else, such as a number, stays."""
    if isinstance(x, np.ma.MaskedArray) or is_tensor(x):
        return to_carrier(x, "the data")
    if is_sparse(x) or np.isscalar(x) or not (hasattr(x, "__array__") or isinstance(x, list)):
        return x
    array = np.asarray(x)
    is_table = array.dtype == object and array.ndim == 2  # Columns of floats and of booleans.
    return to_carrier(array, "the data") if is_table else array


def _penalties(reg: Any, start: Array) -> Array:
    values = to_carrier(reg, "reg").astype(np.float64)
    if values.shape not in ((), start.shape):
        raise InputError(f"reg has the shape {values.shape}, but x0 has {start.shape}")
    if not (np.isfinite(values) & (values >= 0)).all():
        raise InputError("reg must be finite and not negative")
    return np.broadcast_to(values, start.shape)


def _text(value: object, name: str) -> str:
    if not isinstance(value, str) or "\0" in value:
        raise InputError(f"{name} must be a string without null characters, not {value!r}")
    return value


def _not_negative(value: object, name: str) -> float:
    if not isinstance(value, numbers.Real) or not 0 <= float(value) < math.inf:
        raise InputError(f"{name} is {value!r}, but must be finite and not negative")
    return float(value)


def _count(value: object, name: str, least: int) -> int:
    if not isinstance(value, numbers.Integral) or not least <= int(value) < 2**31:
        raise InputError(
            f"{name} is {value!r}, but must be a whole number from {least} to 2^31 - 1"
        )
    return int(value)


def _require_same_loss(
    losses: Callable[..., Any], data: list[Any], reg: Array, found: dict[str, Any], first: float
) -> None:
    """A function with side effects, or one that draws random numbers, is not what was traced."""
    with np.errstate(all="ignore"):
        own = np.asarray(losses(found["x"].copy(), *data), dtype=np.float64)
        loss = own.mean() + np.sum(reg * found["x"] ** 2) / 2
        # This leaves room for a formula that loses half of its digits in NumPy.
        allowed = 1e-6 * (np.abs(own).mean() + abs(first) + abs(found["fun"]))
    if found["limit"] == "none" and math.isfinite(loss) and abs(loss - found["fun"]) > allowed:
        raise InputError(
            f"the function gives {float(loss)!r} at the optimum, but as it was traced "
            f"{found['fun']!r}. It must not change arrays in place, or draw random numbers"
        )
