"""halp minbits --formats and --per-layer, against halp train. See layer_search_test.cpp too."""

import pytest

from support.sweeps import read_summary

DATA = "--dataset synthetic --samples 100 --features 4 -bs 20 -e 2 -a 0.3"
MLP = f"{DATA} --model mlp --hidden 6 --solver lp-sgd"
# Nothing misses this target, so each search takes a few runs.
EASY = "--per-layer --target-grad-norm 99 --formats fp16 --seed 1 --fresh-seeds 1 --json"


def last_norm(halp, run, flags, seed):
    rows = halp.train(run, flags, f"--full-grad-norm --seed {seed}")
    return rows[-1]["full_grad_norm"]


def test_names_are_tried_from_the_fewest_bits_with_their_scales(halp):
    run = f"{DATA} --solver lp-svrg --reg 0.1 -e 10"
    bits = {"mxfp4": 4.25, "nvfp4": 4.5, "mxfp6_e2m3": 6.25}
    norms = {name: last_norm(halp, run, f"--format {name}", 42) for name in bits}
    target = norms["mxfp6_e2m3"]
    assert target < min(norms["mxfp4"], norms["nvfp4"])
    command = (
        "minbits",
        run,
        f"--target-grad-norm {target!r} --formats fp16,mxfp6_e2m3,nvfp4,mxfp4",
    )
    (found,) = halp.ok(*command, "--json").rows
    tried = [(run["format"], run["bits"], run["full_grad_norm"]) for run in found["runs"]]
    assert tried == [(name, bits[name], norms[name]) for name in bits]
    assert (found["bits"], found["flags"]) == (6.25, "--format=mxfp6_e2m3")
    assert halp.ok(*command).stdout.endswith(": 6.25, as mxfp6_e2m3.\n")
    result = halp("minbits", run, "--target-grad-norm 1e-9 --formats mxfp4")
    assert (result.status, "None of the formats" in result.stdout) == (1, True)


def test_a_name_with_two_kinds_stands_for_both(halp):
    result = halp(
        "minbits", MLP, "--target-grad-norm 1e-9 --seed 1 --formats MXFP6:scale=up --json"
    )
    tried = [run["format"] for run in result.rows[0]["runs"]]
    assert tried == ["mxfp6_e3m2:scale=up", "mxfp6_e2m3:scale=up"]


# Nearest rounding to e3m2 loses the weights' updates, but does little harm elsewhere.
SEARCH = "--per-layer --formats e3m2,fp16 --scaling tensor --seed 1 --fresh-seeds 2"
SLOW = f"{DATA} --solver lp-sgd -a 0.05 -e 20 --reg 0.1"


def test_the_flags_give_the_answer_on_fresh_seeds_and_a_second_search_runs_nothing(halp, tmp_path):
    run = f"{SLOW} --scaling tensor"
    target = 1.5 * max(last_norm(halp, run, "--format fp16", seed) for seed in (1, 2, 3))
    command = ("minbits", SLOW, SEARCH, f"--target-grad-norm {target!r} --out", tmp_path)
    (found,) = halp.ok(*command, "--json --jobs 1").rows
    layers = found["per_layer"]["layers"]
    assert {part["role"]: part["format"] for part in layers} == {
        "weight": "fp16",
        "activation": "e3m2",
        "gradient": "e3m2",
    }
    total = sum(part["values"] for part in layers)
    mean = sum(part["values"] * part["bits"] for part in layers) / total
    assert found["per_layer"]["mean_bits"] == mean < found["bits"] == 16
    single, answer = found["per_layer"]["confirmations"]
    assert (single["seeds"], answer["seeds"], answer["passed"]) == ([2, 3], [4, 5], True)
    fresh = [row for row in found["runs"] if row["seed"] in (4, 5)]
    assert [row["trial"] for row in fresh] == [answer["trial"]] * 2
    for row in fresh:
        assert row["full_grad_norm"] == last_norm(halp, run, found["flags"], row["seed"]) <= target
    assert sorted(row["id"] for row in read_summary(tmp_path)) == sorted(
        row["id"] for row in found["runs"]
    )

    again = halp.ok(*command, "--jobs 2")
    assert "finished" not in again.stderr
    assert f"Flags: {found['flags']}\n" in again.stdout
    assert again.stdout.endswith(f"{mean:.2f} a value on average, against 16 for fp16 alone.\n")


