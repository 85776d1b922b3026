"""Seeded properties: however a data set is written, halp reads the same numbers, bit for bit.

Python's csv and NumPy write the files, and zlib gives the checksum that the trace must have.
"""

import csv
import gzip
import io
import random
import zipfile

import numpy as np
import pytest

from support.own_data import checksum, classes_of, read

WHOLE = "--test-fraction 0"
TEXTS = ["cat", 'say "hi"', "a,b;c|d", "$(touch x)", "=1+1", "it's", "Größe 猫", "-", "#tag"]
NUMBERS = {-1: ["-1", "-1.0"], 1: ["1", "+1", "1.0", "1e0"], 2: ["2"], 10: ["10", "10.00"]}


def random_inputs(rng, rows, features):
    """From subnormals to 1e300, with whole numbers, zeros and short decimals among them."""
    draws = [
        lambda: rng.gauss(0, 1),
        lambda: rng.gauss(0, 1) * 10.0 ** rng.randint(-320, 300),
        lambda: round(rng.uniform(-999, 999), 3),
        lambda: float(rng.randint(-9, 9)),
        lambda: 0.0,
    ]
    inputs = [[rng.choice(draws)() for _ in range(features)] for _ in range(rows)]
    inputs[-1][-1] = 0.25  # It settles the decimal mark, and LIBSVM's width.
    return inputs


def random_labels(rng, rows, kinds):
    return list(kinds) * 2 + rng.choices(list(kinds), k=rows - 2 * len(kinds))


def save_text(rng, path, lines):
    end = rng.choice(["\n", "\r\n", "\r"])
    text = end.join(lines) + rng.choice(["", end, 3 * end])
    content = text.encode(rng.choice(["utf-8", "utf-8", "utf-8-sig", "utf-16"]))
    path.write_bytes(gzip.compress(content) if rng.random() < 0.3 else content)
    return path


@pytest.mark.parametrize("seed", range(60))
def test_a_table_in_any_dialect(halp, tmp_path, seed):
    rng = random.Random(seed)
    rows, features = rng.choice([20, 30, 1500]), rng.randint(1, 5)
    inputs = random_inputs(rng, rows, features)
    numeric = rng.random() < 0.5
    labels = random_labels(rng, rows, NUMBERS if numeric else rng.sample(TEXTS, 3))
    delimiter, mark = rng.choice([",.", ",.", ",,", ";,", ";,", ";.", "\t.", "\t,", "|."])
    header = rng.random() < 0.7
    place = rng.randint(0, features) if header else features
    quoting = rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
    pad, before, after = rng.choice(["", "", " "]), rng.choice([0, 0, 1]), rng.choice([0, 0, 2])

    def line(cells, label=None):
        cells = [*cells] if label is None else [*cells[:place], label, *cells[place:]]
        cells = [""] * before + [pad + cell + pad for cell in cells] + [""] * after
        text = io.StringIO()
        csv.writer(text, delimiter=delimiter, quoting=quoting, lineterminator="").writerow(cells)
        return text.getvalue()

    lines = rng.choice([[], ["My data", ""], [line(["Export"] + [""] * features)], ["# a note"]])
    if header:
        lines.append(line([f"size {j}, cm" for j in range(features)], "Label"))
    for row, label in zip(inputs, labels, strict=True):
        text = rng.choice(NUMBERS[label]).replace(".", mark) if numeric else label
        spell = rng.choice([repr, "{:.17E}".format, "{:+}".format])
        lines.append(line([spell(x).replace(".", mark) for x in row], text))
        if rng.random() < 0.1:
            lines.append(rng.choice(["", "  ", delimiter * features]))

    config = read(halp, save_text(rng, tmp_path / "table.txt", lines), WHOLE)
    assert config["data_checksum"] == checksum((inputs, classes_of(labels)))
    assert config["class_names"] == [str(label) for label in sorted(set(labels))]


