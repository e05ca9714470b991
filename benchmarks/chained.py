"""Two products in a row, against PyTorch's eager form and against `torch.compile` of that."""

import torch
from torch.nn import functional

import warpsmith as ws

from .case import normal
from .fusions import Fused, weight


def mlp(m, k, n, p, activation, use):
    def inputs():
        return normal(m, k), weight(k, n), weight(n, p), normal(n), normal(p)

    def ours(x, w0, w1, bias0, bias1):
        return ws.chained_matmul(x, w0, w1, bias0=bias0, activation0=activation, bias1=bias1)

    def eager(x, w0, w1, bias0, bias1):
        return torch.addmm(bias1, getattr(functional, activation)(torch.addmm(bias0, x, w0)), w1)

    return Fused(f"{m} x {k} to {n} to {p}, {activation}, {use}", 2 * m * n * (k + p), inputs, ours, eager)


def adapter(m, width, rank):
    """LoRA's projections, scaled and added to the frozen layer's result."""
    return Fused(
        f"{m} x {width} to {rank} to {width}, LoRA",
        4 * m * width * rank,
        lambda: (normal(m, width), weight(width, rank), weight(rank, width), normal(m, width)),
        ours=lambda x, down, up, base: ws.chained_matmul(x, down, up, alpha1=0.5, c=base),
        peer=lambda x, down, up, base: torch.addmm(base, torch.mm(x, down), up, alpha=0.5),
    )


def bottleneck(batch, side, width):
    """A ResNet block's last two layers and its residual, with batch norm folded into the weights."""

    def image(n, c, taps):
        return normal(n, taps, taps, c).permute(0, 3, 1, 2)

    def inputs():
        weights = image(width, width, 3) / (9 * width) ** 0.5, image(4 * width, width, 1) / width**0.5
        return image(batch, width, side), *weights, normal(width), normal(4 * width), image(batch, 4 * width, side)

    def ours(x, w0, w1, bias0, bias1, residual):
        relus = {"activation0": "relu", "activation1": "relu"}
        return ws.chained_conv2d(x, w0, w1, padding=1, bias0=bias0, bias1=bias1, c=residual, **relus)

    def eager(x, w0, w1, bias0, bias1, residual):
        hidden = functional.conv2d(x, w0, bias0, padding=1).relu_()
        return functional.conv2d(hidden, w1, bias1).add_(residual).relu_()

    label = f"{batch} x {width} x {side}², 3 x 3, then to {4 * width}"
    return Fused(label, 2 * batch * side**2 * 13 * width**2, inputs, ours, eager)


SUITES = {
    "chained": [
        mlp(2**20, 32, 64, 16, "relu", "a neural field"),
        mlp(2**19, 128, 128, 128, "silu", "a graph's edges"),
        mlp(2**17, 256, 256, 256, "relu", "NeRF"),
        mlp(200704, 96, 384, 96, "gelu", "Swin-T"),
        mlp(200704, 128, 512, 128, "gelu", "ConvNeXt-B"),
        adapter(16384, 4096, 16),
        adapter(16384, 4096, 64),
    ],
    "chained-conv": [bottleneck(128, 56, 64), bottleneck(128, 28, 128), bottleneck(128, 14, 256)],
}
