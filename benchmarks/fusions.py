"""Fused products, against PyTorch's eager form and against `torch.compile` of that. Weights are stored as [N, K]."""

from functools import partial

import torch
from torch.nn import functional

import warpsmith as ws

from .case import Case, normal

Fused = partial(Case, compiles_peer=True)


def weight(k, n):
    return normal(k, n, major="column") / k**0.5


def softmax(batch, m, n, k, use):
    return Fused(
        f"{batch} x {m} x {n} x {k}, {use}",
        2 * batch * m * n * k,
        lambda: (normal(batch, m, k), normal(batch, k, n, major="column") / k**0.5),
        ours=ws.matmul_softmax,
        peer=lambda a, b: torch.bmm(a, b).softmax(-1),
    )


def top_k(m, n, k, count, use):
    """Near ties may fall either way, so the check is of the weights and of the scores that the indices pick."""

    def eager(a, b):
        scores, indices = torch.mm(a, b).topk(count)
        return scores.softmax(-1), indices

    class Router(Case):
        def error(self, inputs):
            (weights, indices), scores = self.ours(*inputs), torch.mm(*(x.double() for x in inputs))
            best = scores.topk(count).values
            pairs = (weights, best.softmax(-1)), (scores.gather(-1, indices.long()), best)
            return torch.stack([(x - y).norm() / y.norm() for x, y in pairs]).max().item()

    ours, label = partial(ws.matmul_topk_softmax, k=count), f"{m} x {n} x {k}, top {count}, {use}"
    return Router(label, 2 * m * n * k, lambda: (normal(m, k), weight(k, n)), ours, eager, compiles_peer=True)


def norm(m, width, p, kind, use):
    """An attention's output projection and residual, the norm, and the next layer. It returns the stream too."""

    def eager(a, b0, b1, residual, gain, shift):
        hidden = torch.addmm(residual, a, b0)
        if kind == "rms":
            return torch.mm(functional.rms_norm(hidden, (width,), gain, 1e-5), b1), hidden
        return torch.mm(functional.layer_norm(hidden, (width,), gain, shift), b1), hidden

    def ours(a, b0, b1, residual, gain, shift):
        affine = {"norm_weight": gain, "norm_bias": None if kind == "rms" else shift}
        return ws.matmul_norm_matmul(a, b0, b1, norm=kind, residual=residual, return_hidden=True, **affine)

    def inputs():
        return normal(m, width), weight(width, width), weight(width, p), normal(m, width), normal(width), normal(width)

    return Fused(
        f"{m} x {width} x {width}, {kind} norm, to {p}, {use}", 2 * m * width * (width + p), inputs, ours, eager
    )


def layer_gradients(tokens, outputs, inputs):
    """Of a linear layer's weight and bias."""
    return Fused(
        f"{outputs} x {inputs} x {tokens}",
        2 * tokens * outputs * inputs,
        lambda: (normal(tokens, outputs).T, normal(tokens, inputs)),
        ours=ws.matmul_and_sum,
        peer=lambda a, b: (torch.mm(a, b), a.sum(-1)),
    )


SUITES = {
    "softmax": [
        softmax(64, 1024, 1024, 64, "attention maps"),
        softmax(16, 4096, 4096, 128, "attention maps"),
        softmax(1, 8192, 8192, 512, "contrastive scores"),
        softmax(1, 4096, 50257, 768, "a vocabulary"),
        softmax(1, 64, 128256, 4096, "a vocabulary"),
    ],
    "top-k": [
        top_k(8192, 8, 4096, 2, "a router"),
        top_k(8192, 128, 2048, 8, "a router"),
        top_k(4096, 256, 7168, 8, "a router"),
        top_k(32, 256, 7168, 8, "a router"),
        top_k(4096, 65536, 256, 4, "retrieval"),
    ],
    "norm": [
        norm(32768, 768, 3072, "layer", "BERT"),
        norm(50432, 384, 1536, "layer", "ViT-S"),
        norm(16384, 1024, 4096, "rms", "T5"),
        norm(4096, 4096, 14336, "rms", "Llama"),
        norm(32, 4096, 14336, "rms", "Llama"),
    ],
    "operand-sum": [
        layer_gradients(32768, 768, 768),
        layer_gradients(32768, 3072, 768),
        layer_gradients(50432, 1536, 384),
        layer_gradients(8192, 4096, 4096),
    ],
}
