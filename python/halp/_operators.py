"""Rounding and matrix products of tensors, as the operators `torch.ops.halp.*`.

The operators are pure functions. One that rounds stochastically takes either an explicit `seed` or
a `token` from `torch.randint`, so a graph holds the draw and not its value.
"""

import warnings
from typing import Any

import numpy as np

from . import _arithmetic, _core, _kernels, _products, _scales, _seeds, _torch_state
from ._arrays import is_on_gpu, is_tensor, to_carrier
from ._core import InputError
from ._torch_library import Operator, differentiable_tangent, forward_ad, torch

Tensor = Any


def round(
    x: Tensor,
    format: str | None,
    rounding: str,
    saturate: bool,
    seed: _seeds.Seed,
    axis: int,
    *,
    fit_dtype: bool = False,
    gradient_format: str | None = None,
    gradient_rounding: str = "near",
) -> Tensor:
    """Rounds x, and on the way back its gradient. A format of None leaves the values alone."""
    random = randomness(seed, format is not None and _is_stochastic(rounding))
    return _round(
        x, *random, format, rounding, saturate, axis, fit_dtype, gradient_format, gradient_rounding
    )


def round_scaled(
    x: Tensor,
    spec: str | None,
    rounding: str,
    saturate: bool,
    seed: _seeds.Seed,
    axis: int | None,
    *,
    given: Any = None,
    state: Tensor | None = None,
    is_gradient: bool = False,
    gradient_spec: str | None = None,
    gradient_rounding: str = "near",
) -> Tensor:
    """The same under scales. `state` has a row for x and one for its gradient."""
    if given is not None and not is_tensor(given):
        given = torch.from_numpy(_arithmetic.given_scales(given, tuple(x.shape)).copy()).to(
            x.device
        )
    random = randomness(seed, spec is not None and _is_stochastic(rounding))
    settings = spec, rounding, saturate, axis, is_gradient, gradient_spec, gradient_rounding
    return _round_scaled(x, given, state, *random, *settings)


def matmul(a: Any, b: Any, product: _products.Product, seed: _seeds.Seed) -> Tensor:
    """The product of two factors, of which at least one is a tensor."""
    a, b = _as_tensor(a, "a", b), _as_tensor(b, "b", a)
    return _matmul(a, b, *randomness(seed, _is_stochastic_product(*product)), *product)


def _as_tensor(x: Any, name: str, other: Tensor) -> Tensor:
    return x if is_tensor(x) else torch.from_numpy(to_carrier(x, name).copy()).to(other.device)


def _result(x: Any) -> Tensor:
    """A tensor that is no view, since autograd would not let a view be changed in place."""
    return x.detach() if is_tensor(x) else torch.from_numpy(x)


def _carrier(x: Tensor, quantizer: _scales.Quantizer) -> Tensor:
    if not (x.is_floating_point() or x.is_cuda):  # This refuses integers that would round twice.
        x = torch.from_numpy(to_carrier(x, "x"))
    return _kernels.carrier(x, _kernels.needs_doubles(x, quantizer))


def round_on_device(
    x: Tensor, format: str, rounding: str, saturate: bool, seed: int, axis: int
) -> Tensor:
    """`round_values`, by the kernels of x's own device.

    The host may not look at the results, so it warns of a format that the dtype might not hold.
    Such values are fitted to the dtype as Quantize fits them.
    """
    quantizer, info = _scales.quantizer(format, rounding, saturate), _arithmetic.format_info(format)
    dtype = x.dtype if x.is_floating_point() else torch.float64
    name = str(dtype).removeprefix("torch.")
    own = _arithmetic.format_info(name)
    is_exact_nvfp4 = info.has_tensor_factor and info.dialect == "exact"
    if info.has_tensor_factor:
        holds = own.bits == 64 or (own.bits == 32 and not is_exact_nvfp4)
    else:
        holds = info.mantissa_bits <= own.mantissa_bits and (
            info.block_size > 0 or info.max <= own.max
        )
    if not holds:
        warnings.warn(
            f"{name} cannot hold every value of {info.name}, and on a GPU none is looked at. "
            "Convert the input to float64 to have them exactly",
            stacklevel=2,
        )
    values = (
        _kernels.carrier(x, True) if is_exact_nvfp4 and own.bits < 32 else _carrier(x, quantizer)
    )
    values = _kernels.quantize(
        values, quantizer, quantizer.array_tiles(x.shape, axis), seed, 1
    ).values
    if own.bits < 8 * values.itemsize:
        fit = _scales.quantizer(name, "near" if info.has_tensor_factor else "zero", False)
        values = _kernels.quantize(values, fit, fit.array_tiles(x.shape, None), 0, 1).values
    return values.to(dtype)


