"""A configuration of the wgmma GEMM for complex operands."""

from collections.abc import Sequence
from dataclasses import dataclass

from ..parts import Conversion, Loader, SideBySide
from ..parts.hypercomplex.wgmma_mainloops import PlanarConversion
from .wgmma_config import WgmmaConfig


@dataclass(frozen=True)
class ComplexConfig(WgmmaConfig):
    """Its tile counts the rows of a stage. So where the operands are planar, the output's is half as long each way."""

    @property
    def planes(self) -> int:
        return 1 if self.mainloop.CONVERTS_A else 2

    @property
    def accumulator_registers(self) -> int:
        return 2 * super().accumulator_registers // self.planes**2

    @property
    def producer_registers(self) -> int:
        return max(super().producer_registers, 40)

    @property
    def converter_registers(self) -> int:
        """A promoting consumer has two accumulators, and its narrower tile leaves the converter less to hold."""
        return 56 if self.precision.promotes else 88

    def conversions(self, a: Loader, b: SideBySide) -> Sequence[Conversion]:
        return [PlanarConversion(b, self.precision, self.stages)] if self.converts else []
