"""Runs the halp program as a user would."""

import json
import os
import shlex
import subprocess
from dataclasses import dataclass
from pathlib import Path

HANG_SECONDS = 900  # Not a speed test: it only keeps a hung program from blocking the suite.


def split(args):
    """A string is split as the shell would split it; anything else, such as a path, is one word."""
    return [word for a in args for word in (shlex.split(a) if isinstance(a, str) else [str(a)])]


def json_rows(text):
    """Parses one strict JSON object per line: Python alone would also accept NaN and Infinity."""

    def refuse(name):
        raise ValueError(f"{name} is not JSON")

    return [json.loads(line, parse_constant=refuse) for line in text.splitlines()]


@dataclass(frozen=True)
class Result:
    status: int
    stdout: str
    stderr: str

    @property
    def rows(self):
        """The objects that --json printed."""
        return json_rows(self.stdout)


@dataclass(frozen=True)
class Program:
    """The program, cut off from the user's own data folders, and on one thread unless asked."""

    path: Path
    home: Path

    def command(self, *args):
        return [str(self.path), *split(args)]

    def environment(self, env=None):
        inherited = {k: v for k, v in os.environ.items() if k != "HALP_DATA_DIR"}
        own = {"HOME": self.home, "XDG_CACHE_HOME": self.home / ".cache", "OMP_NUM_THREADS": 1}
        return inherited | {k: str(v) for k, v in (own | (env or {})).items()}

    def __call__(self, *args, stdin="", env=None, cwd=None):
        """Runs to the end, whatever the status: halp("round --format e4m3 -- 0.1")."""
        done = subprocess.run(
            self.command(*args),
            input=stdin,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            env=self.environment(env),
            cwd=cwd,
            timeout=HANG_SECONDS,
        )
        return Result(done.returncode, done.stdout, done.stderr)

    def ok(self, *args, **options):
        """Runs, and fails the test unless the status is 0."""
        result = self(*args, **options)
        assert result.status == 0, result.stderr
        return result

    def train(self, *args, **options):
        """The rows, one per epoch, of a successful `halp train --json`."""
        return self.ok("train --json", *args, **options).rows

    def start(self, *args, env=None, **options):
        """Starts the program without waiting; the options are those of subprocess.Popen."""
        options.setdefault("stdin", subprocess.DEVNULL)
        return subprocess.Popen(self.command(*args), env=self.environment(env), **options)
