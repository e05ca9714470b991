"""The general GEMM, launched directly. A GPU runs the source that was traced for any target, compiled for itself."""

import linecache
from dataclasses import replace
from itertools import product as every

import numpy as np
import pytest

import warpsmith as ws
from tests.support import Host, assert_exact, integers, laid_out, product
from warpsmith import dtypes as t
from warpsmith.arch import PORTABLE_SHARED_BYTES, SM90A, Arch
from warpsmith.kernels.general_gemm import general_gemm
from warpsmith.lang import trace
from warpsmith.operators.general_menu import configs, operand_type, seconds
from warpsmith.operators.matrices import batched, epilogue_type
from warpsmith.parts import ParallelSplitKScheduler, PersistentScheduler
from warpsmith.parts.epilogue.graph import PLAIN, Graph, Node, Output
from warpsmith.parts.epilogue.part import working_type
from warpsmith.parts.epilogue.reductions import partial_shape
from warpsmith.parts.precision import BF16X9, F32, F64, HALF, INT4, INT8, TF32, TF32X3
from warpsmith.runtime.frameworks import common
from warpsmith.runtime.program import Array, Program

KINDS = {
    "f16": (HALF, t.f16, t.f16),
    "bf16": (HALF, t.bf16, t.bf16),
    "f32": (F32, t.f32, t.f32),
    "tf32": (TF32, t.f32, t.f32),
    "3xtf32": (TF32X3, t.f32, t.f32),
    "bf16x9": (BF16X9, t.f32, t.f32),
    "f64": (F64, t.f64, t.f64),
    "i8": (INT8, t.i8, t.i8),
    "u8-i8": (INT8, t.u8, t.i8),
    "i8-u8": (INT8, t.i8, t.u8),
    "u8": (INT8, t.u8, t.u8),
    "i4-u4": (INT4, t.i8, t.u8),
}
EXACT_ON_SM75 = "tf32", "3xtf32", "bf16x9"
"""These get the very kernels of f32 there."""
MAJORS = [("row", "column"), ("column", "row")]
GATED = Graph(
    (
        Node("accumulator", (), 0),
        Node("accumulator", (), 1),
        Node("input", (), "c"),
        Node("multiply", (0, 2)),
        Node("subtract", (3, 1)),
    ),
    (Output("D", 4), Output("sums", 4, "sum")),
)
"""Two products, a tensor, and a sum over M."""


