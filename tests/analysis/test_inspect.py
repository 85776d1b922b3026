"""halp inspect, on runs that are built to stall and on healthy ones."""

import pytest

from support.runs import read_trace
from support.traces import inspect, rows_of

PROBLEM = "--dataset synthetic --samples 500 --features 12 -bs 10 --reg 0.1 -a 0.1 -e 60"

STALLS = [
    ("underflow", "--solver halp --scaling none --center-format fp64"),
    ("underflow", "--solver halp --scaling none --center-format fp64 --rounding stoc"),
    ("underflow", "--solver lp-sgd --gradient-format e2m3fn -bs 50"),
    ("lost_updates", "--solver lp-svrg --format bf16"),
    ("lost_updates", "--solver lp-sgd --format e5m4 -a 0.01"),
    ("lost_updates", "--solver halp --format e4m2 --center-format fp64"),
    ("lost_updates", "--solver svrg"),
    ("center_precision", "--solver halp"),
    ("center_precision", "--solver halp --format e4m3 --rounding stoc"),
    ("saturation", "--solver lp-svrg --weight-format fp16:bias=33 --saturate"),
    ("saturation", "--solver lp-svrg --activation-format fp16:bias=33 --saturate"),
    ("saturation", "--solver halp --format mxfp4:scale=floor --rounding stoc --center-format fp64"),
    ("saturation", "--solver lp-svrg --format int12 --fixed-step 0.0001 --rounding stoc"),
    ("sampling_noise", "--solver sgd"),
    ("sampling_noise", "--solver lp-sgd --shuffle -m 0.5"),
    ("sampling_noise", "--solver bc-sgd --shuffle"),
    ("cancellation", "--solver halp --paper --center-format fp64"),
    ("rounding_noise", "--solver lp-svrg --format bf16 --rounding stoc"),
    # The flag must prevail over whichever other flag chose the precision.
    ("lost_updates", "--solver lp-svrg --rounding stoc --layer linear:weight=bf16/near"),
    ("lost_updates", "--solver lp-svrg --format bf16 --layer input=fp16,first,last=zero"),
    ("lost_updates", "--solver lp-svrg --format bf16 --rounding stoc --random-bits 2"),
    (
        "saturation",
        "--solver halp --center-format fp64 --rounding stoc --layer last=mxfp4:scale=floor",
    ),
    ("rounding_noise", "--solver lp-svrg --format int8 --fixed-step 0.05 --rounding stoc"),
    ("sampling_noise", "--solver lp-sgd --master-weights -a 1 --lr-milestones 2"),
    ("learning_rate", "--solver svrg --format fp64 -a 8"),
    ("rate_decay", "--solver svrg --format fp64 --lr-milestones 1,2,3,4,5,6"),
    ("learning_rate", "--solver sgd --format fp64 --model linreg -bs 500 -a 2"),
]


@pytest.fixture
def run(halp, tmp_path):
    """Trains, and returns the diagnosis and the true norm of the last gradient."""

    def train(*options):
        rows = halp.train(PROBLEM, *options, "--force --trace", tmp_path / "run.h5")
        return inspect(halp, tmp_path / "run.h5"), rows[-1].get("full_grad_norm")

    return train


@pytest.mark.parametrize(("cause", "options"), STALLS)
def test_a_stall_gets_its_cause_and_a_flag_that_helps(halp, run, cause, options):
    report, stalled = run(options, "--full-grad-norm")
    finding = report["findings"][0]
    assert finding["cause"] == cause, report
    helped = halp.train(PROBLEM, options, "--full-grad-norm", finding["flags"])[-1]
    assert helped["full_grad_norm"] < stalled / 2


@pytest.mark.parametrize(("cause", "options"), [STALLS[i] for i in (0, 3, 7, 9, 13, 14)])
def test_the_default_trace_is_enough(run, cause, options):
    report, _ = run(options, "--seed 7 --data-seed 3")
    assert (report["state"], report["findings"][0]["cause"]) == ("stalled", cause), report


@pytest.mark.parametrize(
    ("state", "options"),
    [
        ("converged", "--solver halp --center-format fp64 -a 0.3"),
        ("converged", "--solver halp --center-format fp64 -a 0.3 --format e4m3 --rounding stoc"),
        ("converged", "--solver svrg --format fp64 -a 0.3"),
        ("converging", "--solver halp --center-format fp64 -e 20 --format e3m2 --rounding stoc"),
        ("converging", "--solver halp -e 8"),
        ("converging", "--solver halp -e 8 -T 5 -a 0.0001"),
        ("converging", "--solver halp -e 10 --model mlp --hidden 32 --reg 0 -a 0.05 -m 0.5"),
        ("converging", "--solver sgd -e 10 -a 0.01 --shuffle"),
        ("converging", "--solver sgd -e 10 -a 1e-5 -bs 2 --format fp64"),
        ("undecided", "--solver halp -e 2"),
    ],
)
def test_a_healthy_run_gets_no_warning(halp, run, tmp_path, state, options):
    report, _ = run(options)
    assert (report["state"], report["findings"]) == (state, []), report
    assert "warning" not in halp.ok("inspect", tmp_path / "run.h5").stdout


@pytest.mark.parametrize("solver", ["lp-sgd", "halp --format e4m3 --rounding stoc"])
def test_a_network_that_is_only_now_leaving_its_first_loss_has_not_stalled(run, tmp_path, solver):
    report, _ = run("--model mlp --hidden 32,32,32 --reg 0 -e 9 --solver", solver)
    losses = read_trace(tmp_path / "run.h5")["epochs"]["train_loss"]
    assert losses[4] - losses[-1] > losses[0] - losses[4]
    assert (report["state"], report["findings"]) == ("converging", [])


