"""Traces as frames, their plots, and the report."""

import base64
import json
import math
import os
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import h5py
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from support.views import Page, legend

halp = pytest.importorskip("halp")
report = pytest.importorskip("halp.report")
Figure = pytest.importorskip("matplotlib.figure").Figure

TESTS = Path(__file__).resolve().parents[1]
OLD = TESTS / "analysis/fixtures/trace-v1.h5"
SMALL = "--dataset synthetic --samples 200 --features 8 -bs 10 --reg 0.1 -a 0.3 --solver halp"
DELTA = "fc1.weight delta"


@pytest.fixture(scope="module")
def stalled(program, tmp_path_factory):
    path = tmp_path_factory.mktemp("traces") / "stalled.h5"
    flags = "--model mlp --hidden 6 --reg 0.5 -e 30 --scaling none --error-budget --trace-snapshots"
    program.train(SMALL, flags, "--trace", path)
    return halp.load_trace(path)


@pytest.fixture
def ax():
    return Figure().subplots()


def test_frames_hold_what_h5py_reads(stalled):
    with h5py.File(stalled.path) as file:
        assert stalled.config == json.loads(file.attrs["config"])
        for table in ("epochs", "steps", "recenterings"):
            for name, column in file[table].items():
                assert getattr(stalled, table)[name].dtype == column.dtype
                assert_array_equal(getattr(stalled, table)[name], column)
        names = file["statistics/names"].asstr()[...]
        for table in ("tensors", "stores", "histograms", "error_budget"):
            matrix = file["statistics"][table]
            assert len(matrix) > 0
            for name, column in zip(matrix.attrs["columns"].split(), matrix[...].T, strict=True):
                expected = names[column.astype(int)] if name in ("tensor", "format") else column
                assert_array_equal(getattr(stalled, table)[name], expected)


def test_the_diagnosis_is_that_of_inspect(program, stalled):
    assert str(stalled.diagnosis) == program.ok("inspect", stalled.path).stdout
    printed = json.loads(program.ok("inspect --json", stalled.path).stdout)
    assert [vars(finding) for finding in stalled.diagnosis.findings] == printed["findings"] != []
    assert (stalled.diagnosis.state, stalled.diagnosis.floor) == ("stalled", printed["floor"])


def test_a_snapshot_has_the_recenterings_norm(stalled):
    snapshot, row = stalled.snapshot(3), stalled.recenterings.iloc[3]
    assert (snapshot.step, snapshot.center["fc1.weight"].shape) == (row["step"], (6, 8))
    norm = math.hypot(*map(np.linalg.norm, snapshot.gradient.values()))
    assert norm == pytest.approx(row["full_grad_norm"], rel=1e-6)  # The run found it in fp32.
    with pytest.raises(halp.InputError, match="no snapshot 30"):
        stalled.snapshot(30)


def test_an_old_trace_opens_and_is_reported():
    trace = halp.load_trace(OLD)
    with h5py.File(OLD) as file:
        assert_array_equal(trace.steps["loss"], file["steps/loss"])
    assert trace.stores.empty
    assert "Convergence" in report.render({"old": trace})
    with pytest.raises(halp.InputError, match="no histograms"):
        halp.plot.exponents(trace, DELTA)


def test_a_live_and_then_killed_trace_opens(program, tmp_path):
    path = tmp_path / "run.h5"
    flags = "train", SMALL, "-e 1000000 --json --trace", path
    with program.start(*flags, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        try:
            process.stdout.readline()
            live = halp.load_trace(path)
        finally:
            process.kill()
    killed = halp.load_trace(path)
    assert (live.live, killed.live, killed.outcome) == (True, False, "unfinished")
    assert 1 <= len(live.recenterings) <= len(killed.recenterings)


def newer(path):
    shutil.copy(OLD, path)
    with h5py.File(path, "r+") as file:
        file.attrs["schema_version"] = 99


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda path: None, "No such file|not exist|no such"),
        (lambda path: path.write_text("epoch,loss\n"), "not a trace"),
        (lambda path: path.write_bytes(OLD.read_bytes()[:3000]), "cut short"),
        (newer, "newer"),
    ],
)
def test_a_bad_file_says_what_is_wrong(make, message, tmp_path, capfd):
    make(path := tmp_path / "bad.h5")
    with pytest.raises(halp.InputError, match=message) as caught:
        halp.load_trace(path)
    assert report.main([str(path), "-o", str(tmp_path / "report.html")]) == 2
    assert capfd.readouterr().err == f"halp: error: {caught.value}\n"
    assert not (tmp_path / "report.html").exists()


def test_convergence_draws_the_solvers_norms_against_epochs(stalled, ax):
    halp.plot.convergence({"_first": stalled, "second": stalled}, ax=ax)
    assert_array_equal(ax.lines[0].get_xdata(), range(30))
    assert_array_equal(ax.lines[0].get_ydata(), stalled.recenterings["full_grad_norm"])
    assert (legend(ax), ax.get_yscale()) == (["_first", "second"], "log")
    assert ax.lines[0].get_marker() != ax.lines[1].get_marker()


