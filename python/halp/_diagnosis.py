"""What `halp inspect` reads in a trace, and what `halp blame` finds by experiment."""

import json
import math
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Finding:
    """One cause of a stall or a divergence."""

    cause: str  #: Its identifier.
    title: str  #: The cause in words.
    evidence: str  #: What shows it.
    flags: str  #: What to try, as flags of `halp train`. Empty if the trace does not tell.
    #: The same as keywords of `halp.train`. A `layer` goes after the run's own.
    options: dict[str, str | bool] = field(hash=False)


@dataclass(frozen=True)
class Diagnosis:
    """What `halp inspect` makes of a trace. Printing it gives that command's text."""

    state: str  #: "undecided", "converging", "converged", "stalled" or "diverged".
    headline: str  #: That, with its figures, as a sentence.
    measure: str  #: "gradient norm", or failing that "training loss".
    rate: float | None  #: The measure's factor for each epoch, until any floor.
    floor: float | None  #: The level at which it stays.
    floor_epoch: float | None  #: The epochs after which it got there.
    findings: tuple[Finding, ...]  #: The likeliest cause first. None for a healthy run.
    notes: tuple[str, ...]  #: What else the trace shows, or cannot.
    text: str = field(repr=False)

    def __str__(self) -> str:
        return self.text


@dataclass(frozen=True)
class Culprit(Finding):
    """A cause that a trial has shown. Its `flags` and `options` were seen to work."""

    #: The factor by which the loss, or else the gradient norm, falls without the cause.
    effect: float
    steps: int  #: Over which the advice was seen to work.
    roles: tuple[str, ...]  #: Of the tensors at fault, if any are.
    layers: tuple[str, ...]  #: Their layers.


@dataclass(frozen=True)
class Blame(Diagnosis):
    """What `halp blame` finds. Printing it gives that command's text."""

    findings: tuple[Culprit, ...]  #: The greatest effect first. None if nothing was found.
    budget: float  #: In multiples of the run's cost.
    cost: float  #: What was spent, likewise.
    #: In order, each with the keys that it has in the command's JSON.
    trials: tuple[dict[str, Any], ...] = field(hash=False, repr=False)


def make_diagnosis(encoded: str, text: str) -> Diagnosis:
    found = json.loads(encoded)
    findings = tuple(Finding(**row) for row in found["findings"])
    return Diagnosis(**_verdict(found), findings=findings, text=text)


def make_blame(encoded: str, text: str) -> Blame:
    found = json.loads(encoded)
    for row in found["findings"]:
        row["effect"] = math.inf if row["effect"] is None else row["effect"]
        row["roles"], row["layers"] = tuple(row["roles"]), tuple(row["layers"])
    return Blame(
        **_verdict(found),
        findings=tuple(Culprit(**row) for row in found["findings"]),
        text=text,
        budget=found["budget"],
        cost=found["cost"],
        trials=tuple(found["trials"]),
    )


def _verdict(found: dict[str, Any]) -> dict[str, Any]:
    keys = "state", "headline", "measure", "rate", "floor", "floor_epoch"
    return {key: found[key] for key in keys} | {"notes": tuple(found["notes"])}
