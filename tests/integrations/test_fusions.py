"""The fusions inside torch and JAX."""

import numpy as np
import pytest
import torch

import warpsmith as ws
from tests import fusions
from tests.support import bf16, integers


def on(device, *arrays):
    return [torch.from_numpy(x.astype(np.float32)).to("cuda" if device.is_gpu else "cpu").bfloat16() for x in arrays]


def block(a, b0, b1, stream):
    scores, _ = ws.matmul_norm_matmul(a, b0, b1, norm="rms", residual=stream, return_hidden=True, out=(None, stream))
    return (
        *ws.matmul_topk_softmax(scores, b0, 2),
        ws.matmul_softmax(a, b0, alpha=0.5),
        *ws.matmul_and_sum(a, b0, of="b"),
    )


@pytest.mark.parametrize("dynamic", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_torch_compiles_them_whole(device, dynamic):
    torch.compiler.reset()
    arrays = integers(5, 8), integers(8, 16), integers(16, 8), integers(5, 16)
    eager, traced = on(device, *arrays), on(device, *arrays)
    results = torch.compile(block, fullgraph=True, dynamic=dynamic, backend="aot_eager")(*traced)
    assert all(map(torch.equal, (*results, traced[3]), (*block(*eager), eager[3])))
    np.testing.assert_array_equal(traced[3].float().cpu(), fusions.scores(*arrays[:2], bias=arrays[3]))


@pytest.mark.slow
def test_numbers_may_change_between_compiled_calls(device):
    def both(a, b, alpha, k):
        return ws.matmul(a, b, alpha=alpha), *ws.matmul_topk_softmax(a, b, k, alpha=alpha)

    torch.compiler.reset()
    compiled, arrays = (
        torch.compile(both, fullgraph=True, backend="aot_eager"),
        on(device, integers(5, 8), integers(8, 16)),
    )
    for numbers in (0.5, 2), (0.25, 3), (2.0, 4):
        assert all(map(torch.equal, compiled(*arrays, *numbers), both(*arrays, *numbers)))


def test_fake_results_autocast_and_gradients():
    a, b = torch.empty(3, 5, 8, device="meta"), torch.empty(8, 16, device="meta")
    out = torch.empty(3, 5, 4, device="meta")
    weights, indices = ws.matmul_topk_softmax(a, b, 4, out=out)
    assert weights is out and (indices.shape, indices.dtype) == ((3, 5, 4), torch.int32)
    with pytest.raises(ValueError, match="`k` is 17"):
        ws.matmul_topk_softmax(a, b, 17)
    with torch.autocast("cpu", torch.bfloat16):
        assert ws.matmul_softmax(torch.ones(2, 8), torch.ones(8, 4)).dtype is torch.bfloat16
    with pytest.raises(ValueError, match=r"`b` requires a gradient, and ws\.matmul_softmax has none"):
        ws.matmul_softmax(torch.ones(2, 8), torch.ones(8, 4, requires_grad=True))


def test_jax_maps_one_as_a_batch():
    jax = pytest.importorskip("jax")
    a, b, bias = integers(3, 5, 8), integers(8, 16), integers(3, 16)
    route = jax.vmap(lambda a, bias: ws.matmul_topk_softmax(a, b, 2, bias=bias, out_dtype="f32"))
    arrays = [jax.device_put(x.astype(bf16), jax.devices("cpu")[0]) for x in (a, bias)]
    assert "scan" not in str(jax.make_jaxpr(route)(*arrays))
    weights, columns = fusions.top_k(fusions.scores(a, b, bias=bias[:, None]), 2)
    actual = jax.jit(route)(*arrays)
    np.testing.assert_array_equal(actual[1], columns)
    np.testing.assert_allclose(actual[0], weights, rtol=1e-4)
