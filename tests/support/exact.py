"""Small models in mpmath, to 70 digits: oracles for the audit. Arrays hold mpf objects."""

import mpmath
import numpy as np

mp = mpmath.mp.clone()
mp.dps = 70
exact = np.frompyfunc(mp.mpf, 1, 1)
exp = np.frompyfunc(mp.exp, 1, 1)


def norm(arrays):
    return mp.sqrt(sum((a * a).sum() for a in arrays))


def cross_entropy(z, labels):
    """The mean loss, and its gradient."""
    p = exp(z) / exp(z).sum(axis=1, keepdims=True)
    onehot = np.eye(z.shape[1], dtype=int)[labels.astype(int)]
    return -sum(map(mp.log, p[onehot == 1])) / len(z), (p - onehot) / len(z)


def squared_loss(z, y):
    r = z - exact(y)[:, None]
    return (r * r).sum() / (2 * len(z)), r / len(z)


def dense(weights, x, y, loss=cross_entropy, reg=0.0):
    """The objective and gradient of linear layers with ReLUs between. Each has two arrays."""
    weights, inputs = [exact(w) for w in weights], [exact(x)]
    for w, b in zip(weights[::2], weights[1::2], strict=True):
        z = inputs[-1] @ w.T + b
        inputs.append(np.maximum(z, 0))
    value, dz = loss(z, y)
    gradient = []
    for w, a in reversed(list(zip(weights[::2], inputs[:-1], strict=True))):
        gradient = [dz.T @ a, dz.sum(axis=0), *gradient]
        dz = (dz @ w) * (a > 0)
    return (
        value + mp.mpf(reg) / 2 * norm(weights) ** 2,
        [g + reg * w for g, w in zip(gradient, weights, strict=True)],
    )


def lenet_loss(weights, image, label):
    """For one image [height, width, channels]."""
    x = exact(image)
    for w, b in (weights[0:2], weights[2:4]):
        windows = np.lib.stride_tricks.sliding_window_view(x, (5, 5), axis=(0, 1))
        x = np.tensordot(windows, exact(w), axes=([3, 4, 2], [0, 1, 2])) + exact(b)
        x = np.maximum(x.reshape(len(x) // 2, 2, -1, 2, x.shape[2]).max(axis=(1, 3)), 0)
    return dense(weights[4:], x.reshape(1, -1), np.array([label]))[0]
