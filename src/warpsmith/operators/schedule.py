"""The launches of one GEMM: a repack for each operand that its kernel cannot read, the kernel, and what finishes it."""

from collections.abc import Callable
from math import prod
from typing import Any

from ..dtypes import u64
from ..formats import Format
from ..kernels import add_planes
from ..kernels.fold import block_shape, fold
from ..kernels.general_config import GeneralConfig
from ..kernels.repack import repack
from ..kernels.wgmma_config import WgmmaConfig
from ..lang import ScalarType, TensorType, ceil_div
from ..parts.epilogue.graph import Graph, Node, Output
from ..parts.epilogue.part import working_type
from ..parts.epilogue.reductions import partial_shape
from ..runtime.overlap import Argument
from ..runtime.program import Array
from .encodings import Encoding, run_type
from .matrices import batches_of, epilogue_type, is_shared, matrix_type, transposed
from .offers import in_mainloop
from .plans import LINE, Launches, Passed, Targets
from .problem import GemmProblem
from .symbols import maximum, typical

Config = WgmmaConfig | GeneralConfig
Reader = Callable[[Array, str], TensorType | None]
"""What a kernel takes a (rows, K, batch) operand as, given the letters for its modes. None if it cannot."""


class GemmLaunches(Launches):
    def __init__(self, problem: GemmProblem, config: Config, targets: Targets) -> None:
        super().__init__(targets)
        self.problem, self.config, self.accumulator = problem, config, config.precision.accumulator
        self.working = working_type(self.accumulator, (x.array.dtype for x in problem.outputs.values()))
        self.operands: list[Any] = []
        self.folds: list[tuple[Any, ...]] = []
        self.repacked_bytes = self.partial_bytes = 0

    def read(self, a: tuple[Reader, int], b: tuple[Reader, int]) -> None:
        """Each comes with the mode to make contiguous, if it must be repacked."""
        problem = self.problem
        weights = {name: self._operand(x, problem.a, "nkl", *b) for name, x in problem.weights.items()}
        self.operands = [self._operand(problem.a, problem.b, "mkl", *a), weights]

    def multiply(self, kernel: Callable[..., None], scratch: dict[str, Passed]) -> None:
        """With the epilogue in the same kernel."""
        graph = self.problem.graph
        reduced, *tensors = self._epilogue(self.config.fragment_width(len(self.problem.weights), graph))
        self.add(kernel, self.config, graph, reduced, self.working, *self.operands, *tensors, scratch)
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
        )

        unpadded = {name: x._replace(array=x.array._replace(shape=(m, n, shape[2]))) for name, x in planes.items()}
        read = {name: Passed(TensorType(element, "mnl", "n"), x) for name, x in unpadded.items()}
        reduced, *tensors = self._epilogue(add_planes.WIDTH)
        self.add(add_planes.add_planes, self.problem.graph, reduced, self.working, read, *tensors)
        self._fold()

    def exchange(self, registers: int, warps: int, blocks: int) -> dict[str, Passed]:
        """Where the blocks that split a tile meet."""
        partials = self.scratch("partials", self.accumulator, (32 * registers, warps, blocks))
        flags = self.scratch("flags", u64, (warps, blocks))
        return {
            "partials": Passed(TensorType(self.accumulator, "ijk", "i"), partials),
            "flags": Passed(TensorType(u64, "ij", "i"), flags),
        }

    def _operand(self, operand: Argument, other: Argument, letters: str, reader: Reader, mode: int) -> Any:
        """Where the `other` operand's columns were permuted, this one's are gathered to match."""
        encodings, form = self.problem.encodings, in_mainloop(self.problem.kinds[operand.label])
        order = encodings[other.label].parts.get("order") if other.label in encodings else None
        data = self._readable(operand, letters, reader, 1 if order else mode, order)
        parts = encodings[operand.label].parts if operand.label in encodings else {}
        if form and self.problem.size[2] == 0:  # the zero that stands in for an empty K has no scale
            form, parts = Format(form.element, form.bits), {}
        if form is None or not (form.scale or self.config.precision.widens):
            return data
        return Encoding(form, parts).passed(data, self.problem.size[2])

    def _readable(self, operand: Argument, letters: str, reader: Reader, mode: int, order: Argument | None) -> Passed:
        """The operand, or else a copy in which `mode` is contiguous and aligned. An empty K becomes zeros."""
        if operand.array.shape[1] != 0 and not order and (as_it_is := reader(operand.array, letters)):
            return Passed(as_it_is, operand)
        turn = transposed if mode == 0 else lambda matrix: matrix
        source, element, batches = turn(operand.array), operand.array.dtype, batches_of(operand.array)
        lines, length = (maximum(extent, 1) for extent in source.shape[:2])
        pitch = ceil_div(length * element.itemsize, LINE) * LINE // element.itemsize
        distinct = 1 if is_shared(source) else batches
        packed = self.scratch(operand.label, element, (lines, pitch, distinct), (1, 0, 2))
        scattered = Passed(matrix_type(source, "rcl", "c" * (source.strides[1] == 1)), operand._replace(array=source))
        table = order and Passed(matrix_type(order.array, "rcl"), order)
        self.add(repack, scattered, Passed(TensorType(element, "rcl", "c"), packed), table)
        self.repacked_bytes += prod(packed.array.shape) * element.itemsize
        strides = (*packed.array.strides[:2], packed.array.strides[2] * (distinct != 1))
        copy = turn(Array(0, element, (lines, length, batches), strides))
        as_a_copy = reader(copy, letters)
        assert as_a_copy
        return Passed(as_a_copy, packed._replace(array=copy))

    def _epilogue(self, width: int) -> tuple[dict[str, str], dict[str, Passed], dict[str, Any]]:
        """The axes of each reduction, the inputs and the outputs, for fragments of `width` columns."""
        problem, reduced, outputs = self.problem, {}, dict[str, Any]()
        inputs = {name: Passed(epilogue_type(x.array, written=False), x) for name, x in problem.inputs.items()}
        inputs |= {name: Passed(ScalarType(self.working), slot) for name, slot in problem.scalars.items()}
        for name, _, reduction in problem.graph.outputs:
            out = problem.outputs[name]
            if reduction:
                reduced[name], outputs[name] = self._partials(name, reduction, width)
            elif encoding := problem.out_encodings.get(name):
                outputs[name] = encoding.passed(Passed(run_type(out.array, "mnl"), out), problem.size[1])
            else:
                outputs[name] = Passed(epilogue_type(out.array, written=True), out)
        return reduced, inputs, outputs

    def _partials(self, name: str, reduction: str, width: int) -> tuple[str, Passed]:
        """Partial results are a matrix of (result, term), which the GEMM sees as (M, N, batch)."""
        problem, destination, element = self.problem, self.problem.destination(name), self.working
        (m, n, *batch), folded = problem.outputs[name].array.shape, [stride == 0 for stride in destination.strides]
        shape = (*partial_shape(m, n, folded[0], folded[1], width), *batch)
        partials = self.scratch(name, element, shape, sorted(range(len(shape)), key=folded.__getitem__))
        self.partial_bytes += prod(shape) * element.itemsize
        results = prod(destination.shape)
        terms = partials._replace(array=Array(0, element, (results, prod(shape) // results), (1, results)))
        result = Passed(matrix_type(destination, "mnl"), problem.outputs[name]._replace(array=destination))
        block = block_shape(32 if problem.controls.batch_invariant else typical(results), typical(terms.array.shape[1]))
        merges = problem.merges or name in problem.begun
        self.folds.append((reduction, block, merges, Passed(TensorType(element, "rt", "r"), terms), result))
        return "m" * folded[0] + "n" * folded[1], Passed(matrix_type(partials.array, "mnl"), partials)

    def _fold(self) -> None:
        for arguments in self.folds:
            self.add(fold, *arguments)