def randomness(seed: _seeds.Seed, stochastic: bool) -> tuple[Tensor | None, int]:
    """An operator's token and seed. PyTorch's integers are signed, so the seed wraps round.

    The token is drawn on the CPU, so that reading it never waits for a GPU.
    """
    if seed is None:
        return (torch.randint(2**63 - 1, (), device="cpu") if stochastic else None), 0
    if isinstance(seed, np.random.Generator):
        number = _draw(seed) if stochastic else 0
    else:
        number = _seeds.resolve(seed, stochastic)
    return None, number - 2**64 if number >= 2**63 else number


def _draw_eagerly(generator: np.random.Generator) -> int:
    if torch.jit.is_tracing() or torch.fx.experimental.proxy_tensor.get_innermost_proxy_mode():
        raise InputError(
            "seed is a NumPy Generator, which a traced graph would draw from only once. Leave seed "
            "out, and call halp.seed to repeat a run"
        )
    return _seeds.resolve(generator, stochastic=True)


_draw = torch.compiler.disable(_draw_eagerly)


def seed_of(token: Tensor | None, seed: int) -> int:
    return seed % 2**64 if token is None else _seeds.from_token(int(token))


# torch.compile cannot look into the extension, so it is told that these depend on the names alone.
_is_stochastic = torch.compiler.assume_constant_result(lambda name: _core.is_stochastic(name))
_is_stochastic_product = torch.compiler.assume_constant_result(
    lambda *product: _products.multiplier_of(*product).stochastic
)


class Round(Operator):
    """Rounding, whose derivative is taken as 1: the straight-through estimator."""

    @staticmethod
    def kernel(
        x: Tensor, token: Tensor | None, seed: int, format: str | None, *rest: Any
    ) -> Tensor:
        if format is None:
            return x.clone(memory_format=torch.contiguous_format)
        rounding, saturate, axis, fit_dtype, _, _ = rest
        number = seed_of(token, seed)
        if is_on_gpu(x):
            return round_on_device(x, format, rounding, saturate, number, axis)
        rounded = _arithmetic.round_values(x, format, rounding, saturate, number, axis, fit_dtype)
        return rounded.contiguous()

    @staticmethod
    def fake(x: Tensor, token: Tensor | None, seed: int, format: str | None, *rest: Any) -> Tensor:
        keeps_dtype = format is None or x.is_floating_point()
        return x.new_empty(x.shape, dtype=x.dtype if keeps_dtype else torch.float64)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        ctx.saturate, ctx.axis, _, ctx.format, ctx.rounding = inputs[-5:]

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        if ctx.format is not None:
            settings = ctx.format, ctx.rounding, ctx.saturate, None, ctx.axis
            gradient = round(gradient, *settings, fit_dtype=True)
        return None, gradient, *[None] * 9

    @staticmethod
    @differentiable_tangent
    def jvp(ctx: Any, _: None, tangent: Tensor, *rest: Any) -> Tensor:
        return tangent.clone()

    @staticmethod
    def vmap(operator: Any, info: Any, dims: Any, *args: Any) -> tuple[Tensor, int]:
        _, _, _, format, rounding, *_ = args
        if format is None or not (
            _core.is_stochastic(rounding) or _arithmetic.format_info(format).block_size
        ):
            return operator(*args), dims[0]
        return Operator.vmap(operator, info, dims, *args)


class RoundScaled(Operator):
    """Rounding under scales. The derivative is 1 again, and a given scale has none."""

    @staticmethod
    def kernel(x: Tensor, given: Tensor | None, state: Tensor | None, *rest: Any) -> Tensor:
        token, seed, spec, rounding, saturate, axis, is_gradient, _, _ = rest
        if spec is None:
            return x.clone(memory_format=torch.contiguous_format)
        find = _scales.without_history if state is None else _scales.quantizer
        quantizer, threads = find(spec, rounding, saturate), torch.get_num_threads()
        values = _carrier(x, quantizer)
        if given is not None and is_on_gpu(given):
            given = _kernels.carrier(given.to(x.device).expand(x.shape), True)
        elif given is not None:
            given = torch.tensor(_arithmetic.given_scales(given, tuple(x.shape)), device=x.device)
        elif quantizer.history:
            row = _torch_state.rows(state)[int(is_gradient)]
            if row.device != x.device:
                raise InputError(f"the input is on '{x.device}', but the module on '{row.device}'")
            key = None if is_gradient else _torch_state.fingerprint(values)
            given = _torch_state.delayed_amax(row, quantizer, _kernels.amax(values, threads), key)
        tiles = quantizer.array_tiles(tuple(x.shape), axis)
        rounded = _kernels.quantize(
            values, quantizer, tiles, seed_of(token, seed), threads, given=given
        )
        return rounded.values.to(x.dtype if x.is_floating_point() else torch.float64)

    @staticmethod
    def fake(x: Tensor, given: Tensor | None, state: Tensor | None, *rest: Any) -> Tensor:
        return Round.fake(x, *rest)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        ctx.saturate, ctx.axis, _, ctx.spec, ctx.rounding = inputs[-5:]
        ctx.state = inputs[3]

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        if ctx.spec is not None:
            settings = ctx.spec, ctx.rounding, ctx.saturate, None, ctx.axis
            gradient = round_scaled(gradient, *settings, state=ctx.state, is_gradient=True)
        return None, gradient, *[None] * 11

    jvp = Round.jvp


