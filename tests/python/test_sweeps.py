"""Sweeps as frames, their plots and their report, against what `halp train` and summary.csv say."""

import csv
import math
import re
import shutil
import statistics
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose

from support.views import Page, legend

halp = pytest.importorskip("halp")
report = pytest.importorskip("halp.report")
Figure = pytest.importorskip("matplotlib.figure").Figure

DATA = (
    '[train]\ndataset = "synthetic"\nsamples = 100\nfeatures = 4\nbatch-size = 20\nn-epochs = 2\n'
)
# With two exponent bits a format ends below 4, so the loss scale makes lp-sgd overflow.
GRID = f"""{DATA}alpha = 0.5
full-grad-norm = true
[grid]
solver = ["lp-sgd", "halp"]
exponent-bits = [2, 4, 5]
mantissa-bits = [1, 2]
seed = [1, 2]
[solver.lp-sgd]
loss-scale = 64
"""
NAMES = ['"a" b\'', "$(x)", "$\\nosuch$", "<script>x</script>", "=1+1", "_x"]


def run_sweep(program, folder, text):
    (folder / "sweep.toml").write_text(text)
    program.ok("sweep --jobs 1", folder / "sweep.toml", "--out", folder / "out")
    return halp.load_sweep(folder / "out")


@pytest.fixture(scope="module")
def grid(program, tmp_path_factory):
    return run_sweep(program, tmp_path_factory.mktemp("grid"), GRID)


@pytest.fixture(scope="module")
def written(grid):
    """The rows of summary.csv, by solver and format."""
    rows = {}
    with (grid.path / "summary.csv").open(newline="") as file:
        for row in csv.DictReader(file):
            rows.setdefault((row["solver"], row["format"]), []).append(row)
    return rows


def finished(rows, measure):
    return [float(row[measure]) for row in rows if row["status"] == "finished"]


@pytest.fixture(scope="module")
def unfinished(grid, tmp_path_factory):
    """HALP lacks both runs in e5m2 and one in e5m1, and those in e4m1 failed."""
    folder = shutil.copytree(grid.path, tmp_path_factory.mktemp("unfinished") / "out")
    for run in grid.select(solver="halp").runs.itertuples():
        if run.format in ("e5m2", "e4m1") or (run.format, run.seed) == ("e5m1", 2):
            (folder / "runs" / run.id / "result.json").unlink()
        if run.format == "e4m1":
            (folder / "runs" / run.id / "failure.txt").write_text("the disk is <b>full")
    return halp.load_sweep(folder)


@pytest.fixture(scope="module")
def named(program, tmp_path_factory):
    """A regression, so with no accuracy."""
    variants = "".join(
        f"[[variant]]\nname = '''{name}'''\nalpha = {0.1 * (i + 1):.1f}\n"
        for i, name in enumerate(NAMES)
    )
    text = f"name = '<script>$x$'\n{DATA}model = 'linreg'\nsolver = 'lp-sgd'\n"
    text += f"[grid]\nformat = ['e4m3', 'e4m3fn']\n{variants}"
    return run_sweep(program, tmp_path_factory.mktemp("named"), text)


@pytest.fixture
def ax():
    return Figure(figsize=(7, 4)).subplots()


def cells(ax):
    """The words in each cell of a heat map, by its row's and its column's labels."""
    rows, columns = ([x.get_text() for x in a.get_ticklabels()] for a in (ax.yaxis, ax.xaxis))
    places = {text.get_position(): text.get_text() for text in ax.texts}
    return {(rows[i], columns[j]): words for (j, i), words in places.items()}


def test_a_run_is_what_halp_train_gives(grid, program):
    assert grid.axes == ("solver", "exponent_bits", "mantissa_bits", "seed")
    where = {"solver": "halp", "exponent_bits": 4, "mantissa_bits": 2, "seed": 2}
    (run,) = grid.select(**where).runs.itertuples()
    assert {"halp", "e4m2"} <= set(re.split("[ =]", run.command))
    rows = program.train(run.command.removeprefix("halp train"))
    for frame in (grid.epochs.query("run == @run.Index"), grid.trace(**where).epochs):
        for key in ("epoch", "train_loss", "test_accuracy", "full_grad_norm"):
            assert frame[key].tolist() == [row[key] for row in rows]
    assert run.full_grad_norm == rows[-1]["full_grad_norm"]
    assert grid.trace(run.Index).config["seed"] == 2


