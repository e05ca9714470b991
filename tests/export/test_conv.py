"""Generated C++ for convolutions."""

import random
import re
from dataclasses import replace
from functools import cache
from unittest.mock import patch

import numpy as np
import pytest

from tests.convolutions import Case, stored
from tests.export.rigs import Arena, GpuRig, SimulatedRig, generate, needs_nvcc, run
from tests.support import assert_exact, bf16, f32, integers
from warpsmith import dtypes
from warpsmith.arch import Arch
from warpsmith.export import jobs, plans
from warpsmith.operators import tuned
from warpsmith.runtime.simulator import Simulator
from warpsmith.tuning import shapes, store
from warpsmith.tuning.workload import matching, name_of

slow = pytest.mark.slow
INVALID = 1
HEADER = "operation,conv_kind,n,d,h,w,c,k,t,r,s,stride,padding,dilation,output_padding,groups,dtype,layout,bias"
FORWARD, BACKWARD = "conv2d,fprop,2,,6,5,64,16,,2,3,2x1,1,,,,,,yes", "conv1d,dgrad,1,,,6,16,64,,,3,2,1"
ROWS = {
    "usual": [FORWARD, BACKWARD],
    "further": [
        "conv2d,wgrad,2,,8,8,3,16,,3,3,2,1",
        "conv1d,transposed,2,,,5,16,16,,,4,2,2,,1,16,,,yes",
    ],
    "all": [
        "conv2d,fprop,8,,33,32,3,64,,7,7,2,3",
        "conv2d,dgrad,4,,32,32,3,16,,3,3,2,1",
        "conv2d,dgrad,4,,14,14,128,128,,3,3,2,1,,,,f16",
        "conv2d,wgrad,8,,14,14,64,128,,3,3,1,1",
        "conv2d,transposed,1,,8,8,64,32,,4,4,2,1,,1,,,,yes",
        "conv2d,fprop,1,,8,8,64,256,,1,1",
        "conv2d,wgrad,2,,8,8,16,16,,1,1,,,,,,,first",
        "conv2d,fprop,2,,9,9,128,128,,3,3,1,1,,,32,i8",
        "conv1d,fprop,2,,,200,16,16,,,4,1,same,2,,2,f32",
        "conv3d,fprop,2,4,8,8,32,32,2,1,3,1x2x1,0x0x1",
        *(f"conv2d,{kind},2,,12,12,32,32,,3,3,2,1,,,32" for kind in ("fprop", "dgrad", "wgrad")),
    ],
}
ROWS["ampere"] = [f"conv2d,{kind},2,,12,12,32,64,,3,3,2,1" for kind in ("fprop", "dgrad", "wgrad")]
EPILOGUE = "def f(accum, alpha, skip):\n D = alpha * accum + skip\n sums = sum(D)\n return D, sums"
FUSED = (
    *("--operation", "conv1d", "--shapes", "2x6x16x16x3", "--stride", "2", "--out-dtype", "f32"),
    *("--conv-kind", "transposed", "--input-scale", "--input-activation", "relu"),
    *("--epilogue", EPILOGUE, "--operand", "alpha=number,sums=n"),
)


def shape_of(row):
    return shapes.parse({name: x for name, x in zip(HEADER.split(","), row.split(","), strict=False) if x})


def slowest(shape):
    return name_of(shape.workload(Simulator()).operators(every=False)[-1])


@cache
def rig_of(kind, name, root):
    folder, options = root / f"{kind.__name__}-conv-{name}", FUSED
    if name in ROWS:
        table = root.parent / f"{folder.name}-{random.getrandbits(64)}.csv"
        table.write_text("\n".join([HEADER, *ROWS[name]]))
        options = "--shapes", table
    with patch.dict("os.environ", WARPSMITH_TUNING_FILE=f"{folder}.json"):
        won = shape_of(FORWARD)
        store.save(kind.card(), tuned.key(won.workload(Simulator()).problem), {"operator": slowest(won)})
        return kind(folder, ["-a", "80" if name == "ampere" else "90-real", *options])


