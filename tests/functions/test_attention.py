from itertools import product
from unittest.mock import patch

import numpy as np
import pytest
from ml_dtypes import float8_e4m3fn

import warpsmith as ws
from tests.attentions import assert_close, expected, kept_weights, normal, operands
from tests.support import bf16, f16, f32
from warpsmith.functions import warm
from warpsmith.operators import attention_menu

slow, gpu = pytest.mark.slow, pytest.mark.gpu


def attend(device, *arrays, **options):
    placed = {name: device.put(x) if isinstance(x, np.ndarray) else x for name, x in options.items()}
    return tuple(map(device.get, ws.attention(*map(device.put, arrays), return_lse=True, **placed)))


def check(device, *arrays, **options):
    assert_close(attend(device, *arrays, **options), expected(*arrays, **options))


@pytest.fixture(params=["wgmma", "mma"], autouse=True)
def kernel(request):
    """An H100 and the simulator run the very source that other cards do."""
    usual = attention_menu.configs
    warm.forget()
    with patch.object(
        attention_menu, "configs", lambda x, cc, *rest: usual(x, cc if request.param == "wgmma" else 80, *rest)
    ):
        yield
    warm.forget()


@pytest.fixture(params=[1, 3], ids=["whole", "split"])
def splits(request):
    with patch.object(attention_menu, "splits", lambda *_: request.param):
        yield


@pytest.mark.parametrize(
    "options",
    [{}, {"causal": True}, {"causal": "top_left", "window": (140, None)}, pytest.param({"window": (3, 9)}, marks=slow)],
    ids=str,
)
def test_masks_on_ragged_lengths(device, options):
    check(device, *operands(1, 2, 150, 290, 64), **options)


@slow
def test_a_triangle_is_shared_out_in_pairs(device):
    check(device, *operands(*(8, 8) if device.is_gpu else (1, 2), 600, 520, 32), causal=True)


@pytest.mark.parametrize(
    ("size", "value_size", "dtype"),
    [
        (72, 40, f16),
        pytest.param(256, 256, bf16, marks=slow),
        pytest.param(5, 3, bf16, marks=slow),
        *(pytest.param(*x, marks=gpu) for x in [(128, 128, bf16), (192, 128, bf16), (96, 96, f16), (160, 224, f16)]),
    ],
)
@pytest.mark.parametrize("queries", [70, pytest.param(2, marks=gpu)])
def test_head_sizes(device, size, value_size, dtype, queries):
    check(device, *operands(1, 1, queries, 140, size, value_size=value_size, dtype=dtype), causal=True)


@pytest.mark.parametrize(
    ("heads", "kv_heads", "queries"),
    [(6, 2, 3), pytest.param(4, 2, 140, marks=slow), *(pytest.param(*x, marks=gpu) for x in [(8, 1, 12), (160, 2, 1)])],
)
def test_heads_that_share_their_keys(device, heads, kv_heads, queries):
    check(device, *operands(2, heads, queries, 150, 64, kv_heads), causal=True)


def test_a_row_that_sees_no_key_is_zeros(device, splits):
    arrays = operands(1, 1, 5, 2, 64)
    out, lse = attend(device, *arrays, causal=True)
    assert not out[0, 0, :3].any() and (lse[0, 0, :3] == -np.inf).all()
    assert_close((out, lse), expected(*arrays, causal=True))


@pytest.mark.parametrize("score", [-1e5, 3e12])
def test_a_lone_key_gives_its_value_whatever_its_score(device, splits, score):
    q, k, v = np.zeros((1, 1, 1, 64), bf16), np.zeros((1, 1, 1, 64), bf16), normal(1, 1, 1, 64)
    q[..., 0], k[..., 0] = 8, score
    out, lse = attend(device, q, k, v)
    np.testing.assert_array_equal(out, v)
    np.testing.assert_allclose(lse.item(), float(k[0, 0, 0, 0]), rtol=1e-6)


@pytest.mark.parametrize("slope", [-0.2, -0.02, 0.2])
def test_scores_that_drift_from_step_to_step(device, slope):
    q, k, v = operands(1, 1, 9, 520, 64)
    q[..., 0], k[..., 0] = 8, slope * np.arange(520)
    check(device, q, k, v)


