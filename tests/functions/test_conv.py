"""The convolutions' arguments. tests/random_problems/ has their combinations."""

import numpy as np
import pytest
import torch

import warpsmith as ws
from tests.convolutions import DIRECTIONS, Case, stored
from tests.forcing import on_card
from tests.support import assert_exact, bf16, f32, integers

slow, gpu = pytest.mark.slow, pytest.mark.gpu
CARDS = [90, pytest.param(80, marks=slow), pytest.param(75, marks=gpu)]
SMALL = Case(2, 16, 16, (5, 6), (3, 3), padding=1)


def doubles(*arrays):
    return [torch.from_numpy(x.astype(np.float64)) for x in arrays]


def each_channel(values):
    return values.astype(np.float64)[:, None, None]


@pytest.mark.parametrize(
    "case", [Case(2, 4, 6, (9,), (3,), 2, 3, 2, 2), Case(2, 3, 2, (4, 7, 6), (1, 3, 2), (1, 3, 2), (0, 1, 2))], ids=str
)
def test_the_reference_is_torchs(case):
    (x, w), (y, _) = case.operands("fprop"), case.operands("dgrad")
    source, weight, gradient = doubles(x, w, y)
    result = getattr(torch, f"conv{len(case.image)}d")(
        source.requires_grad_(), weight.requires_grad_(), None, *case[5:]
    )
    result.backward(gradient)
    for direction, expected in zip(DIRECTIONS, (result.detach(), source.grad, weight.grad), strict=True):
        operands = {"fprop": (x, w), "dgrad": (y, w), "wgrad": (x, y)}[direction]
        np.testing.assert_array_equal(case.expected(direction, *operands), expected)


@pytest.mark.parametrize("cc", CARDS)
@pytest.mark.parametrize(
    ("image", "taps", "options"),
    [
        ((5,), (3,), {"stride": 2, "padding": 3, "output_padding": 2, "dilation": 3}),  # it passes the stride
        pytest.param((3, 4), (3, 2), {"stride": (2, 3), "output_padding": [1, 2], "groups": 2}, marks=slow),
        pytest.param((4, 3), (3, 3), {"padding": 1, "output_padding": 1, "dilation": 2}, marks=gpu),
        pytest.param((2, 3, 2), (2, 3, 4), {"stride": 2, "padding": (0, 1, 2), "output_padding": (1, 0, 1)}, marks=gpu),
    ],
)
def test_transposed(device, image, taps, options, cc):
    name, x, w = f"conv_transpose{len(image)}d", stored(integers(2, 32, *image)), stored(integers(32, 16, *taps))
    bias = integers(16 * options.get("groups", 1))
    with on_card(cc):
        result = getattr(ws, name)(*map(device.put, (x, w, bias)), **options)
    assert_exact(device.get(result), getattr(torch, name)(*doubles(x, w, bias), **options).numpy())


@pytest.mark.parametrize("direction", DIRECTIONS)
def test_an_image_with_no_batch(device, direction):
    case = SMALL._replace(batch=1)
    (a, b), (source, weight, _) = case.operands(direction), case.shapes
    on_a, on_b, expected = device.put(a)[0], device.put(b), case.expected(direction, a, b)
    if direction == "fprop":
        result, expected = ws.conv2d(on_a, on_b, padding=1), expected[0]
    elif direction == "dgrad":
        result, expected = ws.conv_dgrad(source[1:], on_b, on_a, padding=1), expected[0]
    else:
        result = ws.conv_wgrad(on_a, weight, on_b[0], padding=1)
    assert_exact(device.get(result), expected)


@pytest.mark.parametrize("direction", ["fprop", *(pytest.param(x, marks=slow) for x in DIRECTIONS[1:])])
def test_same_padding_puts_the_odd_pixel_last(device, direction):
    Case(2, 16, 16, (5, 6), (2, 4), padding="same", dilation=(3, 1)).check(device, direction)


def test_valid_padding_is_none(device):
    x, w = (case := SMALL._replace(padding=0)).operands("fprop")
    assert_exact(device.get(ws.conv2d(device.put(x), device.put(w), padding="valid")), case.expected("fprop", x, w))


@pytest.mark.parametrize("cc", CARDS)
@pytest.mark.parametrize(
    ("direction", "case"),
    [
        ("fprop", Case(1, 1, 1, (1,), (1,))),
        *(pytest.param(x, Case(3, 5, 7, (3, 5), (3, 2), (1, 2), 1), marks=gpu) for x in DIRECTIONS),
        *(pytest.param(x, Case(1, 65, 33, (1, 129), (1, 3), padding=(0, 1)), marks=gpu) for x in DIRECTIONS),
    ],
    ids=str,
)
def test_odd_sizes(device, direction, case, cc):
    with on_card(cc):
        case.check(device, direction, layout="first")


