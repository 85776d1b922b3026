"""An optimiser whose weights and moments hold only the values of a format."""

# Unchecked, PyTorch's classes are Any.
# mypy: disallow-subclassing-any=False

from collections.abc import Callable, Mapping
from typing import Any

from . import _arithmetic
from ._core import InputError
from ._torch_library import torch
from ._torch_recipe import Operand, quantizer_of

Tensor = Any
#: State that counts steps or follows a schedule. Beside a 0-D parameter it would pass for a moment.
_COUNTERS = ("step", "mu_product", "eta", "mu")


class NarrowOptimizer(torch.optim.Optimizer):
    """Wraps any optimiser, and after each step rounds its weights and its moments.

    A step is computed in the parameters' own dtype, and each result is then rounded once. The
    tensors keep their dtype, so this saves no memory: it shows what narrow storage would do. The
    weights are first rounded, to nearest, when it is made. It takes the optimiser's place in
    schedulers, `GradScaler` and checkpoints.

    Args:
        optimizer: Any `torch.optim.Optimizer`, of float32 or float64 parameters.
        weights: The format of the parameters, or None to leave them. An `Operand` can add a scale
            and a tile, and has a rounding of its own.
        moments: The same for the state, such as Adam's `exp_avg`, or a dictionary by such keys.
        rounding: The mode of the formats that are given by name. To nearest, a step of under half
            a weight's spacing would be lost.
    """

    # GradScaler would otherwise leave the unscaling to a fused optimiser, and tell only this one.
    _step_supports_amp_scaling = False

    def __init__(
        self,
        optimizer: Any,
        weights: Operand | str | None = None,
        moments: Operand | str | Mapping[str, Operand | str | None] | None = None,
        *,
        rounding: str = "stoc",
    ) -> None:
        if not isinstance(optimizer, torch.optim.Optimizer):
            raise InputError(f"optimizer must be a torch.optim.Optimizer, not {optimizer!r}")
        if weights is None and moments is None:
            raise InputError("NarrowOptimizer needs a format for the weights, the moments or both")
        self.optimizer = optimizer
        self.weights = _storage(weights, rounding)
        self.moments: Operand | dict[str, Operand | None] | None = (
            {key: _storage(x, rounding) for key, x in moments.items()}
            if isinstance(moments, Mapping)
            else _storage(moments, rounding)
        )
        self._admit(self._parameters())

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Takes the optimiser's step, and rounds what it changed."""
        loss = self.optimizer.step() if closure is None else self.optimizer.step(closure)
        states = list(self.optimizer.state.items())
        if isinstance(self.moments, dict) and any(state for _, state in states):
            keys = {key for _, state in states for key in state}
            if unknown := sorted(self.moments.keys() - keys):
                raise InputError(
                    f"the optimiser has no state {unknown[0]!r}, but {', '.join(sorted(keys))}"
                )
        for parameter in self._parameters():
            if parameter.grad is not None:
                _store(parameter, self.weights)
        for parameter, state in states:
            for key, value in state.items() if parameter.grad is not None else ():
                storage = self.moments.get(key) if isinstance(self.moments, dict) else self.moments
                for x in value if isinstance(value, list) else [value]:
                    is_moment = torch.is_tensor(x) and (x.is_floating_point() or x.is_complex())
                    if is_moment and key not in _COUNTERS and (x.ndim > 0 or parameter.ndim == 0):
                        _store(x, storage)
        return loss

    def zero_grad(self, set_to_none: bool = True) -> None:
        self.optimizer.zero_grad(set_to_none)

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        self.optimizer.add_param_group(param_group)
        try:
            self._admit(self.param_groups[-1]["params"])
        except InputError:
            self.param_groups.pop()
            raise

    def state_dict(self) -> Any:
        return self.optimizer.state_dict()

    def load_state_dict(self, state_dict: Any) -> None:
        self.optimizer.load_state_dict(state_dict)

    def __getattr__(self, name: str) -> Any:
        """`param_groups`, `state`, `defaults` and the hooks are the optimiser's own."""
        if name == "optimizer" or name.startswith("__"):
            raise AttributeError(name)
        return getattr(self.optimizer, name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in ("param_groups", "state", "defaults"):
            setattr(self.optimizer, name, value)
        else:
            super().__setattr__(name, value)

    def __getstate__(self) -> dict[str, Any]:
        return {name: vars(self)[name] for name in ("optimizer", "weights", "moments")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.optimizer, self.weights = state["optimizer"], state["weights"]
        self.moments = state["moments"]

    def _parameters(self) -> list[Tensor]:
        return [x for group in self.optimizer.param_groups for x in group["params"]]

    def _admit(self, parameters: list[Tensor]) -> None:
        for x in parameters:
            if x.real.dtype not in (torch.float32, torch.float64):
                raise InputError(
                    f"a parameter is {x.dtype}, in which the step itself would round to nearest "
                    "and lose small updates. Keep the model in float32, and name it in weights="
                )
        for x in parameters:
            _store(x, self.weights, "near")


def _storage(x: Operand | str | None, rounding: str) -> Operand | None:
    operand = x if x is None or isinstance(x, Operand) else Operand(x, rounding=rounding)
    if operand and (operand.transform or quantizer_of(operand).history):
        raise InputError("a transform or a delayed scale is for a product, not for stored values")
    return operand


def _store(x: Tensor, storage: Operand | None, rounding: str | None = None) -> None:
    if storage is None:
        return
    with torch.no_grad():
        if x.is_sparse:  # SGD's momentum, for an embedding with sparse gradients.
            x.copy_(x.coalesce())
            x = x._values()
        mode = rounding or storage.rounding
        x.copy_(_arithmetic.round(x, storage.format, mode, scale=storage.scale, tile=storage.tile))
