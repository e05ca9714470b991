"""One product's result, kept in registers as the next one's A."""

from collections.abc import Mapping

from ..dtypes import DType, f32, u32
from ..lang import Tensor, Value, join, lane_index, packed, registers, shuffle, where
from ..layout import Layout
from .epilogue import Graph
from .epilogue.part import Evaluator
from .region import Accumulator, Fragment, Index

_K_BYTES = 32
_WORDS = 4
"""A lane's share of 16 rows by so many bytes of K: the A of one MMA."""


class Hidden:
    """A warp's `slabs` of 16 rows by `width`, as an MMA takes its A: for each 32 bytes of K, a fragment of each slab.

    Only the first `n` columns exist. The others are zeros, even where an infinity has met the zeros beyond B's edge.
    """

    def __init__(self, dtype: DType, slabs: int, width: int, n: Value) -> None:
        self.dtype, self.slabs, self.width, self.n = dtype, slabs, width, n
        self.words = registers(u32, slabs * width * dtype.itemsize * _WORDS // _K_BYTES).named("hidden")

    def keep(self, epilogue: Evaluator, accumulator: Accumulator, first: Index = 0) -> None:
        """The one output of that epilogue, as the columns from `first` on."""
        per_fragment = _K_BYTES // self.dtype.itemsize
        assert epilogue.width % per_fragment == 0 and accumulator.region.columns % epilogue.width == 0
        for slab, piece, region, (result,) in epilogue.results(accumulator):
            values = where(Fragment(result, region).left_of(self.n), result, 0).to(self.dtype)
            words = values.reinterpret(u32) if self.dtype.width == 16 else _in_fours(values)
            for i in range(region.columns // per_fragment):
                k = (first + piece * region.columns) // per_fragment + i
                self.words[(k * self.slabs + slab) * _WORDS] = words.chunk(i, _WORDS)

    def columns(self, index: Index, count: int) -> Value:
        """The words of the `index`th run of so many."""
        return self.words.chunk(index, len(self.words) * count // self.width)


def hidden_epilogue(graph: Graph, inputs: Mapping[str, Tensor | Value], dtype: DType, width: int) -> Evaluator:
    """For `Hidden.keep`, which takes whole fragments of A."""
    whole = _K_BYTES // dtype.itemsize
    return Evaluator(graph, inputs, {graph.outputs[0].name: dtype}, max(width // whole, 1) * whole, f32)


def _in_fours(values: Value) -> Value:
    """An accumulator gives a lane two neighbours in every 8 columns, and an A of bytes four in every 16."""
    lane, blocks = lane_index(), len(values) // 8
    # Each word has one row's pairs from 16 columns. A lane wants the same half of those of two others.
    pairs = values.view(Layout((2, 2, 2, blocks), (1, 4, 2, 8))).reinterpret(u32)
    source, halves = lane - lane % 4 + lane % 2 * 2, where(lane % 4 < 2, 0x5410, 0x7632)
    return join(packed.prmt(shuffle(word, source), shuffle(word, source + 1), halves) for word in pairs)
