"""What reports conclude, against what the program printed or summary.csv holds."""

import json
import shutil

import pytest

from support.sweeps import TINY, read_summary, write_sweep
from support.views import Page, legend

halp = pytest.importorskip("halp")
report = pytest.importorskip("halp.report")
Figure = pytest.importorskip("matplotlib.figure").Figure

RUN = "--dataset synthetic --samples 100 --features 4 -bs 20 --reg 0.1"


@pytest.fixture
def ax():
    return Figure(figsize=(7, 4)).subplots()


@pytest.fixture
def text_of(monkeypatch):
    """The text of a folder's report. Its figures take most of the time, and are left out."""
    for module in "_report_search", "_report_sweep", "_report_traces":
        monkeypatch.setattr(f"halp.{module}.figure", lambda *_, **__: "")

    def read(*subjects):
        loaded = [x if isinstance(x, halp.Trace) else halp.load_sweep(x) for x in subjects]
        page = Page(report.render({f"<{i}>": x for i, x in enumerate(loaded)}))
        return page.text.rpartition("halp report")[2]

    return read


@pytest.fixture(scope="module")
def search(program, tmp_path_factory):
    out = tmp_path_factory.mktemp("search")
    flags = "-e 8 -a 0.5 --solver lp-svrg --exponent-bits 3..5 --mantissa-bits 1..8 --json --out"
    return out, program.ok("minbits --target-grad-norm 0.05", RUN, flags, out).rows[0]


def rewritten(folder, tmp_path, change):
    """A copy, in which `change` has been made to the first line of the plan."""
    plan = shutil.copytree(folder, tmp_path / "copy") / "plan.jsonl"
    first, _, rest = plan.read_text().partition("\n")
    heading = json.loads(first)
    change(heading)
    plan.write_text(f"{json.dumps(heading)}\n{rest}")
    return plan.parent


def test_a_search_opens_with_its_target_and_answer(search, text_of):
    out, found = search
    assert halp.load_sweep(out).search | {"runs": found["runs"]} == found
    names = " or ".join(best["format"] for best in found["best"])
    answer = f"{found['bits']} bits are enough for a gradient norm of 0.05 or less, as {names}."
    text = text_of(out)
    assert text.startswith(f"The fewest bits: <0>{answer}")
    order = sorted(found["runs"], key=lambda run: (run["bits"], run["exponent_bits"]))
    table = text.partition("Formats tried")[2]
    assert sorted(order, key=lambda run: table.index(run["format"])) == order


def test_a_searchs_plot_has_its_target_and_joins_no_probes(search, ax):
    out, found = search
    halp.plot.against_bits(halp.load_sweep(out), ax=ax)
    reached, missed, target, _ = ax.lines
    for line, verdict in (reached, True), (missed, False):
        runs = [run for run in found["runs"] if run["reached"] == verdict]
        expected = sorted((run["bits"], run["full_grad_norm"]) for run in runs)
        assert (line.get_linestyle(), sorted(map(tuple, line.get_xydata()))) == ("None", expected)
    assert list(target.get_ydata()) == [0.05, 0.05]
    assert "Target: 0.05" in legend(ax)


def test_a_search_that_is_released_unfinished_or_damaged(search, tmp_path, text_of):
    released = rewritten(search[0], tmp_path / "a", lambda heading: heading.pop("search"))
    text = text_of(released)
    assert "did not record its target" in text
    assert all(run["id"] in text for run in search[1]["runs"])
    stopped = rewritten(search[0], tmp_path / "b", lambda heading: heading["search"].pop("best"))
    assert "0.05 or less is unfinished" in text_of(stopped)
    for i, record in enumerate([7, [], {}, search[1] | {"best": [1]}, search[1] | {"bits": "x"}]):
        damaged = rewritten(
            search[0], tmp_path / f"{i}", lambda x, new=record: x.update(search=new)
        )
        with pytest.raises(halp.InputError, match="is damaged"):
            text_of(damaged)


def test_the_flags_are_broken_only_between_words(search, tmp_path, text_of):
    words = ["--format=e4m3", "'--layer=<b>it'\\''s --y:weight=fp16'"]
    named = rewritten(search[0], tmp_path, lambda x: x["search"].update(flags=" ".join(words)))
    assert " \\\n".join(words) in text_of(named)


