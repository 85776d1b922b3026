"""Small ONNX files, written in ONNX's own text format."""

import numpy as np
import pytest

onnx = pytest.importorskip("onnx")

MLP = """(float[N, 12] x) => (float[N, 10] y) {
    [Hidden] h = Gemm(x, w1, b1)
    [act] a = Gelu(h)
    [head] y = MatMul(a, w2)
}"""
MLP_WEIGHTS = {"w1": (12, 6), "b1": (6,), "w2": (6, 10)}


def model_of(text=MLP, weights=MLP_WEIGHTS, seed=0):
    """`weights` has the shape of each that is to be random, or else its values."""
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 20]> net {text}')
    random = np.random.default_rng(seed)
    for name, values in weights.items():
        if isinstance(values, tuple):
            values = random.normal(0, 0.3, values).astype(np.float32)
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(values), name))
    return model


def write(path, *arguments, **options):
    onnx.save(model_of(*arguments, **options), path)
    return path
