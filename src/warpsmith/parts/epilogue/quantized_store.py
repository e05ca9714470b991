"""The sink that gives each block of a row a fresh scale, and stores the block's elements in a narrow format."""

from collections.abc import Callable

from ...arch import WARP
from ...dtypes import e8m0, f32, u8, u16, u32
from ...lang import Tensor, Value, constant, join, lane_index, shuffle_xor, variable, when, where
from ...layout import Layout
from ..quantized import Quantized
from ..quantizing import amax, block_scale, elements, quotients, shared_amax
from ..region import WARP_ROWS, Fragment, Index, Region
from ..unfolded import Place, Places

_QUAD = 4
"""The lanes that share a row."""
_WORDS = {1: u8, 2: u16, 4: u32}

Lines = Callable[[Index], tuple[Value, Value]]
"""For each of a lane's two rows: its row in the result, and its batch."""


class QuantizedStore:
    """For fragments that are a power of two wide, and hold whole blocks.

    A quad has two rows, dealt out among its lanes in pairs. Once they are narrow, the lanes trade them so that each has
    a run of one row, and stores up to 16 bytes at once.
    """

    def __init__(self, out: Quantized) -> None:
        self.out, self.format = out, out.format

    def store(self, fragment: Fragment) -> None:
        region, places = fragment.region, self.out.places
        if not places:
            self._store(fragment, lambda i: (region.lane_row(i), region.batch))
            return
        width = min(region.columns, places.rule.strip)
        for piece in range(region.columns // width):
            self._store(*_moved(fragment.values.chunk(piece, width // 2), region.piece(0, piece, width), places))

    def _store(self, fragment: Fragment, lines: Lines) -> None:
        region, values = fragment.region, variable(fragment.values)
        out, (m, n) = self.out.plane(lines(lane_index() // 2 % 2)[1]), region.extent(*self.out.shape[:2])
        with when(region.column + region.columns > n):  # what lies beyond the edge must not count in an amax
            values.set(where(fragment.inside(m, n), values, 0.0))
        one_row = Layout((2, region.columns // 8), (1, 4))
        rows = (quantized(self.out, values.view(one_row, 2 * i), _QUAD, *lines(i)) for i in range(2))
        scales, codes = zip(*rows, strict=True)

        is_lower, half = lane_index() // 2 % 2, lane_index() % 2
        row, block = lines(is_lower)[0], region.column // self.format.block[1]
        room = where((row < m) & (half == 0), out.blocks - block, 0)
        line = out.line(out.scale, row, block)
        _store_run(self.out.scale, line, where(is_lower == 1, scales[1], scales[0]), room)

        data, size = out.data, min(len(codes[0]) // 2, 4)
        for i in range(len(codes[0]) // (2 * size)):
            column = region.column // self.format.per_byte + (2 * i + half) * _QUAD * size
            line = data.at(data.layout[1], data.layout(row, column))
            run = self._run(join(each.chunk(i, 2 * size) for each in codes))
            _store_run(self.out.data, line, run, where(row < m, data.shape[1] - column, 0))

    def _run(self, codes: Value) -> Value:
        """From this lane's pairs in each of four runs, to all of the one run that it stores."""
        word, pair = _WORDS[len(codes) // _QUAD], _WORDS[2 // self.format.per_byte]
        pairs = _transposed(codes.reinterpret(word).to(u32)).to(word).reinterpret(pair)
        count = len(pairs) // _QUAD
        return pairs.view(Layout((_QUAD, count), (count, 1))).reinterpret(self.out.data.dtype)


def store_channels(out: Quantized, place: Place, values: Value) -> None:
    """A thread's channels of one pixel, from that `place` on. The lanes beside it have the rest of their block.

    All of a warp must call it.
    """
    (row, batch), column, (m, n) = out.places.line(place), out.places.column(place), out.shape[:2]
    (_, length), matrix, first = out.format.block, out.plane(batch), column // out.format.per_byte
    values = where(join(column + i < n for i in range(len(values))), values.to(f32), 0.0)
    scale, codes = quantized(out, values, length // len(values), row, batch)
    is_first = (row < m) & (column < n) & (column % length == 0)
    matrix.line(matrix.scale, row, column // length).store(0, scale, where=is_first)
    data = matrix.data
    line, room = data.at(data.layout[1], data.layout(row, first)), where(row < m, data.shape[1] - first, 0)
    _store_run(out.data, line, codes.reinterpret(data.dtype), room)


def quantized(out: Quantized, values: Value, sharers: int, row: Value, batch: Value) -> tuple[Value, Value]:
    """The scales of some blocks of a row, and the bytes of this lane's `values` there. So many lanes share each."""
    form, overall = out.format, None
    if out.global_scale is not None:
        given = out.global_scale.plane(batch)
        overall = given.load((row, 0), 1, row < given.shape[0])[0].to(f32)
        if form.scale is e8m0:  # a power of two cannot take it in
            values, overall = quotients(values, join([overall]), may_overflow=True), None
    blocks = len(values) * sharers // form.block[1]
    scale = block_scale(form, shared_amax(amax(values, blocks), sharers, WARP), overall)
    return scale.stored, elements(form, values, scale)


def _moved(values: Value, region: Region, places: Places) -> tuple[Fragment, Lines]:
    """Its columns are neighbours in the result. Its rows lie apart, so none counts as beyond the edge."""
    start = places.place(2, region.batch) + places.place(1, region.column)
    moved = Region(constant(-WARP_ROWS), places.column(start), region.batch, region.columns)
    return Fragment(values, moved), lambda i: places.line(start + places.place(0, region.lane_row(i)))


def _transposed(own: Value) -> Value:
    """Word i of a quad's lane j becomes word j of its lane i, one bit of the indices at a time."""
    words = list(own)
    for bit in (1, 2):
        is_set = lane_index() & bit != 0
        for low, high in ((i, i + bit) for i in range(_QUAD) if not i & bit):
            theirs = shuffle_xor(where(is_set, words[low], words[high]), bit)
            words[low], words[high] = where(is_set, theirs, words[low]), where(is_set, words[high], theirs)
    return join(words)


def _store_run(tensor: Tensor, line: Tensor, run: Value, room: Value) -> None:
    """In accesses as wide as the `tensor` that holds the `line` allows."""
    vector = min(tensor.vector, len(run))
    for i in range(0, len(run), vector):
        line.store(i, run[i : i + vector], where=i < room)
