"""The fusions at sizes, on streams and in graphs that only a GPU has."""

import pytest
import torch
from torch.nn.functional import layer_norm

import warpsmith as ws
from tests.fusions import by

pytestmark = pytest.mark.gpu


def normal(*shape):
    return torch.randn(*shape, device="cuda", dtype=torch.bfloat16)


def assert_close(actual, expected, tolerance=5e-3):
    assert (actual.double() - expected).norm() <= tolerance * expected.norm()


def every_fusion(a, b, b1):
    return [
        ws.matmul_softmax(a, b),
        *ws.matmul_topk_softmax(a, b, 4),
        ws.matmul_norm_matmul(a, b, b1),
        *ws.matmul_and_sum(a, b),
    ]


@pytest.mark.parametrize(("m", "n", "k"), [(3, 128256, 512), (4099, 50257, 72), (70000, 24, 1000), (300, 300, 20000)])
def test_long_rows_many_rows_and_a_long_k(m, n, k):
    a, b, b1 = normal(m, k), normal(n, k).T / k**0.5, normal(40, n).T
    weights, shares, indices, normed, product, sums = every_fusion(a, b, b1)
    scores = a.double() @ b.double()
    assert_close(weights, scores.softmax(-1))
    assert_close(scores.gather(-1, indices.long()), scores.topk(4).values, 1e-4)
    assert_close(shares, scores.topk(4).values.softmax(-1))
    assert_close(normed, layer_norm(scores, (n,)) @ b1.double())
    assert_close(product, scores)
    assert_close(sums, a.double().sum(-1), 1e-5)


@pytest.mark.parametrize("method", ["rescale", "recompute"])
def test_a_softmax_of_more_than_2_to_the_31_elements(method):
    a, b = normal(46400, 16), normal(46400, 16).T / 4
    with by(method):
        last = ws.matmul_softmax(a, b)[-3:].clone()
    assert_close(last, (a[-3:].double() @ b.double()).softmax(-1))


def test_streams_and_graphs_give_the_same_bits():
    inputs = [(normal(200, 8192), normal(300, 8192).T / 90, normal(300, 64)) for _ in range(2)]
    serial, streams = [every_fusion(*x) for x in inputs], [torch.cuda.Stream() for _ in inputs]
    torch.cuda.synchronize()
    rounds = []
    for _ in range(50):
        for stream, x, expected in zip(streams, inputs, serial, strict=True):
            with torch.cuda.stream(stream):
                rounds.append((every_fusion(*x), expected))
    torch.cuda.synchronize()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        rounds.append((every_fusion(*inputs[0]), serial[1]))
    for old, new in zip(*inputs, strict=True):
        old.copy_(new)
    graph.replay()
    assert all(all(map(torch.equal, *pair)) for pair in rounds)
