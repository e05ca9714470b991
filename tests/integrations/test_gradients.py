import pytest
import torch
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

import warpsmith as ws
from tests.integrations.tensors import Recording, assert_close, check_gradients, ends, normal
from tests.support import Host
from warpsmith.parts.epilogue.derivatives import RULES
from warpsmith.parts.epilogue.functions import ACTIVATIONS, FUNCTIONS
from warpsmith.parts.epilogue.terms import apply

M, N, K = 24, 40, 32
f64 = torch.float64
TORCH = {
    "identity": lambda x: x,
    "gelu_tanh": lambda x: functional.gelu(x, approximate="tanh"),
    "multiply_add": lambda a, b, c: a * b + c,
    "power": torch.pow,
    "where": lambda condition, a, b: torch.where(condition != 0, a, b),
    "leaky_relu": lambda x, slope: torch.where(x > 0, x, x * slope),
}


def in_torch(name):
    return TORCH.get(name) or getattr(functional, name, None) or getattr(torch, name)


@pytest.mark.parametrize("name", [pytest.param(x, marks=() if x == "gelu" else pytest.mark.slow) for x in ACTIVATIONS])
def test_a_layer(device, name):
    x, w, bias = normal(device, 2, M, K), normal(device, N, K), normal(device, N)
    found = check_gradients(
        lambda x, w, bias: ws.matmul(x, w.T, bias=bias, activation=name),
        lambda x, w, bias: in_torch(name)(x @ w.T + bias),
        *(x, w, bias),
        tolerance=4e-2 if name == "hardswish" else 2e-2,  # its slope jumps, and rounding moves values across
    )
    assert all(x.is_contiguous() for x in found)


def test_only_conditions_have_no_rule():
    assert all("less" in x or "greater" in x or "equal" in x or "logical" in x for x in FUNCTIONS.keys() - RULES.keys())


@pytest.mark.parametrize("name", RULES)
def test_each_function_of_an_epilogue(device, name):
    """Every operand of it is an input. Small whole numbers put some on the kinks."""
    shapes = [(8, 16 + i) for i in range(FUNCTIONS[name].arity)]
    inputs = [normal(device, *shape, dtype=f64, wants=False)[:, :16] * 4 for shape in shapes]
    for x in inputs:
        x[:4] = x[:4].round() + 0.5 * (name == "hardswish")
    if name in ("sqrt", "rsqrt", "log", "power", "reciprocal", "divide"):
        inputs = [x.abs() + 1 for x in inputs]
    if name == "clip":
        inputs = [inputs[0], inputs[1] / 9 - 2.01, inputs[2] / 9 + 2.01]
    zeros = inputs[0].new_zeros
    check_gradients(
        lambda first, *others: ws.matmul(
            zeros(8, 4), zeros(4, 16), c=first, epilogue=lambda v: apply(name, v, *others)
        ),
        lambda first, *others: in_torch(name)(first, *others),
        *(x.requires_grad_(i > 0 or name != "where") for i, x in enumerate(inputs)),
        tolerance=1e-6,
    )


@pytest.mark.parametrize(
    ("left", "right"),
    [
        ((K,), (K,)),
        ((K,), (K, N)),
        ((2, M, K), (K,)),
        ((M, K), (3, K, N)),
        ((2, 1, 5, K), (3, K, 7)),
        ((3, 5), (5, 7)),
        ((0, K), (K, N)),
        ((M, 0), (0, N)),
    ],
    ids=str,
)
def test_vectors_batches_and_odd_sizes(device, left, right):
    arrays = normal(device, *left), normal(device, *right), normal(device)
    check_gradients(lambda a, b, c: ws.matmul(a, b, c=c, alpha=0.5), lambda a, b, c: a @ b / 2 + c, *arrays)


@pytest.mark.parametrize(
    ("dtype", "options", "tolerance"),
    [
        (torch.float16, {}, 2e-3),
        (torch.bfloat16, {"out_dtype": "f32"}, None),
        (torch.float32, {}, None),
        (torch.float32, {"precision": "tf32"}, 1e-3),
        (f64, {}, None),
    ],
    ids=str,
)
def test_every_input_in_each_type(device, dtype, options, tolerance):
    wide = f64 if dtype == f64 else torch.float32
    a, b, bias = (normal(device, *shape, dtype=dtype) for shape in ((M, K), (K, N), (M, 1)))
    c, alpha, beta = (normal(device, *shape, dtype=wide) for shape in ((M, N), (N,), (1,)))
    check_gradients(
        lambda a, b, c, alpha, beta, bias: ws.matmul(a, b, c=c, alpha=alpha, beta=beta, bias=bias, **options),
        lambda a, b, c, alpha, beta, bias: alpha * (a @ b) + beta * c + bias,
        *(a, b, c, alpha, beta, bias),
        tolerance=tolerance,
    )


