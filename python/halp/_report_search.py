"""The report's section about a search of `halp minbits`."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from . import _plot_search
from ._drawing import MEASURES
from ._html import Html, Section, figure, table, tag
from ._report_tables import (
    NONE,
    long_table,
    overview,
    result_text,
    run_tables,
    shell_words,
    whole_numbers,
)
from ._search import MISSES, REACHES, UNKNOWN, Probe, Search
from ._sweep import Sweep
from ._sweep_series import main_measures

_ROLES = ("weight", "activation", "gradient", "momentum")
_MOST_FORMATS = 60  # In one plot.


def section(name: str, sweep: Sweep, search: Search) -> Section:
    measures = list(search.targets) or main_measures(sweep)
    parts = [*_answer(search)]
    if search.answers != search.best:
        parts += _layers(search)
    if search.confirmations:
        parts += _confirmations(search, measures)
    if search.is_per_layer:
        parts += _recipes(search, measures)
    parts += _formats(search, measures)
    parts += [tag("h3", "Runs"), *overview(name, sweep), *run_tables(sweep, measures)]
    return Section(f"The fewest bits: {name}", _conclusion(search), parts)


def _target(search: Search) -> str:
    words = {
        "test_accuracy": lambda level: f"a test accuracy of {100 * level:g}% or more",
        "full_grad_norm": lambda level: f"a gradient norm of {level:g} or less",
    }
    return " and ".join(words[measure](level) for measure, level in search.targets.items())


def _conclusion(search: Search) -> str:
    if not search.targets:
        return (
            "This search did not record its target or its answer. Repeat its command to add them."
        )
    target, best = _target(search), " or ".join(search.best)
    if not search.is_finished:
        return f"The search for {target} is unfinished, so it has no answer yet."
    if not search.best:
        if search.confirmations:
            return f"No format was confirmed to reach {target}: that depends on the seed."
        return f"None of the formats that were tried reaches {target}."
    of = f" in the {search.role} tensors" if search.role else ""
    if search.confirmed and search.answers != search.best:
        return (
            f"A format for each layer reaches {target} with {search.confirmed.bits:.2f} bits a "
            f"value{of}, on average. The best single format, {best}, takes {search.bits:.4g}."
        )
    text = f"{search.bits:.4g} bits{of} are enough for {target}, as {best}."
    return text + " No per-layer recipe with fewer was confirmed." * search.is_per_layer


def _answer(search: Search) -> Iterator[Html]:
    if search.flags:
        yield tag("p", "To train so, add these flags to the run's:")
        yield tag("pre", tag("code", " \\\n".join(shell_words(search.flags))))
    if search.targets and not search.is_finished:
        yield tag("p", "Unless it is still running, give its command again to go on.")
    tried = {probe.name for probe in search.probes}
    if search.is_finished and (wider := [name for name in search.names if name not in tried]):
        yield tag("p", f"These have more bits, and were not tried: {', '.join(wider)}.")
    if search.contradictions:
        pairs = "; ".join(f"{a} fails although {b} succeeds" for a, b in search.contradictions)
        text = f"{pairs}. So a format that was not tried may do with fewer bits."
        yield tag("div", tag("h4", "More bits can do worse here"), tag("p", text), class_="finding")


def _layers(search: Search) -> Iterator[Html]:
    parts = {(part.layer, part.role): part for part in search.parts}
    roles = [role for role in _ROLES if any(part.role == role for part in search.parts)]
    total = sum(part.values for part in search.parts) or 1
    rows = []
    for layer in dict.fromkeys(part.layer for part in search.parts):
        own = [parts.get((layer, role)) for role in roles]
        cells = [
            NONE if part is None else tag("b" if part.bits < search.bits else "span", part.format)
            for part in own
        ]
        rows.append([layer, *cells, f"{sum(part.values for part in own if part) / total:.1%}"])
    yield tag("h3", "The format of each layer")
    yield tag(
        "p",
        f"Those in bold are narrower than {' or '.join(search.best)}. The "
        f"mean is over the {total:,} values that one training step rounds.",
    )
    yield table(["Layer", *map(str.capitalize, roles), "Share of the values"], rows, numbers=1)


def _worst(probe: Probe | None, measures: Sequence[str]) -> list[str]:
    if probe is None:
        return [NONE] * len(measures)
    return ["diverged" if probe.diverged else result_text(probe.worst(x), x) for x in measures]


def _confirmations(search: Search, measures: Sequence[str]) -> Iterator[Html]:
    probes = {probe.name: probe for probe in search.probes}
    rows = []
    for each in search.confirmations:
        probe = probes.get(each.name)
        fresh = probe and replace(probe, runs=probe.runs[probe.runs["seed"].isin(each.seeds)])
        verdict = "confirmed" if each.passed else "missed"
        rows.append(
            [
                each.name,
                whole_numbers(each.seeds),
                verdict,
                f"{each.bits:.2f}",
                *_worst(fresh, measures),
            ]
        )
    yield tag("h3", "Confirmation")
    yield tag(
        "p",
        "Each of these was tested on seeds that the search had not used. After a miss, the search "
        "went back to more bits. The worst seed is shown.",
    )
    headings = ["Tested", "Fresh seeds", "Result", "Mean bits", *(MEASURES[x] for x in measures)]
    yield table(headings, rows, numbers=1 + len(measures))


def _probe_table(title: str, search: Search, probes: list[Probe], measures: Sequence[str]) -> Html:
    rows = []
    for probe in probes:
        counts = probe.runs["verdict"].value_counts()
        judged = counts.get(REACHES, 0) + counts.get(MISSES, 0)
        reached = f"{counts.get(REACHES, 0)} of {judged}" if judged else NONE
        verdict = "fewest bits" if probe.name in search.answers else probe.verdict
        name = tag("b", probe.name) if probe.name in search.answers else probe.name
        cells = [name, NONE if verdict == UNKNOWN else verdict, f"{probe.bits:.4g}", reached]
        rows.append([*cells, *_worst(probe, measures)])
    headings = ["Tried", "Result", "Bits", "Seeds that reached it"]
    headings += [f"{MEASURES[measure]}, worst seed" for measure in measures]
    shown = len(rows) <= 30 and not search.is_per_layer
    return long_table(title, headings, rows, len(rows), 2 + len(measures), shown)


def _recipes(search: Search, measures: Sequence[str]) -> Iterator[Html]:
    recipes = [probe for probe in search.probes if not probe.is_single]
    if not recipes:
        return
    yield tag("h3", "Per-layer recipes")
    shown = recipes + [probe for probe in search.probes if probe.name in search.best]
    for measure in measures:
        caption = (
            f"{MEASURES[measure]}: the worst seed of each recipe that was tried. A recipe's runs "
            "end with the first that misses."
        )
        yield figure(caption, _plot_search.by_bits, search, shown, measure)
    yield _probe_table("Recipes", search, recipes, measures)


def _formats(search: Search, measures: Sequence[str]) -> Iterator[Html]:
    singles = [probe for probe in search.probes if probe.is_single]
    yield tag("h3", "Single formats" if search.is_per_layer else "Formats tried")
    shown = singles[-_MOST_FORMATS:] if search.names else singles[:_MOST_FORMATS]
    single = replace(search, confirmations=())  # Whose answer is the best of these.
    for measure in measures if shown else ():
        caption = (
            f"{MEASURES[measure]}: a mark for each seed. A format must reach the target with all."
        )
        height = 1.4 + 0.22 * len(shown)
        yield figure(caption, _plot_search.by_format, single, shown, measure, height=height)
    yield _probe_table("Formats", single, singles, measures)
