"""Training, with the options of `halp train`."""

import os
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from . import _core
from ._arrays import Array, dense, is_sparse, sparse_rows, to_carrier
from ._blaming import Request
from ._core import InputError
from ._keywords import with_keywords
from ._model import TrainedModel
from ._module import convert
from ._settings import as_text, encode
from ._trace import Run, load_trace, make_trace

Examples = tuple[Any, Any]


@with_keywords(_core.keywords())
def train(
    *,
    dataset: str | os.PathLike[str] | Examples | None = None,
    test_data: str | os.PathLike[str] | Examples | None = None,
    trace: str | os.PathLike[str] | None = None,
    on_epoch: Callable[[dict[str, float]], object] | None = None,
    **options: object,
) -> Run:
    """Trains a model, as `halp train` does and to the same bits.

    Other threads go on meanwhile. Ctrl-C, or an exception from `on_epoch`, ends the run at its
    next batch with its trace whole, and is then raised. A run that diverges is returned, with a
    RuntimeWarning.

    Args:
        dataset: A name, the path of a CSV, TSV, LIBSVM, npz or text file, or a pair (X, y). X is
            [examples, features], or for images [examples, height, width, channels]. y holds
            classes counted from 0, or for `linreg` numbers. For a `model` of your own, which is an
            ONNX file or a `torch.nn.Module`, X and y are laid out as it and its `loss` take them.
            For `logreg`, `linreg` and `mlp`, X may be a SciPy sparse matrix.
        test_data: With a file or a pair, another that is evaluated after each epoch.
        trace: Where to keep the HDF5 trace.
        on_epoch: Called after each epoch with its row of `Trace.epochs`.
        **options: The other keywords, which are the flags of `halp train`. None leaves an option at
            its default, and so does False, but for `shuffle` and `header`.

    Raises:
        InputError: For a bad option, file or array.
    """
    training = test = inputs = None
    module = options.pop("model") if callable(options.get("model")) else None
    own = module is not None or as_text(options.get("model") or "", "model").lower().endswith(
        ".onnx"
    )
    if isinstance(dataset, tuple | list):
        training = _examples(dataset, "dataset", own)
        test = None if test_data is None else _examples(test_data, "test_data", own)
        inputs, dataset, test_data = dataset[0], None, None
    elif module is not None:
        raise InputError(
            "a module needs dataset=(X, y). For a named data set or a file, save the module with "
            "halp.export_onnx, and give that file as the model"
        )
    elif dataset is not None and not isinstance(dataset, str | os.PathLike):
        kind = type(dataset).__name__
        raise InputError(f"dataset must be a path, a name or a pair (X, y), not {kind}")
    elif test_data is not None and not isinstance(test_data, str | os.PathLike):
        raise InputError("test_data needs dataset=(X, y), unless both are paths")
    if on_epoch is not None and not callable(on_epoch):
        raise InputError(f"on_epoch must be a function, not {type(on_epoch).__name__}")
    if trace is not None and not isinstance(trace, str | bytes | os.PathLike):
        raise InputError(f"trace must be a path or None, not {trace!r}")
    if trace is None and options.get("trace_snapshots"):
        raise InputError("trace_snapshots needs trace=FILE, in which to keep them")

    def warn(message: str) -> None:
        warnings.warn(message, UserWarning, stacklevel=3)

    options |= {"dataset": dataset, "test_data": test_data, "trace": trace}
    settings = encode(options)
    exported = state = None
    if module is not None:
        exported, state = convert(module, inputs, _core.batch_size(settings))
    steps, parameters, buffers, layouts, predictor, kept, parts = _core.train(
        settings, exported, training, test, warn, on_epoch
    )
    recorded = make_trace(None, *parts) if parts else load_trace(trace or "")
    model = TrainedModel(layouts, state.after(steps) if state else None, predictor)
    request = Request(settings, exported, training, test, kept)
    run = Run(
        **vars(recorded), parameters=parameters, buffers=buffers, _model=model, _request=request
    )
    if run.outcome == "diverged":
        warnings.warn(f"the run {run.divergence}", RuntimeWarning, stacklevel=2)
    return run


def _examples(
    pair: object, name: str, as_given: bool
) -> tuple[Array, Array, tuple[Array, Array, int] | None]:
    if not isinstance(pair, tuple | list) or len(pair) != 2:
        raise InputError(f"{name} must be a pair (X, y)")
    targets = to_carrier(pair[1], f"y of {name}")
    if is_sparse(pair[0]) and not as_given:
        nonzeros, starts, columns = sparse_rows(pair[0], f"X of {name}")
        examples, features = pair[0].shape
        return nonzeros, _one_each(targets, examples, name), (starts, columns, features)
    inputs = to_carrier(pair[0], f"X of {name}")
    if as_given:
        if inputs.ndim == 0 or inputs.shape[:1] != targets.shape[:1] or 0 in targets.shape[1:]:
            raise InputError(
                f"X and y of {name} have the shapes {inputs.shape} and {targets.shape}, but the "
                "first axis of both must count the examples"
            )
        return dense(inputs), dense(targets, np.float64), None
    if not 2 <= inputs.ndim <= 4:
        raise InputError(
            f"X of {name} has the shape {inputs.shape}, but must be [examples, features] or "
            "[examples, height, width, channels]"
        )
    if inputs.ndim == 3:
        inputs = inputs[..., np.newaxis]
    return dense(inputs), _one_each(targets, len(inputs), name), None


def _one_each(targets: Array, examples: int, name: str) -> Array:
    if targets.shape not in ((examples,), (examples, 1)):
        raise InputError(
            f"y of {name} has the shape {targets.shape}, but must have one target for each of the "
            f"{examples} examples in X"
        )
    return dense(targets.ravel(), np.float64)
