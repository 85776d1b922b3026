"""An epoch of LeNet through ONNX, as a multiple of the built-in LeNet's time.

Both train on the same 2,560 random images of CIFAR-10's size, on one thread. They take turns, and
each one's best epoch counts. The built-in model gets its images with their channels last, and the
exported one as PyTorch has them, so it also pays for moving those in each step.
"""

import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import torch_models
from tasks import TASKS

import halp

MOST = 1.3
ROUNDS = 5
RUNS: dict[str, dict[str, Any]] = {
    "sgd, fp32": {"solver": "sgd"},
    "lp-sgd, e4m3 stoc": {"solver": "lp-sgd", "format": "e4m3", "rounding": "stoc"},
    "HALP, e4m3 stoc": {"solver": "halp", "format": "e4m3", "rounding": "stoc"},
}


def main() -> None:
    task, random = TASKS["lenet"], np.random.default_rng(0)
    images = random.standard_normal((task.examples, 3, 32, 32), np.float32)
    labels = random.integers(10, size=task.examples)
    common: dict[str, Any] = {"batch_size": task.batch_size, "alpha": task.alpha, "threads": 1}
    print(f"| Solver | Built in | ONNX | Ratio, at most {MOST} |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "lenet.onnx")
        halp.export_onnx(torch_models.lenet(3, 32, 10), images[:2], path)
        inputs = {"lenet": images.transpose(0, 2, 3, 1), str(path): images}
        for name, options in RUNS.items():
            seconds: dict[str, list[float]] = {model: [] for model in inputs}
            for model in ROUNDS * list(inputs):
                data = inputs[model], labels
                run = halp.train(model=model, dataset=data, n_epochs=3, **common, **options)
                seconds[model] += list(run.epochs["train_seconds"])
            own, exported = map(min, seconds.values())
            print(
                f"| {name} | {own * 1e3:.0f} ms | {exported * 1e3:.0f} ms | {exported / own:.2f} |"
            )


if __name__ == "__main__":
    main()
