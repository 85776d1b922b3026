"""The training runs that are timed, and their examples as the peers take them."""

import gzip
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from comparison import Array

VOCABULARY = 14415
#: A Penn Treebank tag for each of the tagger's classes, in order.
TAGS = [".", "JJ", "IN", "RB", "CC", "DT", "NN", "CD", "PRP", "RP", "VB", "FW"]
#: Inputs and targets. Images are [count, channels, height, width], and words [steps, sequences].
Batch = tuple[Array, Array]


@dataclass(frozen=True)
class Task:
    model: str
    dataset: str
    batch_size: int
    examples: int  #: An epoch of the slower models is cut to this many.
    epochs: int  #: The best counts. The first also pays for fresh memory.
    alpha: float
    momentum: float
    reg: float
    depth: int  #: Its layers with weights, on the longest path.


TASKS = {
    task.model: task
    for task in (
        Task("logreg", "mnist", 100, 60000, 4, 0.05, 0, 0.05, 1),
        Task("lenet", "cifar10", 128, 2560, 4, 1e-3, 0.9, 5e-4, 5),
        Task("lstm", "conll2000", 16, 640, 4, 0.5, 0, 0, 3),
        Task("resnet", "cifar10", 32, 32, 2, 1e-3, 0.9, 5e-4, 18),
    )
}


def _read(path: Path) -> bytes:
    return path.read_bytes() if path.exists() else gzip.decompress(Path(f"{path}.gz").read_bytes())


def _images(task: Task, data_dir: Path) -> Batch:
    count = task.examples
    if task.dataset == "mnist":
        pixels = np.frombuffer(_read(data_dir / "mnist/train-images-idx3-ubyte"), np.uint8)[16:]
        labels = np.frombuffer(_read(data_dir / "mnist/train-labels-idx1-ubyte"), np.uint8)[8:]
        return pixels.reshape(-1, 784)[:count] / np.float32(255), labels[:count].astype(np.int64)
    raw = _read(data_dir / "cifar-10-batches-bin/data_batch_1.bin")
    records = np.frombuffer(raw, np.uint8).reshape(-1, 3073)[:count]
    mean = np.array([0.4914, 0.4822, 0.4465], np.float32).reshape(3, 1, 1)
    deviation = np.array([0.2023, 0.1994, 0.2010], np.float32).reshape(3, 1, 1)
    images = (records[:, 1:].reshape(-1, 3, 32, 32) / np.float32(255) - mean) / deviation
    return images, records[:, 0].astype(np.int64)


def _sentences(data_dir: Path) -> list[Array]:
    """Random words and tags, as [length, 2], in sentences of the corpus's lengths."""
    text = _read(data_dir / "conll2000/train.txt")
    draw = np.random.default_rng(0).integers
    lengths = [len(sentence.splitlines()) for sentence in text.strip().split(b"\n\n")]
    return [draw([1, 0], [VOCABULARY, len(TAGS)], (length, 2)) for length in lengths]


def halp_data_dir(task: Task, data_dir: Path, scratch: Path) -> Path:
    """Where halp finds the examples of `batches`. Text goes into `scratch`, with ids for words."""
    if task.dataset != "conll2000":
        return data_dir
    folder = scratch / "conll2000"
    folder.mkdir(exist_ok=True)
    every_word = [[(word, 0)] for word in range(1, VOCABULARY)]
    for name, sentences in (("train", _sentences(data_dir)[: task.examples]), ("test", every_word)):
        lines = ["".join(f"w{word:05} {TAGS[tag]}\n" for word, tag in s) for s in sentences]
        (folder / f"{name}.txt").write_text("\n".join(lines))
    return scratch


def batches(task: Task, data_dir: Path) -> list[Batch]:
    size, starts = task.batch_size, range(0, task.examples, task.batch_size)
    if task.dataset != "conll2000":
        inputs, targets = _images(task, data_dir)
        return [(inputs[start : start + size], targets[start : start + size]) for start in starts]
    sentences, result = _sentences(data_dir), []
    for start in starts:
        chosen = sentences[start : start + size]
        padded = np.full((max(map(len, chosen)), len(chosen), 2), [0, -1])
        for column, sentence in enumerate(chosen):
            padded[: len(sentence), column] = sentence
        result.append((padded[..., 0].copy(), padded[..., 1].flatten()))
    return result
