"""`--alpha auto`, `-T auto`, `--tolerance`, sparse data and the audit of runs from memory."""

import json

import mpmath
import numpy as np
import pytest

halp = pytest.importorskip("halp")
sparse = pytest.importorskip("scipy.sparse")
special = pytest.importorskip("scipy.special")

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(300, 5)) * [1, 10, 100, 1000, 0.01] + 3
Y = (X @ [1, 0.1, 0.01, 0.001, 100] + RANDOM.normal(size=300) > 303).astype(int) + (X[:, 0] > 4)
SMALL = "--model linreg --dataset synthetic --samples 400 --features 8"


def gradient_norm(run, x, y, reg):
    w, b = run.parameters["linear.weight"], run.parameters["linear.bias"]
    slopes = (special.softmax(x @ w.T + b, axis=1) - np.eye(len(b))[y]) / len(y)
    return np.linalg.norm(np.c_[(x.T @ slopes).T + reg * w, slopes.sum(axis=0) + reg * b])


@pytest.mark.parametrize("batch_size", [100, 5])
def test_train_tunes_itself_on_raw_columns(batch_size):
    options = {"reg": 1e-4, "format": "e4m3", "batch_size": batch_size, "tolerance": 1e-10}
    run = halp.train(dataset=(X, Y), alpha="auto", T="auto", check_representable=True, **options)
    assert gradient_norm(run, X, Y, 1e-4) < 1.01e-10
    assert [run.config[key] for key in ("solver", "alpha", "T")] == ["halp", "auto", "auto"]
    assert run.diagnosis.state == "converged"
    assert "narrow passes" in run.diagnosis.notes[0]


@pytest.mark.parametrize("flags", ["-a auto", "-T auto", "-a auto -T 6", "-a 0.3 -T auto"])
def test_either_may_be_automatic(program, flags):
    result = program.ok("train --json --format e4m3 --tolerance 1e-9", SMALL, flags)
    norms = [row["full_grad_norm"] for row in result.rows]
    assert norms[-1] <= 1e-9 < norms[-2]
    assert "meets the tolerance" in result.stderr


def test_a_network_improves_with_every_period():
    run = halp.train(dataset=(X / X.std(0), Y), model="mlp", hidden=[8], alpha="auto", n_epochs=15)
    losses = run.recenterings["loss"]
    assert losses.is_monotonic_decreasing
    assert losses.iloc[-1] < losses[0] / 2


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--solver sgd", "is for the solver halp"),
        ("--momentum 0.9", "no momentum"),
        ("--center-format fp32", "no centre but one in fp64"),
        ("--optimizer adamw", "no other optimizer"),
        ("--checkpoint-dir saved", "--checkpoint-dir is for fixed steps"),
    ],
)
def test_what_does_not_go_with_auto_is_refused(program, tmp_path, flags, message):
    result = program("train -a auto", SMALL, flags, cwd=tmp_path)
    assert (result.status, list(tmp_path.iterdir())) == (2, [])
    assert message in result.stderr


def test_a_tolerance_ends_any_solver_and_changes_no_bit(program, tmp_path):
    flags = SMALL, "--solver svrg -a 0.3 -e 40 --full-grad-norm"
    norms = [row["full_grad_norm"] for row in program.train(*flags)]
    saved = "--tolerance 1e-3 --checkpoint-dir", tmp_path
    early = [row["full_grad_norm"] for row in program.train(*flags, *saved)]
    assert early == norms[: 1 + next(i for i, norm in enumerate(norms) if norm <= 1e-3)]
    assert program.train(*flags, *saved, "--resume") == []
    assert "warning: the gradient's norm" in program.ok("train", *flags, "--tolerance 0").stderr


def test_a_sweep_keeps_runs_that_end_early(tmp_path):
    train = {"model": "linreg", "dataset": "synthetic", "samples": 400, "features": 8}
    train |= {"solver": "halp", "tolerance": 1e-3, "n_epochs": 50}
    for _ in range(2):
        halp.sweep(train=train, grid={"alpha": ["auto", 0.3]}, out=tmp_path)
        results = [json.loads(path.read_text()) for path in tmp_path.glob("runs/*/result.json")]
        assert [len(result["epochs"]) < 50 for result in results] == [True, True]
    assert (halp.load_sweep(tmp_path).runs["status"] == "finished").all()