def test_a_search_by_layer_shows_both_answers_and_the_flags(program, tmp_path):
    flags = "--per-layer --formats e3m2,fp16,fp32 --scaling tensor --seed 1 --fresh-seeds 1 --json"
    run = "--solver lp-sgd -a 0.05 -e 20 --target-grad-norm 0.3 --out"
    (found,) = program.ok("minbits", RUN, flags, run, tmp_path).rows
    page = Page(report.render({"x": halp.load_sweep(tmp_path)}))
    mean = f"{found['per_layer']['mean_bits']:.2f}"
    assert (
        f"with {mean} bits a value, on average. The best single format, fp16, takes 16."
        in page.text
    )
    assert found["flags"].replace(" ", " \\\n") in page.text
    assert "were not tried: fp32." in page.text
    assert len(page.images) == 2


def test_a_sweep_names_the_best_of_each_width_and_its_reference(program, tmp_path, text_of, ax):
    text = f"""{TINY}model = "linreg"\nsolver = "lp-sgd"
        [[variant]]\nname = "narrow"\nexponent-bits = [5, 3]\nmantissa-bits = [3, 1]
        [[variant]]\nname = "wide"\nformat = "fp32"
        [[variant]]\nname = "mixed"\nformat = "fp32"\ngradient-format = "e5m1"\nalpha = 0.2"""
    program.ok("sweep", write_sweep(tmp_path, text), "--out", tmp_path / "out")
    loss = {
        (row["variant"], row["format"]): float(row["test_loss"])
        for row in read_summary(tmp_path / "out")
    }
    wide = loss.pop(("wide", "fp32"))
    best = min(loss, key=loss.get)
    page = text_of(tmp_path / "out")
    assert page.startswith(
        f"sweepThe lowest test loss in a narrow format is {loss[best]:.4g} ({', '.join(best)}). "
        f"Full precision gives {wide:.4g} (wide, fp32)."
    )
    seven = min(("narrow", "e5m1"), ("narrow", "e3m3"), key=loss.get)
    assert f"7{', '.join(seven)}\N{EN SPACE}{loss[seven]:.4g}" in page
    assert "exponent_bits3, 5, 8" in page
    halp.plot.against_bits(halp.load_sweep(tmp_path / "out"), ax=ax)
    assert list(ax.lines[-1].get_ydata()) == [wide, wide]
    assert "Full precision: wide, fp32" in legend(ax)


def train(**options):
    tiny = {"dataset": "synthetic", "samples": 40, "features": 4, "batch_size": 10, "n_epochs": 1}
    return halp.train(**tiny | {"solver": "lp-sgd", "format": "e4m3"} | options)


@pytest.mark.parametrize(
    ("options", "label"),
    [
        ({"rounding": "stoc"}, "e4m3, stoc"),
        ({"format": "mxfp4"}, "mxfp4"),
        ({"format": "int8"}, "int8"),
        ({"format": "fp64"}, "fp64"),
        (
            {"format": "mxfp4", "weight_format": "mxfp4:scale=floor"},
            "mxfp4, weights mxfp4:scale=floor",
        ),
        ({"gradient_format": "e5m2", "gradient_rounding": "stoc"}, "e4m3, gradients e5m2/stoc"),
        ({"layer": "first,last:weight=fp16"}, "e4m3, first,last:weight=fp16"),
        ({"accumulate": "fp16", "scaling": "tensor"}, "e4m3, accumulate fp16, scaling tensor"),
        ({"master_weights": True, "loss_scale": 8}, "e4m3, loss scale 8, master weights"),
        ({"saturate": True, "flush_to_zero": True}, "e4m3, saturate, flush to zero"),
    ],
)
def test_a_label_names_the_overrides_and_no_default(options, label):
    assert train(**options).label == f"lp-sgd, {label}"


def test_runs_that_differ_in_one_override_are_told_apart(text_of, ax):
    many = [f"linear:{role}=bf16" for role in ("weight", "activation", "gradient")]
    runs = [train(layer=[*many[:2], f"input={x}", many[2], "loss=fp16"]) for x in ("e5m2", "e3m4")]
    halp.plot.convergence(runs, ax=ax)
    assert legend(ax) == ["input=e5m2", "input=e3m4"]
    text = text_of(*runs)
    assert text.startswith(f"2 runs{runs[0].diagnosis.state.capitalize()}: <0>, <1>.")
    assert all(run.label in text for run in runs)
    assert text_of(runs[0]).startswith(f"<0>{runs[0].diagnosis.headline}")
