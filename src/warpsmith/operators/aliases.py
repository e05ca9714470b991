"""The type names and module paths of `cutlass.operators`, so that a program written for it finds what it imports."""

import sys
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec
from types import ModuleType
from typing import Any

from .. import arch, dtypes
from ..lang import ceil_div
from . import (
    arguments,
    attention_arguments,
    conv_arguments,
    epilogue_arguments,
    grouped,
    heuristics,
    metadata,
    mma,
    operand,
    provider,
    scaled,
    targets,
    tensors,
    workspace,
)
from .options import GlobalOptions
from .status import Status

Float64 = dtypes.f64
Float32 = dtypes.f32
TFloat32 = dtypes.tf32
Float16 = dtypes.f16
BFloat16 = dtypes.bf16
Float8E4M3FN = dtypes.e4m3
Float8E5M2 = dtypes.e5m2
Float8E8M0FNU = dtypes.e8m0
Float6E2M3FN = dtypes.e2m3
Float6E3M2FN = dtypes.e3m2
Float4E2M1FN = dtypes.e2m1
Int64 = dtypes.i64
Int32 = dtypes.i32
Int16 = dtypes.i16
Int8 = dtypes.i8
Uint8 = dtypes.u8
Int4 = dtypes.i4

CuTeDSLProvider = provider.register_provider("cutedsl")(provider.WarpsmithProvider)
"""Our own kernels. They do not use the CuTe DSL."""

NvMatmulHeuristics = heuristics.register_heuristic("nvmatmul")(heuristics.EstimateHeuristic)
"""Our own cost model. It does not use NVIDIA's library of that name."""


def round_up(a: int, b: int) -> int:
    return int(ceil_div(a, b) * b)


def install(package_name: str) -> None:
    """Give the package CUTLASS's submodules."""
    providers = _take(provider, "Provider", "WarpsmithProvider", "available_providers", "register_provider")
    contents: dict[str, dict[str, Any]] = {
        "arch": _take(targets, "ArchPortability", "TargetSm"),
        "arguments": {
            **_take(arguments, "GemmArguments", "GemmProblemSize", "PerformanceControls", "RuntimeArguments"),
            **_take(attention_arguments, "AttentionArguments"),
            **_take(conv_arguments, "ConvArguments"),
            **_take(grouped, "GroupedGemmArguments", "IndexPtrGroupedGemmArguments"),
            **_take(operand, "DenseTensor", "Operand"),
            **_take(scaled, "ScaledOperand", "ScaleMode", "ScaleSwizzleMode"),
            **_take(epilogue_arguments, "EpilogueArguments", "Load", "Store", "Transport"),
        },
        "config": {"GlobalOptions": GlobalOptions},
        "heuristics": {"NvMatmulHeuristics": NvMatmulHeuristics},
        "metadata": {},
        "mma": {},
        "providers": providers | {"CuTeDSLProvider": CuTeDSLProvider},
        "providers.provider": providers,
        "status": {"Status": Status},
        "typing": _take(tensors, "NumericLike", "TensorLike"),
        "utils": {},
        "utils.common": {"ceil_div": ceil_div, "round_up": round_up},
        "utils.device": _take(targets, "device_cc", "device_or_env_supports", "device_or_env_target_sm"),
        "utils.dtype": _take(tensors, "to_cutlass_type"),
        "utils.tensor": _take(tensors, "TensorWrapper"),
        "workspace": {},
    }
    real = {"arch": arch, "heuristics": heuristics, "metadata": metadata, "mma": mma, "workspace": workspace}
    for path, names in contents.items():
        name = f"{package_name}.{path}"
        module = sys.modules[name] = real.get(path) or module_from_spec(ModuleSpec(name, None, is_package=True))
        vars(module).update(names)
        parent, _, child = name.rpartition(".")
        setattr(sys.modules[parent], child, module)


def _take(module: ModuleType, *names: str) -> dict[str, Any]:
    return {name: getattr(module, name) for name in names}
