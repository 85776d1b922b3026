"""Divides a sweep's runs among the lines and panels of its plots, and names those."""

import re
from collections.abc import Mapping, Sequence

from ._core import InputError
from ._drawing import require_measure, short
from ._sweep import Sweep, value_text

#: How plots and reports speak of the runs that did not finish.
MISHAPS = {"diverged": "diverged", "failed": "failed", "missing": "not run"}


def varied(sweep: Sweep, columns: Sequence[str]) -> list[str]:
    return [x for x in dict.fromkeys(columns) if sweep.runs[x].nunique(dropna=False) > 1]


def format_axes(sweep: Sweep) -> list[str]:
    """The axes that only spell the column `format`. A second role's format is not one."""
    return [
        axis
        for axis in sweep.axes
        if re.search(r"(^|_)(format|exponent_bits|mantissa_bits)$", axis)
        and sweep.runs.groupby("format")[axis].nunique().max() <= 1
    ]


def series(sweep: Sweep, apart_from: Sequence[str] | None = None) -> list[tuple[str, Sweep]]:
    """Named parts, whose runs differ only in the seed and these axes: by default the format's."""
    free = ["seed", *(format_axes(sweep) if apart_from is None else apart_from)]
    axes = [axis for axis in sweep.axes if axis not in free]
    return _named(sweep, axes, sweep.split(*axes, *({"solver"} - {*free})))


def settings(sweep: Sweep) -> list[tuple[str, Sweep]]:
    """Named parts, whose runs differ only in the seed."""
    axes = varied_settings(sweep)
    return _named(sweep, axes, sweep.split(*axes, "solver", "format"))


def varied_settings(sweep: Sweep) -> list[str]:
    """The columns in which the settings differ, with one for the format however it is spelt."""
    spelling = format_axes(sweep)
    return varied(sweep, ["format" if x in spelling else x for x in sweep.axes if x != "seed"])


def _named(sweep: Sweep, axes: Sequence[str], parts: list[Sweep]) -> list[tuple[str, Sweep]]:
    shown = varied(sweep, axes)
    return [(name_of(part, shown), part) for part in parts]


def name_of(part: Sweep, axes: Sequence[str]) -> str:
    """Such as "halp, e4m3, alpha = 0.1", from the first run's values on these axes."""
    cells = {axis: part.runs[axis].iloc[0] for axis in axes}
    if not isinstance(cells.get("variant"), str) and not varied(part, ["solver"]):
        cells = {"solver": part.runs["solver"].iloc[0]} | cells
    return cells_name(cells)


def cells_name(cells: Mapping[str, object]) -> str:
    words = [
        ("" if axis in ("solver", "format", "variant") else f"{axis} = ")
        + short(value_text(value), 80)
        for axis, value in cells.items()
        if value is not None and value == value
    ]
    return ", ".join(dict.fromkeys(words))  # A variant may have the name of its format.


def mishaps(sweep: Sweep) -> str:
    """Such as "2 of 70 diverged, 1 failed". Empty if all runs finished."""
    counts, total = sweep.counts, len(sweep.runs)
    found = [(counts[status], word) for status, word in MISHAPS.items() if counts[status]]
    if not found or found[0][0] == total:
        return found[0][1] if found else ""
    return ", ".join(
        f"{n}{'' if i else f' of {total}'} {word}" for i, (n, word) in enumerate(found)
    )


def is_recorded(sweep: Sweep, measure: str) -> bool:
    return bool(sweep.epochs[measure].notna().any())


def main_measures(sweep: Sweep) -> list[str]:
    """How well the model does, and then how near the optimum it is."""
    second = chosen_measure(sweep, None, ["full_grad_norm", "train_loss"])
    return list(dict.fromkeys([chosen_measure(sweep, None), second]))


def chosen_measure(
    sweep: Sweep,
    measure: str | None,
    preferred: Sequence[str] = ("test_accuracy", "test_loss", "train_loss"),
) -> str:
    """`measure` once it is checked, or else the first of `preferred` that the sweep has."""
    if measure is None:
        return next((x for x in preferred if is_recorded(sweep, x)), preferred[-1])
    require_measure(measure)
    if not is_recorded(sweep, measure) and not sweep.epochs.empty:
        advice = ": sweep with full-grad-norm = true" if measure == "full_grad_norm" else ""
        raise InputError(f"no run of the sweep has a {measure}{advice}")
    return measure
