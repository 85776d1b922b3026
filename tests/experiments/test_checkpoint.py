"""--checkpoint-dir and --resume, learning-rate schedules, and the limit on the centre cache."""

import json
import re
import resource
import signal
import subprocess
from contextlib import contextmanager

import h5py
import numpy as np
import pytest

from support import idx
from support.program import HANG_SECONDS
from support.runs import SOLVERS, read_trace, untimed

# Five batches, the last one short, and periods that straddle the epochs.
RUN = (
    "--dataset synthetic --samples 45 --features 6 -bs 10 -T 7 -a 0.1 -m 0.5 --reg 0.01 "
    "--solver halp --format e4m3 --rounding stoc --shuffle --lr-milestones 2,4 --lr-gamma 0.5"
)


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "saved"


@pytest.fixture
def trace(tmp_path):
    return tmp_path / "run.h5"


@pytest.fixture
def flags(folder, trace):
    return RUN, "--checkpoint-dir", folder, "--trace", trace


@pytest.fixture
def saved(halp, flags, folder):
    """The checkpoint of a run of two epochs."""
    halp.train(*flags, "-e 2")
    return folder / "checkpoint.h5"


def read_state(folder):
    with h5py.File(folder / "checkpoint.h5") as file:
        return {
            f"{group}/{name}": (tensor[...], tensor.attrs["scale"])
            for group, tensors in file["state"].items()
            for name, tensor in tensors.items()
        }


def assert_as_if_unbroken(halp, folder, trace, *options):
    whole_folder, whole_trace = folder.with_name("whole"), trace.with_name("whole.h5")
    halp.train(RUN, *options, "--checkpoint-dir", whole_folder, "--trace", whole_trace)
    np.testing.assert_equal(read_state(folder), read_state(whole_folder))
    traces = read_trace(trace), read_trace(whole_trace)
    for content in traces:
        content["epochs"]["train_seconds"][:] = 0
    np.testing.assert_equal(*traces)


def assert_refused(halp, cause, *args, untouched=()):
    before = [path.read_bytes() for path in untouched]
    result = halp("train", *args)
    assert (result.status, result.stdout) == (2, "")
    assert cause in result.stderr
    assert [path.read_bytes() for path in untouched] == before


@contextmanager
def endless_run(halp, *args):
    """A run that has saved an epoch, and goes on saving."""
    with halp.start(
        "train --json",
        *args,
        "-e 4000000000",
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        # A suite that was started in the background would pass on an ignored SIGINT.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        try:
            assert process.stdout.readline()
            yield process
        finally:
            process.kill()


@pytest.mark.parametrize("solver", SOLVERS)
def test_raising_the_epochs_continues_the_run(halp, flags, folder, trace, solver):
    rows = []
    for epochs in (1, 2, 2, 5):
        rows += halp.train(*flags, f"--solver {solver} -e {epochs} --resume")
    assert untimed(rows) == untimed(halp.train(RUN, f"--solver {solver} -e 5"))
    assert_as_if_unbroken(halp, folder, trace, f"--solver {solver} -e 5")


@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGKILL"])
def test_resuming_after_signals(halp, flags, folder, trace, name):
    # Saving is most of this run's work, so some signals come in the middle of it.
    for _ in range(6):
        with endless_run(halp, *flags, "--resume") as process:
            process.send_signal(getattr(signal, name))
            process.communicate(timeout=HANG_SECONDS)
            assert process.returncode == (-signal.SIGKILL if name == "SIGKILL" else 1)
    with h5py.File(folder / "checkpoint.h5") as file:
        epochs = file.attrs["epochs"] + 2
    assert len(halp.train(*flags, f"--resume -e {epochs}")) == 2
    assert_as_if_unbroken(halp, folder, trace, f"-e {epochs}")
    assert {path.name for path in folder.iterdir()} == {
        "checkpoint.h5",
        "checkpoint-1.rows",
        "lock",
        "trace-path",
    }


@pytest.mark.usefixtures("saved")
@pytest.mark.parametrize("length", [None, 0, 1000])
def test_a_lost_or_damaged_trace_is_rebuilt(halp, flags, folder, trace, length):
    content = trace.read_bytes()
    trace.unlink()
    if length is not None:
        trace.write_bytes(content[:length])
    halp.train(*flags, "--resume -e 3")
    assert_as_if_unbroken(halp, folder, trace, "-e 3")


@pytest.mark.usefixtures("saved")
def test_what_changes_no_result_may_change(halp, flags):
    free = "--threads 2 --on-site-compute --full-grad-norm --check-representable --solver bc-svrg"
    rows = halp.train(*flags, free, "--resume -e 3")
    assert untimed(rows) == untimed(halp.train(RUN, "--full-grad-norm -e 3"))[2:]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ("-a 0.2", "alpha is 0.1 there and 0.2 here"),
        ("--solver bc-sgd", "solver is"),
        ("--momentum-format fp16", "momentum_format is"),
        ("-T 8", "T is 7 there"),
        ("-s 1", "seed is"),
        ("--lr-milestones 3", "lr_milestones is"),
        ("--train-limit 40", "train_size is"),
        ("-e 1", "after epoch 2"),
    ],
)
def test_other_options_are_refused(halp, flags, saved, trace, change, cause):
    assert_refused(halp, cause, *flags, "--resume --force -e 3", change, untouched=[saved, trace])


