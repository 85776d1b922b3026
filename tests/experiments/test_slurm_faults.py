"""Sweeps on the test Slurm, when answers are lost, jobs are held or another cluster is named."""

import re
import subprocess
from pathlib import Path

import pytest

from support.slurm import PATIENCE_SECONDS, wait_for
from support.sweeps import TINY, read_summary, write_sweep

ROOT = Path(__file__).resolve().parents[2]
TIMEOUT = "echo 'error: Socket timed out on send/recv operation' >&2; exit 1"

# The test Slurm has no database, which --clusters needs. These commands make it the cluster `far`,
# beside a local one that is empty. As in Slurm, only sbatch reads SBATCH_CLUSTERS.
FAR = """
cluster=$SLURM_CLUSTERS
[ $real != sbatch ] || cluster=${SBATCH_CLUSTERS:-$cluster}
unset SLURM_CLUSTERS SBATCH_CLUSTERS
case $1 in --clusters=*) cluster=${1#*=}; shift;; esac
case $cluster:$real in
  far:sbatch) id=$(sbatch "$@") && echo "$id;far";;
  far:squeue) echo 'CLUSTER: far'; squeue "$@";;
  far:*) $real "$@";;
  :squeue) ;;
  *) echo "no cluster '$cluster'" >&2; exit 1;;
esac
"""


@pytest.fixture
def mocks(slurm, tmp_path):
    """An environment with scripts in place of Slurm's commands. They can call the real ones."""

    def make(**scripts):
        (folder := tmp_path / "mocks").mkdir()
        for name, text in scripts.items():
            (folder / name).write_text(f"#!/bin/sh\nPATH=${{PATH#*:}}\nreal={name}\n{text}\n")
            (folder / name).chmod(0o700)
        return slurm.env | {"PATH": f"{folder}:{slurm.environment()['PATH']}"}

    return make


@pytest.fixture
def out(tmp_path):
    return tmp_path / "two\nlines"


@pytest.fixture
def command(tmp_path, out):
    return ("sweep --slurm", write_sweep(tmp_path, TINY + "e = 1\nseed = [1, 2]"), "--out", out)


def statuses(out):
    return [row["status"] for row in read_summary(out)]


def queued_tasks(slurm):
    return [job for job in slurm("squeue", "-hr", "--format=%i").split() if "_" in job]


def test_a_job_that_was_taken_though_sbatch_timed_out_is_followed(halp, mocks, command, out):
    result = halp.ok(*command, env=mocks(sbatch=f'sbatch "$@" >/dev/null; {TIMEOUT}'))
    assert result.stderr.count("submitted") == 1
    assert "warning" not in result.stderr
    assert statuses(out) == 2 * ["finished"]


def test_it_is_found_later_if_the_controller_stays_silent(halp, slurm, mocks, command, tmp_path):
    env = mocks(
        sbatch=f'sbatch "$@" >/dev/null; touch {tmp_path}/busy; {TIMEOUT}',
        squeue=f'[ -e {tmp_path}/busy ] || exec squeue "$@"; {TIMEOUT}',
    )
    flags = "--no-wait --partition closed"
    result = halp(*command, flags, env=env)
    assert result.status == 2
    assert "Slurm may have taken the job" in result.stderr
    assert "2 runs in the queue already" in halp.ok(*command, flags, env=slurm.env).stderr
    assert len(queued_tasks(slurm)) == 2


def test_a_job_that_was_not_taken_is_not_mistaken_for_an_older_one(
    halp, slurm, mocks, command, out
):
    halp.ok(*command, "--no-wait --partition closed", env=slurm.env)
    slurm.cancel_all()
    out.rename(out.with_name("old"))  # The next folder's jobs have the same name.
    result = halp(*command, env=mocks(sbatch=TIMEOUT))
    assert result.status == 2
    assert "sbatch failed: error: Socket timed out" in result.stderr
    halp.ok(*command, env=slurm.env)
    assert statuses(out) == 2 * ["finished"]


