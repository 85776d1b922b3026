"""The precision flags of `halp train`: roles, layers, mixed precision, sums and fixed point."""

import json
import re

import h5py
import numpy as np
import pytest

from support import idx
from support.runs import untimed

AMP = "--solver lp-sgd --master-weights --loss-scale dynamic"
FP8 = "--solver lp-sgd --format e4m3fn --gradient-format e5m2 --scaling tensor --master-weights"


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    """Flags for 50 examples in 7 batches, the last of them short."""
    return "-e 2 -bs 8 -a 0.1 --data-dir", idx.write(tmp_path_factory.mktemp("data"))


@pytest.fixture
def saved(halp, small, tmp_path):
    """Trains, and returns the checkpoint's tensors by group and name, with the run's config."""

    def run(*flags):
        rows = halp.train(*small, *flags, "--force --checkpoint-dir", tmp_path / "run")
        with h5py.File(tmp_path / "run/checkpoint.h5") as file:
            state = {
                group: {k: np.ldexp(v[...], v.attrs["scale"], dtype=float) for k, v in g.items()}
                for group, g in file["state"].items()
            }
            return state | {"config": json.loads(file.attrs["config"]), "rows": untimed(rows)}

    return run


def significant_bits(tensor):
    """The most that any element needs."""
    fraction, _ = np.frexp(tensor)
    return next(n for n in range(54) if not np.any(np.ldexp(fraction, n) % 1))


# Roles and layers


@pytest.mark.parametrize("role", ["weight", "activation", "gradient", "momentum"])
def test_each_role_has_its_own_rounding(halp, small, role):
    def run(flags):
        return untimed(halp.train(*small, "--solver lp-sgd -m 0.5 --format fp64", flags))

    # Only this role is narrow, so only its mode can matter.
    narrow = f"--{role}-format e5m3"
    up = run(f"{narrow} --{role}-rounding up")
    assert up == run(f"{narrow} --rounding up")
    assert up != run(narrow)
    assert run(narrow) == run(f"{narrow} --rounding up --{role}-rounding near")


@pytest.mark.parametrize(
    ("layers", "weights", "momenta"),
    [
        ("--layer first,last=fp16", [11, 3, 11], [11, 3, 11]),
        ("--layer fc2:momentum=bf16", [3, 3, 3], [3, 8, 3]),
        ("--layer fc=bf16 --layer fc3:weight=fp16/stoc", [8, 8, 11], [8, 8, 8]),
        ("--layer fc1=bf16,fc2,fc3:weight=fp16", [8, 11, 11], [8, 3, 3]),
        ("--layer first=fp16 --master-weights", [24, 24, 24], [24, 24, 24]),
    ],
)
def test_an_exception_covers_its_layers_parameters_and_momenta(saved, layers, weights, momenta):
    state = saved("--model mlp --hidden 9,9 --solver lp-sgd --format e5m2 -m 0.9", layers)
    for group, expected in (("weights", weights), ("momentum", momenta)):
        assert [significant_bits(state[group][f"fc{i}.weight"]) for i in (1, 2, 3)] == expected


@pytest.mark.parametrize("solver", ["lp-sgd", "lp-svrg --paper", "bc-sgd", "halp"])
@pytest.mark.parametrize(
    "layers", ["logreg --layer first,last=fp16", "mlp --hidden 9 --layer input,fc,loss=fp16"]
)
def test_exceptions_for_every_layer_leave_nothing_in_the_format(halp, small, solver, layers):
    model, exceptions = layers.split("--layer")
    flags = f"--solver {solver} --model {model} -m 0.5 --rounding stoc"
    expected = untimed(halp.train(*small, flags, "--format fp16"))
    assert untimed(halp.train(*small, flags, "--format e3m2 --layer", exceptions)) == expected


