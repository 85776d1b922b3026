"""Writes sweep files, and reads what a sweep leaves with the standard library alone."""

import csv
import shlex

TINY = """
[train]
dataset = "synthetic"
samples = 40
features = 4
batch-size = 10
"""


def write_sweep(folder, text, name="sweep.toml"):
    (folder / name).write_text(text, encoding="utf-8")
    return folder / name


def read_summary(out):
    with (out / "summary.csv").open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def untimed_summary(out):
    """The rows without the one column that may differ between equal sweeps."""
    rows = read_summary(out)
    assert rows
    return [{key: value for key, value in row.items() if key != "train_seconds"} for row in rows]


def listed_runs(stdout):
    """The id, status and flags of each run that --dry-run lists, less the last: --data-dir."""
    lines = [shlex.split(line) for line in stdout.splitlines()]
    assert all(words[2:4] == ["halp", "train"] for words in lines)
    return [(words[0], words[1], words[4:-1]) for words in lines]
