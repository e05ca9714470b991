"""A call on lists of problems. Each is posed as a call of its own would be, and those that are alike share a launch."""

from collections.abc import Callable, Hashable
from typing import Any

from ..operators import selection, uneven
from ..operators.limits import check
from ..operators.plans import Plan
from ..runtime.frameworks import BY_TYPE, NeedsIntegration, common, wait
from ..runtime.lists import Addresses
from ..runtime.overlap import Crowd
from . import warm
from .calls import UNPLANNED, allocating, fresh_slots, slot_values
from .described import first_array
from .permuted import Permuted
from .posing import Options, Posed, pose
from .recipes import Recipe

Rows = list[tuple[Any, ...]]
"""What each problem is given."""


def call_each(recipe: Recipe, given: tuple[Any, ...], options: Options) -> Any:
    """A list in `given` has an entry for each problem, as has an array with three axes. They share anything else."""
    rows, key = rows_of(recipe, given), list[Hashable]((recipe, options, list))
    if not rows:
        return tuple([] for _ in recipe.graph.outputs) if recipe.returns_all else []
    try:
        values = [slot_values(row, key) for row in rows]
        run = warm.CALLS[tuple(key)]
    except UNPLANNED:
        run = warm.remember(tuple(key), _plan(recipe, rows, options))
    return run(rows, values)


def rows_of(recipe: Recipe, given: tuple[Any, ...]) -> Rows:
    labels, first_output = recipe.labels, len(given) - len(recipe.graph.outputs)
    first, count = next((label, len(x)) for label, x in zip(labels, given, strict=True) if type(x) is list)
    columns = []
    for slot, (label, x) in enumerate(zip(labels, given, strict=True)):
        if (framework := BY_TYPE[type(x)]) and len(getattr(x := framework.view(x), "shape", ())) == 3:
            x = list(x) * (count if x.shape[0] == 1 and slot < first_output else 1)
        if type(x) is list and len(x) != count:
            raise ValueError(f"`{first}` has {count} entries and `{label}` has {len(x)}; give each problem one")
        columns.append(x if type(x) is list else [x] * count)
    return list(zip(*columns, strict=True))


def _posed(recipe: Recipe, row: tuple[Any, ...], options: Options, i: int) -> Posed:
    try:
        if Permuted in map(type, row):
            raise TypeError("an array is Permuted, which only `matmul` takes; copy it")
        if any(type(x) is list for x in row) or (posed := pose(recipe, row, options)).problem.size[3] != 1:
            raise ValueError("`a` and `b` must be lists of matrices, and these have batch axes; list each matrix")
        check(posed.problem)
    except NeedsIntegration:
        raise
    except (TypeError, ValueError) as error:
        raise (TypeError if isinstance(error, TypeError) else ValueError)(f"in problem {i}: {error}") from None
    return posed


def _plan(recipe: Recipe, rows: Rows, options: Options) -> Callable[[Rows, list[list[Any]]], Any]:
    each = [_posed(recipe, row, options, i) for i, row in enumerate(rows)]
    framework, device = common({f"a[{i}]": first_array(row[0]) for i, row in enumerate(rows)})
    problems, first_output = [posed.problem for posed in each], len(rows[0]) - len(recipe.graph.outputs)
    crowd = Crowd([x.problem.uses(fresh_slots(x, first_output)) for x in each])
    allocators = [allocating(posed, first_output) for posed in each]
    launches: list[tuple[Plan, list[int], set[int]]] = []
    for members in uneven.in_classes(problems):
        problem = uneven.merged([problems[i] for i in members]) if members[1:] else problems[members[0]]
        plan = selection.best(problem, device).plan(problem, framework, device, fresh=set(problem.arrays))
        launches.append((plan, members, set(problem.arrays)))
    current_stream = framework.stream_getter(first_array(rows[0][0]))

    def run(rows: Rows, values: list[list[Any]]) -> Any:
        like = first_array(rows[0][0])
        crowd.check(values)
        filled = [allocate(row, own, like) for allocate, row, own in zip(allocators, rows, values, strict=True)]
        for plan, members, arrays in launches:
            by_slot = enumerate(zip(*(values[i] for i in members), strict=True))
            merged = (Addresses.of(column) if slot in arrays else column for slot, column in by_slot)
            plan(current_stream(), list(merged) if members[1:] else values[members[0]], like)
        if not framework.shares_stream:
            wait(device, current_stream())
        results = tuple(map(list, zip(*filled, strict=True)))[first_output:]
        return results if recipe.returns_all else results[0]

    return run
