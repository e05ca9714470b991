"""Which weights dropout takes. It is a hash of where each stands, so any kernel in any tiling draws the same."""

from dataclasses import dataclass
from functools import reduce
from typing import Any

from ...dtypes import i64, u32
from ...lang import Bundle, Value, constant, math

_GOLDEN = 0x9E37_79B9
_MULTIPLIERS = 0x85EB_CA6B, 0xC2B2_AE35
"""Those of MurmurHash3's finaliser."""


@dataclass(frozen=True)
class Dropout(Bundle):
    rate: Any
    seed: Any
    """An integer in global memory, so that a CUDA graph can have a new one on each replay."""

    @property
    def gain(self) -> Value:
        return math.reciprocal(1.0 - self.rate)

    def stream(self, sequence: Value, head: Value) -> Value:
        seed = self.seed[0].to(i64)
        return reduce(_absorbed, (seed, seed >> 32, sequence, head), constant(0, u32))

    def keeps(self, stream: Value, query: Value, key: Value) -> Value:
        kept: Value = _mixed(_absorbed(stream, query) ^ key.to(u32) * _GOLDEN) >= (self.rate * 2.0**32).to(u32)
        return kept


def _absorbed(state: Value, word: Value) -> Value:
    state = _mixed(state + (word.to(u32) + 1) * _GOLDEN)
    return state ^ state >> 16


def _mixed(x: Value) -> Value:
    """Its high bits depend on all of x's."""
    x = x * _MULTIPLIERS[0]
    return (x ^ x >> 15) * _MULTIPLIERS[1]
