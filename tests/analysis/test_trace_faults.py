"""A trace stays readable when the run's surroundings fail."""

import os
import resource
import signal
import subprocess

import pytest

from support.program import HANG_SECONDS
from support.runs import read_trace

RUN = "train --dataset synthetic --samples 300 -bs 3 --json"


@pytest.mark.parametrize("stream", [0, 1, 2])
def test_a_closed_stream_is_not_printed_into_the_trace(halp, tmp_path, stream):
    trace = tmp_path / "run.h5"
    process = halp.start(RUN, "-e 2 --trace", trace, preexec_fn=lambda: os.close(stream))
    assert process.wait(timeout=HANG_SECONDS) == 0
    assert read_trace(trace)["epochs"]["epoch"].tolist() == [1, 2]
    assert b'train_loss": ' not in trace.read_bytes()


@pytest.mark.parametrize("kilobytes", [400, 555, 1000])
def test_running_out_of_room_keeps_the_epochs_that_were_printed(halp, tmp_path, kilobytes):
    def limit_file_size():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (kilobytes << 10, kilobytes << 10))

    trace = tmp_path / "run.h5"
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    process = halp.start(RUN, "-e 5000 --trace", trace, preexec_fn=limit_file_size, **pipes)
    printed, errors = process.communicate(timeout=HANG_SECONDS)
    assert process.returncode == 1
    assert b"File too large" in errors
    assert len(read_trace(trace)["epochs"]["epoch"]) == len(printed.splitlines()) > 0
