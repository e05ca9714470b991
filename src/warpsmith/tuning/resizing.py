"""An example's arrays with another number of rows: as new arrays, and as the first rows of the example's."""

from dataclasses import replace
from typing import Any

from ..formats import WHOLE
from ..functions.indexed import Grouped, Indexed
from ..functions.placeholders import Placeholder
from ..lang import ceil_div
from ..operators.encodings import describe
from ..operators.scaled import ScaledOperand
from ..runtime.overlap import Argument
from ..runtime.program import LISTED, Array, row_major


def resized(x: Any, axis: int, m: int, is_new: bool) -> Any:
    """A placeholder, or any argument that is made of them, with `m` along `axis`."""
    if isinstance(x, Indexed) and x.axis % len(shape_of(x)) == axis:
        return replace(x, index=resized(x.index, 0, m, is_new))
    if isinstance(x, Grouped | Indexed):
        return replace(x, array=resized(x.array, axis, m, is_new))
    if isinstance(x, ScaledOperand):
        return _operand(x, axis, m, is_new)
    return replace(x, array=_array(x.array, axis, m, is_new))


def shape_of(x: Any) -> tuple[int, ...]:
    """Of such an argument's elements, as they lie in memory."""
    if isinstance(x, Grouped | Indexed):
        return shape_of(x.array)
    return tuple(x.shape if isinstance(x, ScaledOperand) else x.array.shape)


def axis_of(seen: Argument, given: Any) -> int:
    """The axis of a caller's array that the problem sees first: M, or a batch of images."""
    if isinstance(given, ScaledOperand | Indexed):
        return len(shape_of(given)) - 2
    array = given.array
    axes, rows = list(zip(array.shape, array.strides, strict=True)), (seen.array.shape[0], seen.array.strides[0])
    if rows not in axes:
        raise ValueError(
            f"the epilogue reshapes `{seen.label}`, so `m` cannot vary; leave it out, and warm up each size"
        )
    return axes.index(rows)


def _operand(x: ScaledOperand, axis: int, m: int, is_new: bool) -> ScaledOperand:
    data, (form, parts) = x.arrays()["quantized"], describe(x, "a", -1, 0, 1)[1]
    shared, outer, depth = (1, 1, *tuple(x.mode))[-3:]
    outer = max(m, 2) if form.block[0] == WHOLE else outer
    fields: dict[str, Any] = {"quantized": resized(data, axis, m, is_new), "mode": (shared, outer, depth)}
    for name, (_, _, array) in parts.items():
        held = x.arrays()[name].array.dtype
        if name == "scale" and form.swizzled:
            count = ScaledOperand.numel_scale((m, x.shape[-1]), (outer, depth), x.swizzle)
            array = _array(array, len(array.shape) - 1, count, is_new)
        elif name in ("scale", "zeros"):
            array = _array(array, len(array.shape) - 2, ceil_div(m, outer), is_new)
        elif name == "global_scale" and array.strides[-2]:
            array = _array(x.arrays()[name].array, len(array.shape) - 2, m, is_new)
        else:
            continue
        fields[name] = Placeholder(array._replace(dtype=held), data.device)
    return replace(x, **fields)


def _array(array: Array, axis: int, m: int, is_new: bool) -> Array:
    shorter = array._replace(shape=(*array.shape[:axis], m, *array.shape[axis + 1 :]))
    if array.shape[axis] == 1:  # one row shows no layout, so it is taken to be row-major
        steps = zip(array.strides, row_major(shorter.shape), strict=True)
        return shorter._replace(strides=tuple(x if x == LISTED else step for x, step in steps))
    if not is_new:
        return shorter
    # The strides that step over the whole of that axis change with it.
    extent, span = array.shape[axis], array.strides[axis] * array.shape[axis]
    strides = (x // extent * m if span and x % span == 0 and x != LISTED else x for x in array.strides)
    return shorter._replace(strides=tuple(strides))
