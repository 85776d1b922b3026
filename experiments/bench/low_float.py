"""The section that low_float.cpp measures: scalar loops in LowFloat beside Eigen::half."""

import csv
import subprocess
from pathlib import Path

from speed_page import Findings, Target, table

#: The programs, by the ends of their names.
BUILDS = {"plain": "`-O2`", "native": "`-O2 -march=native`", "f16c": "The same, Eigen with F16C"}


def measure(programs: Path) -> Findings:
    findings = Findings()
    cells: dict[str, list[str]] = {}
    peer = []
    for build, title in BUILDS.items():
        program = programs / f"low_float_{build}"
        done = subprocess.run([program], stdout=subprocess.PIPE, text=True, check=True)
        software, *lines = done.stdout.splitlines()
        findings.software = [software]
        multiples: dict[str, dict[str, float]] = {}
        times: dict[str, float] = {}
        for name, loop, ours, theirs in csv.reader(lines):
            multiples.setdefault(name, {})[loop] = float(ours) / float(theirs)
            times[loop] = min(float(theirs), times.get(loop, float(theirs)))
        for name, loops in multiples.items():
            cells.setdefault(name, []).append(", ".join(f"{x:.2f}" for x in loops.values()))
        peer.append(", ".join(f"{x:.1f}" for x in times.values()))

        nearest = {
            f"`{name}`, {loop}": multiple
            for name, loops in multiples.items()
            if " " not in name  # Or it names a mode too.
            for loop, multiple in loops.items()
        }
        findings.targets += [
            Target(f"{title}: fp16, times Eigen::half's time", 1, multiples["fp16"], at_most=True),
            Target(f"{title}: up to 16 bits, times that", 1.5, nearest, at_most=True),
        ]
    rows = [[", ".join(f"`{word}`" for word in name.split()), *row] for name, row in cells.items()]
    rows.append(["`Eigen::half`, ns for a product and a sum", *peer])
    findings.tables.append(table(["Format", *BUILDS.values()], rows))
    return findings
