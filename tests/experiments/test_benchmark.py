"""The benchmark's comparison of outputs, and its writing of the page. No time is asserted."""

import re
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest

halp_package = pytest.importorskip("halp")

import benchmark  # noqa: E402
import python_round  # noqa: E402
from comparison import NotTimed, require_close  # noqa: E402
from speed_page import Findings, Target, split_at_block  # noqa: E402

PAGE = Path(__file__).parents[2] / "docs/speed.md"


def rounder(mode, seed=1):
    return lambda: lambda x: halp_package.round(x, "e4m3fn", mode, seed=seed)


def one_value_wrong():
    def call(x):
        result = halp_package.round(x, "e4m3fn")
        result[-1] *= 2
        return result

    return call


def absent():
    import no_such_peer  # noqa: F401


def run(monkeypatch, *arguments):
    monkeypatch.setattr(sys, "argv", ["benchmark", *map(str, arguments)])
    benchmark.main()


@pytest.fixture
def page(tmp_path):
    return Path(shutil.copy(PAGE, tmp_path))


def test_only_peers_with_the_right_output_are_timed(monkeypatch, page):
    nearest = {"right": python_round.ml_dtypes_cast, "wrong": one_value_wrong, "absent": absent}
    stochastic = {"fair": rounder("stoc"), "biased": rounder("stoc-a1"), "never": rounder("down")}
    jobs = [
        python_round.Job("Nearest", "e4m3fn", "near", nearest),
        python_round.Job("Stochastic", "e4m3fn", "stoc", stochastic),
    ]
    monkeypatch.setattr(python_round, "JOBS", jobs)
    monkeypatch.setitem(benchmark.SECTIONS, "libraries", lambda *_: python_round.measure(50000, 1))
    run(monkeypatch, "libraries", "--page", page)

    block = split_at_block(page.read_text(), "libraries")[1]
    timed = re.findall(r"^\| \w+ \| (\w+) \| [\d.]+ ", block, re.MULTILINE)
    assert timed == ["halp", "right", "halp", "fair"]
    assert re.search(r"Nearest, wrong: 1 of [\d,]+ values differ", block)
    assert "Nearest, absent: no_such_peer is not installed" in block
    assert "Stochastic, biased: it rounds up" in block
    assert "Stochastic, never: it rounds up 0 times" in block
    assert f"numpy {np.__version__}" in block


def test_a_section_replaces_its_own_table_and_prints_its_targets(monkeypatch, page, capsys):
    def measure(section, text, *targets):
        monkeypatch.setitem(benchmark.SECTIONS, section, lambda *_: Findings([text], [*targets]))
        run(monkeypatch, section, "--page", page)

    measure(
        "gemm",
        "stale",
    )
    measure("rounding", "kept", Target("slow", 16, {"a": 3, "b": 17}, at_most=True))
    measure("gemm", "fresh", Target("fast", 0.8, {"c": 2, "d": 0.8}, "%"), Target("none", 3, {}))

    text = page.read_text()
    assert "stale" not in text
    assert split_at_block(text, "gemm")[1].startswith("\nfresh\n\nMeasured on ")
    assert split_at_block(text, "rounding")[1].startswith("\nkept\n")
    assert re.findall(r"^\| (?:gemm|rounding) .*", capsys.readouterr().out, re.MULTILINE) == [
        "| rounding | slow | ≤ 16x | 17x (b) | **No** |",
        "| gemm | fast | ≥ 80% | 80% (d) | Yes |",
        "| gemm | none | ≥ 3x | Not measured |  |",
    ]
    blocks = re.compile(r"(?s)<!-- begin (gemm|rounding) -->.*?<!-- end \1 -->")
    assert blocks.sub("", text) == blocks.sub("", PAGE.read_text())


def test_a_page_without_the_markers_is_refused_and_left_alone(monkeypatch, page, capsys):
    page.write_text("Mine\n")
    with pytest.raises(SystemExit, match="2"):
        run(monkeypatch, "gemm", "--page", page)
    assert "lacks the lines <!-- begin gemm -->" in capsys.readouterr().err
    assert page.read_text() == "Mine\n"


@pytest.mark.parametrize("theirs", [[3.0, 4.6], [3.0, np.nan], [[3.0, 4.0]]])
def test_an_output_that_is_not_close_is_caught(theirs):
    ours = np.array([3.0, 4.0])
    require_close(ours, [3.0, 4.4], 0.1)
    with pytest.raises(NotTimed):
        require_close(ours, theirs, 0.1)


def test_each_preset_is_timed_and_torchao_where_it_agrees():
    pytest.importorskip("torchao")
    findings = benchmark.torch_recipes.measure((32, 64, 96), rounds=1)
    over_plain, over_torchao = findings.targets
    assert list(over_plain.values) == list(halp_package.torch.recipes)
    assert list(over_torchao.values) == list(benchmark.torch_recipes.TORCHAO)
    assert split_at_block(benchmark.PAGES["presets"].read_text(), "presets")[1]


def test_halp_array_is_timed_beside_a_peer_that_agrees():
    findings = benchmark.python_array.measure(1000)
    beside_numpy, _, calls = findings.targets
    assert list(beside_numpy.values) == [f"`a {symbol} b` in `fp16`" for symbol in "+-*/"]
    assert len(calls.values) == len(benchmark.python_array.CALLS)
    assert all("is not installed" in why for why in findings.not_timed.values())
