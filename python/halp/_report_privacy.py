"""Keeps out of a report the paths, and the text from data files, that older traces hold."""

import re
from collections.abc import Iterable
from dataclasses import replace
from pathlib import PurePosixPath

from ._trace import Trace

# An absolute path in a message: in quotes, where it may hold spaces, or as a word.
_PATH = re.compile(r"""(?<=')/[^']+(?=')|(?<=")/[^"]+(?=")|(?<![^\s=(])/[^\s'"]+""")


def short_names(paths: Iterable[str]) -> dict[str, str]:
    """For each absolute path, its file's name, with as many folders as tell it from the others."""
    parts = {path: PurePosixPath(path).parts[1:] for path in paths if path.startswith("/")}
    names = {}
    for path, own in parts.items():
        others = set(parts.values()) - {own}
        count = 1
        while any(other[-count:] == own[-count:] for other in others):
            count += 1
        names[path] = "/".join(own[-count:])
    return names


def _alone(value: object) -> object:
    if not isinstance(value, str):
        return value
    if value.startswith("/"):
        return PurePosixPath(value).name
    return _PATH.sub(lambda found: PurePosixPath(found[0]).name, value)


def shareable_trace(trace: Trace) -> Trace:
    """The trace without its notes on a data file, which quote the lines that were skipped."""
    config = {key: _alone(value) for key, value in trace.config.items() if key != "data_notes"}
    return replace(trace, config=config)
