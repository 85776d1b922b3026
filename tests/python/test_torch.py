"""The package on PyTorch's tensors, and halp.torch."""

import copy
import os
import subprocess
import sys
from pathlib import Path

import pytest

halp = pytest.importorskip("halp")
torch = pytest.importorskip("torch")


def normal(*shape, dtype=torch.float32):
    return torch.randn(shape, generator=torch.Generator().manual_seed(0)).to(dtype)


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32, torch.float64])
def test_round_agrees_with_pytorch_on_any_strides(dtype):
    x = normal(6, 8, 10, dtype=torch.float16).to(dtype).permute(2, 0, 1)[::2].requires_grad_()
    result = halp.round(x, "bf16")
    assert (result.dtype, result.requires_grad) == (dtype, True)
    assert torch.equal(result, x.to(torch.bfloat16).to(dtype))
    gradient = normal(*x.shape, dtype=dtype)
    assert torch.equal(torch.autograd.grad(result, x, gradient)[0], gradient)


def test_bfloat16_is_kept_or_refused():
    result = halp.round(torch.tensor(0.3, dtype=torch.bfloat16), "e5m2")
    assert (result.dtype, result.shape, result.item()) == (torch.bfloat16, (), 0.3125)
    with pytest.raises(halp.InputError, match=r"65504\.0, which torch\.bfloat16 cannot hold"):
        halp.round(torch.tensor([1e6], dtype=torch.bfloat16), "fp16", saturate=True)


def test_matmul_gives_a_tensor():
    a, b = torch.arange(6).reshape(2, 3), torch.arange(12.0).reshape(4, 3).T
    assert torch.equal(halp.matmul(a, b, "fp16", "h100"), a.float() @ b)


def test_other_kinds_of_tensor_are_refused():
    with pytest.raises(halp.InputError, match="sparse"):
        halp.round(torch.eye(2).to_sparse(), "fp16")
    with pytest.raises(halp.InputError, match="device 'meta'"):
        halp.train(model="linreg", dataset=(torch.ones(2, 2, device="meta"), [0, 1]))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("autocast", [False, True])
def test_a_16_bit_model_trains_through_nvfp4(dtype, autocast):
    torch.manual_seed(0)
    stored = torch.float32 if autocast else dtype
    first, last = torch.nn.Linear(8, 32, dtype=stored), torch.nn.Linear(32, 1, dtype=stored)
    with pytest.warns(UserWarning, match="nvfp4.*as the nearest b?float16"):  # noqa: PT031
        with torch.autocast("cpu", dtype, enabled=autocast):
            x = first(normal(4, 8, dtype=stored))
            y = halp.torch.Quantize("nvfp4", "nvfp4")(x)
            loss = last(y).sum()
        x.retain_grad(), y.retain_grad()
        loss.backward()
    for given, held in ((x, y), (y.grad, x.grad)):
        exact = halp.round(given.double(), "nvfp4")
        assert held.dtype == dtype
        assert torch.equal(held.double(), halp.round(exact, str(dtype).removeprefix("torch.")))


@pytest.mark.parametrize(
    ("dtype", "format", "value", "held"),
    [
        (torch.bfloat16, "fp16:sat", 1e6, 65280),
        (torch.bfloat16, "int16", 1e6, 32640),
        (torch.float16, "bf16", 65504, 65504),
    ],
)
def test_quantize_keeps_a_value_at_the_end_of_a_range_within_both(dtype, format, value, held):
    x = torch.tensor([value, -1], dtype=dtype)
    with pytest.warns(UserWarning, match="next smaller"):
        assert halp.torch.Quantize(format)(x).tolist() == [held, -1]


def test_an_old_pytorch_is_refused(tmp_path):
    (tmp_path / "torch.py").write_text('__version__ = "2.3.1+cpu"')
    environment = os.environ | {"PYTHONPATH": f"{tmp_path}:{Path(halp.__file__).parents[1]}"}
    command = [sys.executable, "-c", "import halp.torch"]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert "needs PyTorch 2.4 or later for tensors, but this is 2.3.1+cpu" in done.stderr


@pytest.mark.parametrize(
    ("forward", "backward"), [("bf16", "fp16"), ("fp16", None), (None, "bf16")]
)
def test_each_direction_has_its_own_format(forward, backward):
    dtypes = {"bf16": torch.bfloat16, "fp16": torch.float16, None: torch.float32}
    x, gradient = normal(2, 50)
    y = halp.torch.Quantize(forward, backward)(x.requires_grad_())
    assert torch.equal(y, x.to(dtypes[forward]).float())
    y.add_(1).backward(gradient)
    assert torch.equal(x.grad, gradient.to(dtypes[backward]).float())


def test_modes_saturation_and_axis_reach_both_directions():
    x = torch.tensor([1.01, 1e6], requires_grad=True)
    quantize = halp.torch.Quantize(
        "e4m3fn", "e5m2", rounding="up", backward_rounding="down", saturate=True
    )
    y = quantize(x)
    y.backward(torch.tensor([1.24, -1e6]))
    assert (y.tolist(), x.grad.tolist()) == ([1.125, 448], [1, -57344])

    x = torch.tensor([[1.0, 1.0], [64.0, 1.0]], requires_grad=True)
    y = halp.torch.Quantize("mxfp4", "mxfp4", axis=0)(x)
    y.backward(x.detach())
    assert y.tolist() == x.grad.tolist() == [[0, 1], [64, 1]]


def test_stochastic_draws_are_fresh_and_follow_pytorchs_seed():
    def draws():
        torch.manual_seed(5)
        quantize = halp.torch.Quantize("e4m3", "e4m3", rounding="stoc")
        x = torch.full((100,), 1.0625, requires_grad=True)
        first = quantize(x)
        first.backward(x.detach())
        return [tuple(t.tolist()) for t in (first, x.grad, quantize(x), copy.deepcopy(quantize)(x))]

    assert len(set(draws())) == 4
    assert draws() == draws()


def test_a_gradient_can_be_differentiated():
    x = torch.tensor([2.0], requires_grad=True)
    (slope,) = torch.autograd.grad(
        halp.torch.Quantize("fp16", "fp16")(x) ** 3, x, create_graph=True
    )
    assert (slope.item(), torch.autograd.grad(slope, x)[0].item()) == (12, 12)


@pytest.mark.parametrize(
    "options", [{}, {"backward": "e5m"}, {"forward": "fp16", "backward_rounding": "stoch"}]
)
def test_bad_settings_are_refused_at_once(options):
    with pytest.raises(halp.InputError):
        halp.torch.Quantize(**options)
