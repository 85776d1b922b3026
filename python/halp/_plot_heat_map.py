"""A sweep's results on a grid of two axes."""

import math
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm, Normalize
from matplotlib.figure import Figure
from matplotlib.patches import Patch, Polygon
from matplotlib.ticker import PercentFormatter

from ._core import InputError
from ._drawing import MEASURES, VERMILION, is_accuracy, legend, plain, prepared, short, tint
from ._sweep import FORMAT_COLUMNS, Sweep, listed, value_text
from ._sweep_series import MISHAPS, chosen_measure, format_axes, name_of, series, varied

# The colour and the hatching of a cell without a number.
_GAPS = {
    "diverged": (VERMILION, "////"),
    "failed": ("#CC79A7", "xxx"),
    "not run": ("#777777", ".."),
    "no value": ("#777777", "||"),
}
_LEAST_POINTS = 5  # Smaller type is left out.


def heat_map(
    sweep: Sweep,
    measure: str | None = None,
    *,
    x: str = "mantissa_bits",
    y: str = "exponent_bits",
    ax: Axes | None = None,
    **where: object,
) -> Axes:
    """Draws a result for each format: its mean and standard deviation over the finished seeds.

    Brighter is better. The colours span all of `sweep`, so that maps of its parts can be compared.

    Args:
        measure: As for `convergence`. By default the test accuracy, or failing that a loss.
        x, y: Any two axes.
        where: A value for each other axis but the seed, such as `solver="halp"`.
    """
    measure = chosen_measure(sweep, measure)
    part = sweep.select(**where)
    if problem := obstacle(part, x, y):
        raise InputError(problem)
    return draw(part, measure, x, y, colours(sweep, measure), title(sweep, part, x, y), ax=ax)


def heat_maps(
    sweep: Sweep,
    measure: str | None = None,
    *,
    x: str = "mantissa_bits",
    y: str = "exponent_bits",
) -> Figure:
    """A new figure, with a `heat_map` for each solver and each value of the other axes."""
    from matplotlib import pyplot

    measure = chosen_measure(sweep, measure)
    parts = [part for _, part in series(sweep, _spanned(sweep, x, y))]
    if len(parts) > 24:
        raise InputError(f"that would be {len(parts)} maps: use `select` to leave at most 24")
    for part in parts:
        if problem := obstacle(part, x, y):
            raise InputError(problem)
    heights = [height(part, y) for part in parts]
    figure = pyplot.figure(figsize=(7.5, sum(heights)), layout="constrained")
    panels = figure.subplots(len(parts), squeeze=False, height_ratios=heights)[:, 0]
    scale = colours(sweep, measure)
    for part, ax in zip(parts, panels, strict=True):
        draw(part, measure, x, y, scale, title(sweep, part, x, y), ax=ax)
    return figure


def _spanned(sweep: Sweep, x: str, y: str) -> list[str]:
    """The axes that the map itself stands for."""
    if x == y:
        raise InputError(f"x and y are both {x}")
    known = [
        axis for axis in dict.fromkeys([*sweep.axes, "solver", *FORMAT_COLUMNS]) if axis != "seed"
    ]
    for axis in {x, y} - {*known}:
        raise InputError(f"a heat map cannot run along {axis!r}: use {', '.join(known)}")
    whole = "format" in (x, y) or {x, y} == {"exponent_bits", "mantissa_bits"}
    return [x, y, *(format_axes(sweep) if whole else [])]


def obstacle(sweep: Sweep, x: str, y: str) -> str:
    """Why these runs are not one map, or nothing."""
    free = ["seed", *_spanned(sweep, x, y)]
    others = varied(sweep, [axis for axis in ("solver", *sweep.axes) if axis not in free])
    if others:
        choices = "; ".join(f"{axis}: {listed(sweep.runs[axis])}" for axis in others)
        return f"the runs differ in more than {y} and {x}. Use heat_maps, or choose one {choices}"
    table = sweep.summary()
    shared = table[table.duplicated([x, y], keep=False)]
    if not shared.empty:
        return f"{listed(shared['format'])} would share cells: select formats, or give x='format'"
    return ""


def title(sweep: Sweep, part: Sweep, x: str, y: str) -> str:
    """What all of the part's runs share."""
    free = _spanned(sweep, x, y)
    axes = [axis for axis in varied(sweep, sweep.axes) if axis not in free + varied(part, [axis])]
    return name_of(part, axes)


def height(sweep: Sweep, y: str) -> float:
    """In inches."""
    return min(1.3 + 0.36 * max(3, sweep.runs[y].nunique(dropna=False)), 12)


def colours(sweep: Sweep, measure: str) -> Normalize:
    means = sweep.summary()[measure].dropna()
    low, high = (means.min(), means.max()) if len(means) else (0, 1)
    least = means[means > 0].min()
    if not is_accuracy(measure) and high > 10 * least:
        return LogNorm(least, high)
    return Normalize(low, high if high > low else low + (abs(low) or 1) / 100)


