"""Batches that no single stride can walk: several batch axes, and lists of matrices."""

import numpy as np
import pytest

import warpsmith as ws
from tests.exact_operands import operand, put, values
from tests.forcing import forced
from tests.support import assert_exact, bf16, f32, integers, product
from warpsmith.formats import FORMATS
from warpsmith.functions import placeholders, posing
from warpsmith.functions.matmul import request
from warpsmith.operators import selection
from warpsmith.runtime.simulator import Simulator


@pytest.mark.parametrize("dtype", [bf16, f32])
@pytest.mark.parametrize("width", [16, 13])
def test_heads_that_lie_inside_the_rows(device, dtype, width):
    q, k = (integers(2, 24, 3, width, dtype=dtype, seed=seed).swapaxes(1, 2) for seed in (0, 1))
    mask, out = integers(2, 1, 24, 24, dtype=dtype), device.put(np.zeros((2, 24, 3, 24), dtype).swapaxes(1, 2))
    ws.matmul(device.put(q), device.put(k).mT, c=device.put(mask), out=out)
    assert_exact(device.get(out), product(q, k.mT) + mask)


def test_three_batch_strides_and_a_reduction(device):
    a, b = integers(2, 1, 2, 8, 16), integers(3, 1, 16, 8, seed=1)
    results = ws.matmul(device.put(a), device.put(b), epilogue=lambda x: (x, x.sum(-1)))
    for result, expected in zip(results, (product(a, b), product(a, b).sum(-1)), strict=True):
        assert_exact(device.get(result), expected)


@pytest.mark.parametrize(
    ("dtype", "precision"),
    [(bf16, None), *(pytest.param(f32, x, marks=pytest.mark.slow) for x in (None, "tf32"))],
    ids=str,
)
def test_six_batch_axes_that_broadcast_in_turn(device, dtype, precision):
    a, b = integers(2, 1, 2, 1, 2, 1, 8, 16, dtype=dtype), integers(3, 1, 2, 1, 2, 16, 8, dtype=dtype, seed=1)
    assert_exact(device.get(ws.matmul(device.put(a), device.put(b), precision=precision)), product(a, b))


@pytest.mark.parametrize("dtype", [bf16, f32])
def test_an_output_and_a_bias_whose_batch_axes_are_permuted(device, dtype):
    a, b, order = integers(2, 3, 2, 2, 2, 8, 16, dtype=dtype), integers(16, 24, dtype=dtype), (4, 3, 2, 1, 0, 5, 6)
    bias = integers(2, 2, 2, 3, 2, 1, 24, dtype=dtype).transpose(order)
    out = device.put(np.zeros((2, 2, 2, 3, 2, 8, 24), dtype).transpose(order))
    ws.matmul(device.put(a), device.put(b), bias=device.put(bias), out=out)
    assert_exact(device.get(out), product(a, b) + bias)


@pytest.mark.parametrize("dtype", [bf16, f32])
@pytest.mark.parametrize("axis", [1, (0, 2, -1), (1, 3, -2), (0, 3, -2, -1)], ids=str)
@pytest.mark.slow
def test_a_reduction_that_keeps_some_batch_axes(device, dtype, axis):
    a, b = integers(2, 3, 2, 2, 20, 16, dtype=dtype), integers(3, 1, 2, 16, 8, dtype=dtype, seed=1)
    total = ws.matmul(device.put(a), device.put(b), epilogue=lambda x: x.sum(axis))
    assert_exact(device.get(total), product(a, b).sum(axis))


def scattered(device, stack, shift=0):
    """Each matrix in memory of its own, `shift` elements past an aligned address. They are made last to first."""
    memory = [np.concatenate([np.zeros(shift, x.dtype), x.ravel()]) for x in stack[::-1]]
    return [device.put(flat[shift:].reshape(stack.shape[1:])) for flat in memory[::-1]]


@pytest.mark.parametrize("dtype", [bf16, f32])
@pytest.mark.parametrize("shift", [0, 1])
def test_lists(device, dtype, shift):
    for seed in (0, 3):  # the second call is warm, with other addresses
        a, b, c = (integers(3, *shape, dtype=dtype, seed=seed) for shape in ((24, 16), (16, 72), (24, 72)))
        a_, b_, c_ = (scattered(device, x, shift) for x in (a, b, c))
        assert_exact(device.get(ws.matmul(a_, b_)), product(a, b))
        assert ws.matmul(a_, b_, c=c_, out=c_, bias=device.put(c[0, 0])) is c_
        assert_exact(np.stack([device.get(x) for x in c_]), product(a, b) + c + c[0, 0])