def test_bias_and_flush_to_zero_set_the_grid(saved):
    flags = "--solver lp-sgd --format e4m3 --bias 3"
    weights = saved(flags)["weights"]["linear.weight"]
    assert np.abs(weights[weights != 0]).min() == 2.0 ** (1 - 3 - 3)
    weights = saved(flags, "--bias 5 --flush-to-zero")["weights"]["linear.weight"]
    assert np.abs(weights[weights != 0]).min() == 2.0 ** (1 - 5)


def test_few_bit_variant_a_is_biased_toward_zero(saved):
    def size(flags):
        state = saved(
            "--solver sgd --weight-format e5m3 --weight-rounding stoc -a 1e-4 -e 20", flags
        )
        return np.abs(state["weights"]["linear.weight"]).sum()

    # Steps are far below half an ulp. With two bits, A takes each that leads toward zero one time
    # in four, and never one that leads away. B and C take none.
    unbiased = size("")
    assert size("--random-bits 2 --stoc-variant A") < unbiased / 2
    assert size("--random-bits 2 --stoc-variant B") == pytest.approx(unbiased, rel=0.05)
    assert size("--random-bits 2") == size("--weight-rounding stoc-c2")


# Mixed precision


def textbook_amp(epochs, scale, interval, alpha=0.1, momentum=0.9, decay=0.01):
    """Logistic regression as torch.autocast, GradScaler and optim.SGD do it, in NumPy."""
    arrays = idx.make_arrays()
    images = (arrays[idx.TRAIN_IMAGES].reshape(50, 25) / 255).astype(np.float32)
    draws = np.random.RandomState(42).randint(0, 2**32, 260, dtype=np.uint32) & 0xFFFFFF
    w = (draws / 2**24).astype(np.float32) * np.float32(0.4) - np.float32(0.2)
    v, clean, skipped = np.zeros_like(w), 0, 0

    def half(x):
        return x.astype(np.float16).astype(np.float32)

    for first in [*range(0, 50, 8)] * epochs:
        x, labels = half(images[first : first + 8]), arrays[idx.TRAIN_LABELS][first : first + 8]
        z = np.exp(half(x @ half(w[:250]).reshape(10, 25).T + half(w[250:])))
        with np.errstate(over="ignore", invalid="ignore"):
            dz = half((z / z.sum(1, keepdims=True) - np.eye(10)[labels]) / len(x) * scale)
            gradient = np.concatenate([half(dz.T @ x).ravel(), half(dz.sum(0))]) / np.float32(scale)
        if not np.isfinite(gradient).all():
            scale, clean, skipped = scale / 2, 0, skipped + 1
            continue
        v = momentum * v + gradient + decay * w
        w = w - alpha * v
        clean += 1
        if clean == interval:
            scale, clean = scale * 2, 0
    return w, {"loss_scale": scale, "clean_steps": clean, "skipped_steps": skipped}


def test_dynamic_loss_scaling_follows_the_textbook(saved):
    flags = "-e 4 -m 0.9 --reg 0.01 --loss-scale-init 1048576 --loss-scale-interval 3"
    state = saved(AMP, flags, "--check-representable")
    weights, numbers = textbook_amp(4, 2.0**20, 3)
    assert state["numbers"] == numbers
    assert 3 < numbers["skipped_steps"] < 14
    # Sums in another order may tip a rounding to fp16. That is an ulp of a gradient below 1/2,
    # times alpha / (1 - momentum) = 1. A step taken or skipped wrongly would show at 0.01.
    ours = [state["weights"][f"linear.{name}"].ravel() for name in ("weight", "bias")]
    assert np.concatenate(ours) == pytest.approx(weights, abs=2.0**-12, rel=0)


def test_master_weights_keep_the_steps_that_the_format_would_lose(halp, small):
    def gain(flags):
        rows = halp.train(*small, "-a 0.001 --full-grad-norm", flags)
        return rows[0]["full_grad_norm"] - rows[1]["full_grad_norm"]

    # Gradients in e5m4 are good to 2^-5, but a step is below half an ulp of nearly every weight.
    exact = gain("--solver sgd")
    assert gain("--solver lp-sgd --format e5m4 --master-weights") == pytest.approx(exact, rel=2**-4)
    assert abs(gain("--solver lp-sgd --format e5m4")) < exact / 2


