"""The convolutions that become a GEMM of their own kind: that they do, and that it is right."""

from unittest.mock import patch

import numpy as np
import pytest

from tests.convolutions import DIRECTIONS, Case
from tests.forcing import conv_operators, forced, in_family, watched
from tests.support import assert_exact, f32
from warpsmith.operators.depthwise import DepthwiseConv
from warpsmith.operators.implicit import GeneralConv, WgmmaConv
from warpsmith.sim.interpreter import Interpreter

slow, gpu = pytest.mark.slow, pytest.mark.gpu
FAMILIES = [WgmmaConv, pytest.param(GeneralConv, marks=slow)]


def checked_size(device, case, direction, family):
    """M, N, K and the batches of the GEMM that gave the right result."""
    with in_family(family), watched() as seen:
        case.check(device, direction)
    return seen[0].operator.as_gemm(seen[0].problem).size


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize(
    ("direction", "case"),
    [
        ("fprop", Case(2, 3, 16, (11, 9), (7, 7), 2, 3)),
        pytest.param("wgrad", Case(2, 3, 16, (11, 9), (7, 7), 2, 3), marks=slow),
        pytest.param("fprop", Case(2, 3, 24, (16, 24), (8, 8), 8), marks=gpu),
        pytest.param("fprop", Case(2, 1, 16, (100,), (10,), 4), marks=gpu),
        pytest.param("fprop", Case(1, 3, 16, (4, 9, 9), (3, 7, 7), (1, 2, 2), (1, 3, 3)), marks=gpu),
    ],
    ids=str,
)
def test_a_first_layer_does_not_pad_each_pixel_to_16_bytes(device, direction, case, family):
    _, n, k, _ = checked_size(device, case, direction, family)
    assert (n if direction == "wgrad" else k) < 8 * np.prod(case.taps)


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("direction", ["fprop", pytest.param("dgrad", marks=gpu), pytest.param("wgrad", marks=slow)])
def test_narrow_groups_are_merged(device, direction, family):
    case = Case(2, 32, 32, (4, 5), (3, 3), padding=1, groups=8)
    assert checked_size(device, case, direction, family)[3] < case.groups


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize(
    "case",
    [Case(2, 3, 16, (11, 9), (7, 7), 2, 3), pytest.param(Case(1, 3, 16, (9, 10), (3, 3), 1, 1), marks=gpu)],
    ids=str,
)
def test_a_narrow_data_gradient_computes_blocks_of_pixels(device, case, family):
    _, n, _, batches = checked_size(device, case, "dgrad", family)
    assert n >= 4 * case.channels and batches == 1


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize(
    "case",
    [
        Case(2, 16, 16, (5, 6), (1, 1), 2),
        pytest.param(Case(2, 16, 16, (7, 8), (3, 2), (2, 3), 1, (2, 1)), marks=gpu),
        pytest.param(Case(1, 16, 16, (2, 3), (1, 1), 4), marks=gpu),  # some phases have no pixel either
    ],
    ids=str,
)
def test_pixels_that_meet_no_tap_still_get_the_epilogue(device, case, family):
    y, w = case.operands("dgrad")
    with in_family(family):
        result = case.run("dgrad", device.put(y), device.put(w), epilogue=lambda x: x + 1)
    assert_exact(device.get(result), case.expected("dgrad", y, w) + 1)


@pytest.mark.parametrize("family", FAMILIES)
def test_a_strided_data_gradient_multiplies_no_more_than_its_forward_convolution(family):
    case, arguments = Case(1, 64, 64, (8,), (3,), 2, 1), Interpreter.arguments

    def name_and_mmas(direction, among):
        def recording(interpreter, call, operands):
            atoms.append(call.atom)
            return arguments(interpreter, call, operands)

        atoms = []
        with in_family(family, among=among), watched() as seen, patch.object(Interpreter, "arguments", recording):
            case.run(direction, *case.operands(direction))
        return seen[0].operator.metadata.operator_name, sum("mma" in x.ptx and ".f32" in x.ptx for x in atoms)

    name, backward = name_and_mmas("dgrad", lambda x: x.design.tile_shape[2] <= case.features)
    _, forward = name_and_mmas("fprop", lambda x: x.metadata.operator_name == name.replace("dgrad", "fprop"))
    assert backward == forward > 0


@pytest.mark.parametrize("direction", ["fprop", pytest.param("dgrad", marks=gpu), pytest.param("wgrad", marks=gpu)])
@pytest.mark.parametrize(
    "case",
    [
        Case(1, 16, 16, (20,), (2,), 9, 1),
        pytest.param(Case(1, 16, 16, (1, 1, 3), (1, 1, 2), padding=(0, 0, 17)), marks=slow),
        pytest.param(Case(1, 16, 16, (1, 2, 70), (1, 1, 3), dilation=33), marks=slow),
        pytest.param(Case(1, 16, 16, (2, 5), (1, 3), padding=(0, 140), dilation=(1, 130)), marks=gpu),
    ],
    ids=str,
)
def test_geometry_beyond_tma_is_loaded_by_threads(device, case, direction):
    with watched() as seen:
        case.check(device, direction)
    assert direction == "dgrad" or isinstance(seen[0].operator, GeneralConv)