@pytest.fixture
def rig(device, shared_folder):
    return lambda name: rig_of(GpuRig if device.is_gpu else SimulatedRig, name, shared_folder)


def arena_for(rig):
    """On a GPU, a split of K keeps a tile for every SM."""
    return Arena(1 << (26 if rig.is_gpu else 22))


def convolved(rig, shape, n, image, /, layout=None, shift=0, **changes):
    """The status and the operator, after checking any result."""
    taps, is_transposed = (shape.t, shape.r, shape.s)[-shape.rank :], shape.conv_kind == "transposed"
    steps = [x if x == "same" else tuple(map(int, x.split("x"))) for x in (shape.stride, shape.padding, shape.dilation)]
    case, direction = Case(n, shape.c, shape.k, image, taps, *steps, shape.groups), shape.conv_kind
    if is_transposed:
        axes = zip(image, taps, *map(case.each, ("stride", "padding", "dilation")), strict=True)
        whole = (int(shape.output_padding) + (x - 1) * s + (t - 1) * d + 1 - 2 * p for x, t, s, p, d in axes)
        case, direction = case._replace(channels=shape.k, features=shape.c, image=tuple(whole)), "dgrad"
    arena, layout, element = arena_for(rig), layout or shape.layout, dtypes.dtype(shape.dtype).numpy
    a, b = case.operands(direction, element, layout)
    expected, example = case.expected(direction, a, b), shape.workload(Simulator())
    given = {example.read[0].label: a, example.read[1].label: b}
    if shape.bias:
        given["bias"] = integers(shape.k, dtype=element, seed=2)
        expected = expected + given["bias"].astype(float).reshape(-1, *[1] * shape.rank)
    given["out"] = stored(np.zeros(expected.shape, example.written[0].array.dtype.numpy), layout)
    arrays = {label: arena.place(x, shift=shift) for label, x in given.items()}
    sizes = dict(zip("dhw"[-shape.rank :], image, strict=True), n=n)
    status, operator = run(rig, shape.function_name(), arena, arrays, **sizes | changes)
    if not status:
        assert_exact(arrays["out"], expected)
    return status, operator


def check_every_size_and_layout(rig, row):
    shape = shape_of(row)
    own, limits = (shape.d, shape.h, shape.w)[-shape.rank :], shape.workload(Simulator()).signature().limits
    least, larger = tuple(x.start for x in limits.values()), tuple(x + 3 for x in own)
    for call in ((shape.n, own), (3, larger), (1, least), (2, larger, "apart", 1), (1, own, "first")):
        assert convolved(rig, shape, *call)[0] == 0, rig.library.last_error()


@needs_nvcc
@pytest.mark.parametrize(
    ("name", "row"),
    [pytest.param(x, row, marks=[slow] * (x != "usual")) for x in ("usual", "further") for row in ROWS[x]],
)
def test_a_function_takes_any_batch_size_and_strides(rig, name, row):
    check_every_size_and_layout(rig(name), row)


@needs_nvcc
@pytest.mark.gpu
@pytest.mark.parametrize("name", ["all", "ampere"])
def test_every_lowering_on_a_gpu(shared_folder, name):
    for row in ROWS[name]:
        check_every_size_and_layout(rig_of(GpuRig, name, shared_folder), row)


@needs_nvcc
def test_a_winner_runs_for_its_own_sizes_and_a_packed_image_is_not_copied(rig):
    usual, shape = rig("usual"), shape_of(FORWARD)
    assert convolved(usual, shape, 2, (6, 5)) == (0, slowest(shape))
    launched = getattr(usual, "launched", [])
    for n, h, w in ((1, 6, 5), (3, 1, 9)):
        launched.clear()
        name, workload = convolved(usual, shape, n, (h, w))[1], replace(shape, n=n, h=h, w=w).workload(Simulator())
        operator = matching(workload.operators(every=False), None)[name]
        assert name != slowest(shape)
        assert usual.is_gpu or len(launched) == len(operator.programs(workload.problem, workload.device))


