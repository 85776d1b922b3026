"""No file is lost to --force, to another run, to a kill or to a file system's faults."""

import errno
import fcntl
import json
import os
import re
import shutil
import signal
import subprocess
import time

import h5py
import numpy as np
import pytest

from support import idx
from support.faults import KILL, STOP, each_fault, faults
from support.program import HANG_SECONDS
from support.runs import read_trace, untimed
from support.sweeps import TINY, write_sweep
from support.traces import RELEASED, inspect

RUN = (
    "--dataset synthetic --samples 45 --features 6 -bs 10 -T 7 -a 0.1 -m 0.5 --reg 0.01 "
    "--solver halp --format e4m3 --rounding stoc --shuffle --full-grad-norm"
)
CSV = "a,b,y\n" + "".join(f"{i % 7 / 4},{i * i % 5 / 2},{i % 2}\n" for i in range(40))


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "saved"


@pytest.fixture
def trace(tmp_path):
    return tmp_path / "run.h5"


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}


def untimed_trace(path):
    content = read_trace(path)
    del content["epochs"]["train_seconds"], content["config"]
    return content


def assert_refused(result, cause):
    assert (result.status, result.stdout) == (2, "")
    assert cause in result.stderr


def write_other_hdf5(path):
    with h5py.File(path, "w") as file:
        file.attrs["schema_version"] = 1
        file["weights"] = [1.0, 2.0]


OTHER_KINDS = [lambda path: path.write_text(CSV), write_other_hdf5]


@pytest.mark.parametrize(
    "make", [*OTHER_KINDS, lambda path: shutil.copy(RELEASED / "checkpoint-v1.h5", path)]
)
@pytest.mark.parametrize("flag", ["--force", "--resume", "--force --resume"])
def test_a_trace_replaces_no_other_kind_of_file(halp, trace, folder, make, flag):
    flags = RUN, "-e 1 --checkpoint-dir", folder, "--trace", trace
    halp.train(*flags)  # So the folder expects its trace there.
    make(trace)
    before = trace.read_bytes()
    assert_refused(halp("train", *flags, flag), "not a trace")
    assert trace.read_bytes() == before


@pytest.mark.parametrize("make", OTHER_KINDS)
@pytest.mark.parametrize("name", ["checkpoint.h5", "trace-path", "model_e_1_i_0.h5"])
def test_a_checkpoint_replaces_no_other_kind_of_file(halp, tmp_path, make, name):
    data = idx.write(tmp_path / "data", idx.make_arrays(train=2, test=2, side=28))
    make(tmp_path / name)
    before = (tmp_path / name).read_bytes()
    flags = "--model resnet -e 1 --force --resnet-save-ckpt --checkpoint-dir . --trace run.h5"
    assert_refused(halp("train", flags, "--data-dir", data, cwd=tmp_path), name)
    assert (tmp_path / name).read_bytes() == before


@pytest.mark.parametrize("link", [os.symlink, os.link])
@pytest.mark.parametrize("flag", ["--dataset", "--dataset other.csv --test-data"])
def test_a_trace_replaces_no_input(halp, tmp_path, trace, link, flag):
    for name in ("data.csv", "other.csv"):
        (tmp_path / name).write_text(CSV)
    link(tmp_path / "data.csv", trace)
    for name in ("data.csv", "run.h5"):
        result = halp("train", flag, "data.csv --force --trace", name, cwd=tmp_path)
        assert_refused(result, "the run's input")
    assert trace.read_text() == (tmp_path / "data.csv").read_text() == CSV


def test_a_checkpoint_does_not_replace_the_model_that_the_run_loads(halp, tmp_path):
    shutil.copy(RELEASED / "checkpoint-v1.h5", tmp_path / "checkpoint.h5")
    (tmp_path / "model_e_1_i_0.h5").symlink_to("checkpoint.h5")
    flags = "--model resnet --resnet-load-ckpt --resnet-load-ckpt-epoch-id 1"
    result = halp("train", flags, "--force --checkpoint-dir .", cwd=tmp_path)
    assert_refused(result, "the run's input")


@pytest.mark.parametrize("length", [0, 5000, None])
def test_force_replaces_a_private_trace_through_a_link_whole_or_not(halp, trace, length):
    halp.train(RUN, "-e 2 --trace", trace)
    trace.write_bytes(trace.read_bytes()[:length])
    trace.chmod(0o600)
    (link := trace.with_name("link.h5")).symlink_to(trace)
    halp.train(RUN, "-e 1 --force --trace", link)
    assert (inspect(halp, trace)["epochs"], trace.stat().st_mode & 0o777) == (1, 0o600)


