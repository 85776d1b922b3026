"""A format with its scale and tile, from the user's keywords to what the kernels take.

In between they are one string, a *spec*, because PyTorch's operators can carry strings in a graph.
Without a scale or a tile, a spec is the format's name.
"""

import difflib
import functools
import math
import numbers
from dataclasses import dataclass
from typing import Any, TypeAlias

from . import _core
from ._core import InputError
from ._scalar_format import checked_name

Scale: TypeAlias = float | str | None
Tile: TypeAlias = int | tuple[int, int] | str | None
#: The fields of the C++ TileLayout: arrays, matrices, rows, columns, tile rows and tile columns.
Tiles: TypeAlias = tuple[int, int, int, int, int, int]

#: In a spec, the scale that is an array with a number for each element.
EACH = "*"
_WHOLE = 0  # A tile's extent, if it is all that there is.


def spec(format: str, scale: Any, tile: Any, history: int = 1024, margin: int = 0) -> str:
    """Checks the keywords' types, and joins them. `torch.compile` can follow this."""
    format = checked_name(format, "format")
    if "|" in format:
        raise InputError(f"unknown format {format!r}")
    if scale is None and tile is None:
        return format
    if isinstance(scale, numbers.Real) and not isinstance(scale, bool):
        scale = f"={float(scale)!r}"
    elif scale is not None and not (isinstance(scale, str) and scale and "|" not in scale):
        raise InputError(f"scale must be a number, or a name such as 'amax', not {scale!r}")
    if not (_is_count(history) and history <= 2**20):
        raise InputError(f"history is {history!r}, but must be a whole number from 1 to 2^20")
    if not (isinstance(margin, int) and 0 <= margin <= 64):
        raise InputError(f"margin is {margin!r}, but must be a whole number from 0 to 64")
    return f"{format}|{scale or ''}|{_tile_text(tile)}|{history}|{margin}"


def _is_count(x: object) -> bool:
    return isinstance(x, numbers.Integral) and not isinstance(x, bool) and int(x) >= 1


def is_matrix_tile(tile: object) -> bool:
    """Whether this is one 2-D tile, rather than a length or a pair of tiles."""
    return isinstance(tile, (tuple, list)) and len(tile) == 2 and all(_is_count(n) for n in tile)


def _tile_text(tile: Any) -> str:
    if tile is None:
        return ""
    if isinstance(tile, str) and tile == "row":
        return f"1x{_WHOLE}"
    if _is_count(tile):
        return f"1x{int(tile)}"
    if is_matrix_tile(tile):
        return f"{int(tile[0])}x{int(tile[1])}"
    raise InputError(f"tile must be 'row', a length or a pair of lengths, not {tile!r}")


@dataclass(frozen=True)
class Quantizer:
    """A spec and a mode, checked."""

    core: _core.Quantizer
    format: str
    fits_float32: bool
    stochastic: bool
    has_scale: bool  #: Beyond a block format's own.
    tile: tuple[int, int]  #: Its extents across the sums and along them.
    number: float | None  #: A given scale.
    factor: float  #: A given tensor factor, or 0.
    history: int  #: The passes that a delayed scale remembers, or 0.
    margin: int

    def stack_tiles(self, shape: tuple[int, ...], transposed: bool, separately: bool) -> Tiles:
        """For [count, rows, columns]. `separately` makes each matrix a tensor of its own."""
        count, rows, columns = shape
        arrays, matrices = (count, 1) if separately else (1, count)
        if self.tile == (_WHOLE, _WHOLE):
            size = matrices * rows * columns
            return arrays, 1, 1, size, 1, size
        high, wide = self.tile[::-1] if transposed else self.tile
        return (
            arrays,
            matrices,
            rows,
            columns,
            min(high or rows, rows),
            min(wide or columns, columns),
        )

    def array_tiles(self, shape: tuple[int, ...], axis: int | None) -> Tiles:
        """For a whole array, whose tiles run along an axis or lie on its last two."""
        if self.tile == (_WHOLE, _WHOLE):
            return self.stack_tiles((1, 1, math.prod(shape)), False, False)
        if self.tile[0] == 1:
            outer, length, inner = block_layout(shape, -1 if axis is None else axis)
            if inner == 1:
                return self.stack_tiles((1, outer, length), False, False)
            return self.stack_tiles((outer, length, inner), True, False)
        if axis not in (None, -1, len(shape) - 1):
            raise InputError(f"a 2-D tile lies on the last two axes, so axis={axis} cannot hold")
        *stack, rows, columns = 1, 1, *shape
        return self.stack_tiles((math.prod(stack), rows, columns), False, False)


def block_layout(shape: tuple[int, ...], axis: int) -> tuple[int, int, int]:
    """The shape as [outer, length, inner], with the axis in the middle."""
    shape = shape or (1,)
    if not -len(shape) <= axis < len(shape):
        raise InputError(f"axis is {axis}, but x has the shape {shape}")
    axis %= len(shape)
    return math.prod(shape[:axis]), shape[axis], math.prod(shape[axis + 1 :])


def tile_along(scale: Any, tile: Any, axis: int | None) -> Any:
    """The tile, where an axis without one asks for a scale for each line along it."""
    return "row" if tile is None and axis is not None and isinstance(scale, str) else tile


@functools.lru_cache(maxsize=1024)
def quantizer(spec: str, rounding: str, saturate: bool) -> Quantizer:
    format, scale, tile, history, margin = spec.split("|") if "|" in spec else (spec, *[""] * 4)
    info = _core.describe_format(format)
    number = float(scale[1:]) if scale.startswith("=") else None
    if number is not None and not 0 < number < math.inf:
        raise InputError(f"scale is {number}, but must be positive and finite")
    factor = 0.0
    if number is not None and info["has_tensor_factor"] and info["dialect"] != "te":
        fp32 = _core.Arithmetic("fp32", "near", True)
        factor, number, scale = max(fp32.round_number(number, 0), 2.0**-149), None, ""
    rule = _rule_of(scale)
    core = _core.Quantizer(format, rounding, saturate, rule)
    if tile and not info["block_size"] and (rule in ("none", "given") or scale == "delayed"):
        raise InputError(
            "a tile, or an axis, says which elements share a scale that is found from them, as "
            "with scale='amax'. A given or a delayed scale is the whole tensor's"
        )
    if tile:
        across, along = map(int, tile.split("x"))
    elif info["block_size"] or scale == EACH:
        across, along = 1, info["block_size"] or 1
    else:
        across = along = _WHOLE
    return Quantizer(
        core,
        format,
        info["fits_float32"],
        _core.is_stochastic(rounding),
        rule != "none",
        (across, along),
        number,
        factor,
        int(history) if scale == "delayed" else 0,
        int(margin or 0),
    )


def _rule_of(scale: str) -> str:
    if not scale:
        return "none"
    if scale == EACH or scale.startswith("="):
        return "given"
    names = [*_core.scale_rules, "delayed"]
    if scale not in names:
        (nearest,) = difflib.get_close_matches(scale, names, 1, 0)
        raise InputError(
            f"unknown scale {scale!r}: did you mean {nearest!r}? It is a number, or one of "
            + ", ".join(names)
        )
    return "te" if scale == "delayed" else scale


def without_history(spec: str, rounding: str, saturate: bool) -> Quantizer:
    """The quantiser, for a function, which remembers nothing from call to call."""
    found = quantizer(spec, rounding, saturate)
    if found.history:
        raise InputError(
            "a delayed scale comes from earlier calls, so it needs a module that remembers them: "
            "halp.torch.Quantize, or halp.torch.convert"
        )
    return found
