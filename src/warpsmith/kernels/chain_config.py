"""One configuration of a kernel that runs two products in a row."""

from dataclasses import dataclass, fields, replace
from math import gcd
from typing import Any, Generic, TypeVar

from ..arch import WARPGROUP
from .general_config import GeneralConfig
from .wgmma_config import WgmmaConfig

Config = TypeVar("Config", WgmmaConfig, GeneralConfig)
_LINE = 128


@dataclass(frozen=True)
class ChainConfig(Generic[Config]):
    first: Config
    second: Config
    """It has the same rows, the same warps and the same ring."""
    hidden: int
    """The most columns that the first product may have."""

    @property
    def passes(self) -> int:
        """Over A: one for each tile of those."""
        return self.hidden // self.first.tile[1]


@dataclass(frozen=True)
class _FromRegisters(WgmmaConfig):
    @property
    def loaded_rows(self) -> tuple[float, float]:
        return 0, self.tile[1]


def for_wgmma(first: WgmmaConfig, hidden: int, columns: int, itemsize: int) -> ChainConfig[WgmmaConfig]:
    """The second product has so many `columns` to a tile, and the longest steps that fit the first one's stages."""
    (m, n, k), strip = first.tile, gcd(hidden, _LINE // itemsize)
    room = sum(first.loaded_rows) * k // columns
    depth = max(x for x in range(strip, 257, strip) if hidden % x == 0 and x <= room)
    earlier, whole = (width * first.rows * itemsize // 4 // WARPGROUP for width in (hidden - n, hidden))
    shared: dict[str, Any] = {x.name: getattr(first, x.name) for x in fields(WgmmaConfig)}
    second: WgmmaConfig = replace(_FromRegisters(**shared), tile=(m, columns, depth), held_registers=whole)
    return ChainConfig(replace(first, held_registers=earlier), second, hidden)


def for_mma(first: GeneralConfig, hidden: int, columns: int) -> ChainConfig[GeneralConfig]:
    return ChainConfig(first, replace(first, tile=(first.tile[0], columns, hidden)), hidden)