@pytest.mark.parametrize("solver", ["lp-sgd", "lp-svrg"])
def test_a_loss_scale_saves_gradients_that_would_underflow(halp, small, solver):
    flags = f"--solver {solver} --master-weights"
    shifted = f"{flags} --gradient-format fp16:bias=-5"  # Its least value is 2^-4.
    expected = untimed(halp.train(*small, flags))
    assert untimed(halp.train(*small, shifted, f"--loss-scale {2**20}")) == expected
    assert untimed(halp.train(*small, shifted)) != expected


def test_only_a_dynamic_scale_survives_an_overflow(halp, small):
    result = halp.ok("train", *small, AMP, f"--loss-scale-init {2**21}")
    assert re.search(r"loss scale ended at \d+, and [1-9] of 14 steps were skipped", result.stderr)
    result = halp("train", *small, AMP, f"--loss-scale {2**21}")
    assert result.status == 3
    assert "loss gradient (fp16" in result.stderr
    result = halp("train", *small, AMP, "--activation-format fp16:bias=31")
    assert result.status == 3, "an overflow in the forward pass is still a divergence"


# Accumulators


def test_accumulator_flags_are_short_for_its_text(saved):
    flags = "--accumulate-rounding stoc --accumulate-chunk 4 --accumulate-unfused --random-bits 3"
    state = saved("--solver lp-sgd --accumulate bf16", flags)
    assert state["config"]["accumulate"] == "bf16,stoc-c3,unfused,chunk=4"
    assert (
        state["rows"] == saved("--solver lp-sgd --accumulate bf16,stoc-c3,unfused,chunk=4")["rows"]
    )
    assert state["rows"] != saved("--solver lp-sgd --accumulate bf16,unfused,chunk=4")["rows"]


def test_an_accumulator_touches_the_inner_loop_alone(halp, small):
    def run(flags):
        return untimed(halp.train(*small, "--solver halp --center-format fp64", flags))

    # With T = 1 every delta is zero when a pass sees it, so all comes from the centre.
    assert run("-T 1 --accumulate e5m2") == run("-T 1")
    assert run("-T 2 --accumulate e5m2") != run("-T 2")


# Fixed point


@pytest.mark.parametrize(
    ("flags", "says"),
    [
        ("--solver halp --mu 3", "the solver of 2018, with mu 3"),
        ("--solver bc-svrg --paper", "the solver of 2018, with mu 0.1"),
        ("--solver lp-svrg --fixed-step 0.01", "the solver of 2018, with step 0.01"),
        ("--solver lp-sgd", "scaling tensor.*\n.*an ordinary format"),
        ("--solver bc-sgd --paper", "an ordinary format"),
    ],
)
def test_the_header_says_which_fixed_point_is_running(halp, small, flags, says):
    assert re.search(says, halp.ok("train --format int8", *small, flags).stderr)


def test_fixed_point_weights_are_codes_times_the_step(saved):
    state = saved("--solver lp-sgd --format int4 --fixed-step 0.03125")
    assert state["config"]["rounding"] == "stoc"
    codes = state["codes"]["linear.weight"]
    assert set(codes.ravel()) == set(range(-8, 8))
    assert np.array_equal(state["weights"]["linear.weight"], codes / 32)


def test_int8_halp_reaches_fp64_accuracy_where_svrg_and_sgd_stall(halp):
    def norm(solver):
        flags = "--samples 400 --features 16 --condition-number 2 -bs 10 -a 0.1 -e 40 --mu 0.5"
        problem = "--dataset synthetic --model linreg --center-format fp64 --full-grad-norm"
        return halp.train(problem, flags, "--format int8 --solver", solver)[-1]["full_grad_norm"]

    assert norm("halp") < 16 * 2**-52  # An ulp of each of 16 weights below 1.
    assert min(norm("lp-svrg"), norm("lp-sgd")) > 1e-3  # The step is about 0.01.


# The configuration

