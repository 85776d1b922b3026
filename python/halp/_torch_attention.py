"""Attention under a recipe: its two products, and the projections of `nn.MultiheadAttention`."""

# Unchecked, PyTorch's classes are Any.
# mypy: disallow-subclassing-any=False

import math
from typing import Any

from ._core import InputError
from ._torch_layers import Converted, require_dense
from ._torch_library import torch

Tensor = Any
functional = torch.nn.functional

#: Queries times keys, and the probabilities times the values. The second factor counts as a weight.
SITES = ("scores", "context")
PROJECTIONS = ("q_proj", "k_proj", "v_proj")
_MATMULS = (torch.matmul, torch.bmm, torch.Tensor.matmul, torch.Tensor.__matmul__, torch.Tensor.bmm)


def _multiply(layer: Converted, site: str, a: Tensor, b: Tensor, dtype: Any = None) -> Tensor:
    """a @ b, under the recipe if the layer has this site."""
    if site not in layer.halp_sites:
        return a @ b
    stack = torch.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    return layer.halp_product(site, a.expand(*stack, -1, -1), b.expand(*stack, -1, -1), True, dtype)


def _additive(mask: Tensor, like: Tensor) -> Tensor:
    """A mask that can be added to the scores. True forbids a key."""
    if mask.is_floating_point():
        return mask
    if mask.dtype != torch.bool:
        raise InputError(f"an attention mask must be boolean or floating-point, not {mask.dtype}")
    return torch.zeros_like(mask, dtype=like.dtype).masked_fill(mask, -math.inf)


def _future(query: Tensor, key: Tensor) -> Tensor:
    return query.new_ones((query.shape[-2], key.shape[-2]), dtype=torch.bool).triu(1)


def _attend(
    layer: Converted, qkv: list[Tensor], masks: list[Tensor], dropout: float, scale: float | None
) -> tuple[Tensor, Tensor]:
    """The output and the probabilities. A query that may see no key gets zeros, as in PyTorch."""
    query, key, value = qkv
    scale = query.shape[-1] ** -0.5 if scale is None else scale
    wide = torch.promote_types(query.dtype, torch.float32)
    if "scores" in layer.halp_sites:  # As in fused attention, they never pass through 16 bits.
        scores = _multiply(layer, "scores", query, key.mT, wide) * scale
    else:
        scores = ((query * scale) @ key.mT).to(wide)
    for mask in masks:
        scores = scores + _additive(mask, scores)
    blind = (scores == -math.inf).all(-1, keepdim=True)
    weights = scores.masked_fill(blind, 0).softmax(-1).masked_fill(blind, 0).to(value.dtype)
    weights = functional.dropout(weights, dropout) if dropout else weights
    return _multiply(layer, "context", weights, value), weights


