"""halp minbits against a full sweep. bit_search_test.cpp has the search on made-up landscapes."""

import csv
import re
import shutil
import signal
import subprocess

import pytest

from support.slurm import wait_for

OPTIONS = {
    "dataset": "synthetic",
    "samples": 200,
    "features": 8,
    "solver": "lp-svrg",
    "alpha": 0.5,
    "reg": 0.1,
    "batch-size": 20,
    "n-epochs": 4,
}
RUN = " ".join(f"--{name} {value}" for name, value in OPTIONS.items())
RANGE = "--exponent-bits 2..6 --mantissa-bits 1..8"


def summary(out):
    with (out / "summary.csv").open(newline="") as file:
        rows = list(csv.DictReader(file))
    return [row | {"format": f"e{row['exponent_bits']}m{row['mantissa_bits']}"} for row in rows]


def fewest(rows, reaches):
    """The bits and the formats of the answer, from a row for every format."""
    good = [row for row in rows if row["status"] == "finished" and reaches(row)]
    bits = min(int(row["bits"]) for row in good)
    return bits, sorted(row["format"] for row in good if int(row["bits"]) == bits)


def answer(found):
    return found["bits"], [best["format"] for best in found["best"]]


def test_the_answer_is_that_of_the_full_grid(halp, tmp_path):
    fixed = "".join(f"{name} = {value!r}\n" for name, value in OPTIONS.items())
    grid = 'exponent-bits = "2..6"\nmantissa-bits = "1..8"'
    (tmp_path / "grid.toml").write_text(f"[train]\nfull-grad-norm = true\n{fixed}[grid]\n{grid}")
    halp.ok("sweep grid.toml --out grid", cwd=tmp_path)
    rows = summary(tmp_path / "grid")
    by_format = {row["format"]: row for row in rows}

    (found,) = halp.ok("minbits --json --target-grad-norm 0.03", RUN, RANGE).rows
    assert answer(found) == fewest(rows, lambda row: float(row["full_grad_norm"]) <= 0.03)
    assert found["formats_in_range"] == len(rows) == 40
    assert found["formats_tried"] == len(found["runs"]) < len(rows) / 3
    for run in found["runs"]:
        assert run["full_grad_norm"] == float(by_format[run["format"]]["full_grad_norm"])
        assert run["reached"] == (run["full_grad_norm"] <= 0.03)
    failures = {run["format"] for run in found["runs"] if not run["reached"]}
    assert failures >= {row["format"] for row in rows if int(row["bits"]) == found["bits"] - 1}

    # A sweep's folder already holds every run. A target that is met exactly is reached.
    def search(flags):
        result = halp.ok("minbits --json --out grid", RUN, RANGE, flags, cwd=tmp_path)
        assert "finished" not in result.stderr
        return result.rows[0]

    for name in ("e3m3", "e4m2", "e4m5"):
        norm = float(by_format[name]["full_grad_norm"])
        expected = fewest(rows, lambda row, norm=norm: float(row["full_grad_norm"]) <= norm)
        assert answer(search(f"--target-grad-norm {norm!r}")) == expected


def test_every_seed_must_reach_both_targets_and_the_table_shows_the_worst(halp, tmp_path):
    flags = "--target-grad-norm 0.15 --target-accuracy 0.5 --seeds 1..2,7 --rounding stoc --jobs 2"
    command = ("minbits", RUN, "--exponent-bits 4 --mantissa-bits 1..6", flags, "--out", tmp_path)
    text = halp.ok(*command).stdout
    rows = summary(tmp_path)
    lines = [line.split() for line in text.split("\n\n")[0].splitlines()[1:]]
    assert [line[1] for line in lines] == sorted({row["format"] for row in rows})
    counts = {}
    for bits, name, norm, accuracy, reached, *_ in lines:
        runs = [row for row in rows if row["format"] == name]
        assert [(run["seed"], run["bits"]) for run in runs] == [(seed, bits) for seed in "127"]
        ends = [(float(run["full_grad_norm"]), float(run["test_accuracy"])) for run in runs]
        counts[name] = sum(end[0] <= 0.15 and end[1] >= 0.5 for end in ends)
        assert norm == f"{max(end[0] for end in ends):.2e}"
        assert accuracy == f"{min(end[1] for end in ends):.2%}"
        assert reached == f"{counts[name]}/3"
    assert {1, 2} & set(counts.values()), "the seeds should disagree somewhere"
    best = min(name for name, count in counts.items() if count == 3)
    assert text.endswith(f"of 50% or more: {5 + int(best[3])}, as {best}.\n")
    assert re.search(rf"{best} .* <- fewest bits", text)
    assert re.search(rf"e4m{int(best[3]) - 1} .* <- one bit fewer", text)


@pytest.mark.parametrize(
    ("flags", "seeds"),
    [
        ("", [42]),
        ("--rounding stoc", range(42, 47)),
        ("--gradient-rounding stoc", range(42, 47)),
        ("--layer linear:weight=stoc", range(42, 47)),
        ("--shuffle", range(42, 47)),
        ("--model mlp --hidden 3", range(42, 47)),
        ("--rounding stoc --seed 7", [7]),
        ("--rounding stoc --edition 1", [42]),
    ],
)
def test_a_run_that_chance_steers_gets_five_seeds(halp, flags, seeds):
    one = "--exponent-bits 5 --mantissa-bits 6 --target-grad-norm 9"
    (found,) = halp.ok("minbits --json", RUN, one, flags).rows
    assert [run["seed"] for run in found["runs"]] == list(seeds)


