"""Attention against cuDNN's, through torch. Sizes are batch x heads x length x head size."""

from dataclasses import dataclass, replace
from functools import partial

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention

import warpsmith as ws

from .case import Case, normal
from .grouped import require_close
from .race import race


def cudnn(q, k, v, causal=False):
    with sdpa_kernel(SDPBackend.CUDNN_ATTENTION):
        return scaled_dot_product_attention(q, k, v, is_causal=causal, enable_gqa=q.shape[1] != k.shape[1])


def exact(q, k, v, causal=False):
    """One head at a time, as the scores of all would not fit."""
    group, out = q.shape[1] // k.shape[1], torch.empty_like(q)
    for head in range(q.shape[1]):
        out[:, head] = scaled_dot_product_attention(
            q[:, head], k[:, head // group], v[:, head // group], is_causal=causal
        )
    return out


def forward(batch, heads, length, size, causal=False):
    return Case(
        f"{batch} x {heads} x {length} x {size}" + ", causal" * causal,
        4 * batch * heads * length**2 * size // (1 + causal),
        lambda: tuple(normal(batch, heads, length, size) for _ in "qkv"),
        ours=partial(ws.attention, causal=causal),
        peer=partial(cudnn, causal=causal),
        exact=partial(exact, causal=causal),
    )


def decode(batch, heads, kv_heads, keys, size, page=0):
    """The peer always reads a contiguous cache. With a `page`, ours reads the same one through a table."""

    def inputs():
        return normal(batch, heads, 1, size), *(normal(batch, keys, kv_heads, size).transpose(1, 2) for _ in "kv")

    tables = {}

    def paged(q, k, v):
        if not tables:
            pages = torch.arange(batch * keys // page, dtype=torch.int32, device="cuda").view(batch, -1)
            tables.update(
                page_table=pages[:, torch.randperm(pages.shape[1])], kv_lengths=pages.new_full((batch,), keys)
            )
        k, v = (x.transpose(1, 2).view(-1, page, kv_heads, size).transpose(1, 2) for x in (k, v))
        return ws.attention(q, k, v, **tables)

    label = f"{batch} x {heads} heads on {kv_heads} x {keys} keys x {size}" + f", in pages of {page}" * bool(page)
    moved = 4 * batch * kv_heads * keys * size
    return Case(label, 0, inputs, paged if page else ws.attention, cudnn, exact=exact, moved_bytes=moved)


@dataclass(frozen=True)
class Backward:
    """Each side's time is that of a forward and a backward pass, less that of its forward pass alone."""

    case: Case

    def measure(self):
        case, sets = self.case, self.case.input_sets()
        seed = normal(*sets[0][0].shape)

        def both(attend, inputs):
            leaves = [x.detach().requires_grad_() for x in inputs]
            return torch.autograd.grad(attend(*leaves), leaves, seed)

        def alone(attend, inputs):
            return attend(*(x.detach().requires_grad_() for x in inputs))

        for ours, peer in zip(both(case.ours, sets[0]), both(case.peer, sets[0]), strict=True):
            require_close(case.label, ours.float(), peer.float(), 1e-2)
        sides = {"ours_us": case.ours, "peer_us": case.peer}
        times = race(
            {
                (side, run): [partial(run, attend, x) for x in sets]
                for side, attend in sides.items()
                for run in (both, alone)
            },
            rounds=9,
        )
        backward = {side: times[side, both] - times[side, alone] for side in sides}
        return {"case": case.label, "flops": case.flops * 5 // 2, **backward}


def in_fp8(case, operands):
    """The last so many `operands` are fp8. The peer has the same values in bf16."""

    def inputs():
        narrow = [x.to(torch.float8_e4m3fn) for x in case.inputs()]
        wide = [x.bfloat16() for x in narrow]
        return *wide[: 3 - operands], *narrow[3 - operands :], *wide

    return replace(
        case,
        label=f"{case.label}, fp8{' cache' * (operands == 2)}",
        inputs=inputs,
        ours=lambda *x: case.ours(*x[:3]),
        peer=lambda *x: case.peer(*x[3:]),
        exact=lambda *x: case.exact(*x[3:]),
        moved_bytes=case.moved_bytes // 2,
    )


FORWARD = [
    forward(4, 16, 4096, 128),
    forward(4, 16, 4096, 128, causal=True),
    forward(16, 32, 1024, 64),
    forward(1, 16, 16384, 128, causal=True),
]
DECODE = decode(32, 32, 8, 8192, 128)

SUITES = {
    "attention": FORWARD,
    "attention-backward": [*map(Backward, FORWARD)],
    "attention-fp8": [in_fp8(FORWARD[0], 3), in_fp8(DECODE, 2)],
    "attention-decode": [
        DECODE,
        decode(32, 32, 8, 8192, 128, page=16),
        decode(32, 32, 8, 8192, 128, page=256),
        decode(1, 32, 8, 65536, 128),
    ],
}
