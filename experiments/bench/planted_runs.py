"""Small healthy runs of four kinds of model, and the faults that planted_faults.py puts in them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from numpy.random import Generator

Options = dict[str, Any]  # Keywords of halp.train.
T = TypeVar("T")

LAYERS = {
    "logreg": ["linear"],
    "mlp": ["fc1", "fc2", "fc3"],
    "lenet": ["conv1", "conv2", "fc1", "fc2", "fc3"],
    "transformer": [
        "embedding",
        "block1.attention.value",
        "block1.mlp.fc1",
        "block1.mlp.fc2",
        "norm",
        "head",
    ],
}
KINDS = list(LAYERS)
CLASSES = 4
BATCH = 32
EPOCHS = 16

RECIPES: list[Options] = [
    {"solver": "lp-sgd", "format": "fp16"},
    {"solver": "lp-sgd", "format": "bf16", "rounding": "stoc"},
    {"solver": "lp-sgd", "format": "bf16", "master_weights": True},
    {"solver": "lp-sgd", "format": "e4m3fn", "scaling": "tensor", "master_weights": True},
    {"solver": "halp", "format": "fp16", "center_format": "fp64"},
]


def pick(random: Generator, choices: Sequence[T]) -> T:
    return choices[int(random.integers(len(choices)))]


def problem(kind: str, random: Generator, folder: Path) -> Options:
    """The data, the model's size, and a step that suits them."""
    if kind == "transformer":  # The text is a few made-up words in random order.
        words = ["".join(random.choice(list("abcdefghijkl"), 5)) for _ in range(8)]
        (folder / "words.txt").write_text(" ".join(random.choice(words, 700)))
        size = {"context": 8, "width": 16, "depth": 1, "heads": 2}
        return size | {"dataset": folder / "words.txt", "optimizer": "adamw", "alpha": 0.006}
    if kind == "lenet":  # Each class is a coarse pattern under noise.
        y = random.integers(CLASSES, size=384)
        patterns = np.kron(random.normal(size=(CLASSES, 4, 4)), np.ones((4, 4)))
        images = 0.45 * patterns[y] + 0.9 * random.normal(size=(len(y), 16, 16))
        return {"dataset": (images, y), "alpha": 0.015, "momentum": 0.8}
    x = random.normal(size=(2048, 48))
    y = np.argmax(x @ random.normal(size=(48, CLASSES)) + random.normal(size=(len(x), CLASSES)), 1)
    if kind == "mlp":
        return {"dataset": (x, y), "hidden": [32, 32], "alpha": 0.03}
    return {"dataset": (x, y), "reg": 0.03, "alpha": 0.1}


def healthy_run(kind: str, random: Generator, folder: Path) -> Options:
    """Half of them have a decoy: a role of a layer that is narrow too, but does no harm."""
    options = problem(kind, random, folder) | pick(random, RECIPES)
    if (
        kind == "logreg" and options["solver"] == "halp"
    ):  # It has no noise to fear from a long step.
        options |= {"reg": 0.1, "alpha": 0.25}
    options |= {"model": kind, "batch_size": BATCH, "n_epochs": EPOCHS}
    options |= {
        "seed": random.integers(2**31),
        "alpha": options["alpha"] * random.uniform(0.7, 1.4),
    }
    if random.random() < 0.5:
        role = pick(random, ["activation", "gradient"])
        options["layer"] = f"{pick(random, LAYERS[kind])}:{role}=e8m3"
    return options


@dataclass(frozen=True)
class Planted:
    """A run with a fault, and the right answer: a cause, or else a layer and a role."""

    options: Options
    cause: str | None = None
    layer: str = ""
    role: str = ""


def with_override(run: Options, override: str) -> Options:
    return run | {"layer": f"{run['layer']},{override}" if "layer" in run else override}


def is_scaled(run: Options) -> bool:
    return run["solver"] == "halp" or "scaling" in run


def narrow_role(run: Options, random: Generator) -> Planted:
    layer = pick(random, LAYERS[run["model"]])
    role = pick(random, ["weight", "activation", "gradient"])
    value = pick(random, ["e2m1fn/near", "e2m1fn/zero", "e3m2fn:bias=-3/near", "e5m1/down"])
    return Planted(with_override(run, f"{layer}:{role}={value}"), layer=layer, role=role)


def clamping(run: Options, random: Generator) -> Planted | None:
    """fp16's precision, with a largest value from 1 down to 1/16."""
    if is_scaled(run):
        return None
    short = f"fp16:bias={random.integers(31, 36)}:sat"
    role = pick(random, ["weight", "activation", "activation"])
    if random.random() < 0.5:
        return Planted(run | {f"{role}_format": short}, "saturation")
    layer = pick(random, LAYERS[run["model"]])
    return Planted(with_override(run, f"{layer}:{role}={short}"), "saturation")


def accumulator(run: Options, random: Generator) -> Planted:
    sums = {"accumulate": pick(random, ["e5m1", "e5m2", "e6m3"])}
    return Planted(
        run | sums | {"accumulate_rounding": pick(random, ["near", "zero"])}, "accumulator"
    )


def lost_updates(run: Options, random: Generator) -> Planted | None:
    if "master_weights" in run:
        return None
    weights = {"weight_format": f"e6m{random.integers(2, 6)}", "weight_rounding": "near"}
    return Planted(run | weights, "lost_updates")


def step(run: Options, random: Generator) -> Planted:
    """Mostly too long, by 10 to 1000 times; else too short, by 100 to 1000."""
    digits = random.uniform(1, 3) if random.random() < 0.75 else -random.uniform(2, 3)
    return Planted(run | {"alpha": run["alpha"] * 10**digits}, "learning_rate")


def period(run: Options, random: Generator) -> Planted | None:
    if run["solver"] != "halp":
        return None
    return Planted(
        run | {"T": int(len(run["dataset"][1]) / BATCH * random.uniform(4, EPOCHS))}, "period"
    )


def unscaled_features(run: Options, random: Generator) -> Planted:
    """Columns in units of their own, or pixels in one. The step may have been cut to suit."""
    x, y = run["dataset"]
    digits = pick(random, [1, 1, -1]) * random.uniform(2, 3)
    scales = 10 ** (digits * (1 if x.ndim > 2 else random.random(x.shape[1])))
    cut = max(np.max(scales), 1) ** pick(random, [0, 2])
    return Planted(run | {"dataset": (x * scales, y), "alpha": run["alpha"] / cut}, "conditioning")


#: Each gives None for a run that cannot have its fault.
FAULTS: dict[str, Callable[[Options, Generator], Planted | None]] = {
    "layer's role": narrow_role,
    "clamping": clamping,
    "accumulator": accumulator,
    "lost updates": lost_updates,
    "step": step,
    "period": period,
    "features": unscaled_features,
}
#: Text has no features to scale. In these networks even a period as long as the run does no harm.
KINDS_FOR = {"features": ["logreg", "mlp", "lenet"], "period": ["logreg"]}
