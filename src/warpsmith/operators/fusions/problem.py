"""A fusion's arrays and numbers, checked against a table of their roles."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from itertools import zip_longest
from typing import TYPE_CHECKING, Any, ClassVar, Literal, NamedTuple, Self

from ...dtypes import DType, bf16, f16, f32, f64, i32, i64
from ...errors import either
from ...formats import REAL_SCALES
from ...runtime.overlap import Argument, Guard
from ...runtime.program import Array
from ..controls import GemmControls
from ..forms import Form
from ..matrices import batched, batches_of
from ..offers import offer_for
from ..problem import Remembering
from ..views import check_broadcast

if TYPE_CHECKING:
    from .steps import Steps

Shape = tuple[Any, ...]
FUSIONS: dict[str, type[FusedProblem]] = {}
"""By the name of the public function."""


class Role(NamedTuple):
    """What one argument is for.

    | `use`       | It is                                                                     |
    |-------------|---------------------------------------------------------------------------|
    | "operand"   | multiplied. It ends with its `axes`, and those before them are the batch's |
    | "input"     | None, or an array that broadcasts to the batch and its `axes`             |
    | "factor"    | the same, or a number                                                     |
    | "number"    | one that is not negative                                                  |
    | "table"     | None, or a vector of integers, which the fusion itself makes sense of     |
    | "result"    | written. It has the batch and its `axes`                                  |
    """

    use: Literal["operand", "input", "factor", "number", "table", "result"]
    axes: str = ""
    types: tuple[DType, ...] = ()
    """Those that it may have, where they do not follow from the operands'. A new result has the first."""
    default: float | None = None