@pytest.mark.parametrize("earlier", [False, True])
def test_of_two_forced_runs_on_one_trace_one_is_refused(halp, tmp_path, trace, earlier):
    if earlier:
        halp.train(RUN, "-e 1 --trace", trace)
    slow = halp.start(
        "train",
        RUN,
        "-e 3 --force --trace",
        trace,
        env=faults("open", STOP, ".part", 1),
        stderr=subprocess.PIPE,
        text=True,
    )
    try:
        os.waitpid(slow.pid, os.WUNTRACED)  # It has checked the place, and not yet written there.
        halp.train(RUN, "-e 2 --force --trace", trace)
    finally:
        slow.send_signal(signal.SIGCONT)
    assert "another run" in slow.communicate(timeout=HANG_SECONDS)[1]
    assert (slow.returncode, inspect(halp, trace)["epochs"]) == (2, 2)
    assert list(tmp_path.iterdir()) == [trace]


def test_a_live_writers_temporary_file_stays_and_a_killed_ones_goes(halp, tmp_path, trace):
    env = faults("fsync", STOP, ".part", 1)
    with halp.start("train", RUN, "-e 1 --trace", tmp_path / "other.h5", env=env) as writer:
        try:
            os.waitpid(writer.pid, os.WUNTRACED)
            halp.train(RUN, "-e 1 --trace", trace)
            assert len(list(tmp_path.glob("*.part"))) == 1
        finally:
            writer.kill()
    halp.train(RUN, "-e 1 --force --trace", trace)
    assert list(tmp_path.iterdir()) == [trace]


def test_another_hosts_temporary_file_stays_until_it_is_old(halp, tmp_path, trace):
    new, old = (tmp_path / f".halp-00000000-0000000{i}.part" for i in (1, 2))
    for path, days in ((new, 0), (old, 2)):
        path.touch()
        os.utime(path, (time.time() - days * 86400,) * 2)
    halp.train(RUN, "-e 1 --trace", trace)
    assert set(tmp_path.iterdir()) == {trace, new}


@pytest.mark.parametrize("start", ["released", "resumed", "forced"])
def test_a_kill_at_any_sync_leaves_one_whole_run(halp, tmp_path, folder, trace, start):
    """The forced run has another seed, so each checkpoint is plainly of one of the two."""
    flags = f"{RUN} --edition 1 --error-budget -e 5 --checkpoint-dir"
    whole = {}
    for seed in (42, 1):
        halp.train(flags, tmp_path / str(seed), f"-s {seed} --trace", tmp_path / f"{seed}.h5")
        whole[seed] = untimed_trace(tmp_path / f"{seed}.h5")
    first = tmp_path / "first"
    if start == "released":
        first.mkdir()
        shutil.copy(RELEASED / "checkpoint-v1-statistics.h5", first / "checkpoint.h5")
    else:
        halp.train(flags, first, "-e 3 --trace", first / "run.h5")
    trace = folder / "run.h5"

    def run(env):
        shutil.rmtree(folder, ignore_errors=True)
        shutil.copytree(first, folder)
        how = "--force -s 1 -e 2" if start == "forced" else "--resume"
        return halp("train", flags, folder, how, "--trace", trace, env=env)

    found = set()
    for _ in each_fault(run, "fsync", KILL, folder):
        with h5py.File(folder / "checkpoint.h5") as file:
            seed, epochs = json.loads(file.attrs["config"])["seed"], file.attrs["epochs"]
        found.add((seed, epochs))
        resume = "train", flags, folder, "--resume --force --trace", trace
        if start == "forced":
            assert_refused(halp(*resume, f"-s {43 - seed}"), "seed is")
        halp.ok(*resume, f"-s {seed} -e 6")
        content = untimed_trace(trace)
        for group in ("epochs", "steps", "recenterings", "statistics"):
            for key, rows in whole[seed][group].items():
                np.testing.assert_equal(content[group][key][: len(rows)], rows, key)
        names = [re.sub(r"\d\.rows", "N.rows", name) for name in sorted(contents(folder))]
        assert names == ["checkpoint-N.rows", "checkpoint.h5", "lock", "run.h5", "trace-path"]
    assert found == {(42, 3), *([(1, 1), (1, 2)] if start == "forced" else [(42, 4), (42, 5)])}


def test_a_forced_run_that_saves_nothing_leaves_the_old_checkpoint(halp, folder):
    halp.train(RUN, "-e 2 --checkpoint-dir", folder)
    before = contents(folder)
    diverging = "--dataset synthetic --model linreg --solver sgd -a 1e30"
    assert halp("train", diverging, "--force --checkpoint-dir", folder).status == 3
    assert contents(folder) == before


def test_the_bytes_written_grow_as_the_epochs_do(halp, tmp_path):
    def written(epochs):
        env = faults() | {"FAULT_COUNT_BYTES": 1}
        result = halp.ok(
            "train", RUN, f"-e {epochs} --checkpoint-dir", tmp_path / str(epochs), env=env
        )
        return int(re.search(r"wrote (\d+) bytes", result.stderr)[1])

    # Seven epochs are five periods, so the runs save the same rows, once and four times over.
    short, long = written(14), written(56)
    assert 3.5 * short < long <= 4 * short


