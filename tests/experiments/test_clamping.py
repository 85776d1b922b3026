"""Clamping that was not asked for hides neither a blow-up nor an input that does not fit."""

import json

import h5py
import numpy as np
import pytest

from support.runs import untimed

SMALL = "--dataset synthetic --samples 200 --features 16 -bs 20 -e 3"
LINREG = f"{SMALL} --model linreg"
STOC = "--solver lp-sgd --rounding stoc"

BLOW_UPS = [
    STOC,
    f"{STOC} --random-bits 3",
    f"{STOC} --master-weights",
    f"{STOC} --loss-scale dynamic --loss-scale-init 1",
    f"{STOC} -bs 200 -e 8",
    f"{STOC} --format e4m3 --scaling tensor -e 30",
    f"{STOC} --format e4m3fnuz",
    f"{STOC} --gradient-format fp16:sat",
    "--solver lp-svrg --rounding stoc",
    "--solver bc-sgd --rounding stoc --scaling none",
    "--solver halp --rounding stoc --paper",
    "--weight-format fp16 --weight-rounding stoc",
    "--layer last:weight=fp16/stoc-b4",
    "--solver lp-sgd --rounding zero",
    "--solver lp-sgd --rounding odd",
    "--solver lp-sgd --format e3m2fn",
    "--solver lp-sgd --format e2m1fn --rounding stoc",
    "--solver lp-sgd --format binary8p4sf",
    "--solver lp-sgd --format int8:frac=4 --scaling none",
    "--solver lp-sgd --format mxfp4:scale=floor -e 1",
    "--solver lp-sgd --format int8 --mu 0.1",
    "--solver halp --format int8 --mu 1",
    "--accumulate fp16,zero -e 1",
    "--accumulate int16:frac=8 -e 1",
]


@pytest.mark.parametrize("flags", BLOW_UPS)
def test_a_blow_up_is_a_divergence(halp, flags):
    result = halp("train", LINREG, "-a 50", flags)
    assert result.status == 3, result.stdout
    assert "was clamped instead of overflowing" in result.stderr
    released = halp.train(LINREG, "-a 50", flags, "--edition 1")
    assert released[-1]["train_loss"] > 1  # From about 0.2.
    halp.train(LINREG, "-a 0.05", flags)


@pytest.mark.parametrize("model", ["logreg", "mlp --hidden 9"])
def test_a_classifiers_blow_up_is_a_divergence(halp, model):
    assert halp("train", SMALL, STOC, "--format e4m3 -a 5000 --model", model).status == 3


@pytest.mark.parametrize(
    "flags",
    [
        f"{STOC} --saturate",
        f"{STOC} --format fp16:sat",
        f"{STOC} --layer input,linear,loss=e4m3:sat",
        "--solver lp-sgd --format e3m2fn:sat",
        "--solver halp --format int8 --mu 1 --saturate",
        "--accumulate fp16:sat -e 1",
    ],
)
def test_saturation_that_is_asked_for_goes_on(halp, flags):
    assert halp.train(LINREG, "-a 50", flags)[-1]["train_loss"] > 1


def test_a_loss_that_grows_without_clamping_is_judged_as_under_near(halp):
    for rounding in ("near", "stoc"):
        rows = halp.train(SMALL, "--solver lp-sgd -a 500 --rounding", rounding)
        assert rows[0]["train_loss"] > 2 * np.log(10)


def test_resuming_and_tracing_change_no_verdict(halp, tmp_path):
    flags = LINREG, STOC, "-a 0.05 --lr-milestones 2 --lr-gamma 1000 --json"
    unbroken = halp("train", *flags)
    assert "diverged before step 30 (epoch 3)" in unbroken.stderr
    saving = "--resume --checkpoint-dir", tmp_path / "saved"
    halp.ok("train", *flags, *saving, "-e 2")
    for more in (saving, saving, ("--trace", tmp_path / "run.h5")):
        result = halp("train", *flags, *more)
        assert result.status == 3
        assert result.stderr.splitlines()[-1] == unbroken.stderr.splitlines()[-1]


@pytest.mark.parametrize(("flags", "asked"), [("", False), ("--saturate", True)])
def test_the_config_says_only_what_was_asked(halp, tmp_path, flags, asked):
    def saturate(*more):
        halp.train(LINREG, STOC, flags, *more, "--force --trace", tmp_path / "run.h5")
        with h5py.File(tmp_path / "run.h5") as file:
            return json.loads(file.attrs["config"])["saturate"]

    assert saturate() == asked
    assert saturate("--edition 1")


