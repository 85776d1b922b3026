"""Plots of traces. Each function draws on `ax`, or on a new figure, and returns the axes.

Series differ in marker and line as well as in colour, and the colours are Okabe and Ito's, which a
colour-blind reader can tell apart.
"""

import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import to_rgb
from matplotlib.patheffects import withStroke
from matplotlib.ticker import FuncFormatter, MaxNLocator, PercentFormatter
from matplotlib.transforms import ScaledTranslation

from ._arrays import Array
from ._core import InputError
from ._trace import Trace

__all__ = ["convergence", "error_budget", "error_by_layer", "exponent_history", "exponents"]

_BLUE, _VERMILION, _GREEN, _ORANGE = "#0072B2", "#D55E00", "#009E73", "#E69F00"
_COLOURS = (_BLUE, _VERMILION, _GREEN, "#000000", "#CC79A7", _ORANGE, "#56B4E9")
_MARKERS = "os^DvPX*"
_LINES = ("-", "--", "-.", ":")

_MEASURES = {
    "full_grad_norm": "Norm of the full gradient",
    "train_loss": "Training loss",
    "test_loss": "Test loss",
    "test_accuracy": "Test accuracy",
}
# The legend's text, and the place among the styles.
_BUDGET = {
    "gradient_norm": ("Full gradient", 3),
    "sampling_noise": ("Sampling noise", 0),
    "rounding_error": ("Rounding error", 1),
}


def convergence(
    traces: Trace | Iterable[Trace] | Mapping[str, Trace],
    measure: str | None = None,
    *,
    ax: Axes | None = None,
) -> Axes:
    """Draws a measure against the epoch, with a line for each run.

    Args:
        traces: One, several, or a dictionary whose keys go in the legend.
        measure: "full_grad_norm", "train_loss", "test_loss" or "test_accuracy". By default the
            first that every run has. A run without the option `full_grad_norm` gives the norms
            that its solver found.
    """
    runs = _named(traces)
    if measure is None:
        complete = all(has_measure(trace, "full_grad_norm") for _, trace in runs)
        measure = "full_grad_norm" if complete else "train_loss"
    if measure not in _MEASURES:
        raise InputError(f"unknown measure {measure!r}: use one of {', '.join(_MEASURES)}")
    if not any(has_measure(trace, measure) for _, trace in runs):
        raise InputError(f"there is no {measure} to plot")

    ax = _axes(ax)
    labels, positive = [], True
    for index, (name, trace) in enumerate(runs):
        epochs, values = _curve(trace, measure)
        ax.plot(epochs, values, **_line_style(index, len(values)))
        remark = " (diverged)" if trace.outcome == "diverged" else ""
        labels.append(name + (remark or ("" if len(values) else " (not recorded)")))
        positive &= len(values) == 0 or values.max() > 0
    if measure == "test_accuracy":
        ax.yaxis.set_major_formatter(PercentFormatter(1))
    elif positive:
        _logarithmic(ax)
    _epoch_axis(ax)
    ax.set_ylabel(_MEASURES[measure])
    _legend(ax, ax.lines[-len(runs) :], labels)
    return ax


def has_measure(trace: Trace, measure: str) -> bool:
    """Whether `convergence` has anything of this measure to draw."""
    return len(_curve(trace, measure)[0]) > 0


def _curve(trace: Trace, measure: str) -> tuple[Array, Array]:
    epochs, values = trace.epochs["epoch"].to_numpy(), trace.epochs[measure].to_numpy()
    if measure == "full_grad_norm" and not np.isfinite(values).any():
        epochs = trace.recenterings["step"].to_numpy() / trace.steps_per_epoch
        values = trace.recenterings[measure].to_numpy()
    finite = np.isfinite(values)
    return epochs[finite], values[finite]


def error_budget(trace: Trace, layer: str | None = None, *, ax: Axes | None = None) -> Axes:
    """Draws the two parts of the error in a step's gradient, beside the gradient itself.

    The run needs the option `error_budget`. Sampling noise is the root mean square over the
    batches. The norms are over the whole model, or over one layer.
    """
    squares = _budget_squares(trace)
    if layer is not None:
        _require_among(layer, squares["layer"], "layer")
        squares = squares[squares["layer"] == layer]
    norms = squares.groupby("step")[list(_BUDGET)].sum(min_count=1) ** 0.5

    ax = _axes(ax)
    epochs = (norms.index.to_numpy() + 1) / trace.steps_per_epoch
    for column, (_, style) in _BUDGET.items():
        ax.plot(epochs, norms[column].to_numpy(), **_line_style(style, len(norms)))
    if (norms > 0).to_numpy().any():
        _logarithmic(ax)
    _epoch_axis(ax)
    _plain(ax.set_ylabel("Norm" if layer is None else f"Norm in {_short(layer)}"))
    _legend(ax, ax.lines[-len(_BUDGET) :], _budget_labels(norms))
    return ax


