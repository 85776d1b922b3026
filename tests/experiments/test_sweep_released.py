"""A sweep's folder that halp 0.1 made.

The archive holds sweep.toml, its data a.csv and the folder `out` that it gave. longer.csv is the
summary that halp 0.1 gave for longer.toml, which is the same sweep with 4 epochs in place of 2.
"""

import csv
import subprocess
from pathlib import Path

import pytest

from support.sweeps import TINY, listed_runs, read_summary, write_sweep

ARCHIVE = Path(__file__).parent / "fixtures/sweep-0.1.tar.xz"
NOTE = "keeping the defaults of halp 0.1 (--edition=1) for 4 runs"


def results(summary):
    with summary.open(newline="") as file:
        rows = list(csv.DictReader(file))
    return [{k: v for k, v in row.items() if k not in ("train_seconds", "command")} for row in rows]


@pytest.fixture
def sweep(halp, tmp_path):
    subprocess.run(["tar", "xf", ARCHIVE], cwd=tmp_path, check=True)
    return lambda words: halp.ok("sweep --out out", words, cwd=tmp_path)


@pytest.mark.parametrize("flag", ["", "--gather"])
def test_its_results_are_reused_and_its_commands_repeat_them(halp, sweep, tmp_path, flag):
    out = tmp_path / "out"
    released = results(out / "summary.csv")
    stamps = {path: path.stat().st_mtime_ns for path in out.glob("runs/*/*")}
    for _ in range(2):
        assert sweep(f"sweep.toml {flag}").stderr.count(NOTE) == 1
        assert results(out / "summary.csv") == released
    assert {path: path.stat().st_mtime_ns for path in out.glob("runs/*/*")} == stamps
    for row in read_summary(out):
        epochs = halp.train(row["command"].removeprefix("halp train"), cwd=tmp_path)
        assert epochs[-1]["train_loss"] == float(row["train_loss"])


def test_more_epochs_go_on_to_the_bits_of_that_release(sweep, tmp_path):
    sweep("longer.toml")
    assert results(tmp_path / "out/summary.csv") == results(tmp_path / "longer.csv")
    logs = [path.read_text() for path in tmp_path.glob("out/runs/*/log.txt")]
    assert ["after epoch 2" in log for log in logs] == 4 * [True]


def test_new_runs_get_todays_defaults_and_both_kinds_stay_as_they_are(halp, sweep, tmp_path):
    released = results(tmp_path / "out/summary.csv")
    more = "[[variant]]\nname = 'new'\ndataset = 'a.csv'\nignore-columns = 'row'\nalpha = 0.5\n"
    write_sweep(tmp_path, (tmp_path / "sweep.toml").read_text() + more, "wider.toml")
    assert "5 runs, 4 done already" in sweep("wider.toml").stderr
    rows = results(tmp_path / "out/summary.csv")
    assert rows[:4] == released

    alone = (tmp_path / "sweep.toml").read_text().split("[[variant]]")[0] + more
    halp.ok("sweep --out fresh", write_sweep(tmp_path, alone, "alone.toml"), cwd=tmp_path)
    assert rows[4:] == results(tmp_path / "fresh/summary.csv")
    sweep("alone.toml")  # Its plan names no run of halp 0.1.
    assert "5 runs, 5 done already" in sweep("wider.toml").stderr
    assert results(tmp_path / "out/summary.csv") == rows


def test_a_named_edition_holds(sweep, tmp_path):
    text = (tmp_path / "sweep.toml").read_text().split("[[variant]]")[:2]
    write_sweep(tmp_path, "[[variant]]".join(text) + "edition = [1, 2]", "both.toml")
    listed = listed_runs(sweep("both.toml --dry-run").stdout)
    assert [status for _, status, _ in listed] == ["finished", "missing"]


def test_in_a_new_folder_a_run_of_edition_1_does_not_answer_for_the_default(halp, tmp_path):
    halp.ok("sweep --out out", write_sweep(tmp_path, TINY + "e = 1\nedition = 1"), cwd=tmp_path)
    result = halp.ok("sweep --out out", write_sweep(tmp_path, TINY + "e = 1"), cwd=tmp_path)
    assert "0 done already" in result.stderr
