"""AdamW, the warm-up, the cosine and clipping: against torch.optim, and in narrow formats."""

import numpy as np
import pytest

halp = pytest.importorskip("halp")

RANDOM = np.random.default_rng(0)
X = RANDOM.standard_normal((240, 12)).astype(np.float32)
Y = (X @ RANDOM.standard_normal((12, 3))).argmax(axis=1)
# Ten steps, in batches of 8 that keep their order.
SHORT = {"model": "mlp", "hidden": 7, "dataset": (X[:40], Y[:40]), "batch_size": 8, "n_epochs": 2}
SHORT |= {"shuffle": False, "alpha": 0.05, "reg": 0.1, "threads": 1}
SCHEDULE = {"warmup_steps": 3, "lr_schedule": "cosine", "clip_grad_norm": 0.3}
RULES = {
    "adamw": {"optimizer": "adamw"},
    "adamw, all": SCHEDULE
    | {"optimizer": "adamw", "adam_beta1": 0.8, "adam_beta2": 0.95, "adam_epsilon": 1e-3},
    "rmsprop": {"optimizer": "adamw", "adam_beta1": 0},
    "momentum, all": SCHEDULE | {"momentum": 0.9},
}
# Sums in another order cost 1e-16 times a modest factor, and one operation in fp32 would cost 1e-8.
TOLERANCE = 1e-10


def assert_close(ours, theirs):
    assert ours.keys() == theirs.keys()
    for name, expected in theirs.items():
        assert np.abs(ours[name] - expected).max() <= TOLERANCE * np.abs(expected).max(), name


def in_pytorch(torch, start, rule, reduces_variance):
    """The weights after SHORT's steps, with each step's loss and the norm before clipping."""
    import torch_models

    model = torch_models.mlp(12, [7], 3).double()
    model.load_state_dict(start)
    weights, schedulers = list(model.parameters()), torch.optim.lr_scheduler
    if "optimizer" in rule:
        betas = rule.get("adam_beta1", 0.9) + 0.0, rule.get("adam_beta2", 0.999)
        optimizer = torch.optim.AdamW(weights, 0.05, betas, rule.get("adam_epsilon", 1e-8), 0.1)
    else:
        optimizer = torch.optim.SGD(weights, 0.05, 0.9, weight_decay=0.1)
    if "lr_schedule" in rule:
        warm = schedulers.LinearLR(optimizer, 1 / 3, total_iters=2)
        cosine = schedulers.CosineAnnealingLR(optimizer, 7)
        scheduler = schedulers.SequentialLR(optimizer, [warm, cosine], [3])

    def gradient(rows):
        x, y = torch.from_numpy(X[rows]).double(), torch.from_numpy(Y[rows])
        loss = torch.nn.functional.cross_entropy(model(x), y)
        return loss.item(), torch.cat([g.flatten() for g in torch.autograd.grad(loss, weights)])

    batches, losses, norms = [slice(i, i + 8) for i in range(0, 40, 8)], [], []
    for _ in range(2):
        full = gradient(slice(0, 40))[1]
        corrections = [(full - gradient(rows)[1]) * reduces_variance for rows in batches]
        for rows, correction in zip(batches, corrections, strict=True):
            loss, g = gradient(rows)
            parts = (g + correction).split([w.numel() for w in weights])
            for w, part in zip(weights, parts, strict=True):
                w.grad = part.view_as(w).clone()
            if "clip_grad_norm" in rule:
                torch.nn.utils.clip_grad_norm_(weights, rule["clip_grad_norm"])
            optimizer.step()
            if "lr_schedule" in rule:
                scheduler.step()
            losses.append(loss)
            norms.append((g + correction).norm().item())
    state = {name: w.numpy() for name, w in model.state_dict().items()}
    return state, np.array(losses), np.array(norms), gradient(slice(0, 40))[1].norm().item()


@pytest.mark.parametrize("solver", ["sgd", "svrg", "bc-sgd", "halp"])
@pytest.mark.parametrize("name", RULES)
def test_ten_steps_are_pytorchs(name, solver):
    torch, rule = pytest.importorskip("torch"), RULES[name]
    start = halp.train(**SHORT | {"alpha": 1e-300}, format="fp64").state_dict()
    state, losses, norms, last = in_pytorch(torch, start, rule, solver in ("svrg", "halp"))
    run = halp.train(**SHORT | rule, solver=solver, format="fp64", full_grad_norm=True)
    assert_close(run.state_dict(numpy=True), state)
    if "clip_grad_norm" in rule:
        assert norms.max() > rule["clip_grad_norm"]
    if "optimizer" in rule:  # Decoupled decay is in no loss and no gradient.
        ours = {"loss": run.steps.loss, "norm": run.steps.grad_norm}
        ours["last"] = run.epochs.full_grad_norm.iloc[-1]
        assert_close(ours, {"loss": losses, "norm": norms, "last": last})


@pytest.mark.parametrize("solver", ["sgd", "svrg"])
@pytest.mark.parametrize("name", RULES)
def test_bit_centering_changes_nothing_in_fp64(name, solver):
    options = SHORT | RULES[name] | {"format": "fp64", "T": 3, "shuffle": True}
    plain, centred = (halp.train(**options, solver=s) for s in (solver, f"bc-{solver}"))
    assert_close(centred.parameters, plain.parameters)


