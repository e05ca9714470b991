"""From arguments that are complex numbers or quaternions to a recipe, and to the slots of their real parts."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import lru_cache, reduce
from operator import or_
from typing import Any

import numpy as np

from ..dtypes import is_number
from ..operators.geometry import Geometry
from ..parts.epilogue.linear import linear
from ..parts.epilogue.terms import Term, Trace
from ..parts.hypercomplex.algebra import Signs, conjugated, signs_of, times
from ..parts.hypercomplex.epilogue import part_name
from ..runtime.frameworks import BY_TYPE
from .recipes import Recipe

Request = tuple[Recipe, tuple[Any, ...]]


@dataclass(frozen=True, eq=False)
class HypercomplexRecipe(Recipe):
    """Each argument has a slot for each of its parts. An interleaved array has the first, and None in the others."""

    signs: Signs
    slots: Mapping[str, range]
    """By argument: "a", "b", those of the epilogue, and "out"."""


def request(
    parts: int,
    named: Mapping[str, Any],
    conjugates: tuple[bool, bool] = (False, False),
    geometry: Geometry | None = None,
) -> Request:
    """`named` has the two operands first and `out` last."""
    given, traits = list[Any](), []
    for label, x in named.items():
        own, is_conjugated = _parts_of(label, x, parts)
        given += own
        traits.append((label, len(own), is_conjugated))
    is_planar = traits[0][1] == parts == 2 and given[1] is not None
    return _recipe(parts, tuple(traits), conjugates, is_planar, geometry), tuple(given)


def as_complex(recipe: Recipe, given: tuple[Any, ...]) -> Callable[[tuple[Any, ...]], Request] | None:
    """If this is a `matmul` of complex arrays: what makes its request, and that of any call like it."""
    if type(recipe) is not Recipe or recipe.labels[:2] != ("a", "b") or not all(map(_is_complex, given[:2])):
        return None
    trace = Trace()
    if recipe.graph != trace.graph({"out": linear(trace, recipe.graph.inputs, None)}):
        raise TypeError("`a` is complex, so the product takes no `activation` or `epilogue`; apply that to its result")
    return lambda given: request(2, dict(zip(recipe.labels, given, strict=True)))


def _is_complex(x: Any) -> bool:
    first = x[0] if type(x) is list and x else x
    return (framework := BY_TYPE[type(first)]) is not None and framework.is_complex(first)


def _parts_of(label: str, x: Any, parts: int) -> tuple[tuple[Any, ...], bool]:
    """What goes in its slots, and whether it stands for their conjugate. A real number takes one."""
    if framework := BY_TYPE[type(x)]:
        return (x, *[None] * (parts - 1)), parts == 2 and framework.is_conjugated(x)
    if parts == 4 and (type(x) is list or (type(x) is tuple and not all(map(is_number, x)))):
        raise TypeError(f"`{label}` must be one array of (..., 4), or for a factor a tuple of numbers; stack it")
    if type(x) is tuple:
        if len(x) != parts or any(part is None for part in x):
            raise ValueError(f"`{label}` is a tuple, so it must be its {parts} parts, with the real one first")
        return x, False
    if isinstance(x, complex | np.complexfloating) and parts == 2:
        return (x.real, x.imag), False
    if type(x) is list:
        return _listed_parts(label, x)
    return (x,) if is_number(x) else (x, *[None] * (parts - 1)), False


def _listed_parts(label: str, entries: list[Any]) -> tuple[tuple[Any, ...], bool]:
    each = [_parts_of(f"{label}[{i}]", complex(x) if is_number(x) else x, 2) for i, x in enumerate(entries)]
    if len({(is_conjugated, second is None) for (_, second), is_conjugated in each}) > 1:
        raise ValueError(
            f"`{label}` is a list, whose entries must be all interleaved or all pairs, and all lazily conjugated or "
            "none; call `.resolve_conj()` on those that are"
        )
    first, second = ([own[p] for own, _ in each] for p in range(2))
    return (first, second if second and second[0] is not None else None), any(flag for _, flag in each)


@lru_cache(maxsize=1024)
def _recipe(
    parts: int,
    traits: tuple[tuple[str, int, bool], ...],
    conjugates: tuple[bool, bool],
    is_planar: bool,
    geometry: Geometry | None,
) -> HypercomplexRecipe:
    """`traits` have each argument's label, its number of slots, and whether it is lazily conjugated."""
    trace, labels, slots = Trace(), list[str](), {}
    for role, (label, count, _) in zip(("a", "b", *(label for label, _, _ in traits[2:])), traits, strict=True):
        slots[role] = range(len(labels), len(labels) + count)
        labels += [f"{label}[{p}]" if is_planar else label for p in range(count)]
    inputs = {
        label: conjugated([trace.input(part_name(label, p)) for p in range(count)], flips)
        for label, count, flips in traits[2:-1]
    }
    value = conjugated(_linear([trace.accumulator(p) for p in range(parts)], inputs), traits[-1][2])
    graph = trace.graph({part_name("out", p): part for p, part in enumerate(value)})
    signs = signs_of(parts, *(asked != flips for asked, (_, _, flips) in zip(conjugates, traits, strict=False)))
    return HypercomplexRecipe(graph, tuple(labels), 1, (), False, is_planar, geometry, signs, slots)


def _linear(value: list[Term], inputs: Mapping[str, list[Term]]) -> list[Term]:
    """`alpha * value + beta * c + bias`."""
    trace, terms = value[0].trace, dict(inputs)
    if alpha := terms.pop("alpha", None):
        value = times(alpha, value)
    if beta := terms.pop("beta", None):  # as in BLAS, a beta of 0 hides even a NaN in c
        zero = trace.constant(0)
        counts, c = reduce(or_, (part != zero for part in beta)), terms["c"] + [zero] * (len(value) - len(terms["c"]))
        terms["c"] = times(beta, [trace.apply("where", counts, part, zero) for part in c])
    for term in terms.values():
        value = [x + y for x, y in zip(value, term, strict=False)] + value[len(term) :]
    return value