def test_what_is_kept_fits_its_type(device):
    """The bare product is beyond f16."""
    a, b = (torch.full_like(normal(device, *shape, dtype=torch.float16), 64.0) for shape in ((8, K), (K, 8)))
    check_gradients(
        lambda a, b: ws.matmul(a, b, alpha=2**-17, activation="silu"),
        lambda a, b: functional.silu(a @ b * 2**-17),
        *(a.requires_grad_(), b.requires_grad_()),
        tolerance=2e-2,
    )


def test_an_epilogue_with_a_closure_and_sums(device):
    def tail(v, residual, gain):
        y = residual + torch.tanh(v) * gain
        return y, (y * y).sum(-1), v.sum()

    arrays = normal(device, M, K), normal(device, K, N), normal(device, M, N), normal(device, N)
    check_gradients(
        lambda a, b, *others: ws.matmul(a, b, epilogue=lambda v: tail(v, *others)),
        lambda a, b, *others: tail(a @ b, *others),
        *arrays,
    )


@pytest.mark.parametrize("joined", [False, True])
def test_gating(device, joined):
    def ours(x, w, bias):
        weights = (w.T,) if joined else (w[:N].T, w[N:].T)
        return ws.gated_matmul(x, *weights, up_bias=bias, return_products=joined)

    def reference(x, w, bias):
        gate, up = x @ w[:N].T, x @ w[N:].T + bias
        return (functional.silu(gate) * up, gate, up)[: 3 if joined else 1]

    check_gradients(ours, reference, normal(device, M, K), normal(device, 2 * N, K), normal(device, N))


SPANS = [slice(0, 0), slice(0, 5), slice(5, 5), slice(5, 21)]
"""Three more belong to no group."""


@pytest.mark.parametrize("along", "mnk")
def test_groups_with_empty_ones_and_a_remainder(device, along):
    shapes = {
        "m": ((M, K), (4, K, N), (4, N), (M, N)),
        "n": ((4, N, K), (K, M), (4, N, 1), (N, M)),
        "k": ((K, M), (M, N), (4, N), (K, N)),
    }[along]
    offsets, used = (
        ends(device, 0, 5, 5, 21),
        (..., slice(21), *[slice(None)] * (along == "m")) if along != "k" else ...,
    )

    def ours(a, b, bias, c, alpha):
        return ws.grouped_matmul(a, b, offsets, bias=bias, c=c, alpha=alpha, activation="silu")[used]

    def reference(a, b, bias, c, alpha):
        if along == "m":
            z = torch.cat([alpha[g] * a[s] @ b[g] + bias[g] + c[s] for g, s in enumerate(SPANS)])
        elif along == "n":
            z = torch.cat([alpha[g] * a[g] @ b[:, s] + bias[g] + c[:, s] for g, s in enumerate(SPANS)], 1)
        else:
            z = torch.stack([alpha[g] * a[:, s] @ b[s] + bias[g] + c for g, s in enumerate(SPANS)])
        return functional.silu(z)

    found = check_gradients(ours, reference, *(normal(device, *x) for x in (*shapes, (4,))), tolerance=2e-2)
    assert along != "m" or not (found[1][[0, 2]].any() or found[0][21:].any())


def test_gated_groups(device):
    def reference(x, gate, up):
        return torch.cat([functional.silu(x[s] @ gate[g].T) * (x[s] @ up[g].T) for g, s in enumerate(SPANS)])

    arrays, offsets = (normal(device, M, K), *normal(device, 2, 4, N, K).detach()), ends(device, 0, 5, 5, 21)
    check_gradients(
        lambda x, gate, up: ws.gated_matmul(x, gate.mT, up.mT, offsets=offsets)[:21],
        reference,
        *(x.requires_grad_() for x in arrays),
    )


def test_a_list_of_problems(device):
    arrays = normal(device, 8, K), normal(device, M, 16), normal(device, K, N), normal(device, 16, 8)
    check_gradients(lambda *x: ws.grouped_matmul([*x[:2]], [*x[2:]]), lambda *x: [x[0] @ x[2], x[1] @ x[3]], *arrays)


def test_through_frozen_quantised_weights(device):
    q = ws.quantize(normal(device, N, K, wants=False), "nvfp4")
    values = ws.dequantize(q).double()
    check_gradients(lambda x: ws.matmul(x, q.T), lambda x: x @ values.T, normal(device, M, K))


def test_a_second_derivative(device):
    def penalty(product):
        def gradient(a, b):
            return torch.autograd.grad(product(a, b).sum(), a, create_graph=True)[0]

        return gradient

    ours, reference = lambda a, b: ws.matmul(a, b, activation="silu"), lambda a, b: functional.silu(a @ b)
    check_gradients(
        penalty(ours), penalty(reference), normal(device, 8, 16, dtype=f64), normal(device, 16, 8, dtype=f64)
    )


def test_checkpointing(device):
    def ours(a, b):
        return checkpoint(ws.matmul, a, b, activation="tanh", use_reentrant=False)

    check_gradients(ours, lambda a, b: (a @ b).tanh(), normal(device, M, K), normal(device, K, N))


