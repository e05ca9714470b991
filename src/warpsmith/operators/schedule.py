"""The launches of one GEMM: a repack for each operand that its kernel cannot read, the kernel, and what finishes it."""

import struct
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from math import prod
from typing import Any

from ..dtypes import f32, f64, i64, u64
from ..formats import Format
from ..kernels import add_planes
from ..kernels.fold import THINNED, block_shape, clear, fold, needs_thinning, thin
from ..kernels.general_config import GeneralConfig
from ..kernels.pack import pack
from ..kernels.repack import repack
from ..kernels.sweep import plain_sweep
from ..kernels.wgmma_config import WgmmaConfig
from ..lang import ScalarType, TensorType, ceil_div
from ..lang.tensor import UNEVEN_NUMBERS
from ..lang.tma import ALIGNMENT
from ..parts import Cluster, Indexed, Offsets, PersistentScheduler, PhaseScheduler, Sizes, SplitKScheduler, Unfolded
from ..parts.empty_scheduler import EmptyScheduler
from ..parts.epilogue.graph import Graph, Node, Output
from ..parts.epilogue.part import working_type
from ..parts.epilogue.reductions import partial_shape
from ..parts.epilogue.summaries import Summarized
from ..parts.operand_sum import Summed
from ..parts.split_k import MAX_SPLITS
from ..runtime.overlap import Argument
from ..runtime.program import Array
from .encodings import Encoding
from .matrices import batches_of, epilogue_type, first_batch, is_shared, matrix_type, transposed
from .offers import in_mainloop
from .plans import LINE, Launches, Passed, Targets, distances
from .problem import GemmProblem
from .quantized_outputs import passed_output
from .symbols import maximum, minimum, typical
from .tables import Index, passed_table
from .unfoldings import Unfolding

Config = WgmmaConfig | GeneralConfig
Reader = Callable[[Array, str], TensorType | None]
"""What a kernel takes a (rows, K, batch) operand as, given the letters for its modes. None if it cannot."""
_MOST_SHARERS = 4


