"""How a sweep's processor time and memory grow with its grid.

The runs are as small as can be, so what is measured is the sweep's own cost.
"""

import argparse
import os
import shlex
import subprocess
import tempfile
from pathlib import Path

GRID = """
[train]
dataset = "synthetic"
samples = 40
features = 4
n-epochs = 1
[grid]
solver = ["lp-sgd", "lp-svrg", "halp"]
exponent-bits = "2..8"
mantissa-bits = "1..10"
seed = "1..{seeds}"
"""
RUNS_A_SEED = 210
STAGES = {"check": ["--dry-run"], "run": [], "again": []}


def measure(command: list[str]) -> tuple[float, float]:
    """The CPU seconds of a process and its children, and the peak of the largest, in MiB."""
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status != 0:
        raise SystemExit(f"failed: {shlex.join(command)}")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("seeds", nargs="*", type=int, default=[1, 10], help="one grid for each")
    parser.add_argument("--halp", default="build/release/bin/halp")
    parser.add_argument("--stages", nargs="+", choices=STAGES, default=list(STAGES))
    options = parser.parse_args()
    print("  runs  stage  CPU seconds  ms a run  peak MiB")
    for seeds in options.seeds:
        with tempfile.TemporaryDirectory() as folder:
            file = Path(folder) / "grid.toml"
            file.write_text(GRID.format(seeds=seeds))
            runs = RUNS_A_SEED * seeds
            for stage in options.stages:
                command = [options.halp, "sweep", str(file), f"--out={folder}/out", *STAGES[stage]]
                seconds, peak = measure(command)
                each = 1000 * seconds / runs
                print(f"{runs:6}  {stage:5}  {seconds:11.2f}  {each:8.2f}  {peak:8.1f}", flush=True)


if __name__ == "__main__":
    main()
