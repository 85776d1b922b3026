"""Builds HTML in which every string is text, unless it was made here."""

import html
from collections.abc import Iterable, Sequence


class Html(str):
    """Markup, which is not escaped again."""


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
