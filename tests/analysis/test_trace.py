"""The HDF5 trace, as plain h5py reads it, however the run ends."""

import json
import re
import signal
import subprocess

import numpy as np
import pytest

from support import idx
from support.program import HANG_SECONDS, json_rows
from support.runs import SOLVERS, logged_losses, read_trace


@pytest.fixture
def trace(tmp_path):
    return tmp_path / "run.h5"


@pytest.fixture
def flags(tmp_path, trace):
    """3 epochs of 5 steps."""
    return "-e 3 -bs 10 -a 0.1 --reg 0.01 --data-dir", idx.write(tmp_path), "--trace", trace


def assert_whole(content, rows):
    """Each group is a table, and the epochs are those that were printed."""
    for group in ("epochs", "steps", "recenterings"):
        assert len({column.shape for column in content[group].values()}) == 1
    assert len(content["epochs"]["epoch"]) == len(rows)
    for key in rows[0] if rows else ():
        stored = [x if np.isfinite(x) else None for x in content["epochs"][key]]
        assert stored == [row[key] for row in rows]


@pytest.mark.parametrize("solver", SOLVERS)
def test_schema_and_epochs(halp, flags, trace, solver):
    rows = halp.train(*flags, f"--solver {solver} -T 4 --full-grad-norm")
    content = read_trace(trace)
    assert (content["schema_version"], content["outcome"]) == (1, "finished")
    assert_whole(content, rows)
    assert content["steps"]["step"].tolist() == list(range(15))
    recenterings = content["recenterings"]
    assert recenterings.keys() >= {"step", "loss", "full_grad_norm", "delta_norm"}
    assert recenterings["step"].tolist() == ([] if solver in ("sgd", "lp-sgd") else [0, 4, 8, 12])
    for group in ("epochs", "steps", "recenterings"):
        for name, column in content[group].items():
            assert column.dtype == (np.int64 if name in ("epoch", "step") else np.float64)


def test_steps_are_those_of_the_log(halp, flags, trace):
    log = halp.ok("train --log-steps --solver halp", *flags).stdout
    steps = read_trace(trace)["steps"]
    assert steps["loss"].tolist() == logged_losses(log)[0]
    for key in ("grad_norm", "regularizer"):
        assert steps[key].tolist() == [float(x) for x in re.findall(rf"{key}: (\S+)", log)]


def test_a_recentering_records_the_gradient_there_and_the_distance_moved(halp, flags, trace):
    rows = halp.train(*flags, "--solver halp --format fp64 -bs 50 -e 4 --full-grad-norm")
    recenterings = read_trace(trace)["recenterings"]
    norms = recenterings["full_grad_norm"]
    tolerance = {"rel": (50 + 260) * 2**-53, "abs": 0}  # Sums over 50 examples, then 260 weights.
    assert norms[1:] == pytest.approx([row["full_grad_norm"] for row in rows[:-1]], **tolerance)
    # With one batch, each period is one step of gradient descent.
    assert recenterings["delta_norm"] == pytest.approx([0, *(0.1 * norms[:-1])], **tolerance)


def test_config_holds_the_options_as_used(halp, flags, trace):
    halp.train(*flags, "--solver bc-svrg --format E4M3 --gradient-format e5m2 --rounding stoc")
    config = json.loads(read_trace(trace)["config"])
    expected = {
        "version": halp.ok("--version").stdout.split()[1],
        "device": "cpu",
        "dataset": "mnist",
        "model": "logreg",
        "solver": "bc-svrg",
        "n_epochs": 3,
        "batch_size": 10,
        "T": 5,
        "alpha": 0.1,
        "reg": 0.01,
        "seed": 42,
        "weight_format": "e4m3",
        "gradient_format": "e5m2",
        "center_format": "fp32",
        "rounding": "stoc",
        "scaling": "tensor",
        "delta_rule": "stable",
        "accumulate": "fp32",
        "paper": False,
    }
    assert {key: config[key] for key in expected} == expected


def test_the_checksum_follows_the_data_and_not_its_packing(halp, tmp_path, trace):
    def checksum(data):
        halp.train("-e 1 --force --trace", trace, "--data-dir", data)
        return json.loads(read_trace(trace)["config"])["data_checksum"]

    changed = idx.make_arrays()
    changed[idx.TEST_IMAGES][-1, -1, -1] ^= 1
    plain = checksum(idx.write(tmp_path / "plain"))
    assert checksum(idx.write(tmp_path / "gzipped", gzipped=True)) == plain
    assert checksum(idx.write(tmp_path / "changed", changed)) != plain


def test_force_replaces_a_trace(halp, flags, trace):
    halp.train(*flags)
    rows = halp.train(*flags, "-e 1 --force")
    assert_whole(read_trace(trace), rows)
    assert {path.name for path in trace.parent.iterdir()} == {"mnist", "run.h5"}


@pytest.mark.parametrize("solver", SOLVERS)
def test_a_run_that_diverges_says_where_and_leaves_its_trace(halp, trace, solver):
    result = halp(
        "train --json --model linreg --dataset synthetic --samples 200 --features 4",
        f"--solver {solver} -a 4 -e 1000 --trace",
        trace,
    )
    assert result.status == 3
    (message,) = re.findall(r"halp: error: the run (.*)", result.stderr)
    step = re.fullmatch(r"diverged .* step (\d+) .*first tensor to overflow was \w.*", message)[1]
    content = read_trace(trace)
    assert (content["outcome"], content["divergence"]) == ("diverged", message)
    assert len(content["steps"]["loss"]) == int(step) > 0
    assert_whole(content, result.rows)


def test_the_tensor_named_is_the_first_to_overflow(halp, flags):
    # Inputs, logits and gradients are in range at the first step. Only the update is not.
    result = halp("train", *flags, "--solver lp-sgd -a 1e9")
    assert result.status == 3
    assert re.search(r"at step 0 .*overflow was .*weight", result.stderr)


@pytest.fixture
def endless_run(halp, flags):
    """A run that has printed its first epoch, and that line."""
    with halp.start(
        "train --json --solver halp",
        *flags,
        "-e 4000000000",
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        bufsize=0,
        # A suite that was started in the background would pass on an ignored SIGINT.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        try:
            yield process, process.stdout.readline()
        finally:
            process.kill()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM], ids=["SIGINT", "SIGTERM"])
def test_an_interrupted_run_leaves_its_trace(endless_run, trace, number):
    process, first = endless_run
    process.send_signal(number)
    rest, errors = process.communicate(timeout=HANG_SECONDS)
    assert process.returncode == 1
    content = read_trace(trace)
    assert content["outcome"] == "stopped"
    assert f"stopped after {len(content['steps']['loss'])} steps" in errors.decode()
    assert_whole(content, json_rows((first + rest).decode()))


@pytest.mark.usefixtures("endless_run")
def test_force_spares_a_trace_that_is_being_written(halp, flags):
    result = halp("train --force", *flags)
    assert result.status == 2
    assert "another run is writing it" in result.stderr
