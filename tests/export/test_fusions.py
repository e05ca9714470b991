"""Generated C++ for the fusions. It is checked as a profile checks operators, against float64."""

import random
from dataclasses import replace
from functools import cache
from unittest.mock import patch

import numpy as np
import pytest

from tests.export.rigs import Arena, GpuRig, SimulatedRig, generate, needs_nvcc, run
from tests.tuning.rows import shape_of
from tests.tuning.test_fusions import ROWS as EVERY_KIND
from warpsmith.arch import Arch
from warpsmith.export import jobs, plans
from warpsmith.runtime.simulator import Simulator
from warpsmith.tuning import report

INVALID = 1
TOP, NORM = "matmul_topk_softmax 64x64x64 top=3 scaled", "matmul_norm_matmul 4096x64x64x64 residual return_hidden"
ROWS = {"usual": [TOP, NORM], "all": EVERY_KIND, "ampere": EVERY_KIND}


@cache
def rig_of(kind, name, root):
    folder = root / f"{kind.__name__}-fusions-{name}"
    table = root.parent / f"{folder.name}-{random.getrandbits(64)}.csv"
    table.write_text(report.as_csv([{"operation": x.operation, **vars(x)} for x in map(shape_of, ROWS[name])]))
    with patch.dict("os.environ", WARPSMITH_TUNING_FILE=f"{folder}.json"):
        return kind(folder, ["-a", "80" if name == "ampere" else "90-real", "--shapes", table])


@pytest.fixture
def rig(device, shared_folder):
    return rig_of(GpuRig if device.is_gpu else SimulatedRig, "usual", shared_folder)


def called(rig, shape, shift=0, **changes):
    """The status and the operator, after checking any result."""
    workload, arena = shape.workload(Simulator()), Arena(1 << (26 if rig.is_gpu else 23))
    signature, problem, memory = workload.signature(), workload.problem, {}
    for x in problem.matrices.values():
        memory[x.slot] = arena.place(workload.contents(x, x.array.reach()[1] // x.array.dtype.itemsize), shift=shift)

    def view(x):
        steps = [stride * x.array.dtype.itemsize for stride in x.array.strides]
        return np.lib.stride_tricks.as_strided(memory[x.slot], x.array.shape, steps)

    for table, entries in workload.tables():
        view(table)[...] = entries
    fields = signature.sizes | {name: workload.given[slot] for name, slot in problem.numbers.items()}
    for (name, _, array), _, modes, *_ in signature.arrays:
        fields |= {f"{name}_stride_{mode}": stride for mode, stride in zip(modes, array.strides, strict=True)}
    arrays, written = {name: memory[x.slot] for name, x in problem.matrices.items()}, problem.returned(problem.options)
    status, operator = run(rig, shape.function_name(), arena, arrays, written, **fields | changes)
    assert status or changes or workload.judge(view)(view).is_right, operator
    return status, operator


def check_other_sizes_and_layouts(rig, row):
    shape = shape_of(row)
    odd, other = ({"n": 3, "h": 7, "w": 6}, "strided") if hasattr(shape, "h") else ({"m": 7, "n": 19, "k": 11}, "ccc")
    wide = {"n": 1, "h": 3, "w": 9} if hasattr(shape, "h") else {"m": 1, "n": 200, "k": 136}
    for call in ((replace(shape, **wide),), (replace(shape, **odd, layout=other), 1)):
        assert called(rig, *call)[0] == 0, rig.library.last_error()


@needs_nvcc
@pytest.mark.slow
@pytest.mark.parametrize("row", ROWS["usual"])
def test_a_function_takes_any_size_and_strides(rig, row):
    check_other_sizes_and_layouts(rig, row)


@needs_nvcc
@pytest.mark.slow
def test_bad_arguments_are_named_and_nothing_runs(rig):
    for row, changes, said in [
        (TOP, {"n": 2}, "`n` is 2, and must be from 3"),
        (TOP, {"indices": None}, "`indices` is null"),
        (NORM, {"eps": -1}, "`eps` is -1, and must be from 0"),
        (NORM, {"p": 0}, "`p` is 0, and must be from 1"),
        (NORM, {"hidden_stride_m": 1}, "`hidden` is written, and some of its elements share memory"),
    ]:
        assert called(rig, replace(shape_of(row), m=4), **changes)[0] == INVALID
        assert said in rig.library.last_error()


@needs_nvcc
@pytest.mark.gpu
@pytest.mark.parametrize("name", ["all", "ampere"])
def test_every_kind_on_a_gpu(shared_folder, name):
    rig = rig_of(GpuRig, name, shared_folder)
    for row in ROWS[name]:
        assert called(rig, shape_of(row))[0] == 0
        check_other_sizes_and_layouts(rig, row)


@pytest.mark.parametrize(
    ("row", "cc"),
    [
        ("matmul_softmax 4096x4096x512 lse", 90),
        ("matmul_and_sum 768x768x32768", 90),
        ("chained_matmul 65536x128x256x64 groups=4 bias", 90),
        ("chained_matmul 65536x64x64x64 residual", 80),
        ("chained_conv2d 32x56x56x64x64x3x3x256 padding=1 residual", 90),
    ],
)
def test_a_plan_has_the_kernels_that_python_launches(row, cc):
    job, _ = jobs.jobs(jobs.Request(), [shape_of(row)], [Arch(cc)], are_sized=True)
    workload, interface = job.workload(), job.interface()
    operator = workload.chosen()
    launched = plans.kernels_of(operator, operator.programs(workload.problem, workload.device), interface)
    assert plans.plan(operator, workload, interface, is_last_resort=False).kernels == launched


@pytest.mark.slow
def test_a_function_for_any_size_needs_no_shape(tmp_path):
    which = "--operation", "gemm_topk_softmax", "--top", "1", "--dtype", "f16", "--match", "select.tile64x128"
    assert "ws_gemm_top1_softmax_f16: " in generate(tmp_path, "-a", "90", *which).stdout
    assert "void* indices;  // i32 (batch, m, 1)" in (tmp_path / "include" / "ws_kernels.h").read_text()
