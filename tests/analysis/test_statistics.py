"""The statistics, snapshots and error budget of a trace, against NumPy."""

from collections import Counter

import h5py
import numpy as np
import pytest

from support import idx
from support.runs import SOLVERS, read_trace, untimed
from support.traces import rows_of, snapshots_of

REG, ALPHA = 0.01, 0.1
ARRAYS = idx.make_arrays()
X = (ARRAYS[idx.TRAIN_IMAGES].reshape(50, 25).astype(np.float32) / np.float32(255)).astype(float)
LABELS = ARRAYS[idx.TRAIN_LABELS]
NAMES = "linear.weight", "linear.bias"
FP64 = {"rel": 1e-11, "abs": 1e-15}  # Thousands of roundings of terms near 1, and some cancel.


@pytest.fixture
def trace(tmp_path):
    return tmp_path / "run.h5"


@pytest.fixture
def flags(tmp_path, trace):
    return f"-e 3 -a {ALPHA} --reg {REG} --data-dir", idx.write(tmp_path), "--trace", trace


def joined(tensors):
    """The weights, with the bias as their last column."""
    return np.column_stack([tensors[name] for name in NAMES])


def parts(w):
    return dict(zip(NAMES, (w[:, :-1], w[:, -1]), strict=True))


def objective(w, rows=slice(None)):
    """The regularised loss on some examples, and its gradient."""
    x = np.column_stack([X, np.ones(len(X))])[rows]
    p = np.exp(x @ w.T)
    p /= p.sum(axis=1, keepdims=True)
    onehot = np.eye(10)[LABELS[rows]]
    loss = -np.mean(np.log(p[onehot == 1])) + REG / 2 * np.sum(w * w)
    return loss, (p - onehot).T @ x / len(x) + REG * w


def assert_histogram(row, elements):
    exponents = Counter(np.frexp(elements[elements != 0])[1] - 1)
    counted = {row["top_exponent"] - k: row[f"bin{k}"] for k in range(48) if row[f"bin{k}"]}
    assert counted == exponents
    assert (row["zeros"], row["non_finite"]) == (np.sum(elements == 0), 0)


@pytest.mark.parametrize(
    "options",
    [
        *(f"--solver {solver} --format e4m3 --rounding stoc -m 0.5" for solver in SOLVERS),
        "--solver halp --paper --rounding stoc --on-site-compute",
        "--solver halp --format nvfp4 --layer input=mxint8 --rounding stoc",
        "--solver halp --format int8 --mu 0.5 --rounding stoc",
        "--solver lp-sgd --format int8 --fixed-step 0.01 --rounding stoc",
        "--solver lp-sgd --master-weights --loss-scale dynamic --loss-scale-init 16777216",
        "--solver lp-svrg --master-weights --loss-scale 128",
        "--solver halp --model mlp --hidden 4096 --rounding stoc",
        "--solver lp-sgd --format fp64 -a 1e100",
    ],
)
def test_no_level_of_tracing_changes_a_bit(halp, flags, options):
    run = "train --json -bs 15 -T 3 --shuffle --check-representable", *flags[:2], options
    plain = halp(*run)
    for extras in ("", "--trace-snapshots --error-budget"):
        traced = halp(*run, *flags[2:], "--force", extras)
        diverges = "1e100" in options
        assert plain.status == traced.status == (3 if diverges else 0), traced.stderr
        assert diverges or untimed(plain.rows) == untimed(traced.rows) != []
        # The number of checks, or where it diverged.
        assert plain.stderr.splitlines()[-1] == traced.stderr.splitlines()[-1]


