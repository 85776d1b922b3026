"""Writes a report, over nothing but another report."""

import contextlib
import fcntl
import os
import re
from pathlib import Path

from ._core import InputError

_START = re.compile(rb"<!DOCTYPE html>\n<html[^>]*><head>(<meta[^>]*>)*<title>halp report: ")


def require_replaceable(output: Path) -> None:
    """No trace or file of a sweep begins as a report does, so this also spares every input."""
    if not output.is_file():
        return
    with output.open("rb") as file:
        start = file.read(1024)
    if start and not _START.match(start):
        raise InputError(f"cannot write the report over '{output}', which is not a halp report")


def write(page: str, output: Path) -> None:
    """A crash at any moment leaves the old file or the new one, whole."""
    content = page.encode(errors="replace")
    if output.exists() and not output.is_file():  # Such as /dev/stdout.
        output.write_bytes(content)
        return
    target = Path(os.path.realpath(output))
    # The name is always the same, so that what a killed writer leaves is taken over by the next.
    staged = target.with_name(".halp-report.part")
    while True:
        descriptor = os.open(staged, os.O_WRONLY | os.O_CREAT | os.O_NOFOLLOW, 0o666)
        with os.fdopen(descriptor, "wb") as file:
            with contextlib.suppress(OSError):  # A file system without locks is trusted.
                fcntl.flock(file, fcntl.LOCK_EX)
            if not (staged.exists() and os.path.samestat(staged.stat(), os.fstat(file.fileno()))):
                continue  # The writer that held the lock has renamed it.
            try:
                require_replaceable(target)
                if target.exists():
                    staged.chmod(target.stat().st_mode & 0o666 | 0o600)
                file.truncate()
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
                staged.replace(target)
            except BaseException:
                staged.unlink(missing_ok=True)
                raise
            return
