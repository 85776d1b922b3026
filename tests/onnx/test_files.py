"""`--model FILE.onnx` in each command, and files that must be refused."""

import csv
import io
import os

import numpy as np
import pytest

from support import idx
from support.onnx_files import MLP, MLP_WEIGHTS, model_of, onnx, write
from support.sweeps import listed_runs, read_summary, write_sweep

DATA = "--dataset synthetic --samples 90 --features 12 -bs 20"
HALP = f"{DATA} --solver halp --format e4m3 --rounding stoc"
SWEEP = """[train]
model = "net.onnx"
dataset = "synthetic"
samples = 90
features = 12
n-epochs = 1
solver = "halp"
[grid]
format = ["e4m3", "fp16"]
"""


@pytest.fixture
def net(tmp_path):
    return write(tmp_path / "net.onnx")


def losses(rows):
    return [row["train_loss"] for row in rows]


def refusal(halp, model, *flags):
    result = halp("train -e 1 --model", model, *(flags or [DATA]))
    assert (result.status, result.stdout) == (2, ""), result.stderr
    return result.stderr


def predictions(halp, *flags):
    rows = list(csv.DictReader(io.StringIO(halp.ok("predict", *flags).stdout)))
    return rows, np.array([[float(row[k]) for k in row if k.startswith("output_")] for row in rows])


def test_resuming_goes_by_the_content(halp, net, tmp_path):
    whole = halp.train(HALP, "-e 3 --model", net)
    saving = [HALP, "--checkpoint-dir", tmp_path / "saved", "--resume --model"]
    halp.train("-e 1", *saving, net)
    moved = net.rename(tmp_path / "moved.onnx")
    assert losses(halp.train("-e 3", *saving, moved))[-2:] == losses(whole)[-2:]
    assert "model_checksum" in halp("train -e 4", *saving, write(net, seed=1)).stderr


def test_a_sweep_names_its_runs_by_the_content(halp, net, tmp_path):
    sweep = ["sweep", write_sweep(tmp_path, SWEEP), "--out", tmp_path / "out"]
    halp.ok(*sweep)
    rows = read_summary(tmp_path / "out")
    assert [row["status"] for row in rows] == ["finished"] * 2
    before = {run[0] for run in listed_runs(halp.ok(*sweep, "--dry-run").stdout)}
    write(net, seed=1)
    assert before.isdisjoint(run[0] for run in listed_runs(halp.ok(*sweep, "--dry-run").stdout))


def test_a_sweep_on_slurm(halp, slurm, net, tmp_path):
    sweep = ["sweep", write_sweep(tmp_path, SWEEP), "--out"]
    halp.ok(*sweep, tmp_path / "here")
    halp.ok(*sweep, tmp_path / "there", "--slurm", env=slurm.env)
    assert losses(read_summary(tmp_path / "there")) == losses(read_summary(tmp_path / "here"))


def test_minbits(halp, net, tmp_path):
    search = "--solver lp-sgd -e 3 -a 0.3 --seed 1 --target-accuracy 0.01 --json --out"
    halp.ok("minbits", DATA, search, tmp_path / "out", "--model", net)
    assert {row["status"] for row in read_summary(tmp_path / "out")} == {"finished"}


def test_minbits_by_layer_counts_every_weight_frozen_or_not(halp, net):
    search = "--per-layer --formats fp16 --seed 1 --fresh-seeds 1 --target-grad-norm 99 --json"
    (found,) = halp.ok(
        "minbits --solver lp-sgd -e 1 --freeze b1", DATA, search, "--model", net
    ).rows
    weights = [x["values"] for x in found["per_layer"]["layers"] if x["role"] == "weight"]
    assert sum(weights) == sum(np.prod(shape) for shape in MLP_WEIGHTS.values())


def test_the_audit_finds_the_file_and_knows_it(halp, net, tmp_path):
    trace = tmp_path / "traces/run.h5"
    trace.parent.mkdir()
    halp.train(
        HALP,
        "-e 1 --layer hidden=fp16 --freeze b1 --trace-snapshots --trace",
        trace,
        "--model",
        net,
    )
    assert os.fsencode(tmp_path) not in trace.read_bytes()
    assert "Hidden.w1" in halp.ok("audit --json", trace).stdout
    halp.ok("inspect", trace)
    write(net, seed=1)
    assert "model_checksum was" in halp("audit", trace).stderr
    net.unlink()
    assert "model 'net.onnx' was not found" in halp("audit", trace).stderr