@pytest.mark.parametrize(
    "case",
    [
        Case(1, 16, 16, (20,), (2,), 8, 1),
        pytest.param(Case(1, 16, 16, (1, 1, 3), (1, 1, 2), padding=(0, 0, 16)), marks=slow),
        pytest.param(Case(1, 16, 16, (1, 2, 40), (1, 1, 2), dilation=16), marks=gpu),
        pytest.param(Case(1, 16, 16, (1, 1, 9), (1, 1, 2), padding=(0, 0, 16), dilation=31), marks=gpu),
        pytest.param(Case(1, 16, 16, (2, 5), (1, 2), padding=(0, 128), dilation=(1, 255)), marks=gpu),
    ],
    ids=str,
)
def test_geometry_at_tmas_limits(device, case):
    with in_family(WgmmaConv):
        case.check(device, "fprop")


def check_with_each(device, case, direction, family, among=lambda operator: True, **options):
    with watched(runs=False) as seen:
        case.run(direction, *case.operands(direction))
    operators = list(filter(among, conv_operators(seen[0].problem, family=family, every=True)))
    assert operators
    for operator in operators:
        with forced(lambda *_, operator=operator: operator):
            case.check(device, direction, **options)


@pytest.mark.parametrize(
    ("direction", "case"),
    [
        ("fprop", Case(2, 16, 16, (3, 5), (2, 3), padding=1)),
        pytest.param("dgrad", Case(2, 16, 24, (4, 5), (3, 3), (2, 1), (1, 2), (1, 2)), marks=slow),
        *(pytest.param(x, Case(3, 72, 80, (13, 17), (3, 3), padding=1), marks=gpu) for x in DIRECTIONS[:2]),
        pytest.param("wgrad", Case(2, 64, 16, (3, 5), (2, 3), padding=1), marks=slow),
        pytest.param("wgrad", Case(3, 128, 80, (13, 17), (3, 3), padding=1), marks=gpu),
        pytest.param("fprop", Case(2, 64, 64, (9, 11), (5, 5), padding=2), marks=gpu),
    ],
    ids=str,
)
def test_taps_that_share_their_pixels(device, direction, case):
    check_with_each(device, case, direction, WgmmaConv, lambda x: "halo" in x.metadata.operator_name.split("."))


@pytest.mark.parametrize("layout", ["last", pytest.param("first", marks=slow)])
@pytest.mark.parametrize("direction", DIRECTIONS)
def test_every_depthwise_operator(device, direction, layout):
    check_with_each(device, Case(2, 6, 6, (5, 7), (2, 3), (2, 1), 1, groups=6), direction, DepthwiseConv, layout=layout)


@pytest.mark.parametrize("direction", ["fprop", *(pytest.param(x, marks=gpu) for x in DIRECTIONS[1:])])
@pytest.mark.parametrize(
    "case",
    [
        Case(1, 8, 16, (4, 5), (3, 3), padding=1, groups=8),
        pytest.param(Case(1, 8, 8, (13, 14), (13, 13), padding=1, groups=8), marks=gpu),
    ],
    ids=["multiplier", "large filter"],
)
def test_what_is_depthwise_but_not_direct(device, case, direction):
    case.check(device, direction)


@pytest.mark.parametrize("direction", ["fprop", pytest.param("dgrad", marks=slow)])
@pytest.mark.parametrize(
    "case", [Case(2, 20, 20, (5, 6), (3, 3), 2, 1), Case(2, 8, 8, (5, 6), (3, 3), 2, 1, groups=8)], ids=str
)
def test_a_nan_reaches_only_the_sums_that_it_is_in(device, case, direction):
    a, b = case.operands(direction)
    a[1, 1, 2, 0] = a[0, 0, -1, -1] = np.nan
    assert_exact(device.get(case.run(direction, device.put(a), device.put(b))), case.expected(direction, a, b))


@slow
@pytest.mark.parametrize("family", [WgmmaConv, pytest.param(GeneralConv, marks=gpu)])
def test_a_split_filter_gradient_has_the_same_bits_on_every_run(device, family):
    case, random = Case(64 if device.is_gpu else 2, 16, 16, (300,), (2,)), np.random.default_rng(0)
    x, y = ((a * random.random(a.shape)).astype(a.dtype) for a in case.operands("wgrad"))
    with in_family(family, among=lambda operator: operator.design.scheduler.SPLITS_K):
        runs = [
            case.run("wgrad", device.put(x), device.put(y), out_dtype=f32) for _ in range(20 if device.is_gpu else 2)
        ]
    first, *others = map(device.get, runs)
    assert all(np.array_equal(first, other) for other in others)
    np.testing.assert_allclose(first, case.expected("wgrad", x, y), atol=2e-2)


LAYERS = [
    Case(256, 64, 64, (56, 56), (3, 3), padding=1),
    Case(128, 96, 96, (56, 56), (7, 7), padding=3, groups=96),
]


@slow
@pytest.mark.parametrize("direction", DIRECTIONS)
@pytest.mark.parametrize("case", LAYERS, ids=str)
def test_no_patches_are_stored(case, direction):
    with watched(runs=False) as seen:
        case.run(direction, *case.blanks(direction))
    (call,) = seen
    assert call.operator._launches(call.problem, call.device.arch, 132).scratch_offsets[-1] < 64 << 20


@slow
@pytest.mark.parametrize("direction", ["fprop", "wgrad"])
def test_few_kernels_serve_every_batch_and_image(direction):
    with watched(runs=False) as seen:
        for batch in (1, 2, 3, 8, 33, 64):
            for side in (7, 8, 14, 15, 27, 56, 57, 100):
                case = Case(batch, 64, 64, (side, side + 1), (3, 3), padding=1)
                case.run(direction, *case.blanks(direction))
    kernels = {program for x in seen for program in x.operator.programs(x.problem, x.device)}
    assert len(kernels) <= 2 * len({x.operator for x in seen}) + 2 < len(seen)
