"""The shapes in an epilogue. `permute` and `reshape` move no data: they end up as strides of inputs and outputs."""

from collections.abc import Mapping
from functools import cache
from math import prod
from typing import Any, NamedTuple

import numpy as np

from ..parts.epilogue.graph import VIEWS, Builder, Graph, Node
from ..runtime.program import Array
from .matrices import broadcast

Shape = tuple[int, ...]
Steps = tuple[tuple[str, Shape], ...]
"""Views to apply in turn: "broadcast", "reshape" or "permute"."""
ADVICE = "A value for each column is (N,), and one for each row (M, 1)"


class Frame(NamedTuple):
    shape: Shape
    back: Steps | None
    """How to see an array of this shape as the product is seen. None if the value does not depend on the product."""


def frames(graph: Graph, product: Shape, inputs: Mapping[str, Shape], advice: str = ADVICE) -> list[Frame]:
    """One for each node. Raises ValueError for shapes that do not fit together."""

    def visit(node: Node, operands: list[Frame]) -> Frame:
        if not operands:
            is_product = node.function == "accumulator"
            return (
                Frame(product, ())
                if is_product
                else Frame(inputs[node.detail] if node.function == "input" else (), None)
            )
        shape, back = operands[0]
        if node.function in VIEWS:
            after, undo = _view(node, shape)
            return Frame(after, None if back is None else undo + back)
        anchors = [frame for frame in operands if frame.back is not None]
        if len(set(anchors)) > 1:
            raise ValueError("the epilogue combines two different views of the product, which no one thread holds")
        shapes = [frame.shape for frame in operands]
        if not anchors and all(fits(shape, _broadcast(shapes)) for shape in shapes):
            return Frame(_broadcast(shapes), None)
        if anchors and all(fits(shape, anchors[0].shape) for shape in shapes):
            return anchors[0]
        names = [f"`{name}` is {inputs[name]}" for name in _inputs_of(graph, node) if inputs[name]]
        raise ValueError(f"shapes do not broadcast: {', '.join(names)}, and the product is {product}. {advice}")

    return graph.evaluate(visit)


def fits(shape: Shape, target: Shape) -> bool:
    """Whether `shape` broadcasts to `target`, but for leading ones."""
    padded = (1,) * (len(shape) - len(target)) + target
    return all(extent in (1, full) for extent, full in zip(shape[::-1], padded[::-1], strict=False))


def check_broadcast(label: str, shape: Shape, axes: str, whole: Shape) -> None:
    """`axes` is what the error calls `whole`. Sizes may be a framework's symbols."""
    if len(shape) > len(whole) or any(n != 1 and n != m for n, m in zip(shape[::-1], whole[::-1], strict=False)):
        raise ValueError(f"`{label}` is {shape}, and must broadcast to {axes}, which is {whole}")


def check_outputs(graph: Graph, found: list[Frame], product: Shape, outputs: Mapping[str, Shape]) -> None:
    for name, node, reduction in graph.outputs:
        shape, full = outputs[name], product if found[node].back is None else found[node].shape
        if not fits(shape, full) or (reduction is None and prod(shape) != prod(full)):
            wanted = f"{full} with some axes as 1" if reduction else str(full)
            raise ValueError(f"shapes do not broadcast: the output `{name}` is {shape}, and must be {wanted}")
        if found[node].back is None and not fits(found[node].shape, product):
            raise ValueError(f"shapes do not broadcast: `{name}` is computed as {found[node].shape}, not {product}")


def resolve(
    graph: Graph, found: list[Frame], product: Shape
) -> tuple[Graph, dict[str, tuple[str, Steps]], list[Steps]]:
    """A graph without views; for each of its inputs, the one that it shows and how; and how to see each output."""
    builder, names = Builder(), dict[tuple[str, Steps], str]()

    def to_product(position: int) -> Steps:
        shape, back = found[position]
        return (("broadcast", product),) if back is None else (("broadcast", shape), *back)

    @cache
    def rebuild(position: int, steps: Steps) -> int:
        node, (shape, back) = graph.nodes[position], found[position]
        if node.function == "input":
            taken = any(name == node.detail for name, _ in names)
            alias = names.setdefault((node.detail, steps), f"{node.detail} {len(names)}" if taken else node.detail)
            return builder.add("input", (), alias)
        if node.function in VIEWS:
            source = node.operands[0]
            padding = (1,) * (len(shape) - len(found[source].shape)) if node.function == "permute" else ()
            view = ("broadcast", padding + found[source].shape), (node.function, node.detail)
            return rebuild(source, view + steps if back is None else to_product(source))
        return builder.add(node.function, tuple(rebuild(operand, steps) for operand in node.operands), node.detail)

    seen = [to_product(output.node) for output in graph.outputs]
    outputs = [one._replace(node=rebuild(one.node, steps)) for one, steps in zip(graph.outputs, seen, strict=True)]
    return builder.finish(outputs), {alias: source for source, alias in names.items()}, seen


def viewed(label: str, array: Array, steps: Steps) -> Array:
    for step, detail in steps:
        if step == "broadcast":
            array = broadcast(array, detail)
            continue
        try:
            stand_in: Any = array.stand_in()
            view = stand_in.transpose(detail) if step == "permute" else stand_in.reshape(detail, copy=False)
        except ValueError:
            raise ValueError(
                f"the epilogue's reshape leaves `{label}` with uneven strides; reshape it outside the call"
            ) from None
        array = array._replace(shape=view.shape, strides=tuple(step // view.itemsize for step in view.strides))
    return array


def each_viewed(label: str, array: Array, steps: Steps) -> Array:
    """The same, for each entry along its first axis."""
    entry = viewed(label, array._replace(shape=array.shape[1:], strides=array.strides[1:]), steps)
    return entry._replace(shape=(array.shape[0], *entry.shape), strides=(array.strides[0], *entry.strides))


def _view(node: Node, shape: Shape) -> tuple[Shape, Steps]:
    """The shape after a view, and the steps that undo it."""
    restore: Steps = (("reshape", shape),)
    empty = np.broadcast_to(False, (1,) * (len(node.detail) - len(shape)) + shape)
    try:
        if node.function == "reshape":
            return empty.reshape(node.detail, copy=False).shape, restore
        inverse = np.argsort([axis % len(node.detail) for axis in node.detail]).tolist()
        return empty.transpose(node.detail).shape, (("permute", tuple(inverse)), *restore)
    except ValueError:
        raise ValueError(f"the epilogue cannot {node.function} a value of shape {shape} by {node.detail}") from None


def _broadcast(shapes: list[Shape]) -> Shape:
    rank = max(map(len, shapes))
    columns = zip(*((1,) * (rank - len(shape)) + shape for shape in shapes), strict=True)
    return tuple(next((extent for extent in column if extent != 1), 1) for column in columns)


def _inputs_of(graph: Graph, node: Node) -> list[str]:
    """The inputs that reach `node` without passing through the product."""
    sources = graph.evaluate(lambda one, operands: {one.function, *(x for each in operands for x in each)})
    names, stack = [], [operand for operand in node.operands if "accumulator" not in sources[operand]]
    while stack:
        current = graph.nodes[stack.pop()]
        names += [current.detail] * (current.function == "input")
        stack += current.operands
    return sorted(set(names))