def test_an_override_reaches_a_layer_and_its_weights(halp, net, tmp_path):
    safetensors = pytest.importorskip("safetensors.numpy")
    saved = tmp_path / "w.safetensors"
    run = [DATA, "-e 1 --solver lp-sgd --format fp16 --layer first=e4m3 --freeze head --model", net]
    halp.train(*run, "--save-weights", saved)
    weights = safetensors.load_file(saved)
    start = onnx.numpy_helper.to_array(model_of().graph.initializer[2])
    np.testing.assert_array_equal(weights["w2"], start.astype(np.float16))
    assert (np.frexp(weights["w1"])[0] * 16 % 1 == 0).all()
    assert "Its layers are input, Hidden, act, head, loss" in refusal(
        halp, net, DATA, "--layer fc=fp16"
    )
    assert 'no weight "fc" to freeze' in refusal(halp, net, DATA, "--freeze fc")


def test_a_modules_override_does_not_undo_that_of_a_part(halp, tmp_path):
    text = MLP.replace("[Hidden]", '["/block/fc/Gemm"]').replace("[act]", '["/block/Gelu"]')
    net = write(tmp_path / "net.onnx", text.replace("[head]", '["/head/MatMul"]'))
    run = [DATA, "-e 1 --solver lp-sgd --format fp16 --model", net, "--layer"]
    nested = halp.train(*run, "block=e4m3,block.fc=fp16")
    assert losses(nested) != losses(halp.train(*run, "block=e4m3"))


@pytest.mark.parametrize("shape", ["1, 16, 16", "256", "16, 16", "1, H, W"])
def test_named_images_are_laid_out_as_the_model_takes_them(halp, tmp_path, shape):
    idx.write(tmp_path, idx.make_arrays(train=30, test=5, side=16), "mnist")
    text = f"(float[N, {shape}] x) => (float[N, 10] y) {{ f = Flatten(x)  y = MatMul(f, w) }}"
    net = write(tmp_path / "net.onnx", text, {"w": np.zeros((256, 10), np.float32)})
    rows = halp.train("-e 2 -bs 8 -a 0.01 --reg 0 --data-dir", tmp_path, "--model", net)
    assert np.log(10) > rows[1]["train_loss"] > 0


def test_cifar_comes_plane_by_plane_and_predict_gives_the_files_outputs(halp, tmp_path):
    """The reference is ONNX's own evaluator."""
    (cifar := tmp_path / "cifar-10-batches-bin").mkdir()
    records = np.random.default_rng(0).integers(0, 10, (4, 3073), np.uint8)
    for name in [*(f"data_batch_{n}" for n in range(1, 6)), "test_batch"]:
        (cifar / f"{name}.bin").write_bytes(records.tobytes())
    mean, deviation = np.array([[0.4914, 0.4822, 0.4465], [0.2023, 0.1994, 0.2010]])[..., None]
    planes = (records[:, 1:].reshape(4, 3, 1024) / 255 - mean) / deviation
    safetensors = pytest.importorskip("safetensors.numpy")
    for i, shape in enumerate(["3, 32, 32", "3072"]):
        text = f"(float[N, {shape}] x) => (float[N, 10] y) {{ f = Flatten(x)  y = MatMul(f, w) }}"
        run = [
            "--dataset cifar10 --data-dir",
            tmp_path,
            "--model",
            write(tmp_path / "n.onnx", text, {"w": (3072, 10)}),
        ]
        halp.train("-e 1 -a 1e-6", *run, "--save-weights", saved := tmp_path / f"{i}.safetensors")
        expected = planes.reshape(4, -1) @ safetensors.load_file(saved)["w"]
        # 3,072 products of size 1, summed in fp32.
        np.testing.assert_allclose(
            predictions(halp, *run, "--weights", saved)[1], expected, atol=1e-3
        )


