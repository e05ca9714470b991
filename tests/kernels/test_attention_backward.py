from itertools import product
from unittest.mock import patch

import numpy as np
import pytest

import warpsmith as ws
from tests.attentions import backward_of, expected_gradients, kept_weights, normal, operands
from tests.support import bf16, f16, f32
from warpsmith.arch import Arch
from warpsmith.functions.attention_gradients import attention_gradients
from warpsmith.operators import plans
from warpsmith.runtime import simulator

slow, gpu = pytest.mark.slow, pytest.mark.gpu


@pytest.fixture(params=[90, 86], ids=["wgmma", "mma"])
def each_kernel(request):
    with backward_of(request.param):
        yield


def gradients(device, q, k, v, d_out, d_lse=None, of_bias=False, **options):
    named = {"q": q, "k": k, "v": v, "d_out": d_out, "d_lse": d_lse} | options
    named = {name: device.put(x) if isinstance(x, np.ndarray) else x for name, x in named.items()}
    out, lse = ws.attention(**{name: x for name, x in named.items() if name[:2] != "d_"}, return_lse=True)
    results = tuple(device.put(np.full_like(x, np.nan)) for x in (q, k, v, *[options.get("bias")] * of_bias))
    attention_gradients(results, out=out, lse=lse, **named)
    return [device.get(x) for x in results]


def assert_close(actual, wanted):
    unit = 2.0**-8 if actual[0].dtype == bf16 else 2.0**-11
    for got, want in zip(actual, wanted, strict=True):
        np.testing.assert_allclose(got.astype(float), want, rtol=unit, atol=3 * unit * max(abs(want).max(initial=0), 1))


def check(device, q, k, v, has_lse=False, **options):
    seeds = (
        normal(*q.shape[:3], v.shape[3], dtype=q.dtype, seed=3),
        normal(*q.shape[:3], dtype=f32) if has_lse else None,
    )
    assert_close(gradients(device, q, k, v, *seeds, **options), expected_gradients(q, k, v, *seeds, **options))


@pytest.mark.parametrize(
    "options",
    [
        {"causal": True},
        pytest.param({}, marks=slow),
        pytest.param({"causal": "top_left", "window": (20, 0)}, marks=slow),
    ],
    ids=str,
)
@pytest.mark.parametrize("lengths", [(70, 200), pytest.param((900, 700), marks=gpu)], ids=str)
def test_masks_with_shared_keys_and_a_gradient_of_the_log_sum_exp(device, each_kernel, lengths, options):
    check(
        device,
        *operands(*(8, 16) if lengths[0] > 800 else (1, 2), *lengths, 64, 8 if lengths[0] > 800 else 1),
        has_lse=True,
        **options,
    )


@pytest.mark.parametrize(
    ("size", "value_size", "dtype"),
    [
        pytest.param(128, 128, f16, marks=slow),
        pytest.param(250, 203, bf16, marks=slow),
        *(
            pytest.param(*x, marks=gpu)
            for x in [(192, 128, bf16), (5, 3, bf16), (96, 96, f16), (32, 256, bf16), (256, 256, f16)]
        ),
    ],
)
def test_head_sizes_and_rows_that_see_no_key(device, each_kernel, size, value_size, dtype):
    check(device, *operands(1, 1, 75, 70, size, value_size=value_size, dtype=dtype), causal=True)


@slow
def test_a_bias_and_a_negative_scale(device, each_kernel):
    bias = normal(2, 9, 70, dtype=f32)
    bias[0, 3], bias[1, :, ::2] = -np.inf, -1e30
    check(device, *operands(2, 2, 9, 70, 64, 1), bias=bias, scale=-0.1, of_bias=True)


def test_rows_that_a_huge_bias_masks_wholly(device, each_kernel):
    """Their log-sum-exp is the bias itself, and says nothing of how many keys share the weight."""
    bias = normal(5, 40, dtype=f32)
    bias[0], bias[3] = -1e30, np.finfo(f32).min
    check(device, *operands(1, 2, 5, 40, 32, 1), bias=bias, causal=True, of_bias=True)


def test_keys_beyond_a_length_have_no_effect_and_a_gradient_of_zero(device, each_kernel):
    q, k, v = operands(2, 1, 9, 200, 64)
    k[0, :, 70:] = v[0, :, 70:] = k[1] = v[1] = np.nan
    check(device, q, k, v, kv_lengths=np.array([70, 0], np.int32), causal=True)


