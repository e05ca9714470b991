"""The types, precision and layouts that one built-in operator takes."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from functools import cache
from typing import Any, NamedTuple

from ..dtypes import DType, bf16, e4m3, f16, i32
from ..formats import FORMATS, Format
from ..parts.precision import FP8, Precision
from ..runtime.overlap import Argument
from . import encodings, offers
from .encodings import FormatConstraints
from .matrices import tma_modes
from .metadata import (
    DenseTensorConstraints,
    GemmOperandsMetadata,
    GroupedGemmOperandsMetadata,
    IndexPtrGroupedGemmOperandsMetadata,
    OperandsMetadata,
)
from .offers import OFFERS, Kind, check_out_dtype
from .problem import GemmProblem
from .quantized_outputs import OutputConstraints, format_of
from .scaled import ScaledOperand

_STRIDES = {"row": (0, 0, 1), "column": (0, 1, 0), "any": None}
_OFFSETS = DenseTensorConstraints(i32, None, 1)

_LISTED: list[tuple[Kind, Kind]] = [
    (e4m3, e4m3),
    (FORMATS["fp8_1x128"], FORMATS["fp8_128x128"]),
    *((FORMATS[name],) * 2 for name in ("fp8_row", "mxfp8", "mxfp4", "nvfp4")),
    *((replace(FORMATS[name], swizzled=True, global_scale=False),) * 2 for name in ("mxfp8", "mxfp4", "nvfp4")),
    *((bf16, FORMATS[name]) for name in ("int4_g128", "int8_row", "fp8_row", "mxfp4", "nvfp4")),
    (f16, replace(FORMATS["int4_g128"], scale=f16)),
]
"""The common quantised pairs, for listing. Arguments find operators for any pair."""


class Form(NamedTuple):
    """A layout is "row" or "column", aligned for TMA, or "any": such an input is repacked first if it has to be."""

    a_kind: Kind
    b_kind: Kind
    out_kind: Kind
    precision: Precision
    a: str = "any"
    b: str = "any"
    out: str = "any"
    groups: str = ""
    """The axes along which they differ, if there are any."""
    products: int = 1

    @classmethod
    def of(cls, problem: GemmProblem, out: Argument | None) -> Form:
        """The form that suits a problem best. Raises TypeError or ValueError if none takes it."""
        a, b, kinds = problem.a, problem.b, problem.kinds

        def layout(argument: Argument | None, by_mode: tuple[str, str]) -> str:
            return next((by_mode[mode] for mode in tma_modes(argument.array)), "any") if argument else "any"

        form = cls.of_kinds(kinds, out, problem.out_format, problem.controls.precision)
        form = form._replace(groups=problem.ragged, products=len(kinds) - 1)
        if not form.has_layouts:
            return form
        # Transposing the problem would put the weights in A's place, where few tiles have room for two.
        by_mode = "column" if len(problem.weights) == 1 else "any", "row"
        out_layout = "any" if problem.out_format else layout(out, by_mode)
        return form._replace(a=layout(a, ("column", "row")), b=layout(b, ("row", "column")), out=out_layout)

    @classmethod
    def of_kinds(
        cls, kinds: Mapping[str, Kind], out: Argument | None, out_format: Format | None, asked: str | None
    ) -> Form:
        """In any layout. `kinds` are the operands', by label, and `asked` names a precision."""
        offer, (a, *_, b) = offers.offer_for(kinds), kinds.values()
        out_kind = out_format or (out.array.dtype if out else offer.out_dtypes[0])
        check_out_dtype(offer, out_kind, out.label if out else "out")
        precision = next((one for one in offer.precisions if asked in (None, one.name)), None)
        if precision is None:
            names = " or ".join(repr(one.name) for one in offer.precisions) if offer.precisions[1:] else "left out"
            raise ValueError(f"`precision` is {asked!r}, and for {offers.name(a)} it must be {names}")
        return cls(a, b, out_kind, precision)

    @classmethod
    def every(cls, args: Any, layouts: Collection[str] = _STRIDES) -> Iterator[Form]:
        """With `args`, only those that might take them, and "any" only where no layout of its own will do.

        Without, integer and quantised operands come only with their default output, which keeps the list short.
        """
        if args is None:
            for (a, b), offer in OFFERS.items():
                for out, precision in itertools.product(
                    offer.out_dtypes[: 1 if a.is_integer else None], offer.precisions
                ):
                    yield from (
                        cls(a, b, out, precision, *rest) for rest in itertools.product(layouts, layouts, layouts)
                    )
            for pair in _LISTED:
                if found := offers.offer(*pair):
                    yield from (cls(*pair, found.out_dtypes[0], precision) for precision in found.precisions)
            return
        try:
            kinds = {"A": encodings.kind_of(args.A, -1), "B": encodings.kind_of(args.B, -2)}
            out_kind = format_of(args.out) if isinstance(args.out, ScaledOperand) else encodings.kind_of(args.out, -1)
            check_out_dtype(offer := offers.offer_for(kinds), out_kind, "out")
        except (TypeError, ValueError):
            return
        forms = [cls(kinds["A"], kinds["B"], out_kind, precision) for precision in offer.precisions]
        if forms[0].has_layouts:
            a_, b_, out_ = (
                next(one for one in layouts if one == "any" or _constraints(x.dtype, one).supports(x))
                for x in (args.A, args.B, args.out)
            )
            forms = [form._replace(a=a_, b=b_, out=out_) for form in forms]
        yield from forms

    @classmethod
    def every_grouped(cls, args: Any, layouts: Collection[str] = _STRIDES) -> Iterator[Form]:
        """The same for groups. Without `args` there are only those along M, in any layout and the default precision."""
        if args is None:
            usual = (form for form in cls.every(None, ["any"]) if form.is_default and form.out_kind in (bf16, f16))
            return (form._replace(groups="m") for form in usual)
        return (form._replace(groups=args.offsets_along) for form in cls.every(args, layouts))

    @property
    def has_layouts(self) -> bool:
        """Quantised operands are read with K contiguous, so their forms need not tell layouts apart."""
        return (self.a_kind, self.b_kind) in OFFERS

    @property
    def a_dtype(self) -> DType:
        return getattr(self.a_kind, "element", self.a_kind)  # type: ignore[arg-type]

    @property
    def b_dtype(self) -> DType:
        return getattr(self.b_kind, "element", self.b_kind)  # type: ignore[arg-type]

    @property
    def out_block(self) -> int:
        """The columns that share a scale in a quantised result, and 0 for any other."""
        return self.out_kind.block[1] if isinstance(self.out_kind, Format) else 0

    @property
    def formats(self) -> tuple[Format | None, Format | None]:
        """What the mainloop has to make of A and of B."""
        return offers.in_mainloop(self.a_kind), offers.in_mainloop(self.b_kind)

    @property
    def is_quantized(self) -> bool:
        """Whether it needs a mainloop that widens or scales."""
        return self.precision.widens or self.precision is FP8

    @property
    def is_default(self) -> bool:
        """Whether arguments that name no precision get this one."""
        offer = offers.offer(self.a_kind, self.b_kind)
        return offer is not None and self.precision is offer.precisions[0]

    def operands(self) -> OperandsMetadata:
        a, b = (
            FormatConstraints.of(kind, k_axis) if isinstance(kind, Format) else _constraints(kind, layout)
            for kind, layout, k_axis in ((self.a_kind, self.a, -1), (self.b_kind, self.b, -2))
        )
        kind = self.out_kind
        out = OutputConstraints.of(kind, -1) if isinstance(kind, Format) else _constraints(kind, self.out)
        if self.groups == "m":
            return GroupedGemmOperandsMetadata(a, b, out, _OFFSETS, self.precision.accumulator)
        if self.groups:
            return IndexPtrGroupedGemmOperandsMetadata(a, b, out, _OFFSETS, self.groups, self.precision.accumulator)
        return GemmOperandsMetadata(a, b, out, self.precision.accumulator)

    @property
    def types(self) -> str:
        """As an operator's name has them, with the precision unless that is the default."""
        names = [*dict.fromkeys(map(offers.name, (self.a_kind, self.b_kind))), offers.name(self.out_kind)]
        return ".".join(["_".join(names), *[self.precision.name] * (not self.is_default)])

    def __str__(self) -> str:
        return ".".join([self.types, f"{self.a}_{self.b}_{self.out}", *[f"groups_{self.groups}"] * bool(self.groups)])


@cache
def _constraints(element: DType, layout: str) -> DenseTensorConstraints:
    return DenseTensorConstraints(element, _STRIDES[layout], 1 if layout == "any" else 128 // element.width)
