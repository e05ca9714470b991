"""The most device memory that a call takes, besides its arguments."""

import gc

import torch

import warpsmith as ws

from .case import normal
from .conv import FIRST_LAYER
from .report import ALIGNED
from .suites import SUITES

_MIB = 2**20


def peak(function, *arguments, **options):
    """Bytes. Scratch comes from torch's allocator, which counts on the host, so nothing needs to be waited for."""
    gc.collect()  # or what it frees during the call would hide as much scratch
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    function(*arguments, **options)
    return torch.cuda.max_memory_allocated() - before


def repacked(operand):
    """The bytes of the copy of a (rows, K) operand, whose rows are padded to 128; 0 if TMA reads it in place."""
    rows, row_bytes = operand.shape[0], operand.shape[1] * operand.element_size()
    return rows * -(-row_bytes // 128) * 128 if row_bytes % 16 else 0


def extra(case):
    a, b, out = case.inputs()
    return peak(ws.matmul, a, b, out=out) - repacked(a) - repacked(b.mT)


def column_sum(m, n, k):
    a, b = normal(m, k), normal(k, n, major="column")
    out = a.new_empty(m, n), a.new_empty(n, dtype=torch.float32)
    return peak(ws.matmul, a, b, out=out, epilogue=lambda x: (x, x.sum(0)))


def layer(case):
    x, experts, weights, joined, down = case.inputs()
    return peak(ws.moe, x, experts, weights, joined.mT, None, down.mT, out=torch.empty_like(x))


def measure():
    aligned = [case for name in ALIGNED for case in SUITES[name]]
    for label, cases in (("aligned", aligned), ("random", SUITES["random"])):
        yield {"case": f"the worst of {len(cases)} {label} shapes", "extra_mib": max(map(extra, cases)) / _MIB}
    yield {"case": "32768 x 32768 x 512, with a column sum", "extra_mib": column_sum(32768, 32768, 512) / _MIB}
    for case in SUITES["unaligned"]:
        yield {"case": f"{case.label}, besides repacked operands", "extra_mib": extra(case) / _MIB}
    for case in SUITES["moe"]:
        yield {"case": f"moe, {case.label}", "extra_mib": layer(case) / _MIB}


def measure_convolutions():
    def besides_the_result(case):
        inputs = case.inputs()
        return (peak(case.ours, *inputs) - case.ours(*inputs).nbytes) / _MIB

    for name in ("conv", "conv-dgrad", "conv-wgrad", "depthwise-wgrad"):
        extras = {case.label: besides_the_result(case) for case in SUITES[name]}
        if str(FIRST_LAYER) in extras:
            yield {"case": f"{name}, the first layer, with its copies", "extra_mib": extras.pop(str(FIRST_LAYER))}
        yield {"case": f"{name}, the worst of {len(extras)} layers", "extra_mib": max(extras.values())}


def measure_attention():
    """Besides the results: a causal forward pass of 16 heads of 128, and its backward pass."""
    for length in (8192, 81920):
        *leaves, seed = (normal(1, 16, length, 128).requires_grad_(i < 3) for i in range(4))
        forward = peak(ws.attention, *leaves, causal=True) - seed.nbytes
        backward = peak(torch.autograd.grad, ws.attention(*leaves, causal=True), leaves, seed) - 3 * seed.nbytes
        yield {"case": f"{length} tokens, forward", "extra_mib": forward / _MIB}
        yield {"case": f"{length} tokens, backward", "extra_mib": backward / _MIB}
