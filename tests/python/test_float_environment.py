"""No result depends on the caller's rounding mode or flush-to-zero switch, which stay as set."""

import contextlib
import ctypes
import ctypes.util
import platform

import ml_dtypes
import numpy as np
import pytest

halp = pytest.importorskip("halp")

TINY = 2.0**-130  # Subnormal in float32 and bfloat16.
FE_UPWARD, FE_DOWNWARD = (0x800, 0x400) if platform.machine() == "x86_64" else (1 << 22, 2 << 22)


@contextlib.contextmanager
def rounding_mode(mode):
    libm = ctypes.CDLL(ctypes.util.find_library("m"))
    assert libm.fesetround(mode) == 0
    try:
        yield
    finally:
        libm.fesetround(0)


@contextlib.contextmanager
def flushing():
    torch = pytest.importorskip("torch")
    assert torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(False)


@pytest.fixture(params=["up", "down", "flush"])
def unusual(request):
    """Makes a context in which the floating-point state is not the default."""
    modes = {"up": FE_UPWARD, "down": FE_DOWNWARD}
    return flushing if request.param == "flush" else lambda: rounding_mode(modes[request.param])


def state(one=1.0, small=2.0**-60, least=5e-324):
    """What this thread's arithmetic does. The arguments keep Python from folding it."""
    return one + small > one, one - small < one, least * one > 0


@pytest.mark.parametrize("dtype", [np.float32, np.float64, ml_dtypes.bfloat16])
def test_arrays(unusual, dtype):
    x = np.array([1.01, TINY, 0] * 64).astype(dtype)
    tiny, one = x[1:2], np.ones(1, dtype)
    with unusual():
        before = state()
        found = [halp.round(x, "e4m3fn"), halp.round(tiny, "bf16"), halp.round(tiny, "e11m7")]
        found += [halp.round(tiny, "mxfp8_e4m3"), halp.matmul(tiny[None], one, "bf16")]
        with pytest.raises(halp.InputError):
            halp.round(x, "mxfp4", axis=1)
        assert state() == before
    assert before != state()
    assert [y.tolist() for y in found] == [[1, 0, 0] * 64] + [[TINY]] * 4


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("format", ["bf16", "e11m7"])
def test_tensors(unusual, dtype, format):
    torch = pytest.importorskip("torch")
    x = torch.full((64,), TINY, dtype=getattr(torch, dtype), requires_grad=True)
    ones = torch.ones(64)
    with unusual():
        y = halp.torch.Quantize(format, format)(x)
        y.backward(x.detach())
        total = halp.matmul(x, ones, format)
    assert (y.tolist(), x.grad.tolist(), total.item()) == ([TINY] * 64, [TINY] * 64, 64 * TINY)


def test_a_run_has_the_default_state_and_its_callback_the_callers(unusual):
    x = np.random.default_rng(0).standard_normal((32, 3), np.float32)
    data = x * np.float32([1, 1, TINY]), x[:, 0] > 0
    options = {"model": "logreg", "dataset": data, "format": "e4m3", "n_epochs": 2, "batch_size": 8}
    expected, seen = halp.train(**options), []
    with unusual():
        run = halp.train(**options, on_epoch=lambda row: seen.append(state()))
        assert seen == [state()] * 2
    assert seen[0] != state()
    assert run.epochs.train_loss.tolist() == expected.epochs.train_loss.tolist()
    for name, weights in expected.parameters.items():
        assert run.parameters[name].tobytes() == weights.tobytes()


def test_halp_array(unusual):
    def compute():
        a = halp.array([1.01, TINY, 3] * 20, "bf16")
        a[0] = a[1] * 2
        wide = halp.array([5e-324, 1], "fp64")
        arrays = [a / 3 + TINY, -a, abs(a[1]), a % 2, np.sin(a), a[:2].sum(), a[:2].max(), a.T]
        arrays += [np.sort(a), np.where(a < 1, a, TINY), wide * 3, wide[0] * 3, a[1].copy()]
        plain = [a > 0, a[1] > 0, bool(a[1]), wide[0] > 0, a.codes(), a[1].item(), np.argmin(a[:2])]
        plain += [halp.ulp(0, "fp64"), halp.nextafter(0, 1, "bf16"), halp.decode(1, "bf16")]
        plain += [halp.round(x, "bf16") for x in (TINY, single, complex_single)]
        return [np.asarray(x).tobytes() for x in arrays + plain], a.flags

    single, complex_single = np.float32(TINY), np.complex64(TINY)
    with unusual():
        before = state()
        found = compute()
        assert state() == before
    assert found == compute()
