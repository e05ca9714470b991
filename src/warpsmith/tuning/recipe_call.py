"""What the workloads of products and convolutions share: a call is a recipe, its arguments and its options."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..functions import posing
from ..functions.recipes import Recipe
from ..parts.epilogue.functions import REDUCTIONS
from ..runtime.overlap import Argument
from .workload import Workload


class RecipeCall(Workload):
    def __init__(self, recipe: Recipe, arguments: tuple[Any, ...], options: posing.Options) -> None:
        """The arrays in `arguments` are placeholders."""
        self.recipe, self.arguments, self.options = recipe, arguments, options
        posed = posing.pose(recipe, arguments, options)
        self.problem, self.device = posed.problem, posed.device
        self.given = arguments + (None,) * (1 + max(x.slot for x in (*self.read, *self.written)) - len(arguments))

    @property
    def written(self) -> Sequence[Argument]:
        return [*self.problem.outputs.values(), *(x.parts["scale"] for x in self.problem.out_encodings.values())]

    @property
    def _global_scales(self) -> list[Argument]:
        """Those of quantised results, which are read."""
        return [x.parts["global_scale"] for x in self.problem.out_encodings.values() if x.format.global_scale]

    def contents(self, argument: Argument, count: int) -> NDArray[Any]:
        problem, element = self.problem, argument.array.dtype
        for name, _, reduction in problem.graph.outputs:
            if problem.outputs[name].slot == argument.slot and reduction and problem.merges:
                return np.full(count, REDUCTIONS[reduction].identity, element.numpy)
        if argument.label.endswith(".global_scale"):
            return np.random.default_rng(argument.slot).uniform(0.5, 1, count).astype(element.numpy)
        return super().contents(argument, count)
