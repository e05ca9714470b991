"""The launches of a tcgen05 GEMM, with a first one for any scales that do not lie as it takes them."""

from typing import Any

from ...dtypes import u64
from ...kernels.tile_scales import tile_scales
from ...lang import TensorType, ceil_div, tcgen05, tma
from ...parts import Quantized
from ...parts.tcgen05.loaders import TILE_WORDS, BlockScaled
from ...runtime.overlap import Argument
from ...runtime.program import Array
from ..matrices import batches_of, is_shared, matrix_type, tma_modes
from ..offers import in_mainloop
from ..plans import Passed
from ..schedule import GemmLaunches, Reader
from ..symbols import divisor


class Tcgen05Launches(GemmLaunches):
    def _operand(self, operand: Argument, other: Argument, letters: str, reader: Reader, mode: int) -> Any:
        form = in_mainloop(self.problem.kinds[operand.label])
        if not (form and form.scale):
            return super()._operand(operand, other, letters, reader, mode)
        in_place, stored = reader(operand.array, letters), self.problem.encodings[operand.label].parts["scale"]
        data = Passed(in_place, operand) if in_place else self._repacked(operand, letters, reader, mode, None)
        (rows, length), is_grouped = operand.array.shape[:2], letters[0] in self.problem.ragged
        blocks = ceil_div(length * form.per_byte, form.block[1])
        down, words = ceil_div(rows, tcgen05.LANES), ceil_div(blocks, 4) * TILE_WORDS
        # What pads swizzled scales along K may be anything, and a NaN would survive its element of zero.
        if form.swizzled and not is_grouped and 1 in tma_modes(stored.array) and divisor(4, blocks) == 4:
            shape, between = stored.array.shape[2:], (x // u64.itemsize for x in stored.array.strides[2:])
            tiles = stored._replace(array=Array(stored.array.address, u64, (down, words, *shape), (words, 1, *between)))
        else:
            matrix = Quantized(form, data, Passed(matrix_type(stored.array, "rcl", "c" * form.swizzled), stored))
            tiles = self._tiled(matrix, down + batches_of(operand.array) * is_grouped, words, is_grouped)
        scales = Passed(matrix_type(tiles.array, "rcl", "c", alignment=tma.ALIGNMENT), tiles)
        return BlockScaled(form, data, scales)

    def _tiled(self, matrix: Quantized, down: int, words: int, is_grouped: bool) -> Argument:
        stored = matrix.scale.source
        batches, is_one = batches_of(stored.array), is_grouped or is_shared(stored.array)
        tiles = self.scratch(stored.label, u64, (down, words, 1 if is_one else batches), (1, 0, 2))
        groups = self._groups()["groups"] if is_grouped else None
        self.add(tile_scales, matrix, Passed(TensorType(u64, "rcl", "c"), tiles), groups)
        self.repacked_bytes += down * words * tiles.array.shape[2] * u64.itemsize
        strides = words, 1, 0 if is_one else down * words
        return tiles._replace(array=Array(0, u64, (down, words, batches), strides))
