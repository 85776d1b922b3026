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


SMALL = f"{RUN} --samples 200 --features 32 -bs 10 --reg 0.05 -a 0.2"


@pytest.mark.parametrize(
    ("flags", "meaning"),
    [
        ("--format mxfp4", "--format mxfp4 --weight-format mxfp4:scale=up"),
        ("--format mxint8 -m 0.5", "--format mxint8 -m 0.5 --weight-format mxint8:scale=up"),
        ("--weight-format mxfp4:block=8", "--weight-format mxfp4:block=8:scale=up"),
        ("--layer last=mxfp4", "--layer last=mxfp4 --layer last:weight=mxfp4:scale=up"),
        ("--format mxfp4:scale=floor", "--format mxfp4"),
        ("--format mxfp4 --weight-format mxfp4:SCALE=floor", "--format mxfp4"),
        ("--layer last=mxfp4:scale=floor/near", "--layer last=mxfp4/near"),
        ("--solver lp-sgd --format mxfp4 --master-weights",) * 2,
    ],
)
def test_weights_updated_in_place_take_scale_up_unless_one_is_named(halp, flags, meaning):
    """Edition 1 takes every name as it stands."""
    rows = halp.train(SMALL, "-e 2", flags)
    assert untimed(rows) == untimed(halp.train(SMALL, "-e 2 --edition 1", meaning))


@pytest.mark.parametrize("name", ["mxfp4", "mxfp8_e4m3"])
def test_halp_does_not_stall_in_mx(halp, name):
    def norm(format):
        return halp.train(SMALL, "-e 60 --format", format)[-1]["full_grad_norm"]

    assert norm(name) < 1e-6 < 1e-5 < norm(f"{name}:scale=floor")
    header = halp.ok("train", SMALL, "-e 1 --format", name).stderr
    assert "take scale=up" in header
    assert "warning" not in header