@pytest.mark.parametrize("direction", ["fprop", *(pytest.param(x, marks=gpu) for x in DIRECTIONS[1:])])
def test_some_channels_of_wider_buffers_after_a_packed_call(device, direction):
    def widened(x, fill):
        return device.put(stored(np.concatenate([x, np.full_like(x, fill)], 1)))

    SMALL.check(device, direction)
    a, b = SMALL.operands(direction)
    expected = SMALL.expected(direction, a, b)
    out = widened(np.zeros(expected.shape, bf16), 7)
    SMALL.run(direction, widened(a, np.nan)[:, :16], widened(b, np.nan)[:, :16], out=out[:, :16])
    assert_exact(device.get(out), np.concatenate([expected, np.full_like(expected, 7)], 1))


@pytest.mark.parametrize("direction", ["fprop", pytest.param("wgrad", marks=slow)])
def test_arrays_that_run_backwards_or_repeat(direction):
    a, b = SMALL.operands(direction)
    a, b = a[::-1, :, :, ::-1], np.broadcast_to(b[:, :, :1], b.shape)[..., ::-1]
    assert_exact(SMALL.run(direction, a, b), SMALL.expected(direction, a, b))


@pytest.mark.parametrize(("image", "weight"), [("first", "first"), ("last", "first"), ("first", "last")])
def test_a_new_result_has_its_channels_last_if_either_operand_has(device, image, weight):
    x, w = map(stored, SMALL.operands("fprop"), (image, weight))
    result = ws.conv2d(device.put(x), device.put(w), padding=1)
    strides = result.stride() if device.is_gpu else tuple(n // 2 for n in result.strides)
    assert strides == ((480, 1, 96, 16) if "last" in (image, weight) else (480, 30, 6, 1))
    assert_exact(device.get(result), SMALL.expected("fprop", x, w))


@pytest.mark.parametrize("direction", ["fprop", pytest.param("dgrad", marks=gpu), pytest.param("wgrad", marks=slow)])
def test_c_is_updated_in_place_and_a_beta_of_0_hides_it(device, direction):
    a, b = SMALL.operands(direction)
    on_a, on_b, expected = device.put(a), device.put(b), SMALL.expected(direction, a, b)
    for junk in (np.nan, np.inf):
        out = device.put(stored(np.full(expected.shape, junk, f32)))
        SMALL.run(direction, on_a, on_b, alpha=2, beta=0, c=out, out=out)
        assert_exact(device.get(out), 2 * expected)
    SMALL.run(direction, on_a, on_b, alpha=1, beta=2, c=out, out=out)
    assert_exact(device.get(out), 5 * expected)


@pytest.mark.parametrize("direction", DIRECTIONS)
@pytest.mark.parametrize("axis", ["batch", "channels", "features"])
def test_an_empty_axis_gives_nothing_or_an_empty_sum(device, axis, direction):
    case = SMALL._replace(stride=2, **{axis: 0})
    c = stored(integers(*case.result_shape(direction)))
    result = case.run(direction, *map(device.put, case.operands(direction)), c=device.put(c))
    assert_exact(device.get(result), c.astype(np.float64))


@pytest.mark.parametrize("cc", CARDS)
def test_int8_with_a_scale_for_each_channel_rounds_and_saturates(device, cc):
    x, w = SMALL.operands("fprop", np.int8)
    scale, bias = 2.0 ** integers(16, dtype=f32), integers(16, dtype=f32, seed=1)
    with on_card(cc):
        result = SMALL.run(
            "fprop",
            *map(device.put, (x, w)),
            bias=device.put(bias),
            alpha=device.put(scale)[:, None, None],
            out_dtype="i8",
        )
    expected = np.rint(SMALL.expected("fprop", x, w) * each_channel(scale) + each_channel(bias))
    assert abs(expected).max() > 128
    assert_exact(device.get(result), expected.clip(-128, 127))


@pytest.mark.parametrize("cc", CARDS)
@pytest.mark.parametrize(("direction", "axes"), [("dgrad", (1, 0)), pytest.param("wgrad", (0, 0), marks=slow)])
def test_int4_has_pairs_along_the_axis_that_is_summed(device, direction, axes, cc):
    """The forward convolution's is an example."""

    def packed(x, axis):
        low, high = (np.moveaxis(x, axis, 0)[i::2] for i in (0, 1))
        return device.put(stored(np.moveaxis(high << 4 | low & 15, 0, axis)))

    case, random = Case(4, 16, 32, (3, 4), (2, 2)), np.random.default_rng(0)
    a, b = (random.integers(-8, 8, shape, np.int8) for shape in case.operand_shapes(direction))
    in_bytes = case._replace(features=16) if direction == "dgrad" else case._replace(batch=2)
    with on_card(cc):
        result = in_bytes.run(direction, *map(packed, (a, b), axes), precision="int4")
    assert_exact(device.get(result), case.expected(direction, a, b))


@pytest.mark.parametrize("cc", CARDS)
@pytest.mark.parametrize(
    ("direction", "case"),
    [
        ("fprop", Case(2, 24, 16, (3, 4), (3, 3), padding=2)),
        pytest.param("wgrad", Case(2, 24, 16, (3, 4), (3, 3), padding=2), marks=gpu),
        pytest.param("fprop", Case(2, 3, 16, (6, 7), (3, 3), 2, 1), marks=gpu),
        pytest.param("fprop", Case(2, 8, 8, (6, 7), (3, 3), padding=1, groups=8), marks=gpu),
        pytest.param("transposed", Case(2, 16, 24, (6, 7), (3, 3), 2, 1), marks=gpu),
    ],
    ids=str,
)
def test_a_prologue_leaves_the_padding_zero(device, direction, case, cc):
    gemm = "dgrad" if direction == "transposed" else direction
    a, b = case.operands(gemm)
    scale, bias = integers(a.shape[1], dtype=f32), np.full(a.shape[1], 2, bf16)
    with on_card(cc):
        prologue = {"input_scale": device.put(scale), "input_bias": device.put(bias), "input_activation": "relu"}
        result = case.run(direction, device.put(a), device.put(b), **prologue)
    assert_exact(device.get(result), case.expected(gemm, np.maximum(a * each_channel(scale) + 2, 0), b))


@pytest.mark.parametrize("cc", CARDS)
@pytest.mark.parametrize("direction", ["fprop", pytest.param("dgrad", marks=gpu)])
def test_a_pixel_with_no_row_is_neither_read_nor_written(device, direction, cc):
    def table(shape):
        index = np.random.default_rng(shape).permutation(70)[: np.prod(shape) // 16].reshape(2, *shape[2:])
        index[0, 0, 1], index[1, 1, 0], index[1, 2, 2] = -1, 70, 2**32
        return index, (index >= 0) & (index < 70)

    case, rows = SMALL._replace(stride=2), integers(70, 16)
    (sources, is_read), (targets, is_written) = map(
        table, (case.operand_shapes(direction)[0], case.result_shape(direction))
    )
    w, out, expected = case.operands(direction)[1], device.put(np.full((70, 16), 7, bf16)), np.full((70, 16), 7.0)
    with on_card(cc):
        gathered, scattered = (
            ws.Indexed(device.put(rows), device.put(sources), 0),
            ws.Indexed(out, device.put(targets), 0),
        )
        case.run(direction, gathered, device.put(w), out=scattered)
    image = np.moveaxis(rows[sources * is_read] * is_read[..., None], -1, 1)
    expected[targets[is_written]] = np.moveaxis(case.expected(direction, image, w), 1, -1)[is_written]
    assert_exact(device.get(out), expected)


@pytest.mark.parametrize("cc", [90, pytest.param(80, marks=gpu)])
@pytest.mark.parametrize("groups", [1, pytest.param(16, marks=slow)])
def test_a_prologue_leaves_a_pixel_with_no_row_zero(device, groups, cc):
    case, rows, index = SMALL._replace(groups=groups), integers(9, 16), np.arange(60).reshape(2, 5, 6) % 10 - 1
    w, bias = case.operands("fprop")[1], np.full(16, 4, f32)
    with on_card(cc):
        gathered = ws.Indexed(device.put(rows), device.put(index), 0)
        result = case.run("fprop", gathered, device.put(w), input_bias=device.put(bias))
    image = np.moveaxis((rows[index] + bias) * (index >= 0)[..., None], -1, 1)
    assert_exact(device.get(result), case.expected("fprop", image, w))


@pytest.mark.parametrize(
    ("direction", "stride", "axis"),
    [
        ("fprop", 1, (0, 2, 3)),
        pytest.param("fprop", 1, 1, marks=slow),
        pytest.param("dgrad", 2, (2, 3), marks=slow),  # its phases run past the image's odd edge
        *(pytest.param("fprop", 1, axis, marks=gpu) for axis in (0, 3, (0, 1, 2), (0, 1, 3))),
        pytest.param("wgrad", 1, (1, 2, 3), marks=gpu),
    ],
    ids=str,
)
def test_a_reduction_counts_each_element_once(device, direction, stride, axis):
    a, b = (case := SMALL._replace(stride=stride)).operands(direction)
    result, total = case.run(direction, device.put(a), device.put(b), epilogue=lambda y: (y, (y + 1).sum(axis)))
    assert_exact(device.get(result), expected := case.expected(direction, a, b))
    assert_exact(device.get(total), (expected + 1).sum(axis))


@slow
def test_an_epilogue_may_flatten_the_image(device):
    x, w = SMALL.operands("fprop")
    tokens = SMALL.run("fprop", device.put(x), device.put(w), epilogue=lambda y: y.reshape(2, 16, 30).permute(0, 2, 1))
    assert_exact(device.get(tokens), SMALL.expected("fprop", x, w).reshape(2, 16, 30).mT)
