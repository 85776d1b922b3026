"""Finds the layers of a model that can take a recipe, and says what became of each."""

import collections
import dataclasses
import difflib
import fnmatch
import re
import sys
from collections.abc import Iterable
from typing import Any, TypeVar

from . import _torch_attention, _torch_layers
from ._core import InputError
from ._torch_layers import Converted
from ._torch_library import torch
from ._torch_presets import recipes
from ._torch_recipe import Operand, Recipe

_Model = TypeVar("_Model")
nn = torch.nn


def convert(
    model: _Model,
    recipe: Recipe | Operand | str | None,
    *,
    skip: Iterable[str] = (),
    attention: bool | Iterable[str] = False,
    accumulate: str | tuple[str | None, str | None, str | None] | None = None,
    quiet: bool = False,
) -> _Model:
    """Makes a model's linear layers and convolutions follow a recipe, in place, and returns it.

    The parameters, the hooks and the state dict stay as they are. It prints what it converted, and
    which layers with a matrix of weights it left. A second call replaces the first one's recipe.

    Args:
        model: Any `torch.nn.Module`, or one layer.
        recipe: A `Recipe`, or the name of one in `recipes`. A format's name or an `Operand` serves
            all six operands. None gives the layers back their own arithmetic.
        skip: Modules to leave as they are, with all inside them. Each is a name as in
            `named_modules()`, or its end after a dot, and may hold `*`.
        attention: Also convert the two products of attention, in the innermost modules that have
            "attention" or "attn" in the name of their class. Or else name them, as in `skip`.
        accumulate: In place of the recipe's accumulator, such as "h100".
        quiet: Print nothing.

    Raises:
        InputError: For a bad recipe, a name that fits no module, or a model with nothing to
            convert. The model is then unchanged.
    """
    if not isinstance(model, nn.Module):
        raise InputError(f"model must be a torch.nn.Module, not {type(model).__name__}")
    if recipe is None and accumulate is not None:
        raise InputError("accumulate needs a recipe or a format, such as 'bf16', for its factors")
    chosen = None if recipe is None else _recipe_of(recipe, accumulate)
    skipped = {x for module in _named(model, skip, "skip") for x in module.modules()}
    if chosen is None:
        for module in set(model.modules()) - skipped:
            _torch_layers.restore(module)
        _torch_layers.keep_tensors_dense(model)
        return model

    plans, left = _plan(model, skipped, _attending(model, attention))
    if not plans:
        raise InputError(f"the model has no layer to convert. {_left_text(left)}".strip())
    devices = {module: _device_of(module, model) for module in plans}
    for module in model.modules():
        if module in skipped:
            continue
        _torch_layers.restore(module)
        if module in plans:
            _torch_layers.install(module, *plans[module], chosen, devices[module])
    _torch_layers.keep_tensors_dense(model)
    if not quiet:
        counts = collections.Counter(type(module).__name__ for module in plans)
        done = ", ".join(f"{count} {name}" for name, count in counts.items())
        sums = f" with {chosen.accumulate} sums" if chosen.accumulate else ""
        print(f"Converted to {chosen.name}{sums}: {done}. {_left_text(left)}".strip())
    return model


def _recipe_of(recipe: object, accumulate: Any) -> Recipe:
    if isinstance(recipe, str) and "/" in recipe:
        if recipe not in recipes:
            (nearest,) = difflib.get_close_matches(recipe, list(recipes), 1, 0)
            raise InputError(
                f"unknown recipe {recipe!r}: did you mean {nearest!r}? The presets are "
                + ", ".join(recipes)
            )
        recipe = recipes[recipe]
    elif isinstance(recipe, str | Operand):
        name = recipe if isinstance(recipe, str) else recipe.format
        recipe = Recipe(recipe, recipe, recipe, name=name)
    if not isinstance(recipe, Recipe):
        raise InputError(f"recipe must be a Recipe, an Operand, a name or None, not {recipe!r}")
    return recipe if accumulate is None else dataclasses.replace(recipe, accumulate=accumulate)


def _named(model: Any, patterns: Iterable[str], keyword: str) -> set[Any]:
    modules = dict(model.named_modules(remove_duplicate=False))
    found = set()
    for pattern in [patterns] if isinstance(patterns, str) else patterns:
        if not isinstance(pattern, str):
            raise InputError(f"{keyword} takes the names of modules, not {pattern!r}")
        fits = [
            module
            for name, module in modules.items()
            if fnmatch.fnmatchcase(name, pattern) or fnmatch.fnmatchcase(name, f"*.{pattern}")
        ]
        if not fits:
            (nearest,) = difflib.get_close_matches(pattern, list(modules), 1, 0)
            raise InputError(f"{keyword} names no module {pattern!r}: did you mean {nearest!r}?")
        found.update(fits)
    return found


