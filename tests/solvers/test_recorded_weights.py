"""The final weights of many small runs, against hashes that were recorded once.

The same options give the same bits in every release, so only a corrected result may change a hash.
To record the hashes of new cases: PYTHONPATH=build/release/python python THIS_FILE
"""

import hashlib
import itertools
import json
import tempfile
import warnings
from pathlib import Path

import numpy as np
import pytest

halp = pytest.importorskip("halp")

RECORD = Path(__file__).with_name("recorded_weights.json")

SOLVERS = ["sgd", "svrg", "lp-sgd", "lp-svrg", "bc-sgd", "halp"]
FORMATS = ["fp32", "fp16", "bf16", "e4m3", "e5m2", "e3m2fn", "e11m20", "int8", "nvfp4"]
FORMATS += ["mxfp8_e4m3", "mxfp4:scale=floor", "mxfp4:scale=up"]
MODES = ["near", "stoc"]
RARE_MODES = ["away", "zero", "up", "down", "odd"]

RECIPES = {
    "paper halp": {"solver": "halp", "paper": True},
    "paper svrg": {"solver": "lp-svrg", "paper": True, "rounding": "stoc"},
    "fp64 centre": {"solver": "halp", "format": "e4m3", "center_format": "fp64"},
    "on site": {"solver": "halp", "rounding": "stoc", "on_site_compute": True},
    "subtract": {"solver": "halp", "delta_rule": "subtract"},
    "shuffled": {"solver": "halp", "rounding": "stoc", "shuffle": True},
    "milestones": {"solver": "halp", "lr_milestones": [1]},
    "no momentum": {"solver": "halp", "rounding": "stoc", "momentum": 0, "reg": 0},
    "no momentum sgd": {"solver": "lp-sgd", "rounding": "stoc", "momentum": 0, "reg": 0},
    "master": {"solver": "lp-sgd", "format": "e4m3fn", "master_weights": True, "scaling": "tensor"},
    "master mx": {"solver": "lp-svrg", "format": "mxfp4", "master_weights": True},
    "loss scale": {"solver": "lp-sgd", "loss_scale": 128},
    "dynamic scale": {"solver": "lp-sgd", "loss_scale": "dynamic", "rounding": "stoc"},
    "few bits": {"solver": "lp-sgd", "format": "e4m3", "rounding": "stoc", "random_bits": 3},
    "saturate": {"solver": "lp-sgd", "format": "e3m2", "saturate": True, "flush_to_zero": True},
    "roles": {"solver": "lp-sgd", "gradient_format": "e5m2", "weight_rounding": "stoc"},
    "layers": {"solver": "halp", "format": "e4m3", "layer": "first,last=fp16"},
    "narrow sums": {"solver": "halp", "accumulate": "bf16", "accumulate_chunk": 4},
    "tensor cores": {"solver": "lp-sgd", "accumulate": "a100"},
    "2018 halp": {"solver": "halp", "format": "int8", "mu": 0.5, "momentum": 0},
    "2018 svrg": {"solver": "lp-svrg", "format": "int8", "mu": 0.5, "momentum": 0},
    "2018 sgd": {"solver": "lp-sgd", "format": "int8", "fixed_step": 0.01, "momentum": 0},
}


def grid(solvers, formats, modes):
    return {
        f"{solver} {format} {mode}": {"solver": solver, "format": format, "rounding": mode}
        for solver, format, mode in itertools.product(solvers, formats, modes)
    }


SMALL = grid(SOLVERS, FORMATS, MODES) | grid(["lp-sgd", "halp"], ["e4m3"], RARE_MODES) | RECIPES
MEDIUM = grid(SOLVERS, ["fp16", "e4m3"], MODES) | grid(["halp"], ["int8", "nvfp4"], ["stoc"])
LARGE = grid(["lp-sgd", "halp"], ["fp16"], ["stoc"]) | grid(["svrg"], ["fp32"], ["near"])
CASES = {
    "logreg": SMALL,
    "linreg": SMALL,
    "mlp": SMALL,
    "lenet": MEDIUM,
    "lstm": MEDIUM,
    "resnet": LARGE,
}


def images(count):
    """From whole numbers alone, so that they depend on no library's generator."""
    index = np.arange(count * 32 * 32 * 3, dtype=np.uint64)
    pixels = (index * index * 2654435761 >> 11) % 256
    return (pixels / 128 - 1).reshape(count, 32, 32, 3), np.arange(count) * 2 % 3


def problem(model, folder):
    if model == "lstm":
        (folder / "conll2000").mkdir(exist_ok=True)
        text = "The DT\nbits NNS\nare VBP\nfew JJ\n\nFew JJ\nbits NNS\n\n"
        text += "They PRP\nare VBP\nours PRP\n\n"
        for name in ("train", "test"):
            (folder / f"conll2000/{name}.txt").write_text(text * 3)
        return {"dataset": "conll2000", "data_dir": folder, "batch_size": 4}
    if model == "lenet":
        return {"dataset": images(10), "batch_size": 4}
    if model == "resnet":
        return {"dataset": images(4), "batch_size": 2, "n_epochs": 1, "alpha": 0.001}
    hidden = {"hidden": [9, 5]} if model == "mlp" else {}
    return {"dataset": "synthetic", "samples": 70, "features": 37, "batch_size": 20} | hidden


def digest(model, options, folder):
    common = {"n_epochs": 2, "T": 3, "alpha": 0.05, "momentum": 0.5, "reg": 0.01, "shuffle": False}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)
        run = halp.train(model=model, **common | problem(model, folder) | options)
    assert run.outcome == "finished", (model, options)
    sha = hashlib.sha256()
    for name, values in sorted((run.parameters | run.buffers).items()):
        sha.update(name.encode() + values.astype("<f8").tobytes())
    return sha.hexdigest()[:12]


def digests(model, folder):
    return {name: digest(model, options, folder) for name, options in CASES[model].items()}


@pytest.mark.parametrize("model", CASES)
def test_the_final_weights_are_those_recorded(model, tmp_path):
    assert digests(model, tmp_path) == json.loads(RECORD.read_text())[model]


if __name__ == "__main__":
    record = json.loads(RECORD.read_text()) if RECORD.exists() else {}
    with tempfile.TemporaryDirectory() as scratch:
        record = {model: digests(model, Path(scratch)) | record.get(model, {}) for model in CASES}
    RECORD.write_text(json.dumps(record, indent=1) + "\n")
