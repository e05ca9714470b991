"""What one exported function takes: the fields of its C struct."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from .. import ir
from ..dtypes import DType, dtype, i64
from ..emit.code import Names
from ..operators.symbols import Symbol, node
from ..tuning.signatures import Signature, Use
from .expressions import inline


class ArrayField(NamedTuple):
    name: str
    slot: int
    type_name: str
    use: Use
    strides: dict[str, str]
    """The field for each axis that it has, in the order that callers write them."""
    extents: dict[str, str]
    """C++ for each of those axes, and under "" for a contiguous one that has no field."""
    note: str
    is_image: bool
    """Whether its second axis holds channels, which may lie last."""

    @property
    def dtype(self) -> DType:
        return dtype(self.type_name)

    @property
    def is_written(self) -> bool:
        return self.use in ("output", "reduction")


class Interface(NamedTuple):
    prefix: str
    name: str
    sizes: tuple[str, ...]
    may_be_zero: tuple[str, ...]
    arrays: tuple[ArrayField, ...]
    numbers: dict[int, str]
    """By slot."""
    multiples: Mapping[str, int]
    bounds: tuple[str, ...]
    limits: Mapping[str, range]
    ranges: Mapping[int, tuple[float, float]]
    constants: Mapping[int, int]

    @classmethod
    def of(cls, prefix: str, name: str, signature: Signature) -> "Interface":
        """`signature` is of a call with no size of 1, so that a stride of 0 shows an axis that an array lacks."""
        names, arrays = Names([*signature.sizes, "p", "call", "errno"]), []

        def claim(label: str) -> str:
            return names.claim(label.removeprefix("epilogue.").lower())

        sizes = {name: Symbol(ir.Value(i64, name=f"p.{name}"), size, []) for name, size in signature.sizes.items()}
        known = signature.extents(sizes)
        for (label, slot, array), use, modes, axes, shape, note, order, _ in signature.arrays:
            own = claim(label)
            moving = {mode: n for mode, n, step in zip(modes, shape(known), array.strides, strict=True) if step}
            fields = {axis: names.claim(f"{own}_stride_{axis}") for axis in axes if axis in moving}
            extents = {axis: _spelled(moving[axis]) for axis in (*fields, "") if axis in moving}
            arrays.append(ArrayField(own, slot, array.dtype.name, use, fields, extents, note, len(order) > 2))
        numbers = {slot: claim(label) for label, slot in signature.numbers.items()}
        rules = signature.multiples, signature.bounds, signature.limits, signature.ranges, signature.constants
        return cls(prefix, name, tuple(sizes), signature.may_be_zero, tuple(arrays), numbers, *rules)

    def fields(self) -> list[tuple[str, list[str], str]]:
        """Runs of fields in order, each with its C type and a description."""
        runs = [("int64_t", list(self.sizes), "")]
        for array in self.arrays:
            note = "what it holds is reduced too" if array.use == "reduction" else array.note
            described = f"{array.type_name} ({', '.join(array.extents.values()).replace('p.', '')})"
            described += f"; {note}" * bool(note)
            runs.append(("void*" if array.is_written else "const void*", [array.name], described))
            runs.append(("int64_t", list(array.strides.values()), ""))
        return [run for run in (*runs, ("double", list(self.numbers.values()), "")) if run[1]]


def _spelled(extent: Any) -> str:
    return inline(node(extent), typed=False).text
