"""`halp data fetch`, always with --mirror, and what `halp train` says of missing data."""

import gzip
import hashlib
import io
import shlex
import signal
import subprocess
import tarfile
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

DIRECT = {"no_proxy": "*"}
# The MD5 sums in circulation for the decompressed files. The program itself checks SHA-256.
PUBLISHED = {
    "mnist": {
        "train-images-idx3-ubyte": "6bbc9ace898e44ae57da46a324031adb",
        "train-labels-idx1-ubyte": "a25bea736e30d166cdddb491f175f624",
        "t10k-images-idx3-ubyte": "2646ac647ad5339dbf082846283269ea",
        "t10k-labels-idx1-ubyte": "27ae3e4e09519cfbb04c329615203637",
    },
    "fashion-mnist": {
        "train-images-idx3-ubyte": "f4a8712d7a061bf5bd6d2ca38dc4d50a",
        "train-labels-idx1-ubyte": "9018921c3c673c538a1fc5bad174d6f9",
        "t10k-images-idx3-ubyte": "8181f5470baa50b63fa0f6fddb340f0a",
        "t10k-labels-idx1-ubyte": "15d484375f8d13e6eb1aabb0c3f46965",
    },
    "conll2000": {
        "train.txt": "2e2f24e90e20fcb910ab2251b5ed8cd0",
        "test.txt": "56944df34be553b72a2a634e539a0951",
    },
}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        mirror = self.server
        mirror.requests.append(self.path)
        body = mirror.files.get(self.path[1:])
        if mirror.faults or body is None:
            self.send_error(mirror.faults.pop() if mirror.faults else 404)
            return
        self.send_response(200)
        self.send_header("Content-Length", str(len(body) + mirror.withheld))
        self.end_headers()
        self.wfile.write(body)
        if mirror.withheld:
            self.rfile.read(1)  # Until the client leaves.

    def log_message(self, *args):
        pass


