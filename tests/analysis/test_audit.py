"""`halp audit`, against mpmath, NumPy and PyTorch."""

import json
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

import h5py
import numpy as np
import pytest

from support import exact, idx
from support.exact import mp
from support.program import Program, json_rows, split

SMALL = "--dataset synthetic --samples 50 --features 4 -bs 8"  # The last batch is short.
LOGREG = f"{SMALL} -c 3 --noise 1 -a 0.5"
LINREG = f"{SMALL} --model linreg -a 0.2"
HALP = "--solver halp --format e4m3 --rounding stoc --center-format fp64"
FP64 = "--solver svrg --format fp64"
# An operation in 168 bits is off by up to 5e-51, and a result takes some hundreds in a row.
DIGITS = 1e-47


@dataclass
class Run:
    halp: Program
    trace: Path
    flags: list
    data: list

    def audit(self, *flags):
        (report,) = self.halp.ok("audit --json", self.trace, *self.data, *flags).rows
        return report

    def batches(self):
        command = [self.halp.path.with_name("dump_batches"), *self.flags]
        return json_rows(subprocess.run(command, capture_output=True, text=True, check=True).stdout)

    def examples(self, count=None):
        x, y = (np.concatenate([b[k] for b in self.batches()]) for k in ("inputs", "targets"))
        return x.reshape(len(y), -1)[:count].astype(float), y[:count].astype(float)

    def snapshot(self, what, row=-1):
        """The parameters' arrays."""
        with h5py.File(self.trace) as file:
            flat, layout = file["snapshots"][what][row], file["snapshots/layout"][...].astype(int)
        return [flat[at : at + n].reshape(d[:rank]) for on, at, n, rank, *d in layout if on]

    def column(self, path):
        with h5py.File(self.trace) as file:
            return file[path][...]

    def edit_config(self, change):
        with h5py.File(self.trace, "r+") as file:
            file.attrs["config"] = json.dumps(json.loads(file.attrs["config"]) | change)

    def linear_weights(self):
        """[snapshot, output, feature], the bias last."""
        rows = range(len(self.column("snapshots/index")))
        return np.array([np.column_stack(self.snapshot("center", row)) for row in rows])


@pytest.fixture
def train(halp, tmp_path):
    def train(flags, data=None, status=0):
        trace = tmp_path / f"{len(list(tmp_path.iterdir()))}.h5"
        data = [] if data is None else ["--data-dir", data]
        result = halp("train --trace-snapshots --trace", trace, flags, *data)
        assert result.status == status, result.stderr
        return Run(halp, trace, split([flags, *data]), data)

    return train


def relative(digits, truth):
    return abs(mp.mpf(digits) / truth - 1)


def with_ones(x):
    return np.column_stack([x, np.ones(len(x))])


def distances(optimum):
    return np.array([row["distance"] for row in optimum["distances"]])


@pytest.mark.parametrize(
    "flags",
    [
        f"{LOGREG} {HALP} -e 40",  # Converged, so the gradient is what is left of a cancellation.
        f"{LOGREG} --solver lp-svrg -e 2",
        f"{LOGREG} --solver lp-sgd --format bf16 --shuffle -e 2",
        f"{LINREG} {HALP} -e 3",
        f"{LOGREG} --model mlp --hidden 6,5 {FP64} -e 2",
    ],
)
def test_stored_beliefs_are_compared_with_50_true_digits(train, flags):
    run = train(f"{flags} --reg 0.3")
    report = run.audit("--snapshots 1 --no-optimum")
    assert (report["believed"], report["examples"], report["optimum"]) == ("stored", 50, None)
    (found,) = report["snapshots"]
    kind = exact.squared_loss if "linreg" in flags else exact.cross_entropy
    loss, gradient = exact.dense(run.snapshot("center"), *run.examples(), kind, reg=0.3)
    assert relative(found["loss_digits"], loss) < DIGITS
    assert abs(mp.mpf(found["grad_norm_digits"]) - exact.norm(gradient)) < DIGITS

    step, believed_loss = run.column("snapshots/index")[-1]
    errors = [b - g for b, g in zip(run.snapshot("gradient"), gradient, strict=True)]
    same = {"rel": 1e-14, "abs": 0}  # All are doubles, some ulps from the truth.
    assert (found["step"], found["believed_loss"]) == (step, believed_loss)
    assert found["loss_error"] == pytest.approx(float(mp.mpf(believed_loss) - loss), **same)
    assert found["grad_error"] == pytest.approx(float(exact.norm(errors)), **same)
    for row, error in zip(found["parameters"], errors, strict=True):
        assert row["error"] == pytest.approx(float(exact.norm([error])), **same)


