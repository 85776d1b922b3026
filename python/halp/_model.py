"""A run's model: its weights as PyTorch holds them, and its outputs for new examples."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from . import _core
from ._arrays import Array, dense, is_sparse, to_carrier
from ._core import InputError


@dataclass(frozen=True)
class TrainedModel:
    """What a run knows of its model, beside the weights."""

    #: For each tensor, its name and the fields of the C++ `Layout`: dims, view, axes and keys.
    layouts: list[tuple[str, list[int], list[int], list[int], list[str]]]
    #: For each key of the PyTorch module that it came from: a weight's name, or fixed values.
    sources: dict[str, str | Array] | None = None
    predictor: _core.Predictor | None = None

    def state_dict(self, weights: dict[str, Array]) -> dict[str, Array]:
        state: dict[str, Array] = {}
        for name, dims, view, axes, keys in self.layouts:
            values = weights[name].reshape(view).transpose(axes) if axes else weights[name]
            state |= {key: values.reshape(dims).copy() for key in keys}
        if self.sources is None:
            return state
        return {
            key: (state[x] if isinstance(x, str) else x).copy() for key, x in self.sources.items()
        }

    def predict(self, weights: dict[str, Array], examples: Any) -> Array:
        if self.predictor is None:
            raise InputError("a run that was pickled cannot predict, but it has its state_dict()")
        if is_sparse(examples):  # Only so many rows are dense at a time.
            rows, step = examples.tocsr(), max(2**22 // max(examples.shape[1], 1), 1)
            parts = (rows[i : i + step].toarray() for i in range(0, max(rows.shape[0], 1), step))
            return np.concatenate([self.predict(weights, part) for part in parts])
        held = {name: dense(values, np.float64) for name, values in weights.items()}
        outputs, dims = self.predictor.predict(held, dense(to_carrier(examples, "X")))
        return outputs.reshape(dims)

    def __reduce__(self) -> tuple[Any, ...]:
        """The predictor refers to compiled code, so pickling leaves it behind."""
        return TrainedModel, (self.layouts, self.sources)

    def __deepcopy__(self, memo: object) -> TrainedModel:
        return self
