"""Under torch's tracers. Each result must have the bits of the plain call."""

import io

import pytest
import torch
from torch._dynamo.testing import CompileCounterWithBackend
from torch.fx.experimental.proxy_tensor import make_fx

import warpsmith as ws
from tests.integrations.tensors import as_tuple, assert_same, ends, normal, recorded
from tests.support import Gpu, Host, python

M, N, K = 24, 32, 128


@pytest.fixture(autouse=True)
def fresh_dynamo():
    torch._dynamo.reset()


def frozen(device, *shape, **options):
    return normal(device, *shape, wants=False, **options)


def calls(device):
    """Functions of an (M, K) matrix."""
    w, bias, experts = frozen(device, N, K), frozen(device, N), frozen(device, 2, N, K)
    offsets, index = ends(device, 5, 1000), ends(device, 3, 1, 4)
    q = ws.quantize(w, "nvfp4")

    def moe(x):
        scores, chosen = x[:, :2].topk(1)
        return ws.moe(x, chosen, scores, experts.mT, None, experts[:, :16])

    def into(x):
        out = x[:, :N] * 2
        assert ws.matmul(x, w.T, c=out, out=out) is out
        return out + 1

    def scatter(x):
        out = torch.zeros_like(x[:, :N])
        ws.matmul(ws.Indexed(x, index, 0), w.T, out=ws.Indexed(out, index, 0))
        return out

    def tail(v):
        y = bias + 0.5 * torch.tanh(v)
        return ws.epilogue.gelu(y), (y * y).sum(-1), ws.epilogue.amax(y)

    return {
        "layer": lambda x: ws.matmul(x, w.T, bias=bias, activation="gelu", alpha=0.5, out_dtype=torch.float32),
        "gated": lambda x: ws.gated_matmul(x[None], w.T, return_products=True),
        "grouped": lambda x: ws.grouped_matmul(x, experts.mT, offsets),
        "problems": lambda x: ws.grouped_matmul([x, x[:8]], [w.T, w[:16].T]),
        "listed batch": lambda x: ws.matmul([x, x], w.T),
        "epilogue": lambda x: ws.matmul(x, w.T, epilogue=tail),
        "text": lambda x: ws.matmul(x, w.T, epilogue="permute(relu(accum), (1, 0))"),
        "out": into,
        "scatter": scatter,
        "4-bit weights": lambda x: ws.matmul(x, q.T),
        "4-bit gating": lambda x: ws.gated_matmul(x, q.T),
        "fp8": lambda x: ws.matmul(ws.quantize(x, "fp8"), ws.quantize(w, format="fp8_row").T),
        "quantised result": lambda x: ws.matmul(x, w.T, out_dtype="mxfp8"),
        "quantize": lambda x: ws.quantize(x, "nvfp4", swizzle=True),
        "dequantize": lambda x: ws.dequantize(ws.quantize(x, "int4_g128"), out_dtype="bf16"),
        "moe": moe,
    }


NAMES = (
    "layer", "gated", "grouped", "problems", "listed batch", "epilogue", "text", "out", "scatter", "4-bit weights",
    "4-bit gating", "fp8", "quantised result", "quantize", "dequantize", "moe",
)  # fmt: skip
QUICK = "layer", "epilogue", "fp8", "out"


@pytest.mark.parametrize("name", [pytest.param(x, marks=() if x in QUICK else pytest.mark.slow) for x in NAMES])
def test_a_full_graph_that_serves_any_number_of_rows(device, name):
    function, counter = calls(device)[name], CompileCounterWithBackend("aot_eager")
    compiled = torch.compile(function, fullgraph=True, backend=counter)
    for rows in (M, 11, 19):
        assert_same(compiled(x := frozen(device, rows, K)), function(x))
    assert counter.frame_count == (3 if name == "text" else 2)  # a view pins its sizes


@pytest.mark.slow
def test_the_first_call_of_a_process_may_be_a_compiled_one():
    python(
        "import warpsmith as ws, torch; x = torch.ones(8, 8).half()\n"
        "assert (torch.compile(ws.matmul, fullgraph=True, backend='aot_eager')(x, x) == 8).all()"
    )


def block(x, w, bias, experts, offsets):
    h = ws.gated_matmul(ws.matmul(x, w.T, bias=bias, activation="gelu"), w)
    return ws.grouped_matmul(h, experts.mT, offsets, bias=bias.expand(2, -1))


@pytest.mark.parametrize("backend", ["aot_eager", pytest.param("inductor", marks=pytest.mark.slow)])
def test_training(device, backend):
    def step(function, x):
        with torch.autocast(x.device.type, torch.bfloat16):
            y = function(x, *weights, ends(device, 5, 1000))
        return y, *torch.autograd.grad(y, (x, *weights[::2]), torch.ones_like(y))

    weights = [normal(device, *shape, dtype=torch.float32) for shape in ((N, 64), (N,), (2, N, 32))]
    compiled = torch.compile(block, fullgraph=True, backend=backend, dynamic=True)
    for rows in (M, 11):
        assert_same(step(compiled, x := normal(device, rows, 64)), step(block, x))