@pytest.fixture(scope="module")
def libsvm(tmp_path_factory):
    """A file that is large enough to stay sparse, with its indices in no order."""
    random = np.random.default_rng(1)
    x, y = sparse.lil_array((600, 8000)), random.integers(3, size=600)
    lines = []
    for i in range(600):
        columns = [] if i == 5 else [7999] if i == 0 else random.choice(8000, 10, replace=False)
        pairs = [(j, random.integers(1, 64) / 16) for j in columns]
        for j, value in pairs:
            x[i, j] = value
        lines.append(" ".join([str(y[i]), *(f"{j + 1}:{value}" for j, value in pairs)]))
    path = tmp_path_factory.mktemp("libsvm") / "data.txt"
    path.write_text("\n".join(lines))
    return path, x.tocsr(), y


@pytest.mark.parametrize("model", ["logreg", "linreg", "mlp"])
def test_sparse_examples_train_as_dense_ones_do(libsvm, model):
    path, x, y = libsvm
    options = {"model": model, "solver": "halp", "format": "fp64", "n_epochs": 2, "alpha": 0.1}
    options |= {"hidden": [4]} if model == "mlp" else {}
    listed = halp.train(dataset=path, test_fraction=0, **options)
    dense = halp.train(dataset=path, test_fraction=0, sparse=False, **options)
    arrays = halp.train(dataset=(x, y), **options)
    assert ["data_sparse" in run.config for run in (listed, dense, arrays)] == [True, False, True]
    assert len({run.config["data_checksum"] for run in (listed, dense, arrays)}) == 1
    for name, weights in dense.parameters.items():
        np.testing.assert_allclose(listed.parameters[name], weights, rtol=0, atol=1e-14)
        assert np.array_equal(arrays.parameters[name], listed.parameters[name])
    assert np.array_equal(arrays.predict(x[:7]), arrays.predict(x[:7].toarray()))


@pytest.mark.parametrize(
    "precision",
    [
        {"solver": "lp-sgd", "format": "fp16", "weight_format": "bf16"},
        {"solver": "lp-sgd", "format": "e4m3", "scaling": "tensor", "master_weights": True},
        {"solver": "lp-svrg", "format": "e4m3", "scaling": "tensor", "model": "mlp", "hidden": [4]},
    ],
)
def test_narrow_sparse_products_have_the_bits_of_dense_ones(libsvm, precision):
    options = {"dataset": libsvm[0], "n_epochs": 2, "alpha": 0.5, "check_representable": True}
    listed, dense = (halp.train(sparse=x, **options, **precision) for x in (True, False))
    for name, weights in dense.parameters.items():
        assert np.array_equal(listed.parameters[name], weights)


def test_a_sparse_file_is_solved_audited_and_predicted_from(program, libsvm, tmp_path):
    path, x, y = libsvm
    files = {"trace": tmp_path / "run.h5", "save_weights": tmp_path / "w.safetensors"}
    options = {"alpha": "auto", "format": "e4m3", "reg": 1e-2, "tolerance": 1e-12} | files
    run = halp.train(dataset=path, test_fraction=0, trace_snapshots=True, **options)
    assert gradient_norm(run, x, y, 1e-2) < 1.01e-12
    assert run.config["batch_size"] == 8192
    assert run.recenterings["step"].iloc[1] == 1  # One batch.
    flags = "audit --json --snapshots 1 --data-dir", path.parent, files["trace"]
    audit = json.loads(program.ok(*flags).stdout)
    assert audit["snapshots"][0]["grad_error"] < 1e-15
    lines = program.ok(
        "predict --test-fraction 0 --dataset", path, "--weights", files["save_weights"]
    )
    outputs = np.loadtxt(lines.stdout.splitlines(), delimiter=",", skiprows=1)[:, -3:]
    np.testing.assert_allclose(outputs, run.predict(x), rtol=0, atol=1e-14)


def test_a_file_too_large_to_be_dense_is_read(program, tmp_path):
    path = tmp_path / "wide.txt"
    path.write_text("".join(f"{i % 2} {1 + i % 2}:1 {500 * i + 3}:0.5\n" for i in range(2000)))
    flags = "train --json -e 1 -bs 2000 --dataset", path
    assert len(program.ok(*flags).rows) == 1
    assert "is too large" in program(*flags, "--sparse no").stderr
    assert "excludes --standardize" in program(*flags, "--sparse yes --standardize").stderr


