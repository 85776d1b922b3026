"""A small data set in MNIST's layout."""

import gzip
import struct

import numpy as np

TRAIN_IMAGES = "train-images-idx3-ubyte"
TRAIN_LABELS = "train-labels-idx1-ubyte"
TEST_IMAGES = "t10k-images-idx3-ubyte"
TEST_LABELS = "t10k-labels-idx1-ubyte"


def encode(array):
    array = np.asarray(array, dtype=np.uint8)
    return struct.pack(f">4B{array.ndim}I", 0, 0, 8, array.ndim, *array.shape) + array.tobytes()


def make_arrays(train=50, test=20, side=5):
    """Noisy copies of one pattern for each class, by file name."""
    random = np.random.RandomState(1)
    patterns = random.randint(0, 200, (10, side, side))
    labels = random.randint(0, 10, train + test)
    images = patterns[labels] + random.randint(0, 56, (train + test, side, side))
    return {
        TRAIN_IMAGES: images[:train],
        TRAIN_LABELS: labels[:train],
        TEST_IMAGES: images[train:],
        TEST_LABELS: labels[train:],
    }


def write(root, arrays=None, name="mnist", gzipped=False):
    """Writes the four files to root/name, and returns root, which is what --data-dir takes."""
    (root / name).mkdir(parents=True)
    for file, array in (arrays or make_arrays()).items():
        if gzipped:
            (root / name / f"{file}.gz").write_bytes(gzip.compress(encode(array)))
        else:
            (root / name / file).write_bytes(encode(array))
    return root
