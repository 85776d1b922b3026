"""halp.train's keywords, its trace in memory, and halp.sweep."""

import ast
import inspect
import os
import re
import signal
import threading
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from support.sweeps import write_sweep

halp = pytest.importorskip("halp")

SMALL = {"dataset": "synthetic", "samples": 40, "features": 4, "batch_size": 10, "n_epochs": 3}
TABLES = ("epochs", "steps", "recenterings", "tensors", "stores", "histograms", "error_budget")


def test_every_flag_is_a_keyword_in_the_signature_and_the_stub(program):
    flags = re.findall(r"(?m)^  (?:-\w,)?--?([\w-]+)", program.ok("train --help").stdout)
    parameters = inspect.signature(halp.train).parameters
    assert len(flags) > 80
    assert {flag.replace("-", "_") for flag in flags} - {"help"} <= parameters.keys()
    assert (parameters["n_epochs"].default, parameters["n_epochs"].annotation) == (10, "int | None")
    assert "n_epochs: Epochs." in halp.train.__doc__
    stub = ast.parse(Path(halp.__file__).with_name("_training.pyi").read_text())
    assert [argument.arg for argument in stub.body[-1].args.kwonlyargs] == list(parameters)


def test_the_defaults_in_the_signature_are_the_true_ones():
    defaults = {key: p.default for key, p in inspect.signature(halp.train).parameters.items()}
    plain, spelt = (
        halp.train(dataset="synthetic"),
        halp.train(**defaults | {"dataset": "synthetic"}),
    )
    assert spelt.config == plain.config
    pd.testing.assert_frame_equal(spelt.steps, plain.steps)


@pytest.mark.filterwarnings("ignore:the run diverged")
@pytest.mark.parametrize("more", [{}, {"alpha": 1e200}, {"checkpoint_dir": "c", "resume": True}])
def test_a_trace_in_memory_is_the_one_that_a_file_would_hold(tmp_path, monkeypatch, more):
    monkeypatch.chdir(tmp_path)
    options = SMALL | {"solver": "halp", "format": "e4m3", "rounding": "stoc", "error_budget": True}
    kept = halp.train(**options | {"alpha": more.get("alpha")}, trace="run.h5")
    if "resume" in more:
        halp.train(**options | more | {"n_epochs": 1})
    for variable in ("TMPDIR", "TEMP", "TMP"):
        monkeypatch.setenv(variable, str(tmp_path / "absent"))
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "absent"))
    held = halp.train(**options | more)
    assert held.path is None
    for field in ("config", "outcome", "divergence", "diagnosis"):
        assert getattr(held, field) == getattr(kept, field)
    for name in TABLES:
        ours, theirs = (
            getattr(run, name).drop(columns="train_seconds", errors="ignore")
            for run in (held, kept)
        )
        pd.testing.assert_frame_equal(ours, theirs, check_exact=True)


def test_a_finding_gives_keywords_that_mend_the_run():
    options = SMALL | {"solver": "halp", "format": "e4m3", "reg": 0.5, "alpha": 0.3, "n_epochs": 80}
    (finding,) = halp.train(**options).diagnosis.findings
    assert (finding.flags, finding.options) == ("--center-format fp64", {"center_format": "fp64"})
    assert halp.train(**options | finding.options).diagnosis.state == "converged"


def test_a_sweep_is_the_programs(program, tmp_path):
    sweep = halp.sweep(
        train=SMALL | {"lr_milestones": [1, 2], "alpha": np.float32(0.5), "T": None},
        grid={"solver": ["lp-sgd", "halp"], "format": "e4m2..3", "seed": range(2)},
        solver={"halp": {"rounding": "stoc"}},
        out=tmp_path / 'a "name" é',
    )
    text = "[train]\n" + "".join(f"{key} = {value!r}\n" for key, value in SMALL.items())
    text += "lr_milestones = [1, 2]\nalpha = 0.5\n[solver.halp]\nrounding = 'stoc'\n"
    text += "[grid]\nsolver = ['lp-sgd', 'halp']\nformat = 'e4m2..3'\nseed = '0..1'\n"
    program.ok("sweep", write_sweep(tmp_path, text), "--out", tmp_path / "b")
    theirs = halp.load_sweep(tmp_path / "b")
    assert (sweep.name, sweep.axes) == ('a "name" é', ("solver", "format", "seed"))
    assert sweep.counts["finished"] == 8
    untimed = ["train_seconds", "command"]
    pd.testing.assert_frame_equal(
        sweep.runs.drop(columns=untimed), theirs.runs.drop(columns=untimed)
    )


@pytest.mark.parametrize(
    ("tables", "cause"),
    [
        ({"grid": {"lr": [1, 2]}}, "^unknown option 'lr': did you mean 'alpha'"),
        ({"grid": {"alpha": [1, -1]}}, "^alpha: '-1' is not a finite, positive"),
        ({"train": {"dataset": (np.eye(3), np.arange(3))}}, "numpy.savez"),
        ({"train": {"trace": "a.h5"}}, "not for a sweep"),
        ({"train": {"alpha": 1j}}, "alpha must be a string, a number or a list"),
        ({"train": SMALL, "jobs": 0}, "jobs must be"),
        ({"grid": {"shuffle": [None, True]}}, "shuffle is True or False"),
        ({}, "sets no option"),
    ],
)
def test_a_bad_sweep_is_refused_before_anything_is_written(tmp_path, tables, cause):
    with pytest.raises(halp.InputError, match=cause):
        halp.sweep(**tables, out=tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_ctrl_c_stops_a_sweep_and_the_next_goes_on(tmp_path):
    def interrupt():
        while not list(tmp_path.glob("runs/*/checkpoint.h5")):
            time.sleep(0.01)
        os.kill(os.getpid(), signal.SIGINT)

    threading.Thread(target=interrupt, daemon=True).start()
    with pytest.raises(KeyboardInterrupt):
        halp.sweep(train=SMALL | {"n_epochs": 10**8}, out=tmp_path)
    assert halp.load_sweep(tmp_path).counts["missing"] == 1
    assert halp.sweep(train=SMALL, out=tmp_path).counts["finished"] == 1