def test_a_run_that_began_dense_resumes_dense(program, libsvm, tmp_path):
    flags = "--dataset", libsvm[0]
    program.train(*flags, "-e 1 --sparse no --checkpoint-dir", tmp_path)
    resumed = program.train(*flags, "-e 2 --resume --checkpoint-dir", tmp_path)
    assert resumed[-1]["train_loss"] == program.train(*flags, "-e 2 --sparse no")[-1]["train_loss"]


@pytest.mark.parametrize("options", [{"alpha": "auto"}, {"solver": "halp", "alpha": 1e-7}])
def test_a_run_on_arrays_is_audited(program, tmp_path, options):
    trace = tmp_path / "run.h5"
    data = {"dataset": (X[:200].astype(np.float32), Y[:200]), "test_data": (X[200:], Y[200:])}
    halp.train(**data, trace=tmp_path / "plain.h5", n_epochs=1, **options)
    run = halp.train(**data, reg=0.1, n_epochs=3, trace=trace, trace_snapshots=True, **options)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["plain.h5", "run.h5", "run.h5.data"]
    audit = json.loads(program.ok("audit --json", trace).stdout)
    assert audit["optimum"]["search"] == "found"
    assert audit["snapshots"][-1]["loss"] == pytest.approx(run.snapshot().loss, rel=1e-6)
    assert (
        json.loads(program.ok("audit --json --sample 50", trace).stdout)["believed"] == "repeated"
    )
    (tmp_path / "run.h5.data").unlink()
    assert "'run.h5.data', which was not found" in program("audit", trace).stderr


def poisson(trace, y, **options):
    def losses(w, x, y):
        z = x @ w[1:] + w[0]
        return np.exp(z) - y * z

    return halp.minimize(
        losses, np.zeros(3), (X[:30, :2], y), reg=[0, 0.1, 0.2], trace=trace, **options
    )


def test_a_traced_objective_is_audited_in_50_digits(program, tmp_path):
    result = poisson(tmp_path / "run.h5", Y[:30])
    assert len(result.trace.snapshots) == result.nit + 1
    last = json.loads(program.ok("audit --json", tmp_path / "run.h5").stdout)["snapshots"][-1]
    with mpmath.workdps(60):
        x, w = (
            mpmath.matrix(np.c_[np.ones(30), X[:30, :2]].tolist()),
            mpmath.matrix(result.x.tolist()),
        )
        slopes = (x * w).apply(mpmath.exp) - mpmath.matrix(Y[:30].tolist())
        norm = mpmath.norm(x.T * slopes / 30 + mpmath.diag([0, 0.1, 0.2]) * w)
        assert abs(mpmath.mpf(last["grad_norm_digits"]) - norm) < 1e-45


def test_no_file_is_lost_and_other_data_are_noticed(program, tmp_path):
    trace, data = tmp_path / "run.h5", tmp_path / "run.h5.data"
    data.write_text("mine")
    with pytest.raises(halp.InputError, match="holds something else"):
        poisson(trace, Y[:30], force=True)
    assert (data.read_text(), trace.exists()) == ("mine", False)
    data.unlink()
    poisson(trace, Y[:30])
    first = data.read_bytes()
    with pytest.raises(halp.InputError, match="already exists"):
        poisson(trace, Y[30:60])
    trace.rename(tmp_path / "moved.h5")
    with pytest.raises(halp.InputError, match="those of an earlier run"):
        poisson(trace, Y[30:60])
    assert data.read_bytes() == first
    poisson(trace, Y[30:60], force=True)
    data.write_bytes(first)
    assert "not the run's" in program("audit", trace).stderr


def test_sparse_data_that_were_changed_beside_the_trace_are_refused(program, tmp_path):
    h5py = pytest.importorskip("h5py")
    trace = tmp_path / "run.h5"
    halp.train(dataset=(sparse.csr_array(X), Y), n_epochs=1, trace=trace, trace_snapshots=True)
    with h5py.File(tmp_path / "run.h5.data", "r+") as file:
        file["3"][:2] = 1, 0  # The columns of the first row.
    assert "must rise" in program("audit", trace).stderr
