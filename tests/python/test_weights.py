"""Weights in and out, and predictions: against PyTorch and the safetensors package."""

import copy
import json
import pickle
import struct
import sys

import numpy as np
import pandas as pd
import pytest

from support.runs import read_predictions

halp = pytest.importorskip("halp")

RANDOM = np.random.default_rng(0)
X = RANDOM.standard_normal((30, 4)) * [1, 10, 100, 0] + 5
Y = np.arange(30) % 3
SMALL = {"dataset": "synthetic", "samples": 40, "features": 4, "n_classes": 3, "n_epochs": 1}
FLAGS = "--dataset synthetic --samples 40 --features 4 -c 3 -e 1"
# Sums in another order cost 1e-16 times a modest factor. A wrong layout costs everything.
TOLERANCE = 1e-10


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def assert_close(ours, theirs):
    assert ours.shape == theirs.shape
    assert np.abs(ours - theirs).max() <= TOLERANCE * np.abs(theirs).max()


def file_of(tensors, **more):
    """The bytes of a file of fp32 tensors, written without halp."""
    header, body = {}, b""
    for name, values in tensors.items():
        data = np.asarray(values, "<f4").tobytes()
        offsets = [len(body), len(body) + len(data)]
        header[name] = {"dtype": "F32", "shape": np.shape(values), "data_offsets": offsets} | more
        body += data
    text = json.dumps(header).encode()
    return struct.pack("<Q", len(text)) + text + body


GOOD = {"linear.weight": np.ones((3, 4)), "linear.bias": np.zeros(3)}


@pytest.mark.parametrize("name", ["mlp", "lenet", "resnet"])
def test_pytorch_gives_the_same_outputs_for_images(name):
    torch = pytest.importorskip("torch")
    import torch_models

    module = {
        "mlp": lambda: torch_models.mlp(3 * 26 * 26, [256, 128], 3),
        "lenet": lambda: torch_models.lenet(3, 26, 3),
        "resnet": lambda: torch_models.resnet(3, 3),
    }[name]()
    images = RANDOM.standard_normal((3, 26, 26, 3))
    run = halp.train(model=name, dataset=(images, Y[:3]), format="fp64", n_epochs=1, alpha=1e-3)
    module.double().eval().load_state_dict(run.state_dict())
    with torch.no_grad():
        expected = module(torch.from_numpy(images).permute(0, 3, 1, 2)).numpy()
    assert_close(run.predict(images), expected)


def test_pytorch_gives_the_same_outputs_for_the_lstm(program, tmp_path):
    torch = pytest.importorskip("torch")
    import torch_models

    (tmp_path / "conll2000").mkdir()
    for name in ("train", "test"):
        (tmp_path / f"conll2000/{name}.txt").write_text("b DT\nc NN\n\nc NN\na JJ\nb DT\n\n")
    data = {"model": "lstm", "dataset": "conll2000", "data_dir": tmp_path, "format": "fp64"}
    run = halp.train(**data, save_weights="w")
    module = torch_models.Tagger(4, 12).double()
    module.load_state_dict(run.state_dict())
    words = np.array([[2, 3], [3, 1], [0, 2]])
    expected = module(torch.from_numpy(words)).detach().numpy().reshape(3, 2, 12)
    assert_close(run.predict(words), expected)
    rows = read_predictions(program.ok("predict --weights w --dataset conll2000 --data-dir ."))
    assert (list(rows.example), list(rows.position)) == ([0, 0, 1, 1, 1], [0, 1, 0, 1, 2])
    assert_close(rows.filter(like="output").to_numpy(), expected[rows.position, rows.example])


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64"])
def test_weights_of_any_type_go_in_and_out_through_the_safetensors_package(dtype):
    torch, files = pytest.importorskip("torch"), pytest.importorskip("safetensors.torch")
    import torch_models

    torch.manual_seed(0)
    state = torch_models.lenet(3, 20, 3).state_dict()
    state = {name: (w.double() / 3).to(getattr(torch, dtype)) for name, w in state.items()}
    files.save_file(state | {"bn.num_batches_tracked": torch.tensor(7)}, "in")
    options = {"model": "lenet", "dataset": (np.ones((3, 20, 20, 3)), Y[:3]), "format": "fp64"}
    halp.train(**options, alpha=1e-300, n_epochs=1, init_weights="in", save_weights="out")
    saved = files.load_file("out")
    assert saved.keys() == state.keys()
    for name, w in saved.items():
        assert w.dtype == (torch.float64 if dtype == "float64" else torch.float32)
        assert torch.equal(w.double(), state[name].double()), name


