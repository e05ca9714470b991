"""`GemmRunner`, on bytes that NumPy packs."""

from unittest.mock import patch

import numpy as np
import pytest

import warpsmith as ws
from tests.runner_operands import runner_operands
from tests.support import Gpu, assert_exact, bf16, f32
from warpsmith.functions import runner as runner_module


def placed(device, name, size, out=f32):
    """The arguments of `run` by name, and what `c` must then be."""
    arrays, expected = runner_operands(name, *size)
    arrays |= {"c": np.full(size[:2], 77, out), "c_scale": np.full(1, 0.5, f32)}
    return {key: None if x is None else device.put(x) for key, x in arrays.items()}, 0.5 * expected


def address(x):
    return 0 if x is None else x.data_ptr() if hasattr(x, "data_ptr") else x.ctypes.data


@pytest.mark.parametrize(
    ("name", "out", "size"),
    [
        ("e2m1", bf16, (9, 24, 96)),
        ("e4m3", np.float16, (9, 24, 160)),
        ("e4m3_blocks", f32, (5, 136, 144)),
        pytest.param("e2m1", f32, (131, 7, 16), marks=pytest.mark.slow),
        pytest.param("e4m3_blocks", bf16, (1, 8, 128), marks=pytest.mark.slow),
    ],
)
def test_each_kind_of_operand(device, name, out, size):
    given, expected = placed(device, name, size, out)
    runner = ws.GemmRunner(name[:4], out)
    runner.run(*size, **given)
    assert_exact(device.get(given["c"]), expected)
    with patch.object(runner_module, "_spans", None):  # it is warm
        runner.run(*size, **given)


def test_addresses_and_no_c_scale(device):
    given, expected = placed(device, "e4m3", size := (9, 24, 160))
    raw = {name: address(x) for name, x in given.items()} | {"c_scale": 0}
    # Addresses alone are a GPU's, so on the host one array has to say where they are.
    ws.GemmRunner("float8_e4m3fn", ws.Float32).run(*size, **raw | ({} if device.is_gpu else {"c": given["c"]}))
    assert_exact(device.get(given["c"]), 2 * expected)


def test_a_workspace_at_any_address_is_the_scratch(device):
    size, runner = (8, 16, 100), ws.GemmRunner("e4m3", "f32")  # rows of this K are repacked, whatever the operator
    (given, expected), needed = placed(device, "e4m3", size), runner.workspace_size(*size)
    whole = device.put(np.full(needed + 64, 0xAB, np.uint8))
    with pytest.raises(ValueError, match=r"`workspace` has 100 bytes, and this call needs \d+"):
        runner.run(*size, **given, workspace=whole[:100])
    with pytest.raises(ValueError, match="`workspace` overlaps `a`"):
        runner.run(*size, **given | {"a": whole[:800]}, workspace=whole)
    runner.run(*size, **given, workspace=whole[3 : 3 + needed])
    assert_exact(device.get(given["c"]), expected)
    after = device.get(whole)
    assert (after != 0xAB).any() and (after[:3] == 0xAB).all() and (after[3 + needed :] == 0xAB).all()


def test_an_unaligned_operand_needs_room_to_be_repacked(device):
    given, expected = placed(device, "e4m3", size := (9, 24, 160))
    runner, shifted = ws.GemmRunner("e4m3", "f32"), device.put(np.zeros(9 * 160 + 1, np.uint8))[1:]
    shifted[:] = given["a"].reshape(-1)
    with pytest.raises(ValueError, match="`a` is not aligned to 16 bytes; pass an array of that many, or None"):
        runner.run(*size, **given | {"a": shifted}, workspace=device.put(np.zeros(16, np.uint8)))
    runner.run(*size, **given | {"a": shifted})
    assert_exact(device.get(given["c"]), expected)


def test_empty_products(device):
    runner = ws.GemmRunner("e2m1", "f32")
    assert runner.workspace_size(0, 8, 64) == 0
    runner.run(0, 8, 64, **placed(device, "e2m1", (0, 8, 64))[0])


