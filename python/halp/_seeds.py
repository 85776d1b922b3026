"""Where stochastic rounding gets its seeds.

A call that names no seed takes one from this process's stream. On tensors it takes a *token* from
PyTorch's generator instead, as dropout would: PyTorch then keeps the draw in traced graphs, and
repeats it when activation checkpointing recomputes a forward pass.
"""

import functools
import os
import sys
import threading
from typing import TypeAlias

import numpy as np

from ._core import InputError

Seed: TypeAlias = int | np.integer | np.random.Generator | None


class _Stream:
    """The seeds of one process. Its threads share them, under the bit generator's lock."""

    def __init__(
        self, sequence: np.random.SeedSequence, seeded: bool, parents_torch_seed: int | None = None
    ) -> None:
        self.sequence = sequence
        self.seeded = seeded
        self.parents_torch_seed = parents_torch_seed
        self.bits = np.random.PCG64(sequence)
        # A token comes again only in a recomputation, which must get the same seed.
        self.seed_for = functools.lru_cache(maxsize=2**18)(lambda token: self.draw())

    def draw(self) -> int:
        return int(self.bits.random_raw())


_stream = _Stream(np.random.SeedSequence(), seeded=False)


def seed(seed: int | None) -> None:
    """Makes the calls that name no seed repeatable, on arrays and tensors alike.

    It leaves the generators of NumPy and PyTorch as they are. None goes back to fresh bits.
    """
    global _stream
    entropy = None if seed is None else _whole(seed, "None")
    _stream = _Stream(np.random.SeedSequence(entropy), seeded=seed is not None)


def resolve(seed: Seed, stochastic: bool) -> int:
    """One call's seed, as a number. Only a stochastic call advances a stream."""
    if seed is None:
        return _stream.draw() if stochastic else 0
    if isinstance(seed, np.random.Generator):
        return int(seed.integers(2**64, dtype=np.uint64)) if stochastic else 0
    return _whole(seed, "a NumPy Generator or None")


def from_token(token: int) -> int:
    """The seed of a call that drew this from PyTorch's generator."""
    stream = _stream
    if stream.seeded:
        return stream.seed_for(token)
    if stream.parents_torch_seed == _torch_seed():  # Its siblings draw the same tokens.
        own = np.random.SeedSequence(token, spawn_key=stream.sequence.spawn_key)
        return int(own.generate_state(1, np.uint64)[0])
    return token


def _whole(seed: object, or_else: str) -> int:
    # PyTorch 2.4 cannot compile an isinstance with a union.
    if not isinstance(seed, (int, np.integer)) or not 0 <= int(seed) < 2**64:
        raise InputError(
            f"seed is {seed!r}, but must be a whole number from 0 to 2^64 - 1, or {or_else}"
        )
    return int(seed)


def _torch_seed() -> int | None:
    generator = getattr(sys.modules.get("torch"), "default_generator", None)
    return None if generator is None else int(generator.initial_seed())


# Each forked child gets a stream of its own, which follows from the parent's seed and its number.
_forking = threading.local()


def _prepare_child() -> None:
    _forking.stream = _Stream(_stream.sequence.spawn(1)[0], _stream.seeded, _torch_seed())


def _start_child() -> None:
    global _stream
    _stream = _forking.stream


os.register_at_fork(before=_prepare_child, after_in_child=_start_child)
