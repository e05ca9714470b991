"""An `einsum`'s spec, in NumPy's notation."""

import re
from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

_TERM = r"[a-zA-Z]*(?:\.\.\.)?[a-zA-Z]*"
_SPEC = re.compile(rf"({_TERM}),({_TERM})(?:->({_TERM}))?")

Shape = tuple[int, ...]


class Subscripts(NamedTuple):
    """A name for each axis: its letter, or for one of an ellipsis, its place from that ellipsis's end."""

    a: list[str]
    b: list[str]
    out: list[str]
    extents: Mapping[str, int]

    @property
    def shape(self) -> Shape:
        """Of the result."""
        return tuple(self.extents[name] for name in self.out)


def subscripts(spec: str, a: Shape, b: Shape) -> Subscripts:
    """Raises TypeError or ValueError unless `spec` suits operands of these shapes."""
    if not isinstance(spec, str):
        raise TypeError(f"`spec` must be a string, such as 'ij,jk->ik', not {type(spec).__name__}")
    if not (terms := _SPEC.fullmatch(spec.replace(" ", ""))):
        raise ValueError(
            f"`spec` is {spec!r}, and must be like 'ij,jk->ik' or '...ij,jk': two operands' letters, and perhaps the "
            "result's, each with one '...' at most. For more operands, contract two at a time"
        )
    left, right, extents = _names(terms[1], "a", a), _names(terms[2], "b", b), dict[str, int]()
    for name, extent in (*zip(left, a, strict=True), *zip(right, b, strict=True)):
        if extent != 1 and extents.setdefault(name, extent) != extent:
            what = f"'{name}'" if name.isalpha() else "an axis of '...'"
            raise ValueError(
                f"`a` is {a} and `b` is {b}, so {what} in {spec!r} is both {extents[name]} and {extent}; they must be "
                "equal, or one be 1"
            )
    counts = Counter(left + right)
    dots = sorted((name for name in counts if not name.isalpha()), key=int)
    result = (
        terms[3]
        if terms[3] is not None
        else "..." + "".join(sorted(x for x, n in counts.items() if n == 1 and x.isalpha()))
    )
    before, ellipsis, after = result.partition("...")
    if dots and not ellipsis:
        raise ValueError(
            f"'...' in {spec!r} stands for {len(dots)} axes, so the result needs it too; to sum them, give them letters"
        )
    for name, count in Counter(before + after).items():
        if count > 1 or name not in counts:
            raise ValueError(
                f"the result in {spec!r} has '{name}' {'twice' if count > 1 else 'and no operand does'}; leave it out"
            )
    return Subscripts(left, right, [*before, *dots, *after], dict.fromkeys(counts, 1) | extents)


def _names(term: str, label: str, shape: Shape) -> list[str]:
    before, ellipsis, after = term.partition("...")
    spare = len(shape) - len(before + after)
    if spare < 0 or (spare and not ellipsis):
        raise ValueError(
            f"`{label}` is {shape}, and `spec` calls it '{term}'; give one letter for each axis, or use '...'"
        )
    names = [*before, *map(str, range(-spare, 0)), *after]
    for name, extent in zip(names, shape, strict=True):
        if extent != shape[names.index(name)]:
            raise ValueError(
                f"`{label}` is {shape}, and '{term}' takes a diagonal, so the axes called '{name}' must be equal"
            )
    return names
