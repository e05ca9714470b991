"""Which calls are checked on a card, and with which operators: as few as cover every subject."""

from collections.abc import Hashable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import product
from math import isqrt
from typing import Any, NamedTuple

from ...dtypes import i32
from ...formats import FP8
from ...functions.grouped import grouped_matmul
from ...functions.placeholders import operand, packed
from ...lang.tma import PaddingMap
from ...operators import selection, subjects
from ...operators.builtin import BuiltinGemm
from ...operators.general import GeneralGemm
from ...operators.offers import OFFERS
from ...runtime.frameworks import Device
from .. import requests
from ..epilogue_text import EpilogueText
from ..gemm import Gemm
from ..shapes.grouped import GatedGroupedMatmul, GroupedMatmul
from ..shapes.products import GatedMatmul, Matmul
from ..workload import Workload

Size = tuple[int, int, int]
Types = dict[str, Any]

_LARGEST_TILE = 128 * 256
"""The elements of a result that one SM works on at once."""
_MX = "mxfp8", "mxfp8_e5m2", "mxfp6", "mxfp6_e2m3", "mxfp4"
_FUSED = EpilogueText.parse(
    "def f(accum, c, scale):\n D = accum * scale + c\n rows = max(D)\n columns = min(D)\n return D, rows, columns",
    ["scale=m:f32", "rows=bm", "columns=bn"],
)


@dataclass(frozen=True, kw_only=True)
class _OtherGroups(GroupedMatmul):
    """Along N or K, which no shape file describes."""

    along: str = ""

    def workload(self, device: Device, epilogue: EpilogueText | None = None) -> Workload:
        self._check(epilogue)
        left, right = self.operand_kinds
        a = operand(left, (*[self.groups] * (self.along == "n"), self.m, self.k), -1, device, self.layout[0])
        b = operand(right, (self.k, self.n), -2, device, self.layout[1])
        return requests.workload(grouped_matmul, a, b, packed(i32, (self.groups,), device), precision=self.precision)


class Variant(NamedTuple):
    """All about a call but its operands' types and its size."""

    kind: type[Matmul]
    cells: dict[str, Any]
    layout: str = "rcr"
    epilogue: EpilogueText | None = None
    overhang: int = 0
    """Added to M and N, so that rows are not aligned."""

    def workload(self, types: Types, size: Size, device: Device) -> Gemm:
        workload = self._shape(types, size).workload(device, self.epilogue)
        assert isinstance(workload, Gemm)
        return workload

    def title(self, types: Types, size: Size) -> str:
        return str(self._shape(types, size)) + " with reductions" * bool(self.epilogue)

    def _shape(self, types: Types, size: Size) -> Matmul:
        m, n, k = size
        return self.kind(m=m + self.overhang, n=n + self.overhang, k=k, layout=self.layout, **types, **self.cells)


_GROUPS = {"groups": 5}
_LAYOUTS = list(map("".join, product("rc", "cr", "rc")))
VARIANTS = (
    *(Variant(Matmul, {"bias": True}, layout) for layout in _LAYOUTS),
    Variant(Matmul, {"batch": 2, "out_dtype": "f32"}),
    Variant(Matmul, {"activation": "relu"}, overhang=3),
    Variant(Matmul, {}, epilogue=_FUSED),
    *(Variant(Matmul, {"out_dtype": name}) for name in ("e4m3", "nvfp4", "mxfp8", "fp8_1x128")),
    Variant(GatedMatmul, {"activation": "relu"}),
    *(Variant(GroupedMatmul, {"bias": True, **_GROUPS}, layout) for layout in _LAYOUTS[::2]),
    Variant(GroupedMatmul, {"gather": True, **_GROUPS}),
    Variant(GatedGroupedMatmul, {"activation": "relu", **_GROUPS}),
    *(Variant(_OtherGroups, {"along": axis, **_GROUPS}, layout) for axis in "nk" for layout in _LAYOUTS[::2]),
)
"""Each activation is exact. The first variant is tried with all types, and the others with one of each class."""


class Trial(NamedTuple):
    title: str
    workload: Gemm
    operators: list[BuiltinGemm]
    is_small: bool
    """Whether NumPy can work it out too."""


def native_families(cc: int) -> list[type[BuiltinGemm]]:
    """Those that have kernels for such a card, besides the portable one."""
    return [x for x in _families() if any(x.of_form(form, None, cc, False) for form in x.forms(None))]