def test_the_state_dict_needs_no_torch_and_outlasts_pickling(monkeypatch):
    run = halp.train(**SMALL)
    monkeypatch.setitem(sys.modules, "torch", None)
    state = run.state_dict()
    np.testing.assert_equal(state, run.parameters)
    assert not np.shares_memory(state["linear.bias"], run.parameters["linear.bias"])
    np.testing.assert_equal(copy.deepcopy(run).predict(X), run.predict(X))
    thawed = pickle.loads(pickle.dumps(run))
    np.testing.assert_equal(thawed.state_dict(), state)
    with pytest.raises(halp.InputError, match="pickled"):
        thawed.predict(X)


@pytest.mark.parametrize(
    "options",
    [
        {"solver": "lp-sgd", "format": "e4m3", "scaling": "tensor", "rounding": "stoc"},
        {"solver": "halp", "format": "e4m3"},
        {"solver": "lp-sgd", "format": "mxfp4", "master_weights": True},
    ],
    ids=str,
)
def test_predictions_are_those_that_the_test_set_got(options):
    data = {"dataset": (X, Y), "test_data": (X + 1, Y), "standardize": True, "ignore_columns": 2}
    run = halp.train(**data | options, model="mlp", batch_size=7, n_epochs=2)
    z = run.predict(X + 1)
    loss = np.mean(np.log(np.exp(z).sum(axis=1)) - z[np.arange(30), Y])
    assert loss == pytest.approx(run.epochs.test_loss.iloc[-1], rel=1e-6)  # It was found in fp32.


@pytest.mark.parametrize(
    ("examples", "cause"),
    [
        (X.T, r"takes \[examples, 4\]"),
        (X[:0], "at least one"),
        (1, "at least one"),
        (X * np.nan, "holds nan"),
    ],
)
def test_bad_examples_are_refused(examples, cause):
    with pytest.raises(halp.InputError, match=cause):
        halp.train(**SMALL).predict(examples)


def test_the_program_predicts_every_row_as_python_does(program):
    kinds = np.array(["=1+1", "b", "c"])[Y]
    rows = pd.DataFrame(X, columns=list("pqrs")).assign(label=kinds)
    rows.to_csv("all.csv", index=False)
    options = {"model": "mlp", "hidden": 5, "standardize": True, "format": "fp64"}
    run = halp.train(dataset="all.csv", **options, save_weights="w")
    found = read_predictions(program.ok("predict --weights w --dataset all.csv"))
    assert (list(found.example), found.held_out.sum()) == (list(range(30)), 6)
    assert list(found.target) == [kind.replace("=", "'=") for kind in kinds]
    outputs = run.predict(X)
    np.testing.assert_equal(found.filter(like="output").to_numpy(), outputs)
    # Other rows, with fewer classes, get the standardisation and the classes of the training.
    rows[Y > 0].to_csv("some.csv", index=False)
    found = read_predictions(program.ok("predict --weights w --dataset some.csv"))
    np.testing.assert_equal(found.filter(like="output").to_numpy(), outputs[Y > 0])
    assert list(found.prediction) == list(np.array(["'=1+1", "b", "c"])[outputs[Y > 0].argmax(1)])


@pytest.mark.parametrize("model", ["logreg", "linreg"])
def test_new_rows_need_no_labels_and_their_columns_are_found_by_name(program, model):
    rows = pd.DataFrame(X, columns=list("pqrs")).assign(kind=Y, id=range(30))
    rows.to_csv("all.csv", index=False)
    options = {"label_column": "kind", "ignore_columns": "id,r", "standardize": True}
    run = halp.train(dataset="all.csv", model=model, format="fp64", **options, save_weights="w")
    outputs = run.predict(X[:, [0, 1, 3]])

    def check(table, labelled, flags="", **saving):
        table.to_csv("new.csv", **{"index": False} | saving)
        found = read_predictions(program.ok("predict --weights w --dataset new.csv", flags))
        np.testing.assert_equal(found.filter(like="output").to_numpy(), outputs[table.index])
        assert list(found.get("target", [])) == (list(table.kind) if labelled else [])

    check(rows[list("pqs")], False)
    check(rows[list("pqs")], False, header=False)
    check(rows[list("srqp")], False, index=True)
    check(rows[list("pqs")][:1], False)
    check(rows.assign(kind=""), False, "--ignore-columns kind")
    check(rows[["kind", "id", *"srqp"]], True)
    check(rows[Y == 1], True)
    check(rows[:1], True)
    gap = rows[[*"pqs", "kind"]].copy()
    gap.loc[0, "q"] = np.nan
    for table, header, cause in [
        (rows[["p", "s", "kind"]], True, "lacks the model's feature 'q'"),
        (gap, False, "is missing"),
    ]:
        table.to_csv("new.csv", index=False, header=header)
        result = program("predict --weights w --dataset new.csv")
        assert (result.status, result.stdout) == (2, "")
        assert cause in result.stderr


