"""Training on the user's files: columns, labels, splits, and what is refused as doubtful."""

import numpy as np
import pytest

from support.own_data import assert_refused, checksum, classes_of, config_of, read

WHOLE = "--test-fraction 0"
X = np.random.default_rng(0).normal(size=(40, 3)).round(2) * [1, 8, 64] + [0, 0, 1024]
LABELS = np.array(["no", "yes", "maybe", "yes"] * 10)
Y = classes_of(LABELS)


@pytest.fixture
def save(tmp_path):
    def write(content, name="data.csv"):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write


def table(inputs=X, labels=LABELS, delimiter=","):
    rows = [[*row, label] for row, label in zip(inputs.tolist(), labels, strict=True)]
    rows.insert(0, [*"abc"[: inputs.shape[1]], "kind"])
    return "".join(delimiter.join(map(str, row)) + "\n" for row in rows)


PAIR = ([[1.5, 2], [3, 4]], [0, 1])


@pytest.mark.parametrize(
    ("text", "flags", "expected"),
    [
        ("y,x1,x2\n0,1.5,2\n1,3,4", "", PAIR),
        ("x,y,kind\n1.5,2,a\n3,4,b", "", PAIR),
        ("a,1.5,2\nb,3,4", "--label-column 1", PAIR),
        ("1.5,a,2\n3,b,4", "--label-column -2", PAIR),
        ("Kind,p,q\na,1.5,2\nb,3,4", "--label-column kind", PAIR),
        ("n,p,q,k,u,v\nAl,1.5,2,a,,\nBo,3,4,b,x,", "--ignore-columns n,5-6", PAIR),
        (",p,q,k\n0,1.5,2,a\n1,3,4,b", "", PAIR),
        ("# p q k\n1.5e0  2 0\n  3\t4 1 ", "", PAIR),
        ("# label p q\n0 1.5 2\n1 3 4", "", PAIR),
        ("#label,p,q\n0,1.5,2\n1,3,4", "", PAIR),
        ("# k p q\n0 1.5 2\n1 3 4", "--label-column k", PAIR),
        ("# p q k\n1.5 2 0\n3 4 1", "--header yes", PAIR),
        ("0,1,2\n1.5,0,2\n3,1,4", "--header yes --label-column -2", PAIR),
        ('sep=;\n"p\nin cm";q;k\n1,5;2;a\n3;4;b', "", PAIR),
        ("Made today, by me, for you, at home\np,q,k\n1.5,2,a\n3,4,b", "", PAIR),
        ("p,q,k\ncm,cm,-\n1.5,2,a\n3,4,b", "--skip-lines 2", PAIR),
        ("400,410,k\n1.5,2,0\n3,4,1", "--header yes", PAIR),
        ("1.5,2,a b\n3,4,c\n5,6,a\u00a0 b", "", ([[1.5, 2], [3, 4], [5, 6]], [0, 1, 0])),
        ('"p" "q" "k"\n"7" 1.5 2 "a"\n"3" 3 4 "b"', "", PAIR),
        ('Title\n"label" "p" "q"\n"1" "a" 1.5 2\n"2" "b" 3 4', "", PAIR),
        ("p,q,k\nr1,1.5,2,a\nr2,3,4,b", "", PAIR),
        ("p\tq\tk\n1\t1.5\t2\ta\n2\t3\t4\tb", "", PAIR),
        ("k p q\n1 a 1.5 2\n2 b 3 4", "--header yes --label-column k", PAIR),
        ("1,5 cat\n3,5 dog", "--delimiter space", ([1.5, 3.5], [0, 1])),
        ("1,5 cat\n3,5 dog", "--delimiter comma", ([1, 3], [0, 1])),
        ("p,q,spam\n1.5,2,ham\n3,4,spam", "", PAIR),
        ("1.5, 2, a\n3, 4, b", "", PAIR),
        ("Iris 2024\np,q,k\n1.5,2,a\n3,4,b", "", PAIR),
        ("1.5,2,target\n3,4,x", "", PAIR),
        ("0x1.8p0,2.0D+00,a\n3,4,b", "", PAIR),
        ("p,q,k\nTrue,\u22122,a\nFALSE,4,b", "", ([[1, -2], [0, 4]], [0, 1])),
        ("1.234;a\n2.000;b", "--decimal point", ([1.234, 2], [0, 1])),
        ("1.234;a\n2 000,5;b", "--decimal comma", ([1234, 2000.5], [0, 1])),
        ("1,NA\n2,01\n3,1\n4,na", "--text-labels", ([1, 2, 3, 4], [2, 0, 1, 3])),
        ("1,5;0,25\n3;-7", "--model linreg", ([1.5, 3], [0.25, -7])),
        ("é,q,k\n1.5,2,a\n3,4,ß".encode("cp1252"), "--encoding windows-1252", PAIR),
    ],
)
def test_tables(halp, save, text, flags, expected):
    assert read(halp, save(text), WHOLE, flags)["data_checksum"] == checksum(expected)


