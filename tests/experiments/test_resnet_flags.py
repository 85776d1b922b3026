"""The --resnet-* flags, and the original simulator's documented commands."""

import json
import shutil

import h5py
import numpy as np
import pytest

from support import idx
from support.runs import read_trace, untimed

FP64 = "--format fp64 --center-format fp64"


@pytest.fixture(scope="module")
def resnet(tmp_path_factory):
    """Two steps of two images in an epoch."""
    data = idx.write(tmp_path_factory.mktemp("data"), idx.make_arrays(train=4, test=2, side=28))
    return "--model resnet -bs 2 -a 0.0001 -m 0.5 --reg 0.01 --data-dir", data


@pytest.fixture(autouse=True)
def _remove_big_files(tmp_path):
    yield
    shutil.rmtree(tmp_path)


@pytest.fixture(scope="module")
def saved(halp, resnet, tmp_path_factory):
    """The folder in which fp16 SGD saved its first epoch, by default its working folder."""
    folder = tmp_path_factory.mktemp("models")
    halp.train(*resnet, "--solver lp-sgd -e 1 --resnet-save-ckpt --trace run.h5", cwd=folder)
    yield folder
    shutil.rmtree(folder)


def save(folder, epochs):
    flags = f"--resnet-save-ckpt --resnet-save-ckpt-epochs {epochs} --resnet-save-ckpt-path"
    return flags, folder


def load(folder, epoch=1):
    flags = f"--resnet-load-ckpt --resnet-load-ckpt-epoch-id {epoch} --resnet-save-ckpt-path"
    return flags, folder


def read_group(path, group):
    with h5py.File(path) as file:
        tensors = file["state"].get(group, {})
        return {k: np.ldexp(v[...], v.attrs["scale"], dtype=float) for k, v in tensors.items()}


def read_weights(path):
    delta = read_group(path, "delta")
    return {name: x + delta.get(name, 0) for name, x in read_group(path, "weights").items()}


def test_saving_has_the_originals_schedule_epochs_and_names(saved):
    config = json.loads(read_trace(saved / "run.h5")["config"])
    assert (config["lr_milestones"], config["lr_gamma"]) == ([150, 250], 0.1)
    assert config["resnet_save_ckpt_epochs"] == [1, 300]
    assert {path.name for path in saved.iterdir()} == {"model_e_1_i_0.h5", "run.h5"}


def test_a_run_handed_between_solvers_is_the_same_run(halp, resnet, tmp_path):
    whole, first, second = (tmp_path / name for name in ("whole", "first", "second"))
    schedule = "--lr-milestones 1 --lr-gamma 0.5"
    halp.train(*resnet, FP64, "--solver sgd -e 2", schedule, *save(whole, 2))
    halp.train(*resnet, FP64, "--solver bc-sgd -e 1", *save(first, 1))
    rest = "--solver bc-sgd -e 1 -T 1 -a 0.00005 --checkpoint-dir", second
    assert halp.train(*resnet, FP64, *load(first), *rest)[0]["epoch"] == 1

    expected = read_weights(whole / "model_e_2_i_0.h5")
    actual = read_weights(second / "checkpoint.h5")
    assert actual.keys() == expected.keys()
    assert np.all(expected["bn1.running_mean"] != 0)
    # Values of order 1, after 4 steps through 20 layers with sums of up to 4608 terms. Lost
    # momenta or statistics would show at 1e-6 or above.
    tolerance = 4 * 20 * 4608 * 2**-53
    for name, values in expected.items():
        assert np.abs(actual[name] - values).max() <= tolerance, name


def test_halp_warm_starts_from_fp16_sgd_and_resumes(halp, resnet, saved, tmp_path):
    flags = *resnet, *load(saved), "--solver halp -T 3 --rounding stoc"
    rows = [
        halp.train(*flags, f"-e {epochs} --resume --checkpoint-dir", tmp_path)[0]
        for epochs in (1, 2)
    ]
    assert untimed(rows) == untimed(halp.train(*flags, "-e 2 --on-site-compute"))


@pytest.mark.parametrize("solver", ["lp-svrg", "halp"])
def test_fine_tuning_moves_only_the_last_layer(halp, resnet, saved, tmp_path, solver):
    flags = f"--resnet-fine-tune --solver {solver} -e 1 -a 0.01 --check-representable"
    halp.train(*resnet, *load(saved), flags, "--checkpoint-dir", tmp_path)
    before = read_weights(saved / "model_e_1_i_0.h5")
    after = read_weights(tmp_path / "checkpoint.h5")
    moved = {name for name in before if not np.array_equal(before[name], after[name])}
    assert moved == {"linear.weight", "linear.bias"}
    assert read_group(tmp_path / "checkpoint.h5", "momentum").keys() == moved


