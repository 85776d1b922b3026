"""A data file that is too large, or says that it is, is refused within a little memory."""

import gzip
import io
import struct
import zipfile

import numpy as np
import pytest

from support import idx
from support.own_data import assert_refused, train_in_little_memory


def npz(shape, claimed_bytes=None):
    """One with sixteen bytes of inputs, whatever their header or the zip's says."""
    header, file = io.BytesIO(), io.BytesIO()
    np.lib.format.write_array_header_1_0(
        header, {"descr": "<f8", "fortran_order": False, "shape": shape}
    )
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("X.npy", header.getvalue() + bytes(16))
        archive.writestr("y.npy", b"")
    content = bytearray(file.getvalue())
    if claimed_bytes:
        struct.pack_into("<I", content, 22, claimed_bytes)
    return content


def repeated(piece, mebibytes):
    """A gzip file of many members, whose last four bytes tell only of the last."""
    return gzip.compress(piece * ((1 << 20) // len(piece))) * mebibytes


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: b"1 1000000000000:1\n", "line 1, column 2.*limit of 1048576 features"),
        (lambda: b"1 " + b"9" * 30 + b":1\n", "limit of 1048576 features"),
        (lambda: b"1 1000000:1\n" * 100000, "537 examples.*536870912 numbers"),
        (lambda: b"1 1000000:1\n0 1:1\n" * 200, "too large for the memory: it needs"),
        (lambda: b"1," * (2**20 + 1) + b"1", "limit of 1048577 columns"),
        (lambda: b"".join(b"1,%d\n" % i for i in range(100001)), "limit of 100000 classes"),
        (lambda: repeated(b"1", 3000), "line above the limit of 33554432 bytes"),
        (lambda: repeated(b"\0", 3000), "not text"),
        (lambda: repeated(b"1," * 63 + b"1\n", 3000), "too large for the memory: it needs"),
        (lambda: npz((2**31, 784)), r"\(2147483648, 784\) does not fit the 16 bytes"),
        (lambda: npz((2**63 + 1, 2)), "does not fit the 16 bytes"),  # Modulo 2^64 it would.
        (lambda: npz((2,), 2**31 + 1), "limit of 2147483648 bytes"),
        (lambda: npz((2,), 2**31 - 1), "not a whole npz"),
    ],
)
def test_limits(halp, tmp_path, make, cause):
    (tmp_path / "big").write_bytes(make())
    assert_refused(train_in_little_memory(halp, "--sparse no --dataset", tmp_path / "big"), cause)


def test_a_sparse_file_is_held_to_the_limit_of_its_nonzeros(halp, tmp_path):
    (tmp_path / "big").write_bytes(b"1 1000000:1\n0 1:1\n" * 200)
    assert train_in_little_memory(halp, "--dataset", tmp_path / "big").status == 0
    (tmp_path / "big").write_bytes(repeated(b"1 1:1 2:1 3:1 4:1 5:1 9:1\n", 3000))
    assert_refused(train_in_little_memory(halp, "--dataset", tmp_path / "big"), "too large for the")


def test_sizes_are_checked_before_the_content(halp, tmp_path):
    path = tmp_path / "big"
    with path.open("wb") as file:
        file.truncate(2**31 + 1)
    assert_refused(train_in_little_memory(halp, "--dataset", path), "limit of 2147483648")
    path.write_bytes(repeated(b"1,0\n", 3000)[:-4] + struct.pack("<I", 3000 << 20))
    assert_refused(train_in_little_memory(halp, "--dataset", path), "3145728000 bytes when decomp")


@pytest.mark.parametrize(
    ("side", "mebibytes", "cause"),
    [(28, 0, "4 GB or more"), (1, 0, "cut short"), (1, 2048, "too large for the memory")],
)
def test_an_idx_header_that_claims_2_to_the_31_images(halp, tmp_path, side, mebibytes, cause):
    data = idx.write(tmp_path)
    header = gzip.compress(struct.pack(">4I", 0x803, 2**31, side, side))
    (data / "mnist" / idx.TRAIN_IMAGES).write_bytes(header + repeated(b"\0", mebibytes))
    assert_refused(train_in_little_memory(halp, "--data-dir", data), cause)
