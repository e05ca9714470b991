"""Exact complex and quaternion inputs, and their references in float64."""

from types import SimpleNamespace

import numpy as np

from tests.forcing import forced
from tests.support import integers
from warpsmith.arch import Arch
from warpsmith.operators import selection


def operators_for(problem, cc):
    """Those that such a card would rank, largest tile first."""
    return selection.able(problem, SimpleNamespace(arch=Arch(cc)), False)


def on_ampere():
    return forced(lambda problem, device: operators_for(problem, 80)[-1])


def complexes(*shape, dtype=np.complex64, seed=0):
    return (integers(*shape, dtype=float, seed=seed) + 1j * integers(*shape, dtype=float, seed=seed + 99)).astype(dtype)


def planes(z, dtype):
    return z.real.astype(dtype), z.imag.astype(dtype)


def hamilton(x, y, multiply=np.multiply):
    """By Cayley and Dickson's pairs of complex numbers, which owe nothing to the kernels' table of signs."""
    (a, b), (c, d) = (np.moveaxis(np.array(q, np.float64, order="C").view(np.complex128), -1, 0) for q in (x, y))
    pair = multiply(a, c) - multiply(b, d.conj()), multiply(a, d) + multiply(b, c.conj())
    return np.ascontiguousarray(np.stack(pair, -1)).view(np.float64)


def correlation(image, weight, stride, padding, dilation):
    padded = np.pad(image, [(0, 0), (0, 0), *[(n, n) for n in padding]])
    spans = [(n - 1) * step + 1 for n, step in zip(weight.shape[2:], dilation, strict=True)]
    windows = np.lib.stride_tricks.sliding_window_view(padded, spans, (2, 3))
    return np.einsum(
        "nchwrs,kcrs->nkhw", windows[:, :, :: stride[0], :: stride[1], :: dilation[0], :: dilation[1]], weight
    )