@pytest.mark.parametrize(
    ("text", "flags", "cause"),
    [
        ("1.234;a\n2.000;b", "", "line 1, column 1: '1.234'.*--decimal"),
        ("7\t1,234\ta\n7\t2,000\tb", "", "line 1, column 2: '1,234'.*--decimal"),
        ("1,5;a\n2.5;b", "", "line 2, column 1: '2.5'.*--decimal"),
        ("1,5;a\n2.5;b", "--decimal comma", "line 2, column 1: '2.5' does not fit"),
        ("400,nm,k\n1,2,0\n3,4,1", "", "line 1, column 2.*--header"),
        ("0,1,2\n5,6,0\n7,8,1", "", "line 1.*--header"),
        ("2,3,k\n" + "1,2,a\n3,4,b\n" * 5, "", "line 1, column 3.*--header"),
        ("1,2\n1,2,a\n3,4,b", "", "line 1, column 3.*--skip-lines 1"),
        ("p,k\n5,1,a\n3,3,b", "", "line 1, column 3.*--skip-lines 1.*--header yes"),
        ("My data\n1 5 a\n2 3 b", "", "line 1, column 3.*--skip-lines 1.*--header yes"),
        ("p,k\n0.5,1,a\n2,3,b", "--header yes", "line 1, column 1.*--skip-lines 1"),
        ("# p q k r\n1 2 0\n3 4 1", "--header yes", "line 1, column 1.*--skip-lines 1"),
        ("0,1,2\n0,1,5\n1,0,6", "--header yes --label-column 1", "is -2, and the other -3"),
        ("0,1,label\n7,5,0\n8,6,1", "--ignore-columns 1", "is -2, and the other -3"),
        (",p,y\nA,1,2\nB,3,4\nTotal,4,6", "--model linreg", "line 4, column 1: 'Total'"),
        ("None,None,a\n1,2,b\n3,4,a", "", "line 1, column 3.*label 'a'.*--header yes"),
        ("1,5 0\n2,5 1", "", "--delimiter comma or --delimiter space"),
        ("1,5 cat\n2,5 dog\n3,5 cat", "", "--delimiter comma or --delimiter space"),
        ("cat 1,5\ndog 2,5", "--label-column 1", "--delimiter comma or --delimiter space"),
        ("1 2 0\n3\t4\t1\n5\t6\t0", "", "line 1, column 1.*another delimiter"),
        ("1,a\n2,b\n3,#REF!", "", "line 3, column 2.*missing value"),
        ("1,a\n2,b\n3,\\N", "", "line 3, column 2.*missing value"),
        ("p,q,k\n1,2,a\n3,b\n5,6,a", "", "line 3, column 3: the row has 2"),
        ("p,q,k\n1,2,a\n3,4,b,c\n5,6,a", "", "line 3, column 4: the row has 4"),
        ("p,,k\n1,2,a\n3,4,b", "", "line 1, column 2: the column's name is missing"),
        ('p,k\n1,a\n2,"b\n3,a', "", "line 3, column 2: a quote is not closed"),
        ('p,k\n1,a\n2,"b\n3,a"', "", "line 3, column 2.*spans lines"),
        ('p,k\n1,a\n"2"5,b', "", "line 3, column 1.*closing quote"),
        ("k,p\na,1\nb,2", "", "line 2, column 1: 'a' is not a number.*--label-column 1"),
        ("class,p,label\n0,1,0\n1,2,1", "", "either column 1.*or column 3"),
        ("p,k\n1,a\n2,b", "--label-column z", "no column 'z'.*'p', 'k'"),
        ("1,a\n2,b", "--label-column 0", "count from 1 to 2"),
        ("1,0.5\n2,1", "", "line 1, column 2.*--model linreg"),
        ("1,0\n2,1\n3,l", "", "line 3, column 2.*--text-labels"),
        ("1,Yes\n2,no\n3,yes", "", "line 3, column 2.*only in case"),
        ("1,a\n2,a", "", "two classes"),
        ("1,a\n2,b\n3,c", "-c 2", "3 classes"),
        ("1,a\n2,b", "--model linreg", "line 1, column 2: 'a' is not a number"),
        ("1,a\n2,b", "--model lenet", "takes images"),
        ("1,a\n2,b", "--test-fraction 1", "--test-fraction"),
        ("1,a\n2,b", "--encoding utf-8//IGNORE", "unknown --encoding"),
        (b"1,a\n2,\xe9", "", "line 2, byte 3.*--encoding"),
        ("p,k\n", "", "no examples"),
        ("", "", "is empty"),
        (b"BZh91AY&SY" + bytes(20), "", "cut short or damaged"),
        ("1 0:2\n0 1:3", "--data-format libsvm --index-base 1", "does not fit --index-base 1"),
        ("1 1:2\n0 2:3", "--data-format libsvm --label-column 2", "Leave out --label-column"),
        ("1 1:2 3:4 1:5", "--data-format libsvm", "line 1, column 4: the index 1 is.*twice"),
        ("1 1:2\n2:3", "--data-format libsvm", "line 2, column 1: the label is missing"),
        ("1 1:2\n0 2:", "--data-format libsvm", "line 2, column 2: the value is missing"),
        ("1 1:2\n0 -2:1", "--data-format libsvm", "line 2, column 2.*not index:value"),
        ("1,2 1:2", "--data-format libsvm", "one label"),
        ("1,a\n2,b", "--data-format npz", "not a whole npz"),
    ],
)
def test_doubtful_text_is_refused(halp, save, text, flags, cause):
    assert_refused(halp("train --dataset", save(text), flags), cause)


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        ({"X": X, "y": LABELS.astype(object)}, "'y'.*pickled"),
        ({"X": X + 0j, "y": Y}, "'X'.*<c16"),
        ({"X": X.astype(str), "y": Y}, "'X'.*text"),
        ({"X": np.where(X[7, 2] == X, np.nan, X), "y": Y}, r"X\[7, 2\]: nan"),
        ({"X": np.array([[1], [2**53 + 1]]), "y": [0, 1]}, r"X\[1, 0\]: 9007199254740993"),
        ({"X": X, "y": np.eye(3)[Y]}, r"'y'.*\(40, 3\)"),
        ({"X": X, "y": Y[1:]}, "each of the 40"),
        ({"A": X, "b": Y}, "--arrays X,Y among 'A', 'b'"),
        ({"X": X, "data": X, "y": Y}, "both 'X' and 'data'"),
        ({"X": X, "y": Y, "X_test": X[:, :2], "y_test": Y}, "'X_test' whose shape"),
    ],
)
def test_doubtful_arrays_are_refused(halp, tmp_path, arrays, cause):
    np.savez(tmp_path / "set.npz", **arrays)
    assert_refused(halp("train --dataset", tmp_path / "set.npz"), cause)


