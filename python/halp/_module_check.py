"""Compares an exported model with its module on one batch, forward and back."""

import pickle
import random
from typing import Any

import numpy as np
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from . import _core
from ._arrays import Array, dense
from ._core import InputError

# In float64 the two agree to 1e-12, or to 1e-7 if the module computes a part in float32. In float32
# a ReLU's input may fall on the other side of 0, which moves a small layer's gradient by 1e-3.
_TOLERANCES = {torch.float64: 1e-5, torch.float32: 1e-2}
# A gradient that is zero but for rounding is measured against this share of the largest.
_FLOOR = 1e-3


class _DropsNothing(TorchDispatchMode):  # type: ignore[misc]
    """Dropout scales as ever, but keeps every element. halp's probe does the same."""

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if func.overloadpacket in (torch.ops.aten.bernoulli, torch.ops.aten.bernoulli_):
            return result.fill_(1)
        return result


class UsesEpsilon(TorchFunctionMode):  # type: ignore[misc]
    """Finds code that takes float64's `eps` or `tiny`, and so computes otherwise in float32."""

    found = False

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, limits = kwargs or {}, torch.finfo(torch.float64)
        numbers = {x for x in (*args, *kwargs.values()) if isinstance(x, float)}
        by_default = func in (torch.rms_norm, torch.nn.functional.rms_norm) and not numbers
        self.found |= by_default or not numbers.isdisjoint((limits.eps, limits.tiny))
        return func(*args, **kwargs)


def _other_generators() -> bytes:
    return pickle.dumps((random.getstate(), np.random.get_state()))


def _values(tensor: Any) -> Array:
    return dense(tensor.detach().to_dense().double().numpy().ravel(), np.float64).copy()


class Reference:
    """What a module makes of a batch. It takes the module over."""

    def __init__(self, module: Any, batch: Any) -> None:
        self.batch = batch
        modes = [part.training for part in module.modules()]
        before = {name: x.clone() for name, x in module.named_buffers(remove_duplicate=False)}
        generators = _other_generators()
        with _DropsNothing():
            # With gradients on, attention takes no fast path that treats padding differently.
            self.evaluation = _values(module.eval()(batch.clone()))
            for part, mode in zip(module.modules(), modes, strict=True):
                part.training = mode
            output = module(batch.clone())
            if not output.requires_grad:
                raise InputError(
                    "the module's output depends on no parameter that needs a gradient"
                )
            module.zero_grad()
            dy = torch.randn(output.shape, generator=torch.Generator().manual_seed(0))
            output.backward(dy.to(output.dtype))
        if _other_generators() != generators:
            raise InputError(
                "the module draws numbers from `random` or `numpy.random`, and an export would "
                "keep one draw for all steps"
            )
        self.tolerance = _TOLERANCES[next(module.parameters()).dtype]
        self.training, self.dy = _values(output), _values(dy)
        parameters = dict(module.named_parameters(remove_duplicate=False))
        #: Of the parameters that an optimiser would change, under each of their names.
        self.gradients = {k: _values(p.grad) for k, p in parameters.items() if p.grad is not None}
        #: What a step adds to each counter.
        self.increments: dict[str, Array] = {}
        self.changed: dict[str, Array] = {}
        after = dict(module.named_buffers(remove_duplicate=False))
        for name, buffer in after.items():
            if name.endswith("num_batches_tracked"):
                self.increments[name] = (buffer - before[name]).numpy()
            elif name not in before or not torch.equal(buffer, before[name]):
                self.changed[name] = _values(buffer)
        self.identities = {name: id(tensor) for name, tensor in (parameters | after).items()}

    def require_same(self, content: bytes) -> set[str]:
        """Returns the names of the model's weights."""
        x = dense(self.batch.double().numpy(), np.float64)
        evaluation, training, gradients, buffers = _core.probe(content, x, self.dy)
        self._compare("its output in training", training, self.training, "an operator's options")
        self._compare(
            "its output in evaluation",
            evaluation,
            self.evaluation,
            "code that depends on `training`, other than dropout and batch norm",
        )
        floor = _FLOOR * max(float(np.linalg.norm(g)) for g in self.gradients.values())
        for name, expected in self.gradients.items():
            cause = "torch.no_grad(), or a backward of its own"
            self._compare(
                f"the gradient of {name}", self._find(name, gradients), expected, cause, floor
            )
        for name, expected in self.changed.items():
            cause = "a buffer that forward() changes, other than a batch norm's"
            self._compare(f"{name} after a step", self._find(name, buffers), expected, cause)
        return {*gradients, *buffers}

    def _find(self, name: str, tensors: dict[str, Array]) -> Array | None:
        """The file has a tied tensor under only one of its names."""
        wanted = self.identities[name]
        return next((x for key, x in tensors.items() if self.identities.get(key) == wanted), None)

    def _compare(
        self, what: str, ours: Array | None, theirs: Array, cause: str, floor: float = 0
    ) -> None:
        if not np.isfinite(theirs).all():
            raise InputError(f"on the first batch, the module has a NaN or an infinity in {what}")
        size = max(float(np.linalg.norm(theirs)), floor)
        if ours is None or ours.shape != theirs.shape:
            how = "is missing"
        elif (error := float(np.linalg.norm(ours - theirs))) <= self.tolerance * size:
            return
        else:
            how = f"is off by {error:.3g}, where its norm is {size:.3g}"
        raise InputError(
            f"halp would not train the module as PyTorch does: on the first batch, {what} {how}. "
            f"The export to ONNX has lost something, such as {cause}"
        )
