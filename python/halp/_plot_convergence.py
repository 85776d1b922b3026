"""Plots of a measure against the epoch."""

from collections.abc import Iterable, Mapping

import numpy as np
from matplotlib.axes import Axes

from ._arrays import Array
from ._core import InputError
from ._drawing import epoch_axis, legend, line_style, measure_axis, prepared, require_measure, short
from ._labels import differences
from ._sweep import Sweep
from ._sweep_series import chosen_measure, mishaps, settings
from ._trace import Trace

_LONGEST = 80  # Characters of a label that fit under a plot.


def convergence(
    traces: Trace | Iterable[Trace] | Mapping[str, Trace] | Sweep,
    measure: str | None = None,
    *,
    ax: Axes | None = None,
) -> Axes:
    """Draws a measure against the epoch, with a line for each run.

    Args:
        traces: One, several, or a dictionary whose keys go in the legend. Or a sweep: each of its
            settings gets the mean over the seeds that finished, in a band from least to greatest.
        measure: "full_grad_norm", "train_loss", "test_loss", "train_accuracy" or "test_accuracy".
            By default the first that every run has. A trace without the option `full_grad_norm`
            gives the norms that its solver found.
    """
    if isinstance(traces, Sweep):
        measure = chosen_measure(traces, measure, ["full_grad_norm", "train_loss"])
        return draw_means(settings(traces), measure, ax=ax)
    runs = _named(traces)
    if measure is None:
        complete = all(has_measure(trace, "full_grad_norm") for _, trace in runs)
        measure = "full_grad_norm" if complete else "train_loss"
    require_measure(measure)
    if not any(has_measure(trace, measure) for _, trace in runs):
        raise InputError(f"there is no {measure} to plot")

    ax = prepared(ax)
    labels = []
    for index, (name, trace) in enumerate(runs):
        epochs, values = _curve(trace, measure)
        ax.plot(epochs, values, **line_style(index, len(values)))
        remark = " (diverged)" if trace.outcome == "diverged" else ""
        labels.append(
            short(name, _LONGEST) + (remark or ("" if len(values) else " (not recorded)"))
        )
    return _finished(ax, measure, labels)


def draw_means(parts: list[tuple[str, Sweep]], measure: str, *, ax: Axes | None) -> Axes:
    ax = prepared(ax)
    labels = []
    for index, (name, setting) in enumerate(parts):
        finished = setting.runs.index[setting.runs["status"] == "finished"]
        rows = setting.epochs
        if len(finished) > 0:  # Otherwise, the way in which they diverged is all there is to see.
            rows = rows[rows["run"].isin(finished)]
        curve = rows.groupby("epoch")[measure].agg(["mean", "min", "max"]).dropna()
        epochs, style = curve.index.to_numpy(), line_style(index, len(curve))
        ax.plot(epochs, curve["mean"].to_numpy(), **style)
        if len(finished) > 1:
            ax.fill_between(epochs, curve["min"], curve["max"], fc=style["color"], alpha=0.15)
        remark = mishaps(setting) or ("" if len(curve) else "not recorded")
        labels.append(f"{name} ({remark})" if remark else name)
    return _finished(ax, measure, labels)


def _finished(ax: Axes, measure: str, labels: list[str]) -> Axes:
    measure_axis(ax, measure)
    epoch_axis(ax)
    legend(ax, ax.lines[-len(labels) :], labels)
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


def _named(traces: Trace | Iterable[Trace] | Mapping[str, Trace]) -> list[tuple[str, Trace]]:
    if isinstance(traces, Mapping):
        return [(str(name), trace) for name, trace in traces.items()]
    runs = [traces] if isinstance(traces, Trace) else list(traces)
    labels = [trace.label for trace in runs]
    if len(runs) > 1 and max(map(len, labels)) > _LONGEST:  # Cutting them could make two alike.
        labels = [
            text or "no further override" for text in differences([trace.config for trace in runs])
        ]
    return list(zip(labels, runs, strict=True))
