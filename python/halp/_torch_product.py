"""A product of a recipe, as the operator `torch.ops.halp.product`. Its gradients are the others."""

import functools
import json
from typing import Any, NamedTuple

from . import _core, _kernels, _operators, _scales, _torch_state
from ._core import InputError
from ._torch_library import Operator, differentiable_tangent, forward_ad, torch
from ._torch_recipe import Hadamard

Tensor = Any
FORWARD, INPUT_GRADIENT, WEIGHT_GRADIENT = range(3)


class _Plan(NamedTuple):
    """One product of a recipe's text."""

    quantizers: list[_scales.Quantizer | None]
    transforms: list[Hadamard | None]
    multiplier: _core.Multiplier | None  # None for PyTorch's sums.
    draws: bool


@functools.lru_cache(maxsize=1024)
def _plan(recipe: str, role: int) -> _Plan:
    *operands, accumulate = json.loads(recipe)[role]
    quantizers = [x and _scales.quantizer(x[0], x[1], False) for x in operands]
    transforms = [x and x[2] and Hadamard(*x[2]) for x in operands]
    draws = any(q and q.stochastic for q in quantizers) or any(
        t and not t.signs for t in transforms
    )
    if accumulate is None:
        return _Plan(quantizers, transforms, None, draws)
    quantizers = [q or _scales.quantizer("fp32", "near", False) for q in quantizers]
    multiplier = _core.Multiplier(quantizers[0].core, quantizers[1].core, accumulate)
    return _Plan(quantizers, transforms, multiplier, draws or multiplier.stochastic)


_draws = torch.compiler.assume_constant_result(lambda recipe, role: _plan(recipe, role).draws)


def product(
    a: Tensor,
    b: Tensor,
    state: Tensor,
    recipe: str,
    dtype: Any,
    turned: tuple[bool, bool, bool],
    role: int = FORWARD,
) -> Tensor:
    """a·bᵀ, for a of [..., m, k] and b of [..., n, k], whose stacks have one shape.

    `turned` says which of a, b and the result lie transposed. They are quantised as they lie, which
    saves copying them.
    """
    token, _ = _operators.randomness(None, _draws(recipe, role))
    return _product(a, b, state, token, recipe, role, dtype, *turned)


def _upright(x: Tensor, turned: bool) -> Tensor:
    return x.mT if turned else x


def _shape(a: Tensor, b: Tensor, a_turned: bool, b_turned: bool, turned: bool) -> tuple[int, ...]:
    m, k = a.shape[:-3:-1] if a_turned else a.shape[-2:]
    n, terms = b.shape[:-3:-1] if b_turned else b.shape[-2:]
    if k != terms or a.shape[:-2] != b.shape[:-2]:
        raise InputError(
            f"cannot multiply rows of {k} features by weights for {terms}: the shapes are "
            f"{tuple(a.shape)} and {tuple(b.shape)}"
        )
    return *a.shape[:-2], *((n, m) if turned else (m, n))


def _transformed(x: Tensor, turned: bool, transform: Hadamard, seed: int, threads: int) -> Tensor:
    axis = 1 if turned else 2
    if short := -x.shape[axis] % transform.size:
        x = torch.nn.functional.pad(x, (0, 0, 0, short) if turned else (0, short))
    layout = _scales.block_layout(tuple(x.shape), axis)
    x = _kernels.hadamard(x, layout, transform.size, transform.signs or "", seed, threads)
    if transform.format is None:
        return x
    quantizer = _scales.quantizer(transform.format, "near", False)
    return _kernels.quantize(x, quantizer, quantizer.array_tiles(x.shape, None), 0, threads).values


def _factors(
    operands: list[Tensor],
    turned: list[bool],
    plan: _Plan,
    rows: Tensor,
    forward: bool,
    seed: int,
    threads: int,
) -> list[_kernels.Rounded]:
    """The two operands, transformed and quantised. `rows` is their state."""
    quantizers = [q for q in plan.quantizers if q]
    wide = any(x.dtype == torch.float64 for x in operands) or not all(
        q.fits_float32 for q in quantizers
    )
    stacks = [_kernels.stack(x, wide) for x in operands]
    for side, transform in enumerate(plan.transforms):
        if transform:
            stacks[side] = _transformed(stacks[side], turned[side], transform, seed, threads)
    logs = forward and any(q.history for q in quantizers)
    key = _torch_state.fingerprint(stacks[0]) if logs else None

    def factor(side: int, x: Tensor, quantizer: _scales.Quantizer | None) -> _kernels.Rounded:
        if quantizer is None:
            return _kernels.Rounded(x, None, (0,) * 6)
        row, amax, multiplier = rows[side], None, plan.multiplier
        if quantizer.history:
            amax = _torch_state.delayed_amax(row, quantizer, _kernels.amax(x, threads), key)
        tiles = quantizer.stack_tiles(tuple(x.shape), turned[side], separately=False)
        apart = multiplier is not None and multiplier.apart[side]
        rounded = _kernels.quantize(
            x, quantizer, tiles, seed, threads, side=side, given=amax, tally=row, apart=apart
        )
        return _kernels.as_factor(rounded, quantizer, multiplier) if multiplier else rounded

    return [factor(side, stacks[side], plan.quantizers[side]) for side in range(2)]