@pytest.fixture
def data(tmp_path):
    """Flags for 40 small examples, of which the last has the given feature and target."""

    def write(name, feature=1.0, target=1.0):
        x, y = np.random.default_rng(1).uniform(-1, 1, (2, 40, 3))
        x[-1, 1], y[-1, 0] = feature, target
        np.savez(tmp_path / name, X=x, y=y[:, 0])
        return tmp_path / name

    def flags(test_feature=1.0, **last):
        files = write("train.npz", **last), "--test-data", write("test.npz", test_feature)
        return "--model linreg --solver lp-sgd -e 1 -bs 10 -a 1e-7 --dataset", *files

    return flags


@pytest.mark.parametrize(
    "flags",
    [
        "--format e4m3",
        "--format e4m3 --rounding stoc",
        "--format e4m3 --rounding zero",
        "--format e3m2fn",
        "--format int8 --scaling none",
        "--layer input=e4m3/stoc-a2",
    ],
)
@pytest.mark.parametrize(
    ("where", "words"),
    [
        ({"feature": 1000}, "a training feature is 1000"),
        ({"target": -1000}, "a training target is -1000"),
        ({"test_feature": 1000}, "a test feature is 1000"),
    ],
)
def test_an_input_beyond_its_format_overflows(halp, data, flags, where, words):
    result = halp("train", *data(**where), flags)
    assert result.status == 3
    for text in ("overflow was input data", words, "--scaling tensor", "--standardize"):
        assert text in result.stderr


@pytest.mark.parametrize("feature", [240, 247, 248, -247, -248])
def test_the_bound_on_inputs_is_that_of_near(halp, data, feature):
    """The released edition finds it by rounding each input."""
    near = halp("train", *data(feature=feature), "--layer input=e4m3 --edition 1").status
    assert near == (3 if abs(feature) >= 248 else 0)
    assert halp("train", *data(feature=feature), "--layer input=e4m3/stoc").status == near


@pytest.mark.parametrize(
    "flags",
    ["--scaling tensor", "--standardize", "--saturate", "--layer input=e4m3:sat", "--edition 1"],
)
def test_the_ways_to_take_a_large_input(halp, data, flags):
    halp.train(*data(feature=1000), "--format e4m3 --rounding stoc", flags)


def test_a_test_set_that_is_evaluated_wide_need_not_fit(halp, data):
    flags = "--format e4m3 --rounding stoc --master-weights"
    rows = halp.train(*data(test_feature=1000), flags)
    assert untimed(rows) == untimed(halp.train(*data(test_feature=1000), flags, "--saturate"))


def test_an_input_that_overflows_is_a_result_of_a_sweep(halp, data, tmp_path):
    data(feature=1000)
    (tmp_path / "sweep.toml").write_text(
        f"[train]\ndataset = '{tmp_path}/train.npz'\nmodel = 'linreg'\nsolver = 'lp-sgd'\n"
        "rounding = 'stoc'\nalpha = 1e-7\nn-epochs = 1\n[grid]\nformat = ['e4m3', 'bf16']\n"
    )
    halp.ok("sweep", tmp_path / "sweep.toml", "--out", tmp_path / "out")
    _, narrow, wide = (tmp_path / "out/summary.csv").read_text().splitlines()
    assert "diverged" in narrow
    assert "finished" in wide


def test_a_blow_up_under_a_loss_that_was_high_anyway_is_a_divergence(halp, tmp_path):
    x = np.random.default_rng(0).normal(size=(100, 2))
    np.savez(tmp_path / "data.npz", X=x, y=50_000 + 1000 * x[:, 0])
    flags = "--model linreg --dataset", tmp_path / "data.npz", STOC
    result = halp("train", *flags, "-a 50")
    assert (result.status, "was clamped" in result.stderr.replace("were", "was")) == (3, True)
    halp.train(*flags, "-a 0.1")


@pytest.mark.parametrize("alpha", ["2e5", "1e7"])
def test_a_blow_up_in_the_last_step_is_a_divergence(halp, alpha):
    result = halp("train", LINREG, STOC, "-bs 200 -e 1 -a", alpha)
    assert (result.status, "clamped instead of overflowing" in result.stderr) == (3, True)


def test_the_clipping_of_an_mx_activation_is_no_blow_up(halp, tmp_path):
    random = np.random.default_rng(0)
    x = random.normal(size=(300, 4)) * [30, 10, 3, 1] + [100, 20, 0, 0]
    np.savez(tmp_path / "data.npz", X=x, y=x[:, 1] > 20)
    flags = "--solver lp-sgd --format mxfp8_e4m3 -a 0.1 -e 5 --dataset", tmp_path / "data.npz"
    rows = halp.train(*flags)
    assert rows[0]["train_loss"] > 2 * halp.train(*flags, "-a 1e-30 -e 1")[0]["train_loss"]
