"""Sweeps with --slurm, on a real Slurm of one node whose arrays hold four tasks at most."""

import csv
import json
import re
import signal
import subprocess
import time

import numpy as np
import pytest

from support import idx
from support.runs import read_trace
from support.slurm import CPUS, MAX_ARRAY_SIZE, PATIENCE_SECONDS, wait_for

TRAIN = '[train]\ndataset = "synthetic"\nsamples = 200\nfeatures = 8\nsolver = "halp"\n'
AWKWARD = "=a 'b' \"c\" %j 100% $(touch ran) `touch ran`;\r\n#SBATCH --hold"


def write_sweep(folder, seeds=1, epochs=2, more=""):
    path = folder / "sweep.toml"
    path.write_text(f'{TRAIN}n-epochs = {epochs}\n[grid]\nseed = "1..{seeds}"\n{more}')
    return path


def summary(out):
    """The rows of summary.csv, times aside."""
    with (out / "summary.csv").open(newline="") as file:
        rows = list(csv.DictReader(file))
    assert all(row.pop("train_seconds") is not None for row in rows)
    return rows


def statuses(out):
    return [row["status"] for row in summary(out)]


def assert_same_results(out, reference):
    assert summary(out) == summary(reference)
    for row in summary(out):
        ours, theirs = (read_trace(folder / row["trace"]) for folder in (out, reference))
        for trace in (ours, theirs):
            del trace["epochs"]["train_seconds"]
        for table in ("epochs", "steps", "recenterings"):
            np.testing.assert_equal(ours[table], theirs[table])


def arrays(stderr):
    """The id of each array that was submitted, and its size."""
    return {job: int(size) for size, job in re.findall(r"(\d+) runs? as job array (\d+)", stderr)}


def task_states(slurm, jobs):
    rows = slurm.tasks("ArrayJobID", "ArrayTaskID", "State")
    return {f"{job}_{task}": state for job, task, state in rows if job in jobs}


def running(slurm, jobs):
    return sorted(task for task, state in task_states(slurm, jobs).items() if state == "RUNNING")


def read_until(process, words):
    text = ""
    while words not in text:
        line = process.stderr.readline()
        assert line, text
        text += line
    return text


def wrapped(slurm, path, refused, words):
    """An environment in which a command prints a greeting, and fails at the calls that match."""
    path.write_text(
        '#!/bin/sh\necho >>"$0.calls"\n'
        f'case $(wc -l <"$0.calls") in {refused}) echo "{words}" >&2; exit 1;; esac\n'
        f'echo Welcome\nPATH=${{PATH#*:}} exec {path.name} "$@"\n'
    )
    path.chmod(0o700)
    return slurm.env | {"PATH": f"{path.parent}:{slurm.environment()['PATH']}"}


@pytest.fixture
def start(halp, slurm):
    """Starts a sweep on the cluster, without waiting for it."""
    processes = []

    def start(*args):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        processes.append(halp.start("sweep --slurm", *args, env=slurm.env, **pipes))
        return processes[-1]

    yield start
    for process in processes:
        with process:
            process.kill()


def test_the_cluster_listens_on_loopback_alone(slurm):
    addresses = [address for address, _ in slurm.listening()]
    assert len(addresses) == 2
    assert all(address.startswith("127.") for address in addresses)


def test_split_arrays_give_the_local_results_and_names_stay_text(halp, slurm, tmp_path):
    more = f"""
        [[variant]]
        name = {json.dumps(AWKWARD)}
        format = "e4m3"
        rounding = "stoc"
        [[variant]]
        name = "overflows"
        solver = "lp-svrg"
        alpha = 1e30
    """
    file, out = write_sweep(tmp_path, seeds=3, more=more), tmp_path / AWKWARD
    local = halp.ok("sweep", file, "--out local", cwd=tmp_path)
    # The program's own path is awkward too, and the folder is given from the working one.
    program = tmp_path / f"{AWKWARD} halp"
    program.write_bytes(halp.path.read_bytes())
    program.chmod(0o700)
    copy = type(halp)(program, halp.home)
    command = ("sweep --slurm", file, "--out", out.relative_to(tmp_path))
    result = copy.ok(*command, env=slurm.env, cwd=tmp_path)

    assert list(arrays(result.stderr).values()) == [MAX_ARRAY_SIZE, 2]
    assert set(task_states(slurm, arrays(result.stderr)).values()) == {"COMPLETED"}
    assert slurm.is_idle()
    assert_same_results(out, tmp_path / "local")
    assert result.stdout == local.stdout
    assert sorted(statuses(out)) == 3 * ["diverged"] + 3 * ["finished"]
    assert {row["variant"] for row in summary(out)} == {"'" + AWKWARD, "overflows"}
    assert len(list(out.glob("slurm/*/[0-9].log"))) == 6
    assert not list(tmp_path.rglob("ran"))

    assert not arrays(copy.ok(*command, env=slurm.env, cwd=tmp_path).stderr)


