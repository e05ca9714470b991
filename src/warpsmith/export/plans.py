"""An operator's plan as C++, from running its planner and its cost model on symbols."""

from typing import Any, NamedTuple

from .. import ir
from ..dtypes import f64, i64
from ..emit.code import Names
from ..operators import cost, verified
from ..operators.geometry import DIRECTIONS
from ..operators.plans import Launches
from ..operators.symbols import Cautious, Symbol, node, require_equal, where
from ..runtime.program import Array, Program
from ..tuning.signatures import Described
from ..tuning.workload import Workload, name_of
from .expressions import Expressions, braced, call, inline, string
from .interfaces import ArrayField, Interface
from .launchers import ExportedKernel, exported


class ExportedPlan(NamedTuple):
    """Its code refers to the arguments as `p`, and to `card` or `call`."""

    operator: str
    is_unproved: bool
    is_last_resort: bool
    conditions: tuple[str, ...]
    seconds: tuple[str, ...]
    launches: tuple[str, ...]
    kernels: tuple[ExportedKernel, ...]


def plan(operator: Any, example: Workload, interface: Interface, is_last_resort: bool) -> ExportedPlan:
    """It serves whatever is laid out and aligned as `example` is. A last resort relies on neither."""
    conditions: list[ir.Value] = Cautious() if is_last_resort else []

    def symbol(text: str, value: float, multiple: int = 1) -> Any:
        return Symbol(ir.Value(f64 if isinstance(value, float) else i64, name=text), value, conditions, multiple)

    def strides(field: ArrayField, described: Described, extents: tuple[Any, ...]) -> tuple[Any, ...]:
        """An axis of extent 1 has any stride that a plan could want: 1, or that of a packed array."""
        found, packed = list(described.argument.array.strides), 1
        for axis in described.order[::-1] or range(len(found)):
            name, extent, value = field.strides.get(described.modes[axis]), extents[axis], found[axis]
            if name is None or extent == 1:
                found[axis] = value if name is None else 0
                continue
            unknown = symbol(f"p.{name}", value)
            if value == 1 and not (is_last_resort or described.is_strided):
                unknown = require_equal(where(extent > 1, unknown, 1), 1)
            elif described.order and not is_last_resort:
                unknown = where(extent > 1, unknown, packed)
            found[axis], packed = unknown, unknown * extent
        return tuple(found)

    signature, arrays = example.signature(), {}
    sizes = {name: symbol(f"p.{name}", x, signature.multiples.get(name, 1)) for name, x in signature.sizes.items()}
    known = signature.extents(sizes)
    for field, described in zip(interface.arrays, signature.arrays, strict=True):
        (_, slot, array), extents = described.argument, described.shape(known)
        size = array.dtype.itemsize
        address = symbol(f"address(p.{field.name})", size if is_last_resort else array.address, size)
        arrays[slot] = Array(address, array.dtype, extents, strides(field, described, extents))

    card = cost.Card(symbol("card.sms", cost.H100.sms), symbol("card.bandwidth", cost.H100.bandwidth))
    launches, seconds = operator.outline(example.with_arrays(arrays), example.device.arch, card)
    kernels = kernels_of(operator, [step.program for step in launches.steps], interface)
    tests = tuple(dict.fromkeys(inline(condition).text for condition in conditions))
    steps = _launches(name_of(operator), launches, kernels, interface)
    return ExportedPlan(
        name_of(operator),
        verified.is_unproved(operator),
        is_last_resort,
        tests,
        _returning(node(seconds)),
        steps,
        kernels,
    )


def kernels_of(operator: Any, programs: list[Program], interface: Interface) -> tuple[ExportedKernel, ...]:
    """The largest is named after the function and the operator. The others, which are shared, keep their names."""
    main = max(programs, key=lambda program: program.kernel.shared_bytes)
    title, prefix = f"{interface.name}_{short_name(name_of(operator))}", interface.prefix
    return tuple(exported(program, title if program is main else program.kernel.name, prefix) for program in programs)


def short_name(operator: str) -> str:
    """Without its provider, its kernel, its direction and its types."""
    return ".".join([word for word in operator.split(".") if word not in DIRECTIONS][3:])


def _returning(value: ir.Value) -> tuple[str, ...]:
    spell = Expressions([value], Names(["p", "card"]))
    result = spell(value)
    return *spell.lines, f"return {result};"


def _launches(
    name: str, launches: Launches, kernels: tuple[ExportedKernel, ...], interface: Interface
) -> tuple[str, ...]:
    offsets, fields = launches.scratch_offsets, {array.slot: array.name for array in interface.arrays}
    arrays = [x for step in launches.steps for x in step.described if isinstance(x, Array)]
    numbers = (*offsets, *(x for array in arrays for x in array.shape + array.strides))
    nodes = {id(x): node(x) for x in numbers}
    expressions = Expressions([nodes[id(x)] for x in numbers], Names(["p", "card", "call"]))

    def spell(*values: Any) -> str:
        return ", ".join(expressions(nodes[id(x)]).text for x in values)

    def argument(slot: int, given: Array | float) -> str:
        if not isinstance(given, Array):
            return f"p.{interface.numbers[slot]}" if slot in interface.numbers else str(interface.constants[slot])
        data = f"p.{fields[slot]}" if slot >= 0 else f"call.scratch({spell(offsets[~slot])})"
        return braced([data, braced([spell(*given.shape)]), braced([spell(*given.strides)])])

    lines = [f"call.chosen = {string(name)};", f"if (!call.reserve({spell(offsets[-1])})) return call.status;"]
    for step, kernel in zip(launches.steps, kernels, strict=True):
        lines.append(call(f"TRY({kernel.name}", ["call", *map(argument, step.slots, step.described)], ");"))
    return *expressions.lines, *lines, "return SUCCESS;"
