"""Generated C++ for attention."""

import random
from functools import cache
from unittest.mock import patch

import numpy as np
import pytest

from tests.attentions import assert_close, expected, normal, operands
from tests.export.rigs import Arena, GpuRig, SimulatedRig, generate, needs_nvcc, run
from tests.support import f32
from tests.tuning.test_attention import shape_of
from warpsmith.arch import Arch
from warpsmith.export import jobs, plans
from warpsmith.runtime.simulator import Simulator
from warpsmith.tuning import report

slow, gpu = pytest.mark.slow, pytest.mark.gpu
INVALID = 1
DECODE = "1x4x1x4096x32 kv_heads=1 page=16 causal lse"
ROWS = {
    "usual": [DECODE],
    "all": [
        "2x4x512x512x64 causal",
        "2x4x300x300x128 kv_heads=2 packed window=20x5 lse dtype=f16",
        "2x2x100x200x72 value_size=40 bias kv_lengths top_left layout=bshd",
        "4x8x2x2048x128 kv_heads=2 kv_dtype=e4m3 page=64 packed causal",
        "1x2x256x256x128 dtype=e4m3 dropout",
    ],
}
ROWS["ampere"] = [DECODE, *ROWS["all"][:3]]


@cache
def rig_of(kind, name, root):
    folder = root / f"{kind.__name__}-attention-{name}"
    table = root.parent / f"{folder.name}-{random.getrandbits(64)}.csv"
    table.write_text(report.as_csv([{"operation": "attention", **vars(shape_of(row))} for row in ROWS[name]]))
    with patch.dict("os.environ", WARPSMITH_TUNING_FILE=f"{folder}.json"):
        return kind(folder, ["-a", "80" if name == "ampere" else "90-real", "--shapes", table])


@pytest.fixture
def rig(device, shared_folder):
    return rig_of(GpuRig if device.is_gpu else SimulatedRig, "usual", shared_folder)


