"""A fusion as products and small kernels in a row. It is only a list until it is asked for its launches."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from math import prod
from typing import Any, Literal, NamedTuple

from ...arch import SM90A, Arch
from ...dtypes import DType, f32
from ...kernels.sweep import Sweep, plain_sweep, unaligned_sweep
from ...kernels.whole_rows import Block, block_for
from ...lang import ceil_div
from ...parts.epilogue.graph import Graph
from ...parts.epilogue.summaries import Summary
from ...runtime.overlap import Argument
from ...runtime.program import Array
from .. import cost
from ..controls import GemmControls
from ..conv_problem import ConvProblem
from ..encodings import run_type
from ..limits import check, check_conv
from ..matrices import batches_of, transposed
from ..passing import contiguous
from ..plans import LINE, Launches, Passed, Targets
from ..problem import GemmProblem
from ..schedule import passed_pieces
from ..symbols import typical


class Product(NamedTuple):
    which: int
    """Of the GEMM operators."""
    problem: GemmProblem | ConvProblem
    work: float
    """Instructions that its threads spend on the fusion, which the GEMM's model knows nothing of."""


class Pass(NamedTuple):
    kernel: Callable[..., None]
    arguments: tuple[Any, ...]
    traffic: float
    """In bytes."""
    work: float


class Pieces(NamedTuple):
    """The summaries that a product has left."""

    passed: Passed
    width: int
    block: Block
    """For the kernel that joins them."""
    traffic: float


_INSTRUCTIONS = 110.0
"""Of one SM's lanes, to the nanosecond: comparisons and selections issue at half rate."""


