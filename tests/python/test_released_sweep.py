"""halp.load_sweep on a folder that halp 0.1 made, which test_sweep_released.py describes."""

import subprocess
from pathlib import Path

import pytest

from support.sweeps import read_summary

halp = pytest.importorskip("halp")

ARCHIVE = Path(__file__).parents[1] / "experiments/fixtures/sweep-0.1.tar.xz"


def test_it_opens_whole_and_its_commands_repeat_its_runs(program, tmp_path):
    subprocess.run(["tar", "xf", ARCHIVE], cwd=tmp_path, check=True)
    sweep = halp.load_sweep(tmp_path / "out")
    released = read_summary(tmp_path / "out")
    for run, row in zip(sweep.runs.itertuples(), released, strict=True):
        assert (run.id, run.train_loss) == (row["id"], float(row["train_loss"]))
        epochs = program.train(run.command.removeprefix("halp train"), cwd=tmp_path)
        losses = [epoch["train_loss"] for epoch in epochs]
        assert sweep.trace(run.Index).epochs["train_loss"].tolist() == losses
        assert losses[-1] == run.train_loss
