"""Plots of the error in a step's gradient."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from ._core import InputError
from ._drawing import (
    epoch_axis,
    last_step,
    legend,
    line_style,
    logarithmic,
    plain,
    prepared,
    require_among,
    short,
)
from ._trace import Trace

# The legend's text, and the place among the styles.
_BUDGET = {
    "gradient_norm": ("Full gradient", 3),
    "sampling_noise": ("Sampling noise", 0),
    "rounding_error": ("Rounding error", 1),
}


def error_budget(trace: Trace, layer: str | None = None, *, ax: Axes | None = None) -> Axes:
    """Draws the two parts of the error in a step's gradient, beside the gradient itself.

    The run needs the option `error_budget`. Sampling noise is the root mean square over the
    batches. The norms are over the whole model, or over one layer.
    """
    squares = _budget_squares(trace)
    if layer is not None:
        require_among(layer, squares["layer"], "layer")
        squares = squares[squares["layer"] == layer]
    norms = squares.groupby("step")[list(_BUDGET)].sum(min_count=1) ** 0.5

    ax = prepared(ax)
    epochs = (norms.index.to_numpy() + 1) / trace.steps_per_epoch
    for column, (_, style) in _BUDGET.items():
        ax.plot(epochs, norms[column].to_numpy(), **line_style(style, len(norms)))
    if (norms > 0).to_numpy().any():
        logarithmic(ax)
    epoch_axis(ax)
    plain(ax.set_ylabel("Norm" if layer is None else f"Norm in {short(layer)}"))
    legend(ax, ax.lines[-len(_BUDGET) :], _budget_labels(norms))
    return ax


def error_by_layer(trace: Trace, step: int | None = None, *, ax: Axes | None = None) -> Axes:
    """Draws the same for each layer, at the last sampled step that is not after `step`."""
    squares = _budget_squares(trace)
    step = last_step(squares, step)
    at_step = squares[squares["step"] == step]
    norms = at_step.groupby("layer", sort=False)[list(_BUDGET)].sum(min_count=1) ** 0.5

    ax = prepared(ax, height=1.6 + 0.25 * len(norms))
    places = np.arange(len(norms))
    for column, (_, style) in _BUDGET.items():
        ax.plot(norms[column].to_numpy(), places, **line_style(style, 0))[0].set_linestyle("")
    if (norms > 0).to_numpy().any():
        ax.set_xscale("log", nonpositive="mask")
    ax.set_yticks(places, [short(name) for name in norms.index], parse_math=False, usetex=False)
    ax.set(xlabel=f"Norm at step {step}", ylabel="Layer", ylim=(len(norms) - 0.5, -0.5))
    legend(ax, ax.lines[-len(_BUDGET) :], _budget_labels(norms))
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
