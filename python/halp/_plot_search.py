"""What a search of `halp minbits` tried, against its target. No line joins the probes: each was
chosen for what the last one showed, so one of many bits may well have too few of the right kind."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import LogLocator, NullFormatter, PercentFormatter

from ._drawing import (
    BLUE,
    GREEN,
    MEASURES,
    VERMILION,
    is_accuracy,
    legend,
    measure_axis,
    prepared,
    short,
    tint,
)
from ._search import MISSES, REACHES, UNKNOWN, Probe, Search

_LOOKS: dict[str, dict[str, Any]] = {
    REACHES: {"color": BLUE, "marker": "o", "markerfacecolor": "none"},
    MISSES: {"color": VERMILION, "marker": "x"},
    UNKNOWN: {"color": "#555555", "marker": "."},
}
_KEYS = {REACHES: "Reaches the target", MISSES: "Misses it", UNKNOWN: "Tried"}
_TARGET: dict[str, Any] = {"color": "black", "linestyle": "--", "linewidth": 1}


def _target(search: Search, measure: str) -> str:
    level = search.targets[measure]
    return f"Target: {100 * level:g}%" if is_accuracy(measure) else f"Target: {level:g}"


def by_format(search: Search, probes: Sequence[Probe], measure: str, *, ax: Axes | None) -> Axes:
    """A row for each probe, with a mark for each seed."""
    ax = prepared(ax)
    keys: dict[str, Any] = {}
    for verdict, look in _LOOKS.items():
        points = [
            (value, row)
            for row, probe in enumerate(probes)
            for value in probe.runs[measure][probe.runs["verdict"] == verdict].dropna()
        ]
        if points:
            keys[_KEYS[verdict]] = ax.plot(*zip(*points, strict=True), ls="", **look)[0]
    if measure in search.targets:
        keys[_target(search, measure)] = ax.axvline(search.targets[measure], **_TARGET)
    for row, probe in enumerate(probes):
        if probe.name in search.answers:
            keys["Fewest bits"] = ax.axhspan(row - 0.5, row + 0.5, fc=tint(GREEN, 0.2), zorder=0)
    names = [
        f"{short(probe.name)}, {probe.bits:.4g} bits{' (diverged)' * probe.diverged}"
        for probe in probes
    ]
    ax.set_yticks(range(len(probes)), names, parse_math=False, usetex=False)
    values = [x for line in ax.lines for x in np.asarray(line.get_xdata(), np.float64)]
    if is_accuracy(measure):
        ax.xaxis.set_major_formatter(PercentFormatter(1))
    elif values and 0 < min(values) < max(values) / 10:
        ax.set_xscale("log")
        if max(values) < 1000 * min(values):
            ax.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
            ax.xaxis.set_major_formatter("{x:g}")
        ax.xaxis.set_minor_formatter(NullFormatter())  # Side by side, they would run together.
    ax.set(xlabel=MEASURES[measure], ylim=(len(probes) - 0.5, -0.5))
    if keys:
        legend(ax, keys.values(), list(keys))
    return ax


def by_bits(search: Search, probes: Sequence[Probe], measure: str, *, ax: Axes | None) -> Axes:
    """A mark for each probe's worst seed."""
    ax = prepared(ax)
    keys: dict[str, Any] = {}

    def mark(key: str, chosen: Sequence[Probe], **look: Any) -> None:
        if chosen:
            x, y = [probe.bits for probe in chosen], [probe.worst(measure) for probe in chosen]
            keys[key] = ax.plot(x, y, ls="", **look)[0]

    finished = [probe for probe in probes if not probe.diverged]
    for verdict, look in _LOOKS.items():
        mark(_KEYS[verdict], [probe for probe in finished if probe.verdict == verdict], **look)
    if measure in search.targets:
        keys[_target(search, measure)] = ax.axhline(search.targets[measure], **_TARGET)
    marked = {"Fewest bits": (search.answers, "*", GREEN)}
    if search.answers != search.best:
        marked["Best single format"] = (search.best, "s", "black")
    for key, (names, marker, colour) in marked.items():
        chosen = [probe for probe in finished if probe.name in names]
        mark(key, chosen, marker=marker, color=colour, ms=15 if marker == "*" else 8)
    if ax.lines:
        measure_axis(ax, measure)
    if diverged := [probe.bits for probe in probes if probe.diverged]:
        edge = 0 if is_accuracy(measure) else 1  # The worse one.
        (keys["Diverged"],) = ax.plot(
            diverged, [edge] * len(diverged), "v^"[edge], transform=ax.get_xaxis_transform()
        )
        keys["Diverged"].set(color=VERMILION, clip_on=False)
    ax.set_xlabel("Mean bits in a value" if search.is_per_layer else "Bits in a value")
    if keys:
        legend(ax, keys.values(), list(keys))
    return ax
