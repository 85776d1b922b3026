"""`halp train` in block and fixed-point formats."""

import pytest

RUN = "--dataset synthetic --solver halp --rounding stoc --center-format fp64 --full-grad-norm"


def untimed(rows):
    return [{key: value for key, value in row.items() if key != "train_seconds"} for row in rows]


@pytest.mark.parametrize("name", ["mxfp4:scale=up", "nvfp4", "int8"])
def test_a_resumed_run_is_the_unbroken_one(halp, tmp_path, name):
    flags = f"{RUN} --format {name} -a 0.01 -m 0.5 -T 7"
    rows = []
    for epochs in (1, 3):
        rows += halp.train(flags, f"-e {epochs} --resume --checkpoint-dir", tmp_path / "saved")
    assert untimed(rows) == untimed(halp.train(flags, "-e 3"))
    assert rows[-1]["full_grad_norm"] < rows[0]["full_grad_norm"]
