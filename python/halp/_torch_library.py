"""Registers Python functions as a PyTorch operator that every transform and tracer understands."""

import functools
from collections.abc import Callable
from typing import Any

try:
    import torch
except ModuleNotFoundError as error:
    if error.name != "torch":
        raise
    raise ModuleNotFoundError("halp.torch needs PyTorch: pip install torch", name="torch") from None

_VERSION = tuple(int(part) for part in torch.__version__.split(".")[:2])
if _VERSION < (2, 4):
    raise ImportError(
        f"halp needs PyTorch 2.4 or later for tensors, but this is {torch.__version__}: "
        "pip install --upgrade torch"
    )

from torch._functorch.utils import enable_single_level_autograd_function  # noqa: E402
from torch.autograd import forward_ad  # noqa: E402

__all__ = ["Operator", "differentiable_tangent", "forward_ad", "torch"]

_library = torch.library.Library("halp", "DEF")


class Operator(torch.autograd.function._SingleLevelFunction):
    """An operator `torch.ops.halp.NAME` with one result. A subclass gives its static methods:

    - `kernel(*args)` computes a new, contiguous tensor.
    - `fake(*args)` gives an empty one of the same shape and dtype, for tracers.
    - `setup_context`, `backward` and `jvp` are those of a `torch.autograd.Function`, with one more
      input before the operator's.

    `torch.library.register_autograd` would be simpler, but it fails under `torch.func.grad` and
    gives zeros under `torch.func.jvp`. A single-level function is what `torch.func` itself uses to
    differentiate at each level of nested transforms.
    """

    @classmethod
    def register(cls, name: str, arguments: str) -> Any:
        _library.define(f"{name}({arguments}) -> Tensor", tags=torch.Tag.pt2_compliant_tag)
        operator = getattr(torch.ops.halp, name).default
        _library.impl(name, torch.compiler.disable(cls.kernel), "CompositeExplicitAutograd")
        differentiable = functools.partial(cls._differentiable, operator)
        _library.impl(name, torch.compiler.disable(differentiable), "Autograd")
        torch.library.register_fake(operator, cls.fake, lib=_library)
        if _VERSION >= (2, 5):  # Before that, PyTorch runs the same loop by itself.
            torch.library.register_vmap(
                operator, functools.partial(cls.vmap, operator), lib=_library
            )
        return operator

    @classmethod
    def _differentiable(cls, operator: Any, *args: Any) -> torch.Tensor:
        recording = torch.is_grad_enabled()

        def below_autograd() -> torch.Tensor:
            # apply() turns both modes of differentiation off, but outer transforms need them.
            with (
                torch.set_grad_enabled(recording),
                forward_ad._set_fwd_grad_enabled(True),
                torch._C._AutoDispatchBelowAutograd(),
            ):
                return operator(*args)

        with enable_single_level_autograd_function():
            return cls.apply(below_autograd, *args)

    @staticmethod
    def forward(compute: Callable[[], torch.Tensor], *args: Any) -> torch.Tensor:
        return compute()

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: torch.Tensor) -> None:
        pass

    @staticmethod
    def vmap(operator: Any, info: Any, dims: Any, *args: Any) -> tuple[torch.Tensor, int]:
        """One call for each sample, since blocks, scales and random bits belong to a sample."""

        def sample(i: int) -> list[Any]:
            return [x if d is None else x.select(d, i) for x, d in zip(args, dims, strict=True)]

        return torch.stack([operator(*sample(i)) for i in range(info.batch_size)]), 0


def differentiable_tangent(jvp: Callable[..., torch.Tensor]) -> Callable[..., torch.Tensor]:
    """Lets an outer `torch.func.jvp` differentiate a `jvp` method, which it would take as zero."""

    @functools.wraps(jvp)
    def enabled(*args: Any) -> torch.Tensor:
        with forward_ad._set_fwd_grad_enabled(True):
            return jvp(*args)

    return enabled