@pytest.mark.parametrize(
    ("options", "steps"),
    [
        ("--solver halp --format e4m3 --center-format fp64", [0, 3, 6, 9]),
        ("--solver halp --format int8 --mu 0.5 --center-format fp64", [0, 3, 6, 9]),
        ("--solver svrg --format fp64 --loss-scale 64", [0, 3, 6, 9]),
        ("--solver sgd --format fp64 --full-grad-norm", [4, 8, 12]),
    ],
)
def test_snapshots_and_norms(halp, flags, trace, options, steps):
    halp.train(*flags, "-bs 15 -T 3 --trace-snapshots", options)
    snapshots = snapshots_of(trace)
    assert list(snapshots) == steps
    before = None
    for step, snapshot in snapshots.items():
        center = joined(snapshot["center"])
        loss, gradient = objective(center)
        assert snapshot["loss"] == pytest.approx(loss, **FP64)
        assert joined(snapshot["gradient"]) == pytest.approx(gradient, **FP64)
        if before is not None:
            assert joined(snapshot["delta"]) == pytest.approx(center - before, **FP64)
        before = center
        rows = rows_of(trace, "tensors", step=step)
        assert [row["tensor"] for row in rows] == list(NAMES)
        for row in rows:
            norms = [row[key] for key in ("center_norm", "delta_norm", "full_grad_norm")]
            values = [snapshot[part][row["tensor"]] for part in ("center", "delta", "gradient")]
            assert norms == pytest.approx([np.linalg.norm(x) for x in values], **FP64)


def test_the_fold_the_scale_and_the_histograms(halp, flags, trace):
    halp.train(*flags, "--solver halp --format e5m2 -bs 25 -a 1e-7 --trace-snapshots")
    old, new = (snapshots_of(trace)[step] for step in (2, 4))
    name = "linear.weight"
    moved, delta = new["center"][name] - old["center"][name], new["delta"][name]
    (row,) = rows_of(trace, "tensors", step=4, tensor=name)
    assert row["fold_error"] == pytest.approx(np.linalg.norm(moved - delta), rel=1e-13, abs=0)
    assert 0 < row["fold_lost"] == np.sum((moved == 0) & (delta != 0)) < delta.size
    elements = delta / 2 ** row["scale"]
    assert 57344 / 2 <= np.abs(elements).max() <= 57344
    for what, values, largest in [
        ("delta", elements, 57344),
        ("centre", new["center"][name], np.finfo(np.float32).max),
        ("full gradient", new["gradient"][name], np.finfo(np.float32).max),
    ]:
        (histogram,) = rows_of(trace, "histograms", step=4, tensor=f"{name} {what}")
        assert_histogram(histogram, values)
        assert histogram["max"] == largest


def test_counts_are_of_what_rounding_did(halp, tmp_path, trace):
    pixels = np.arange(1250).reshape(50, 5, 5) % 256
    data = idx.write(tmp_path, ARRAYS | {idx.TRAIN_IMAGES: pixels})
    # Its values are the multiples of 1/64 up to 1/4, then of 1/32 up to 1/2, then of 1/16 to 15/16.
    halp.train("-e 1 -bs 50 --layer input=e2m3fn:bias=4:sat --data-dir", data, "--trace", trace)
    x = (pixels.astype(np.float32) / np.float32(255)).astype(float).ravel()
    spacing = np.select([x < 1 / 4, x < 1 / 2], [1 / 64, 1 / 32], 1 / 16)
    stored = np.minimum(np.round(x / spacing) * spacing, 15 / 16)
    underflow, saturated = (x > 0) & (stored == 0), x > 15 / 16
    expected = {
        "stores": 1,
        "elements": 1250,
        "overflow": 0,
        "saturated": saturated.sum(),
        "underflow": underflow.sum(),
        "subnormal": np.sum((stored > 0) & (stored < 1 / 8)),
        "updates": 0,
        "norm": np.linalg.norm(x),
        "error_norm": np.linalg.norm(stored - x),
        "saturated_norm": np.linalg.norm(x[saturated] - 15 / 16),
        "underflow_norm": np.linalg.norm(x[underflow]),
    }
    (row,) = rows_of(trace, "stores", tensor="input data")
    assert {key: row[key] for key in expected} == pytest.approx(expected, **FP64)
    assert min(row["saturated"], row["underflow"], row["subnormal"]) > 0
    (histogram,) = rows_of(trace, "histograms", tensor="input data", before_rounding=1)
    assert_histogram(histogram, x)
    assert [histogram[key] for key in ("min_positive", "min_normal")] == [1 / 64, 1 / 8]


def test_blocks_are_counted_against_their_own_scales(halp, flags, trace):
    mixed = "--solver lp-sgd --master-weights --weight-format mxfp4:block=5"
    halp.train(*flags, mixed, "-bs 50 --trace-snapshots")
    blocks = snapshots_of(trace)[1]["center"]["linear.weight"].reshape(-1, 5)
    elements = np.abs(blocks) / 2 ** (np.floor(np.log2(np.abs(blocks).max(axis=1)))[:, None] - 2)
    copy = {"step": 1, "tensor": "linear.weight weight"}
    (row,) = rows_of(trace, "stores", **copy)
    assert row["saturated"] == np.sum(elements > 6) > 0
    assert row["underflow"] == np.sum(elements <= 0.25) > 0
    assert_histogram(*rows_of(trace, "histograms", **copy), elements)