@pytest.mark.parametrize("scale", [0.3, pytest.param(0, marks=slow), pytest.param(-0.1, marks=slow)])
def test_a_scale(device, scale):
    check(device, *operands(1, 1, 9, 140, 64), scale=scale, causal=True)


@pytest.mark.parametrize("shape", [(2, 9, 140), pytest.param((2, 1, 1, 140), marks=slow)])
@pytest.mark.parametrize("dtype", [f32, pytest.param(np.bool_, marks=slow), pytest.param(bf16, marks=gpu)])
def test_a_bias(device, shape, dtype):
    bias = normal(*shape, dtype=f32)
    bias[0, ..., 5:], bias[1, ..., ::2] = -np.inf, -1e30
    check(device, *operands(2, 2, 9, 140, 64), bias=bias > 0 if dtype is np.bool_ else bias.astype(dtype), causal=True)


def test_what_lies_beyond_a_length_has_no_effect(device, splits):
    (q, k, v), lengths = operands(4, 1, 2, 300, 64), np.array([131, 0, 999, -4], np.int32)
    k[0, :, 131:] = v[0, :, 131:] = k[1] = v[1] = np.nan
    check(device, q, k, v, kv_lengths=lengths, causal=True)


def paged(cache, lengths, page):
    """Its pages in a random order, with NaN wherever no key is, and their table."""
    batch, heads, capacity, size = cache.shape
    table = np.random.default_rng(0).permutation(batch * capacity // page).reshape(batch, -1).astype(np.int32)
    holed = np.where((np.arange(capacity) < lengths[:, None])[:, None, :, None], cache, np.nan).astype(cache.dtype)
    pages = np.empty((table.size, page, heads, size), cache.dtype)
    pages[table] = holed.transpose(0, 2, 1, 3).reshape(batch, -1, page, heads, size)
    return pages.transpose(0, 2, 1, 3), table


@pytest.mark.parametrize("page", [16, pytest.param(384, marks=slow), pytest.param(24, marks=gpu)])
@pytest.mark.parametrize("options", [{"causal": True}, pytest.param({"window": (50, 1)}, marks=gpu)], ids=str)
def test_a_paged_cache(device, splits, page, options):
    (q, k, v), lengths = operands(4, 4, 3, 384, 64, 1), np.array([261, 0, 1, 48], np.int32)
    (k_pages, table), (v_pages, _) = paged(k, lengths, page), paged(v, lengths, page)
    results = attend(device, q, k_pages, v_pages, page_table=table, kv_lengths=lengths, **options)
    assert_close(results, expected(q, k, v, kv_lengths=lengths, **options))


def in_turn(results, q, q_offsets, keys_of, **options):
    """Checks each packed sequence on its own."""
    for i, rows in enumerate(map(slice, q_offsets, q_offsets[1:])):
        own = results[0][rows].transpose(1, 0, 2)[None], results[1][None, :, rows]
        assert_close(own, expected(q[rows].transpose(1, 0, 2)[None], *keys_of(i), **options))


@pytest.mark.parametrize("causal", [True, pytest.param("top_left", marks=slow)])
def test_packed_sequences(device, causal):
    q_offsets, kv_offsets = np.cumsum([0, 5, 0, 140, 30], dtype=np.int32), np.cumsum([0, 140, 7, 150, 0])
    q, k, v = normal(175, 2, 64), normal(297, 1, 64), normal(297, 1, 64, seed=1)
    results = attend(device, q, k, v, q_offsets=q_offsets, kv_offsets=kv_offsets, causal=causal)

    def keys_of(i):
        return (x[kv_offsets[i] : kv_offsets[i + 1]].transpose(1, 0, 2)[None] for x in (k, v))

    in_turn(results, q, q_offsets, keys_of, causal=causal)


@slow
def test_packed_queries_on_a_paged_cache(device, splits):
    (_, k, v), lengths = operands(3, 1, 1, 192, 64), np.array([150, 9, 70], np.int32)
    (k_pages, table), (v_pages, _) = paged(k, lengths, 32), paged(v, lengths, 32)
    q, q_offsets = normal(72, 2, 64), np.array([0, 1, 2, 72], np.int32)
    results = attend(
        device, q, k_pages, v_pages, page_table=table, kv_lengths=lengths, q_offsets=q_offsets, causal=True
    )
    in_turn(results, q, q_offsets, lambda i: (x[i : i + 1, :, : lengths[i]] for x in (k, v)), causal=True)


def test_views_of_one_projection_and_of_a_larger_result(device):
    qkv, buffer = normal(2, 9, 3, 2, 64), device.put(np.full((2, 10, 2, 72), 7, bf16))
    placed = device.put(qkv)
    ws.attention(*(placed[:, :, i].swapaxes(1, 2) for i in range(3)), out=(out := buffer[:, :9, :, :64].swapaxes(1, 2)))
    wanted = expected(*(qkv[:, :, i].swapaxes(1, 2) for i in range(3)))
    assert_close((device.get(out), wanted[1]), wanted)
    assert (device.get(buffer)[:, 9] == 7).all() and (device.get(buffer)[..., 64:] == 7).all()


@pytest.mark.parametrize("sizes", [(0, 2, 3, 4), (1, 2, 0, 4), (1, 2, 3, 0)], ids=str)
def test_empty_axes(device, sizes):
    check(device, *operands(*sizes, 64))
    check(device, *operands(*sizes, 64), bias=np.zeros(sizes[2:], np.float32))


@pytest.mark.parametrize("heads", [pytest.param(4, marks=slow), pytest.param(128, marks=gpu)])
def test_latent_attention_whose_values_are_part_of_its_keys(device, splits, heads):
    (q, k, _), lengths = operands(2, heads, 1, 128, 576, 1), np.array([70, 9], np.int32)
    pages, table = paged(k, lengths, 64)
    cache, tables = device.put(pages), {"page_table": device.put(table), "kv_lengths": device.put(lengths)}
    results = ws.attention(device.put(q), cache, cache[..., :512], return_lse=True, **tables)
    assert_close([*map(device.get, results)], expected(q, k, k[..., :512], kv_lengths=lengths))


@pytest.mark.parametrize("kernel", ["wgmma"], indirect=True)
@pytest.mark.parametrize(
    ("q_type", "queries", "size"),
    [
        (bf16, 2, 64),
        pytest.param(float8_e4m3fn, 140, 40, marks=slow),
        *(
            pytest.param(*x, marks=gpu)
            for x in [(f16, 140, 128), (bf16, 3, 256), (float8_e4m3fn, 300, 128), (f16, 9, 224)]
        ),
    ],
)
def test_fp8(device, q_type, queries, size):
    q, k, v = operands(2, 2, queries, 150, size, dtype=float8_e4m3fn)
    scales = {"k_scale": np.array([0.5, 1.25], f32), "v_scale": np.array([[1], [0.25]], f32)}
    scales |= {"q_scale": np.array(0.5, f32)} if q_type is float8_e4m3fn else {}
    out, lse = attend(device, q.astype(q_type), k, v, causal=True, **scales)
    real = (
        x.astype(float) * scales.get(f"{name}_scale", np.ones(()))[..., None, None]
        for name, x in zip("qkv", (q, k, v), strict=True)
    )
    wanted = expected(*real, causal=True)
    np.testing.assert_allclose(lse, wanted[1], atol=2e-3)  # tensor cores add fp8 products in fewer bits
    assert_close((out, wanted[1]), wanted)


def test_dropout_keeps_its_share_and_weighs_the_rest_up(device):
    (q, k, v), options = operands(1, 2, 70, 64, 64), {"dropout": 0.25, "seed": np.array([7])}
    kept = kept_weights(device, q, k, **options)
    assert abs(kept.mean() - 0.75) < 0.02
    assert_close(attend(device, q, k, v, causal=True, **options), expected(q, k, v, causal=True, factors=kept / 0.75))


@gpu
def test_dropout_is_independent_along_every_axis_and_from_seed_to_seed(device):
    q, k, _ = operands(4, 8, 256, 256, 64, 2)
    seeds = 0, 1, 2**32
    signs = np.stack([kept_weights(device, q, k, dropout=0.5, seed=np.array([seed])) for seed in seeds]) - 0.5
    for axis, shift in product(range(5), (1, 2)):
        assert abs(np.mean(4 * signs * np.roll(signs, shift, axis))) < 5 / np.sqrt(signs.size / 2)
    assert abs(
        np.mean(16 * signs * np.roll(signs, 1, 3) * np.roll(signs, 1, 4) * np.roll(signs, (1, 1), (3, 4)))
    ) < 5 / np.sqrt(signs.size)
