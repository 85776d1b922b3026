"""summary.csv tells nothing of the machine, and a sweep replaces no file but its own."""

import json
import shlex

import pytest

from support import idx
from support.sweeps import TINY, read_summary, write_sweep


def write_table(path, shift=0, title=""):
    path.parent.mkdir(parents=True, exist_ok=True)
    rows = "".join(f"{(i * 7 + shift) % 11},{i * 5 % 13},{i % 2}\n" for i in range(30))
    path.write_text(f"{title}x,z,label\n{rows}")
    return path


def assert_shareable(halp, out, folders, env=None):
    """Each run's command repeats it from its folder, and no folder above that is named."""
    assert out.parent.name not in (out / "summary.csv").read_text()
    for row, folder in zip(read_summary(out), folders, strict=True):
        assert not any("=/" in word for word in shlex.split(row["command"]))
        epochs = halp.train(row["command"].removeprefix("halp train"), cwd=folder, env=env)
        assert epochs[-1]["test_loss"] == float(row["test_loss"])


def test_data_files_are_named_from_the_folder_that_holds_them(halp, tmp_path):
    data = tmp_path / "private"
    files = [data / "one/a.csv", data / "two/a.csv", data / "mnist"]
    for shift, file in enumerate(files):
        write_table(file, shift, title="Confidential title\n")
    text = f"""
        [train]
        e = 1
        skip-lines = 1
        dataset = {json.dumps([str(file) for file in files])}
        test-data = [false, {json.dumps(str(files[0]))}]
    """
    halp.ok("sweep --out", tmp_path / "out", write_sweep(tmp_path, text))
    folders = [data / "one", data / "one", data / "two", data, data, data]
    assert_shareable(halp, tmp_path / "out", folders)
    rows = read_summary(tmp_path / "out")
    assert [row["dataset"] for row in rows[::2]] == [".../one/a.csv", ".../two/a.csv", ".../mnist"]
    assert [row["test_data"] for row in rows[:2]] == ["default", ".../a.csv"]
    assert "private" not in str(rows)
    assert "Confidential" not in str(rows)


@pytest.mark.parametrize("by_flag", [False, True])
@pytest.mark.parametrize(
    "command",
    [
        "reproduce mnist --only sgd -e 1 --seeds 1",
        "minbits -e 1 --exponent-bits 8 --mantissa-bits 7 --target-grad-norm 100",
    ],
)
def test_the_other_summaries_name_the_data_folder_only_if_it_was_given(
    halp, tmp_path, command, by_flag
):
    data, out = idx.write(tmp_path / "data"), tmp_path / "out"
    env = {} if by_flag else {"HALP_DATA_DIR": data}
    halp.ok(command, "--out", out, *(["--data-dir", data] if by_flag else []), env=env)
    rows = read_summary(out)
    assert {"--data-dir" in row["command"] for row in rows} == {by_flag}
    assert_shareable(halp, out, len(rows) * [tmp_path], env)


def test_a_failure_that_names_a_path_stays_in_the_runs_folder(halp, tmp_path):
    command = ("sweep --out", out := tmp_path / "out", write_sweep(tmp_path, TINY))
    halp(*command, "--gather")
    trace = out / "runs" / read_summary(out)[0]["id"] / "trace.h5"
    trace.mkdir(parents=True)
    assert str(trace) in halp(*command).stderr
    (row,) = read_summary(out)
    assert row["status"] == "failed"
    assert tmp_path.name not in str(row)
    assert str(trace) in (out / row["message"].removeprefix("see ")).read_text()


@pytest.mark.parametrize("name", ["summary.csv", "plan.jsonl"])
@pytest.mark.parametrize("in_a_sweep", [False, True])
@pytest.mark.parametrize(
    "command",
    [
        "sweep sweep.toml",
        "sweep sweep.toml --gather",
        "reproduce mnist --only sgd --data-dir data",
        "minbits --dataset synthetic --target-grad-norm 1",
    ],
)
def test_a_file_of_the_users_is_not_replaced(halp, tmp_path, name, in_a_sweep, command):
    idx.write(tmp_path / "data")
    write_sweep(tmp_path, TINY)
    (tmp_path / "out/runs").mkdir(parents=True)
    if in_a_sweep:
        halp("sweep sweep.toml --gather --out out", cwd=tmp_path)
    (tmp_path / "out" / name).write_text('{"name": "mine"}\n')
    before = {path: path.is_file() and path.read_bytes() for path in tmp_path.rglob("*")}
    result = halp(command, "--out out", cwd=tmp_path)
    assert result.status == 2
    assert f"a {name} that is not a sweep's" in result.stderr
    assert {path: path.is_file() and path.read_bytes() for path in tmp_path.rglob("*")} == before


def test_a_summary_that_is_the_data_is_not_replaced(halp, tmp_path):
    grid = TINY + "e = 1\nseed = [5, 1, 9, 3, 7, 2]"
    halp.ok("sweep --out out", write_sweep(tmp_path, grid), cwd=tmp_path)
    before = (tmp_path / "out/summary.csv").read_bytes()
    (tmp_path / "link.csv").symlink_to("out/summary.csv")
    used = ("bits", "train_loss")
    others = [name for name in read_summary(tmp_path / "out")[0] if name not in used]
    text = "[train]\ndataset = 'link.csv'\nmodel = 'linreg'\nlabel-column = 'train_loss'\n"
    file = write_sweep(tmp_path, f"{text}ignore-columns = {json.dumps(others)}")
    result = halp("sweep --out out", file, cwd=tmp_path)
    assert result.status == 2
    assert "a summary.csv that a run reads" in result.stderr
    assert (tmp_path / "out/summary.csv").read_bytes() == before
