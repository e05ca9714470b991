"""A GEMM with its epilogue, in the one form that kernels take, whichever call it came from."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from math import prod
from typing import Any, TypeVar

import numpy as np

from ..dtypes import DType
from ..formats import Format
from ..parts.epilogue import Graph
from ..parts.epilogue.summaries import Summary
from ..runtime.overlap import Argument, Guard
from ..runtime.program import Array
from . import views
from .controls import GemmControls
from .encodings import Encoding
from .matrices import batched, batches_of, first_batch, is_shared, stacked, transposed
from .tables import Groups, Index, Size, in_one_group, is_per_group
from .unfoldings import Unfolding

T = TypeVar("T")
Turnable = TypeVar("Turnable", Index, Unfolding)


class Remembering:
    def remembered(self, key: Hashable, work_out: Callable[[], T]) -> T:
        """Dozens of operators are asked about one problem, and need much the same of it."""
        memory = vars(self).setdefault("_memory", {})
        if key not in memory:
            memory[key] = work_out()
        known: T = memory[key]
        return known


@dataclass(frozen=True)
class GemmProblem(Remembering):
    """`a` is (M, K, batch), each of `weights` is (N, K, batch), and the other arrays are (M, N, batch).

    An array has stride 0 along an axis that it is broadcast over or, for a reduction's output, reduced over.
    """

    a: Argument
    weights: Mapping[str, Argument]
    graph: Graph
    inputs: Mapping[str, Argument]
    scalars: Mapping[str, int]
    """The slots of the inputs that are numbers."""
    outputs: Mapping[str, Argument]
    merges: bool
    """Whether a reduction takes in what its output already holds."""
    controls: GemmControls
    begun: frozenset[str] = frozenset()
    """In a band of a larger problem: the reductions that merge regardless, since earlier bands have written them."""
    encodings: Mapping[str, Encoding] = field(default_factory=dict)
    """By label, for each quantised operand, whose array is then its bytes. Their `factors` have joined the graph."""
    out_encodings: Mapping[str, Encoding] = field(default_factory=dict)
    """By name, for the one output that may be quantised, whose array is then its bytes too."""
    indices: Mapping[str, Index] = field(default_factory=dict)
    """By label, for each array that is gathered or scattered. That array is the whole, as it lies in memory."""
    groups: Groups | None = None
    members: tuple[GemmProblem, ...] = ()
    """The groups, if they came as a list of problems."""
    twins: Mapping[str, Argument] = field(default_factory=dict)
    """The weights after the first, once several have been transposed into A's place."""
    unfoldings: Mapping[str, Unfolding] = field(default_factory=dict)
    """By label, for those of a convolution's arrays that are not strided matrices as they lie. Each has a stand-in."""
    taps: tuple[tuple[int, ...], ...] = ()
    """Those of a `PhaseScheduler`, if it needs one."""
    summaries: Mapping[str, tuple[Summary, Argument]] = field(default_factory=dict)
    """By name, for the outputs that are `Summarized`, with their pieces. One that is not stored is a reduction here."""
    summed: tuple[str, Argument] | None = None
    """The label of an operand that is also summed along K, and its (rows, 1, batch) sums."""

    @classmethod
    def pose(
        cls,
        a: Argument,
        weights: Mapping[str, Argument],
        shape: tuple[int, ...],
        graph: Graph,
        inputs: Mapping[str, Argument | int],
        outputs: Mapping[str, Argument],
        merges: bool,
        controls: GemmControls,
        encodings: Mapping[str, Encoding],
        indices: Mapping[str, Index],
        groups: Groups | None,
    ) -> GemmProblem:
        """From arrays as the caller has them, for a product of `shape`. An input that is a number is given its slot.

        `encodings` are by label, for operands and outputs alike. An array among the `indices` comes with the shape of
        what is picked.
        """
        (m, k), n = a.array.shape[-2:], next(iter(weights.values())).array.shape[-1]
        count = groups and groups.count
        batch = (
            np.broadcast_shapes(*(x.array.shape[:-2] for x in (a, *weights.values()))) if count is None else (count,)
        )
        # A vector has become a matrix, so the product may have an axis of 1 that `shape` lacks.
        full: views.Steps = () if groups or len(shape) == len(batch) + 2 else (("reshape", (*batch, m, n)),)
        read = {x.label for x in inputs.values() if isinstance(x, Argument)}
        indices = {label: index.broadcast((m, n)) if label in read else index for label, index in indices.items()}

        def matrix(argument: Argument, extents: tuple[int, int], steps: views.Steps = ()) -> Argument:
            label, _, array = argument
            if label in indices:
                array, extents = indices[label].source(argument, extents, steps)
            elif is_per_group(array.shape, count, shape):
                array = views.each_viewed(label, array, steps)
            else:
                array = views.viewed(label, array, steps)
            return argument._replace(array=batched(label, array, batch, extents))

        found = views.frames(graph, shape, in_one_group(shapes_of(inputs), count, shape))
        views.check_outputs(graph, found, shape, shapes_of(outputs))
        graph, aliases, seen = views.resolve(graph, found, shape)
        sources = {alias: (inputs[name], steps) for alias, (name, steps) in aliases.items()}
        problem = cls(
            matrix(a, (m, k)),
            {name: _changed(matrix(b, (k, n)), transposed) for name, b in weights.items()},
            graph,
            {name: matrix(x, (m, n), steps + full) for name, (x, steps) in sources.items() if isinstance(x, Argument)},
            {name: x for name, (x, _) in sources.items() if isinstance(x, int)},
            {
                name: matrix(outputs[name], (m, n), steps + full)
                for (name, _, _), steps in zip(graph.outputs, seen, strict=True)
            },
            merges,
            controls,
            indices=_turned(indices, weights.values()),
            groups=groups,
        )
        encodings = {label: x.batched(batch) for label, x in encodings.items()}
        for (name, _, reduction), steps in zip(graph.outputs, seen, strict=True):
            if encoding := encodings.pop((out := problem.outputs[name]).label, None):
                if reduction or steps[1:] or (full and shape != (n,)):
                    raise ValueError(
                        f"`{out.label}` is quantised, so it must be laid out as the product's (..., M, N): not "
                        "reduced, permuted or reshaped. Where an operand is a vector, give it a second axis"
                    )
                written = {**problem.outputs, name: encoding.stored(out, along="N")}
                problem = replace(problem, outputs=written, out_encodings={name: encoding})
        return problem._encoded(encodings) if encodings else problem

    def _encoded(self, encodings: dict[str, Encoding]) -> GemmProblem:
        """From quantised operands as elements to their bytes, with the scales that can wait in the epilogue."""
        inputs, indices, factors = dict(self.inputs), dict(self.indices), {}
        for label, encoding in encodings.items():
            # An empty K has no blocks, and so no scales.
            present = [part for name in encoding.factors if (part := encoding.parts[name]).array.shape[1] != 0]
            factors[label] = [part.label for part in present]
            for part in present:
                (rows, _, *batch), (down, _, *between) = part.array.shape, part.array.strides
                way, extents = 1 if label == self.a.label else -1, list(self.size[:2])
                if (index := indices.get(label)) and index.mode == 0:
                    indices[part.label] = index if way == 1 else index.transposed()
                    extents[way == -1] = index.extent
                along = (down * (rows != 1), 0)[::way]
                array = part.array._replace(shape=(*extents, *batch), strides=(*along, *between))
                inputs[part.label] = part._replace(array=array)
            parts = {name: x for name, x in encoding.parts.items() if name not in encoding.factors}
            encodings[label] = encoding._replace(parts=parts)

        def stored(x: Argument) -> Argument:
            return encodings[x.label].stored(x) if x.label in encodings else x

        of_a = factors.get(self.a.label, [])
        graph = self.graph.scaled([of_a + factors.get(b.label, []) for b in self.weights.values()])
        weights, inputs = (
            {name: stored(x) for name, x in self.weights.items()},
            {x: inputs[x] for x in graph.inputs if x in inputs},
        )
        arrays = replace(self, a=stored(self.a), weights=weights, graph=graph, inputs=inputs)
        return replace(arrays, encodings=encodings, indices=indices)

    @property
    def b(self) -> Argument:
        """The first of `weights`."""
        return next(iter(self.weights.values()))

    @property
    def stored(self) -> Argument | None:
        """The first output that is not a reduction."""
        return next((self.outputs[name] for name, _, reduction in self.graph.outputs if not reduction), None)

    @property
    def out_format(self) -> Format | None:
        return next((encoding.format for encoding in self.out_encodings.values()), None)

    @cached_property
    def size(self) -> Size:
        """M, N, K and the number of batches."""
        (m, k), (n, _) = map(self._extents, (self.a, self.b))
        return m, n, k, batches_of(self.a.array)

    @property
    def likely_sizes(self) -> list[Size]:
        """Those of plain batches that take as long, on average."""
        if self.members:
            m, n, k, _ = (sum(each) // len(each) for each in zip(*(x.size for x in self.members), strict=True))
            return [(m, n, k, len(self.members))]
        if self.taps:
            m, n, k, batches = self.size
            return [(m, n, k * prod(map(sum, self.taps)) // prod(len(x) * max(x) for x in self.taps), batches)]
        return self.groups.likely_sizes(self.size) if self.groups else [self.size]

    @property
    def ragged(self) -> str:
        """The axes along which its groups differ."""
        return self.groups.along if self.groups else ""

    @property
    def tables(self) -> list[Argument]:
        offsets = [self.groups.offsets] if self.groups and self.groups.offsets else []
        return [*offsets, *{index.table.slot: index.table for index in self.indices.values()}.values()]

    @property
    def arrays(self) -> dict[int, Array]:
        """By slot."""
        operands = self.a, *self.twins.values(), *self.weights.values(), *self.parts, *self.tables
        return {x.slot: x.array for x in (*operands, *self.inputs.values(), *self.outputs.values())}

    @property
    def kinds(self) -> dict[str, DType | Format]:
        """Of A and of each weight, by label."""
        return kinds_of((self.a, *self.twins.values(), *self.weights.values()), self.encodings)

    @property
    def parts(self) -> list[Argument]:
        """What goes with the quantised operands into the mainloop, and with a quantised output into its store."""
        encodings = *self.encodings.values(), *self.out_encodings.values()
        return [part for encoding in encodings for part in encoding.parts.values()]

    @property
    def is_permuted(self) -> bool:
        """Whether an operand's columns are stored in another order."""
        return any("order" in encoding.parts for encoding in self.encodings.values())

    @property
    def has_prologue(self) -> bool:
        return any(x.prologue for x in self.unfoldings.values())

    @property
    def is_empty(self) -> bool:
        """Whether the result has no elements. With K = 0 it has some, and they are zeros."""
        m, n, _, batches = self.size
        return m * n * batches == 0

    def extended(self, kind: type[T], **changes: Any) -> T:
        """As a subclass, with that one's further fields."""
        return kind(**{x.name: getattr(self, x.name) for x in fields(GemmProblem)} | changes)

    def transposed(self) -> GemmProblem:
        """The same work as out.T = b.T @ a.T."""
        inputs, outputs = ({name: _changed(x, transposed) for name, x in side.items()} for side in self._sides())
        turned = [*inputs.values(), *outputs.values()]
        return replace(
            self,
            a=self.b,
            twins=dict(list(self.weights.items())[1:]),
            weights={"b": self.a},
            inputs=inputs,
            outputs=outputs,
            indices=_turned(self.indices, turned),
            unfoldings=_turned(self.unfoldings, turned),
            groups=self.groups and self.groups.transposed(),
            members=tuple(member.transposed() for member in self.members),
        )

    def stacked(self) -> GemmProblem | None:
        """The same work as one tall product, whose tiles then run across batches. None if the strides forbid it."""
        if self.groups or self.indices or self.twins or self.unfoldings or self.summed:
            return None
        along_m = [self.a, *self.inputs.values(), *self.outputs.values()]
        if not (all(is_shared(b.array) for b in self.weights.values()) and all(stacked(x.array) for x in along_m)):
            return None
        inputs, outputs = ({name: _changed(x, stacked) for name, x in side.items()} for side in self._sides())
        weights, encodings = {name: _changed(b, first_batch) for name, b in self.weights.items()}, {}
        for label, encoding in self.encodings.items():
            is_one = label != self.a.label and all(is_shared(x.array) for x in encoding.parts.values())
            tall = encoding.stacked() if label == self.a.label else None
            if not (is_one or tall):
                return None
            encodings[label] = tall or encoding.changed(lambda x: first_batch(x.array))
        written = {name: tall for name, encoding in self.out_encodings.items() if (tall := encoding.stacked())}
        if len(written) < len(self.out_encodings):
            return None
        arrays = replace(self, a=_changed(self.a, stacked), weights=weights, inputs=inputs, outputs=outputs)
        return replace(arrays, encodings=encodings, out_encodings=written)

    def with_arrays(self, arrays: Mapping[int, Array]) -> GemmProblem:
        """The same work on other arrays, which are given by slot."""
        weights, inputs, outputs = (
            {name: x._replace(array=arrays[x.slot]) for name, x in side.items()}
            for side in (self.weights, *self._sides())
        )
        a = self.a._replace(array=arrays[self.a.slot])
        read, written = (
            {name: encoding.changed(lambda x: arrays[x.slot]) for name, encoding in side.items()}
            for side in (self.encodings, self.out_encodings)
        )
        moved, groups = replace(self, a=a, weights=weights, inputs=inputs, outputs=outputs), self.groups
        if groups and groups.offsets:
            groups = groups._replace(offsets=groups.offsets._replace(array=arrays[groups.offsets.slot]))
        indices = {}
        for x in (a, *weights.values(), *inputs.values(), *outputs.values()):
            if index := self.indices.get(x.label):
                per_byte = read[x.label].format.per_byte if index.mode and x.label in read else 1
                table = index.table._replace(array=arrays[index.table.slot])
                indices[x.label] = Index(index.mode, table, x.array.shape[index.mode] * per_byte)
        return replace(moved, encodings=read, out_encodings=written, groups=groups, indices=indices)

    def destination(self, name: str) -> Array:
        """A reduction's output, with extent 1 along the axes that are reduced."""
        array = self.outputs[name].array
        return array._replace(
            shape=tuple(1 if stride == 0 else n for n, stride in zip(array.shape, array.strides, strict=True))
        )

    def guard(self, fresh: set[int]) -> Guard:
        """`fresh` has the slots of outputs that the call allocates, which overlap nothing."""
        return Guard((), (), ()) if self.members else Guard(*self.uses(fresh))

    def uses(self, fresh: set[int]) -> tuple[list[Argument], list[Argument], list[Argument]]:
        """What is written, what is read, and what is read but may be written over in place."""
        written = [
            self.outputs[name]._replace(array=self.destination(name)) if reduction else self.outputs[name]
            for name, _, reduction in self.graph.outputs
        ]
        scales = [encoding.parts["scale"] for encoding in self.out_encodings.values()]
        read = [self.a, *self.weights.values(), *(x for x in self.parts if x not in scales)]
        modes = {label: index.mode for label, index in self.indices.items()}
        alike = [x for x in self.inputs.values() if modes.get(x.label) == modes.get((self.stored or x).label)]
        read += (*self.tables, *(x for x in self.inputs.values() if x not in alike))
        written = [x for x in written + scales if x.slot not in fresh]
        if self.groups and self.groups.share_output:
            written, alike = (
                [_changed(x, first_batch) if is_shared(x.array) else x for x in xs] for xs in (written, alike)
            )
        return written, read, alike

    def _extents(self, operand: Argument) -> tuple[int, int]:
        """Its rows and its K, in elements."""
        (rows, length), index = operand.array.shape[:2], self.indices.get(operand.label)
        k = length * self.encodings[operand.label].format.per_byte if operand.label in self.encodings else length
        return (rows, k) if index is None else (rows, index.length) if index.mode else (index.length, k)

    def _sides(self) -> tuple[Mapping[str, Argument], ...]:
        return self.inputs, self.outputs


def kinds_of(operands: Iterable[Argument], encodings: Mapping[str, Encoding]) -> dict[str, DType | Format]:
    return {x.label: encodings[x.label].format if x.label in encodings else x.array.dtype for x in operands}


def shapes_of(arguments: Mapping[str, Argument | int]) -> dict[str, tuple[int, ...]]:
    return {name: x.array.shape if isinstance(x, Argument) else () for name, x in arguments.items()}


def _turned(by_label: Mapping[str, Turnable], turned: Iterable[Argument]) -> dict[str, Turnable]:
    labels = {x.label for x in turned}
    return {label: x.transposed() if label in labels else x for label, x in by_label.items()}


def _changed(argument: Argument, change: Callable[[Array], Array | None]) -> Argument:
    return argument._replace(array=change(argument.array) or argument.array)
