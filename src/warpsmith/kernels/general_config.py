"""One configuration of the general GEMM, and what follows from it."""

from dataclasses import dataclass
from typing import Any, Literal

from ..arch import REGISTER_FILE, WARP
from ..parts import DequantizingLoader, PersistentScheduler, Quantized, ThreadLoader, TilePerBlock, WarpMainloop
from ..parts.epilogue import Epilogue, Graph
from ..parts.gathering_loader import thread_loader
from ..parts.indexed import unwrapped
from ..parts.precision import Precision


@dataclass(frozen=True)
class GeneralConfig:
    precision: Precision
    mainloop: type[WarpMainloop]
    tile: tuple[int, int, int]
    """M, N and K of one block. Each is a power of two."""
    warps: tuple[int, int]
    """Along M and along N."""
    stages: int
    blocks_per_sm: int = 1
    """That the registers must have room for."""
    band: int = 8
    scheduler: type[PersistentScheduler] = TilePerBlock
    out_block: int = 0
    """The columns that share a scale, if the result is quantised. A fragment must hold them whole."""
    epilogue: type[Epilogue] = Epilogue

    def loader(self, matrix: Any, side: Literal["m", "n"], rows: int) -> ThreadLoader:
        if isinstance(tensor := unwrapped(matrix)[0], Quantized):
            assert self.precision.operand
            tile = self.mainloop.arrange(self.precision.operand, rows, self.tile[2], k_major=True)
            return DequantizingLoader(matrix, side, tile, self.threads)
        tile = self.mainloop.arrange(tensor.dtype, rows, self.tile[2], k_major=tensor.contiguous_mode != 0)
        if (found := thread_loader(matrix, side, tile, self.threads)).count < self.threads:
            raise ValueError(
                f"a {rows} x {self.tile[2]} tile of {tensor.dtype.name} is too small for {self.threads} threads"
            )
        return found

    @property
    def threads(self) -> int:
        return WARP * self.warps[0] * self.warps[1]

    @property
    def accumulator_registers(self) -> int:
        return self.tile[0] * self.tile[1] * self.precision.accumulator.itemsize // 4 // self.threads

    @property
    def registers(self) -> int:
        """The most that a thread may have."""
        return min(REGISTER_FILE // (self.threads * self.blocks_per_sm) // 8 * 8, 255)

    def columns(self, products: int) -> int:
        """Of the output, in one tile. The operands of several products share the tile's width."""
        return self.tile[1] // products

    def warp_columns(self, products: int) -> int:
        return self.columns(products) // self.warps[1]

    def fragment_width(self, products: int, graph: Graph) -> int:
        """Columns that the epilogue takes at once.

        A reduction gets the same in every configuration, as the order of its sum follows from it.
        """
        # Each operand and output is counted as f64, and as live twice over: as it is stored, and converted.
        fits = 64 * (len(graph.inputs) + len(graph.outputs)) <= self.registers - self.accumulator_registers
        reduces = graph.reduces
        return max(32 if fits and not reduces and self.warp_columns(products) >= 32 else 16, self.out_block)
