"""Checks that a peer computes what halp does, and timing for those that pass."""

import time
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


class NotTimed(Exception):
    """Why a peer has no time: it is missing, it failed, or its output is not halp's."""


def _like(ours: Array, theirs: Any) -> Array:
    values = np.asarray(theirs)
    if values.shape != ours.shape:
        raise NotTimed(f"its output has the shape {values.shape}, not {ours.shape}")
    return values


def require_equal(ours: Array, theirs: Any) -> None:
    """Value for value. NaN equals NaN, and the sign of zero is let pass."""
    values = _like(ours, theirs)
    wrong = (values != ours) & ~(np.isnan(values) & np.isnan(ours))
    if wrong.any():
        raise NotTimed(
            f"{wrong.sum():,} of {ours.size:,} values differ from halp's, "
            f"such as {values[wrong][0]:.9g} for {ours[wrong][0]:.9g}"
        )


def require_close(ours: Array, theirs: Any, tolerance: float) -> None:
    """In the 2-norm, relative to that of `ours`."""
    error = np.linalg.norm(_like(ours, theirs) - ours) / np.linalg.norm(ours)
    if not error <= tolerance:
        raise NotTimed(
            f"its output is {error:.2g} of halp's away, and the limit is {tolerance:.2g}"
        )


def require_stochastic(x: Array, below: Array, above: Array, theirs: Any) -> None:
    """Each result is a neighbour of x, and the upper one about as often as it should be."""
    values = _like(x, theirs)
    went_up = values == above
    require_equal(np.where(went_up, above, below), values)
    inexact = below != above
    chance = (x - below)[inexact].astype(np.float64) / (above - below)[inexact]
    # By sign and by half of the gap, as the biases of other modes cancel between those.
    kinds = 2 * (x[inexact] < 0) + (chance < 0.5)
    for kind in (kinds == i for i in range(4)):
        count, expected = went_up[inexact][kind].sum(), chance[kind].sum()
        if abs(count - expected) > 6 * np.sqrt((chance * (1 - chance))[kind].sum()):
            raise NotTimed(f"it rounds up {count:,} times where {expected:,.0f} are expected")


def cpu_seconds(call: Callable[[], Any]) -> float:
    start = time.process_time()
    call()  # Freeing the result counts too.
    return time.process_time() - start


def race(
    calls: Mapping[str, Callable[[], Any]], check: Callable[[str, Any], None], rounds: int
) -> dict[str, float | NotTimed]:
    """The least processor time of each call whose output passes `check(name, output)`.

    They take turns, so that all see the same machine. A call leaves once it has had half a second.
    """
    results: dict[str, float | NotTimed] = {}
    times: dict[str, list[float]] = {}
    for name, call in calls.items():
        try:
            check(name, call())
            times[name] = []
        except Exception as error:  # A peer may fail in any way, and the others must go on.
            results[name] = not_timed(error)
    for _ in range(rounds):
        for name, taken in times.items():
            if len(taken) < 2 or sum(taken) < 0.5:
                turn_ends = sum(taken) + 0.002
                while sum(taken) < turn_ends:  # The first of a quick call's finds the caches cold.
                    taken.append(cpu_seconds(calls[name]))
    results |= {name: min(taken) for name, taken in times.items()}
    return {name: results[name] for name in calls}


def not_timed(error: BaseException) -> NotTimed:
    if isinstance(error, NotTimed):
        return error
    if isinstance(error, ModuleNotFoundError):
        return NotTimed(f"{error.name} is not installed")
    first_line = str(error).strip().partition("\n")[0]
    return NotTimed(f"it failed with {type(error).__name__}: {first_line[:120]}")
