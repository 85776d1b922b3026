"""Times halp.round beside a round trip through the float8 of ml_dtypes and of PyTorch, on one core.

Prints a Markdown table. Each call allocates its result, and its time is the least processor time,
page faults included, over rounds in which the three take turns. It needs PyTorch 2.1 or later.
"""

import argparse
import time
from collections.abc import Callable
from typing import Any

import ml_dtypes
import numpy as np
import torch

import halp


def seconds(call: Callable[[], Any]) -> float:
    start = time.process_time()
    call()  # Freeing the result counts too.
    return time.process_time() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=1 << 24)
    parser.add_argument("--rounds", type=int, default=15)
    options = parser.parse_args()
    if not hasattr(torch, "float8_e4m3fn"):
        parser.error(f"PyTorch {torch.__version__} has no float8")
    torch.set_num_threads(1)

    x = np.random.default_rng(0).standard_normal(options.size, np.float32)  # All within range.
    tensor = torch.from_numpy(x)
    calls: dict[str, Callable[[], Any]] = {
        "halp, on an array": lambda: halp.round(x, "e4m3fn"),
        "halp, on a tensor": lambda: halp.round(tensor, "e4m3fn"),
        f"ml_dtypes {ml_dtypes.__version__}": lambda: x.astype("float8_e4m3fn").astype(np.float32),
        f"PyTorch {torch.__version__}": lambda: tensor.to(torch.float8_e4m3fn).to(torch.float32),
        "NumPy's copy": x.copy,
    }
    expected = halp.round(x, "e4m3fn").view(np.uint32)
    for name, call in list(calls.items())[1:-1]:
        if not np.array_equal(np.asarray(call()).view(np.uint32), expected):
            raise SystemExit(f"{name} gives other bits")

    rounds = [[seconds(call) for call in calls.values()] for _ in range(options.rounds)]
    best = np.min(rounds, axis=0)
    print("| To e4m3fn and back | ms | Times halp's |\n|---|---|---|")
    for name, least in zip(calls, best, strict=True):
        print(f"| {name} | {1000 * least:.1f} | {least / best[0]:.1f} |")


if __name__ == "__main__":
    main()