def test_a_large_store_is_sampled_and_says_how_much(halp, tmp_path, trace):
    image = np.arange(784).reshape(28, 28) % 256
    arrays = idx.make_arrays(side=28) | {idx.TRAIN_IMAGES: np.tile(image, (50, 1, 1))}
    data = idx.write(tmp_path, arrays)
    halp.train("-e 1 -bs 50 --layer input=e2m1fn --data-dir", data, "--trace", trace)
    (row,) = rows_of(trace, "stores", tensor="input data")
    assert 16384 - 784 < row["elements"] <= 16384
    share = np.mean((image > 0) & (image / 255 <= 0.25))
    # Rows may be single pixels, so the sample can end within an image.
    assert row["underflow"] == pytest.approx(share * row["elements"], abs=share * 784)


def test_lost_updates_are_the_weights_that_stayed(halp, flags, trace):
    halp.train(*flags, "--solver lp-sgd --format bf16 -bs 50 -a 0.01 --trace-snapshots")
    norms = read_trace(trace)["steps"]["grad_norm"]
    for step, snapshot in snapshots_of(trace).items():
        rows = [rows_of(trace, "stores", step=step - 1, tensor=f"{n} value")[0] for n in NAMES]
        assert [row["updates"] for row in rows] == [250, 10]
        assert [row["lost"] for row in rows] == [np.sum(snapshot["delta"][n] == 0) for n in NAMES]
        assert 0 < rows[0]["lost"] < 250
        # The run's own norm is of a direction that was formed in floats.
        update = np.hypot(*(row["update_norm"] for row in rows))
        assert update == pytest.approx(0.01 * norms[step - 1], rel=2**-22)


def test_overflows_are_counted_at_the_steps_that_a_dynamic_scale_skips(halp, flags, trace):
    scaling = "--master-weights --loss-scale dynamic --loss-scale-init 16777216"
    halp.train(*flags, "--solver lp-sgd -bs 50 -e 1", scaling)
    (row,) = rows_of(trace, "stores", tensor="loss gradient", format="fp16")
    assert 50 <= row["overflow"] < 500  # Those of the labels, at least: 0.9 · 2^24 / 50 each.
    assert all(row["delta_norm"] == 0 for row in rows_of(trace, "tensors"))


def test_a_divergence_between_watched_steps_is_counted(halp, flags, trace):
    assert halp("train", *flags, "--solver lp-sgd -bs 10 -a 1e9").status == 3
    (row,) = rows_of(trace, "stores", tensor="linear.weight held weights")
    assert 0 < row["overflow"] <= row["elements"] == 250


def assert_budget(trace, step, estimates, batch, used):
    """`estimates` are those of all the batches in fp64, with their sizes."""
    sizes = np.array([size for size, _ in estimates])
    for name in NAMES:
        each = np.array([parts(g)[name].ravel() for _, g in estimates])
        mean = np.average(each, axis=0, weights=sizes)
        expected = {
            "gradient_norm": np.linalg.norm(mean),
            "sampling_error": np.linalg.norm(each[batch] - mean),
            "sampling_variance": np.average(np.sum((each - mean) ** 2, axis=1), weights=sizes),
            "rounding_error": np.linalg.norm(parts(used)[name].ravel() - each[batch]),
            "total_error": np.linalg.norm(parts(used)[name].ravel() - mean),
        }
        (row,) = rows_of(trace, "error_budget", step=step, tensor=name)
        # `used` comes from a difference of weights near 0.1, divided by alpha.
        assert {key: row[key] for key in expected} == pytest.approx(expected, rel=1e-11, abs=1e-14)


