"""Finished traces are checked, reports lose and leak nothing, and a fork spares a trace."""

import base64
import json
import os
import random
import shutil
import subprocess
import sys
import zlib

import h5py
import pytest

from support.program import HANG_SECONDS
from support.sweeps import write_sweep
from support.traces import RELEASED
from support.views import Page

halp = pytest.importorskip("halp")
report = pytest.importorskip("halp.report")

SMALL = {"dataset": "synthetic", "samples": 40, "features": 4, "batch_size": 10, "solver": "halp"}
CSV = "a,b,y\n" + "".join(f"{i % 7 / 4},{i * i % 5 / 2},{i % 2}\n" for i in range(40))


@pytest.fixture
def trace(tmp_path):
    return halp.train(**SMALL, n_epochs=2, trace=tmp_path / "run.h5", trace_snapshots=True).path


def test_a_finished_trace_ends_with_its_checksum(trace):
    content = trace.read_bytes()
    assert content[-16:] == b"halpcrc:%08x" % zlib.crc32(content[:-16])


def test_a_flipped_bit_anywhere_is_found(program, trace):
    content = trace.read_bytes()
    ends = [*range(8 * 48), *range(8 * (len(content) - 17), 8 * len(content))]
    bits = ends + random.Random(1).sample(range(8 * len(content)), 500)
    with trace.open("r+b", buffering=0) as file:
        for bit in bits:
            os.pwrite(file.fileno(), bytes([content[bit // 8] ^ 1 << bit % 8]), bit // 8)
            with pytest.raises(halp.InputError, match="damaged"):
                halp.load_trace(trace)
            if bit in bits[-3:]:
                assert program("inspect", trace).status == 2
            os.pwrite(file.fileno(), content[bit // 8 :][:1], bit // 8)
    assert len(halp.load_trace(trace).epochs) == 2


def test_a_snapshot_is_not_read_from_a_trace_that_was_damaged_since(trace):
    loaded = halp.load_trace(trace)
    loss = loaded.snapshots["loss"].iloc[-1].tobytes()
    damaged = trace.with_name("damaged.h5")
    damaged.write_bytes(trace.read_bytes().replace(loss, bytes([loss[0] ^ 1]) + loss[1:]))
    damaged.replace(trace)
    with pytest.raises(halp.InputError, match="checksum"):
        loaded.snapshot()


def test_a_trace_that_its_user_has_annotated_still_opens(trace):
    with h5py.File(trace, "r+") as file:
        file.attrs["note"] = "mine"
    assert len(halp.load_trace(trace).epochs) == 2


@pytest.mark.parametrize("text", [CSV, "<!DOCTYPE html>\n<html><head><title>Mine</title>"])
def test_a_report_replaces_no_other_kind_of_file(tmp_path, capsys, text):
    (tmp_path / "data.csv").write_text(text)
    (tmp_path / "link.html").symlink_to("data.csv")
    for name in ("data.csv", "link.html"):
        assert report.main([str(RELEASED / "trace-v1.h5"), "-o", str(tmp_path / name)]) == 2
        assert "not a halp report" in capsys.readouterr().err
    assert (tmp_path / "data.csv").read_text() == text


def test_a_report_replaces_a_report_in_one_step(tmp_path):
    output = tmp_path / "report.html"
    (left := tmp_path / ".halp-00000000-00000000.part").write_text("left by a kill, long ago")
    os.utime(left, (0, 0))
    first, second = (shutil.copy(RELEASED / "trace-v1.h5", tmp_path / x) for x in ("a.h5", "b.h5"))
    assert report.main([str(first), "-o", str(output)]) == 0
    with output.open() as old:
        assert report.main([str(second), "-o", str(output)]) == 0
        assert "report: a.h5" in (text := old.read())
    assert text.endswith("</html>\n")
    assert "report: b.h5" in output.read_text()
    assert set(tmp_path.iterdir()) == {output, first, second}


def all_text(html):
    page = Page(html)
    images = [base64.b64decode(image["src"].split(",")[1]).decode() for image in page.images]
    return "\n".join([html, page.text, *images])


def test_the_report_of_a_released_trace_holds_no_path_and_no_skipped_line(tmp_path):
    path = shutil.copy(RELEASED / "trace-v1.h5", tmp_path / "run.h5")
    with h5py.File(path, "r+") as file:
        file.attrs["config"] = json.dumps(
            json.loads(file.attrs["config"])
            | {
                "dataset": "/home/secret name/train.csv",
                "test_data": "/home/secret name/test.csv",
                "data_source": "/home/secret name/mnist",
                "data_notes": ["passed over above it: 'secret ward'"],
            }
        )
    text = all_text(report.render({str(path): halp.load_trace(path)}))
    assert "on train.csv" in text
    assert ("secret" in text, "/home" in text, str(tmp_path) in text) == (False, False, False)


def test_the_report_of_a_sweep_holds_no_path_and_keeps_its_settings_apart(program, tmp_path):
    paths = [tmp_path / "secret's name" / part / "data.csv" for part in ("north", "south")]
    for shift, path in enumerate(paths):
        path.parent.mkdir(parents=True)
        path.write_text(CSV + f"0.{shift},1,0\n")
    grid = f"[train]\ne = 2\n[grid]\ndataset = {json.dumps([str(path) for path in paths])}\n"
    program.ok("sweep", write_sweep(tmp_path, grid), "--out", tmp_path / "out")
    sweep = halp.load_sweep(tmp_path / "out")
    for folder in (tmp_path / "out/runs").iterdir():
        (folder / "result.json").unlink()
        (folder / "failure.txt").write_text(f"cannot read '{paths[0]}'\n")
    failed = halp.load_sweep(tmp_path / "out")
    assert failed.counts["failed"] == 2
    for each in (sweep, failed):
        text = all_text(report.render({"out": each}))
        assert ("secret" in text, str(tmp_path) in text) == (False, False)
        assert ("north/data.csv" in text, "south/data.csv" in text) == (True, True)


FORKS = """
import os, signal, sys, threading
import halp, pandas

options = {options!r}
started, done = threading.Event(), threading.Event()

def on_epoch(row):
    started.set()
    if done.is_set():
        raise StopIteration

def train():
    try:
        halp.train(**options, n_epochs=10**9, trace="run.h5", checkpoint_dir="saved",
                   on_epoch=on_epoch)
    except StopIteration:
        pass

thread = threading.Thread(target=train, daemon=True)
thread.start()
started.wait()
for _ in range(20):
    if (child := os.fork()) == 0:
        signal.alarm({seconds})
        assert halp.load_trace("run.h5").live
        assert len(halp.train(**options, n_epochs=1).epochs) == 1
        sys.exit()
    assert os.waitpid(child, 0)[1] == 0

# This child outlives the run, and must not keep its locks.
reading, writing = os.pipe()
if (child := os.fork()) == 0:
    os.close(writing)
    os.read(reading, 1)
    sys.exit()
done.set()
thread.join()
before = halp.load_trace("run.h5")
assert list(before.epochs["epoch"]) == list(range(1, len(before.epochs) + 1))
os.link("run.h5", "first.h5")
halp.train(**options, n_epochs=1, trace="run.h5", checkpoint_dir="saved", force=True)
os.close(writing)
assert os.waitpid(child, 0)[1] == 0
assert halp.load_trace("first.h5").steps.equals(before.steps)
"""


def test_a_fork_while_a_thread_writes_neither_hangs_nor_harms(tmp_path):
    script = FORKS.format(options=SMALL | {"threads": 1}, seconds=HANG_SECONDS // 10)
    env = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, env=env, check=True, timeout=HANG_SECONDS
    )
