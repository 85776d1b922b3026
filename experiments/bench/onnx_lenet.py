"""Times an epoch of LeNet through ONNX beside one of the built-in LeNet, on one thread.

Both train on the same 2,560 random images of CIFAR-10's size. They take turns, and each one's best
epoch counts, in processor time. The built-in model gets its images with their channels last, and
the exported one as PyTorch has them, so it also pays for moving those in each step.
"""

import importlib
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
from comparison import Array, not_timed
from speed_page import Findings, Target, figure, table, versions
from tasks import TASKS

import halp

TASK = TASKS["lenet"]
RUNS: dict[str, dict[str, Any]] = {
    "sgd, fp32": {"solver": "sgd"},
    "lp-sgd, e4m3 stoc": {"solver": "lp-sgd", "format": "e4m3", "rounding": "stoc"},
    "HALP, e4m3 stoc": {"solver": "halp", "format": "e4m3", "rounding": "stoc"},
}


def epoch_seconds(model: str | Path, data: tuple[Array, Array], options: dict[str, Any]) -> float:
    """The least processor time between the ends of two epochs."""
    ends: list[float] = []
    halp.train(
        model=model,
        dataset=data,
        batch_size=TASK.batch_size,
        alpha=TASK.alpha,
        n_epochs=TASK.epochs,
        threads=1,
        on_epoch=lambda _: ends.append(time.process_time()),
        **options,
    )
    return float(np.diff(ends).min())


def measure(rounds: int = 3) -> Findings:
    findings = Findings(software=versions("torch"))
    random = np.random.default_rng(0)
    images = random.standard_normal((TASK.examples, 3, 32, 32), np.float32)
    labels = random.integers(10, size=TASK.examples)
    rows, ratios = [], {}
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "lenet.onnx")
        try:
            module = importlib.import_module("torch_models").lenet(3, 32, 10)
            halp.export_onnx(module, images[:2], path)
        except Exception as error:
            findings.not_timed["LeNet through ONNX"] = str(not_timed(error))
            return findings
        inputs: dict[str | Path, Array] = {"lenet": images.transpose(0, 2, 3, 1), path: images}
        for name, options in RUNS.items():
            turns = [
                [epoch_seconds(model, (x, labels), options) for model, x in inputs.items()]
                for _ in range(rounds)
            ]
            own, exported = np.min(turns, axis=0)
            ratios[name] = exported / own
            rows.append([name, *map(figure, (1e3 * own, 1e3 * exported, ratios[name]))])
    findings.tables.append(table(["An epoch", "Built in, ms", "ONNX, ms", "Ratio"], rows))
    findings.targets.append(Target("LeNet, times the built-in one", 1.3, ratios, at_most=True))
    return findings
