"""What rounding has done in each converted layer, as a frame and as a plot."""

import math
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from . import _torch_state
from ._core import InputError
from ._torch_layers import Converted, buffer_name
from ._torch_recipe import PRODUCTS, products_of

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MEASURES = {
    "error": "Relative error",
    "underflow": "Share that underflowed",
    "clipped": "Share that was clipped",
    "nonfinite": "Share that is not finite",
}


def report(model: Any, *, reset: bool = False) -> pd.DataFrame:
    """What rounding has done to each operand of each converted layer, over all passes so far.

    Args:
        model: One that `convert` has changed.
        reset: Start counting afresh after this report.

    Returns:
        A frame with a row for each layer and operand that has a format. `layer`, `product`,
        `operand` and `format` name it, and `elements` counts what was rounded. `error` is the norm
        of the errors over that of the values. `underflow`, `clipped` and `nonfinite` are the shares
        of the elements that became zero, lay outside the format's range, or ended as infinity or
        NaN. These four are NaN for a product that has not run.
    """
    layers = {name: x for name, x in model.named_modules() if isinstance(x, Converted)}
    if not layers:
        raise InputError("the model has no converted layer: call halp.torch.convert first")
    rows = []
    for name, layer in layers.items():
        operands = [
            (product, role, operand)
            for product, (pair, _) in zip(PRODUCTS, products_of(layer.halp_recipe), strict=True)
            for role, operand in zip(PRODUCTS[product], pair, strict=True)
        ]
        for site in layer.halp_sites:
            tallies = _torch_state.rows(getattr(layer, buffer_name(site)))[
                :, : len(_torch_state.TALLY)
            ]
            for (product, role, operand), tally in zip(operands, tallies.tolist(), strict=True):
                if operand is not None:
                    where = ".".join(filter(None, (name, site)))
                    rows.append((where, product, role, operand.format, *_measures(*tally)))
            if reset:
                tallies.zero_()
    return pd.DataFrame(
        rows, columns=["layer", "product", "operand", "format", "elements", *_MEASURES]
    )


def _measures(
    elements: float, nonfinite: float, signal: float, error: float, underflow: float, clipped: float
) -> tuple[float, ...]:
    if elements == 0:
        return 0, *[math.nan] * len(_MEASURES)
    relative = math.sqrt(error / signal) if signal else math.nan if nonfinite else 0.0
    return int(elements), relative, underflow / elements, clipped / elements, nonfinite / elements


def plot_report(frame: Any, measure: str = "error", *, ax: "Axes | None" = None) -> "Axes":
    """Draws one measure of a report, with a row for each layer and a mark for each operand.

    Args:
        frame: What `report` returned, or some of its rows. A converted model stands for its report.
        measure: "error", "underflow", "clipped" or "nonfinite".
        ax: Where to draw. By default on a new figure.
    """
    from matplotlib.ticker import PercentFormatter

    from ._drawing import BLUE, GREEN, VERMILION, prepared

    if measure not in _MEASURES:
        raise InputError(f"unknown measure {measure!r}: use one of {', '.join(_MEASURES)}")
    rows = frame if isinstance(frame, pd.DataFrame) else report(frame)
    rows = rows[rows["elements"] > 0]
    if rows.empty:
        raise InputError("no operand has been rounded yet: run the model first")
    layers = pd.Index(rows["layer"].unique())
    ax = prepared(ax, height=min(1.6 + 0.2 * len(layers), 200))
    colours = {"input": BLUE, "weight": GREEN, "gradient": VERMILION}
    for product, marker in zip(PRODUCTS, "o^x", strict=True):
        for operand in PRODUCTS[product]:
            own = rows[(rows["product"] == product) & (rows["operand"] == operand)]
            if not own.empty:
                label = f"{operand}, {product.replace('_', ' ')}"
                places = layers.get_indexer(pd.Index(own["layer"]))
                ax.plot(
                    own[measure], places, marker, color=colours[operand], label=label, clip_on=False
                )
    ax.set_yticks(np.arange(len(layers)), list(layers), fontsize="small", parse_math=False)
    ax.set(xlabel=_MEASURES[measure], xlim=(0, None), ylim=(len(layers) - 0.5, -0.5))
    ax.xaxis.set_major_formatter(PercentFormatter(1))
    ax.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False, fontsize="small")
    return ax
