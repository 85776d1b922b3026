"""The supported operators against the cases that the onnx package makes for them."""

import importlib
import json
import pkgutil
import re
import subprocess
import warnings
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

from support.program import HANG_SECONDS

onnx = pytest.importorskip("onnx")

from onnx.backend.test.case import node as generators  # noqa: E402

# Why a case may be refused: words of the message, and the operators that may say them.
LIMITS = {
    "cannot hold": ".*",
    "is no tensor": "Identity",
    "output 2 is not supported": "MaxPool|Dropout",
    "diagonal": "Einsum",
    '"tf_crop_and_resize"': "Resize",
    "attribute reduction": "Scatter.*",
}
# These take only constants in some of their inputs.
CONSTANT_LIMITS = {
    "must be a constant": "Cast.*|Ceil|Cos|Floor|Mod|Pow|Round|Sin",
    "exponent must be one number": "Pow",
}
# NumPy's generator picks the masks of these.
RANDOM = r"test_training_dropout(_default)?(_mask)?"


def run(halp, *arguments):
    command = [halp.path.with_name("onnx_outputs"), *arguments]
    return subprocess.run(
        command, stdout=subprocess.PIPE, text=True, check=True, timeout=HANG_SECONDS
    ).stdout


@pytest.fixture(scope="module")
def operators(halp):
    return set(run(halp).split())


@pytest.fixture(scope="module")
def cases(operators, tmp_path_factory):
    """Each case of one supported node, and its file, which has its inputs as initializers."""
    wanted = {name.lower() for name in operators} | {"rangeop"}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for module in pkgutil.iter_modules(generators.__path__):
            if module.name.replace("_", "") in wanted:
                importlib.import_module(f"{generators.__name__}.{module.name}")
    folder = tmp_path_factory.mktemp("cases")
    found = []
    for case in generators._NodeTestCases:
        graph = case.model.graph
        if "_expanded" in case.name or not {node.op_type for node in graph.node} <= operators:
            continue
        for declared, value in zip(graph.input, case.data_sets[0][0], strict=True):
            if isinstance(value, np.ndarray | np.generic):
                value = onnx.numpy_helper.from_array(np.asarray(value))
            if isinstance(value, onnx.TensorProto):
                graph.initializer.append(value)
                graph.initializer[-1].name = declared.name
        onnx.save(case.model, folder / f"{case.name}.onnx")
        found.append((case, folder / f"{case.name}.onnx"))
    return found


def compare(case, outputs):
    expected = []
    for value in case.data_sets[0][1]:
        expected += value if isinstance(value, list) else [value]
    for ours, theirs in zip(outputs, expected, strict=True):
        if isinstance(theirs, onnx.TensorProto):
            theirs = onnx.numpy_helper.to_array(theirs)
        values = np.array(ours["numbers"].split(), dtype=float).reshape(ours["shape"])
        assert values.shape == theirs.shape
        # The case's own tolerance. ONNX's runner has this wider one for bfloat16.
        rtol = 2**-6 if theirs.dtype.name == "bfloat16" else case.rtol
        if theirs.dtype.kind in "biu":
            rtol = 0
        else:
            values = values.astype(theirs.dtype).astype(float)
        np.testing.assert_allclose(values, theirs.astype(float), rtol=rtol, atol=case.atol)


@pytest.mark.parametrize("mode", ["folded", "running"])
def test_cases_pass_or_are_refused_for_a_known_limit(halp, operators, cases, mode):
    limits = LIMITS | (CONSTANT_LIMITS if mode == "running" else {})
    lines = run(halp, mode, *(path for _, path in cases)).splitlines()
    passed, refused, faults = Counter(), Counter(), []
    for (case, _), line in zip(cases, lines, strict=True):
        op, result = case.model.graph.node[-1].op_type, json.loads(line)
        if "refusal" in result:
            known = [w for w in limits if w in result["refusal"] and re.fullmatch(limits[w], op)]
            refused.update(known[:1])
            faults += [] if known else [f"{case.name}: {result['refusal']}"]
        elif not re.fullmatch(RANDOM, case.name):
            try:
                compare(case, result["outputs"])
                passed[op] += 1
            except AssertionError as error:
                faults.append(f"{case.name}: {error}")
    print(f"{passed.total()} of {len(cases)} cases pass. Refused: {dict(refused)}")
    assert not faults, "\n".join(faults)
    if mode == "folded":
        # Only whole models have cases for SequenceAt. GPT-2 has it too.
        assert set(passed) >= {op for op in operators if onnx.defs.has(op)} - {"SequenceAt"}


def test_the_manual_lists_exactly_the_operators(operators):
    page = (Path(__file__).parents[2] / "docs/own-model.md").read_text(encoding="utf-8")
    table = page.partition("## Operators")[2].partition("\n## ")[0]
    rows = [line for line in table.splitlines() if line.startswith("|")]
    assert set(re.findall(r"`([A-Z]\w+)`", "".join(rows))) == operators