def test_reproduce_prints_the_local_tables_once_the_jobs_are_done(halp, slurm, tmp_path):
    command = ("reproduce mnist --only sgd -e 2 --seeds 1 --data-dir", idx.write(tmp_path / "data"))
    with slurm.holding():
        left = halp.ok(*command, "--slurm --no-wait --out out", env=slurm.env, cwd=tmp_path)
        assert (list(arrays(left.stderr).values()), left.stdout) == ([2], "")
    waited = halp.ok(*command, "--slurm --out out", env=slurm.env, cwd=tmp_path)
    assert not arrays(waited.stderr)
    assert waited.stdout == halp.ok(*command, "--out local", cwd=tmp_path).stdout
    assert_same_results(tmp_path / "out", tmp_path / "local")


def test_options_reach_the_scheduler(halp, slurm, tmp_path):
    out = tmp_path / "back\\slash %a"
    flags = "--partition other --time 1:05:00 --gpus 1 --mem 100M --account lab --threads 2"
    command = ("sweep --slurm --no-wait", write_sweep(tmp_path, seeds=2), "--out", out, flags)
    with slurm.holding():
        result = halp.ok(*command, "'--sbatch=--comment=a \"b\" $(c)'", env=slurm.env)
        tasks = wait_for(lambda: len(t := running(slurm, arrays(result.stderr))) == 2 and t, "both")
        for task in tasks:
            shown = slurm("scontrol", "show", "job", task)
            for words in (
                "Partition=other",
                "TimeLimit=01:05:00",
                "gres:gpu:1",
                "MinMemoryNode=100M",
                "Account=lab",
                "CPUs/Task=2",
                "Requeue=1",
                'Comment=a "b" $(c)',
            ):
                assert words in shown
        assert "no run has the cuda option" in result.stderr
        waiting = slurm.tasks("Partition", "Account", "tres-per-node", states="PENDING")
        assert waiting == [["other", "lab", "N/A"]]  # The summary takes no GPU.
    wait_for(slurm.is_idle, "the jobs")
    assert sorted(slurm.gpus_of(task) for task in tasks) == ["0", "1"]
    assert statuses(out) == 2 * ["finished"]
    assert "2 threads" in (out / "runs" / summary(out)[0]["id"] / "log.txt").read_text()
    assert (out / "slurm/1/all.log").read_text().count("finished") == 2


def test_the_limit_holds_across_arrays_and_only_what_is_lacking_is_submitted(halp, slurm, tmp_path):
    out = tmp_path / "out"
    halp.ok("sweep", write_sweep(tmp_path, seeds=1), "--out", out)
    # A user's defaults for squeue must not hide the jobs.
    env = slurm.env | {"SQUEUE_PARTITION": "closed"}

    def submit(seeds):
        command = ("sweep --slurm --no-wait --jobs", CPUS - 1, "--out", out)
        return halp.ok(*command, write_sweep(tmp_path, seeds), env=env).stderr

    with slurm.holding():
        first, same, wider = submit(6), submit(6), submit(7)
        assert [list(arrays(text).values()) for text in (first, same, wider)] == [[4, 1], [], [1]]
        assert "5 runs in the queue already" in same
        assert "5 runs in the queue already" in wider
        # Slurm goes in order, so a later job gets the last CPU only if no task of ours may have it.
        later = slurm("sbatch", "--parsable", "--output=/dev/null", "--wrap=true").strip()
        wait_for(lambda: [later] in slurm.tasks("JobID", states="RUNNING"), "the later job")
        jobs = arrays(first + wider)
        assert running(slurm, jobs) == [f"{next(iter(jobs))}_{i}" for i in range(CPUS - 1)]
        assert statuses(out) == ["finished"] + 6 * ["missing"]

    # No command is waiting, so a job writes the summary.
    wait_for(slurm.is_idle, "the jobs")
    assert list(task_states(slurm, jobs).values()) == 6 * ["COMPLETED"]
    halp.ok("sweep", tmp_path / "sweep.toml", "--out", tmp_path / "local")
    assert_same_results(out, tmp_path / "local")


