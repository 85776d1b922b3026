"""Writes docs/python-reference.md, or the file that is named, from the package's docstrings."""

import ast
import re
import sys
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
HEAD = """# Python reference\n
`scripts/python_reference.py` writes this from the docstrings. [Python](python.md) has examples.
For `halp.train`'s other keywords, see `help(halp.train)` or the [command line](command-line.md)."""


def entries(path: str, module: str, name: str, scope: ast.ClassDef | None = None) -> Iterator[str]:
    """The paragraphs for a public name, which `module` defines or imports."""
    source = (ROOT / f"python/halp/{module}.py").read_text("utf-8")
    for node in (scope or ast.parse(source)).body:
        if isinstance(node, ast.ImportFrom) and name in [alias.name for alias in node.names]:
            yield from entries(path, str(node.module), name) if node.module != "_core" else ()
        if not isinstance(node, ast.FunctionDef | ast.ClassDef) or node.name != name:
            continue
        if doc := ast.get_docstring(node):  # An overload has none.
            yield f"{'###' if scope else '##'} `{path}.{name}`"
            for call in (node, *node.body):
                if isinstance(call, ast.FunctionDef) and call.name in (name, "__init__"):
                    takes = re.sub(r"^self(, )?", "", ast.unparse(call.args))
                    yield f"`{name}({takes})`" if takes or not call.decorator_list else ""
            doc = re.sub(r"(?m)^    ([\w*]+(?:, \w+)*): ", r"- `\1`: ", doc)
            yield re.sub(r"(?m)^    ", "", re.sub(r"(?m)^(\w+):$", r"\1:\n", doc))
        if isinstance(node, ast.ClassDef):
            field = (
                r"(?m)^(?:    #: (.*)\n)?    ([a-z]\w*: [^=#\n]*[^=#\s])(?: = .*?)?(?:  #: (.*))?$"
            )
            body = source.splitlines()[node.body[0].end_lineno : node.end_lineno]
            rows = re.findall(field, "\n".join(body))
            yield "\n".join(f"- `{f}`{f': {a}{b}' if a or b else ''}" for a, f, b in rows)
            for method in node.body:
                if isinstance(method, ast.FunctionDef) and not method.name.startswith("_"):
                    yield from entries(name, module, method.name, node)


parts = [HEAD]
for module in ("__init__", "torch", "sklearn", "plot", "report"):
    listed = (ROOT / f"python/halp/{module}.py").read_text("utf-8").split("__all__ = [")[1]
    for name in sorted(re.findall(r'"(\w+)"', listed.split("]")[0]), key=lambda x: x[0].isupper()):
        parts += entries(f"halp.{module}".removesuffix(".__init__"), module, name)
page = Path(sys.argv[1]) if sys.argv[1:] else ROOT / "docs/python-reference.md"
page.write_text("\n\n".join(filter(None, parts)) + "\n", "utf-8")
