"""Run-time control flow: loops, branches and warp roles."""

from collections.abc import Iterator
from contextlib import contextmanager

from .. import ir
from ..atoms import sync
from ..dtypes import boolean, i32, i64
from ..errors import TraceError
from .grid import warp_index
from .source import Bindings
from .tracer import current, error
from .values import Index, Value, Variable, call, operand


def loop(start: Index, stop: Index | None = None, step: Index = 1) -> Iterator[Value]:
    """`range` at run time: `for k in loop(n):` traces its body once. The step must be positive."""
    return _loop((0, start, step) if stop is None else (start, stop, step), unroll=False)


def unrolled(count: int) -> Iterator[Value]:
    """A loop that the compiler unrolls, so that its index may pick registers. Its body is traced and emitted once."""
    if not isinstance(count, int):
        raise error("`unrolled` needs a Python int; use `loop` for a run-time count")
    return _loop((0, count, 1), unroll=True)


def as_long_as(flag: Variable) -> Iterator[Value]:
    """`while` at run time: `for _ in as_long_as(flag):` runs its body until that has cleared the `flag`."""
    if not isinstance(flag, Variable) or flag.dtype is not boolean or flag.is_array:
        raise error("`as_long_as` needs a `variable` that holds a condition, for its body to `set`")
    return _repeated(ir.While(flag.node), flag)


def _loop(bounds: tuple[Index, Index, Index], unroll: bool) -> Iterator[Value]:
    dtype = i64 if any(isinstance(bound, Value) and bound.dtype.width == 64 for bound in bounds) else i32
    start, stop, step = (_scalar(operand(bound, dtype), "a loop's bound") for bound in bounds)
    if isinstance(step, ir.Constant) and step.value <= 0:
        raise error(f"a loop's step must be positive, not {step.value}")
    index = ir.Value(dtype)
    yield from _repeated(ir.Loop(index, start, stop, step, unroll), Value(index))


def _repeated(statement: ir.Statement, index: Value) -> Iterator[Value]:
    tracer = current()
    tracer.add(statement)
    bindings = Bindings(tracer.stack, lambda held: isinstance(held, Value | int | float))
    with tracer.inside(statement.blocks[0]):
        try:
            yield index
        except GeneratorExit:
            tracer.abandoned = statement  # Python ignores what is raised here, so the next statement reports it
            raise
    if carried := bindings.carried():
        name, location = carried
        raise TraceError(
            f"`{name}` is read and then rebound in a traced loop, whose body runs once while tracing, so nothing would "
            f"be carried round. Declare `{name} = variable(...)` before the loop and use `{name}.set(...)`.\n{location}"
        )


@contextmanager
def when(condition: Value | bool) -> Iterator[None]:
    """`if` at run time."""
    tracer = current()
    branch = tracer.add(ir.Branch(_scalar(operand(condition, boolean), "a condition")))
    with tracer.inside(branch.blocks[0]):
        yield


@contextmanager
def otherwise() -> Iterator[None]:
    """`else` for the `when` block just before it."""
    tracer = current()
    branch = tracer.blocks[-1][-1] if tracer.blocks[-1] else None
    if not isinstance(branch, ir.Branch) or branch.blocks[1]:
        raise error("`otherwise` must come straight after a `when` block")
    with tracer.inside(branch.blocks[1]):
        yield


@contextmanager
def role(name: str, *, warps: int, registers: int | None = None) -> Iterator[range]:
    """A block for the next `warps` warps alone; it yields their indices. A kernel has as many warps as its roles.

    With `registers`, each of its threads gives up or takes registers until it has that many.
    """
    tracer = current()
    if len(tracer.blocks) > 1:
        raise error("a role must stand at the top level of its kernel, outside every loop, branch and other role")
    if not isinstance(warps, int) or warps < 1:
        raise error(f"`warps` must be a positive Python int, not {warps!r}")
    first = sum(len(earlier.warps) for earlier in tracer.roles)
    if registers is not None and (first % 4 or warps % 4):
        raise error("a role that sets `registers` must be whole warpgroups: four warps each, from a multiple of four")
    if registers is not None and registers not in range(24, 257, 8):
        raise error(f"`registers` must be a multiple of 8 from 24 to 256, not {registers!r}")
    statement = tracer.add(ir.Role(name, warp_index().node, range(first, first + warps)))
    tracer.roles[statement] = registers
    with tracer.inside(statement.blocks[0]):
        if registers is not None:
            call(sync.setmaxnreg("inc"), registers)  # the direction is settled once every role is known
        yield statement.warps


def _scalar(node: ir.Value, what: str) -> ir.Value:
    if node.length is not None:
        raise error(f"{what} must be a scalar, not a register array; `where` chooses element by element")
    return node