def test_a_damaged_npz_is_refused(halp, save, tmp_path):
    np.savez(tmp_path / "set.npz", X=X, y=Y, X_test=X, y_test=Y)
    whole = (tmp_path / "set.npz").read_bytes()
    flipped = whole[:300] + bytes([whole[300] ^ 1]) + whole[301:]
    for content in (flipped, whole[:500], whole[: whole.index(b"X_test") - 30]):
        assert_refused(halp("train --dataset", save(content, "bad.npz")), "not a whole npz")


def test_flags_for_files_need_one(halp):
    assert_refused(halp("train --dataset synthetic --standardize"), "need a file as --dataset")
    assert_refused(halp("train --dataset Absent.csv"), "Absent.csv' cannot be opened")


def test_an_npz_with_its_own_test_images(halp, tmp_path):
    images = np.random.default_rng(0).integers(256, size=(6, 28, 28), dtype=np.uint8)
    path = tmp_path / "set.npz"
    np.savez_compressed(
        path, x_train=images[:4], y_train=Y[:4], x_test=images[4:], y_test=Y[:2], pickled=[{}]
    )
    config = read(halp, path, "--model lenet")
    assert config["data_checksum"] == checksum((images[:4], Y[:4]), (images[4:], Y[:2]))
    assert "not used: 'pickled'" in config["stderr"]
    config = read(halp, path, WHOLE, "--arrays x_test,y_test")
    assert config["data_checksum"] == checksum((images[4:], classes_of(Y[:2])))