def error_by_layer(trace: Trace, step: int | None = None, *, ax: Axes | None = None) -> Axes:
    """Draws the same for each layer, at the last sampled step that is not after `step`."""
    squares = _budget_squares(trace)
    step = _last_step(squares, step)
    at_step = squares[squares["step"] == step]
    norms = at_step.groupby("layer", sort=False)[list(_BUDGET)].sum(min_count=1) ** 0.5

    ax = _axes(ax, height=1.6 + 0.25 * len(norms))
    places = np.arange(len(norms))
    for column, (_, style) in _BUDGET.items():
        ax.plot(norms[column].to_numpy(), places, **_line_style(style, 0))[0].set_linestyle("")
    if (norms > 0).to_numpy().any():
        ax.set_xscale("log", nonpositive="mask")
    ax.set_yticks(places, [_short(name) for name in norms.index], parse_math=False, usetex=False)
    ax.set(xlabel=f"Norm at step {step}", ylabel="Layer", ylim=(len(norms) - 0.5, -0.5))
    _legend(ax, ax.lines[-len(_BUDGET) :], _budget_labels(norms))
    return ax


def layer_of(tensor: str) -> str:
    """The layer of a parameter: "fc1" for "fc1.weight"."""
    return tensor.rpartition(".")[0] or tensor


def _budget_squares(trace: Trace) -> pd.DataFrame:
    rows = trace.error_budget
    if rows.empty:
        raise InputError("the trace has no error budget: train with error_budget=True")
    return pd.DataFrame(
        {
            "step": rows["step"],
            "layer": [layer_of(name) for name in rows["tensor"]],
            "gradient_norm": rows["gradient_norm"] ** 2,
            "sampling_noise": rows["sampling_variance"],
            "rounding_error": rows["rounding_error"] ** 2,
        }
    )


def _budget_labels(norms: pd.DataFrame) -> list[str]:
    """A logarithmic axis has no place for zero, so the legend says why points are missing."""
    return [
        text + (" (zero where missing)" if (norms[column] == 0).any() else "")
        for column, (text, _) in _BUDGET.items()
    ]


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
    row = rows[rows["step"] == _last_step(rows, step)].iloc[-1]
    places, shares = _binades(row)
    least, normal, top = _range(row)
    low, high = _window(places[shares > 0], least, top)

    ax = _axes(ax)
    handles: list[Any] = [ax.bar(places + 0.5, 100 * shares, 0.85, color=_BLUE, zorder=2)]
    labels = ["Before rounding" if row["before_rounding"] else "As stored"]
    zones = [
        ("Below the range", low, least, _VERMILION, "///"),
        ("Subnormal", least, min(normal, top), "#777777", ".."),
        ("Above the range", top, high, _ORANGE, "xxx"),
    ]
    for label, start, end, colour, hatch in zones:
        # Fixed point has no normal numbers to tell the others from.
        if max(start, low) < min(end, high) and (label != "Subnormal" or normal < top):
            fill, lines = _tint(colour, 0.12), _tint(colour, 0.5)
            handles.append(ax.axvspan(start, end, fc=fill, ec=lines, linewidth=0.5, hatch=hatch))
            labels.append(label)
    xlabel = "Magnitude" + (" (the first bar counts all below it)" if shares[-1] > 0 else "")
    ax.set(xlim=(low, high), xlabel=xlabel, ylabel="Share of the elements (%)")
    _powers_of_two(ax.xaxis)
    zeros = 100 * row["zeros"] / max(_elements(row), 1)
    facts = f"step {row['step']}, {zeros:.3g}% exact zeros"
    if row["non_finite"] > 0:
        facts += f", {row['non_finite']:.0f} not finite"
    span = f"{_short(row['format'])} covers about {_power(least)} to {_power(top)}"
    scale = f" with the scale {_power(row['scale'])}" if row["scale"] else ""
    _plain(ax.set_title(f"{_short(tensor)}: {facts}\n{span}{scale}", fontsize="medium", loc="left"))
    _legend(ax, handles, labels)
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

    ax = _axes(ax)
    ax.grid(False)
    edges = np.array([0] + [row["step"] + row["before_rounding"] for row in rows])
    edges = edges / trace.steps_per_epoch
    levels = np.arange(low, high + 1)
    mesh = ax.pcolormesh(edges, levels, grid, cmap="viridis_r", vmin=0, rasterized=True)
    ax.figure.colorbar(mesh, ax=ax, label="Share of the elements (%)")
    lines = [
        ax.stairs(top, edges, baseline=None, color="black", linewidth=1.5),
        ax.stairs(least, edges, baseline=None, color=_VERMILION, linewidth=1.5, linestyle="--"),
    ]
    for line in lines:  # To stand out from dark cells too.
        line.set_path_effects([withStroke(linewidth=3, foreground="white")])
    _epoch_axis(ax)
    ax.set(ylim=(low, high), ylabel="Magnitude")
    _powers_of_two(ax.yaxis)
    title = f"{_short(tensor)} in {_short(rows[-1]['format'])}"
    _plain(ax.set_title(title, fontsize="medium", loc="left"))
    limits = {"Largest value": top, "Least positive value": least}
    labels = [
        text + ("" if ((low <= at) & (at <= high)).any() else f" ({_power(at[-1])})")
        for text, at in limits.items()
    ]
    _legend(ax, lines, labels)
    return ax


