"""A convolution or one of its gradients, with its epilogue, whichever call it came from."""

from __future__ import annotations

from collections.abc import Container, Mapping
from dataclasses import dataclass
from math import prod

from ..formats import Format
from ..parts import Prologue
from ..parts.epilogue import Graph
from ..runtime.overlap import Argument, Guard
from ..runtime.program import Array
from . import views
from .controls import GemmControls
from .encodings import Encoding
from .geometry import Direction, Shapes, Window, with_channels_last
from .matrices import batched, broadcast
from .offers import OFFERS, Kind, Offer
from .problem import Remembering, shapes_of
from .tables import Size


@dataclass(frozen=True)
class ConvProblem(Remembering):
    """Images are (N, C, *spatial) and filters (K, C / groups, *spatial).

    | `direction` | `a`                   | `b`                   | The epilogue's arrays are like |
    |-------------|-----------------------|-----------------------|--------------------------------|
    | fprop       | the input             | the filter            | the output                     |
    | dgrad       | the output's gradient | the filter            | the input                      |
    | wgrad       | the input             | the output's gradient | the filter                     |

    The other fields are as in a `GemmProblem`.
    """

    direction: Direction
    shapes: Shapes
    a: Argument
    b: Argument
    prologue: Prologue | None
    """Of `a`. Its scale and its bias are `Argument`s."""
    graph: Graph
    inputs: Mapping[str, Argument]
    scalars: Mapping[str, int]
    outputs: Mapping[str, Argument]
    merges: bool
    controls: GemmControls
    indices: Mapping[str, Argument]
    """By label, an (N, *spatial) table for each image that is gathered or scattered. Its array is (rows, C)."""
    out_encodings: Mapping[str, Encoding]
    """By name, for the one output that may be quantised. Its array is then its bytes, as a matrix of
    (W, channels, the other axes), or of (rows, channels, 1) if it is scattered."""

    @classmethod
    def pose(
        cls,
        direction: Direction,
        shapes: Shapes,
        operands: tuple[Argument, Argument],
        prologue: Prologue | None,
        graph: Graph,
        inputs: Mapping[str, Argument | int],
        outputs: Mapping[str, Argument],
        merges: bool,
        controls: GemmControls,
        indices: Mapping[str, tuple[Argument, Array]],
        encodings: Mapping[str, Encoding],
    ) -> ConvProblem:
        """From arrays as the caller has them. One among the `indices` comes with the shape of what is picked, and its
        entry has its table and the array that lies in memory. An output among the `encodings` has its channels last."""
        offer_of(*operands)
        if prologue:
            _check_prologue(prologue, operands[0], shapes.operands(direction)[0][1])
        shape, full = shapes.given_result(direction), shapes.result(direction)

        def stored(x: Argument, whole: tuple[int, ...], steps: views.Steps = ()) -> Argument:
            if x.label not in indices:
                return x._replace(array=broadcast(views.viewed(x.label, x.array, steps), whole))
            if x.array.shape != whole or any(step != "broadcast" for step, _ in steps):
                raise ValueError(
                    f"`{x.label}` is indexed, and picks {x.array.shape}. It must pick all of the batch {whole}, and "
                    "not be broadcast, reduced, permuted or reshaped"
                )
            return x._replace(array=indices[x.label][1])

        found = views.frames(graph, shape, shapes_of(inputs))
        encoded = {name: encodings[x.label] for name, x in outputs.items() if x.label in encodings}
        for name, node, reduction in (x for x in graph.outputs if x.name in encoded):
            _check_quantized(outputs[name], direction, shapes, bool(reduction or found[node].back), indices)
        views.check_outputs(graph, found, shape, shapes_of(outputs) | dict.fromkeys(encoded, shape))
        graph, aliases, seen = views.resolve(graph, found, shape)
        sources = {alias: (inputs[name], steps) for alias, (name, steps) in aliases.items()}
        read = {name: stored(x, full, steps) for name, (x, steps) in sources.items() if isinstance(x, Argument)}
        written = {}
        for (name, _, _), steps in zip(graph.outputs, seen, strict=True):
            if name in encoded:
                written[name], encoded[name] = _as_matrix(outputs[name], encoded[name], indices)
            else:
                written[name] = stored(outputs[name], full, steps)
        a, b = map(stored, operands, shapes.operands(direction))
        for x in (*read.values(), *written.values()) if direction == "wgrad" else (b,):
            if x.label in indices:
                raise ValueError(f"`{x.label}` has a filter's shape, and only images can be indexed; gather it first")
        tables = {label: table for label, (table, _) in indices.items()}
        scalars = {name: x for name, (x, _) in sources.items() if isinstance(x, int)}
        return cls(direction, shapes, a, b, prologue, graph, read, scalars, written, merges, controls, tables, encoded)

    @property
    def windows(self) -> tuple[Window, ...]:
        return self.shapes.windows

    @property
    def groups(self) -> int:
        return self.shapes.groups

    @property
    def size(self) -> Size:
        """M, N, K and the batches of a GEMM that has as many multiplications."""
        (n, _, *pixels), (k, c, *taps), groups = self.shapes.output, self.shapes.filter, self.groups
        rows, features, depth = n * prod(pixels), k // groups, c * prod(taps)
        sizes = {"fprop": (rows, features, depth), "dgrad": (rows, depth, features), "wgrad": (features, depth, rows)}
        return *sizes[self.direction], groups

    @property
    def is_empty(self) -> bool:
        return prod(self.shapes.result(self.direction)) == 0

    @property
    def reduces(self) -> bool:
        return self.graph.reduces

    @property
    def stored(self) -> Argument | None:
        """The first output that is not a reduction."""
        return next((self.outputs[name] for name, _, reduction in self.graph.outputs if not reduction), None)

    @property
    def out_format(self) -> Format | None:
        return next((encoding.format for encoding in self.out_encodings.values()), None)

    @property
    def kinds(self) -> dict[str, Kind]:
        return {x.label: x.array.dtype for x in (self.a, self.b)}

    @property
    def factors(self) -> list[Argument]:
        """The prologue's arrays."""
        return [x for x in (self.prologue.scale, self.prologue.bias) if x] if self.prologue else []

    def guard(self, fresh: set[int]) -> Guard:
        """`fresh` has the slots of outputs that the call allocates, which overlap nothing."""
        written = []
        for name, _, reduction in self.graph.outputs:
            array = (out := self.outputs[name]).array
            kept = tuple(
                1 if reduction and step == 0 else n for n, step in zip(array.shape, array.strides, strict=True)
            )
            written += [out._replace(array=array._replace(shape=kept))] * (out.slot not in fresh)
        read = [self.a, self.b, *self.factors, *self.indices.values()]
        for name, x in (part for encoding in self.out_encodings.values() for part in encoding.parts.items()):
            (written if name == "scale" else read).extend([x] * (x.slot not in fresh))
        return Guard(written, read, list(self.inputs.values()))


