"""The general kernel's mainloops, for operands whose parts are interleaved or lie in planes of their own."""

from typing import Any

from ...dtypes import DType, f64, u32
from ...lang import Value, Variable, join, mma
from ..mma_mainloop import MmaMainloop
from ..multistage import Multistage, Stage
from ..precision import Precision
from ..region import Accumulator
from ..scheduler import Tile
from ..simt_mainloop import SimtMainloop
from ..warp_mainloop import WarpMainloop
from .algebra import Signs, apart


class _ByParts(WarpMainloop):
    """Each part of A takes a real product with all of B's side by side, reordered and negated in registers."""

    def run(self, ring: Multistage, tile: Tile, summed: Any = None, signs: Signs = ()) -> Accumulator:
        self.signs = signs
        return super().run(ring, tile)

    def read(self, stage: Stage, index: int) -> list[Value]:
        return [apart(x, self.a.tile.dtype.parts) for x in super().read(stage, index)]  # type: ignore[safe-super]

    def multiply(self, sums: Variable, a: Value, b: Value) -> None:
        parts = range(self.side_by_side)
        lefts, rights = ([x.chunk(p, len(x) // len(parts)) for p in parts] for x in (a, b))
        for p, (left, signs) in enumerate(zip(lefts, self.signs, strict=True)):
            turned = (rights[p ^ r] if signs[p ^ r] > 0 else self._negated(rights[p ^ r]) for r in parts)
            super().multiply(sums, left, join(turned))  # type: ignore[safe-super]

    def _negated(self, x: Value) -> Value:
        """Narrower than f64, an mma.sync's fragments are words."""
        return x ^ (0x8000_8000 if self.a.tile.dtype.width == 16 else 0x8000_0000) if x.dtype is u32 else -x


class ComplexMmaMainloop(_ByParts, MmaMainloop):
    @staticmethod
    def forms(precision: Precision, a: DType, b: DType, cc: int) -> list[mma.Form]:
        """The deeper instruction's fragments of complex128 would take as many registers as the sums."""
        return [form for form in MmaMainloop.forms(precision, a, b, cc) if form.a is not f64 or form.k == 4]


class HypercomplexSimtMainloop(_ByParts, SimtMainloop):
    """Four FMAs for a product of complex numbers, and sixteen for one of quaternions."""
