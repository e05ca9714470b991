"""Arrays with a layout and no memory. A problem that is posed on these cannot reach a caller's data."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from operator import attrgetter
from typing import Any

from ..dtypes import DType, f32, i32, is_number, u8
from ..lang import ceil_div
from ..operators.offers import Kind
from ..operators.scaled import ScaledOperand, ScaleSwizzleMode
from ..operators.sparse.operand import SparseOperand
from ..runtime import lists
from ..runtime.frameworks import BY_TYPE, Device, Framework, common, is_fake
from ..runtime.program import Array, row_major
from ..runtime.simulator import settings
from .indexed import Grouped, Indexed
from .permuted import Permuted


@dataclass(frozen=True)
class Placeholder:
    """Not a tuple, which a function would take for several arrays."""

    array: Array
    """Its address says only how it is aligned."""
    device: Device


class PackedPlaceholder(Placeholder):
    """For an array whose type holds several elements in a byte."""


def placeholders(labels: Sequence[str], given: Sequence[Any]) -> tuple[Any, ...]:
    """`given`, with a placeholder for each array or list of them. Fake and meta tensors are on the others' device."""
    named = dict(zip(labels, given, strict=True))
    entries = {label: arrays_in(label, x) for label, x in named.items() if not (x is None or is_number(x))}
    real = {name: x for each in entries.values() for name, x in each.items() if not is_fake(x)}
    device = common(real)[1] if real else settings.get()

    def placeholder(label: str, x: Any) -> Any:
        if type(x) is ScaledOperand:
            return replace(x, **{name: placeholder(f"{label}.{name}", part) for name, part in x.arrays().items()})
        if type(x) is Indexed:
            return Indexed(placeholder(label, x.array), placeholder(f"{label}.index", x.index), x.axis)
        if type(x) is Permuted:
            return replace(x, array=placeholder(label, x.array))
        if type(x) is Grouped:
            return Grouped(placeholder(label, x.array), placeholder("offsets", x.offsets))
        framework = BY_TYPE[type(x)]
        array = framework.describe(x, label) if framework else lists.describe(x, label)
        kind = PackedPlaceholder if framework and framework.packs(array.dtype) else Placeholder
        return kind(array._replace(address=array.address % 256), device)

    return tuple(placeholder(label, x) if label in entries else x for label, x in named.items())


def arrays_in(label: str, given: Any) -> dict[str, Any]:
    """Of any argument, by the names that errors call them. The first has the argument's own slot."""
    if type(given) is Indexed:
        return arrays_in(label, given.array) | {f"{label}.index": given.index}
    if type(given) is Permuted:
        return {label: given.array}
    if type(given) is Grouped:
        return arrays_in(label, given.array) | {"offsets": given.offsets}
    if isinstance(given, ScaledOperand | SparseOperand):
        return {f"{label}.{name}": x for name, x in given.arrays().items()}
    return lists.entries_of(label, given)


def packed(element: DType, shape: tuple[int, ...], device: Device, major: str = "r") -> Placeholder:
    """Its matrices are row-major, or with "c" column-major."""
    strides = row_major(shape) if major == "r" else (*row_major(shape)[:-2], 1, shape[-2])
    return Placeholder(Array(0, element, shape, strides), device)


def operand(kind: Kind, shape: tuple[int, ...], k_axis: int, device: Device, major: str = "r") -> Any:
    """An array or a `ScaledOperand` of that shape, whose scales are packed."""
    if isinstance(kind, DType):
        return packed(kind, shape, device, major)
    assert kind.scale
    batch, outer, k = shape[:-2], shape[-3 - k_axis], shape[k_axis]
    stored = (*batch, *(outer, k // kind.per_byte)[:: 1 if k_axis == -1 else -1])
    mode = kind.block[0] or max(outer, 2), kind.block[1] or max(k, 1)
    blocks, fields = (*batch, ceil_div(outer, mode[0]), ceil_div(k, mode[1])), dict[str, Any]()
    if kind.per_byte > 1:
        fields["element"] = kind.element
    if kind.zeros:
        fields["zeros"] = packed(kind.zeros, blocks, device)
    if kind.global_scale:
        fields["global_scale"] = packed(f32, (), device)
    if kind.indexed:
        fields["group_index"] = packed(i32, (k,), device)
    swizzle = ScaleSwizzleMode.Swizzle32x4x4 if kind.swizzled else ScaleSwizzleMode.SwizzleNone
    scales = (*batch, ScaledOperand.numel_scale((outer, k), mode, swizzle)) if kind.swizzled else blocks
    data = packed(u8 if kind.per_byte > 1 else kind.element, stored, device, major)
    return ScaledOperand(data, packed(kind.scale, scales, device), mode, swizzle, k_axis=k_axis, **fields)


class _Placeholders(Framework):
    name = "placeholder"
    address = attrgetter("array.address")
    shares_stream = False

    def __init__(self, are_packed: bool) -> None:
        self.are_packed = are_packed

    def signature(self, x: Placeholder) -> Hashable:
        return x.array[1:], x.device, self.are_packed

    def device(self, x: Placeholder) -> Device:
        return x.device

    def packs(self, element: DType) -> bool:
        return self.are_packed

    def allocator(self, shape: tuple[int, ...], element: DType) -> Callable[[Any], Any]:
        return lambda like: None

    def permuted_allocator(
        self, shape: tuple[int, ...], element: DType, order: tuple[int, ...]
    ) -> Callable[[Any], Any]:
        return lambda like: None

    def _describe(self, x: Placeholder) -> Array:
        return x.array


BY_TYPE[Placeholder], BY_TYPE[PackedPlaceholder] = _Placeholders(are_packed=False), _Placeholders(are_packed=True)
