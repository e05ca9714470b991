"""`chained_matmul` and `chained_conv2d`. Small integers make them exact. The random problems vary the layouts."""

import numpy as np
import pytest

import warpsmith as ws
from tests import chains
from tests.forcing import watched
from tests.fusions import by
from tests.random_problems.frames import stored
from tests.support import assert_exact, bf16, called, f16, f32, integers, laid_out

slow, gpu = pytest.mark.slow, pytest.mark.gpu
WAYS = {"wgmma": ("on_chip", 90), "mma": ("on_chip", 80), "apart": ("apart", 90)}


def run(way, *words):
    method, cc = WAYS[way]
    return by(method, *words, cc=cc)


def operands(m, k, n, p, dtype=bf16, batch=(), weights=()):
    a, b0, b1 = (integers(*x, dtype=dtype) for x in ((*batch, m, k), (*weights, n, k), (*weights, p, n)))
    return a, b0.swapaxes(-1, -2), b1.swapaxes(-1, -2)


def image(n, c, h, w, dtype=bf16):
    return integers(n, h, w, c, dtype=dtype).transpose(0, 3, 1, 2)


def check(device, *arrays, function=ws.chained_matmul, reference=chains.reference, out_dtype=None, **named):
    (actual,) = called(device, function, *arrays, out_dtype=out_dtype, **named)
    assert_exact(actual, stored(reference(*arrays, **named), actual.dtype))
    return actual


def check_conv(device, *arrays, **named):
    return check(device, *arrays, function=ws.chained_conv2d, reference=chains.conv_reference, **named)


@pytest.mark.parametrize("way", WAYS)
def test_both_epilogues_on_ragged_sizes(device, way):
    first = {"alpha0": 0.5, "bias0": integers(40), "activation0": "relu"}
    second = {"alpha1": 0.25, "c": integers(131, 77), "beta": -2.0, "bias1": integers(77), "activation1": "relu"}
    with run(way):
        assert check(device, *operands(131, 72, 40, 77, f16), **first, **second).dtype == f16


@pytest.mark.parametrize("way", ["wgmma", "mma", pytest.param("apart", marks=slow)])
def test_int8_hidden_values_round_to_even_and_saturate(device, way):
    a, b0, b1 = operands(70, 96, 48, 40, np.int8)
    assert {-128, 127} <= set(stored(2.5 * (a.astype(int) @ b0), np.int8).flat)
    with run(way):
        assert check(device, a, b0, b1, alpha0=2.5).dtype == np.int32


@pytest.mark.parametrize("way", [pytest.param(x, marks=[slow] * (x != "wgmma")) for x in WAYS])
def test_groups_that_are_empty_thin_or_out_of_order(device, way):
    """With two warpgroups, the second has no rows in some tiles."""
    arrays = *operands(200, 24, 32, 136, weights=(6,)), np.array([0, 5, 5, 135, 90, 190], np.int32)
    named = {"bias0": integers(6, 32), "activation0": "relu", "alpha1": integers(6, dtype=f32)}
    with run(way, *["tile128x32x64", "columns64"] * (way == "wgmma")):
        (actual,) = called(
            device, ws.chained_matmul, *arrays[:3], offsets=arrays[3], out=np.full((200, 136), 7, bf16), **named
        )
    assert_exact(actual, np.nan_to_num(chains.grouped_reference(*arrays, **named), nan=7))


@pytest.mark.parametrize("words", [("columns32", "paired"), pytest.param(("tile64x32x64", "columns32"), marks=slow)])
def test_the_ring_wraps_at_every_place_in_either_product(device, words):
    """A block has three tiles."""
    with run("wgmma", *words), ws.simulator(sms=1):
        for steps in (1, 2, 3, 4, 5, 6, 7) if device.is_gpu else (1, 2):
            rows = 3 * (2 * 132 if device.is_gpu else 1) * (128 if "paired" in words else 64)
            check(device, *operands(rows, 64 * steps, 16, 32 * (steps % 3 + 1)), alpha0=0.25)


@pytest.mark.parametrize(
    ("way", "n", "words"),
    [("wgmma", 264, ("cluster2x1", "columns64")), pytest.param("mma", 136, (), marks=slow)],
)
def test_a_wide_hidden_row_takes_several_passes(device, way, n, words):
    with run(way, *words):
        check(device, *operands(140, 24, n, 72), bias0=integers(n), activation0="relu")