def test_a_test_file_is_matched_with_the_training_file(halp, save):
    train = save("id,p,q,k\n7,1,2,a\n8,3,4,b\n9,5,6,c")
    flags = ("--ignore-columns id --test-data",)
    expected = checksum(([[1, 2], [3, 4], [5, 6]], [0, 1, 2]), ([[7, 8.5]], [2]))
    for text in ("k;q;p\nc;8,5;7", "0,7,8.5,c"):
        assert read(halp, train, *flags, save(text, "t.csv"))["data_checksum"] == expected
    for text, cause in [
        ("p,k\n7,c", "lacks the training file's column 3"),
        ("p,q,r,k\n7,8,9,c", "line 1, column 3: the training file has no column 'r'"),
        ("7,8,c", "3 columns, but the training file has 4"),
        ("p,q,k\n7,8,A", "line 2, column 3.*only in case"),
        ("p,q,k\n7,8,a\n7,8,aa", "t.csv' at line 3, column 3.*--n-classes 4"),
    ]:
        assert_refused(halp("train --dataset", train, *flags, save(text, "t.csv")), cause)
    config = read(halp, train, *flags, train.with_name("t.csv"), "-c 4")
    assert config["class_names"] == ["a", "b", "c", "aa"]


def test_libsvm_files_share_their_indices(halp, save):
    one, zero = save("+1 1:5\n-1 2:6", "a"), save("1 0:7 3:8\n-1 1:9", "a.t")
    for train, test in [(one, zero), (zero, one)]:
        result = halp("train --dataset", train, "--test-data", test)
        assert_refused(result, "a' has no index 0.*--index-base 0 or --index-base 1")
    test = [[7, 0, 0, 8], [0, 9, 0, 0]], [1, 0]
    for base, rows in enumerate([[[0, 5, 0, 0], [0, 0, 6, 0]], [[5, 0, 0, 0], [0, 6, 0, 0]]]):
        config = read(halp, one, f"--index-base {base} --test-data", zero)
        assert config["data_checksum"] == checksum((rows, [1, 0]), test)


def test_a_split_is_a_seeded_partition_in_file_order(halp, save):
    inputs, labels = X[:10], LABELS[:10]
    path = save(table(inputs, labels))
    held = [np.isin(range(10), [i, j]) for i in range(10) for j in range(i)]
    partitions = {checksum((inputs[~h], Y[:10][~h]), (inputs[h], Y[:10][h])) for h in held}
    sums = [read(halp, path, f"--split-seed {seed}")["data_checksum"] for seed in range(4)]
    assert len(set(sums)) > 1
    assert set(sums) <= partitions
    assert read(halp, path, "--seed 7 --shuffle")["data_checksum"] == sums[0]
    assert read(halp, path, "--test-fraction 0.5")["test_size"] == 5


@pytest.mark.parametrize("scale", [1, 2.0**900, 2.0**-900])
def test_standardising_uses_the_training_examples_alone(halp, save, scale):
    inputs = X * [1, 0, 1] + [0, 0.1, 0]
    # NumPy adds the rows of a matrix in order, as halp does, so every bit must agree.
    mean, deviation = inputs[:20].mean(axis=0), inputs[:20].std(axis=0)
    mean[1], deviation[1] = 0.1, 1
    expected = (inputs - mean) / deviation
    inputs = inputs * [scale, 1, 1]
    train, test = save(table(inputs[:30], LABELS[:30])), save(table(inputs[30:], LABELS[30:]), "t")
    config = read(halp, train, "--standardize --no-shuffle --train-limit 20 --test-data", test)
    assert config["data_checksum"] == checksum((expected, Y))


