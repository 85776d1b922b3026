"""scripts/gpu-check: whole on the CPU and the stand-in, and its verdicts on a program that acts."""

import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest

SCRIPT = Path(__file__).resolve().parents[2] / "scripts/gpu-check"
MEASURED = dict.fromkeys(("headline", "mnist", "steps"), "measured")


def check(*words, cwd, script=SCRIPT, path=(), **env):
    """The status, the outcome of each part, and the report."""
    folders = os.pathsep.join(map(str, (*path, os.defpath)))
    run = subprocess.run(
        [script, *words, "--report", "the report.txt"],
        cwd=cwd,
        env={"PATH": folders, "HOME": cwd, **env},
        capture_output=True,
        text=True,
        check=False,
    )
    report = (cwd / "the report.txt").read_text()
    assert report == run.stdout
    summary = report.partition("== Summary\n")[2]
    return run.returncode, dict(re.findall(r"^(\w+) +(.+) after", summary, re.M)), report


def executable(path, text):
    path.parent.mkdir(exist_ok=True)
    path.write_text(f"#!/bin/bash\n{text}\n")
    path.chmod(0o755)
    return path


def test_the_pack_runs_every_part_on_the_cpu(halp, data_dir, tmp_path):
    pytest.importorskip("torch")
    archive = tmp_path / "for the node.tar.gz"
    packing = [SCRIPT, "--pack", archive, "--program", halp.path, "--data-dir", data_dir]
    subprocess.run(packing, check=True)
    assert archive.stat().st_size < 60e6
    subprocess.run(["tar", "xf", archive], cwd=tmp_path, check=True)
    status, parts, report = check(
        "--device=cpu",
        "--quick",
        cwd=tmp_path,
        script=tmp_path / "gpu-check/gpu-check",
        path=[Path(sys.executable).parent],
        HALP_DATA_DIR="/nowhere",
    )
    skipped = dict.fromkeys(
        ("cores", "speed", "tensors", "memcheck", "racecheck", "resnet"), "skipped"
    )
    assert (status, parts) == (
        0,
        {"selftest": "passed", "pytorch": "measured"} | MEASURED | skipped,
    ), report
    assert re.search(r"lstm, PyTorch: \S+ ms; lp-sgd takes \S+x; halp takes \S+x", report)


def test_every_part_runs_on_the_stand_in(stand_in, data_dir, tmp_path):
    executable(
        tmp_path / "bin/compute-sanitizer",
        'echo "under $4"; until [[ $2 == selftest ]]; do shift; done; exec "$@"',
    )
    executable(tmp_path / "bin/python3", "exit 1")
    words = ("--quick", "--program", stand_in.path, "--data-dir", data_dir)
    status, parts, report = check(*words, cwd=tmp_path, path=[tmp_path / "bin"])
    passed = dict.fromkeys(("selftest", "cores", "memcheck", "racecheck"), "passed")
    assert (status, parts) == (
        0,
        {"speed": "measured", "pytorch": "skipped", "tensors": "skipped", "resnet": "skipped"}
        | MEASURED
        | passed,
    ), report
    assert "under racecheck\ncuda (host stand-in)" in report


def test_without_a_gpu_it_says_why_at_once(stand_in, data_dir, tmp_path):
    words = ("--program", stand_in.path, "--data-dir", data_dir)
    status, parts, report = check(*words, cwd=tmp_path, HALP_STAND_IN="driver=0")
    assert (status, parts) == (2, {})
    assert "no NVIDIA driver is installed" in report


def acting(tmp_path, cases):
    """The flags for a program that only does what this body of a `case "$*"` says."""
    (tmp_path / "data/mnist").mkdir(parents=True)
    program = executable(tmp_path / "halp", f'case "$*" in {cases} esac')
    return "--program", program, "--data-dir", tmp_path / "data"


@pytest.mark.parametrize(
    ("norm", "difference", "outcome"),
    [("7.1e-17", "-0.000449", "passed"), ("4e-4", "+0.012669", "FAILED"), ("null", "-", "FAILED")],
)
def test_the_training_runs_are_judged(tmp_path, norm, difference, outcome):
    rows = "halp 0.2 +0.000013\n" * 4 + f"lp-svrg 0.2 {difference}\nHighest\nhalp 92.6 +0.000"
    cases = f"""train*) echo '{{"full_grad_norm":{norm}}}';; reproduce*) echo '{rows}';;"""
    status, parts, _ = check(*acting(tmp_path, cases), "headline", "mnist", cwd=tmp_path)
    assert (status, parts) == (outcome != "passed", {"headline": outcome, "mnist": outcome})


def test_the_tensors_part_runs_where_python_has_halp(tmp_path):
    pytest.importorskip("torch")
    package = str(Path(pytest.importorskip("halp").__file__).parents[1])
    words = (*acting(tmp_path, "*) ;;"), "--device=cpu", "tensors")
    python = [Path(sys.executable).parent]
    status, parts, report = check(*words, cwd=tmp_path, path=python, PYTHONPATH=package)
    assert (status, parts) == (0, {"tensors": "measured"}), report
    assert "ok      te/nvfp4" in report


def test_a_part_that_hangs_or_fails_leaves_time_for_the_rest(tmp_path):
    cases = "*cores) echo begun; exec sleep 600;; *--without*) exit 1;;"
    words = (*acting(tmp_path, cases), "--minutes=1", "selftest", "cores", "speed")
    status, parts, report = check(*words, cwd=tmp_path)
    assert (status, parts) == (
        1,
        {"selftest": "FAILED", "cores": "OUT OF TIME", "speed": "measured"},
    )
    assert "begun" in report


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_stops_the_program_too(tmp_path, number):
    flags = acting(tmp_path, "*--without*) echo begun; exec sleep 100;;")
    command = ["env", "--default-signal", SCRIPT, *flags]  # A background job ignores some signals.
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, text=True) as run:
        assert "begun\n" in run.stdout
        run.send_signal(number)
        # The program holds the pipe, so the output ends only when it does.
        output, _ = run.communicate(timeout=50)
    assert re.search(r"== Summary\nselftest +STOPPED after \d+ s\n$", output)
    assert run.returncode == 130


@pytest.mark.parametrize("folder", ["cu13", "cublas"])
def test_pips_cublas_is_found(tmp_path, folder):
    library = tmp_path / f"site packages/nvidia/{folder}/lib/libcublas.so.13"
    library.parent.mkdir(parents=True)
    library.touch()
    words = (*acting(tmp_path, '*speed) echo "from $LD_LIBRARY_PATH";;'), "speed")
    python = [Path(sys.executable).parent]
    _, _, report = check(*words, cwd=tmp_path, path=python, PYTHONPATH=str(library.parents[3]))
    assert str(library.parent) in re.search("^from (.*)", report, re.M)[1].split(":")


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["--report", "old.txt"], "exists already"),
        (["mnst"], "no part or flag 'mnst'"),
        (["--device", "tpu"], "cuda or cpu"),
        (["--minutes", "0"], "whole number"),
        (["--pack", "--quick"], "only the archive's name"),
    ],
)
def test_mistakes_are_refused_before_any_work(tmp_path, words, cause):
    (tmp_path / "old.txt").write_text("kept")
    run = subprocess.run(
        [SCRIPT, *words], cwd=tmp_path, capture_output=True, text=True, check=False
    )
    assert (run.returncode, run.stdout) == (2, "")
    assert cause in run.stderr
    assert [path.read_text() for path in tmp_path.iterdir()] == ["kept"]
