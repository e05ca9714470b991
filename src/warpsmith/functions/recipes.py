"""What a function's options ask of the epilogue, as a graph with the call's arguments in order."""

from ast import literal_eval
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import starmap
from operator import index
from typing import Any

from ..operators.epilogue_arguments import EpilogueArguments
from ..operators.geometry import Geometry
from ..operators.tensors import TensorWrapper
from ..parts.epilogue.graph import Graph, Node, Output
from ..parts.epilogue.parser import parse
from ..parts.epilogue.terms import Reduced, Term, Trace, UnknownFunction


@dataclass(frozen=True, eq=False)
class Recipe:
    """A call's arguments are A, its `products` weights, the graph's inputs and the graph's outputs.

    In a convolution, the prologue's arrays count among the weights.

    Equal recipes are one object, so that a warm call hashes an address.
    """

    graph: Graph
    labels: tuple[str, ...]
    products: int
    axes: tuple[tuple[Any, bool], ...]
    """For each output that is a reduction to be allocated: its `axis` and `keepdims`."""
    merges: bool
    returns_all: bool
    geometry: Geometry | None
    """That of a convolution."""


_shared = lru_cache(maxsize=4096)(Recipe)


def recipe(
    trace: Trace,
    weights: tuple[str, ...],
    results: Mapping[str, Any],
    merges: bool = False,
    returns_all: bool = False,
    first: str = "a",
    geometry: Geometry | None = None,
) -> Recipe:
    graph = trace.graph(dict(results))
    axes = tuple(
        (_hashable(x.axis), bool(x.keepdims)) if isinstance(x, Reduced) else (None, False) for x in results.values()
    )
    return _shared(graph, (first, *weights, *graph.inputs, *results), len(weights), axes, merges, returns_all, geometry)


@lru_cache(maxsize=4096)
def as_text(given: Recipe) -> str:
    """As a Python literal, which a compiled program can hold."""
    graph, *others, geometry = vars(given).values()
    others += [tuple(geometry)] if geometry else []
    return repr((tuple(map(tuple, graph.nodes)), tuple(map(tuple, graph.outputs)), *others))


@lru_cache(maxsize=4096)
def from_text(text: str) -> Recipe:
    nodes, outputs, *others = literal_eval(text)
    geometry = Geometry(*others[5]) if others[5:] else None
    return _shared(Graph(tuple(starmap(Node, nodes)), tuple(starmap(Output, outputs))), *others[:5], geometry)


def also_returning(given: Recipe, nodes: Sequence[int]) -> Recipe:
    further = tuple(Output(f"node{node}", node) for node in nodes)
    graph, labels = Graph(given.graph.nodes, given.graph.outputs + further), tuple(x.name for x in further)
    axes = given.axes + ((None, False),) * len(nodes)
    returns_all = given.returns_all or bool(nodes)
    return _shared(graph, given.labels + labels, given.products, axes, given.merges, returns_all, given.geometry)


def with_graph(given: Recipe, graph: Graph) -> Recipe:
    """One that has the same inputs and outputs."""
    return _shared(graph, *list(vars(given).values())[1:])


def with_geometry(given: Recipe, geometry: Geometry) -> Recipe:
    return _shared(*list(vars(given).values())[:-1], geometry)


def follow(value: Term, epilogue: Any, out: Any) -> tuple[dict[str, Any], list[Any], dict[str, Any]]:
    """Apply the caller's `epilogue` to `value`: its results by name, where they go, and options for `recipe`."""
    trace = value.trace
    if isinstance(epilogue, str):
        parsed = parse(epilogue)
        if extra := [name for name in (*parsed.inputs, *parsed.outputs) if name != "D"]:
            raise ValueError(f"the epilogue's text names `{extra[0]}`; use `EpilogueArguments(text, {extra[0]}=...)`")
        return _inline(parsed.graph, parsed.unknown, value), [out], {}
    if isinstance(epilogue, EpilogueArguments):
        given = {name: x.runtime_tensor if type(x) is TensorWrapper else x for name, x in epilogue.tensors.items()}
        if "D" not in epilogue.outputs or (out is not None and out is not given["D"]):
            raise ValueError("the epilogue must return `D`, which is the result; leave out `out`, or pass that tensor")
        trace.operands |= {f"epilogue.{name}": x for name, x in given.items()}
        results = _inline(epilogue.graph, parse(epilogue.epilogue_fn).unknown, value)
        names = sorted(results, key=lambda name: name != "D")
        return {name: results[name] for name in names}, [given[name] for name in names], {"merges": True}
    if not callable(epilogue):
        raise TypeError(
            f"`epilogue` must be a function, source text or EpilogueArguments, not {type(epilogue).__name__}"
        )
    return _call(epilogue, value, out)


def _call(epilogue: Callable[[Term], Any], value: Term, out: Any) -> tuple[dict[str, Any], list[Any], dict[str, Any]]:
    returned = epilogue(value)
    several = isinstance(returned, tuple | list)
    results = list(returned) if several else [returned]
    if not results or not all(isinstance(result, Term | Reduced) for result in results):
        raise TypeError(f"`epilogue` must return values computed from its argument, not {returned!r}")
    outs = list(out) if isinstance(out, tuple | list) else [out] + [None] * (len(results) - 1)
    if len(outs) != len(results):
        raise ValueError(f"`epilogue` returns {len(results)} value(s), and `out` has {len(outs)}")
    names = [f"out[{i}]" for i in range(len(results))] if several else ["out"]
    return dict(zip(names, results, strict=True)), outs, {"returns_all": several}


def _inline(graph: Graph, unknown: str | None, value: Term) -> dict[str, Any]:
    if unknown:
        raise UnknownFunction(unknown)
    trace = value.trace
    positions = trace.replay(graph, value, lambda name: trace.input(f"epilogue.{name}"))
    return {
        name: Reduced(positions[node], reduction, None, False) if reduction else Term(trace, positions[node])
        for name, node, reduction in graph.outputs
    }


def _hashable(axis: Any) -> Any:
    return axis if axis is None else tuple(map(index, axis)) if isinstance(axis, list | tuple) else index(axis)
