"""halp's operators under PyTorch's derivatives, transforms, tracers and compiler."""

import copy
import io
import multiprocessing
import pickle

import numpy as np
import pytest

halp = pytest.importorskip("halp")
torch = pytest.importorskip("torch")

from torch.fx.experimental.proxy_tensor import make_fx  # noqa: E402
from torch.utils.checkpoint import checkpoint  # noqa: E402

from halp.torch import Quantize  # noqa: E402

TIES = torch.full((128,), 1.0625)  # Halfway between two values of e4m3.


def normal(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


def cast(x, dtype=torch.float8_e4m3fn):
    """PyTorch's own rounding, straight through. Both differences are exact."""
    return x + (x.to(dtype).to(x.dtype) - x).detach()


def ours(a, b):
    return halp.matmul(a, b, "e4m3fn", "fp64")


def theirs(a, b):
    """Sums of a few products of 4-bit numbers are exact in float64, in any order."""
    return cast(a).double() @ cast(b).double()


def bits(*tensors):
    return [tuple(x.flatten().tolist()) for x in tensors]


class Call(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


# Derivatives.


@pytest.mark.parametrize(
    ("left", "right"),
    [
        ((5, 3), (3, 4)),
        ((3,), (3,)),
        ((3,), (2, 3, 4)),
        ((2, 5, 3), (3,)),
        ((2, 1, 5, 3), (3, 3, 4)),
        ((2, 0), (0, 4)),
    ],
)
def test_matmul_has_the_derivatives_of_its_rounded_factors(left, right):
    factors = normal(*left), normal(*right, seed=1)
    tangents = tuple(cast(x + 1) for x in factors)

    def derivatives(product):
        a, b = (x.clone().requires_grad_() for x in factors)
        y = product(a, b)
        y.backward(cast(normal(*y.shape, seed=2)).double())
        return bits(y, a.grad, b.grad, torch.func.jvp(product, factors, tangents)[1])

    assert derivatives(ours) == derivatives(theirs)


def test_a_weight_gets_its_gradient_beside_an_array():
    x, layer = normal(5, 3), torch.nn.Linear(3, 4)
    halp.matmul(x.numpy(), layer.weight.T, "e4m3fn").sum().backward()
    assert torch.equal(layer.weight.grad, cast(x).sum(0).expand(4, 3))


@pytest.mark.parametrize("format", ["e4m3", "mxfp4", "nvfp4"])
@pytest.mark.parametrize("seed", [None, 2**64 - 1])
def test_a_stochastic_products_gradients_use_the_factors_that_it_multiplied(format, seed):
    a, b = normal(3, 1, 40).requires_grad_(), normal(3, 40, 1, seed=1).requires_grad_()
    y = halp.matmul(a, b, format, "fp64", "stoc", seed=seed)
    y.sum().backward()
    # The gradient of each factor is the other. The tolerance is that of 40 sums in float64.
    terms = b.grad.mT.double() * a.grad.double()
    assert (abs(terms.sum(-1) - y[:, 0]) <= 40 * 2.0**-52 * terms.abs().sum(-1)).all()


@pytest.mark.parametrize("outer", ["jacrev", "jacfwd"])
@pytest.mark.parametrize("inner", ["jacrev", "jacfwd"])
def test_second_derivatives(outer, inner):
    def hessian(function):
        return getattr(torch.func, outer)(getattr(torch.func, inner)(function))(normal(3))

    expected = hessian(lambda x: theirs(cast(x) ** 2, x))
    assert expected.diag().all()
    assert bits(hessian(lambda x: ours(halp.round(x, "e4m3fn") ** 2, x))) == bits(expected)


def test_torch_func_rounds_each_samples_gradient():
    x, w = normal(2, 4, 6)
    loss = torch.func.grad(lambda x, w: (Quantize("e4m3fn", "e5m2")(x) * w).sum())
    assert torch.equal(torch.vmap(loss)(x, w), cast(w, torch.float8_e5m2))


def test_no_grad_holds_at_every_level():
    def function(x):
        with torch.no_grad():
            constant = halp.round(x, "fp16")
        return constant * x

    assert torch.func.grad(torch.func.grad(function))(torch.tensor(2.0)) == 0


# vmap.


@pytest.mark.parametrize(
    "function",
    [
        Quantize("e4m3fn"),
        Quantize("mxfp4", axis=0),
        lambda x: halp.round(x.double(), "nvfp4"),
        lambda x: halp.round(x, "e4m3", "stoc", seed=1),
        lambda x: halp.matmul(x, x[0], "mxfp4", "bf16,stoc", seed=1),
    ],
)
def test_vmap_is_a_loop_over_the_samples(function):
    x = normal(40, 3, 20) * torch.tensor([[1], [30], [900]]) / 100
    expected = torch.stack([function(sample) for sample in x.unbind(1)])
    assert torch.equal(torch.vmap(function, in_dims=1)(x), expected)


@pytest.mark.parametrize(("randomness", "distinct"), [("same", 1), ("different", 3)])
def test_vmap_draws_as_it_is_told(randomness, distinct):
    rows = torch.vmap(Quantize("e4m3", rounding="stoc"), randomness=randomness)(TIES.expand(3, -1))
    assert len(set(bits(*rows))) == distinct


# Graphs.


def reloaded(library, graph):
    file = io.BytesIO()
    library.save(graph, file)
    return library.load(io.BytesIO(file.getvalue()))


TRACERS = {
    "make_fx": lambda module, x: make_fx(module)(x),
    "symbolic": lambda module, x: make_fx(module, tracing_mode="symbolic")(x),
    "export": lambda module, x: reloaded(torch.export, torch.export.export(module, (x,))).module(),
    "aot_eager": lambda module, x: torch.compile(module, fullgraph=True, backend="aot_eager"),
}
if hasattr(torch.jit, "trace"):  # Recent releases have dropped it.
    TRACERS["jit"] = lambda m, x: reloaded(torch.jit, torch.jit.trace(m, x, check_trace=False))


@pytest.fixture(params=[*TRACERS, pytest.param("inductor", marks=pytest.mark.slow)])
def trace(request):
    torch.compiler.reset()
    if request.param == "inductor":
        return lambda module, x: torch.compile(module, fullgraph=True)
    return TRACERS[request.param]


def test_a_graph_rounds_its_new_input_and_the_gradient(trace):
    graph = trace(Quantize("e4m3fn", "e5m2"), torch.tensor([3.3]))
    x = torch.tensor([5.1], requires_grad=True)
    y = graph(x)
    y.backward(torch.tensor([0.3]))
    assert (y.item(), x.grad.item()) == (5, 0.3125)


def test_a_graph_multiplies_as_eager_code_does(trace):
    def function(x):
        y = halp.round(x.T, "e5m2", "stoc", seed=2**64 - 1)
        return halp.matmul(x, y, "e4m3fn", "bf16,stoc", seed=3)

    def results(function):
        x = normal(4, 6).requires_grad_()
        y = function(x)
        return bits(y, *torch.autograd.grad(y, x, torch.ones(4, 4)))

    assert results(trace(Call(function), normal(4, 6, seed=1))) == results(function)


def test_a_graph_draws_afresh_at_each_place_and_call(trace):
    quantize = Quantize("e4m3", "e4m3", rounding="stoc")

    def function(x):
        product = halp.matmul(x[:, None], torch.ones(1), "fp16", "e4m3,stoc")
        return quantize(x), quantize(x), halp.round(x, "e4m3", "stoc"), product

    graph = trace(Call(function), TIES)

    def run():
        x = TIES.clone().requires_grad_()
        outputs = graph(x)
        return bits(*outputs, *torch.autograd.grad(outputs[0], x, TIES))

    assert len({*run(), *run()}) == 10
    halp.seed(42)
    first = run()
    halp.seed(42)
    assert run() == first


def test_a_graph_never_keeps_a_generators_draw():
    generator = np.random.default_rng(0)
    module = Call(lambda x: halp.round(x, "e4m3", "stoc", seed=generator))
    for name in sorted({"make_fx", "jit"} & TRACERS.keys()):
        with pytest.raises(halp.InputError, match="only once"):
            TRACERS[name](module, TIES)
    compiled = torch.compile(module, backend="aot_eager")
    assert len(set(bits(compiled(TIES), compiled(TIES)))) == 2


def test_the_operators_pass_pytorchs_own_checks():
    x, random = normal(6, 4).T.requires_grad_(), (None, 1)
    product = "e4m3fn", "mxfp4", "fp64", "stoc", False, 1
    rounding = "mxfp4", "stoc", False, 0, True, "e5m2", "near"
    torch.library.opcheck(torch.ops.halp.round.default, (x, *random, *rounding))
    torch.library.opcheck(torch.ops.halp.factor.default, (x, 0, *random, *product))
    torch.library.opcheck(torch.ops.halp.matmul.default, (x, normal(6), *random, *product))


# Random bits.


def draw(_=None):
    return bits(halp.round(TIES, "e4m3", "stoc"))[0]


def test_a_number_gives_a_tensor_the_bits_of_an_array():
    x = normal(100)
    for seed in (0, 2**63, 2**64 - 1):
        expected = halp.round(x.numpy(), "e4m3", "stoc", seed=seed)
        assert halp.round(x, "e4m3", "stoc", seed=seed).tolist() == expected.tolist()


def test_halp_seed_repeats_modules_and_their_copies_but_not_pytorchs_numbers():
    quantize = Quantize("e4m3", rounding="stoc")
    modules = [quantize, quantize, copy.deepcopy(quantize), pickle.loads(pickle.dumps(quantize))]

    def run(seed):
        halp.seed(seed)
        return bits(*(module(TIES) for module in modules)), torch.rand(4).tolist()

    (first, noise), (again, other_noise) = run(42), run(42)
    assert first == again
    assert noise != other_noise
    assert len({*first, *run(43)[0]}) == 8


@pytest.mark.parametrize("reentrant", [False, True])
@pytest.mark.parametrize("seed", [None, 42])
def test_a_recomputed_forward_rounds_as_the_first_did(reentrant, seed):
    halp.seed(seed)
    x = TIES.clone().requires_grad_()
    quantize = Quantize("e4m3", rounding="stoc")
    y = checkpoint(lambda x: quantize(x) ** 2, x, use_reentrant=reentrant)
    y.sum().backward()
    assert torch.equal((x.grad / 2) ** 2, y)


@pytest.mark.parametrize("seed", [None, 42])
def test_forked_children_draw_apart(seed):
    halp.seed(seed)
    found = {draw()}
    for _ in range(2):
        with multiprocessing.get_context("fork").Pool(1) as pool:
            found.add(pool.apply(draw))
    assert len(found | {draw()}) == 4


@pytest.mark.parametrize("seed", [halp.seed, torch.manual_seed])
def test_a_data_loaders_workers_draw_apart_and_repeatably(seed):
    loader = torch.utils.data.DataLoader(range(2), num_workers=2, collate_fn=draw)

    def two_epochs():
        seed(42)
        return [*loader, *loader]

    first = two_epochs()
    assert len(set(first)) == 4
    assert two_epochs() == first
