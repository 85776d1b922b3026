"""One self-contained HTML page about one or more traces.

python -m halp.report TRACE... -o report.html
"""

import argparse
import base64
import io
import os
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from importlib import resources
from pathlib import Path

import matplotlib.style
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from . import plot
from ._core import InputError, __version__
from ._html import Html, join, table, tag
from ._trace import Trace, load_trace

__all__ = ["main", "render"]

# A page that can load and run nothing, whatever finds its way into it.
_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
_SHARES = {"overflow": "Overflowed", "saturated": "Saturated", "underflow": "Underflowed"}
_MOST_STORES = 12


def render(traces: Mapping[str, Trace]) -> str:
    """The page for these traces, by their names. Several are compared before each is shown."""
    if not traces:
        raise InputError("a report needs at least one trace")
    alone = len(traces) == 1
    with matplotlib.style.context("default"), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # The captions have the names too.
        sections = [] if alone else [_comparison(traces)]
        for index, (name, trace) in enumerate(traces.items()):
            sections.append(tag("section", *_run(name, trace, alone), id=f"run{index}"))
    head = tag(
        "head",
        tag("meta", charset="utf-8"),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("meta", http_equiv="Content-Security-Policy", content=_POLICY),
        tag("title", f"halp report: {', '.join(traces)}"),
        tag("style", Html(resources.files("halp").joinpath("report.css").read_text("utf-8"))),
    )
    footer = tag("footer", f"Written by halp {__version__}.")
    body = tag("body", tag("main", tag("h1", "halp report"), *sections, footer))
    return f"<!DOCTYPE html>\n{tag('html', head, body, lang='en')}\n"


def _comparison(traces: Mapping[str, Trace]) -> Html:
    rows = [
        [
            tag("a", name, href=f"#run{index}"),
            trace.label,
            trace.diagnosis.state,
            "; ".join(finding.title for finding in trace.diagnosis.findings) or "none",
        ]
        for index, (name, trace) in enumerate(traces.items())
    ]
    return tag(
        "section",
        tag("h2", f"{len(traces)} runs"),
        table(["Trace", "Solver and format", "State", "Findings"], rows),
        _convergence(traces),
    )


def _run(name: str, trace: Trace, alone: bool) -> Iterator[Html]:
    config = trace.config
    outcome = "still running" if trace.live else trace.outcome
    yield tag("h2", name)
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
    yield tag("h3", "Diagnosis")
    yield tag("p", diagnosis.headline, class_="headline")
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
        _figure(caption, plot.convergence, traces, measure)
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
    yield _figure(caption, plot.error_budget, trace)
    layers = trace.error_budget["tensor"].map(plot.layer_of).nunique()
    if layers > 1:
        caption = "The same for each layer, at the last step that was sampled."
        yield _figure(caption, plot.error_by_layer, trace, height=min(1.6 + 0.25 * layers, 40))


def _ranges(trace: Trace, most: int) -> Iterator[Html]:
    if trace.stores.empty:
        return
    stores = _last_stores(trace)
    yield tag("h3", "Tensors against their formats")
    names = stores["tensor"][stores["tensor"].isin(trace.histograms["tensor"])]
    kinds = names.map(lambda name: name.partition(" ")[2])  # Such as "delta": one of each will do.
    for name in names[~kinds.duplicated()].head(most):
        caption = f"{name}: its magnitudes at the last step that was watched."
        yield _figure(caption, plot.exponents, trace, name)
        if most > 1:
            caption = f"{name}: its magnitudes through the run, and the range that could hold them."
            yield _figure(caption, plot.exponent_history, trace, name)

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


def _figure(caption: str, draw: Callable[..., Axes], *args: object, height: float = 3.8) -> Html:
    """As an image, and not as inline SVG, so that nothing in it is part of the page."""
    figure = Figure(figsize=(7.5, height), layout="constrained")
    draw(*args, ax=figure.subplots())
    svg = io.BytesIO()
    with matplotlib.rc_context({"svg.hashsalt": "halp"}):  # The same trace gives the same page.
        figure.savefig(svg, format="svg", dpi=150, metadata={"Date": None})
    source = "data:image/svg+xml;base64," + base64.b64encode(svg.getvalue()).decode()
    return tag("figure", tag("img", src=source, alt=caption), tag("figcaption", caption))


def _names(paths: Sequence[Path]) -> Iterable[str]:
    """The files' names, with as much of their folders as tells them apart."""
    whole = [Path(os.path.normpath(path.absolute())) for path in paths]
    common = os.path.commonpath([path.parent for path in whole])
    return (os.fsencode(path.relative_to(common)).decode(errors="replace") for path in whole)


def _write(page: str, output: Path) -> None:
    try:
        if output.is_file():
            with output.open("rb") as file:
                if file.read(4) == b"\x89HDF":
                    raise InputError(f"cannot write the report over '{output}', an HDF5 file")
        output.write_text(page, encoding="utf-8", errors="replace")
    except OSError as error:
        raise InputError(f"cannot write the report '{output}': {error.strerror}") from None


def main(arguments: Sequence[str] | None = None) -> int:
    """Runs the command, and returns its exit status: 2 for bad input."""
    parser = argparse.ArgumentParser(
        "python -m halp.report", description="Write one self-contained HTML page about traces."
    )
    parser.add_argument("traces", metavar="TRACE", nargs="+", type=Path, help="from --trace")
    parser.add_argument("-o", "--output", metavar="FILE", required=True, type=Path)
    options = parser.parse_args(arguments)
    try:
        traces = dict(zip(_names(options.traces), map(load_trace, options.traces), strict=True))
        _write(render(traces), options.output)
    except InputError as error:
        print(f"halp: error: {error}", file=sys.stderr)
        return 2
    return 0


if __name__ == "__main__":
    sys.exit(main())
