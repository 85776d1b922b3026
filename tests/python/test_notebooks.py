"""The notebooks run in a real kernel, and what their prose claims is true of what they compute."""

import re
from pathlib import Path

import pytest

halp = pytest.importorskip("halp")
nbclient = pytest.importorskip("nbclient")
nbformat = pytest.importorskip("nbformat")

NOTEBOOKS = Path(__file__).resolve().parents[2] / "analysis/notebooks"

LAST = "last = lambda run: run.epochs['full_grad_norm'].iloc[-1]\n"
CLAIMS = {
    "a-language-model-in-fp8-and-fp4": """
assert len(perplexity) == len(recipes) + 3 and perplexity.iloc[0] < 100
# With the biases' last bits changed at random, as other CPUs' sums would, te/fp8-current gives
# 4.7 ± 0.6, deepseek/fp8 4.0 ± 0.9 and te/nvfp4 21.0 ± 0.1. So 8 is over four deviations away.
assert change["te/nvfp4, fp32 sums"] > 15 and change.drop("te/nvfp4, fp32 sums").abs().max() < 8
for name in ("torchao/fp8-rowwise", "deepseek/fp8"):
    assert 0 < abs(change[f"{name}, h100 sums"] - change[f"{name}, fp32 sums"]) < 5
assert (worst["operand"] == "weight").all() and worst["layer"].str.endswith("c_proj").all()
forward = nvfp4.query("product == 'forward'").groupby("operand")["error"]
assert forward.min()["weight"] > forward.max()["input"]
lost = tensorwise.nlargest(3, "underflow")
assert (lost["operand"] == "input").all() and lost["layer"].str.endswith("c_proj").all()
""",
    "why-bit-centering-works": """
assert all(b <= a / 16 for a, b in zip([np.pi, *errors], errors))
sgd, svrg, ours, wide = runs.values()
assert min(run.epochs["full_grad_norm"].min() for run in (sgd, svrg)) > 1e-2
assert max(last(ours), last(wide)) < 1e-14
assert 0.5 < ours.epochs["full_grad_norm"][45] / wide.epochs["full_grad_norm"][45] < 2
deltas = ours.tensors.query("tensor == 'linear.weight' and step > 0")["delta_norm"]
assert deltas.iloc[0] / deltas.iloc[-1] > 2**40
info = halp.format_info("e4m3")
assert 2**16 < info.max / info.min_positive <= 2**17
for run, low, high in [(svrg, 0.1, 10), (ours, 0, 1e-12)]:
    error = run.error_budget.query("tensor == 'linear.weight'")["rounding_error"]
    assert low < error.iloc[-1] / error.iloc[0] < high
""",
    "how-few-bits-are-enough": """
assert needed["near"].dropna().index.tolist() == ["fp16"]
ends = [(halp.format_info(name).mantissa_bits, last(runs[name, "near"])) for name in formats]
assert all(x > y for a, x in ends for b, y in ends if a < b)
assert needed["stoc"].notna().all() and needed["stoc"]["e2m1fn"] < 1.25 * needed["stoc"]["fp16"]
eight, four, often = harder.values()
assert (eight.config["T"], often.config["T"]) == (500, 50)
assert last(four) > 100 * last(eight) and 1 / 3 < last(often) / last(eight) < 3
""",
    "bits-and-conditioning": """
solved = plain.notna().sum()
assert solved.is_monotonic_decreasing and solved["fp16"] > solved["e2m1fn"]
assert whitened.notna().all(axis=None) and (whitened[1e8:].max() < 1.5 * whitened[1e4:].min()).all()
assert table[["fp16", "e4m3"]].notna().all(axis=None)
classifiers = table.loc[["breast cancer", "wine"]]
assert (classifiers["e4m3"] < classifiers["no narrow loop"]).all()
""",
    "diagnosing-a-stalled-run": """
remedies = [[(f.cause, f.flags) for f in run.diagnosis.findings] for run in (first, second, third)]
assert remedies == [
    [("underflow", "--scaling tensor")], [("center_precision", "--center-format fp64")], []
]
name = "linear.weight gradient at the centre"
assert name in first.diagnosis.findings[0].evidence
store = first.stores.query("tensor == @name").iloc[-1]
assert store["underflow"] == store["elements"] and first.recenterings["delta_norm"].iloc[-1] == 0
budget = first.error_budget.iloc[-1]
assert 0.9 < budget["rounding_error"] / budget["gradient_norm"] < 1.1
assert second.diagnosis.state == "stalled" and last(second) < last(first) / 10
assert share_lost.iloc[-1] > 0.5 and third.diagnosis.state == "converged"
assert (fourth.diagnosis.state, fourth.diagnosis.findings) == ("stalled", ())
assert found.findings[0].options == {"accumulate": "fp32"}
""",
    "your-own-algorithm": """
u = 2.0**-24
assert all(a.flags.inexact > 0 and a.flags.overflow == 0 for a, _ in factors.values())
for key in [("LU-IR", "fp32"), ("LU-IR", "fp16"), *(("GMRES-IR", name) for name in formats)]:
    assert errors[key].iloc[-1].max() < u
half, brain, ten = (errors["LU-IR", name]["forward"] for name in formats[1:])
assert 0.01 < half[0] < 0.3 and 10 * u < brain.iloc[-1] < brain[0] / 100 and ten.min() > 0.5
first_steps = [gmres_steps[name][0] for name in formats]
assert first_steps == sorted(set(first_steps))
assert small["scaled"].equals(half) and small["not scaled"].min() > 1e-3
ends = sums.iloc[-1]
assert (ends["fp16, near"], ends["bf16, near"]) == (7.0859375, 5.0625)
assert (abs(ends[["fp16, stoc", "bf16, stoc"]] / ends["fp64"] - 1) < 0.1).all()
assert np.isclose(ode["fp16, near"].iloc[-1], np.e - 1) and ode["fp16, stoc"].iloc[2:].max() < 0.04
""",
}


