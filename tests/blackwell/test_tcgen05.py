"""The tcgen05 GEMM in each configuration, in the simulator with its ordering checks on."""

import numpy as np
import pytest

import warpsmith as ws
from tests import quantized
from tests.blackwell.cards import GROUPED, PLAIN, aligned, kind, tcgen05, with_foul_padding
from tests.exact_operands import check_product, operand, values
from tests.forcing import watched
from tests.groups import check_grouped, grouped, operands
from tests.support import Host, assert_exact, f16, f32, integers, laid_out, product
from warpsmith.operators.general import GeneralGemm
from warpsmith.operators.tcgen05.operators import Tcgen05Gemm

HOST = Host()


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


def pair(a, w, m, n, k, batch=((), ())):
    return aligned(operand(kind(a), *batch[0], m, k)), aligned(operand(kind(w), *batch[1], n, k, seed=1))


@pytest.mark.parametrize("name", PLAIN)
@pytest.mark.parametrize("majors", [("row", "column"), slow(("column", "row"))], ids="-".join)
def test_every_configuration_on_a_ragged_problem(name, majors):
    config = PLAIN[name].config
    m, n = 2 * 128 * config.cluster.m + 9, config.tile[1] * config.cluster.n + 24
    a, b = laid_out(integers(m, 136), majors[0]), laid_out(integers(136, n, seed=1), majors[1])
    with tcgen05(name, stages=2, band=2):
        assert_exact(ws.matmul(a, b), product(a, b))


@pytest.mark.parametrize("name", [x if x == "multicast" else slow(x) for x in PLAIN])
def test_every_configuration_with_epilogues(name):
    m, n = 137, PLAIN[name].config.tile[1] + 8
    a, b, up, c = integers(m, 16), integers(16, n, seed=1), integers(16, n, seed=2), integers(m, n, dtype=f32)
    x = product(a, b)
    with tcgen05(name):
        results, y = ws.matmul(a, b, c=c, bias=c[0], epilogue=lambda y: (y, y.sum(0), y.max(1))), x + c + c[0]
        for result, expected in zip(results, (y, y.sum(0), y.max(1)), strict=True):
            assert_exact(result, expected)
        if PLAIN[name].config.group == 1 and not PLAIN[name].swapped:
            assert_exact(ws.gated_matmul(a, b, up, activation="relu"), np.maximum(x, 0) * product(a, up))


@pytest.mark.parametrize("steps", [1, 4, *map(slow, (2, 3, 5, 6, 7))])
def test_three_stages_with_any_number_of_steps_and_five_tiles_a_pair(steps):
    a, b = integers(5 * 256, 64 * steps), integers(64 * steps, 32, seed=1)
    with tcgen05("narrow pairs", sms=2, stages=3, tile=(128, 32, 0)):
        assert_exact(ws.matmul(a, b), product(a, b))


@pytest.mark.parametrize("cluster", [(2, 2), slow((4, 1)), slow((4, 2))], ids=str)
def test_clusters_of_both_shapes_take_over_others_of_their_own(cluster):
    a, b = integers(6 * 128 * cluster[0] - 5, 136), integers(136, 32 * cluster[1], seed=1)
    with tcgen05(
        "fallback", sms=2 * cluster[0] * cluster[1], stages=2, tile=(128, 32, 0), cluster=ws.parts.Cluster(*cluster)
    ):
        assert_exact(ws.matmul(a, b), product(a, b))


@pytest.mark.parametrize("name", ["stream-K", "split-K"])
@pytest.mark.parametrize(("patches", "k"), [(2, 840), slow(5, 520), slow(7, 264)])
def test_a_split_k_with_an_epilogue(name, patches, k):
    group = PLAIN[name].config.group
    a, b = integers(patches * 128 * group - 3, k), integers(k, 24, seed=1)
    with tcgen05(name, sms=6 * group, stages=2, tile=(128, 32, 0)):
        results = ws.matmul(a, b, epilogue=lambda x: (abs(x), x.sum(0)))
    for result, expected in zip(results, (abs(product(a, b)), product(a, b).sum(0)), strict=True):
        assert_exact(result, expected)


@pytest.mark.parametrize(
    ("left", "right", "precision", "name"),
    [
        ("f16", "f16", None, "narrow pairs"),
        ("f32", "f32", "tf32", "static"),
        ("e4m3", "e5m2", None, "narrow pairs"),
        ("i8", "u8", None, "swapped"),
        slow("e5m2", "e4m3", "fp8_fast", "swapped"),
        slow("u8", "i8", None, "pairs"),
        slow("fp8_row", "fp8_row", None, "stream-K"),
        slow("int8_row", "int8_row", None, "multicast"),
    ],
)
def test_every_type(left, right, precision, name):
    with tcgen05(name):
        check_product(HOST, operand(left, 137, 168), operand(right, 72, 168, seed=1), precision=precision)