def operand_types() -> Iterator[Types]:
    pairs: list[tuple[str, str, str | None]] = [
        (a.name, b.name, x.name if i else None)
        for (a, b), offer in OFFERS.items()
        for i, x in enumerate(offer.precisions)
    ]
    pairs += ((a.name, b.name, precision) for a, b, precision in product(FP8, FP8, (None, "fp8_fast")))
    pairs += ((a, b, None) for a, b in (("fp8_row",) * 2, ("int8_row",) * 2, ("fp8_1x128", "fp8_128x128")))
    pairs += ((a, b, None) for a, b in (("bf16", "int4_g128"), ("f16", "u4_g128_zeros"), ("bf16", "nvfp4")))
    for names in (("nvfp4",), ("mxfp4_g16",), _MX):
        pairs += ((a + x, b + y, None) for x, y, a, b in product(*[("_swizzled", "")] * 2, names, names))
    return ({"dtype": a, "b_dtype": b if b != a else None, "precision": precision} for a, b, precision in pairs)


def sizes(sms: int) -> list[Size]:
    """Each ends within a tile and within a step, and all are aligned alike, so that they share their kernels.

    The first is thin, so that K is split. In the others a block has several tiles: with steps enough to wrap any
    ring, and with so few that the mainloop runs ahead of the epilogue.
    """
    side = isqrt(3 * sms * _LARGEST_TILE) // 256 * 256
    return [(80, 672, 4384), (side + 80, side + 160, 2336), (side + 80, side + 160, 288)]


def trials(device: Device) -> Iterator[Trial]:
    covered, classes = set[Hashable](), set[Hashable]()
    for types in operand_types():
        for number, variant in enumerate(VARIANTS):
            if not (posed := _posed(variant, types, device)):
                continue
            offered = {x: trial.workload for trial in posed for x in trial.operators}
            chosen = [x for x, workload in offered.items() if _adds(covered, _aims(x, workload, variant))]
            for trial in posed:
                if operators := [x for x in trial.operators if x in chosen]:
                    yield trial._replace(operators=operators)
            if not number and not _adds(classes, set(map(_type_class, offered))):
                break


def portable(workload: Gemm) -> BuiltinGemm:
    """The simplest, with no split of K."""
    return selection.of_families([GeneralGemm], workload.problem, workload.device, every=False)[0]


def _families() -> list[type[BuiltinGemm]]:
    return [family for family in selection.FAMILIES if family is not GeneralGemm]


def _posed(variant: Variant, types: Types, device: Device) -> list[Trial]:
    """One for each size, with all the operators that could get it."""
    found = []
    for i, (m, n, k) in enumerate(sizes(device.sms)):
        with suppress(TypeError, ValueError):  # not every variant goes with every type
            for size in (m, n, k), (m, n, k + -k % PaddingMap.ROW):  # the second is for fp4 that TMA pads
                workload = variant.workload(types, size, device)
                menus = (selection.of_families([x], workload.problem, device, every=True) for x in _families())
                if operators := [x for menu in menus for x in menu]:
                    found.append(Trial(variant.title(types, size), workload, operators, not i))
                    break
    return found


def _aims(operator: BuiltinGemm, workload: Gemm, variant: Variant) -> set[Hashable]:
    """A kernel that has run on hardware needs each of these only once, and not in combination."""
    kernel, form, design = subjects.kernel(operator), operator.design.form, operator.design
    build = design.tile_shape[:2], design.scheduler, subjects.configuration(operator).partition(".")[2]
    purpose = repr(variant._replace(layout=""))
    if operator.HAS_RUN_ON_HARDWARE:
        return {(kernel, x) for x in (build, form.precision, form.a_dtype, (form.a, form.b), form.out, purpose)}
    return {*subjects.of(operator, workload.problem), (kernel, purpose, form.precision), (kernel, purpose, build)}


def _type_class(operator: BuiltinGemm) -> Hashable:
    form = operator.design.form
    return subjects.kernel(operator), operator.HAS_RUN_ON_HARDWARE or subjects.type_class(form)


def _adds(seen: set[Hashable], found: set[Hashable]) -> bool:
    """Whether any is new. They all join those that were `seen`."""
    is_new = not found <= seen
    seen |= found
    return is_new
