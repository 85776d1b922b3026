"""Fails if an include points up a layer, or into the private files of another folder.

Usage: python scripts/check_includes.py [ROOT]
"""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

# Each may use the include/ folders of those before it.
JOBS = (
    "readers",
    "onnx",
    "datasets",
    "run",
    "selftest",
    "blame",
    "sweep",
    "reproduce",
    "cli",
    "bench",
)
LAYERS = ("emu", "numerics", "nn", "solvers", "support", "analysis")
ORDER = (*LAYERS, *(f"experiments/{job}" for job in JOBS), "python")
INCLUDE = re.compile(r'^\s*#\s*include\s+(?:"([^"]+)"|<(halp/[^>]+)>)', re.MULTILINE)


def fault_in(root: Path, owner: str, file: Path, name: str) -> str | None:
    places = [file.parent, root / owner / "src", *(root / other / "include" for other in ORDER)]
    found = [(place / name).resolve() for place in places if (place / name).is_file()]
    if not found:
        return "is neither in this folder nor in any include/"
    header = found[0]
    other = next((other for other in ORDER if header.is_relative_to(root / other)), None)
    if other is None or ORDER.index(other) > ORDER.index(owner):
        return f"points up from {owner} to {other or 'a folder that is no layer'}"
    offered, installed = "include", "include/halp"
    if not header.is_relative_to(root / other / offered) and (
        other != owner or file.is_relative_to(root / owner / offered)
    ):
        return f"is private to {other}"
    if file.is_relative_to(root / owner / installed) and not header.is_relative_to(
        root / other / installed
    ):
        return "is not installed, though this header is"
    return None


def faults(root: Path) -> Iterator[str]:
    for owner in ORDER:
        for file in sorted((root / owner).rglob("*")):
            if file.suffix not in (".cpp", ".hpp", ".cu"):
                continue
            for quoted, bracketed in INCLUDE.findall(file.read_text(encoding="utf-8")):
                if fault := fault_in(root, owner, file, quoted or bracketed):
                    yield f"{file.relative_to(root)}: {quoted or bracketed} {fault}"


if __name__ == "__main__":
    sys.exit("\n".join(faults(Path(sys.argv[1] if sys.argv[1:] else ".").resolve())) or None)
