"""The epilogue for tensors whose elements have their parts side by side."""

from collections.abc import Mapping
from itertools import product
from typing import Any

from ...dtypes import DType
from ...lang import Value, join, scheduling_fence
from ...layout import Layout
from ..epilogue import Epilogue, Graph
from ..epilogue.part import Evaluator, evaluate
from ..region import Accumulator, Region, lane_row, lane_vector
from .algebra import apart

_WIDTH = 16
"""Columns of a fragment. A lane's elements of 16 bytes then take 32 registers."""


def part_name(name: str, part: int) -> str:
    """In a graph, which knows only reals."""
    return f"{name}_{part}" if part else name


class InterleavedEpilogue(Epilogue):
    """Its graph has an accumulator and an output for each part, and as many inputs for each tensor.

    Lanes load and store their own elements, whole.
    """

    def __init__(
        self,
        graph: Graph,
        inputs: Mapping[str, Any],
        outputs: Mapping[str, Any],
        reduced: Mapping[str, str],
        extent: tuple[Value, Value],
        width: int,
        working: DType,
        *unused: Any,
    ) -> None:
        self.out, self.maps = next(iter(outputs.values())), []
        Evaluator.__init__(self, graph, inputs, dict.fromkeys(outputs, working), _WIDTH, working)

    def preload(self, region: Region, spare_registers: int) -> None:
        pass

    def store(self, accumulator: Accumulator) -> None:
        for slab, piece in accumulator.region.pieces(_WIDTH):
            scheduling_fence()  # one piece at a time, or their loads would all be hoisted
            region, inputs = accumulator.region.piece(slab, piece, _WIDTH), dict(self.scalars)
            for name, source in self.sources.items():
                inputs |= {part_name(name, p): part for p, part in enumerate(_load(source.matrix, region))}
            products = accumulator.fragments(slab, piece, _WIDTH)
            _store(self.out, region, list(evaluate(self.graph, products, inputs, self.working, self.types)))


def _accesses(matrix: Any, region: Region) -> list[tuple[Any, int, int]]:
    """A lane's, in the order of a fragment's values: each one's row, its first column and its count."""
    rows, count = [lane_row(region, matrix, i) for i in range(2)], lane_vector(matrix)
    return [(row, j + c, count) for j, row, c in product(range(0, _WIDTH // 4, 2), rows, range(0, 2, count))]


def _load(matrix: Any, region: Region) -> list[Value]:
    loaded = apart(join(row.load(j, count) for row, j, count in _accesses(matrix, region)), matrix.dtype.parts)
    return [loaded.chunk(p, _WIDTH // 2) for p in range(matrix.dtype.parts)]


def _store(matrix: Any, region: Region, parts: list[Value]) -> None:
    elements = join(parts).view(Layout((len(parts), _WIDTH // 2), (_WIDTH // 2, 1)))
    for i, (row, j, count) in enumerate(_accesses(matrix, region)):
        row.store(j, elements.chunk(i, count * len(parts)))
