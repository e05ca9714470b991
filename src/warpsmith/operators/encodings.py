"""From a `ScaledOperand` as the caller made it to the `Quantized` matrix that kernels take."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from math import prod
from typing import Any, NamedTuple, Self

from ..dtypes import DType, dtype, i8, i32, u8
from ..errors import either
from ..formats import ELEMENTS, REAL_SCALES, SCALES, WHOLE, Format
from ..lang import TensorType, ceil_div
from ..parts import Quantized
from ..runtime.overlap import Argument
from ..runtime.program import Array, row_major
from .matrices import alignment, batched, first_batch, matrix_type, stacked
from .metadata import DenseTensorConstraints, ScaledOperandConstraints
from .plans import Passed
from .scaled import ScaledOperand, ScaleSwizzleMode
from .status import Status
from .symbols import divisor

_ZEROS = *REAL_SCALES, i8, u8, i32
_TABLES = "group_index", "order"


class Encoding(NamedTuple):
    """What goes with an operand's elements. Its `parts` are named as the fields of `ScaledOperand`."""

    format: Format
    parts: Mapping[str, Argument]
    """Each is (..., outer, K) in blocks, and has the modes of a `Quantized` once it is `batched`."""

    def changed(self, change: Callable[[Argument], Array]) -> "Encoding":
        return self._replace(parts={name: x._replace(array=change(x)) for name, x in self.parts.items()})

    def batched(self, batch: tuple[int, ...]) -> "Encoding":
        return self.changed(lambda x: batched(x.label, x.array, batch, (x.array.shape[-2], x.array.shape[-1])))

    @property
    def factors(self) -> tuple[str, ...]:
        """The parts that the product is multiplied by. Each has a value for each row, or one for all."""
        return ("scale",) * self.format.scales_product + ("global_scale",) * self.format.global_scale

    def stacked(self) -> "Encoding | None":
        """For its operand's batches as further rows, if its parts lie that way too."""
        parts = {}
        for name, x in self.parts.items():
            by_row = self.format.block[0] == 1 and not self.format.swizzled
            array = first_batch(x.array) if name in _TABLES else stacked(x.array) if by_row else None
            if array is None:
                return None
            parts[name] = x._replace(array=array)
        return self._replace(parts=parts)

    def stored(self, elements: Argument, along: str = "K") -> Argument:
        """The bytes of a (rows, K, batch) matrix."""
        (rows, k, *batch), (down, step, *between) = elements.array.shape, elements.array.strides
        count, element = self.format.per_byte, self.format.element
        if count > 1 and step != 1 and prod(elements.array.shape) != 0:
            advice = "quantise an (N, K) weight, and pass its `.T`" if along == "K" else "make it row-major"
            raise ValueError(
                f"`{elements.label}` has several elements to a byte, and they must run along {along}; {advice}"
            )
        strides = (down // count, step, *(stride // count for stride in between))
        array = Array(
            elements.array.address, element if element.width == 8 else u8, (rows, k // count, *batch), strides
        )
        return elements._replace(array=array)

    def passed(self, data: Passed, k: int) -> Quantized:
        """As a kernel's argument. `k` counts elements."""
        parts = {name: Passed(self._type(name, x.array, k), x) for name, x in self.parts.items() if name != "order"}
        return Quantized(self.format, data, **parts)

    def _type(self, name: str, matrix: Array, k: int) -> TensorType:
        if name == "scale" and self.format.swizzled:
            vector = divisor(4, ceil_div(k, self.format.block[1]), alignment(matrix, 1) // matrix.dtype.itemsize)
            vector = 1 if matrix.is_uneven else vector  # each of its entries has a K of its own
            return replace(run_type(matrix, "rcl"), alignment=vector * matrix.dtype.itemsize, vector=vector)
        return run_type(matrix, "rcl")


def run_type(matrix: Array, letters: str) -> TensorType:
    """For a matrix whose rows threads read or write in runs: as long as its alignment and its width allow."""
    if not (aligned := alignment(matrix, 1)):
        return matrix_type(matrix, letters)
    vector = divisor(max(aligned // matrix.dtype.itemsize, 1), matrix.shape[1])
    return matrix_type(matrix, letters, letters[1], alignment=vector * matrix.dtype.itemsize, vector=vector)


def describe(operand: ScaledOperand, label: str, k_axis: int, slot: int, first: int) -> tuple[Argument, Encoding]:
    """Its elements, in `slot`, and the rest, in the slots from `first` on. Raises for what no kernel could take."""
    elements = operand.elements(label)
    if elements.dtype not in ELEMENTS:
        raise TypeError(f"`{label}` has elements of {elements.dtype.name}, and they must be {either(ELEMENTS)}")
    if not elements.shape:
        raise ValueError(f"`{label}` is a scalar, and must be a vector or a matrix")
    *batch, rows, k = (1, *elements.shape) if len(elements.shape) == 1 else elements.shape
    if k_axis == -2 and len(elements.shape) > 1:
        rows, k = k, rows
    form = _format(operand, label, rows, k)
    if operand.k_axis not in (None, k_axis) and len(elements.shape) > 1 and form.block != (WHOLE, WHOLE):
        raise ValueError(
            f"`{label}`'s scales run along its axis {operand.k_axis}, and K is its axis {k_axis}; quantise an (N, K) "
            "weight and pass its `.T` as B, and an (M, K) matrix as it is as A"
        )

    shared, *extents = (1, 1, *operand.mode)[-3:]
    if 1 < shared < prod(batch):
        raise ValueError(f"`{label}`'s blocks span {shared} batches, and must span one or all {prod(batch)}")
    batch = [1] * len(batch) if shared > 1 else batch
    blocks = (*batch, *map(ceil_div, (rows, k), extents))
    parts: dict[str, Argument] = {}
    for name in list(operand.arrays())[1:]:
        array, own = getattr(operand, name).wrapper.array, f"{label}.{name}"
        if name == "scale":
            array = _scales(own, array._replace(dtype=form.scale), blocks, form.swizzled, tuple(operand.mode))
        elif name == "zeros":
            array = _scales(own, _typed(own, array, _ZEROS), blocks, False, tuple(operand.mode))
        elif name == "global_scale":
            array = _global_scale(own, _typed(own, array, REAL_SCALES), batch, rows)
        elif _typed(own, array, (i32,)).shape == (k,):
            array = array._replace(shape=(1, k), strides=(0, *array.strides))
        else:
            raise ValueError(f"`{own}` is {array.shape}, and must be ({k},): one entry for each index along K")
        parts[name] = Argument(own, first + len(parts), array)
    return Argument(label, slot, elements), Encoding(form, parts)


def kind_of(operand: Any, k_axis: int) -> DType | Format:
    """Of an operand that arguments hold."""
    if isinstance(operand, ScaledOperand):
        return describe(operand, "operand", k_axis, 0, 0)[1].format
    return dtype(getattr(operand, "dtype", None))


@dataclass(unsafe_hash=True)
class FormatConstraints(ScaledOperandConstraints):
    """Any operand of one format, in any layout. A 0 in `mode` stands for a whole axis."""

    format: Format
    k_axis: int

    @classmethod
    def of(cls, form: Format, k_axis: int) -> Self:
        assert form.scale
        quantized, scale = (DenseTensorConstraints(element, None, 1) for element in (form.element, form.scale))
        swizzle = ScaleSwizzleMode.Swizzle32x4x4 if form.swizzled else ScaleSwizzleMode.SwizzleNone
        return cls(quantized, scale, (1, *form.block), swizzle, form, k_axis)

    def supports(self, operand: Any) -> Status:
        if not isinstance(operand, ScaledOperand):
            return Status.fail(f"must be a ScaledOperand, not {type(operand).__name__}")
        try:
            found = self._format_of(operand)
        except (TypeError, ValueError) as error:
            return Status.fail(f"cannot be used: {error}")
        return Status.success() if found == self.format else Status.fail(f"is {found}, and must be {self.format}")

    def _format_of(self, operand: ScaledOperand) -> Format:
        return describe(operand, "operand", self.k_axis, 0, 0)[1].format


def _format(operand: ScaledOperand, label: str, rows: int, k: int) -> Format:
    stored, element, held = operand.quantized.wrapper, operand.elements(label).dtype, operand.scale.wrapper.dtype
    is_packed = element.width <= 4 if element is not stored.dtype else stored.framework.packs(element)
    scale = operand.scale_element or held
    if scale not in SCALES or (scale is not held and (held, scale.width) != (u8, 8)):
        raise TypeError(
            f"`{label}.scale` is {held.name}, and must be {either(SCALES)}; for scales that are held as uint8, name "
            'their type with `scale_element="e8m0"` or "e4m3"'
        )
    swizzled, (outer, depth) = operand.swizzle is not ScaleSwizzleMode.SwizzleNone, (1, *operand.mode)[-2:]
    if depth >= k and scale in REAL_SCALES and not swizzled:
        outer, depth = WHOLE if outer >= max(rows, 2) else outer, WHOLE
    zeros = None if operand.zeros is None else operand.zeros.wrapper.dtype
    if zeros and not element.is_integer:
        raise TypeError(f"`{label}` has `zeros`, which only integer elements take, and its elements are {element.name}")
    has = operand.global_scale is not None, operand.group_index is not None
    return Format(element, element.width if is_packed else 8, scale, (outer, depth), swizzled, zeros, *has)


def _scales(label: str, array: Array, blocks: tuple[int, ...], swizzled: bool, mode: tuple[int, ...]) -> Array:
    """With the shape `blocks` they may have any strides. With any other they must be packed in that order."""
    *batch, down, along = blocks
    shape = (*batch, 1, ceil_div(down, 128) * ceil_div(along, 4) * 512) if swizzled else blocks
    layout = "swizzled in tiles of 128 x 4" if swizzled else f"shaped {blocks}"
    expected = f"blocks of {mode} need {prod(shape)}, {layout}"
    if prod(array.shape) != prod(shape):
        raise ValueError(f"`{label}` has {prod(array.shape)} elements, and {expected}")
    extents, wanted = ([n for n in each if n != 1] for each in (array.shape, shape))
    steps = [step for n, step in zip(array.shape, array.strides, strict=True) if n != 1]
    if extents == wanted and (not swizzled or steps[-1:] == [1]):
        return array._replace(shape=shape, strides=tuple(0 if n == 1 else steps.pop(0) for n in shape))
    if 0 not in shape and not swizzled and array.shape[-2:] == (along, down):
        raise ValueError(f"`{label}` is {array.shape}, and {expected}, for an A and a B alike; pass its transpose")
    if 0 not in shape and tuple(steps) != row_major(tuple(extents)):
        raise ValueError(f"`{label}` has strides {array.strides}, and {expected}; reshape it, or make it contiguous")
    return array._replace(shape=shape, strides=row_major(shape))


def _global_scale(label: str, array: Array, batch: list[int], rows: int) -> Array:
    if prod(array.shape) == 1:
        return array._replace(shape=(rows, 1), strides=(0, 0))
    if array.shape in ((rows,), (*batch, rows)):
        return array._replace(shape=(*array.shape, 1), strides=(*array.strides, 0))
    if array.shape in (tuple(batch), (*batch, 1)):
        return array._replace(shape=(*batch, rows, 1), strides=(*array.strides[: len(batch)], 0, 0))
    each = f"{(*batch, 1)} or " * bool(batch)
    raise ValueError(f"`{label}` is {array.shape}, and must have one element, or be {each}{(*batch, rows)}")


def _typed(label: str, array: Array, allowed: tuple[DType, ...]) -> Array:
    if array.dtype not in allowed:
        raise TypeError(f"`{label}` is {array.dtype.name}, and must be {either(allowed)}; convert it")
    return array
