"""Plots of a tensor's magnitudes against its format's range."""

import math
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.patheffects import withStroke
from matplotlib.ticker import FuncFormatter, MaxNLocator

from ._arrays import Array
from ._core import InputError
from ._drawing import (
    BLUE,
    ORANGE,
    VERMILION,
    epoch_axis,
    last_step,
    legend,
    plain,
    prepared,
    require_among,
    short,
    tint,
)
from ._trace import Trace


def exponents(
    trace: Trace, tensor: str, step: int | None = None, *, ax: Axes | None = None
) -> Axes:
    """Draws a histogram of a tensor's magnitudes, with its scale, against its format's range.

    Args:
        tensor: A name in `trace.histograms`, such as "linear.weight delta". Where the trace has
            the values both before and after rounding, those before are drawn.
        step: The last histogram that is not after this step is drawn; by default the last of all.
    """
    rows = _histograms(trace, tensor)
    row = rows[rows["step"] == last_step(rows, step)].iloc[-1]
    places, shares = _binades(row)
    least, normal, top = _range(row)
    low, high = _window(places[shares > 0], least, top)

    ax = prepared(ax)
    handles: list[Any] = [ax.bar(places + 0.5, 100 * shares, 0.85, color=BLUE, zorder=2)]
    labels = ["Before rounding" if row["before_rounding"] else "As stored"]
    zones = [
        ("Below the range", low, least, VERMILION, "///"),
        ("Subnormal", least, min(normal, top), "#777777", ".."),
        ("Above the range", top, high, ORANGE, "xxx"),
    ]
    for label, start, end, colour, hatch in zones:
        # Fixed point has no normal numbers to tell the others from.
        if max(start, low) < min(end, high) and (label != "Subnormal" or normal < top):
            fill, lines = tint(colour, 0.12), tint(colour, 0.5)
            handles.append(ax.axvspan(start, end, fc=fill, ec=lines, linewidth=0.5, hatch=hatch))
            labels.append(label)
    xlabel = "Magnitude" + (" (the first bar counts all below it)" if shares[-1] > 0 else "")
    ax.set(xlim=(low, high), xlabel=xlabel, ylabel="Share of the elements (%)")
    _powers_of_two(ax.xaxis)
    zeros = 100 * row["zeros"] / max(_elements(row), 1)
    facts = f"step {row['step']}, {zeros:.3g}% exact zeros"
    if row["non_finite"] > 0:
        facts += f", {row['non_finite']:.0f} not finite"
    span = f"{short(row['format'])} covers about {_power(least)} to {_power(top)}"
    scale = f" with the scale {_power(row['scale'])}" if row["scale"] else ""
    plain(ax.set_title(f"{short(tensor)}: {facts}\n{span}{scale}", fontsize="medium", loc="left"))
    legend(ax, handles, labels)
    return ax


def exponent_history(trace: Trace, tensor: str, *, ax: Axes | None = None) -> Axes:
    """Draws all of a tensor's histograms side by side, with the range that its scale gave it."""
    rows = [row for _, row in _histograms(trace, tensor).drop_duplicates("step").iterrows()]
    binades = [_binades(row) for row in rows]
    least, _, top = np.array([_range(row) for row in rows]).T
    used = np.concatenate([places[shares > 0] for places, shares in binades])
    low, high = _window(used, least.min(), top.max())
    grid = np.full((high - low, len(rows)), np.nan)
    for column, (places, shares) in enumerate(binades):
        grid[places[shares > 0] - low, column] = 100 * shares[shares > 0]

    ax = prepared(ax)
    ax.grid(False)
    edges = np.array([0] + [row["step"] + row["before_rounding"] for row in rows])
    edges = edges / trace.steps_per_epoch
    levels = np.arange(low, high + 1)
    mesh = ax.pcolormesh(edges, levels, grid, cmap="viridis_r", vmin=0, rasterized=True)
    ax.figure.colorbar(mesh, ax=ax, label="Share of the elements (%)")
    lines = [
        ax.stairs(top, edges, baseline=None, color="black", linewidth=1.5),
        ax.stairs(least, edges, baseline=None, color=VERMILION, linewidth=1.5, linestyle="--"),
    ]
    for line in lines:  # To stand out from dark cells too.
        line.set_path_effects([withStroke(linewidth=3, foreground="white")])
    epoch_axis(ax)
    ax.set(ylim=(low, high), ylabel="Magnitude")
    _powers_of_two(ax.yaxis)
    title = f"{short(tensor)} in {short(rows[-1]['format'])}"
    plain(ax.set_title(title, fontsize="medium", loc="left"))
    limits = {"Largest value": top, "Least positive value": least}
    labels = [
        text + ("" if ((low <= at) & (at <= high)).any() else f" ({_power(at[-1])})")
        for text, at in limits.items()
    ]
    legend(ax, lines, labels)
    return ax


def _histograms(trace: Trace, tensor: str) -> pd.DataFrame:
    if trace.histograms.empty:
        raise InputError("the trace has no histograms")
    require_among(tensor, trace.histograms["tensor"], "tensor")
    named = trace.histograms[trace.histograms["tensor"] == tensor]
    chosen = named["before_rounding"] == named["before_rounding"].max()
    rows: pd.DataFrame = named[chosen].fillna({"scale": 0, "top_exponent": 0})
    # A double's exponents are within ±1100, and a scale's within twice that.
    sound = rows[["scale", "top_exponent"]].abs().le(4096).all(axis=1)
    limits = rows[["min_positive", "min_normal", "max"]]
    if not (sound.all() and ((limits >= 0) & (limits < np.inf)).to_numpy().all()):
        raise InputError(f"the trace is damaged: a histogram of {tensor!r} has an impossible range")
    return rows


def _counts(row: Any) -> Array:
    return np.asarray(row.filter(regex=r"^bin\d+$"), dtype=np.float64)


def _elements(row: Any) -> float:
    return float(_counts(row).sum() + row["zeros"] + row["non_finite"])


def _binades(row: Any) -> tuple[Array, Array]:
    """The exponent of each bin, scale included, and its share of the elements."""
    counts = _counts(row)
    places = int(row["top_exponent"] + row["scale"]) - np.arange(len(counts))
    return places, counts / max(_elements(row), 1)


def _range(row: Any) -> tuple[float, float, float]:
    """log₂ of the least positive, least normal and largest values, scale included."""
    least, normal, top = (
        math.log2(row[key] or row["min_positive"] or 1) + row["scale"]
        for key in ("min_positive", "min_normal", "max")
    )
    return least, normal, top


def _window(used: Array, least: float, top: float) -> tuple[int, int]:
    """The exponents to show: the data's, and each end of the range unless it would dwarf them."""
    if len(used) == 0:
        return math.floor(least) - 2, math.ceil(top) + 2
    low, high, reach = used.min(), used.max() + 1, 64
    low = min(low, least) if least > low - reach else low
    high = max(high, top) if top < high + reach else high
    return math.floor(low) - 2, math.ceil(high) + 2


def _powers_of_two(axis: Any) -> None:
    axis.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 4, 5, 10]))
    axis.set_major_formatter(FuncFormatter(lambda exponent, _: f"$2^{{{round(exponent)}}}$"))


def _power(exponent: float) -> str:
    """Such as 2⁻²⁴, for text in which mathematics is switched off."""
    return "2" + str(round(exponent)).translate(str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹"))
