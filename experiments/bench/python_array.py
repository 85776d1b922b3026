"""Times halp.Array beside NumPy's float16 and APyTypes, and single calls on numbers."""

import functools
import operator
import time
import timeit
from collections.abc import Callable
from typing import Any

import numpy as np
from comparison import Array, NotTimed, race, require_equal
from speed_page import Findings, Target, figure, table, versions

import halp

OPERATORS = {"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv}
FORMATS = ("fp16", "bf16", "e5m2")
#: x and y are fp16 Arrays with no axes, and z is one that rounds stochastically.
CALLS = (
    'halp.round(0.1, "fp16")',
    'halp.round(0.1, "fp16", "stoc")',
    'halp.array(0.1, "fp16")',
    "x + y",
    "x / y",
    "2 * x",
    "z * z",
    "x < y",
    "np.sqrt(x)",
)


def apytypes_call(op: Callable[[Any, Any], Any], x: Array, y: Array, format: str) -> Any:
    """A call that imports and converts only the first time, which `race` does not time."""

    @functools.cache
    def operands() -> list[Any]:
        import apytypes

        if apytypes.n_threads() != 1:
            apytypes.reset_thread_pool(1)
        info = halp.format_info(format)
        widths = info.exponent_bits, info.mantissa_bits
        return [apytypes.APyFloatArray.from_array(values, *widths) for values in (x, y)]

    return lambda: op(*operands())


def seconds(format: str, symbol: str, size: int) -> dict[str, float | NotTimed]:
    op = OPERATORS[symbol]
    x, y = halp.round(np.random.default_rng(0).standard_normal((2, size)), format)
    calls = {"halp": functools.partial(op, halp.array(x, format), halp.array(y, format))}
    if format == "fp16":
        calls["NumPy"] = functools.partial(op, x.astype(np.float16), y.astype(np.float16))
    calls["APyTypes"] = apytypes_call(op, x, y, format)
    ours = np.asarray(calls["halp"]())

    def check(name: str, output: Any) -> None:
        require_equal(ours, output.to_numpy() if name == "APyTypes" else output)

    with np.errstate(all="ignore"):
        return race(calls, check, 10)


def microseconds(call: str) -> float:
    names = {"halp": halp, "np": np, "z": halp.array(0.1, "fp16", "stoc")}
    names |= {"x": halp.array(0.1, "fp16"), "y": halp.array(3, "fp16")}
    return min(timeit.Timer(call, timer=time.process_time, globals=names).repeat(9, 5000)) / 5e-3


def measure(size: int = 10**6) -> Findings:
    findings = Findings(software=versions("numpy", "apytypes"))
    multiples: dict[str, dict[str, float]] = {"NumPy": {}, "APyTypes": {}}
    rows = []
    for format in FORMATS:
        for symbol in OPERATORS:
            times, case = seconds(format, symbol, size), f"`a {symbol} b` in `{format}`"
            if isinstance(ours := times["halp"], NotTimed):
                raise SystemExit(f"halp.Array: {ours}")
            rows.append([case, figure(1e3 * ours)])
            for peer, found in multiples.items():
                theirs = times.get(peer)
                if isinstance(theirs, NotTimed):
                    findings.not_timed[f"{peer}, {case}"] = str(theirs)
                elif theirs is not None:
                    found[case] = theirs / ours
                rows[-1].append(figure(found[case]) if case in found else "")
    columns = ["Operation", "halp, ms", "NumPy's float16, multiple", "APyTypes, multiple"]
    calls = {f"`{call}`": microseconds(call) for call in CALLS}
    findings.tables += [
        table(columns, rows),
        table(["On numbers", "µs"], [[call, figure(taken)] for call, taken in calls.items()]),
    ]
    findings.targets += [
        Target("NumPy's float16 time over halp.Array's", 5, multiples["NumPy"]),
        Target("APyTypes' time over halp.Array's", 10, multiples["APyTypes"]),
        Target("A call on numbers", 1.5, calls, "µs", at_most=True),
    ]
    return findings
