"""The losses in the test log of the original simulator, HazyResearch/halp."""

import pytest

from support.runs import SOLVERS, logged_losses

# Weight decay; the first three losses and the last; the test losses; the tolerance. SVRG's is wider
# because the original sums the regulariser in fp32 even when it runs in fp64.
ANSWERS = {
    "sgd": (
        0,
        [2.2115338023322724, 2.040787097704996, 2.3190723833756937, 2.020180276004267],
        [2.14823170575, 2.16962891242, 2.19069721833],
        1e-11,
    ),
    "svrg": (
        0.001,
        [2.213208908535456, 1.9460781571343089, 2.209482287948283, 1.922987540453172],
        [2.14985331077, 2.17117883733, 2.19215846687],
        1e-8,
    ),
}


@pytest.mark.parametrize("solver", SOLVERS)
def test_logreg_gives_the_authors_losses(halp, data_dir, solver):
    reg, train, test, tolerance = ANSWERS[solver.split("-")[-1]]
    log = halp.ok(
        "train -s 1 -bs 1 -a 0.003 -e 3 --double-debug --rounding=void --log-steps",
        f"--solver={solver} --reg={reg} --data-dir",
        data_dir,
    ).stdout
    steps, tests = logged_losses(log)
    assert len(steps) == 9
    assert steps[:3] + steps[-1:] == pytest.approx(train, abs=tolerance, rel=0)
    assert tests == pytest.approx(test, abs=tolerance, rel=0)