RECIPES = [
    f"{AMP} --rounding stoc -m 0.9 --loss-scale-init 1048576 --loss-scale-interval 2",
    f"{FP8} --layer first,last=bf16 --saturate -m 0.9",
    "--solver lp-svrg --master-weights --loss-scale 64 --flush-to-zero --accumulate h100",
    "--solver halp --format e4m3 --bias 9 --rounding stoc --random-bits 3 --layer last=near",
    "--solver halp --weight-rounding stoc --layer fc1:gradient=e5m2/stoc --random-bits 8",
    "--solver halp --format int8 --accumulate fp16,stoc,chunk=8 --activation-format e4m3:sat",
    "--solver halp --format int8 --mu 3 -m 0.5 -T 5",
    "--solver lp-sgd --format int6 --paper",
    "--solver lp-svrg --format mxfp4:scale=up --weight-format nvfp4 --rounding stoc -T 5",
    "--solver halp --format mxfp4 --layer fc1=mxfp6_e2m3:scale=floor --layer fc2=stoc -m 0.5",
    "--solver halp --format mxfp4:scale=floor --layer fc1=mxfp6_e2m3",
    "--solver lp-sgd --format mxfp8_e4m3 --bias 8",
    "--solver lp-sgd --format e4m3fnuz --rounding stoc --layer last=near",
]


@pytest.mark.parametrize("recipe", RECIPES)
def test_the_config_gives_flags_for_the_same_run(saved, recipe):
    model = "--model mlp --hidden 9"
    first = saved(model, recipe)
    config = first["config"]
    precision_keys = list(config)[list(config).index("format") : list(config).index("device")]
    keys = ["solver", "momentum", "T", *precision_keys]
    flags = [
        ("-" if key == "T" else "--")
        + key.replace("_", "-")
        + ("" if value is True else f"={value}")
        for key in keys
        if (value := config[key]) is not False
    ]
    second = saved(model, *flags)
    assert (second["config"], second["rows"]) == (config, first["rows"])