@needs_nvcc
@pytest.mark.parametrize(
    ("changes", "said"),
    [
        ({"n": -1}, "`n` is -1, and must be from 0"),
        ({"w": 0}, "`w` is 0, and must be from 1"),
        ({"h": 2**30}, "`h` is 1073741824, and must be from 1 to below 1073741822"),
        ({"weight": None}, "`weight` is null"),
        ({"out_stride_p": 16}, "`out` is written, and some of its elements share memory"),
    ],
)
def test_bad_arguments_are_named_and_nothing_runs(rig, changes, said):
    assert convolved(rig("usual"), shape_of(FORWARD), 2, (6, 5), **changes)[0] == INVALID
    assert said in rig("usual").library.last_error()


@pytest.mark.parametrize(
    ("row", "least"),
    [("conv1d,fprop,1,,,9,8,8,,,3,2,1,3", 5), ("conv1d,transposed,1,,,9,8,8,,,3,2,4,,1", 4), (BACKWARD, 1)],
)
def test_the_least_image_is_the_least_that_python_takes(row, least):
    shape = shape_of(row)
    assert shape.workload(Simulator()).signature().limits["w"].start == least
    replace(shape, w=least).workload(Simulator())
    with pytest.raises(ValueError):
        replace(shape, w=least - 1).workload(Simulator())


@needs_nvcc
@slow
@pytest.mark.parametrize(("n", "w", "layout"), [(2, 6, "last"), (1, 9, "apart")])
def test_a_prologue_and_an_epilogue_with_a_reduction(rig, n, w, layout):
    case, arena = Case(n, 16, 16, (2 * w + 1,), (3,), 2), arena_for(rig("fused"))
    x, weight = case.operands("dgrad", layout=layout)
    scale, skip = integers(16, dtype=bf16, seed=2), stored(integers(*case.shapes[0], dtype=f32, seed=3), layout)
    given = {"input": x, "weight": weight, "input_scale": scale, "skip": skip, "d": skip, "sums": np.ones(16, f32)}
    arrays, name = (
        {label: arena.place(x) for label, x in given.items()},
        "conv1d_transposed_bf16_to_f32_c16_k16_3_stride2",
    )
    status, _ = run(rig("fused"), f"{name}_input_scale_relu_epilogue", arena, arrays, ("d", "sums"), n=n, w=w, alpha=2)
    assert status == 0
    expected = 2 * case.expected("dgrad", np.maximum(x.astype(float) * scale.astype(float)[:, None], 0), weight) + skip
    assert_exact(arrays["d"], expected)
    assert_exact(arrays["sums"], 1 + expected.sum((0, 2)))


@pytest.mark.parametrize(
    "row",
    [
        "conv2d,fprop,1,,56,56,64,256,,1,1",
        *(pytest.param(f"conv2d,{x},64,,56,56,64,64,,3,3,2,1", marks=slow) for x in ("dgrad", "wgrad")),
    ],
)
def test_a_plan_has_the_kernels_that_python_launches(row):
    job, _ = jobs.jobs(jobs.Request(), [shape_of(row)], [Arch(90)], are_sized=True)
    workload, interface = job.workload(), job.interface()
    operator = workload.operators(every=False)[0]
    launched = plans.kernels_of(operator, operator.programs(workload.problem, workload.device), interface)
    assert plans.plan(operator, workload, interface, is_last_resort=False).kernels == launched


def test_the_header_gives_each_array_its_extents(tmp_path):
    which = "--operation", "conv1d", "--shapes", "2x9x16x16x3", "--groups", "16", "--stride", "2"
    assert "ws_conv1d_bf16_c16_k16_3_stride2_groups16: " in generate(tmp_path, "-a", "90", *which).stdout
    header = (tmp_path / "include" / "ws_kernels.h").read_text()
    assert "// conv1d(input, weight, stride=2, groups=16)\ntypedef struct {\n  int64_t n, w;" in header
    assert re.findall(r"// bf16 (.*)", header) == ["(n, 16, w)", "(16, 1, 3)", "(n, 16, (w - 1) / 2)"]
