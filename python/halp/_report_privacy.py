"""Takes out of a report what should not be shared: absolute paths, and text from data files."""

import re
import shlex
from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import PurePosixPath

from ._sweep import Sweep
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


def _in_text(text: str) -> str:
    return _PATH.sub(lambda found: PurePosixPath(found[0]).name, text)


def _alone(value: object) -> object:
    if not isinstance(value, str):
        return value
    return PurePosixPath(value).name if value.startswith("/") else _in_text(value)


def shareable_trace(trace: Trace) -> Trace:
    """The trace without its notes on a data file, which quote the lines that were skipped."""
    config = {key: _alone(value) for key, value in trace.config.items() if key != "data_notes"}
    return replace(trace, config=config)


def _flags(command: str) -> list[tuple[str, str]]:
    """Each word of a command, as any `--flag=` and the rest."""
    words = (re.split(r"(?<==)(?=/)", word, maxsplit=1) for word in shlex.split(command))
    return [("".join(head), value) for *head, value in words]


def shareable_sweep(sweep: Sweep) -> Sweep:
    """The sweep with short names for its paths. Settings that differ in a path stay apart."""
    runs = sweep.runs.copy()
    columns = [name for name in runs.columns if name not in ("command", "message")]
    texts = [x for name in columns for x in runs[name] if isinstance(x, str)]
    values = [value for command in runs["command"] for _, value in _flags(command)]
    names = short_names({*texts, *values})

    def change(column: str, shorten: Callable[[str], str]) -> None:
        cells = [shorten(x) if isinstance(x, str) else x for x in runs[column]]
        if any(isinstance(x, str) and x != y for x, y in zip(cells, runs[column], strict=True)):
            runs[column] = cells

    def shorten_command(command: str) -> str:
        flags = _flags(command)
        if not any(value in names for _, value in flags):
            return command
        return shlex.join(head + names.get(value, value) for head, value in flags)

    def shorten_message(message: str) -> str:
        for path in sorted(names, key=len, reverse=True):  # These may hold quotes themselves.
            message = message.replace(f"'{path}", f"'{names[path]}")
        return _in_text(message)

    for column in columns:
        change(column, lambda text: names.get(text, text))
    change("command", shorten_command)
    change("message", shorten_message)
    return replace(sweep, name=str(_alone(sweep.name)), runs=runs)
