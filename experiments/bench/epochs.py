"""Times epochs of halp beside PyTorch's, on the same cores and examples and from the same weights.

Each time is the best epoch, without evaluation; HALP's includes
recentering. It needs the Python package halp, and PyTorch 2.1 or later.
"""

import concurrent.futures
import dataclasses
import importlib
import json
import multiprocessing
import subprocess
import tempfile
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from comparison import not_timed
from speed_page import Findings, Target, figure, table, versions
from tasks import Task, halp_data_dir

import halp

# e6m9 stands for any format that PyTorch lacks. halp treats it like every other.
RUNS = {
    "lp-sgd, e6m9": "--solver lp-sgd --format e6m9",
    "lp-sgd, e6m9 stoc": "--solver lp-sgd --format e6m9 --rounding stoc",
    "HALP, fp16": "--solver halp",
    "HALP, e4m3 stoc": "--solver halp --format e4m3 --rounding stoc",
}
# The headline's centre, and a format that needs doubles to carry it.
LOGREG_RUNS = {
    "HALP, e4m3 stoc, fp64 centre": RUNS["HALP, e4m3 stoc"] + " --center-format fp64",
    "HALP, e10m5": "--solver halp --format e10m5",
}
FP32 = "PyTorch, fp32"
#: How each peer rounds, to which format and in which mode.
PEERS = {
    FP32: ("native", "fp32", "near"),
    "PyTorch, fp16": ("native", "fp16", "near"),
    "PyTorch emulating e6m9": ("emulated", "e6m9", "near"),
    "PyTorch emulating e6m9 stoc": ("emulated", "e6m9", "stoc"),
    "QPyTorch, e6m9": ("qpytorch", "e6m9", "near"),
}
#: The most time for a solver, as a multiple of PyTorch's fp32 SGD. HALP does 3 or 4 times the work.
MOST_TIME = {
    "logreg": {"HALP": 1.0},
    "lenet": {"lp-sgd": 0.75, "HALP": 2.0},
    "lstm": {"lp-sgd": 1.0, "HALP": 3.0},
    "resnet": {"lp-sgd": 1.25, "HALP": 5.0},
}


@dataclass(frozen=True)
class Cost:
    seconds: list[float]  #: For each number of threads.
    megabytes: float
    note: str = ""


def options_of(task: Task, data_dir: Path) -> dict[str, Any]:
    names = "model", "dataset", "batch_size", "alpha", "momentum", "reg"
    limits = {"train_limit": task.examples, "test_limit": 1, "n_epochs": task.epochs}
    return {name: getattr(task, name) for name in names} | limits | {"data_dir": data_dir}


def command_of(program: Path, task: Task, flags: str, data: Path) -> list[str]:
    options = [f"--{key.replace('_', '-')}={text}" for key, text in options_of(task, data).items()]
    return [str(program), "train", *options, *flags.split(), "--json"]


def halp_cost(program: Path, task: Task, flags: str, data: Path, threads: Sequence[int]) -> Cost:
    seconds, peak = [], 0
    for count in threads:
        command = [*command_of(program, task, flags, data), f"--threads={count}"]
        # Linux counts the parent's memory in a child's peak, so a small program stands between.
        result = subprocess.run(
            ["/usr/bin/time", "-f", "%M", *command], capture_output=True, text=True, check=False
        )
        if result.returncode != 0:
            raise SystemExit(result.stderr)
        seconds.append(min(json.loads(row)["train_seconds"] for row in result.stdout.splitlines()))
        peak = max(peak, int(result.stderr.split()[-1]))
    return Cost(seconds, peak * 1024 / 1e6)


def save_weights(task: Task, data: Path, format: str, rounding: str, path: Path) -> Path:
    """halp's weights at the end of a task, in a file for another process."""
    if not path.exists():
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # After the long step, an evaluation may overflow.
            run = halp.train(
                **options_of(task, data), solver="lp-sgd", format=format, rounding=rounding
            )
        weights: dict[str, Any] = {key: w.astype(np.float32) for key, w in run.parameters.items()}
        np.savez(path, **weights)
    return path


def _call_peer(function: str, *arguments: Any) -> Any:
    try:
        importlib.import_module("torch").set_num_threads(1)
        return getattr(importlib.import_module("torch_epochs"), function)(*arguments)
    except Exception as error:
        raise not_timed(error) from None


