"""Launches in order, with the scratch memory between them. Running a plan changes only addresses and numbers."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from math import prod
from operator import itemgetter
from typing import Any, NamedTuple

from ..arch import Arch
from ..dtypes import DType, i64
from ..kernels.write_table import ENTRIES, write_table
from ..lang import Bundle, ScalarType, TensorType, ceil_div, trace
from ..runtime.driver import TooManyBlocks
from ..runtime.frameworks import Device, Framework
from ..runtime.overlap import Argument, Guard
from ..runtime.program import Array, Launch, Program
from ..runtime.scratch import scratch

Plan = Callable[[int, list[Any], Any], None]
"""Takes a stream, the address or number in each slot, and any one of the call's arrays."""

Numbers = Callable[[list[Any], slice], list[int]]
"""From the value in each slot to the numbers of some of a table's entries."""

LINE = 128
"""Scratch buffers start on cache lines."""


class Targets(NamedTuple):
    features: Arch
    """What kernels are traced for."""
    card: Arch
    """What they are compiled for, which may be newer."""


class Passed(NamedTuple):
    """A kernel's run-time argument: what it is traced with, and an array or the slot of a number."""

    type: TensorType | ScalarType
    source: Argument | int


class Step(NamedTuple):
    program: Program
    described: list[Array | int | float]
    slots: tuple[int, ...]
    """Of the program's arguments, unless it is one that writes a table."""
    pick: Callable[[list[Any]], Any]
    """From the values of all slots to those of the program's arguments."""


class Launches:
    def __init__(self, targets: Targets, earlier: "Launches | None" = None) -> None:
        """With `earlier`, both go on adding to the same steps and the same scratch memory."""
        self.targets = targets
        self.steps: list[Step] = earlier.steps if earlier else []
        self.scratch_offsets: list[int] = earlier.scratch_offsets if earlier else [0]
        """Of each scratch buffer, and of their end. The buffers take the last slots, counted from the end."""
        self.tables: dict[int, Argument] = {}
        self.fallback: Callable[[], Launches] | None = None
        """Others with the same effect, for when the first step is cooperative and the driver refuses it."""

    def add(self, kernel: Callable[..., None], *arguments: Any) -> None:
        """As for `trace`, with a `Passed` in place of each type."""
        sources: list[Argument | int] = []

        def traced(given: Any) -> Any:
            if isinstance(given, dict):
                return _Items((name, traced(x)) for name, x in given.items())
            if isinstance(given, Bundle):
                return type(given)(**{field: traced(x) for field, x in vars(given).items()})
            if not isinstance(given, Passed):
                return given
            sources.append(source := given.source)
            if isinstance(source, Argument) and source.array.is_listed:
                if source.slot not in self.tables:
                    self.tables[source.slot] = self.list_table(source)
                sources.append(self.tables[source.slot])
            return given.type

        program = _program(kernel, self.targets, *map(traced, arguments))
        slots = tuple(x.slot if isinstance(x, Argument) else x for x in sources)
        pick = itemgetter(*slots) if slots[1:] else lambda values: [values[slot] for slot in slots]
        self.steps.append(Step(program, [x.array if isinstance(x, Argument) else 0.0 for x in sources], slots, pick))

    def scratch(self, label: str, element: DType, shape: tuple[int, ...], order: Sequence[int] = (0, 1, 2)) -> Argument:
        """A packed buffer, whose modes are laid out in `order`, fastest first."""
        strides = tuple(prod(shape[axis] for axis in order[: order.index(mode)]) for mode in range(len(shape)))
        self.scratch_offsets.append(self.scratch_offsets[-1] + ceil_div(element.itemsize * prod(shape), LINE) * LINE)
        return Argument(label, 1 - len(self.scratch_offsets), Array(0, element, shape, strides))

    def plan(self, framework: Framework, device: Device, guard: Guard, max_sms: int | None) -> Plan:
        launches: list[tuple[Launch, Any]] = [
            (device.prepare(program, described, max_sms), pick) for program, described, _, pick in self.steps
        ]
        check, (only, pick_for_only), (size, *offsets) = guard.check, launches[0], self.scratch_offsets[::-1]

        def run(stream: int, values: list[Any], like: Any) -> None:
            check(values)
            only(stream, pick_for_only(values))

        def run_with_scratch(stream: int, values: list[Any], like: Any) -> None:
            check(values)
            with borrow(like, stream) as address:
                values = values + [address + offset for offset in offsets]
                for launch, pick in launches:
                    launch(stream, pick(values))

        borrow = scratch(size, framework, device)
        plan = run_with_scratch if offsets or launches[1:] else run
        if fallback := self.fallback:
            return _until_refused(plan, lambda: fallback().plan(framework, device, guard, max_sms))
        return plan

    def table(self, label: str, count: int, each: int, numbers: Numbers) -> Argument:
        """An i64 vector with `each` numbers for each of `count` entries, which the next steps write."""
        together = ENTRIES // each
        table = self.scratch(label, i64, (ceil_div(count, together) * together * each + ENTRIES % each,))
        scalars = _Items((f"entry{i}", ScalarType(i64)) for i in range(ENTRIES))
        program = _program(write_table, self.targets, TensorType(i64, "i", "i"), scalars)
        described: list[Array | int | float] = [table.array._replace(shape=(ENTRIES,)), *[0] * ENTRIES]

        def pick(first: int, values: list[Any]) -> list[int]:
            own = numbers(values, slice(first, first + together))
            return [values[table.slot] + first * each * i64.itemsize, *own, *[0] * (ENTRIES - len(own))]

        self.steps += (Step(program, described, (), partial(pick, first)) for first in range(0, count, together))
        return table._replace(array=table.array._replace(shape=(count * each,)))

    def list_table(self, listed: Argument) -> Argument:
        return self.table("offsets", listed.array.shape[2], 1, partial(distances, listed))


def distances(listed: Argument, values: list[Any], entries: slice) -> list[int]:
    """Of a list's matrices from the lowest, in elements."""
    lowest, size = values[listed.slot], listed.array.dtype.itemsize
    return [(address - lowest) // size for address in lowest.entries[entries]]


def _until_refused(plan: Plan, replan: Callable[[], Plan]) -> Plan:
    def run(stream: int, values: list[Any], like: Any) -> None:
        nonlocal plan
        try:
            plan(stream, values, like)
        except TooManyBlocks:
            plan = replan()
            plan(stream, values, like)

    return run


class _Items(tuple[tuple[str, Any], ...]):
    """A dict in a form that can be hashed."""


@lru_cache(maxsize=4096)
def _program(kernel: Callable[..., None], targets: Targets, *arguments: Any) -> Program:
    traced = trace(kernel, *(dict(x) if isinstance(x, _Items) else x for x in arguments), arch=targets.features)
    return Program(replace(traced, arch=targets.card))
