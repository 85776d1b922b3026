"""The traces and checkpoints in fixtures/ were written by halp 0.1.0, with the flags below."""

import shutil
import subprocess
from pathlib import Path

import h5py
import numpy as np
import pytest

from support.program import json_rows
from support.runs import read_trace, untimed
from support.traces import inspect

FIXTURES = Path(__file__).parent / "fixtures"
# The trace is of 8 epochs, and the checkpoint is after the third.
RUN = (
    "--dataset synthetic --samples 45 --features 6 -bs 10 -T 7 -a 0.1 -m 0.5 --reg 0.01 "
    "--solver halp --format e4m3 --rounding stoc --shuffle --full-grad-norm -e 8"
)


def test_the_checkpoint_resumes_to_the_bits_of_the_trace(halp, tmp_path):
    shutil.copy(FIXTURES / "checkpoint-v1.h5", tmp_path / "checkpoint.h5")
    rows = halp.train(RUN, "--resume --checkpoint-dir", tmp_path, "--trace", tmp_path / "run.h5")
    assert [row["epoch"] for row in rows] == [4, 5, 6, 7, 8]
    then, now = read_trace(FIXTURES / "trace-v1.h5"), read_trace(tmp_path / "run.h5")
    for content in (then, now):
        del content["epochs"]["train_seconds"]
    for table in ("epochs", "steps", "recenterings"):
        np.testing.assert_equal(now[table], then[table])


SMALL = "--dataset synthetic --samples 40 --features 6 -bs 10"
# Each has a checkpoint after one epoch, and the rows of three. The table has a column of ids, is
# sorted by class, and has a feature beyond the range of e4m3.
OLD_DEFAULTS = {
    "mx": f"{SMALL} --solver halp --format mxfp4",
    "blow-up": f"{SMALL} --model linreg -a 50 --solver lp-sgd --rounding stoc",
    "table": "--dataset table.csv -bs 8 --solver lp-sgd --format e4m3 --rounding stoc",
}


@pytest.mark.parametrize(("name", "flags"), OLD_DEFAULTS.items())
def test_a_checkpoint_under_an_old_default_resumes_to_its_own_bits(halp, tmp_path, name, flags):
    subprocess.run(["tar", "xf", FIXTURES / "old-defaults-0.1.tar.xz"], cwd=tmp_path, check=True)
    then = untimed(json_rows((tmp_path / name / "epochs.jsonl").read_text()))
    resumed = halp.train(flags, "-e 3 --resume --checkpoint-dir", name, cwd=tmp_path)
    assert untimed(resumed) == then[1:]
    fresh = halp("train --json -e 3", flags, cwd=tmp_path)
    assert fresh.status != 0 or untimed(fresh.rows) != then, "the default has not changed"


def test_the_trace_is_read_whole(halp):
    report = inspect(halp, FIXTURES / "trace-v1.h5")
    norms = read_trace(FIXTURES / "trace-v1.h5")["recenterings"]["full_grad_norm"]
    assert [report[key] for key in ("epochs", "steps", "recenterings")] == [8, 40, 6]
    assert (report["state"], report["first"], report["last"]) == ("converging", *norms[[0, -1]])
    assert "no statistics" in report["notes"][0]


def test_a_trace_without_statistics_still_shows_the_centres_precision(halp, tmp_path):
    halp.train(RUN, "--reg 0.5 -e 200 -T 20 --trace", tmp_path / "run.h5")
    with h5py.File(tmp_path / "run.h5", "r+") as file:
        del file["statistics"]
    assert inspect(halp, tmp_path / "run.h5")["findings"][0]["cause"] == "center_precision"
