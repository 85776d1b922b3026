"""halp.train."""

import contextlib
import os
import signal
import threading
import time

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from support.runs import read_trace, untimed

halp = pytest.importorskip("halp")

SMALL = {"dataset": "synthetic", "samples": 200, "features": 8, "batch_size": 20}


def problem(examples=200, features=5):
    random = np.random.default_rng(0)
    x = random.standard_normal((examples, features))
    return x, x @ random.standard_normal(features) + random.standard_normal(examples)


def test_options_are_the_programs_flags(program, tmp_path):
    flags = """--dataset synthetic --samples 200 --features 8 -bs 20 --model mlp --hidden 6,4 -e 3
        --solver halp --format e4m3 --rounding stoc -T 7 -a 0.1 --shuffle --full-grad-norm"""
    rows = program.train(flags, "--trace", tmp_path / "program.h5")
    heard = []
    run = halp.train(
        **SMALL | {"model": "mlp", "hidden": [6, 4], "e": np.int64(3), "solver": "halp"},
        **{"format": "e4m3", "rounding": "stoc", "T": 7, "alpha": 0.1, "shuffle": True},
        **{"full_grad_norm": True, "paper": False, "momentum": None, "on_epoch": heard.append},
    )
    keys = list(rows[0])
    assert untimed(run.epochs[keys].to_dict("records")) == untimed(rows)
    assert [{key: row[key] for key in keys} for row in heard] == run.epochs[keys].to_dict("records")
    assert run.config == halp.load_trace(tmp_path / "program.h5").config
    assert (run.outcome, run.path) == ("finished", None)


def test_halp_in_8_bits_solves_least_squares_on_doubles():
    x, y = problem()
    options = {"solver": "halp", "format": "e4m3", "rounding": "stoc", "center_format": "fp64"}
    run = halp.train(model="linreg", dataset=(x, y), bs=10, alpha=0.05, n_epochs=80, **options)
    found = np.append(run.parameters["linear.weight"], run.parameters["linear.bias"])
    exact = np.linalg.lstsq(np.column_stack([x, np.ones(len(x))]), y, rcond=None)[0]
    # The condition number is near 1. Had the data passed through fp32, the error would be 1e-9.
    assert_allclose(found, exact, rtol=0, atol=1e-13)


def test_the_test_set_is_scored_as_numpy_scores_it():
    x, y = problem(300)
    labels = np.digitize(y, [-1, 1])
    run = halp.train(dataset=(x[:200], labels[:200]), test_data=(x[200:], labels[200:]), alpha=0.5)
    scores = x[200:] @ run.parameters["linear.weight"].T + run.parameters["linear.bias"]
    assert run.epochs["test_accuracy"].iloc[-1] == np.mean(scores.argmax(1) == labels[200:])
    assert (run.config["dataset"], run.config["n_classes"]) == ("arrays", 3)


def test_a_file_gives_the_bits_of_its_arrays(tmp_path):
    x, y = problem(60)
    labels = np.digitize(y, [-1, 1])
    rows = np.column_stack([labels + 1, x])
    np.savetxt(tmp_path / "train.csv", rows[:40], delimiter=",")
    np.savetxt(tmp_path / "test.tsv.gz", rows[40:], delimiter="\t")
    files = {"dataset": tmp_path / "train.csv", "test_data": tmp_path / "test.tsv.gz"}
    read = halp.train(**files, label_column=1, header=False)
    given = halp.train(dataset=(x[:40], labels[:40]), test_data=(x[40:], labels[40:]))
    assert_array_equal(read.parameters["linear.weight"], given.parameters["linear.weight"])
    assert_array_equal(read.epochs["test_loss"], given.epochs["test_loss"])
    assert read.config["class_names"] == ["1", "2", "3"]


def test_only_the_values_of_the_data_count():
    x = np.random.default_rng(1).integers(0, 4, (20, 16, 16))
    y = np.arange(20) % 2

    def run(inputs, labels):
        done = halp.train(model="lenet", dataset=(inputs, labels), n_epochs=1, batch_size=10)
        return done.config["data_checksum"], done.steps["loss"].tolist()

    expected = run(x[..., None].astype(np.float32), y)
    assert run(np.asfortranarray(x), y.astype(bool)[:, None]) == expected
    assert run(x.tolist(), y.tolist()) == expected
    assert all(a != b for a, b in zip(run(x[::-1], y), expected, strict=True))


def test_a_run_on_arrays_resumes_on_the_same_data_alone(tmp_path):
    x, y = problem()
    options = {"model": "linreg", "solver": "halp", "checkpoint_dir": tmp_path, "resume": True}
    halp.train(dataset=(x, y), n_epochs=2, **options)
    resumed = halp.train(dataset=(x, y), n_epochs=4, **options)
    whole = halp.train(model="linreg", solver="halp", dataset=(x, y), n_epochs=4)
    assert_array_equal(resumed.steps, whole.steps)
    with pytest.raises(halp.InputError, match="data_checksum"):
        halp.train(dataset=(x, -y), n_epochs=5, **options)