@slow
def test_packed_sequences_and_the_padding_around_them(device, each_kernel):
    q_offsets, kv_offsets = np.array([2, 7, 7, 77, 80], np.int32), np.array([0, 70, 75, 280, 280], np.int32)
    q, d_out, k, v = normal(84, 2, 64), normal(84, 2, 64, seed=1), normal(285, 1, 64), normal(285, 1, 64, seed=1)
    wanted = [np.zeros(x.shape) for x in (q, k, v)]
    for i in range(4):
        rows, keys = slice(*q_offsets[i : i + 2]), slice(*kv_offsets[i : i + 2])
        own = (x.swapaxes(0, 1)[None] for x in (q[rows], k[keys], v[keys], d_out[rows]))
        if keys.start < keys.stop:
            for whole, part, x in zip(wanted, (rows, keys, keys), expected_gradients(*own, causal=True), strict=True):
                whole[part] = x[0].swapaxes(0, 1)
    assert_close(gradients(device, q, k, v, d_out, q_offsets=q_offsets, kv_offsets=kv_offsets, causal=True), wanted)


@slow
def test_dropout_takes_the_weights_that_it_took_going_forward(device, each_kernel):
    (q, k, v), d_out, options = (
        operands(2, 2, 70, 64, 64, 1),
        normal(2, 2, 70, 64, seed=3),
        {"dropout": 0.25, "seed": np.array([7])},
    )
    wanted = expected_gradients(q, k, v, d_out, factors=kept_weights(device, q, k, **options) / 0.75, causal=True)
    assert_close(gradients(device, q, k, v, d_out, causal=True, **options), wanted)


def each_bias(*scores):
    return list(product(*((1, n) for n in scores)))


@pytest.mark.parametrize(
    ("scores", "shape"),
    [
        ((2, 2, 70, 75), (2, 1, 1, 75)),
        *(pytest.param((2, 2, 70, 75), shape, marks=slow) for shape in [(2, 2, 70, 75), (70, 75), (2, 70, 1)]),
        *(
            pytest.param(scores, x, marks=gpu)
            for scores in [(4, 4, 530, 700), (300, 2, 49, 49)]
            for x in each_bias(*scores)
        ),
    ],
    ids=str,
)
def test_a_bias_sums_the_scores_gradient_wherever_it_was_broadcast(device, scores, shape):
    q, k, v = operands(*scores, 32, 1, dtype=f16)
    lengths = np.full(len(q), k.shape[2], np.int32)
    lengths[1], k[1, :, 40:], v[1, :, 40:] = 40, np.nan, np.nan
    options = {"bias": np.asarray(normal(*shape, dtype=f16)), "kv_lengths": lengths, "causal": True, "of_bias": True}
    seeds = normal(*q.shape, dtype=f16, seed=3), normal(*q.shape[:3], dtype=f32)
    with backward_of(80):
        found = gradients(device, q, k, v, *seeds, **options)
        again = gradients(device, q, k, v, *seeds, **options) if device.is_gpu else found
    assert_close(found, expected_gradients(q, k, v, *seeds, **options))
    assert all(map(np.array_equal, found, again))


@slow
def test_a_bias_that_all_keys_share_has_no_effect_on_the_result(device):
    (q, k, v), bias = operands(1, 2, 9, 20, 64, 1), normal(9, 1, dtype=f32)
    assert not gradients(device, q, k, v, normal(*q.shape), bias=bias, of_bias=True)[3].any()


@slow
@pytest.mark.parametrize(("cc", "size", "extras"), [(100, 128, False), (86, 256, True)])
def test_the_kernels_of_other_cards_fit_them_and_hardly_spill(cc, size, extras):
    q, bias, programs = np.empty((1, 2, 512, size), bf16), np.empty((512, 512), f32), []
    options = {"bias": bias, "dropout": 0.1, "seed": np.array([7])} if extras else {}
    results = q, q, q, *[bias] * extras

    def plan(launches, *_):
        programs.extend(step.program for step in launches.steps)
        return lambda *_: None

    with backward_of(cc), ws.simulator(), patch.object(plans.Launches, "plan", plan):
        simulator.settings.set(simulator.Simulator(arch=Arch(cc)))
        attention_gradients(results, q=q, k=q, v=q, out=q, d_out=q, lse=np.empty((1, 2, 512), f32), **options)
    assert len(programs) >= 3
    assert all(x.kernel.shared_bytes <= Arch(cc).shared_bytes and x.resources.spilled_bytes <= 64 for x in programs)
