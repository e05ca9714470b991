"""One configuration of the wgmma chain, and what follows from it."""

from dataclasses import dataclass, fields, replace
from math import gcd
from typing import Any, Self

from ..arch import WARPGROUP
from .wgmma_config import WgmmaConfig

_LINE = 128


@dataclass(frozen=True)
class SecondConfig(WgmmaConfig):
    """For a product whose A is in registers."""

    @property
    def loaded_rows(self) -> tuple[float, float]:
        return 0, self.tile[1]


@dataclass(frozen=True)
class ChainConfig:
    first: WgmmaConfig
    """Of the first product. The second has the same rows, warpgroups, cluster and ring."""
    second: WgmmaConfig
    hidden: int
    """The most columns that the first product may have. It takes a pass over A for each tile of them."""

    @classmethod
    def around(cls, first: WgmmaConfig, hidden: int, columns: int, itemsize: int) -> Self:
        """The second product has so many `columns` to a tile, and the longest steps that fit the first's stages."""
        (m, n, k), per_column = first.tile, first.rows * itemsize / 4 / WARPGROUP
        strip = gcd(hidden, _LINE // itemsize)
        depth = max(
            x for x in range(strip, 257, strip) if hidden % x == 0 and x * columns <= sum(first.loaded_rows) * k
        )
        shared: dict[str, Any] = {x.name: getattr(first, x.name) for x in fields(WgmmaConfig)}
        second = replace(SecondConfig(**shared), tile=(m, columns, depth), held_registers=int(hidden * per_column))
        return cls(replace(first, held_registers=int((hidden - n) * per_column)), second, hidden)

    @property
    def passes(self) -> int:
        return self.hidden // self.first.tile[1]

    def unfolding(self) -> Self:
        """For a convolution's patches."""
        return replace(self, first=replace(self.first, unfolds=True), second=replace(self.second, unfolds=True))
