"""scripts/check_includes.py, on a made-up tree."""

import subprocess
import sys
from pathlib import Path

import pytest

SCRIPT = Path(__file__).resolve().parents[2] / "scripts/check_includes.py"
HEADERS = [
    "nn/include/halp/nn/model.hpp",
    "nn/src/kernels.hpp",
    "solvers/include/halp/solvers/train.hpp",
    "support/include/support/text.hpp",
    "experiments/cli/src/commands.hpp",
]


@pytest.mark.parametrize(
    ("file", "name", "fault"),
    [
        ("solvers/src/a.cpp", '"halp/nn/model.hpp"', None),
        ("nn/src/a.cpp", '"kernels.hpp"', None),
        ("nn/src/a.cpp", '"halp/solvers/train.hpp"', "points up from nn to solvers"),
        ("nn/src/a.cpp", "<halp/solvers/train.hpp>", "points up from nn to solvers"),
        ("solvers/src/a.cpp", '"../../nn/src/kernels.hpp"', "is private to nn"),
        ("solvers/src/a.cpp", '"kernels.hpp"', "is neither in this folder"),
        ("nn/include/halp/nn/a.hpp", '"kernels.hpp"', "is private to nn"),
        ("python/src/a.cpp", '"../../experiments/cli/src/commands.hpp"', "is private to exp"),
        ("analysis/include/halp/analysis/a.hpp", '"support/text.hpp"', "is not installed"),
    ],
)
def test_an_include_is_judged_by_where_it_points(tmp_path, file, name, fault):
    for path, text in (dict.fromkeys(HEADERS, "") | {file: f"#include {name}\n"}).items():
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / path).write_text(text)
    done = subprocess.run([sys.executable, SCRIPT, tmp_path], capture_output=True, text=True)
    assert done.returncode == (1 if fault else 0), done.stderr
    assert fault is None or fault in done.stderr
