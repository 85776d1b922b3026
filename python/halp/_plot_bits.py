"""A sweep's results against the width of the format."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from . import _plot_search
from ._drawing import legend, line_style, measure_axis, prepared
from ._search import search_of
from ._sweep import Sweep
from ._sweep_ranking import apart, ranked, reference
from ._sweep_series import MISHAPS, chosen_measure, mishaps, series

_MARKS = {"diverged": "x", "failed": "$!$", "missing": "$?$"}
_ROW = 0.04  # The height of a series' row of marks, as a share of the axes.


def against_bits(
    sweep: Sweep, measure: str | None = None, *, ax: Axes | None = None, **where: object
) -> Axes:
    """Draws a result against the bits of a value, for each solver and value of the other axes.

    A line joins the best format of each width, by the mean over its seeds, and a bar spans those.
    The other formats are dots. A format with a seed that diverged or failed is never the best.
    Where that leaves none, the line has a gap, and a mark at the foot says why. The best setting in
    full precision, if there is one beside narrow ones, is a level line.

    For a search of `halp minbits` it draws the target, and the worst seed of each format alone.

    Args:
        measure: As for `heat_map`.
        where: Chooses runs, as `Sweep.select` does.
    """
    chosen = sweep.select(**where)
    if search := search_of(chosen):
        measure = chosen_measure(sweep, measure or next(iter(search.targets), None))
        return _plot_search.by_bits(search, search.probes, measure, ax=ax)
    measure = chosen_measure(sweep, measure)
    return draw(series(apart(chosen)[0]), measure, whole=chosen, ax=ax)


def draw(parts: list[tuple[str, Sweep]], measure: str, *, whole: Sweep, ax: Axes | None) -> Axes:
    ax = prepared(ax)
    handles, labels, gaps = [], [], []
    dots = False
    for index, (name, part) in enumerate(parts):
        table = part.summary()
        best = ranked(table, measure).drop_duplicates("bits")
        curve = best.set_index("bits")[measure].reindex(np.unique(table["bits"]))
        style = line_style(index, 0)
        handles += ax.plot(curve.index.to_numpy(), curve.to_numpy(), zorder=3, **style)

        rest = table.drop(best.index).dropna(subset=measure)
        if not rest.empty:
            dots = True
            shift = 0.3 * ((index + 0.5) / len(parts) - 0.5)  # Or one series would hide another.
            ax.plot(
                rest["bits"] + shift, rest[measure], ".", color=style["color"], alpha=0.35, ms=4
            )
        seeds = part.runs[part.runs["format"].isin(best["format"][best["finished"] > 1])]
        if not seeds.empty:
            span = seeds.groupby("bits")[measure].agg(["min", "max"])
            ax.vlines(span.index.to_numpy(), span["min"], span["max"], color=style["color"])

        lacking = table[table["bits"].isin(curve.index[curve.isna()])]
        if not lacking.empty:
            gaps.append((style["color"], lacking.groupby("bits")[list(MISHAPS)].sum()))
        remark = mishaps(part) or ("" if curve.notna().any() else "not recorded")
        labels.append(f"{name} ({remark})" if remark else name)

    if wide := reference(whole, measure):
        handles.append(ax.axhline(wide[1][measure], color="#555555", linewidth=1, linestyle=":"))
        labels.append(f"Full precision: {wide[0]}")
    measure_axis(ax, measure)
    ax.set_xlabel("Bits in a value")
    ax.xaxis.set_major_locator(MaxNLocator(20, integer=True, min_n_ticks=1))
    keys = {"Other formats of that width": "."} if dots else {}
    keys |= {f"No result: {MISHAPS[status]}": _MARKS[status] for status in _mark_gaps(ax, gaps)}
    handles += [Line2D([], [], color="#555555", ls="", marker=marker) for marker in keys.values()]
    legend(ax, handles, [*labels, *keys])
    return ax


def _mark_gaps(ax: Axes, gaps: list[tuple[str, pd.DataFrame]]) -> list[str]:
    """Makes a band under the data for the widths without a result. Returns the causes in it."""
    if not gaps:
        return []
    band = min(_ROW * (len(gaps) + 1), 0.5)
    scale = ax.yaxis.get_transform()
    low, high = scale.transform(ax.get_ylim())
    ticks = [tick for tick in ax.get_yticks() if ax.get_ylim()[0] <= tick <= ax.get_ylim()[1]]
    ax.set_yticks(ticks)  # None in the band, whose marks have no value.
    ax.set_yticks([], minor=True)
    ax.set_ylim(tuple(scale.inverted().transform([low - (high - low) * band / (1 - band), high])))
    ax.axhspan(ax.get_ylim()[0], scale.inverted().transform([low])[0], color="#f0f0f0", zorder=0)
    causes = set()
    for row, (colour, counts) in enumerate(gaps):
        place = band * (1 - (row + 1) / (len(gaps) + 1))
        first = (counts > 0).idxmax(axis=1)[counts.sum(axis=1) > 0]
        for status in {*first}:
            causes.add(str(status))
            widths = first.index[first == status]
            (marks,) = ax.plot(widths, [place] * len(widths), transform=ax.get_xaxis_transform())
            marks.set(color=colour, marker=_MARKS[str(status)], linestyle="")
    return [status for status in MISHAPS if status in causes]
