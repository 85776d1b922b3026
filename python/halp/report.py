"""One self-contained HTML page about traces or sweeps.

python -m halp.report TRACE_OR_SWEEP... -o report.html
"""

import argparse
import os
import sys
import warnings
from collections.abc import Iterator, Mapping, Sequence
from importlib import resources
from pathlib import Path

import matplotlib.style

from . import _report_file, _report_search, _report_sweep, _report_traces
from ._core import InputError, __version__
from ._html import Html, Section, anchor, tag
from ._report_privacy import shareable_trace, short_names
from ._search import search_of
from ._sweep import Sweep, load_sweep
from ._trace import Trace, load_trace

__all__ = ["main", "render"]

# A page that can load and run nothing, whatever finds its way into it.
_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"


def render(traces: Mapping[str, Trace | Sweep]) -> str:
    """The page for these traces and sweeps, by their names. The sweeps come first.

    It holds no absolute path, and no text of the lines that were skipped in a data file.
    """
    if not traces:
        raise InputError("a report needs at least one trace or sweep")
    short = short_names(traces)
    traces = {short.get(name, name): each for name, each in traces.items()}
    sweeps = {name: x for name, x in traces.items() if isinstance(x, Sweep)}
    runs = {name: shareable_trace(x) for name, x in traces.items() if not isinstance(x, Sweep)}
    with matplotlib.style.context("default"), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # The captions have the names too.
        sections = [_folder_section(name, sweep) for name, sweep in sweeps.items()]
        sections += _report_traces.sections(runs) if runs else []
    head = tag(
        "head",
        tag("meta", charset="utf-8"),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("meta", http_equiv="Content-Security-Policy", content=_POLICY),
        tag("title", f"halp report: {', '.join(traces)}"),
        tag("style", Html(resources.files("halp").joinpath("report.css").read_text("utf-8"))),
    )
    footer = tag("footer", f"Written by halp {__version__}.")
    body = tag("body", tag("main", tag("h1", "halp report"), *_laid_out(sections), footer))
    return f"<!DOCTYPE html>\n{tag('html', head, body, lang='en')}\n"


def _folder_section(name: str, sweep: Sweep) -> Section:
    search = search_of(sweep)
    if search is None:
        return _report_sweep.section(name, sweep)
    return _report_search.section(name, sweep, search)


def _laid_out(sections: Sequence[Section]) -> Iterator[Html]:
    """Several sections' conclusions are listed first."""
    ids = [anchor(x.title if x.is_detail else f"{i} {x.title}") for i, x in enumerate(sections)]
    items = [
        tag("li", tag("a", each.title, href=f"#{id_}"), f": {each.conclusion}")
        for each, id_ in zip(sections, ids, strict=True)
        if not each.is_detail
    ]
    if len(items) > 1:
        yield tag("ul", *items, class_="conclusions")
    for each, id_ in zip(sections, ids, strict=True):
        conclusion = tag("p", each.conclusion, class_="headline")
        yield tag("section", tag("h2", each.title), conclusion, *each.parts, id=id_)


def _load(path: Path) -> Trace | Sweep:
    of_sweep = path.is_dir() or path.suffix in (".toml", ".csv")  # load_sweep explains those.
    return load_sweep(path) if of_sweep else load_trace(path)


def _name(path: Path) -> str:
    return os.fsencode(os.path.normpath(path.absolute())).decode(errors="replace")


def _report(paths: Sequence[Path], output: Path) -> None:
    traces = {_name(path): _load(path) for path in paths}
    try:
        _report_file.require_replaceable(output)
        _report_file.write(render(traces), output)
    except OSError as error:
        raise InputError(f"cannot write the report '{output}': {error.strerror}") from None


def main(arguments: Sequence[str] | None = None) -> int:
    """Runs the command, and returns its exit status: 2 for bad input."""
    parser = argparse.ArgumentParser(
        "python -m halp.report", description="Write one self-contained HTML page about runs."
    )
    parser.add_argument(
        "paths", metavar="TRACE_OR_SWEEP", nargs="+", type=Path, help="from --trace, or from --out"
    )
    parser.add_argument("-o", "--output", metavar="FILE", required=True, type=Path)
    options = parser.parse_args(arguments)
    try:
        _report(options.paths, options.output)
    except InputError as error:
        print(f"halp: error: {error}", file=sys.stderr)
        return 2
    return 0


if __name__ == "__main__":
    sys.exit(main())
