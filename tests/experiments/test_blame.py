"""halp blame, on traces that the program wrote."""

import h5py
import numpy as np
import pytest

from support.traces import RELEASED, inspect

PROBLEM = "--dataset synthetic --samples 500 --features 12 -bs 10 --reg 0.1 -a 0.1 -e 40"
MLP = "--model mlp --hidden 16,16 --reg 0 -e 20 --solver lp-sgd"


@pytest.fixture
def trace(halp, tmp_path):
    def train(*options):
        result = halp("train", PROBLEM, *options, "--force --trace", tmp_path / "run.h5")
        assert result.status in (0, 3), result.stderr
        return tmp_path / "run.h5"

    return train


def blame(halp, path, *flags):
    (report,) = halp.ok("blame --json", path, *flags).rows
    assert report["cost"] <= report["budget"]
    return report


@pytest.mark.parametrize(
    ("cause", "options"),
    [
        ("accumulator", "--solver svrg --accumulate bf16"),
        ("accumulator", "--accumulate e4m3:bias=16"),  # It diverges.
        ("underflow", "--solver halp --scaling none --center-format fp64"),
        ("center_precision", "--solver halp"),
        ("cancellation", "--solver halp --paper --center-format fp64"),
        ("rounding_noise", "--solver lp-svrg --format int8 --fixed-step 0.05"),
        ("precision", "--solver lp-svrg --master-weights --accumulate v100 -a 0.5"),
        ("learning_rate", "--solver lp-sgd --model linreg -a 4"),  # So does this.
        ("learning_rate", "--solver svrg -a 1e-4"),
        ("rate_decay", "--solver svrg --format fp64 --lr-milestones 1,2,3,4,5,6"),
        ("period", "--solver halp --center-format fp64 -T 500"),
    ],
)
def test_the_first_cause_is_right_and_its_flags_help(halp, trace, cause, options):
    finding = blame(halp, trace(options))["findings"][0]
    assert finding["cause"] == cause, finding
    before = halp("train --json --full-grad-norm", PROBLEM, options)
    after = halp.train(PROBLEM, options, "--full-grad-norm", finding["flags"])[-1]
    assert before.status == 3 or after["full_grad_norm"] < before.rows[-1]["full_grad_norm"] / 2


def test_bisection_finds_two_layers_that_the_trace_gives_no_clue_to(halp, trace):
    # Either override alone zeroes the gradient that reaches fc1. The decoys have fewer bits.
    faults = "--layer fc3,fc2:gradient=e3m6:bias=-20 --layer fc1,fc2:activation=e8m4"
    path = trace(MLP, faults)
    with h5py.File(path, "r+") as file:
        del file["statistics"]
    finding = blame(halp, path, "--budget 20")["findings"][0]
    assert (finding["roles"], finding["layers"]) == (["gradient"], ["fc2", "fc3"])


def test_a_trial_is_the_run_that_its_flags_ask_for(halp, trace):
    options = f"{MLP} --layer fc2:weight=e5m2 --shuffle --lr-schedule cosine -m 0.5 -a 0.03"
    report = blame(halp, trace(options))
    finding = report["findings"][0]
    assert (finding["cause"], finding["options"]) == ("lost_updates", {"layer": "fc2:weight=stoc"})
    trial = report["trials"][-1]
    assert (trial["change"], trial["steps"]) == (finding["flags"], report["steps"])
    for key, flags in (("loss", finding["flags"]), ("run_loss", "")):
        losses = [row["train_loss"] for row in halp.train(PROBLEM, options, flags)[-5:]]
        assert trial[key] == pytest.approx(np.mean(losses), rel=250 * 2.0**-53)  # 250 terms.


@pytest.mark.parametrize(
    "options",
    [
        "--accumulate e5m1 --accumulate-rounding zero",
        "--accumulate e5m1 --accumulate-rounding up --accumulate-chunk 4 --accumulate-unfused",
        "--accumulate e5m1,up,chunk=4,unfused",
        "--weight-format e5m4 --rounding stoc --random-bits 1 --stoc-variant A",
        "--weight-format e5m3 --gradient-rounding stoc --random-bits 1",
    ],
)
def test_the_advice_outweighs_flags_that_a_trace_does_not_record_apart(halp, trace, options):
    options += " --solver lp-sgd --samples 200 -a 0.05 -e 8"
    report = blame(halp, trace(options), "--budget 10")
    flags = report["findings"][0]["flags"]
    trial = report["trials"][-1]
    assert (trial["change"], trial["steps"]) == (flags, report["steps"])
    losses = [row["train_loss"] for row in halp.train(PROBLEM, options, flags)[-2:]]
    assert trial["loss"] == pytest.approx(np.mean(losses), rel=40 * 2.0**-53)  # 40 terms.


