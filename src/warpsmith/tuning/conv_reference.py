"""A convolution by NumPy in float64, to judge kernels by. It goes tap by tap, and knows nothing of the lowering."""

from collections.abc import Sequence
from itertools import product
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..dtypes import DType, f32
from ..operators.builtin_conv import form_of
from ..operators.conv_problem import ConvProblem
from ..parts.epilogue.functions import FUNCTIONS
from ..runtime.overlap import Argument
from . import quantized
from .judging import Judge, batch_first, product_error, rounding, sample
from .workload import View


class ConvReference(Judge):
    """Arrays here are as a caller sees them, after any gather, and may have only some of the batch's images."""

    def __init__(self, problem: ConvProblem, inputs: View, given: Sequence[Any]) -> None:
        self.problem, shape = problem, problem.shapes.result(problem.direction)
        self.images = slice(None) if problem.reduces or problem.direction == "wgrad" else sample(shape[0], prod(shape))
        self.tables = {label: inputs(table) for label, table in problem.indices.items()}
        a, b = self._seen(inputs, problem.a), self._seen(inputs, problem.b, is_whole=True)
        error = product_error(form_of(problem, None).precision, terms(problem))
        if problem.prologue:  # a kernel works it out in f32, and so may round an element the other way
            a, error = _transformed(problem, a, inputs), error + max(rounding(problem.a.array.dtype), error)
        pairs = [(a << 4 >> 4, b << 4 >> 4), (a >> 4, b >> 4)] if problem.controls.precision == "int4" else [(a, b)]
        read = {name: self._seen(inputs, x) for name, x in problem.inputs.items()}
        read |= {name: given[slot] for name, slot in problem.scalars.items()}
        super().__init__(problem, [np.add.reduce([convolved(problem, *pair) for pair in pairs])], read, error)
        self.inputs_view = inputs

    def _actual(self, name: str, outputs: View) -> tuple[DType, NDArray[Any]]:
        out, encoding = self.outputs[name], self.problem.out_encodings.get(name)
        if not encoding:
            return out.array.dtype, self._seen(outputs, out)
        given = encoding.parts.get("global_scale")
        overall = batch_first(self.inputs_view(given)).astype(np.float64) if given else np.ones((1, 1, 1))
        stored = quantized.values(encoding, out, lambda x: batch_first(outputs(x))) * overall
        exact, actual = np.moveaxis(self.expected[name], 1, -1), self._pixels(out, stored)
        factors = self._pixels(out, np.broadcast_to(overall, stored.shape))
        return f32, np.moveaxis(quantized.excused(encoding.format, actual, exact, factors), -1, 1)

    def _pixels(self, out: Argument, matrices: NDArray[Any]) -> NDArray[Any]:
        """From a quantised output's matrices to the images that are judged, with their channels last."""
        if out.label in self.tables:
            picked: NDArray[Any] = matrices[0][self.tables[out.label][self.images]]
            return picked
        first, channels, *spatial = self.problem.shapes.result(self.problem.direction)
        return matrices.reshape(first, *spatial, channels)[self.images]

    def _reduced_axes(self, output: Argument) -> tuple[int, ...]:
        return tuple(axis for axis, stride in enumerate(output.array.strides) if not stride)

    def _seen(self, view: View, x: Argument, is_whole: bool = False) -> NDArray[Any]:
        images = slice(None) if is_whole else self.images
        seen: NDArray[Any] = view(x)
        return np.moveaxis(seen[self.tables[x.label][images]], -1, 1) if x.label in self.tables else seen[images]


def terms(problem: ConvProblem) -> int:
    """The most in one element's sum."""
    taps = prod(x.size for x in problem.windows)
    return problem.size[2] * (taps if problem.direction == "dgrad" else 1)


def _transformed(problem: ConvProblem, stored: NDArray[Any], inputs: View) -> NDArray[Any]:
    prologue = problem.prologue
    assert prologue
    values = np.moveaxis(stored, 1, -1).astype(np.float64)
    values = values * inputs(prologue.scale).astype(np.float64) if prologue.scale else values
    values = values + inputs(prologue.bias).astype(np.float64) if prologue.bias else values
    values = FUNCTIONS[prologue.activation].reference(values) if prologue.activation else values
    return np.moveaxis(values, -1, 1).astype(stored.dtype)


def convolved(problem: ConvProblem, a: NDArray[Any], b: NDArray[Any]) -> NDArray[Any]:
    """Meanwhile images are (group, N, *spatial, channel), and the filter is (*taps, group, K, C)."""
    shapes, windows, direction, groups = problem.shapes, problem.windows, problem.direction, problem.groups
    (k, c, *taps), inputs, outputs = shapes.filter, shapes.input[2:], shapes.output[2:]
    x, w, y = {"fprop": (a, b, None), "dgrad": (None, b, a), "wgrad": (a, None, b)}[direction]

    def grouped(image: NDArray[Any]) -> NDArray[Any]:
        return np.moveaxis(image.reshape(len(a), groups, -1, *image.shape[2:]), (1, 2), (0, -1))

    padded = np.zeros((groups, len(a), *(n + at.before + at.after for n, at in zip(inputs, windows, strict=True)), c))
    inside = padded[:, :, *(slice(at.before, at.before + n) for n, at in zip(inputs, windows, strict=True))]
    pixels, weights = np.zeros((groups, len(a), *outputs, k // groups)), np.zeros((*taps, groups, k // groups, c))
    if x is not None:
        inside[...] = grouped(x)
    if y is not None:
        pixels[...] = grouped(y)
    if w is not None:
        weights[...] = np.moveaxis(w, (0, 1), (-2, -1)).reshape(weights.shape)
    rows = pixels.reshape(groups, -1, k // groups)
    for tap in product(*map(range, taps)):
        starts = (t * at.dilation for t, at in zip(tap, windows, strict=True))
        axes = zip(starts, outputs, windows, strict=True)
        met = padded[:, :, *(slice(start, start + n * at.stride, at.stride) for start, n, at in axes)]
        if direction == "fprop":
            rows += met.reshape(groups, -1, c) @ weights[tap].mT
        elif direction == "dgrad":
            met += (rows @ weights[tap]).reshape(met.shape)
        else:
            weights[tap] = rows.mT @ met.reshape(groups, -1, c)
    if direction == "wgrad":
        return np.moveaxis(weights.reshape(*taps, k, c), (-2, -1), (0, 1))
    result = np.moveaxis(pixels if direction == "fprop" else inside, (0, -1), (1, 2))
    return result.reshape(len(a), -1, *result.shape[3:])