def test_a_layers_error_joins_its_tensors(stalled, ax):
    rows = stalled.error_budget.set_index("tensor")["rounding_error"]
    expected = np.hypot(rows["fc2.weight"].to_numpy(), rows["fc2.bias"].to_numpy())
    halp.plot.error_budget(stalled, "fc2", ax=ax)
    entries = zip(legend(ax), ax.get_legend().get_lines(), strict=True)
    marker = dict(entries)["Rounding error"].get_marker()
    place = [line.get_marker() for line in ax.lines].index(marker)
    assert_allclose(ax.lines[place].get_ydata(), expected)
    layers = halp.plot.error_by_layer(stalled, ax=Figure().subplots())
    assert layers.get_yticklabels()[1].get_text() == "fc2"
    assert_allclose(layers.lines[place].get_xdata()[1], expected[-1])


def test_a_histogram_puts_scaled_values_where_they_are(tmp_path, ax):
    options = {"solver": "halp", "samples": 200, "features": 8, "trace_snapshots": True}
    run = halp.train(dataset="synthetic", n_epochs=2, trace=tmp_path / "run.h5", **options)
    stored = replace(run, histograms=run.histograms.query("before_rounding == 0"))
    halp.plot.exponents(stored, "linear.weight delta", ax=ax)
    delta = run.snapshot().delta["linear.weight"]
    exponents, counts = np.unique(np.frexp(delta[delta != 0])[1] - 1, return_counts=True)
    bars = {math.floor(bar.get_x()): bar.get_height() for bar in ax.containers[0]}
    assert [bars[exponent] for exponent in exponents] == pytest.approx(100 * counts / delta.size)
    assert stored.histograms["scale"].min() < 0


@pytest.mark.parametrize(
    ("draw", "arguments", "message"),
    [
        ("convergence", ["loss"], "use one of"),
        ("error_budget", ["fc3"], "It has 'fc1', 'fc2'"),
        ("exponents", ["fc1"], DELTA),
        ("exponents", [DELTA, -1], "first that was recorded"),
    ],
)
def test_a_plot_says_what_it_could_draw(stalled, draw, arguments, message):
    with pytest.raises(halp.InputError, match=message):
        getattr(halp.plot, draw)(stalled, *arguments)


def test_the_report_is_whole_and_names_stay_text(stalled, tmp_path):
    # Were it read as mathematics, the unknown symbol would be an error.
    name = '<b id="x">$\\nosuch$&amp;-->'
    path = Path(shutil.copy(stalled.path, tmp_path / f"{name}.h5"))
    with h5py.File(path, "r+") as file:
        config = json.dumps(stalled.config | {"format": name, "dataset": name, name: name})
        file.attrs["config"] = config
        names = [name + old for old in file["statistics/names"].asstr()]
        del file["statistics/names"]
        file["statistics/names"] = np.array(names, "S")
    assert report.main([str(path), "-o", str(tmp_path / "report.html")]) == 0

    page, trace = Page((tmp_path / "report.html").read_text()), halp.load_trace(path)
    finding = trace.diagnosis.findings[0]
    assert name in finding.evidence
    for text in (path.name, trace.diagnosis.headline, finding.evidence, finding.flags):
        assert text in page.text
    assert not {tag for tag, _ in page.tags} & {"b", "script", "link"}
    assert len(page.images) == 9
    for image in page.images:
        kind, data = image["src"].split(",")
        assert (kind, bool(image["alt"])) == ("data:image/svg+xml;base64", True)
        assert ElementTree.fromstring(base64.b64decode(data)).tag.endswith("svg")


def test_a_run_that_diverged_at_once_is_reported(program, tmp_path):
    assert program("train", SMALL, "--scaling none -a 1e30 --trace", tmp_path / "a.h5").status == 3
    trace = halp.load_trace(tmp_path / "a.h5")
    assert trace.epochs.empty
    assert trace.diagnosis.findings[0].evidence in Page(report.render({"a": trace})).text


@pytest.mark.parametrize(
    ("output", "message"), [("run.h5", "not a halp report"), ("no/x", "No such")]
)
def test_the_report_is_not_written_over_a_trace(output, message, tmp_path, capsys):
    path = Path(shutil.copy(OLD, tmp_path / "run.h5"))
    assert report.main([str(path), "-o", str(tmp_path / output)]) == 2
    assert message in capsys.readouterr().err
    assert path.read_bytes() == OLD.read_bytes()


@pytest.mark.parametrize("python", [sys.executable, "false"], ids=["with halp", "without"])
def test_the_demo_writes_a_report_when_it_can(program, python, tmp_path):
    env = {"HALP_BIN": program.path, "HALP_PYTHON": python, "HALP_REPORT": "out/demo.html"}
    env |= {"PYTHONPATH": Path(halp.__file__).parents[1], "HALP_DATA_DIR": "."}
    (tmp_path / "fashion-mnist").mkdir()  # Empty, so that the demo takes synthetic data.
    done = subprocess.run(
        [TESTS.parent / "scripts/demo", "-e2", "--samples=200"],
        env=program.environment(env | {"HOME": os.environ.get("HOME", tmp_path)}),
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    if python == "false":
        assert "There is no report" in done.stderr
        return
    assert "is in out/demo.html" in done.stderr
    page = Page((tmp_path / "out/demo.html").read_text())
    assert "paper's HALP in fp16" in page.text
    assert [tag for tag, _ in page.tags].count("section") == 1 + 5
