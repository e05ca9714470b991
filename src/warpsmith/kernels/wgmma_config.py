"""One configuration of the wgmma GEMM, and what follows from it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, Self

from ..arch import REGISTER_FILE, SM90A, WARPGROUP
from ..dtypes import DType
from ..parts import (
    Cluster,
    Conversion,
    Cooperative,
    GroupedScheduler,
    Im2colLoader,
    Loader,
    MatrixLoader,
    PersistentScheduler,
    PrologueConversion,
    Share,
    SideBySide,
    Staging,
    SteppedMainloop,
    Unfolded,
    WgmmaMainloop,
    WideningConversion,
)
from ..parts.conv_loaders import unfolding_tma_loader
from ..parts.conversion import written_terms
from ..parts.epilogue import Epilogue, Graph
from ..parts.loaders import matrix_loader
from ..parts.precision import HALF, Precision

_WORKING_REGISTERS = 48
"""What a consumer needs besides its accumulator and the epilogue's operands."""
_BARRIER_BYTES = 1024
"""With the padding that follows them."""
_RESERVED_BYTES = 1024
"""What CUDA keeps of an SM's shared memory for each block."""


@dataclass(frozen=True)
class WgmmaConfig:
    tile: tuple[int, int, int]
    """M, N and K of one block."""
    consumers: int
    """Warpgroups."""
    cluster: Cluster = Cluster()  # noqa: RUF009 (it is frozen)
    stages: int = 8
    team: type[Cooperative] = Cooperative
    scheduler: type[PersistentScheduler] = PersistentScheduler
    mainloop: type[WgmmaMainloop] = WgmmaMainloop
    band: int = 8
    precision: Precision = HALF
    converted_bytes: int = 0
    """What a converter warpgroup writes in each stage."""
    staging: int = 2
    """The epilogue's buffers, for each warp. Fewer leave room for stages."""
    blocks_per_sm: int | None = None
    """With several, each has its share of the registers and of shared memory."""
    out_block: int = 0
    """The columns that share a scale, if the result is quantised. A fragment must hold them whole."""
    copies: bool = False
    """Whether the producer's threads load an operand."""
    unfolds: bool = False
    """Whether the producer works out a convolution's taps."""
    has_prologue: bool = False
    """Whether a converter rewrites a convolution's input."""
    held_registers: int = 0
    """What a consumer keeps for another product meanwhile."""
    epilogue: type[Epilogue] = Epilogue

    def fitted(self, precision: Precision, stored: DType, k_major: tuple[bool, bool]) -> Self | None:
        """This configuration for 16-bit operands, made over for these, if it can be.

        A stage keeps the bytes in its rows, and there are as many stages as shared memory holds, up to `stages`.
        """
        (m, n, _), k = self.tile, self.tile[2] * 2 // stored.itemsize
        operand_size = (precision.operand or stored).itemsize
        a_terms, b_terms = (len(written_terms(precision, stored, major)) for major in k_major)
        converted = (m * a_terms * (not self.mainloop.CONVERTS_A) + n * b_terms) * k * operand_size
        stages = self._stages_of(round(sum(self.loaded_rows) * k * stored.itemsize) + converted)
        mainloop = SteppedMainloop if precision.promotes and self.mainloop is WgmmaMainloop else self.mainloop
        fitted = replace(
            self, tile=(m, n, k), stages=stages, mainloop=mainloop, precision=precision, converted_bytes=converted
        )

        fragments = mainloop.CONVERTS_A * precision.terms * self.rows * k * operand_size // 4 // WARPGROUP
        has_room = fitted.spare_registers >= fitted.accumulator_registers * precision.promotes + fragments // 2
        # Reading narrower elements one by one would be slower than a converter.
        is_useful = not mainloop.CONVERTS_A or (a_terms and stored.itemsize == 4)
        return fitted if has_room and fitted.compiles and is_useful and stages >= min(self.stages, 3) else None

    def loader(self, operand: Any, side: Literal["m", "n"], rows: int, share: Share, ragged: str) -> MatrixLoader:
        if isinstance(operand, Unfolded):
            return unfolding_tma_loader(operand, side, rows, self.tile[2], share)
        return matrix_loader(operand, side, rows, self.tile[2], share, ragged)

    def conversions(self, a: Loader, b: SideBySide) -> Sequence[Conversion | WideningConversion | PrologueConversion]:
        """The converter warpgroup's work, if there is one."""
        if self.has_prologue:
            owners = ((staged, x) for staged, x in ((a, a), (b, b.loaders[0])) if isinstance(x, Im2colLoader))
            return [PrologueConversion(staged, x.matrix, x.side) for staged, x in owners if x.matrix.prologue]
        converted = (b,) if self.mainloop.CONVERTS_A else (a, b)
        return [Conversion(x, self.precision, self.stages) for x in converted if self.converts]

    def _stages_of(self, stage_bytes: int) -> int:
        mailboxes = (self.cluster.k - 1) * self.rows * self.consumers * self.tile[1] * 4
        own = (SM90A.shared_bytes + _RESERVED_BYTES) // (self.blocks_per_sm or 1) - _RESERVED_BYTES
        free = own - 4 * self.consumers * self.staging * Staging.BUFFER_BYTES - mailboxes - _BARRIER_BYTES
        return min(free // stage_bytes, self.stages)

    @property
    def loaded_rows(self) -> tuple[float, float]:
        """Of A and of B, for each step along K."""
        return self.tile[0], self.tile[1]

    @property
    def compiles(self) -> bool:
        """ptxas wants one MMA's accumulator to fit the registers that a thread starts with: 128, in four warpgroups."""
        return self.tile[1] <= 192 or self.consumers + self.converts < 3

    @property
    def has_scales(self) -> bool:
        """Whether its mainloop loads any."""
        return self.has_prologue

    @property
    def trades_registers(self) -> bool:
        return self.consumers + self.converts > 1 or bool(self.blocks_per_sm)

    @property
    def converter_registers(self) -> int:
        return 88

    @property
    def converts(self) -> bool:
        return self.converted_bytes > 0 or self.has_prologue

    @property
    def rows(self) -> int:
        """Of one warpgroup's accumulator."""
        return self.tile[0] // self.team.per_tile(self.consumers)

    @property
    def accumulator_registers(self) -> int:
        return self.rows * self.tile[1] // WARPGROUP

    @property
    def producer_registers(self) -> int:
        """The least there can be, unless it keeps addresses, walks groups or taps, or cuts an odd B into many boxes."""
        if self.copies:
            return 56
        return 40 if self.tile[1] % 32 or self.unfolds or issubclass(self.scheduler, GroupedScheduler) else 24

    @property
    def consumer_registers(self) -> int:
        """All that the other roles give up."""
        warpgroups = 1 + self.converts + self.consumers
        at_entry = REGISTER_FILE // (WARPGROUP * warpgroups * (self.blocks_per_sm or 1)) // 8 * 8
        others = self.producer_registers + self.converter_registers * self.converts
        return min((at_entry * warpgroups - others) // self.consumers // 8 * 8, 240)

    @property
    def spare_registers(self) -> int:
        taken = self.accumulator_registers + self.held_registers + self.scheduler.REGISTERS
        return self.consumer_registers - taken - _WORKING_REGISTERS

    def columns(self, products: int) -> int:
        """Of the output, in one tile. The operands of several products share the tile's width."""
        return self.tile[1] // products

    def fragment_widths(self, products: int) -> list[int]:
        """Widest first. There are none if the tile cannot hold the result's blocks."""
        columns, block = self.columns(products), self.out_block
        if block:
            return [width for width in (max(block, 64), 32, 16) if width >= block and columns % width == 0]
        return [width for width in (64, 48, 32, 16) if columns % width == 0] or [8]

    def fragment_width(self, products: int, graph: Graph) -> int:
        """Columns that the epilogue takes at once: the most that leave room for all its operands and outputs."""
        # An input was seen to cost ptxas 2 registers for every 7 columns, and an output twice that.
        alive = len(graph.inputs) + 2 * len(graph.outputs)
        if self.precision.accumulator.is_integer and len(graph.nodes) > 1:  # it may work in f64
            alive *= 3
        room = (self.spare_registers + _WORKING_REGISTERS) * 3.5
        widths = self.fragment_widths(products)
        return next((width for width in widths if width * alive <= room), widths[-1])
