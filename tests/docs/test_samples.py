"""The manual's fenced blocks run, a page at a time. CONTRIBUTING.md gives the markers."""

import ast
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

pytest.importorskip("markdown_it")

from support import idx, manual
from support.program import HANG_SECONDS

# With halp and Python, these are all of the PATH: so no sample can download, install or submit.
TOOLS = "awk cat column cp cut diff echo grep gzip head ls mkdir mv rm sed sort tail tr wc"
BASH = shutil.which("bash")


@pytest.fixture(scope="module")
def stand_ins(tmp_path_factory):
    """A few random examples in the layout of each named data set."""
    root = tmp_path_factory.mktemp("stand-ins")
    for name in ("mnist", "fashion-mnist"):
        idx.write(root, idx.make_arrays(train=200, test=20, side=16), name)  # The least for LeNet.
    random = np.random.default_rng(0)
    (cifar := root / "cifar-10-batches-bin").mkdir()
    for name in [*(f"data_batch_{n}" for n in range(1, 6)), "test_batch"]:
        records = random.integers(0, 256, (10, 1 + 3 * 32 * 32), np.uint8)
        records[:, 0] = range(10)
        (cifar / f"{name}.bin").write_bytes(records.tobytes())
    (root / "conll2000").mkdir()
    for name in ("train", "test"):
        (root / f"conll2000/{name}.txt").write_text("The DT\nbits NNS\nare VBP\nfew JJ\n\n" * 20)
    (root / "tiny-shakespeare").mkdir()
    (root / "tiny-shakespeare/input.txt").write_text("ROMEO:\nThe bits are few.\n" * 27)
    return root


@pytest.fixture(scope="module")
def commands(halp, tmp_path_factory):
    folder = tmp_path_factory.mktemp("bin")
    for tool in TOOLS.split():
        if shutil.which(tool):
            (folder / tool).symlink_to(shutil.which(tool))
    python = f'exec {shlex.quote(sys.executable)} "$@"'
    program = f'[[ $1 == data ]] || exec {shlex.quote(str(halp.path))} "$@"'
    for name, line in {"python": python, "python3": python, "halp": program}.items():
        (folder / name).write_text(f"#!{BASH}\n{line}\n")
        (folder / name).chmod(0o755)
    return folder


def matches(shown, printed):
    """Whether they are the same, but for spaces at the ends of lines and what `...` stands for."""
    shown, printed = (re.sub(r" +$", "", x, flags=re.M).strip("\n") for x in (shown, printed))
    pattern = ".*?".join(map(re.escape, shown.split("...")))
    return re.fullmatch(pattern, printed, re.S) is not None


class Reader:
    """Types a page's blocks into a shell and a Python session, in the current folder."""

    def __init__(self, real_data):
        self.real_data, self.names = real_data, {}

    def follow(self, page):
        for block in page.blocks:
            if "file" in block.markers:
                Path(block.markers["file"]).parent.mkdir(parents=True, exist_ok=True)
                Path(block.markers["file"]).write_text(block.text, "utf-8")
            if "not run" in block.markers or block.language == "cpp":
                continue
            if "setup" in block.markers and block.language == "python":
                self.python(block, block.markers["setup"])
            elif "setup" in block.markers:
                self.bash(block, block.markers["setup"])
            if block.language in ("sh", "console", "python", "toml"):
                getattr(self, block.language)(block, block.text)
            else:
                assert "file" in block.markers, f"{block.place} cannot be run, and has no marker"

    def bash(self, block, script, statuses=(0,), env=None):
        done = subprocess.run(
            [BASH, "-euo", "pipefail", "-c", script],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            env=os.environ | (env or {}),
            timeout=HANG_SECONDS,
        )
        assert done.returncode in statuses, f"{block.place}: {done.returncode}\n{done.stderr}"
        return done

    def sh(self, block, text):
        self.bash(block, text, [int(block.markers.get("status", 0))])

    def console(self, block, text):
        statuses = []
        expected = int(block.markers.get("status", 0))
        for command, shown in manual.session(text):
            env = {"HALP_DATA_DIR": self.real_data or os.devnull}
            done = self.bash(block, command, range(256), env)
            if not self.real_data and os.devnull in done.stderr:
                pytest.skip(f"{block.place} needs HALP_DATA_DIR")
            assert done.returncode in (0, expected), f"{block.place}: {done.stderr}"
            statuses.append(done.returncode)
            printed = (done.stdout, done.stderr + done.stdout, done.stdout + done.stderr)
            assert not shown.strip() or any(matches(shown, each) for each in printed), (
                f"{block.place}: `{command}` printed\n{done.stderr}{done.stdout}"
            )
        assert expected in statuses, f"{block.place}: no command had the status {expected}"

    def toml(self, block, text):
        name = block.markers.get("file", "sample.toml")
        Path(name).write_text(text, "utf-8")
        self.bash(block, f"halp sweep {shlex.quote(name)} --dry-run")

    def python(self, block, text):
        """An expression must equal the comment after it, where that is a literal."""
        source = "\n" * block.line + text  # So that a traceback names the page's line.
        lines = source.encode().splitlines()
        for statement in ast.parse(source, block.page).body:
            comment = lines[statement.end_lineno - 1][statement.end_col_offset :].decode()
            try:
                shown = ast.literal_eval(comment.strip(" #"))
            except (SyntaxError, ValueError):
                shown = ...
            if shown is ... or not isinstance(statement, ast.Expr):
                exec(compile(ast.Module([statement], []), block.page, "exec"), self.names)
            else:
                value = eval(
                    compile(ast.Expression(statement.value), block.page, "eval"), self.names
                )
                assert np.array_equal(value, shown), f"{block.place}: {value!r} is not {shown!r}"


