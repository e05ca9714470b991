"""An epilogue that has been traced, so that what it closed over can be among a call's operands."""

from dataclasses import dataclass
from typing import Any, Self

from ..parts.epilogue.graph import Graph
from ..parts.epilogue.terms import Reduced, Term, Trace
from .recipes import follow, recipe


@dataclass(frozen=True)
class Traced:
    """It is an epilogue itself, and does what the original did."""

    operands: tuple[Any, ...]
    """The array or the number for each of the graph's inputs."""
    graph: Graph
    axes: tuple[tuple[Any, bool], ...]
    returns_all: bool

    @classmethod
    def of(cls, epilogue: Any) -> Self:
        trace = Trace()
        results, _, options = follow(trace.accumulator(), epilogue, None)
        made = recipe(trace, (), results, options.get("merges", False), options.get("returns_all", False))
        return cls(tuple(trace.operands[name] for name in made.graph.inputs), made.graph, made.axes, made.returns_all)

    def __call__(self, value: Term) -> Any:
        trace, given = value.trace, dict(zip(self.graph.inputs, self.operands, strict=True))
        positions = trace.replay(self.graph, value, given.__getitem__)
        results = tuple(
            Reduced(positions[node], reduction, *axes) if reduction else Term(trace, positions[node])
            for (_, node, reduction), axes in zip(self.graph.outputs, self.axes, strict=True)
        )
        return results if self.returns_all else results[0]
