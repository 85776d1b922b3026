"""SGD in PyTorch: in fp32 or fp16, or with every layer's outputs, gradients and weights rounded."""

import ctypes
import platform
import resource
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tasks
import torch
import torch_models
import torch_rounding
from comparison import Array, require_close, require_equal
from tasks import Task
from torch import nn
from torch_rounding import Rounder

import halp

MODELS: dict[str, Callable[[], nn.Module]] = {
    "logreg": lambda: torch_models.linear(784, 10),
    "lenet": lambda: torch_models.lenet(3, 32, 10),
    "lstm": lambda: torch_models.Tagger(tasks.VOCABULARY, len(tasks.TAGS)),
    "resnet": lambda: torch_models.resnet(3, 10),
}
# ReLU, max pooling and an embedding only pick from values that are rounded already.
INEXACT_LAYERS = (nn.Linear, nn.Conv2d, nn.BatchNorm2d, nn.AvgPool2d, torch_models.Block)
ROUNDERS: dict[str, Callable[[int, int, bool], Rounder]] = {
    "emulated": torch_rounding.fastest,
    "qpytorch": torch_rounding.qpytorch,
}


class _RoundBothWays(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: torch.Tensor, rounder: Rounder) -> torch.Tensor:
        ctx.rounder = rounder
        return rounder(x)

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor) -> tuple[torch.Tensor, None]:
        return ctx.rounder(gradient), None


def _round_layers(model: nn.Module, rounder: Rounder) -> None:
    def rounded(x: torch.Tensor) -> torch.Tensor:
        return _RoundBothWays.apply(x, rounder)

    def stepwise(lstm: nn.Module, x: torch.Tensor) -> tuple[torch.Tensor, None]:
        """The state is rounded before it is fed back, which the fused layer cannot do."""
        h = c = x.new_zeros(x.shape[1], lstm.hidden_size)
        weights, states = lstm.all_weights[0], []
        for step in x:
            h, c = map(rounded, torch.lstm_cell(step, (h, c), *weights))
            states.append(h)
        return torch.stack(states), None

    for layer in model.modules():
        if isinstance(layer, INEXACT_LAYERS):
            layer.register_forward_hook(lambda _layer, _inputs, output: rounded(output))
        elif isinstance(layer, nn.LSTM):
            layer.forward = lambda x, lstm=layer: stepwise(lstm, x)


class Trainer:
    """A model that starts from halp's weights."""

    def __init__(
        self, name: str, kind: str, format: str, rounding: str, start: Mapping[str, Array]
    ) -> None:
        info = halp.format_info(format)
        self.dtype = torch.float16 if (kind, format) == ("native", "fp16") else torch.float32
        self.model = MODELS[name]()
        self.round: Rounder = lambda x: x
        if kind != "native":
            self.round = ROUNDERS[kind](info.exponent_bits, info.mantissa_bits, rounding == "stoc")
            _round_layers(self.model, self.round)
        self.model.load_state_dict(torch_models.from_halp(name, start), strict=False)
        self.model.to(self.dtype, memory_format=torch.channels_last)
        self.weights = list(self.model.parameters())
        self.momenta: dict[int, torch.Tensor] = {}

    def load(self, batches: Sequence[tasks.Batch]) -> list[tuple[torch.Tensor, torch.Tensor]]:
        """Batches in the working format and layout, so that no epoch pays for converting them."""

        def convert(x: torch.Tensor) -> torch.Tensor:
            layout = torch.channels_last if x.ndim == 4 else torch.preserve_format
            return self.round(x.to(self.dtype, memory_format=layout))

        tensors = [(torch.from_numpy(x), torch.from_numpy(y)) for x, y in batches]
        return [(convert(x) if x.is_floating_point() else x, y) for x, y in tensors]

    def epoch(self, task: Task, batches: Sequence[tuple[torch.Tensor, torch.Tensor]]) -> float:
        """Its seconds. The update is written out, which spares the overhead of torch.optim."""
        start = time.perf_counter()
        for inputs, targets in batches:
            loss = nn.functional.cross_entropy(self.model(inputs), targets, ignore_index=-1)
            gradients = torch.autograd.grad(loss, self.weights)
            for i, (weight, gradient) in enumerate(zip(self.weights, gradients, strict=True)):
                step = self.round(gradient)
                if task.reg:
                    step.add_(weight.data, alpha=task.reg)
                if task.momentum:
                    if i in self.momenta:
                        step.add_(self.momenta[i], alpha=task.momentum)
                    step = self.momenta[i] = self.round(step)
                weight.data = self.round(weight.data.add_(step, alpha=-task.alpha))
        return time.perf_counter() - start

    def flat(self, tensors: Mapping[str, torch.Tensor] | None = None) -> Array:
        """The weights end to end, or those of another state."""
        state = tensors or dict(self.model.named_parameters())
        names = [name for name, _ in self.model.named_parameters()]
        return np.concatenate([state[name].detach().float().numpy().ravel() for name in names])


def check(
    task: Task, settings: tuple[str, str, str], data_dir: Path, start: Path, end: Path
) -> float:
    """Requires that `task` takes the peer from halp's weights in `start` to near those in `end`.

    Returns the seconds that it took.
    """
    trainer = Trainer(task.model, *settings, np.load(start))
    before = trainer.flat()
    seconds = trainer.epoch(task, trainer.load(tasks.batches(task, data_dir)))
    after, format = trainer.flat(), settings[1]
    require_equal(halp.round(after, format), after)
    # The two round at different places. An error of epsilon flips about that share of a layer's
    # ReLUs, which moves the gradient by its square root, and each side does so at every layer.
    # An fp32 sum of 4,096 terms is itself off by some 64 of its epsilons.
    tolerance = 2 * np.sqrt(task.depth * max(halp.format_info(format).epsilon, 2**-17))
    ours = trainer.flat(torch_models.from_halp(task.model, np.load(end)))
    require_close(ours - before, after - before, tolerance)
    return seconds


def cost(
    task: Task, settings: tuple[str, str, str], data_dir: Path, start: Path, threads: Sequence[int]
) -> tuple[list[float], float]:
    """The best epoch's seconds on each number of threads, and this process's peak memory in MB."""
    if platform.libc_ver()[0] == "glibc":  # Keep freed memory, or each step faults it in anew.
        trim_threshold, mmap_threshold = -1, -3
        ctypes.CDLL(None).mallopt(trim_threshold, 1 << 30)
        ctypes.CDLL(None).mallopt(mmap_threshold, 32 << 20)
    trainer = Trainer(task.model, *settings, np.load(start))
    batches = trainer.load(tasks.batches(task, data_dir))
    seconds = []
    for count in threads:
        torch.set_num_threads(count)
        times: list[float] = []
        while len(times) < task.epochs and sum(times[1:]) < 1.5:
            times.append(trainer.epoch(task, batches))
        seconds.append(min(times))
    return seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6
