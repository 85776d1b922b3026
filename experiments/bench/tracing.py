"""The cost of a trace, as a ratio of CPU times.

A run with a trace and one without share a core at the same time, so that whatever slows the
machine slows both.
"""

import os
import shlex
import statistics
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

from speed_page import Findings, Target, table

RUNS = [
    "--solver halp -e 10",
    "--solver halp -e 1 -T 30 --format e4m3 --rounding stoc",
    "--solver lp-sgd -e 20",
    "--solver halp -e 3 --model mlp --train-limit 10000",
    "--solver halp -e 3 --model lenet --train-limit 3200 -bs 128",
    "--solver halp -e 1 --model lenet --train-limit 3200 -bs 128 -T 2",
    "--solver halp -e 2 --model lstm --dataset conll2000 --train-limit 1600 -bs 16",
]
# Periods of a few milliseconds, in which the fixed cost of each one shows.
SHORT_PERIODS = [
    "--solver halp -e 10 --model mlp --train-limit 1000",
    "--solver halp -e 200 --dataset synthetic",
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


def measure(
    program: Path, data_dir: Path, runs: Sequence[str] = (*RUNS, *SHORT_PERIODS), rounds: int = 3
) -> Findings:
    common = [str(program), "train", "--threads=1", "--test-limit=100", f"--data-dir={data_dir}"]
    rows, medians = [], {}
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {max(cores)})
    with tempfile.TemporaryDirectory() as folder:
        for run in runs:
            plain = [*common, *shlex.split(run)]
            traced = [*plain, "--force", "--trace", str(Path(folder) / "run.h5")]
            times = [cpu_seconds([plain, traced]) for _ in range(rounds)]
            costs = [with_trace / without - 1 for without, with_trace in times]
            medians[run] = statistics.median(costs)
            spread = f"{min(costs):.1%} to {max(costs):.1%}"
            rows.append([f"`{run}`", f"{times[0][0]:.2f}", f"{medians[run]:.1%}", spread])
    os.sched_setaffinity(0, cores)
    usual = {f"`{run}`": cost for run, cost in medians.items() if run not in SHORT_PERIODS}
    return Findings(
        [table(["Flags", "Seconds", "Cost", "Range"], rows)],
        [Target("The default trace, but for short periods", 0.05, usual, "%", at_most=True)],
    )
