"""The trace and the checkpoint in fixtures/ were written by halp 0.1.0, with the flags below."""

import shutil
from pathlib import Path

import numpy as np

from support.runs import read_trace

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
