"""The manual as data: its pages, their fenced blocks with their markers, and their links."""

import re
from collections import Counter
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from markdown_it import MarkdownIt

ROOT = Path(__file__).resolve().parents[2]
PAGES = ["README.md", *sorted(f"docs/{path.name}" for path in ROOT.glob("docs/*.md"))]
KEYS = ("not run", "file", "setup", "status")
MARKER = re.compile(rf"<!-- *({'|'.join(KEYS)}):\s*(\S.*?)\s*-->", re.S)


@dataclass(frozen=True)
class Block:
    page: str
    line: int  # Of its opening fence.
    language: str
    text: str
    markers: dict[str, str]

    @property
    def place(self):
        return f"{self.page}:{self.line}"


class Page:
    def __init__(self, name, text):
        self.name, self.text = name, text
        self.tokens = MarkdownIt("commonmark").enable("table").parse(text)
        self.inlines = [child for token in self.tokens for child in token.children or []]

    @property
    def blocks(self):
        blocks, markers = [], {}
        for token in self.tokens:
            place = f"{self.name}:{token.map[0] + 1}" if token.map else self.name
            if token.type == "html_block" and token.content.lstrip().startswith("<!--"):
                if re.fullmatch(r"<!-- (begin|end) \w+ -->\s*", token.content):
                    continue  # Around a table that scripts/benchmark writes.
                found = MARKER.fullmatch(token.content.strip())
                assert found, f"{place}: use <!-- KEY: TEXT -->, with a KEY among {KEYS}"
                markers[found[1]] = found[2]
            elif token.type == "fence":
                line = token.map[0] + 1
                blocks.append(Block(self.name, line, token.info.strip(), token.content, markers))
                markers = {}
            else:
                assert token.type != "code_block", f"{place}: fence this block, so that it is run"
                assert not markers, f"{place}: a marker belongs right above a fenced block"
        return blocks

    @property
    def code_spans(self):
        return [token.content for token in self.inlines if token.type == "code_inline"]

    @property
    def links(self):
        """The targets of links and images, in Markdown or in HTML."""
        targets = [
            token.attrs[key] for token in self.inlines for key in {"href", "src"} & {*token.attrs}
        ]
        html = [token.content for token in self.tokens + self.inlines if "html" in token.type]
        return targets + re.findall(r'\b(?:href|src)="([^"]*)"', " ".join(html))

    @property
    def anchors(self):
        """Those that GitHub gives the headings."""
        anchors, seen = set(), Counter()
        for opening, heading in zip(self.tokens, self.tokens[1:], strict=False):
            if opening.type == "heading_open":
                title = "".join(child.content for child in heading.children)
                slug = re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-")
                anchors.add(f"{slug}-{seen[slug]}" if seen[slug] else slug)
                seen[slug] += 1
        return anchors


@cache
def read(name):
    return Page(name, (ROOT / name).read_text("utf-8"))


def session(text):
    """The commands of a console block, each with the output that is shown for it."""
    parts = re.split(r"^\$ ((?:.*\\\n)*.*)\n", text, flags=re.M)
    assert not parts[0].strip(), "a console block starts with '$ '"
    return list(zip(parts[1::2], parts[2::2], strict=True))
