"""The files of the class `GemmRunner`, which is a table of the functions that were generated for it."""

from collections.abc import Sequence

from ..tuning.shapes import Runner
from .functions import Function
from .templates import template

SOURCE = "src/gemm_runner.cu"
_OPERANDS = {"e2m1": "Nvfp4", "e4m3": "Fp8", "e4m3_blocks": "BlockFp8"}
_OUTPUTS = {"f16": "Fp16", "bf16": "Bfloat16", "f32": "Fp32"}


def members(functions: Sequence[Function]) -> dict[str, Runner]:
    """By symbol."""
    return {function.symbol: function.shape for function in functions if isinstance(function.shape, Runner)}


def files(functions: Sequence[Function], prefix: str) -> dict[str, str]:
    rows = [
        f"    MEMBER({_OPERANDS[shape.dtype]}, {_OUTPUTS[shape.out_dtype]}, {symbol}),"
        for symbol, shape in members(functions).items()
    ]
    header = {f"include/{prefix}_gemm_runner.h": template("gemm_runner.h", prefix)}
    return header | {SOURCE: template("gemm_runner.cu", prefix, members="\n".join(rows))} if rows else {}