@dataclass(frozen=True)
class FusedProblem(Remembering):
    """A subclass is one fusion. Its arrays are (rows, columns, batch), where a vector has one column."""

    FUNCTION: ClassVar[str]
    ROLES: ClassVar[Mapping[str, Role]]
    """By the function's names, in the order of their slots. Results come last, as the function returns them."""
    Options: ClassVar[Any]
    """A frozen dataclass of the function's other keywords, which checks them."""
    TYPES: ClassVar[tuple[DType, ...]] = bf16, f16, f32
    """Of the operands."""
    IN_PLACE: ClassVar[tuple[str, ...]] = ()
    """The inputs that a result may be."""
    METHODS: ClassVar[tuple[str, ...]]
    """The ways that it can be `solve`d."""
    GEMMS: ClassVar[int] = 1
    """How many of its products have a configuration of their own."""
    CONVOLVES: ClassVar[bool] = False
    """Whether those are convolutions. Its arrays then keep their axes."""

    matrices: Mapping[str, Argument]
    numbers: Mapping[str, int]
    """Their slots."""
    options: Any
    controls: GemmControls

    def __init_subclass__(cls) -> None:
        if "FUNCTION" in vars(cls):
            FUSIONS[cls.FUNCTION] = cls

    # For each fusion

    @classmethod
    def returned(cls, options: Any) -> list[str]:
        """The results that a call has."""
        return [name for name, role in cls.ROLES.items() if role.use == "result"]

    @classmethod
    def further_sizes(cls, sizes: Mapping[str, Any], options: Any) -> dict[str, Any]:
        """From the operands' sizes, those that only results have. Raises ValueError if the options do not suit them."""
        return {}

    @classmethod
    def result_types(cls, name: str, operands: DType) -> tuple[DType, ...]:
        return cls.ROLES[name].types or offer_for({"a": operands, "b": operands}).out_dtypes

    def objection(self, method: str) -> str | None:
        """Why it cannot be solved that way."""
        return None

    def solve(self, method: str, steps: Steps) -> None:
        raise NotImplementedError

    # Posing

    @classmethod
    def operand_names(cls) -> list[str]:
        return [name for name, role in cls.ROLES.items() if role.use == "operand"]

    @classmethod
    def read_names(cls) -> list[str]:
        """Of all but the results."""
        return [name for name, role in cls.ROLES.items() if role.use != "result"]

    @classmethod
    def options_in(cls, named: Mapping[str, Any]) -> Any:
        return cls.Options(**{x.name: named[x.name] for x in fields(cls.Options) if x.name in named})

    @classmethod
    def shapes(cls, read: Mapping[str, Array], options: Any) -> dict[str, Shape]:
        """What each array is or broadcasts to, results included. Raises for those that do not fit together."""
        operands = {name: read[name] for name in cls.operand_names()}
        cls._check_types(operands, read)
        batch, sizes = cls._sizes({name: x.shape for name, x in operands.items()})
        sizes |= cls.further_sizes(sizes, options)
        shapes = {x: (*batch, *(sizes[axis] for axis in cls.ROLES[x].axes)) for x in (*read, *cls.returned(options))}
        for name in (name for name in read if name not in operands):
            check_broadcast(name, read[name].shape, cls._spelled(name), shapes[name])
        if any(0 not in shapes[name] for name in cls.returned(options)):
            for axis in (axis for axis, size in sizes.items() if axis != "k" and size == 0):
                name = next(name for name in operands if axis in cls.ROLES[name].axes)
                raise ValueError(f"`{name}` is {read[name].shape}, and its {axis.upper()} must not be 0; skip the call")
        return shapes

    @classmethod
    def pose(cls, arrays: Mapping[str, Argument], numbers: Mapping[str, int], options: Any, controls: Any) -> Self:
        """From arrays as the caller has them, with every result."""
        results = cls.returned(options)
        shapes = cls.shapes({name: x.array for name, x in arrays.items() if name not in results}, options)
        operands, matrices = next(iter(arrays.values())).array.dtype, {}
        for name, (label, slot, array) in arrays.items():
            if name in results and array.shape != shapes[name]:
                raise ValueError(f"`{label}` is {array.shape}, and must be {shapes[name]}")
            if name in results and array.dtype not in (allowed := cls.result_types(name, operands)):
                raise TypeError(f"`{label}` is {array.dtype.name}, and must be {either(allowed)}")
            matrices[name] = Argument(label, slot, cls._arranged(name, arrays[name], shapes))
        return cls(matrices, numbers, options, controls)

    @classmethod
    def _arranged(cls, name: str, given: Argument, shapes: Mapping[str, Shape]) -> Array:
        """As the problem holds it."""
        array, shape = given.array, shapes[name]
        if len(cls.ROLES[name].axes) == 1:
            shape, array = (*shape, 1), array._replace(shape=(*array.shape, 1), strides=(*array.strides, 0))
        return batched(given.label, array, shape[:-2], (shape[-2], shape[-1]))

    @classmethod
    def _check_types(cls, operands: Mapping[str, Array], read: Mapping[str, Array]) -> None:
        first, like = next(iter(operands.items()))
        for name, x in read.items():
            allowed = cls.TYPES if name == first else (like.dtype,) if name in operands else REAL_SCALES
            allowed = (*allowed, f64, i32, i64) if cls.ROLES[name].use == "factor" else allowed
            if x.dtype not in (allowed := cls.ROLES[name].types or allowed):
                why = f", as `{first}` is" * (name != first and name in operands)
                raise TypeError(f"`{name}` is {x.dtype.name}, and must be {either(allowed)}{why}; convert it")

    @classmethod
    def _sizes(cls, shapes: Mapping[str, Shape]) -> tuple[Shape, dict[str, Any]]:
        """The operands' batch, and the size of each of their other axes."""
        batch: Shape = ()
        known: dict[str, tuple[str, Any]] = {}
        for name, shape in shapes.items():
            axes, rule = cls.ROLES[name].axes, f"`{name}` is {shape}, and must be {cls._spelled(name)}"
            if len(shape) < len(axes):
                raise ValueError(f"{rule}; give it {len(axes)} axes or more")
            for axis, extent in zip(axes, shape[-len(axes) :], strict=True):
                other, wanted = known.setdefault(axis, (name, extent))
                if extent != wanted:
                    advice = f"; pass `{name}.mT` of a weight that is stored as in `torch.nn.Linear`"
                    raise ValueError(f"{rule}, where {axis.upper()} is {wanted} as in `{other}`{advice}")
            pairs = list(zip_longest(batch[::-1], shape[: -len(axes)][::-1], fillvalue=1))
            if any(one != 1 and other != 1 and one != other for one, other in pairs):
                raise ValueError(f"{rule}, whose batch axes broadcast with {batch}: each must be equal in both, or 1")
            batch = tuple(other if one == 1 else one for one, other in pairs)[::-1]
        return batch, {axis: extent for axis, (_, extent) in known.items()}

    @classmethod
    def _spelled(cls, name: str) -> str:
        return f"(..., {', '.join(cls.ROLES[name].axes.upper())})"

    # Once posed

    def __getitem__(self, name: str) -> Argument:
        return self.matrices[name]

    def given(self, **names: str) -> dict[str, Argument | int]:
        """Those of the named inputs that the call has, each under its keyword. A number is its slot."""
        everything: dict[str, Argument | int] = {**self.matrices, **self.numbers}
        return {keyword: everything[name] for keyword, name in names.items() if name in everything}

    @property
    def sizes(self) -> dict[str, int]:
        """By axis."""
        each = (zip(self.ROLES[name].axes, x.array.shape, strict=False) for name, x in self.matrices.items())
        return {axis: extent for pairs in each for axis, extent in pairs}

    @property
    def batches(self) -> int:
        return batches_of(next(iter(self.matrices.values())).array)

    @property
    def operands(self) -> list[Argument]:
        return [self[name] for name in self.operand_names()]

    @property
    def written(self) -> list[Argument]:
        return [self[name] for name in self.returned(self.options)]

    @property
    def read(self) -> list[Argument]:
        return [x for name, x in self.matrices.items() if self.ROLES[name].use != "result"]

    @property
    def form(self) -> Form:
        """Raises ValueError if the operands have no such precision."""
        operands = {x.label: x.array.dtype for x in self.operands}
        return Form.of_kinds(operands, self.written[0], None, self.controls.precision)

    @property
    def is_empty(self) -> bool:
        return all(0 in x.array.shape for x in self.written)

    def guard(self, fresh: set[int]) -> Guard:
        """`fresh` has the slots of results that the call allocates, which overlap nothing."""
        replaceable = [self[name] for name in self.IN_PLACE if name in self.matrices]
        written = [x for x in self.written if x.slot not in fresh]
        return Guard(written, [x for x in self.read if x not in replaceable], replaceable)

    def with_arrays(self, arrays: Mapping[int, Array]) -> Self:
        """The same work on other matrices, which are given by slot."""
        return replace(self, matrices={name: x._replace(array=arrays[x.slot]) for name, x in self.matrices.items()})

    def __str__(self) -> str:
        sizes = [self.batches] * (self.batches > 1) + [*self.sizes.values()]
        return f"{self.FUNCTION} of {' x '.join(map(str, sizes))}"


def check_flag(name: str, value: object) -> None:
    if getattr(value, "ndim", 0) or value not in (True, False):
        raise TypeError(f"`{name}` must be True or False, not {value!r}")
