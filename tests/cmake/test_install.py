"""`cmake --install`, and outside projects that use the result through find_package(halp)."""

import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
WITHOUT_HDF5_OR_CUDA = [f"-DCMAKE_DISABLE_FIND_PACKAGE_{x}=ON" for x in ("HDF5", "CUDAToolkit")]

ROUNDS = """
#include <cstdio>
#include <halp/emu/array.hpp>
#include <halp/emu/names.hpp>
int main() {
  double x[] = {0.1, -431.99999999999994};
  halp::round(x, x, halp::parse_format("e4m3fn"));
  std::printf("%.17g %.17g\\n", x[0], x[1]);
}
"""

TRAINS = """
#include <cstdio>
#include <halp/experiments/run.hpp>
int main() {
  halp::RunSpec config{.model = "linreg", .data = {.name = "synthetic"}, .threads = 1};
  config.solver.epochs = 1;
  std::printf("%.17g\\n", halp::run(config).summary.last_epoch->train_loss);
}
"""


def run(*command, ok=True):
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    assert (done.returncode == 0) == ok, done.stdout
    return " ".join(done.stdout.split())  # CMake wraps its messages.


def files_in(folder):
    return {str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def build(halp):
    return halp.path.parents[1]


@pytest.fixture(scope="module")
def prefix(build, tmp_path_factory):
    """An installation that has been moved since, to a path with a space."""
    folder = tmp_path_factory.mktemp("install")
    run("cmake", "--install", build, "--prefix", folder / "first")
    return (folder / "first").rename(folder / "moved here")


def configure(folder, prefix, find, target, source, *flags, ok=True):
    (folder / "main.cpp").write_text(source)
    (folder / "CMakeLists.txt").write_text(
        f"cmake_minimum_required(VERSION 3.22)\nproject(outside CXX)\nfind_package({find})\n"
        f"add_executable(outside main.cpp)\ntarget_link_libraries(outside PRIVATE {target})\n"
    )
    where = ["-S", folder, "-B", folder / "build", f"-DCMAKE_PREFIX_PATH={prefix}"]
    return run("cmake", "-GNinja", *where, *flags, ok=ok)


def build_and_run(folder):
    run("cmake", "--build", folder / "build")
    return run(folder / "build/outside")


def test_the_installed_program_runs(prefix):
    assert run(prefix / "bin/halp", "round", "--format", "e4m3fn", "--", "464") == "448"


def test_the_program_installs_alone(build, tmp_path):
    run("cmake", "--install", build, "--prefix", tmp_path, "--component", "halp_program")
    assert files_in(tmp_path) == {"bin/halp"}


def test_the_package_names_no_path_of_this_machine(prefix):
    files = list(prefix.rglob("*.cmake"))
    assert files
    for file in files:
        for path in (str(ROOT), str(prefix.parent), "/usr/"):
            assert path not in file.read_text(), file


def test_emu_needs_neither_hdf5_nor_cuda(prefix, tmp_path):
    find = "halp 0.1 REQUIRED COMPONENTS emu"
    configure(tmp_path, prefix, find, "halp::emu", ROUNDS, *WITHOUT_HDF5_OR_CUDA)
    assert build_and_run(tmp_path) == "0.1015625 -416"
    assert "hdf5" not in run("ldd", tmp_path / "build/outside")

    # With no components, the layers that cannot be had are left out, and that is said.
    log = configure(tmp_path, prefix, "halp REQUIRED", "halp::emu", ROUNDS)
    assert "There is no halp::analysis" in log

    find = "halp REQUIRED COMPONENTS analysis"
    flag = "-DCMAKE_DISABLE_FIND_PACKAGE_CUDAToolkit=OFF"
    log = configure(tmp_path, prefix, find, "halp::analysis", ROUNDS, flag, ok=False)
    assert "halp::analysis needs HDF5, which CMake did not find" in log

    log = configure(tmp_path, prefix, "halp REQUIRED COMPONENTS emo", "halp::emu", ROUNDS, ok=False)
    assert "There is no halp::emo" in log


def test_numerics_needs_cuda_only_if_it_was_built_with_it(prefix, tmp_path):
    has_cuda = ".cu.o" in run("ar", "t", *prefix.rglob("libhalp_numerics.a"))
    use = ["halp REQUIRED COMPONENTS numerics", "halp::numerics", ROUNDS]
    log = configure(tmp_path, prefix, *use, *WITHOUT_HDF5_OR_CUDA, ok=not has_cuda)
    assert ("halp::numerics needs CUDAToolkit" in log) == has_cuda


def test_an_outside_project_trains_to_the_programs_bits(halp, prefix, tmp_path):
    build_only = ["Boost", "Eigen3", "CLI11", "tomlplusplus", "nlohmann_json"]
    flags = [f"-DCMAKE_DISABLE_FIND_PACKAGE_{name}=ON" for name in build_only]
    configure(tmp_path, prefix, "halp REQUIRED", "halp::experiments", TRAINS, *flags)
    (row,) = halp.train("--model linreg --dataset synthetic -e 1")
    assert float(build_and_run(tmp_path)) == row["train_loss"]


def test_the_examples_build_against_the_installed_package(halp, prefix, tmp_path):
    run(
        "cmake", "-GNinja", "-S", ROOT / "examples", "-B", tmp_path, f"-DCMAKE_PREFIX_PATH={prefix}"
    )
    traces = {"objective": "objective.h5", "update_rule": "adam.h5", "solver": "sarah.h5"}
    for example, trace in traces.items():
        assert len((ROOT / f"examples/custom_{example}.cpp").read_text().splitlines()) < 80
        run("cmake", "--build", tmp_path, "--target", f"custom_{example}")
        subprocess.run([tmp_path / f"custom_{example}"], cwd=tmp_path, check=True)
        (report,) = halp.ok("inspect --json", tmp_path / trace).rows
        assert " in e4m3" in report["run"]
        assert report["outcome"] == "finished"
        assert report["last"] < report["first"] / 2


def test_emu_alone_is_configured_without_hdf5_or_cuda(tmp_path):
    command = ["cmake", "-GNinja", "-S", ROOT, "-B", tmp_path, *WITHOUT_HDF5_OR_CUDA]
    run(*command, "-DHALP_TOP_LAYER=emu")
    targets = run("ninja", "-C", tmp_path, "-t", "targets", "all")
    assert "libhalp_emu.a" in targets
    assert "halp_numerics" not in targets
    assert "must be one of emu, numerics" in run(*command, "-DHALP_TOP_LAYER=all", ok=False)
