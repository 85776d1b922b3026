"""The look that all plots share, and the small checks of their arguments."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import to_rgb
from matplotlib.ticker import MaxNLocator, PercentFormatter
from matplotlib.transforms import ScaledTranslation

from ._core import InputError, metrics

BLUE, VERMILION, GREEN, ORANGE = "#0072B2", "#D55E00", "#009E73", "#E69F00"
_COLOURS = (BLUE, VERMILION, GREEN, "#000000", "#CC79A7", ORANGE, "#56B4E9")
_MARKERS = "os^DvPX*"
_LINES = ("-", "--", "-.", ":")

MEASURES = {
    name: label.replace("train", "training").capitalize()
    for name, label, _ in metrics
    if name != "train_seconds"
}
MEASURES |= {"full_grad_norm": "Norm of the full gradient"}  # An axis has room to say which.


def require_measure(measure: str) -> None:
    if measure not in MEASURES:
        raise InputError(f"unknown measure {measure!r}: use one of {', '.join(MEASURES)}")


def is_accuracy(measure: str) -> bool:
    return any(name == measure and fraction for name, _, fraction in metrics)


def last_step(rows: pd.DataFrame, step: int | None) -> int:
    steps = rows["step"] if step is None else rows["step"][rows["step"] <= step]
    if steps.empty:
        raise InputError(f"step is {step}, but the first that was recorded is {rows['step'].min()}")
    return int(steps.max())


def require_among(name: str, names: Iterable[str], what: str) -> None:
    known = list(dict.fromkeys(names))
    if name not in known:
        raise InputError(f"the trace has no {what} {name!r}. It has {', '.join(map(repr, known))}")


def prepared(ax: Axes | None, height: float = 4.0) -> Axes:
    if ax is None:
        from matplotlib import pyplot  # Only here, so that the report needs no back end.

        ax = pyplot.subplots(figsize=(7.0, height), layout="constrained")[1]
    ax.grid(True, color="#dddddd", linewidth=0.6)
    ax.set_axisbelow(True)
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def line_style(index: int, points: int) -> dict[str, Any]:
    every = max(1, points // 10)
    return {
        "color": _COLOURS[index % len(_COLOURS)],
        "marker": _MARKERS[index % len(_MARKERS)],
        "linestyle": _LINES[index % len(_LINES)],
        "markevery": (index % every, every),  # Staggered, so that lines that coincide both show.
        "markerfacecolor": "none",
    }


def tint(colour: str, strength: float) -> tuple[float, ...]:
    """Mixed with white. In an SVG, transparency would fade the hatching too."""
    return tuple(1 - strength * (1 - part) for part in to_rgb(colour))


def logarithmic(ax: Axes) -> None:
    """A logarithmic y axis, unless the values are so close that it would have no ticks."""
    values = np.concatenate([np.asarray(line.get_ydata(), np.float64) for line in ax.lines])
    positive = values[values > 0]
    if len(positive) > 0 and positive.max() / 10 > positive.min():
        ax.set_yscale("log", nonpositive="mask")
    else:
        ax.ticklabel_format(axis="y", useOffset=False)


def measure_axis(ax: Axes, measure: str) -> None:
    """Labels the y axis, and scales it for the lines that have been drawn."""
    drawn = [np.asarray(line.get_ydata(), np.float64) for line in ax.lines]
    if is_accuracy(measure):
        ax.yaxis.set_major_formatter(PercentFormatter(1))
    elif all((values > 0).any() or np.isnan(values).all() for values in drawn):
        logarithmic(ax)
    ax.set_ylabel(MEASURES[measure])


def epoch_axis(ax: Axes) -> None:
    ax.set_xlabel("Epoch")
    ax.xaxis.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10]))


def short(name: str, most: int = 48) -> str:
    """A name from a file, on one line of bounded length."""
    name = "".join(c if c.isprintable() else "\N{REPLACEMENT CHARACTER}" for c in name)
    return name if len(name) <= most else f"{name[: most // 2 - 1]}…{name[-(most // 2) :]}"


def plain(text: Any) -> None:
    """Keeps text that may hold a name from being read as mathematics or as TeX."""
    text.set(parse_math=False, usetex=False)


def legend(ax: Axes, handles: Iterable[Any], labels: list[str]) -> None:
    """Below the axes, where it hides no data."""
    handles = list(handles)
    room = int(18 * ax.bbox.width / ax.figure.dpi)  # In characters, with the margins' share.
    rows = math.ceil(len(labels) / max(1, room // (max(map(len, labels)) + 8)))
    columns = math.ceil(len(labels) / rows)
    # matplotlib fills a column at a time, but the eye reads a row at a time.
    order = sorted(range(len(labels)), key=lambda index: index % columns)
    box = ax.legend(
        [handles[index] for index in order],
        ["-"] * len(labels),  # matplotlib would leave out a label that starts with "_".
        loc="upper center",
        bbox_to_anchor=(0.5, 0),
        bbox_transform=ax.transAxes + ScaledTranslation(0, -0.5, ax.figure.dpi_scale_trans),
        ncols=columns,
        frameon=False,
        fontsize="small",
        handlelength=3,
    )
    for text, index in zip(box.get_texts(), order, strict=True):
        text.set_text(labels[index])
        plain(text)