def attended(rig, shape, batch, queries, keys, /, shift=0, **changes):
    """The status and the operator, after checking any result."""
    given, arena, page = shape.workload(Simulator()).problem.given, Arena(1 << (26 if rig.is_gpu else 22)), shape.page
    keys, lengths = -(-keys // (page or 1)) * (page or 1), None
    dense = operands(batch, shape.heads, queries, keys, shape.size, shape.kv_heads, shape.value_size, f32)
    q, k, v = (x.astype(given[name].array.dtype.numpy) for name, x in zip("qkv", dense, strict=True))
    arrays, sizes = {"q": q, "k": k, "v": v}, {"batch": batch, "queries": queries, "keys": keys, "scale": 0.125}
    if "kv_lengths" in given:
        arrays["kv_lengths"] = lengths = np.int32(keys - 1 - np.arange(batch) % keys)
    if shape.bias:
        arrays["bias"] = normal(batch, shape.heads, queries, keys, dtype=given["bias"].array.dtype.numpy)
    if shape.dropout:
        arrays["seed"], sizes["dropout"] = np.int64([1]), 0
    scales = {name: np.full((batch, k.shape[1]), 0.5, f32) for name in given if name.endswith("_scale")}
    exact = (x.astype(float) / (1 + (f"{name}_scale" in scales)) for name, x in zip("qkv", (q, k, v), strict=True))
    wanted = expected(*exact, scale=0.125, bias=arrays.get("bias"), kv_lengths=lengths, **shape._mask())
    arrays |= scales | {"out": np.zeros(wanted[0].shape, given["out"].array.dtype.numpy)}

    def end_to_end(x):
        return np.ascontiguousarray(x.swapaxes(1, 2).reshape(-1, x.shape[1], *x.shape[3:]))

    if page:
        order, count = np.random.default_rng(0).permutation(batch * keys // page), sizes.pop("keys") // page
        arrays["page_table"] = np.int32(np.argsort(order).reshape(batch, count))
        arrays |= {
            x: end_to_end(arrays[x]).reshape(len(order), page, k.shape[1], -1)[order].swapaxes(1, 2) for x in "kv"
        }
        sizes |= {"pages": count, "cache_pages": len(order), "page_table_stride_sequence": count}
    for table, size, names in (("q_offsets", "queries", ("q", "out")), ("kv_offsets", "keys", "kv")):
        if table in given:
            arrays |= {x: end_to_end(arrays[x]) for x in names} | {table: np.int32(np.arange(batch + 1) * sizes[size])}
            sizes[size] *= batch
    wanted = (end_to_end(wanted[0]), end_to_end(wanted[1]).T) if shape.packed else wanted
    arrays |= {"lse": np.zeros(wanted[1].shape, f32)} if shape.lse else {}
    placed = {name: arena.place(x, shift=shift) for name, x in arrays.items()}
    status, operator = run(
        rig, shape.function_name(), arena, placed, ("out", "lse")[: 1 + shape.lse], **sizes | changes
    )
    if not status and not changes:
        assert_close((placed["out"], placed.get("lse", wanted[1])), wanted)
    return status, operator


@needs_nvcc
@slow
def test_a_function_splits_a_long_cache_and_takes_any_size_and_address(rig):
    shape = shape_of(DECODE)
    status, operator = attended(rig, shape, 1, 1, 1100)
    assert status == 0 and operator.endswith(".split")
    assert attended(rig, shape, 2, 3, 20) == (0, operator.removesuffix(".split"))
    assert attended(rig, shape, 1, 2, 20, shift=1)[0] == 0


@needs_nvcc
@slow
def test_bad_arguments_are_named_and_nothing_runs(rig):
    for changes, status, said in [
        ({"scale": 0}, INVALID, "`scale` is 0, and must be from 1.1754944e-38"),
        ({"scale": np.nan}, INVALID, "`scale` is nan"),
        ({"queries": 2**29}, INVALID, "`queries` is 536870912, and must be from 0 to below 536870912"),
        ({"pages": 2**25}, INVALID, "`pages` is 33554432, and must be from 1 to below 33554432"),
        ({"cache_pages": 0}, INVALID, "`cache_pages` is 0"),
        ({"page_table": None}, INVALID, "`page_table` is null"),
        ({"lse_stride_head": 0}, INVALID, "`lse` is written, and some of its elements share memory"),
        ({"batch": 0, "q": None}, 0, ""),
    ]:
        assert attended(rig, shape_of(DECODE), 1, 1, 16, **changes)[0] == status
        assert said in rig.library.last_error()


def check_every_size(rig, row):
    for call in ((1, 1, 1), (2, 70, 150), (3, 2, 40, 1), (1, 1, 1300)):
        assert attended(rig, shape_of(row), *call)[0] == 0, rig.library.last_error()


@needs_nvcc
@gpu
@pytest.mark.parametrize("name", ["all", "ampere"])
def test_every_kind_on_a_gpu(shared_folder, name):
    for row in ROWS[name]:
        check_every_size(rig_of(GpuRig, name, shared_folder), row)


def test_a_plan_has_the_kernels_that_python_launches():
    job, _ = jobs.jobs(jobs.Request(), [shape_of(DECODE)], [Arch(90)], are_sized=True)
    workload, interface = job.workload(), job.interface()
    operator = workload.chosen()
    launched = plans.kernels_of(operator, operator.programs(workload.problem, workload.device), interface)
    assert plans.plan(operator, workload, interface, is_last_resort=False).kernels == launched and launched[1:]


def test_spellings_of_one_function_give_one_function():
    rows = (
        "1x4x1x64x32 page=16 top_left window=9",
        "3x4x7x9x32 page=16 top_left causal kv_lengths window=9x2 kv_heads=4",
    )
    (shape,) = {shape_of(row).function() for row in rows}
    assert shape.function_name() == "attention_bf16_h4_d32_window9_page16_causal_top_left"


def test_it_must_be_given_its_heads(tmp_path):
    said = generate(tmp_path, "-a", "90", "--operation", "attention", status=2).stderr
    assert "an attention is generated for its heads and their size; give them, as in --shapes 4x16" in said
