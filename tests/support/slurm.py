"""A real Slurm cluster of one node that lives in a folder and listens on loopback alone."""

import contextlib
import getpass
import ipaddress
import os
import re
import shutil
import socket
import subprocess
import tempfile
import time
from pathlib import Path

import pytest

PATH = os.pathsep.join([os.environ.get("PATH", os.defpath), "/usr/sbin"])
PROGRAMS = ["munged", "slurmctld", "slurmd", "sbatch", "scancel", "scontrol", "squeue", "ss"]
MAX_ARRAY_SIZE = 4
CPUS = 4  # Declared, whatever the machine has.
PATIENCE_SECONDS = 180  # Not a speed test: it only keeps a hang from blocking the suite.

CONFIG = """\
ClusterName=halp
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={ports[0]}
SlurmdPort={ports[1]}
CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
SlurmUser={user}
SlurmdUser={user}
AuthType=auth/munge
AuthInfo=socket={folder}/munge.socket
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
TaskProlog={folder}/prolog
MpiDefault=none
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0,sched_interval=1,sched_min_interval=0
SlurmdParameters=config_overrides
ReturnToService=2
MaxArraySize={max_array_size}
GresTypes=gpu
NodeName=node NodeHostname={host} NodeAddr=127.0.0.1 CPUs={cpus} RealMemory=4000 Gres=gpu:2
PartitionName=main Nodes=node Default=YES
PartitionName=other Nodes=node
PartitionName=brief Nodes=node MaxTime=1
PartitionName=closed Nodes=node State=DOWN
"""

# Before each job: notes its GPUs, and keeps it waiting, though RUNNING, while a test wants that.
PROLOG = """\
#!/bin/sh
cd "${0%/*}"
echo "$CUDA_VISIBLE_DEVICES" >"gpus.${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID"
while [ -e held ]; do sleep 0.2; done
"""


