"""Sizes that nobody chose."""

from math import exp, log
from random import Random


def random_shapes(count):
    """M, N and K, log-uniform and freshly seeded, from a few microseconds' work to half a millisecond's.

    A fifth have the M of decoding, which is any number up to 128. All other extents are multiples of one step, which
    is 8 (the least that keeps bf16 rows aligned), 32, 64, 128 or 256.
    """
    random, shapes = Random(), []
    while len(shapes) < count:
        step = random.choice((8, 32, 64, 128, 256))
        m = _extent(random, 1, 128, 1) if random.random() < 0.2 else _extent(random, 128, 16384, step)
        n, k = _extent(random, 256, 16384, step), _extent(random, 128, 32768, step)
        if 1e7 < m * n * k < 1.5e11:
            shapes.append((m, n, k))
    return shapes


def random_layers(count):
    """Any number of tokens through weights the size of a language model's, which is what gets quantised."""
    random, shapes = Random(), []
    while len(shapes) < count:
        m, n, k = _extent(random, 4, 8192, 1), _extent(random, 1024, 32768, 256), _extent(random, 1024, 16384, 256)
        if m * n * k < 1.5e11:
            shapes.append((m, n, k))
    return shapes


def _extent(random, low, high, step):
    return max(round(exp(random.uniform(log(low), log(high))) / step), 1) * step
