"""`--cuda` and `halp selftest`: on the stand-in, and on a real GPU where there is one."""

import fcntl
import json
import re

import h5py
import pytest

DATA = "--dataset synthetic --features 12"
RUN = f"{DATA} --samples 300 --solver halp --format e4m3 --rounding stoc -T 2 -m 0.5"
LIKE_A_GPU = {"HALP_STAND_IN": "sums=1"}


def results(rows):
    return [{key: row[key] for key in row if key != "train_seconds"} for row in rows]


@pytest.mark.parametrize(
    ("env", "cause"),
    [
        ({"HALP_STAND_IN": "driver=0"}, "no NVIDIA driver is installed"),
        ({"HALP_STAND_IN": "driver=11080"}, "driver is too old: it supports CUDA 11.8"),
        ({"HALP_STAND_IN": "devices=0"}, "the driver sees none"),
        ({"HALP_STAND_IN": "capability=70"}, "compute capability 7.0"),
        ({"HALP_CUBLAS": "/no/libcublas.so"}, "cuBLAS cannot be loaded"),
        ({"HALP_CUBLAS": "libm.so.6"}, "has no cublasCreate"),
    ],
)
def test_a_gpu_that_cannot_be_used_is_refused(stand_in, tmp_path, env, cause):
    result = stand_in("train --cuda", RUN, "--trace", tmp_path / "run.h5", env=env)
    assert (result.status, result.stdout) == (2, "")
    assert cause in result.stderr
    assert "on the CPU" in result.stderr
    assert list(tmp_path.iterdir()) == []


def test_adamw_with_clipping_gives_the_cpus_bits(stand_in):
    run = f"{RUN} -m 0 -e 2 --optimizer adamw --reg 0.1 --clip-grad-norm 0.1 --lr-schedule cosine"
    assert results(stand_in.train("--cuda", run)) == results(stand_in.train(run))


def test_threads_are_said_to_have_no_effect(stand_in):
    run = f"train --cuda {DATA} --samples 100 -e 1"
    assert "--threads has no effect on a GPU" in stand_in.ok(run, "--threads 2").stderr
    assert "--threads" not in stand_in.ok(run).stderr


def test_bf16_products_are_refused_where_the_gpu_lacks_them(stand_in):
    turing = {"HALP_STAND_IN": "capability=75"}
    run = "--cuda --dataset synthetic --samples 100 -e 1 --solver lp-sgd --format bf16"
    result = stand_in("train", run, env=turing)
    assert result.status == 2
    assert "--accumulate a100" in result.stderr
    assert len(stand_in.train(run, "--accumulate a100", env=turing)) == 1


def test_running_out_of_memory_says_so(stand_in):
    result = stand_in(
        "train --cuda --dataset synthetic --samples 40000", env={"HALP_STAND_IN": "memory=36"}
    )
    assert result.status == 1
    assert "the GPU is out of memory" in result.stderr


def test_a_cache_too_large_for_the_gpu_is_computed_on_site(stand_in, halp):
    run = f"{DATA} --samples 1000 --model mlp --hidden 1000 --solver halp -e 1"
    result = stand_in.ok("train --json --cuda", run, env={"HALP_STAND_IN": "memory=38"})
    assert "computed on site" in result.stderr
    assert results(result.rows) == results(halp.train(run))


def test_the_trace_names_the_gpu_and_its_software(stand_in, tmp_path):
    stand_in.train("--cuda", RUN, "-e 1 --trace", tmp_path / "run.h5")
    with h5py.File(tmp_path / "run.h5") as trace:
        config = json.loads(trace.attrs["config"])
    versions = config["device_versions"]
    assert (config["device"], versions["gpu"]) == ("cuda", "host stand-in")
    assert versions["gpu_driver"].rstrip(")").endswith("CUDA " + versions["cuda_toolkit"])
    assert re.fullmatch(r"\d+\.99\.99", versions["cublas"])


def test_steps_that_ran_on_after_an_overflow_leave_no_samples(stand_in, halp, tmp_path):
    run = f"train {DATA} --samples 100 -bs 10 --model mlp --solver lp-sgd --format e4m3 -a 300"

    def sampled_steps(program, flags, path):
        assert program(run, flags, "--trace", path).status == 3
        with h5py.File(path) as trace:
            return set(trace["statistics/stores"][:, 0])

    steps = sampled_steps(halp, "--device cpu", tmp_path / "cpu.h5")
    assert max(steps) < 9, "it must diverge before the last step, which a trace samples"
    assert sampled_steps(stand_in, "--cuda", tmp_path / "gpu.h5") == steps


