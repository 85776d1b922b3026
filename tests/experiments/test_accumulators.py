"""Training with emulated accumulators."""

import pytest

PROBLEM = "--dataset synthetic --train-limit 500 --reg 0.1 -a 0.1 -bs 10 -e 40 --full-grad-norm"


@pytest.fixture(scope="module")
def exact_norm(halp):
    return halp.train(PROBLEM, "--solver svrg --format fp64")[-1]["full_grad_norm"]


@pytest.mark.parametrize(
    "flags",
    [
        "--accumulate fp16",
        "--accumulate h100",
        "--format e4m3 --rounding stoc --accumulate h100",
        "--format e4m3 --rounding stoc --accumulate b200",
        "--format e4m3 --rounding stoc --accumulate ada,output=fp16",
        "--format e4m3 --rounding stoc --accumulate h200,chunk=32,outer=fp32",
        "--format e4m3 --rounding stoc --accumulate e5m2,stoc",
        "--format int8 --rounding stoc --accumulate int16",
    ],
)
def test_halp_keeps_pace_with_fp64_svrg(halp, exact_norm, flags):
    rows = halp.train(PROBLEM, "--solver halp --center-format fp64", flags)
    # A factor of ten is some four epochs of linear convergence. An overflow would end the run.
    assert rows[-1]["full_grad_norm"] < 10 * exact_norm < 1e-8
