"""A trace can be read while it is written, after a kill, and on a full disk; or says why not."""

import json
import os
import random
import re
import shutil
import subprocess
import time
from contextlib import contextmanager

import h5py
import numpy as np
import pytest

from support.runs import read_trace
from support.traces import inspect, rows_of, run_out_of_room

# So small that most of its time goes into writing the trace.
RUN = (
    "train --dataset synthetic --samples 90 --features 4 -bs 10 -T 2 -a 0.01 --solver halp "
    "--log-steps --trace-snapshots"
)


def recenterings_shown_by(log):
    """The log has a line for each step, and the recentering before a step is complete."""
    return (len(re.findall(rb"train loss epoch.*\n", log)) + 1) // 2


@contextmanager
def running(halp, trace):
    """A run that has logged a step, and its log, to which each line goes at once."""
    log = trace.with_suffix(".log")
    command = ["stdbuf", "-oL", *halp.command(RUN, "-e 4000000000 --trace", trace)]
    env = halp.environment({"ASAN_OPTIONS": "verify_asan_link_order=0"})
    with (
        log.open("wb") as out,
        subprocess.Popen(command, stdout=out, stderr=out, env=env) as process,
    ):
        try:
            while recenterings_shown_by(log.read_bytes()) == 0:
                assert process.poll() is None, log.read_text()
                time.sleep(0.002)
            yield log
        finally:
            process.kill()


def read_unclosed(path):
    with h5py.File(path, "r", swmr=True) as file:
        return {
            f"{group}/{key}": data[...]
            for group in ("steps", "recenterings", "statistics", "snapshots")
            for key, data in file[group].items()
        }


def test_fifty_kills_lose_no_completed_recentering(halp, tmp_path):
    moments = random.Random(6)
    survivors = []
    for kill in range(50):
        trace = tmp_path / f"{kill}.h5"
        with running(halp, trace) as log:
            time.sleep(moments.uniform(0, 0.03))
        completed = recenterings_shown_by(log.read_bytes())
        report = inspect(halp, trace)
        assert report["outcome"] == "unfinished"
        assert report["recenterings"] >= completed
        content = read_unclosed(trace)
        for key in ("recenterings/delta_norm", "snapshots/index", "snapshots/gradient"):
            assert len(content[key]) >= report["recenterings"]
        assert len(content["statistics/tensors"]) >= 2 * report["recenterings"]
        survivors.append(content)

    epochs = max(len(content["steps/step"]) for content in survivors) // 9 + 2
    halp.ok(RUN, f"-e {epochs} --trace", tmp_path / "whole.h5")
    whole = read_unclosed(tmp_path / "whole.h5")
    for content in survivors:
        for key, rows in content.items():
            np.testing.assert_array_equal(rows, whole[key][: len(rows)], key)


def test_it_can_be_read_while_it_is_written(halp, tmp_path):
    trace = tmp_path / "run.h5"
    with running(halp, trace) as log:
        for _ in range(4):
            completed = recenterings_shown_by(log.read_bytes())
            report = inspect(halp, trace)
            assert (report["outcome"], report["recenterings"] >= completed) == ("running", True)
        with h5py.File(trace, "r", swmr=True) as file:
            assert len(file["recenterings/loss"][...]) >= completed


def test_a_row_that_a_kill_left_in_part_is_not_read(halp, tmp_path):
    trace = tmp_path / "run.h5"
    halp.ok(RUN, "-e 2 --trace", trace)
    with h5py.File(trace, "r+") as file:
        file["recenterings/delta_norm"].resize((5,))
    result = halp("inspect", trace)
    assert (result.status, "different lengths" in result.stderr) == (2, True)
    with h5py.File(trace, "r+") as file:
        file.attrs["outcome"] = "unfinished"
    assert inspect(halp, trace)["recenterings"] == 5


@pytest.mark.parametrize("kilobytes", [600, 777, 1000])
def test_a_full_disk_loses_no_completed_recentering(halp, tmp_path, kilobytes):
    trace = tmp_path / "run.h5"
    log = run_out_of_room(halp, kilobytes, RUN, "-e 5000 --trace", trace)
    count = inspect(halp, trace)["recenterings"]
    assert count >= recenterings_shown_by(log) > 0
    assert len(rows_of(trace, "tensors")) >= 2 * count
    assert len(read_trace(trace)["snapshots"]["index"]) >= count