def test_checkpoints_move_between_cpu_and_gpu(stand_in, halp, tmp_path):
    saved = ("--checkpoint-dir", tmp_path / "saved", "--trace", tmp_path / "run.h5")
    rows = halp.train(RUN, "-e 1", *saved)
    rows += stand_in.train(RUN, "-e 2 --resume --cuda", *saved)
    rows += halp.train(RUN, "-e 3 --resume", *saved)
    assert results(rows) == results(halp.train(RUN, "-e 3"))


def test_selftest_passes_when_sums_come_in_another_order(stand_in):
    lines = stand_in.ok(
        "selftest --device cuda lowfloat logreg mlp lstm speed", env=LIKE_A_GPU
    ).stdout
    assert re.search(r"^ok +mlp, bc-svrg: \d+ results equal, \d+ products within", lines, re.M)
    assert re.search(r"^speed .*fp16.* GB/s, \d+% of device copy", lines, re.M)
    for task in ("rounding fp32 to mxfp8", "column sums", "its weights' gradient"):
        assert re.search(rf"^speed +{task}.* GB/s, \d+% of device copy", lines, re.M)
    assert re.search(r"^speed .*bf16.* TFLOP/s, \d+% of plain cuBLAS", lines, re.M)
    assert re.search(r"^(\d+) of \1 checks passed$", lines, re.M)


def test_selftest_finds_tf32_that_was_not_asked_for(stand_in):
    result = stand_in("selftest --cuda products movements", env={"HALP_STAND_IN": "sums=2"})
    assert result.status == 1
    assert "FAILED  products: in a matrix product of fp32" in result.stdout
    assert "1 of 2 checks passed" in result.stdout


def test_selftest_names_the_check_in_which_the_gpu_fails(stand_in):
    result = stand_in("selftest --cuda movements", env={"HALP_STAND_IN": "memory=40"})
    assert result.status == 1
    assert "in the check 'movements', the GPU is out of memory" in result.stderr


def test_selftest_of_the_cpu(halp):
    kernels = "rounding arithmetic sums movements products accumulators blocks signals large"
    assert "21 of 21 checks passed" in halp.ok("selftest", kernels, "logreg lstm").stdout
    unknown = halp("selftest product")
    assert unknown.status == 2
    assert "did you mean 'products'" in unknown.stderr


def test_selftest_on_a_real_gpu(gpu):
    assert "FAILED" not in gpu.ok("selftest --device cuda").stdout


@pytest.mark.parametrize(
    ("machine", "model", "types"),
    [
        ("capability=90", "h100", 5),
        ("capability=86 cores=1", "a100", 3),
        ("capability=89 cores=4", "ada", 5),
        ("capability=100 cores=3", "b200", 5),
    ],
)
def test_the_model_of_the_tensor_cores_is_the_gpus_own(stand_in, machine, model, types):
    lines = stand_in.ok("selftest --cuda cores", env={"HALP_STAND_IN": machine}).stdout
    assert len(re.findall(rf"^ok +cores, the {model} model on \w+: 20000", lines, re.M)) == types


def test_other_tensor_cores_are_told_from_the_model(stand_in):
    result = stand_in("selftest --cuda cores", env={"HALP_STAND_IN": "capability=90 cores=1"})
    assert result.status == 1
    for name in ("fp16", "bf16", "tf32"):
        assert f"FAILED  cores, the h100 model on {name}: of 10000 sums each" in result.stdout
    unknown = stand_in.ok("selftest --cuda cores", env={"HALP_STAND_IN": "capability=120"})
    assert "no model of this GPU's tensor cores" in unknown.stdout


def test_a_sweep_leaves_an_exclusive_gpu_to_its_runs(stand_in, tmp_path):
    sweep = tmp_path / "sweep.toml"
    sweep.write_text(
        '[train]\ndataset = "synthetic"\nsamples = 100\nn-epochs = 1\ncuda = true\n'
        "[grid]\nseed = [1, 2]\n"
    )
    exclusive = {"HALP_STAND_IN_LOCK": tmp_path / "gpu"}
    stand_in.ok("sweep", sweep, "--out", tmp_path / "out", env=exclusive)
    assert (tmp_path / "out/summary.csv").read_text().count("finished") == 2
    with (tmp_path / "gpu").open() as held:
        fcntl.flock(held, fcntl.LOCK_EX)
        refused = stand_in("train --cuda --dataset synthetic", env=exclusive)
    assert "could not open the GPU" in refused.stderr
    no_gpu = stand_in("sweep", sweep, "--out", tmp_path / "no", env={"HALP_STAND_IN": "devices=0"})
    assert (no_gpu.status, no_gpu.stderr.count("no GPU can be used")) == (2, 1)