def test_own_data_get_five_seeds_and_a_search_with_one_is_reused(halp, tmp_path):
    rows = "".join(f"{i % 7 / 7},{i % 5 / 5},{i % 2}\n" for i in range(30))
    (tmp_path / "own.csv").write_text("a,b,label\n" + rows)
    command = (
        "minbits --json --dataset own.csv --solver lp-sgd -e 1 --out out --target-grad-norm 9",
        "--exponent-bits 5 --mantissa-bits 6",
    )
    (old,) = halp.ok(*command, "--seed 42", cwd=tmp_path).rows[0]["runs"]
    result = halp.ok(*command, cwd=tmp_path)
    runs = result.rows[0]["runs"]
    assert (len(runs), runs[0], result.stderr.count("finished")) == (5, old, 4)
    assert len(halp.ok(*command, "--no-shuffle", cwd=tmp_path).rows[0]["runs"]) == 1


def test_a_contradiction_is_reported(halp):
    # e4m1 happens to end at 0.28, and e5m1 at 0.31.
    command = ("minbits", RUN, "--exponent-bits 2..5 --mantissa-bits 1..4 --target-grad-norm 0.3")
    (found,) = halp.ok(*command, "--json").rows
    norms = {run["format"]: run["full_grad_norm"] for run in found["runs"]}
    assert found["contradictions"]
    text = halp.ok(*command).stdout
    for pair in found["contradictions"]:
        assert norms[pair["fails"]] > 0.3 >= norms[pair["succeeds"]]
        assert f"{pair['fails']} fails although {pair['succeeds']} succeeds" in text
    assert "a format that was not tried may do with fewer" in text


def test_a_target_out_of_reach_gives_status_1_and_leaves_no_files(halp, tmp_path):
    command = ("minbits", RUN, "-a 1e30 --mantissa-bits 1..2 --target-grad-norm 1")
    result = halp(*command, env={"TMPDIR": tmp_path})
    assert result.status == 1
    assert re.search("e8m2 +diverged +no", result.stdout)
    assert result.stdout.endswith("Not even e8m2 reaches a gradient norm of 1 or less.\n")
    assert not list(tmp_path.iterdir())
    (found,) = halp(*command, "--json").rows
    assert answer(found) == (None, [])
    assert {(run["status"], run["full_grad_norm"]) for run in found["runs"]} == {("diverged", None)}


def test_a_role_is_varied_alone(halp):
    flags = "--role gradient --exponent-bits 5 --mantissa-bits 3 --target-grad-norm 1"
    (found,) = halp.ok("minbits --json --format bf16", RUN, flags).rows
    rows = halp.train(RUN, "--format bf16 --gradient-format e5m3 --full-grad-norm")
    assert [run["full_grad_norm"] for run in found["runs"]] == [rows[-1]["full_grad_norm"]]


def test_a_run_with_no_result_is_not_taken_for_a_miss(halp, tmp_path):
    command = ("minbits --json --target-grad-norm 0.15 --mantissa-bits 1..4 --out", tmp_path, RUN)
    found = halp.ok(*command).rows
    first, lost = (tmp_path / "runs" / row["id"] for row in summary(tmp_path)[:2])
    written = (first / "result.json").stat().st_mtime_ns
    shutil.rmtree(lost)
    (lost / "trace.h5").mkdir(parents=True)
    result = halp(*command)
    assert (result.status, result.stdout) == (1, "")
    assert "the search has lost a run" in result.stderr

    (lost / "trace.h5").rmdir()
    again = halp.ok(*command)
    assert again.rows == found
    assert again.stderr.count("finished") == 1
    assert (first / "result.json").stat().st_mtime_ns == written


def test_ctrl_c_gives_no_answer_and_keeps_the_checkpoint(halp, tmp_path):
    command = ("minbits", RUN, "-e 1000000 --target-grad-norm 1 --out", tmp_path)
    with halp.start(*command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            wait_for(lambda: list(tmp_path.glob("runs/*/checkpoint.h5")), "a checkpoint")
        finally:
            process.send_signal(signal.SIGINT)
        stdout, stderr = process.communicate()
    assert (process.returncode, stdout) == (1, "")
    assert "the search was stopped. Repeat the command to go on" in stderr
    assert [row["status"] for row in summary(tmp_path)] == ["missing"]
    assert list(tmp_path.glob("runs/*/checkpoint.h5"))


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("", "needs --target-grad-norm X or --target-accuracy X"),
        ("--target-accuracy 90", "Write 0.9 for 90%"),
        ("--target-accuracy 0.9 --model linreg", "linreg has no accuracy"),
        ("--target-grad-norm 1 --format e4m3", "--format is what the search varies"),
        ("--target-grad-norm 1 --role weight --weight-format fp16", "--weight-format is what"),
        ("--target-grad-norm 1 --rounding void", "every format would be the same"),
        ("--target-grad-norm 1 --exponent-bits 2..12", "not a range within 1..11"),
        ("--target-grad-norm 1 --mantissa-bits 1,2", "not a range within 0..52"),
        ("--target-grad-norm 1 --seeds 3", "write 1..3 for so many seeds"),
        ("--target-grad-norm 1 --seeds 1..1000000000", "more than 100 seeds"),
        ("--target-grad-norm 1 --seeds 1..2 -s 4", "--seed and --seeds exclude"),
        ("--target-grad-norm 1 --trace t.h5", "--trace is not for a sweep"),
        ("--target-grad-norm 1 --alpah 3", "did you mean '--alpha'"),
        ("--target-grad-norm 1 --accumulate h100", "the run exponent_bits="),
    ],
)
def test_bad_usage_is_refused_before_any_run(halp, tmp_path, flags, words):
    result = halp("minbits", RUN, flags, "--out out", cwd=tmp_path)
    assert result.status == 2
    assert words in result.stderr
    assert not list(tmp_path.iterdir())
