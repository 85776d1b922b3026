"""A search of `halp minbits`, from its folder: the target, what was tried, and the answer."""

from dataclasses import dataclass
from typing import Any

import pandas as pd

from ._core import InputError
from ._drawing import is_accuracy
from ._sweep import Sweep

REACHES, MISSES, UNKNOWN = "reaches", "misses", "not judged"


@dataclass(frozen=True)
class Probe:
    """One single format or per-layer recipe, with its run for each seed."""

    name: str  # Such as "e4m3" or "trial 7".
    bits: float
    is_single: bool
    runs: pd.DataFrame  # With the column `verdict`.

    @property
    def verdict(self) -> str:
        return next(x for x in (MISSES, UNKNOWN, REACHES) if (self.runs["verdict"] == x).any())

    @property
    def diverged(self) -> bool:
        return bool((self.runs["status"] == "diverged").any())

    def worst(self, measure: str) -> float:
        """Over the seeds that finished."""
        values = self.runs[measure]
        return float(values.min() if is_accuracy(measure) else values.max())


@dataclass(frozen=True)
class Confirmation:
    name: str  # A probe's.
    bits: float
    seeds: list[int]
    passed: bool


@dataclass(frozen=True)
class Part:
    layer: str
    role: str
    values: int
    format: str
    bits: float


@dataclass(frozen=True)
class Search:
    targets: dict[str, float]  # By measure. halp 0.1 recorded none.
    probes: list[Probe]  # From the fewest bits to the most.
    role: str = ""
    names: tuple[str, ...] = ()  # Those of --formats.
    is_finished: bool = False
    best: tuple[str, ...] = ()  # The single formats with the fewest bits.
    bits: float = 0
    flags: str = ""
    contradictions: tuple[tuple[str, str], ...] = ()  # Each fails, and succeeds.
    is_per_layer: bool = False
    parts: tuple[Part, ...] = ()
    confirmations: tuple[Confirmation, ...] = ()

    @property
    def confirmed(self) -> Confirmation | None:
        return next((each for each in reversed(self.confirmations) if each.passed), None)

    @property
    def answers(self) -> tuple[str, ...]:
        """The names of probes."""
        return (self.confirmed.name,) if self.confirmed else self.best


def search_of(sweep: Sweep) -> Search | None:
    """None for an ordinary sweep."""
    if sweep.search is None:
        return Search({}, _probes(sweep, {})) if _is_released_search(sweep) else None
    try:
        return _read(sweep, sweep.search)
    except (KeyError, TypeError, ValueError, AttributeError, OverflowError):
        raise InputError(
            f"the record of the search in '{sweep.path}' is damaged: repeat its command"
        ) from None


def _is_released_search(sweep: Sweep) -> bool:
    """halp 0.1 left only the name. A sweep of that name would fill its grid, or rise in order."""
    runs, axes = sweep.runs, {*sweep.axes} - {"seed"}
    if sweep.name != "minbits":
        return False
    if axes == {"exponent_bits", "mantissa_bits"}:
        grid = runs["exponent_bits"].nunique() * runs["mantissa_bits"].nunique()
        if runs["format"].nunique() < grid:
            return True
    elif len(axes) != 1 or not axes.pop().endswith("_format"):
        return False
    return not runs["exponent_bits"].mul(100).add(runs["mantissa_bits"]).is_monotonic_increasing


def _name(name: object, trial: Any) -> str:
    return str(name) if pd.isna(trial) else f"trial {int(trial)}"


def _read(sweep: Sweep, record: dict[str, Any]) -> Search:
    keys = {"test_accuracy": "target_accuracy", "full_grad_norm": "target_grad_norm"}
    targets = {name: float(record[key]) for name, key in keys.items() if record[key] is not None}
    layers = record.get("per_layer", {})
    return Search(
        targets,
        _probes(sweep, targets),
        role=str(record["role"] or ""),
        names=tuple(map(str, record["formats"] or ())),
        is_finished="best" in record,
        best=tuple(str(row["format"]) for row in record.get("best", ())),
        bits=float(record.get("bits") or 0),
        flags=str(record.get("flags") or ""),
        contradictions=tuple(
            (str(row["fails"]), str(row["succeeds"])) for row in record.get("contradictions", ())
        ),
        is_per_layer=bool(layers) or "trial" in sweep.axes,
        parts=tuple(
            Part(
                str(x["layer"]),
                str(x["role"]),
                int(x["values"]),
                str(x["format"]),
                float(x["bits"]),
            )
            for x in layers.get("layers", ())
        ),
        confirmations=tuple(
            Confirmation(
                _name(x["format"], x["trial"]),
                float(x["mean_bits"]),
                list(map(int, x["seeds"])),
                bool(x["passed"]),
            )
            for x in layers.get("confirmations", ())
        ),
    )


def _probes(sweep: Sweep, targets: dict[str, float]) -> list[Probe]:
    runs = sweep.runs.reindex(columns=list(dict.fromkeys([*sweep.runs, "trial", "mean_bits"])))
    reached = runs["status"] == "finished"
    for measure, level in targets.items():
        reached &= runs[measure] >= level if is_accuracy(measure) else runs[measure] <= level
    judged = runs["status"].isin(["finished", "diverged"]) & bool(targets)
    runs["verdict"] = reached.map({True: REACHES, False: MISSES}).where(judged, UNKNOWN)
    # The column `format` calls e5m10 fp16, but a search of a range does not.
    by_widths = "exponent_bits" in sweep.axes
    spelt = "e" + runs["exponent_bits"].astype(str) + "m" + runs["mantissa_bits"].astype(str)
    formats = spelt if by_widths else runs[next(iter(sweep.axes), "format")]
    names = [_name(name, trial) for name, trial in zip(formats, runs["trial"], strict=True)]
    probes = []
    for name, rows in runs.groupby(pd.Series(names, runs.index), sort=False):
        first = rows.iloc[0]
        is_single = bool(pd.isna(first["trial"]))
        bits = float(first["bits" if is_single else "mean_bits"])
        probes.append(Probe(str(name), bits, is_single, rows.sort_values("seed")))
    return sorted(probes, key=lambda probe: (probe.bits, probe.runs["exponent_bits"].iloc[0]))
