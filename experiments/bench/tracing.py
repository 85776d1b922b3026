"""The cost of a trace, as a ratio of CPU times.

A run with a trace and one without share a core at the same time, so that whatever slows the
machine slows both.
"""

import argparse
import os
import shlex
import statistics
import subprocess
import tempfile
from pathlib import Path

RUNS = [
    "--solver halp -e 10",
    "--solver halp -e 1 -T 30 --format e4m3 --rounding stoc",
    "--solver lp-sgd -e 20",
    "--solver halp -e 3 --model mlp --train-limit 10000",
    "--solver halp -e 3 --model lenet --train-limit 3200 -bs 128",
    "--solver halp -e 1 --model lenet --train-limit 3200 -bs 128 -T 2",
    "--solver halp -e 2 --model lstm --dataset conll2000 --train-limit 1600 -bs 16",
    "--solver halp -e 10 --model mlp --train-limit 1000",
    "--solver halp -e 500 --dataset synthetic",
]


def cpu_seconds(commands: list[list[str]]) -> list[float]:
    quiet = subprocess.DEVNULL
    processes = [subprocess.Popen(command, stdout=quiet, stderr=quiet) for command in commands]
    seconds = []
    for process, command in zip(processes, commands, strict=True):
        _, status, usage = os.wait4(process.pid, 0)
        if status != 0:
            raise SystemExit(f"failed: {shlex.join(command)}")
        seconds.append(usage.ru_utime + usage.ru_stime)
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="*", default=RUNS, help="flags of halp train, one run each")
    parser.add_argument("--halp", default="build/release/bin/halp")
    parser.add_argument("--data-dir", required=True)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    common = [options.halp, "train", "--threads=1", "--test-limit=100"]
    with tempfile.TemporaryDirectory() as folder:
        for run in options.runs:
            plain = [*common, "--data-dir", options.data_dir, *shlex.split(run)]
            traced = [*plain, "--force", "--trace", str(Path(folder) / "run.h5")]
            times = [cpu_seconds([plain, traced]) for _ in range(options.rounds)]
            costs = [with_trace / without - 1 for without, with_trace in times]
            print(
                f"{statistics.median(costs):+6.1%} ({min(costs):+.1%} to {max(costs):+.1%}) "
                f"of {times[0][0]:.2f} s  {run}",
                flush=True,
            )


if __name__ == "__main__":
    main()
