"""The launches of a `TriangularProblem`: those of a GEMM, with other parts, and a small kernel before them."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import Any

from ..kernels.passes_config import PassesConfig
from ..kernels.triangles import clear_other_triangle, diagonal_blocks
from ..kernels.wgmma_config import WgmmaConfig
from ..lang import TensorType, ceil_div
from ..parts.passes import AroundDiagonal, Joined, MirroringMainloop
from ..parts.stores import Triangle
from ..parts.triangle_schedulers import ShortKScheduler, TriangleScheduler
from ..runtime.overlap import Argument
from ..runtime.program import Array
from .matrices import batches_of, epilogue_type, is_shared, matrix_type, transposed
from .plans import Passed
from .schedule import GemmLaunches, Reader
from .triangular_problem import TriangularProblem

_SHORT_K_BAND = 4


class TriangularLaunches(GemmLaunches):
    problem: TriangularProblem

    def read(self, a: tuple[Reader, int], b: tuple[Reader, int], may_gather: bool = True) -> None:
        problem, self.may_gather = self.problem, False
        left = self._operand(problem.a, problem.b, "mkl", *a)
        right = left if problem.routine == "syrk" else self._operand(problem.b, problem.a, "nkl", *b)
        if problem.routine == "syr2k":
            left, right = Joined(left, right, self.config.tile[2]), Joined(right, left, self.config.tile[2])
        elif not problem.is_update:
            left = self._around_diagonal(left, a[0])
        self.operands = [{"a": left}, {"b": right}]

    def multiply(self, kernel: Callable[..., None], scheduling: dict[str, Any]) -> None:
        self._prepare()
        super().multiply(kernel, scheduling)

    def multiply_in_planes(self, kernel: Callable[..., None], splits: int) -> None:
        self._prepare()
        super().multiply_in_planes(kernel, splits)

    def _prepare(self) -> None:
        problem, config = self.problem, self.config
        if isinstance(config, WgmmaConfig):
            config = PassesConfig(**vars(config))
            if problem.routine == "symm":
                config = replace(config, mainloop=mixed(MirroringMainloop, config.mainloop))
        if problem.is_update:
            config = replace(config, scheduler=mixed(TriangleScheduler, config.scheduler, LOWER=problem.lower))
        elif problem.routine == "trmm":
            scheduler = mixed(ShortKScheduler, config.scheduler, LOWER=problem.lower)
            config = replace(config, scheduler=scheduler, band=_SHORT_K_BAND)
        self.config = config
        if problem.clears and (out := problem.stored):
            self.add(clear_other_triangle, problem.lower, Passed(epilogue_type(out.array, written=True), out))

    def _around_diagonal(self, stored: Passed, reader: Reader) -> AroundDiagonal:
        """From A as the kernel can read it, which may be a copy."""
        problem, side, source = self.problem, self.problem.side(self.config), stored.source
        assert isinstance(source, Argument)
        assert isinstance(stored.type, TensorType)
        mode, mirror = int(stored.type.contiguous != "m"), None
        if problem.routine == "symm":
            turned = replace(stored.type, contiguous={"m": "k", "k": "m", "": ""}[stored.type.contiguous])
            mirror = Passed(turned, source._replace(array=transposed(source.array)))
        left, right = (stored, mirror) if problem.lower else (mirror, stored)
        return AroundDiagonal(left, self._diagonal(side, reader, mode), right, side, self.config.tile[2])

    def _diagonal(self, side: int, reader: Reader, mode: int) -> Passed:
        """A matrix of A's shape, contiguous in that `mode`, of which only the blocks on the diagonal exist.

        Its lines are `side` apart, so each block starts that much further on than the one before ends.
        """
        problem, turn = self.problem, transposed if mode == 0 else lambda matrix: matrix
        a, n, batches = turn(problem.a.array), problem.size[0], batches_of(problem.a.array)
        distinct = 1 if is_shared(a) else batches
        memory = self.scratch("diagonal", a.dtype, (side, n + ceil_div(n, side), distinct))
        blocks = Array(0, a.dtype, (n, n, distinct), (side, 1, memory.array.strides[2] * (distinct != 1)))
        source = Passed(matrix_type(a, "rcl"), problem.a._replace(array=a))
        written = Passed(matrix_type(blocks, "rcl", "c"), memory._replace(array=blocks))
        self.add(diagonal_blocks, side, problem.lower == (mode == 1), problem.completion, source, written)
        read = turn(blocks._replace(shape=(n, n, batches)))
        as_read = reader(read, "mkl")
        assert as_read
        return Passed(as_read, memory._replace(array=read))

    def _sizes(self) -> list[tuple[int, ...]]:
        if self.problem.routine == "syrk":
            return super()._sizes()
        return [(m, n, Joined.length(k, self.config.tile[2])) for m, n, k in super()._sizes()]

    def _epilogue(self, width: int) -> tuple[dict[str, str], dict[str, Any], dict[str, Any]]:
        reduced, inputs, outputs = super()._epilogue(width)
        if self.problem.is_update:
            outputs = {name: Triangle(out, self.problem.lower) for name, out in outputs.items()}
        return reduced, inputs, outputs


def _mixed(part: type, base: type, **constants: Any) -> Any:
    """The class in which `part` overrides `base`. There is one for each, as programs are cached by configuration."""
    return type(part.__name__, (part, base), constants)


mixed: Callable[..., Any] = cache(_mixed)
