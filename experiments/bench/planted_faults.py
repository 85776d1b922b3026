"""Plants one fault at a time in small runs, and counts how often `halp blame` names it.

    python experiments/bench/planted_faults.py --first-seed 2000 --faults 100 --healthy 30

A seed picks a kind of model, its data, a healthy recipe and a fault. The fault counts only if it
harms the run beside its healthy twin, by the rule in `harm`, which knows nothing of blame; else the
seed draws again. Healthy runs are not screened in any way.
"""

import argparse
import math
import tempfile
import time
import warnings
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from planted_runs import FAULTS, KINDS, KINDS_FOR, Options, Planted, healthy_run

import halp

DRAWS = 20  # A fault that does no harm in so many draws is left out for that seed.


def train(options: Options) -> halp.Run:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Many of these runs are meant to diverge.
        return halp.train(**options, threads=1)


def timed(function: Callable[..., Any], *arguments: object) -> tuple[Any, float]:
    start = time.process_time()
    return function(*arguments), time.process_time() - start


def progress(options: Options) -> dict[str, tuple[float, float]]:
    """A run's first and last loss. For a convex one that reduces variance, also log ‖∇f‖."""
    convex = options["model"] == "logreg" and options["solver"] != "lp-sgd"
    run = train(options | {"full_grad_norm": convex})
    if run.outcome != "finished":
        return dict.fromkeys(["loss", "gradient"], (math.nan, math.inf))
    found = {"loss": (run.steps["loss"].iloc[0], run.epochs["train_loss"].iloc[-2:].mean())}
    if convex:
        norms = run.recenterings["full_grad_norm"].iloc[0], run.epochs["full_grad_norm"].iloc[-1]
        found["gradient"] = math.log(norms[0]), math.log(norms[1])
    return found


def share_lost(twin: tuple[float, float], run: tuple[float, float]) -> float:
    """The share of the twin's fall that a run lacks, up to all of it."""
    return min((run[1] - twin[1]) / (twin[0] - twin[1]), 1)


def harm(healthy: Options, faulty: Options) -> Callable[[Options], bool] | None:
    """A fault harms if it costs a third of the fall in loss, or half of the gradient's digits.

    Returns the test of whether other options help: they must win back half of that.
    """
    twin, run = progress(healthy), progress(faulty)
    for measure, least in (("loss", 1 / 3), ("gradient", 1 / 2)):
        if measure in twin and (lost := share_lost(twin[measure], run[measure])) >= least:
            break
    else:
        return None
    return lambda options: share_lost(twin[measure], progress(options)[measure]) <= lost / 2


def with_advice(options: Options, finding: halp.Finding) -> Options:
    layers = [x["layer"] for x in (options, finding.options) if "layer" in x]
    return options | finding.options | ({"layer": layers} if layers else {})


def names_fault(finding: halp.Culprit, planted: Planted) -> bool:
    """A layer's role must be named exactly, however it fails. Any other fault has its cause."""
    if planted.cause is not None:
        return finding.cause == planted.cause
    return (finding.layers, finding.roles) == ((planted.layer,), (planted.role,))


@dataclass(frozen=True)
class Case:
    seed: int
    kind: str
    fault: str  # Or "none".
    changes: Options  # What the fault did to the options.
    blame: halp.Blame
    time_ratio: float  # Blame's CPU time over the run's; for one that diverged, over its twin's.
    right: bool = False  # Whether the first cause is the planted one, or none for a healthy run.
    helps: bool = False


def examine(seed: int, kind: str, fault: str, healthy: Options, options: Options) -> Case:
    run, seconds = timed(train, options)
    if run.outcome == "diverged":
        seconds = timed(train, healthy)[1]
    blame, blame_seconds = timed(run.blame)
    changes = {k: x for k, x in options.items() if k != "dataset" and healthy.get(k) != x}
    return Case(seed, kind, fault, changes, blame, blame_seconds / seconds)


def faulty_case(seed: int, folder: Path) -> Case | None:
    fault = list(FAULTS)[seed % len(FAULTS)]
    kinds = KINDS_FOR.get(fault, KINDS)
    kind = kinds[seed % len(kinds)]
    random = np.random.default_rng(seed)
    for _ in range(DRAWS):
        healthy = healthy_run(kind, random, folder)
        planted = FAULTS[fault](healthy, random)
        if planted is None or (helps := harm(healthy, planted.options)) is None:
            continue
        case = examine(seed, kind, fault, healthy, planted.options)
        if not case.blame.findings:
            return case
        first = case.blame.findings[0]
        mended = helps(with_advice(planted.options, first))
        return replace(case, right=names_fault(first, planted), helps=mended)
    return None


def healthy_case(seed: int, folder: Path) -> Case:
    kind = KINDS[seed % len(KINDS)]
    options = healthy_run(kind, np.random.default_rng([seed, 1]), folder)
    case = examine(seed, kind, "none", options, options)
    return replace(case, right=not case.blame.findings, helps=True)


def show(case: Case, verbose: bool) -> None:
    good = case.right and case.helps
    verdict = "ok" if good else "NO HELP" if case.right else "WRONG"
    said = "; ".join(f"{x.cause}: {x.flags}" for x in case.blame.findings) or "nothing"
    figures = f"{case.blame.state:11}cost {case.blame.cost:.1f}, time {case.time_ratio:.1f}"
    print(f"{case.seed:6} {case.kind:12}{case.fault:13}{verdict:8}{figures}", end=" ")
    print(case.changes, "->", said)
    if verbose and not good:
        print(case.blame, *case.blame.trials, sep="\n")


def spread(values: Iterable[float]) -> str:
    least, median, most = np.percentile(list(values), [0, 50, 100])
    return f"{least:.1f} to {most:.1f}, median {median:.1f}"


def summarize(cases: list[Case]) -> None:
    print(f"\n{'fault':13}{'runs':>5}{'right':>6}{'helps':>6}  cost; CPU time")
    groups = {fault: [x for x in cases if x.fault == fault] for fault in FAULTS}
    groups["all faults"] = [x for x in cases if x.fault != "none"]
    groups["none"] = [x for x in cases if x.fault == "none"]
    for name, group in groups.items():
        if not group:
            continue
        right = [x for x in group if x.right]
        helps = "" if name == "none" else sum(x.helps for x in right)
        ratios = spread(x.blame.cost for x in group), spread(x.time_ratio for x in group)
        print(f"{name:13}{len(group):5}{len(right):6}{helps:>6}  {'; '.join(ratios)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--first-seed", type=int, default=2000)
    parser.add_argument("--faults", type=int, default=100, help="runs with a harmful fault")
    parser.add_argument("--healthy", type=int, default=30, help="runs with none")
    parser.add_argument("--verbose", action="store_true", help="print the trials of each miss")
    arguments = parser.parse_args()
    train({"dataset": "synthetic", "n_epochs": 1})  # The first run imports pandas.
    cases: list[Case] = []
    with tempfile.TemporaryDirectory() as folder:
        seed = arguments.first_seed
        while len(cases) < arguments.faults:
            if case := faulty_case(seed, Path(folder)):
                cases.append(case)
                show(case, arguments.verbose)
            seed += 1
        for seed in range(arguments.first_seed, arguments.first_seed + arguments.healthy):
            cases.append(healthy_case(seed, Path(folder)))
            show(cases[-1], arguments.verbose)
    summarize(cases)


if __name__ == "__main__":
    main()
