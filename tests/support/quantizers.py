"""Published quantisers as plain NumPy, in float32, with ml_dtypes' casts. No halp is used here.

Each takes a matrix whose sums run along its rows, and returns the values that it stands for.
"""

import ml_dtypes
import numpy as np

F = np.float32
TOP = np.finfo(F).max
E4M3, E5M2, E2M1 = ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2, ml_dtypes.float4_e2m1fn


def largest(dtype):
    return F(ml_dtypes.finfo(dtype).max)


def cast(x, dtype):
    return np.clip(x, -largest(dtype), largest(dtype)).astype(dtype).astype(F)


def amax(x, tile=None):
    """For each element, the greatest magnitude in its tile."""
    high, wide = tile or x.shape
    padded = np.pad(abs(x), [(0, -x.shape[0] % high), (0, -x.shape[1] % wide)])
    tiles = padded.reshape(-1, high, padded.shape[1] // wide, wide).max(axis=(1, 3))
    return tiles.repeat(high, 0).repeat(wide, 1)[: x.shape[0], : x.shape[1]]


def floor_power(x):
    return np.ldexp(F(1), np.frexp(x)[1] - 1)


def ceil_power(x):
    return floor_power(x) * np.where(floor_power(x) < x, F(2), F(1))


@np.errstate(all="ignore")
def te_fp8(x, dtype=E4M3, tile=None, power=False, a=None):
    a = amax(x, tile) if a is None else F(a)
    s = np.where(a == 0, F(1), np.minimum(largest(dtype) / a, TOP))
    s = floor_power(s) if power else s
    return cast(x * s, dtype) * (1 / s)


def deepgemm(x, tile, power=False, parts=False):
    d = np.maximum(amax(x, tile), F(1e-4)) / F(448)
    d = ceil_power(d) if power else d
    q = cast(x * (1 / d), E4M3)
    return (q, d) if parts else q * d


def te_mxfp8(x):
    ratio = amax(x, (1, 32)) * (1 / F(448))
    scale = np.where(ratio == 0, F(2.0**-127), np.maximum(ceil_power(ratio), F(2.0**-127)))
    return cast(x * (1 / scale), E4M3) * scale


@np.errstate(all="ignore")
def te_nvfp4_parts(x, tile=(1, 16)):
    """x over its scales, and what an element is then multiplied by."""
    top = abs(x).max()
    g = np.minimum(F(2688) / top, TOP)
    s = cast(amax(x, tile) * (g * (1 / F(6))), E4M3)
    return x * np.minimum(1 / (s * (1 / g)), TOP), (s * top) * (1 / F(2688))


def te_nvfp4(x, tile=(1, 16)):
    quotient, scale = te_nvfp4_parts(x, tile)
    return cast(quotient, E2M1) * scale


def tseng_parts(x):
    a = amax(x, (1, 32))
    logarithm = np.log2(np.where(a == 0, 2.0**-126, a).astype(np.float64)).astype(F)
    power = np.ldexp(F(1), np.maximum(np.floor(logarithm).astype(int) - 2, -127) + 2)
    return (3 * x) / power, power


def hadamard(x, signs):
    """In float64."""
    matrix = np.ones((1, 1))
    while len(matrix) < len(signs):
        matrix = np.block([[matrix, matrix], [matrix, -matrix]])
    signed = np.array([1 if sign == "+" else -1 for sign in signs])[:, None] * matrix
    return (x.reshape(-1, len(signs)) @ signed / np.sqrt(len(signs))).reshape(x.shape)


def wide_range(shape, seed=0, reach=100):
    """Rows of many sizes, some with zero blocks, short numbers, or an amax near a bound."""
    random = np.random.default_rng(seed)
    x = random.standard_normal(shape) * 2.0 ** random.uniform(-6, 0, shape)
    x[::3] = x[::3].astype(ml_dtypes.bfloat16)
    edges = random.choice([4, 6, 7, 7.5, 7.75], (len(x[1::4]), x[:, ::32].shape[1]))
    x[1::4, ::32] = edges * (1 + 2.0**-23 * random.integers(-12, 12, edges.shape))
    x[2::5, :32] = 0
    return (x * 2.0 ** random.integers(-reach, min(reach, 100) + 1, (shape[0], 1))).astype(F)
