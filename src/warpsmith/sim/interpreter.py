"""One warp's run through the IR. This is the definition of what each statement means."""

from collections.abc import Sequence
from functools import cache
from types import GeneratorType
from typing import Any

import numpy as np

from .. import ir
from ..atoms.alu import represent
from ..atoms.machine import Array, Blocking, Fault, every, lanes, some
from ..layout import Layout, size
from .machine import Warp
from .memory import POISON
from .registers import Span


class Interpreter:
    """A uniform scalar is a Python or NumPy number, any other scalar is (lane,), and an array is (register, lane)."""

    def __init__(self, warp: Warp, values: dict[ir.Value, Any]) -> None:
        self.warp = warp
        self.values = values
        self.code = warp.cluster.code

    def run(self, block: ir.Block) -> Blocking:
        warp, values = self.warp, self.values
        for statement, fetch, compute, target in self.code.steps[id(block)]:
            if compute:
                values[target] = compute(*fetch(values))
                continue
            warp.statement, operands = statement, fetch(values)
            result: Any = None
            match statement:
                case ir.Call():
                    result = statement.atom.meaning(warp, *self.arguments(statement, operands))
                    if isinstance(result, GeneratorType):
                        result = yield from result
                    if target is not None:
                        result = represent(result, target.dtype)
                case ir.Take():
                    result = self.take(statement, *operands)
                case ir.Assign():
                    self.assign(statement, *operands)
                case ir.Branch():
                    yield from self.masked(statement.blocks[0], operands[0])
                    if statement.blocks[1]:
                        yield from self.masked(statement.blocks[1], operands[0] ^ True)
                case ir.Loop():
                    yield from self.loop(statement, *operands)
                case ir.While(operands=(flag,)):
                    while self.anywhere(values[flag]):
                        yield from self.masked(statement.blocks[0], values[flag])
                case ir.Role() if warp.index in statement.warps:
                    warp.role = statement.name
                    yield from self.run(statement.blocks[0])
                case ir.Join():
                    dtype = target.dtype.numpy
                    parts = [lanes(part).astype(dtype, copy=False) for part in operands]
                    result = np.concatenate(parts, None).reshape(-1, 32)
                case ir.Declare(result=ir.Value(dtype=dtype, length=length) as variable):
                    self.use(variable, 0, length or 1, "declared")
                    poison = np.full((length or 1, 32 * dtype.itemsize), POISON, np.uint8).view(dtype.numpy)
                    result = poison if length else poison[0]
            if target is not None:
                values[target] = result

    def masked(self, block: ir.Block, condition: Any) -> Blocking:
        outer = self.warp.active
        if not isinstance(condition, np.ndarray):
            if condition:
                yield from self.run(block)
        elif some(inner := outer & condition):
            self.warp.active = inner
            yield from self.run(block)
            self.warp.active = outer

    def loop(self, loop: ir.Loop, index: Any, stop: Any, step: Any) -> Blocking:
        assert loop.result is not None
        alive: Any = True
        while self.anywhere(alive := alive & (index < stop)):
            if self.anywhere(alive & (step <= 0)):
                self.warp.statement = loop
                raise Fault("this loop never ends, as its step is not positive")
            self.values[loop.result] = index
            yield from self.masked(loop.blocks[0], alive)
            index = index + step

    def anywhere(self, condition: Any) -> bool:
        """Whether it holds in an active lane."""
        return some(self.warp.active & condition) if isinstance(condition, np.ndarray) else bool(condition)

    def assign(self, statement: ir.Assign, stored: Any, offset: int, value: Any) -> None:
        variable, active = statement.operands[0], self.warp.active
        if variable.length is not None:
            self.use(variable, offset, statement.count, "written")
            np.copyto(_window(stored, offset, statement.count), np.asarray(value, stored.dtype), where=active)
        elif every(active):
            self.values[variable] = value
        else:
            dtype = variable.dtype.numpy
            self.values[variable] = np.where(active, np.asarray(value, dtype), np.asarray(stored, dtype))

    def take(self, take: ir.Take, source: Any, offset: int) -> Any:
        if take.operands[0].length is None:
            return source
        picks, extent = _picks(take.layout.shape, take.layout.stride)
        self.use(take.operands[0], offset, extent, "read")
        taken = _window(source, offset, extent).take(picks, 0)
        return taken if take.result is not None and take.result.length else taken[0]

    def arguments(self, call: ir.Call, operands: Sequence[Any]) -> Sequence[Any]:
        if len(operands) == len(call.atom.operands):
            return operands
        arguments = []
        for kind, value, offset in call.arguments():
            arguments.append(self.values[value])
            if isinstance(kind, ir.InOut) and offset is not None:
                start = self.values[offset]
                arguments[-1] = _window(arguments[-1], start, kind.length)
                self.warp.in_out = Span(value, start, start + kind.length)
        return arguments

    def use(self, variable: ir.Value, offset: int, count: int, verb: str) -> None:
        if variable in self.code.accumulators and self.warp.checks:
            self.warp.loans.use(Span(variable, offset, offset + count), verb, self.warp.site())


@cache
def _picks(shape: Any, stride: Any) -> tuple[Array, int]:
    layout = Layout(shape, stride)
    picks = np.broadcast_to(layout(np.arange(size(layout))), size(layout)).copy()
    return picks, int(picks.max()) + 1


def _window(registers: Array, offset: int, count: int) -> Array:
    if not 0 <= offset <= len(registers) - count:
        raise Fault(f"out-of-bounds access to registers {offset} to {offset + count - 1} of {len(registers)}")
    return registers[offset : offset + count]
