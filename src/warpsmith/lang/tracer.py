"""The trace in progress: where the next statement goes, and which values it may use."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from types import FrameType
from typing import TypeVar

from .. import ir
from ..errors import TraceError
from .source import Stack

S = TypeVar("S", bound=ir.Statement)

_current: ContextVar["Tracer"] = ContextVar("tracer")


class Tracer:
    def __init__(self, kernel: ir.Kernel, root: FrameType) -> None:
        self.kernel = kernel
        self.stack = Stack(root)
        self.blocks = [kernel.body]
        """The open blocks, outermost first."""
        self.homes: dict[ir.Value, ir.Block] = {}
        """The block that each value lives in."""
        self.indices: dict[str, ir.Value] = {}
        """Thread and block indices, read once at the top. By name, as threads that race may each make an atom."""
        self.accumulators: list[ir.Variable] = []
        self.roles: dict[ir.Role, int | None] = {}
        """Each role, and its registers per thread if it sets them."""
        self.abandoned: ir.Statement | None = None

    @contextmanager
    def active(self) -> Iterator[None]:
        token = _current.set(self)
        try:
            yield
        finally:
            _current.reset(token)
            del self.stack  # its frames lead back to this tracer, and would keep the caller's arrays until a collection

    def add(self, statement: S) -> S:
        self.check_loops_ended()
        statement.location = self.stack.locate()
        for operand in statement.operands:
            if not self.sees(operand):
                raise self._out_of_scope(operand)
        self.blocks[-1].append(statement)
        if statement.result is not None:
            self.homes[statement.result] = statement.blocks[0] if statement.blocks else self.blocks[-1]
        return statement

    def provide(self, value: ir.Value) -> None:
        """Make a value that the launch supplies visible everywhere."""
        self.homes[value] = self.kernel.body

    def sees(self, value: ir.Value) -> bool:
        return isinstance(value, ir.Constant) or id(self.homes.get(value)) in map(id, self.blocks)

    @contextmanager
    def inside(self, block: ir.Block) -> Iterator[None]:
        self.blocks.append(block)
        try:
            yield
            self.stack.locate()
        finally:
            self.blocks.pop()

    def check_loops_ended(self) -> None:
        if self.abandoned is not None:
            raise TraceError(
                "`break` or `return` left a traced loop. Its body is traced once, so that would happen at compile "
                f"time; shorten the loop's range, or guard the body with `when`.\n{self.abandoned.location}"
            )

    def _out_of_scope(self, value: ir.Value) -> TraceError:
        name = f"`{value.name}`" if value.name else "a value"
        if value not in self.homes or value.definition is None:
            return error(f"{name} belongs to the trace of another kernel; pass it in as an argument")
        return TraceError(
            f"{name} is used outside the block that made it. To get a value out of a loop, branch or role, declare a "
            f"`variable` before the block and `set` it inside.\nUsed at\n{self.stack.locate()}\n"
            f"Made at\n{value.definition.location}"
        )


def current() -> Tracer:
    tracer = _current.get(None)
    if tracer is None:
        raise TraceError("this belongs in a kernel, and no kernel is being traced; call the function through `jit`")
    return tracer


def error(message: str) -> TraceError:
    """An error that points at the author's current line."""
    return TraceError(f"{message}\n{current().stack.locate()}")
