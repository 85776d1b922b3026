"""Reads a trace's statistics and snapshots by h5py alone, and runs what else its tests share."""

import json
import resource
import signal
import subprocess
from pathlib import Path

import h5py

from support.program import HANG_SECONDS

RELEASED = Path(__file__).parents[1] / "analysis/fixtures"  # Files that halp 0.1.0 wrote.


def rows_of(path, table, **wanted):
    """The rows of a matrix as dicts, with names for their positions. Keywords pick among them."""
    with h5py.File(path, "r") as file:
        names = file["statistics/names"].asstr()[...]
        matrix = file[f"statistics/{table}"]
        columns = matrix.attrs["columns"].split()
        rows = [dict(zip(columns, row, strict=True)) for row in matrix[...]]
    for row in rows:
        row.update({key: names[int(row[key])] for key in ("tensor", "format") if key in row})
    return [row for row in rows if wanted.items() <= row.items()]


def snapshots_of(path):
    """By step: the loss, and the centre, delta and gradient as dicts of arrays."""
    with h5py.File(path, "r") as file:
        group = {key: value[...] for key, value in file["snapshots"].items()}

    def split(flat):
        return {
            name.decode(): flat[offset : offset + size].reshape(dimensions[:rank])
            for name, (_, offset, size, rank, *dimensions) in zip(
                group["names"], group["layout"].astype(int), strict=True
            )
            if offset < len(flat)
        }

    return {
        int(step): {"loss": loss}
        | {part: split(group[part][row]) for part in ("center", "delta", "gradient")}
        for row, (step, loss) in enumerate(group["index"])
    }


def inspect(halp, path):
    """What `halp inspect --json` says."""
    return json.loads(halp.ok("inspect --json", path).stdout)


def run_out_of_room(halp, kilobytes, *args):
    """Runs until no file may grow any more, as on a full disk. Returns what was printed."""

    def limit_file_size():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (kilobytes << 10, kilobytes << 10))

    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    process = halp.start(*args, preexec_fn=limit_file_size, **pipes)
    printed, errors = process.communicate(timeout=HANG_SECONDS)
    assert process.returncode == 1
    assert b"File too large" in errors
    return printed
