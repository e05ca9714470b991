"""A quantised matrix in global memory, as a kernel sees it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

from ..dtypes import f32, u8, u32
from ..formats import FP8, WHOLE, Format
from ..lang import Bundle, Tensor, Value, ceil_div, join, minimum, narrow, where
from ..layout import Layout
from .region import Index


@dataclass(frozen=True)
class Quantized(Bundle):
    """The fields are tensors. Before the trace they are whatever stands for those."""

    format: Format
    data: Any
    """(rows, bytes along K, batch)."""
    scale: Any = None
    """(row blocks, K blocks, batch). Swizzled, it is (1, all of a batch's, batch)."""
    zeros: Any = None
    """As unswizzled scales."""
    group_index: Any = None
    """(1, K, batch)."""
    global_scale: Any = None
    """(rows, 1, batch). A GEMM leaves an operand's to its epilogue."""
    places: Any = None
    """For a convolution's result: the `Places` of the kernel's own rows and columns in this matrix."""

    @property
    def shape(self) -> tuple[Any, ...]:
        rows, length, *batches = self.data.shape
        return rows, length * self.format.per_byte, *batches

    def plane(self, batch: Index) -> Self:
        """One batch's matrix. Its tensors promise no alignment, so ask the whole's."""
        planes: dict[str, Any] = {name: x.plane(batch) for name, x in vars(self).items() if isinstance(x, Tensor)}
        return replace(self, **planes)

    @property
    def blocks(self) -> Any:
        """Along K."""
        stored = self.scale.shape[1]
        # An empty K is run as one zero, which has no scale.
        return minimum(ceil_div(self.shape[1], self.format.block[1]), stored) if self.format.swizzled else stored

    def block_of(self, index: Index, mode: int) -> Index:
        extent = self.format.block[mode]
        if extent == WHOLE:
            return 0
        return index // extent if extent & extent - 1 else index >> extent.bit_length() - 1  # no index is negative

    def scales_from(self, row: Index, block: Index, batch: Index) -> Tensor:
        """The scales of the matrix's `row`, from that block along K on. Swizzled ones run on to a multiple of 4."""
        matrix = self.plane(batch)
        return matrix.line(matrix.scale, row, block)

    def line(self, tensor: Tensor, row: Index, block: Index) -> Tensor:
        """The same of a `plane`, for its scales or its zeros."""
        return tensor.at(tensor.layout[1], self.place(tensor, row, block))

    def place(self, tensor: Tensor, row: Index, block: Index) -> Index:
        """Within one batch of the scales or of the zeros."""
        r = self.block_of(row, 0)
        if tensor is not self.scale or not self.format.swizzled:
            offset: Index = tensor.layout[:2](r, block)
            return offset
        tile: Index = (r >> 7) * ceil_div(self.blocks, 4) + (block >> 2)
        return tile * 512 + (r & 31) * 16 + (r >> 5 & 3) * 4 + (block & 3)

    def fetch(
        self, row: Value, k: Value, batch: Index, count: int, enabled: Value | bool = True
    ) -> Callable[[], Value]:
        """Start to load `count` elements of a row, from a multiple of that. Any layout will do.

        The result works out their values in f32, without the global scale. They are zeros beyond an edge.
        """
        form, matrix = self.format, self.plane(batch)
        (rows, length), data = matrix.shape, matrix.data
        inside = [(row < rows) & enabled & (k + i < length) for i in range(count)]
        size = ceil_div(count, form.per_byte)
        line = data.at(data.layout[1], data.layout(row, k // form.per_byte))
        vector = min(self.data.vector, size) if data.contiguous_mode == 1 else 1
        stored = join(line.load(i, vector, inside[i * form.per_byte]) for i in range(0, size, vector))

        scales, zeros = [], []
        run = 1 if form.indexed or form.block[1] % count else count
        for i in range(0, count * (form.scale is not None), run):
            block, exists = self.block_of(k + i, 1), inside[i]
            if form.indexed:
                block = matrix.group_index.load((0, k + i), 1, exists)[0]
                exists = exists & (block >= 0) & (block < matrix.blocks)
            scales.append(matrix.line(matrix.scale, row, block).load(0, 1, exists))
            zeros += [matrix.line(matrix.zeros, row, block).load(0, 1, exists)] if form.zeros else []

        def values() -> Value:
            if form.element in FP8:
                result = stored.reinterpret(form.element).to(f32)
            elif count < form.per_byte:
                result = narrow.decode(stored.reinterpret(u8).to(u32) >> k % form.per_byte * form.bits, form.element)
            else:
                result = narrow.decode(narrow.unpack(stored, form.bits), form.element)
            if form.scale is None:
                return result
            spread = Layout((run, count // run), (0, 1))
            scale = join(scales).reinterpret(form.scale).to(f32).view(spread)
            if form.zeros:
                zero = join(zeros).to(f32).view(spread)
                result = result * scale + zero if form.zeros.is_float else (result - zero) * scale
            else:
                result = result * scale
            return where(join(inside), result, 0.0)

        return values
