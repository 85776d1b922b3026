"""The sections that halp_bench measures: rounding beside memcpy, and products beside OpenBLAS."""

import json
import os
import re
import subprocess
from collections.abc import Callable
from pathlib import Path
from typing import Any

from speed_page import Findings, Target, figure, table, vector_extension

SMALL, LARGE = 1 << 15, 1 << 24
SIZES = {SMALL: "32K", LARGE: "16M"}
# An OpenBLAS that is older than the CPU falls back on slow kernels, which would flatter us.
OPENBLAS_KERNELS = {"AVX-512": "SkylakeX", "AVX2": "Haswell"}


def _run(program: Path, group: str, findings: Findings) -> dict[tuple[str, ...], Any]:
    """The results of a group of benchmarks, by the parts of their names."""
    environment = dict(os.environ)
    if kernels := OPENBLAS_KERNELS.get(vector_extension()):
        environment.setdefault("OPENBLAS_CORETYPE", kernels)
    command = [str(program), f"--benchmark_filter=^{group}/", "--benchmark_format=json"]
    done = subprocess.run(command, stdout=subprocess.PIPE, env=environment, check=True)
    report = json.loads(done.stdout)
    findings.software.append(report["context"]["compiler"])
    if group != "round":
        findings.software.append(report["context"]["openblas"])
    results = {}
    for result in report["benchmarks"]:
        name = re.sub(r"/(iterations|min_time|manual_time).*", "", result["name"])
        if result.get("error_occurred"):
            findings.not_timed[f"`{name}`"] = result["error_message"]
        else:
            results[tuple(name.split("/")[1:])] = result
    return results


def rounding(program: Path) -> Findings:
    findings = Findings()
    shares = {key: result["of_memcpy"] for key, result in _run(program, "round", findings).items()}
    columns = list(dict.fromkeys((mode, size) for mode, size, _ in shares))
    formats = list(dict.fromkeys(name for _, _, name in shares))
    findings.tables.append(
        table(
            ["Format", *(f"`{mode}`, {SIZES[int(size)]}" for mode, size in columns)],
            [[f"`{f}`", *(f"{shares[(*column, f)]:.0%}" for column in columns)] for f in formats],
        )
    )

    def target(what: str, mode: str, size: int, bound: float, has: Callable[[str], bool]) -> None:
        values = {f"`{name}`": shares[mode, str(size), name] for name in formats if has(name)}
        findings.targets.append(Target(f"{what} on {SIZES[size]}, of memcpy", bound, values, "%"))

    def is_float(name: str) -> bool:
        return not name.startswith(("mx", "nv", "int"))

    target("Nearest", "near", LARGE, 0.8, is_float)
    target("Nearest", "near", SMALL, 0.5, is_float)
    target("Stochastic", "stoc", LARGE, 0.6, is_float)
    target("Stochastic", "stoc", SMALL, 0.2, is_float)
    target("MX to nearest", "near", LARGE, 0.4, lambda name: name.startswith("mx"))
    target("NVFP4 to nearest", "near", LARGE, 0.4, lambda name: name == "nvfp4")
    return findings


def gemm(program: Path) -> Findings:
    findings = Findings()
    rows = []
    shares: dict[str, float] = {}
    narrow: dict[str, float] = {}
    for (factors, *key), result in _run(program, "gemm", findings).items():
        m, n, k, left, right, threads = (part.partition(":")[2] for part in key)
        transposed = "A" * int(left) + "B" * int(right)
        rate, share = figure(result["flop/s"] / 1e9), result["of_openblas"]
        rows.append([f"`{factors}`", f"{m}, {n}, {k}", transposed, threads, rate, f"{share:.0%}"])
        if factors == "e2m1fn" and (m, threads) == ("1024", "1"):
            narrow[""] = share
        elif factors == "fp32" and m == n == k:
            case = f"{m}, {n}, {k}"
            shares[case] = min(share, shares.get(case, share))
    findings.tables.append(
        table(["Factors", "m, n, k", "Transposed", "Threads", "GFLOP/s", "Share"], rows)
    )
    findings.targets.append(Target("Square, with fp32 sums, of OpenBLAS", 0.8, shares, "%"))
    findings.targets.append(Target("1024³ in `e2m1fn`, over OpenBLAS's rate", 2.2, narrow))
    return findings


def accumulators(program: Path) -> Findings:
    findings = Findings()
    rows = []
    narrow: dict[str, float] = {}
    cores: dict[str, float] = {}
    for (factors, sums, shape), result in _run(program, "accumulate", findings).items():
        multiple = result["one_in"]
        rows.append([f"`{sums}`", f"`{factors}`", shape.replace("x", ", "), figure(multiple)])
        case = f"`{sums}` of `{factors}`"
        if re.fullmatch(r"[vahb]\d00", sums):
            cores[case] = max(multiple, cores.get(case, 0))
        elif not sums.startswith(("fp32", "fp64")):
            narrow[case] = max(multiple, narrow.get(case, 0))
    findings.tables.append(table(["Accumulator", "Factors", "m, n, k", "Multiple"], rows))
    findings.targets += [
        Target("16 bits or fewer, times sgemm's time", 16, narrow, at_most=True),
        Target("Tensor cores, times sgemm's time", 40, cores, at_most=True),
    ]
    return findings