def test_a_run_that_settles_above_its_first_gradient_has_stalled(run):
    problem = "--samples 400 --features 10 --reg 0.05 --data-seed 5 -s 9 -e 40 --full-grad-norm"
    report, last = run(problem, "--solver svrg --format fp64 -a 5")
    assert (report["state"], report["floor"]) == ("stalled", pytest.approx(last, rel=1e-3))
    assert last > report["first"]


def test_an_epochs_mean_gradient_is_found_with_the_rate_then_in_force(run, tmp_path):
    report, _ = run("--solver sgd --shuffle -a 10 --lr-milestones 1 --lr-gamma 0.01 -e 40")
    rows = [row for row in rows_of(tmp_path / "run.h5", "tensors") if row["step"] > 30 * 50]
    moved = (sum(row["delta_norm"] ** 2 for row in rows) / 10) ** 0.5
    said = float(report["findings"][0]["evidence"].split()[-1].rstrip("."))
    assert said == pytest.approx(moved / (0.1 * 50), rel=0.05)  # It has two digits.


def test_the_rate_is_that_of_gradient_descent(run):
    # With one batch this is gradient descent, and the least eigenvalue of the Hessian, which the
    # weight decay raises to 1/10 + 1/10, comes to rule it.
    options = "--model linreg --condition-number 10 --solver halp --format fp64 -bs 500 -a 0.5"
    report, _ = run(options, "--features 2 -e 100")
    assert report["rate"] == pytest.approx(1 - 0.5 * 0.2, rel=1e-3)
    assert report["floor"] is None


def test_the_floor_is_where_the_run_stays_and_the_text_says_so(halp, run, tmp_path):
    report, _ = run("--solver halp --scaling none --error-budget")
    norms = read_trace(tmp_path / "run.h5")["recenterings"]["full_grad_norm"]
    assert report["floor"] == norms[-1]
    epoch = int(report["floor_epoch"])
    assert norms[epoch] < 1.2 * norms[-1] < norms[epoch - 3]
    text = " ".join(halp.ok("inspect", tmp_path / "run.h5").stdout.split())
    for words in (
        f"{norms[-1]:.3g}",
        "deltas underflow",
        "try --scaling tensor",
        "through rounding",
    ):
        assert words in text


@pytest.mark.parametrize(
    ("options", "flag"),
    [
        ("--model linreg -a 4", "-a 0.4"),
        ("--solver lp-sgd --format e4m3:bias=14", "--scaling tensor"),
        ("--solver lp-sgd --loss-scale 1048576", "--loss-scale 4096"),
    ],
)
def test_a_divergence_gets_a_flag_that_avoids_it(halp, tmp_path, options, flag):
    assert halp("train", PROBLEM, "-e 5", options, "--trace", tmp_path / "run.h5").status == 3
    report = inspect(halp, tmp_path / "run.h5")
    (finding,) = report["findings"]
    assert (report["state"], finding["cause"], finding["flags"]) == ("diverged", "overflow", flag)
    halp.train(PROBLEM, "-e 5", options, flag)


@pytest.mark.parametrize(
    "options",
    [
        "--solver svrg --accumulate bf16",  # Sums are in no store.
        "--solver lp-svrg --master-weights --accumulate v100 -a 0.5",
        "--solver lp-sgd --format bf16 --master-weights -a 30 -e 10",  # The step, or the format?
        "--accumulate e4m3:bias=16",
        "--solver lp-sgd --model linreg -a 4",
        "--solver lp-sgd --format fp32 -m 0.9 --momentum-format e8m1 -a 1 -e 10",
    ],
)
def test_what_a_trace_does_not_show_is_left_to_blame(halp, tmp_path, options):
    halp("train", PROBLEM, options, "--trace", tmp_path / "run.h5")
    report = inspect(halp, tmp_path / "run.h5")
    assert report["state"] in ("stalled", "diverged")
    said = [(x["cause"], x["flags"], x["options"]) for x in report["findings"]]
    assert said == [("overflow", "", {})] * (report["state"] == "diverged")
    assert "halp blame" in report["notes"][-1]


def test_the_header_names_every_override(run):
    plain, _ = run("-e 1 --solver lp-sgd")
    assert plain["run"] == "logreg on synthetic: lp-sgd in fp16, rounding near, scaling none"
    report, _ = run(
        "-e 1 --solver lp-sgd --gradient-format e5m2 --gradient-rounding stoc --accumulate bf16",
        "--layer last:activation=bf16 --master-weights --loss-scale 8 --saturate",
    )
    assert report["run"] == plain["run"] + (
        "; gradients e5m2/stoc, last:activation=bf16, accumulate bf16, saturate, loss scale 8, "
        "master weights"
    )


@pytest.mark.parametrize(
    ("options", "overrides"),
    [
        ("--format mxfp4", ""),  # Its weights have another scale, unasked.
        ("--master-weights -m 0.5", "master weights"),  # Its momenta are in fp32.
        ("--flush-to-zero", "flush to zero"),
        ("--format int8 --mu 3", "mu 3"),
        ("--rounding stoc --edition 1", ""),
    ],
)
def test_the_header_calls_no_default_an_override(run, options, overrides):
    assert run("-e 1 --solver lp-sgd", options)[0]["run"].partition("; ")[2] == overrides


@pytest.mark.parametrize("arguments", ["", "a.h5 b.h5", "--jsn a.h5"])
def test_bad_usage(halp, arguments):
    assert halp("inspect", arguments).status == 2