def test_commands_at_once_submit_each_run_once_and_ctrl_c_leaves_the_jobs(slurm, start, tmp_path):
    out = tmp_path / AWKWARD
    command = (write_sweep(tmp_path, seeds=2), "--partition closed --out", out)
    both = [start(*command), start(*command)]
    texts = [read_until(process, "is waiting: PartitionDown") for process in both]
    jobs = arrays("".join(texts))
    assert list(jobs.values()) == [2]

    both[0].send_signal(signal.SIGINT)
    advice = both[0].stderr.read()
    assert both[0].wait() == 1
    assert "the jobs go on" in advice
    assert list(task_states(slurm, jobs).values()) == 2 * ["PENDING"]

    slurm("sh", "-c", re.search("to cancel: (.*)", advice)[1])
    report = both[1].stderr.read()
    assert both[1].wait() == 1
    assert slurm.is_idle()
    for i in range(2):
        task = rf"task {next(iter(jobs))}_{i} \(seed={i + 1}\)"
        assert re.search(f"{task} (ended as CANCELLED|never started, as when cancelled)", report)
    assert statuses(out) == 2 * ["missing"]


def test_a_requeued_task_goes_on_from_its_checkpoint(halp, slurm, start, tmp_path):
    out, epochs = tmp_path / "out", 150
    file = write_sweep(tmp_path, epochs=epochs)
    file.write_text(file.read_text().replace("samples = 200", "samples = 4000\nbatch-size = 20"))
    process = start(file, "--out", out)
    (job,) = arrays(read_until(process, "waiting for the jobs"))
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not list(out.glob("runs/*/checkpoint.h5")) and time.monotonic() < deadline:
        time.sleep(0.01)
    slurm("scontrol", "requeue", f"{job}_0")
    wait_for(lambda: task_states(slurm, [job]) == {f"{job}_0": "PENDING"}, "the requeueing")
    (run,) = out.glob("runs/*")
    before = read_trace(run / "trace.h5")["epochs"]["train_seconds"]
    assert 0 < len(before) < epochs
    # Slurm would hold it back for two minutes. Within the second, its credential is still revoked.
    time.sleep(2)
    slurm("scontrol", "update", f"JobId={job}_0", "StartTime=now")

    assert process.wait(PATIENCE_SECONDS) == 0, process.stderr.read()
    assert "Restarts=1" in slurm("scontrol", "show", "job", f"{job}_0")
    # An epoch that was run again would have taken another time.
    after = read_trace(run / "trace.h5")["epochs"]["train_seconds"]
    np.testing.assert_equal(after[: len(before)], before)
    halp.ok("sweep", file, "--out", tmp_path / "local")
    assert_same_results(out, tmp_path / "local")