def test_the_header_says_what_was_read(halp, save):
    rows = [f'{i},{i % 7},"{"=$(x) " if i < 60 else "b"}\x1b"' for i in range(120)]
    config = read(
        halp,
        save("\n".join(["My title", "id,p,kind", *rows]), "Mixed Case.csv"),
        "--keep-columns id",
    )
    assert config["class_names"] == ["=$(x) \x1b", "b\x1b"]
    for words in [
        "Mixed Case.csv (examples of shape [2] in fp32): 96 training and 24 test examples",
        "header on line 2; labels in column 3 ('kind')",
        "2 classes: '=$(x) ?', 'b?'",
    ]:
        assert words in config["stderr"]
    assert "My title" not in str(config)


@pytest.mark.parametrize(
    ("text", "flags", "words"),
    [
        (table()[:-2], "", "line 41, column 4: the label 'ye' is a class of one.*--n-classes 4"),
        ("1,1\n2,0\n" * 9 + "3,1.0\n4,11", "", "line 20, column 2: the label '11' is a class of"),
        ("".join(f"0.5,{i // 2 * i}\n" for i in range(30)), "", "class of one.*--model linreg"),
        (",p,y\nA,1,2\nB,3,4\nMean,2,3", "--model linreg", "line 4, column 1: 'Mean'"),
        (",p,y\nSum,4,6\nMean,2,3\nA,1,2\nB,3,4", "--model linreg", "names a row of totals"),
        ("1,2\n5,4\n2,1\n3,3\n11,10", "--model linreg", "line 5, column 1.*sum of the others"),
    ],
    ids=["cut short", "slip", "numbers", "mean", "two totals", "total"],
)
def test_what_may_be_a_slip_is_refused(halp, save, text, flags, words):
    assert_refused(halp("train --dataset", save(text), flags), words)


def test_a_class_of_one_example_can_be_confirmed(halp, save):
    assert read(halp, save(table()[:-2]), "-c 4")["class_names"] == ["maybe", "no", "ye", "yes"]


def test_a_clean_table_has_no_warning(halp, save):
    assert "warning" not in read(halp, save(table(X, ["average", "good"] * 20)))["stderr"]


def test_a_time_in_a_title_does_not_make_a_table_libsvm(halp, save):
    path = save("Exported 12:30\n" + table(), "data.txt")
    assert read(halp, path, WHOLE)["data_checksum"] == checksum((X, Y))


def test_images_with_their_channels_first(halp, tmp_path):
    np.savez(tmp_path / "set.npz", X=np.zeros((4, 3, 8, 8)), y=Y[:4])
    for model in ("resnet", "lenet"):
        result = halp("train --model", model, "--dataset", tmp_path / "set.npz")
        assert_refused(result, r"3 high, 8 wide and with 8 channels.*transpose\(0, 2, 3, 1\)")


def test_a_run_resumes_on_the_same_numbers_only(halp, save, tmp_path):
    run = ("--model mlp --hidden 4 --solver halp -bs 8 --standardize --dataset",)
    saved = ("--checkpoint-dir", tmp_path / "saved")
    whole = halp.train(*run, save(table()), "-e 2")
    halp.train(*run, save(table()), "-e 1", *saved)
    changed = halp("train", *run, save(table(X[::-1])), "-e 2 --resume", *saved)
    assert_refused(changed, "data_checksum")
    twin = save("Title\n" + table(delimiter=";"), "twin.csv")
    resumed = halp.train(*run, twin, "--delimiter ; -e 2 --resume", *saved)
    assert resumed[-1] | {"train_seconds": 0} == whole[-1] | {"train_seconds": 0}


def test_a_run_on_a_file_is_inspected_and_audited(halp, save, tmp_path):
    path, trace = save(table(X[:, :2], X[:, 2] / 1024)), tmp_path / "run.h5"
    flags = (
        "--model linreg --solver halp -e 2 -bs 8 --standardize --split-seed 3 --label-column kind"
    )
    halp.train(flags, "--trace-snapshots --trace run.h5 --dataset data.csv", cwd=tmp_path)
    assert config_of(trace)["dataset"] == "data.csv"
    assert "data.csv" in halp.ok("inspect", trace).stdout
    halp.ok("audit", trace)
    (tmp_path / "moved").mkdir()
    path.rename(tmp_path / "moved/data.csv")
    halp.ok("audit", trace, "--data-dir", tmp_path / "moved")
    save(table(X[:, :2], X[:, 2]))
    assert_refused(halp("audit", trace), "the data are not the run's.*data.csv")