class _Products(torch.overrides.TorchFunctionMode):
    """Sends the products of stacks of matrices, in one call of a layer, to its sites in turn."""

    def __init__(self, layer: Converted) -> None:
        super().__init__()
        self.layer = layer
        self.count = 0
        self.recording = torch.is_grad_enabled()

    def add(self, count: int) -> None:
        """A reentrant checkpoint would recompute these products later, outside this mode."""
        if self.recording and not torch.is_grad_enabled():
            raise InputError(
                f"{type(self.layer).__name__} takes its products under a checkpoint or a no_grad "
                "of its own, where halp cannot follow them: checkpoint the whole module instead"
            )
        self.count += count

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if function is functional.scaled_dot_product_attention:
            return self.attention(*args, **kwargs)
        if (
            function in _MATMULS
            and len(args) == 2
            and not kwargs
            and min(x.ndim for x in args) >= 3
        ):
            return self.multiply(*args)
        if (
            function in (torch.baddbmm, torch.Tensor.baddbmm)
            and len(args) == 3
            and "out" not in kwargs
        ):
            sums, beta = kwargs.get("alpha", 1) * self.multiply(*args[1:]), kwargs.get("beta", 1)
            return sums + beta * args[0] if beta else sums
        return function(*args, **kwargs)

    def multiply(self, a: Tensor, b: Tensor) -> Tensor:
        self.add(1)
        return _multiply(self.layer, SITES[(self.count - 1) % 2], a, b)

    def attention(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        attn_mask: Tensor | None = None,
        dropout_p: float = 0.0,
        is_causal: bool = False,
        scale: float | None = None,
        enable_gqa: bool = False,
    ) -> Tensor:
        self.add(2)
        if enable_gqa:
            key, value = (
                x.repeat_interleave(query.shape[-3] // x.shape[-3], -3) for x in (key, value)
            )
        masks = [_future(query, key)] if is_causal else []
        if attn_mask is not None:
            masks.append(~attn_mask if attn_mask.dtype == torch.bool else attn_mask)
        return _attend(self.layer, [query, key, value], masks, dropout_p, scale)[0]


class Attention(Converted):
    """Any module that attends with PyTorch's own functions."""

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        products = _Products(self)
        with products:
            result = super().forward(*args, **kwargs)
        if products.count == 0:
            raise InputError(
                f"{type(self).__name__} was converted as attention, but it called none of "
                "scaled_dot_product_attention, matmul, bmm and baddbmm on stacks of matrices. Name "
                "the modules that do in attention=[...]"
            )
        if products.count % 2:
            raise InputError(
                f"{type(self).__name__} was converted as attention, whose products come in pairs, "
                f"but halp saw {products.count}. It cannot see an einsum, or tell a product for "
                "positions from the others: leave this module out of attention="
            )
        return result


class Multihead(Converted):
    """PyTorch's own forward gives all the weights to one function, so it cannot be converted."""

    def forward(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        key_padding_mask: Tensor | None = None,
        need_weights: bool = True,
        attn_mask: Tensor | None = None,
        average_attn_weights: bool = True,
        is_causal: bool = False,
    ) -> tuple[Tensor, Tensor | None]:
        require_dense(query)
        batched = query.ndim == 3
        turns = batched and not self.batch_first
        inputs = [
            x.transpose(0, 1) if turns else x if batched else x[None] for x in (query, key, value)
        ]
        q, k, v = self._halp_project(inputs)
        masks = [_future(q, k)] if is_causal and attn_mask is None else []
        if attn_mask is not None:
            masks.append(attn_mask if attn_mask.ndim == 2 else attn_mask.unflatten(0, (len(q), -1)))
        if key_padding_mask is not None:
            masks.append(key_padding_mask.reshape(len(q), 1, 1, k.shape[1]))

        given_keys = k.shape[1]
        if self.bias_k is not None:
            k = torch.cat([k, self.bias_k.to(k.dtype).expand(len(k), 1, -1)], 1)
            v = torch.cat([v, self.bias_v.to(v.dtype).expand(len(v), 1, -1)], 1)
        if self.add_zero_attn:
            k, v = (functional.pad(x, (0, 0, 0, 1)) for x in (k, v))
        masks = [functional.pad(mask, (0, k.shape[1] - given_keys)) for mask in masks]

        heads = [x.unflatten(-1, (self.num_heads, -1)).transpose(1, 2) for x in (q, k, v)]
        dropout = self.dropout if self.training else 0.0
        if need_weights or "scores" in self.halp_sites:
            context, weights = _attend(self, heads, masks, dropout, None)
        else:  # The products stay PyTorch's own, with their precision and their memory.
            mask = sum(_additive(each, q) for each in masks) if masks else None
            context = functional.scaled_dot_product_attention(*heads, mask, dropout)
        output = self.out_proj(context.transpose(1, 2).flatten(2))
        output = output.transpose(0, 1).contiguous() if turns else output if batched else output[0]
        if not need_weights:
            return output, None
        weights = weights.mean(1) if average_attn_weights else weights
        return output, weights if batched else weights[0]

    def _halp_project(self, inputs: list[Tensor]) -> list[Tensor]:
        if self.in_proj_weight is None:
            weights = self.q_proj_weight, self.k_proj_weight, self.v_proj_weight
        else:
            weights = self.in_proj_weight.chunk(3)
        biases = [None] * 3 if self.in_proj_bias is None else self.in_proj_bias.chunk(3)
        return [
            self.halp_linear(*each)
            for each in zip(PROJECTIONS, inputs, weights, biases, strict=True)
        ]
