"""A product's arrays in terms of its sizes."""

from collections.abc import Iterator, Mapping
from typing import Any

from ..formats import WHOLE, Format
from ..lang import ceil_div
from ..operators.problem import GemmProblem
from ..runtime.overlap import Argument
from .signatures import OFFSETS, Described, Signature, Use, epilogue_arrays, table

_INDEX = "contiguous; which row of `a` each row takes. One out of range reads zeros"


def signature(problem: GemmProblem, is_batched: bool) -> Signature:
    """The one index that it may have is of A's rows."""
    arrays = list(_operand(problem, problem.a))
    arrays += (described for x in problem.weights.values() for described in _operand(problem, x))
    sizes = dict(zip(("m", "n", "k", "batch")[: 3 + is_batched], problem.size, strict=False))
    if problem.groups and problem.groups.offsets:
        sizes["groups"] = problem.size[3]
        arrays.append(table(problem.groups.offsets, "groups", OFFSETS))
    if index := problem.indices.get(problem.a.label):
        sizes["rows"] = index.extent
        arrays.append(table(index.table, "m", _INDEX))
    arrays += (_of_epilogue(problem, x, use) for x, use in epilogue_arrays(problem))
    per_byte = max((x.format.per_byte for x in problem.encodings.values()), default=1)
    multiples = {"k": per_byte} if per_byte > 1 else {}
    return Signature(sizes, ("m", "n"), arrays, problem.scalars, multiples, ("rows",) * bool(index))


def _names(problem: GemmProblem, x: Argument) -> tuple[str, str]:
    """Of the sizes that its rows and its batch run along, if it has M and a batch."""
    return "rows" if x.label in problem.indices else "m", "groups" if problem.groups else "batch"


def _of_epilogue(problem: GemmProblem, x: Argument, use: Use) -> Described:
    rows, batch = _names(problem, x)
    return _described(x, use, (rows, "n", batch), (batch, rows, "n"))


def _operand(problem: GemmProblem, x: Argument) -> Iterator[Described]:
    rows, batch = _names(problem, x)
    outer, axes = (rows, (batch, rows, "k")) if x is problem.a else ("n", (batch, "k", "n"))
    modes = outer, "k", batch
    if x.label not in problem.encodings:
        yield _described(x, "operand", modes, axes)
        return
    form, parts = problem.encodings[x.label]

    def in_bytes(sizes: Mapping[str, Any]) -> tuple[Any, ...]:
        return sizes[outer], sizes["k"] // form.per_byte, sizes.get(batch, 1)

    yield Described(x, "operand", modes, axes, in_bytes, str(form))
    for name, part in parts.items():
        if name == "scale" and form.swizzled:
            yield _swizzled(part, form, outer, batch)
        else:
            block = (WHOLE, 1) if name == "group_index" else form.block
            yield _described(part, "operand", modes, (batch, outer, "k"), block, _note(name, form))


def _note(part: str, form: Format) -> str:
    if part == "zeros" and form.zeros:
        return "element * scale + zero" if form.zeros.is_float else "(element - zero) * scale"
    return ""


def _described(
    x: Argument,
    use: Use,
    modes: tuple[str, ...],
    axes: tuple[str, ...],
    block: tuple[int, int] = (1, 1),
    note: str = "",
) -> Described:
    def shape(sizes: Mapping[str, Any]) -> tuple[Any, ...]:
        extents = (1 if n == WHOLE else ceil_div(sizes[mode], n) for mode, n in zip(modes, block, strict=False))
        return *extents, sizes.get(modes[2], 1)

    return Described(x, use, modes, axes, shape, note)


def _swizzled(x: Argument, form: Format, outer: str, batch: str) -> Described:
    def shape(sizes: Mapping[str, Any]) -> tuple[Any, ...]:
        tiles = ceil_div(sizes[outer], 128 * form.block[0]) * ceil_div(sizes["k"], 4 * form.block[1])
        return 1, tiles * 512, sizes.get(batch, 1)

    return Described(x, "operand", ("", "", batch), (batch,), shape, "contiguous, in whole tiles of 128 x 4")
