"""What a converted layer does. Each kind is a class that is mixed in before the layer's own.

So a layer stays the same object, with its parameters, hooks and `isinstance`. It has a *site* for
each product in it, and each site is a buffer of `_torch_state`.
"""

# Unchecked, PyTorch's classes are Any.
# mypy: disallow-subclassing-any=False

import functools
import math
from typing import Any

from . import _torch_state
from ._core import InputError
from ._torch_library import torch
from ._torch_product import product
from ._torch_recipe import Recipe, as_text, products_of, quantizer_of

Tensor = Any
parametrize = torch.nn.utils.parametrize


class Converted(torch.nn.Module):
    halp_recipe: Recipe
    halp_sites: tuple[str, ...]  #: "" for a layer's only product.
    halp_kind: type
    halp_original: type

    def halp_product(
        self, site: str, a: Tensor, b: Tensor, b_turned: bool = False, dtype: Any = None
    ) -> Tensor:
        """a·bᵀ under the recipe, in `dtype` or else in a's.

        As in torchao, autocast narrows a but not a weight.
        """
        if not a.is_floating_point():
            raise InputError(f"a converted layer takes real floating-point input, not {a.dtype}")
        kind = a.device.type
        if kind != "meta" and torch.is_autocast_enabled(kind) and a.dtype != torch.float64:
            a = a.to(torch.get_autocast_dtype(kind))
        state = getattr(self, buffer_name(site))
        return product(a, b, state, self.halp_text, dtype or a.dtype, (False, b_turned, False))

    def halp_linear(
        self, site: str, x: Tensor, weight: Tensor, bias: Tensor | None, turned: bool = False
    ) -> Tensor:
        require_dense(x)
        tokens = x.reshape(math.prod(x.shape[:-1]), x.shape[-1])
        y = self.halp_product(site, tokens, weight, turned)
        y = y if bias is None else y + bias.to(y.dtype)
        return y.reshape(*x.shape[:-1], y.shape[-1])

    def extra_repr(self) -> str:
        return ", ".join(filter(None, [super().extra_repr(), f"recipe={self.halp_recipe.name!r}"]))

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        """The mixed class has no name that pickle could find, so it is made again."""
        return _blank, (self.halp_kind, self.halp_original), self.__getstate__()


class Linear(Converted):
    def forward(self, input: Tensor) -> Tensor:
        return self.halp_linear("", input, self.weight, self.bias)


class TransposedLinear(Converted):
    """Hugging Face's Conv1D, whose weight is [inputs, outputs]."""

    def forward(self, x: Tensor) -> Tensor:
        return self.halp_linear("", x, self.weight, self.bias, turned=True)


class Convolution(Converted):
    """A product of each window, as [channels, *kernel], with each filter of its group."""

    def _conv_forward(self, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        dims, groups = weight.ndim - 2, self.groups
        if x.ndim == dims + 1:
            return self._conv_forward(x[None], weight, bias)[0]
        if x.ndim != dims + 2 or x.shape[1] != groups * weight.shape[1]:
            raise RuntimeError(
                f"this convolution takes {groups * weight.shape[1]} channels in {dims} dimensions, "
                f"but its input has the shape {tuple(x.shape)}"
            )
        mode = "constant" if self.padding_mode == "zeros" else self.padding_mode
        x = torch.nn.functional.pad(x, self._reversed_padding_repeated_twice, mode)
        for axis in range(dims):
            gap = self.dilation[axis]
            span = gap * (weight.shape[2 + axis] - 1) + 1
            x = x.unfold(2 + axis, span, self.stride[axis])[..., ::gap]
        places = x.shape[0], *x.shape[2 : 2 + dims]
        filters = weight.flatten(1).unflatten(0, (groups, -1))
        windows = x.unflatten(1, (groups, -1)).movedim(2, 2 + dims).movedim(1, 0)
        y = self.halp_product(
            "", windows.reshape(groups, math.prod(places), filters.shape[2]), filters
        )
        y = y.movedim(0, 1).reshape(*places, weight.shape[0])
        return (y if bias is None else y + bias.to(y.dtype)).movedim(-1, 1).contiguous()


def require_dense(x: Tensor) -> None:
    if x.is_nested:
        raise InputError(
            "a converted layer takes no nested tensor. An nn.TransformerEncoder makes them, unless "
            "convert is given all of it: choose its parts with skip="
        )


def buffer_name(site: str) -> str:
    return f"halp_{site or 'state'}"


@functools.cache
def _mixed(kind: type, original: type) -> type:
    return type(original.__name__, (kind, original), {"halp_kind": kind, "halp_original": original})


def _blank(kind: type, original: type) -> Any:
    return object.__new__(_mixed(kind, original))


def _set_class(layer: Any, new: type) -> None:
    """A parametrization, such as weight_norm, has a subclass of its own, which must stay on top."""
    if parametrize.is_parametrized(layer):
        new = type(f"Parametrized{new.__name__}", (new,), dict(vars(type(layer))))
    layer.__class__ = new


def _no_fusing(module: Any, args: Any) -> None:
    """A hook that does nothing. A TransformerEncoderLayer that has none may bypass its children."""


def install(layer: Any, kind: type, sites: tuple[str, ...], recipe: Recipe, device: Any) -> None:
    _set_class(layer, _mixed(kind, parametrize.type_before_parametrizations(layer)))
    layer.halp_recipe, layer.halp_text, layer.halp_sites = recipe, as_text(recipe), sites
    operands = [x for pair, _ in products_of(recipe) for x in pair]
    history = max(quantizer_of(x).history if x else 0 for x in operands)
    for site in sites:
        state = _torch_state.new(len(operands), history, device)
        layer.register_buffer(buffer_name(site), state, persistent=False)
    if isinstance(layer, torch.nn.Linear | torch.nn.MultiheadAttention):
        layer.register_forward_pre_hook(_no_fusing)


def restore(layer: Any) -> None:
    """Undoes `install`, if it was done."""
    if not isinstance(layer, Converted):
        return
    for name in (*map(buffer_name, layer.halp_sites), "halp_recipe", "halp_text", "halp_sites"):
        delattr(layer, name)
    for key in [key for key, hook in layer._forward_pre_hooks.items() if hook is _no_fusing]:
        del layer._forward_pre_hooks[key]
    _set_class(layer, layer.halp_original)


def keep_tensors_dense(model: Any) -> None:
    """Stops a TransformerEncoder from making nested tensors, while it has a converted layer."""
    for encoder in model.modules():
        if isinstance(encoder, torch.nn.TransformerEncoder):
            own = vars(encoder).pop("halp_nested_tensor", encoder.use_nested_tensor)
            encoder.use_nested_tensor = own
            if any(isinstance(x, Converted) for x in encoder.modules()):
                encoder.halp_nested_tensor, encoder.use_nested_tensor = own, False
