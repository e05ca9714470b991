"""A convolution's arrays in terms of its batch and its image's size, which are all that an exported one leaves open."""

from collections.abc import Mapping
from typing import Any

from ..operators.conv_problem import ConvProblem
from ..operators.geometry import Window
from ..runtime.overlap import Argument
from ..runtime.program import Array, row_major
from .signatures import Described, Signature, Use, epilogue_arrays

_LARGEST = 2**30
"""Of a padded extent."""


def signature(problem: ConvProblem, is_transposed: bool) -> Signature:
    """Axes have CUTLASS's letters. A transposed convolution's are those of its own input and result."""
    shapes, windows, rank = problem.shapes, problem.windows, len(problem.windows)
    given, other = ("n", "c", *"dhw"[-rank:]), ("n", "k", *"zpq"[-rank:])
    x, y, (first, second) = (other, given, "ck") if is_transposed else (given, other, "kc")
    w, example = (first, second, *"trs"[-rank:]), dict(zip(x + y, shapes.input + shapes.output, strict=True))
    axes = list(zip(given[2:], other[2:], windows, strict=True))
    # What a transposed convolution's result has besides a stride for each pixel.
    spare = {new: example[new] - example[own] * window.stride for own, new, window in axes}

    def extents(sizes: Mapping[str, Any]) -> dict[str, Any]:
        found = example | dict(sizes)
        for own, new, window in axes:
            if is_transposed:
                found[new] = sizes[own] * window.stride + spare[new]
            else:
                found[new] = (
                    sizes[own] + (window.before + window.after + window.stride - window.span)
                ) // window.stride
        return found

    def limits(new: str, window: Window) -> range:
        padding = window.before + window.after
        if is_transposed:
            return range(max(-spare[new] // window.stride + 1, 1), (_LARGEST - padding - spare[new]) // window.stride)
        return range(max(window.span - padding, 1), _LARGEST - padding)

    def described(argument: Argument, use: Use, modes: tuple[str, ...]) -> Described:
        def shape(extents: Mapping[str, Any]) -> tuple[Any, ...]:
            return tuple(extents[mode] for mode in modes) if "n" in modes else argument.array.shape

        order = packed_order(argument.array)
        if use in ("operand", "output"):
            argument = argument._replace(array=with_every_stride(argument.array))
        return Described(argument, use, modes, modes, shape, order=order)

    a, b, result = {"fprop": (x, w, y), "dgrad": (y, w, x), "wgrad": (x, y, w)}[problem.direction]
    arrays = [described(problem.a, "operand", a), described(problem.b, "operand", b)]
    arrays += (described(factor, "operand", a[1:2]) for factor in problem.factors)
    arrays += (described(each, use, result) for each, use in epilogue_arrays(problem))
    return Signature(
        {name: example[name] for name in given if name != "c"},
        ("n",) * (problem.direction != "wgrad"),
        arrays,
        problem.scalars,
        multiples={},
        bounds=(),
        limits={own: limits(new, window) for own, new, window in axes},
        extents=extents,
    )


def packed_order(array: Array) -> tuple[int, ...]:
    """Its axes, slowest first: with the channels last, unless they are seen to be slower than another."""
    first, *others = range(len(array.shape))
    is_first = any(0 < stride < array.strides[1] for stride in array.strides[2:])
    return (first, *others) if is_first else (first, *others[1:], *others[:1])


def with_every_stride(array: Array) -> Array:
    """A problem gives an axis of extent 1 the stride 0. Here it has that of a packed array."""
    axes = zip(array.shape, array.strides, row_major(array.shape, packed_order(array)), strict=True)
    return array._replace(strides=tuple(stride if extent != 1 else packed for extent, stride, packed in axes))
