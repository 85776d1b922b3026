"""A PyTorch module as an ONNX model, which is checked to compute what the module does."""

from __future__ import annotations

import copy
import importlib.util
import io
import logging
import os
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, redirect_stderr
from dataclasses import dataclass
from typing import Any

import numpy as np

from . import _core
from ._arrays import Array, dense, is_tensor, to_carrier
from ._core import InputError


@dataclass(frozen=True)
class ModuleState:
    """How to make a module's whole `state_dict` from the weights that a run has."""

    #: For each key, the name of the weight, or else the values, which training does not change.
    sources: dict[str, str | Array]
    #: For each counter, such as a batch norm's `num_batches_tracked`, what a step adds to it.
    increments: dict[str, Array]

    def after(self, steps: int) -> dict[str, str | Array]:
        """`sources`, with the counters moved on."""
        moved = {
            key: np.asarray(self.sources[key] + steps * step)
            for key, step in self.increments.items()
            if key in self.sources
        }
        return self.sources | moved


def export_onnx(module: Any, X: object, path: str | os.PathLike[str]) -> None:
    """Saves a PyTorch module for `--model FILE.onnx`, and so for sweeps, Slurm and the audit.

    The file trains as `halp.train(model=module)` does. Unlike `torch.onnx.export`, this records
    which parameters are frozen, keeps constants in float64, and checks the file against the module.

    Args:
        module: A `torch.nn.Module` that takes one tensor. It is left as it is.
        X: A batch of at least two examples, laid out as the module takes them.
        path: The file to write or replace.

    Raises:
        InputError: If halp does not support an operator, or would not train as PyTorch does.
    """
    _core.write_file(os.fsencode(path), convert(module, X)[0])


def convert(module: Any, X: object, batch_size: int | None = None) -> tuple[bytes, ModuleState]:
    """The bytes of an ONNX file. The first batch of X is the one that is traced and compared."""
    if any(importlib.util.find_spec(name) is None for name in ("torch", "onnx", "onnxscript")):
        raise InputError("a PyTorch model needs three packages: pip install torch onnx onnxscript")
    import torch

    from ._module_check import Reference
    from ._module_export import export

    if not isinstance(module, torch.nn.Module):
        kind = type(module).__name__
        raise InputError(f"model must be a name, an ONNX file or a torch.nn.Module, not {kind}")
    _refuse_what_one_batch_may_hide(module)
    with torch.random.fork_rng(devices=[]), torch.enable_grad(), _quietly():
        torch.default_generator.manual_seed(0)
        twin, batch = _twin(module, _batch(X, batch_size))
        zeros = _fill_zeros(twin)
        reference = Reference(copy.deepcopy(twin), batch)
        model = export(twin, batch, trained=set(reference.gradients))
    held = reference.require_same(model.SerializeToString())
    for tensor in model.graph.initializer:
        if tensor.name in zeros:
            tensor.raw_data = bytes(len(tensor.raw_data))
    for name in zeros:
        twin.get_parameter(name).data.zero_()

    names = {id(tensor): name for name, tensor in _tensors(twin) if name in held}
    sources: dict[str, str | Array] = {
        key: names.get(id(tensor)) or tensor.detach().numpy()
        for key, tensor in twin.state_dict(keep_vars=True).items()
        if is_tensor(tensor)
    }
    return model.SerializeToString(), ModuleState(sources, reference.increments)


def _tensors(module: Any) -> Iterator[tuple[str, Any]]:
    """A tensor that is tied comes under each of its names."""
    yield from module.named_parameters(remove_duplicate=False)
    yield from module.named_buffers(remove_duplicate=False)


def _fill_zeros(module: Any) -> set[str]:
    """Gives other values to the parameters that start at zero, and returns their names.

    Behind a layer of zeros every gradient is zero, and a wrong one would pass the check.
    """
    parameters = module.named_parameters(remove_duplicate=False)
    zeros = {name: x for name, x in parameters if x.requires_grad and not x.any()}
    for parameter in zeros.values():
        parameter.data.uniform_(0, 0.1)
    return set(zeros)


def _refuse_what_one_batch_may_hide(module: Any) -> None:
    import torch

    for name, part in module.named_modules():
        if part._backward_hooks or part._backward_pre_hooks:
            raise InputError(f"halp cannot run the backward hook of {name or 'the module'}")
        norm = isinstance(part, torch.nn.modules.batchnorm._BatchNorm)
        if norm and part.training and part.track_running_stats and part.momentum is None:
            raise InputError(f"halp cannot average as {name} does: give it a momentum, not None")
        if getattr(part, "scale_grad_by_freq", False) or getattr(part, "max_norm", None):
            raise InputError(f"halp does not support the scale_grad_by_freq or max_norm of {name}")
    for name, parameter in module.named_parameters():
        if torch.nn.parameter.is_lazy(parameter):
            raise InputError(f"{name} has no values yet: call the module once first")
        if parameter._backward_hooks or parameter._post_accumulate_grad_hooks:
            raise InputError(f"halp cannot run the hook on the gradient of {name}")
    if 8 * sum(x.numel() for x in (*module.parameters(), *module.buffers())) >= 2**31:
        raise InputError("the module has over 2^28 numbers, which is the limit of an ONNX file")


def _batch(X: Any, size: int | None) -> Any:
    import torch

    values = to_carrier(X, "X")
    if values.ndim == 0 or len(values) < 2:
        raise InputError("X must have at least two examples, along its first axis")
    batch = torch.from_numpy(dense(values[: size and max(size, 2)], np.float64).copy())
    if not batch.isfinite().all():
        raise InputError("X holds a NaN or an infinity: drop that example, or fill it in")
    real = X.is_floating_point() if is_tensor(X) else np.asarray(X).dtype.kind not in "iu"
    return batch if real else batch.long()


def _only_output(_module: Any, _inputs: Any, output: Any) -> Any:
    """The logits of a Hugging Face output, or else the first tensor."""
    while not is_tensor(output):
        if isinstance(output, Mapping) and output:
            output = output.get("logits", next(iter(output.values())))
        elif isinstance(output, tuple | list) and output:
            output = output[0]
        else:
            raise TypeError(f"it returns {type(output).__name__}, not a tensor")
    return output


def _twin(module: Any, batch: Any) -> tuple[Any, Any]:
    """A copy on the CPU that returns one tensor: in float64, unless the module depends on less."""
    import torch

    from ._module_check import UsesEpsilon

    double = all(x.dtype == torch.float64 for x in module.parameters())
    for dtype in (torch.float64, torch.float32):
        x = batch.to(dtype) if batch.is_floating_point() else batch
        try:
            twin = copy.deepcopy(module).to("cpu", dtype)
            twin.register_forward_hook(_only_output)
            with UsesEpsilon() as epsilon:
                copy.deepcopy(twin)(x.clone())
        except Exception as error:  # It is the user's code, and may fail in any way.
            failure = error
        else:
            if double or dtype == torch.float32 or not epsilon.found:
                return twin, x
    raise InputError(
        f"a copy of the module fails on a batch of X, of shape {list(x.shape)} and {x.dtype}: "
        f"{failure}"
    ) from failure


@contextmanager
def _quietly() -> Iterator[None]:
    """The exporter warns of training mode and of missing packages, and prints what it fails on."""
    logger = logging.getLogger("torch.onnx")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(), redirect_stderr(io.StringIO()):
            warnings.simplefilter("ignore")
            yield
    finally:
        logger.setLevel(level)
