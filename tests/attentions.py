"""A float64 reference for attention, one row at a time, straight from its definition."""

from contextlib import contextmanager
from unittest.mock import patch

import numpy as np

import warpsmith as ws
from tests.support import bf16
from warpsmith.arch import Arch
from warpsmith.functions import warm
from warpsmith.operators import attention_gradient_menu


def normal(*shape, dtype=bf16, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(dtype)


def operands(batch, heads, queries, keys, size, kv_heads=None, value_size=None, dtype=bf16):
    shapes = (heads, queries, size), (kv_heads or heads, keys, size), (kv_heads or heads, keys, value_size or size)
    return [normal(batch, *shape, dtype=dtype, seed=i) for i, shape in enumerate(shapes)]


def expected(q, k, v, causal=False, scale=None, window=None, bias=None, kv_lengths=None, factors=None):
    """The result and its log-sum-exp. `factors` are what dropout multiplies the weights by."""
    (batch, heads, queries, size), group = q.shape, q.shape[1] // k.shape[1]
    out, lse = np.zeros((batch, heads, queries, v.shape[-1])), np.full((batch, heads, queries), -np.inf)
    before, after = (np.inf if n is None else n for n in window or (None, None))
    bias = np.zeros(()) if bias is None else np.where(bias, 0, -np.inf) if bias.dtype == bool else bias.astype(float)
    bias = np.broadcast_to(bias, (batch, heads, queries, k.shape[2]))
    for b, h in np.ndindex(batch, heads):
        keys = k.shape[2] if kv_lengths is None else int(np.clip(kv_lengths[b], 0, k.shape[2]))
        own_k, own_v = (x[b, h // group, :keys].astype(float) for x in (k, v))
        scores = q[b, h].astype(float) @ own_k.T * (size**-0.5 if scale is None else scale) + bias[b, h, :, :keys]
        ahead = np.arange(keys) - (np.arange(queries)[:, None] + (0 if causal == "top_left" else keys - queries))
        scores[(ahead < -before) | (ahead > (0 if causal else after))] = -np.inf
        sees = (scores > -np.inf).any(1)
        largest = scores[sees].max(1, keepdims=True, initial=-np.inf)
        weights = np.exp(scores[sees] - largest)
        out[b, h, sees] = (
            weights * (1 if factors is None else factors[b, h, sees, :keys]) @ own_v / weights.sum(1, keepdims=True)
        )
        lse[b, h, sees] = largest[:, 0] + np.log(weights.sum(1))
    return out, lse


def expected_gradients(q, k, v, d_out, d_lse=None, factors=1, of_bias=False, **options):
    """Of q, k, v and perhaps the bias. The weights are what the same attention makes of an identity matrix."""
    keys, group = k.shape[2], q.shape[1] // k.shape[1]
    weights, _ = expected(q, k, np.broadcast_to(np.eye(keys), (*k.shape[:3], keys)), **options)
    q, d_out, (k_, v_) = (
        q.astype(float),
        d_out.astype(float),
        (np.nan_to_num(x.astype(float)).repeat(group, 1) for x in (k, v)),
    )
    d_weights = d_out @ v_.swapaxes(2, 3) * factors
    common = (weights * d_weights).sum(-1, keepdims=True) - (0 if d_lse is None else d_lse[..., None])
    d_biased = weights * (d_weights - common)
    d_scores = d_biased * options.get("scale", q.shape[-1] ** -0.5)
    by_head = d_scores.swapaxes(2, 3) @ q, (weights * factors).swapaxes(2, 3) @ d_out
    found = d_scores @ k_, *(x.reshape(len(x), -1, group, *x.shape[2:]).sum(2) for x in by_head)
    return (*found, summed_to(d_biased, options["bias"].shape)) if of_bias else found


def summed_to(x, shape):
    """Over the axes along which that shape was broadcast."""
    own = (1,) * (x.ndim - len(shape)) + shape
    return x.sum(tuple(axis for axis, n in enumerate(own) if n == 1)).reshape(shape)


@contextmanager
def backward_of(cc):
    """That card's kernels. An H100 and the simulator run their very source."""
    usual = attention_gradient_menu.configs
    with (
        patch.dict(warm.CALLS, clear=True),
        patch.object(attention_gradient_menu, "configs", lambda problem, _: usual(problem, Arch(cc))),
    ):
        yield


def kept_weights(device, q, k, dropout, seed):
    """Which ones dropout leaves, as equal scores show on an identity matrix. There may be 256 keys at most."""
    identity = np.broadcast_to(np.eye(k.shape[2], dtype=k.dtype), (*k.shape[:3], k.shape[2])).copy()
    placed = map(device.put, (np.zeros_like(q), k, identity))
    return device.get(ws.attention(*placed, dropout=dropout, seed=device.put(seed))) != 0


def assert_close(results, wanted):
    """A weight and a result are each rounded once, and values are of about 1."""
    (out, lse), unit = results, 2.0**-8 if results[0].dtype == bf16 else 2.0**-11
    np.testing.assert_allclose(out.astype(float), wanted[0], rtol=unit, atol=3 * unit)
    np.testing.assert_allclose(lse, wanted[1], rtol=1e-5, atol=1e-4)
