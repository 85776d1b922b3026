"""The child of a fork can work, whatever its parent's other threads were doing."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

halp = pytest.importorskip("halp")

SCRIPT = """
import os, signal, threading
import numpy as np
import halp

x = np.random.RandomState(0).standard_normal((200, 200))

def work():
    run = halp.train(model="logreg", dataset=(x, x[:, 0] > 0), solver="halp", format="e4m3",
                     n_epochs=2, threads=2)
    arrays = [halp.round(x, "e4m3"), halp.matmul(x, x, "bf16"), *run.parameters.values()]
    return b"".join(array.tobytes() for array in arrays)

def keep_working():
    while not done.is_set():
        work()

expected = work()
done = threading.Event()
thread = threading.Thread(target=keep_working)
thread.start()
for _ in range(10):
    if (child := os.fork()) == 0:
        signal.alarm(60)  # Ends a child that hangs.
        os._exit(0 if work() == expected else 1)
    print(os.waitstatus_to_exitcode(status := os.waitpid(child, 0)[1]))
    if status:
        break
done.set()
thread.join()
"""


def test_a_child_rounds_multiplies_and_trains_while_a_thread_of_its_parent_does():
    env = os.environ | {"PYTHONPATH": str(Path(halp.__file__).parents[1])}
    result = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, text=True, env=env)
    assert result.stdout.split() == ["0"] * 10, result.stderr