def test_other_data_is_refused_but_not_moved_data(halp, folder, tmp_path):
    changed = idx.make_arrays()
    changed[idx.TEST_IMAGES][-1, -1, -1] ^= 1
    flags = "--resume --checkpoint-dir", folder, "--data-dir"
    halp.train("-e 1", *flags, idx.write(tmp_path / "first"))
    assert_refused(halp, "data_checksum", *flags, idx.write(tmp_path / "changed", changed))
    assert len(halp.train("-e 2", *flags, idx.write(tmp_path / "moved"))) == 1


@pytest.mark.parametrize("share", [0, 0.01, 0.5, 0.999])
def test_a_cut_checkpoint_is_refused(halp, flags, saved, trace, share):
    content = saved.read_bytes()
    saved.write_bytes(content[: int(share * len(content))])
    assert_refused(halp, "damaged", *flags, "--resume", untouched=[saved, trace])


def test_no_flipped_bit_changes_a_result(halp, saved, folder):
    flags = "train --json --resume -e 3", RUN, "--checkpoint-dir", folder
    content = saved.read_bytes()
    expected = untimed(halp.ok(*flags).rows)
    refusals = 0
    for bit in np.random.default_rng(1).integers(8 * len(content), size=60):
        damaged = bytearray(content)
        damaged[bit // 8] ^= 1 << bit % 8
        saved.write_bytes(damaged)
        result = halp(*flags)
        if result.status == 0:  # The bit was in unused space.
            assert untimed(result.rows) == expected
        else:
            assert (result.status, "damaged" in result.stderr) == (2, True), result.stderr
            refusals += 1
    assert refusals > 0


@pytest.mark.parametrize("part", ["state/delta/linear.bias", "state/weights/linear.weight"])
def test_changed_contents_are_refused(halp, flags, saved, part):
    with h5py.File(saved, "r+") as file:
        file[part][0] += 1
    assert_refused(halp, "checksum", *flags, "--resume")


def test_a_newer_version_is_refused(halp, flags, saved):
    with h5py.File(saved, "r+") as file:
        file.attrs["checkpoint_version"] += 1
    assert_refused(halp, "newer", *flags, "--resume")


def test_a_trace_is_no_checkpoint(halp, flags, saved, trace):
    saved.write_bytes(trace.read_bytes())
    assert_refused(halp, "no checkpoint", *flags, "--resume")


def test_with_no_checkpoint_yet_resume_starts_and_says_so(halp, flags):
    result = halp.ok("train --json --resume -e 2", *flags)
    assert "starting from the beginning" in result.stderr
    assert [row["epoch"] for row in result.rows] == [1, 2]


def test_a_fresh_run_needs_force_to_replace_a_checkpoint(halp, saved, folder):
    flags = RUN, "-a 0.2 -e 1 --checkpoint-dir", folder
    assert_refused(halp, "--resume", *flags, untouched=[saved])
    halp.train(*flags, "--force")
    with h5py.File(saved) as file:
        assert (file.attrs["epochs"], json.loads(file.attrs["config"])["alpha"]) == (1, 0.2)


def test_resume_spares_files_that_are_not_its_trace(halp, flags, saved, trace, tmp_path):
    notes, longer = tmp_path / "notes.txt", tmp_path / "longer.h5"
    notes.write_text("not a trace")
    halp.train(RUN, "-e 9 --trace", longer)
    halp.train(RUN, "-e 1 -a 0.2 --force --trace", trace)
    for path in (notes, longer, trace):
        args = *flags, "--resume -e 3 --trace", path
        cause = "not a trace" if path == notes else "not this run's"
        assert_refused(halp, cause, *args, untouched=[path, saved])
    halp.train(*flags, "--resume -e 3 --force")
    assert read_trace(trace)["epochs"]["epoch"].tolist() == [1, 2, 3]


def test_resume_spares_what_has_taken_its_traces_place(halp, flags, saved, trace):
    halp.train(RUN, "-e 9 --force --trace", trace)
    assert_refused(halp, "not this run's", *flags, "--resume -e 20", untouched=[trace, saved])
    trace.write_text("notes")
    assert_refused(halp, "not a trace", *flags, "--resume -e 20", untouched=[trace, saved])


def test_resume_without_a_checkpoint_spares_a_finished_trace(halp, flags, trace):
    halp.train(RUN, "-e 2 --trace", trace)
    assert_refused(halp, "not this run's", *flags, "--resume -e 2", untouched=[trace])


def test_two_runs_cannot_share_a_folder(halp, folder):
    flags = RUN, "--checkpoint-dir", folder
    with endless_run(halp, *flags):
        for flag in ("--resume", "--force"):
            assert_refused(halp, "another run", *flags, flag)


def test_a_failed_save_leaves_the_last_checkpoint(halp, saved, folder):
    def limit_file_size():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))

    before = saved.read_bytes()
    flags = "train --resume -e 3", RUN, "--checkpoint-dir", folder
    process = halp.start(*flags, stderr=subprocess.PIPE, preexec_fn=limit_file_size)
    errors = process.communicate(timeout=HANG_SECONDS)[1].decode()
    assert process.returncode == 1
    assert "cannot save" in errors
    assert saved.read_bytes() == before
    assert not list(folder.glob("*.part"))


