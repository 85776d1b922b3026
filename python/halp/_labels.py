"""Names a run by its solver and its precision, from the config of its trace."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

Config = Mapping[str, Any]

_ROLES = {
    "weight": "weights",
    "activation": "activations",
    "gradient": "gradients",
    "momentum": "momenta",
}
_SWITCHES = {"master_weights": "master weights", "flush_to_zero": "flush to zero", "paper": "paper"}
_VALUES = {"loss_scale": "loss scale", "mu": "mu", "fixed_step": "fixed step"}


def label_words(config: Config) -> list[str]:
    """Such as ["lp-sgd", "e4m3", "stoc", "gradients e5m2", "fc1=fp16", "accumulate h100"]."""
    words = [str(config.get(key, "?")) for key in ("solver", "format")]
    if config.get("rounding", "near") != "near":
        words.append(str(config["rounding"]))
    words += _role_words(config)
    if config.get("layer"):
        words += _layer_words(str(config["layer"]))
    words += _default_words(config)
    words += [
        f"{word} {config[key]}".removesuffix(".0")
        for key, word in _VALUES.items()
        if config.get(key)
    ]
    return words + [word for key, word in _SWITCHES.items() if config.get(key)]


def differences(configs: Sequence[Config]) -> list[str]:
    """For each run, the words of its label that some other run lacks."""
    labels = [label_words(config) for config in configs]
    shared = set.intersection(*map(set, labels))
    return [", ".join(word for word in label if word not in shared) for label in labels]


def _role_words(config: Config) -> Iterator[str]:
    flushed = ":ftz" * bool(config.get("flush_to_zero"))  # Which has a word of its own.
    common = str(config.get("format")).replace(flushed, "")
    for role, tensors in _ROLES.items():
        # What the role would have without a flag of its own. See docs/recipes.md.
        usual = {common, common.replace(":scale=floor", "")}
        if config.get("master_weights") and role == "momentum":
            usual = {str(config.get("center_format"))}
        elif not config.get("master_weights") and role == "weight":
            usual = {common, f"{common}:scale=up"}
        own = str(config.get(f"{role}_format", common)).replace(flushed, "")
        parts = [] if own in usual else [own]
        if config.get(f"{role}_rounding") not in (None, config.get("rounding")):
            parts.append(str(config[f"{role}_rounding"]))
        if parts:
            yield f"{tensors} {'/'.join(parts)}"


def _layer_words(overrides: str) -> Iterator[str]:
    """Commas part the overrides, but also the names within one: "a,b=fp16,c=bf16" is two."""
    names = []
    for piece in overrides.split(","):
        names.append(piece)
        if "=" in piece:
            yield ",".join(names)
            names = []
    yield from names


def _default_words(config: Config) -> Iterator[str]:
    """For the options whose default depends on others, if they do not have it."""
    name, paper = str(config.get("format")), config.get("paper")
    native = "fp64" if name == "fp64" else "fp32"
    for key, word in ("accumulate", "accumulate"), ("center_format", "centre"):
        if config.get(key, native) != native:
            yield f"{word} {config[key]}"
    solver = str(config.get("solver"))
    centred = config.get("bit_centered", solver == "halp" or solver.startswith("bc-"))
    fixed_point = config.get("mu") or config.get("fixed_step")
    scaled = not fixed_point and (name.startswith("int") or (centred and not paper))
    usual = {"scaling": "tensor" if scaled else "none"}
    usual["delta_rule"] = "subtract" if paper else "stable"
    for key, value in usual.items():
        if config.get(key, value) != value:
            yield f"{key.replace('_', ' ')} {config[key]}"
    # Edition 1 recorded the saturation that stochastic rounding implies, too.
    implied = config.get("edition", 1) == 1 and str(config.get("rounding")).startswith("stoc")
    if config.get("saturate") and not implied:
        yield "saturate"
