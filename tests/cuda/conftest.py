from dataclasses import replace

import pytest


@pytest.fixture(scope="session")
def stand_in(halp):
    """The program with a stand-in for the GPU, whose settings come from HALP_STAND_IN."""
    path = halp.path.with_name("halp_on_stand_in")
    if (
        not path.exists()
        or "no CUDA back end"
        in halp("selftest --cuda speed", env={"CUDA_VISIBLE_DEVICES": ""}).stderr
    ):
        pytest.skip("this build has no CUDA back end")
    return replace(halp, path=path)
