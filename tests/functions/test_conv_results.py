"""A convolution's results that its GEMM does not hold as they lie: quantised ones, and reductions over any axes."""

from dataclasses import replace
from itertools import combinations

import numpy as np
import pytest

import warpsmith as ws
from tests.convolutions import DIRECTIONS, Case
from tests.exact_operands import put, values
from tests.forcing import conv_operators, forced, in_family, watched
from tests.functions.test_quantized_outputs import assert_same, blank, expected
from tests.support import Gpu, assert_exact, f32, integers
from warpsmith.arch import Arch
from warpsmith.operators import selection
from warpsmith.operators.depthwise import DepthwiseConv
from warpsmith.operators.implicit import GeneralConv, WgmmaConv
from warpsmith.runtime.simulator import Simulator

slow, gpu = pytest.mark.slow, pytest.mark.gpu
DENSE = Case(2, 24, 40, (5, 3), (3, 2), 2, 1)
FIRST_LAYER = Case(1, 4, 34, (7, 6), (3, 3), 2, 1)
TRIPLETS = Case(1, 6, 48, (9,), (3,), 2, 1, groups=3)
"""Two of its groups would make up a block of 32."""
HALVES = Case(1, 96, 96, (3, 4), (1, 3), padding=(0, 1), groups=2)
"""In 4 bits, its second group starts 24 bytes into a pixel."""
NARROW = Case(1, 32, 32, (2, 3, 3), (2, 1, 3), padding=1, groups=8)
DEPTHWISE = Case(2, 40, 40, (3, 5), (3, 3), 2, 1, groups=40)
LAYERS = [
    Case(8, 3, 64, (224, 224), (7, 7), 2, 3),
    Case(16, 128, 256, (28, 28), (3, 3), padding=1),
    Case(9, 264, 136, (15, 13), (3, 3), 2, 1),
    Case(8, 256, 256, (28, 28), (3, 3), padding=1, groups=32),
    Case(8, 144, 144, (57, 55), (3, 3), 2, 1, groups=144),
]
"""For a GPU."""


def last(x):
    return np.moveaxis(x, 1, -1)


def check_format(device, case, direction, format):
    """Wherever a tile has no result, the epilogue gives 100, which would show in a block's scale."""
    a, b = case.operands(direction)
    q = case.run(direction, device.put(a), device.put(b), epilogue="accum + 100", out_dtype=format)
    assert_same(device, q, expected(last(case.expected(direction, a, b)) + 100, format))


@pytest.mark.parametrize(
    ("case", "direction", "format", "family"),
    [
        (DENSE, "dgrad", "nvfp4", WgmmaConv),
        (DENSE, "wgrad", "mxfp4", GeneralConv),
        (DEPTHWISE, "fprop", "nvfp4", DepthwiseConv),
        pytest.param(FIRST_LAYER, "fprop", "fp8_1x128", WgmmaConv, marks=slow),
        pytest.param(FIRST_LAYER, "dgrad", "mxfp8", GeneralConv, marks=slow),
        pytest.param(FIRST_LAYER, "wgrad", "nvfp4", WgmmaConv, marks=slow),
        pytest.param(TRIPLETS, "fprop", "mxfp8", WgmmaConv, marks=slow),
        pytest.param(HALVES, "fprop", "nvfp4", GeneralConv, marks=slow),
        pytest.param(NARROW, "dgrad", "nvfp4", WgmmaConv, marks=slow),
        pytest.param(DEPTHWISE, "dgrad", "int4_g128", DepthwiseConv, marks=slow),
    ],
    ids=lambda x: getattr(x, "__name__", str(x)),
)
def test_a_format_has_the_bytes_that_quantize_would_give(device, case, direction, format, family):
    with in_family(family, 80 if family is GeneralConv else 90):
        check_format(device, case, direction, format)


@gpu
@pytest.mark.parametrize(("format", "cc"), [("nvfp4", 90), ("fp8_1x128", 90), ("mxfp8", 80)])
@pytest.mark.parametrize("direction", DIRECTIONS)
@pytest.mark.parametrize("case", LAYERS, ids=str)
def test_whole_layers_in_a_format(case, direction, format, cc):
    channels = case.result_shape(direction)[1]
    format = "mxfp8" if channels % 2 and format == "nvfp4" else format
    with in_family(None, cc):
        check_format(Gpu(), case._replace(groups=72) if channels == 1 else case, direction, format)


def test_an_unbatched_result_is_the_next_products_a(device):
    case, weights = Case(1, 8, 32, (5,), (3,)), integers(32, 8)
    x, w = case.operands("fprop")
    q = ws.conv1d(device.put(x[0]), device.put(w), out_dtype="mxfp8")
    wanted = values(expected(case.expected("fprop", x, w)[0].T, "mxfp8")) @ values(weights)
    assert_exact(device.get(ws.matmul(q, device.put(weights), out_dtype="f32")), wanted)


def test_operators_fill_swizzled_scales_under_a_global_scale_for_each_pixel(device):
    (x, w), bias = DENSE.operands("fprop"), integers(40, 1, 1)
    result = last(DENSE.expected("fprop", x, w) + bias)
    factors = 2.0 ** integers(*result.shape[:-1], dtype=f32)
    wanted = replace(expected(result / factors[..., None], "nvfp4", swizzle=True), global_scale=factors)
    out = put(device, replace(blank(result, "nvfp4", swizzle=True), global_scale=factors))
    epilogue = ws.EpilogueArguments("accum + bias", bias=device.put(bias), D=out)
    args = ws.ConvArguments(device.put(x), device.put(w), out, "f32", epilogue, stride=2, padding=1)
    ws.get_operators(args, metadata_filter=lambda found: found.operator_class is WgmmaConv)[0].run(args)
    assert_same(device, out, wanted)


