"""Time and memory to read a data file of the usual size and of ten times that, beside a peer.

Each reader is a process of its own. What it takes on a file of 100 rows, which is its start-up, is
subtracted. halp's figure includes its checks, its batches and one epoch of logistic regression.
"""

import argparse
import gzip
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

FEATURES = 50
PANDAS = "import pandas, sys; pandas.read_csv(sys.argv[1], float_precision='round_trip')"
PEERS = {
    "csv": ("pandas", PANDAS),
    "csv.gz": ("pandas", PANDAS),
    "libsvm": (
        "scikit-learn",
        "import sklearn.datasets as d, sys; d.load_svmlight_file(sys.argv[1])[0].toarray()",
    ),
    "npz": ("NumPy", "import numpy, sys; dict(numpy.load(sys.argv[1]))"),
}
# A child's peak memory starts at its parent's, so a small process starts each reader.
MEASURE = """import os, sys
quiet = [(os.POSIX_SPAWN_OPEN, stream, os.devnull, os.O_WRONLY, 0) for stream in (1, 2)]
child = os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ, file_actions=quiet)
_, status, usage = os.wait4(child, 0)
print(status, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)"""


def write(path: Path, kind: str, rows: int) -> None:
    """Numbers of six decimals, and three classes. The first thousand rows repeat."""
    block = min(rows, 1000)
    inputs = np.random.default_rng(0).normal(size=(block, FEATURES)).round(6)
    if kind == "npz":
        np.savez(path, X=np.tile(inputs, (rows // block, 1)), y=np.arange(rows) % 3)
        return
    header, lines = "", []
    for i, row in enumerate(inputs.tolist()):
        if kind == "libsvm":
            lines.append(" ".join([str(i % 3), *(f"{j}:{x}" for j, x in enumerate(row, 1))]))
        else:
            header = ",".join([*(f"x{j}" for j in range(FEATURES)), "label\n"])
            lines.append(",".join([*map(str, row), "abc"[i % 3]]))
    pack = gzip.compress if kind.endswith(".gz") else bytes
    body = pack("\n".join([*lines, ""]).encode())
    with path.open("wb") as file:
        file.writelines([pack(header.encode()), *[body] * (rows // block)])


def cost(command: list[str], rounds: int) -> tuple[float, float]:
    """The least CPU seconds and peak MiB of some runs, or NaN if the command fails."""
    results = []
    for _ in range(rounds):
        words = subprocess.check_output([sys.executable, "-S", "-c", MEASURE, *command]).split()
        if int(words[0]) != 0:
            return np.nan, np.nan
        results.append((float(words[1]), float(words[2])))
    return min(seconds for seconds, _ in results), min(memory for _, memory in results)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--halp", default="build/release/bin/halp")
    parser.add_argument("--rows", type=int, default=50000, help="a multiple of 1000")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    print("| File | Rows | halp, s | MiB | Peer | s | MiB |\n|---|---|---|---|---|---|---|")
    ours = [options.halp, "train", "-e1", "--threads=1", "--test-fraction=0", "--dataset"]
    with tempfile.TemporaryDirectory() as folder:
        for kind, (peer, code) in PEERS.items():
            path = Path(folder, f"data.{kind}")
            commands = [[*ours, str(path)], [sys.executable, "-c", code, str(path)]]
            write(path, kind, 100)
            start = np.array([cost(command, options.rounds) for command in commands])
            for rows in (options.rows, 10 * options.rows):
                write(path, kind, rows)
                costs = np.array([cost(command, options.rounds) for command in commands]) - start
                if np.isnan(costs[0]).any():
                    raise SystemExit(f"halp failed on {rows} rows of {kind}")
                cells = [f"{seconds:.2f} | {memory:.0f}" for seconds, memory in costs]
                other = "not installed | " if np.isnan(costs[1]).any() else cells[1]
                print(f"| {kind} | {rows:,} | {cells[0]} | {peer} | {other} |", flush=True)


if __name__ == "__main__":
    main()
