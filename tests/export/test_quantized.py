"""Generated C++ for quantised operands: the mixed-input family, any pair of formats, and the class GemmRunner."""

import ctypes
from functools import cache
from unittest.mock import patch

import numpy as np
import pytest

import warpsmith as ws
from tests import exact_operands
from tests.export.rigs import Arena, GpuRig, SimulatedRig, needs_nvcc, run
from tests.quantized import SWIZZLED
from tests.runner_operands import runner_operands
from tests.support import assert_exact, bf16, f16, f32, integers
from warpsmith.runtime.simulator import Simulator
from warpsmith.tuning import shapes
from warpsmith.tuning.workload import name_of

pytestmark = needs_nvcc
slow = pytest.mark.slow
_SMALL = "--shapes", "16x256x640"
OPTIONS = {
    "runner": ["-a", "90-real", "--operation", "runner", "--dtype", "e2m1", "--out-dtype", "f32", *_SMALL],
    "fp8_runner": ["-a", "90-real", "--operation", "runner", "--dtype", "e4m3,e4m3_blocks", *_SMALL],
    "ampere_runner": ["-a", "80", "--operation", "runner", "--dtype", "e2m1", "--out-dtype", "f32", *_SMALL],
    "menu": ["-a", "90-real", "--operation", "mixed_gemm", "--dtype", "f16", "--b-dtype", "u4_g128_zeros"],
    "family": ["-a", "90-real", "--operation", "mixed_gemm", "--b-dtype", "u8_row,u4_g128", "--dtype", "bf16,e4m3"],
    "ampere": ["-a", "80", "--operation", "mixed_gemm", "--dtype", "f16", "--b-dtype", "u4_g128_zeros", *_SMALL],
    "pairs": ["-a", "90-real", "--dtype", "fp8_row", "--b-dtype", "nvfp4_swizzled", "--shapes", "16x256x16"],
}
OPTIONS["family"] += _SMALL


@cache
def rig_of(kind, name, root):
    return kind(root / f"{kind.__name__}-quantized-{name}", OPTIONS[name])


@pytest.fixture
def rig(device, shared_folder):
    return lambda name: rig_of(GpuRig if device.is_gpu else SimulatedRig, name, shared_folder)


def multiplied(rig, function, cells, m, n, k, batch=(), /, shift=0, **changes):
    """The status and the operator, after checking any result. `cells` name the formats, as in a shape file."""
    shape, arena, arrays = shapes.parse({"m": "1", "n": "1", "k": "1"} | cells), Arena(1 << 25), {}
    names = [getattr(kind, "name", side) for side, kind in zip("ab", shape.operand_kinds, strict=True)]
    with patch.dict(exact_operands.MORE_FORMATS, zip("ab", shape.operand_kinds, strict=True)):
        a, w = (exact_operands.operand(name, *batch, rows, k) for name, rows in zip(names, (m, n), strict=True))
    for label, x in (("a", a), ("b", w)):
        parts = x.arrays() if isinstance(x, ws.ScaledOperand) else {"quantized": x}
        data = arena.place(parts.pop("quantized"), shift=shift)
        arrays[label] = data if label == "a" else data.swapaxes(-1, -2)
        for name, part in parts.items():
            # A scale for each row has no axis along K, and the stride of swizzled ones is not passed.
            is_flat = name == "scale" and (x.mode[1] == k or x.swizzle is SWIZZLED)
            placed = arena.place(part, shift=shift)
            arrays[f"{label}_{name}"] = placed[..., 0] if is_flat else placed
    arrays["bias"] = arena.place(integers(n, dtype=f16 if "f16" in function.split("_") else bf16) * shape.bias)
    arrays["out"] = arena.place(np.full((*batch, m, n), 77, arrays["bias"].dtype))
    sizes = {"m": m, "n": n, "k": k, "batch": batch[0] if batch else 1}
    status, operator = run(rig, function, arena, arrays, **sizes | changes)
    if not status:
        product = exact_operands.values(a) @ exact_operands.values(w).mT
        assert_exact(arrays["out"], product + arrays["bias"].astype(np.float64))
    return status, operator


ZEROS = "mixed_gemm_f16_by_u4_g128_zeros", {"operation": "mixed_gemm", "dtype": "f16"}


@slow
@pytest.mark.parametrize("name", ["menu", "ampere"])
@pytest.mark.parametrize(
    ("sizes", "shift"), [((1, 72, 384), 0), ((40, 24, 160, (2,)), 0), ((5, 7, 138), 1)], ids=["row", "batch", "ragged"]
)
def test_group_scales_and_zeros_at_any_size(rig, name, sizes, shift):
    status, operator = multiplied(rig(name), *ZEROS, *sizes, shift=shift)
    assert status == 0 and (".sm80" in operator) == (name == "ampere"), rig(name).library.last_error()


