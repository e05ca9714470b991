"""The arguments of a fusion, for the operator API."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import fields
from functools import lru_cache
from typing import Any

from ...dtypes import is_number
from ...runtime.overlap import Argument
from ..arguments import PerformanceControls, RuntimeArguments
from ..controls import GemmControls, controls_of
from ..tensors import TensorWrapper
from .problem import FUSIONS, FusedProblem


class FusedArguments(RuntimeArguments):
    """A call of one of the fused functions, such as `FusedArguments("matmul_softmax", a=a, b=b, out=out)`.

    The keywords are that function's, and `out` has every result. `precision` goes in `performance=GemmControls(...)`.
    """

    def __init__(
        self, function: Any, *, out: Any, performance: PerformanceControls | None = None, **named: Any
    ) -> None:
        self.function, self.performance = getattr(function, "__name__", function), performance
        if not (isinstance(self.function, str) and (kind := FUSIONS.get(self.function))):
            raise ValueError(f"`function` must be one of {', '.join(FUSIONS)}, not {function!r}")
        read = kind.read_names()
        known = [*read, *(x.name for x in fields(kind.Options))]
        for name in (name for name in named if name not in known):
            advice = ". A precision goes in `performance=GemmControls(precision=...)`" * (name == "precision")
            raise TypeError(f"{self.function} takes no `{name}` here; it takes {', '.join(known)} and out{advice}")
        self.options = kind.options_in(named)
        results = labelled_results(kind, self.options, out)
        self.labels = dict(zip(read, read, strict=True)) | {name: label for name, (label, _) in results.items()}
        given = {name: named.get(name, kind.ROLES[name].default) for name in read}
        given |= {name: x for name, (_, x) in results.items()}
        self.given = {
            name: x if is_a_number(kind, name, x) else TensorWrapper(x, name=self.labels[name])
            for name, x in given.items()
            if x is not None or kind.ROLES[name].use in ("operand", "result")
        }
        self.problem()

    def named_tensors(self) -> dict[str, TensorWrapper]:
        return {self.labels[name]: x for name, x in self.given.items() if type(x) is TensorWrapper}

    def problem(self) -> FusedProblem:
        """Its slots are the places in `given`."""
        slots = {name: slot for slot, name in enumerate(self.given)}
        tensors = ((name, x) for name, x in self.given.items() if type(x) is TensorWrapper)
        arrays = tuple((name, Argument(self.labels[name], slots.pop(name), x.array)) for name, x in tensors)
        return _posed(self.function, arrays, tuple(slots.items()), self.options, controls_of(self))

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and vars(other) == vars(self)

    def __repr__(self) -> str:
        return f"FusedArguments({self.function!r}, {self.given}, {self.options})"


@lru_cache(maxsize=16)
def _posed(
    function: str,
    arrays: tuple[tuple[str, Argument], ...],
    numbers: tuple[tuple[str, int], ...],
    options: Any,
    controls: GemmControls,
) -> FusedProblem:
    """Discovery asks every operator about the same arguments."""
    return FUSIONS[function].pose(dict(arrays), dict(numbers), options, controls)


def labelled_results(kind: type[FusedProblem], options: Any, out: Any) -> Mapping[str, tuple[str, Any]]:
    """For each result: what errors call it, and its entry in `out`. A single array there is for the first."""
    names = kind.returned(options)
    outs = list(out) if isinstance(out, tuple | list) else [out, *[None] * (len(names) - 1)]
    if len(outs) != len(names):
        flags = [x.name for x in fields(options) if x.name.startswith("return_") and len(outs) > len(names)]
        advice = "".join(f", or pass `{flag}=True`" for flag in flags)
        raise ValueError(
            f"`out` has {len(outs)} arrays, and the results are: {', '.join(names)}. Give one for each{advice}"
        )
    return {name: (f"out[{i}]" if names[1:] else "out", outs[i]) for i, name in enumerate(names)}


def is_a_number(kind: type[FusedProblem], name: str, x: Any) -> bool:
    """Raises for an argument that must be one."""
    use = kind.ROLES[name].use
    if use == "number" and not (is_number(x) and x >= 0):
        raise (ValueError if is_number(x) else TypeError)(f"`{name}` must be a number, and 0 or more, not {x!r}")
    if use == "factor" and isinstance(x, str | list | tuple):
        raise TypeError(f"`{name}` must be a number or an array, not {x!r}")
    return use in ("number", "factor") and is_number(x)
