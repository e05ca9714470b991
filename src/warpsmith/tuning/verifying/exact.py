"""A product whose sums are exact in any order, so that every right kernel gives the same result."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...runtime.overlap import Argument
from .. import quantized
from ..gemm import Gemm


class ExactGemm(Gemm):
    """Its elements are small whole numbers, and its scales are powers of two."""

    def contents(self, argument: Argument, count: int) -> NDArray[Any]:
        if argument.label.endswith(".global_scale"):
            return np.full(count, 0.5, argument.array.dtype.numpy)
        return super().contents(argument, count)

    def tables(self) -> Iterator[tuple[Argument, NDArray[Any]]]:
        """Its second group is empty."""
        for table, entries in super().tables():
            if self.problem.groups and table is self.problem.groups.offsets:
                entries[1] = entries[0]
            yield table, entries

    def _drawn(self, argument: Argument, count: int) -> NDArray[Any]:
        element, random = argument.array.dtype, np.random.default_rng(argument.slot)
        if encoding := self.problem.encodings.get(argument.label.partition(".")[0]):
            return quantized.draw(encoding, argument, count, self.problem.size[2], 2.0, small=True)
        return random.integers(0 if element.kind == "unsigned" else -2, 3, count).astype(element.numpy)
