"""Kernels and products in a row, planned on placeholders: those of a call's arrays, and of what lies between."""

from collections.abc import Callable, Sequence
from itertools import accumulate
from math import prod
from typing import Any

from ..lang import ceil_div
from ..operators import selection
from ..operators.offers import Kind
from ..operators.plans import LINE, Launches, Plan, Targets
from ..runtime.frameworks import Device, Framework
from ..runtime.overlap import Argument, Guard
from ..runtime.scratch import scratch
from .placeholders import Placeholder, arrays_in, operand
from .posing import Options, pose
from .recipes import Recipe


class Series:
    """Its plan takes the slots of `given`, and borrows all that lies between in one piece. It checks no overlap."""

    def __init__(self, framework: Framework, device: Device, given: Sequence[Any]) -> None:
        self.framework, self.device, self.given = framework, device, _by_slot(given)
        self.between: list[Placeholder] = []
        self.steps: list[tuple[Plan, list[int] | None]] = []
        """Each with the slots that it takes, unless it takes them all."""

    def scratch(self, kind: Kind, *shape: int) -> Any:
        made = operand(kind, shape, -1, self.device)
        self.between += arrays_in("", made).values()
        return made

    def argument(self, x: Placeholder) -> Argument:
        """For `launch`."""
        return Argument("", self._slot(x), x.array)

    def launch(self, kernel: Callable[..., None], *arguments: Any) -> None:
        """As `Launches.add`."""
        launches = Launches(Targets(self.device.arch, self.device.arch))
        launches.add(kernel, *arguments)
        self.steps.append((launches.plan(self.framework, self.device, Guard((), (), ()), None), None))

    def multiply(self, recipe: Recipe, given: tuple[Any, ...], options: Options) -> None:
        problem = pose(recipe, given, options).problem
        plan = selection.best(problem, self.device).plan(problem, self.framework, self.device, set(problem.arrays))
        self.steps.append((plan, [self._slot(x) for x in _by_slot(given)]))

    def plan(self) -> Plan:
        sizes = (ceil_div(prod(x.array.shape) * x.array.dtype.itemsize, LINE) * LINE for x in self.between)
        *offsets, size = accumulate(sizes, initial=0)
        borrow, steps = scratch(size, self.framework, self.device), self.steps

        def run(stream: int, values: list[Any], like: Any) -> None:
            with borrow(like, stream) as address:
                values = values + [address + offset for offset in offsets]
                for plan, own in steps:
                    plan(stream, values if own is None else [values[slot] for slot in own], like)

        return run

    def _slot(self, x: Any) -> int:
        """Placeholders of one layout are equal, so they are told apart by identity."""
        return next(slot for slot, known in enumerate((*self.given, *self.between)) if known is x)


def _by_slot(given: Sequence[Any]) -> list[Any]:
    each = [list(arrays_in("", x).values()) for x in given]
    return [first for first, *_ in each] + [x for _, *others in each for x in others]
