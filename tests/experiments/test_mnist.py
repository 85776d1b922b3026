"""Whole runs on MNIST: the authors' published figures, and convergence to fp64 accuracy."""

import re

import numpy as np
import pytest

pytestmark = pytest.mark.slow

# From the result notebooks in the history of HazyResearch/halp.
PUBLISHED_SVRG_LOSS = 0.229867
PUBLISHED_HALP_LOSS = 0.229914
PUBLISHED_PERCENT = 92.68


@pytest.fixture
def published_figures(halp, data_dir, record_property):
    """As the notebooks have them: the best points of curves that are means over the seeds."""

    def measure(flags, seeds=(1, 2, 3)):
        runs = [
            halp.train(f"-e 100 -bs 100 --reg 1e-5 -s {seed} --data-dir", data_dir, flags)
            for seed in seeds
        ]

        def curve(key):
            return np.mean([[row[key] for row in rows] for rows in runs], axis=0)

        loss, percent = curve("train_loss").min(), 100 * curve("test_accuracy").max()
        record_property("figures", f"loss {loss:.7f}, accuracy {percent:.3f}%")
        return loss, percent

    return measure


def test_fp32_svrg_matches_the_published_figures(published_figures):
    loss, percent = published_figures("--solver svrg --rounding void -a 0.05 -m 0.9")
    assert loss == pytest.approx(PUBLISHED_SVRG_LOSS, abs=1e-5)
    assert percent == pytest.approx(PUBLISHED_PERCENT, abs=0.1)


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_the_papers_halp_matches_the_published_figures(published_figures, device, request):
    if device == "cuda":
        request.getfixturevalue("gpu")
    loss, percent = published_figures(f"--solver bc-svrg --paper -a 0.05 -m 0.9 --device {device}")
    assert loss == pytest.approx(PUBLISHED_HALP_LOSS, abs=5e-4)
    assert percent == pytest.approx(PUBLISHED_PERCENT, abs=0.1)


@pytest.mark.parametrize(("solver", "published"), [("lp-svrg", 0.242583), ("lp-sgd", 0.246368)])
def test_fp16_without_centring_is_worse_as_published(published_figures, solver, published):
    loss, _ = published_figures(f"--solver {solver} --paper -a 0.5", seeds=[1])
    # One seed against a mean of three, so only the size of the gap to HALP is held: within half.
    assert loss - PUBLISHED_HALP_LOSS == pytest.approx(published - PUBLISHED_HALP_LOSS, rel=0.5)


HEADLINE = (
    "train --json --reg 0.05 -a 0.05 -bs 100 -e 30 --solver halp --center-format fp64 "
    "--full-grad-norm --check-representable"
)


@pytest.mark.parametrize(
    "precision", ["--format fp16", "--format e4m3 --rounding stoc", "--format e3m2 --rounding stoc"]
)
def test_a_low_precision_inner_loop_reaches_fp64_accuracy(
    halp, data_dir, precision, record_property
):
    result = halp.ok(HEADLINE, precision, "--data-dir", data_dir)
    record_property("figures", result.rows[-1]["full_grad_norm"])
    assert result.rows[-1]["full_grad_norm"] < 1e-14
    checked = re.search(r"representability check passed on (\d+) tensors", result.stderr)
    assert int(checked[1]) >= 30 * 600  # At least one in every step.


def test_the_papers_numerics_stall(halp, data_dir, record_property):
    rows = halp.ok(HEADLINE, "--paper --data-dir", data_dir).rows
    norms = [row["full_grad_norm"] for row in rows[15:]]
    record_property("figures", f"{min(norms)} to {max(norms)}")
    # The level is set by rounding noise: near 4e-4 means within a factor of two, for 15 epochs.
    assert 2e-4 < min(norms) <= max(norms) < 8e-4