@pytest.mark.slow
@pytest.mark.parametrize("path", sorted(NOTEBOOKS.glob("*.ipynb")), ids=lambda path: path.stem)
def test_a_notebook_computes_what_it_says(path, tmp_path, monkeypatch, request):
    notebook = nbformat.read(path, as_version=4)
    code = [cell for cell in notebook.cells if cell.cell_type == "code"]
    assert not any(cell.outputs or cell.execution_count for cell in code), "clear the outputs"

    if any("sklearn" in cell.source for cell in code):
        pytest.importorskip("sklearn")
    if any("mmread" in cell.source for cell in code):
        pytest.importorskip("scipy")
        monkeypatch.setenv("HALP_DATA_DIR", str(request.getfixturevalue("data_dir")))
    if any("transformers" in cell.source for cell in code):
        pytest.importorskip("transformers")
        monkeypatch.setenv("PYTHONWARNINGS", "ignore:IProgress not found")  # From tqdm's import.
    monkeypatch.setenv("PYTHONPATH", str(Path(halp.__file__).parents[1]))
    for name in ("IPYTHONDIR", "JUPYTER_DATA_DIR"):  # Not the user's own kernels and profile.
        monkeypatch.setenv(name, str(tmp_path))
    for cell in code:  # This row takes half a minute, and test_minimize.py solves it too.
        cell.source = re.sub(r'(?m)^ +"digits": .*\n', "", cell.source)
    notebook.cells.append(nbformat.v4.new_code_cell(LAST + CLAIMS[path.stem]))
    nbclient.execute(notebook, cwd=str(tmp_path), startup_timeout=600)

    outputs = [output for cell in code for output in cell.outputs]
    assert [output.text for output in outputs if output.get("name") == "stderr"] == []
    assert sum("image/png" in output.get("data", {}) for output in outputs) >= 3