@pytest.mark.parametrize("way", ["wgmma", pytest.param("mma", marks=slow)])
def test_nothing_beyond_the_hidden_width_reaches_the_result(device, way):
    """There, an infinity meets the zeros beyond B's edge. Padding holds NaN, and so does a `c` whose beta is 0."""
    a, b0, b1 = operands(9, 16, 24 if way == "mma" else 21, 8)
    a[3, 2], b0[2] = -np.inf, 1
    arrays, c = (laid_out(x, "column") for x in (a, b0, b1)), np.full((9, 8), np.nan, bf16)
    with run(way):
        assert np.isfinite(check(device, *arrays, activation0="relu", c=c, beta=0.0).astype(f32)).all()


def test_batches_share_tiles_only_if_both_products_can(device):
    a, b0, b1 = operands(5, 16, 8, 8, batch=(3,))
    for second in (b1, integers(3, 8, 8).swapaxes(1, 2)):
        with run("wgmma"):
            check(device, a, b0, second)


def test_the_result_may_be_c_and_nothing_else(device):
    arrays, initial = operands(20, 16, 8, 16), integers(20, 16, seed=1)
    (a, b0, b1), c = map(device.put, arrays), device.put(initial.copy())
    with run("wgmma"):
        assert ws.chained_matmul(a, b0, b1, c=c, out=c) is c
        with pytest.raises(ValueError, match=r"`out`.*`a`"):
            ws.chained_matmul(a, b0, b1, c=c, out=a)
    assert_exact(device.get(c), chains.reference(*arrays, c=initial))


@pytest.mark.parametrize(
    ("sizes", "dtype"), [((9, 0, 8, 8), bf16), ((3, 5, 7, 2), f32), pytest.param((9, 8, 520, 8), bf16, marks=slow)]
)
def test_what_does_not_fit_on_chip_runs_apart(device, sizes, dtype):
    with watched() as calls:
        check(device, *operands(*sizes, dtype), bias0=integers(sizes[2]))
    assert calls[0].operator.design.method == "apart"


def test_empty_results(device):
    for m, p in ((0, 8), (8, 0)):
        assert called(device, ws.chained_matmul, *operands(m, 8, 8, p))[0].shape == (m, p)
    weights = image(8, 8, 3, 3), image(4, 8, 1, 1)
    assert called(device, ws.chained_conv2d, image(0, 8, 5, 5), *weights)[0].shape == (0, 4, 3, 3)


@pytest.mark.parametrize(
    ("way", "words", "stride"),
    [
        ("wgmma", ("halo",), 1),
        pytest.param("wgmma", ("paired",), [2, 1], marks=slow),
        pytest.param("mma", (), 2, marks=slow),
        ("apart", (), 2),
    ],
)
def test_a_bottlenecks_last_two_layers(device, way, words, stride):
    arrays = image(2, 32, 7, 9), image(24, 32, 3, 3), image(40, 24, 1, 1)
    c = image(*chains.conv_reference(*arrays, stride=stride, padding=1).shape)
    named = {"bias0": integers(24), "activation0": "relu", "c": c, "bias1": integers(40), "activation1": "relu"}
    with run(way, *words):
        out = check_conv(device, *arrays, stride=stride, padding=1, **named)
    assert device.is_gpu or out.strides[1] == out.itemsize


@slow
def test_a_large_image_with_its_channels_first_is_a_batch_in_both_products(device):
    with run("wgmma"):
        out = check_conv(device, integers(2, 3, 32, 32), integers(8, 3, 3, 3), integers(16, 8, 1, 1), padding="same")
    assert out.flags.c_contiguous


@slow
def test_a_depthwise_layer_runs_apart_on_its_own_kernel(device):
    with watched() as calls:
        check_conv(device, image(1, 64, 6, 6)[0], image(64, 1, 3, 3), image(8, 64, 1, 1), groups=64)
    assert "depthwise" in calls[0].operator.metadata.operator_name


