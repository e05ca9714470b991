"""From fp8 keys or values to the 16-bit floats that wgmma can transpose, or multiply by 16-bit queries."""

from ...arch import WARPGROUP
from ...dtypes import DType, f16, f32, u16, u32
from ...lang import Tensor, Value, narrow, thread_index, wgmma
from ..conversion import Conversion
from ..pipeline import Slot, staged
from .loaders import KeyLoader

_RUN = 16
_TOGETHER = 4
"""Runs that a thread loads before it stores any."""


class KeyWidening(Conversion):
    """Neighbouring lanes take neighbouring keys, which no swizzle lets share a bank."""

    loader: KeyLoader

    def __init__(self, loader: KeyLoader, dtype: DType, stages: int) -> None:
        self.loader, self.dtype = loader, dtype
        shape = (loader.rows, loader.size) if loader.k_major else (loader.size, loader.rows)
        self.buffers = {
            0: staged(dtype, *wgmma.operand_layout(dtype, *shape, loader.k_major), stages, f"{loader.name}_wide")
        }

    def terms(self, slot: Slot) -> list[Tensor]:
        return [self.buffers[0][:, :, slot.stage]]

    def convert(self, slot: Slot) -> None:
        loader, (wide,), order = self.loader, self.terms(slot), 1 if self.loader.k_major else -1
        run, key = divmod(thread_index() % WARPGROUP, loader.rows)
        firsts = [run * _RUN + first for first in range(0, loader.size, WARPGROUP // loader.rows * _RUN)]
        for due in (firsts[i : i + _TOGETHER] for i in range(0, len(firsts), _TOGETHER)):
            loaded = [slot.tiles[loader].load((key, first)[::order], _RUN, self._exists(first)) for first in due]
            for first, stored in zip(due, loaded, strict=True):
                halves = narrow.fp8_pairs(stored.reinterpret(u16).to(u32), stored.dtype).reinterpret(f16)
                values = halves if self.dtype is f16 else halves.to(f32).to(self.dtype)
                for half in (0, 1):
                    wide.store(
                        (key, first + half * _RUN // 2)[::order], values.chunk(half, _RUN // 2), self._exists(first)
                    )

    def _exists(self, element: Value) -> Value | bool:
        return self.loader.rows * self.loader.size % (WARPGROUP * _RUN) == 0 or element < self.loader.size