# Batches of 20, 4 features, 6 hidden units and 10 classes. A layer's gradients are those of its
# parameters, and of its input unless that is the data.
FC1, FC2 = 4 * 6 + 6, 6 * 10 + 10
WEIGHTS = {"fc1 weight": FC1, "fc2 weight": FC2}
MOMENTA = {"fc1 momentum": FC1, "fc2 momentum": FC2}
FORWARD = {"input": 80, "fc1": 120, "fc1.relu": 120, "fc2": 200}
BACKWARD = {"fc1": FC1, "fc1.relu": 120, "fc2": FC2 + 120, "loss": 200}
ACTIVATIONS = {f"{layer} activation": count for layer, count in FORWARD.items()}
GRADIENTS = {f"{layer} gradient": count for layer, count in BACKWARD.items()}


@pytest.mark.parametrize(
    ("flags", "values"),
    [
        ("-m 0.9 --accumulate h100", WEIGHTS | MOMENTA | ACTIVATIONS | GRADIENTS),
        ("-m 0.9 --master-weights --gradient-format bf16", WEIGHTS | ACTIVATIONS),
        ("--role gradient --format bf16", GRADIENTS),
        (
            "--role activation --samples 21 --shuffle",
            ACTIVATIONS,
        ),  # Its first batch is the short one.
        ("--role weight --layer fc1=bf16 --layer fc2=stoc", {"fc2 weight": FC2}),
        ("--role activation --solver lp-svrg", {name: 2 * n for name, n in ACTIVATIONS.items()}),
    ],
)
def test_the_mean_is_over_what_one_step_rounds_and_the_search_may_change(halp, flags, values):
    (found,) = halp.ok("minbits", MLP, EASY, flags).rows
    layers = found["per_layer"]["layers"]
    assert {f"{x['layer']} {x['role']}": x["values"] for x in layers} == values


def test_of_equal_formats_only_the_confirmed_one_is_marked(halp):
    text = halp.ok("minbits", MLP, EASY.replace("fp16", "fp16,bf16").removesuffix("--json")).stdout
    assert [row.split()[1] for row in text.splitlines() if "<- fewest" in row] == ["bf16"]
    assert "Flags: --format=bf16\n" in text


def test_a_recipe_that_cannot_be_trained_is_passed_over(halp):
    # A tensor core takes two fp8 factors or two fp16 ones, but not one of each.
    run = f"{SLOW} --scaling tensor --accumulate h100"
    target = 1.2 * max(last_norm(halp, run, "--format fp16", seed) for seed in (1, 2))
    search = "--per-layer --formats e5m2,fp16 --seed 1 --fresh-seeds 1 --target-grad-norm"
    result = halp.ok("minbits", run, search, repr(target))
    assert "is left out" in result.stderr
    assert result.stdout.endswith("16, as fp16. No per-layer recipe with fewer was confirmed.\n")


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--formats mxfp4,mxfp5", "unknown format"),
        ("--formats e4m3,,fp16", "an empty name"),
        ("--formats e8m0", "cannot train in e8m0"),
        ("--formats e2..8m1..40", "over 200 formats"),
        ("--formats e4m3 --exponent-bits 4", "--formats excludes"),
        ("--fresh-seeds 3", "is for --per-layer"),
        ("--per-layer --fresh-seeds 0", "--fresh-seeds"),
        ("--per-layer --formats int8 --mu 3", "the fixed-point solvers"),
        ("--per-layer --formats e4m3 --role momentum", "nothing to choose"),
        ("--per-layer --formats e4m3 --solver halp -a auto", "tunes itself"),
    ],
)
def test_bad_usage_is_refused_before_any_run(halp, tmp_path, flags, words):
    command = "minbits --dataset synthetic --solver lp-sgd --reg 0.1 --target-grad-norm 1 --out out"
    result = halp(command, flags, cwd=tmp_path)
    assert (result.status, words in result.stderr) == (2, True), result.stderr
    assert not list(tmp_path.iterdir())