class GemmLaunches(Launches):
    def __init__(self, problem: GemmProblem, config: Config, targets: Targets, earlier: Launches | None = None) -> None:
        super().__init__(targets, earlier)
        self.problem, self.config, self.accumulator = problem, config, config.precision.accumulator
        self.working = working_type(self.accumulator, (x.array.dtype for x in problem.outputs.values()))
        self.operands: list[Any] = []
        self.folds: list[tuple[Any, ...]] = []
        self.repacked_bytes = self.partial_bytes = 0

    def read(self, a: tuple[Reader, int], b: tuple[Reader, int], may_gather: bool = True) -> None:
        """Each comes with the mode to make contiguous, if it must be repacked. A repack gathers what is not to be."""
        problem, self.may_gather = self.problem, may_gather
        rights = {name: self._operand(x, problem.a, "nkl", *b) for name, x in problem.weights.items()}
        lefts = {name: self._operand(x, problem.b, "mkl", *a) for name, x in {"a": problem.a, **problem.twins}.items()}
        self.operands = [lefts, rights]

    @property
    def gathers(self) -> bool:
        """Whether the kernel does."""
        return any(isinstance(x, Indexed) for side in self.operands for x in side.values())

    @property
    def unfolds(self) -> bool:
        return any(isinstance(x, Unfolded) for side in self.operands for x in side.values())

    @cached_property
    def _reads_nothing(self) -> bool:
        """Whether an `EmptyScheduler` can run it."""
        is_plain = type(self.config) is WgmmaConfig and not (self.problem.indices or self.problem.members)
        return self.problem.size[2] == 0 and is_plain and self.config.scheduler is PersistentScheduler

    def multiply(self, kernel: Callable[..., None], scheduling: dict[str, Any]) -> None:
        """With the epilogue in the same kernel."""
        graph, scheduling = self.problem.graph, scheduling | self._groups()
        if self._reads_nothing:
            self.config = replace(self.config, scheduler=EmptyScheduler)
        elif taps := self.problem.taps:
            self.config, scheduling = replace(self.config, scheduler=PhaseScheduler), {"taps": taps}
        reduced, *tensors = self._epilogue(self.config.fragment_width(len(self.problem.weights), graph))
        self.add(
            kernel, self.config, graph, reduced, self.working, *self.operands, *tensors, scheduling, self._summed()
        )
        self._fold()

    def multiply_in_planes(self, kernel: Callable[..., None], splits: int) -> None:
        """The kernel stores a bare product for each range of K, and a second one runs the epilogue on their sum."""
        (m, n, _, batches), names, element = self.problem.size, list(self.problem.weights), self.accumulator
        shape, whole_rows = (m, ceil_div(n, 4) * 4, splits * batches), TensorType(element, "mnl", "n", "", 16, 4)
        planes = {f"{name}_planes": self.scratch(name, element, shape, (1, 0, 2)) for name in names}
        nodes = tuple(Node("accumulator", (), i) for i in range(len(names)))
        bare = Graph(nodes, tuple(Output(name, i) for i, name in enumerate(planes)))
        written = {name: Passed(whole_rows, x) for name, x in planes.items()}
        self.add(
            kernel,
            self.config,
            bare,
            {},
            element,
            *self.operands,
            {},
            written,
            {"planes": next(iter(written.values()))},
            self._summed(splits),
        )

        unpadded = {name: x._replace(array=x.array._replace(shape=(m, n, shape[2]))) for name, x in planes.items()}
        read = {name: Passed(TensorType(element, "mnl", "n"), x) for name, x in unpadded.items()}
        reduced, *tensors = self._epilogue(add_planes.WIDTH)
        team = add_planes.Team.for_planes(typical(splits))
        self.add(add_planes.add_planes, team, self.problem.graph, reduced, self.working, read, *tensors)
        self._fold()

    def exchange(self, registers: int, warps: int, blocks: int) -> dict[str, Passed]:
        """Where the blocks that split a tile meet."""
        partials = self.scratch("partials", self.accumulator, (32 * registers, warps, blocks))
        flags = self.scratch("flags", u64, (warps, blocks))
        return {
            "partials": Passed(TensorType(self.accumulator, "ijk", "i"), partials),
            "flags": Passed(TensorType(u64, "ij", "i"), flags),
        }

    def list_table(self, listed: Argument) -> Argument:
        if not listed.array.is_uneven:
            return super().list_table(listed)
        arrays = (member.arrays[listed.slot] for member in self.problem.members)
        layouts = [(*x.shape[:2], *x.strides[:2]) for x in arrays]

        def numbers(values: list[Any], entries: slice) -> list[int]:
            pairs = zip(distances(listed, values, entries), layouts[entries], strict=True)
            return [number for distance, layout in pairs for number in (distance, *layout)]

        return self.table("layouts", len(layouts), UNEVEN_NUMBERS, numbers)

    def _groups(self) -> dict[str, Offsets | Sizes]:
        if not (groups := self.problem.groups):
            return {}
        if groups.offsets:
            return {"groups": Offsets(groups.along, passed_table(groups.offsets))}
        sizes = self._sizes()
        table = self.table("sizes", len(sizes), 3, lambda _, entries: [n for size in sizes[entries] for n in size])
        return {"groups": Sizes(Passed(TensorType(i64, "i", "i"), table))}

    def _sizes(self) -> list[tuple[int, ...]]:
        return [member.size[:3] for member in self.problem.members]

    def _scalar(self, slot: int) -> Passed:
        """In a list of problems each has its own, and the slot has them all."""
        if not (count := len(self.problem.members)):
            return Passed(ScalarType(self.working), slot)

        def bits(values: list[Any], entries: slice) -> list[int]:
            own = values[slot][entries]
            return list(struct.unpack(f"{len(own)}q", struct.pack(f"{len(own)}d", *own)))

        table, array = self.table("numbers", count, 1, bits), Array(0, f64, (*self.problem.size[:2], count), (0, 0, 1))
        return Passed(epilogue_type(array, written=False), table._replace(array=array))

    def _operand(self, operand: Argument, other: Argument, letters: str, reader: Reader, mode: int) -> Any:
        """Where the `other` operand's columns were permuted, this one's are gathered to match."""
        if unfolding := self.problem.unfoldings.get(operand.label):
            unfolding = self._filled(unfolding)
            if not unfolding.plain():
                return unfolding.passed((reader(operand.array, letters) or operand.array).dtype)
            operand = operand._replace(slot=unfolding.source.slot)
        encodings, form = self.problem.encodings, in_mainloop(self.problem.kinds[operand.label])
        order = encodings[other.label].parts.get("order") if other.label in encodings else None
        parts, index = encodings[operand.label].parts if operand.label in encodings else {}, self._index(operand)
        if form and operand.array.shape[1] == 0:  # the zero that stands in for an empty K has no scale
            form, parts = Format(form.element, form.bits), {}
        form = form if form and (form.scale or self.config.precision.widens) else None

        data = None if operand.array.shape[1] == 0 or order else reader(operand.array, letters)
        # Scales are looked up where they are used, so a quantised operand's index stays with the kernel.
        is_gathered = data and self.may_gather and index and data.contiguous != letters[index.mode]
        if order:
            table = order._replace(
                array=order.array._replace(shape=order.array.shape[1:2], strides=order.array.strides[1:2])
            )
            passed = self._repacked(operand, letters, reader, 1, Index(1, table, operand.array.shape[1]))
        elif index and not (form or (is_gathered and self.problem.size[2] != 0)):
            passed, index = self._repacked(operand, letters, reader, mode, index), None
        else:
            passed = Passed(data, operand) if data else self._repacked(operand, letters, reader, mode, None)
        k = operand.array.shape[1] * (form.per_byte if form else 1)
        return _indexed(Encoding(form, parts).passed(passed, k) if form else passed, index)

    def _filled(self, unfolding: Unfolding) -> Unfolding:
        """With its source in scratch memory, if that is to be a copy."""
        if not (original := unfolding.copy_of):
            return unfolding
        shape, element, vector = original.packed_shape, original.dtype, ALIGNMENT // original.dtype.itemsize
        packed = self.scratch(original.source.label, element, shape, (1, 0, 2))
        sweep = plain_sweep(tuple(map(typical, shape)), vector, by_columns=original.contiguous_mode == 0)
        self.add(pack, sweep, original.passed(), Passed(TensorType(element, "rcl", "c", "", ALIGNMENT, vector), packed))
        self.repacked_bytes += prod(shape) * element.itemsize
        return replace(unfolding, source=packed)

    def _index(self, argument: Argument) -> Index | None:
        return self.problem.indices.get(argument.label)

    def _repacked(self, operand: Argument, letters: str, reader: Reader, mode: int, index: Index | None) -> Passed:
        """A copy of what `index` picks, in which `mode` is contiguous and aligned. An empty K becomes zeros."""
        turn = transposed if mode == 0 else lambda matrix: matrix
        source, element, batches = turn(operand.array), operand.array.dtype, batches_of(operand.array)
        index = index and (index if mode else index.transposed())
        extents = (index.length if index and index.mode == i else source.shape[i] for i in (0, 1))
        lines, length = (maximum(extent, 1) for extent in extents)
        pitch = ceil_div(length * element.itemsize, LINE) * LINE // element.itemsize
        distinct = 1 if is_shared(source) else batches
        is_one_line = mode == 1 and self._reads_nothing
        packed = self.scratch(operand.label, element, (1 if is_one_line else lines, pitch, distinct), (1, 0, 2))
        scattered = Passed(matrix_type(source, "rcl", "c" * (source.strides[1] == 1)), operand._replace(array=source))
        self.add(repack, _indexed(scattered, index), Passed(TensorType(element, "rcl", "c"), packed))
        self.repacked_bytes += prod(packed.array.shape) * element.itemsize
        strides = (*packed.array.strides[:2], packed.array.strides[2] * (distinct != 1))
        copy = turn(Array(0, element, (lines, length, batches), strides))
        as_a_copy = reader(copy, letters)
        assert as_a_copy
        copy = copy._replace(strides=(0, *strides[1:])) if is_one_line else copy
        return Passed(as_a_copy, packed._replace(array=copy))

    def _epilogue(self, width: int) -> tuple[dict[str, str], dict[str, Any], dict[str, Any]]:
        """The axes of each reduction, the inputs and the outputs, for fragments of `width` columns."""
        problem, reduced, outputs = self.problem, {}, dict[str, Any]()

        def passed(x: Argument, written: bool) -> Any:
            if unfolding := problem.unfoldings.get(x.label):
                return unfolding.passed()
            return _indexed(Passed(epilogue_type(x.array, written, problem.ragged), x), self._index(x))

        inputs = {name: passed(x, written=False) for name, x in problem.inputs.items()}
        inputs |= {name: self._scalar(slot) for name, slot in problem.scalars.items()}
        for name, _, reduction in problem.graph.outputs:
            out = problem.outputs[name]
            if name in problem.summaries:
                summary, pieces = problem.summaries[name]
                outputs[name] = Summarized(summary, passed_pieces(pieces), None if reduction else passed(out, True))
            elif reduction:
                reduced[name], outputs[name] = self._partials(name, reduction, width)
            elif encoding := problem.out_encodings.get(name):
                outputs[name] = passed_output(out, encoding, problem.unfoldings.get(out.label))
            else:
                outputs[name] = passed(out, written=True)
        return reduced, inputs, outputs

    def _partials(self, name: str, reduction: str, width: int) -> tuple[str, Passed]:
        """Partial results are a matrix of (result, term), which the GEMM sees as (M, N, batch)."""
        problem, destination, element = self.problem, self.problem.destination(name), self.working
        (m, n, *batch), folded = problem.outputs[name].array.shape, [stride == 0 for stride in destination.strides]
        shape, has_gaps = (*partial_shape(m, n, folded[0], folded[1], width), *batch), problem.ragged in ("m", "n")
        if has_gaps:  # each group may start a further fragment
            down, across = (batch[0] * (folded[i] and problem.ragged == axis) for i, axis in enumerate("mn"))
            shape = shape[0] + down, shape[1] + across, 1
        partials = self.scratch(name, element, shape, sorted(range(len(shape)), key=folded.__getitem__))
        self.partial_bytes += prod(shape) * element.itemsize
        results = prod(destination.shape)
        if has_gaps:
            self._clear(partials, reduction)
            partials = partials._replace(array=first_batch(partials.array))
        if unfolding := problem.unfoldings.get(problem.outputs[name].label):
            sides = unfolding.folding(partials)
            results, (terms, result) = sides[0].shape[0], tuple[Any, ...](x.passed() for x in sides)
        else:
            terms = as_terms(partials, results, prod(shape) // results)
            result = Passed(matrix_type(destination, "mnl"), problem.outputs[name]._replace(array=destination))
        usual = 32 if problem.controls.batch_invariant else typical(results), typical(prod(shape) // results)
        block = block_shape(*usual)
        if needs_thinning(*usual):
            fewer = as_terms(self.scratch(name, element, (results, THINNED), (0, 1)), results, THINNED)
            self.folds.append((thin, reduction, block, terms, fewer))
            terms = fewer
        self.folds.append((fold, reduction, block, problem.merges or name in problem.begun, terms, result))
        return "m" * folded[0] + "n" * folded[1], Passed(matrix_type(partials.array, "mnl"), partials)

    def _summed(self, planes: int | None = None) -> dict[str, Summed]:
        """Where K is split, each block has sums of its own, and those are folded.

        The slowest block then sets the time, so on Hopper a row's tiles share the work.
        """
        if not self.problem.summed:
            return {}
        (label, sums), scheduler = self.problem.summed, self.config.scheduler
        side: Any = "m" if label == self.problem.a.label else "n"
        result = Passed(matrix_type(sums.array, "rcl"), sums)
        if not scheduler.SPLITS_K:
            return {"summed": Summed(side, result)}
        (rows, _, *batch), varies = sums.array.shape, issubclass(scheduler, SplitKScheduler)
        splits = (
            planes if planes is not None else MAX_SPLITS + 1 if varies else getattr(self.config, "cluster", Cluster()).k
        )
        shape, count, across = [rows, splits, prod(batch)], rows * prod(batch), int(side == "m")
        if isinstance(self.config, WgmmaConfig):
            shape.append(minimum(ceil_div(self.problem.size[across], self.config.tile[across]), _MOST_SHARERS))
        partials = self.scratch("sums", f32, tuple(shape), (0, 2, 1, 3))
        if varies:
            self._clear(partials, "sum")
        terms = prod(shape[1::2])
        block = block_shape(typical(count), typical(terms))
        self.folds.append((fold, "sum", block, False, as_terms(partials, count, terms), result))
        return {"summed": Summed(side, Passed(TensorType(f32, "rcls"[: len(shape)], "r"), partials))}

    def _clear(self, partials: Argument, reduction: str) -> None:
        element = partials.array.dtype
        flat = partials._replace(array=Array(0, element, (prod(partials.array.shape),), (1,)))
        self.add(clear, reduction, Passed(TensorType(element, "i", "i"), flat))

    def _fold(self) -> None:
        for arguments in self.folds:
            self.add(*arguments)


def as_terms(partials: Argument, results: int, terms: int) -> Passed:
    """Scratch memory as `fold` reads it: a matrix of (result, term)."""
    matrix = Array(0, partials.array.dtype, (results, terms), (1, results))
    return Passed(TensorType(matrix.dtype, "rt", "r"), partials._replace(array=matrix))


def passed_pieces(pieces: Argument) -> Passed:
    return Passed(TensorType(pieces.array.dtype, "rfp", "r"), pieces)


def _indexed(matrix: Any, index: Index | None) -> Any:
    return Indexed(matrix, passed_table(index.table), index.mode) if index else matrix
