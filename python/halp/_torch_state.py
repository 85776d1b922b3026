"""What a module remembers of each operand: the tally for its report, and a delayed scale's history.

That is one buffer with a row for each operand. The operators change it without telling PyTorch, as
batch norm's old operator does its statistics. So autograd, `torch.func` and compiled graphs all see
pure functions, and no pass needs the host. It is float64, held as int64 so that `model.half()`
leaves it alone.
"""

from typing import Any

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
    return state.data.view(torch.float64)


def delayed_amax(
    row: Tensor, quantizer: Quantizer, seen: Tensor, key: Tensor, forward: bool
) -> Tensor:
    """The amax from which this pass takes its scale. The operand's own, `seen`, joins the history.

    A forward pass that runs during a backward one is a checkpoint's recomputation. It changes
    nothing, and gets the amax of the pass that it repeats. That is known by its `key`: the amax of
    the layer's input.
    """
    _, in_force, keys, used, rest = row.split([*_SIZES, len(row) - sum(_SIZES)])
    history, amax = rest[: quantizer.history], in_force.clone()
    if forward and torch._C._current_graph_task_id() != -1:
        matches = keys == key
        return torch.where(matches.any(), used.gather(0, matches.int().argmax()[None]), amax)
    keys.copy_(torch.cat([key, keys[:-1]]))
    used.copy_(torch.cat([amax, used[:-1]]))
    history.copy_(torch.where(seen == 0, history, torch.cat([seen, history[:-1]])))
    greatest = history.max() * 2.0**quantizer.margin
    in_force.copy_(torch.where(greatest.isfinite(), greatest, amax))
    return amax
