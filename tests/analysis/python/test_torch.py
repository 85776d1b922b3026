"""The package on PyTorch's tensors, and halp.torch."""

import copy

import pytest

halp = pytest.importorskip("halp")
torch = pytest.importorskip("torch")


def normal(*shape, dtype=torch.float32):
    return torch.randn(shape, generator=torch.Generator().manual_seed(0)).to(dtype)


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32, torch.float64])
def test_round_agrees_with_pytorch_on_any_strides(dtype):
    x = normal(6, 8, 10, dtype=torch.float16).to(dtype).permute(2, 0, 1)[::2].requires_grad_()
    result = halp.round(x, "bf16")
    assert (result.dtype, result.requires_grad) == (dtype, False)
    assert torch.equal(result, x.to(torch.bfloat16).to(dtype))


def test_bfloat16_is_kept_or_refused():
    result = halp.round(torch.tensor(0.3, dtype=torch.bfloat16), "e5m2")
    assert (result.dtype, result.shape, result.item()) == (torch.bfloat16, (), 0.3125)
    with pytest.raises(halp.InputError, match=r"65504\.0, which torch\.bfloat16 cannot hold"):
        halp.round(torch.tensor([1e6], dtype=torch.bfloat16), "fp16", saturate=True)


def test_matmul_gives_a_tensor():
    a, b = torch.arange(6).reshape(2, 3), torch.arange(12.0).reshape(4, 3).T
    assert torch.equal(halp.matmul(a, b, "fp16", "h100"), a.float() @ b)


@pytest.mark.parametrize(
    ("x", "message"),
    [(torch.ones(2, device="meta"), "device 'meta'"), (torch.eye(2).to_sparse(), "sparse")],
    ids=["meta", "sparse"],
)
def test_other_kinds_of_tensor_are_refused(x, message):
    with pytest.raises(halp.InputError, match=message):
        halp.round(x, "fp16")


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