@pytest.mark.parametrize(
    ("hold", "reason"),
    [("requeuehold", "cannot start"), ("requeuehold State=SpecialExit", "SPECIAL_EXIT")],
)
def test_a_task_that_is_requeued_and_held_ends_the_wait(halp, slurm, command, out, hold, reason):
    with slurm.holding():
        process = halp.start(*command, env=slurm.env, stderr=subprocess.PIPE, text=True)
        wait_for(lambda: len(slurm.tasks("JobID", states="RUNNING")) == 2, "the tasks")
        task = min(queued_tasks(slurm))
        slurm("scontrol", *hold.split(), task)
        wait_for(lambda: slurm("squeue", "-ho%T", "-j", task).split() != ["COMPLETING"], "the hold")
    report = process.communicate(timeout=PATIENCE_SECONDS)[1]
    assert process.returncode == 1
    assert re.search(f"job {task} .*{reason}", report)
    assert "1 task cannot start" in report
    assert statuses(out) == ["missing", "finished"]


def test_held_tasks_and_those_behind_them_go_on_when_released(halp, slurm, mocks, command, out):
    env = mocks(sbatch='case $* in *--dependency*) sbatch "$@";; *) sbatch --hold "$@";; esac')
    result = halp(*command, "--jobs 1 --array-size 1", env=env)
    assert result.status == 1
    assert "cannot start: JobHeldUser" in result.stderr
    assert "2 tasks cannot start" in result.stderr
    slurm("sh", "-c", re.search("to release: (.*)", result.stderr)[1])
    assert "submitted" not in halp.ok(*command, env=slurm.env).stderr
    assert statuses(out) == 2 * ["finished"]


def test_a_task_past_its_partitions_time_limit_ends_the_wait(halp, slurm, command):
    result = halp(*command, "--partition brief --time 2", env=slurm.env)
    assert result.status == 1
    assert re.search("cannot start: Partition(Config|TimeLimit)", result.stderr)


@pytest.mark.parametrize("variable", ["SBATCH_CLUSTERS", "SLURM_CLUSTERS"])
def test_jobs_on_another_cluster_are_followed_there(halp, slurm, mocks, command, out, variable):
    env = mocks(**dict.fromkeys(["sbatch", "scancel", "scontrol", "squeue"], FAR))
    for name, words in [("misspelt", "no cluster 'misspelt'"), ("far,near", "need one cluster")]:
        result = halp(*command, env=env | {variable: name})
        assert result.status == 2
        assert words in result.stderr
    with slurm.holding():
        first = halp.ok(*command, "--no-wait", env=env | {variable: "far"}).stderr
        assert "scancel --clusters=far --name=" in first
        for later in (env | {variable: "far"}, env):
            again = halp.ok(*command, "--no-wait", env=later).stderr
            assert "2 runs in the queue already" in again
            assert "never started" not in again
    halp.ok(*command, env=env | {variable: "far"})
    assert statuses(out) == 2 * ["finished"]


def test_jobs_of_the_packed_program_find_its_libraries_anywhere(
    halp, slurm, command, out, tmp_path
):
    subprocess.run([ROOT / "scripts/pack", tmp_path / "halp.tar.gz", halp.path], check=True)
    subprocess.run(["tar", "xf", "halp.tar.gz"], cwd=tmp_path, check=True)
    packed = type(halp)(Path("halp/halp"), halp.home)
    # The jobs get none of the command's environment, and start in another folder.
    flags = f"--sbatch=--chdir={out.parent}/halp/lib --sbatch=--export=LD_DEBUG=libs"
    packed.ok(*command, flags, env=slurm.env, cwd=tmp_path)
    assert statuses(out) == 2 * ["finished"]
    (library,) = set(re.findall(r"init: (\S*libfmt\S*)", (out / "slurm/1/0.log").read_text()))
    assert Path(library).parent == tmp_path / "halp/lib"
