"""What the fusions' tests share: float64 references, and making a call take a given method and kernel."""

from contextlib import contextmanager
from math import erf
from types import SimpleNamespace

import numpy as np

from tests.forcing import forced
from warpsmith.arch import Arch
from warpsmith.operators import selection

ACTIVATIONS = {
    None: lambda x: x,
    "relu": lambda x: np.maximum(x, 0),
    "gelu": lambda x: x / 2 * (1 + np.vectorize(erf, otypes=[float])(x / 2**0.5)),
}


def fused_operators(problem, cc=90, every=True):
    return selection.ranked(problem, SimpleNamespace(arch=Arch(cc)), every)


@contextmanager
def by(*words, cc=90):
    """The best operator for that card that has all these words in its name. An H100 runs an older card's source."""

    def choose(problem, _):
        return next(x for x in fused_operators(problem, cc) if set(words) <= set(x.metadata.operator_name.split(".")))

    with forced(choose):
        yield


def wide(x):
    return np.asarray(x).astype(np.float64)


def scores(a, b, alpha=1.0, bias=0.0):
    return wide(alpha) * (wide(a) @ wide(b)) + wide(bias)


@np.errstate(all="ignore")
def softmax(x):
    """With its log-sum-exp. A row of nothing but -inf gives zeros."""
    pivot = np.where((largest := x.max(-1, keepdims=True)) == -np.inf, 0, largest)
    total = (terms := np.exp(x - pivot)).sum(-1, keepdims=True)
    return np.where(total == 0, 0, terms / total), (pivot + np.log(total))[..., 0]


def top_k(x, k):
    """NaN comes first, and of equal scores the leftmost."""
    columns = np.lexsort((np.where(np.isnan(x), 0, -x), ~np.isnan(x)))[..., :k]
    return softmax(np.take_along_axis(x, columns, -1))[0], columns


def normed(hidden, norm="layer", norm_weight=1.0, norm_bias=0.0, eps=1e-5):
    centred = wide(hidden) - wide(hidden).mean(-1, keepdims=True) * (norm == "layer")
    return centred / np.sqrt((centred**2).mean(-1, keepdims=True) + eps) * wide(norm_weight) + wide(norm_bias)


def unit(dtype):
    """The most relative error of one rounding."""
    return {"bfloat16": 2.0**-8, "float16": 2.0**-11, "float32": 2.0**-24}[np.dtype(dtype).name]
