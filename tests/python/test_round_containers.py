"""halp.round on single numbers, complex numbers and sparse matrices, and into `out`."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

halp = pytest.importorskip("halp")

pytestmark = pytest.mark.filterwarnings("error")

X = np.random.default_rng(0).standard_normal((40, 64))
Z = X + 1j * X[::-1] / 100


@pytest.mark.parametrize("kind", [float, int, np.float64, np.float32])
@pytest.mark.parametrize("format", ["e4m3fn", "bf16", "e9m3", "int8", "mxfp4"])
def test_a_number_rounds_as_an_array_does(kind, format):
    for seed, x in enumerate(map(kind, 300 * X[0])):
        for rounding in ("near", "down", "stoc"):
            settings = format, rounding, seed % 2, seed
            expected = halp.round(np.array([x]), *settings)[0]
            assert_array_equal(halp.round(x, *settings), expected, strict=True)


@pytest.mark.parametrize("dtype", [np.complex64, np.complex128])
@pytest.mark.parametrize(("format", "axis"), [("e4m3", -1), ("mxfp4", -1), ("mxfp4", 0)])
def test_the_parts_of_complex_numbers_are_rounded_apart(dtype, format, axis):
    z = Z.astype(dtype).T
    real, imag = (halp.round(part, format, axis=axis) for part in (z.real, z.imag))
    assert_array_equal(halp.round(z, format, axis=axis), real + 1j * imag, strict=True)


def test_complex_numbers_and_lists():
    assert halp.round(0.1 + 1.05j, "e4m3") == 0.1015625 + 1j
    assert halp.round([complex(1, 999)], "e4m3").tolist() == [complex(1, np.inf)]
    z = halp.round(np.full(200, 1.06 + 1.06j), "e4m3", "stoc", seed=0)
    assert (z.real != z.imag).any()


def test_a_complex_tensor():
    torch = pytest.importorskip("torch")
    z = torch.from_numpy(Z).conj()
    assert_array_equal(halp.round(z, "mxfp4").numpy(), halp.round(Z.conj(), "mxfp4"), strict=True)


@pytest.mark.parametrize("layout", ["csr", "csc", "coo", "bsr", "lil", "dok", "dia"])
@pytest.mark.parametrize("kind", ["matrix", "array"])
def test_a_sparse_matrix_keeps_its_class(layout, kind):
    dense = np.triu(X[:6, :8]).astype(np.float32)
    x = getattr(pytest.importorskip("scipy.sparse"), f"{layout}_{kind}")(dense)
    found = halp.round(x, "e4m3")
    assert type(found) is type(x)
    assert_array_equal(found.toarray(), halp.round(dense, "e4m3"), strict=True)
    assert_array_equal(x.toarray(), dense)


def test_duplicate_entries_are_summed_before_rounding():
    x = pytest.importorskip("scipy.sparse").coo_array(([1j, 0.05j, 0.05j], ([0] * 3, [0] * 3)))
    assert halp.round(x, "e4m3").toarray() == 1.125j
    assert x.nnz == 3
    for format in ("mxfp4", "e8m0"):
        with pytest.raises(halp.InputError, match="toarray"):
            halp.round(x, format)
    with pytest.raises(halp.InputError, match="toarray"):
        halp.array(x, "fp16")


def test_scipy_is_not_needed():
    code = "import sys; sys.modules['scipy'] = None; import halp; halp.round([1j], 'fp16')"
    code += "; a = halp.array([1], 'fp16'); a @ a"
    folder = Path(halp.__file__).parents[1]
    done = subprocess.run([sys.executable, "-c", code], cwd=folder, capture_output=True)
    assert (done.returncode, done.stderr) == (0, b"")


@pytest.mark.parametrize("format", ["e4m3", "mxfp4"])
def test_out(format):
    expected = halp.round(X, format, "stoc", seed=1)
    same, shifted = X.copy(), np.append(X, 0)
    overlap = shifted[:-1].reshape(X.shape), shifted[1:].reshape(X.shape)
    others = [np.empty(X.shape, np.float16), np.empty(X.shape, order="F"), np.empty_like(Z)]
    for x, out in [(same, same), overlap, *((X, out) for out in others)]:
        assert halp.round(x, format, "stoc", seed=1, out=out) is out
        assert_array_equal(out, expected)
    z = Z.copy()
    assert_array_equal(halp.round(z, format, out=z), halp.round(Z, format))


@pytest.mark.parametrize(
    ("x", "out", "message"),
    [
        ([1.0, 2], np.zeros(3), "out has the shape"),
        ([1.0, 2], np.zeros(2, int), "out has the dtype"),
        ([1j, 2], np.zeros(2), "out has the dtype"),
        ([1, 1e30], np.zeros(2, np.float16), "float16 cannot hold. Give an out of float64"),
        ([1.0, 2], np.broadcast_to(0.0, 2), "written to"),
        ([1.0, 2], [0, 0], "must be a NumPy array"),
    ],
)
def test_a_bad_out_is_named_and_left_alone(x, out, message):
    with pytest.raises(halp.InputError, match=message):
        halp.round(x, "bf16", out=out)
    assert not np.any(out)
