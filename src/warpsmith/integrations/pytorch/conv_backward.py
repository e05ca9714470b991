"""The backward pass of a convolution in any direction. Its operands' gradients are the other two directions.

The prologue's part of it is the epilogue of one of those.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import torch

from ...functions.posing import Options
from ...functions.recipes import Recipe, recipe
from ...operators.geometry import Geometry
from ...parts.epilogue.derivatives import pull_back
from ...parts.epilogue.graph import Graph, Node
from ...parts.epilogue.terms import Term, Trace
from .backward import POINTWISE, Backward, Product
from .convolutions import BY_CHANNEL, ROLES, is_last, shapes_of
from .results import Shape

_GIVING = {roles[2]: direction for direction, roles in ROLES.items()}


class ConvBackward(Backward):
    def __init__(
        self, product: Product, forward: Recipe, given: Sequence[Any], options: Options, wanted: tuple[int, ...]
    ) -> None:
        super().__init__(product, forward, given, options, wanted)
        assert forward.geometry
        self.geometry, self.shapes = forward.geometry, shapes_of(forward, given, options)
        self.shape, self.rank = self.shapes.given_result(self.geometry.direction), len(self.shapes.windows)
        self.roles, self.factors = ROLES[self.geometry.direction], range(2, 1 + forward.products)
        self.are_last = [is_last(x, self.rank) for x in given[:2]]
        self.in_prologue = tuple(slot for slot in (0, *self.factors) if slot in wanted)
        """The wanted slots whose gradients come by way of the first operand's."""

    def _reads(self, operand: int) -> bool:
        if operand == 1:
            return bool(self.in_prologue)
        return 1 in self.wanted or f"given{operand}" in self._prologue_pass(self.geometry).graph.inputs

    def _through_epilogue(self, kept: dict[str, Any], seeds: dict[int, Any], like: Any) -> dict[int, Any]:
        return super()._through_epilogue(self._broadcastable(kept), seeds, like)

    def _through_products(self, kept: dict[str, Any], by_weight: dict[int, Any]) -> dict[int, Any]:
        if not by_weight:
            return {}
        if any(0 in shape for shape in self.shapes.operands(self.geometry.direction)):
            likes = {slot: x for slot, x in self.likes.items() if slot < self.factors.stop}
            return {slot: by_weight[1].new_zeros(x.shape, dtype=x.dtype) for slot, x in likes.items()}
        found, (gradient, geometry) = dict[int, Any](), self._invertible(by_weight[1])
        if self.in_prologue:
            further = self._prologue_pass(self._giving(0, geometry))
            inputs = map(self._broadcastable(kept).get, further.graph.inputs)
            found |= zip(self.in_prologue, self._run(further, 0, kept["given1"], gradient, *inputs), strict=True)
        if 1 in self.wanted:
            found[1] = self._of_second_operand(kept, gradient, self._giving(1, geometry))
        return found

    def _of_second_operand(self, kept: dict[str, Any], gradient: Any, geometry: Geometry) -> Any:
        """It needs the prologue again, which only a convolution's first operand can have."""
        if ROLES[geometry.direction][0] != self.roles[0]:
            return self._run(_bare(geometry), 1, self._after_prologue(kept), gradient)[0]
        labels, factors = self.forward.labels[2 : self.factors.stop], [kept[f"given{i}"] for i in self.factors]
        further = _bare(geometry._replace(input_activation=self.geometry.input_activation), labels)
        return self._run(further, 1, kept["given0"], gradient, *factors)[0]

    def _after_prologue(self, kept: dict[str, Any]) -> Any:
        if not (self.factors or self.geometry.input_activation):
            return kept["given0"]
        x, further = kept["given0"], _applying(_prologue(self.forward))
        inputs = map(self._broadcastable(kept).get, further.graph.inputs)
        given = *self._empty_operands(x, tuple(x.shape), self.element), *inputs, None
        return self.product(further, given, (self.element, None, *self.controls[1:]))[0]

    def _repeated(self, kept: dict[str, Any], weight: int) -> Any:
        a, b, *factors = (kept[f"given{slot}"] for slot in range(self.factors.stop))
        further = _bare(self.geometry, self.forward.labels[2 : self.factors.stop])
        given, size = (a, b, *[x.flatten() for x in factors], None), [self.shape] * bool(self.geometry.size)
        return self.product(further, given, (None, *self.controls, *size))[0]

    def _own_shape(self, slot: int) -> Shape | None:
        own = super()._own_shape(slot)
        return (*own, *[1] * self.rank) if own and self.forward.labels[slot] in BY_CHANNEL else own

    def _empty_shapes(self, shape: Shape) -> tuple[Shape, Shape]:
        axis = len(shape) - 1 - self.rank
        return (*shape[:axis], 0, *shape[axis + 1 :]), (shape[axis], 0, *[1] * self.rank)

    def _broadcastable(self, kept: dict[str, Any]) -> dict[str, Any]:
        """With the vectors along the channels, as an epilogue takes them."""
        names = {f"given{slot}" for slot, label in enumerate(self.forward.labels) if label in BY_CHANNEL}
        return kept | {name: kept[name].view(-1, *[1] * self.rank) for name in names & kept.keys()}

    def _prologue_pass(self, geometry: Geometry) -> Recipe:
        axes = tuple(axis for axis in range(-1 - self.rank - self.shapes.is_batched, 0) if axis != -1 - self.rank)
        return _pulled_back(_prologue(self.forward), self.in_prologue, axes, geometry)

    def _invertible(self, gradient: Any) -> tuple[Any, Geometry]:
        """An `output_padding` of a whole stride makes room for a window that has no pixel, unless it is cut off."""
        extras, windows = self.geometry.output_padding, self.shapes.windows
        extras *= self.rank // len(extras)
        if all(extra < x.stride for extra, x in zip(extras, windows, strict=True)):
            return gradient, self.geometry
        padded = torch.nn.functional.pad(gradient, [n for x in windows[::-1] for n in (x.before, x.after)])
        return padded[..., *(slice(-extra or None) for extra in extras)], self.geometry._replace(padding=(0,))

    def _giving(self, slot: int, geometry: Geometry) -> Geometry:
        """That of the convolution which gives an operand's gradient, in that operand's layout."""
        steps = geometry.stride, geometry.padding, geometry.dilation, geometry.groups
        return Geometry(_GIVING[self.roles[slot]], *steps, channels_last=self.are_last[slot])

    def _run(self, further: Recipe, slot: int, other: Any, gradient: Any, *inputs: Any) -> tuple[Any, ...]:
        """The convolution that gives that operand's gradient, from the `other` operand."""
        direction, arrays = _GIVING[self.roles[slot]], {self.roles[1 - slot]: other, self.roles[2]: gradient}
        given = *map(arrays.get, ROLES[direction][:2]), *inputs, *[None] * len(further.graph.outputs)
        size = [] if direction == "fprop" else [self.shapes.given_result(direction)]
        return self.product(further, given, (None, *self.controls, *size))