@pytest.mark.parametrize(
    "solver",
    [
        HALP,
        "--solver bc-sgd --paper",
        "--solver lp-svrg --paper",
        "--solver lp-svrg --format e5m2 --loss-scale 64 --layer linear:weight=bf16",
        "--solver lp-svrg --format e4m3fn --accumulate fp16 --master-weights",
        "--solver halp --format int8 --mu 0.1",
    ],
)
def test_a_sample_is_judged_by_a_run_that_had_only_those_examples(train, solver):
    (found, _) = train(f"{LOGREG} {solver} --reg 0.1 -e 2").audit("--sample 21")["snapshots"]
    short = train(f"{LOGREG} {solver} --reg 0.1 -e 1 --train-limit 21")
    report = short.audit()
    assert report["believed"] == "stored"
    assert found == report["snapshots"][0]
    assert found["believed_loss"] == short.column("recenterings/loss")[0]


@pytest.mark.parametrize("solver", ["", "--master-weights --loss-scale dynamic", "--paper"])
def test_sgds_snapshot_is_repeated_in_its_own_arithmetic(train, solver):
    run = train(f"{LOGREG} --solver lp-sgd {solver} -e 1")
    report = run.audit("--sample 21")
    assert (report["believed"], report["examples"]) == ("repeated", 21)
    (found,) = report["snapshots"]
    loss, _ = exact.dense(run.snapshot("center"), *run.examples(21))
    assert relative(found["loss_digits"], loss) < DIGITS
    # Master weights are evaluated in fp32. Each term is of order 1, and rounded a few times.
    unit = 2.0**-24 if "master" in solver else 2.0**-11
    assert unit / 100 < found["grad_error"] < 4 * unit


def test_the_delta_pass_keeps_its_relative_error_only_under_the_stable_rule(train):
    flags = f"{LOGREG} --solver halp --center-format fp64 --reg 0.3 -e 12"
    run = train(flags)
    first, last = run.audit("--snapshots 2")["snapshots"]
    assert first["delta_pass"] is None
    center, delta = run.snapshot("center"), run.snapshot("delta")
    before = [exact.exact(o - d) for o, d in zip(center, delta, strict=True)]
    after = [o + d for o, d in zip(before, delta, strict=True)]
    old, new = (exact.dense(w, *run.examples(8))[1] for w in (before, after))
    change = float(exact.norm([b - a for a, b in zip(old, new, strict=True)]))
    assert change < 1e-5
    assert last["delta_pass"]["norm"] == pytest.approx(change, rel=1e-14, abs=0)
    # Some eight roundings to fp16 lie on each path.
    assert 2.0**-14 < last["delta_pass"]["error"] / change < 8 * 2.0**-11

    (stalled,) = train(f"{flags} --delta-rule subtract").audit("--snapshots 1")["snapshots"]
    assert stalled["delta_pass"]["error"] / stalled["delta_pass"]["norm"] > 0.1


@pytest.mark.parametrize("kappa", [1, 1e3, 1e9])
def test_least_squares_has_the_data_sets_condition_number_and_its_exact_optimum(train, kappa):
    run = train(f"{LINREG} {HALP} --condition-number {kappa} -e 90")
    optimum = run.audit("--snapshots 1")["optimum"]
    # Rounding the inputs to fp32 moves a singular value by up to 2^-24 of the greatest.
    assert optimum["condition_number"] == pytest.approx(kappa, rel=4 * 2.0**-24 * kappa**0.5)
    assert optimum["flat_directions"] == 0

    x, y = run.examples()
    a = mp.matrix(with_ones(x))
    truth = np.array(mp.lu_solve(a.T * a, a.T * mp.matrix(y)).tolist()).ravel()
    found = exact.exact(optimum["weights"]) + exact.exact(optimum["weights_low"])
    assert exact.norm([found - truth]) <= optimum["accuracy"] <= 1e-20 * exact.norm([truth])
    wanted = [float(exact.norm([w[0] - truth])) for w in run.linear_weights()]
    assert distances(optimum) == pytest.approx(wanted, rel=1e-14, abs=optimum["accuracy"])
    assert kappa > 1 or wanted[-1] < 1e-15