def test_a_resumed_run_saves_its_new_last_epoch(halp, resnet, tmp_path):
    flags = *resnet, "--train-limit 2 --resume --checkpoint-dir", tmp_path
    halp.train(*flags, "-e 1", *save(tmp_path, 9))
    assert not halp.train(*flags, "-e 1", *save(tmp_path, 1))  # It has only the model left to save.
    first = (tmp_path / "model_e_1_i_0.h5").read_bytes()
    halp.train(*flags, "-e 2", *save(tmp_path, "1,2"))
    assert (tmp_path / "model_e_1_i_0.h5").read_bytes() == first
    np.testing.assert_equal(
        read_weights(tmp_path / "model_e_2_i_0.h5"), read_weights(tmp_path / "checkpoint.h5")
    )


def test_a_model_saved_without_momentum_loads_with_it(halp, resnet, tmp_path):
    halp.train(*resnet, "-m 0 -e 1 --train-limit 2", *save(tmp_path, 1))
    assert not read_group(tmp_path / "model_e_1_i_0.h5", "momentum")
    assert len(halp.train(*resnet, "-e 1 --train-limit 2", *load(tmp_path))) == 1


def test_files_are_refused_before_any_work(halp, resnet, saved, tmp_path):
    (tmp_path / "model_e_1_i_0.h5").write_text("not a checkpoint")
    for flags, cause in [
        (load(saved, 300), "Choose from model_e_1_i_0.h5"),
        (load(tmp_path / "nowhere"), "there is no checkpoint"),
        (load(tmp_path), "damaged"),
        ((*load(saved), "-c 11"), "linear.weight"),
        (save(saved, 1), "--force"),
        ((*save(saved, 1), "--resume --checkpoint-dir", tmp_path), "--force"),
        ((*load(saved), "--resnet-save-ckpt"), "exclude each other"),
        (("--model logreg --resnet-fine-tune",), "needs --model resnet"),
        (("--resnet-save-ckpt-epochs 0",), "--resnet-save-ckpt-epochs"),
    ]:
        result = halp("train", *resnet, *flags)
        assert (result.status, result.stdout) == (2, "")
        assert cause in result.stderr


@pytest.mark.parametrize(
    "flags",
    [
        "--batch-size=100 --reg=1e-5 --alpha=0.05 --momentum=0.9 --seed=1 --n-classes=10 "
        "--solver=bc-svrg --rounding=near -T=600 --dataset=mnist --model=logreg",
        "--batch-size=100 --reg=1e-5 --alpha=0.01 --momentum=0.9 --seed=1 --n-classes=10 "
        "--solver=sgd --rounding=void --dataset=mnist --model=logreg",
        "--batch-size=128 --reg=0.0005 --alpha=0.001 --momentum=0.9 --seed=1 --n-classes=10 "
        "--solver=bc-svrg --rounding=near -T=391 --dataset=cifar10 --model=lenet",
        "--batch-size=128 --reg=0.0005 --alpha=0.001 --momentum=0.9 --seed=1 --n-classes=10 "
        "--solver=svrg --rounding=void -T=391 --dataset=cifar10 --model=lenet",
        "--batch-size=16 --reg=0.0 --alpha=0.5 --momentum=0.0 --seed=3 --n-classes=12 "
        "--solver=bc-svrg --rounding=near -T=279 --dataset=conll2000 --model=lstm "
        "--on-site-compute",
        "--batch-size=16 --reg=0.0 --alpha=5.0 --momentum=0.0 --seed=1 --n-classes=12 "
        "--solver=lp-sgd --rounding=near --dataset=conll2000 --model=lstm --on-site-compute",
        "--n-epochs=350 --batch-size=128 --reg=0.0005 --alpha=0.1 --momentum=0.9 --seed=1 "
        "--n-classes=10 --solver=lp-sgd --rounding=near -T=391 --dataset=cifar10 --model=resnet "
        "--resnet-save-ckpt --resnet-save-ckpt-path=.",
        "--batch-size=128 --reg=0.0005 --alpha=0.1 --momentum=0.0 --seed=1 --n-classes=10 "
        "--solver=bc-svrg --rounding=near -T=391 --dataset=cifar10 --model=resnet "
        "--on-site-compute --resnet-load-ckpt --resnet-save-ckpt-path=. "
        "--resnet-load-ckpt-epoch-id=300",
    ],
    ids=["halp", "sgd", "lenet-halp", "lenet-svrg", "lstm-halp", "lstm-sgd", "save", "load"],
)
def test_the_originals_commands_lack_only_their_data(halp, saved, tmp_path, flags):
    (tmp_path / "model_e_300_i_0.h5").symlink_to(saved / "model_e_1_i_0.h5")
    result = halp("train --n-epochs=100", flags, "--data-dir no-such-folder", cwd=tmp_path)
    assert result.status == 2
    assert "no-such-folder" in result.stderr
