"""An epilogue as data: what both front ends build, and what the kernel, its cache key and its reference come from."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from .functions import FUNCTIONS, REDUCTIONS

VIEWS = ("permute", "reshape")


class Node(NamedTuple):
    function: str
    """One of FUNCTIONS or VIEWS, or a leaf: "accumulator", "input" or "constant"."""
    operands: tuple[int, ...] = ()
    """Positions of earlier nodes."""
    detail: Any = None
    """Which accumulator, the input's name, the constant in hex, or the view's axes or shape."""


class Output(NamedTuple):
    name: str
    node: int
    reduction: str | None = None
    """Its destination's shape says which axes are reduced."""


@dataclass(frozen=True)
class Graph:
    """It holds no tensor and no scalar's value, and equal graphs compute the same."""

    nodes: tuple[Node, ...]
    outputs: tuple[Output, ...]

    @cached_property
    def _hash(self) -> int:
        return hash((self.nodes, self.outputs))

    def __hash__(self) -> int:
        return self._hash

    def __reduce__(self) -> tuple[Any, ...]:
        return Graph, (self.nodes, self.outputs)  # a string's hash is another in the next process

    @cached_property
    def inputs(self) -> tuple[str, ...]:
        return tuple(node.detail for node in self.nodes if node.function == "input")

    @property
    def reduces(self) -> bool:
        return any(output.reduction for output in self.outputs)

    @cached_property
    def has_views(self) -> bool:
        return any(node.function in VIEWS for node in self.nodes)

    def evaluate(self, visit: Callable[[Node, list[Any]], Any]) -> list[Any]:
        """Each node's value, given `visit(node, the values of its operands)`."""
        values: list[Any] = []
        for node in self.nodes:
            values.append(visit(node, [values[operand] for operand in node.operands]))
        return values

    def scaled(self, factors: Sequence[Sequence[str]]) -> "Graph":
        """With each product first multiplied by those inputs."""
        builder = Builder()

        def visit(node: Node, operands: list[int]) -> int:
            position = builder.add(node.function, tuple(operands), node.detail)
            for name in factors[node.detail] if node.function == "accumulator" else ():
                position = builder.add("multiply", (position, builder.add("input", (), name)))
            return position

        positions = self.evaluate(visit)
        return builder.finish([output._replace(node=positions[output.node]) for output in self.outputs])

    def masked(self, mask: str) -> "Graph":
        """Its reductions take in only the elements where that input is not zero."""
        builder = Builder()
        positions = self.evaluate(lambda node, operands: builder.add(node.function, tuple(operands), node.detail))

        def node_of(output: Output) -> int:
            if not output.reduction:
                return int(positions[output.node])
            identity = builder.add("constant", (), float(REDUCTIONS[output.reduction].identity).hex())
            return builder.add("where", (builder.add("input", (), mask), positions[output.node], identity))

        return builder.finish([output._replace(node=node_of(output)) for output in self.outputs])

    def reference(self, accumulators: Sequence[Any], inputs: Mapping[str, Any]) -> dict[str, Any]:
        """Each output in float64, by NumPy, before any reduction. It is for checking kernels, which never use it."""

        def visit(node: Node, operands: list[Any]) -> Any:
            match node.function:
                case "accumulator":
                    value = accumulators[node.detail]
                case "input":
                    value = inputs[node.detail]
                case "constant":
                    value = float.fromhex(node.detail)
                case "permute" | "reshape":
                    value = (np.transpose if node.function == "permute" else np.reshape)(operands[0], node.detail)
                case name:
                    value = FUNCTIONS[name].reference(*operands)
            return np.asarray(value).astype(np.float64)

        with np.errstate(all="ignore"):
            values = self.evaluate(visit)
        return {output.name: values[output.node] for output in self.outputs}


class Builder:
    """Collects nodes, each once."""

    def __init__(self) -> None:
        self.positions: dict[Node, int] = {}

    def add(self, function: str, operands: tuple[int, ...] = (), detail: Any = None) -> int:
        return self.positions.setdefault(Node(function, operands, detail), len(self.positions))

    def finish(self, outputs: Sequence[Output]) -> Graph:
        """The graph of those nodes that the outputs need."""
        nodes, needed = list(self.positions), {output.node for output in outputs}
        for position in reversed(range(len(nodes))):
            if position in needed:
                needed.update(nodes[position].operands)
        if len(needed) < len(nodes):
            moved = {old: new for new, old in enumerate(sorted(needed))}
            nodes = [nodes[old]._replace(operands=tuple(moved[i] for i in nodes[old].operands)) for old in moved]
            outputs = [output._replace(node=moved[output.node]) for output in outputs]
        return Graph(tuple(nodes), tuple(outputs))


PLAIN = Graph((Node("accumulator", (), 0),), (Output("out", 0),))
"""No epilogue: the product is stored as it is."""
