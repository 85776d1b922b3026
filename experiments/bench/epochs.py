"""Times epochs of halp beside PyTorch's plain fp32 SGD, on the same cores and in the same run.

Prints a Markdown table. Each time is the best epoch, without evaluation; halp's includes
recentering. PyTorch gets random data of the same shapes, already cut into batches in memory.
"""

import argparse
import gzip
import json
import os
import subprocess
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import torch
import torch_models
from torch import nn

Batches = list[tuple[torch.Tensor, torch.Tensor]]

VOCABULARY = 14415


@dataclass(frozen=True)
class Task:
    dataset: str
    batch_size: int
    examples: int  # An epoch of the slower models is cut to this many.
    alpha: float
    momentum: float
    reg: float
    peer: Callable[[], nn.Module]
    example: tuple[int, ...] = ()  # Empty for text.


TASKS = {
    "logreg": Task(
        "mnist", 100, 60000, 0.05, 0, 0.05, lambda: torch_models.linear(784, 10), (784,)
    ),
    "lenet": Task(
        "cifar10", 128, 12800, 1e-3, 0.9, 5e-4, lambda: torch_models.lenet(3, 32, 10), (3, 32, 32)
    ),
    "lstm": Task("conll2000", 16, 3200, 0.5, 0, 0, lambda: torch_models.Tagger(VOCABULARY, 12)),
    "resnet": Task(
        "cifar10", 128, 256, 1e-3, 0.9, 5e-4, lambda: torch_models.resnet(3, 10), (3, 32, 32)
    ),
}

RUNS = {
    "lp-sgd fp16": "--solver lp-sgd",
    "lp-sgd e4m3 stoc": "--solver lp-sgd --format e4m3 --rounding stoc",
    "HALP fp16": "--solver halp",
    "HALP e4m3 stoc": "--solver halp --format e4m3 --rounding stoc",
}
# The headline's centre, and a format that needs doubles to carry it.
LOGREG_RUNS = {
    "HALP e4m3 stoc, fp64 centre": RUNS["HALP e4m3 stoc"] + " --center-format fp64",
    "HALP e10m5": "--solver halp --format e10m5",
}


def sentence_lengths(data_dir: Path) -> list[int]:
    path = data_dir / "conll2000/train.txt"
    text = path.read_bytes() if path.exists() else gzip.decompress(Path(f"{path}.gz").read_bytes())
    return [len(sentence.splitlines()) for sentence in text.strip().split(b"\n\n")]


def peer_batches(task: Task, data_dir: Path) -> Batches:
    size = task.batch_size
    starts = range(0, task.examples, size)
    if task.example:
        return [(torch.rand(size, *task.example), torch.randint(10, (size,))) for _ in starts]
    lengths = sentence_lengths(data_dir)
    longest = [max(lengths[start : start + size]) for start in starts]
    return [(torch.randint(VOCABULARY, (n, size)), torch.randint(12, (n * size,))) for n in longest]


def peer_seconds(task: Task, batches: Batches, epochs: int) -> float:
    model = task.peer()
    optimizer = torch.optim.SGD(
        model.parameters(), lr=task.alpha, momentum=task.momentum, weight_decay=task.reg
    )
    times = []
    for _ in range(epochs):
        start = time.perf_counter()
        for inputs, targets in batches:
            optimizer.zero_grad()
            torch.autograd.backward(nn.functional.cross_entropy(model(inputs), targets))
            optimizer.step()
        times.append(time.perf_counter() - start)
    return min(times)


def halp_cost(model: str, flags: str, options: argparse.Namespace) -> tuple[float, float]:
    """The seconds of the best epoch, and the peak resident memory in MB."""
    task = TASKS[model]
    settings = (
        f"--model {model} --dataset {task.dataset} -bs {task.batch_size} -a {task.alpha} "
        f"-m {task.momentum} --reg {task.reg} --train-limit {task.examples} --test-limit 1 "
        f"-e {options.epochs} --threads {options.threads} --json {flags}"
    )
    command = [options.halp, "train", "--data-dir", options.data_dir, *settings.split()]
    # Linux counts the parent's memory in a child's peak, so a small program stands between.
    result = subprocess.run(
        ["/usr/bin/time", "-f", "%M", *command], capture_output=True, text=True, check=False
    )
    if result.returncode != 0:
        raise SystemExit(result.stderr)
    seconds = min(json.loads(line)["train_seconds"] for line in result.stdout.splitlines())
    return seconds, int(result.stderr.split()[-1]) * 1024 / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=list(TASKS), default=list(TASKS))
    parser.add_argument("--halp", default="build/release/bin/halp")
    data_dir = os.environ.get("HALP_DATA_DIR")
    parser.add_argument("--data-dir", type=Path, default=data_dir, required=data_dir is None)
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--epochs", type=int, default=3)
    options = parser.parse_args()
    torch.set_num_threads(options.threads)

    print(f"PyTorch {torch.__version__}, {options.threads} threads\n")
    print("| Model | Run | Seconds | PyTorch's | Ratio | Peak MB |\n|---|---|---|---|---|---|")
    for model in options.models:
        task = TASKS[model]
        batches = peer_batches(task, options.data_dir)
        for name, flags in (RUNS | (LOGREG_RUNS if model == "logreg" else {})).items():
            # Anew for each row, as a shared machine's speed drifts.
            peer = peer_seconds(task, batches, options.epochs)
            seconds, memory = halp_cost(model, flags, options)
            figures = f"{seconds:.3f} | {peer:.3f} | {seconds / peer:.2f} | {memory:.0f}"
            print(f"| {model} | {name} | {figures} |", flush=True)


if __name__ == "__main__":
    main()
