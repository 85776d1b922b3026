"""halp's models in PyTorch, with the same tensor names: the peer in benchmarks and in tests.

Images are [count, channels, height, width]. Words are [steps, sequences].
"""

from collections import OrderedDict
from collections.abc import Mapping
from typing import Any

import torch
from torch import nn


def from_halp(model: str, arrays: Mapping[str, Any]) -> dict[str, torch.Tensor]:
    """A halp model's weights or their gradients, with PyTorch's names and layouts."""
    tensors = {}
    for name, values in arrays.items():
        if values.ndim == 4:
            values = values.transpose(3, 2, 0, 1)
        elif model.startswith("lenet") and name == "fc1.weight":
            values = values.reshape(120, -1, 16).transpose(0, 2, 1).reshape(120, -1)
        tensors[name + "_l0" * name.startswith("lstm.")] = torch.from_numpy(values.copy())
    return tensors


def _dense(inputs: int, hidden: list[int], outputs: int) -> list[tuple[str, nn.Module]]:
    layers: list[tuple[str, nn.Module]] = [("flatten", nn.Flatten())]
    for i, width in enumerate(hidden, start=1):
        layers += [(f"fc{i}", nn.Linear(inputs, width)), (f"fc{i}_relu", nn.ReLU())]
        inputs = width
    return [*layers, (f"fc{len(hidden) + 1}", nn.Linear(inputs, outputs))]


def linear(inputs: int, outputs: int) -> nn.Module:
    """logreg or linreg, on examples that are already flat."""
    return nn.Sequential(OrderedDict(linear=nn.Linear(inputs, outputs)))


def mlp(inputs: int, hidden: list[int], outputs: int) -> nn.Module:
    return nn.Sequential(OrderedDict(_dense(inputs, hidden, outputs)))


def lenet(channels: int, side: int, outputs: int) -> nn.Module:
    layers: list[tuple[str, nn.Module]] = []
    for name, width in (("conv1", 6), ("conv2", 16)):
        layers += [
            (name, nn.Conv2d(channels, width, 5)),
            (f"{name}_relu", nn.ReLU()),
            (f"{name}_pool", nn.MaxPool2d(2)),
        ]
        channels, side = width, (side - 4) // 2
    return nn.Sequential(OrderedDict(layers + _dense(channels * side * side, [120, 84], outputs)))


def _convolution(channels: int, width: int, kernel: int, stride: int = 1) -> nn.Module:
    return nn.Conv2d(channels, width, kernel, stride, kernel // 2, bias=False)


class Block(nn.Module):
    def __init__(self, channels: int, width: int, stride: int) -> None:
        super().__init__()
        self.conv1 = _convolution(channels, width, 3, stride)
        self.bn1 = nn.BatchNorm2d(width)
        self.conv2 = _convolution(width, width, 3)
        self.bn2 = nn.BatchNorm2d(width)
        self.shortcut = nn.Sequential()
        if stride != 1 or channels != width:
            self.shortcut = nn.Sequential(
                _convolution(channels, width, 1, stride), nn.BatchNorm2d(width)
            )

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        body = self.bn2(self.conv2(torch.relu(self.bn1(self.conv1(x)))))
        return torch.relu(body + self.shortcut(x))


def resnet(channels: int, outputs: int) -> nn.Module:
    layers: list[tuple[str, nn.Module]] = [
        ("conv1", _convolution(channels, 64, 3)),
        ("bn1", nn.BatchNorm2d(64)),
        ("relu", nn.ReLU()),
    ]
    channels = 64
    for stage, width in enumerate((64, 128, 256, 512), start=1):
        first = Block(channels, width, 1 if stage == 1 else 2)
        layers.append((f"layer{stage}", nn.Sequential(first, Block(width, width, 1))))
        channels = width
    layers += [
        ("pool", nn.AvgPool2d(4)),
        ("flatten", nn.Flatten()),
        ("linear", nn.Linear(512, outputs)),
    ]
    return nn.Sequential(OrderedDict(layers))


class Tagger(nn.Module):
    """The LSTM tagger. PyTorch adds `_l0` to the names of the LSTM's tensors."""

    def __init__(self, vocabulary: int, outputs: int) -> None:
        super().__init__()
        self.embedding = nn.Embedding(vocabulary, 32)
        self.lstm = nn.LSTM(32, 64)
        self.linear = nn.Linear(64, outputs)

    def forward(self, words: torch.Tensor) -> torch.Tensor:
        states, _ = self.lstm(self.embedding(words))
        logits: torch.Tensor = self.linear(states.flatten(0, 1))
        return logits