def test_a_list_beside_a_shared_matrix_a_stack_and_a_list_of_one(device):
    a, b = integers(3, 8, 16), integers(3, 16, 8, seed=1)
    assert_exact(device.get(ws.matmul(scattered(device, a), device.put(b[0]))), product(a, b[0]))
    assert_exact(device.get(ws.matmul(device.put(a), scattered(device, b))), product(a, b))
    assert_exact(device.get(ws.matmul(scattered(device, a[:1]), scattered(device, b))), product(a[:1], b))


def test_a_list_longer_than_one_launch_of_its_table(device):
    a, b = integers(131, 1, 8), integers(8, 8, seed=1)
    with ws.simulator(checks=False):
        assert_exact(device.get(ws.matmul(scattered(device, a), device.put(b))), product(a, b))


@pytest.mark.gpu
def test_entries_sixteen_gigabytes_apart_in_a_graph():
    import torch

    memory = torch.empty(9 * 2**30, dtype=torch.bfloat16, device="cuda")
    a, out = ([memory[i * 2**30 + at :][: 64 * 64].view(64, 64) for i in (8, 0, 3)] for at in (0, 2**20))
    b, graph = torch.eye(64, dtype=torch.bfloat16, device="cuda"), torch.cuda.CUDAGraph()
    ws.matmul(a, b, out=out)
    with torch.cuda.graph(graph):
        ws.matmul(a, b, out=out)
    for x in a:
        x.normal_()
    graph.replay()
    assert torch.equal(torch.stack(out), torch.stack(a))


X, Y, Z = (integers(8, 8, seed=seed) for seed in range(3))


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"a": []}, ValueError, "`a` is an empty list"),
        ({"a": [X, X[:4]]}, ValueError, r"`a\[0\]` is bf16 \(8, 8\) .* `a\[1\]` is bf16 \(4, 8\)"),
        ({"a": [X, X.T]}, ValueError, "they must be alike"),
        ({"a": [X[0], X[1]]}, ValueError, "must be matrices"),
        ({"a": [X, None]}, TypeError, r"`a\[1\]` must be"),
        ({"b": [X, X, X]}, ValueError, "batch axes do not broadcast"),
        ({"b": integers(3, 1, 8, 8)}, ValueError, "`a` is a list, which must be the one batch axis"),
        ({"out": ([Y, Z],), "epilogue": lambda x: x.sum(())}, ValueError, "`out` is a reduction, which cannot go"),
        ({"out": [Y, Y]}, ValueError, "`out` overlaps `out`"),
        ({"out": [Y, X]}, ValueError, "`out` overlaps `a`"),
        ({"out": [Y, Z], "c": [Z, Y]}, ValueError, "`out` overlaps `c`"),
        ({"out": [Y, Z], "c": Y}, ValueError, "`out` overlaps `c`"),
    ],
)
def test_bad_lists_are_named(arguments, error, message):
    with pytest.raises(error, match=message):
        ws.matmul(**{"a": [X, X], "b": X.copy()} | arguments)


@pytest.mark.parametrize("kinds", [("bf16", "bf16"), ("bf16", "int4_g128"), ("fp8_row", "fp8_row")], ids=" by ".join)
def test_sequences_that_each_decode_a_token_are_as_one_matrix(device, kinds):
    def chosen(*rows):
        a_kind, b_kind = (FORMATS.get(kind, ws.dtypes.bf16) for kind in kinds)
        card = Simulator(sms=132, time_limit=None)
        a, b = (
            placeholders.operand(a_kind, (*rows, 4096), -1, card),
            placeholders.operand(b_kind, (4096,) * 2, -2, card, "c"),
        )
        return selection.best(posing.pose(*request(a, b), (None,)).problem, card)

    best = chosen(16, 1)
    assert best is chosen(16) and best.design.choice.swapped
    a, w, residual = operand(kinds[0], 5, 2, 256), operand(kinds[1], 72, 256, seed=1), integers(5, 2, 72)
    with forced(lambda *_: best):
        result = ws.matmul(put(device, a), put(device, w).T, c=device.put(residual))
    assert_exact(device.get(result), values(a) @ values(w).T + residual)