@pytest.mark.parametrize(
    ("a", "w", "name", "size"),
    [
        ("nvfp4+", "nvfp4", "pairs", (137, 264, 576)),
        ("mxfp8", "mxfp4+", "narrow pairs", (137, 136, 384)),
        ("mxfp4+", "mxfp4+", "static", (70, 136, 544)),
        slow("mxfp8+", "mxfp8_e5m2+", "fallback", (300, 1030, 257)),
        slow("mxfp4", "mxfp8_e5m2", "multicast", (300, 264, 384)),
        slow("mxfp8+", "mxfp4+", "fallback", (260, 520, 128)),
        slow("fp4_1x16_e8m0", "fp4_1x16_e8m0+", "stream-K", (100, 200, 2096)),
        slow("nvfp4+", "nvfp4+", "split-K", (1, 1, 2050)),
        slow("nvfp4", "nvfp4", "static", (3, 5, 2)),
    ],
    ids=str,
)
def test_block_scales_whose_padding_holds_nan(a, w, name, size):
    with tcgen05(name, stages=2):
        check_product(
            HOST, *(with_foul_padding(x) if x.swizzle is quantized.SWIZZLED else x for x in pair(a, w, *size))
        )


@pytest.mark.parametrize(("a", "w"), [("nvfp4+", "nvfp4"), slow("nvfp4", "nvfp4+")])
@pytest.mark.parametrize("batch", [((2,), (2,)), slow(((), (2,))), slow(((2,), ())), slow(((2, 1), (2,)))], ids=str)
def test_batches_of_block_scales(a, w, batch):
    with tcgen05("static"):
        check_product(HOST, *pair(a, w, 40, 24, 64, batch))


def test_the_padding_of_scales_reaches_no_reduction_and_no_new_scale():
    a, w = map(with_foul_padding, pair("nvfp4+", "nvfp4+", 40, 40, 64))
    expected = values(a) @ values(w).T
    with tcgen05("static"):
        narrow, largest = ws.matmul(a, w.T, out_dtype="mxfp8", epilogue=lambda y: (y, y.max()))
    assert_exact(quantized.values(narrow), quantized.values(quantized.quantized(expected, "mxfp8")))
    assert largest == expected.max()


def test_a_nan_scale_spoils_its_row_alone():
    a, w = pair("mxfp8", "mxfp8", 8, 8, 128)
    a.arrays()["scale"].view(np.uint8)[3, 2] = 0xFF
    with tcgen05("static"):
        check_product(HOST, a, w)


def test_a_negative_scale_gives_nan_and_no_plausible_number():
    a, w = pair("nvfp4", "nvfp4", 8, 8, 64)
    a.arrays()["scale"][3, 2] = -1
    with tcgen05("static"):
        assert np.isnan(ws.matmul(a, w.T, out_dtype=f32)).all(1).tolist() == [row == 3 for row in range(8)]


@pytest.mark.parametrize(("a", "k", "launches"), [("nvfp4+", 64, 1), ("nvfp4+", 96, 3), ("nvfp4", 64, 2)])
def test_swizzled_scales_are_read_in_place_if_k_leaves_no_padding(a, k, launches):
    a, w = pair(a, "nvfp4+", 8, 8, k)
    with ws.simulator(cc=100), watched(runs=False) as seen:
        ws.matmul(a, w.T)
    assert len(seen[0].operator.programs(seen[0].problem, seen[0].device)) == launches


@pytest.mark.parametrize(
    ("along", "kinds", "name"),
    [
        ("m", ("nvfp4", "nvfp4+"), "pairs"),
        ("m", ("bf16", "bf16"), "swapped"),
        ("k", ("bf16", "bf16"), "static"),
        slow("m", ("mxfp8+", "mxfp4+"), "multicast"),
        slow("m", ("mxfp4+", "mxfp4"), "static"),
        slow("m", ("e4m3", "e4m3"), "pairs"),
        slow("n", ("f16", "f16"), "pairs"),
        slow("n", ("fp8_row", "fp8_row"), "swapped"),
        slow("k", ("bf16", "bf16"), "pairs"),
    ],
    ids=str,
)
def test_groups_that_start_anywhere(along, kinds, name):
    a, b, offsets = operands(along, [0, 5, 0, 130, 21], k=128, kinds=tuple(map(kind, kinds)), spare=3)
    with tcgen05(name, GROUPED):
        check_grouped(HOST, aligned(a), aligned(b.mT).mT if along == "m" else b, offsets)