def test_singular_least_squares_is_measured_from_the_nearest_optimum(train):
    run = train(f"{LINREG} {FP64} --train-limit 3 -e 4")
    optimum = run.audit()["optimum"]
    x, y = run.examples()
    x = with_ones(x)
    singular = np.linalg.svd(x, compute_uv=False)
    assert optimum["flat_directions"] == 2
    assert optimum["condition_number"] == pytest.approx((singular[0] / singular[2]) ** 2, rel=1e-11)
    steps = [np.linalg.lstsq(x, y - x @ w[0], rcond=None)[0] for w in run.linear_weights()]
    assert distances(optimum) == pytest.approx(np.linalg.norm(steps, axis=1), rel=1e-11)


def softmax_hessian(x, w):
    p = np.exp(x @ w.T)
    p /= p.sum(axis=1, keepdims=True)
    terms = (
        np.kron(np.diag(q) - np.outer(q, q), np.outer(v, v)) for q, v in zip(p, x, strict=True)
    )
    return sum(terms) / len(x)


@pytest.mark.parametrize("reg", [0.3, 1e-6, 0])
def test_the_optimum_of_softmax_is_as_accurate_as_it_says(train, reg):
    # With 70 parameters, Davidson's method has to restart.
    data = "--dataset synthetic --samples 150 --features 9 -c 7 --noise 3 -bs 16"
    run = train(f"{data} {HALP} -a 0.5 --reg {reg} -e 3")
    optimum = run.audit("--snapshots 1")["optimum"]
    x, y = run.examples()
    w = (exact.exact(optimum["weights"]) + exact.exact(optimum["weights_low"])).reshape(7, 10)
    loss, gradient = exact.dense([w[:, :-1], w[:, -1]], x, y, reg=reg)
    hessian = softmax_hessian(with_ones(x), w.astype(float)) + reg * np.eye(70)
    left = np.linalg.lstsq(hessian, np.column_stack(gradient).astype(float).ravel(), rcond=1e-12)
    assert np.linalg.norm(left[0]) <= optimum["accuracy"] < 1e-19
    assert optimum["loss"] == pytest.approx(float(loss), rel=1e-15)

    flat = 0 if reg else 10
    spectrum = np.linalg.eigvalsh(hessian)[flat:]
    assert optimum["flat_directions"] == flat
    assert optimum["least_eigenvalue"] == pytest.approx(spectrum[0], rel=1e-5)
    assert optimum["greatest_eigenvalue"] == pytest.approx(spectrum[-1], rel=1e-5)
    gaps = run.linear_weights() - w.astype(float)
    gaps -= 0 if reg else gaps.mean(axis=1, keepdims=True)
    assert distances(optimum) == pytest.approx(np.linalg.norm(gaps, axis=(1, 2)), rel=1e-13)


@pytest.mark.parametrize("flags", ["--noise 0", "-c 12 --train-limit 11", "--features 30"])
def test_classes_that_can_be_separated_have_no_optimum(train, flags):
    run = train(f"{LOGREG} {HALP} {flags} -e 2")
    assert run.audit("--snapshots 1")["optimum"] == {"search": "none"}


def test_the_papers_solvers_converge_to_the_optimum_of_equal_batches(train):
    run = train(f"{LOGREG} {FP64} --paper --reg 0.3 -e 60")
    report = run.audit("--snapshots 1")
    assert distances(report["optimum"])[-1] < 1e-14  # Some ulps, times a condition number of 2.
    assert report["snapshots"][0]["grad_error"] < 1e-15


