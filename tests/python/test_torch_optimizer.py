"""halp.torch.NarrowOptimizer."""

import copy
import pickle

import pytest

halp = pytest.importorskip("halp")
torch = pytest.importorskip("torch")

from halp.torch import NarrowOptimizer, Operand  # noqa: E402

optim = torch.optim


def parameters():
    torch.manual_seed(0)
    return [torch.nn.Parameter(torch.randn(shape)) for shape in ((6, 40), ())]


def step(optimizer):
    def closure():
        optimizer.zero_grad()
        loss = sum(p.square().sum() + p.sin().sum() for p in optimizer.param_groups[0]["params"])
        loss.backward()
        return loss

    return optimizer.step(closure)


def is_bf16(x):
    return torch.equal(x, x.bfloat16().float())


@pytest.mark.parametrize("name", ["SGD", "AdamW", "NAdam", "RMSprop", "Adagrad", "ASGD"])
def test_a_step_is_the_optimisers_own_and_then_one_rounding(name):
    def make():
        return getattr(optim, name)(
            parameters(), lr=0.1, **({"momentum": 0.9} if name == "SGD" else {})
        )

    ours, theirs = NarrowOptimizer(make(), "bf16", "fp16", rounding="near"), make()
    for _ in range(3):
        for p in theirs.param_groups[0]["params"]:
            p.data = p.data.bfloat16().float()
        assert step(ours) == step(theirs)
        for state, own in zip(theirs.state.values(), ours.state.values(), strict=True):
            for key in state.keys() - {"step", "mu_product", "eta", "mu"}:
                state[key].copy_(state[key].half())
            assert all(torch.equal(state[key], own[key]) for key in state)


def test_state_that_is_kept_in_lists_is_rounded():
    optimizer = NarrowOptimizer(optim.LBFGS(parameters(), max_iter=3), moments="bf16")
    step(optimizer)
    directions = next(iter(optimizer.state.values()))["old_dirs"]
    assert directions
    assert all(map(is_bf16, directions))


@pytest.mark.parametrize(("rounding", "expected"), [("near", 1.5), ("stoc", 1.4)])
def test_only_stochastic_rounding_keeps_small_updates(rounding, expected):
    torch.manual_seed(0)
    weights = torch.nn.Parameter(torch.full((1000,), 1.5))
    optimizer = NarrowOptimizer(optim.SGD([weights], lr=1e-3), "bf16", rounding=rounding)
    weights.grad = torch.ones(1000)
    for _ in range(100):
        optimizer.step()
    assert is_bf16(weights)
    # Five deviations of the mean of 100,000 roundings, each of at most half a step of 2^-7.
    assert weights.mean().item() == pytest.approx(expected, abs=5 * 2**-8 * (100 / 1000) ** 0.5)


def test_each_moment_may_have_its_own_format_and_scale():
    blocks = Operand("int4", "amax", 8)
    optimizer = NarrowOptimizer(optim.Adam(parameters()), moments={"exp_avg": blocks})
    step(optimizer)
    state = next(iter(optimizer.state.values()))
    runs = state["exp_avg"].reshape(-1, 8)
    elements = 7 * runs / runs.abs().amax(1, keepdim=True)
    torch.testing.assert_close(elements, elements.round())
    assert not is_bf16(state["exp_avg_sq"])


def test_it_takes_the_optimisers_place():
    optimizer = NarrowOptimizer(optim.AdamW(parameters(), lr=0.5, fused=True), "bf16", "bf16")
    schedule = optim.lr_scheduler.StepLR(optimizer, 1, 0.5)
    scaler, (weights, _) = torch.amp.GradScaler("cpu"), optimizer.param_groups[0]["params"]
    scaler.scale(weights.sum()).backward()
    scaler.step(optimizer)
    schedule.step()
    assert optimizer.optimizer.param_groups[0]["lr"] == 0.25
    assert (optimizer.state[weights]["exp_avg"] - 0.1).abs().max() < 2**-11  # It was unscaled.

    optimizer.add_param_group({"params": parameters()})
    assert all(map(is_bf16, optimizer.param_groups[1]["params"]))
    twin = pickle.loads(pickle.dumps(optimizer))
    twin.load_state_dict(copy.deepcopy(optimizer.state_dict()))
    for each in (optimizer, twin):
        torch.manual_seed(1)
        step(each)
    assert torch.equal(twin.param_groups[0]["params"][0], weights)
    optimizer.state = {}
    assert not optimizer.optimizer.state


def test_a_sparse_momentum_is_rounded():
    table = torch.nn.Embedding(5, 3, sparse=True)
    optimizer = NarrowOptimizer(optim.SGD(table.parameters(), 0.1, 0.9), moments="bf16")
    table(torch.tensor([1, 1, 3])).square().sum().backward()
    optimizer.step()
    momentum = optimizer.state[table.weight]["momentum_buffer"].to_dense()
    assert is_bf16(momentum)
    torch.testing.assert_close(momentum, table.weight.grad.to_dense(), rtol=2**-7, atol=0)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: NarrowOptimizer(optim.Adam(parameters())), "needs a format"),
        (lambda: NarrowOptimizer(optim.Adam, "bf16"), "must be a torch.optim.Optimizer"),
        (lambda: NarrowOptimizer(optim.Adam([torch.ones(1).bfloat16()]), "bf16"), "lose small"),
        (
            lambda: NarrowOptimizer(optim.Adam(parameters()), Operand("e5m2", "delayed")),
            "a product",
        ),
        (lambda: step(NarrowOptimizer(optim.Adam(parameters()), moments={"m": "bf16"})), "exp_avg"),
    ],
)
def test_mistakes_are_refused(call, message):
    with pytest.raises(halp.InputError, match=message):
        call()
