"""The package under test is that of the release preset, built with HALP_BUILD_PYTHON."""

import sys

import pytest


@pytest.fixture(scope="session")
def program(halp):
    """The program, under a name that leaves `halp` to the package."""
    return halp


@pytest.fixture(autouse=True)
def one_thread(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")


@pytest.fixture(autouse=True)
def unseeded():
    """Keeps one test's halp.seed from reaching the next."""
    yield
    if package := sys.modules.get("halp"):
        package.seed(None)
