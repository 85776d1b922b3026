"""Bad input gets status 2 and one message that names the cause, before any work."""

import gzip

import pytest

from support import idx
from support.own_data import assert_refused
from support.traces import RELEASED

EARLIER = (RELEASED / "trace-v1.h5").read_bytes()


@pytest.fixture
def data(tmp_path):
    return idx.write(tmp_path / "data")


@pytest.fixture
def refuses_to_train(halp, data, tmp_path):
    """Also checks that an earlier trace survives, even though the run was allowed to replace it."""

    def check(flags, cause):
        trace = tmp_path / "earlier.h5"
        trace.write_bytes(EARLIER)
        assert_refused(halp("train --data-dir", data, "--force --trace", trace, flags), cause)
        assert trace.read_bytes() == EARLIER
        assert set(tmp_path.iterdir()) == {data, trace}

    return check


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--format fp61", "unknown format 'fp61'"),
        ("--format fp8", "did you mean 'e4m3fn'"),
        ("--format mxfp5", "did you mean 'mxfp4'"),
        ("--lr 0.1", "did you mean '--alpha'"),
        ("--format e4m3fnn", "did you mean 'e4m3fn'"),
        ("--gradient-format bf166", "--gradient-format.*did you mean 'bf16'"),
        ("--format e12m3", "e12m3.*out of range"),
        ("--fromat fp16", "unknown flag '--fromat'.*did you mean '--format'"),
        ("--batch_size=5", "did you mean '--batch-size'"),
        ("--solver bc_svrg", "did you mean 'bc-svrg'"),
        ("--rounding stoch", "did you mean 'stoc'"),
        ("--model logerg", "did you mean 'logreg'"),
        ("--dataset minst", "did you mean 'mnist'"),
        ("--scaling tensors", "did you mean 'tensor'"),
        ("--delta-rule stabel", "did you mean 'stable'"),
        ("--alpha", "--alpha needs a value"),
        ("--alpha --json", "--alpha needs a value"),
        ("--paper=no", "--paper takes no value"),
        ("mnist", "unexpected argument 'mnist'"),
        ("--model linreg", "does not fit the data"),
        ("--n-classes 5", "5.*10|10.*5"),
        ("--center-format fp16", "fp32 or fp64"),
        ("--format fp64 --accumulate fp32", "--accumulate fp32 cannot hold"),
        ("--json --log-steps", "--json and --log-steps"),
        ("--cuda --device cpu", "contradicts"),
        ("--double-debug", "needs --rounding void"),
        ("--float-debug --rounding stoc", "needs --rounding near"),
        ("--float-debug --double-debug", "exclude each other"),
        ("--dataset synthetic --samples 5 --features 5", "--samples.*--features"),
        ("--dataset synthetic --condition-number 0.5", "--condition-number"),
    ],
)
def test_bad_flags(refuses_to_train, flags, cause):
    refuses_to_train(flags, cause)


COUNTS = ["-e", "-bs", "-T", "-c", "--threads", "--train-limit", "--test-limit"]


@pytest.mark.parametrize(
    ("flag", "value"),
    [(flag, value) for flag in COUNTS for value in ("0", "-1", "1.5", "99999999999")]
    + [(flag, value) for flag in ("-a", "-m", "--reg") for value in ("-1", "nan", "inf", "0,1")]
    + [("-a", "0"), ("-a", "1e999"), ("-s", "-1"), ("-s", "4294967296")],
)
def test_bad_numbers(refuses_to_train, flag, value):
    refuses_to_train(f"{flag} {value}", f"{flag}.*'{value}'")


def test_cuda_without_a_gpu(halp, data):
    result = halp("train --cuda --data-dir", data, env={"CUDA_VISIBLE_DEVICES": ""})
    assert_refused(result, "--cuda.*CPU")


def with_bad_checksum(content):
    packed = bytearray(gzip.compress(content))
    packed[-8] ^= 1
    return packed


