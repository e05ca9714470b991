"""A fusion's arrays in terms of its sizes."""

from collections.abc import Mapping
from typing import Any

from ...operators.fusions import ChainedConv
from ...operators.fusions.problem import FusedProblem
from ...runtime.overlap import Argument
from .. import conv_signatures
from ..signatures import OFFSETS, Described, Signature, Use, table

_LARGEST = 2.0**127


def signature(problem: FusedProblem, is_batched: bool) -> Signature:
    ranges = {slot: (0.0, _LARGEST) for name, slot in problem.numbers.items() if problem.ROLES[name].use == "number"}
    found = _of_convolutions(problem) if isinstance(problem, ChainedConv) else _of_products(problem, is_batched)
    return found._replace(numbers=problem.numbers, ranges=ranges)


def _of_products(problem: FusedProblem, is_batched: bool) -> Signature:
    """A size that only results have, such as a top k's, is fixed, and no row may be shorter."""
    roles, known, batch = problem.ROLES, problem.sizes, "groups" if "offsets" in problem.matrices else "batch"
    varying = {axis for name in problem.operand_names() for axis in roles[name].axes}
    sizes = {axis: known[axis] for axis in "mnkp" if axis in varying}
    sizes |= {batch: problem.batches} if is_batched or batch == "groups" else {}
    fixed = {axis: size for axis, size in known.items() if axis not in varying}

    def described(name: str, x: Argument) -> Described:
        if roles[name].use == "table":
            return table(x, batch, OFFSETS)
        modes = *(*roles[name].axes, "")[:2], batch
        strides = (1 if fixed.get(mode) == 1 else stride for mode, stride in zip(modes, x.array.strides, strict=True))
        named = Argument(name, x.slot, x.array._replace(strides=tuple(strides)))
        axes = batch, *roles[name].axes
        return Described(named, _use(problem, name), modes, axes, lambda sizes: tuple(sizes.get(x, 1) for x in modes))

    results = [roles[name].axes for name in problem.returned(problem.options)]
    return Signature(
        sizes,
        tuple(axis for axis in "mnp" if all(axis in axes for axes in results)),
        [described(name, x) for name, x in problem.matrices.items()],
        numbers={},
        multiples={},
        bounds=(),
        limits={"n": range(max(fixed.values()), 2**31)} if fixed else {},
        extents=lambda sizes: {**sizes, **fixed},
    )


def _of_convolutions(problem: ChainedConv) -> Signature:
    """The first one has all the sizes."""
    first = conv_signatures.signature(problem.products()[0], is_transposed=False)

    def described(name: str, x: Argument) -> Described:
        use, order, is_weight = _use(problem, name), conv_signatures.packed_order(x.array), name == "weight1"
        modes, fixed = tuple("kcrs" if is_weight else "nkpq"), x.array.shape

        def shape(extents: Mapping[str, Any]) -> tuple[Any, ...]:
            return fixed if is_weight else (extents["n"], fixed[1], extents["p"], extents["q"])

        array = (
            conv_signatures.with_every_stride(x.array) if problem.ROLES[name].use in ("operand", "result") else x.array
        )
        return Described(Argument(name, x.slot, array), use, modes, modes, shape, order=order)

    others = list(problem.matrices.items())[2:]
    return first._replace(arrays=[*first.arrays[:2], *(described(name, x) for name, x in others)])


def _use(problem: FusedProblem, name: str) -> Use:
    return "output" if problem.ROLES[name].use == "result" else "input" if name in problem.IN_PLACE else "operand"
