"""PyTorch's fp16 SGD on the steps that `halp selftest steps` times, whose lines it reads."""

import argparse
import re
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass

import torch
import torch_models
from torch import nn

VOCABULARY = 14415


@dataclass(frozen=True)
class Task:
    """As in experiments/selftest/src/steps.cpp."""

    make: Callable[[], nn.Module]
    example: tuple[int, ...]  #: Empty for sentences.
    batch_size: int
    steps: int
    momentum: float
    weight_decay: float


TASKS = {
    "logreg": Task(lambda: torch_models.linear(784, 10), (784,), 100, 600, 0, 0.05),
    "lenet": Task(lambda: torch_models.lenet(3, 32, 10), (3, 32, 32), 128, 100, 0.9, 5e-4),
    "lstm": Task(lambda: torch_models.Tagger(VOCABULARY, 12), (), 16, 50, 0, 0),
    "resnet": Task(lambda: torch_models.resnet(3, 10), (3, 32, 32), 128, 10, 0.9, 5e-4),
}


def made_up_batch(task: Task, count: int) -> tuple[torch.Tensor, torch.Tensor]:
    if task.example:
        layout = torch.channels_last if len(task.example) == 3 else torch.preserve_format
        inputs = torch.randn(count, *task.example).to(torch.float16, memory_format=layout)
        return inputs, torch.randint(10, (count,))
    lengths = 4 + torch.arange(count) * 8 // 3
    words = torch.randint(VOCABULARY, (int(lengths[-1]), count))
    padding = torch.arange(len(words))[:, None] >= lengths
    return words, (words % 12).masked_fill(padding, -1).flatten()


def step_seconds(task: Task, device: str, quick: bool) -> float:
    """In the better of two epochs, after a first in which cuDNN chooses its algorithms."""
    model = task.make().to(device, torch.float16, memory_format=torch.channels_last)
    inputs, targets = (x.to(device) for x in made_up_batch(task, 2 if quick else task.batch_size))
    optimizer = torch.optim.SGD(
        model.parameters(), 1e-3, task.momentum, weight_decay=task.weight_decay
    )
    steps = 1 if quick else task.steps
    seconds = []
    for _ in range(3):
        start = time.perf_counter()
        for _ in range(steps):
            optimizer.zero_grad()
            loss = nn.functional.cross_entropy(model(inputs), targets, ignore_index=-1)
            loss.backward()
            optimizer.step()
        loss.item()  # This waits for the device.
        seconds.append(time.perf_counter() - start)
    return min(seconds[1:]) / steps


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--quick", action="store_true")
    options = parser.parse_args()
    torch.backends.cudnn.benchmark = True
    ours: dict[str, dict[str, float]] = {}
    for model, solver, ms in re.findall(r"^step +(\w+), (\S+): (\S+) ms", sys.stdin.read(), re.M):
        ours.setdefault(model, {})[solver] = float(ms)
    if not ours:
        sys.exit("error: standard input has none of the lines of `halp selftest steps`")
    print(f"PyTorch {torch.__version__}")
    for model, times in ours.items():
        theirs = 1e3 * step_seconds(TASKS[model], options.device, options.quick)
        ratios = "; ".join(f"{solver} takes {ms / theirs:.2f}x" for solver, ms in times.items())
        print(f"step    {model}, PyTorch: {theirs:.4g} ms; {ratios}", flush=True)


if __name__ == "__main__":
    main()
