"""A `ScaledOperand` as a product's result: which formats an epilogue can write, and how one is described."""

from dataclasses import dataclass, replace
from typing import Any

from ..dtypes import f32
from ..formats import FORMATS, Format
from ..lang import ceil_div
from ..parts import Quantized
from ..runtime.overlap import Argument
from ..runtime.program import Array, row_major
from .blueprints import scaled_like
from .encodings import Encoding, FormatConstraints, describe, run_type
from .plans import Passed
from .scaled import ScaledOperand
from .unfoldings import Unfolding

_BLOCKS = [(1, 1, length) for length in (16, 32, 64, 128)]
"""A warp has at most 128 columns of a row at once, and a lane must have two pairs of a block."""
_WAY_OUT = (
    'For scales of whole rows or more, pass the result to `ws.quantize`. To save its first pass in "fp8", return '
    "`ws.epilogue.amax` too and make its `global_scale` from that; for a scale that is known, use "
    '`out_dtype="e4m3"`'
)


def named_format(name: str, label: str = "out_dtype") -> Format:
    """As `quantize` would make it of f32, but with no global scale: that is not known until the whole result is."""
    form = replace(scaled_like(FORMATS[name], f32), global_scale=False)
    if (1, *form.block) not in _BLOCKS:
        raise ValueError(f"`{label}` is {name!r}, whose scales need more than a tile of the result. {_WAY_OUT}")
    return form


def describe_output(operand: ScaledOperand, label: str, slot: int, first: int) -> tuple[Argument, Encoding]:
    """As `encodings.describe`, with blocks along N."""
    if (block := (1, 1, *operand.mode)[-3:]) not in _BLOCKS:
        raise ValueError(
            f"`{label}` has blocks of {tuple(operand.mode)}, and they must be 1 x 16, 32, 64 or 128. {_WAY_OUT}"
        )
    if operand.k_axis == -2:
        raise ValueError(f"`{label}`'s blocks run along M, and must run along N; compute the transposed product")
    if extra := [name for name in operand.arrays() if name not in ("quantized", "scale", "global_scale")]:
        raise ValueError(f"`{label}` has `{extra[0]}`, which a result cannot have; leave it out")
    elements, encoding = describe(operand, label, -1, slot, first)
    element, bits = encoding.format.element, encoding.format.bits
    if element.kind == "unsigned" or element.width < 4:
        raise TypeError(f"`{label}` has elements of {element.name}, and they must be floats, i8 or i4")
    if element.width == 4 != bits:
        raise TypeError(f'`{label}` must have two elements to a byte; pass uint8 with `element="{element.name}"`')
    # An operand that is no longer than its block is described as having one scale for each row.
    return elements, encoding._replace(format=replace(encoding.format, block=block[1:]))


def describe_fresh(form: Format, shape: tuple[int, ...], label: str, first: int) -> tuple[Array, Encoding]:
    """The same, for one that is yet to be allocated."""
    assert form.scale
    if shape[-1] % form.per_byte:
        raise ValueError(
            f"the result is {shape}, and `out_dtype` has two elements to a byte; pad N to be even, or a convolution's "
            "channels"
        )
    blocks = (*(shape[:-1] or (1,)), ceil_div(shape[-1], form.block[1]))
    scale = Argument(f"{label}.scale", first, Array(0, form.scale, blocks, row_major(blocks)))
    return Array(0, form.element, shape, row_major(shape)), Encoding(form, {"scale": scale})


def passed_output(out: Argument, encoding: Encoding, places: Unfolding | None) -> Quantized:
    """As a kernel's argument, from the matrix of its bytes. A convolution's has `places`."""
    matrix = encoding.passed(Passed(run_type(out.array, "mnl"), out), out.array.shape[1] * encoding.format.per_byte)
    return replace(matrix, places=places and places.passed())


def format_of(operand: ScaledOperand) -> Format:
    return describe_output(operand, "out", 0, 0)[1].format


@dataclass(unsafe_hash=True)
class OutputConstraints(FormatConstraints):
    def _format_of(self, operand: Any) -> Format:
        return format_of(operand)