@pytest.mark.slow
def test_inductor_writes_in_place_and_passes_narrow_types(device):
    functions = [calls(device)[name] for name in ("out", "fp8", "quantised result", "4-bit weights")]
    compiled = torch.compile(lambda x: [function(x) for function in functions], fullgraph=True)
    assert_same(compiled(x := frozen(device, M, K)), [function(x) for function in functions])


@pytest.mark.slow
@pytest.mark.parametrize("name", ["gated", "grouped", "problems", "scatter", "quantize", "dequantize", "moe"])
def test_opcheck(device, name):
    found = recorded(calls(device)[name], normal(device, 16, K, wants=name in ("gated", "grouped")))
    assert found
    for operator, arguments in found:
        assert set(torch.library.opcheck(operator, arguments).values()) == {"SUCCESS"}


def test_the_operator_alone_repeats_a_product_that_was_not_kept():
    x, w = normal(Host(), M, 16), normal(Host(), 16, N)
    with torch.no_grad():
        ((operator, (text, _, sizes)),) = recorded(lambda: ws.matmul(x, w, activation="silu"))
    results = operator(text, [x, w], sizes)[0], ws.matmul(x, w, activation="silu")
    assert_same(*(torch.autograd.grad(y.sum(), (x, w)) for y in results))


def test_a_traced_graph_holds_the_call_and_not_its_result():
    graph = make_fx(lambda x: ws.matmul(x, x.T))(frozen(Host(), 8, 16))
    assert_same(graph(x := frozen(Host(), 8, 17)[:, 1:]), ws.matmul(x, x.T))


@pytest.mark.slow
@pytest.mark.parametrize("format", [None, "nvfp4"])
def test_an_exported_program_is_saved_and_loaded(format):
    model, x = ws.nn.swap_linears(torch.nn.Linear(K, N).bfloat16(), format), frozen(Host(), M, K)
    program = torch.export.export(model, (x,), dynamic_shapes=[{0: torch.export.Dim.DYNAMIC}])
    torch.export.save(program, file := io.BytesIO())
    file.seek(0)
    assert_same(torch.export.load(file).module()(x[:9]), model(x[:9]))


def test_a_stored_call_of_version_1_still_runs():
    text = (
        "[1, [\"dict\", [\"recipe\", \"((('accumulator', (), 0), ('input', (), 'alpha'), ('multiply', (1, 0), None"
        "), ('relu', (2,), None)), (('out', 3, None),), ('a', 'b', 'alpha', 'out'), 1, ((None, False),), Fals"
        'e, False)"], ["given", ["tuple", ["tensor", 0], ["tensor", 1], 0.5]], ["options", ["tuple", null, nu'
        'll, false, null]], ["out", ["tuple", null]]]]'
    )
    x, w = frozen(Host(), 8, 16), frozen(Host(), 16, 8)
    expected = ws.matmul(x, w, alpha=0.5, activation="relu")
    ws.matmul(x.to("meta"), w.to("meta"))  # registers the operators
    assert_same(torch.ops.warpsmith.product(text, [x, w], []), [expected])
    with pytest.raises(ValueError, match="newer warpsmith"):
        torch.ops.warpsmith.product(text.replace("[1,", "[2,", 1), [x, w], [])


def test_meta_tensors_give_shapes_and_errors():
    x = torch.empty(3, M, K, dtype=torch.bfloat16, device="meta")
    results = ws.matmul(x, ws.quantize(x[0], "mxfp4").T, epilogue=lambda v: (v, v.sum(-1)))
    assert [(y.shape, y.dtype, y.is_meta) for y in as_tuple(results)] == [
        ((3, M, M), torch.bfloat16, True),
        ((3, M), torch.float32, True),
    ]
    with pytest.raises(ValueError, match="K differs"):
        ws.matmul(x, x)
    with pytest.raises(ValueError, match=r"`b`.*meta"):
        ws.matmul(frozen(Host(), 8, M), x)


def test_a_tensor_that_wraps_others_sees_the_call():
    from torch.testing._internal.two_tensor import TwoTensor

    x, w = frozen(Host(), 2, 8, 16), frozen(Host(), 16, 8)
    ws.matmul(x[0], w)  # a plan for plain tensors of this shape
    both = ws.matmul(TwoTensor(x[0].clone(), x[1].clone()), w)
    assert_same(torch.stack([both.a, both.b]), ws.matmul(x, w))


@pytest.mark.gpu
def test_a_cuda_graph_captures_a_training_step():
    device = Gpu()
    x, offsets = normal(device, 300, 64), ends(device, 100, 300)
    weights = [normal(device, *shape) for shape in ((N, 64), (N,), (2, N, 32))]

    def step():
        y = block(x, *weights, offsets)
        return y.detach(), *torch.autograd.grad(y, (x, *weights), torch.ones_like(y))

    with torch.cuda.stream(side := torch.cuda.Stream()):
        side.wait_stream(torch.cuda.default_stream())
        step()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph(), stream=side):
        captured = step()
    with torch.no_grad():
        x.neg_()
        offsets[0] = 7
    graph.replay()
    assert_same(captured, step())


@pytest.mark.gpu
def test_inductors_own_cuda_graphs():
    function = calls(Gpu())["moe"]
    compiled = torch.compile(function, fullgraph=True, mode="reduce-overhead")
    for scale in (1, 2, 3, 4):
        assert_same(compiled(x := frozen(Gpu(), M, K) * scale).clone(), function(x))
