"""pip install, into fresh environments outside the checkout.

Both builds are those that a user gets, with build isolation and the newest NumPy, pandas and
matplotlib. They take seconds, and not minutes, where ccache has the objects of the main build.
"""

import json
import os
import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

pytest.importorskip("halp")
pytestmark = pytest.mark.slow

ROOT = Path(__file__).resolve().parents[2]


def run(*command, status=0, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout + done.stderr


@pytest.fixture(scope="module")
def work(tmp_path_factory):
    return tmp_path_factory.mktemp("install")


@pytest.fixture(scope="module")
def source(work):
    """A repository of the working tree's files, committed or not."""
    folder = work / "source"
    names = run("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=ROOT)
    for name in names.split("\0"):
        if (ROOT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(ROOT / name, folder / name)
    author = ["-c", "user.name=test", "-c", "user.email=test@localhost"]
    for command in (["init"], ["add", "."], [*author, "commit", "--no-gpg-sign", "-nm", "All"]):
        run("git", *command, cwd=folder)
    return folder


@pytest.fixture(scope="module")
def pip(work):
    """Runs an environment's pip, with the main build's compiler, flags and depth of folder."""
    cache = (ROOT / "build/release/CMakeCache.txt").read_text()
    shared = "CMAKE_CXX_COMPILER|CMAKE_CXX_COMPILER_LAUNCHER|HALP_WARNINGS_AS_ERRORS"
    defines = [f"-D{k}={v}" for k, v in re.findall(rf"^({shared}):\w+=(.*)", cache, re.MULTILINE)]

    def call(environment, *arguments, cmake=(), status=0):
        env = os.environ | {
            "CMAKE_ARGS": " ".join([*defines, "-DHALP_CUDA=OFF", *cmake]),
            "SKBUILD_BUILD_DIR": f"build/{environment.name}",
            "CCACHE_BASEDIR": str(work),
            "TMPDIR": str(work),  # Where pip clones to.
        }
        python = environment / "bin/python"
        command = [sys.executable, "-m", "pip", "--python", python, *arguments]
        return run(*command, env=env, cwd=work, status=status)

    return call


def fresh(folder):
    run(sys.executable, "-m", "venv", "--without-pip", folder)
    return folder


USE = """
import json, sys
from importlib import metadata
import halp
lazy = sorted({"matplotlib", "pandas", "torch"} - sys.modules.keys())
try:
    import halp.torch
except ImportError as error:
    advice = str(error)
import numpy as np
x = np.arange(40.0).reshape(20, 2) % 3
run = halp.train(model="logreg", dataset=(x, x[:, 0] > 0), solver="halp", format="e4m3")
print(json.dumps({
    "file": halp.__file__,
    "versions": [halp.__version__, metadata.version("halp-emu")],
    "lazy": lazy,
    "advice": advice,
    "values": [halp.round(0.3, "e5m2"), float(halp.matmul(x[0], x[2], accumulate="h100"))],
    "recenterings": len(run.recenterings),
}))
"""


def check_use(environment):
    def use(program, *arguments):
        # Without a PATH, nothing could be compiled.
        env = {"PATH": "", "HOME": str(environment), "OMP_NUM_THREADS": "1"}
        return run(environment / "bin" / program, *arguments, env=env, cwd=environment)

    found = json.loads(use("python", "-c", USE))
    assert Path(found["file"]).is_relative_to(environment)
    assert found["versions"] == [use("halp", "--version").split()[1]] * 2
    assert found["lazy"] == ["matplotlib", "pandas", "torch"]
    assert "pip install torch" in found["advice"]
    assert (found["values"], found["recenterings"]) == ([0.3125, 2], 10)
    assert use("halp", "round", "--format", "e5m2", "0.3") == "0.3125\n"
    return use


def test_a_wheel_works_without_its_sources(work, source, pip):
    environment = fresh(work / "wheel")
    pip(environment, "wheel", "--no-deps", source)
    shutil.rmtree(source / "build")
    (wheel,) = work.glob("halp_emu-*.whl")
    names = set(zipfile.ZipFile(wheel).namelist())
    assert {"halp/py.typed", "halp/_core.pyi"} <= names
    assert not [name for name in names if name.endswith((".a", ".hpp", ".cmake"))]

    pip(environment, "install", "--no-compile", wheel)
    use = check_use(environment)
    use("halp", "train", "--dataset=synthetic", "--samples=200", "-e2", "--trace=run.h5")
    use("python", "-m", "halp.report", "run.h5", "-o", "report.html")
    assert "<img" in (environment / "report.html").read_text()


def test_a_git_url_installs(work, source, pip):
    environment = fresh(work / "git")
    pip(environment, "install", "--no-compile", f"git+{source.as_uri()}")
    check_use(environment)


def test_a_missing_library_is_named_with_the_packages_to_install(work, source, pip):
    cache = (ROOT / "build/release/CMakeCache.txt").read_text()
    hidden = re.search(r"^fmt_DIR:PATH=(.*)", cache, re.MULTILINE)[1]
    # Debian's /lib is a link to /usr/lib.
    (work / "hide.cmake").write_text(
        f'set(CMAKE_IGNORE_PATH "{hidden}" "{hidden.removeprefix("/usr")}" CACHE PATH "")'
    )
    cmake = [f"-C{work}/hide.cmake"]
    output = pip(fresh(work / "missing"), "wheel", "--no-deps", source, cmake=cmake, status=1)
    assert 'provided by "fmt"' in " ".join(output.split())
    listed = re.search(r"apt-get install((?:.*\\\n)*.*)", output)[1].replace("\\", "").split()
    script = 'source scripts/setup.sh && echo "${build_packages[@]%%|*}"'
    assert set(listed) >= {*run("bash", "-c", script, cwd=ROOT).split(), "python3-dev"}
