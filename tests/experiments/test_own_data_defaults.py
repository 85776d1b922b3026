"""Own data under default settings: what would give a wrong result is mended or refused."""

import itertools
import unicodedata

import numpy as np
import pytest

from support.own_data import assert_refused, checksum, config_of, read

WHOLE = "--test-fraction 0"
X = np.random.default_rng(0).normal(size=(40, 3)).round(3)
Y = np.repeat([0, 1], 20)
COUNT = np.arange(1, 41)
COMPOSED, DECOMPOSED = (unicodedata.normalize(form, "café") for form in ("NFC", "NFD"))


def lines(*columns, delimiter=","):
    rows = zip(*(np.asarray(column).tolist() for column in columns), strict=True)
    return "".join(delimiter.join(map(str, row)) + "\n" for row in rows)


def libsvm(inputs, labels):
    return lines(
        labels, *([f"{j}:{x}" for x in c] for j, c in enumerate(inputs.T, 1)), delimiter=" "
    )


@pytest.fixture
def save(tmp_path):
    def write(text, name="data.csv"):
        (tmp_path / name).write_text(text, encoding="utf-8")
        return tmp_path / name

    return write


@pytest.mark.parametrize(("above", "below"), list(itertools.permutations(",;\t| ", 2)))
@pytest.mark.parametrize("labels", [Y, np.array(["a", "b"])[Y]], ids=["numbers", "text"])
def test_a_row_is_never_a_title(halp, save, above, below, labels):
    text = f"p{above}kind\n" + lines(X[:6, 0], labels[:6], delimiter=above)
    path = save(text + lines(X[6:, 0], labels[6:], delimiter=below))
    if above + below == "\t ":  # Tabs count as spaces.
        assert read(halp, path, WHOLE)["data_checksum"] == checksum((X[:, 0], Y))
    else:
        assert_refused(halp("train --dataset", path), "delimiter")


@pytest.mark.parametrize(
    ("header", "inputs"),
    [
        ("2019,2020,2021,2022", X),
        ("2019,2020,2021,2022", (X * 900 + 2000).round()),
        ("1,2,3,4", X),
        ("400,532.5,1064,0", X),
    ],
)
def test_a_header_of_numbers(halp, save, header, inputs):
    targets = inputs[::-1, 0]
    path, flags = save(f"{header}\n" + lines(*inputs.T, targets)), "--model linreg"
    assert_refused(halp("train --dataset", path, flags), "line 1.*--header yes or --header no")
    assert read(halp, path, WHOLE, flags, "--header yes")["data_checksum"] == checksum(
        (inputs, targets)
    )
    assert read(halp, path, WHOLE, flags, "--header no")["train_size"] == 41


@pytest.mark.parametrize(
    "inputs",
    [
        X,
        np.sort(X, axis=0),
        COUNT[:, None],
        np.column_stack([COUNT**2, 3 * COUNT, 10 * COUNT]),
        np.where(X > 1, 255, 0).repeat(100, axis=1),
    ],
    ids=["plain", "sorted", "lone x", "rising", "pixels"],
)
def test_ordinary_tables_need_no_flag(halp, save, inputs):
    config = read(halp, save(lines(*inputs.T, Y)), WHOLE)
    assert config["data_checksum"] == checksum((inputs, Y))
    assert "warning" not in config["stderr"]


@pytest.mark.parametrize("name", ["patient_id", "PassengerId", "ID", "id number", "Unnamed: 0"])
def test_a_column_named_as_an_identifier(halp, save, name):
    path = save(f"ACID,{name},kind\n" + lines(X[:, 0], 7 * COUNT, Y))
    assert_refused(halp("train --dataset", path), "column 2.*--ignore-columns 2.*--keep-columns 2")


@pytest.mark.parametrize("count", [COUNT, 7 - COUNT, COUNT * 7 % 40], ids=["up", "down", "mixed"])
@pytest.mark.parametrize("kind", ["csv", "libsvm", "npz"])
def test_a_column_that_counts_the_rows(halp, save, tmp_path, kind, count):
    inputs = np.insert(X, 1, count, axis=1)
    path = save(libsvm(inputs, Y) if kind == "libsvm" else lines(*inputs.T, Y), f"data.{kind}")
    if kind == "npz":
        np.savez(path, X=inputs, y=Y)
    assert_refused(halp("train --dataset", path), "column 2 counts the rows.*--keep-columns 2")
    assert read(halp, path, WHOLE, "--ignore-columns 2")["data_checksum"] == checksum((X, Y))
    assert read(halp, path, WHOLE, "--keep-columns 2")["data_checksum"] == checksum((inputs, Y))


@pytest.mark.parametrize("kind", [np.float64, np.float32])
def test_a_column_of_rounding_noise_is_constant(halp, save, kind):
    low = kind(0.3)
    column = [float(low), float(np.nextafter(low, kind(1)))] * 20
    path, test = save(lines(column, Y)), save("0.4,1", "test.csv")
    config = read(halp, path, "--standardize --test-data", test)
    assert config["data_checksum"] == checksum((np.zeros(40), Y), ([0.4 - float(low)], [1]))


def test_small_differences_that_are_real_are_standardised(halp, save):
    path = save(lines(2**23 + Y, 1 + Y * 2.0**-40, Y))
    expected = checksum((np.column_stack([2 * Y - 1] * 2), Y))
    assert read(halp, path, WHOLE, "--standardize")["data_checksum"] == expected


