"""Reads and compares what runs leave behind."""

import io
import re

import h5py
import pandas as pd

SOLVERS = ["sgd", "svrg", "lp-sgd", "lp-svrg", "bc-sgd", "bc-svrg"]


def untimed(rows):
    """The rows of --json without the one number that may differ between equal runs."""
    assert rows
    return [{key: value for key, value in row.items() if key != "train_seconds"} for row in rows]


def read_trace(path):
    """The root's attributes, and each group as a dict of columns, by h5py alone."""
    with h5py.File(path, "r") as file:
        groups = {name: {key: group[key][...] for key in group} for name, group in file.items()}
        return dict(file.attrs) | groups


def read_predictions(result):
    """What `halp predict` printed, as a frame whose outputs are read to the bit."""
    heading = result.stdout.partition("\n")[0].split(",")
    exact = {name: float for name in heading if name.startswith("output")}
    return pd.read_csv(io.StringIO(result.stdout), converters=exact)


def logged_losses(log):
    """The steps' losses and the epochs' test losses in the output of --log-steps."""
    steps = re.findall(r"train loss epoch: \d+ iter: \d+ loss: (\S+)", log)
    tests = re.findall(r"Test metric acc: \S+ loss: (\S+)", log)
    return [float(x) for x in steps], [float(x) for x in tests]