@pytest.fixture(scope="module")
def finished(halp, tmp_path_factory):
    folder = tmp_path_factory.mktemp("finished")
    halp.ok(RUN, "-e 2 --error-budget --checkpoint-dir", folder, "--trace", folder / "run.h5")
    return folder / "run.h5"


@pytest.mark.skipif(not shutil.which("h5dump"), reason="h5dump is not installed")
def test_h5dump_reads_all_of_a_finished_trace(finished):
    done = subprocess.run(["h5dump", finished], capture_output=True, text=True, check=True)
    assert done.stderr == ""
    for word in ('"finished"', '"full_grad_norm"', "linear.weight delta", '"gradient"'):
        assert word in done.stdout


def assert_refused(halp, path, cause):
    result = halp("inspect", path)
    assert (result.status, result.stdout) == (2, "")
    assert cause in result.stderr
    assert len(result.stderr.splitlines()) == 1


def test_what_is_no_trace_is_called_so(halp, finished, tmp_path):
    (tmp_path / "notes.h5").write_text("epoch,loss\n1,2.3\n")
    h5py.File(tmp_path / "other.h5", "w").close()
    os.mkfifo(tmp_path / "pipe")
    for path in (tmp_path / "notes.h5", tmp_path / "other.h5", tmp_path / "pipe", tmp_path):
        assert_refused(halp, path, "not a trace")
    assert_refused(halp, finished.with_name("checkpoint.h5"), "a checkpoint, not a trace")
    assert_refused(halp, tmp_path / "missing.h5", "No such file")


@pytest.mark.parametrize("killed", [False, True])
def test_a_cut_trace_is_called_so(halp, finished, tmp_path, killed):
    trace = tmp_path / "run.h5"
    if killed:
        with running(halp, trace):
            pass
    content = (trace if killed else finished).read_bytes()
    # A killed run may leave room that it had reserved, and had not used.
    for length in (0, 5, 30, 2000, 50_000, *([] if killed else [len(content) - 1])):
        trace.write_bytes(content[:length])
        assert_refused(halp, trace, "cut short")


def edited(finished, tmp_path):
    return h5py.File(shutil.copy(finished, tmp_path / "run.h5"), "r+")


def test_a_newer_schema_is_called_so(halp, finished, tmp_path):
    with edited(finished, tmp_path) as file:
        file.attrs["schema_version"] = 2
    assert_refused(halp, tmp_path / "run.h5", "newer schema")


@pytest.mark.parametrize(
    "damage",
    [
        lambda file: file.pop("epochs"),
        lambda file: file.attrs.create("config", "{"),
        lambda file: file["statistics/names"].resize((1,)),
        lambda file: file["steps/loss"].resize((1 << 40,)),
        lambda file: file["statistics/stores"].attrs.create("columns", "step"),
    ],
)
def test_damage_is_called_so(halp, finished, tmp_path, damage):
    with edited(finished, tmp_path) as file:
        damage(file)
    assert_refused(halp, tmp_path / "run.h5", "damaged")


@pytest.mark.parametrize("offset", [9, 14, 24, 26, 29])
def test_a_wrong_size_among_the_texts_is_called_damage(halp, finished, tmp_path, offset):
    # A heap of texts has its own size at byte 8, and its first text's at 24.
    heaps = [found.start() for found in re.finditer(b"GCOL", finished.read_bytes())]
    assert heaps
    for heap in heaps:
        content = bytearray(finished.read_bytes())
        content[heap + offset] ^= 0xFF
        (tmp_path / "run.h5").write_bytes(content)
        assert_refused(halp, tmp_path / "run.h5", "damaged")


def test_names_from_the_file_cannot_steer_the_terminal(halp, finished, tmp_path):
    with edited(finished, tmp_path) as file:
        file.attrs["config"] = json.dumps({"dataset": "a\x1b[2J\x9bé", "T": "soon", "solver": 3})
    assert "a?[2J?é" in halp.ok("inspect", tmp_path / "run.h5").stdout
    with edited(finished, tmp_path) as file:
        file.attrs["config"] = json.dumps({"model": "a\x1b[2Jb"})
    assert "a?[2Jb" in halp("audit", tmp_path / "run.h5").stderr
