"""The transformer on text, through every command."""

import gzip
import json

import numpy as np
import pytest

from support.runs import read_predictions

halp = pytest.importorskip("halp")

TEXT = "the café's quick fox\njumps over a lazy dog\n" * 20
TINY = {"model": "transformer", "dataset": "a.txt", "context": 8, "width": 8, "depth": 1}
TINY |= {"heads": 2, "batch_size": 16, "n_epochs": 2, "optimizer": "adamw"}
FLAGS = " ".join(f"--{key.replace('_', '-')} {value}" for key, value in TINY.items())


@pytest.fixture(autouse=True)
def text(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.txt").write_text(TEXT, "utf-8")


def test_the_test_loss_is_that_of_the_last_tenth(program):
    run = halp.train(**TINY, format="fp64", dropout=0.1, save_weights="w")
    assert run.config["class_names"] == sorted(set(TEXT))
    assert (run.config["train_size"], run.config["test_size"]) == (96, 10)  # Of 774 and 86.
    ids = np.array([run.config["class_names"].index(c) for c in TEXT[-86:]])
    z = run.predict(ids[:80].reshape(10, 8))
    flat = z.reshape(80, -1)
    loss = np.mean(np.log(np.exp(flat).sum(axis=1)) - flat[np.arange(80), ids[1:81]])
    assert loss == pytest.approx(run.epochs.test_loss.iloc[-1], rel=1e-13)
    np.testing.assert_allclose(run.predict(ids[None, :3]), z[:1, :3], rtol=1e-10)
    rows = read_predictions(program.ok("predict --weights w --dataset a.txt"))
    assert "".join(rows.target).replace("''", "'") == TEXT[-85:-5]
    np.testing.assert_equal(rows.filter(like="output").to_numpy(), flat)
    for bad in ([[0] * 9], [[99]], [[0.5]]):
        with pytest.raises(halp.InputError, match="ids"):
            run.predict(bad)


def test_ten_steps_equal_pytorchs():
    torch = pytest.importorskip("torch")
    from torch_transformer import Transformer

    ids = torch.tensor([sorted(set(TEXT)).index(c) for c in TEXT])
    module = Transformer(len(set(TEXT)), context=8, width=8, depth=2, heads=2).double()
    options = TINY | {"depth": 2, "format": "fp64", "train_limit": 80, "shuffle": False}
    module.load_state_dict(halp.train(**options, alpha=1e-300).state_dict())
    optimizer = torch.optim.AdamW(module.parameters(), 0.01, weight_decay=0.1)
    for start in 2 * list(range(0, 640, 128)):
        module.step(optimizer, ids[start : start + 129])
    ours = halp.train(**options, alpha=0.01, reg=0.1).state_dict()
    for name, theirs in module.state_dict().items():
        np.testing.assert_allclose(ours[name], theirs, rtol=0, atol=1e-10, err_msg=name)


@pytest.mark.parametrize(
    "recipe",
    [
        {},
        {"solver": "lp-sgd", "format": "e4m3fn", "gradient_format": "e5m2", "scaling": "tensor"}
        | {"master_weights": True, "layer": "first,last=bf16"},
        {"solver": "halp", "format": "e4m3", "rounding": "stoc"},
        {"solver": "halp", "format": "e2m1fn", "rounding": "stoc"},
    ],
    ids=["fp32", "fp8", "halp8", "halp4"],
)
def test_it_learns_more_than_the_frequencies_of_characters_and_resumes(recipe):
    options = TINY | recipe | {"width": 16, "batch_size": 8, "n_epochs": 6, "dropout": 0.05}
    run = halp.train(**options)
    shares = np.unique(list(TEXT), return_counts=True)[1] / len(TEXT)
    assert run.epochs.test_loss.iloc[-1] < -(shares * np.log(shares)).sum()
    halp.train(**options | {"n_epochs": 1}, checkpoint_dir="c", check_representable=True)
    resumed = halp.train(**options, checkpoint_dir="c", resume=True)
    np.testing.assert_equal(resumed.parameters, run.parameters)


@pytest.mark.parametrize(
    ("content", "options"),
    [
        (TEXT.replace("\n", "\r\n").encode("utf-8-sig"), {}),
        (TEXT.encode("utf-16"), {}),
        (TEXT.replace("é", "e\u0301").rstrip().encode(), {}),
        (gzip.compress(TEXT.encode()), {}),
        (TEXT.encode("cp1252"), {"encoding": "windows-1252"}),
    ],
    ids=["windows", "utf-16", "decomposed", "gzip", "cp1252"],
)
def test_a_text_reads_the_same_however_it_was_saved(tmp_path, content, options):
    (tmp_path / "b.txt").write_bytes(content)
    other = halp.train(**TINY | options | {"dataset": "b.txt"})
    np.testing.assert_equal(other.parameters, halp.train(**TINY).parameters)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"context": 86}, "too short"),
        ({"heads": 3}, "must divide --width"),
        ({"dropout": 1}, "--dropout is 1"),
        ({"width": 2**20}, "Lower --width"),
        ({"standardize": True}, "a text takes only"),
        ({"dataset": "mnist"}, "fits: tiny-shakespeare"),
        ({"dataset": "tiny-shakespeare", "model": "mlp"}, "--model transformer"),
        ({"dataset": "tiny-shakespeare", "data_dir": "."}, "halp data fetch tiny-shakespeare"),
    ],
)
def test_bad_options_are_refused(options, cause):
    with pytest.raises(halp.InputError, match=cause):
        halp.train(**TINY | options)


