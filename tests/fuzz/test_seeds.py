"""Each fuzz target accepts its seeds, and survives seeded damage to them."""

import os
import random
import subprocess
from pathlib import Path

import pytest

FOLDERS = sorted((Path(__file__).parent / "seeds").iterdir())


def damage(rng, seeds):
    content = bytearray(rng.choice(seeds))
    for _ in range(rng.randint(1, 3)):
        at, other = rng.randrange(len(content) + 1), rng.choice(seeds)
        start = rng.randrange(len(other))
        content[at : at + rng.choice([0, 1, 1, 4, len(content)])] = rng.choice(
            [rng.randbytes(1), other[start : start + rng.randrange(12)]]
        )
    return content


@pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.name)
def test_seeds_and_their_damaged_copies(halp, tmp_path, folder):
    program = halp.path.with_name("halp_fuzz")
    if not program.is_file():
        pytest.skip("needs a build with HALP_BUILD_TESTS")
    paths = sorted(folder.iterdir())
    seeds = [path.read_bytes() for path in paths]
    rng = random.Random(0)
    for i in range(300):
        paths.append(tmp_path / str(i))
        paths[-1].write_bytes(damage(rng, seeds))
    environment = os.environ | {"HALP_FUZZ_TARGET": folder.name}
    done = subprocess.run([program, *paths], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    verdicts = done.stdout.split()
    assert len(verdicts) == len(paths)
    assert set(verdicts[: len(seeds)]) == {"accepted"}
    assert "refused" in verdicts
