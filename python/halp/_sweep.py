"""Sweeps as pandas frames."""

from __future__ import annotations

import json
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from . import _core
from ._arrays import default_float_environment
from ._core import InputError
from ._trace import Trace, load_trace

if TYPE_CHECKING:
    from pandas import DataFrame, Series

STATUSES = ("finished", "diverged", "failed", "missing")
RESULTS = tuple(name for name, _, _ in _core.metrics if name != "train_seconds")
FORMAT_COLUMNS = ("format", "exponent_bits", "mantissa_bits", "bits")


@dataclass(frozen=True, eq=False, repr=False)
class Sweep:
    """The runs of a sweep, and what had become of them when it was read."""

    path: Path
    name: str
    axes: tuple[str, ...]  #: The columns of `runs` that the sweep varies.
    runs: DataFrame  #: A row for each run, with the columns of summary.csv.
    epochs: DataFrame  #: A row for each epoch of each run. `run` is its index in `runs`.
    #: For a folder of `halp minbits`, what its `--json` prints but for the runs. Else None.
    search: dict[str, Any] | None = None

    @property
    def counts(self) -> dict[str, int]:
        """How many runs have "finished", "diverged" or "failed", or are "missing"."""
        return {status: int((self.runs["status"] == status).sum()) for status in STATUSES}

    def select(self, **where: object) -> Sweep:
        """The runs that have these values, as in `select(solver="halp", bits=[6, 8])`."""
        runs = self.runs
        for column, wanted in where.items():
            cells = self._column(column, runs)
            alone = isinstance(wanted, str)
            values = wanted if isinstance(wanted, Iterable) and not alone else [wanted]
            runs = runs[cells.map(value_text).isin({value_text(value) for value in values})]
            if runs.empty:
                raise InputError(f"no run has {column} = {wanted!r}: choose from {listed(cells)}")
        return self._part(runs)

    def split(self, *columns: str) -> list[Sweep]:
        """A sweep for each combination of these columns' values, in the order of the runs."""
        return [self._part(runs) for _, runs in self.runs.groupby(self._groups(columns))]

    @default_float_environment
    def summary(self) -> DataFrame:
        """A row for each setting: how many of its seeds ended in each way, and each result's mean
        and sample standard deviation (`NAME_std`) over those that finished."""
        keys = list(dict.fromkeys(["solver", *FORMAT_COLUMNS, *self.axes]))
        keys = [key for key in keys if key != "seed"]
        groups = self._groups(keys)
        table = self.runs[keys][~groups.duplicated()].reset_index(drop=True)
        for status in STATUSES:
            table[status] = (self.runs["status"] == status).groupby(groups).sum()
        for column in (*RESULTS, "train_seconds"):
            values = self.runs[column].where(self.runs["status"] == "finished").groupby(groups)
            table[column], table[f"{column}_std"] = values.mean(), values.std()
        return table

    def trace(self, run: int | None = None, /, **where: object) -> Trace:
        """Reads the trace of one run, chosen by its index in `runs` or as by `select`."""
        runs = self.select(**where).runs
        if run is not None and run not in runs.index:
            raise InputError(f"there is no run {run} in the index of `runs`")
        if run is None and len(runs) > 1:
            varied = [axis for axis in self.axes if runs[axis].nunique(dropna=False) > 1]
            raise InputError(f"that leaves {len(runs)} runs: also choose {', '.join(varied)}")
        row = runs.loc[runs.index[0] if run is None else run]
        if not isinstance(row["trace"], str):
            cause = f": {row['message']}" if row["status"] == "failed" else ""
            raise InputError(f"run {row.name} has no trace. Its status is {row['status']}{cause}")
        return load_trace(self.path / row["trace"])

    def __repr__(self) -> str:
        counts = ", ".join(f"{count} {status}" for status, count in self.counts.items() if count)
        return f"<halp.Sweep {self.name!r} over {', '.join(self.axes) or 'nothing'}: {counts}>"

    def _column(self, name: str, runs: DataFrame) -> Series[Any]:
        if name not in runs:
            known = dict.fromkeys([*self.axes, "solver", *FORMAT_COLUMNS, "seed", "status"])
            raise InputError(f"the sweep has no axis {name!r}: use {', '.join(known)}")
        return runs[name]

    def _groups(self, columns: Sequence[str]) -> Series[int]:
        """Numbers the distinct rows of these columns. pandas would drop or refuse some values."""
        import pandas as pd

        cells = [self._column(name, self.runs).map(value_text) for name in columns]
        numbers: dict[tuple[str, ...], int] = {}
        rows = zip(*cells, strict=True) if cells else [()] * len(self.runs)
        return pd.Series([numbers.setdefault(row, len(numbers)) for row in rows], self.runs.index)

    def _part(self, runs: DataFrame) -> Sweep:
        return replace(self, runs=runs, epochs=self.epochs[self.epochs["run"].isin(runs.index)])


def value_text(value: object) -> str:
    """A value on an axis as a sweep file spells it, the same for 8 and 8.0."""
    if value is None or value != value:
        return "none"
    if isinstance(value, bool):
        return str(value).lower()
    return str(value).removesuffix(".0") if isinstance(value, float) else str(value)


def listed(values: Iterable[object]) -> str:
    """The first few distinct values, for a message."""
    texts = list(dict.fromkeys(repr(x) if isinstance(x, str) else value_text(x) for x in values))
    return ", ".join(texts[:12]) + (", ..." if len(texts) > 12 else "")


@default_float_environment
def load_sweep(path: str | os.PathLike[str]) -> Sweep:
    """Reads the `--out` folder of `halp sweep`, `minbits` or `reproduce`, finished or not.

    Raises:
        InputError: If the folder is missing, holds no sweep, is damaged or is from a newer halp.
    """
    import pandas as pd  # Here, since it takes longer to import than all of halp.

    name = os.fsdecode(path)
    if "\0" in name:
        raise InputError("the sweep's path holds a null character")
    if Path(name).is_file():
        raise InputError(f"'{name}' is a file, but a sweep is read from its --out folder")
    found = json.loads(_core.read_sweep(os.fsencode(path)))
    if not found["runs"]:
        raise InputError(f"the sweep in '{name}' has no runs yet")

    rows = [{"run": i, **row} for i, run in enumerate(found["runs"]) for row in run.pop("epochs")]
    numbers = dict.fromkeys([*RESULTS, "train_seconds"], "float64")
    types = {"run": "int64", "epoch": "int64"} | numbers
    runs = pd.DataFrame(found["runs"]).astype(numbers)
    epochs = pd.DataFrame(rows, columns=list(types)).astype(types)
    axes = tuple(found["axes"])
    return Sweep(Path(name).absolute(), found["name"], axes, runs, epochs, found["search"])