@pytest.mark.parametrize("solver", ["halp", "svrg", "bc-sgd"])
def test_the_error_budget(halp, flags, trace, solver):
    # Two batches, of 30 and 20. The first step of a period is known from the snapshot before it,
    # and so the second from the one after.
    narrow = "--activation-format e4m3" if solver != "svrg" else ""
    options = "--format fp64 -bs 30 --trace-snapshots --error-budget --solver"
    halp.train(*flags, options, solver, narrow)
    old, new = (snapshots_of(trace)[step] for step in (2, 4))
    center, full = joined(old["center"]), joined(old["gradient"])
    batches = slice(0, 30), slice(30, 50)
    w = center - ALPHA * (objective(center, batches[0])[1] if solver == "bc-sgd" else full)

    def estimate(rows):
        correction = 0 if solver == "bc-sgd" else full - objective(center, rows)[1]
        return len(X[rows]), objective(w, rows)[1] + correction

    used = (w - joined(new["center"])) / ALPHA
    assert_budget(trace, 3, [estimate(rows) for rows in batches], 1, used)
    rounding = rows_of(trace, "error_budget", step=3)[0]["rounding_error"]
    assert rounding > 1e-5 if narrow else rounding < 1e-14


def test_the_papers_equal_weighing_of_batches_is_no_rounding_error(halp, flags, trace):
    halp.train(*flags, "--solver svrg --paper --format fp64 -bs 30 --error-budget")
    errors = [row["rounding_error"] for row in rows_of(trace, "error_budget")]
    assert len(errors) == 6
    assert max(errors) < 1e-14


def test_the_error_budget_under_a_loss_scale(halp, flags, trace):
    mixed = "--solver lp-sgd --master-weights --center-format fp64 --loss-scale 256"
    halp.train(*flags, mixed, "-bs 50 --trace-snapshots --error-budget")
    old, new = (joined(snapshots_of(trace)[step]["center"]) for step in (1, 2))
    assert_budget(trace, 1, [(50, objective(old)[1])], 0, (old - new) / ALPHA)


def test_extras_can_be_thinned_and_are_compressed(halp, flags, trace):
    halp.train(*flags, "--solver halp -bs 10 -T 2 --trace-snapshots --error-budget --trace-every 3")
    assert list(snapshots_of(trace)) == [0, 6, 12]
    assert {row["step"] for row in rows_of(trace, "error_budget")} == {5, 11}
    with h5py.File(trace) as file:
        delta = file["snapshots/delta"]
        assert delta.id.get_storage_size() < delta.nbytes / 2


def test_buffers_and_layers_of_a_deep_model(halp, tmp_path, trace):
    data = idx.write(tmp_path, idx.make_arrays(train=2, test=1, side=28))
    halp.train("--model resnet --solver lp-sgd -e 1 -bs 2 --data-dir", data, "--trace", trace)
    tensors = rows_of(trace, "tensors")
    assert all(row["delta_norm"] > 0 for row in tensors if "running" in row["tensor"])
    stores = {row["tensor"] for row in rows_of(trace, "stores")}
    layers = {row["tensor"].rsplit(".", 1)[0] for row in tensors}
    assert len(layers) > 40
    assert {f"{layer} {what}" for layer in layers for what in ("activation", "gradient")} <= stores


@pytest.mark.parametrize("solver", ["halp", "lp-sgd"])
def test_resuming_keeps_the_snapshots_and_the_budget(halp, flags, trace, tmp_path, solver):
    run = *flags, "-bs 10 -T 3 --rounding stoc --trace-snapshots --error-budget --solver", solver
    saving = "--resume --checkpoint-dir", tmp_path / "saved"
    halp.train(*run, "--trace", tmp_path / "whole.h5")
    for epochs in (1, 2, 3):
        halp.train(*run, *saving, f"-e {epochs}")
    whole, resumed = read_trace(tmp_path / "whole.h5"), read_trace(trace)
    for group in ("statistics", "snapshots"):
        np.testing.assert_equal(resumed[group], whole[group])

    trace.unlink()
    errors = halp.ok("train", *run, *saving, "-e 4").stderr
    assert f"{len(whole['snapshots']['index'])} earlier snapshots are not in" in errors
    assert min(snapshots_of(trace)) >= 15


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        ("--trace-snapshots", "--trace-snapshots needs --trace"),
        ("--error-budget", "--error-budget needs --trace"),
        ("--trace-every 2", "--trace-every needs"),
        ("--trace-every 0", "--trace-every"),
    ],
)
def test_bad_flags(halp, bad, cause):
    result = halp("train --dataset synthetic", bad)
    assert (result.status, cause in result.stderr) == (2, True)
