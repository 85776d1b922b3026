"""The report's sections about traces."""

from collections.abc import Iterator, Mapping

import pandas as pd

from . import plot
from ._html import Html, Section, anchor, figure, join, table, tag
from ._labels import differences
from ._trace import Trace

_SHARES = {"overflow": "Overflowed", "saturated": "Saturated", "underflow": "Underflowed"}
_MOST_STORES = 12
_MOST_NAMES = 4  # Of the runs in one state.


def sections(traces: Mapping[str, Trace]) -> Iterator[Section]:
    """Several are compared before each is shown."""
    alone = len(traces) == 1
    if not alone:
        yield _comparison(traces)
    for name, trace in traces.items():
        yield Section(name, _verdict(trace), [*_run(trace, alone)], is_detail=not alone)


def _verdict(trace: Trace) -> str:
    findings = trace.diagnosis.findings
    return trace.diagnosis.headline + (f" {_sentence(findings[0].title)}." if findings else "")


def _listed(names: list[str]) -> str:
    return ", ".join(names) if len(names) <= _MOST_NAMES else f"{len(names)} runs"


def _comparison(traces: Mapping[str, Trace]) -> Section:
    states: dict[str, list[str]] = {}
    for name, trace in traces.items():
        states.setdefault(trace.diagnosis.state, []).append(name)
    if faulty := [name for name, trace in traces.items() if trace.diagnosis.findings]:
        states["with a finding"] = faulty
    conclusion = " ".join(f"{_sentence(state)}: {_listed(x)}." for state, x in states.items())
    rows = [
        [tag("a", name, href=f"#{anchor(name)}"), trace.label, _verdict(trace)]
        for name, trace in traces.items()
    ]
    own = differences([trace.config for trace in traces.values()])
    legend = {
        f"{name}: {words}" if words else name: trace
        for (name, trace), words in zip(traces.items(), own, strict=True)
    }
    parts = [table(["Trace", "Solver and precision", "Verdict"], rows), _convergence(legend)]
    return Section(f"{len(traces)} runs", conclusion, parts)


def _run(trace: Trace, alone: bool) -> Iterator[Html]:
    config = trace.config
    outcome = "still running" if trace.live else trace.outcome
    yield tag(
        "p",
        f"{config.get('model')} on {config.get('dataset')}, with {trace.label}: {outcome}, after "
        f"{len(trace.epochs)} of {config.get('n_epochs')} epochs.",
    )
    yield from _diagnosis(trace)
    if alone:
        yield tag("h3", "Convergence")
        yield _convergence({trace.label: trace})
    yield from _error_budget(trace, alone)
    yield from _ranges(trace, most=2 if alone else 1)
    options = table(["Option", "Value"], [[key, str(value)] for key, value in config.items()])
    yield tag("details", tag("summary", "All options"), options)


def _sentence(text: str) -> str:
    return text[:1].upper() + text[1:]


def _diagnosis(trace: Trace) -> Iterator[Html]:
    diagnosis = trace.diagnosis
    for finding in diagnosis.findings:
        remedy = [tag("p", "Try ", tag("code", finding.flags))] if finding.flags else []
        title = tag("h4", _sentence(finding.title))
        yield tag("div", title, tag("p", finding.evidence), *remedy, class_="finding")
    if diagnosis.notes:
        yield tag("ul", *(tag("li", note) for note in diagnosis.notes))


def _convergence(traces: Mapping[str, Trace]) -> Html:
    captions = {
        "full_grad_norm": "The gradient is zero at an optimum. A line that levels off has stalled.",
        "train_loss": "The mean of each epoch's losses, with the regulariser.",
        "test_accuracy": "The share of the test examples that are classified rightly.",
    }
    figures = [
        figure(caption, plot.convergence, traces, measure)
        for measure, caption in captions.items()
        if any(plot.has_measure(trace, measure) for trace in traces.values())
    ]
    return join(figures) if figures else tag("p", "No epoch or recentering has been completed.")


def _error_budget(trace: Trace, alone: bool) -> Iterator[Html]:
    if trace.error_budget.empty:
        if alone:
            yield tag("h3", "Error budget")
            yield tag("p", "None was recorded. Train with ", tag("code", "--error-budget"), ".")
        return
    yield tag("h3", "Error budget")
    caption = (
        "A step's gradient errs because it sees one batch, and because it is rounded. More bits "
        "help only where rounding is the larger of the two."
    )
    yield figure(caption, plot.error_budget, trace)
    layers = trace.error_budget["tensor"].map(plot.layer_of).nunique()
    if layers > 1:
        caption = "The same for each layer, at the last step that was sampled."
        yield figure(caption, plot.error_by_layer, trace, height=min(1.6 + 0.25 * layers, 40))


def _ranges(trace: Trace, most: int) -> Iterator[Html]:
    if trace.stores.empty:
        return
    stores = _last_stores(trace)
    yield tag("h3", "Tensors against their formats")
    names = stores["tensor"][stores["tensor"].isin(trace.histograms["tensor"])]
    kinds = names.map(lambda name: name.partition(" ")[2])  # Such as "delta": one of each will do.
    for name in names[~kinds.duplicated()].head(most):
        caption = f"{name}: its magnitudes at the last step that was watched."
        yield figure(caption, plot.exponents, trace, name)
        if most > 1:
            caption = f"{name}: its magnitudes through the run, and the range that could hold them."
            yield figure(caption, plot.exponent_history, trace, name)

    columns = [*_SHARES, "lost"]
    rows = [
        [row["tensor"], row["format"], *(_percent(row[column]) for column in columns)]
        for _, row in stores.head(_MOST_STORES).iterrows()
    ]
    shown = (
        "" if len(rows) == len(stores) else f" These are the worst {len(rows)} of {len(stores)}."
    )
    yield tag("p", f"Shares of each tensor's elements, when it was last watched.{shown}")
    yield table(["Tensor", "Format", *_SHARES.values(), "Updates lost"], rows, numbers=len(columns))


def _last_stores(trace: Trace) -> pd.DataFrame:
    """Each tensor's last row as shares: first those that the diagnosis names, then the worst."""
    last = trace.stores.drop_duplicates("tensor", keep="last")
    shares = last[list(_SHARES)].div(last["elements"], axis=0)
    shares["lost"] = last["lost"] / last["updates"]
    evidence = " ".join(finding.evidence for finding in trace.diagnosis.findings)
    return shares.assign(
        tensor=last["tensor"],
        format=last["format"],
        named=[name in evidence for name in last["tensor"]],
        worst=shares.max(axis=1),
    ).sort_values(["named", "worst"], ascending=False, kind="stable")


def _percent(share: float) -> str:
    if pd.isna(share):
        return "\N{EN DASH}"
    return "<0.1%" if 0 < share < 0.001 else f"{share:.1%}"