@pytest.fixture
def reader(halp, commands, stand_ins, tmp_path, monkeypatch):
    package = pytest.importorskip("halp")
    matplotlib = pytest.importorskip("matplotlib")
    matplotlib.use("agg")
    real_data = os.environ.get("HALP_DATA_DIR") and str(Path(os.environ["HALP_DATA_DIR"]).resolve())
    for folder in ("docs", "examples", "experiments"):
        shutil.copytree(
            manual.ROOT / folder, tmp_path / folder, ignore=shutil.ignore_patterns("*pp")
        )
    own = {"PATH": commands, "HALP_DATA_DIR": stand_ins, "PIP_NO_INDEX": 1, "MPLBACKEND": "agg"}
    own |= {"PYTHONPATH": Path(package.__file__).parents[1]}
    own |= {"MPLCONFIGDIR": matplotlib.get_cachedir()}  # Or it would list the fonts again.
    for name, value in halp.environment(own).items():
        monkeypatch.setenv(name, value)
    monkeypatch.chdir(tmp_path)
    yield Reader(real_data)
    if "matplotlib.pyplot" in sys.modules:
        sys.modules["matplotlib.pyplot"].close("all")


@pytest.mark.parametrize("name", [name for name in manual.PAGES if "```" in manual.read(name).text])
def test_a_page_can_be_followed(reader, name):
    if "import torch" in manual.read(name).text:
        pytest.importorskip("torch")
    if "halp.sklearn import" in manual.read(name).text:
        pytest.importorskip("sklearn", minversion="1.6")
    reader.follow(manual.read(name))


def test_every_cpp_block_was_compiled_and_runs(halp):
    done = subprocess.run([halp.path.with_name("doc_samples")], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    blocks = [block for name in manual.PAGES for block in manual.read(name).blocks]
    places = [b.place for b in blocks if b.language == "cpp" and "not run" not in b.markers]
    assert re.findall(r"^ran (\S+)$", done.stdout, re.M) == places


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("```sh\nhalp train --no-such-flag\ntrue\n```", "no-such-flag"),
        ("```sh\nmake\n```", "command not found"),
        ("<!-- status: 2 -->\n```sh\ntrue\n```", "page:2: 0"),
        ("```console\n$ halp round --format e4m3 -- 0.1\n0.1\n```", "0.1015625"),
        ("```console\n$ halp round --format e4m3 -- 1 2 3\n1\n...\n2\n```", "printed"),
        ("```python\n1 + 1  # 3\n```", "2 is not 3"),
        ("```text\nAn output\n```", "has no marker"),
        ("<!-- not run: -->\n```sh\nfalse\n```", "KEY: TEXT"),
        ("<!-- not run: slow -->\nWords.\n```sh\nfalse\n```", "right above"),
    ],
)
def test_a_wrong_sample_fails(reader, text, message):
    with pytest.raises(AssertionError, match=message):
        reader.follow(manual.Page("page", text))
