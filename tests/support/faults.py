"""Makes the program's calls on files fail, as a bad disk or a cluster's file system does."""

import functools
import itertools
import signal
import subprocess
import tempfile
from pathlib import Path

# In place of an error number, these send a signal just before the call.
KILL, STOP = -signal.SIGKILL, -signal.SIGSTOP


@functools.cache
def _build():
    folder = tempfile.TemporaryDirectory()
    source = Path(__file__).with_suffix(".c")
    command = ["cc", "-shared", "-fPIC", source, "-o", "faults.so", "-ldl"]
    subprocess.run(command, cwd=folder.name, check=True)
    return folder


def faults(calls="", error=KILL, path="", only=0):
    """The environment in which these calls fail on files with `path` in their paths: all of those
    calls, or only the one with this number, from 1."""
    return {
        "LD_PRELOAD": Path(_build().name, "faults.so"),
        "ASAN_OPTIONS": "verify_asan_link_order=0",
        "FAULT_CALLS": calls,
        "FAULT_ERRNO": int(error),
        "FAULT_PATH": path,
        "FAULT_ONLY": only,
    }


def each_fault(run, calls, error, path):
    """Yields run(env=...) with the first such call failing, then the second, up to the last."""
    for number in itertools.count(1):
        result = run(env=faults(calls, error, path, number))
        if "fault in" not in result.stderr:
            assert (number > 1, result.status) == (True, 0), result.stderr
            return
        yield result
