"""From a NumPy function to the operations, arrays and parameters of a C++ TracedFunction."""

import functools
import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from . import _traced_functions  # noqa: F401  It tells Traced which NumPy functions it takes.
from ._arrays import Array, dense, is_sparse, sparse_rows, to_carrier
from ._core import InputError
from ._tracer import Traced, matmul, reshape, view

_MOST_INDICES = 2**24  # The graph's indices are floats.


class _Data(np.ndarray[Any, Any]):
    """An array whose method `dot`, unlike NumPy's, lets a traced operand act."""

    def dot(self, other: Any) -> Any:  # type: ignore[override]
        return np.dot(self, other)


@functools.cache
def _sparse_data(base: type) -> type:
    """The same for a class of SciPy's sparse matrices."""

    def product(name: str) -> Callable[[Any, Any], Any]:
        usual = getattr(base, name)
        return lambda x, other: matmul(x, other) if isinstance(other, Traced) else usual(x, other)

    names = ["__matmul__", "dot"]
    if issubclass(base, sys.modules["scipy.sparse"].spmatrix):
        names.append("__mul__")
    return type(base.__name__, (base,), {name: product(name) for name in names})


def _for_tracing(x: Any) -> Any:
    if is_sparse(x):
        kind: Any = type(x)
        return _sparse_data(kind)(x)
    if not isinstance(x, np.ndarray):
        return x
    x = x.view(_Data)
    x.flags.writeable = False
    return x


def _in_order(result: Traced) -> list[Traced]:
    """The operations that a result needs, each after its operands. Leaves are left out."""
    found: dict[int, Traced] = {}
    pending = [result]
    while pending:
        x = pending.pop()
        if x.operands and x.serial not in found:
            found[x.serial] = x
            pending += x.operands
    return [found[serial] for serial in sorted(found)]


def _example_axes(operations: Sequence[Traced], examples: int) -> dict[int, int | None] | None:
    """The axis along which each operation has the examples, found from the losses backwards.

    None if a loss depends on other examples than its own, as it does through a mean over them.
    """
    axes: dict[int, int | None] = {operations[-1].serial: 0}
    for y in reversed(operations):
        axis = axes[y.serial]
        if axis is not None and axis not in y.sources:
            return None
        sources = [None] * len(y.operands) if axis is None else y.sources[axis]
        for x, own in zip(y.operands, sources, strict=True):
            if x.operands and axes.setdefault(x.serial, own) != own:
                return None
            if x.op in ("array", "sparse") and own is None and examples in x.shape:
                return None
    return axes


def _identity(value: Any) -> object:
    """What two handles to the same numbers share."""
    if is_sparse(value):
        return id(value)
    return value.__array_interface__["data"][0], value.shape, value.strides, value.dtype