@pytest.mark.slow
@pytest.mark.parametrize("offsets", [[200, 100, 900, -4], list(range(3, 280, 8))], ids=["disordered", "many"])
def test_groups_of_scales_with_any_offsets(offsets):
    a, w = pair("nvfp4+", "nvfp4", 280, 16, 64, ((), (len(offsets),)))
    with tcgen05("static", GROUPED):
        check_grouped(HOST, a, w.mT, np.array(offsets, np.int32))


@pytest.mark.slow
def test_groups_into_fp4():
    a, b, offsets = operands("m", [5, 130], n=64, k=64, kinds=("nvfp4", "nvfp4"))
    with tcgen05("pairs", GROUPED):
        narrow = ws.grouped_matmul(a, b, offsets, out_dtype="mxfp4")
    assert_exact(quantized.values(narrow), quantized.values(quantized.quantized(grouped(a, b, offsets), "mxfp4")))


@pytest.mark.parametrize(
    ("cc", "a", "w", "k", "family"),
    [
        (100, "i8", "i8", 128, Tcgen05Gemm),
        (103, "i8", "i8", 128, GeneralGemm),
        (103, "nvfp4", "nvfp4", 128, Tcgen05Gemm),
        (110, "bf16", "bf16", 128, Tcgen05Gemm),
        (120, "bf16", "bf16", 128, GeneralGemm),
        (100, "f32", "f32", 128, GeneralGemm),
        (100, "mxfp8", "mxfp4", 128, Tcgen05Gemm),
        (100, "mxfp8", "mxfp4", 192, GeneralGemm),
        (100, "mxfp8", "mxfp6", 128, GeneralGemm),
        (100, "bf16", "nvfp4", 128, GeneralGemm),
        (100, "fp8_1x128", "fp8_128x128", 256, GeneralGemm),
    ],
)
def test_what_the_mma_cannot_take_goes_to_the_portable_kernel(cc, a, w, k, family):
    with ws.simulator(cc=cc), watched(runs=False) as seen:
        ws.matmul(aligned(operand(a, 8, k)), aligned(operand(w, 8, k)).T)
    assert type(seen[0].operator) is family


def test_a_warm_call_notices_fp4_that_tma_cannot_pad():
    a, w = pair("mxfp8+", "mxfp4+", 8, 8, 128)
    with ws.simulator(cc=100), watched() as seen:
        for shift in (0, 16):
            check_product(HOST, a, aligned(w, shift))
    assert [type(x.operator) for x in seen] == [Tcgen05Gemm, GeneralGemm]


def test_so_does_an_operator_that_has_run():
    (a, w), out = pair("mxfp8+", "mxfp4+", 8, 8, 128), np.zeros((8, 8), f32)
    with ws.simulator(cc=100):
        operator = ws.get_operators(args := ws.GemmArguments(a, w.T, out, f32))[0]
        operator.run(args)
        with pytest.raises(ValueError, match="aligned to 32 bytes"):
            operator.run(ws.GemmArguments(a, aligned(w, 16).T, out, f32))
    assert_exact(out, values(a) @ values(w).T)


def test_max_sms_leaves_out_the_grids_that_it_cannot_cap():
    with ws.simulator(cc=100), watched(runs=False) as seen:
        ws.matmul(integers(2048, 64), integers(64, 2048), max_sms=2)
    assert isinstance(
        seen[0].operator.metadata.design.tile_scheduler, ws.metadata.StaticPersistentTileSchedulerMetadata
    )


def test_the_operators_have_the_peers_metadata():
    x = integers(512, 512, dtype=f16)
    found = ws.get_operators(ws.GemmArguments(x, x.T, x.copy(), f32), target_sm="100a")
    designs = [one.metadata.design for one in found[: len(PLAIN)]]
    assert all(isinstance(one, ws.metadata.Sm100DesignMetadata) for one in designs)
    assert {one.mma_instruction_type for one in designs} == {ws.mma.BlackwellTcgen05Mma}
    (flexible,) = (one for one in designs if one.fallback_cluster_shape)
    assert (flexible.tile_shape, flexible.cluster_shape) == ((256, 256, 64), (2, 2, 1))
    assert (flexible.fallback_cluster_shape, flexible.use_2cta_mma) == ((2, 1, 1), True)
    assert flexible.tile_scheduler == ws.metadata.CLCDynamicPersistentTileSchedulerMetadata()
    assert list(map(str, found[0].metadata.supported_targets)) == ["100f", "110f"]
