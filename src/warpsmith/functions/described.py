"""The arrays that a call was given, and those that it is to make."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from ..dtypes import DType, dtype, f32, f64, is_number, u8
from ..formats import FORMATS, FP8, Format
from ..operators import offers, views
from ..operators.blueprints import blueprint, has_type
from ..operators.encodings import Encoding, describe
from ..operators.nested import Matrix
from ..operators.offers import Kind, Offer, check_out_dtype
from ..operators.problem import kinds_of
from ..operators.quantized_outputs import describe_fresh, describe_output, named_format
from ..operators.scaled import ScaledOperand
from ..operators.sparse.operand import Parts, SparseOperand
from ..operators.tables import Index, checked_table
from ..runtime import lists
from ..runtime.frameworks import common
from ..runtime.overlap import Argument
from ..runtime.program import Array, row_major
from .indexed import Grouped, Indexed
from .permuted import Permuted, describe_permuted
from .placeholders import arrays_in
from .recipes import Recipe


def first_array(given: Any) -> Any:
    while type(given) in (Indexed, Grouped, Permuted):
        given = given.array
    if isinstance(given, ScaledOperand | SparseOperand):
        return next(iter(given.arrays().values()))
    return given[0] if type(given) is list else given


class Described:
    """The arrays that a call was given, by slot, and what comes with them, by label."""

    def __init__(self, recipe: Recipe, given: tuple[Any, ...]) -> None:
        labels, first_input, first_output = recipe.labels, 1 + recipe.products, len(given) - len(recipe.graph.outputs)
        self.recipe, self.given = recipe, given
        entries = {
            slot: arrays_in(labels[slot], x)
            for slot, x in enumerate(given)
            if slot < first_input or not (is_number(x) if slot < first_output else x is None)
        }
        self.framework, self.device = common({label: x for each in entries.values() for label, x in each.items()})
        self.free_slot, self.first_input, self.first_output = len(given), first_input, first_output
        self.encodings: dict[str, Encoding] = {}
        self.indices: dict[str, Index] = {}
        self.permuted: dict[str, Matrix] = {}
        self.offsets: Argument | None = None
        self.sparse: Parts = {}
        for slot, each in entries.items():
            for label, x in each.items():
                self.framework.refuse_gradient(x, label)
                if slot >= first_output and not label.endswith(".index"):
                    self.framework.require_writable(x, label)
        self.arguments = {slot: self._argument(labels[slot], slot, given[slot]) for slot in entries}
        self.inputs = {name: self.arguments.get(i, i) for i, name in enumerate(recipe.graph.inputs, first_input)}
        """A number has its slot."""
        self.allocators: dict[int, Callable[[Any], Any]] = {}

    def outputs(
        self, shape: tuple[int, ...], frames: list[views.Frame], offer: Offer, out_dtype: Any
    ) -> dict[str, Argument]:
        """For a product of that `shape`. Those that the call is to make get their `allocators`."""
        recipe, given, arguments, encodings, first_output = (
            self.recipe,
            self.given,
            self.arguments,
            self.encodings,
            self.first_output,
        )
        is_held = first_output in arguments and not recipe.graph.outputs[0].reduction
        kind = _out_kind(out_dtype, offer, kinds_of([arguments[first_output]] if is_held else [], encodings))
        element = kind if isinstance(kind, DType) else offer.out_dtypes[0]
        if is_held and element in FP8:  # it may be held as bytes
            arguments[first_output] = (held := arguments[first_output])._replace(
                array=held.array._replace(dtype=element)
            )

        outputs, like = {}, first_array(given[0])
        for slot, (name, node, reduction) in enumerate(recipe.graph.outputs, first_output):
            full = shape if frames[node].back is None else frames[node].shape
            kept, returned = reduced_shapes(full, *recipe.axes[slot - first_output]) if reduction else (full, full)
            if given[slot] is None and slot == first_output and isinstance(kind, Format):
                array, encodings[name] = describe_fresh(kind, self._blocked(full), name, self.free_slot)
                self.allocators[slot] = blueprint(kind, array.shape, like).allocator(like)
            elif given[slot] is None:
                own = f32 if reduction and element is not f64 else element
                held_as = u8 if own in FP8 and not has_type(like, own) else own
                strides, self.allocators[slot] = self._fresh(kept, returned, held_as, not reduction and full == shape)
                array = Array(0, own, kept, strides)
            elif recipe.merges or (recipe.geometry and arguments[slot].label in encodings):
                # As in the operator API, its own shape says what is reduced, and the problem checks that.
                array = arguments[slot].array
            elif arguments[slot].array.shape == returned:
                array = views.viewed(name, arguments[slot].array, (("reshape", kept),))
            else:
                raise ValueError(f"`{name}` is {arguments[slot].array.shape}, and must be {returned}")
            outputs[name] = Argument(name, slot, array)
        return outputs

    def _blocked(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        """That of a new quantised result, whose blocks run along its last axis."""
        return shape or (1,)

    def _fresh(
        self, kept: tuple[int, ...], returned: tuple[int, ...], element: DType, is_whole: bool
    ) -> tuple[tuple[int, ...], Callable[[Any], Any]]:
        """A new output's strides, and its allocator. One that `is_whole` has the product's own shape."""
        return row_major(kept), self.framework.allocator(returned, element)

    def _argument(self, label: str, slot: int, x: Any) -> Argument:
        if type(x) is Grouped:
            argument, self.offsets = (
                self._argument(label, slot, x.array),
                checked_table(self._table("offsets", x.offsets)),
            )
            return argument
        if type(x) is Permuted:
            if self.recipe.geometry or self.recipe.products > 1 or type(self.given[0]) is Grouped:
                raise TypeError(f"`{label}` is Permuted, which only `matmul` takes; copy it")
            argument, self.permuted[label] = describe_permuted(x, self._argument(label, slot, x.array))
            return argument
        if type(x) is Indexed:
            return self._picked(self._argument(label, slot, x.array), self._table(f"{label}.index", x.index), x.axis)
        if isinstance(x, SparseOperand):
            return self._sparse(label, slot, x)
        if type(x) is not ScaledOperand:
            return Argument(label, slot, (lists if type(x) is list else self.framework).describe(x, label))
        if slot == self.first_output:
            argument, self.encodings[label] = describe_output(x, label, slot, self.free_slot)
        elif slot < self.first_input:
            argument, self.encodings[label] = describe(x, label, -2 if slot else -1, slot, self.free_slot)
        else:
            raise TypeError(
                f"`{label}` must be an array: only the operands and the first result may be a ScaledOperand. For the "
                "others there are `ws.dequantize` and `ws.quantize`"
            )
        self.free_slot += len(self.encodings[label].parts)
        return argument

    def _sparse(self, label: str, slot: int, x: SparseOperand) -> Argument:
        if x is not self.given[0] or slot or self.recipe.geometry or self.recipe.products > 1:
            raise TypeError(
                f"`{label}` is sparse, which only `matmul`'s `a` may be. For `x @ w.T`, pass `w` and `x.T`, and "
                "transpose the result"
            )
        (first, values), *others = x.arrays().items()
        if x.scaled:
            own, others = self._argument(label, slot, x.scaled), others[len(x.scaled.arrays()) - 1 :]
        else:
            own = Argument(f"{label}.{first}", slot, self.framework.describe(values, f"{label}.{first}"))
        self.sparse = {first: own} | {name: self._table(f"{label}.{name}", part) for name, part in others}
        stand_in: Argument = x.stand_in(label, self.sparse)
        return stand_in

    def _table(self, label: str, x: Any) -> Argument:
        self.free_slot += 1
        return Argument(label, self.free_slot - 1, self.framework.describe(x, label))

    def _picked(self, whole: Argument, table: Argument, axis: int) -> Argument:
        """With the shape that `numpy.take` would give."""
        (label, slot, array), table = whole, checked_table(table)
        shape, rank = list(array.shape), len(array.shape)
        if rank < 1 + (slot < self.first_input) or not -rank <= axis < rank or int(axis) % rank < rank - 2:
            raise ValueError(
                f"`{label}` is {array.shape} and is indexed along axis {axis}, which must be its rows or its columns. "
                "An operand must be a matrix; for a batch that lies anywhere, pass a list"
            )
        from_the_end = int(axis) % rank - rank
        self.indices[label] = Index(from_the_end + 2, table, shape[from_the_end])
        shape[from_the_end] = table.array.shape[0]
        return whole._replace(array=array._replace(shape=tuple(shape)))


def named_kind(asked: Any, label: str) -> Kind:
    try:
        return named_format(asked, label) if isinstance(asked, str) and asked in FORMATS else dtype(asked)
    except TypeError as error:
        raise TypeError(f"`{label}`: {error}; or a format of `ws.quantize`, such as 'mxfp8'") from None


def _out_kind(asked: Any, offer: Offer, given: dict[str, Kind]) -> Kind:
    """Of the first result. `given` has that of its destination, by label, if there is one."""
    if asked is None:
        return next(iter(given.values()), offer.out_dtypes[0])
    kind = named_kind(asked, "out_dtype")
    for label, held in given.items():
        plain = replace(held, swizzled=False, global_scale=False) if isinstance(held, Format) else held
        if plain != kind and not (held is u8 and kind in FP8):
            raise TypeError(
                f"`out_dtype` is {offers.name(kind)} and `{label}` is {offers.name(held)}; leave out `out_dtype`"
            )
    check_out_dtype(offer, kind, "out_dtype")
    return kind


def reduced_shapes(shape: tuple[int, ...], axis: Any, keepdims: bool) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """With ones for the reduced axes, and as the caller gets it."""
    axes = np.lib.array_utils.normalize_axis_tuple(range(len(shape)) if axis is None else axis, len(shape), "axis")
    kept = tuple(1 if i in axes else extent for i, extent in enumerate(shape))
    return kept, kept if keepdims else tuple(extent for i, extent in enumerate(shape) if i not in axes)
