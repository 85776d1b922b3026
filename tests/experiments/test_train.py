"""`halp train` on small problems: its flags, its output, and what must not change its results."""

import re

import numpy as np
import pytest

from support import idx
from support.program import json_rows
from support.runs import SOLVERS, logged_losses, untimed
from support.terminal import run_on_terminal


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    """Flags for 50 examples in 7 batches, the last of them short."""
    return "-e 3 -bs 8 -a 0.1 --data-dir", idx.write(tmp_path_factory.mktemp("data"))


# Results


@pytest.mark.parametrize("threads", [2, 3])
@pytest.mark.parametrize(
    "solver", ["halp --format e4m3", "bc-sgd --format e5m2", "lp-svrg", "sgd --format fp32"]
)
def test_threads_change_no_bit(halp, tmp_path, solver, threads):
    # Batches and weights are large enough to be divided among threads, and of awkward sizes.
    data = idx.write(tmp_path, idx.make_arrays(train=1201, side=29))
    flags = f"--solver {solver} --rounding stoc -e 2 -bs 501 -c 131 -m 0.5 --full-grad-norm"

    def run(count):
        result = halp.ok(f"train --json --threads {count}", flags, "--data-dir", data)
        assert f"{count} thread" in result.stderr
        return untimed(result.rows)

    assert run(threads) == run(1)


@pytest.mark.parametrize("period", [1, 3, 7, 10, 100])
@pytest.mark.parametrize("solver", ["bc-sgd", "bc-svrg", "bc-svrg --shuffle", "bc-svrg --paper"])
def test_cached_and_on_site_centres_give_the_same_bits(halp, small, solver, period):
    flags = f"--solver {solver} -T {period} --format e4m3 --rounding stoc -m 0.5 --full-grad-norm"
    cached = halp.train(*small, flags)
    assert untimed(halp.train(*small, flags, "--on-site-compute")) == untimed(cached)


@pytest.mark.parametrize("solver", ["sgd", "svrg"])
def test_without_rounding_centring_changes_nothing(halp, small, solver):
    flags = "train --log-steps --rounding void --center-format fp64 -T 5 -m 0.5 --reg 0.01"
    plain = logged_losses(halp.ok(flags, *small, f"--solver {solver}").stdout)
    centred = logged_losses(halp.ok(flags, *small, f"--solver bc-{solver}").stdout)
    assert len(plain[0]) == 21
    # Only the order of operations differs: 21 steps, sums of 26 terms, and losses below 4.
    tolerance = 21 * 26 * 4 * 2**-53
    assert centred[0] + centred[1] == pytest.approx(plain[0] + plain[1], abs=tolerance, rel=0)


@pytest.mark.parametrize("solver", SOLVERS)
def test_every_solver_learns_an_easy_problem(halp, small, solver):
    last = halp.train(*small, f"--solver {solver} -e 60 -a 0.2")[-1]
    assert last["train_loss"] < np.log(10) / 2  # Half the loss of a guess.
    assert last["test_accuracy"] > 0.5


def test_the_seed_decides_the_run(halp, small):
    flags = "--solver halp --rounding stoc --shuffle"
    first = untimed(halp.train(*small, flags, "-s 1"))
    assert untimed(halp.train(*small, flags, "-s 1")) == first
    assert untimed(halp.train(*small, flags, "-s 2")) != first


def test_shuffle_visits_each_example_once_in_a_new_order_each_epoch(halp, small):
    def visits(flag):
        # The step is too small to move a weight, so each example is known by its loss.
        log = halp.ok("train --log-steps", *small, "-bs 1 -a 1e-30", flag).stdout
        return np.reshape(logged_losses(log)[0], (3, 50)).tolist()

    in_order, shuffled = visits(""), visits("--shuffle")
    assert in_order == [in_order[0]] * 3
    assert [sorted(epoch) for epoch in shuffled] == [sorted(in_order[0])] * 3
    assert len({tuple(epoch) for epoch in [in_order[0], *shuffled]}) == 4


# Data


def test_idx_files_read_the_same_gzipped_or_not(halp, small, tmp_path):
    plain = untimed(halp.train(*small))
    assert untimed(halp.train(*small, "--data-dir", idx.write(tmp_path, gzipped=True))) == plain


def test_fashion_mnist_is_read_from_its_own_folder(halp, small, tmp_path):
    data = idx.write(tmp_path, name="fashion-mnist")
    fashion = halp.train(*small, "--dataset fashion-mnist --data-dir", data)
    assert untimed(fashion) == untimed(halp.train(*small))