def test_whole_labels_are_the_classes_themselves(halp, net, tmp_path):
    X = np.random.default_rng(0).normal(size=(40, 12))
    np.savez(data := tmp_path / "d.npz", X=X, y=np.where(X[:, 0] > 0, 7, 3))
    run = ["--dataset", data, "--model", net]
    halp.train(*run, "-e 30 -a 0.3 --save-weights", saved := tmp_path / "w.safetensors")
    rows, outputs = predictions(halp, *run, "--weights", saved)
    assert [int(row["target"]) for row in rows] == list(np.where(X[:, 0] > 0, 7, 3))
    assert np.mean(outputs.argmax(1) == np.where(X[:, 0] > 0, 7, 3)) > 0.8
    assert "--model FILE.onnx" in halp("predict --dataset", data, "--weights", saved).stderr
    np.savez(data, X=X, y=np.arange(40) % 10 + 1)
    assert "outputs for 10 classes" in refusal(halp, net, "--dataset", data)
    halp.train(*run, "-e 1 --text-labels")


def test_token_ids_and_their_targets_from_a_file(halp, tmp_path):
    text = "(int64[N, T] x) => (float[N, T, 300] y) { y = Gather(table, x) }"
    net = write(tmp_path / "net.onnx", text, {"table": (300, 300)})
    ids = np.random.default_rng(0).integers(290, 300, (20, 5))
    np.savez(data := tmp_path / "d.npz", X=ids, y=np.where(ids == 295, -100, ids - 1))
    run = "-e 20 -a 8 --solver lp-sgd --format e5m2 --rounding stoc --check-representable --dataset"
    assert halp.train(run, data, "--model", net)[-1]["test_accuracy"] == 1
    np.savez(data, X=ids + 1, y=ids)
    assert "among 0 to 299, but one is 300" in refusal(halp, net, "--dataset", data)
    np.savez(data, X=ids / 7, y=ids)
    assert "takes whole numbers" in refusal(halp, net, "--dataset", data)
    assert "must be a file" in refusal(halp, net)


def test_a_batch_size_that_the_operators_rely_on(halp, tmp_path):
    """At any other size, this reshape would run, and mix the examples."""
    text = """(float[10, 12] x) => (float[10, 10] y) {
        a = Transpose(x)  b = Reshape(a, wide)  c = Reshape(b, tall)  d = Transpose(c)
        e = Reshape(d, same)  mean = ReduceSum(e, first)  f = Sub(e, mean)  y = MatMul(f, w)
    }"""
    shapes = {"wide": [2, -1], "tall": [12, -1], "same": [10, 12], "first": [0]}
    net = write(tmp_path / "net.onnx", text, {"w": (12, 10), **shapes})
    assert "batches of exactly 10, which its operators rely on, but a batch has 20" in refusal(
        halp, net, "--dataset synthetic --samples 80 --features 12 -bs 20"
    )
    halp.train("--dataset synthetic --samples 80 --features 12 -bs 10 -e 1 --model", net)


def test_a_tensor_that_may_be_a_constant_is_named(halp, tmp_path):
    text = MLP.replace("[act] a = Gelu(h)", "a = Mul(h, scale)")
    net = write(tmp_path / "net.onnx", text, MLP_WEIGHTS | {"scale": (6,)})
    assert "constants: mul1.scale." in halp.ok("train -e 1", DATA, "--model", net).stderr
    assert "warning" not in halp.ok("train -e 1 --freeze scale", DATA, "--model", net).stderr


def test_the_scales_of_a_resize_are_no_weights(halp, tmp_path):
    text = MLP.replace("[act] a = Gelu(h)", "a = Resize(h, , scales)")
    weights = MLP_WEIGHTS | {"scales": np.float32([1, 2]), "w2": (12, 10)}
    halp.train("-e 1", DATA, "--model", write(tmp_path / "net.onnx", text, weights))