def test_a_healthy_run_is_not_blamed_and_the_report_has_the_keys_of_inspect(halp, trace):
    path = trace("--solver halp --center-format fp64 --format e4m3 --rounding stoc")
    before = path.read_bytes()
    report, read = blame(halp, path), inspect(halp, path)
    assert report["findings"] == []
    assert report.keys() - read.keys() == {"budget", "cost", "trials"}
    assert {key for key in read if report[key] != read[key]} == {"headline", "notes"}
    result = halp.ok("blame", path)
    assert "Nothing found" in result.stdout
    assert result.stderr.count("tried ") == len(report["trials"]) > 0
    assert (path.read_bytes(), list(path.parent.glob("run*"))) == (before, [path])


def test_a_better_step_is_told_of_even_if_the_runs_is_no_fault(halp, trace):
    report = blame(halp, trace("--solver sgd -a 0.004 -e 10"))
    best = min(report["trials"], key=lambda trial: trial["loss"])
    assert (report["findings"], "another step does better" in report["headline"]) == ([], True)
    assert f"steps is {best['loss']:.4g}, where" in report["notes"][0]


@pytest.mark.parametrize("budget", [1e-9, 1, 2.5, 5])
def test_the_cost_is_the_steps_taken_and_keeps_to_the_budget(halp, trace, budget):
    report = blame(halp, trace("--solver lp-sgd --format e5m3 -a 0.01"), "--budget", budget)
    steps = sum(trial["steps"] for trial in report["trials"])
    assert (steps == 0) == (budget == 1e-9) == ("Nothing was tested" in report["headline"])
    assert report["cost"] * report["steps"] == pytest.approx(steps + (steps > 0))  # And a check.
    assert any("covers only" in note for note in report["notes"]) == (budget < 4)


def test_a_runs_files_are_found_again_and_must_be_the_same(halp, tmp_path):
    random = np.random.default_rng(0)
    x = random.normal(size=(200, 3))
    (folder := tmp_path / "inputs").mkdir()
    data, weights, path = folder / "table.npz", folder / "w.safetensors", tmp_path / "run.h5"
    np.savez(data, x=x * [300, 1, 1], y=x @ [1, 2, 3])
    flags = "--model linreg -bs 10 -a 3e-6 --dataset", data
    halp.train(*flags, "--save-weights", weights)
    halp.train(*flags, "--init-weights", weights, "--trace", path)
    assert "--data-dir" in halp("blame", path).stderr
    finding = blame(halp, path, "--data-dir", folder)["findings"][0]
    assert (finding["cause"], finding["options"]["standardize"]) == ("conditioning", True)

    halp.train(*flags, "-e 1 --seed 1 --force --save-weights", weights)
    result = halp("blame", path, "--data-dir", folder)
    assert (result.status, "initial weights may have changed" in result.stderr) == (2, True)
    np.savez(data, x=x, y=x @ [1, 2, 3])
    result = halp("blame", path, "--data-dir", folder)
    assert (result.status, "the data are not the run's" in result.stderr) == (2, True)


def test_from_trained_weights_an_easy_first_batch_hides_no_fault(halp, tmp_path):
    x = np.random.default_rng(0).normal(size=(200, 3))
    np.savez(tmp_path / "table.npz", x=x, y=np.argmax(x, axis=1))
    weights, path = tmp_path / "w.safetensors", tmp_path / "run.h5"
    flags = "-bs 16 -a 2 --dataset", tmp_path / "table.npz"
    halp.train(*flags, "--save-weights", weights)
    flags += "--solver lp-sgd --seed 7 --init-weights", weights, "--force --trace", path
    halp.train(*flags)
    assert blame(halp, path)["findings"] == []
    halp.train(*flags, "--weight-format fp16:bias=35:sat")
    assert [finding["cause"] for finding in blame(halp, path)["findings"]] == ["saturation"]


def test_a_released_trace_is_repeated(halp):
    assert blame(halp, RELEASED / "trace-v1.h5")["trials"][0]["change"] == "all in fp64"


def test_a_run_that_tunes_itself_is_refused(halp, trace):
    result = halp("blame", trace("-a auto -e 3"))
    assert (result.status, "fixed steps" in result.stderr) == (2, True)


@pytest.mark.parametrize(
    "arguments", ["", "a.h5 b.h5", "a.h5", "--budget 0 a.h5", "--budget nan a"]
)
def test_bad_usage(halp, arguments):
    assert halp("blame", arguments).status == 2
