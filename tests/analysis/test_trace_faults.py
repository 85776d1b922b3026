"""A trace stays readable when the run's surroundings fail."""

import os

import pytest

from support.program import HANG_SECONDS
from support.runs import read_trace
from support.traces import run_out_of_room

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
    trace = tmp_path / "run.h5"
    printed = run_out_of_room(halp, kilobytes, RUN, "-e 5000 --trace", trace)
    assert len(read_trace(trace)["epochs"]["epoch"]) == len(printed.splitlines()) > 0
