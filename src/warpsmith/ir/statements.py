"""Statements. Control flow is structured: loops, branches and roles hold blocks, and there are no jumps."""

from __future__ import annotations

import linecache
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ..layout import Layout
from .operations import Atom, Elementwise, InOut, Operand
from .values import Value, Variable


class Frame(NamedTuple):
    file: str
    line: int
    function: str


class Location(tuple[Frame, ...]):
    """The Python frames that traced a statement, from the kernel function inwards."""

    def __str__(self) -> str:
        return "\n".join(
            f'  File "{file}", line {line}, in {function}\n    {linecache.getline(file, line).strip()}'.rstrip()
            for file, line, function in self
        )


class Statement:
    location = Location()
    blocks: tuple[Block, ...] = ()
    pure = False

    def __init__(self, operands: Sequence[Value], result: Value | None = None) -> None:
        self.operands = tuple(operands)
        self.result = result
        if result is not None:
            result.definition = self


Block = list[Statement]


class Compute(Statement):
    """`result = operation(*operands)`. Scalars broadcast over arrays."""

    pure = True

    def __init__(self, operation: Elementwise, operands: Sequence[Value], result: Value) -> None:
        super().__init__(operands, result)
        self.operation = operation


class Take(Statement):
    """`result[i] = source[offset + layout(i)]`, as `source` stands now. It is also how a variable is read."""

    pure = True

    def __init__(self, source: Value, offset: Value, layout: Layout, result: Value) -> None:
        super().__init__((source, offset), result)
        self.layout = layout


class Join(Statement):
    """The scalars and arrays in `operands`, end to end."""

    pure = True


class Declare(Statement):
    """Brings the variable `result` into being, with undefined contents."""


class Assign(Statement):
    """`variable[offset : offset + count] = value`. A scalar value broadcasts."""

    def __init__(self, variable: Variable, offset: Value, count: int, value: Value) -> None:
        super().__init__((variable, offset, value))
        self.count = count


class Call(Statement):
    """An atom. Each of its `InOut` operands takes two entries of `operands`: the variable and an offset."""

    def __init__(self, atom: Atom, operands: Sequence[Value], result: Value | None) -> None:
        super().__init__(operands, result)
        self.atom = atom
        self.pure = atom.pure

    def arguments(self) -> Iterator[tuple[Operand, Value, Value | None]]:
        """Each operand's kind and value, and for an `InOut` its offset."""
        values = iter(self.operands)
        for kind in self.atom.operands.values():
            yield kind, next(values), next(values) if isinstance(kind, InOut) else None


class Loop(Statement):
    """`for (result = start; result < stop; result += step) body`."""

    def __init__(self, index: Value, start: Value, stop: Value, step: Value, unroll: bool) -> None:
        super().__init__((start, stop, step), index)
        self.unroll = unroll
        self.blocks = ([],)


class While(Statement):
    """`while (flag) body`, where the body assigns to the variable `flag`."""

    def __init__(self, flag: Variable) -> None:
        super().__init__((flag,))
        self.blocks = ([],)


class Branch(Statement):
    """Threads where the condition holds run `blocks[0]`, and the others `blocks[1]`."""

    def __init__(self, condition: Value) -> None:
        super().__init__((condition,))
        self.blocks = ([], [])


class Role(Statement):
    """A block that only some warps run. Its operand is the index of the warp."""

    def __init__(self, name: str, warp: Value, warps: range) -> None:
        super().__init__((warp,))
        self.name = name
        self.warps = warps
        self.blocks = ([],)


def walk(block: Block) -> Iterator[Statement]:
    """Every statement in `block`, nested ones included, in source order."""
    for statement in block:
        yield statement
        for inner in statement.blocks:
            yield from walk(inner)
