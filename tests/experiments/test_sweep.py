"""halp sweep on this machine: its results, and what it does when it is run again."""

import contextlib
import fcntl
import json
import os
import random
import shlex
import shutil
import signal
import statistics
import subprocess
import time
from pathlib import Path

import h5py
import numpy as np
import pytest

from support import idx
from support.program import HANG_SECONDS
from support.runs import read_trace
from support.sweeps import TINY, listed_runs, read_summary, untimed_summary, write_sweep
from support.terminal import run_on_terminal

HALP = TINY + "solver = 'halp'\nformat = 'e4m3'\nrounding = 'stoc'\nshuffle = true\nT = 3\n"
ENDLESS = HALP + "n-epochs = 1000000\n"


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def sweep(halp, tmp_path, out):
    def run(text, *flags, out=out, status=0):
        result = halp("sweep", write_sweep(tmp_path, text), "--out", out, *flags)
        assert result.status == status, result.stderr
        return result

    return run


@pytest.fixture
def start(halp, tmp_path, out):
    """Starts a sweep in a process group of its own, which is killed at the end of the test."""
    started = []

    def run(text, *flags):
        file = write_sweep(tmp_path, text, f"started-{len(started)}.toml")
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        started.append(
            halp.start("sweep", file, "--out", out, *flags, start_new_session=True, **pipes)
        )
        return started[-1]

    yield run
    for process in started:
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGKILL)
        process.communicate()


def wait_until(condition):
    deadline = time.monotonic() + HANG_SECONDS
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


def files(out, name):
    return sorted(out.glob(f"runs/*/{name}"))


def stamps(out):
    """What tells whether a run was done again."""
    return {path.parent.name: path.stat().st_mtime_ns for path in files(out, "log.txt")}


def is_locked(path):
    with path.open() as file, contextlib.suppress(BlockingIOError):
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        return False
    return True


def assert_same_sweeps(first, second):
    assert untimed_summary(first) == untimed_summary(second)
    for row in read_summary(first):
        traces = [read_trace(folder / row["trace"]) for folder in (first, second)]
        for trace in traces:
            trace["epochs"]["train_seconds"][:] = 0
            del trace["config"]  # It tells of the threads and the memory that the run was given.
        np.testing.assert_equal(*traces)


def test_results_are_those_of_halp_train_and_the_table_has_their_mean_and_spread(halp, sweep, out):
    text = TINY + "n-epochs = 2\nfull-grad-norm = true\nrounding = 'stoc'\nformat = 'e4m3'\n"
    result = sweep(text + "[grid]\nseed = '1..3'\nsolver = ['lp-sgd', 'halp']", "--jobs 2")
    rows = read_summary(out)
    assert [(row["solver"], row["seed"]) for row in rows] == [
        (solver, seed) for solver in ["lp-sgd", "halp"] for seed in "123"
    ]
    for row in rows:
        epochs = halp.train(row["command"].removeprefix("halp train"))
        for key in ["train_loss", "test_loss", "test_accuracy", "full_grad_norm"]:
            assert float(row[key]) == epochs[-1][key]
        trace = read_trace(out / row["trace"])
        assert list(trace["epochs"]["train_loss"]) == [epoch["train_loss"] for epoch in epochs]
    for line, seeds in zip(result.stdout.splitlines()[1:], [rows[:3], rows[3:]], strict=True):
        losses = [float(row["train_loss"]) for row in seeds]
        mean, spread = statistics.mean(losses), statistics.stdev(losses)
        assert line.split()[:5] == [seeds[0]["solver"], "3", f"{mean:#.5g}", "±", f"{spread:.1e}"]


def test_divergence_is_a_result_and_the_map_shows_where(halp, sweep, out):
    text = TINY + "solver = 'lp-sgd'\nalpha = 1e6\ne = 2\n[grid]\nformat = ['e5m2..3', 'e8m2..3']"
    result = sweep(text)
    rows = read_summary(out)
    assert [row["status"] for row in rows] == 2 * ["diverged"] + 2 * ["finished"]
    assert rows[0]["test_accuracy"] == ""
    alone = halp(rows[0]["command"].removeprefix("halp"))
    assert alone.stderr.endswith(f"the run {rows[0]['message']}\n")
    accuracies = [f"{100 * float(row['test_accuracy']):.2f}" for row in rows[2:]]
    assert [line.split() for line in result.stdout.splitlines()[-3:]] == [
        ["m2", "m3"],
        ["e5", "div", "div"],
        ["e8", *accuracies],
    ]
    before = stamps(out)
    assert sweep(text).stdout == result.stdout
    assert stamps(out) == before