def offer_of(a: Argument, b: Argument) -> Offer:
    if (a.array.dtype, b.array.dtype) not in OFFERS:
        raise TypeError(
            f"`{a.label}` is {a.array.dtype.name} and `{b.label}` is {b.array.dtype.name}, and they must be both bf16, "
            "both f16, both f32, both f64, or each i8 or u8. Convert them"
        )
    return OFFERS[a.array.dtype, b.array.dtype]


def _check_quantized(
    out: Argument, direction: Direction, shapes: Shapes, is_rearranged: bool, indexed: Container[str]
) -> None:
    if is_rearranged:
        raise ValueError(f"`{out.label}` is quantised, so it must not be reduced, permuted or reshaped")
    shape = shapes.given_result(direction)
    wanted = shapes.result(direction) if out.label in indexed else with_channels_last(shape, len(shapes.windows))
    if out.array.shape != wanted:
        raise ValueError(
            f"`{out.label}` is {out.array.shape}, and must be {wanted}. A quantised result has its blocks along the "
            f"channels of {shape}, which are its last axis"
        )
    if direction == "wgrad" and shapes.groups > 1 == shape[1]:
        raise ValueError(
            f"`{out.label}` is quantised along axis 1 of {shape}, so each element would have a scale of its own; "
            "store it in a float type"
        )


def _as_matrix(
    out: Argument, encoding: Encoding, indices: Mapping[str, tuple[Argument, Array]]
) -> tuple[Argument, Encoding]:
    array = indices[out.label][1] if out.label in indices else out.array
    *batch, rows, channels = array.shape
    matrix = out._replace(array=batched(out.label, array, tuple(batch), (rows, channels)))
    return encoding.stored(matrix, along="the channels"), encoding.batched(tuple(batch))


def _check_prologue(prologue: Prologue, a: Argument, channels: int) -> None:
    if not a.array.dtype.is_float:
        raise TypeError(
            f"`{a.label}` is {a.array.dtype.name}, and only floats take `input_scale`, `input_bias` or "
            "`input_activation`; fold the scale into `alpha` or the weights"
        )
    for label, _, array in filter(None, (prologue.scale, prologue.bias)):
        if array.shape != (channels,):
            raise ValueError(
                f"`{label}` is {array.shape}, and must be ({channels},): one for each channel of `{a.label}`"
            )
        if (array.dtype, array.dtype) not in OFFERS or not array.dtype.is_float:
            raise TypeError(f"`{label}` is {array.dtype.name}, and must be bf16, f16, f32 or f64; convert it")
