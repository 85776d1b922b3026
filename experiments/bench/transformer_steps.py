"""Times a step of the transformer under AdamW beside PyTorch's in fp32, on one thread.

They take turns, and each one's best epoch of a few steps counts. HALP's includes recentering.
"""

import importlib
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
from comparison import not_timed, require_close
from speed_page import Findings, Target, figure, table, versions

import halp

SIZE = {"context": 64, "width": 128, "depth": 4, "heads": 4}
BATCH, STEPS, CHARACTERS = 16, 4, 65
PEER = "PyTorch, fp32"
E4M3: dict[str, Any] = {"format": "e4m3", "scaling": "tensor"}
RUNS: dict[str, dict[str, Any]] = {
    "fp32": {"solver": "sgd"},
    "e4m3": {"solver": "lp-sgd", **E4M3},
    "e4m3 stoc": {"solver": "lp-sgd", "rounding": "stoc", **E4M3},
    "HALP, e4m3 stoc": {"solver": "halp", "rounding": "stoc", **E4M3},
    "HALP, centres on site": {
        "solver": "halp",
        "rounding": "stoc",
        "on_site_compute": True,
        **E4M3,
    },
}


class Peer:
    """PyTorch's model, once it has been seen to give the outputs of halp's."""

    def __init__(self, run: halp.Run, ids: Any) -> None:
        torch = importlib.import_module("torch")
        torch.set_num_threads(1)
        self.model = importlib.import_module("torch_transformer").Transformer(CHARACTERS, **SIZE)
        self.model.load_state_dict(run.state_dict())
        self.optimizer = torch.optim.AdamW(self.model.parameters(), 1e-3, fused=True)
        self.text = torch.from_numpy(ids[: BATCH * SIZE["context"] + 1])
        passages = self.text[:-1].view(BATCH, -1)
        # Two fp32 orders of sums of up to 512 terms, through 26 layers.
        require_close(run.predict(passages.numpy()), self.model(passages).detach(), 1e-4)

    def epoch(self) -> float:
        start = time.perf_counter()
        for _ in range(STEPS):
            self.model.step(self.optimizer, self.text)
        return time.perf_counter() - start


def measure(rounds: int = 3) -> Findings:
    findings = Findings(software=versions("torch"))
    ids = np.random.default_rng(0).integers(
        CHARACTERS - 1, size=2 * STEPS * BATCH * SIZE["context"]
    )
    seconds: dict[str, list[float]] = {}
    with tempfile.TemporaryDirectory() as folder:
        text = Path(folder, "text.txt")
        text.write_text("".join(chr(ord("0") + i) for i in ids) + "\n", encoding="ascii")
        common: dict[str, Any] = {"model": "transformer", "dataset": text, "optimizer": "adamw"}
        common |= {"batch_size": BATCH, "train_limit": STEPS * BATCH, "test_limit": 1, **SIZE}
        common |= {"alpha": 1e-3, "reg": 0.01, "n_epochs": 3, "threads": 1}
        try:
            peer = Peer(halp.train(**common), ids)
        except Exception as error:
            findings.not_timed[PEER] = str(not_timed(error))
            return findings
        for name, options in rounds * list(RUNS.items()):
            seconds.setdefault(PEER, []).append(peer.epoch())
            run = halp.train(**common, **options)
            seconds.setdefault(name, []).extend(run.epochs["train_seconds"])
    ratios = {name: min(times) / min(seconds[PEER]) for name, times in seconds.items()}
    rows = [[x, figure(1e3 * min(seconds[x]) / STEPS), figure(ratios[x])] for x in seconds]
    findings.tables.append(table(["A step", "ms", "Times PyTorch's"], rows))
    for kind, most in (("e4m3", 1), ("HALP", 4)):
        cases = {name: ratio for name, ratio in ratios.items() if name.startswith(kind)}
        findings.targets.append(Target(f"{kind}, times PyTorch's fp32", most, cases, at_most=True))
    return findings
