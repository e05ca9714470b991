import os
import subprocess
import sys
from functools import reduce
from importlib import import_module
from importlib.util import find_spec

import pytest

import warpsmith as ws

NAMES = {
    "": "Operator RuntimeArguments PerformanceControls GemmArguments GroupedGemmArguments Operand DenseTensor "
    "ScaledOperand ScaleMode ScaleSwizzleMode get_operators Manifest OperatorMetadata Status CompiledArtifact TargetSm "
    "ArchPortability TensorLike NumericLike GlobalOptions Provider CuTeDSLProvider available_providers "
    "register_provider mma workspace IndexPtrGroupedGemmArguments Heuristic available_heuristics register_heuristic "
    "get_heuristic",
    ".arch": "TargetSm ArchPortability SM90A",
    ".arguments": "GemmArguments GemmProblemSize DenseTensor ScaledOperand GroupedGemmArguments ConvArguments",
    ".config": "GlobalOptions",
    ".heuristics": "Heuristic NvMatmulHeuristics",
    ".metadata": "OperatorMetadata OperandConstraints DesignMetadata TileSchedulerMetadata OperandsMetadata",
    ".mma": "MmaInstruction HopperWgmma",
    ".providers": "CuTeDSLProvider",
    ".providers.provider": "Provider",
    ".status": "Status",
    ".typing": "TensorLike NumericLike",
    ".utils.common": "ceil_div round_up",
    ".utils.device": "device_cc device_or_env_target_sm device_or_env_supports",
    ".utils.dtype": "to_cutlass_type",
    ".utils.tensor": "TensorWrapper",
    ".workspace": "Workspace AllocationRequirement",
}


@pytest.mark.parametrize("path", NAMES)
def test_each_path_works_by_import_and_by_attribute(path):
    module = import_module(f"warpsmith{path}")
    assert module is reduce(getattr, path.split(".")[1:], ws)
    assert set(NAMES[path].split()) <= set(vars(module) if path else ws.__all__)


def test_type_names():
    titles = (
        "Float64 Float32 TFloat32 Float16 BFloat16 Float8E4M3FN Float8E5M2 Float8E8M0FNU Float6E2M3FN Float6E3M2FN "
        "Float4E2M1FN Int64 Int32 Int16 Int8 Uint8 Int4"
    )
    assert all(str(getattr(ws, title)) == title for title in titles.split()) and ws.Float16 is ws.dtypes.f16


def test_rounding():
    assert (ws.utils.common.ceil_div(9, 4), ws.utils.common.round_up(9, 4), ws.utils.common.round_up(8, 4)) == (
        3,
        12,
        8,
    )


def test_importing_loads_no_framework_and_no_driver():
    script = (
        "import sys, warpsmith.utils.tensor; from warpsmith.providers.provider import Provider;"
        "assert not {'torch', 'jax', 'cupy', 'cuda.bindings'} & set(sys.modules)"
    )
    subprocess.run(
        [sys.executable, "-c", script], check=True, env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    )


def fresh_options(monkeypatch, text):
    monkeypatch.setattr(ws.GlobalOptions, "_instance", None)
    monkeypatch.delenv("CUTLASS_OPERATORS_USE_TVM_FFI", raising=False)
    if text is not None:
        monkeypatch.setenv("CUTLASS_OPERATORS_USE_TVM_FFI", text)
    return ws.GlobalOptions()


def test_options_start_from_the_environment(monkeypatch):
    assert all(fresh_options(monkeypatch, text).use_tvm_ffi for text in ("1", "True", "YES", "on"))
    assert not any(fresh_options(monkeypatch, text).use_tvm_ffi for text in ("0", "false", "No", "OFF"))
    assert fresh_options(monkeypatch, None).use_tvm_ffi == (find_spec("tvm_ffi") is not None)
    with pytest.raises(ValueError, match="Invalid value"):
        fresh_options(monkeypatch, "maybe")


def test_options_are_shared_saved_and_restored(monkeypatch):
    options = fresh_options(monkeypatch, "on")
    saved = options.save()
    ws.GlobalOptions().use_tvm_ffi = False
    assert not options.use_tvm_ffi
    options.restore(saved)
    assert ws.GlobalOptions().use_tvm_ffi
