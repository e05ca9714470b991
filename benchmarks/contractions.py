"""Contractions against `torch.einsum`, which copies an operand in each, and permuted products against copies and `mm`.

Our result is row-major. Torch's is whatever view of its product is free, which is left as it is.
"""

from functools import partial
from math import prod

import torch

import warpsmith as ws

from .case import Case, normal


def contraction(spec, use, dtype=torch.bfloat16, **extents):
    shapes = [[extents[letter] for letter in term] for term in spec.partition("->")[0].split(",")]
    return Case(
        f"`{spec}`, {' by '.join(' x '.join(map(str, shape)) for shape in shapes)}, {use}",
        2 * prod(extents.values()),
        lambda: tuple(normal(*shape, dtype=dtype) for shape in shapes),
        ours=partial(ws.einsum, spec),
        peer=partial(torch.einsum, spec),
    )


def permuted_result(m, n, k, split, order):
    """The product is reshaped to `split`, whose first two axes are its rows, and stored with them in that `order`."""
    rows, columns = ([order.index(axis) for axis in axes] for axes in ((0, 1), range(2, len(split))))

    def ours(a, b):
        return ws.matmul(a, b, out=ws.Permuted(a.new_empty([split[axis] for axis in order]), rows, columns)).array

    return Case(
        f"{m} x {n} x {k}, the result as {' x '.join(map(str, split))} in order {order}",
        2 * m * n * k,
        lambda: (normal(m, k), normal(k, n, major="column")),
        ours,
        peer=lambda a, b: torch.mm(a, b).view(split).permute(order).contiguous(),
    )


def permuted_operand(split, n):
    m, k = split[0] * split[2], split[1] * split[3]
    return Case(
        f"{m} x {n} x {k}, A as {' x '.join(map(str, split))} in order (0, 2, 1, 3)",
        2 * m * n * k,
        lambda: (normal(*split), normal(k, n, major="column")),
        ours=lambda a, b: ws.matmul(ws.Permuted(a, (0, 2), (1, 3)), b),
        peer=lambda a, b: torch.mm(a.transpose(1, 2).reshape(m, k), b),
    )


SUITES = {
    "einsum": [
        contraction("bhsd,hde->bse", "heads' output projection", b=8, h=16, s=2048, d=64, e=1024),
        contraction("bqhd,bkhd->bhqk", "attention scores", b=32, h=16, q=512, k=512, d=64),
        contraction("bhqk,bkhd->bqhd", "attention values", b=32, h=16, q=512, k=512, d=64),
        contraction("ijk,jr->irk", "a Tucker mode product", i=512, j=512, k=512, r=64),
        contraction("mnaf,mnef->ae", "a CCSD intermediate", m=40, n=40, a=320, e=320, f=320),
        contraction("awsb,wstv->atvb", "a DMRG operator", a=1024, b=1024, w=16, v=16, s=4, t=4),
    ],
    "einsum-further": [
        contraction("bhsd,hde->bse", "Llama's output projection", b=2, h=32, s=4096, d=128, e=4096),
        contraction("bhsd,hde->bse", "ViT's output projection", b=128, h=12, s=197, d=64, e=768),
        contraction("bsd,hde->bhse", "a projection into heads", b=8, h=16, s=2048, d=1024, e=64),
        contraction("aibj,icjd->acbd", "a TRG step", **dict.fromkeys("abcdij", 48)),
        contraction("imae,mbej->ijab", "a CCSD ring", i=32, j=32, m=32, a=128, b=128, e=128),
        contraction("imae,mbej->ijab", "the same in f64", torch.float64, i=32, j=32, m=32, a=128, b=128, e=128),
        contraction("ijk,jr->irk", "a mode product in f32", torch.float32, i=384, j=384, k=384, r=64),
        contraction("ijk,jr->irk", "a mode product of odd sizes", i=401, j=401, k=401, r=64),
        contraction("aebf,dfce->abcd", "contiguous along different sums", **dict.fromkeys("abcdef", 48)),
    ],
    "permuted": [
        permuted_result(16384, 1024, 1024, (8, 2048, 16, 64), (0, 2, 1, 3)),
        permuted_result(16384, 3072, 1024, (8, 2048, 3, 16, 64), (2, 0, 3, 1, 4)),
        permuted_operand((8, 16, 2048, 64), 1024),
    ],
}