@pytest.mark.parametrize(
    ("file", "spoil", "cause"),
    [
        (idx.TRAIN_IMAGES, lambda _: b"", "is empty"),
        (idx.TRAIN_IMAGES, lambda content: content[:10], "cut short"),
        (idx.TRAIN_IMAGES, lambda content: content[:-1], "cut short"),
        (idx.TEST_LABELS, lambda content: content[:-1], "cut short"),
        (idx.TRAIN_IMAGES, lambda content: gzip.compress(content)[:-50], "cut short"),
        (idx.TRAIN_IMAGES, lambda content: gzip.compress(content)[:-4], "cut short"),
        (idx.TRAIN_IMAGES, with_bad_checksum, "damaged"),
        (idx.TRAIN_IMAGES, lambda content: content + b"\0", "goes on after"),
        (idx.TRAIN_IMAGES, lambda content: content[:4] + b"\xff" * 12, "too large"),
        (idx.TRAIN_IMAGES, lambda _: b"<html>Not found</html>", "not an IDX file"),
        (idx.TRAIN_IMAGES, lambda _: idx.encode([1] * 50), "mislabelled"),
        (idx.TRAIN_LABELS, lambda _: idx.encode([[[1]]] * 50), "mislabelled"),
        (idx.TRAIN_LABELS, lambda _: idx.encode([1] * 49), "49 labels"),
        (idx.TRAIN_LABELS, lambda content: content[:-1] + b"\x0a", "example 49 the label 10"),
        (idx.TEST_IMAGES, lambda _: idx.encode([[[1]]] * 20), "shape"),
    ],
)
def test_bad_data_files(refuses_to_train, data, file, spoil, cause):
    path = data / "mnist" / file
    path.write_bytes(spoil(path.read_bytes()))
    refuses_to_train("", f"{file}.*{cause}")


@pytest.mark.parametrize("file", list(idx.make_arrays()))
def test_a_missing_data_file(refuses_to_train, data, file):
    (data / "mnist" / file).unlink()
    refuses_to_train("", f"{file}.*missing")


def test_an_existing_trace(halp, data, tmp_path):
    trace = tmp_path / "earlier.h5"
    trace.write_bytes(EARLIER)
    assert_refused(halp("train --data-dir", data, "--trace", trace), "earlier.h5.*exists.*--force")
    assert trace.read_bytes() == EARLIER


@pytest.mark.parametrize(
    ("name", "cause"), [("absent/run.h5", "folder does not exist"), ("data", "not a regular file")]
)
def test_a_trace_that_cannot_be_written(halp, data, tmp_path, name, cause):
    assert_refused(halp("train --data-dir", data, "--force --trace", tmp_path / name), cause)


@pytest.mark.parametrize(
    ("arguments", "stdin", "cause"),
    [
        ("trian", "", "did you mean 'train'"),
        ("formats e4m3nf", "", "unknown format 'e4m3nf'"),
        ("formats fp16 bf16", "", "unexpected argument 'bf16'"),
        ("round 1", "", "--format is required"),
        ("round --format fp166 1", "", "did you mean 'fp16'"),
        ("round --format fp16 --rounding void 1", "", "'void'"),
        ("round --format fp16 --seed -1 1", "", "--seed"),
        ("round --format fp16 1 2x", "", "'2x' is not a number"),
        ("round --format fp16", "1\n2\nthree\n", "line 3.*'three'"),
        ("round --format fp16", "1,5\n", "'1,5'.*decimal point"),
        ("round --format fp16", "1\0\n\0", "UTF-16"),
    ],
)
def test_other_commands(halp, arguments, stdin, cause):
    assert_refused(halp(arguments, stdin=stdin), cause)


def test_no_command_prints_the_usage(halp):
    result = halp()
    assert (result.status, result.stdout) == (2, "")
    assert "Usage: halp" in result.stderr