@slow
def test_it_chooses_as_python_does_and_repacks_nothing(shared_folder):
    rig = rig_of(SimulatedRig, "menu", shared_folder)
    function = rig.library[ZEROS[0]]
    for m, n, k in ((1, 4096, 11008), (16, 8192, 8192), (100, 1024, 384), (4096, 4096, 4096)):
        workload = shapes.MixedMatmul(m=m, n=n, k=k, dtype="f16").workload(Simulator())
        strides = {"a": (k, 1), "b": (1, k // 2), "out": (n, 1), "bias": (1,)}
        strides |= dict.fromkeys(("b_scale", "b_zeros"), (k // 128, 1))
        arguments = function.arguments({name: (None, x) for name, x in strides.items()}, m=m, n=n, k=k, batch=1)
        with rig.on_device(1):
            name, size = function.operator(arguments).decode(), function.workspace_size(arguments)
        assert name == name_of(expected := workload.chosen())
        assert size == expected._launches(workload.problem, workload.device.arch, 132).scratch_offsets[-1]
    assert multiplied(rig, *ZEROS, 8, 8, 64, k=63)[0] and "`k` is 63, and must be a mul" in rig.library.last_error()


@slow
@pytest.mark.parametrize("dtype", ["bf16", "e4m3"])
@pytest.mark.parametrize("b_dtype", ["u8_row", "u4_g128"])
def test_the_rest_of_the_family(rig, dtype, b_dtype):
    cells = {"operation": "mixed_gemm", "dtype": dtype, "b_dtype": b_dtype}
    assert multiplied(rig("family"), f"mixed_gemm_{dtype}_by_{b_dtype}", cells, 9, 24, 256)[0] == 0


@slow
@pytest.mark.parametrize(("sizes", "shift"), [((9, 136, 64, (2,)), 0), ((1, 5, 18), 1)])
def test_any_pair_of_formats(rig, sizes, shift):
    cells = {"dtype": "fp8_row", "b_dtype": "nvfp4_swizzled"}
    assert multiplied(rig("pairs"), "gemm_fp8_row_by_nvfp4_swizzled", cells, *sizes, shift=shift)[0] == 0


def run_class(rig, name, out, size, c_scale=0.5, **changes):
    """What it threw, after checking any result. The workspace is at an odd address."""
    (given, expected), arena = runner_operands(name, *size), Arena()
    given |= {"c": np.full(size[:2], 77, out), "c_scale": c_scale and np.full(1, c_scale, f32)}
    arrays = {key: None if x is None else arena.place(x) for key, x in (given | changes).items()}
    spare = arena.place(np.zeros(1, f32))
    if not rig.is_gpu:
        ctypes.c_void_p.in_dll(rig.library.dll, "fake_symbol").value = spare.ctypes.data
    types, needed = (int(name != "e2m1"), 2 + [f16, bf16, f32].index(out)), ctypes.c_size_t()
    rig.library.dll.use_runner.restype = ctypes.c_char_p
    with rig.holding(arena.bytes) as base:
        addresses = [x if x is None else x.ctypes.data - arena.bytes.ctypes.data + base for x in arrays.values()]
        pointers = (ctypes.c_void_p * 7)(*addresses, base + arena.used + 1)
        thrown = rig.library.dll.use_runner(*types, *size, pointers, ctypes.byref(needed))
    assert (arena.bytes[arena.used + 1 + needed.value :] == 0xFF).all()
    assert_exact(arrays["c"], np.full(size[:2], 77.0) if thrown else expected * (c_scale or 1))
    return thrown and thrown.decode()


def test_the_runner_class(rig):
    assert run_class(rig("runner"), "e2m1", f32, (9, 24, 128), c_scale=None) is None
    assert "`b_scale` is null" in run_class(rig("runner"), "e2m1", f32, (8, 8, 64), b_scale=None)
    assert "no kernels from this `eltType`" in run_class(rig("runner"), "e4m3", f32, (8, 8, 64))


@slow
@pytest.mark.parametrize(
    ("library", "name", "out"),
    [
        ("runner", "e2m1", f32),
        ("ampere_runner", "e2m1", f32),
        ("fp8_runner", "e4m3", bf16),
        ("fp8_runner", "e4m3_blocks", bf16),
    ],
)
@pytest.mark.parametrize("size", [(1, 136, 384), (5, 7, 146)], ids=["aligned", "ragged"])
def test_the_runner_class_with_each_kind_of_operand(rig, library, name, out, size):
    assert run_class(rig(library), name, out, size) is None
