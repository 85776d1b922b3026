"""Where calls on arrays get their random bits."""

import math
import multiprocessing
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

halp = pytest.importorskip("halp")

TIES = np.full(128, 1.0625)  # Halfway between two values of e4m3, so each gives one random bit.
DRAWS = {
    "round": lambda **seed: halp.round(TIES, "e4m3", "stoc", **seed),
    "factors": lambda **seed: halp.matmul(TIES[:, None], [1], "e4m3", rounding="stoc", **seed),
    "sums": lambda **seed: halp.matmul(TIES[:, None], [1], "fp16", "e4m3,stoc", **seed),
}


def bits(kind="round", **seed):
    return np.packbits(DRAWS[kind](**seed) > 1).tobytes().hex()


def test_a_stochastic_harmonic_sum_does_not_stall():
    halp.seed(1)
    total, variance = 0.0, 0.0
    for i in range(1, 20_001):
        total = halp.round(total + 1 / i, "fp16", "stoc")
        variance += 2.0**-7 * min(1 / i, 2.0**-9)  # At most p(1 - p) gap², and gaps are ≤ 2^-7.
    exact = math.fsum(1 / i for i in range(1, 20_001))
    assert total == pytest.approx(exact, abs=4 * math.sqrt(variance))


@pytest.mark.parametrize("kind", DRAWS)
def test_calls_without_a_seed_are_fresh_until_halp_seed_repeats_them(kind):
    def run(seed):
        halp.seed(seed)
        return bits(kind), bits(kind)

    assert run(42) == run(42)
    assert len({*run(42), *run(43), *run(None), *run(None)}) == 8


@pytest.mark.parametrize("kind", DRAWS)
def test_a_generator_gives_each_call_its_seed(kind):
    generator, twin = np.random.default_rng(3), np.random.default_rng(3)
    for _ in range(2):
        assert bits(kind, seed=generator) == bits(kind, seed=twin.integers(2**64, dtype=np.uint64))


@pytest.mark.parametrize(
    ("kind", "released"),
    [
        ("round", "c5b53ec88d3d83041d32452788b773bd"),
        ("factors", "c1f4852e6a5bacebe4e78785eeb3a8f7"),
        ("sums", "0b126c0b23a8670e75714bb220b70608"),
    ],
)
def test_a_number_gives_the_bits_of_release_0_1(kind, released):
    assert bits(kind, seed=7) == released


def test_calls_that_draw_nothing_leave_the_stream_alone():
    halp.seed(42)
    expected = bits()
    halp.seed(42)
    halp.round(TIES, "e4m3"), halp.matmul(TIES, TIES), bits(seed=1)
    assert bits() == expected


def test_threads_share_the_stream_without_repeating_it():
    halp.seed(42)
    expected = {bits() for _ in range(200)}
    halp.seed(42)
    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(bits, ["round"] * 200)) == expected
    assert len(expected) == 200


def test_each_forked_child_has_a_stream_of_its_own():
    def family(seed):
        halp.seed(seed)
        found = []
        for _ in range(2):
            with multiprocessing.get_context("fork").Pool(1) as pool:
                found.append(pool.apply(bits))
        return *found, bits()

    assert len({*family(None), *family(42)}) == 6
    assert family(42) == family(42)


@pytest.mark.parametrize("seed", [-1, 2**64, 0.5, "1"])
def test_a_bad_seed_is_refused(seed):
    with pytest.raises(halp.InputError, match="seed is"):
        halp.seed(seed)
