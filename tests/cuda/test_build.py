"""What the compiler makes of the CUDA code, and what the program needs in order to start."""

import re
import subprocess
import tarfile
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]


def output(*command, **options):
    return subprocess.run(command, check=True, capture_output=True, text=True, **options).stdout


@pytest.fixture(scope="module")
def kernels(halp, stand_in):
    """The PTX of each kernel of arithmetic.cu, by name."""
    ptx = halp.path.with_name("arithmetic.ptx").read_text()
    return dict(text.split("(", 1) for text in ptx.split(".visible .entry ")[1:])


def test_half_arithmetic_is_native_and_unfused(kernels):
    found = re.findall(
        r"\b(?:add|sub|mul|fma|setp)\.[\w.]*f(?:16|32|64)", kernels["half_arithmetic"]
    )
    assert sorted(found) == [
        "add.rn.f16",
        "add.rn.f16",
        "fma.rn.f16",
        "mul.rn.f16",
        "setp.lt.f16",
        "sub.rn.f16",
    ]
    assert "cvt.rn.f16.f32" in kernels["half_from_float"]


def test_bf16_arithmetic_is_native(kernels):
    for instruction in ("add", "sub", "mul", "fma"):
        assert f"{instruction}.rn.bf16" in kernels["brain_arithmetic"]
    assert not re.search(r"\.f(32|64)", kernels["brain_arithmetic"])


def test_floats_are_not_fused_unasked(kernels):
    assert "mul.rn.f32" in kernels["float_arithmetic"]
    assert "fma" not in kernels["float_arithmetic"]


def test_conversion_to_half_is_free(kernels):
    instructions = re.findall(r"^\s*([a-z]+)[.;]", kernels["free_conversion"], re.M)
    assert "st" in instructions
    assert set(instructions) <= {"ld", "st", "cvta", "ret"}


def test_other_formats_and_modes_round_in_integers(kernels):
    assert "clz.b64" in kernels["emulated"]
    assert not re.search(r"\b(add|fma)[\w.]*\.f16", kernels["emulated"])


def test_generic_code_rounds_in_the_mode_of_its_type(kernels):
    assert "sub.rn.f16" in kernels["generic_nearest"]
    for name in ("generic_upward", "generic_noisy"):
        assert not re.search(r"\b(add|sub|mul|fma)[\w.]*\.f16", kernels[name])


def test_only_stochastic_types_keep_streams_in_shared_memory(kernels):
    for name, ptx in kernels.items():
        assert ("st.volatile.shared" in ptx) == (name == "generic_noisy")


def test_blackwell_and_hopper_get_code_of_their_own(halp, stand_in):
    """A driver that is older than the toolkit refuses its PTX. nvcc records each target's flags."""
    release = re.search(r"cuda_toolkit (\d+)\.(\d+)", stand_in.ok("selftest --cuda signals").stdout)
    wanted = {b"90a"} | (
        {b"100", b"120"} if tuple(map(int, release.groups())) >= (12, 8) else set()
    )
    assert wanted <= set(re.findall(rb"-arch sm_(\w+)", halp.path.read_bytes()))


def test_the_program_needs_no_cuda_library_to_start(halp):
    libraries = output("ldd", halp.path)
    assert "libhdf5" in libraries
    assert not re.search(r"libcu(da|dart|blas)", libraries)


def test_the_packed_program_needs_only_the_c_library(halp, tmp_path):
    archive = tmp_path / "for the node.tar.gz"
    output(ROOT / "scripts/pack", archive, halp.path)
    assert archive.stat().st_size < 40e6
    with tarfile.open(archive) as files:
        assert all(name.startswith("halp") for name in files.getnames())
    output("tar", "xf", archive, cwd=tmp_path)
    packed = tmp_path / "halp/halp"
    run = subprocess.run(
        [packed, "train", "--dataset", "synthetic", "-e", "1", "--trace", tmp_path / "run.h5"],
        env={"PATH": "/usr/bin:/bin", "LD_DEBUG": "libs"},
        capture_output=True,
        text=True,
        check=True,
    )
    # The launcher's own programs start first.
    started = re.findall(r"calling init: (\S+)", run.stderr.rsplit("transferring control", 1)[0])
    assert any("libhdf5" in path for path in started)
    outside = {Path(path).name.split(".")[0] for path in started if str(tmp_path) not in path}
    assert outside <= {
        "ld-linux-x86-64",
        "ld-linux-aarch64",
        "libc",
        "libm",
        "libresolv",
        "libdl",
        "librt",
        "libpthread",
    }
