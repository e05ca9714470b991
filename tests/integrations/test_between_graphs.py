"""The calls that have no torch operator, inside torch and JAX."""

import numpy as np
import pytest
import torch

import warpsmith as ws
from tests.support import integers

A, B = integers(16, 16, dtype=np.float16), integers(16, 8, dtype=np.float16)
WIDE = A.astype(np.float64)
TWO_FOUR = np.tile(np.float16([1, 0]), 8) * A
QUATERNIONS = np.float32(WIDE[..., None] * [0, 1, 0, 0])
CALLS = {
    "einsum": (lambda a, b: ws.einsum("ki,kj->ji", a, b), (A, B), B.T @ WIDE),
    "syrk": (ws.syrk, (A,), np.tril(WIDE @ WIDE.T)),
    "trmm": (lambda a, b: ws.trmm(a, b, lower=False), (A, B), np.triu(WIDE) @ B),
    "complex": (lambda a, b: ws.matmul(a, b, alpha=1j), (np.complex64(A), np.complex64(1j * B)), -WIDE @ B),
    "planar": (lambda a, b: ws.complex_matmul((a, a), (b, b))[1], (A, B), 2 * WIDE @ B),
    "quaternions": (lambda a: ws.quaternion_matmul(a, a)[..., 0], (QUATERNIONS,), -WIDE @ WIDE),
    "2:4": (lambda a, b: ws.matmul(ws.sparse.compress(a), b), (TWO_FOUR, B), TWO_FOUR.astype(np.float64) @ B),
    "blocked-ell": (
        lambda a, b, columns: ws.matmul(ws.sparse.blocked_ell(a, columns, 16), b),
        (A, B, np.array([[1, 0]], np.int32)),
        np.roll(WIDE, 8, 1) @ B,
    ),
}
each_call = pytest.mark.parametrize(("call", "arrays", "expected"), CALLS.values(), ids=CALLS)


@pytest.mark.slow
@each_call
def test_torch_compile_breaks_its_graph_there(device, call, arrays, expected):
    torch.compiler.reset()
    tensors = [torch.from_numpy(x).to("cuda" if device.is_gpu else "cpu") for x in arrays]
    doubled = torch.compile(lambda *given: 2 * call(*given), backend="aot_eager")(*tensors)
    np.testing.assert_array_equal(doubled.cpu(), 2 * expected)


@each_call
def test_autocast_leaves_it_alone_and_a_gradient_is_refused(call, arrays, expected):
    first, *others = map(torch.from_numpy, arrays)
    with torch.autocast("cpu", torch.bfloat16):
        np.testing.assert_array_equal(call(first, *others), expected)
    with pytest.raises(ValueError, match=r"`a.*requires a gradient.*detach"):
        call(first.requires_grad_(), *others)


@pytest.mark.slow
@each_call
def test_jax_runs_it_eagerly_compiled_and_mapped(put, call, arrays, expected):
    import jax

    first, *others = put(*arrays)
    for result in (call(first, *others), jax.jit(call)(first, *others)):
        np.testing.assert_array_equal(result, expected)
    mapped = jax.vmap(lambda x: call(x, *others))(jax.numpy.stack([first, first]))
    np.testing.assert_array_equal(mapped, [expected] * 2)
