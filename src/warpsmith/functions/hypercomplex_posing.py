"""From a `HypercomplexRecipe` and its arguments to their problem, with every check."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from ..dtypes import DType, any_dtype, bf16, f16, f32, f64, is_number, quaternion
from ..operators import views
from ..operators.controls import GemmControls
from ..operators.hypercomplex.convolution import lowered
from ..operators.hypercomplex.problem import HypercomplexProblem
from ..parts.hypercomplex.epilogue import part_name
from ..runtime import lists
from ..runtime.frameworks import NeedsIntegration, common
from ..runtime.overlap import Argument
from ..runtime.program import Array
from .hypercomplex_requests import HypercomplexRecipe
from .images import has_channels_last
from .posing import Options, Posed, as_matrices


def pose_by_parts(recipe: HypercomplexRecipe, given: tuple[Any, ...], options: Options) -> Posed:
    seen, controls = _Parts(recipe, given), GemmControls(*options[1:])
    if controls.precision == "bf16x9":
        raise ValueError("`precision` is 'bf16x9', which is only for real products; use '3xtf32'")
    problem = (seen.convolution if recipe.geometry else seen.product)(options[0], controls)
    return Posed(problem, seen.framework, seen.device, seen.allocators)


class _Parts:
    """Each argument as its one interleaved array, its planes, or the slots of its numbers."""

    def __init__(self, recipe: HypercomplexRecipe, given: tuple[Any, ...]) -> None:
        self.recipe, self.given, self.parts = recipe, given, len(recipe.signs)
        self.is_planar, labels = recipe.returns_all, recipe.labels
        self.terms = {name: own for name, own in recipe.slots.items() if name not in ("a", "b", "out")}
        self.numbers = {i for own in self.terms.values() if all(is_number(given[i]) for i in own) for i in own}
        operands = recipe.slots["a"][0], recipe.slots["b"][0]
        slots = [i for i, x in enumerate(given) if i in operands or not (x is None or i in self.numbers)]
        entries = {slot: lists.entries_of(labels[slot], given[slot]) for slot in slots}
        self.framework, self.device = common({label: x for each in entries.values() for label, x in each.items()})
        for slot, label, x in ((slot, *entry) for slot, each in entries.items() for entry in each.items()):
            try:
                self.framework.refuse_gradient(x, label)
            except NeedsIntegration as error:  # whose backward pass would take them for reals
                raise ValueError(str(error)) from None
            if slot in recipe.slots["out"]:
                self.framework.require_writable(x, label)
        self.arrays = {name: [self._argument(i) for i in own if i in entries] for name, own in recipe.slots.items()}
        self.element = self.arrays["a"][0].array.dtype
        for name, planes in self.arrays.items():
            self._check(name, planes)
        self.allocators: dict[int, Callable[[Any], Any]] = {}

    def product(self, out_dtype: Any, controls: GemmControls) -> HypercomplexProblem:
        lefts, rights = self.arrays["a"], {part_name("b", p): x for p, x in enumerate(self.arrays["b"])}
        first, weights, shape = as_matrices(lefts[0], rights)
        inputs, scalars = self._inputs(shape)
        # While it is posed, an interleaved array stands for each of its parts.
        further = {part_name(name, p): x for name, x in inputs.items() for p in range(x.array.dtype.parts)}
        epilogue = self.recipe.graph, further | scalars, self._outputs(shape, out_dtype)
        problem: Any = HypercomplexProblem.pose(first, weights, shape, *epilogue, False, controls, {}, {}, None)
        alike = (x._replace(array=problem.a.array._replace(address=x.array.address)) for x in lefts[1:])
        twins = {part_name("a", p): x for p, x in enumerate(alike, 1)}
        read = {name: problem.inputs[name] for name in inputs}
        return replace(problem, inputs=read, twins=twins, signs=self.recipe.signs)  # type: ignore[no-any-return]

    def convolution(self, out_dtype: Any, controls: GemmControls) -> HypercomplexProblem:
        assert self.recipe.geometry
        (image,), (weight,) = self.arrays["a"], self.arrays["b"]
        if len(image.array.shape) != 4:
            raise ValueError(f"`{image.label}` is {(*image.array.shape, 4)}, and must be (N, C, H, W, 4)")
        shapes = self.recipe.geometry.shapes(*((x.label, x.array.shape) for x in (image, weight)))
        for label, slot, bias in self.arrays.get("bias", ()):
            if bias.shape != shapes.filter[:1]:
                raise ValueError(f"`bias` is {(*bias.shape, 4)}, and must be {(shapes.filter[0], 4)}, as (K, 4)")
            self.arrays["bias"] = [Argument(label, slot, views.viewed(label, bias, (("reshape", (-1, 1, 1)),)))]
        order = (0, 2, 3, 1) * any(has_channels_last(*x.array[2:], 2) for x in (image, weight))
        epilogue = self.recipe.graph, *self._inputs(shapes.output), self._outputs(shapes.output, out_dtype, order)
        problem = HypercomplexProblem(image, {"b": weight}, *epilogue, False, controls, signs=self.recipe.signs)
        return lowered(problem, shapes)

    def _argument(self, slot: int) -> Argument:
        label, x, is_real = self.recipe.labels[slot], self.given[slot], self.is_planar or self.parts == 4
        array = (lists if type(x) is list else self.framework).describe(x, label, is_real)
        array = _as_quaternions(label, array) if self.parts == 4 else array
        if array.address % (size := array.dtype.itemsize) and 0 not in array.shape:
            raise ValueError(f"`{label}` must start at a multiple of its elements' {size} bytes; copy it")
        return Argument(label, slot, array)

    def _check(self, name: str, planes: list[Argument]) -> None:
        if not planes:
            return
        (label, _, first), (a, _, _) = planes[0], self.arrays["a"][0]
        if len(planes) != 1 + self.is_planar or (first.dtype.parts == 1) != self.is_planar:
            kind = "a pair of real planes" if self.is_planar else "one complex array"
            raise TypeError(f"`{label}` must be {kind}. A call takes only complex arrays, or only `(real, imag)` pairs")
        if first.dtype is not self.element and (name == "b" or not self.is_planar):
            raise TypeError(f"`{a}` is {self.element.name} and `{label}` is {first.dtype.name}; convert one of them")
        if first.dtype.part not in (f16, bf16, f32, f64):
            raise TypeError(f"`{label}` is {first.dtype.name}, and must be f16, bf16, f32 or f64; convert it")
        for other, _, second in planes[1:]:
            if second[1:] != first[1:]:
                layouts = [f"{x.dtype.name} {x.shape} with strides {x.strides}" for x in (first, second)]
                raise ValueError(f"`{label}` is {layouts[0]} and `{other}` is {layouts[1]}; they must be alike")

    def _inputs(self, shape: tuple[int, ...]) -> tuple[dict[str, Argument], dict[str, int]]:
        """The epilogue's arrays, and the slots of its numbers, by their names in the graph."""
        arrays = {part_name(name, p): x for name in self.terms for p, x in enumerate(self.arrays[name])}
        for label, _, array in arrays.values():
            views.check_broadcast(label, array.shape, "the result's elements", shape)
        slots = ((name, p, slot) for name, own in self.terms.items() for p, slot in enumerate(own))
        return arrays, {part_name(name, p): slot for name, p, slot in slots if slot in self.numbers}

    def _outputs(self, shape: tuple[int, ...], out_dtype: Any, order: tuple[int, ...] = ()) -> dict[str, Argument]:
        planes = self.arrays["out"]
        element = self._out_type(out_dtype, planes[0] if planes else None)
        for slot in () if planes else self.recipe.slots["out"][: 1 + self.is_planar]:
            label = self.recipe.labels[slot]
            if element is quaternion:
                array, self.allocators[slot] = self.framework.fresh((*shape, 4), f32, order and (*order, len(shape)))
                array = _as_quaternions(label, array)
            else:
                array, self.allocators[slot] = self.framework.fresh(shape, element, ())
            planes.append(Argument(label, slot, array))
        if planes[0].array.shape != shape:
            raise ValueError(f"`{planes[0].label}` has {planes[0].array.shape} elements, and must have {shape}")
        return {part_name("out", p): planes[p % len(planes)] for p in range(self.parts)}

    def _out_type(self, asked: Any, out: Argument | None) -> DType:
        element = any_dtype(asked) if asked is not None else out.array.dtype if out else self.element
        if out and element is not out.array.dtype:
            raise TypeError(
                f"`out_dtype` is {element.name} and `{out.label}` is {out.array.dtype.name}; leave out `out_dtype`"
            )
        allowed = (self.element, f32) if self.element.width == 16 else (self.element,)
        if element not in allowed:
            names = " or ".join(x.name for x in allowed)
            raise TypeError(f"`{out.label if out else 'out_dtype'}` must be {names}, not {element.name}")
        return element


def _as_quaternions(label: str, array: Array) -> Array:
    if array.dtype is not f32 or array.shape[-1:] != (4,):
        raise TypeError(f"`{label}` is {array.dtype.name} {array.shape}, and quaternions are f32 with a last axis of 4")
    (*shape, _), (*strides, step) = array.shape, array.strides
    if 0 not in shape and (step != 1 or any(stride % 4 for n, stride in zip(shape, strides, strict=True) if n > 1)):
        raise ValueError(
            f"`{label}` has strides {array.strides}, and each quaternion must be 16 aligned bytes; copy it"
        )
    return Array(array.address, quaternion, tuple(shape), tuple(stride // 4 for stride in strides))