def test_weights_from_elsewhere_predict_with_the_numbers_of_their_classes(program, tmp_path):
    (tmp_path / "w").write_bytes(file_of(GOOD | {"linear.bias": [0, 1, 0]}))
    rows = pd.DataFrame(X, columns=list("pqrs"))
    command = "predict --weights w --dataset new.csv -c 3"
    for table in (rows.assign(label=Y)[Y > 0], rows):
        table.to_csv("new.csv", index=False)
        assert list(read_predictions(program.ok(command)).prediction) == [1] * len(table)
    assert "no means and deviations" in program(command, "--standardize").stderr


def test_outputs_that_are_nan_predict_no_class(program, tmp_path):
    (tmp_path / "w").write_bytes(file_of(GOOD))
    (tmp_path / "new.csv").write_text("p,q,r,s\n1e6,-1e6,0,0\n1,2,4,8\n")
    result = program.ok("predict --weights w --dataset new.csv -c 3 --solver lp-sgd --format fp16")
    assert list(read_predictions(result).prediction.isna()) == [True, False]


def test_initial_weights_are_not_applied_to_columns_in_another_order():
    rows = pd.DataFrame(X, columns=list("pqrs")).assign(label=Y)
    rows.to_csv("first.csv", index=False)
    rows[["p", "r", "q", "s", "label"]].to_csv("moved.csv", index=False)
    rows.rename(columns={"q": "t"}).to_csv("renamed.csv", index=False)
    halp.train(dataset="first.csv", n_epochs=1, save_weights="w")
    with pytest.raises(halp.InputError, match="'q' as feature 2, where these data have 'r'"):
        halp.train(dataset="moved.csv", n_epochs=1, init_weights="w")
    with pytest.warns(Warning, match="features with other names"):
        halp.train(dataset="renamed.csv", n_epochs=1, init_weights="w")


@pytest.mark.parametrize(("before", "cause"), [(True, "other means"), (False, "without --stand")])
def test_initial_weights_of_another_standardisation_give_a_warning(before, cause):
    halp.train(dataset=(X, Y), n_epochs=1, standardize=before, save_weights="w")
    with pytest.warns(Warning, match=cause):
        halp.train(dataset=(X + 1, Y), n_epochs=1, standardize=True, init_weights="w")


