"""What the 2:4 examples share."""

from dataclasses import replace

import warpsmith as ws


def pruned(x, width=1):
    """It keeps the larger two of every four runs of `width` elements."""
    runs = x.unflatten(-1, (-1, 4, width))
    ranks = runs.float().abs().sum(-1, keepdim=True).argsort(-2).argsort(-2)
    return (runs * (ranks >= 2)).flatten(-3)


def quantized(x, format):
    """With a scale for twice the usual block, as Blackwell's sparse MMAs have: every other one is dropped."""
    usual = ws.quantize(x, format)
    return replace(usual, scale=usual.arrays()["scale"][:, ::2].contiguous(), mode=(1, 2 * usual.mode[-1]))


def product(a, w):
    return ws.dequantize(a).double() @ ws.dequantize(w).double().T