def _histograms(trace: Trace, tensor: str) -> pd.DataFrame:
    if trace.histograms.empty:
        raise InputError("the trace has no histograms")
    _require_among(tensor, trace.histograms["tensor"], "tensor")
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


def _last_step(rows: pd.DataFrame, step: int | None) -> int:
    steps = rows["step"] if step is None else rows["step"][rows["step"] <= step]
    if steps.empty:
        raise InputError(f"step is {step}, but the first that was recorded is {rows['step'].min()}")
    return int(steps.max())


def _require_among(name: str, names: Iterable[str], what: str) -> None:
    known = list(dict.fromkeys(names))
    if name not in known:
        raise InputError(f"the trace has no {what} {name!r}. It has {', '.join(map(repr, known))}")


def _named(traces: Trace | Iterable[Trace] | Mapping[str, Trace]) -> list[tuple[str, Trace]]:
    if isinstance(traces, Mapping):
        return [(str(name), trace) for name, trace in traces.items()]
    return [(trace.label, trace) for trace in ([traces] if isinstance(traces, Trace) else traces)]


def _axes(ax: Axes | None, height: float = 4.0) -> Axes:
    if ax is None:
        from matplotlib import pyplot  # Only here, so that the report needs no back end.

        ax = pyplot.subplots(figsize=(7.0, height), layout="constrained")[1]
    ax.grid(True, color="#dddddd", linewidth=0.6)
    ax.set_axisbelow(True)
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def _line_style(index: int, points: int) -> dict[str, Any]:
    every = max(1, points // 10)
    return {
        "color": _COLOURS[index % len(_COLOURS)],
        "marker": _MARKERS[index % len(_MARKERS)],
        "linestyle": _LINES[index % len(_LINES)],
        "markevery": (index % every, every),  # Staggered, so that lines that coincide both show.
        "markerfacecolor": "none",
    }


def _tint(colour: str, strength: float) -> tuple[float, ...]:
    """Mixed with white. In an SVG, transparency would fade the hatching too."""
    return tuple(1 - strength * (1 - part) for part in to_rgb(colour))


def _logarithmic(ax: Axes) -> None:
    """A logarithmic y axis, unless the values are so close that it would have no ticks."""
    values = np.concatenate([np.asarray(line.get_ydata(), np.float64) for line in ax.lines])
    positive = values[values > 0]
    if len(positive) > 0 and positive.max() / 10 > positive.min():
        ax.set_yscale("log", nonpositive="mask")
    else:
        ax.ticklabel_format(axis="y", useOffset=False)


def _epoch_axis(ax: Axes) -> None:
    ax.set_xlabel("Epoch")
    ax.xaxis.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10]))


def _powers_of_two(axis: Any) -> None:
    axis.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 4, 5, 10]))
    axis.set_major_formatter(FuncFormatter(lambda exponent, _: f"$2^{{{round(exponent)}}}$"))


def _power(exponent: float) -> str:
    """Such as 2⁻²⁴, for text in which mathematics is switched off."""
    return "2" + str(round(exponent)).translate(str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹"))


def _short(name: str) -> str:
    """A name from a file, on one line of bounded length."""
    name = "".join(c if c.isprintable() else "\N{REPLACEMENT CHARACTER}" for c in name)
    return name if len(name) <= 48 else f"{name[:23]}…{name[-24:]}"


def _plain(text: Any) -> None:
    """Keeps text that may hold a name from being read as mathematics or as TeX."""
    text.set(parse_math=False, usetex=False)


def _legend(ax: Axes, handles: Iterable[Any], labels: list[str]) -> None:
    """Below the axes, where it hides no data."""
    labels, handles = [_short(label) for label in labels], list(handles)
    room = int(18 * ax.bbox.width / ax.figure.dpi)  # In characters, with the margins' share.
    rows = math.ceil(len(labels) / max(1, room // (max(map(len, labels)) + 8)))
    columns = math.ceil(len(labels) / rows)
    # matplotlib fills a column at a time, but the eye reads a row at a time.
    order = sorted(range(len(labels)), key=lambda index: index % columns)
    legend = ax.legend(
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
    for text, index in zip(legend.get_texts(), order, strict=True):
        text.set_text(labels[index])
        _plain(text)
