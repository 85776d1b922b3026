"""What a module remembers of each operand: the tally for its report, and a delayed scale's history.

That is one buffer with a row for each operand. The operators change it without telling PyTorch, as
batch norm's old operator does its statistics. So autograd, `torch.func` and compiled graphs all see
pure functions, and no pass needs the host. It is float64, held as int64 so that `model.half()`
leaves it alone.
"""

from typing import Any

from ._core import InputError
from ._scales import Quantizer
from ._torch_library import torch

Tensor = Any

#: The fields of the C++ QuantizeTally, with which a row starts.
TALLY = ("elements", "nonfinite", "signal", "error", "underflow", "clipped")
_LOG = 64  # How many passes back a recomputation can reach.
_SIZES = (len(TALLY), 1, _LOG, _LOG)  # The tally, the amax in force, and the log's two columns.


def new(operands: int, history: int, device: Any = None) -> Tensor:
    length = sum(_SIZES) + history if history else len(TALLY)
    with torch.inference_mode(False):
        return torch.zeros(operands, length, dtype=torch.int64, device=device)


def rows(state: Tensor) -> Tensor:
    """The buffer's numbers. The kernels write to a row by its address."""
    if state.dtype != torch.int64 or state.stride(-1) != 1:
        raise InputError(
            f"a layer's halp buffer has become {state.dtype}, as under Module.type(). Cast the "
            "model with to() instead, or convert it afterwards"
        )
    return state.data.view(torch.float64)


def fingerprint(x: Tensor) -> Tensor:
    """The sum of a carrier's bits, which tells one pass's input from another's.

    Its amax would not: that of attention's probabilities, or of a ReLU6, is the same in each pass.
    """
    return x.reshape(-1).view(torch.int32).sum()[None].double()


def delayed_amax(row: Tensor, quantizer: Quantizer, seen: Tensor, key: Tensor | None) -> Tensor:
    """The amax from which this pass takes its scale. The operand's own, `seen`, joins the history.

    A forward pass has a `key`: the fingerprint of the layer's input. One that runs during a
    backward pass is a checkpoint's recomputation. It changes nothing, and gets the amax of the
    latest pass with its key, or else of the latest of all.
    """
    _, in_force, keys, used, rest = row.split([*_SIZES, len(row) - sum(_SIZES)])
    history, amax = rest[: quantizer.history], in_force.clone()
    if key is not None:
        if torch._C._current_graph_task_id() != -1:
            return used.gather(0, (keys == key).int().argmax()[None])
        keys.copy_(torch.cat([key, keys[:-1]]))
        used.copy_(torch.cat([amax, used[:-1]]))
    history.copy_(torch.where(seen == 0, history, torch.cat([seen, history[:-1]])))
    greatest = history.max() * 2.0**quantizer.margin
    in_force.copy_(torch.where(greatest.isfinite(), greatest, amax))
    return amax
