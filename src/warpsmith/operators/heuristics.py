"""Ways to put operators in order."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from math import inf
from typing import TypeVar

from .arguments import RuntimeArguments
from .operator import Operator
from .targets import TargetSm, device_or_env_target_sm
from .verified import is_unproved

__all__ = ["EstimateHeuristic", "Heuristic", "available_heuristics", "get_heuristic", "register_heuristic"]

_Heuristic = TypeVar("_Heuristic", bound="type[Heuristic]")


class Heuristic(ABC):
    @abstractmethod
    def rank(
        self,
        args: RuntimeArguments | None,
        operators: Sequence[Operator],
        *,
        target_sm: TargetSm | str | None = None,
        limit: int | None = None,
    ) -> list[Operator]:
        """Some or all of `operators`, each at most once, best first."""


available_heuristics: dict[str, type[Heuristic]] = {}


def register_heuristic(name: str) -> Callable[[_Heuristic], _Heuristic]:
    """A class decorator. It replaces any other heuristic of that name."""
    if not isinstance(name, str):
        raise TypeError('a heuristic needs a name: write @register_heuristic("name")')

    def register(heuristic: _Heuristic) -> _Heuristic:
        if not (isinstance(heuristic, type) and issubclass(heuristic, Heuristic)):
            raise TypeError(f"only a subclass of Heuristic can be registered as {name!r}, not {heuristic!r}")
        available_heuristics[name] = heuristic
        return heuristic

    return register


def get_heuristic(name: str) -> type[Heuristic]:
    if name not in available_heuristics:
        raise KeyError(f"there is no heuristic {name!r}; use one of {', '.join(available_heuristics)}")
    return available_heuristics[name]


def check_limit(limit: int | None) -> None:
    if limit is not None and (not isinstance(limit, int) or isinstance(limit, bool) or limit <= 0):
        raise ValueError(f"`limit` must be a positive int or None, not {limit!r}")


@register_heuristic("estimate")
class EstimateHeuristic(Heuristic):
    """The default order: by each operator's own `estimate`, with those that have none last.

    With no target, the operators that the arguments' device can run come before all the rest. Of those, a card's
    own kernels that have not run on hardware come first, as they do for the functions: no measurement backs their
    estimates. `gpu` is accepted for programs written for CUTLASS's heuristic, and has no effect.
    """

    def __init__(self, gpu: str | None = None) -> None:
        self.gpu = gpu

    def rank(
        self,
        args: RuntimeArguments | None,
        operators: Sequence[Operator],
        *,
        target_sm: TargetSm | str | None = None,
        limit: int | None = None,
    ) -> list[Operator]:
        check_limit(limit)
        if args is None or len(operators) < 2:
            return list(operators[:limit])
        target = (TargetSm.ensure(target_sm) or args.device_target() or device_or_env_target_sm()).as_card()

        def merit(operator: Operator) -> tuple[bool, bool, float]:
            seconds = operator.estimate(args)
            runs = target.supports_operators_from(operator.metadata.supported_targets)
            return not runs, runs != is_unproved(operator), inf if seconds is None else seconds

        return sorted(operators, key=merit)[:limit]