@pytest.mark.parametrize("recipe", RECIPES)
def test_a_resumed_run_has_the_same_bits(halp, small, tmp_path, recipe):
    flags = "--model mlp --hidden 9", recipe, "--resume --checkpoint-dir", tmp_path
    rows = halp.train(*small, *flags, "-e 1") + halp.train(*small, *flags, "-e 3")
    assert untimed(rows) == untimed(halp.train(*small, *flags[:2], "-e 3"))


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--model mlp --layer fc4=fp16", "no layer 'fc4'.*input, fc1, fc1.relu, .*fc3, loss"),
        ("--model lstm --dataset conll2000 --layer l=fp16", "embedding, lstm, linear"),
        ("--layer linear", "not of the form"),
        ("--layer =fp16", "not of the form"),
        ("--layer first=fp16,last", "not of the form"),
        ("--layer first:weights=fp16", "did you mean 'weight'"),
        ("--layer first=fp61", "--layer: unknown format"),
        ("--layer first=fp16/stoch", "did you mean 'stoc'"),
        ("--layer first=e8m0", "cannot train in e8m0"),
        ("--layer first=fp64 --accumulate fp32", "use --accumulate fp64"),
        ("--rounding void --weight-rounding up", "void does not round"),
        ("--weight-rounding void", "unknown rounding"),
        ("--random-bits 4", "add --rounding stoc"),
        ("--rounding stoc-b2 --random-bits 4", "add --rounding stoc"),
        ("--rounding stoc --random-bits 0", "must be from 1 to"),
        ("--rounding stoc --stoc-variant A", "needs --random-bits"),
        ("--bias 1.5", "not a whole number"),
        ("--bias 5000", "bias"),
        ("--accumulate v100", "v100|V100"),
        ("--format fp16 --accumulate h100 --layer last=fp32", "h100|H100"),
        ("--format fp16 --accumulate h100 --accumulate-chunk 8", "h100|H100|tensor cores"),
        ("--format e4m3fn --gradient-format bf16 --accumulate a100", "'a100,inputs=bf16' would"),
        ("--format e4m3fn --layer last=fp32 --accumulate a100", "a format as the accumulator"),
        ("--solver halp --master-weights", "centre is already wide"),
        ("--solver halp --loss-scale 8", "takes no loss scale"),
        ("--loss-scale big", "neither a positive number nor 'dynamic'"),
        ("--loss-scale 1e40", "value of fp32"),
        ("--loss-scale 8 --loss-scale-interval 5", "need --loss-scale dynamic"),
        ("--solver lp-svrg --loss-scale dynamic", "use a static scale"),
        (f"{AMP} --format e2m1fn", "e2m1fn clamps"),
        (f"{AMP} --layer last=mxfp4", "mxfp4 clamps"),
        (f"{AMP} --scaling tensor", "scale of its own"),
        (f"{AMP} --gradient-rounding zero", "rounding zero"),
        (f"{AMP} --accumulate fp16:sat", "in the accumulator fp16:sat clamps"),
        (f"{AMP} --accumulate fp16,zero", "in the accumulator rounding zero"),
        (f"{AMP} --accumulate fp32,chunk=8,outer=int16", "in the accumulator int16 clamps"),
        ("--solver halp --mu 1", "plain intB, such as int8, not fp16"),
        ("--solver halp --mu 1 --format mxint8", "plain intB"),
        ("--solver bc-sgd --mu 1 --format int8", "halp, lp-svrg and lp-sgd do"),
        ("--solver halp --format int8 --fixed-step 1", "only lp-svrg and lp-sgd"),
        ("--solver lp-sgd --format int8 --fixed-step 1e-300", "fixed step"),
        ("--solver halp --mu 1 --format int8 --gradient-format fp16", "intB is an ordinary format"),
        ("--solver halp --mu 1 --format int8 --scaling tensor", "no scaling of tensors"),
    ],
)
def test_the_impossible_is_refused_before_data_is_looked_for(halp, tmp_path, flags, cause):
    result = halp("train --data-dir", tmp_path, flags)
    assert (result.status, result.stdout) == (2, "")
    assert re.search(cause, result.stderr), result.stderr


@pytest.mark.parametrize(
    ("flags", "idle", "cause"),
    [
        ("--format int8", "--flush-to-zero", "intB has no subnormal"),
        ("--solver lp-sgd --weight-format int8 --mu 1", "--format fp16", "only the weights"),
        ("--layer last=fp16", "--layer input:weight=bf16", "holds no weight"),
        ("--model mlp --hidden 9 -m 0.5", "--layer fc1.relu:momentum=bf16", "holds no momentum"),
        ("--solver lp-sgd", "--momentum-format e4m3", "without --momentum"),
        ("--solver lp-sgd", "--layer last:momentum=up", "without --momentum"),
    ],
)
def test_a_flag_that_changes_no_bit_gets_a_warning(halp, small, flags, idle, cause):
    assert untimed(halp.train(*small, flags, idle)) == untimed(halp.train(*small, flags))
    assert re.search(f"warning: .*{cause}", halp.ok("train", *small, flags, idle).stderr)
    assert "warning" not in halp.ok("train", *small, flags).stderr


@pytest.mark.parametrize(
    "flags",
    [
        "--layer first:weight=fp16 --layer last:momentum=bf16 -m 0.5",
        "--format int8 --activation-format fp16 --flush-to-zero",
        f"{AMP} --accumulate bf16,zero",  # Its greatest sum overflows fp16.
    ],
)
def test_flags_that_work_get_no_warning(halp, small, flags):
    assert "warning" not in halp.ok("train", *small, flags).stderr


@pytest.mark.parametrize(
    ("flags", "raised"),
    [
        ("--solver halp --accumulate fp16", True),
        ("--format int8 --accumulate int16,chunk=64", True),
        ("--solver halp --accumulate bf16", False),
        ("--solver halp --accumulate h100", False),
        ("--solver lp-sgd --accumulate fp16", False),
    ],
)
def test_the_header_says_if_an_accumulators_range_is_raised(halp, small, flags, raised):
    assert ("is raised" in halp.ok("train", *small, flags).stderr) == raised