def test_the_data_folder_is_the_flag_then_the_variable_then_the_cache(halp, tmp_path):
    flag, variable, cache = (idx.write(tmp_path / name) for name in ("flag", "variable", "halp"))
    env = {"XDG_CACHE_HOME": tmp_path}
    assert str(cache / "mnist") in halp.ok("train", env=env).stderr
    env["HALP_DATA_DIR"] = variable
    assert str(variable / "mnist") in halp.ok("train", env=env).stderr
    assert str(flag / "mnist") in halp.ok("train --data-dir", flag, env=env).stderr


def test_limits_take_the_first_examples(halp, small, tmp_path):
    cut = {name: a[: 20 if "train" in name else 5] for name, a in idx.make_arrays().items()}
    expected = untimed(halp.train(*small, "--data-dir", idx.write(tmp_path, cut)))
    assert untimed(halp.train(*small, "--train-limit 20 --test-limit 5")) == expected


@pytest.mark.parametrize(("condition_number", "epochs"), [(16, 200), (81, 500)])
def test_a_synthetic_problem_has_the_condition_number_asked_for(halp, condition_number, epochs):
    def rate(alpha):
        """Full-batch descent ends up scaling the gradient by the largest |1 - alpha·eigenvalue|."""
        rows = halp.train(
            "--model linreg --dataset synthetic --samples 40 -bs 40 --features 4 --format fp64",
            f"--condition-number {condition_number} -a {alpha} -e {epochs} --full-grad-norm",
        )
        return rows[-1]["full_grad_norm"] / rows[-2]["full_grad_norm"]

    # Storing 4 features in fp32 moves a singular value by at most 2^-23, so an eigenvalue by 2^-22.
    # The epochs are enough to leave the next eigenvalue's share far below that.
    assert 1 - rate(1) == pytest.approx(1 / condition_number, abs=2**-22)
    assert (1 + rate(2.0625)) / 2.0625 == pytest.approx(1, abs=2**-22)


# Flags


@pytest.mark.parametrize(
    "spelling",
    [
        "--n-epochs=2 --batch-size=5 --alpha=0.05 --momentum=0.9 --seed=1 --n-classes=11 -T=4",
        "--n-epochs 2 --batch-size 5 --alpha 0.05 --momentum 0.9 --seed 1 --n-classes 11 -T 4",
        "-e=2 -bs=5 -a=5e-2 -m=.9 -s=1 -c=11 -T=4",
        "-e2 -bs 5 -a0.05 -m0.9 -s1 -c11 -T4",
    ],
)
def test_flags_are_spelled_as_in_the_original(halp, small, spelling):
    short = "-e 2 -bs 5 -a 0.05 -m 0.9 -s 1 -c 11 -T 4 --solver halp"
    original = "--solver=bc-svrg --rounding=near --dataset=mnist --model=logreg"
    assert untimed(halp.train(*small, spelling, original)) == untimed(halp.train(*small, short))


def test_the_defaults_are_the_originals(halp, tmp_path):
    data = idx.write(tmp_path, idx.make_arrays(train=250))
    stated = "-e 10 -bs 100 -s 42 -a 0.01 -m 0 --reg 0 -c 10 --solver sgd --rounding near"
    expected = untimed(halp.train("--data-dir", data, stated))
    assert untimed(halp.train("--data-dir", data)) == expected


def test_float_debug_takes_three_batches(halp, small):
    expected = untimed(halp.train(*small, "--solver halp --train-limit 12 --test-limit 12 -bs 4"))
    assert untimed(halp.train(*small, "--solver halp --float-debug -T 1 -bs 4")) == expected


@pytest.mark.parametrize("command", ["", "train", "round", "formats"])
def test_help_goes_to_standard_output(halp, command):
    result = halp.ok(command, "--help")
    assert f"Usage: halp {command}" in result.stdout
    assert result.stderr == ""


# Output


@pytest.mark.parametrize("solver", ["lp-svrg", "bc-svrg"])
def test_log_lines_are_the_originals(halp, small, solver):
    expected = ["dataset stats: n_batch, batch_size, T  7 8 7"]
    for epoch in range(3):
        if solver == "lp-svrg":
            expected.append(f"INFO:root:lr at epoch {epoch} #")
        expected += [
            f"INFO:root:train loss epoch: {epoch} iter: {i} loss: # grad_norm: # acc: # "
            "regularizer: #"
            for i in range(7)
        ]
        expected.append(f"INFO:root:Finished train epoch {epoch}")
        expected.append("INFO:root:Test metric acc: # loss: #")
    expected.append("Elapsed training time:  #")

    log = halp.ok("train --log-steps", *small, f"--solver {solver} --reg 1e-5").stdout
    number = re.compile(r"\d+(?:\.\d+(?:e-\d+)?|e-\d+)")
    assert number.sub("#", log).splitlines() == expected
    assert all(text == repr(float(text)) for text in number.findall(log))