class Factor(Operator):
    """A stack of factors, with the sums along its last axis, as `Matmul` rounds it. In float64."""

    @staticmethod
    def kernel(x: Tensor, side: int, token: Tensor | None, seed: int, *product: Any) -> Tensor:
        return _result(_products.round_factor(x, side, product, seed_of(token, seed)))

    @staticmethod
    def fake(x: Tensor, *rest: Any) -> Tensor:
        return x.new_empty(x.shape, dtype=torch.float64)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        return None, gradient, *[None] * 9

    @staticmethod
    @differentiable_tangent
    def jvp(ctx: Any, _: None, tangent: Tensor, *rest: Any) -> Tensor:
        return tangent.to(torch.float64, copy=True)


class Matmul(Operator):
    """A product. Its derivatives are those of Q(a) @ Q(b), with each rounding Q straight through:

        ∂a = g @ Q(b)ᵀ,  ∂b = Q(a)ᵀ @ g

    They are summed in float64, which neither autocast nor TF32 narrows.
    """

    @staticmethod
    def kernel(a: Tensor, b: Tensor, token: Tensor | None, seed: int, *product: Any) -> Tensor:
        return _result(_products.multiply(a, b, product, seed_of(token, seed)))

    @staticmethod
    def fake(a: Tensor, b: Tensor, token: Tensor | None, seed: int, *product: Any) -> Tensor:
        dtype = torch.float64 if _products.multiplier_of(*product).wide else torch.float32
        with torch.autocast("cuda" if a.is_cuda else "cpu", enabled=False):
            sums = a.new_empty(a.shape, dtype=dtype) @ b.new_empty(b.shape, dtype=dtype)
        return sums.contiguous()

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        _, a, b, token, *ctx.settings = inputs
        ctx.save_for_backward(a, b, token)
        ctx.save_for_forward(a, b, token)
        ctx.shape, ctx.dtype = output.shape, output.dtype

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        a, b, token = ctx.saved_tensors
        rows, columns = _stacks(a, b)
        g = gradient.double().reshape(*rows.shape[:-1], columns.shape[-2])
        for_a = for_b = None
        if ctx.needs_input_grad[1]:
            for_a = (g @ _factor(columns, 1, token, *ctx.settings)).sum_to_size(a.shape)
        if ctx.needs_input_grad[2]:
            for_b = g.mT @ _factor(rows, 0, token, *ctx.settings)
            for_b = (for_b.mT if b.ndim > 1 else for_b).sum_to_size(b.shape)
        return None, for_a, for_b, *[None] * 8

    @staticmethod
    @differentiable_tangent
    def jvp(ctx: Any, _: None, da: Tensor | None, db: Tensor | None, *rest: Any) -> Tensor:
        *duals, token = ctx.saved_tensors
        a, b = (forward_ad.unpack_dual(x, level=0).primal for x in duals)
        rows, columns = _stacks(a, b)
        d_rows, d_columns = _stacks(a if da is None else da, b if db is None else db)
        terms = []
        if da is not None:
            terms.append(d_rows.double() @ _factor(columns, 1, token, *ctx.settings).mT)
        if db is not None:
            terms.append(_factor(rows, 0, token, *ctx.settings) @ d_columns.double().mT)
        return sum(terms[1:], terms[0]).reshape(ctx.shape).to(ctx.dtype)


def _stacks(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    """The factors as [..., m, k] and [..., n, k], broadcast to one stack."""
    rows = a if a.ndim > 1 else a[None]
    columns = b.mT if b.ndim > 1 else b[None]
    stack = torch.broadcast_shapes(rows.shape[:-2], columns.shape[:-2])
    return rows.expand(*stack, -1, -1), columns.expand(*stack, -1, -1)


_RANDOM = "Tensor? token, SymInt seed"
_PRODUCT = "str left, str right, str? accumulate, str rounding, bool saturate, int threads"
_round = Round.register(
    "round",
    f"Tensor x, {_RANDOM}, str? format, str rounding, bool saturate, int axis, bool fit_dtype, "
    "str? gradient_format, str gradient_rounding",
)
_round_scaled = RoundScaled.register(
    "round_scaled",
    f"Tensor x, Tensor? given, Tensor? state, {_RANDOM}, str? spec, str rounding, bool saturate, "
    "int? axis, bool is_gradient, str? gradient_spec, str gradient_rounding",
)
_factor = Factor.register("factor", f"Tensor x, int side, {_RANDOM}, {_PRODUCT}")
_matmul = Matmul.register("matmul", f"Tensor a, Tensor b, {_RANDOM}, {_PRODUCT}")