def draw(
    sweep: Sweep, measure: str, x: str, y: str, scale: Normalize, name: str, *, ax: Axes | None
) -> Axes:
    table = sweep.summary()
    columns, rows = _places(table[x]), _places(table[y])
    ax = prepared(ax, height(sweep, y))
    ax.grid(False)
    # The colour bar and the labels will take about a fifth of the room.
    width, tall = 0.8 * 72 * np.array(ax.bbox.size) / ax.figure.dpi / (len(columns), len(rows))
    points = min(9, width / 5, tall / 2)

    grid = np.full((len(rows), len(columns)), np.nan)
    palette = colormaps["viridis" if is_accuracy(measure) else "viridis_r"]
    gaps = set()
    for cell in table.to_dict("records"):
        i, j = rows[value_text(cell[y])], columns[value_text(cell[x])]
        found = [(cell[status], word) for status, word in MISHAPS.items() if cell[status]]
        word = found[0][1] if found else "no value"
        if math.isnan(cell[measure]):
            _mark(
                ax,
                word,
                [(j - 0.5, i - 0.5), (j + 0.5, i - 0.5), (j + 0.5, i + 0.5), (j - 0.5, i + 0.5)],
            )
            gaps.add(word)
            text, ink = word, "black"
        else:
            grid[i, j] = max(cell[measure], scale.vmin or 0)  # A logarithmic scale has no zero.
            text = _number(cell[measure], measure)
            if found:
                _mark(ax, word, [(j + 0.2, i + 0.5), (j + 0.5, i + 0.5), (j + 0.5, i + 0.1)])
                gaps.add(word)
                text += f"\n{cell['finished']} of {cell['finished'] + sum(n for n, _ in found)}"
            elif cell["finished"] > 1:
                text += "\n±" + _number(cell[f"{measure}_std"], measure, digits=1)
            light = np.dot(palette(float(scale(grid[i, j])))[:3], (0.3, 0.59, 0.11)) > 0.45
            ink = "black" if light else "white"
        if points >= _LEAST_POINTS:
            ax.text(j, i, text, ha="center", va="center", color=ink, size=points, linespacing=1)

    edges = [np.arange(len(places) + 1) - 0.5 for places in (columns, rows)]
    mesh = ax.pcolormesh(*edges, grid, cmap=palette, norm=scale, edgecolors="white", linewidth=0.3)
    if np.isfinite(grid).any():
        bar = ax.figure.colorbar(mesh, ax=ax, label=MEASURES[measure], fraction=0.05, pad=0.02)
        if is_accuracy(measure):
            bar.formatter = PercentFormatter(1)
    _label(ax.xaxis, x, columns)
    _label(ax.yaxis, y, rows)
    plain(ax.set_title(name, fontsize="medium", loc="left"))
    partly = table[measure].notna() & (table[list(MISHAPS)].sum(axis=1) > 0)
    _explain(ax, gaps, blanks=len(table) < grid.size, corners=bool(partly.any()))
    return ax


def _places(values: "pd.Series[Any]") -> dict[str, int]:
    """Numbers in rising order, and names in the sweep's."""
    ordered = values.sort_values() if pd.api.types.is_numeric_dtype(values) else values
    return {text: place for place, text in enumerate(dict.fromkeys(map(value_text, ordered)))}


def _number(value: float, measure: str, digits: int = 3) -> str:
    if is_accuracy(measure):
        return f"{100 * value:.1f}"
    if value == 0 or (measure.endswith("loss") and 0.01 <= abs(value) < 1000):
        return f"{float(f'{value:.{digits}g}'):g}"
    mantissa, exponent = f"{value:.{min(digits - 1, 1)}e}".split("e")
    return f"{mantissa}e{int(exponent)}"


def _look(word: str) -> dict[str, Any]:
    colour, hatch = _GAPS[word]
    return {"fc": tint(colour, 0.15), "ec": tint(colour, 0.45), "hatch": hatch, "linewidth": 0.3}


def _mark(ax: Axes, word: str, corners: list[tuple[float, float]]) -> None:
    ax.add_artist(Polygon(corners, zorder=2, **_look(word)))


def _label(axis: Any, name: str, places: dict[str, int]) -> None:
    texts = [short(text) for text in places]
    every = math.ceil(len(texts) / 30)
    crowded = axis.axis_name == "x" and sum(len(text) + 2 for text in texts[::every]) > 70
    turn = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"} if crowded else {}
    axis.set_ticks(
        range(0, len(texts), every), texts[::every], parse_math=False, usetex=False, **turn
    )
    axis.set_label_text(name.replace("_", " ").capitalize() if name in FORMAT_COLUMNS else name)


def _explain(ax: Axes, gaps: set[str], blanks: bool, corners: bool) -> None:
    keys = {word.capitalize(): Patch(**_look(word)) for word in _GAPS if word in gaps}
    if blanks:
        keys["Not in the sweep"] = Patch(fc="white", ec="#777777", linewidth=0.5)
    if corners:
        keys["In a corner: only some seeds"] = Patch(visible=False)
    if keys:
        legend(ax, keys.values(), list(keys))
