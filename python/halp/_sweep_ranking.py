"""Which settings of a sweep did best, and which are its full-precision references."""

import shlex

import pandas as pd

from ._drawing import is_accuracy
from ._sweep import Sweep
from ._sweep_series import cells_name, varied_settings

_FULL = {"fp32", "fp64", "e8m23", "e11m52"}


def ranked(table: pd.DataFrame, measure: str) -> pd.DataFrame:
    """The rows of a summary from the best to the worst, and among equals from the fewest bits.

    A setting with a seed that diverged or failed is left out.
    """
    sound = table[(table["diverged"] + table["failed"] == 0) & table[measure].notna()]
    return sound.sort_values([measure, "bits"], ascending=[not is_accuracy(measure), True])


def best_setting(sweep: Sweep, measure: str, among: Sweep) -> tuple[str, "pd.Series[float]"] | None:
    """The name and the summary's row of the best, if any has a result. `among` is the whole."""
    order = ranked(sweep.summary(), measure)
    if order.empty:
        return None
    row = order.iloc[0]
    axes = [*varied_settings(among), "format"]
    is_variant = isinstance(row.get("variant"), str) and "variant" in axes
    return cells_name({axis: row[axis] for axis in ["solver"] * (not is_variant) + axes}), row


def _is_full_precision(command: str, solver: str) -> bool:
    """Whether nothing in a run is narrower than fp32. Its column `bits` speaks for one role."""
    formats = {"--format": "fp32" if solver in ("sgd", "svrg") else "fp16"}
    for word in shlex.split(command):
        flag, _, value = word.partition("=")
        if flag == "--rounding" and value == "void":
            return True
        if flag == "--layer":
            formats[word] = value.rpartition("=")[2] if value.count("=") == 1 else "several"
        elif flag == "--accumulate" or (flag.endswith("format") and flag != "--data-format"):
            formats[flag] = value
    return {name.lower() for name in formats.values()} <= _FULL


def apart(sweep: Sweep) -> tuple[Sweep, Sweep | None]:
    """The narrow runs, and those in full precision. Without both kinds: all the runs, and None."""
    runs = sweep.runs
    full = [
        bits >= 32 and _is_full_precision(command, solver)
        for bits, command, solver in zip(runs["bits"], runs["command"], runs["solver"], strict=True)
    ]
    if all(full) or not any(full):
        return sweep, None
    return sweep._part(runs[[not each for each in full]]), sweep._part(runs[full])


def reference(sweep: Sweep, measure: str) -> tuple[str, "pd.Series[float]"] | None:
    """As best_setting, for the runs in full precision beside narrow ones."""
    full = apart(sweep)[1]
    return None if full is None else best_setting(full, measure, sweep)