def test_lost_tasks_are_reported_and_submitted_again(halp, slurm, start, tmp_path):
    out = tmp_path / "out"
    command = (write_sweep(tmp_path, seeds=4), "--time 10 --out", out)
    with slurm.holding():
        process = start(*command)
        (job,) = arrays(read_until(process, "waiting for the jobs"))
        wait_for(lambda: len(running(slurm, [job])) == 4, "the tasks")
        obstacle = out / "runs" / summary(out)[0]["id"] / "trace.h5"
        obstacle.mkdir(parents=True)
        # A task that is cancelled before its prolog starts misses the signal, and runs.
        wait_for((slurm.folder / f"gpus.{job}_1").exists, "the prolog")
        slurm("scancel", f"{job}_1")
        slurm("scontrol", "update", f"JobId={job}_2", "EndTime=now+1")
        # Slurm looks for jobs past their time every 30 seconds.
        wait_for(lambda: task_states(slurm, [job])[f"{job}_2"] == "TIMEOUT", "the time limit")
    report = process.stderr.read()
    assert process.wait() == 1
    assert re.search(rf"task {job}_0 \(seed=1\) ended as FAILED. .*/0.log: .*trace.h5", report)
    assert f"task {job}_1 (seed=2) ended as CANCELLED" in report
    assert re.search(rf"task {job}_2 \(seed=3\) ended as TIMEOUT. .*DUE TO TIME LIMIT", report)
    assert f"{job}_3" not in report
    assert statuses(out) == ["failed", "missing", "missing", "finished"]

    # In a folder of another name, the jobs are as unknown to Slurm as old ones are.
    obstacle.rmdir()
    out = out.rename(tmp_path / "moved")
    again = halp.ok("sweep --slurm", *command[:-1], out, env=slurm.env).stderr
    assert re.search(rf"earlier, task {job}_2 .* without a result. .*DUE TO TIME LIMIT", again)
    assert list(arrays(again).values()) == [3]
    assert statuses(out) == 4 * ["finished"]


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--partition nowhere", "invalid partition specified: nowhere"),
        ("--time soon", "Invalid --time specification"),
        ("--gpus 3", "node configuration is not available"),
        ("--sbatch=--colour=red", "unrecognized option '--colour=red'"),
        ("--array-size 5", "Invalid job array specification"),
    ],
)
def test_a_refusal_is_given_in_slurms_words(halp, slurm, tmp_path, flags, words):
    file = write_sweep(tmp_path, seeds=5)
    result = halp("sweep --slurm", file, "--out", tmp_path / "out", flags, env=slurm.env)
    assert result.status == 2
    assert "error: sbatch failed: " in result.stderr
    assert words in result.stderr
    assert slurm.is_idle()


def test_a_refusal_midway_says_what_goes_on(halp, slurm, tmp_path):
    env = wrapped(slurm, tmp_path / "sbatch", refused="[35]", words="over quota")
    flags = "sweep --slurm --no-wait --partition closed --array-size 2 --out"
    command = (flags, tmp_path / "out", write_sweep(tmp_path, seeds=5))
    result = halp(*command, env=env)
    assert result.status == 1
    assert "over quota\n4 of 5 runs were submitted, and go on" in result.stderr

    result = halp.ok(*command, env=env)
    assert list(arrays(result.stderr).values()) == [1]
    assert "warning: no job will write the summary" in result.stderr


def test_waiting_outlasts_a_controller_that_does_not_answer(halp, slurm, tmp_path):
    env = wrapped(slurm, tmp_path / "squeue", refused="[23]", words="no answer")
    result = halp.ok("sweep --slurm --out", tmp_path / "out", write_sweep(tmp_path), env=env)
    assert result.stderr.count("warning: squeue failed: no answer") == 1
    assert statuses(tmp_path / "out") == ["finished"]


def test_gpu_runs_are_submitted_from_a_machine_without_one(halp, slurm, tmp_path):
    file = write_sweep(tmp_path, more="cuda = [true]")
    flags = "sweep --slurm --no-wait --partition closed --out"
    result = halp.ok(flags, tmp_path / "out", file, env=slurm.env | {"CUDA_VISIBLE_DEVICES": ""})
    assert list(arrays(result.stderr).values()) == [1]
    assert "their tasks ask for no GPU" in result.stderr


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--slurm", "--slurm needs Slurm's sbatch"),
        ("--partition short", "--partition=short needs --slurm"),
        ("--gpus 1", "--gpus needs --slurm"),
        ("--no-wait --dry-run", "--no-wait needs --slurm"),
        ("--slurm --sbatch=--array=1-3", "--array would keep halp from following its jobs"),
        ("--slurm --sbatch qos=high", "is not a long option"),
    ],
)
def test_bad_usage_on_a_machine_without_slurm(halp, tmp_path, flags, words):
    file = write_sweep(tmp_path)
    result = halp("sweep", file, "--out", tmp_path / "out", flags, env={"PATH": tmp_path})
    assert result.status == 2
    assert words in result.stderr
