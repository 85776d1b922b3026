"""Writes a report, over nothing but another report."""

import os
import re
from pathlib import Path

from . import _core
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
    require_replaceable(output)
    try:
        _core.write_file(os.fsencode(os.path.realpath(output)), content)
    except RuntimeError as error:
        raise InputError(str(error)) from None
