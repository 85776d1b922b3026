"""What narrow formats save: in time for an epoch, in memory, and in time to an answer."""

import dataclasses
import json
import re
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

import epochs
from comparison import not_timed
from speed_page import Findings, Target, figure, table, versions
from tasks import TASKS, Task, halp_data_dir

INT8 = "--solver halp --format int8 --rounding stoc"
E4M3 = "--solver halp --format e4m3 --rounding stoc"
WIDE_CENTRE = " --center-format fp64"
FP32_SVRG = "--solver svrg"
FP64_SVRG = "--solver svrg --format fp64"
SCALED_SGD = "--solver lp-sgd --scaling tensor --format "
#: In four bits the first batch norm's variance rounds to zero, and the run blows up.
FOUR_BITS = SCALED_SGD + "e2m1fn --layer bn1=bf16"
#: For each model, runs by name: their flags, and the most time as a multiple of PyTorch's.
BESIDE_PYTORCH: dict[str, dict[str, tuple[str, float]]] = {
    "resnet": {"SGD in `e2m1fn`": (FOUR_BITS, 0.65), "SGD in `e4m3`": (SCALED_SGD + "e4m3", 1)},
    "lstm": {"HALP in `fp16`": ("--solver halp", 2), "HALP in `e4m3`": (E4M3, 2)},
}
NORMS = (1e-3, 1e-6, 1e-9)


@dataclasses.dataclass
class Bench:
    program: Path
    data_dir: Path
    scratch: Path

    def command(self, task: Task, flags: str) -> list[str]:
        return epochs.command_of(
            self.program, task, flags, halp_data_dir(task, self.data_dir, self.scratch)
        )

    def rows(self, task: Task, flags: str) -> list[dict[str, float]]:
        done = subprocess.run(
            [*self.command(task, flags), "--threads=1"], capture_output=True, text=True, check=True
        )
        return [json.loads(row) for row in done.stdout.splitlines()]

    def cost(self, task: Task, flags: str, threads: int) -> epochs.Cost:
        data = halp_data_dir(task, self.data_dir, self.scratch)
        return epochs.halp_cost(self.program, task, flags, data, [threads])

    def mnist_epoch(self, flags: str, period: int) -> float:
        """The mean seconds of an epoch, over the best of three periods of so many epochs."""
        task = dataclasses.replace(TASKS["logreg"], epochs=3 * period)
        steps = period * task.examples // task.batch_size
        seconds = [row["train_seconds"] for row in self.rows(task, f"{flags} -T {steps}")]
        return min(sum(seconds[i : i + period]) for i in range(0, task.epochs, period)) / period

    def cache_bytes(self, task: Task, flags: str) -> float:
        """A run that has no room for its cache says how much it would need."""
        command = [*self.command(dataclasses.replace(task, epochs=1), flags), "--cache-limit=1"]
        done = subprocess.run(command, capture_output=True, text=True, check=True)
        size, unit = re.findall(r"needs ([\d.]+) ([KMG])iB", done.stderr)[0]
        return float(size) * (1 << 10 * " KMG".index(unit))


def against_svrg(bench: Bench, findings: Findings) -> list[list[str]]:
    rows = []
    for flags, peer, period, most in (
        (INT8, FP32_SVRG, 1, 0.65),
        (INT8 + WIDE_CENTRE, FP64_SVRG, 5, 0.25),
    ):
        ours, theirs = (bench.mnist_epoch(x, period) for x in (flags, peer))
        name = "fp32 SVRG" if period == 1 else "fp64 SVRG"
        work = "MNIST, HALP in `int8`" + (", fp64 centre, `-T 3000`" if period > 1 else "")
        rows.append(
            [work, "1", figure(1e3 * ours), name, figure(1e3 * theirs), figure(ours / theirs)]
        )
        findings.targets.append(
            Target(f"{work}, over {name}", most, {"": ours / theirs}, at_most=True)
        )
    return rows


def against_pytorch(bench: Bench, findings: Findings) -> list[list[str]]:
    rows = []
    for model, runs in BESIDE_PYTORCH.items():
        task = dataclasses.replace(TASKS[model], epochs=5)
        try:
            theirs = epochs.peer_cost(
                task, epochs.FP32, bench.data_dir, bench.scratch, [2]
            ).seconds[0]
        except Exception as error:
            findings.not_timed[f"`{model}`, PyTorch"] = str(not_timed(error))
            continue
        for name, (flags, most) in runs.items():
            ours, work = bench.cost(task, flags, 2).seconds[0], f"`{model}`, {name}"
            times = [figure(1e3 * ours), "PyTorch's fp32 SGD", figure(1e3 * theirs)]
            rows.append([work, "2", *times, figure(ours / theirs)])
            findings.targets.append(
                Target(f"{work}, over PyTorch", most, {"": ours / theirs}, at_most=True)
            )
    return rows


def memory(bench: Bench, findings: Findings) -> None:
    rows, shares = [], {}
    for model, task in TASKS.items():
        wide, narrow = (bench.cache_bytes(task, flags) for flags in ("--solver halp", E4M3))
        shares[f"`{model}`"] = narrow / wide
        rows.append([f"`{model}`", figure(wide / 1e6), figure(narrow / 1e6), figure(narrow / wide)])
    findings.tables.append(table(["Centre cache", "`fp16`, MB", "`e4m3`, MB", "Share"], rows))
    whole = dataclasses.replace(TASKS["logreg"], epochs=1)
    peak = bench.cost(whole, f"{INT8}{WIDE_CENTRE} -T 3000", 1).megabytes
    findings.tables.append(f"The whole process of the second MNIST run peaks at {peak:.0f} MB.")
    findings.targets += [
        Target("The centre cache in bytes, over floats", 0.3, shares, at_most=True),
        Target("MNIST, peak memory", 150, {"": peak}, "MB", at_most=True),
    ]


def seconds_to(norm: float, rows: Sequence[dict[str, float]]) -> str:
    """The time until the end of the first epoch whose gradient is that small."""
    for epoch, row in enumerate(rows, 1):
        if row["full_grad_norm"] <= norm:
            return f"{figure(sum(x['train_seconds'] for x in rows[:epoch]))} ({epoch})"
    return "Not reached"


def measure(program: Path, data_dir: Path) -> Findings:
    findings = Findings(software=versions("torch"))
    with tempfile.TemporaryDirectory(prefix="halp-") as folder:
        bench = Bench(program, data_dir, Path(folder))
        rows = against_svrg(bench, findings) + against_pytorch(bench, findings)
        findings.tables.append(table(["Epoch", "Threads", "ms", "Peer", "ms", "Multiple"], rows))
        memory(bench, findings)
    return findings


def measure_answers(program: Path, data_dir: Path) -> Findings:
    bench = Bench(program, data_dir, Path())
    task = dataclasses.replace(TASKS["logreg"], epochs=20)
    rows = []
    for name, flags in {
        "SVRG in `fp32`": FP32_SVRG,
        "SVRG in `fp64`": FP64_SVRG,
        "HALP in `int8`, fp32 centre": INT8,
        "HALP in `int8`, fp64 centre": INT8 + WIDE_CENTRE,
        "HALP in `e4m3`, fp64 centre": E4M3 + WIDE_CENTRE,
    }.items():
        found = bench.rows(task, f"{flags} --full-grad-norm")
        rows.append([name, *(seconds_to(norm, found) for norm in NORMS)])
    columns = [f"To {norm:.0e}".replace("e-0", "e-") for norm in NORMS]
    return Findings([table(["Seconds (epochs)", *columns], rows)])
