"""An epilogue that is described in words, as on a command line."""

import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

from ..dtypes import dtype, f32, f64
from ..functions.placeholders import Placeholder
from ..operators.epilogue_arguments import EpilogueArguments
from ..parts.epilogue.parser import parse
from ..runtime.program import Array, row_major

_Layout = tuple[tuple[int, ...], tuple[int, ...]]
"""A shape and its strides."""


class EpilogueText(NamedTuple):
    text: str
    operands: tuple[tuple[str, str, str | None], ...]
    """Names, each with its axes (or "number") and its type."""

    @classmethod
    def parse(cls, text: str, declarations: Iterable[str]) -> "EpilogueText":
        """A declaration is NAME=AXES or NAME=AXES:TYPE. Raises SyntaxError, TypeError or ValueError."""
        inputs, outputs, graph, unknown = parse(text)
        if unknown or graph.has_views:
            raise ValueError(unknown or "`reshape` and `permute` fix the sizes; pass strides for that view instead")
        if "D" not in outputs or any(name == "D" and reduction for name, _, reduction in graph.outputs):
            raise ValueError(f"the epilogue must return a matrix named `D`, and returns {', '.join(outputs)}")
        names, operands = [name for name in dict.fromkeys(inputs + outputs) if name != "D"], []
        for declaration in declarations:
            if not (found := re.fullmatch(r"(\w+)=(number|1|(?=\w)b?m?n?)(?::(\w+))?", declaration)):
                raise ValueError(
                    f"{declaration!r} must be NAME=AXES or NAME=AXES:TYPE, where AXES is some of the letters bmn in "
                    "that order, or 1, or `number`; as in bias=n, scale=m:f32 or alpha=number"
                )
            if found[1] not in names:
                raise ValueError(f"the epilogue has no operand `{found[1]}`, but only: {', '.join(names) or 'none'}")
            if found[2] == "number" and found[1] in outputs:
                raise ValueError(f"`{found[1]}` is an output, and cannot be a number; for one element, give it as 1")
            operands.append((found[1], found[2], found[3] and dtype(found[3]).name))
        declared = {name for name, _, _ in operands}
        for name, _, reduction in graph.outputs:
            if reduction and name not in declared:
                raise ValueError(f"`{name}` is a reduction, so say which axes it keeps, as in {name}=bm or {name}=1")
        return cls(text, (*operands, *((name, "bmn", None) for name in names if name not in declared)))

    def arguments(self, out: Placeholder, batch: int) -> EpilogueArguments:
        """`out` is (batch, M, N), or with groups (M, N)."""
        sizes: Mapping[str, int] = dict(zip("bmn", (batch, *out.array.shape[-2:]), strict=True))

        def layout(name: str, axes: str) -> _Layout:
            shape = tuple(size if axis in axes else 1 for axis, size in sizes.items())
            if len(out.array.shape) == 2 and ("m" in axes or "b" not in axes):  # a row has only one group
                shape = shape[1:]
            elif len(out.array.shape) == 2 and name in parse(self.text).outputs:
                raise ValueError(f"`{name}` is an output, and cannot have an entry for each group; leave out its b")
            return shape, row_major(shape)

        return self._arguments(out, layout)

    def arguments_like(self, out: Placeholder, letters: str) -> EpilogueArguments:
        """`letters` say which of b, m and n each axis of `out` belongs to. An operand's axes lie in the same order."""
        order = tuple(sorted(range(len(letters)), key=lambda axis: -out.array.strides[axis]))

        def layout(name: str, axes: str) -> _Layout:
            shape = tuple(n if letter in axes else 1 for letter, n in zip(letters, out.array.shape, strict=True))
            return shape, row_major(shape, order)

        return self._arguments(out, layout)

    def _arguments(self, out: Placeholder, layout: Callable[[str, str], _Layout]) -> EpilogueArguments:
        """An operand is by default of the result's type, and a reduction f32."""
        reductions = {name for name, _, reduction in parse(self.text).graph.outputs if reduction}
        given: dict[str, Any] = {"D": out}
        for name, axes, type_name in self.operands:
            usual = f32 if name in reductions and out.array.dtype is not f64 else out.array.dtype
            element = dtype(type_name) if type_name else usual
            given[name] = 1.0 if axes == "number" else Placeholder(Array(0, element, *layout(name, axes)), out.device)
        return EpilogueArguments(self.text, **given)