def test_lenet_against_mpmath_and_pytorch(train, tmp_path):
    torch = pytest.importorskip("torch")
    nn = torch.nn.functional
    data = idx.write(tmp_path / "data", idx.make_arrays(train=3, test=1, side=16))
    run = train("--model lenet --solver halp -bs 2 -e 2", data)
    x, y = run.examples()
    (one,) = run.audit("--sample 1 --snapshots 1")["snapshots"]
    truth = exact.lenet_loss(run.snapshot("center"), x[0].reshape(16, 16, 1), y[0])
    assert relative(one["loss_digits"], truth) < DIGITS

    w = [torch.tensor(a, requires_grad=True) for a in run.snapshot("center")]
    z = torch.tensor(x).reshape(3, 1, 16, 16)
    for i in (0, 2):
        z = nn.max_pool2d(nn.conv2d(z, w[i].permute(3, 2, 0, 1), w[i + 1]), 2).relu()
    z = z.flatten(1)
    for i in (4, 6):
        z = nn.linear(z, w[i], w[i + 1]).relu()
    check_gradient(run, w, nn.cross_entropy(nn.linear(z, w[8], w[9]), torch.tensor(y).long()))


def check_gradient(run, weights, loss):
    (found,) = run.audit("--snapshots 1")["snapshots"]
    loss.backward()
    assert found["loss"] == pytest.approx(loss.item(), rel=1e-14)
    for row, w, believed in zip(
        found["parameters"], weights, run.snapshot("gradient"), strict=True
    ):
        # The run's error is that of fp32, which PyTorch's fp64 gives to some seven digits.
        error = np.linalg.norm(believed - w.grad.numpy())
        assert row["error"] == pytest.approx(error, rel=1e-6, abs=0)
    assert 0 < found["delta_pass"]["error"] < 0.1 * found["delta_pass"]["norm"]


def test_the_tagger_against_pytorch(train, tmp_path):
    torch = pytest.importorskip("torch")
    folder = tmp_path / "data/conll2000"
    folder.mkdir(parents=True)
    sentences = ["the/DT cat/NN sat/VBD", "dogs/NNS bark/VBP", "a/DT dog/NN saw/VBD it/PRP"]
    text = "".join(s.replace(" ", " O\n").replace("/", " ") + " O\n\n" for s in sentences)
    for name in ("train.txt", "test.txt"):
        (folder / name).write_text(text)
    run = train("--model lstm --dataset conll2000 --solver halp -bs 2 -e 2", folder.parent)
    assert run.audit("--sample 1 --snapshots 1")["examples"] == 2  # A whole batch.

    w = [torch.tensor(a, requires_grad=True) for a in run.snapshot("center")]
    table, w_ih, b_ih, w_hh, b_hh, w_out, b_out = w
    outputs, tags = [], []
    for batch in run.batches():
        state = [torch.zeros(2, 64).double()] * 2
        for x in table[batch["inputs"]].split(batch["widths"]):
            state = torch.lstm_cell(x, [s[: len(x)] for s in state], w_ih, w_hh, b_ih, b_hh)
            outputs.append(state[0] @ w_out.T + b_out)
        tags += batch["targets"]
    check_gradient(
        run, w, torch.nn.functional.cross_entropy(torch.cat(outputs), torch.tensor(tags))
    )


def test_a_fine_tuned_resnet_is_audited_without_the_checkpoint_that_it_loaded(
    halp, train, tmp_path
):
    data = idx.write(tmp_path / "data", idx.make_arrays(train=1, test=1, side=25))
    flags = f"--model resnet -e 1 {FP64} --resnet-save-ckpt-path {tmp_path / 'saved'}"
    halp.train(flags, "--solver sgd --resnet-save-ckpt --data-dir", data)
    load = "--resnet-load-ckpt --resnet-load-ckpt-epoch-id 1 --resnet-fine-tune"
    run = train(f"{flags} {load}", data)
    shutil.rmtree(tmp_path / "saved")
    (found,) = run.audit()["snapshots"]
    assert [row["name"] for row in found["parameters"]] == ["linear.weight", "linear.bias"]
    # The fp64 run, which other tests hold to PyTorch, sums up to 4608 terms in each of 18 layers.
    assert 0 < found["grad_error"] < 1e-13 * found["grad_norm"]
    shutil.rmtree(tmp_path)