def test_noise_around_zero_does_not_blow_up_a_test_value(halp, save):
    path, test = save(lines([0, 0.1 + 0.2 - 0.3] * 20, Y)), save("0.4,1", "test.csv")
    result = halp("train --standardize --dataset", path, "--test-data", test)
    assert_refused(result, "test value 0.4.*--ignore-columns")


def test_an_accent_has_one_spelling(halp, save):
    labels = [COMPOSED, DECOMPOSED, "tea", "tea"] * 10
    expected = checksum((X[:, 0], [0, 0, 1, 1] * 10))
    for name, flag in itertools.permutations([COMPOSED, DECOMPOSED]):
        path = save(f"is_{name},p,é{name}\n" + lines(labels, X[:, 0], X[:, 1]))
        for more in ("", "--text-labels"):
            config = read(
                halp, path, WHOLE, f"--label-column is_{flag} --ignore-columns é{flag}", more
            )
            assert config["class_names"] == [COMPOSED, "tea"]
            assert config["data_checksum"] == expected


def test_notes_hold_no_skipped_text(halp, save):
    path = save("Jane Roe's biopsies\np,kind\n" + lines(X[:, 0], Y))
    for flags in ("", "--skip-lines 1"):
        assert "Roe" not in str(read(halp, path, flags))


def test_a_synthetic_problem_that_would_take_hours_is_refused(halp):
    result = halp("train --dataset synthetic --samples 16384 --features 16000")
    assert_refused(result, "--samples 16384 by --features 16000")


# Sums of a few powers of two, so that the files are the same everywhere.
A, B = COUNT * 7 % 11 / 4, COUNT * 5 % 13 / 8
OLD_READINGS = {
    "order": (lines(A, B, Y), ""),
    "limits": (lines(A, B, Y), "--shuffle --train-limit 20 --test-limit 3 --standardize"),
    "title": ("p,q,k\n" + lines(A[:6], B[:6], Y[:6]) + lines(A, B, Y, delimiter=";"), ""),
    "years": ("2019,2020,2021\n" + lines(A, B, Y), "--model linreg -a 1e-8"),
    "id": ("id,q,k\n" + lines(COUNT, B, Y), ""),
    "noise": (lines([0.3, 0.1 + 0.2] * 20, B, Y), "--standardize"),
    "accent": (lines(A, [COMPOSED, DECOMPOSED] * 20), ""),
    "comma": ("1,5 cat\n2,5 dog\n" * 20, ""),
    "lone": (lines(A, B, Y) + "1,1,7\n", ""),
    "idle": (libsvm(np.column_stack([A, B]), Y), "--ignore-columns 1 --label-column 2"),
    "base": (libsvm(np.column_stack([A, B]), Y), "--test-data zero"),
}
# The checksum, and the last training and test losses, that halp 0.1 gave.
RELEASED = {
    "order": ("crc32:df086a12", 0.7278284691274166, 0.8669053018093109),
    "limits": ("crc32:d74cc8b0", 0.8215928959349791, 0.6065309569239616),
    "title": ("crc32:df086a12", 0.7278284691274166, 0.8669053018093109),
    "years": ("crc32:9c9757cc", 802.1248384328021, 0.2776325880549848),
    "id": ("crc32:8c67d7f8", 1.7799214571714401, 0.5742740035057068),
    "noise": ("crc32:98cd699c", 0.854229704476893, 0.5684360451996326),
    "accent": ("crc32:d38c2d6f", 0.8859890662133694, 0.7012414336204529),
    "comma": ("crc32:4d60223f", 0.8143337219953537, 0.9937703311443329),
    "lone": ("crc32:0933539f", 1.1158614814281465, 1.027865469455719),
    "idle": ("crc32:df086a12", 0.7278284691274166, 0.8669053018093109),
    "base": ("crc32:19336349", 0.7230421148240567, 0.9555620551109314),
}


@pytest.mark.parametrize("case", OLD_READINGS)
def test_edition_1_reads_as_the_release_did(halp, save, tmp_path, case):
    text, flags = OLD_READINGS[case]
    save(text, "data")
    save("0 0:1 1:2\n1 1:3", "zero")
    run = "--edition 1 -e 2 -bs 8 --dataset ./data --trace run.h5"
    last = halp.train(run, flags, cwd=tmp_path)[-1]
    found = config_of(tmp_path / "run.h5")["data_checksum"], last["train_loss"], last["test_loss"]
    assert found == RELEASED[case]


def test_a_row_number_with_gaps_is_refused(halp, save):
    path = save("row,a,label\n" + lines(np.delete(np.arange(44), [3, 9, 10, 30]), X[:, 0], Y))
    assert_refused(halp("train --dataset", path), "--keep-columns")


@pytest.mark.parametrize("delimiter", ",;")
def test_a_table_is_never_the_title_of_a_wider_one(halp, save, delimiter):
    labels = np.array(["cat", "dog"])[Y]
    wider = delimiter.join(["a", "b", "c", "label\n"]) + lines(*X.T, labels, delimiter=delimiter)
    path = save("a,label\n" + lines(X[:6, 0], labels[:6]) + wider)
    assert_refused(halp("train --dataset", path), "--skip-lines 7")