def _looks_like_attention(model: Any) -> set[Any]:
    named = {x for x in model.modules() if re.search("attention|attn", type(x).__name__, re.I)}
    return {x for x in named if not any(y in named for y in x.modules() if y is not x)}


def _attending(model: Any, attention: bool | Iterable[str]) -> set[Any]:
    if not isinstance(attention, bool):
        return _named(model, attention, "attention")
    found = _looks_like_attention(model) if attention else set()
    if attention and not found:
        raise InputError(
            "no module has 'attention' or 'attn' in the name of its class. Name those that attend, "
            "as in attention=['blocks.*.mixer']"
        )
    return found


def _original(module: Any) -> Any:
    return module.halp_original if isinstance(module, Converted) else type(module)


def _kind_of(module: Any) -> tuple[Any, type | None]:
    """The class of PyTorch's or Hugging Face's that a module is, and what converts it."""
    conv1d = getattr(sys.modules.get("transformers.pytorch_utils"), "Conv1D", ())
    kinds: dict[Any, type] = {
        nn.Linear: _torch_layers.Linear,
        conv1d: _torch_layers.TransposedLinear,
        nn.MultiheadAttention: _torch_attention.Multihead,
        **dict.fromkeys((nn.Conv1d, nn.Conv2d, nn.Conv3d), _torch_layers.Convolution),
    }
    return next(
        ((base, kind) for base, kind in kinds.items() if isinstance(module, base)), (None, None)
    )


def _obstacle(module: Any, base: Any) -> str | None:
    """Why a layer of a known kind cannot be converted."""
    if any(nn.parameter.is_lazy(x) for x in module.parameters(recurse=False)):
        return "lazy, so run the model once first"
    methods = [name for name in ("forward", "_conv_forward") if hasattr(base, name)]
    if any(
        getattr(_original(module), x) is not getattr(base, x) or x in vars(module) for x in methods
    ):
        return "has a forward of its own"
    return None


def _has_matrix(module: Any) -> bool:
    own = list(module.parameters(recurse=False))
    if nn.utils.parametrize.is_parametrized(module):
        own += module.parametrizations.parameters()
    return any(nn.parameter.is_lazy(x) or x.ndim > 1 for x in own)


def _plan(
    model: Any, skipped: set[Any], attending: set[Any]
) -> tuple[dict[Any, tuple[type, tuple[str, ...]]], dict[str, list[str]]]:
    """The kind and the sites of each module to convert, and the names of those left, by reason."""
    plans: dict[Any, tuple[type, tuple[str, ...]]] = {}
    left = collections.defaultdict(list)
    attends = _looks_like_attention(model)
    bypassed = set()
    for name, module in model.named_modules():
        if isinstance(module, nn.utils.parametrize.ParametrizationList):
            continue  # It holds the weight of its layer.
        name = name or "the model itself"
        base, kind = _kind_of(module)
        products = _torch_attention.SITES if module in attending else ()
        has_matrix = _has_matrix(module)
        if module in skipped:
            if isinstance(module, Converted):
                left[f"skipped, so still in {module.halp_recipe.name}"].append(name)
            elif kind or has_matrix or products:
                left["skipped"].append(name)
        elif kind and (
            why := "not called by its parent" if module in bypassed else _obstacle(module, base)
        ):
            left[why].append(name)
            if base is nn.MultiheadAttention:
                bypassed.add(module.out_proj)
        elif base is nn.MultiheadAttention:
            plans[module] = _torch_attention.Multihead, _torch_attention.PROJECTIONS + products
        elif kind:
            plans[module] = kind, ("",)
        else:
            if products and "forward" in vars(module):
                left["has a forward of its own"].append(name)
            elif products:
                plans[module] = _torch_attention.Attention, products
            if has_matrix:
                left[type(module).__name__].append(name)
        if module in attends and module not in skipped and not products:
            left["the products of attention"].append(name)
    return plans, left


def _device_of(module: Any, model: Any) -> Any:
    tensor = next(module.parameters(), next(model.parameters(), None))
    if tensor is not None and tensor.is_meta:
        raise InputError("the model is on the meta device: convert it once its weights are loaded")
    return None if tensor is None else tensor.device


def _left_text(left: dict[str, list[str]]) -> str:
    def some(names: list[str]) -> str:
        return ", ".join(names) if len(names) <= 3 else f"{names[0]} and {len(names) - 1} more"

    parts = [f"{some(names)} ({why})" for why, names in left.items()]
    return f"Left: {'; '.join(parts)}." if parts else ""