@pytest.mark.parametrize("seed", range(15))
def test_libsvm_in_any_style(halp, tmp_path, seed):
    rng = random.Random(seed)
    inputs = random_inputs(rng, 30, rng.randint(1, 12))
    inputs[0][0] = 1.0
    regression = seed % 3 == 0
    labels = [rng.gauss(0, 9) for _ in inputs] if regression else random_labels(rng, 30, NUMBERS)
    first, query = rng.choice([0, 1]), rng.choice([[], ["qid:7"]])
    lines = rng.choice([[], ["# Column indices are one-based", "#"]])
    for row, label in zip(inputs, labels, strict=True):
        pairs = [f"{j}:{x!r}" for j, x in enumerate(row, first) if x != 0 or str(x) == "-0.0"]
        rng.shuffle(pairs)
        text = repr(label) if regression else rng.choice(NUMBERS[label])
        words = rng.choice([" ", "\t", "  "]).join([text, *query, *pairs])
        lines += [words + rng.choice(["", " ", " # 9:9"])] + [""] * (rng.random() < 0.1)

    path = save_text(rng, tmp_path / "a1a", lines)
    config = read(halp, path, WHOLE, "--model linreg" * regression)
    targets = labels if regression else classes_of(labels)
    assert config["data_checksum"] == checksum((inputs, targets))


class Stream(io.BytesIO):
    """A zip that is written to this has its sizes after each member."""

    def seek(self, *_):
        raise OSError


TYPES = ["?", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f2", "f4", "f8"]


@pytest.mark.parametrize("seed", range(2 * len(TYPES)))
def test_npz_of_any_type_and_order(halp, tmp_path, seed):
    rng = random.Random(seed)
    kind = np.dtype(TYPES[seed // 2]).newbyteorder("<>"[seed % 2])
    shape = (12, *rng.choice([(), (40,), (3, 4), (2, 3, 2)]))
    inputs = np.frombuffer(rng.randbytes(int(np.prod(shape)) * kind.itemsize), kind).reshape(shape)
    if kind.kind == "f":
        inputs = np.where(np.isfinite(inputs), inputs, 1)
    if kind.kind in "iu" and kind.itemsize == 8:
        inputs = inputs >> 11 << 11
    inputs = np.array(inputs, kind, order=rng.choice("CF"))
    names = rng.choice([["a", "Größe 猫😀"], [b"no", b"yes"], [False, True], [-1, 1], [1.0, 2.0]])
    labels = np.array(random_labels(rng, 12, names))
    labels = labels.astype(labels.dtype.newbyteorder(kind.byteorder)).reshape(12, *[1][: seed % 2])
    keys = rng.choice([("X", "y"), ("x_train", "y_train"), ("data", "target"), ("arr_0", "arr_1")])

    file = rng.choice([io.BytesIO, Stream])()
    with zipfile.ZipFile(file, "w", rng.choice([zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])) as npz:
        for key, array in zip(keys, (inputs, labels), strict=True):
            with npz.open(f"{key}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, version=(1 + seed % 3, 0))
    path = tmp_path / "set.npz"
    path.write_bytes(gzip.compress(file.getvalue()) if seed % 5 == 0 else file.getvalue())
    config = read(halp, path, WHOLE)
    assert config["data_checksum"] == checksum((inputs.astype(float), classes_of(labels)))


@pytest.mark.parametrize("seed", range(15))
def test_a_bad_cell_is_named_by_line_and_column(halp, tmp_path, seed):
    rng = random.Random(seed)
    rows = [[*map(repr, row), str(i % 2)] for i, row in enumerate(random_inputs(rng, 150, 3))]
    row, column = rng.choice([0, 1, 149, rng.randrange(150)]), rng.randrange(4)
    rows[row][column] = rng.choice(["", "NA", "nan", "?", "inf", "1e999", "1e-999", "1.2.3", "l2"])
    above = rng.choice([[], [["a", "b", "c", "d"]], [["Title"], [], ["a", "b", "c", "d"]]])
    path = save_text(rng, tmp_path / "bad.csv", [",".join(cells) for cells in above + rows])
    result = halp("train --dataset", path)
    assert result.status == 2
    assert f"line {len(above) + row + 1}, column {column + 1}:" in result.stderr
