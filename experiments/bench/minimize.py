"""Measures halp.minimize, and prints the tables of docs/minimize.md.

Every final gradient is checked against one that is written by hand.
Run it with OMP_NUM_THREADS=1 and OPENBLAS_NUM_THREADS=1. Times are CPU seconds.
"""

import argparse
import functools
import gzip
import multiprocessing
import os
import resource
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import objectives
import scipy.sparse
from objectives import Array, Problem
from sklearn.linear_model import LogisticRegression
from speed_page import table

FORMATS = "fp16", "e4m3", "e3m2", "e2m1fn"
MOST_PASSES = 300


def passes(problem: Problem, **options: Any) -> tuple[int | None, Any]:
    """The wide passes to 1e-12 of the first gradient, or None if those allowed do not get there."""
    result = problem.solve(max_passes=MOST_PASSES, threads=1, **options)
    solved = result.success and problem.reduction(result.x) <= 1.01e-12
    return result.wide_passes if solved and result.wide_passes <= MOST_PASSES else None, result


def tables(_: argparse.Namespace) -> None:
    counts, accounts = [], []
    for label, problems in objectives.tables():
        columns = [{"format": name} for name in FORMATS] + [{"narrow_loop": False}]
        runs = [[passes(problem, **options) for problem in problems] for options in columns]
        counts.append([label, *(", ".join(str(n or "-") for n, _ in cell) for cell in runs)])
        ours, baseline = runs[FORMATS.index("e4m3")][1][1], runs[-1][1][1]
        work = ours.narrow_multiply_adds, ours.wide_multiply_adds, ours.setup_multiply_adds
        figures = [f"{x / 1e6:,.2f}" for x in (*work, baseline.wide_multiply_adds)]
        accounts.append([label, f"{ours.narrow_passes:,}", *figures])
    print(table(["Problem", *FORMATS, "No narrow loop"], counts), end="\n\n")
    heads = ["Problem", "Narrow passes", "Narrow", "Wide", "Of that, set-up", "Wide, with no loop"]
    print(table(heads, accounts))


def conditioning(options: argparse.Namespace) -> None:
    import matplotlib.pyplot as plt

    kappas = 10.0 ** np.arange(11)
    problems = [objectives.least_squares(kappa, 2000, 200) for kappa in kappas]
    figure, panels = plt.subplots(
        1, 2, figsize=(9, 3.6), sharex=True, sharey=True, layout="constrained"
    )
    for panel, whiten in zip(panels, (False, True), strict=True):
        curves = {name: {"format": name} for name in FORMATS}
        for label, settings in (curves | {"no narrow loop": {"narrow_loop": False}}).items():
            counts: list[float] = []
            for problem in problems:  # A format that has failed once is spared the harder ones.
                failed = counts and np.isnan(counts[-1])
                counts.append(
                    (not failed and passes(problem, whiten=whiten, **settings)[0]) or np.nan
                )
            print(f"whiten={whiten} {label}: {counts}")
            panel.loglog(kappas, counts, "o-" if label in curves else "k:", ms=3, label=label)
        panel.set(title="By default" if whiten else "With whiten=False", xlabel="Condition number")
    ticks = [10, 30, 100, 300]
    panels[0].set(ylabel="Wide passes to 1e-12", yticks=ticks, yticklabels=ticks, ylim=(4, 330))
    panels[1].legend(frameon=False, ncols=3, loc="lower right")
    figure.savefig(options.image, dpi=100)


def scikit_learn(problem: Problem, solver: str, tol: float, steps: int) -> Callable[[], Array]:
    """The same objective: the intercept is the weight of a column of ones."""
    examples = len(problem.targets)
    ones = np.ones((examples, 1))
    if scipy.sparse.issparse(problem.inputs):
        inputs = scipy.sparse.hstack([problem.inputs, ones], format="csr")
    else:
        inputs = np.hstack([problem.inputs, ones])
    settings = {"solver": solver, "tol": tol, "max_iter": steps, "fit_intercept": False}
    model = LogisticRegression(C=1 / (problem.reg * examples), random_state=0, **settings)
    return lambda: np.squeeze(model.fit(inputs, problem.targets).coef_.T)


def race(problem: Problem, solvers: dict[str, Callable[[], Array]], rounds: int) -> None:
    best: dict[str, tuple[float, float]] = {}
    for _ in range(rounds):
        for name, solve in solvers.items():
            start = time.process_time()
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")  # The gradient shows which did not converge.
                w = solve()
            found = time.process_time() - start, problem.gradient_norm(w)
            best[name] = min(found, best.get(name, found))
    rows = [[name, f"{seconds:.3g}", f"{norm:.1e}"] for name, (seconds, norm) in best.items()]
    print(table(["Solver", "Seconds", "Gradient norm"], rows))


def halp_solver(problem: Problem, **options: Any) -> Callable[[], Array]:
    @functools.cache
    def print_once(line: str) -> None:
        print(line)

    def solve() -> Array:
        result = problem.solve(tol=1e-12, threads=1, **options)
        print_once(str({k: v for k, v in result.items() if k.endswith(("passes", "adds"))}))
        return result.x

    return solve


def mnist(options: argparse.Namespace) -> None:
    def read(name: str, header: int) -> Array:
        content = gzip.decompress((options.data_dir / "mnist" / name).read_bytes())
        return np.frombuffer(content, np.uint8, offset=header)

    pixels = read("train-images-idx3-ubyte.gz", 16).reshape(-1, 784) / 255
    problem = Problem(objectives.SOFTMAX, pixels, read("train-labels-idx1-ubyte.gz", 8), 1e-3)
    solvers = {
        "halp": halp_solver(problem),
        "newton-cg": scikit_learn(problem, "newton-cg", 1e-13, 99),
    }
    if options.all_solvers:  # Each gets enough steps to take three times as long as halp.
        solvers["halp, no narrow loop"] = halp_solver(problem, narrow_loop=False)
        for name, steps in ("lbfgs", 1000), ("sag", 20), ("saga", 15):
            solvers[name] = scikit_learn(problem, name, 1e-14, steps)
    race(problem, solvers, 1)


def sparse_problem() -> Problem:
    random = np.random.default_rng(0)
    places = random.choice(5000 * 10000, 100000, replace=False)
    inputs = scipy.sparse.csr_matrix((random.normal(size=places.size), divmod(places, 10000)))
    labels = np.sign(inputs @ random.normal(size=10000) + random.normal(size=5000))
    return Problem(objectives.LOGISTIC, inputs, labels, 1e-3)


def print_memory(problem: Problem) -> None:
    """A forked child's peak starts at what the interpreter holds."""
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    problem.solve(tol=1e-12, threads=1)
    more = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before
    print(f"halp's peak memory is {more / 1024:.0f} MiB above the interpreter's", flush=True)


def sparse(_: argparse.Namespace) -> None:
    problem = sparse_problem()
    child = multiprocessing.get_context("fork").Process(target=print_memory, args=(problem,))
    child.start()
    child.join()
    race(
        problem,
        {"halp": halp_solver(problem), "saga": scikit_learn(problem, "saga", 1e-11, 9999)},
        5,
    )


def main() -> None:
    sections = {each.__name__: each for each in (tables, conditioning, mnist, sparse)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("section", choices=sections)
    parser.add_argument("--data-dir", type=Path, default=os.environ.get("HALP_DATA_DIR", "."))
    parser.add_argument("--image", type=Path, default=Path("docs/images/minimize.png"))
    parser.add_argument("--all-solvers", action="store_true", help="on MNIST; takes some minutes")
    options = parser.parse_args()
    sections[options.section](options)


if __name__ == "__main__":
    main()
