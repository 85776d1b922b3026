"""scripts/demo, and the set-up that the scripts share."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest

from support import idx
from support.terminal import run_on_terminal

SCRIPTS = Path(__file__).resolve().parents[2] / "scripts"


@pytest.fixture
def demo(halp, tmp_path):
    """Runs from another folder, which is also the data folder."""

    def run(flags=""):
        env = halp.environment({"HALP_BIN": halp.path, "HALP_DATA_DIR": "."})
        command = [SCRIPTS / "demo", *flags.split()]
        return subprocess.run(command, env=env, cwd=tmp_path, capture_output=True, text=True)

    return run


def table(result):
    assert result.returncode == 0, result.stderr
    rows = re.findall(r"^ *\d+ .*", result.stdout, flags=re.MULTILINE)
    return {int(words[0]): words[1:] for words in map(str.split, rows)}


@pytest.mark.slow
def test_only_our_halp_reaches_fp64_accuracy_on_fashion_mnist(demo):
    if not Path("/usr/share/datasets/fashion-mnist").exists():
        pytest.skip("the package dataset-fashion-mnist is not installed")
    result = demo()
    norms = [float(x) for x in table(result)[30]]
    assert min(norms[:3]) > 1e-5
    assert max(norms[3:]) < 1e-14
    assert "on Fashion-MNIST" in result.stdout
    assert result.stdout.count("double-precision accuracy") == 2


def test_the_table_holds_the_results_of_the_commands_shown(demo, halp, tmp_path):
    idx.write(tmp_path, name="fashion-mnist")
    result = demo("-e 2")
    commands = re.findall(r"^\$ .*?halp train (.*)", result.stderr, flags=re.MULTILINE)
    runs = [halp.train(command, "--data-dir", tmp_path) for command in commands]
    assert len(runs) == 5
    assert table(result) == {
        epoch: [f"{rows[epoch - 1]['full_grad_norm']:.1e}" for rows in runs] for epoch in (1, 2)
    }
    assert f"HALP in e4m3 ends at {table(result)[2][4]}." in result.stdout
    assert "double-precision" not in result.stdout


def test_a_synthetic_problem_stands_in_and_is_announced(demo, tmp_path):
    (tmp_path / "fashion-mnist").mkdir()
    result = demo("-e 1 --samples 500")
    assert len(table(result)[1]) == 5
    assert "Fashion-MNIST cannot be had" in result.stderr
    assert "on synthetic data" in result.stdout


def test_a_run_that_diverges_is_reported_as_such(demo, tmp_path):
    idx.write(tmp_path, name="fashion-mnist")
    result = demo("-e 2 -a 1e9")
    assert table(result)[2][0] == "-"
    assert "SGD in fp16 diverged." in result.stdout


def test_a_bad_flag_stops_the_demo(demo, tmp_path):
    idx.write(tmp_path, name="fashion-mnist")
    result = demo("--alhpa 1")
    assert (result.returncode, result.stdout) == (2, "")
    assert "did you mean '--alpha'" in result.stderr


def test_a_terminal_sees_each_epoch_go_by(halp, tmp_path):
    idx.write(tmp_path, name="fashion-mnist")
    env = halp.environment({"HALP_BIN": halp.path, "HALP_DATA_DIR": tmp_path})
    _, screen = run_on_terminal([SCRIPTS / "demo", "-e", "2"], env)
    assert screen.count("epoch 2: gradient norm") == 5


# Set-up, with stand-ins as the only programs on the PATH.

DEBIAN = {
    "id": "echo 0",
    "dpkg-query": '[[ $3 == have-* ]] && echo "installed "',
    "apt-get": 'echo "$DEBIAN_FRONTEND apt-get $*" >>"$LOG"',
}
SUDO = {"id": "echo 1000", "sudo": 'echo -n "sudo " >>"$LOG"; exec "$@"'}
BUILD_TOOLS = {"c++": "", "cmake": "", "ninja": ""}


@pytest.fixture
def require(tmp_path):
    """Returns the status and messages of require_packages, and its calls of apt-get."""

    def run(packages, programs):
        bash, log = shutil.which("bash"), tmp_path / "log"
        log.touch()
        for name in ("dirname", "env"):
            (tmp_path / name).symlink_to(shutil.which(name))
        for name, body in (programs | {"nproc": "echo 1"}).items():
            (tmp_path / name).write_text(f"#!{bash}\n{body}\n")
            (tmp_path / name).chmod(0o755)
        script = f'set -euo pipefail; source "$0"; require_packages {packages}'
        done = subprocess.run(
            [bash, "-c", script, SCRIPTS / "setup.sh"],
            env={"PATH": str(tmp_path), "LOG": str(log)},
            capture_output=True,
            text=True,
        )
        return done.returncode, done.stderr, log.read_text().splitlines()

    return run


@pytest.mark.parametrize(("user", "prefix"), [({}, ""), (SUDO, "sudo ")], ids=["root", "sudo"])
def test_set_up_installs_only_what_is_missing(require, user, prefix):
    status, messages, (update, install) = require("have-a b 'c|have-d' 'e|f'", DEBIAN | user)
    assert (status, messages) == (0, "==> Installing with apt-get: b e\n")
    assert re.fullmatch(f"{prefix}noninteractive apt-get .* update", update)
    assert re.fullmatch(rf"{prefix}noninteractive apt-get .* install -y (--\S+ )*b e", install)


def test_set_up_does_nothing_when_nothing_is_missing(require):
    assert require("have-a have-b", DEBIAN | SUDO) == (0, "", [])


@pytest.mark.parametrize(("tools", "expected"), [(BUILD_TOOLS, 0), ({}, 1)], ids=["tools", "bare"])
@pytest.mark.parametrize(
    "system",
    [{}, DEBIAN | {"id": "echo 1000"}, DEBIAN | {"apt-get": "exit 100"}],
    ids=["not Debian", "no sudo", "apt fails"],
)
def test_set_up_names_what_it_cannot_install(require, system, tools, expected):
    status, messages, calls = require("libx-dev liby-dev", system | tools)
    assert (status, calls) == (expected, [])
    assert "libx-dev liby-dev" in messages
