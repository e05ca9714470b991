"""A convolution, and then one of 1 x 1."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar

from ...runtime.overlap import Argument
from ...runtime.program import Array
from ..conv_problem import ConvProblem
from ..geometry import Geometry, Shapes, Window
from ..lowering import is_beyond_tma, lowered, lowered_with_halo
from ..matrices import broadcast, first_batch
from ..plans import LINE
from ..problem import GemmProblem
from ..views import check_broadcast
from .chain import Chain, ChainOptions, Products
from .problem import Role, Shape
from .steps import Steps, arrays_and_numbers

_ONE_TAP = Window(1, 1, 1, 0, 0)


@dataclass(frozen=True)
class ChainedConvOptions(ChainOptions):
    stride: Any = 1
    padding: Any = 0
    dilation: Any = 1
    groups: int = 1

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("stride", "padding", "dilation"):  # each has one spelling, as tuning keys hold it
            if not isinstance(steps := getattr(self.geometry, name), str):
                object.__setattr__(self, name, steps[0] if steps in (steps[:1], steps[:1] * 2) and steps else steps)

    @property
    def geometry(self) -> Geometry:
        return Geometry.of("fprop", self.stride, self.padding, self.dilation, self.groups, rank=2)


class ChainedConv(Chain):
    """Its images have a batch, whether or not the caller's do."""

    FUNCTION, Options, CONVOLVES = "chained_conv2d", ChainedConvOptions, True
    ROLES: ClassVar = {
        "input": Role("operand", "bchw"),
        "weight0": Role("operand", "nkrs"),
        "weight1": Role("operand", "pn"),
        "alpha0": Role("factor", "bnyx"),
        "bias0": Role("input", "bnyx"),
        **dict.fromkeys(("alpha1", "beta"), Role("factor", "bpyx")),
        **dict.fromkeys(("c", "bias1"), Role("input", "bpyx")),
        "out": Role("result", "bpyx"),
    }

    @classmethod
    def shapes(cls, read: Mapping[str, Array], options: Any) -> dict[str, Shape]:
        operands = {name: read[name] for name in cls.operand_names()}
        cls._check_types(operands, read)
        image, first, second = ((name, x.shape) for name, x in operands.items())
        hidden, n = options.geometry.shapes(image, first).given_result("fprop"), first[1][0]
        if second[1][1:] != (n, 1, 1):
            raise ValueError(f"`weight1` is {second[1]}, and must be (P, {n}, 1, 1), as `weight0` has {n} filters")
        out = (*hidden[:-3], second[1][0], *hidden[-2:])
        if n == 0 and 0 not in out:
            raise ValueError(f"`weight0` is {first[1]}, and must have a filter at least; skip the call")
        shapes = dict((image, first, second), out=out)
        for name in (name for name in read if name not in operands):
            shape, shapes[name] = read[name].shape, hidden if name.endswith("0") else out
            if not name.startswith("bias"):
                check_broadcast(name, shape, cls._spelled(name), shapes[name])
            elif shape != (channels := shapes[name][-3:-2]):
                raise ValueError(f"`{name}` is {shape}, and must be {channels}: one for each channel of {shapes[name]}")
        return shapes

    @classmethod
    def _arranged(cls, name: str, given: Argument, shapes: Mapping[str, Shape]) -> Array:
        array = given.array
        if name.startswith("bias"):
            array = array._replace(shape=(*array.shape, 1, 1), strides=(*array.strides, 0, 0))
        return broadcast(array, (1, *shapes[name])[-4:])

    @classmethod
    def _spelled(cls, name: str) -> str:
        return "the first convolution's result" if name.endswith("0") else "the result"

    @property
    def batches(self) -> int:
        return 1

    def solve(self, method: str, steps: Steps) -> None:
        b, n, y, x = self._shapes.output
        rows = steps.matrix("hidden", self["input"].array.dtype, b * y * x, n, 1)
        for which, convolution in enumerate(self.remembered(rows.slot, lambda: self._apart(rows))):
            steps.convolve(which, convolution)
        steps.traffic = self.traffic

    def _apart(self, rows: Argument) -> tuple[ConvProblem, ConvProblem]:
        """With those `rows` as the hidden image's pixels."""
        shapes, weight1, out = self._shapes, self["weight1"], self["out"]
        (y, x), pixel = shapes.output[2:], rows.array.strides[0]
        hidden = rows._replace(array=Array(0, rows.array.dtype, shapes.output, (y * x * pixel, 1, x * pixel, pixel)))
        pointwise = Shapes(shapes.output, weight1.array.shape, out.array.shape, (_ONE_TAP,) * 2, 1)
        first = self._convolution(0, shapes, self["input"], self["weight0"], hidden)
        return first, self._convolution(1, pointwise, hidden, weight1, out)

    def on_chip(self, by_tma: bool, taps: int = 0) -> Products | str:
        return self.remembered(("products", by_tma, taps), lambda: self._on_chip(by_tma, taps))

    def _on_chip(self, by_tma: bool, taps: int) -> Products | str:
        """The result is lowered as that of the first convolution would be if it had P filters, which gives it the same
        rows. Their order depends on the result's strides, so the hidden values are given those too."""
        shapes, weight0, weight1, out = self._shapes, self["weight0"], self["weight1"], self["out"]
        if shapes.groups > 1:
            return f"a block needs all of a pixel's channels, and groups={shapes.groups} would part them"

        def as_gemm(which: int, filters: int) -> GemmProblem | None:
            weight = _seen_as(weight0, (filters, *shapes.filter[1:]))
            result = _seen_as(out, (shapes.output[0], filters, *shapes.output[2:]))
            own = shapes._replace(filter=weight.array.shape, output=result.array.shape)
            problem = self._convolution(which, own, self["input"], weight, result)
            return lowered_with_halo(problem, taps) if taps else lowered(problem, by_tma)

        p, n = weight1.array.shape[:2]
        if not ((first := as_gemm(0, n)) and (second := as_gemm(1, p))):
            return f"it is for filters {taps} wide, with a stride of 1, little dilation and enough channels"
        if by_tma and is_beyond_tma(first):
            return "the stride, the padding or the dilation is beyond TMA's im2col mode"
        (m, _, _, batches), element = first.size, weight1.array.dtype
        hidden = Argument("hidden", out.slot, Array(0, element, (m, n, batches), (LINE, 1, m * LINE)))
        b = _seen_as(weight1._replace(array=first_batch(weight1.array)), (p, n, batches))
        kept = {label: x for label, x in second.unfoldings.items() if label not in (second.a.label, second.b.label)}
        return first, replace(second, a=hidden, weights={"b": b}, unfoldings=kept)

    @property
    def _shapes(self) -> Shapes:
        """Of the first convolution."""
        found: Shapes = self.options.geometry.shapes(*((name, self[name].array.shape) for name in ("input", "weight0")))
        return found

    def _convolution(
        self, which: int, shapes: Shapes, image: Argument, weight: Argument, result: Argument
    ) -> ConvProblem:
        graph, inputs = self.epilogues()[which]
        arrays, numbers = arrays_and_numbers(graph, inputs)
        outputs = {graph.outputs[0].name: result}
        return ConvProblem(
            "fprop", shapes, image, weight, None, graph, arrays, numbers, outputs, False, self.controls, {}, {}
        )


def _seen_as(x: Argument, shape: Shape) -> Argument:
    return x._replace(array=x.array._replace(shape=shape))
