"""Running a sweep."""

import json
import numbers
import os
import sys
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np

from . import _core
from ._arrays import default_float_environment
from ._core import InputError
from ._sweep import Sweep, load_sweep

Table = Mapping[str, object]

# A run needs the extension alone, and so need not wait for NumPy to load.
_CHILD = (
    "import os, sys; sys.path.append(sys.argv[1]); import _core; "
    "_core.run_in_child([os.fsencode(word) for word in sys.argv[2:]])"
)


def sweep(
    *,
    out: str | os.PathLike[str],
    train: Table | None = None,
    grid: Table | None = None,
    solver: Mapping[str, Table] | None = None,
    variant: Sequence[Table] | None = None,
    name: str | None = None,
    jobs: int | None = None,
    threads: int | None = None,
) -> Sweep:
    """Trains over a grid of options, as `halp sweep` does, and reads the results.

    Called again, it does only the runs that are missing. Ctrl-C stops the runs, and is then raised.
    A run that fails or diverges raises nothing: see `Sweep.counts`.

    Args:
        out: The folder for the runs and summary.csv.
        train: The options of every run, by the keywords of `halp.train`. As in a sweep file, a
            list for an option that takes one value varies it. Data must be a name or a file.
        grid: The options to vary, each with a list or a range such as "2..8".
        solver: For the name of a solver, the options that are its own.
        variant: Named sets of options, each with the key "name".
        name: For reports. By default the folder's.
        jobs: Runs at once. By default one for each core, or 1 on a GPU.
        threads: CPU threads of each run. By default the cores are shared out.

    Raises:
        InputError: For a bad option or file, before any run starts.
    """
    if "\0" in os.fsdecode(out) or not os.fsdecode(out):
        raise InputError(f"out must be the path of a folder, not {out!r}")
    for key, count in ("jobs", jobs), ("threads", threads):
        if count is not None and not (isinstance(count, numbers.Integral) and 0 < count < 2**31):
            raise InputError(f"{key} must be a positive whole number, not {count!r}")
    name = name or Path(os.fsdecode(out)).absolute().name
    tables = {"name": name, "train": train, "grid": grid, "solver": solver, "variant": variant}
    text = "".join(f"{key} = {_toml(table, key)}\n" for key, table in tables.items() if table)
    command = [sys.executable, "-I", "-S", "-c", _CHILD, str(Path(_core.__file__).parent)]
    words = [os.fsencode(word) for word in command]
    _core.sweep(os.fsencode(text), os.fsencode(out), words, int(jobs or 0), int(threads or 0))
    return load_sweep(out)


@default_float_environment
def _toml(value: object, key: str) -> str:
    """A value as a sweep file has it."""
    if key == "dataset" and isinstance(value, np.ndarray) and value.dtype.kind not in "UO":
        raise InputError("a sweep's dataset is a name or a file: save arrays with numpy.savez")
    if key == "model" and callable(value):
        raise InputError("a sweep's model is a name or a file: save a module with halp.export_onnx")
    if isinstance(value, np.ndarray):
        value = value.tolist()
    if value is None and key in ("shuffle", "header"):  # For any other, false is the default.
        raise InputError(f"in a sweep {key} is True or False: leave it out for its default")
    if value is None or isinstance(value, bool | np.bool_):
        return "true" if value else "false"
    if isinstance(value, str | bytes | os.PathLike):
        text = os.fsdecode(value)
        if text.encode(errors="ignore").decode() != text:
            raise InputError(f"in a sweep {key} must be valid UTF-8, but is {text!r}")
        return json.dumps(text, ensure_ascii=False)
    if isinstance(value, numbers.Real):
        return str(int(value)) if isinstance(value, numbers.Integral) else repr(float(value))
    if isinstance(value, Mapping):
        pairs = (f"{_toml(str(k), key)} = {_toml(v, str(k))}" for k, v in value.items())
        return "{" + ", ".join(pairs) + "}"
    if isinstance(value, Iterable):
        return "[" + ", ".join(_toml(item, key) for item in value) + "]"
    raise InputError(f"{key} must be a string, a number or a list, not {type(value).__name__}")
