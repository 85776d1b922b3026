"""Builds HTML in which every string is text, unless it was made here."""

import base64
import html
import io
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure


class Html(str):
    """Markup, which is not escaped again."""


@dataclass(frozen=True)
class Section:
    """One subject of a report. The page puts its conclusion before all else."""

    title: str
    conclusion: str
    parts: Sequence[Html]
    is_detail: bool = False  # Whether an earlier section has its conclusion too.


def anchor(title: str) -> str:
    """The id of the section with this title."""
    return title.encode(errors="replace").hex()


def join(parts: Iterable[str]) -> Html:
    return Html("".join(part if isinstance(part, Html) else html.escape(part) for part in parts))


def tag(name: str, /, *children: str, **attributes: str) -> Html:
    """An element. In an attribute's name `_` stands for `-`, and at its end for nothing."""
    start = name + "".join(
        f' {key.rstrip("_").replace("_", "-")}="{html.escape(value)}"'
        for key, value in attributes.items()
    )
    return Html(f"<{start}>" if name in ("img", "meta") else f"<{start}>{join(children)}</{name}>")


def table(headings: Sequence[str], rows: Iterable[Sequence[str]], numbers: int = 0) -> Html:
    """A table whose last `numbers` columns are set to the right."""
    kinds = ["text"] * (len(headings) - numbers) + ["number"] * numbers

    def row(cell: str, texts: Sequence[str]) -> Html:
        return tag("tr", *(tag(cell, x, class_=kind) for x, kind in zip(texts, kinds, strict=True)))

    body = tag("tbody", *(row("td", texts) for texts in rows))
    return tag("div", tag("table", tag("thead", row("th", headings)), body), class_="scroll")


def figure(caption: str, draw: Callable[..., Axes], *args: object, height: float = 3.8) -> Html:
    """A plot as an image, and not as inline SVG, so that nothing in it is part of the page."""
    canvas = Figure(figsize=(7.5, height), layout="constrained")
    draw(*args, ax=canvas.subplots())
    svg = io.BytesIO()
    with matplotlib.rc_context({"svg.hashsalt": "halp"}):  # The same trace gives the same page.
        canvas.savefig(svg, format="svg", dpi=150, metadata={"Date": None})
    source = "data:image/svg+xml;base64," + base64.b64encode(svg.getvalue()).decode()
    return tag("figure", tag("img", src=source, alt=caption), tag("figcaption", caption))
