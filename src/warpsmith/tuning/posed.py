"""What the workloads of the public functions share."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..functions import posing
from ..functions.recipes import Recipe
from ..operators import selection
from ..parts.epilogue.functions import REDUCTIONS
from ..runtime.frameworks import Device
from ..runtime.overlap import Argument

PERIOD = 1_000_003
"""Random data repeats, as drawing it is slow. The period is a prime, so no stride lines up with it."""


class Call(ABC):
    problem: Any
    device: Device
    given: tuple[Any, ...]

    @property
    @abstractmethod
    def read(self) -> Sequence[Argument]: ...

    @property
    @abstractmethod
    def written(self) -> Sequence[Argument]: ...

    @property
    def bytes(self) -> int:
        arrays = {x.slot: x.array for x in (*self.read, *self.written)}.values()
        return sum(
            x.dtype.itemsize * prod(n for n, stride in zip(x.shape, x.strides, strict=True) if stride) for x in arrays
        )

    def operators(self, every: bool) -> Sequence[Any]:
        return selection.ranked(self.problem, self.device, every)

    def chosen(self) -> Any:
        return selection.best(self.problem, self.device)

    def contents(self, argument: Argument, count: int) -> NDArray[Any]:
        element = argument.array.dtype
        if any(x.slot == argument.slot for x in self.written):
            return np.full(count * element.itemsize, 0xFF, np.uint8).view(element.numpy)  # NaN, if it has one
        return np.resize(self._drawn(argument, min(count, PERIOD)), count)

    @abstractmethod
    def _drawn(self, argument: Argument, count: int) -> NDArray[Any]:
        """Elements for an argument that is read."""

    def _random(self, argument: Argument, count: int, k: int, size: float) -> NDArray[Any]:
        """For sums of `k` terms. Floats are of about that `size`."""
        random, element = np.random.default_rng(argument.slot), argument.array.dtype
        if element.is_float:  # but most of a weight would then vanish in fp8
            values: NDArray[Any] = random.standard_normal(count) * (size if element.width > 8 else 1)
        elif element.kind == "bool":
            values = random.integers(0, 2, count)
        elif k > 2**16 or any(x.array.dtype.width < 32 for x in self.written):
            # Whole bytes would overflow a long sum, and saturate nearly all of a narrow output.
            values = random.integers(-8 * (element.kind == "signed"), 8, count)
        else:
            values = random.integers(0, 256, count) - 128 * (element.kind == "signed")
        return values.astype(element.numpy)


class PosedCall(Call):
    """Of a function that has a recipe."""

    def __init__(self, recipe: Recipe, arguments: tuple[Any, ...], options: posing.Options) -> None:
        """The arrays in `arguments` are placeholders."""
        self.recipe, self.arguments, self.options = recipe, arguments, options
        posed = posing.pose(recipe, arguments, options)
        self.problem, self.device = posed.problem, posed.device
        self.given = arguments + (None,) * (1 + max(x.slot for x in (*self.read, *self.written)) - len(arguments))

    def contents(self, argument: Argument, count: int) -> NDArray[Any]:
        problem, element = self.problem, argument.array.dtype
        for name, _, reduction in problem.graph.outputs:
            if problem.outputs[name].slot == argument.slot and reduction and problem.merges:
                return np.full(count, REDUCTIONS[reduction].identity, element.numpy)
        return super().contents(argument, count)