def matrix(array):
    """A NumPy array of two or three axes, as (rows, columns, batch)."""
    strides = tuple(stride // array.itemsize for stride in array.strides)
    whole = Array(array.ctypes.data, t.dtype(array.dtype), array.shape, strides)
    return batched("x", whole, array.shape[:-2], array.shape[-2:])


def traced(config, cc, a, weights, outputs, graph=PLAIN, inputs=(), scratch=()):
    """For A as (M, K), and weights as (N, K)."""
    reduced = {output.name: "m" for output in graph.outputs if output.reduction}
    written = {output.name: epilogue_type(matrix(x), True) for output, x in zip(graph.outputs, outputs, strict=True)}
    return trace(
        general_gemm,
        config,
        graph,
        reduced,
        working_type(config.precision.accumulator, [x.dtype for x in written.values()]),
        {"a": operand_type(matrix(a), "mkl")},
        {f"b{i}": operand_type(matrix(b), "nkl") for i, b in enumerate(weights)},
        {name: epilogue_type(matrix(x), False) for name, x in zip(graph.inputs, inputs, strict=True)},
        written,
        {name: epilogue_type(matrix(x), True) for name, x in scratch},
        arch=Arch(cc),
    )


def launch(device, config, cc, a, weights, outputs, graph=PLAIN, inputs=()):
    scratch = [("planes", outputs[0])] * (config.scheduler is ParallelSplitKScheduler)
    kernel = traced(config, cc, a, weights, outputs, graph, inputs, scratch)
    kernel.arch = SM90A
    given = [a, *weights, *inputs, *outputs, *(x for _, x in scratch)]
    placed = [device.put(x) for x in given]
    addresses = [x.data_ptr() if device.is_gpu else x.ctypes.data for x in placed]
    arrays = [matrix(x)._replace(address=address) for x, address in zip(given, addresses, strict=True)]
    _, where = common({"out": placed[-1]})
    where.prepare(Program(kernel), arrays)(0, addresses)
    return [device.get(x) for x in placed[1 + len(weights) + len(inputs) :][: len(outputs)]]


def multiply(device, config, cc, a, b):
    out = np.full((*a.shape[:-1], b.shape[-1]), 77, config.precision.accumulator.numpy)
    return launch(device, config, cc, a, [b.mT], [out])[0]


def operands(kind, m, n, k, majors=MAJORS[0], batch=()):
    """As they are stored, in rows padded with what would spoil a sum; and their product."""
    precision, *stored = KINDS[kind]
    values, arrays = [], []
    for seed, (shape, dtype, major) in enumerate(zip([(m, k), (k, n)], stored, majors, strict=True)):
        if dtype.is_float:
            values.append(integers(*batch, *shape, dtype=dtype.numpy, seed=seed))
            arrays.append(laid_out(values[-1], major))
        else:
            bits = np.random.default_rng(seed).integers(256, size=batch + shape).astype(dtype.numpy)
            values.append(np.concatenate([bits << 4 >> 4, bits >> 4], -1 - seed) if precision is INT4 else bits)
            arrays.append(laid_out(bits, major, fill=5))
    return *arrays, product(*values)


def smallest(kind, cc=90):
    return configs(*KINDS[kind], cc)[-1]


def menu(kinds, targets, quick, repeats=lambda *_: False):
    """Every configuration of each. Only those for which `quick(kind, cc, position)` holds are not slow.

    Where `repeats(kind, cc)`, other cases have the same tiles, and all but the smallest are left to a GPU's machine.
    """
    for kind, cc in every(kinds, targets):
        offered = configs(*KINDS[kind], cc)
        for i, config in enumerate(offered):
            name = "{}-sm{}-{}x{}x{}".format(kind, cc, *config.tile)
            marks = [pytest.mark.slow] * (not quick(kind, cc, i - len(offered) * (i > 0)))
            marks += [pytest.mark.gpu] * (repeats(kind, cc) and i < len(offered) - 1)
            yield pytest.param(kind, cc, config, id=name, marks=marks)


def quick_to_run(kind, cc, position):
    if position == 0:
        return cc == 90 and kind in ("f32", "f64")
    by_target = {75: ("f16", "bf16", "i8-u8"), 80: ("f64",), 90: ("bf16", "tf32", "bf16x9", "i4-u4")}
    return position == -1 and kind in by_target[cc]


def runs_like_another(kind, cc):
    """Signs and the kind of half only rename instructions. Hopper adds to sm_80's kernel a wait at its start, and for
    f64 a larger MMA."""
    twins = ("u8-i8", "i8-u8", "u8", *(EXACT_ON_SM75 if cc == 75 else ["f16"]))
    return kind in twins or (cc == 80 and kind != "f64")


@pytest.mark.parametrize("majors", MAJORS, ids="-".join)
@pytest.mark.parametrize(("kind", "cc", "config"), list(menu(KINDS, (75, 80, 90), quick_to_run, runs_like_another)))
def test_every_configuration_on_a_ragged_problem(device, kind, cc, config, majors):
    (tile_m, tile_n, tile_k), more = config.tile, 3 * device.is_gpu
    a, b, expected = operands(
        kind, (1 + more) * tile_m + 3, (1 + more) * tile_n - 5, config.stages * tile_k + 3, majors
    )
    assert_exact(multiply(device, config, cc, a, b), expected)


@pytest.mark.parametrize(("kind", "cc"), [("f64", 90), ("f16", 75)])
def test_any_number_of_steps_and_none(device, kind, cc):
    config = replace(smallest(kind, cc), stages=4)
    for steps in (0, 1, 2, 5):
        a, b, _ = operands(kind, 9, 7, 5 * config.tile[2])
        a, b = a[:, : steps * config.tile[2]], b[: steps * config.tile[2]]
        assert_exact(multiply(device, config, cc, a, b), product(a, b))


def test_batches_and_bands(device):
    a, b, expected = operands("f64", 70, 70, 5, batch=(2,))
    assert_exact(multiply(device, replace(smallest("f64"), band=2), 90, a, b), expected)


@pytest.mark.parametrize("kind", ["f32", "bf16"])
def test_a_persistent_block_uses_its_ring_again(device, kind):
    config = replace(smallest(kind), scheduler=PersistentScheduler)
    a, b, expected = operands(kind, config.tile[0] * (2000 if device.is_gpu else 2), 9, config.tile[2] + 1)
    with ws.simulator(sms=1):
        assert_exact(multiply(device, config, 90, a, b), expected)


def test_parallel_split_k_gives_each_range_a_plane(device):
    config = replace(smallest("f64"), scheduler=ParallelSplitKScheduler)
    a, b, _ = operands("f64", 9, 7, 5 * config.tile[2] - 3, MAJORS[1])
    (planes,) = launch(device, config, 90, a, [b.T], [np.zeros((2, 9, 7))])
    for plane, part in zip(planes, (np.s_[: 2 * config.tile[2]], np.s_[2 * config.tile[2] :]), strict=True):
        assert_exact(plane, product(a[:, part], b[part]))


@pytest.mark.parametrize(("kind", "cc"), [("f64", 90), ("f32", 90), ("tf32", 80), ("f32", 75)])
@pytest.mark.parametrize("view", [np.s_[1:, 1:], np.s_[::2, ::3]], ids=["unaligned", "strided"])
def test_wide_types_load_from_any_strides(device, kind, cc, view):
    a, b = (integers(39, 39, dtype=KINDS[kind][1].numpy, seed=seed)[view] for seed in range(2))
    a, b = a[:, :13], b.T[:13] if cc == 75 else b[:13]
    assert_exact(multiply(device, smallest(kind, cc), cc, a, b), product(a, b))


def test_rows_that_run_backwards_or_repeat():
    a = integers(9, 40, dtype=np.float32)[::-1, ::-1]
    b = np.broadcast_to(integers(1, 7, dtype=np.float32), (40, 7))
    assert_exact(multiply(Host(), smallest("f32"), 90, a, b), product(a, b))


def test_narrow_types_need_aligned_rows():
    x = laid_out(integers(24, 24))
    assert operand_type(matrix(x), "mkl").contiguous == "k"
    assert operand_type(matrix(x.T), "nkl").contiguous == "n"
    assert operand_type(matrix(x[:, 1:]), "mkl") is None
    assert operand_type(matrix(x[:, ::2]), "mkl") is None


@pytest.mark.parametrize(
    ("kind", "least", "most"), [("tf32", 1e-4, 4e-4), ("3xtf32", 0, 6e-7), ("bf16x9", 0, 3e-7), ("f32", 0, 4e-7)]
)
def test_each_precision_of_f32_is_as_accurate_as_it_should_be(device, kind, least, most):
    a, b = (np.random.default_rng(seed).standard_normal((96, 96), np.float32)[:32] for seed in range(2))
    error = multiply(device, smallest(kind), 90, a, b.T) - product(a, b.T)
    assert least < np.linalg.norm(error) / np.linalg.norm(product(a, b.T)) < most


@pytest.mark.parametrize("kind", ["f32", *(pytest.param(x, marks=pytest.mark.slow) for x in ("f64", "bf16", "3xtf32"))])
def test_every_configuration_gives_the_same_bits(device, kind):
    dtype = KINDS[kind][1].numpy
    a, b = (laid_out(np.random.default_rng(seed).standard_normal((8, 43)).astype(dtype)) for seed in range(2))
    first, *others = (multiply(device, config, 90, a, b.T) for config in configs(*KINDS[kind], 90))
    for other in others:
        np.testing.assert_array_equal(other, first)


@pytest.mark.parametrize("dtype", [t.bf16, t.f16], ids=str)
def test_sm75_rounds_and_keeps_nans_without_the_newer_instructions(device, dtype):
    ties = [1 + 2**-8, 1 + 3 * 2**-8, 1 + 2**-11, 1 + 3 * 2**-11]
    a, b = np.float32([[*ties, 1 / 3, -2, 3.4e38, np.inf, np.nan]]).T, np.ones((1, 2), np.float32)
    nodes = Node("accumulator", (), 0), Node("constant", (), (-1.0).hex()), Node("maximum", (0, 1))
    graph = Graph(nodes, (Output("D", 2),))
    (out,) = launch(device, smallest("f32", 75), 75, a, [b.T], [np.zeros((len(a), 2), dtype.numpy)], graph)
    with np.errstate(over="ignore"):
        assert_exact(out, np.maximum(product(a, b), -1))
    assert_compiles_cleanly(traced(smallest("f32", 75), 75, a, [b.T], [out], graph))


def gated_outputs(config, m, n):
    wide = np.float64 if config.precision.accumulator is not t.f32 else np.float32
    partials = partial_shape(m, n, True, False, config.fragment_width(2, GATED))
    return [np.zeros((m, n), wide), np.zeros(partials, wide)]


def quick_to_gate(kind, cc, position):
    return position == (0 if kind == "f32" else -1) and (cc, kind) in ((90, "f32"), (90, "bf16"), (75, "i8"))


@pytest.mark.parametrize(("kind", "cc", "config"), list(menu(("bf16", "f32", "f64", "i8"), (75, 90), quick_to_gate)))
def test_two_products_with_an_operand_and_a_reduction(device, kind, cc, config):
    m, n, k = config.tile[0] - 3, config.columns(2) + 9, config.tile[2] + 1
    a, both, products = operands(kind, m, 2 * n, k)
    c = integers(m, n, dtype=np.float32)
    d, sums = launch(device, config, cc, a, [both.T[:n], both.T[n:]], gated_outputs(config, m, n), GATED, [c])
    expected = products[:, :n] * c - products[:, n:]
    assert_exact(d, expected)
    assert_exact(sums.sum(0), expected.sum(0))


def quick_to_count(kind, cc, position):
    return position == 0 and kind == "f32"


@pytest.mark.parametrize("majors", MAJORS, ids="-".join)
@pytest.mark.parametrize(
    ("kind", "cc", "config"), list(menu(("bf16", "f32", "tf32", "f64", "i8"), [90], quick_to_count))
)
def test_the_mainloop_has_no_bank_conflicts(kind, cc, config, majors):
    a, b, _ = operands(kind, 16, 16, config.tile[2], majors)
    with ws.memory_report() as report:
        multiply(Host(), config, cc, a, b)
    lines = [line for line in report.lines if line.space == "shared" and "mine.store" not in source_of(line)]
    assert lines
    assert [source_of(line) for line in lines if line.cost > line.ideal] == []


def source_of(line):
    return linecache.getline(line.file, line.line).strip()


def assert_compiles_cleanly(kernel):
    binary = Program(kernel).binary
    assert kernel.shared_bytes <= PORTABLE_SHARED_BYTES
    assert (binary.resources.local_bytes, binary.resources.spilled_bytes) == (0, 0)
    assert "warning" not in binary.log.lower(), binary.log


def quick_to_compile(kind, cc, position):
    return (kind, cc, position) in (("f64", 90, 0), ("f16", 75, -1), ("i8", 120, -1))


COMPILED = [kind for kind in KINDS if "u8" not in kind]


def compiles_like_another(kind, cc):
    """ptxas allots the same registers to f16 as to bf16, and on sm_89 as on sm_86."""
    return kind in (EXACT_ON_SM75 if cc == 75 else ["f16"]) or cc == 89


@pytest.mark.parametrize(
    ("kind", "cc", "config"),
    list(menu(COMPILED, (75, 80, 86, 89, 90, 100, 120), quick_to_compile, compiles_like_another)),
)
@pytest.mark.halved
def test_it_compiles_for_each_target_with_no_spill(kind, cc, config):
    a, b, _ = operands(kind, 16, 16, 16, ("row", "row"))
    out = np.zeros((16, 16), a.dtype if a.dtype.itemsize > 1 else np.int32)
    assert_compiles_cleanly(traced(config, cc, a, [b.T], [out]))


@pytest.mark.slow
@pytest.mark.parametrize("card", [100, 120])
@pytest.mark.parametrize(("kind", "cc", "config"), list(menu(["f64"], [80], lambda *_: True)))
def test_the_sm80_source_for_f64_compiles_for_newer_cards_with_no_spill(kind, cc, config, card):
    a, b, _ = operands(kind, 16, 16, 16, ("row", "row"))
    kernel = traced(config, cc, a, [b.T], [np.zeros((16, 16))])
    kernel.arch = Arch(card)
    assert_compiles_cleanly(kernel)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "cc", "config"), list(menu(COMPILED, (75, 80, 90), lambda *_: True, compiles_like_another))
)
@pytest.mark.halved
def test_other_layouts_and_a_busy_epilogue_compile_with_no_spill(kind, cc, config):
    a, b, _ = operands(kind, 16, 16, 16, MAJORS[1])
    assert_compiles_cleanly(traced(config, cc, a, [b.T], [np.zeros((16, 16), config.precision.accumulator.numpy)]))
    a, b, _ = operands(kind, 16, 16, 16, MAJORS[0])
    c = np.zeros((16, 16), np.float32)
    assert_compiles_cleanly(traced(config, cc, a, [b.T, b.T], gated_outputs(config, 16, 16), GATED, [c]))


@pytest.mark.parametrize("kind", ["bf16", "f32", "f64", "i8"])
def test_the_estimate_gives_large_problems_large_tiles_and_small_ones_small(kind):
    offered = configs(*KINDS[kind], 90)
    assert min(offered, key=lambda config: seconds(config, 8192, 8192, 8192, 1, 132)) is offered[0]
    assert min(offered, key=lambda config: seconds(config, 32, 1024, 4096, 1, 132)) is offered[-1]