def test_the_summary_is_over_the_seeds_that_finished(grid, written):
    summary = grid.summary()
    assert len(summary) == len(written) == 12
    assert 0 < grid.counts["diverged"] == summary["diverged"].sum()
    for row in summary.itertuples():
        values = finished(written[row.solver, row.format], "test_loss")
        mean = statistics.mean(values) if values else math.nan
        spread = statistics.stdev(values) if len(values) > 1 else math.nan
        assert_allclose(
            [row.finished, row.test_loss, row.test_loss_std], [len(values), mean, spread]
        )


def test_a_heat_map_has_each_formats_mean_in_its_cell(grid, written, ax):
    halp.plot.heat_map(grid, solver="lp-sgd", ax=ax)
    assert (ax.get_ylabel(), ax.get_xlabel()) == ("Exponent bits", "Mantissa bits")
    colours = ax.collections[0].get_array().reshape(3, 2)
    for (e, m), words in cells(ax).items():
        values = finished(written["lp-sgd", f"e{e}m{m}"], "test_accuracy")
        colour = colours["245".index(e), int(m) - 1]
        if values:
            assert words.startswith(f"{100 * statistics.mean(values):.1f}\n")
            assert colour == pytest.approx(statistics.mean(values))
        else:
            assert (words, colour) == ("diverged", np.ma.masked)
    assert (len(cells(ax)), cells(ax)["2", "1"]) == (6, "diverged")


