"""Products and convolutions of quaternions."""

from functools import partial

import numpy as np
import pytest
import torch

import warpsmith as ws
from tests.forcing import forced, watched
from tests.hypercomplex import correlation, hamilton, operators_for
from tests.support import assert_exact, f32, integers

ALPHA, BETA = (1, -2, 3, 2), (0, 1, -1, 2)


def quaternions(*shape, seed=0):
    return integers(*shape, 4, dtype=f32, seed=seed)


def channels_last(x):
    return np.ascontiguousarray(np.moveaxis(x, 1, 3)).transpose(0, 3, 1, 2, 4)


def test_the_units_multiply_as_hamilton_said(device):
    one, i, j, k = units = np.eye(4, dtype=f32)
    table = device.get(ws.quaternion_matmul(device.put(units[:, None]), device.put(units[None])))
    np.testing.assert_array_equal(table, [units, [i, -one, k, -j], [j, -k, -one, i], [k, j, -i, -one]])


@pytest.mark.parametrize("is_transposed", [False, True])
def test_odd_sizes_with_every_term(device, is_transposed):
    a, b, c, bias = quaternions(35, 29), quaternions(29, 9), quaternions(35, 9), quaternions(9)
    if is_transposed:
        a, b, c = (np.ascontiguousarray(x.swapaxes(0, 1)).swapaxes(0, 1) for x in (a, b, c))
    x, y, z, w = map(device.put, (a, b, c, bias))
    expected = hamilton(ALPHA, hamilton(a, b, np.matmul)) + hamilton(BETA, c) + bias
    assert ws.quaternion_matmul(x, y, c=z, out=z, bias=w, alpha=ALPHA, beta=BETA) is z
    assert_exact(device.get(z), expected)


@pytest.mark.parametrize(
    ("left", "right"), [((2, 1, 3, 5), (2, 5, 2)), ((5,), (5, 3)), ((0, 5), (5, 3)), ((3, 0), (0, 2))]
)
def test_batches_vectors_and_empty_sizes(device, left, right):
    a, b = quaternions(*left), quaternions(*right)
    actual = ws.quaternion_matmul(device.put(a), device.put(b), alpha=2)
    assert_exact(device.get(actual), 2 * hamilton(a, b, np.matmul))


def test_a_beta_of_zero_on_the_device_hides_c(device):
    a, b = quaternions(3, 5), quaternions(5, 2)
    x, y, c, beta = map(device.put, (a, b, np.full((3, 2, 4), np.nan, f32), np.zeros(4, f32)))
    assert_exact(device.get(ws.quaternion_matmul(x, y, c=c, beta=beta)), hamilton(a, b, np.matmul))


def convolved(image, weight, stride=(1, 1), padding=(0, 0), dilation=(1, 1)):
    return hamilton(image, weight, partial(correlation, stride=stride, padding=padding, dilation=dilation))


@pytest.mark.parametrize("arrange", [np.asarray, channels_last])
@pytest.mark.parametrize(
    ("channels", "taps", "steps"),
    [
        (3, (3, 2), ((2, 1), (1, 2), (1, 2))),
        (5, (1, 1), ((1, 1), (0, 0), (1, 1))),
        (0, (2, 2), ((1, 1), (0, 0), (1, 1))),
    ],
)
def test_a_convolution_with_every_term(device, arrange, channels, taps, steps):
    image, weight, bias = quaternions(2, channels, 5, 4), quaternions(6, channels, *taps), quaternions(6)
    product = convolved(image, weight, *steps)
    c = quaternions(*product.shape[:-1])
    x, w, z = (device.put(arrange(one)) for one in (image, weight, c))
    actual = ws.quaternion_conv2d(x, w, device.put(bias), *steps, c=z, alpha=ALPHA, beta=BETA)
    assert_exact(device.get(actual), hamilton(ALPHA, product) + hamilton(BETA, c) + bias[:, None, None])
    assert not channels or torch.as_tensor(actual).is_contiguous() == (arrange is np.asarray)


def test_a_convolution_may_write_next_to_its_input_and_over_c(device):
    both, weight = quaternions(2, 2, 3, 4, 4), quaternions(3, 3, 3, 3)
    expected = convolved(both[0], weight, padding=(1, 1)) + both[1]
    image, c = device.put(both)
    assert_exact(device.get(ws.quaternion_conv2d(image, device.put(weight), padding=1, c=c, out=c)), expected)


