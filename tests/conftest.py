"""Fixtures and options for all the Python tests."""

import os
import signal
from pathlib import Path

import pytest

pytest.register_assert_rewrite("support")

from support.program import Program  # noqa: E402
from support.slurm import running_cluster  # noqa: E402

ROOT = Path(__file__).resolve().parent.parent

# A shell's background job ignores Ctrl-C, and the programs that tests interrupt would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
def halp(tmp_path_factory):
    """The program under test: $HALP_BIN, or that of the release preset."""
    path = Path(os.environ.get("HALP_BIN", ROOT / "build/release/bin/halp")).resolve()
    if not path.is_file():
        pytest.exit(f"{path} does not exist: run scripts/test, or set HALP_BIN", returncode=2)
    return Program(path, home=tmp_path_factory.mktemp("home"))


@pytest.fixture(scope="session")
def data_dir():
    """The folder of the big data sets, to pass as --data-dir."""
    folder = os.environ.get("HALP_DATA_DIR")
    if not folder:
        pytest.skip("HALP_DATA_DIR is not set")
    return Path(folder).resolve()


@pytest.fixture(scope="session")
def gpu(halp):
    """The program, on a machine where it can use a real GPU."""
    probe = halp("train --cuda --dataset synthetic --samples 100 -e 1")
    if "no GPU can be used" in probe.stderr:
        pytest.skip("needs a real GPU: " + probe.stderr.split("used: ")[1].split(". Drop")[0])
    return halp


@pytest.fixture(scope="session")
def slurm_cluster():
    with running_cluster() as cluster:
        yield cluster


@pytest.fixture
def slurm(slurm_cluster):
    """A real Slurm with an empty queue. Give the program `env=slurm.env`."""
    yield slurm_cluster
    slurm_cluster.cancel_all()


def pytest_addoption(parser):
    parser.addoption(
        "--no-skips",
        action="store_true",
        help="fail the tests that would be skipped for want of a module, Slurm or HALP_DATA_DIR",
    )


def fail_if_avoidably_skipped(report, config):
    if report.skipped and config.getoption("--no-skips") and isinstance(report.longrepr, tuple):
        reason = report.longrepr[2]
        if any(words in reason for words in ("could not import", "HALP_DATA_DIR", "test Slurm")):
            report.outcome = "failed"
            report.longrepr = f"{reason} (an error under --no-skips)"


@pytest.hookimpl(hookwrapper=True)
def pytest_make_collect_report(collector):
    outcome = yield
    fail_if_avoidably_skipped(outcome.get_result(), collector.config)


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport(item):
    outcome = yield
    fail_if_avoidably_skipped(outcome.get_result(), item.config)
