"""Gives `halp.train` a keyword for each row of the C++ table of options.

`help()` reads the signature that `with_keywords` sets. Editors and type checkers read a stub, which
the build writes by running this file beside the extension: `python _keywords.py FOLDER`.
"""

import importlib
import inspect
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

Keywords = list[tuple[str, str, object, str]]  # Each has a name, a type, a default and its help.
_F = TypeVar("_F", bound=Callable[..., Any])

# These take more in Python than in the program, and `train` describes them itself.
_OWN = {
    "dataset": "str | PathLike[str] | tuple[Any, Any]",
    "test_data": "str | PathLike[str] | tuple[Any, Any]",
    "trace": "str | PathLike[str]",
    "on_epoch": "Callable[[dict[str, float]], object]",
}
_STUB = """from collections.abc import Callable, Sequence
from os import PathLike
from typing import Any

from ._trace import Run

def train(
    *,
{}) -> Run: ...
"""


def _parameters(keywords: Keywords) -> list[tuple[str, str, object]]:
    own: list[tuple[str, str, object]] = [(name, kind, None) for name, kind in _OWN.items()]
    # An empty text or list stands for no default.
    rest = [(n, kind, None if x in ("", []) else x) for n, kind, x, _ in keywords if n not in _OWN]
    return [(name, f"{kind} | None", default) for name, kind, default in own + rest]


def with_keywords(keywords: Keywords) -> Callable[[_F], _F]:
    def decorate(function: Any) -> Any:
        only = inspect.Parameter.KEYWORD_ONLY
        parameters = [
            inspect.Parameter(name, only, default=default, annotation=kind)
            for name, kind, default in _parameters(keywords)
        ]
        function.__signature__ = inspect.signature(function).replace(parameters=parameters)
        lines = [f"    {name}: {help}.\n" for name, _, _, help in keywords if name not in _OWN]
        function.__doc__ = f"{inspect.getdoc(function)}\n\nKeyword Args:\n{''.join(lines)}"
        return function

    return decorate


if __name__ == "__main__":
    sys.path.append(sys.argv[1])
    rows = _parameters(importlib.import_module("_core").keywords())
    lines = [f"    {name}: {kind} = {default!r},\n" for name, kind, default in rows]
    Path(sys.argv[1], "_training.pyi").write_text(_STUB.format("".join(lines)))