class Program:
    """A traced function.

    Where it multiplies a matrix of examples by some of the weights, and uses those nowhere else,
    they become the first parameter and the matrix the first array. The solver can then whiten it.
    """

    def __init__(self, function: Callable[..., Any], x0: Array, data: Sequence[Any]) -> None:
        self.operations: list[tuple[str, tuple[int, ...], tuple[float, ...]]] = []
        self.arrays: list[tuple[Sequence[int], Array, bool, bool, Array, Array]] = []
        self._places: dict[object, int] = {}
        self._array_places: dict[object, int] = {}
        self._held: list[Any] = []  # No array's address may be used again for another.

        losses = self._trace(function, x0, data)
        self.examples = len(losses)
        traced = _in_order(losses)
        self._axes = _example_axes(traced, self.examples) if self.examples > 1 else None
        products = self._linear_products(traced, x0.size)
        self.linear = bool(products)
        self._split_weights(x0.ravel(), products)
        nodes = self._add_linear_products(products)
        for y in traced:
            if y.serial not in nodes:
                nodes[y.serial] = self._add_operation(y, nodes)
        self._add("reshape", [nodes[losses.serial]], [-1])

    @staticmethod
    def _trace(function: Callable[..., Any], x0: Array, data: Sequence[Any]) -> Traced:
        losses = function(view(np.arange(x0.size).reshape(x0.shape)), *map(_for_tracing, data))
        if not isinstance(losses, Traced):
            raise InputError(
                f"the function returned {type(losses).__name__}, not an array that depends on the "
                "weights. It must return one loss for each example"
            )
        if losses.size == 0 or losses.size != (losses.shape or [1])[0]:
            raise InputError(
                f"the function returned the shape {losses.shape}, but must return one loss for "
                "each example, and there must be one. Did a row broadcast against a column?"
            )
        result: Traced = reshape(losses, -1) * 1.0  # An operation, even if the losses are a leaf.
        return result

    def _axis(self, y: Traced) -> int | None:
        return None if self._axes is None else self._axes[y.serial]

    def _linear_products(self, traced: Sequence[Traced], weights: int) -> list[Traced]:
        """The products of the largest matrix of examples with weights that are used only there."""
        products = [
            y
            for y in traced
            if y.op == "matmul"
            and [x.op for x in y.operands] in (["array", "view"], ["sparse", "view"])
            and y.ndim == 2
            and y.size > 0 < y.operands[0].size
            and (self._axes is None or self._axis(y) == 0)
        ]
        if not products:
            return []
        largest = _identity(max((y.operands[0] for y in products), key=lambda x: x.size).value)
        products = [y for y in products if _identity(y.operands[0].value) == largest]
        serials = {y.serial for y in products}
        uses = np.bincount(self._columns(products).ravel(), minlength=weights)
        others = (x for y in traced if y.serial not in serials for x in y.operands)
        shared = uses.max() > 1 or any(uses[x.value].any() for x in others if x.op == "view")
        return [] if shared else products

    @staticmethod
    def _columns(products: Sequence[Traced]) -> Array:
        """The indices of the different columns of weights in some products, one in each row."""
        columns = {c.tobytes(): c for y in products for c in y.operands[1].value.T}
        return np.stack(list(columns.values()))

    def _split_weights(self, x0: Array, products: Sequence[Traced]) -> None:
        parts = {"weights": self._columns(products)} if products else {}
        others = np.delete(np.arange(x0.size), parts["weights"].ravel() if products else [])
        if others.size:
            parts["others" if products else "weights"] = others
        self.parameters = [(name, part.shape, dense(x0[part])) for name, part in parts.items()]
        #: For each weight as the solver lays them out, its place in x0.
        self.order = np.concatenate([part.ravel() for part in parts.values()])
        self._others = others

    def _add(self, name: str, operands: Sequence[int] = (), numbers: Sequence[float] = ()) -> int:
        operation = name, tuple(operands), tuple(numbers)
        if self._places.setdefault(operation, len(self.operations)) == len(self.operations):
            self.operations.append(operation)
        return self._places[operation]

    def _add_linear_products(self, products: Sequence[Traced]) -> dict[int, int]:
        if not products:
            return {}
        columns = {c.tobytes(): i for i, c in enumerate(self._columns(products))}
        weights = self._add("transpose", [self._add("parameter", [], [0])], [1, 0])
        whole = self._add_product(products[0].operands[0], self._axis(products[0]), weights)
        self._array_places.clear()  # Any other use of the matrix needs it as it was given.
        return {
            y.serial: self._add(
                "take", [whole], [1, *(columns[c.tobytes()] for c in y.operands[1].value.T)]
            )
            for y in products
        }

    def _add_product(self, x: Traced, axis: int | None, right: int) -> int:
        if x.op == "sparse":
            return self._add("sparse_matmul", [right], [self._array(x.value, axis == 0, False)])
        place = self._array(x.value, axis == 0, False)
        return self._add("matmul", [self._add("array", [], [place]), right])

    def _add_operation(self, y: Traced, nodes: dict[int, int]) -> int:
        axis = self._axis(y)
        sources = [None] * len(y.operands) if axis is None else y.sources[axis]
        operands = [
            nodes[x.serial] if x.operands else self._add_leaf(x, own, exact=y.op != "matmul")
            for x, own in zip(y.operands, sources, strict=True)
            if x.op != "sparse"
        ]
        if y.operands[0].op == "sparse":
            return self._add_product(y.operands[0], sources[0], operands[0])
        if y.op == "reshape":
            return self._add(
                y.op, operands, [-1 if a == axis else n for a, n in enumerate(y.shape)]
            )
        return self._add(y.op, operands, y.numbers)

    def _add_leaf(self, x: Traced, axis: int | None, exact: bool) -> int:
        if x.op == "array" and not x.shape:
            return self._add("number", [], [float(x.value)])
        if x.size == 0:
            raise InputError(f"the function uses an empty array, of shape {x.shape}")
        value = x.value
        if x.op == "view":
            value = np.searchsorted(self._others, value)
            others = self._add("parameter", [], [len(self.parameters) - 1])
            if axis is None:
                taken = self._add("take", [others], [0, *np.ravel(value).tolist()])
                return self._add("reshape", [taken], x.shape)
        value = value if axis is None else np.moveaxis(value, axis, 0)
        exact = x.op == "view" or (exact and x.truth)
        node = self._add("array", [], [self._array(value, axis is not None, exact)])
        if x.op == "view":
            node = self._add("embedding", [others, node])
        if not axis:
            return node
        return self._add("transpose", [node], [*range(1, axis + 1), 0, *range(axis + 1, x.ndim)])

    def _array(self, value: Any, per_example: bool, exact: bool) -> int:
        key = _identity(value), per_example, exact
        if key in self._array_places:
            return self._array_places[key]
        self._held.append(value)
        if is_sparse(value):
            numbers, starts, columns = sparse_rows(value, "the data")
        else:
            numbers = dense(to_carrier(value, "the data"), np.float64).ravel()
            starts = columns = np.empty(0)
        if np.isnan(numbers).any():
            raise InputError(f"the data hold NaN, in an array of shape {value.shape}")
        if exact and numbers.max() >= _MOST_INDICES:
            raise InputError("the data can index at most 2^24 weights")
        self.arrays.append((value.shape, numbers, per_example, exact, starts, columns))
        return self._array_places.setdefault(key, len(self.arrays) - 1)