def test_the_program_predicts_the_test_set_of_a_regression(program):
    flags = "--dataset synthetic --samples 40 --features 4"
    (row,) = program.train(flags, "--model linreg -e 1 --save-weights w")
    found = read_predictions(program.ok("predict --weights w", flags))
    loss = ((found.output_0 - found.target) ** 2).mean() / 2
    assert loss == pytest.approx(row["test_loss"], rel=1e-6)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "cut short"),
        (file_of(GOOD)[:40], "cut short within its header"),
        (file_of(GOOD)[:-1], "is cut short: its tensors take 60 bytes"),
        (file_of(GOOD) + b"x", "damaged"),
        (b"PK\3\4" + bytes(99), "torch.save"),
        (struct.pack("<Q", 2**60) + b"{}", "above the limit"),
        (struct.pack("<Q", 10**5) + b'{"a":' + b"[" * 10**5, "no JSON object"),
        (file_of(GOOD, data_offsets=[0, 48]), "overlap"),
        (file_of(GOOD, shape=[-1]), "lacks a valid"),
        (file_of(GOOD, dtype="I32"), "in 'I32'"),
        (file_of(GOOD, dtype="F16"), "its shape needs"),
        (file_of(GOOD | {"linear.bias": [0, np.inf, 0]}), "infinity or a NaN in 'linear.bias'"),
        (file_of(GOOD | {"linear.weight": np.ones((4, 3))}), "[4, 3] there, but [3, 4]"),
        (file_of({"fc.bias": [1]}), "'linear.weight', 'linear.bias'. The model has no 'fc.bias'"),
    ],
    ids=lambda x: x if isinstance(x, str) else "",
)
def test_a_bad_file_is_refused_with_its_cause(program, tmp_path, content, cause):
    (tmp_path / "w").write_bytes(content)
    for command in ("train --init-weights w", "predict --weights w"):
        result = program(command, FLAGS)
        assert (result.status, result.stdout) == (2, "")
        assert "the weights file 'w'" in result.stderr
        assert cause in result.stderr


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--save-weights w", "Pass --force"),
        ("--save-weights w --checkpoint-dir c --resume", "another run"),
        ("--save-weights notes --force", "not even --force"),
        ("--save-weights link --init-weights w --force", "the run's input"),
        ("--save-weights new --trace ./new", "--trace needs that name"),
        ("--save-weights c/checkpoint.h5 --checkpoint-dir c", "--checkpoint-dir needs that name"),
        ("--save-weights absent/w", "No such file"),
        ("--save-weights .", "a folder"),
    ],
)
def test_no_file_is_lost(program, tmp_path, flags, cause):
    files = {tmp_path / "w": file_of(GOOD), tmp_path / "notes": b"Not weights at all."}
    for path, content in files.items():
        path.write_bytes(content)
    (tmp_path / "link").symlink_to("w")
    result = program("train", FLAGS, flags)
    assert (result.status, result.stdout) == (2, "")
    assert cause in result.stderr
    assert {path: path.read_bytes() for path in files} == files


def test_only_a_run_that_finishes_replaces_weights(program, tmp_path):
    (path := tmp_path / "w").write_bytes(file_of(GOOD))
    result = program("train", FLAGS, "-a 1e300 --save-weights w --force")
    assert (result.status, path.read_bytes()) == (3, file_of(GOOD))
    assert "no weights were saved" in result.stderr
    program.train(FLAGS, "-e 2 --save-weights w --force")
    for epochs in (1, 2):
        program.train(FLAGS, f"-e {epochs} --save-weights resumed --checkpoint-dir c --resume")
    assert (tmp_path / "resumed").read_bytes() == path.read_bytes()
    assert program("train", FLAGS, "--save-weights w --checkpoint-dir d --resume").status == 2


def test_a_file_that_appears_during_the_run_is_kept_and_so_are_the_weights(tmp_path):
    path = tmp_path / "w.safetensors"
    with pytest.raises(RuntimeError, match=r"w\.1\.safetensors"):
        halp.train(**SMALL, save_weights=path, on_epoch=lambda _: path.write_text("mine"))
    assert path.read_text() == "mine"
    assert halp.train(**SMALL, init_weights="w.1.safetensors").outcome == "finished"


def test_the_initial_weights_count_by_their_content(program, tmp_path):
    (tmp_path / "a").write_bytes(file_of(GOOD))
    (tmp_path / "same").write_bytes(file_of(dict(reversed(GOOD.items()))))
    (tmp_path / "b").write_bytes(file_of(GOOD | {"linear.bias": [0, 0, 1]}))
    kept = {"checkpoint_dir": "c", "resume": True}
    halp.train(**SMALL | kept, init_weights="a")
    halp.train(**SMALL | kept, init_weights="same")
    with pytest.raises(halp.InputError, match="init_weights_checksum is"):
        halp.train(**SMALL | kept, init_weights="b")
    sweep = halp.sweep(train=SMALL, grid={"init_weights": ["a", "same", "b"]}, out="s", jobs=1)
    assert sweep.counts["finished"] == 3
    assert len(list(tmp_path.glob("s/runs/*"))) == 2
    # The audit finds them in the first snapshot. With equal outputs, the loss is log 3.
    program.train(FLAGS, "--init-weights a --solver halp --trace t --trace-snapshots")
    (tmp_path / "a").unlink()
    (first,) = json.loads(program.ok("audit t --json --no-optimum").stdout)["snapshots"]
    assert first["loss"] == pytest.approx(np.log(3), rel=1e-15)
