"""Runs PyTorch's exporter, and puts back what it loses of a module's training."""

import importlib
import traceback
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ._core import InputError

onnx = importlib.import_module("onnx")

_FLOAT32_MAX = torch.finfo(torch.float32).max
_FLOAT64_MAX = torch.finfo(torch.float64).max
#: The modules that take a hint that their mask is causal, with its keyword and its place.
_CAUSAL_HINTS = (
    (torch.nn.TransformerEncoder, "is_causal", 3),
    (torch.nn.TransformerDecoder, "tgt_is_causal", 6),
)


def export(module: Any, batch: Any, trained: set[str]) -> Any:
    """An `onnx.ModelProto`, in which all parameters but the `trained` are marked as frozen."""
    for part in module.modules():
        for kind, keyword, place in _CAUSAL_HINTS:
            if type(part).forward is kind.forward:
                part.register_forward_pre_hook(partial(_no_hint, keyword, place), with_kwargs=True)
    try:
        program: Any = torch.onnx.export(
            module,
            (batch,),
            dynamo=True,
            optimize=False,
            verbose=False,
            dynamic_shapes=({0: torch.export.Dim.AUTO},),
            custom_translation_table={torch.ops.aten.bernoulli.p: _bernoulli},
        )
    except torch.onnx.OnnxExporterError as error:
        raise InputError(f"PyTorch cannot export the module to ONNX: {_describe(error)}") from error
    graph = program.model.graph
    for name, _ in module.named_parameters(remove_duplicate=False):
        if name in graph.initializers:
            graph.initializers[name].metadata_props["halp.requires_grad"] = str(name in trained)
    # A trace has the paths of the user's files, which are no part of a model.
    for node in graph.all_nodes():
        node.metadata_props.pop("pkg.torch.onnx.stack_trace", None)
    model = program.model_proto
    _mend_scalars(model, program.exported_program)
    return model


def _no_hint(keyword: str, place: int, _module: Any, args: Any, kwargs: Any) -> Any:
    """Without the hint the module reads its mask to find out, which the exporter cannot follow."""
    return args, kwargs if len(args) > place else kwargs | {keyword: bool(kwargs.get(keyword))}


def _describe(error: BaseException) -> str:
    """The first cause, and where in the module's code it arose."""
    while error.__cause__ is not None:
        error = error.__cause__
    text = str(error).strip().partition("\n")[0]
    if "data-dependent" in text:
        text = "it branches on a tensor's values, or takes a shape from them"
    library = Path(torch.__file__).parent
    frames = traceback.extract_tb(error.__traceback__)
    own = [frame for frame in frames if not Path(frame.filename).is_relative_to(library)]
    if all(frame.name != "forward" for frame in own):
        return text
    return f"{text} (in {own[-1].name}, at {own[-1].filename}:{own[-1].lineno})"


def _bernoulli(self: Any, p: float) -> Any:
    """The masks of Dropout2d and of stochastic depth: 1 with the probability p, and else 0.

    As p times a dropout of ones, a mask is its mean in evaluation, so that x·mask/p is x.
    """
    op = importlib.import_module("onnxscript").opset18

    def double(x: float) -> Any:
        return op.Constant(value=onnx.numpy_helper.from_array(np.array(x, np.float64)))

    ones = op.Expand(op.CastLike(double(1), self), op.Shape(self))
    return op.Mul(op.Dropout(ones, double(1 - p), True)[0], op.CastLike(double(p), self))


def _mend_scalars(model: Any, program: Any) -> None:
    """The exporter rounds the 0.1 of `x * 0.1` to float32, and then casts that to float64.

    A mask's `finfo(float64).min` becomes float32's. Arithmetic in float32 would make it infinite,
    and so NaN of `0 * min` and of a row that is masked throughout.
    """
    written: list[object] = []
    for node in program.graph.nodes:
        torch.fx.node.map_aggregate((node.args, node.kwargs), written.append)
    with np.errstate(over="ignore"):
        exact = {float(np.float32(x)): x for x in written if isinstance(x, float)}
    widened = {node.input[0] for node in model.graph.node if node.op_type in ("Cast", "CastLike")}
    for node in model.graph.node:
        if node.op_type != "Constant":
            continue
        value = onnx.helper.get_attribute_value(node.attribute[0])
        if isinstance(value, onnx.TensorProto):
            value = onnx.numpy_helper.to_array(value)
        value = np.asarray(value)
        if value.size != 1 or value.dtype.kind != "f":
            continue
        number = (
            exact.get(value.item(), value.item()) if node.output[0] in widened else value.item()
        )
        if abs(number) == _FLOAT64_MAX:
            number = np.copysign(_FLOAT32_MAX, number)
        if number != value.item():
            double = onnx.numpy_helper.from_array(np.full(value.shape, number))
            node.attribute[0].CopyFrom(onnx.helper.make_attribute("value", double))
