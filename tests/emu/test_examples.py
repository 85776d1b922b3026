"""The examples of algorithms in a LowFloat show what the manual says that they do."""

import csv
import math
import subprocess

import pytest

FP32_ROUNDOFF = 2.0**-24


def run(halp, name, *arguments):
    command = [halp.path.with_name(name), *arguments]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def rows(halp, name, *arguments):
    done = run(halp, name, *arguments)
    assert done.returncode == 0, done.stderr
    return list(csv.DictReader(done.stdout.splitlines()))


@pytest.mark.parametrize(
    ("matrix", "lu_converges"), [("pores_1", {"fp16", "bf16"}), ("bcsstk04", {"fp16"})]
)
def test_refinement_reaches_fp32(halp, data_dir, matrix, lu_converges):
    table = rows(halp, "iterative_refinement", data_dir / f"matrices/{matrix}.mtx")
    last = {(row["format"], row["solver"]): row for row in table}
    assert len(last) == 6
    for (name, solver), row in last.items():
        # Refinement stops at a correction of 2u, and rounding x to fp32 adds u.
        errors = [float(row[f"{kind}_error"]) for kind in ("backward", "forward")]
        converged = all(error <= 3 * FP32_ROUNDOFF for error in errors)
        assert converged == (solver == "gmres" or name in lu_converges), row
    # The first solve is no better than its format allows.
    assert float(table[0]["forward_error"]) > 2.0**-11


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        (None, "cannot read"),
        ("pattern general\n1 1 1\n1 1\n", "not a square real matrix"),
        ("real skew-symmetric\n2 2 1\n2 1 1\n", "not a square real matrix"),
        ("real general\n1 2 1\n1 1 1\n", "not a square real matrix"),
        ("real general\n2 2 1\n1 1 1\n", "singular"),
    ],
)
def test_refinement_refuses_what_it_cannot_solve(halp, tmp_path, text, complaint):
    path = tmp_path / "a.mtx"
    if text is not None:
        path.write_text(f"%%MatrixMarket matrix coordinate {text}")
    done = run(halp, "iterative_refinement", path)
    assert (done.returncode, done.stdout) == (2, "")
    assert complaint in done.stderr


def test_stochastic_rounding_cures_stagnation(halp):
    last = {row["problem"]: row for row in rows(halp, "stagnation")}
    assert (last["sum"]["fp16"], last["ode"]["fp16"]) == ("7.0859", "1.0000")
    # A step t on a grid of spacing s has a variance under t·s. The sum moves by under 11 on a grid
    # of at most 2^-7, and the ODE by under 1 on one of 2^-11. Five standard deviations:
    for problem, variance in (("sum", 11 * 2.0**-7), ("ode", 2.0**-11)):
        row = last[problem]
        assert abs(float(row["fp16_stoc"]) - float(row["fp64"])) < 5 * math.sqrt(variance)