def _narrows_float32(device: Any) -> bool:
    """Whether PyTorch has been allowed to cut float32 factors to TF32 or bfloat16."""
    backend = torch.backends.cuda if device.type == "cuda" else torch.backends.mkldnn
    if precision := getattr(getattr(backend, "matmul", None), "fp32_precision", None):
        return precision not in ("none", "ieee")
    return bool(torch.get_float32_matmul_precision() != "highest")


def _pytorch_sums(a: Tensor, b: Tensor) -> Tensor:
    if _narrows_float32(a.device):
        a, b = a.double(), b.double()
    with torch.autocast(a.device.type, enabled=False):
        return a @ b.mT


class Product(Operator):
    """The arguments are those of `product`. Only the forward product has rounded derivatives."""

    @staticmethod
    def kernel(a: Tensor, b: Tensor, state: Tensor, token: Tensor | None, *rest: Any) -> Tensor:
        recipe, role, dtype, *turned = rest
        shape = _shape(a, b, *turned)
        if not a.device == b.device == state.device:
            raise InputError(
                f"a layer's input is on '{a.device}', its weight on '{b.device}' and its buffers "
                f"on '{state.device}', but they must be on one device"
            )
        plan, seed = _plan(recipe, role), _operators.seed_of(token, 0)
        threads = torch.get_num_threads()
        rows = _torch_state.rows(state)[2 * role : 2 * role + 2]
        factors = _factors([a, b], turned, plan, rows, role == FORWARD, seed, threads)
        if plan.multiplier is None:
            left, right = (_upright(f.values, t) for f, t in zip(factors, turned[:2], strict=True))
            sums = _pytorch_sums(right, left) if turned[2] else _pytorch_sums(left, right)
        else:
            sums = _kernels.multiply(
                factors, (turned[0], turned[1]), plan.multiplier, seed, threads
            )
            sums = _upright(sums, turned[2])
        # Not a view of the sums, which autograd would refuse to have changed in place.
        return sums.contiguous().to(dtype).reshape(shape).detach()

    @staticmethod
    def fake(a: Tensor, b: Tensor, state: Tensor, token: Tensor | None, *rest: Any) -> Tensor:
        _, _, dtype, *turned = rest
        return a.new_empty(_shape(a, b, *turned), dtype=dtype)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        # The state is not saved as a tensor, whose changing before the backward pass is an error.
        _, a, b, ctx.state, _, ctx.recipe, ctx.role, ctx.dtype, *ctx.turned = inputs
        ctx.save_for_backward(a, b)
        ctx.save_for_forward(a, b)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        a, b = ctx.saved_tensors
        a_turned, b_turned, g_turned = ctx.turned

        def toward(
            own: Tensor, other: Tensor, turned: tuple[bool, bool, bool], role: int
        ) -> Tensor:
            if ctx.role == FORWARD:
                return product(gradient, other, ctx.state, ctx.recipe, own.dtype, turned, role)
            return _unrounded(gradient, other, turned, own.dtype)

        for_a = for_b = None
        if ctx.needs_input_grad[1]:
            for_a = toward(a, b, (g_turned, not b_turned, a_turned), INPUT_GRADIENT)
        if ctx.needs_input_grad[2]:
            for_b = toward(b, a, (not g_turned, not a_turned, b_turned), WEIGHT_GRADIENT)
        return None, for_a, for_b, *[None] * 8

    @staticmethod
    @differentiable_tangent
    def jvp(ctx: Any, _: None, da: Tensor | None, db: Tensor | None, *rest: Any) -> Tensor:
        a, b = (forward_ad.unpack_dual(x, level=0).primal for x in ctx.saved_tensors)
        pairs = [(x, y) for x, y in ((da, b), (a, db)) if x is not None and y is not None]
        terms = [_unrounded(x, y, ctx.turned, ctx.dtype) for x, y in pairs]
        return sum(terms[1:], terms[0])


def _unrounded(a: Tensor, b: Tensor, turned: tuple[bool, bool, bool], dtype: Any) -> Tensor:
    sums = _upright(a, turned[0]).to(dtype) @ _upright(b, turned[1]).to(dtype).mT
    return _upright(sums, turned[2]).to(dtype)


_product = Product.register(
    "product",
    "Tensor a, Tensor b, Tensor state, Tensor? token, str recipe, int role, ScalarType dtype, "
    "bool a_turned, bool b_turned, bool turned",
)