def test_all_arithmetic_is_ours_and_no_product_is_repeated():
    x, w, bias = normal(Host(), M, K), normal(Host(), N, K), normal(Host(), N)
    y = ws.matmul(x, w.T, bias=bias, activation="gelu")
    with Recording() as recording:
        torch.autograd.grad(y, (x, w, bias), y.detach())
    names = [call.name() for call, *_ in recording.calls if not call.is_view]
    assert names.count("warpsmith::product") == 3
    assert set(names) <= {"warpsmith::product", "aten::new_empty", "aten::_to_copy"}


def test_only_what_is_needed_is_kept():
    x, w, residual = normal(Host(), M, K), normal(Host(), K, N, wants=False), normal(Host(), M, N)
    kept = []
    with torch.autograd.graph.saved_tensors_hooks(lambda x: kept.append(x) or x, lambda x: x):
        y = ws.matmul(x, w, c=residual)
    assert [x.data_ptr() for x in kept] == [w.data_ptr()]
    y.relu_().sum().backward()
    assert_close(x.grad, (y > 0).double() @ w.double().T)


@pytest.mark.parametrize("is_cast", [False, True])
def test_writing_over_what_autograd_kept_is_noticed(is_cast):
    x, kept = normal(Host(), 8, 8), normal(Host(), 8, 8, wants=False)
    y = (x * kept).sum()
    with torch.autocast("cpu", enabled=is_cast):
        ws.matmul(x.detach(), x.detach(), out=kept)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.backward()
    with torch.inference_mode():  # where tensors have no version
        assert torch.equal(ws.matmul(x, x, out=torch.empty_like(x)), kept)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
def test_autocast(device, dtype):
    arrays = [normal(device, *shape, dtype=torch.float32) for shape in ((M, K), (K, N), (N,))]

    def ours(a, b, bias, **options):
        with torch.autocast(a.device.type, dtype):
            return ws.matmul(a, b, bias=bias, **options)

    found = check_gradients(ours, lambda a, b, bias: a @ b + bias, *arrays, tolerance=1e-2)
    assert all(x.dtype == torch.float32 for x in found)
    with torch.no_grad():
        assert [ours(*arrays).dtype, ours(*arrays, precision="f32").dtype] == [dtype, torch.float32]
        assert ours(*(x.double() for x in arrays)).dtype == f64


def test_autocast_leaves_other_frameworks_alone():
    x = normal(Host(), 8, 8, dtype=torch.float32, wants=False).numpy()
    with torch.autocast("cpu"):
        assert ws.matmul(x, x).dtype == x.dtype


def refused():
    x, w, frozen = normal(Host(), 32, 32), normal(Host(), 2, 32, 32), normal(Host(), 32, 32, wants=False)
    index, q = torch.zeros(32, 1, dtype=torch.int32), ws.quantize(frozen.to("meta"), "fp8_row")
    trainable = ws.ScaledOperand(q.quantized, q.scale.tensor.requires_grad_(), q.mode, q.swizzle)
    return {
        "`a`.*with `out`": lambda: ws.matmul(x, frozen, out=torch.empty_like(frozen)),
        "`out`.*with `out`": lambda: ws.matmul(frozen, frozen, out=x),
        "`b`.*quantised": lambda: ws.matmul(frozen, x, out_dtype="mxfp8"),
        "`a`.*a max": lambda: ws.matmul(x, frozen, epilogue=lambda v: (v, v.max())),
        "`a`.*a view": lambda: ws.matmul(x, frozen, epilogue=lambda v: v.permute(1, 0)),
        "`b`.*Indexed": lambda: ws.matmul(ws.Indexed(frozen, index[:, 0], 0), x),
        r"`a\[1\]`.*a list": lambda: ws.matmul([frozen, x], frozen),
        "`a.scale`.*such an array": lambda: ws.matmul(trainable, q.T),
        "`c`.*varies both": lambda: ws.grouped_matmul(frozen, w.detach(), index[:2, 0], c=w),
        "`x`.*ws.quantize has none": lambda: ws.quantize(x, "fp8"),
        "`q.scale`.*ws.dequantize has none": lambda: ws.dequantize(trainable),
        "`gate`.*ws.moe has none": lambda: ws.moe(frozen, index, frozen[:, :1], w, w, w),
    }


@pytest.mark.parametrize("message", refused())
def test_a_gradient_that_does_not_exist_is_an_error(message):
    with pytest.raises(ValueError, match=message):
        refused()[message]()


def test_other_ways_to_differentiate_or_record_are_errors():
    x = normal(Host(), 8, 8, wants=False)
    with torch.autograd.forward_ad.dual_level(), pytest.raises(ValueError, match=r"`b`.*forward-mode"):
        ws.matmul(x, torch.autograd.forward_ad.make_dual(x, x))
    for transform in (torch.vmap, torch.func.grad):
        with pytest.raises(ValueError, match=r"`a`.*torch\.func"):
            transform(lambda row: ws.matmul(row, x).sum())(x)
    with pytest.raises(RuntimeError, match=r"torch\.export"):
        torch.jit.trace(lambda x: ws.matmul(x, x), x)