def test_bad_places_are_refused(halp, folder, trace):
    trace.write_text("a file")
    assert_refused(halp, "cannot save checkpoints", RUN, "--checkpoint-dir", trace)
    flags = RUN, "--checkpoint-dir", folder
    assert_refused(halp, "alpha", *flags, "-a 0")
    assert_refused(halp, "unknown solver", *flags, "--solver adam")
    assert not folder.exists()
    assert_refused(halp, "needs that name", *flags, "--trace", folder / "checkpoint.h5")


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        ("--resume", "--checkpoint-dir"),
        ("--lr-milestones 3,2", "increasing"),
        ("--lr-milestones 1,", "--lr-milestones"),
        ("--lr-gamma 0", "--lr-gamma"),
        ("--cache-limit lots", "--cache-limit"),
        ("--cache-limit=-1G", "--cache-limit"),
        ("--hidden 4,0", "--hidden"),
    ],
)
def test_bad_flags_are_refused(halp, bad, cause):
    assert_refused(halp, cause, RUN, bad)


def test_the_log_follows_the_schedule(halp):
    log = halp.ok("train --log-steps", RUN, "--solver sgd -e 5").stdout
    assert re.findall(r"lr at epoch \d (\S+)", log) == ["0.1", "0.1", "0.05", "0.05", "0.025"]


def test_a_cache_over_its_limit_is_given_up(halp):
    roomy, tight = (halp.ok("train --json", RUN, "--cache-limit", size) for size in ("1.5M", "1k"))
    assert "computed on site" not in roomy.stderr
    assert "may take only 1 KiB, so centres are computed on site" in tight.stderr
    assert untimed(tight.rows) == untimed(roomy.rows)


def test_a_cache_that_would_exhaust_the_address_space_is_given_up(halp):
    def run(*args):
        def limit():
            resource.setrlimit(resource.RLIMIT_AS, (400 << 20, 400 << 20))

        pipes = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE}
        process = halp.start(*args, preexec_fn=limit, **pipes)
        return process.communicate(timeout=HANG_SECONDS)[1].decode(), process.returncode

    if run("--version")[1] != 0:
        pytest.skip("a sanitizer needs more address space than this")
    # bc-sgd keeps a gradient for each batch: 1000 of 130,000 floats are 520 MB.
    errors, status = run(
        "train --dataset synthetic --samples 1000 -bs 1 -c 2000 --solver bc-sgd -e 1"
    )
    assert status == 0, errors
    assert "computed on site" in errors
