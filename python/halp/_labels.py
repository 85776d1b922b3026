"""Names a run by its solver and its precision, from the config of its trace."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from . import _core

Config = Mapping[str, Any]


def label_words(config: Config) -> list[str]:
    """Such as ["lp-sgd", "e4m3", "stoc", "gradients e5m2", "fc1=fp16", "accumulate h100"]."""
    return _core.label_words(json.dumps(dict(config)))


def differences(configs: Sequence[Config]) -> list[str]:
    """For each run, the words of its label that some other run lacks."""
    labels = [label_words(config) for config in configs]
    shared = set.intersection(*map(set, labels))
    return [", ".join(word for word in label if word not in shared) for label in labels]
