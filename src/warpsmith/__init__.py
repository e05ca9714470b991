"""Tensor-core kernels written in Python, compiled by NVRTC, and checked in a CPU simulator."""

__version__ = "0.1.0"

from importlib import import_module as _import_module

from . import dtypes, epilogue, lang, layout, parts, sparse
from .errors import CompileError, DeadlockError, DriverError, SimulationError, TraceError
from .functions import checkpoints
from .functions.indexed import Indexed
from .functions.permuted import Permuted
from .functions.runner import GemmRunner
from .integrations.functions import (
    attention,
    chained_conv2d,
    chained_matmul,
    complex_matmul,
    conv1d,
    conv2d,
    conv3d,
    conv_dgrad,
    conv_transpose1d,
    conv_transpose2d,
    conv_transpose3d,
    conv_wgrad,
    dequantize,
    einsum,
    gated_matmul,
    grouped_matmul,
    matmul,
    matmul_and_sum,
    matmul_norm_matmul,
    matmul_softmax,
    matmul_topk_softmax,
    moe,
    quantize,
    quaternion_conv2d,
    quaternion_matmul,
    symm,
    syr2k,
    syrk,
    trmm,
)
from .operators import aliases as _aliases
from .operators import heuristics, metadata, mma, workspace
from .operators.aliases import (
    BFloat16,
    CuTeDSLProvider,
    Float4E2M1FN,
    Float6E2M3FN,
    Float6E3M2FN,
    Float8E4M3FN,
    Float8E5M2,
    Float8E8M0FNU,
    Float16,
    Float32,
    Float64,
    Int4,
    Int8,
    Int16,
    Int32,
    Int64,
    TFloat32,
    Uint8,
)
from .operators.arguments import GemmArguments, PerformanceControls, RuntimeArguments
from .operators.attention_arguments import AttentionArguments
from .operators.controls import GemmControls
from .operators.conv_arguments import ConvArguments
from .operators.discovery import Manifest, explain, get_operators
from .operators.epilogue_arguments import EpilogueArguments, Load, Store, Transport
from .operators.fusions.arguments import FusedArguments
from .operators.grouped import GroupedGemmArguments, IndexPtrGroupedGemmArguments
from .operators.heuristics import Heuristic, available_heuristics, get_heuristic, register_heuristic
from .operators.metadata import OperatorMetadata
from .operators.operand import DenseTensor, Operand
from .operators.operator import CompiledArtifact, Operator
from .operators.options import GlobalOptions
from .operators.provider import Provider, WarpsmithProvider, available_providers, register_provider
from .operators.scaled import ScaledOperand, ScaleMode, ScaleSwizzleMode
from .operators.status import Status
from .operators.targets import ArchPortability, TargetSm
from .operators.tensors import NumericLike, TensorLike
from .runtime.bundles import load_bundle
from .runtime.jit import jit
from .runtime.simulator import simulator
from .sim import memory_report
from .tuning.tuner import tune
from .tuning.warming import warm_up

__all__ = [
    "ArchPortability",
    "AttentionArguments",
    "BFloat16",
    "CompileError",
    "CompiledArtifact",
    "ConvArguments",
    "CuTeDSLProvider",
    "DeadlockError",
    "DenseTensor",
    "DriverError",
    "EpilogueArguments",
    "Float4E2M1FN",
    "Float6E2M3FN",
    "Float6E3M2FN",
    "Float8E4M3FN",
    "Float8E5M2",
    "Float8E8M0FNU",
    "Float16",
    "Float32",
    "Float64",
    "FusedArguments",
    "GemmArguments",
    "GemmControls",
    "GemmRunner",
    "GlobalOptions",
    "GroupedGemmArguments",
    "Heuristic",
    "IndexPtrGroupedGemmArguments",
    "Indexed",
    "Int4",
    "Int8",
    "Int16",
    "Int32",
    "Int64",
    "Load",
    "Manifest",
    "NumericLike",
    "Operand",
    "Operator",
    "OperatorMetadata",
    "PerformanceControls",
    "Permuted",
    "Provider",
    "RuntimeArguments",
    "ScaleMode",
    "ScaleSwizzleMode",
    "ScaledOperand",
    "SimulationError",
    "Status",
    "Store",
    "TFloat32",
    "TargetSm",
    "TensorLike",
    "TraceError",
    "Transport",
    "Uint8",
    "WarpsmithProvider",
    "attention",
    "available_heuristics",
    "available_providers",
    "chained_conv2d",
    "chained_matmul",
    "checkpoints",
    "complex_matmul",
    "conv1d",
    "conv2d",
    "conv3d",
    "conv_dgrad",
    "conv_transpose1d",
    "conv_transpose2d",
    "conv_transpose3d",
    "conv_wgrad",
    "dequantize",
    "dtypes",
    "einsum",
    "epilogue",
    "explain",
    "gated_matmul",
    "get_heuristic",
    "get_operators",
    "grouped_matmul",
    "heuristics",
    "jit",
    "lang",
    "layout",
    "load_bundle",
    "matmul",
    "matmul_and_sum",
    "matmul_norm_matmul",
    "matmul_softmax",
    "matmul_topk_softmax",
    "memory_report",
    "metadata",
    "mma",
    "moe",
    "parts",
    "quantize",
    "quaternion_conv2d",
    "quaternion_matmul",
    "register_heuristic",
    "register_provider",
    "simulator",
    "sparse",
    "symm",
    "syr2k",
    "syrk",
    "trmm",
    "tune",
    "warm_up",
    "workspace",
]  # fmt: skip

_aliases.install(__name__)


def __getattr__(name: str) -> object:
    if name == "nn":  # it imports torch
        return _import_module(f"{__name__}.nn")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