@pytest.mark.parametrize(
    "size", [pytest.param(1, marks=pytest.mark.slow), pytest.param(9, marks=pytest.mark.gpu)], ids=["small", "large"]
)
@pytest.mark.parametrize("kind", ["matmul", "conv"])
def test_every_configuration(device, size, kind):
    if kind == "matmul":
        a, b = quaternions(67 * size, 35 * size), quaternions(35 * size, 9 * size)
        function, expected = ws.quaternion_matmul, hamilton(a, b, np.matmul)
    else:
        a, b = quaternions(2, 3 * size, 7 * size, 5), quaternions(9 * size, 3 * size, 3, 3)
        function, expected = partial(ws.quaternion_conv2d, padding=1), convolved(a, b, padding=(1, 1))
    x, y, c = (device.put(channels_last(x) if kind == "conv" else x) for x in (a, b, expected.astype(f32)))
    call = partial(function, x, y, c=c, alpha=ALPHA, beta=BETA)
    with watched(runs=False) as calls:
        call()
    for operator in operators_for(calls[0].problem, 90):
        with forced(lambda *_, operator=operator: operator):
            assert_exact(device.get(call()), hamilton(np.add(ALPHA, BETA), expected))
        programs = operator.programs(calls[0].problem, calls[0].device)
        assert not (device.is_gpu and any(x.resources.spilled_bytes for x in programs))


@pytest.mark.slow
def test_jax(device):
    jax, image, weight = pytest.importorskip("jax"), quaternions(1, 2, 3, 3), quaternions(3, 2, 2, 2)
    x, w = jax.device_put((image, weight), jax.devices("gpu" if device.is_gpu else "cpu")[0])
    assert_exact(np.asarray(ws.quaternion_conv2d(x, w, alpha=ALPHA)), hamilton(ALPHA, convolved(image, weight)))


Q, IMAGE, WEIGHT = quaternions(4, 4), quaternions(1, 2, 3, 3), quaternions(2, 2, 1, 1)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: ws.quaternion_matmul(Q[..., :3], Q), TypeError, "`a` is f32 .* a last axis of 4"),
        (lambda: ws.quaternion_matmul(Q, Q.astype(float)), TypeError, "`b` is f64"),
        (lambda: ws.quaternion_matmul(Q, Q.swapaxes(1, 2)), ValueError, "`b` has strides"),
        (lambda: ws.quaternion_matmul(quaternions(17).ravel()[1:65].reshape(4, 4, 4), Q), ValueError, "`a` must start"),
        (lambda: ws.quaternion_matmul(Q, Q[:3]), ValueError, "K differs"),
        (lambda: ws.quaternion_matmul([Q], Q), TypeError, "`a` must be .* array"),
        (lambda: ws.quaternion_matmul(tuple(Q), Q), TypeError, "`a` must be .* array"),
        (lambda: ws.quaternion_matmul(Q, Q, alpha=[1, 0, 0, 0]), TypeError, "`alpha` must be"),
        (lambda: ws.quaternion_matmul(Q, Q, alpha=(1, 2)), ValueError, "`alpha` is a tuple, so it must be its 4"),
        (lambda: ws.quaternion_matmul(Q, Q, alpha=1j), TypeError, "`alpha` must be"),
        (lambda: ws.quaternion_matmul(Q, Q, out=Q), ValueError, "`out` overlaps `a`"),
        (lambda: ws.quaternion_matmul(*[torch.ones(1, 1, 4, requires_grad=True)] * 2), ValueError, "gradient"),
        (lambda: ws.quaternion_conv2d(IMAGE[0], WEIGHT), ValueError, r"must be \(N, C, H, W, 4\)"),
        (lambda: ws.quaternion_conv2d(IMAGE, WEIGHT[:, :1]), ValueError, "`input` must have 1 channels"),
        (lambda: ws.quaternion_conv2d(IMAGE, WEIGHT, Q[0]), ValueError, r"`bias` is \(4, 4\), and must be \(2, 4\)"),
        (lambda: ws.quaternion_conv2d(IMAGE, WEIGHT, stride=0), ValueError, "`stride` is 0"),
        (lambda: ws.quaternion_conv2d(IMAGE, WEIGHT, out=IMAGE), ValueError, "`out` overlaps `input`"),
        (lambda: ws.quaternion_conv2d(IMAGE, quaternions(2, 2, 3, 3), padding=1, out=IMAGE), ValueError, "overlaps"),
    ],
)
def test_bad_arguments(call, error, message):
    with pytest.raises(error, match=message):
        call()
