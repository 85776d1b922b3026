"""Traces as pandas frames."""

from __future__ import annotations

import importlib.util
import json
import math
import os
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from . import _blaming, _core
from ._arrays import Array, default_float_environment
from ._core import InputError
from ._diagnosis import Blame, Diagnosis, make_diagnosis
from ._labels import label_words
from ._model import TrainedModel

if TYPE_CHECKING:
    from pandas import DataFrame


@dataclass(frozen=True, eq=False)
class Snapshot:
    """A model at a recentering. Each dictionary is by the tensors' names."""

    step: int
    loss: float
    center: dict[str, Array]
    delta: dict[str, Array]
    gradient: dict[str, Array]  #: With the regulariser. Buffers have none.


@dataclass(frozen=True, eq=False, repr=False)
class Trace:
    """What a run recorded. The frames have the columns of the file's tables of the same names."""

    path: Path | None  #: None for a run whose trace was not kept.
    schema_version: int
    config: dict[str, Any]  #: The options as used.
    outcome: str  #: "finished", "diverged", "stopped" or "unfinished".
    divergence: str  #: If it diverged: when, and in which tensor first.
    live: bool  #: Whether the run was still writing it.
    diagnosis: Diagnosis
    epochs: DataFrame
    steps: DataFrame
    recenterings: DataFrame
    tensors: DataFrame
    stores: DataFrame
    histograms: DataFrame
    error_budget: DataFrame
    snapshots: DataFrame

    @property
    def label(self) -> str:
        """The solver and its precision, with any overrides: "halp, e4m3, stoc, fc1=fp16"."""
        return ", ".join(label_words(self.config))

    @property
    def steps_per_epoch(self) -> int:
        """The training batches."""
        try:
            return max(1, math.ceil(self.config["train_size"] / self.config["batch_size"]))
        except (KeyError, TypeError, ArithmeticError):
            raise InputError("the trace's config lacks a valid train_size or batch_size") from None

    def snapshot(self, row: int = -1) -> Snapshot:
        """Reads the snapshot in this row of `snapshots` from the file."""
        count = len(self.snapshots)
        if self.path is None or count == 0:
            raise InputError("there are no snapshots: train with trace=FILE, trace_snapshots=True")
        if not -count <= row < count:
            raise InputError(f"there is no snapshot {row}: the trace has {count}")
        return Snapshot(*_core.read_snapshot(os.fsencode(self.path), row % count))

    def blame(
        self,
        budget: float = _core.default_blame_budget,
        *,
        data_dir: str | os.PathLike[str] | None = None,
        device: str | None = None,
        threads: int | None = None,
        on_trial: Callable[[str], object] | None = None,
    ) -> Blame:
        """Repeats the run with one thing changed at a time, and ranks the causes, as `halp blame`.

        A `Run` is repeated on the arrays and the module that it was given. Any other trace's run is
        rebuilt from its file. Nothing is written.

        Args:
            budget: The most to spend, in multiples of the run's cost.
            data_dir: The folder of the named data sets, or of the files of a run that is rebuilt.
            device: "cpu" or "cuda". By default the run's.
            threads: CPU threads. They change no result.
            on_trial: Called after each trial with a line about it. `print` shows the progress.

        Raises:
            InputError: If the run cannot be repeated, or chose its own steps.
        """
        if self.path is not None and load_trace(self.path).config != self.config:
            raise InputError(f"the trace '{self.path}' has been replaced by another run's")
        request = self._request if isinstance(self, Run) else None
        options: dict[str, object] = {"data_dir": data_dir, "device": device, "threads": threads}
        return _blaming.blame(self.path, request, budget, options, on_trial)

    def __repr__(self) -> str:
        state = "running" if self.live else self.outcome
        return f"<halp.{type(self).__name__} of {self.label}: {state}, {len(self.epochs)} epochs>"


@dataclass(frozen=True, eq=False, repr=False)
class Run(Trace):
    """A run's trace, and the model at its end."""

    #: The weights in halp's own layouts, in float64. Under a bit-centred solver, centre plus delta.
    parameters: dict[str, Array] = field(default_factory=dict)
    #: The same for the tensors that are not trained.
    buffers: dict[str, Array] = field(default_factory=dict)
    _model: TrainedModel = field(default_factory=lambda: TrainedModel([]))
    _request: _blaming.Request | None = None

    def state_dict(self, *, numpy: bool = False) -> dict[str, Any]:
        """Copies of the parameters and buffers, in PyTorch's names and layouts and in float64.

        They are tensors for `module.load_state_dict` if PyTorch is installed, else NumPy arrays.

        Args:
            numpy: Give NumPy arrays in any case.
        """
        state = self._model.state_dict(self.parameters | self.buffers)
        if numpy or importlib.util.find_spec("torch") is None:
            return state
        from_numpy = importlib.import_module("torch").from_numpy
        return {key: from_numpy(values) for key, values in state.items()}

    def predict(self, X: object) -> Array:
        """The model's outputs, in float64: for a classifier, the scores before the softmax.

        They are computed as those for the test set were: in the same precision and batches,
        without dropout, and with batch norm's running statistics.

        Args:
            X: Examples, laid out as for training. Columns are dropped and standardised as they were
                there. The transformer takes character ids [passages, characters], and the LSTM word
                ids [steps, sequences]; both give a row of outputs for each id.

        Raises:
            InputError: For another shape, a number that is not finite, or an id that is none.
        """
        return self._model.predict(self.parameters | self.buffers, X)


@default_float_environment
def load_trace(path: str | os.PathLike[str]) -> Trace:
    """Reads a trace: finished, still being written, or left by a kill.

    Raises:
        InputError: Saying whether the file is missing, is not a trace, is cut short, is damaged or
            has a newer schema.
    """
    if "\0" in os.fsdecode(path):
        raise InputError("the trace's path holds a null character")
    return make_trace(path, *_core.read_trace(os.fsencode(path)))


@default_float_environment
def make_trace(
    path: str | os.PathLike[str] | None,
    fields: dict[str, Any],
    tables: dict[str, dict[str, Array]],
    names: list[str],
) -> Trace:
    return Trace(
        path=None if path is None else Path(os.fsdecode(path)).absolute(),
        schema_version=fields["schema_version"],
        config=_config(fields["config"], path),
        outcome=fields["outcome"],
        divergence=fields["divergence"],
        live=fields["live"],
        diagnosis=make_diagnosis(fields["diagnosis_json"], fields["diagnosis_text"]),
        **{name: _frame(columns, names) for name, columns in tables.items()},
    )


def _config(text: str, path: object) -> dict[str, Any]:
    try:
        config = json.loads(text)
    except ValueError:
        config = None
    if not isinstance(config, dict):
        raise InputError(f"the trace '{path}' is damaged: its config is not a JSON object")
    return config


def _frame(columns: dict[str, Array], names: list[str]) -> DataFrame:
    import pandas as pd  # Here, since it takes longer to import than all of halp.

    for key in columns.keys() & {"step", "epoch"}:
        columns[key] = columns[key].astype(np.int64)
    for key in columns.keys() & {"tensor", "format"}:
        columns[key] = np.array(names, dtype=object)[columns[key].astype(np.intp)]
    return pd.DataFrame(columns)