def test_the_default_covers_what_fits_the_time_and_says_what_more_would_take(halp, train):
    run = train(f"{LOGREG} --samples 800 {HALP} --reg 0.1 -e 9")

    def covered(seconds):
        report = run.audit(f"--no-optimum --seconds {seconds}")
        steps = [row["step"] for row in report["snapshots"]]
        assert steps[-1] == 800
        assert len(steps) == 1 or steps[0] == 0
        return report["examples"], len(steps)

    assert covered(60) == (800, 9)
    assert covered(1e-9) == (1, 1)
    examples, snapshots = covered(0.2)
    assert (examples, 2 <= snapshots < 9) == (800, True)
    examples, snapshots = covered(0.05)
    assert (examples % 8, 0 < examples < 800, snapshots) == (0, True, 9)

    result = halp.ok("audit --seconds 0.01", run.trace)
    assert "--sample all --snapshots all would audit 9 snapshots on 800 examples" in result.stderr
    assert "own arithmetic, repeated on that sample" in result.stdout
    assert "not found in the time allowed: raise --seconds" in result.stdout


def test_the_text_gives_the_figures_of_the_json(halp, train):
    run = train(f"{LOGREG} {HALP} --reg 0.1 -e 3")
    report, text = run.audit(), halp.ok("audit", run.trace).stdout
    last, optimum = report["snapshots"][-1], report["optimum"]
    assert "3 of 3 snapshots in 50 digits, on all 50 training examples" in text
    assert last["loss_digits"] in text
    assert f"{last['grad_norm']:13.3e}{last['believed_grad_norm']:13.3e}" in text
    assert f"condition number  {optimum['condition_number']:.5g}" in text
    assert text.split()[-2:] == ["14", f"{distances(optimum)[-1]:.3e}"]


def test_threads_change_no_digit(train):
    run = train(f"{LOGREG} --samples 300 -bs 300 {HALP} --reg 0.1 -e 2")
    assert run.audit("--threads 1") == run.audit("--threads 3")


def test_a_run_that_diverged_is_audited_as_far_as_it_went(train):
    report = train(f"{LOGREG} --solver svrg -a 1e4 --reg 0.1 -T 2 -e 9", status=3).audit()
    assert report["snapshots"][-2]["loss"] > 1e30
    assert distances(report["optimum"])[-2] > 1e15


def test_a_trace_that_names_a_gpu_is_audited_on_the_cpu(train):
    run = train(f"{LOGREG} --solver svrg --reg 0.1 -e 1")
    report = run.audit()
    run.edit_config({"device": "cuda", "device_versions": {"driver": "12.4"}})
    assert run.audit() == report


def test_other_data_are_refused(halp, train, tmp_path):
    arrays = idx.make_arrays()
    run = train("--solver svrg -e 1", idx.write(tmp_path / "first", arrays))
    moved = (tmp_path / "first").rename(tmp_path / "moved")
    halp.ok("audit --no-optimum", run.trace, env={"HALP_DATA_DIR": moved})
    arrays[idx.TRAIN_IMAGES][0, 0, 0] ^= 1
    other = idx.write(tmp_path / "other", arrays)
    for folder, message in ((other, "the data are not the run's"), (tmp_path, "halp data fetch")):
        result = halp("audit", run.trace, "--data-dir", folder)
        assert (result.status, result.stdout) == (2, "")
        assert message in result.stderr


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"dataset": "arrays"}, "took its data from memory"),
        ({"version": "9.0", "warp": 3}, "made by halp 9.0, cannot be rebuilt"),
        ({"train_size": 60}, "train_size was 60, but comes out as 50"),
        ({"model": "mlp"}, "the snapshot has 2 tensors, but the model has 6"),
    ],
)
def test_a_run_that_cannot_be_rebuilt_is_refused(halp, train, change, message):
    run = train(f"{LOGREG} --solver svrg -e 1")
    run.edit_config(change)
    result = halp("audit", run.trace)
    assert (result.status, result.stdout) == (2, "")
    assert message in result.stderr


def test_bad_requests_are_refused(halp, tmp_path):
    trace = tmp_path / "plain.h5"
    halp.train(f"{LOGREG} --solver svrg -e 1 --trace", trace)
    for flags, message in [
        ([trace], "has no snapshots. Train with --trace-snapshots"),
        ([], "give one trace"),
        ([trace, "--sample 0"], "--sample: '0' is neither"),
        ([trace, "--seconds -1"], "--seconds"),
        ([Path(__file__)], "not a"),
    ]:
        result = halp("audit", *flags)
        assert (result.status, result.stdout) == (2, "")
        assert message in result.stderr
