"""Times halp.round beside the Python libraries that round, on one core.

Each call takes float32 values and allocates its result.
"""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from comparison import (
    Array,
    NotTimed,
    cpu_seconds,
    race,
    require_equal,
    require_stochastic,
)
from speed_page import Findings, Target, figure, table, versions

import halp

SMALL, LARGE = 1 << 15, 1 << 24
SECONDS_A_CALL = 0.25  # A slower library gets a shorter array, which can only help it.
Round = Callable[[Array], Any]


def on_tensor(call: Callable[[Any], Any]) -> Round:
    import torch

    torch.set_num_threads(1)
    return lambda x: call(torch.from_numpy(x))


def ml_dtypes_cast() -> Round:
    import ml_dtypes

    return lambda x: x.astype(ml_dtypes.float8_e4m3fn).astype(np.float32)


def torch_cast() -> Round:
    import torch

    return on_tensor(lambda x: x.to(torch.float8_e4m3fn).to(torch.float32))


def torch_formula(stochastic: bool) -> Round:
    import torch_rounding

    return on_tensor(torch_rounding.fastest(4, 3, stochastic))


def qpytorch(stochastic: bool) -> Round:
    import torch_rounding

    return on_tensor(torch_rounding.qpytorch(4, 3, stochastic))


def pychop_numpy(stochastic: bool) -> Round:
    import pychop

    # It cuts an array into tasks of this size, and its default of 800 is many times slower.
    chop: Round = pychop.Chop(4, 3, rmode=5 if stochastic else 1, chunk_size=LARGE)
    return chop


def pychop_torch(stochastic: bool) -> Round:
    return on_tensor(pychop_numpy(stochastic))


def apytypes_cast(stochastic: bool) -> Round:
    import apytypes

    apytypes.reset_thread_pool(1)
    convert, mode = apytypes.APyFloatArray.from_array, apytypes.QuantizationMode.STOCH_WEIGHTED
    if stochastic:
        return lambda x: convert(x, 8, 23).cast(4, 3, quantization=mode).to_numpy()
    return lambda x: convert(x, 4, 3).to_numpy()


def gfloat_array(stochastic: bool) -> Round:
    import gfloat
    from gfloat.formats import format_info_ocp_e4m3 as info

    if not stochastic:
        return lambda x: gfloat.round_ndarray(info, x)
    draw, mode = np.random.default_rng(1).integers, gfloat.RoundMode.StochasticFastest
    return lambda x: gfloat.round_ndarray(
        info, x, mode, srbits=draw(1 << 16, size=x.size, dtype=np.int32), srnumbits=16
    )


def gfloat_blocks() -> Round:
    import gfloat
    from gfloat.formats import format_info_mxfp8_e4m3 as info

    return lambda x: np.concatenate(
        [gfloat.quantize_block(info, row, gfloat.compute_scale_amax) for row in x.reshape(-1, 32)]
    )


def pychop_blocks() -> Round:
    import pychop

    return lambda x: pychop.mx_quantize(x, "mxfp8_e4m3")


@dataclass(frozen=True)
class Job:
    title: str
    format: str
    rounding: str
    libraries: dict[str, Callable[[], Round]]  #: Those that take any format.
    others: dict[str, Callable[[], Round]] = field(default_factory=dict)


def scalar_job(title: str, rounding: str, others: dict[str, Callable[[], Round]]) -> Job:
    """Peers have e4m3 or e4m3fn, which agree on all but values of 248 and more."""
    libraries = {
        "pychop, on NumPy": pychop_numpy,
        "pychop, on PyTorch": pychop_torch,
        "APyTypes": apytypes_cast,
        "gfloat": gfloat_array,
        "QPyTorch": qpytorch,
    }
    stochastic = rounding == "stoc"
    return Job(
        title,
        "e4m3fn",
        rounding,
        {name: functools.partial(make, stochastic) for name, make in libraries.items()},
        others | {"A formula under `torch.compile`": lambda: torch_formula(stochastic)},
    )