def test_json_has_one_object_for_each_epoch(halp, small):
    rows = halp.train(*small, "--reg 0.01")
    keys = {"epoch", "train_loss", "test_loss", "test_accuracy", "train_seconds"}
    assert [row.keys() for row in rows] == [keys] * 3
    assert [row["epoch"] for row in rows] == [1, 2, 3]
    assert all(0 <= row["test_accuracy"] <= 1 and row["train_seconds"] > 0 for row in rows)
    assert halp.train(*small, "--full-grad-norm")[0].keys() == keys | {"full_grad_norm"}

    steps, tests = logged_losses(halp.ok("train --log-steps", *small, "--reg 0.01").stdout)
    assert [row["test_loss"] for row in rows] == tests
    means = np.reshape(steps, (3, 7)).mean(axis=1)
    # Each of the two means rounds 7 times.
    assert [row["train_loss"] for row in rows] == pytest.approx(means, rel=14 * 2**-53, abs=0)


def test_a_regression_has_no_accuracy(halp):
    assert halp.train("--model linreg --dataset synthetic -e 1")[0]["test_accuracy"] is None


def test_the_table_shows_the_same_numbers_as_json(halp, small):
    heading, *lines = halp.ok("train --full-grad-norm", *small).stdout.splitlines()
    assert re.fullmatch("epoch +train loss +test loss +test accuracy .* gradient norm", heading)
    for line, row in zip(lines, halp.train(*small, "--full-grad-norm"), strict=True):
        words = line.split()
        assert words[:3] == [str(row["epoch"]), *(f"{row[k]:#.6g}" for k in list(row)[1:3])]
        assert (words[3], words[5]) == (
            f"{row['test_accuracy']:.2%}",
            f"{row['full_grad_norm']:.2e}",
        )


@pytest.mark.parametrize(
    ("flags", "phrases"),
    [
        ("", ["fp32: 32 bits", "rounding near", "scaling none", "accumulate fp32"]),
        ("--solver lp-sgd", ["fp16: 16 bits, max 65504", "scaling none"]),
        ("--solver halp", ["fp16", "scaling tensor", "fp32, delta rule stable, cached"]),
        ("--solver halp --paper", ["scaling none", "delta rule subtract", "paper"]),
        (
            "--solver halp --format e4m3 --rounding stoc --center-format fp64 --accumulate fp64",
            ["max 240", "min positive 0.00195312", "stoc", "fp64, delta rule", "accumulate fp64"],
        ),
        ("--solver halp --gradient-format e5m2", ["gradient +e5m2.*max 57344", "weight +fp16"]),
        ("--format e4m3 --rounding void", ["warning: .*e4m3 is not used"]),
    ],
)
def test_the_header_states_the_precision(halp, small, flags, phrases):
    header = halp.ok("train", *small, flags).stderr
    assert [phrase for phrase in phrases if not re.search(phrase, header)] == []


@pytest.mark.parametrize(("terminal", "drawn"), [("xterm", True), ("dumb", False)])
def test_a_terminal_gets_a_progress_bar_with_the_time_left(halp, small, terminal, drawn):
    command = halp.command("train --json", *small)
    stdout, screen = run_on_terminal(command, halp.environment({"TERM": terminal}))
    assert len(json_rows(stdout)) == 3
    assert bool(re.search(r"\r\[[# ]+\] +\d+% +\d+:\d\d left +epoch 1/3", screen)) == drawn
    assert screen.endswith("\r\x1b[K") == drawn  # It is wiped at the end.


def test_a_pipe_gets_no_progress_bar(halp, small):
    result = halp.ok("train", *small, env={"TERM": "xterm"})
    assert not re.search(r"\x1b| left ", result.stdout + result.stderr)


@pytest.mark.parametrize(
    ("flags", "warning"),
    [
        ("--center-format fp64", "--center-format has no effect"),
        ("--model linreg -c 5", "--n-classes has no effect"),
    ],
)
def test_a_flag_that_changes_nothing_is_pointed_out(halp, flags, warning):
    assert warning in halp.ok("train --dataset synthetic --samples 100 -e 1", flags).stderr
