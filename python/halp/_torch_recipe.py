"""A recipe: how the three products of a layer's training step are rounded and summed."""

import dataclasses
import json
from dataclasses import KW_ONLY, dataclass
from typing import Any, TypeAlias

from . import _core, _scales
from ._core import InputError

#: The three products, each with the names of its two operands.
PRODUCTS = {
    "forward": ("input", "weight"),
    "input_gradient": ("gradient", "weight"),
    "weight_gradient": ("gradient", "input"),
}


@dataclass(frozen=True)
class Hadamard:
    """A transform that spreads outliers: each run of terms is multiplied by diag(signs)·H/√size.

    It is orthogonal, so both operands of a product must have the same. Zeros fill a short run.
    """

    size: int = 16  #: A power of two, from 2 to 256.
    signs: str | None = None  #: A "+" or "-" for each term. None draws them for each product.
    format: str | None = None  #: To which the result is rounded, before it is quantised.

    def __post_init__(self) -> None:
        if not isinstance(self.size, int) or self.size not in [2**n for n in range(1, 9)]:
            raise InputError(f"size is {self.size!r}, but must be a power of two from 2 to 256")
        signs = "+" * self.size if self.signs is None else self.signs
        if not isinstance(signs, str) or len(signs) != self.size or signs.strip("+-"):
            raise InputError(f"signs must be {self.size} of '+' and '-', not {self.signs!r}")
        if self.format is not None:
            info = _core.describe_format(self.format)
            if info["block_size"] or not info["fits_float32"]:
                raise InputError(
                    f"a transform's result takes a scalar format within float32, not {self.format}"
                )


@dataclass(frozen=True)
class Operand:
    """How one factor of a product is quantised."""

    format: str  #: Such as "e4m3fn", "int8" or "mxfp4".
    #: A number, "amax", "delayed" or another library's rule, such as "torchao".
    scale: _scales.Scale = None
    #: What shares a scale: the tensor or block (None), a whole sum ("row"), n terms, or (rows, n).
    tile: _scales.Tile = None
    rounding: str = "near"  #: Such as "stoc".
    transform: Hadamard | None = None  #: Applied along the sums, before all else.
    history: int = 1024  #: The passes whose amax a delayed scale remembers.
    margin: int = 0  #: A delayed scale leaves room for values 2^margin times as great.

    def __post_init__(self) -> None:
        if not (self.transform is None or isinstance(self.transform, Hadamard)):
            raise InputError(f"transform must be a Hadamard or None, not {self.transform!r}")
        if isinstance(self.tile, list):
            object.__setattr__(self, "tile", tuple(self.tile))
        quantizer_of(self)


def spec_of(operand: Operand) -> str:
    return _scales.spec(
        operand.format, operand.scale, operand.tile, operand.history, operand.margin
    )


def quantizer_of(operand: Operand) -> _scales.Quantizer:
    return _scales.quantizer(spec_of(operand), operand.rounding, False)


_One: TypeAlias = Operand | str | None
Operands: TypeAlias = _One | tuple[_One, _One]


@dataclass(frozen=True)
class Recipe:
    """How a layer Y = X·Wᵀ rounds the operands of its three products, and sums them.

    Each product takes a pair of operands, or one for both. An operand is an `Operand`, the name of
    a format, or None to leave it as it is. Each is quantised afresh from the unrounded tensor. G is
    the gradient of Y. `dataclasses.replace` makes a variant of a recipe.
    """

    forward: Operands = None  #: X and W, summed over the input features.
    input_gradient: Operands = None  #: G and W, summed over the output features.
    weight_gradient: Operands = None  #: G and X, summed over the tokens.
    _: KW_ONLY
    #: An accumulator such as "h100", or one for each product. None leaves the sums to PyTorch.
    accumulate: str | tuple[str | None, str | None, str | None] | None = None
    name: str = "a recipe"  #: For messages.
    source: str = ""  #: Where it was published, and how halp's form differs.
    #: Whether its quantisers were compared with their source's own code, bit for bit.
    checked: bool = False

    def __post_init__(self) -> None:
        sums = self.accumulate
        if isinstance(sums, list):
            object.__setattr__(self, "accumulate", tuple(sums))
        if not (
            sums is None
            or isinstance(sums, str)
            or (isinstance(sums, (tuple, list)) and len(sums) == 3)
        ):
            raise InputError(f"accumulate must be a name, or one for each product, not {sums!r}")
        for name in PRODUCTS:
            object.__setattr__(self, name, _pair(getattr(self, name), name))
        for name, (pair, accumulate) in zip(PRODUCTS, products_of(self), strict=True):
            transforms = [x and x.transform and (x.transform.size, x.transform.signs) for x in pair]
            if transforms[0] != transforms[1]:
                raise InputError(
                    f"the operands of {name} need the same transform, or their product would change"
                )
            if accumulate is not None:
                a, b = (quantizer_of(x or Operand("fp32")).core for x in pair)
                try:
                    _core.Multiplier(a, b, accumulate)
                except InputError as error:
                    raise InputError(f"in {name}: {error}") from None


def _pair(operands: Any, name: str) -> tuple[Operand | None, ...]:
    pair = tuple(operands) if isinstance(operands, (tuple, list)) else (operands, operands)
    if len(pair) != 2 or not all(x is None or isinstance(x, Operand | str) for x in pair):
        raise InputError(
            f"{name} must be an Operand, a format or None, or a pair of them, not {operands!r}"
        )
    return tuple(Operand(x) if isinstance(x, str) else x for x in pair)


def products_of(recipe: Recipe) -> list[tuple[tuple[Operand | None, Operand | None], str | None]]:
    """Each product's operands and accumulator."""
    sums = recipe.accumulate if isinstance(recipe.accumulate, tuple) else [recipe.accumulate] * 3
    return [(getattr(recipe, name), each) for name, each in zip(PRODUCTS, sums, strict=True)]


def as_text(recipe: Recipe) -> str:
    """What a graph needs of a recipe, as JSON: for each product, its operands and accumulator."""

    def fields(x: Operand | None) -> Any:
        return x and [spec_of(x), x.rounding, x.transform and dataclasses.astuple(x.transform)]

    return json.dumps([[fields(a), fields(b), sums] for (a, b), sums in products_of(recipe)])
