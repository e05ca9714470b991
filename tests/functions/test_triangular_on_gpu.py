"""Products with a triangle, at sizes, on streams and in graphs that only a GPU has."""

import numpy as np
import pytest
import torch

import warpsmith as ws
from tests.support import Gpu, assert_exact, bf16, f16, f32, integers
from tests.triangles import check, each_operator, rank_update

pytestmark = pytest.mark.gpu

KINDS = {
    "bf16": (bf16, None, 90),
    "f64": (np.float64, None, 90),
    "f32": (f32, "f32", 90),
    "tf32": (f32, "tf32", 90),
    "3xtf32": (f32, "3xtf32", 90),
    "f16 on sm_80": (f16, None, 80),
}


def whole(*shape):
    return torch.randint(-3, 4, shape, device="cuda", dtype=torch.bfloat16)


def assert_no_spills(operator, programs):
    """Two configurations have no register to spare, and keep a few addresses in memory."""
    is_full = "streamk" in (name := operator.metadata.operator_name) or ("f64" in name and "128x128" in name)
    assert all(x.resources.spilled_bytes <= 128 * is_full for x in programs), name


@pytest.mark.parametrize("routine", ["syrk", "syr2k", "trmm", "symm"])
@pytest.mark.parametrize("kind", KINDS)
def test_every_configuration_on_a_ragged_problem(routine, kind):
    dtype, precision, cc = KINDS[kind]
    for i, ran in enumerate(each_operator(cc)):
        check(Gpu(), routine, 1100, 715, dtype, lower=i % 2 == 0, precision=precision)
        assert_no_spills(*ran)


@pytest.mark.parametrize("routine", ["syrk", "syr2k"])
@pytest.mark.parametrize("dtype", [bf16, np.float64], ids=["bf16", "f64"])
def test_every_configuration_on_more_problems_than_a_warp_holds(routine, dtype):
    sizes = (8 * np.random.default_rng(0).integers(1, 70, (40, 2))).tolist()
    operands = [[integers(n, k, dtype=dtype, seed=i) for n, k in sizes] for i in range(1 + (routine == "syr2k"))]
    given, expected = [list(map(Gpu().put, x)) for x in operands], [np.tril(x) for x in map(rank_update, *operands)]
    for ran in each_operator():
        for actual, wanted in zip(getattr(ws, routine)(*given), expected, strict=True):
            assert_exact(Gpu().get(actual), wanted)
        assert_no_spills(*ran)


def test_many_waves_and_offsets_past_32_bits():
    a, b = whole(46400, 8), whole(46400, 64)
    out = ws.syrk(a)
    for rows in (slice(0, 300), slice(23000, 23300), slice(46100, 46400)):
        assert torch.equal(out[rows], (a[rows].double() @ a.double().T).tril(rows.start).bfloat16())
    last, right = out[-300:].double(), b.double()
    assert torch.equal(ws.trmm(out, b, out_dtype=torch.float32)[-300:].double(), last @ right)
    last[:, -300:] += last[:, -300:].tril(-1).T
    assert torch.equal(ws.symm(out, b, out_dtype=torch.float32)[-300:].double(), last @ right)


def test_streams_and_graphs_give_the_same_bits():
    def every_routine(a, b):
        return ws.syrk(b), ws.syr2k(b, b), ws.trmm(a, b), ws.symm(a, b), *ws.syrk([a, b])

    inputs = [[torch.randn(304, k, device="cuda", dtype=torch.bfloat16) for k in (304, 8192)] for _ in range(2)]
    serial, streams, rounds = [every_routine(*x) for x in inputs], [torch.cuda.Stream() for _ in inputs], []
    torch.cuda.synchronize()
    for _ in range(50):
        for stream, x, expected in zip(streams, inputs, serial, strict=True):
            with torch.cuda.stream(stream):
                rounds.append((every_routine(*x), expected))
    torch.cuda.synchronize()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        rounds.append((every_routine(*inputs[0]), serial[1]))
    for old, new in zip(*inputs, strict=True):
        old.copy_(new)
    graph.replay()
    assert all(all(map(torch.equal, *pair)) for pair in rounds)


def test_cupy():
    cupy = pytest.importorskip("cupy")
    a = integers(72, 64, dtype=f16)
    with cupy.cuda.Stream(non_blocking=True):
        assert_exact(ws.syrk(cupy.asarray(a)).get(), np.tril(rank_update(a)))
