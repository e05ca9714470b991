"""2:4 products at sizes, on streams and in frameworks that only a GPU has."""

import pytest
import torch

import warpsmith as ws
from tests.forcing import forced
from tests.support import Gpu, assert_exact, f16, integers, product
from tests.two_four import KINDS, operands, operators, posed, pruned, put
from warpsmith.tuning.compiling import compile_all

pytestmark = pytest.mark.gpu


def on_gpu(*shape):
    return Gpu().put(pruned(*shape))


@pytest.mark.parametrize("cc", [90, 89])
@pytest.mark.parametrize("kind", KINDS)
def test_every_configuration_is_exact_and_has_no_spill(kind, cc):
    (a, w), (*_, paired, precision) = (put(Gpu(), x) for x in operands(kind, 1100, 900, 2440)), KINDS[kind]
    s = ws.sparse.compress(a, paired=paired)
    left, right = (x.double() if torch.is_tensor(x) else ws.dequantize(x).double() for x in (a, w))
    problem, _, card, _ = posed(s, w.T, "f32", precision)
    programs = {x: x.programs(problem, card) for x in operators(problem, cc)}
    assert programs and not compile_all(program for each in programs.values() for program in each)
    for operator, (*_, program) in programs.items():
        with forced(lambda *_, operator=operator: operator):
            result = ws.matmul(s, w.T, out_dtype="f32", precision=precision)
        assert torch.equal(result.double(), left @ right.T), operator.metadata.operator_name
        is_emulated = cc == 89 and operator.config.precision.name.startswith("fp8")  # Hopper has no such mma.sp
        assert is_emulated or not program.resources.spilled_bytes, operator.metadata.operator_name


def test_offsets_beyond_32_bits():
    rows, b = on_gpu(128, 4096), on_gpu(8, 4096).T
    s = ws.sparse.compress(rows.repeat(8194, 1))
    assert s.values.numel() > 2**31
    assert torch.equal(ws.matmul(s, b, out_dtype="f32")[-128:].double(), rows.double() @ b.double())
    assert torch.equal(ws.sparse.decompress(s)[-128:], rows)


def test_fp8_sums_are_promoted():
    a, b = torch.tensor([1.0, 0, 1, 0]).repeat(64, 32768), torch.ones(64, 131072)
    a, b = (x.cuda().to(torch.float8_e4m3fn) for x in (a, b))
    assert (ws.matmul(ws.sparse.compress(a), b.T, out_dtype="f32") == 65536).all()


def test_a_rows_bits_can_be_independent_of_m():
    a, b = on_gpu(4096, 4096) * torch.randn(4096, device="cuda").bfloat16(), on_gpu(16, 4096).T / 3
    few, many = (ws.matmul(ws.sparse.compress(x), b, out_dtype="f32", batch_invariant=True) for x in (a[:16], a))
    assert torch.equal(few, many[:16])


def test_streams_and_graphs():
    def both(a, b):
        return ws.matmul(ws.sparse.compress(a, check=False), b)

    inputs = [(on_gpu(200, 8192).roll(i, 0), torch.randn(8192, 136, device="cuda").bfloat16()) for i in range(2)]
    serial, streams, rounds = [both(*x) for x in inputs], [torch.cuda.Stream() for _ in inputs], []
    torch.cuda.synchronize()
    for _ in range(50):
        for stream, x, expected in zip(streams, inputs, serial, strict=True):
            with torch.cuda.stream(stream):
                rounds.append((both(*x), expected))
    torch.cuda.synchronize()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        rounds.append((both(*inputs[0]), serial[1]))
        with pytest.raises(ValueError, match="pass `check=False`"):
            ws.sparse.compress(inputs[0][0])
    for old, new in zip(*inputs, strict=True):
        old.copy_(new)
    graph.replay()
    assert all(torch.equal(*pair) for pair in rounds)


@pytest.mark.parametrize("module", ["cupy", "jax.numpy"])
def test_other_frameworks(module):
    xp, a, b = pytest.importorskip(module), pruned(70, 136, dtype=f16), integers(136, 24, dtype=f16)
    for held in (xp.asarray(a), ws.quantize(xp.asarray(a), "mxfp4")):
        result = ws.matmul(ws.sparse.compress(held), xp.asarray(b))
        assert_exact(result.get() if module == "cupy" else result.__array__(), product(a, b))