def test_a_moved_reordered_and_extended_sweep_does_only_what_is_new(sweep, out, tmp_path):
    sweep(HALP + "e = 1\n[grid]\nseed = [1, 2]")
    before = stamps(out)
    moved = out.rename(tmp_path / "moved")
    text = HALP + "e = 1\n[grid]\nmomentum = [0.5, 0]\nseed = [2, 1]"
    listed = listed_runs(sweep(text, "--dry-run", out=moved).stdout)
    assert [status for _, status, _ in listed] == 2 * ["missing"] + 2 * ["finished"]
    sweep(text, out=moved)
    assert len(stamps(moved)) == 4
    assert before.items() < stamps(moved).items()


def test_edited_data_are_not_mistaken_for_the_old_but_moved_data_are_known(sweep, out, tmp_path):
    arrays = idx.make_arrays()
    idx.write(tmp_path / "a", arrays)
    sweep("[train]\ndata-dir = 'a'\ne = 1")
    (old,) = read_summary(out)
    (tmp_path / "a").rename(tmp_path / "b")
    assert "1 done already" in sweep("[train]\ndata-dir = 'b'\ne = 1").stderr
    arrays[idx.TEST_IMAGES][0, 0, 0] ^= 64
    idx.write(tmp_path / "a", arrays)
    assert "0 done already" in sweep("[train]\ndata-dir = 'a'\ne = 1").stderr
    assert read_summary(out)[0]["test_loss"] != old["test_loss"]


