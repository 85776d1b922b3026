"""What halp read from a data file, beside what it should have read."""

import json
import re
import resource
import subprocess
import zlib

import h5py
import numpy as np

from support.program import HANG_SECONDS, Result


def checksum(*parts):
    """That of pairs (X, y): the CRC-32 of each example's input and then target, as doubles."""
    rows = [np.column_stack([np.reshape(x, (len(y), -1)), y]).astype("<f8") for x, y in parts]
    return f"crc32:{zlib.crc32(b''.join(np.ascontiguousarray(r).tobytes() for r in rows)):08x}"


def classes_of(labels):
    return np.unique(labels, return_inverse=True)[1].ravel()


def config_of(trace):
    with h5py.File(trace, "r") as file:
        return json.loads(file.attrs["config"])


def read(halp, path, *flags):
    """The configuration of a run on the file, with the header as `stderr`. It may diverge."""
    trace = path.with_name("read.h5")
    result = halp("train -e 1 --force --trace", trace, "--dataset", path, *flags)
    assert result.status in (0, 3), result.stderr
    return config_of(trace) | {"stderr": result.stderr}


def assert_refused(result, cause):
    assert (result.status, result.stdout) == (2, ""), result.stderr
    assert re.fullmatch(r"halp: error: .*\n", result.stderr)
    assert re.search(cause, result.stderr)


def train_in_little_memory(halp, *flags):
    """Runs with 256 MiB for data."""

    def cap():
        resource.setrlimit(resource.RLIMIT_DATA, (256 << 20, 256 << 20))

    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    process = halp.start("train -e 1", *flags, preexec_fn=cap, **pipes)
    printed, errors = process.communicate(timeout=HANG_SECONDS)
    return Result(process.returncode, printed, errors)
