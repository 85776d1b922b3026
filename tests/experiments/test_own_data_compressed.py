"""Compressed data files: each kind is read, and refused if it is cut short or damaged."""

import bz2
import gzip
import lzma
import random

import pytest

from support.own_data import assert_refused, checksum, read

ROWS = [[i * 0.37 % 1, i % 3] for i in range(30)]
TEXT = "".join(f"{y} 1:{x!r}\n" for x, y in ROWS).encode()
EXPECTED = checksum(tuple(zip(*ROWS, strict=True)))
PACKERS = {
    "gz": gzip.compress,
    "stored.gz": lambda content: gzip.compress(content, 0),
    "bz2": bz2.compress,
    "xz": lzma.compress,
}
# What the programs of these names make of "1.5,a\n2.5,b\n".
SAMPLES = {
    "zstd": "28b52ffd0458610000312e352c610a322e352c620ae5608826",
    "lz4": "04224d186440a70c000080312e352c610a322e352c620a000000004f478eee",
    "lzma": "5d00008000ffffffffffffffff00188b830f3582a3463c34442c7fde7ffffde1e000",
}


@pytest.mark.parametrize("kind", PACKERS)
@pytest.mark.parametrize("members", [1, 3])
def test_whole_and_damaged_streams(halp, tmp_path, kind, members):
    path, size = tmp_path / f"a1a.{kind}", -(-len(TEXT) // members)
    parts = [PACKERS[kind](TEXT[at : at + size]) for at in range(0, len(TEXT), size)]
    whole = b"".join(parts)
    path.write_bytes(whole)
    assert read(halp, path, "--test-fraction 0")["data_checksum"] == EXPECTED

    def flipped(at):
        return whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :]

    first = len(parts[0])
    faults = [
        whole[:-1],
        whole[: first - 9],
        whole + b"junk",
        flipped(first // 2),
        flipped(first - 6),
    ]
    if members > 1:
        faults += [whole[: first + 3], flipped(first), flipped(len(whole) - len(parts[-1]) // 2)]
    for content in faults:
        path.write_bytes(content)
        assert_refused(halp("train --dataset", path), "cut short|damaged")


@pytest.mark.parametrize("kind", SAMPLES)
def test_other_compressions_need_no_program(halp, tmp_path, monkeypatch, kind):
    monkeypatch.setenv("PATH", str(tmp_path))
    path, whole = tmp_path / "table", bytes.fromhex(SAMPLES[kind])
    path.write_bytes(whole)
    assert read(halp, path, "--test-fraction 0")["data_checksum"] == checksum(([1.5, 2.5], [0, 1]))
    path.write_bytes(whole[:-3])
    assert_refused(halp("train --dataset", path), "cut short")


def test_gzip_members_may_start_anywhere_in_a_piece_that_is_read(halp, tmp_path):
    """The reader takes 2^17 bytes at a time. A stored member of n bytes takes a few more."""
    path = tmp_path / "a1a.gz"
    overhead = len(gzip.compress(bytes(2**17 - 40), 0)) - (2**17 - 40)
    for shift in random.Random(0).sample(range(-11, 10), 8):
        comment = b"#" * (2**17 + shift - overhead - 1) + b"\n"
        path.write_bytes(gzip.compress(comment, 0) + gzip.compress(TEXT))
        assert read(halp, path, "--test-fraction 0")["data_checksum"] == EXPECTED


def test_a_file_that_is_compressed_twice_is_refused(halp, tmp_path):
    (tmp_path / "a1a").write_bytes(bz2.compress(gzip.compress(TEXT)))
    assert_refused(halp("train --dataset", tmp_path / "a1a"), "compressed twice")