def test_ctrl_c_from_another_thread_stops_a_run_and_leaves_its_trace_whole(tmp_path):
    path, seen, under_way = tmp_path / "run.h5", [], threading.Event()

    def begun(row):
        under_way.set()

    def watch():
        under_way.wait()
        try:
            while len(seen) < 2 or len(seen[-1].epochs) == len(seen[0].epochs) < 10_000:
                seen.append(halp.load_trace(path))
        finally:
            os.kill(os.getpid(), signal.SIGINT)

    # A background job starts with the signal ignored.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Thread(target=watch, daemon=True).start()
    try:
        with pytest.raises(KeyboardInterrupt):
            halp.train(**SMALL, solver="halp", n_epochs=10_000, trace=path, on_epoch=begun)
    finally:
        signal.signal(signal.SIGINT, before)
    assert (seen[-1].live, seen[-1].outcome) == (True, "unfinished")
    trace = read_trace(path)
    assert trace["outcome"] == "stopped"
    assert len(seen[0].epochs) < len(seen[-1].epochs) <= len(trace["epochs"]["epoch"]) < 10_000


def test_other_threads_go_on_during_a_run(tmp_path):
    path = tmp_path / "run.h5"
    options = SMALL | {"n_epochs": 50, "batch_size": 1, "trace": path}
    thread = threading.Thread(target=halp.train, kwargs=options)
    thread.start()
    live = False
    while thread.is_alive() and not live:  # Without the GIL, this would see only the finished file.
        time.sleep(0.001)
        with contextlib.suppress(halp.InputError):  # It is yet to be created.
            live = halp.load_trace(path).live
    thread.join()
    assert live
    assert halp.load_trace(path).outcome == "finished"


def test_an_exception_from_the_callback_stops_the_run(tmp_path):
    with pytest.raises(ZeroDivisionError):
        halp.train(**SMALL, trace=tmp_path / "run.h5", on_epoch=lambda row: 1 // (row["epoch"] - 2))
    trace = halp.load_trace(tmp_path / "run.h5")
    assert (trace.outcome, len(trace.epochs)) == ("stopped", 2)


def test_divergence_and_idle_options_warn():
    with pytest.warns(RuntimeWarning, match="the run diverged at step"):
        assert halp.train(**SMALL, solver="lp-sgd", alpha=1e9).outcome == "diverged"
    with pytest.warns(UserWarning, match="--hidden is for mlp") as caught:
        halp.train(**SMALL, hidden=[3], n_epochs=1)
    assert caught[0].filename == __file__


def test_a_trace_is_replaced_only_by_force(tmp_path):
    path = tmp_path / os.fsdecode(b"caf\xe9.h5")
    halp.train(**SMALL, n_epochs=1, trace=path)
    with pytest.raises(halp.InputError, match="--force"):
        halp.train(**SMALL, n_epochs=2, trace=path)
    assert len(halp.train(**SMALL, n_epochs=2, trace=path, force=True).epochs) == 2


def test_resuming_warns_of_snapshots_that_are_gone(tmp_path):
    options = SMALL | {"checkpoint_dir": tmp_path, "resume": True, "trace_snapshots": True}
    halp.train(**options, n_epochs=2, trace=tmp_path / "first.h5")
    with pytest.warns(UserWarning, match="2 earlier snapshots are not in the new trace"):
        halp.train(**options, n_epochs=3, trace=tmp_path / "second.h5")


X = np.ones((4, 2))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"lr": 0.1}, "did you mean 'alpha'"),
        ({"shufle": False}, "did you mean 'shuffle'"),
        ({"alpha": True, "T": 3}, "--alpha needs a value"),
        ({"n_epochs": 2.5}, "not a positive whole number"),
        ({"alpha": {}}, "alpha must be a string, a number or a list"),
        ({"trace_snapshots": True}, "needs trace="),
        ({"trace": False}, "trace must be a path"),
        ({"on_epoch": 3}, "on_epoch must be a function"),
        ({"dataset": X}, "a name or a pair"),
        ({"test_data": (X, [0] * 4)}, "test_data needs"),
        ({"dataset": (X, [0] * 3)}, "one target for each of the 4"),
        ({"dataset": (X[0], [0] * 2)}, r"shape \(2,\)"),
        ({"dataset": (X[:0], [])}, "empty"),
        ({"dataset": (X, [0, 1, 0.5, 1])}, "example 2 has the target 0.5.*linreg"),
        ({"dataset": (X, [1, -1, 1, 1])}, "example 1 has the target -1"),
        ({"dataset": (X * [1, np.nan], [0] * 4)}, "example 0 holds nan"),
        ({"dataset": (X, [0] * 4), "test_data": (X.T, [0] * 2)}, "test example has the shape"),
        ({"dataset": (X, [0, 1, 2, 3]), "n_classes": 2}, "4 classes"),
        ({"dataset": (X, [0] * 4), "model": "lenet"}, "takes images"),
    ],
)
def test_bad_input_is_refused(options, message):
    with pytest.raises(halp.InputError, match=message):
        halp.train(**{"dataset": "synthetic"} | options)


def test_a_linear_model_takes_an_images_blocks_along_its_pixels():
    x, y = problem(features=36)
    options = {"solver": "lp-sgd", "format": "mxfp4:scale=up", "n_epochs": 1}
    rows, images = (
        halp.train(dataset=(examples, (y > 0).astype(int)), **options).epochs.train_loss[0]
        for examples in (x, x.reshape(-1, 6, 6, 1))
    )
    assert images == rows