@pytest.mark.parametrize("solver", ["lp-sgd", "lp-svrg", "halp"])
def test_fine_fixed_point_follows_fp64(solver):
    options = SHORT | RULES["adamw, all"] | {"solver": solver}
    fixed = halp.train(**options, format="int32", mu=0.05, center_format="fp64")
    exact = halp.train(**options, format="fp64")
    # The grid is below 1e-8, and each of ten steps rounds once. Leaving out the decay costs 1e-2.
    for name, weights in exact.parameters.items():
        assert np.abs(fixed.parameters[name] - weights).max() < 1e-6


def test_a_limit_that_is_never_reached_changes_no_bit():
    options = SHORT | {"solver": "halp", "format": "e4m3", "rounding": "stoc", "momentum": 0.5}
    free, limited = halp.train(**options), halp.train(**options, clip_grad_norm=1e3)
    np.testing.assert_equal(limited.parameters, free.parameters)


def test_a_skipped_step_is_not_counted_by_adamw():
    """As under GradScaler, the first step that is taken moves each weight by the learning rate."""
    options = {"dataset": (X[:8], Y[:8]), "optimizer": "adamw", "solver": "lp-sgd", "threads": 1}
    options |= {"master_weights": True, "loss_scale": "dynamic", "loss_scale_init": 2.0**24}
    options |= {"clip_grad_norm": 0.1}
    skipped = int((halp.train(**options, n_epochs=12).steps.grad_norm > 0).argmax())
    assert skipped > 2
    before, after = (halp.train(**options, n_epochs=n).parameters for n in (skipped, skipped + 1))
    moved = np.abs(after["linear.weight"] - before["linear.weight"])
    assert np.median(moved) == pytest.approx(0.01, rel=1e-4)  # fp32's spacing at 0.3, over 0.01.


@pytest.mark.parametrize(
    "recipe",
    [
        {"solver": "halp", "format": "e4m3", "rounding": "stoc"},
        {"solver": "halp", "format": "e2m1fn", "rounding": "stoc"},
        {"solver": "bc-sgd", "format": "mxfp4", "rounding": "stoc"},
        {"solver": "lp-svrg", "format": "e4m3", "rounding": "stoc", "scaling": "tensor"},
        {"solver": "lp-sgd", "format": "e4m3fn", "scaling": "tensor", "master_weights": True},
        {"solver": "lp-sgd", "master_weights": True, "loss_scale": "dynamic"},
        {"solver": "lp-sgd"},
        {"solver": "halp", "format": "int8", "mu": 1},
    ],
    ids=str,
)
def test_narrow_adamw_learns_is_really_narrow_and_resumes_to_the_bit(tmp_path, recipe):
    # Features of many sizes give moments that underflow beside others in the same tensor.
    wide = np.hstack([X, X[:, ::-1] * np.logspace(-1, -6, 12)]).astype(np.float32)
    options = SHORT | SCHEDULE | recipe | {"dataset": (wide, Y), "optimizer": "adamw", "T": 7}
    options |= {"n_epochs": 4, "alpha": 0.02, "cosine_epochs": 4}
    whole = halp.train(**options, check_representable=True)
    assert whole.epochs.train_loss.iloc[-1] < np.log(3) / 2
    # The rates add up to 1.2. Dividing by ε once would add thousands.
    assert max(np.abs(w).max() for w in whole.parameters.values()) < 3
    halp.train(**options | {"n_epochs": 1}, checkpoint_dir=tmp_path)
    resumed = halp.train(**options, checkpoint_dir=tmp_path, resume=True)
    np.testing.assert_equal(resumed.parameters, whole.parameters)


def test_a_cosine_of_another_length_is_another_run(tmp_path):
    options = SHORT | {"lr_schedule": "cosine", "checkpoint_dir": tmp_path, "resume": True}
    halp.train(**options)
    with pytest.raises(halp.InputError, match="cosine_epochs is 2 there and 3 here"):
        halp.train(**options | {"n_epochs": 3})


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"momentum": 0.9}, "momentum must be 0"),
        ({"adam_beta2": 1}, "beta2 is 1"),
        ({"adam_epsilon": 1e-40}, "epsilon is 1e-40"),
        ({"solver": "lp-sgd", "loss_scale": "dynamic"}, "moments in fp16 would lose"),
        ({"lr_schedule": "cosine", "cosine_epochs": 1}, "reaches 0 after epoch 1"),
        ({"clip_grad_norm": 0}, "--clip-grad-norm"),
    ],
)
def test_what_cannot_work_is_refused(options, cause):
    with pytest.raises(halp.InputError, match=cause):
        halp.train(**SHORT | options, optimizer="adamw")


@pytest.mark.parametrize(
    "options", [{"adam_beta1": 0.5}, {"cosine_epochs": 3}, {"warmup_steps": 11}]
)
def test_an_option_without_its_effect_is_pointed_out(options):
    with pytest.warns(UserWarning, match=r"no effect|before --warmup-steps"):
        halp.train(**SHORT | options)