# Every model


@pytest.fixture(scope="module")
def problems(tmp_path_factory):
    """The flags of a few examples for each model, in two batches."""
    root = idx.write(tmp_path_factory.mktemp("data"), idx.make_arrays(train=4, test=1, side=25))
    (root / "conll2000").mkdir()
    sentences = ["the DT O\ndog NN O\nruns VBZ O\n\n", "a DT O\ncat NN O\n\n"]
    for name in ("train.txt", "test.txt"):
        (root / "conll2000" / name).write_text("".join(sentences * 2))
    flags = {
        "logreg": "-a 0.002",
        "linreg": "-a 0.05 --dataset synthetic --samples 40 --features 35 -bs 20",
        "mlp": "-a 0.03 --hidden 40",
        "lenet": "-a 0.1",
        "lstm": "-a 0.2 --dataset conll2000",
        "resnet": "-a 0.001 --train-limit 2",
    }
    return {
        model: (f"--model {model} -bs 2 {own} --data-dir", root) for model, own in flags.items()
    }


EVERYWHERE = [
    f"{AMP} --loss-scale-init 1024 --accumulate a100",
    "--solver halp --format int8 --rounding stoc --accumulate fp16,chunk=16",
    f"{FP8} --layer first,last=fp16 --rounding stoc --random-bits 4",
    "--solver halp --format int8 --mu 1",
    "--solver halp --format mxfp8_e4m3 --gradient-format mxint8 --rounding stoc --accumulate bf16",
    "--solver lp-sgd --master-weights --format mxfp6_e2m3 --weight-format nvfp4 --rounding stoc",
]


@pytest.mark.parametrize("recipe", EVERYWHERE)
@pytest.mark.parametrize("model", ["logreg", "linreg", "mlp", "lenet", "lstm"])
def test_each_model_learns_as_it_does_in_fp32(halp, problems, model, recipe):
    def gain(flags):
        rows = halp.train(*problems[model], "-e 6", flags)
        return rows[0]["train_loss"] - rows[-1]["train_loss"]

    # A factor of two leaves room for the noise of few bits, but none for a wrong sign or scale.
    exact = gain("--solver svrg" if "halp" in recipe else "--solver sgd")
    assert 0 < exact / 2 < gain(f"{recipe} --check-representable") < 2 * exact


@pytest.mark.parametrize(
    "recipe",
    [
        f"{AMP} --loss-scale-init 64 --format bf16 --layer layer4,first=fp16",
        "--solver halp --format int8 --mu 100",
        "--solver lp-sgd --format mxint8 --master-weights --resnet-fine-tune --layer layer1=fp16",
    ],
)
def test_resnet_steps_down_as_it_does_in_fp32(halp, problems, recipe):
    def gain(flags):
        first, second = halp.train(*problems["resnet"], "-e 2", flags)
        return first["train_loss"] - second["train_loss"]

    exact = gain("--resnet-fine-tune" if "fine-tune" in recipe else "")
    assert 0 < exact / 2 < gain(recipe) < 2 * exact


# Four bits


def test_four_bit_halp_reaches_fp64_accuracy_with_a_short_period(halp, data_dir):
    def norm(flags):
        problem = "--train-limit 500 --test-limit 1 -bs 50 --reg 0.5 -a 0.05 -e 300 --data-dir"
        recipe = "--solver halp --center-format fp64 --full-grad-norm --format e2m1fn"
        return halp.train(problem, data_dir, recipe, flags)[-1]["full_grad_norm"]

    # Exact steps would gain (1 - 0.025)^1500 = 3e-17, and twice as many are allowed for the noise.
    # The floor is a few ulps of the gradient's terms, whose norm is of order 1.
    assert norm("--rounding stoc -T 20") < 8 * 2**-52
    assert norm("--rounding stoc -T 20 --solver lp-svrg --scaling tensor") > 1e-3
