"""What `matmul` needs to know of any sparse A."""

from collections.abc import Hashable, Mapping
from typing import Any

from ...runtime.overlap import Argument
from ..problem import GemmProblem
from ..scaled import ScaledOperand

Parts = Mapping[str, Argument]
"""Its `arrays`, as a call has described them."""


class SparseOperand:
    shape: tuple[int, ...]
    """That of the matrix which it stands for."""

    @property
    def scaled(self) -> ScaledOperand | None:
        """The stored elements, if they are quantised. Its arrays are then the first of `arrays`."""
        return None

    def arrays(self) -> dict[str, Any]:
        """By name, with the stored elements first."""
        raise NotImplementedError

    @property
    def traits(self) -> Hashable:
        """All else that a plan depends on."""
        return type(self).__name__, self.shape

    def stand_in(self, label: str, parts: Parts) -> Argument:
        """A dense matrix of its shape and type, for the call to be checked and posed with."""
        _, slot, values = next(iter(parts.values()))
        return Argument(label, slot, values._replace(shape=self.shape, strides=(0,) * len(self.shape)))

    def problem(self, dense: GemmProblem, parts: Parts) -> GemmProblem:
        """From the one that has the `stand_in`. Raises TypeError or ValueError for what its kernels cannot do."""
        raise NotImplementedError