def test_maps_of_a_norm_share_a_logarithmic_scale(grid):
    runs = grid.runs.assign(full_grad_norm=10.0 ** -(grid.runs.index // 2))
    runs.loc[runs.index[-2:], "full_grad_norm"] = 0
    figure = halp.plot.heat_maps(replace(grid, runs=runs), "full_grad_norm")
    first, second = (ax for ax in figure.axes if ax.get_title("left"))
    assert (first.get_title("left"), second.get_title("left")) == ("lp-sgd", "halp")
    for ax in (first, second):
        norm = ax.collections[0].norm
        assert norm(1e-9) - norm(1e-10) == pytest.approx(norm(1e-5) - norm(1e-6))
        assert norm.vmin == pytest.approx(1e-10)
    assert (cells(second)["5", "1"], cells(second)["5", "2"]) == ("1.0e-10\n±0", "0\n±0")
    pytest.importorskip("matplotlib.pyplot").close(figure)


@pytest.mark.parametrize(("measure", "best"), [("test_accuracy", max), ("full_grad_norm", min)])
def test_a_line_joins_the_best_format_of_each_width(grid, written, ax, measure, best):
    halp.plot.against_bits(grid, measure, solver="halp", ax=ax)
    widths = {4: ["e2m1"], 5: ["e2m2"], 6: ["e4m1"], 7: ["e4m2", "e5m1"], 8: ["e5m2"]}
    means = [
        best(statistics.mean(finished(written["halp", name], measure)) for name in names)
        for names in widths.values()
    ]
    assert_allclose(ax.lines[0].get_xydata(), np.transpose([list(widths), means]))


def test_runs_without_a_result_are_shown_as_such(unfinished, ax):
    sweep = unfinished.select(solver="halp")
    assert sweep.counts == {"finished": 7, "diverged": 0, "failed": 2, "missing": 3}
    words = cells(halp.plot.heat_map(sweep, ax=ax))
    assert (words["5", "2"], words["4", "1"]) == ("not run", "failed")
    assert words["5", "1"].endswith("\n1 of 2")

    ax = halp.plot.against_bits(sweep, ax=Figure().subplots())
    assert np.isnan(ax.lines[0].get_ydata()).tolist() == [False, False, True, False, True]
    assert {"halp (2 of 12 failed, 3 not run)", "No result: failed"} <= set(legend(ax))
    with pytest.raises(halp.InputError, match="status is failed: the disk"):
        sweep.trace(format="e4m1", seed=1)


def test_a_sweeps_convergence_is_the_mean_over_seeds(grid, written, ax):
    halp.plot.convergence(grid.select(format=["e2m1", "e5m2"]), ax=ax)
    assert {"lp-sgd, e2m1 (diverged)", "halp, e5m2"} <= set(legend(ax))
    mean = statistics.mean(finished(written["halp", "e5m2"], "full_grad_norm"))
    assert_allclose(ax.lines[-1].get_xydata()[-1], [2, mean])


@pytest.mark.parametrize(
    ("sweep", "use", "message"),
    [
        ("grid", lambda s: halp.plot.heat_map(s), "choose one solver: 'lp-sgd', 'halp'"),
        ("grid", lambda s: halp.plot.heat_map(s, x="seed"), "cannot run along 'seed'"),
        ("grid", lambda s: halp.plot.heat_map(s, x="solver"), "choose one mantissa_bits: 1, 2"),
        ("grid", lambda s: halp.plot.against_bits(s, "loss"), "use one of"),
        ("grid", lambda s: s.select(solver="sgd"), "choose from 'lp-sgd', 'halp'"),
        ("grid", lambda s: s.select(alpha=0.5), "no axis 'alpha'"),
        ("grid", lambda s: s.trace(format="e4m1"), "4 runs: also choose solver, seed"),
        ("grid", lambda s: s.trace(24), "no run 24"),
        ("named", lambda s: halp.plot.heat_map(s), "choose one variant"),
        ("named", lambda s: halp.plot.heat_map(s, variant="_x"), "would share cells"),
        ("named", lambda s: halp.plot.against_bits(s, "test_accuracy"), "no run of the sweep has"),
        ("named", lambda s: halp.plot.convergence(s, "full_grad_norm"), "full-grad-norm = true"),
    ],
)
def test_nothing_is_averaged_or_chosen_unasked(request, sweep, use, message):
    with pytest.raises(halp.InputError, match=message):
        use(request.getfixturevalue(sweep))


def test_names_stay_text_in_plots(named, ax):
    assert named.runs["variant"].unique().tolist() == NAMES
    assert set(NAMES) <= set(legend(halp.plot.against_bits(named, ax=ax)))
    assert ax.get_ylabel() == "Test loss"
    figure = Figure()
    halp.plot.heat_map(named, x="format", y="variant", ax=figure.subplots())
    assert {row for row, _ in cells(figure.axes[0])} == set(NAMES)
    figure.draw_without_rendering()  # Read as mathematics, the unknown symbol would be an error.


def test_names_stay_text_in_the_report(named):
    names = [name for name in NAMES if name.startswith(("$\\", "<"))]
    page = Page(report.render({"<i>": named.select(variant=names)}))
    assert all(name in page.text for name in ["<i>", "<script>$x$", *names])
    assert not {tag for tag, _ in page.tags} & {"i", "script", "link"}
    assert "accuracy" not in page.text
    assert len(page.images) == 2 + 2 * 2 + 2


def test_the_report_of_an_unfinished_sweep_says_so(unfinished, written, tmp_path):
    assert report.main([str(unfinished.path), "-o", str(tmp_path / "report.html")]) == 0
    page = Page((tmp_path / "report.html").read_text())
    values = finished(written["lp-sgd", "e5m2"], "test_accuracy")
    cell = f"{statistics.mean(values):.2%} ± {100 * statistics.stdev(values):.2f}"
    for text in ("2 failed, 3 not run", "is unfinished", "the disk is <b>full", cell):
        assert text in page.text
    shared = page.text.partition("All runs have")[2].partition("Against")[0].split()
    assert ("--samples=100" in shared, "--loss-scale=64" in shared) == (True, False)
    captions = [image["alt"] for image in page.images]
    assert {"Test accuracy in %: lp-sgd.", "Norm of the full gradient: halp."} <= set(captions)
    assert len(captions) == 2 + 2 * 2


def test_a_sweep_with_no_result_yet_is_read(grid, tmp_path, ax):
    shutil.copytree(grid.path, tmp_path / "out", ignore=shutil.ignore_patterns("runs"))
    sweep = halp.load_sweep(tmp_path / "out")
    assert "24 not run" in Page(report.render({"out": sweep})).text
    assert set(cells(halp.plot.heat_map(sweep, solver="halp", ax=ax)).values()) == {"not run"}


@pytest.mark.parametrize(
    ("path", "message"), [("", "sweep"), ("a.toml", "--out folder"), ("damaged", "damaged")]
)
def test_what_is_not_a_sweep_is_refused(grid, tmp_path, capsys, path, message):
    (tmp_path / "a.toml").write_text(GRID)
    (tmp_path / "damaged").mkdir()
    (tmp_path / "damaged/plan.jsonl").write_bytes((grid.path / "plan.jsonl").read_bytes()[:500])
    with pytest.raises(halp.InputError, match=message) as caught:
        halp.load_sweep(tmp_path / path)
    assert report.main([str(tmp_path / path), "-o", str(tmp_path / "report.html")]) == 2
    assert capsys.readouterr().err == f"halp: error: {caught.value}\n"
