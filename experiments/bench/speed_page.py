"""What a section of the benchmark finds, and how that is written into a Markdown page."""

import importlib.metadata
import os
import platform
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

TARGET_COLUMNS = ("Section", "Measure", "Target", "Measured", "Met")


def figure(value: float) -> str:
    """Three digits, or all those before the point."""
    return f"{value:,.0f}" if value >= 99.95 else f"{value:#.3g}"


def row(cells: Iterable[str]) -> str:
    return "| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |"


def table(columns: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join([row(columns), "|---" * len(columns) + "|", *map(row, rows)])


@dataclass(frozen=True)
class Target:
    """A bound on some measurements. The worst of them decides."""

    measure: str
    bound: float
    values: dict[str, float]  #: By case.
    unit: str = "x"  #: "x", "%" for a share, or a unit.
    at_most: bool = False

    def cells(self) -> list[str]:
        limit = f"{'≤' if self.at_most else '≥'} {self._text(self.bound)}"
        if not self.values:
            return [self.measure, limit, "Not measured", ""]
        case, worst = (max if self.at_most else min)(self.values.items(), key=lambda item: item[1])
        met = worst <= self.bound if self.at_most else worst >= self.bound
        measured = self._text(worst) + (f" ({case})" if case else "")
        return [self.measure, limit, measured, "Yes" if met else "**No**"]

    def _text(self, value: float) -> str:
        number = 100 * value if self.unit == "%" else value
        digits = f"{number:,.0f}" if abs(number) >= 100 else f"{number:.3g}"
        return digits + (self.unit if self.unit in ("x", "%") else f" {self.unit}")


@dataclass
class Findings:
    tables: list[str] = field(default_factory=list)
    targets: list[Target] = field(default_factory=list)
    not_timed: dict[str, str] = field(default_factory=dict)  #: The reason for each such peer.
    software: list[str] = field(default_factory=list)

    def text(self) -> str:
        reasons = "\n".join(f"- Not timed: {who}: {why}." for who, why in self.not_timed.items())
        setting = ", ".join([machine(), *self.software])
        return "\n\n".join(filter(None, [*self.tables, reasons, f"Measured on {setting}."]))


def cpu_field(name: str) -> str:
    """A field of Linux's /proc/cpuinfo, or nothing."""
    path = Path("/proc/cpuinfo")
    found = path.exists() and re.search(rf"^{name}\s*: (.*)$", path.read_text(), re.MULTILINE)
    return found[1] if found else ""


def vector_extension() -> str:
    flags = cpu_field("flags").split()
    return "AVX-512" if "avx512vl" in flags else "AVX2" if "avx2" in flags else platform.machine()


def machine() -> str:
    kind = "virtual cores" if "hypervisor" in cpu_field("flags").split() else "cores"
    family = f"family {cpu_field('cpu family')} model {cpu_field('model')}"
    name = cpu_field("model name") or platform.processor()
    return f"{os.cpu_count()} {kind} of {name} ({family}, {vector_extension()})"


def versions(*packages: str) -> list[str]:
    """Those of the packages that are installed, each with its version."""
    found = []
    for package in packages:
        try:
            found.append(f"{package} {importlib.metadata.version(package)}")
        except importlib.metadata.PackageNotFoundError:
            continue
    return found


def split_at_block(page: str, name: str) -> tuple[str, str, str]:
    """The page up to a block, the block, and the rest. The markers stay outside the block."""
    begin, end = f"<!-- begin {name} -->\n", f"<!-- end {name} -->"
    before, _, rest = page.partition(begin)
    block, found, after = rest.partition(end)
    if not found:
        raise ValueError(f"the page lacks the lines {begin.strip()} and {end}")
    return before + begin, block, end + after


def with_findings(page: str, section: str, findings: Findings) -> str:
    """The page with a section's block replaced."""
    before, _, after = split_at_block(page, section)
    return f"{before}\n{findings.text()}\n\n{after}"