@pytest.mark.parametrize(
    ("name", "changes", "error", "message"),
    [
        ("e2m1", {"k": 63}, ValueError, "`k` is 63, and must be even"),
        ("e2m1", {"m": 8.0}, TypeError, "`m` must be an int"),
        ("e2m1", {"n": -1}, ValueError, "`n` must be from 0"),
        ("e2m1", {"a": np.zeros((8, 64), np.uint8)}, ValueError, r"`a` has 512 bytes.* must have 256"),
        ("e2m1", {"a": np.zeros((32, 8), np.uint8).T}, ValueError, "`a` has strides .* make it contiguous"),
        ("e2m1", {"b_scale": np.zeros((16, 4), np.uint8)}, ValueError, "`b_scale` has 64 bytes.* 512.* 128 x 4"),
        ("e2m1", {"a_scale": None}, ValueError, "`a_scale` is missing"),
        ("e2m1", {"c": np.zeros((8, 16), bf16)}, ValueError, "`c` has 256 bytes"),
        ("e2m1", {"c": np.broadcast_to(np.zeros((8, 16), f32), (8, 16))}, ValueError, "`c` is read-only"),
        ("e2m1", {"c": 4098}, ValueError, "`c` holds f32, and its address must be a multiple of 4"),
        ("e2m1", {"c_scale": 0.5}, TypeError, "`c_scale` must be an array on the device or its address"),
        ("e2m1", {"b": -16}, TypeError, "`b` must be an array"),
        ("e2m1", {"device": 0}, ValueError, "`device` is 0, and `a` is not on that GPU"),
        ("e2m1", {"device": "cuda"}, TypeError, "`device` must be a GPU's index"),
        ("e4m3_blocks", {"b_scale": None}, ValueError, "both block scales or neither"),
        ("e4m3_blocks", {"a_scale": np.zeros(3, f32)}, ValueError, r"`a_scale` has 12 bytes.* must have 32"),
    ],
)
def test_bad_arguments_are_named(name, changes, error, message):
    arguments = runner_operands(name, 8, 16, 64)[0] | {"c": np.zeros((8, 16), f32), "c_scale": None}
    with pytest.raises(error, match=message):
        ws.GemmRunner(name[:4], "f32").run(**{"m": 8, "n": 16, "k": 64} | arguments | changes)
    assert not arguments["c"].any()


def test_bad_types_and_an_output_on_an_operand():
    with pytest.raises(TypeError, match="`elt_type` must be 'e2m1' or 'e4m3', not 'bf16'"):
        ws.GemmRunner("bf16", "bf16")
    with pytest.raises(TypeError, match="`output_type` must be 'f16' or 'bf16' or 'f32'"):
        ws.GemmRunner("e4m3", None)
    a = np.zeros((16, 64), np.uint8)
    with pytest.raises(ValueError, match="`c` overlaps `a`"):
        ws.GemmRunner("e4m3", "f32").run(16, 16, 64, a, None, a.copy(), None, a, None)


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["e2m1", "e4m3", "e4m3_blocks"])
@pytest.mark.parametrize("is_raw", [False, True], ids=["arrays", "addresses"])
@pytest.mark.parametrize("lends", [False, True], ids=["allocating", "workspace"])
def test_on_a_side_stream_and_in_a_graph(name, is_raw, lends):
    import torch

    size, runner, graph = (24, 264, 4096 + 2), ws.GemmRunner(name[:4], "f32"), torch.cuda.CUDAGraph()
    given, expected = placed(Gpu(), name, size)  # rows of this K are repacked, so there is always scratch
    given["workspace"] = torch.empty(runner.workspace_size(*size), dtype=torch.uint8, device="cuda") if lends else None

    def run():
        raw = {key: address(x) for key, x in given.items()} | {"stream": torch.cuda.current_stream()}
        runner.run(*size, **raw if is_raw else given)

    run()
    torch.cuda.synchronize()
    with torch.cuda.graph(graph):
        run()
    given["c_scale"].mul_(4)
    graph.replay()
    assert_exact(Gpu().get(given["c"]), 4 * expected)


@pytest.mark.gpu
def test_cupy_and_the_packed_type_of_torch():
    import torch

    given, expected = placed(Gpu(), "e2m1", size := (256, 128, 512))
    typed = {name: given[name].view(torch.float4_e2m1fn_x2) for name in "ab"}
    ws.GemmRunner(torch.float4_e2m1fn_x2, torch.float32).run(*size, **given | typed, device=0)
    assert_exact(Gpu().get(given["c"]), expected)
    cupy = pytest.importorskip("cupy")
    arrays = {name: cupy.asarray(Gpu().get(x).view(np.uint8)) for name, x in given.items()}
    arrays["c"].fill(0)
    ws.GemmRunner("e2m1", "f32").run(*size, **arrays)
    assert_exact(arrays["c"].get().view(f32), expected)
