"""The report's section about a sweep."""

import math
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import pandas as pd

from . import _plot_bits, _plot_convergence, _plot_heat_map
from ._drawing import MEASURES, is_accuracy
from ._html import Html, Section, figure, table, tag
from ._report_tables import NONE, overview, result_text, run_tables, settings_table
from ._sweep import Sweep, value_text
from ._sweep_ranking import apart, best_setting, ranked, reference
from ._sweep_series import is_recorded, main_measures, series, settings, varied

_BITS = ("mantissa_bits", "exponent_bits")
_LINES = 7  # In one plot: as many as there are colours.
_MOST_PLOTS = 12  # Of one kind and measure.
_MOST_COLUMNS = 3  # With more series than these, a width has one best format for all.

Parts = list[tuple[str, Sweep]]


def section(name: str, sweep: Sweep) -> Section:
    measures = main_measures(sweep)
    parts = [tag("p", _conclusion(sweep, x)) for x in measures[1:] if sweep.counts["finished"]]
    if sweep.counts["failed"] or sweep.counts["missing"]:
        advice = (
            "Unless it is still running, give its command again: that does only what is missing."
        )
        title = tag("h4", "The sweep is unfinished")
        parts.append(tag("div", title, tag("p", advice), class_="finding"))
    if varied(sweep, ["format"]) and sweep.counts["finished"]:
        parts.append(tag("h3", "The best format of each width"))
        parts += [_widths(sweep, measure) for measure in measures]
    parts += [tag("h3", "Runs"), *overview(name, sweep)]
    if sweep.axes:
        parts.append(table(["Axis", "Values"], [[x, _values(sweep, x)] for x in sweep.axes]))
    if is_recorded(sweep, "train_loss") or sweep.counts["diverged"]:
        parts += _plots(sweep, measures)
    parts += [tag("h3", "Tables"), *settings_table(sweep, measures), *run_tables(sweep, measures)]
    return Section(sweep.name or name, _conclusion(sweep, measures[0]), parts)


def _mean(row: "pd.Series[Any]", measure: str) -> str:
    return result_text(row[measure], measure, row[f"{measure}_std"])


def _conclusion(sweep: Sweep, measure: str) -> str:
    narrow, full = apart(sweep)
    best, wide = best_setting(narrow, measure, sweep), reference(sweep, measure)
    so_far = " so far" * bool(sweep.counts["failed"] or sweep.counts["missing"])
    if best is None:
        text = (
            f"No {'narrow ' * (full is not None)}setting has finished with all its seeds{so_far}."
        )
    else:
        what = f"{'highest' if is_accuracy(measure) else 'lowest'} {MEASURES[measure].lower()}"
        where = " in a narrow format" * (full is not None)
        text = f"The {what}{where}{so_far} is {_mean(best[1], measure)} ({best[0]})."
    if wide is not None:
        text += f" Full precision gives {_mean(wide[1], measure)} ({wide[0]})."
    return text


def _widths(sweep: Sweep, measure: str) -> Html:
    narrow = apart(sweep)[0]
    lines = series(narrow)
    is_merged = len(lines) > _MOST_COLUMNS or any(not varied(x, ["format"]) for _, x in lines)
    columns: dict[str, dict[float, Html]] = {}
    if is_merged:
        found = (best_setting(part, measure, sweep) for part in narrow.split("bits"))
        cells = {x[1]["bits"]: _cell(x[0], x[1], measure) for x in found if x is not None}
        columns["Best setting"] = cells
    else:
        for name, part in lines:
            best = ranked(part.summary(), measure).drop_duplicates("bits")
            columns[name] = {x["bits"]: _cell(x["format"], x, measure) for _, x in best.iterrows()}
    rows = [
        [f"{bits:.4g}", *(column.get(bits, NONE) for column in columns.values())]
        for bits in sorted({*narrow.runs["bits"]})
    ]
    caption = f"{MEASURES[measure]}, by the mean over the seeds."
    if any(NONE in row for row in rows):
        caption += f" {NONE} means that no format of that width finished with all of them."
    if wide := reference(sweep, measure):
        caption += f" Full precision gives {_mean(wide[1], measure)}."
    return tag("figure", tag("figcaption", caption), table(["Bits", *columns], rows))


def _cell(name: str, row: "pd.Series[Any]", measure: str) -> Html:
    return tag("span", tag("b", str(name)), f"\N{EN SPACE}{_mean(row, measure)}")


def _values(sweep: Sweep, axis: str) -> str:
    """Numbers in rising order, formats from the narrowest, and other text in the sweep's order."""
    runs = sweep.runs.sort_values("bits", kind="stable") if axis == "format" else sweep.runs
    values = list(runs[axis].dropna())
    values.sort(key=lambda value: math.inf if isinstance(value, str) else value)
    return ", ".join(dict.fromkeys(map(value_text, values)))


def _plots(sweep: Sweep, measures: Sequence[str]) -> Iterator[Html]:
    lines = series(apart(sweep)[0])
    grids = [(name, part) for name, part in series(sweep) if varied(part, ["format"])]
    if grids:
        yield tag("h3", "Against the width")
        caption = "each line joins the best format of each width, and bars span its seeds."
        yield from _line_plots(lines, measures, caption, partial(_plot_bits.draw, whole=sweep))
        yield from _heat_maps(sweep, grids, measures)
    if not grids or len(sweep.summary()) <= _LINES:
        yield tag("h3", "Convergence")
        caption = "the mean over the seeds, in a band from the least to the greatest."
        yield from _line_plots(settings(sweep), measures, caption, _plot_convergence.draw_means)


def _line_plots(parts: Parts, measures: Sequence[str], caption: str, draw: Any) -> Iterator[Html]:
    size = math.ceil(len(parts) / math.ceil(len(parts) / _LINES))
    groups = [parts[start : start + size] for start in range(0, len(parts), size)]
    for measure in measures:
        for group in groups[:_MOST_PLOTS]:
            text = f"{MEASURES[measure]}: {caption}"
            yield figure(text, draw, group, measure, height=3.8 + 0.15 * len(group))
    yield from _left_out(len(groups))


def _heat_maps(sweep: Sweep, grids: Parts, measures: Sequence[str]) -> Iterator[Html]:
    yield tag("h3", "Exponent and mantissa bits")
    yield tag(
        "p",
        "Brighter is better, on one scale for all maps of a measure. With several seeds, a cell "
        "has their mean and standard deviation, or says how many of them finished.",
    )
    for measure in measures:
        scale = _plot_heat_map.colours(sweep, measure)
        for name, part in grids[:_MOST_PLOTS]:
            # Formats such as e4m3 and e4m3fn would share a cell, so those get a row each.
            x, y = ("solver", "format") if _plot_heat_map.obstacle(part, *_BITS) else _BITS
            caption = f"{MEASURES[measure]}{' in %' * is_accuracy(measure)}: {name}."
            height = _plot_heat_map.height(part, y) + 0.3
            yield figure(
                caption, _plot_heat_map.draw, part, measure, x, y, scale, name, height=height
            )
    yield from _left_out(len(grids))


def _left_out(plots: int) -> Iterator[Html]:
    if plots > _MOST_PLOTS:
        text = f"These are the first {_MOST_PLOTS} of {plots} for each measure. For the rest, use "
        yield tag("p", text, tag("code", "halp.plot"), ".")
