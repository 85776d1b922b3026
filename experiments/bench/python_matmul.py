"""Times halp.matmul beside APyTypes, on one core, with the accumulators that both have."""

import functools
from typing import Any

import numpy as np
from comparison import Array, NotTimed, race, require_close, require_equal
from speed_page import Findings, figure, table, versions

import halp

M, N, K = 128, 128, 256
# APyTypes rounds each product and then each sum, so it has only the unfused accumulators.
CASES = [
    ("fp16", "fp16", "near"),
    ("fp16", "fp16", "zero"),
    ("fp16", "fp16", "stoc"),
    ("bf16", "bf16", "near"),
    ("e5m2", "e6m9", "near"),
    ("fp16", "fp32", "near"),
]
MODES = {"near": "TIES_EVEN", "zero": "TO_ZERO", "stoc": "STOCH_WEIGHTED"}


def apytypes_product(a: Array, b: Array, sums: str, rounding: str) -> Any:
    import apytypes

    def widths(name: str) -> tuple[int, int]:
        info = halp.format_info(name)
        return info.exponent_bits, info.mantissa_bits

    if apytypes.n_threads() != 1:
        apytypes.reset_thread_pool(1)
    # It rounds the finished sums to the factors' format, so they are held in the accumulator's.
    left, right = (apytypes.APyFloatArray.from_array(x, *widths(sums)) for x in (a, b))
    with apytypes.APyFloatQuantizationContext(getattr(apytypes.QuantizationMode, MODES[rounding])):
        return (left @ right).to_numpy()


def seconds(factors: str, sums: str, rounding: str) -> dict[str, float | NotTimed]:
    normal = np.random.default_rng(0).standard_normal
    a, b = halp.round(normal((M, K)), factors), halp.round(normal((K, N)), factors)
    ours = functools.partial(halp.matmul, a, b, factors, f"{sums},{rounding},unfused", threads=1)

    def check(_name: str, output: Any) -> None:
        if rounding == "stoc":
            # Each side makes K independent errors, each within half an epsilon of a partial sum
            # in the mean square.
            require_close(ours(), output, np.sqrt(K / 2) * halp.format_info(sums).epsilon)
        else:
            require_equal(ours(), output)

    peer = functools.partial(apytypes_product, a, b, sums, rounding)
    return race({"halp": ours, "APyTypes": peer}, check, 5)


def measure() -> Findings:
    findings = Findings(software=versions("apytypes"))
    rows = []
    for factors, sums, rounding in CASES:
        name = f"`{sums},{rounding},unfused`"
        ours, theirs = seconds(factors, sums, rounding).values()
        if isinstance(ours, NotTimed):
            raise SystemExit(f"halp.matmul: {ours}")
        cells = [name, f"`{factors}`", figure(1e3 * ours), "", ""]
        if isinstance(theirs, NotTimed):
            findings.not_timed[f"APyTypes, {name}"] = str(theirs)
        else:
            cells[3:] = figure(1e3 * theirs), figure(theirs / ours)
        rows.append(cells)
    columns = ["Accumulator", "Factors", "halp, ms", "APyTypes, ms", "Multiple"]
    findings.tables.append(table(columns, rows))
    return findings