@pytest.fixture
def mirror():
    """Serves `files`, after the statuses in `faults`, and never sends the last `withheld` bytes."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.files, server.faults, server.requests, server.withheld = {}, [], [], 0
        server.url = f"http://127.0.0.1:{server.server_port}"
        thread = threading.Thread(target=server.serve_forever, args=(0.01,))
        thread.start()
        yield server
        server.shutdown()
        thread.join()


@pytest.fixture
def fetch(halp, mirror, tmp_path):
    def run(name, url=mirror.url, directory=tmp_path):
        return halp(f"data fetch {name} --mirror {url} --data-dir", directory, env=DIRECT)

    return run


def real_folder(data_dir, name):
    for folder in (data_dir / name, Path("/usr/share/datasets") / name):
        if all((folder / f"{file}.gz").is_file() for file in PUBLISHED[name]):
            return folder
    pytest.skip(f"there is no gzipped copy of {name} to serve")


def downloads(folder):
    return {path.name: path.read_bytes() for path in folder.glob("*.gz")}


@pytest.mark.parametrize("name", PUBLISHED)
def test_fetches_the_real_files_once(fetch, mirror, data_dir, tmp_path, name):
    mirror.files = downloads(real_folder(data_dir, name))
    first, second = fetch(name), fetch(name)
    assert (first.status, first.stdout) == (0, f"{tmp_path / name}\n"), first.stderr
    sums = {
        path.stem: hashlib.md5(gzip.decompress(path.read_bytes())).hexdigest()
        for path in (tmp_path / name).iterdir()
    }
    assert sums == PUBLISHED[name]
    assert (second.status, second.stdout) == (0, first.stdout)
    assert second.stderr.count("already there") == len(mirror.requests) == len(sums)


def test_the_command_in_the_error_makes_training_work(halp, mirror, data_dir, tmp_path):
    mirror.files = downloads(real_folder(data_dir, "mnist"))
    mirror.faults = [503]
    train = ("-e 1 --train-limit 200 --test-limit 100 --data-dir", tmp_path / "Ann's data")
    advice = halp("train", *train).stderr.partition("with: halp ")[2]
    result = halp.ok(advice, f"--mirror {mirror.url}", env=DIRECT)
    assert "503; trying again in 1 s" in result.stderr
    assert len(halp.train(*train)) == 1


def test_a_mirror_may_be_a_folder_and_compress_anew(halp, data_dir, tmp_path):
    for name, packed in downloads(real_folder(data_dir, "conll2000")).items():
        (tmp_path / name).write_bytes(gzip.compress(gzip.decompress(packed), compresslevel=1))
    env = {"HALP_DATA_DIR": tmp_path / "data"}
    halp.ok(f"data fetch conll2000 --mirror {tmp_path.as_uri()}", env=env)
    assert downloads(tmp_path / "data/conll2000") == downloads(tmp_path)


@pytest.mark.parametrize("name", ["mnist", "cifar10"])
def test_missing_data_gives_the_fetch_command(halp, tmp_path, name):
    folder = tmp_path / "Ann's data"
    chosen = halp(f"train --dataset {name} --data-dir", folder)
    default = halp(f"train --dataset {name}", env={"HALP_DATA_DIR": folder})
    command = ["halp", "data", "fetch", name]
    assert chosen.status == default.status == 2
    assert shlex.split(default.stderr.partition("with: ")[2]) == command
    assert shlex.split(chosen.stderr.partition("with: ")[2]) == [
        *command,
        "--data-dir",
        str(folder),
    ]


def test_other_content_is_refused(fetch, mirror, tmp_path):
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w:gz", compresslevel=1) as tar:
        member = tarfile.TarInfo("cifar-10-batches-bin/data_batch_1.bin")
        member.size = 10_000 * 3073
        tar.addfile(member, io.BytesIO(bytes(member.size)))
    mirror.files["cifar-10-binary.tar.gz"] = archive.getvalue()
    result = fetch("cifar10")
    assert (result.status, result.stdout) == (1, "")
    assert f"checksum {hashlib.sha256(bytes(member.size)).hexdigest()}" in result.stderr
    assert list(tmp_path.iterdir()) == []


def test_a_wrong_file_is_left_alone(fetch, mirror, tmp_path):
    mine = tmp_path / "conll2000/test.txt"
    mine.parent.mkdir()
    mine.write_text("mine PRP\n")
    result = fetch("conll2000")
    assert result.status == 2
    assert str(mine) in result.stderr
    assert mine.read_text() == "mine PRP\n"
    assert mirror.requests == []


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_signal_leaves_no_partial_file_under_a_real_name(halp, mirror, tmp_path, number):
    mirror.files["train.txt.gz"] = bytes(50_000)
    mirror.withheld = 1
    with halp.start(
        f"data fetch conll2000 --mirror {mirror.url} --data-dir",
        tmp_path,
        env=DIRECT,
        stderr=subprocess.PIPE,
        text=True,
    ) as process:
        while not any(path.stat().st_size for path in tmp_path.glob("*/*")):
            assert process.poll() is None, process.stderr.read()
            time.sleep(0.01)
        process.send_signal(number)
        _, messages = process.communicate()
    left = [path.suffix for path in tmp_path.glob("*/*")]
    if number == signal.SIGKILL:
        assert left == [".part"]
    else:
        assert (process.returncode, left) == (1, [])
        assert "stopped" in messages


@pytest.mark.parametrize("scheme", ["ftp://", "", "http:// "])
def test_other_kinds_of_url_are_refused(fetch, mirror, tmp_path, scheme):
    result = fetch("mnist", url=shlex.quote(mirror.url.replace("http://", scheme)))
    assert result.status == 2
    assert "http://, https:// or file:///" in result.stderr
    assert mirror.requests == list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("", "name the data set"),
        ("cifar-10", "'cifar10'"),
        ("synthetic", "nothing to fetch"),
        ("mnist cifar10", "unexpected argument 'cifar10'"),
    ],
)
def test_bad_usage(fetch, name, message):
    result = fetch(name)
    assert (result.status, result.stdout) == (2, "")
    assert message in result.stderr


def test_a_file_is_no_data_directory(fetch, tmp_path):
    (tmp_path / "file").touch()
    result = fetch("mnist", directory=tmp_path / "file")
    assert result.status == 2
    assert "cannot write to the folder" in result.stderr
