"""Measures halp beside its peers, and writes the tables of a page. scripts/benchmark runs this."""

import argparse
import os
import sys
import time
from collections.abc import Callable
from pathlib import Path

import cpp_kernels
import epochs
import low_float
import narrow
import onnx_lenet
import python_array
import python_matmul
import python_round
import torch_recipes
import tracing
import transformer_steps
from speed_page import TARGET_COLUMNS, Findings, split_at_block, table, with_findings
from tasks import TASKS

from halp._core import write_file

ROOT = Path(__file__).resolve().parents[2]

#: Each takes the folder of the programs and that of the data.
SECTIONS: dict[str, Callable[[Path, Path], Findings]] = {
    "rounding": lambda programs, _: cpp_kernels.rounding(programs / "halp_bench"),
    "libraries": lambda *_: python_round.measure(),
    "lowfloat": lambda programs, _: low_float.measure(programs),
    "gemm": lambda programs, _: cpp_kernels.gemm(programs / "halp_bench"),
    "accumulators": lambda programs, _: cpp_kernels.accumulators(programs / "halp_bench"),
    "apytypes": lambda *_: python_matmul.measure(),
    "array": lambda *_: python_array.measure(),
    "presets": lambda *_: torch_recipes.measure(),
    "onnx": lambda *_: onnx_lenet.measure(),
    "transformer": lambda *_: transformer_steps.measure(),
    "epochs": lambda programs, data: epochs.measure(programs / "halp", data, [*TASKS.values()]),
    "narrow": lambda programs, data: narrow.measure(programs / "halp", data),
    "answers": lambda programs, data: narrow.measure_answers(programs / "halp", data),
    "tracing": lambda programs, data: tracing.measure(programs / "halp", data),
}
#: The page of each section that is not in docs/speed.md.
PAGES = {
    "presets": ROOT / "docs/pytorch-recipes.md",
    "onnx": ROOT / "docs/own-model.md",
    "transformer": ROOT / "docs/transformer.md",
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/benchmark", description=__doc__)
    parser.add_argument("sections", nargs="*", metavar="SECTION", help=", ".join(SECTIONS))
    parser.add_argument("--page", type=Path)
    parser.add_argument("--programs", type=Path, default=ROOT / "build/release/bin")
    parser.add_argument("--data-dir", type=Path, default=os.environ.get("HALP_DATA_DIR"))
    options = parser.parse_args()
    sections = options.sections or [x for x in SECTIONS if not (options.page and x in PAGES)]
    for section in sections:
        if section not in SECTIONS:
            parser.error(f"there is no section '{section}'. Choose from {', '.join(SECTIONS)}")
        if section in ("epochs", "narrow", "answers", "tracing") and options.data_dir is None:
            parser.error(f"the section '{section}' needs --data-dir or $HALP_DATA_DIR")
    pages = {x: options.page or PAGES.get(x, ROOT / "docs/speed.md") for x in sections}
    for section, path in pages.items():
        try:
            split_at_block(path.read_text(encoding="utf-8"), section)
        except (OSError, ValueError) as error:
            parser.error(f"cannot write into {path}: {error}")

    targets = []
    for section in sections:
        print(f"==> Measuring: {section}", file=sys.stderr)
        start = time.monotonic()
        findings = SECTIONS[section](options.programs, options.data_dir)
        print(f"==> That took {time.monotonic() - start:.0f} s", file=sys.stderr)
        print(f"## {section}\n\n{findings.text()}\n", flush=True)
        page = with_findings(pages[section].read_text(encoding="utf-8"), section, findings)
        write_file(os.fsencode(pages[section]), page.encode())
        targets += [[section, *target.cells()] for target in findings.targets]
    print(f"## targets\n\n{table(TARGET_COLUMNS, targets)}")


if __name__ == "__main__":
    main()