JOBS = [
    scalar_job("Nearest", "near", {"ml_dtypes": ml_dtypes_cast, "PyTorch's cast": torch_cast}),
    scalar_job("Stochastic", "stoc", {}),
    Job("MX", "mxfp8_e4m3", "near", {"pychop": pychop_blocks, "gfloat": gfloat_blocks}),
]


def nanoseconds(job: Job, x: Array, rounds: int) -> dict[str, float | NotTimed]:
    """The time for an element, of halp and of each peer."""
    makers = {"halp": lambda: lambda x: halp.round(x, job.format, job.rounding)}
    inputs: dict[str, Array] = {}
    rounders: dict[str, Round] = {}

    def call(name: str, make: Callable[[], Round]) -> Any:
        if name not in inputs:  # Within the call, so that a peer's failure to load is reported.
            rounders[name] = make()
            probe = functools.partial(rounders[name], x[:SMALL])
            rounders[name](x[:32])
            affordable = SMALL * SECONDS_A_CALL / cpu_seconds(probe)
            length = 1 << max(round(math.log2(affordable)), 10)
            inputs[name] = x[:length] if name in job.libraries else x
        return rounders[name](inputs[name])

    def check(name: str, output: Any) -> None:
        given = inputs[name]
        if job.rounding == "stoc":
            given, output = given[: 1 << 20], output[: 1 << 20]
            below, above = (halp.round(given, job.format, mode) for mode in ("down", "up"))
            require_stochastic(given, below, above, output)
        else:
            require_equal(halp.round(given, job.format), output)

    calls = {
        name: functools.partial(call, name, make)
        for name, make in (makers | job.others | job.libraries).items()
    }
    return {
        name: result if isinstance(result, NotTimed) else 1e9 * result / inputs[name].size
        for name, result in race(calls, check, rounds).items()
    }


def measure(size: int = LARGE, rounds: int = 15) -> Findings:
    packages = "numpy", "ml_dtypes", "torch", "pychop", "apytypes", "gfloat", "qtorch"
    findings = Findings(software=versions(*packages))
    x = np.random.default_rng(0).standard_normal(size, np.float32)
    # An odd last bit keeps every value off the ties, which QPyTorch takes away from zero. Beside a
    # tie in a subnormal result it also rounds twice, so those have the bit at 2^-24 set too.
    x = np.where(abs(x) < 2**-6, (np.floor(x * 2**24) // 2 * 2 + 1) / 2**24, x)
    x.view(np.uint32)[...] |= 1
    sizes = {"32K": SMALL, "16M" if size == LARGE else f"{size:,}": size}
    rows = []
    for job in JOBS:
        times = {label: nanoseconds(job, x[:count], rounds) for label, count in sizes.items()}
        multiples: dict[tuple[str, str], float] = {}
        for name in ["halp", *job.others, *job.libraries]:
            cells = []
            for label, results in times.items():
                ours, theirs = results["halp"], results[name]
                if isinstance(ours, NotTimed):
                    raise SystemExit(f"halp.round: {ours}")
                if isinstance(theirs, NotTimed):
                    findings.not_timed[f"{job.title}, {name}"] = str(theirs)
                    cells += ["", ""]
                else:
                    multiples[name, label] = theirs / ours
                    cells += [figure(theirs), figure(theirs / ours)]
            rows.append([job.title, name, *cells])
        long = list(sizes)[-1]
        lead = {f"{n}, {s}": m for (n, s), m in multiples.items() if n in job.libraries}
        findings.targets.append(Target(f"{job.title}, over any library for all formats", 10, lead))
        for name, bound in (("ml_dtypes", 8), ("PyTorch's cast", 5)):
            if name in job.others:
                lead = {"": multiples[name, long]} if (name, long) in multiples else {}
                findings.targets.append(Target(f"{job.title} on {long}, over {name}", bound, lead))
    columns = [f"{label}, {what}" for label in sizes for what in ("ns", "multiple")]
    findings.tables.append(table(["Rounding", "By", *columns], rows))
    return findings
