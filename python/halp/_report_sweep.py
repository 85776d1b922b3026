"""The report's section about a sweep."""

import math
import re
from collections.abc import Iterator, Sequence
from typing import Any

from . import _plot_bits, _plot_convergence, _plot_heat_map
from ._drawing import MEASURES, is_accuracy
from ._html import Html, figure, table, tag
from ._sweep import Sweep, value_text
from ._sweep_series import (
    MISHAPS,
    chosen_measure,
    format_axes,
    is_recorded,
    series,
    settings,
    varied,
)

_BITS = ("mantissa_bits", "exponent_bits")
_LINES = 7  # In one plot: as many as there are colours.
_MOST_PLOTS = 12  # Of one kind and measure.
_MOST_ROWS = 1000
_WORD = re.compile(r"(?:'[^']*'|\\.|[^ '\\])+")  # Of a shell command, with its quotes.
_NONE = "\N{EN DASH}"

Parts = list[tuple[str, Sweep]]


def section(name: str, sweep: Sweep) -> Html:
    measures = [chosen_measure(sweep, None)]
    measures += {chosen_measure(sweep, None, ["full_grad_norm", "train_loss"])} - {*measures}
    parts = [tag("h2", sweep.name or name), *_overview(name, sweep)]
    if is_recorded(sweep, "train_loss") or sweep.counts["diverged"]:
        parts += _plots(sweep, measures)
    return tag("section", *parts, *_settings(sweep, measures), *_runs(sweep, measures))


def _overview(name: str, sweep: Sweep) -> Iterator[Html]:
    counts, total = sweep.counts, len(sweep.runs)
    words = {"finished": "finished"} | MISHAPS
    ends = ", ".join(f"{count} {words[status]}" for status, count in counts.items() if count)
    yield tag("p", f"{total} run{'s' * (total > 1)} in {name}: {ends}.", class_="headline")
    if counts["failed"] or counts["missing"]:
        advice = (
            "Unless it is still running, give its command again: that does only what is missing."
        )
        title = tag("h4", "The sweep is unfinished")
        yield tag("div", title, tag("p", advice), class_="finding")
    rows = [
        [axis, ", ".join(dict.fromkeys(map(value_text, sweep.runs[axis].dropna())))]
        for axis in sweep.axes
    ]
    if rows:
        yield table(["Axis", "Values"], rows)
    first, *others = (_WORD.findall(command)[2:] for command in sweep.runs["command"])
    shared = set(first).intersection(*others)
    yield tag("p", "All runs have ", tag("code", " ".join(x for x in first if x in shared)))


def _plots(sweep: Sweep, measures: Sequence[str]) -> Iterator[Html]:
    lines = series(sweep)
    grids = [(name, part) for name, part in lines if varied(part, ["format"])]
    if grids:
        yield tag("h3", "Against the width")
        caption = "each line joins the best format of each width, and bars span its seeds."
        yield from _line_plots(lines, measures, caption, _plot_bits.draw)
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


def _keys(sweep: Sweep) -> list[str]:
    """The columns that tell a setting."""
    spelling = ["seed", *format_axes(sweep)]
    return list(dict.fromkeys(["solver", "format", *(x for x in sweep.axes if x not in spelling)]))


def _cell(value: object) -> str:
    return _NONE if value is None or value != value else value_text(value)


def _result(value: float, measure: str, spread: float = math.nan) -> str:
    if math.isnan(value):
        return _NONE
    text, more = (
        (f"{value:.2%}", f"{100 * spread:.2f}")
        if is_accuracy(measure)
        else (f"{value:.4g}", f"{spread:.2g}")
    )
    return text if math.isnan(spread) else f"{text} ± {more}"


def _long_table(
    title: str, headings: list[str], rows: list[list[str]], total: int, numbers: int, shown: bool
) -> Html:
    rest = [tag("p", f"These are the first {len(rows)}: see summary.csv.")] * (total > len(rows))
    summary = tag("summary", f"{title} ({total})")
    return tag(
        "details", summary, *rest, table(headings, rows, numbers), **({"open": ""} if shown else {})
    )


def _settings(sweep: Sweep, measures: Sequence[str]) -> Iterator[Html]:
    keys, summary = _keys(sweep), sweep.summary()
    words = {"finished": "finished"} | MISHAPS
    rows = [
        [
            *(_cell(row[key]) for key in keys),
            ", ".join(f"{row[status]} {word}" for status, word in words.items() if row[status]),
            *(_result(row[measure], measure, row[f"{measure}_std"]) for measure in measures),
        ]
        for row in summary.head(_MOST_ROWS).to_dict("records")
    ]
    headings = [*keys, "Runs", *(MEASURES[measure] for measure in measures)]
    yield tag("h3", "Tables")
    title = "Settings, with the mean and standard deviation over their finished seeds"
    yield _long_table(title, headings, rows, len(summary), len(measures), shown=len(rows) <= 30)


def _runs(sweep: Sweep, measures: Sequence[str]) -> Iterator[Html]:
    keys = [*_keys(sweep), "seed"]
    for status in ("failed", "diverged"):
        runs = sweep.runs[sweep.runs["status"] == status]
        records = runs.head(_MOST_ROWS).to_dict("records")
        rows = [[_cell(row[key]) for key in (*keys, "message")] for row in records]
        if rows:
            title = f"Runs that {status}"
            yield _long_table(
                title, [*keys, "Message"], rows, len(runs), 0, shown=status == "failed"
            )
    rows = [
        [
            *(_cell(row[key]) for key in keys),
            MISHAPS.get(row["status"], row["status"]),
            tag("details", tag("summary", row["id"]), tag("code", row["command"])),
            *(_result(row[measure], measure) for measure in measures),
        ]
        for row in sweep.runs.head(_MOST_ROWS).to_dict("records")
    ]
    headings = [*keys, "Status", "Folder in runs/", *(MEASURES[measure] for measure in measures)]
    yield _long_table(
        "All runs, with their commands", headings, rows, len(sweep.runs), len(measures), shown=False
    )