def test_data_that_change_during_a_sweep_fail_the_run(halp, start, out, tmp_path):
    data = idx.write(tmp_path / "data")
    text = "[train]\ndata-dir = 'data'\ne = 1"
    ((run, _, _),) = listed_runs(halp.ok("sweep --dry-run", write_sweep(tmp_path, text)).stdout)
    (out / "runs" / run).mkdir(parents=True)
    with (out / "runs" / run / "run.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        process = start(text)
        wait_until((out / "summary.csv").exists)
        (data / "mnist" / idx.TEST_LABELS).write_bytes(idx.encode(np.zeros(20)))
    assert process.wait() == 1
    (row,) = read_summary(out)
    assert row["status"] == "failed"
    assert "have changed since the sweep began" in row["message"]


def test_more_epochs_go_on_from_the_checkpoint_and_fewer_need_no_run(sweep, out, tmp_path):
    sweep(HALP + "e = 2")
    short = untimed_summary(out)
    sweep(HALP + "e = 5")
    assert "after epoch 2" in files(out, "log.txt")[0].read_text()
    sweep(HALP + "e = 5", out=tmp_path / "whole")
    assert_same_sweeps(out, tmp_path / "whole")
    assert "1 done already" in sweep(HALP + "e = 2").stderr
    assert untimed_summary(out) == short


def test_a_run_that_diverges_late_has_finished_its_first_epochs(halp, sweep, out):
    text = TINY + "model = 'linreg'\nsolver = 'lp-sgd'\nalpha = 3\n[grid]\nn-epochs = '1..8'"
    sweep(text)
    rows = read_summary(out)
    alone = halp(rows[-1]["command"].removeprefix("halp"), "--json")
    last = int(alone.stderr.split("(epoch ")[1].split(")")[0])
    assert 1 < last <= 8
    assert [row["status"] for row in rows] == (last - 1) * ["finished"] + (9 - last) * ["diverged"]
    assert float(rows[0]["test_loss"]) == alone.rows[0]["test_loss"]
    assert len(stamps(out)) == 1


def test_a_sweep_that_is_killed_again_and_again_ends_as_an_unbroken_one(sweep, start, out):
    text = HALP + "e = 25\n[grid]\nseed = '1..4'"
    rng = random.Random(1)
    for reached in range(1, 5):
        process = start(text, "--jobs 2")
        wait_until(lambda reached=reached: len(files(out, "checkpoint.h5")) >= reached)
        time.sleep(rng.uniform(0, 0.02))
        process.kill()
        process.wait()
    sweep(text)
    sweep(text, "--jobs 1 --threads 2", out=out.with_name("whole"))
    assert_same_sweeps(out, out.with_name("whole"))


def test_runs_die_with_their_sweep_and_resume_where_they_were(sweep, start, out):
    process = start(ENDLESS)
    wait_until(lambda: files(out, "checkpoint.h5"))
    assert is_locked(files(out, "run.lock")[0])
    process.kill()
    wait_until(lambda: not is_locked(files(out, "run.lock")[0]))
    with h5py.File(files(out, "checkpoint.h5")[0]) as file:
        saved = int(file.attrs["epochs"])
    for epochs in [1, saved + 2]:  # Short of the checkpoint, and past it.
        sweep(HALP + f"n-epochs = {epochs}")
        assert f"after epoch {saved}" in files(out, "log.txt")[0].read_text()
        sweep(HALP + f"n-epochs = {epochs}", out=out.with_name(f"whole-{epochs}"))
        assert untimed_summary(out) == untimed_summary(out.with_name(f"whole-{epochs}"))


@pytest.mark.parametrize(
    ("send", "number"), [(os.killpg, signal.SIGINT), (os.kill, signal.SIGTERM)]
)
def test_a_signal_stops_the_runs_cleanly(start, out, send, number):
    process = start(ENDLESS + "seed = '1..3'", "--jobs 2")
    wait_until(lambda: len(files(out, "checkpoint.h5")) == 2)
    send(process.pid, number)
    assert "3 runs: 3 missing" in process.communicate()[1]
    assert process.returncode == 1
    assert [read_trace(path)["outcome"] for path in files(out, "trace.h5")] == 2 * ["stopped"]


def test_a_crash_fails_one_run_which_is_tried_again_next_time(sweep, start, out):
    process = start(HALP + "[[variant]]\nname = 'a'\ne = 1000000\ns = 1\n[[variant]]\nname = 'b'")
    wait_until(lambda: files(out, "checkpoint.h5"))
    (child,) = Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split()
    os.kill(int(child), signal.SIGKILL)
    assert "the run variant=a failed: ended by signal 9" in process.communicate()[1]
    assert process.returncode == 1
    assert [row["status"] for row in read_summary(out)] == ["failed", "finished"]
    sweep(HALP + "e = 2\ns = 1")
    assert not files(out, "failure.txt")


def test_two_sweeps_at_once_share_their_runs_and_corrupt_nothing(sweep, start, out):
    texts = [HALP + f"e = 3\nseed = '{seeds}'" for seeds in ["1..4", "2..5"]]
    processes = [start(text, "--jobs 2") for text in texts]
    logs = [process.communicate()[1] for process in processes]
    assert [process.returncode for process in processes] == [0, 0]
    assert "".join(logs).count(": finished\n") == 5
    assert "this replaces the summary of the sweep 'started-" in "".join(logs)
    planned = [json.loads(line)["id"] for line in (out / "plan.jsonl").read_text().splitlines()[1:]]
    assert [row["id"] for row in read_summary(out)] == planned
    for text in texts:
        assert "4 done already" in sweep(text).stderr
        sweep(text, out=out.with_name("alone"))
        assert_same_sweeps(out, out.with_name("alone"))


def test_damaged_records_and_checkpoints_are_made_again(sweep, out):
    text = HALP + "e = 2\nseed = '1..6'"
    sweep(text)
    whole = shutil.copytree(out, out.with_name("whole"))
    rng = random.Random(2)
    records = files(out, "result.json")
    shutil.copy(records[1], records[0])  # Whole, but another run's.
    for path in records[1:] + files(out, "checkpoint.h5")[:2] + files(out, "trace.h5")[1:3]:
        content = path.read_bytes()
        path.write_bytes(content[: rng.randrange(len(content) - 1)])
    assert "0 done already" in sweep(text).stderr
    assert_same_sweeps(out, whole)


NAMES = ["=1+1", '+A1 "quoted", and', "-x", "@SUM(1)", " =2", "'a", "$(touch x) `y`", "007"]
NAMES += ["two\nlines", "größe \x1b[31m"]


def test_names_and_paths_stay_text(sweep, out, tmp_path):
    folder = "$(touch x) it's"
    idx.write(tmp_path / folder)
    text = (
        f"[train]\ne = 1\ndata-dir = {json.dumps(folder)}\nformat = 'e8m7'\n[grid]\nbias = [-1]\n"
    )
    result = sweep(text + "".join(f"[[variant]]\nname = {json.dumps(name)}\n" for name in NAMES))
    rows = read_summary(out)
    marked = ["'" + name for name in NAMES[:6]]
    assert [row["variant"] for row in rows] == marked + NAMES[6:]
    assert ',"007",-1,' in (out / "summary.csv").read_text()
    assert shlex.split(rows[0]["command"])[-1] == f"--data-dir=./{folder}"
    assert "\x1b" not in result.stdout + result.stderr
    assert len(result.stdout.splitlines()) == 1 + len(NAMES)


def test_a_terminal_gets_one_bar_for_all_the_runs(halp, tmp_path, out):
    command = halp.command("sweep", write_sweep(tmp_path, HALP + "seed = [1, 2]"), "--out", out)
    _, screen = run_on_terminal(command, halp.environment({"TERM": "xterm"}))
    assert "/2 runs" in screen
    assert "[1/2]" not in screen
