"""The trials of `halp blame`, on a trace's file or on a run that is still in memory."""

from __future__ import annotations

import numbers
import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from . import _core
from ._core import InputError
from ._diagnosis import Blame, make_blame
from ._settings import Settings, encode


@dataclass(frozen=True)
class Request:
    """What `halp.train` gave to `_core.train`. Pickling leaves it behind, with the user's data."""

    settings: Settings
    exported: bytes | None
    training: Any
    test: Any
    recorded: _core.Recorded | None  #: The trace, unless it went to a file.

    def __reduce__(self) -> tuple[Any, ...]:
        return type(None), ()

    def __deepcopy__(self, memo: object) -> Request:
        return self


def blame(
    path: Path | None,
    request: Request | None,
    budget: float,
    options: dict[str, object],
    on_trial: Callable[[str], object] | None,
) -> Blame:
    if isinstance(budget, bool) or not isinstance(budget, numbers.Real):
        raise InputError(f"budget must be a number, not {type(budget).__name__}")
    if on_trial is not None and not callable(on_trial):
        raise InputError(f"on_trial must be a function, not {type(on_trial).__name__}")
    file = os.fsencode(path or "")
    given = encode({name: x for name, x in options.items() if x is not None})
    if request is not None:
        settings = request.settings | ({b"cuda": None} if b"device" in given else {}) | given
        run = settings, request.exported, request.training, request.test
        return make_blame(*_core.blame_run(*run, request.recorded, file, float(budget), on_trial))
    if path is None:
        raise InputError(
            "blame needs the Run that halp.train returned, or a trace's file. A run that was "
            "pickled has lost its data, and halp.minimize finds out for itself what limits it"
        )
    return make_blame(*_core.blame_file(file, given, float(budget), on_trial))
