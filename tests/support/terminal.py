"""Runs a command with a terminal as its standard error."""

import contextlib
import os
import pty
import subprocess


def run_on_terminal(command, env):
    """Returns standard output, which must fit in a pipe's buffer, and what the terminal got."""
    ours, theirs = pty.openpty()
    with subprocess.Popen(
        command, env=env, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=theirs, text=True
    ) as process:
        os.close(theirs)
        screen = b""
        with contextlib.suppress(OSError):  # Linux reports the end as EIO.
            while chunk := os.read(ours, 4096):
                screen += chunk
        os.close(ours)
        stdout = process.stdout.read()
    assert process.returncode == 0, screen
    return stdout, screen.decode()
