import pytest


@pytest.fixture(scope="session")
def program(halp):
    """The program, under a name that leaves `halp` to the package."""
    return halp
