"""Two products in a row, where the first one's result is the second one's A and nothing else."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cache
from math import prod
from typing import Any, ClassVar, Self

from ...dtypes import DType, bf16, f16, f32, i8, i32, i64
from ...parts.epilogue.graph import Graph
from ...parts.epilogue.linear import check_activation, linear
from ...parts.epilogue.terms import Trace
from ...runtime.overlap import Argument, Guard
from ...runtime.program import Array
from ..forms import Form
from ..matrices import batched, first_batch
from ..problem import GemmProblem
from ..tables import Groups, checked_table
from .problem import FusedProblem, Role, Shape
from .steps import Steps

Inputs = dict[str, Argument | int]
Products = tuple[GemmProblem, GemmProblem]


@dataclass(frozen=True)
class ChainOptions:
    activation0: str | None = None
    activation1: str | None = None

    def __post_init__(self) -> None:
        check_activation(self.activation0, "activation0")
        check_activation(self.activation1, "activation1")


class Chain(FusedProblem):
    """To `solve` it is to run them "apart", with the hidden values in scratch memory. Kernels that keep those on chip
    have operators of their own, in `chain_operators`."""

    METHODS, GEMMS, IN_PLACE = ("apart",), 2, ("c",)
    TYPES: ClassVar[tuple[DType, ...]] = bf16, f16, f32, i8

    def on_chip(self, by_tma: bool, taps: int = 0) -> Products | str:
        """Its two products, with the same rows and batches, or why there are none. No memory lies between them.

        `taps` are those that a halo is to serve.
        """
        raise NotImplementedError

    @classmethod
    def pose(cls, arrays: Mapping[str, Argument], numbers: Mapping[str, int], options: Any, controls: Any) -> Self:
        if "c" not in arrays and ("beta" in arrays or "beta" in numbers):
            raise ValueError("`beta` scales `c`, and there is none; pass `c`, or leave out `beta`")
        if controls.precision == "int4":
            raise ValueError("`precision` is 'int4', and the hidden values are whole bytes; leave it out")
        return super().pose(arrays, numbers, options, controls)

    def products(self) -> Any:
        """The problems of the two, when they run apart."""

        def posed() -> Any:
            self.solve("apart", steps := Steps((), self.controls))
            return tuple(x.problem for x in steps.products)

        return self.remembered("products", posed)

    @property
    def traffic(self) -> float:
        """The bytes of `c`. In one kernel they can come while the first product runs."""
        if not (c := self.matrices.get("c")):
            return 0.0
        each = (extent for extent, stride in zip(c.array.shape, c.array.strides, strict=True) if stride != 0)
        return prod(each) * c.array.dtype.itemsize

    def epilogues(self) -> list[tuple[Graph, Inputs]]:
        """The first gives "hidden", and the second "out"."""
        first, second = (
            self.given(alpha="alpha0", bias="bias0"),
            self.given(alpha="alpha1", c="c", beta="beta", bias="bias1"),
        )
        return [
            (_graph("hidden", tuple(first), self.options.activation0), first),
            (_graph("out", tuple(second), self.options.activation1), second),
        ]


@cache
def _graph(result: str, present: tuple[str, ...], activation: str | None) -> Graph:
    trace = Trace()
    return trace.graph({result: linear(trace, present, activation)})


class ChainedMatmul(Chain):
    """With `offsets`, each group is a batch, and the arrays that groups lie end to end in have a batch stride of 0."""

    FUNCTION, Options = "chained_matmul", ChainOptions
    ROLES: ClassVar = {
        "a": Role("operand", "mk"),
        "b0": Role("operand", "kn"),
        "b1": Role("operand", "np"),
        "alpha0": Role("factor", "mn"),
        "bias0": Role("input", "mn"),
        **dict.fromkeys(("alpha1", "beta"), Role("factor", "mp")),
        **dict.fromkeys(("c", "bias1"), Role("input", "mp")),
        "offsets": Role("table", types=(i32, i64)),
        "out": Role("result", "mp"),
    }

    @classmethod
    def shapes(cls, read: Mapping[str, Array], options: Any) -> dict[str, Shape]:
        if (offsets := read.get("offsets")) is None:
            return super().shapes(read, options)
        (count,) = checked_table(Argument("offsets", 0, offsets)).array.shape
        a, *weights = (read[name].shape for name in ("a", "b0", "b1"))
        if len(a) != 2 or any(len(x) != 3 or x[0] != count for x in weights):
            raise ValueError(
                f"`a`, `b0` and `b1` are {a}, {weights[0]} and {weights[1]}. With {count} `offsets` they must be "
                f"(M, K), ({count}, K, N) and ({count}, N, P); give each group's end, with no leading zero"
            )
        seen = {name: _per_group(name, x) for name, x in read.items() if name != "offsets"}
        for name in (name for name, x in seen.items() if x is not read[name] and x.shape[0] not in (1, count)):
            raise ValueError(f"`{name}` is {read[name].shape}, and its first axis must have the {count} groups")
        shapes = super().shapes(seen, options)
        return shapes | {"offsets": offsets.shape, "out": shapes["out"][1:]}

    @classmethod
    def _arranged(cls, name: str, given: Argument, shapes: Mapping[str, Shape]) -> Array:
        if "offsets" not in shapes:
            return super()._arranged(name, given, shapes)
        if name == "offsets":
            return given.array
        return batched(given.label, _per_group(name, given.array), shapes["offsets"], shapes[name][-2:])

    @property
    def groups(self) -> Groups | None:
        return Groups("m", self["offsets"]) if "offsets" in self.matrices else None

    @property
    def form(self) -> Form:
        return super().form._replace(groups="m" if self.groups else "")

    def guard(self, fresh: set[int]) -> Guard:
        if not self.groups:
            return super().guard(fresh)
        shared = {
            name: x._replace(array=first_batch(x.array))
            for name, x in self.matrices.items()
            if name in ("c", "out") and x.array.strides[2] == 0
        }
        return FusedProblem.guard(replace(self, matrices={**self.matrices, **shared}), fresh)

    def solve(self, method: str, steps: Steps) -> None:
        (first, second), groups, m, n = self.epilogues(), self.groups, self.sizes["m"], self.sizes["n"]
        hidden = steps.matrix("hidden", self["a"].array.dtype, m, n, 1 if groups else self.batches)
        if groups:
            hidden = hidden._replace(array=first_batch(hidden.array)._replace(shape=(m, n, self.batches)))
        steps.multiply(0, self["a"], self["b0"], *first, {"hidden": hidden}, groups=groups)
        steps.multiply(1, hidden, self["b1"], *second, {"out": self["out"]}, groups=groups)
        steps.traffic = self.traffic

    def on_chip(self, by_tma: bool, taps: int = 0) -> Products | str:
        products: Products = self.products()
        return products


def _per_group(name: str, x: Array) -> Array:
    """As in `grouped_matmul`: a factor of (G,) and a bias of (G, N) have an entry for each group."""
    rank = 1 if ChainedMatmul.ROLES[name].use == "factor" else 2 if name.startswith("bias") else None
    if len(x.shape) != rank:
        return x
    shape, strides = (x.shape[0], 1, *(x.shape[1:] or (1,))), (*x.strides[:1], 0, *(x.strides[1:] or (0,)))
    return x._replace(shape=shape, strides=strides)