def wait_for(condition, what):
    """Returns the first true value of `condition()`."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not (value := condition()):
        assert time.monotonic() < deadline, f"waited in vain for {what}"
        time.sleep(0.1)
    return value


def free_ports(count):
    with contextlib.ExitStack() as stack:
        servers = [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)
        ]
        return [server.getsockname()[1] for server in servers]


class Cluster:
    """Calling it runs a Slurm command on this cluster, and returns what that printed."""

    def __init__(self, folder):
        self.folder = folder
        self.daemons = []
        self.env = {"SLURM_CONF": str(folder / "slurm.conf")}  # Aims a program at this cluster.

    def environment(self):
        return os.environ | self.env | {"PATH": PATH}

    def __call__(self, *command, check=True):
        done = subprocess.run(
            [str(word) for word in command],
            env=self.environment(),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=PATIENCE_SECONDS,
        )
        assert done.returncode == 0 or not check, done.stderr
        return done.stdout

    def tasks(self, *fields, states="all"):
        """A row of squeue's fields for each task, including those that have just ended."""
        form = ",".join(f"{field}:|" for field in fields)
        text = self("squeue", "--noheader", "--array", f"--states={states}", f"--Format={form}")
        return [line.split("|")[:-1] for line in text.splitlines()]

    def gpus_of(self, task):
        """What an array's task was given as CUDA_VISIBLE_DEVICES."""
        return (self.folder / f"gpus.{task}").read_text().strip()

    @contextlib.contextmanager
    def holding(self):
        """Meanwhile jobs start and take their CPUs, but their scripts wait."""
        (self.folder / "held").touch()
        try:
            yield
        finally:
            (self.folder / "held").unlink()

    def is_idle(self):
        return not self("squeue", "--noheader")

    def cancel_all(self):
        if jobs := set(self("squeue", "--noheader", "--format=%F").split()):
            self("scancel", *jobs, check=False)  # One may have ended meanwhile.
            wait_for(self.is_idle, "the cancelled jobs to end")

    def listening(self):
        """The address and port of each network socket on which a daemon listens."""
        pids = {str(daemon.pid) for daemon in self.daemons}
        lines = self("ss", "--no-header", "--listening", "--numeric", "-tup").splitlines()
        ours = [line for line in lines if pids & set(re.findall(r"pid=(\d+)", line))]
        return [line.split()[4].rpartition(":")[::2] for line in ours]

    def start(self, host):
        folder, ports = self.folder, free_ports(2)
        for name in ("state", "spool"):
            (folder / name).mkdir()
        (folder / "slurm.conf").write_text(
            CONFIG.format(
                host=host.split(".")[0],
                ports=ports,
                user=getpass.getuser(),
                folder=folder,
                max_array_size=MAX_ARRAY_SIZE,
                cpus=CPUS,
            )
        )
        # Slurm hands out these two devices as it would GPUs, and sets CUDA_VISIBLE_DEVICES.
        (folder / "gpu0").symlink_to("/dev/null")
        (folder / "gpu1").symlink_to("/dev/zero")
        (folder / "gres.conf").write_text(f"Name=gpu File={folder}/gpu[0-1]\n")
        (folder / "prolog").write_text(PROLOG)
        (folder / "prolog").chmod(0o700)
        (folder / "munge.key").touch(mode=0o600)
        (folder / "munge.key").write_bytes(os.urandom(128))

        files = {"key-file": "key", "socket": "socket", "pid-file": "pid", "seed-file": "seed"}
        self.spawn("munged", "-F", *(f"--{f}={folder}/munge.{end}" for f, end in files.items()))
        self.wait_until_up(lambda: (folder / "munge.socket").exists(), "munged")
        self.spawn("slurmctld", "-D")
        self.wait_until_up(self.listening, "slurmctld")
        self.spawn("slurmd", "-D", "-N", "node")
        self.wait_until_up(lambda: len(self.listening()) >= 2, "slurmd")
        for address, _ in self.listening():
            assert address != "*", "Slurm listens on every address"
            assert ipaddress.ip_address(address.strip("[]")).is_loopback, address
        self.wait_until_up(lambda: "State=IDLE " in self("scontrol", "show", "node"), "the node")

    def spawn(self, name, *arguments):
        with (self.folder / f"{name}.log").open("w") as log:
            daemon = subprocess.Popen(
                # The kernel ends the daemon if pytest is killed before it can.
                ["setpriv", "--pdeathsig", "TERM", name, *arguments],
                env=self.environment(),
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,  # After Ctrl-C it is still needed, to cancel the jobs.
            )
        self.daemons.append(daemon)

    def wait_until_up(self, condition, what):
        def is_up():
            if any(daemon.poll() is not None for daemon in self.daemons):
                pytest.fail("".join(log.read_text() for log in self.folder.glob("*.log")))
            return condition()

        wait_for(is_up, what)

    def stop(self):
        for daemon in reversed(self.daemons):
            daemon.terminate()
            try:
                daemon.wait(timeout=20)
            except subprocess.TimeoutExpired:
                daemon.kill()
                daemon.wait()


@contextlib.contextmanager
def running_cluster():
    """Skips the test if there can be no cluster here."""
    if missing := [name for name in PROGRAMS if not shutil.which(name, path=PATH)]:
        pytest.skip(f"the test Slurm needs {', '.join(missing)}: see scripts/test --strict")
    host = socket.gethostname()
    # The daemons listen either everywhere or on the address of the machine's name.
    if not ipaddress.ip_address(socket.gethostbyname(host)).is_loopback:
        pytest.skip(f"the test Slurm needs {host} to be a loopback address in /etc/hosts")
    # pytest's own folders are closed to others, which munged refuses, and too deep for a socket.
    with (
        tempfile.TemporaryDirectory(prefix="halp-slurm-") as folder,
        pytest.MonkeyPatch.context() as patch,
    ):
        for name in [
            name for name in os.environ if re.match("(SLURM|SBATCH|SQUEUE|SCANCEL|SCONTROL)_", name)
        ]:
            patch.delenv(name)  # Such as SLURM_CLUSTERS, which would lead to a real cluster.
        Path(folder).chmod(0o711)
        cluster = Cluster(Path(folder))
        try:
            cluster.start(host)
            try:
                yield cluster
            finally:
                cluster.cancel_all()
        finally:
            cluster.stop()
