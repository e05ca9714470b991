"""A GEMM on complex numbers or on quaternions."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from ...parts.hypercomplex.algebra import Signs
from ...runtime.overlap import Argument
from ...runtime.program import Array
from ..forms import Form
from ..problem import GemmProblem


@dataclass(frozen=True)
class HypercomplexProblem(GemmProblem):
    """Its graph is real, with an accumulator for each part of the product.

    Planar operands are `a` with its `twins`, and two `weights`. An interleaved array has a type with several parts. It
    is then each of the graph's outputs, or among the `inputs` under the name of its first part.
    """

    signs: Signs = ()

    @property
    def is_planar(self) -> bool:
        return bool(self.twins)

    @property
    def operands(self) -> list[Argument]:
        return [self.a, *self.twins.values(), *self.weights.values()]

    @property
    def form(self) -> Form:
        """That of the real parts. Raises TypeError or ValueError if no kernel takes them."""
        assert self.stored
        out = self.stored._replace(array=self.stored.array._replace(dtype=self.stored.array.dtype.part))
        return Form.of_kinds({x.label: x.array.dtype.part for x in self.operands}, out, None, self.controls.precision)

    def with_arrays(self, arrays: Mapping[int, Array]) -> GemmProblem:
        twins = {name: x._replace(array=arrays[x.slot]) for name, x in self.twins.items()}
        return replace(super().with_arrays(arrays), twins=twins)

    def uses(self, fresh: set[int]) -> tuple[list[Argument], list[Argument], list[Argument]]:
        """An unfolded matrix's own array is only a stand-in."""
        sources = {label: x.source for label, x in self.unfoldings.items()}
        written, read, alike = ([sources.get(x.label, x) for x in used] for used in super().uses(fresh))
        return list(dict.fromkeys(written)), [*read, *self.twins.values()], alike