@slow
@pytest.mark.parametrize("case", [DENSE._replace(stride=(2, 3)), DEPTHWISE._replace(image=(5, 4))], ids=str)
def test_a_scattered_result_leaves_the_other_rows(device, case):
    (x, w), whole = case.operands("fprop"), np.ones((14, 40))
    table, result = np.random.default_rng(0).permutation(14)[:12].reshape(2, 3, 2), last(case.expected("fprop", x, w))
    table[0, 0], out = (-1, 2**32), put(device, expected(whole, "mxfp8"))
    case.run("fprop", device.put(x), device.put(w), out=ws.Indexed(out, device.put(table), 0))
    whole[table.ravel()[2:]] = result.reshape(-1, 40)[2:]
    assert_same(device, out, expected(whole, "mxfp8"))


@pytest.mark.parametrize("shape", [(0, 16, 32), (1, 16, 0), pytest.param((1, 0, 32), marks=slow)], ids=str)
def test_an_empty_axis(device, shape):
    check_format(device, Case(*shape, (3,), (1,)), "fprop", "mxfp4")


@slow
def test_a_halo_is_not_stored(device):
    with in_family(WgmmaConv, among=lambda x: "halo" in x.metadata.operator_name):
        check_format(device, Case(1, 64, 32, (3, 4), (1, 3)), "fprop", "mxfp8")


@gpu
def test_every_operator_gives_the_same_bytes():
    for case, direction in ((LAYERS[1], "fprop"), (LAYERS[2], "dgrad"), (LAYERS[1], "wgrad"), (LAYERS[4], "fprop")):
        with watched(runs=False) as seen:
            case.run(direction, *case.blanks(direction), out_dtype="nvfp4")
        for operator in conv_operators(seen[0].problem, every=True):
            with forced(lambda *_, operator=operator: operator):
                check_format(Gpu(), case, direction, "nvfp4")


@slow
@pytest.mark.parametrize(("case", "format"), [(LAYERS[1], "nvfp4"), (LAYERS[4], "mxfp8")], ids=str)
def test_whole_layers_do_not_spill(case, format):
    with watched(runs=False) as seen:
        case.run("fprop", *case.blanks("fprop"), activation="relu", out_dtype=format)
    problem, card = seen[0].problem, Simulator(132, arch=Arch(90))
    assert not selection.best(problem, card).programs(problem, card)[-1].resources.spilled_bytes


def check_reductions(device, case, direction, *each):
    """Sums, and least values. Wherever a tile has no result the epilogue gives -100, which would show in both."""
    a, b = case.operands(direction)
    functions = [("sum", "min")[i % 2] for i in range(len(each))]

    def epilogue(x):
        return tuple(getattr(ws.epilogue, name)(abs(x) - 100, axes) for name, axes in zip(functions, each, strict=True))

    results, x = case.run(direction, device.put(a), device.put(b), epilogue=epilogue), case.expected(direction, a, b)
    for result, name, axes in zip(results, functions, each, strict=True):
        slack = 2.0**-20 * np.sum(abs(x) + 100, axes) if device.is_gpu and name == "sum" else 0
        assert (abs(device.get(result) - getattr(np, name)(abs(x) - 100, axes)) <= slack).all()


@pytest.mark.parametrize(
    ("case", "direction", "axes", "family"),
    [
        (DENSE, "wgrad", [(2, 3), (0, 1)], WgmmaConv),
        (DENSE, "dgrad", [(1,), (0, 2)], GeneralConv),
        pytest.param(DENSE, "dgrad", [(0, 3), (1, 3)], WgmmaConv, marks=slow),
        pytest.param(FIRST_LAYER, "wgrad", [(0, 3), (1,)], GeneralConv, marks=slow),
        pytest.param(NARROW, "wgrad", [(0, 2), (1, 4)], WgmmaConv, marks=slow),
    ],
    ids=lambda x: getattr(x, "__name__", str(x)),
)
def test_a_reduction_keeps_any_axes(device, case, direction, axes, family):
    with in_family(family, 80 if family is GeneralConv else 90):
        check_reductions(device, case, direction, *axes)


@gpu
@pytest.mark.parametrize("direction", ["dgrad", "wgrad"])
@pytest.mark.parametrize("case", LAYERS, ids=str)
def test_every_reduction_of_a_whole_layer(case, direction):
    every = [axes for count in (1, 2, 3) for axes in combinations(range(4), count)]
    for pair in zip(every[:7], every[7:], strict=True):
        check_reductions(Gpu(), case, direction, *pair)


@slow
def test_a_reduction_takes_in_what_an_operators_output_holds(device):
    (x, dy), before = DENSE.operands("wgrad"), integers(24, 1, 2, dtype=f32)
    out, sums = device.put(np.zeros(DENSE.shapes[1], f32)), device.put(before.copy())
    epilogue = ws.EpilogueArguments("def f(accum):\n D = accum\n S = sum(accum)\n return D, S", D=out, S=sums)
    DENSE.run("wgrad", device.put(x), device.put(dy), epilogue=epilogue)
    assert_exact(device.get(sums), before + DENSE.expected("wgrad", x, dy).sum((0, 2))[:, None])