def test_damaged_rows_are_refused(halp, folder):
    flags = "train", RUN, "--resume -e 2 --checkpoint-dir", folder
    halp.ok(*flags)
    log = folder / "checkpoint-1.rows"
    content = log.read_bytes()
    for damaged in (content[:-1], content[:200] + bytes([content[200] ^ 1]) + content[201:]):
        log.write_bytes(damaged)
        assert_refused(halp(*flags), "damaged")
    log.unlink()
    assert_refused(halp(*flags), "'checkpoint-1.rows', are not beside it")


def test_a_copy_made_of_links_does_not_write_into_its_original(halp, folder, tmp_path):
    halp.train(RUN, "-e 2 --checkpoint-dir", folder)
    before = contents(folder)
    for link in (os.link, os.symlink):
        copy = shutil.copytree(folder, tmp_path / link.__name__, copy_function=link)
        assert len(halp.train(RUN, "-e 3 --resume --checkpoint-dir", copy)) == 1
        assert contents(folder) == before


@pytest.mark.parametrize(
    ("calls", "error"),
    [("pread", errno.EIO), ("open", errno.EMFILE), ("open", errno.EACCES), ("open", errno.ENOMEM)],
)
def test_an_unreadable_checkpoint_is_not_called_damaged(halp, folder, calls, error):
    flags = "train", RUN, "-e 2 --resume --checkpoint-dir", folder
    halp.ok(*flags)
    results = list(each_fault(lambda env: halp(*flags, env=env), calls, error, "/checkpoint"))
    results.append(halp(*flags, env=faults(calls, error, "/checkpoint")))
    assert results[-1].status == 2
    for result in results:
        assert result.status == 0 or os.strerror(error) in result.stderr, result.stderr
        assert "damaged" not in result.stderr


def test_a_checkpoint_that_another_program_has_locked_resumes(halp, folder):
    halp.train(RUN, "-e 1 --checkpoint-dir", folder)
    with (folder / "checkpoint.h5").open("rb") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        assert len(halp.train(RUN, "-e 2 --resume --checkpoint-dir", folder)) == 1


@pytest.mark.parametrize("newer", [False, True])
def test_a_sweep_keeps_a_checkpoint_that_it_cannot_read(halp, tmp_path, newer):
    def sweep(epochs, **options):
        file = write_sweep(tmp_path, f"{TINY}n-epochs = {epochs}\n")
        return halp("sweep", file, "--out", tmp_path / "out", **options)

    assert sweep(2).status == 0
    (saved,) = tmp_path.glob("out/runs/*/checkpoint.h5")
    if newer:
        with h5py.File(saved, "r+") as file:
            file.attrs["checkpoint_version"] = 99
    before = saved.read_bytes()
    assert sweep(3, env=None if newer else faults("pread", errno.EIO, saved.name)).status == 1
    assert saved.read_bytes() == before
    if not newer:
        assert sweep(3).status == 0
        assert "after epoch 2" in saved.with_name("log.txt").read_text()


def test_snapshots_are_not_given_up_for_a_passing_fault(halp, folder, trace):
    flags = "train", RUN, "--resume --trace-snapshots --checkpoint-dir", folder, "--trace", trace
    halp.ok(*flags, "-e 2")
    before = trace.read_bytes()

    def run(env):
        trace.write_bytes(before)
        return halp(*flags, "-e 2", env=env)

    for _ in each_fault(run, "pread", errno.EIO, trace.name):
        assert len(read_trace(trace)["snapshots"]["index"]) == 2


@pytest.mark.parametrize("error", [errno.ENOLCK, errno.ENOSYS, 524])
def test_a_file_system_without_locks_serves(halp, folder, trace, error):
    env = faults("flock fcntl", error)
    flags = RUN, "--trace-snapshots --checkpoint-dir", folder, "--trace", trace
    rows = halp.train(*flags, "-e 1", env=env) + halp.train(*flags, "-e 3 --resume", env=env)
    assert untimed(rows) == untimed(halp.train(*flags, "-e 3 --force", env=env))
    result = halp.ok("inspect --json", trace, env=env)
    assert (json.loads(result.stdout)["epochs"], "fault in" in result.stderr) == (3, True)


@pytest.mark.parametrize(("call", "only"), [("fsync", 0), ("close", 0), ("pread", 2)])
def test_a_fault_in_closing_a_trace_fails_the_run(halp, trace, call, only):
    trace.touch()  # A file that is renamed over another has its new name in /proc/self/fd.
    env = faults(call, errno.EIO, trace.name, only)
    result = halp("train", RUN, "-e 1 --force --trace", trace, env=env)
    assert result.status == 1
    assert re.search(r"error: trace '.*run.h5'.*Input/output error", result.stderr)


def test_a_trace_that_was_removed_meanwhile_fails_the_run(halp, trace):
    trace.touch()
    env = faults("fsync", STOP, trace.name, 1)
    process = halp.start(
        "train", RUN, "-e 1 --force --trace", trace, env=env, stderr=subprocess.PIPE
    )
    os.waitpid(process.pid, os.WUNTRACED)
    trace.unlink()
    process.send_signal(signal.SIGCONT)
    assert b"removed or replaced" in process.communicate(timeout=HANG_SECONDS)[1]
    assert process.returncode == 1