@gpu
@pytest.mark.parametrize("way", WAYS)
def test_offsets_beyond_32_bits(device, way):
    import torch

    a, b0, b1 = (torch.randint(-3, 4, x, device="cuda").bfloat16() for x in ((2**19 + 3, 64), (64, 32), (32, 4104)))
    with run(way):
        last = ws.chained_matmul(a, b0, b1)[-3:]
    assert_exact(device.get(last), chains.reference(*map(device.get, (a[-3:], b0, b1))))


@gpu
@pytest.mark.parametrize("way", WAYS)
def test_a_graph_reads_the_offsets_at_each_replay(device, way):
    import torch

    arrays, ends = operands(3000, 64, 64, 72, weights=(3,)), np.array([0, 2001, 3000], np.int32)
    placed, offsets = list(map(device.put, arrays)), device.put(np.array([1000, 2000, 3000], np.int32))
    with run(way):
        ws.chained_matmul(*placed, offsets=offsets)
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            out = ws.chained_matmul(*placed, offsets=offsets)
    offsets.copy_(device.put(ends))
    graph.replay()
    assert_exact(device.get(out), chains.grouped_reference(*arrays, ends))


OFFSETS = np.array([2, 4], np.int32)
GROUPED = {"b0": integers(2, 8, 6), "b1": integers(2, 6, 5), "offsets": OFFSETS}


@pytest.mark.parametrize(
    ("named", "error", "message"),
    [
        ({"b1": integers(5, 6)}, ValueError, "`b1` is .* where N is 6 as in `b0`"),
        ({"b1": integers(6, 5, dtype=f16)}, TypeError, "`b1` is f16, and must be bf16"),
        ({"b0": integers(8, 0), "b1": integers(0, 5)}, ValueError, "N must not be 0"),
        ({"bias0": integers(5)}, ValueError, "`bias0` is .* must broadcast"),
        ({"activation1": "swish"}, ValueError, "`activation1` must be one of"),
        ({"beta": 1.0}, ValueError, "`beta` scales `c`"),
        ({"out_dtype": "i8"}, TypeError, "`out_dtype` must be bf16 or f32"),
        ({"precision": "int4"}, ValueError, "whole bytes"),
        ({"offsets": OFFSETS}, ValueError, r"With 2 `offsets` they must be \(M, K\), \(2, K, N\)"),
        (GROUPED | {"offsets": OFFSETS.astype(f32)}, TypeError, "`offsets` is f32"),
        (GROUPED | {"offsets": OFFSETS[None]}, ValueError, "`offsets` is .* must be a vector"),
        (GROUPED | {"offsets": [2, 4]}, TypeError, "`offsets`"),
        (GROUPED | {"bias1": integers(4, 5)}, ValueError, r"`bias1` is \(4, 5\)"),
        (GROUPED | {"out": integers(2, 4, 5)}, ValueError, r"`out` is .* must be \(4, 5\)"),
    ],
)
def test_bad_products(named, error, message):
    with pytest.raises(error, match=message):
        ws.chained_matmul(**{"a": integers(4, 8), "b0": integers(8, 6), "b1": integers(6, 5)} | named)


@pytest.mark.parametrize(
    ("named", "error", "message"),
    [
        ({"weight1": integers(5, 6)}, ValueError, r"`weight1` is .* must be \(P, 6, 1, 1\)"),
        ({"weight0": integers(6, 4, 3, 3)}, ValueError, "`input` must have 4 channels"),
        ({"weight0": integers(0, 8, 3, 3), "weight1": integers(5, 0, 1, 1)}, ValueError, "a filter at least"),
        ({"bias1": integers(6)}, ValueError, r"`bias1` is \(6,\), and must be \(5,\)"),
        ({"alpha0": integers(6)}, ValueError, "`alpha0` is .* must broadcast to the first convolution's result"),
        ({"stride": 0}, ValueError, "`stride` is 0"),
        ({"stride": []}, ValueError, "`stride` must have one number or 2"),
        ({"padding": np.ones(2)}, TypeError, "`padding` must be an int"),
    ],
)
def test_bad_convolutions(named, error, message):
    arrays = {"input": integers(1, 8, 5, 5), "weight0": integers(6, 8, 3, 3), "weight1": integers(5, 6, 1, 1)}
    with pytest.raises(error, match=message):
        ws.chained_conv2d(**arrays | named)
