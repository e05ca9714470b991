"""Contractions at sizes, on streams and in graphs that only a GPU has."""

import pytest
import torch

import warpsmith as ws
from tests.forcing import forced, watched
from warpsmith.operators import selection

pytestmark = pytest.mark.gpu

RAGGED = {
    "K-major": ("bhsd,hned->bnse", {"b": 7, "h": 5, "s": 197, "d": 96, "n": 3, "e": 104}),
    "MN-major": ("hbds,hnde->bnse", {"b": 7, "h": 5, "s": 200, "d": 93, "n": 3, "e": 104}),
    "by threads": ("aebf,dfce->abcd", {"a": 21, "b": 23, "c": 19, "d": 17, "e": 24, "f": 40}),
}
SHARES = 5


def operands(spec, extents, dtype=torch.bfloat16):
    terms = spec.partition("->")[0].split(",")
    return [torch.randint(-3, 4, [extents[x] for x in term], device="cuda").to(dtype) for term in terms]


def assert_exact(actual, spec, a, b):
    assert torch.equal(actual, torch.einsum(spec, a.double(), b.double()).to(actual.dtype))


@pytest.mark.parametrize("share", range(SHARES))
@pytest.mark.parametrize(
    ("name", "dtype", "precision"),
    [
        *((name, torch.bfloat16, None) for name in RAGGED),
        ("MN-major", torch.float32, "tf32"),
        ("K-major", torch.float32, None),
        ("K-major", torch.float64, None),
    ],
)
def test_every_configuration(name, dtype, precision, share):
    spec, extents = RAGGED[name]
    a, b = operands(spec, extents, dtype)
    with watched(runs=False) as seen:
        ws.einsum(spec, a, b, precision=precision)
    problem, device = seen[0].problem, seen[0].device
    for operator in selection.ranked(problem, device)[share::SHARES]:
        with forced(lambda *_, chosen=operator: chosen):
            assert_exact(ws.einsum(spec, a, b, precision=precision), spec, a, b)
        assert not any(x.resources.spilled_bytes for x in operator.programs(problem, device)), operator


@pytest.mark.parametrize("width", [64, 63])
def test_offsets_beyond_2_to_the_31(width):
    memory = torch.zeros(2, 2**31, dtype=torch.bfloat16, device="cuda")
    a, out = (memory[:, start : start + 3 * 50 * width].unflatten(1, (3, 50, width)) for start in (0, 2**20))
    spec = "bhsd,hdge->bgse"
    values, b = operands(spec, {"b": 2, "h": 3, "s": 50, "d": width, "g": 3, "e": width})
    assert_exact(ws.einsum(spec, a.copy_(values), b, out=out), spec, a, b)


def test_a_contraction_allocates_only_its_result():
    spec, extents = RAGGED["K-major"]
    a, b = operands(spec, extents)
    torch.cuda.reset_peak_memory_stats()
    result = ws.einsum(spec, a, b)
    assert torch.cuda.max_memory_allocated() == torch.cuda.memory_allocated() > result.nbytes


def test_streams_and_graphs_give_the_same_bits():
    spec, streams, rounds = "mnaf,mnef->ae", [torch.cuda.Stream() for _ in range(2)], []
    inputs = [[torch.randn(9, 10, 72, 200, device="cuda", dtype=torch.bfloat16) for _ in "ab"] for _ in streams]
    serial = [ws.einsum(spec, *x) for x in inputs]
    torch.cuda.synchronize()
    for _ in range(50):
        for stream, x, expected in zip(streams, inputs, serial, strict=True):
            with torch.cuda.stream(stream):
                rounds.append((ws.einsum(spec, *x), expected))
    torch.cuda.synchronize()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        rounds.append((ws.einsum(spec, *inputs[0]), serial[1]))
    for old, new in zip(*inputs, strict=True):
        old.copy_(new)
    graph.replay()
    assert all(torch.equal(*pair) for pair in rounds)


def test_cupy():
    cupy = pytest.importorskip("cupy")
    spec, extents = RAGGED["K-major"]
    a, b = operands(spec, extents, torch.float16)
    assert_exact(torch.from_dlpack(ws.einsum(spec, cupy.from_dlpack(a), cupy.from_dlpack(b))), spec, a, b)
