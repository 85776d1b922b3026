"""Python's part in serving CUDA tensors, followed with CPU tensors. tests/cuda has the kernels."""

import contextlib
from types import SimpleNamespace

import pytest

halp = pytest.importorskip("halp")
torch = pytest.importorskip("torch")

import torch_tensors  # noqa: E402
from torch._subclasses import FakeTensorMode  # noqa: E402

from halp import _kernels, _operators, _products  # noqa: E402


def as_if_on_a_gpu(monkeypatch):
    """Takes the branches for a GPU, and fails at any look at a floating-point tensor's values."""
    for module in (_operators, _products):
        monkeypatch.setattr(module, "is_on_gpu", torch.is_tensor)
    for name in ("numpy", "cpu", "item", "tolist", "__array__", "__float__", "__bool__"):
        monkeypatch.setattr(torch.Tensor, name, lambda *_, name=name: pytest.fail(name))


@pytest.mark.parametrize("name", torch_tensors.CASES)
def test_the_gpus_branches_give_the_same_bits_and_never_read_a_value(name, monkeypatch):
    def results():
        return torch_tensors.results(name, torch_tensors.CASES[name]("cpu"), torch_tensors.inputs())

    expected = results()
    as_if_on_a_gpu(monkeypatch)
    assert all(map(torch.equal, expected, results()))


@pytest.mark.parametrize(
    ("format", "dtype"),
    [("nvfp4", torch.float16), ("fp16:sat", torch.bfloat16), ("nvfp4", torch.float32)],
)
def test_a_dtype_that_may_not_hold_a_result_is_fitted_as_on_the_cpu(format, dtype, monkeypatch):
    x, quantize = (
        (torch_tensors.inputs() * (1e5 if "sat" in format else 1)).to(dtype),
        halp.torch.Quantize(format),
    )
    with pytest.warns(UserWarning, match="float64"):
        expected = quantize(x)
    as_if_on_a_gpu(monkeypatch)
    with pytest.warns(UserWarning, match="on a GPU none is looked at"):
        assert torch.equal(quantize(x), expected)


def test_the_kernels_get_the_tensors_gpu_and_its_current_stream(monkeypatch):
    with FakeTensorMode():
        x = torch.empty(2, device="cuda:1")
    monkeypatch.setattr(torch.cuda, "device", contextlib.nullcontext)
    monkeypatch.setattr(
        torch.cuda, "current_stream", lambda on: SimpleNamespace(cuda_stream=70 + on.index)
    )
    monkeypatch.setattr(_kernels, "_gpu", lambda *arguments: arguments)
    with _kernels._device_of(x, 1) as device:
        assert device == (1, 71)