def test_other_doubts_are_warned_of(halp, tmp_path):
    text = MLP.replace("y = MatMul(a, w2)", 's = MatMul(a, "onnx::MatMul_7")  y = Softmax(s)')
    net = write(tmp_path / "net.onnx", text, MLP_WEIGHTS | {"onnx::MatMul_7": (6, 10)})
    warnings = halp.ok("train -e 1", DATA, "--model", net).stderr
    assert "ends in a Softmax" in warnings
    assert "from the module's: head.onnx__MatMul_7." in warnings

    write(net, "(int64[N, T] x) => (float[N, T, 5] y) { y = Gather(table, x) }", {"table": (5, 5)})
    np.savez(data := tmp_path / "d.npz", X=np.eye(5, dtype=int), y=np.eye(5, dtype=int))
    assert "The last is taken" in halp.ok("train -e 1 --dataset", data, "--model", net).stderr


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (
            "[act] a = Gelu(h)",
            "[one] s = Tan(h)  [two] t = Tan(s)  [odd] a = my.Op(t)  [dead] z = Det(a)",
            'nodes:\n  "Tan": "one", "two"\n  "my::Op": "odd"\n',
        ),
        (
            "Gelu(h)",
            "Gelu<slope = 2.0>(h)",
            'Gelu node "act", the attribute "slope" is not supported',
        ),
        ("Gelu(h)", "Floor(h)", 'input 1, "h", must be a constant'),
        ("Gelu(h)", "Add(h, g)", 'nothing before makes the value "g"'),
        ("Gelu(h)", "Cast<to = 8>(h)", "cannot hold ONNX's type STRING"),
        (
            "a = Gelu(h)",
            "n = Constant<value_ints = [99999, 9999999]>()  c = ConstantOfShape(n)  a = Add(h, c)",
            "too many",
        ),
        (
            "[N, 12] x",
            "[N, 2, 7] x",
            "takes examples of shape [2, 7], but the data's have shape [12]",
        ),
        ("[N, 12] x", "[1000000, 12] x", "no batch size over 4096"),
        ("MatMul(a, w2)", "Relu(a)", "outputs for 6 classes"),
        ("MatMul(a, w2)", "Transpose(a)", "the first axis must count them"),
    ],
)
def test_a_model_that_cannot_be_trained(halp, tmp_path, old, new, message):
    net = write(tmp_path / "net.onnx", MLP.replace(old, new))
    assert message in refusal(halp, net, DATA, "--trace", tmp_path / "run.h5")
    assert list(tmp_path.iterdir()) == [net]


def test_flags_that_do_not_fit(halp, net):
    assert "--loss is for a model of your own" in refusal(halp, "mlp", DATA, "--loss mse")
    assert "mse needs that of its targets" in refusal(halp, net, DATA, "--loss mse")
    assert "it is the run's input" in refusal(halp, net, DATA, "--force --trace", net)


def test_damaged_and_oversized_files(halp, net):
    whole = net.read_bytes()
    for content, message in [
        (b"", "not ONNX at all"),
        (whole[: len(whole) // 2], "cut short"),
        (b"PK\3\4" + whole, "torch.save"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
    ]:
        net.write_bytes(content)
        assert message in refusal(halp, net)
    for size, message in [(7, "has shape [7, 6], but 72 numbers"), (2**40, "too large")]:
        model = model_of()
        model.graph.initializer[0].dims[0] = size
        onnx.save(model, net)
        assert message in refusal(halp, net)
    os.truncate(net, 2**31)
    assert "under 2 GiB" in refusal(halp, net)
    net.unlink()
    assert "No such file" in refusal(halp, net)


def test_external_data_must_be_whole_and_in_the_models_folder(halp, net, tmp_path):
    (folder := tmp_path / "model").mkdir()
    split = folder / "split.onnx"
    onnx.save(model_of(), split, save_as_external_data=True, location="w.bin", size_threshold=0)
    assert losses(halp.train(DATA, "-e 1 --model", split)) == losses(
        halp.train(DATA, "-e 1 --model", net)
    )

    outside = tmp_path / "outside.bin"
    outside.write_bytes((folder / "w.bin").read_bytes())
    (folder / "link.bin").symlink_to(outside)
    (folder / "short.bin").write_bytes(b"1234")
    for location, message in [
        ("../outside.bin", "outside the model's folder"),
        (str(outside), "outside the model's folder"),
        ("link.bin", "outside the model's folder"),
        ("none/../link.bin", "No such file"),
        ("short.bin", "cut short"),
        ("none.bin", "No such file"),
    ]:
        model = onnx.load(split, load_external_data=False)
        model.graph.initializer[0].external_data[0].value = location
        (folder / "bad.onnx").write_bytes(model.SerializeToString())
        assert message in refusal(halp, folder / "bad.onnx")
