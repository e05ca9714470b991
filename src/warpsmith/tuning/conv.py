"""Convolutions as workloads."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..functions.conv import CONVOLUTIONS, Request
from ..functions.described import first_array
from ..functions.indexed import Indexed
from ..functions.placeholders import placeholders
from ..functions.recipes import with_geometry
from ..operators.conv_problem import ConvProblem
from ..operators.geometry import Geometry
from ..runtime.overlap import Argument
from ..runtime.program import Array
from . import tables
from .conv_reference import ConvReference, terms
from .conv_signatures import signature
from .cudnn import cudnn
from .recipe_call import RecipeCall
from .resizing import axis_of, resized
from .signatures import Signature
from .workload import Peer, Requests, Verdict, View, makes_only_row_major


class Convolution(RecipeCall):
    problem: ConvProblem

    @property
    def read(self) -> Sequence[Argument]:
        problem = self.problem
        return [
            problem.a,
            problem.b,
            *problem.factors,
            *self._global_scales,
            *problem.inputs.values(),
            *problem.indices.values(),
        ]

    @property
    def flops(self) -> int:
        """Those of the forward convolution, in every direction. A tap that falls on padding counts."""
        return 2 * prod(self.problem.size) * (2 if self.problem.controls.precision == "int4" else 1)

    def signature(self) -> Signature:
        return signature(self.problem, is_transposed=self.problem.direction == "dgrad" and not self._geometry.size)

    def with_arrays(self, arrays: Mapping[int, Array]) -> ConvProblem:
        def moved(x: Any) -> Any:
            return x and x._replace(array=arrays[x.slot])

        problem, given = self.problem, self.problem.prologue
        inputs, outputs = ({name: moved(x) for name, x in side.items()} for side in (problem.inputs, problem.outputs))
        a, b, result = (arrays[x.slot].shape for x in (problem.a, problem.b, self.written[0]))
        x, w, y = {"fprop": (a, b, result), "dgrad": (result, b, a), "wgrad": (a, result, b)}[problem.direction]
        return replace(
            problem,
            shapes=problem.shapes._replace(input=x, filter=w, output=y),
            a=moved(problem.a),
            b=moved(problem.b),
            prologue=given and replace(given, scale=moved(given.scale), bias=moved(given.bias)),
            inputs=inputs,
            outputs=outputs,
        )

    def resized(self, m: int) -> Iterator[Convolution]:
        """New arrays, and the first images of the example's."""
        recipe, size, axes = self.recipe, self._geometry.size, self._batch_axes
        if size and self.problem.direction == "dgrad":
            recipe = with_geometry(recipe, self._geometry._replace(size=(m, *size[1:])))
        forms = (
            tuple(resized(x, axes[slot], m, is_new) if slot in axes else x for slot, x in enumerate(self.arguments))
            for is_new in (True, False)[: 1 + (m < self.problem.shapes.input[0])]
        )
        return (Convolution(recipe, arguments, self.options) for arguments in dict.fromkeys(forms))

    def tables(self) -> Iterator[tuple[Argument, NDArray[Any]]]:
        problem, random = self.problem, np.random.default_rng(0)
        for x in (x for x in (*self.read, *self.written) if x.label in problem.indices):
            table = problem.indices[x.label]
            entries = tables.index(random, x.label, x.array.shape[0], prod(table.array.shape), x in self.written)
            yield table, entries.reshape(table.array.shape)

    def judge(self, inputs: View) -> Callable[[View], Verdict]:
        return ConvReference(self.problem, inputs, self.given).judge

    def peer(self) -> Peer:
        return cudnn(self.problem)

    def _drawn(self, argument: Argument, count: int) -> NDArray[Any]:
        """Sums of about 1 keep an activation in its interesting range, and f16 from overflowing."""
        k = max(terms(self.problem), 1)
        return self._random(argument, count, k, k**-0.5 if argument.slot == self.problem.b.slot else 1.0)

    @property
    def _geometry(self) -> Geometry:
        assert self.recipe.geometry
        return self.recipe.geometry

    @cached_property
    def _batch_axes(self) -> dict[int, int]:
        """For the slot of each argument that grows with the batch, the axis that does."""
        problem, given, shape = self.problem, self.arguments, self.problem.shapes.operands(self.problem.direction)[0]
        if problem.direction == "wgrad":
            found, others = {0: 0, 1: 0}, []
        else:
            found, others = {0: 0}, [x for x in (*problem.inputs.values(), *problem.outputs.values()) if given[x.slot]]
        if not problem.shapes.is_batched or shape[0] < 2:  # one image shows neither a layout nor what is broadcast
            raise ValueError(
                f"`{problem.a.label}` is {shape[not problem.shapes.is_batched :]}, which does not show what grows with "
                "`m`; give it a batch of two images or more"
            )
        for label in (x.label for x in others if any(x is problem.outputs[name] for name in problem.out_encodings)):
            raise ValueError(f"`{label}` is quantised, so `m` cannot vary; name its format as `out_dtype` instead")
        growing = (x for x in others if x.array.strides[0])
        return found | {x.slot: 0 if type(given[x.slot]) is Indexed else axis_of(x, given[x.slot]) for x in growing}


def _posed(request: Callable[..., Request], /, **named: Any) -> Convolution:
    recipe, given, options = request(**named)
    if recipe.geometry and makes_only_row_major(first_array(given[0])):
        recipe = with_geometry(recipe, recipe.geometry._replace(channels_last=False))  # as the call's result will be
    return Convolution(recipe, placeholders(recipe.labels, given), options)


REQUESTS: Requests = {function: partial(_posed, request) for function, request in CONVOLUTIONS.items()}