def in_own_process(function: str, *arguments: Any) -> Any:
    """Calls a function of torch_epochs in a fresh process, whose peak memory is then its own."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["torch_epochs"])
    with concurrent.futures.ProcessPoolExecutor(1, context) as pool:
        return pool.submit(_call_peer, function, *arguments).result()


def peer_cost(task: Task, peer: str, data_dir: Path, scratch: Path, threads: Sequence[int]) -> Cost:
    _, format, rounding = settings = PEERS[peer]
    # One step on a few examples, so long that the gradient shows through the weights' rounding.
    step = dataclasses.replace(task, batch_size=4, examples=4, epochs=1, alpha=16)
    data = halp_data_dir(task, data_dir, scratch)
    stem = f"{task.model}-{format}-{rounding}"
    still = dataclasses.replace(step, alpha=1e-30)
    start = save_weights(still, data, format, rounding, scratch / f"{stem}-start.npz")
    end = save_weights(step, data, format, rounding, scratch / f"{stem}-end.npz")
    step_seconds = in_own_process("check", step, settings, data_dir, start, end)
    if format == "fp16" and step_seconds > 1:  # Without fp16 hardware, an epoch would take minutes.
        short = dataclasses.replace(task, batch_size=2, examples=2, epochs=1)
        seconds, megabytes = in_own_process("cost", short, settings, data_dir, start, threads)
        return Cost([s * task.examples / 2 for s in seconds], megabytes, ", scaled from 2 examples")
    return Cost(*in_own_process("cost", task, settings, data_dir, start, threads))


def targets(costs: dict[str, dict[str, Cost]], threads: Sequence[int]) -> list[Target]:
    def ratios(model: str, above: str, below: str) -> dict[str, float]:
        found = costs.get(model, {})
        if above not in found or below not in found:
            return {}
        pairs = zip(threads, found[above].seconds, found[below].seconds, strict=True)
        return {f"{count} thread{'s' * (count > 1)}": a / b for count, a, b in pairs}

    result = [
        Target(
            f"`{model}` in {format}, over PyTorch's emulation",
            3,
            ratios(model, f"PyTorch emulating {format}", f"lp-sgd, {format}"),
        )
        for format in ("e6m9", "e6m9 stoc")
        for model in costs
    ]
    for model in ("lenet", "resnet"):
        ours = {name: costs[model][name].seconds for name in RUNS} if model in costs else {}
        gains = {name: s[0] / s[1] for name, s in ours.items() if list(threads[:2]) == [1, 2]}
        result.append(Target(f"`{model}`, two threads over one", 1.7, gains))
    for model in costs:
        for solver, most in MOST_TIME[model].items():
            names = [name for name in RUNS if name.startswith(solver)]
            times = {f"{n}, {case}": r for n in names for case, r in ratios(model, n, FP32).items()}
            title = f"`{model}` {solver}, times PyTorch's fp32 SGD"
            result.append(Target(title, most, times, at_most=True))
    centred = [name for name in RUNS if name.startswith("HALP") and "logreg" in costs]
    peaks = {name: costs["logreg"][name].megabytes for name in centred}
    return [*result, Target("`logreg` HALP, peak memory", 600, peaks, "MB", at_most=True)]


def measure(
    program: Path, data_dir: Path, tasks: Sequence[Task], threads: Sequence[int] = (1, 2)
) -> Findings:
    findings = Findings(software=versions("torch", "qtorch"))
    costs: dict[str, dict[str, Cost]] = {}
    for task in tasks:
        found = costs[task.model] = {}
        with tempfile.TemporaryDirectory(prefix="halp-") as folder:
            data = halp_data_dir(task, data_dir, Path(folder))
            for name, flags in (RUNS | (LOGREG_RUNS if task.model == "logreg" else {})).items():
                found[name] = halp_cost(program, task, flags, data, threads)
            for peer in PEERS:
                try:
                    found[peer] = peer_cost(task, peer, data_dir, Path(folder), threads)
                except Exception as error:
                    findings.not_timed[f"`{task.model}`, {peer}"] = str(not_timed(error))
        title = f"`{task.model}`: {task.examples:,} examples, batches of {task.batch_size}"
        columns = [f"ms on {count} thread{'s' * (count > 1)}" for count in threads]
        rows = [
            [name + cost.note, *(figure(1e3 * s) for s in cost.seconds), f"{cost.megabytes:,.0f}"]
            for name, cost in found.items()
        ]
        findings.tables.append(table([title, *columns, "Peak MB"], rows))
    findings.targets = targets(costs, threads)
    return findings