@lru_cache(maxsize=1024)
def _bare(geometry: Geometry, factors: tuple[str, ...] = ()) -> Recipe:
    """With no epilogue."""
    trace = Trace()
    return recipe(trace, ("b", *factors), {"out": trace.accumulator()}, geometry=geometry)


@lru_cache(maxsize=1024)
def _prologue(forward: Recipe) -> Graph:
    """As an epilogue, of the arrays that are kept."""
    value = (trace := Trace()).input("given0")
    for slot in range(2, 1 + forward.products):
        factor = trace.input(f"given{slot}")
        value = value * factor if forward.labels[slot] == "input_scale" else value + factor
    activation = forward.geometry and forward.geometry.input_activation
    return trace.graph({"out": trace.apply(activation, value) if activation else value})


@lru_cache(maxsize=256)
def _applying(prologue: Graph) -> Recipe:
    trace = Trace()
    positions = trace.replay(prologue, trace.accumulator(), trace.input)
    return recipe(trace, ("b",), {"out": Term(trace, positions[prologue.outputs[0].node])}, geometry=POINTWISE)


@lru_cache(maxsize=1024)
def _pulled_back(prologue: Graph, slots: tuple[int, ...], axes: tuple[int, ...], geometry: Geometry) -> Recipe:
    """From the gradient of the prologue's result, as the accumulator, to those slots'. A factor's is summed."""
    trace = Trace(literals=True)
    gradients = pull_back(prologue, trace, {0: trace.accumulator()}, {}, lambda node: trace.input(node.detail))
    each = {slot: gradients[Node("input", (), f"given{slot}")] for slot in slots}
    results = {f"gradient of given{slot}": x.sum(axes) if slot else x for slot, x in each.items()}
    return recipe(trace, ("b",), results, returns_all=True, geometry=geometry)