class Steps:
    def __init__(self, gemms: Sequence[Any], controls: GemmControls) -> None:
        """`gemms` are the products' operators: the GEMM's, or a convolution's."""
        self.gemms, self.controls = gemms, controls
        self.memory = Launches(Targets(SM90A, SM90A))
        self.scratch = self.memory.scratch
        self.steps: list[Product | Pass] = []
        self.traffic = 0.0
        """Bytes that epilogues read, where they matter: the GEMM's model leaves them out."""

    def matrix(self, label: str, element: DType, rows: int, columns: int, batches: int) -> Argument:
        """Scratch memory whose rows start on cache lines."""
        line = LINE // element.itemsize
        padded = self.scratch(label, element, (rows, ceil_div(columns, line) * line, batches), (1, 0, 2))
        return padded._replace(array=padded.array._replace(shape=(rows, columns, batches)))

    def multiply(
        self,
        which: int,
        a: Argument,
        b: Argument,
        graph: Graph,
        inputs: Mapping[str, Argument | int],
        outputs: Mapping[str, Argument],
        work: float = 0,
        **more: Any,
    ) -> None:
        """`b` is (K, N, batch). An input that is a number is its slot. `more` are fields of the `GemmProblem`."""
        arrays, numbers = arrays_and_numbers(graph, inputs)
        weights = {"b": b._replace(array=transposed(b.array))}
        problem = replace(GemmProblem(a, weights, graph, arrays, numbers, outputs, False, self.controls), **more)
        check(problem)
        self.steps.append(Product(which, problem, work))

    def convolve(self, which: int, problem: ConvProblem) -> None:
        check_conv(problem)
        self.steps.append(Product(which, problem, 0))

    def summarize(
        self,
        a: Argument,
        b: Argument,
        graph: Graph,
        inputs: Mapping[str, Argument | int],
        stored: Mapping[str, Argument],
        summary: Summary,
        work: float,
    ) -> Pieces:
        """The first product, with a summary of the graph's first output. That need not be among those `stored`.

        `work` is for each of its elements.
        """
        (m, _), n, batches, first = a.array.shape[:2], b.array.shape[1], batches_of(a.array), graph.outputs[0]
        if first.name not in stored:
            graph = Graph(graph.nodes, (first._replace(reduction="sum"), *graph.outputs[1:]))
        width, nowhere = self.gemms[0].fragment_width(graph), Array(0, f32, (m, n, batches), (0, 0, 0))
        pieces = self.scratch("pieces", summary.dtype, (m * batches, summary.fields, ceil_div(n, width)))
        outputs, size = {first.name: pieces._replace(array=nowhere), **stored}, prod(pieces.array.shape)
        # A piece's shuffles and stores take about as long as 16 of its elements.
        work *= m * batches * n * (1 + 16 / width)
        self.multiply(0, a, b, graph, inputs, outputs, work, summaries={first.name: (summary, pieces)})
        block = block_for(typical(m * batches), typical(pieces.array.shape[2]))
        return Pieces(passed_pieces(pieces), width, block, 2 * size * summary.dtype.itemsize)

    def vector(self, label: str, length: int) -> Passed:
        """Scratch memory for f32s."""
        return contiguous(self.scratch(label, f32, (length,)))

    def launch(self, kernel: Callable[..., None], *arguments: Any, traffic: float, work: float = 0) -> None:
        """As `Launches.add`, after some product."""
        self.steps.append(Pass(kernel, arguments, traffic, work))

    @property
    def products(self) -> list[Product]:
        return [step for step in self.steps if isinstance(step, Product)]

    def objection(self, only: int | None = None) -> str | None:
        """That of any GEMM operator to its products, or `only` of one."""
        reasons = (self.gemms[x.which].objection(x.problem) for x in self.products if only in (None, x.which))
        return next(filter(None, reasons), None)

    def seconds(self, card: cost.Card, only: int | None = None) -> float:
        """Likewise."""
        products = [x for x in self.products if only in (None, x.which)]
        passes = [x for x in self.steps if isinstance(x, Pass) and only is None]
        nanoseconds = (sum(x.work for x in products) + sum(x.work for x in passes)) / (_INSTRUCTIONS * card.sms)
        nanoseconds += sum(cost.RATES.second_kernel + x.traffic / card.bandwidth for x in passes)
        nanoseconds += self.traffic / card.bandwidth if only is None else 0
        each: list[float] = [self.gemms[x.which]._seconds(x.problem, card) for x in products]
        return nanoseconds / 1e9 + sum(each)

    def launches(self, card: Arch, sms: int) -> Launches:
        launches = Launches(Targets(card, card))
        launches.scratch_offsets[:] = self.memory.scratch_offsets
        for step in self.steps:
            if isinstance(step, Product):
                launches.targets = self.gemms[step.which]._launches(step.problem, card, sms, launches).targets
            else:
                launches.add(step.kernel, *step.arguments)
        return launches


def arrays_and_numbers(
    graph: Graph, inputs: Mapping[str, Argument | int]
) -> tuple[dict[str, Argument], dict[str, int]]:
    """Those of the `inputs` that the graph reads."""
    arrays = {name: x for name in graph.inputs if isinstance(x := inputs[name], Argument)}
    return arrays, {name: x for name in graph.inputs if isinstance(x := inputs[name], int)}


def across(vector: Passed, like: Argument, axis: Literal["m", "n", ""]) -> Argument:
    """A scratch vector as an epilogue's input: an entry for each of that matrix's rows, each column, or all."""
    assert isinstance(vector.source, Argument)
    m, n = like.array.shape[:2]
    strides = {"m": (1, 0, m), "n": (0, 1, 0), "": (0, 0, 0)}[axis]
    return vector.source._replace(array=Array(0, f32, (m, n, batches_of(like.array)), strides))


def sweep_over(matrix: Argument) -> tuple[Sweep, float]:
    """With the bytes of reading it and writing it. Unaligned rows take as long as three times those."""
    (m, n), batches, size = matrix.array.shape[:2], batches_of(matrix.array), matrix.array.dtype.itemsize
    length, usual = run_type(matrix.array, "rcl").vector, (typical(m), typical(n), typical(batches))
    traffic = 2 * m * n * batches * size
    if length * size == 16:
        return plain_sweep(usual, length), traffic
    return unaligned_sweep(usual[1], length), 3 * traffic