def test_initial_weights_keep_their_characters(program, tmp_path):
    first = halp.train(**TINY, save_weights="w")
    (tmp_path / "less.txt").write_text("a lazy dog\n" * 20)
    more = {"init_weights": "w", "trace": "t", "trace_snapshots": True}
    second = halp.train(**TINY | more | {"dataset": "less.txt"})
    assert second.config["class_names"] == first.config["class_names"]
    program.ok("audit t --sample 1 --snapshots 1")
    (tmp_path / "other.txt").write_text("a lazy dog!\n" * 20)
    with pytest.raises(halp.InputError, match="the character '!'"):
        halp.train(**TINY | {"dataset": "other.txt"}, init_weights="w")
    with pytest.raises(halp.InputError, match="trained with --heads 2, not 4"):
        halp.train(**TINY | {"heads": 4}, init_weights="w")


@pytest.mark.parametrize("solver", ["sgd", "halp"])
@pytest.mark.parametrize("sample", ["all", "1"])
def test_the_audit_draws_the_runs_dropout_masks(program, solver, sample):
    flags = f"--solver {solver} --format fp64 --dropout 0.25 --reg 0.1 --train-limit 4 -bs 2"
    program.train(FLAGS, flags, "--trace t --trace-snapshots")
    audit = json.loads(program.ok(f"audit t --json --snapshots 1 --sample {sample}").stdout)
    (last,) = audit["snapshots"]
    assert audit["examples"] == (4 if sample == "all" else 1)
    # fp64 errs by some 1e-16. Other masks, or a penalty for the decay, would err by 1e-2.
    assert abs(last["loss_error"]) < 1e-12
    assert last["grad_error"] < 1e-12 * last["grad_norm"]
    assert "transformer on a.txt" in program.ok("inspect t").stdout


def test_sweeps_and_the_search_for_bits_take_it(program):
    sweep = halp.sweep(train=TINY | {"lr_schedule": "cosine", "n_epochs": [1, 2]}, out="s")
    assert sweep.counts["finished"] == 2
    first_epochs = sweep.epochs[sweep.epochs.epoch == 1]
    assert first_epochs.train_loss.nunique() == 2  # The shorter cosine is no part of the longer.
    search = "--target-accuracy 0.05 --exponent-bits 5 --mantissa-bits 7..8 --seed 1"
    assert "e5m7" in program.ok("minbits --solver halp", FLAGS, search).stdout


def test_tiny_shakespeare_is_fetched_verified_and_read(program, data_dir, tmp_path):
    source = data_dir / "tiny-shakespeare/input.txt.gz"
    if not source.is_file():
        pytest.skip("there is no gzipped copy of tiny-shakespeare to serve")
    content = gzip.decompress(source.read_bytes())
    fetch = "data fetch tiny-shakespeare --data-dir d"
    (tmp_path / "input.txt").write_bytes(content.replace(b"Romeo", b"Julia"))
    assert "checksum" in program(fetch, "--mirror", tmp_path.as_uri()).stderr
    (tmp_path / "input.txt").write_bytes(content)
    program.ok(fetch, "--mirror", tmp_path.as_uri())
    limits = {"train_limit": 4, "test_limit": 4, "data_dir": "d"}
    config = halp.train(**TINY | limits | {"dataset": "tiny-shakespeare"}).config
    assert (config["vocabulary"], config["data_source"]) == (65, "a text of 1115394 characters")
