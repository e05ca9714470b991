"""Calls described in words and numbers, as on a command line or in a row of a shape file."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import MISSING, dataclass, fields, replace
from itertools import product
from math import lcm
from typing import Any, ClassVar, Self

from .. import dtypes
from ..formats import FORMATS, Format
from ..functions import runner
from ..functions.matmul import gated_matmul, matmul
from ..functions.placeholders import Placeholder, operand, packed
from ..operators import offers
from ..operators.offers import OFFERS, Kind
from ..runtime.frameworks import Device
from . import columns, kinds, requests
from .columns import column
from .epilogue_text import EpilogueText
from .workload import Workload

Asked = Mapping[str, Sequence[Any]]
Offers = list[dict[str, str | None]]


@dataclass(frozen=True, kw_only=True)
class Shape:
    """A subclass is an operation, and its fields are the columns. Those with no default are its sizes."""

    operation: ClassVar[str]
    exported_as: ClassVar[str]
    takes_epilogue: ClassVar[bool] = False
    is_family: ClassVar[bool] = False
    """Whether to name it is to ask for all that it `offers`."""
    usual: ClassVar[Mapping[str, tuple[str | None, ...]]]
    """Of the values in `offers`, those that are exported unless others are asked for."""
    name: str = column(str, "")

    def workload(self, device: Device, epilogue: EpilogueText | None = None) -> Workload:
        raise NotImplementedError

    @classmethod
    def offers(cls, asked: Asked) -> Offers:
        """Each combination of types and layouts that there are kernels for. Formats are endless, and must be asked."""
        raise NotImplementedError

    @property
    def operand_kinds(self) -> tuple[Kind, Kind]:
        raise NotImplementedError

    def example(self, ragged: bool = False) -> Self:
        """One like it with no size of 1. Every operator takes it, or else it is large and nothing in it is aligned."""
        raise NotImplementedError

    def in_blocks(self) -> Self:
        """With a K of several blocks. A single block's scale goes to the epilogue, and makes another function."""
        k: Any = getattr(self, "k", None)
        longer: dict[str, Any] = {"k": 2 * self._block} if k <= self._block else {}
        return replace(self, **longer)

    def function(self) -> Self:
        """An example that is the same for all the shapes that one exported function takes."""
        raise NotImplementedError

    def function_name(self) -> str:
        raise NotImplementedError

    def formula(self) -> str:
        raise NotImplementedError

    @property
    def most_sms(self) -> int | None:
        return getattr(self, "max_sms", None)

    @property
    def _block(self) -> int:
        return max(kind.block[1] if isinstance(kind, Format) else 0 for kind in self.operand_kinds)

    def _example_k(self, ragged: bool) -> int:
        """An odd number of blocks, so that a plan relies on no alignment of scales beyond what 128 columns give."""
        if not any(isinstance(kind, Format) for kind in self.operand_kinds):
            return 2047 if ragged else 512
        step, per_byte = lcm(128, self._block or 1), max(getattr(kind, "per_byte", 1) for kind in self.operand_kinds)
        return 16 * step + per_byte if ragged else 5 * step

    @classmethod
    def sizes(cls) -> list[str]:
        return [field.name for field in fields(cls) if field.default is MISSING]

    def __str__(self) -> str:
        """Its name, its sizes, and whatever else is not the default."""
        words = [self.name, self.operation * (self.operation != DEFAULT_OPERATION)]
        words.append("x".join(str(getattr(self, size)) for size in self.sizes()))
        for field in fields(self)[1:]:
            if field.default not in (MISSING, value := getattr(self, field.name)):
                words.append(field.name if value is True else f"{field.name}={value}")
        return " ".join(filter(None, words))


@dataclass(frozen=True, kw_only=True)
class Matmul(Shape):
    operation, exported_as, takes_epilogue = "matmul", "gemm", True
    usual: ClassVar = {"dtype": ("bf16", "f16"), "precision": (None,), "layout": ("rcr",)}
    m: int = column(columns.size)
    n: int = column(columns.size)
    k: int = column(columns.size)
    batch: int = column(columns.size, 1)
    dtype: str = column(kinds.spelling, "bf16")
    b_dtype: str | None = column(kinds.spelling, None)
    out_dtype: str | None = column(columns.result, None)
    precision: str | None = column(columns.word, None)
    layout: str = column(columns.layout, "rcr")
    bias: bool = column(columns.flag, False)
    activation: str | None = column(columns.word, None)
    max_sms: int | None = column(columns.size, None)

    @classmethod
    def offers(cls, asked: Asked) -> Offers:
        named: dict[str, Kind] = {a.name: a for a, b in OFFERS if a is b}
        named |= {name: kinds.kind(name) for name in asked.get("dtype", ())}
        return [
            {"dtype": name, "precision": precision, "layout": layout}
            for name, kind in named.items()
            if (offer := offers.offer(kind, kind))
            for precision in (None, *(x.name for x in offer.precisions[1:]))
            for layout in (map("".join, product("rc", repeat=3)) if (kind, kind) in OFFERS else ("rcr", "rcc"))
        ]

    @property
    def operand_kinds(self) -> tuple[Kind, Kind]:
        return kinds.kind(self.dtype, self._half), kinds.kind(self.b_dtype or self.dtype, self._half)

    def example(self, ragged: bool = False) -> Self:
        size, k = 2047 if ragged else 512, self._example_k(ragged) * (2 if self.precision == "int4" else 1)
        return replace(self, name="", m=size, n=size, k=k, batch=2)

    def function(self) -> Self:
        return replace(self.example(), layout="rcr")

    def function_name(self) -> str:
        types = self.dtype, self.b_dtype and f"by_{self.b_dtype}", self.out_dtype and f"to_{self.out_dtype}"
        extras = self.precision, self.bias and "bias", self.activation, self.max_sms and f"on_{self.max_sms}_sms"
        return "_".join(word for word in (self.exported_as, *types, *extras) if word)

    def formula(self) -> str:
        value = "a @ b" + " + bias" * self.bias
        packed = ", where `k` counts bytes of two values" * (self.precision == "int4")
        return (f"{self.activation}({value})" if self.activation else value) + packed

    def workload(self, device: Device, epilogue: EpilogueText | None = None) -> Workload:
        self._check(epilogue)
        (left, right), k = self.operand_kinds, self.k // (2 if self.precision == "int4" else 1)
        a = operand(left, (self.batch, self.m, k), -1, device, self.layout[0])
        b = operand(right, (self.batch, k, self.n), -2, device, self.layout[1])
        element = self._half
        if (left, right) in OFFERS and isinstance(left, dtypes.DType):
            element = left if left.is_float else dtypes.i32
        bias = packed(element, (self.n,), device) if self.bias else None
        options = {"out_dtype": self.out_dtype, "precision": self.precision, "max_sms": self.max_sms}
        workload = self._call(a, b, bias, **options)
        if self.layout[2] == "r" and not epilogue:
            return workload
        out = packed(workload.written[0].array.dtype, (self.batch, self.m, self.n), device, self.layout[2])
        destination = {"epilogue": epilogue.arguments(out)} if epilogue else {"out": out}
        return self._call(a, b, bias, **destination, **options)

    @property
    def _half(self) -> dtypes.DType:
        """The 16-bit type that goes with quantised operands."""
        named = self.dtype, self.b_dtype, self.out_dtype
        return dtypes.dtype(next((name for name in named if name in ("bf16", "f16")), "bf16"))

    def _check(self, epilogue: EpilogueText | None) -> None:
        if epilogue and not self.takes_epilogue:
            raise ValueError(f"a {self.operation} takes no epilogue besides its `bias` and `activation`")
        if self.out_dtype in FORMATS and (epilogue or self.layout[2] == "c"):
            raise ValueError("`out_dtype` is a format, which needs a row-major result in `layout`, and no epilogue")
        if self.dtype == "tf32":
            raise ValueError("`dtype` is how elements are stored; use f32, with the `precision` tf32")
        if self.precision == "int4" and self.k % 2:
            raise ValueError(f"`k` is {self.k}, and must be even, as int4 packs two values to a byte")
        for kind, major, along_k in zip(self.operand_kinds, self.layout, "rc", strict=False):
            if isinstance(kind, Format) and kind.per_byte > 1:
                why = f"a byte holds {kind.per_byte} of {kind.element.name} along K"
                if self.k % kind.per_byte:
                    raise ValueError(f"`k` is {self.k}, and must be a multiple of {kind.per_byte}, as {why}")
                if major != along_k:
                    raise ValueError(f"`layout` is {self.layout}, and {why}; use rcr")

    def _call(self, a: Any, b: Any, bias: Placeholder | None, **options: Any) -> Workload:
        return requests.workload(matmul, a, b, bias=bias, activation=self.activation, **options)


@dataclass(frozen=True, kw_only=True)
class GatedMatmul(Matmul):
    """N is that of each weight."""

    operation, exported_as, takes_epilogue = "gated_matmul", "gated_gemm", False

    def formula(self) -> str:
        gate, up = (f"a @ {name}" + f" + {name}_bias" * self.bias for name in ("gate", "up"))
        return f"{self.activation or 'silu'}({gate}) * ({up})"

    def _call(self, a: Any, b: Any, bias: Placeholder | None, **options: Any) -> Workload:
        options |= {"gate_bias": bias, "up_bias": bias, "activation": self.activation or "silu"}
        return requests.workload(gated_matmul, a, b, b, **options)


@dataclass(frozen=True, kw_only=True)
class MixedMatmul(Matmul):
    """Integer weights under wider activations, with a bias: TensorRT-LLM's mixed-input family."""

    operation, exported_as, is_family = "mixed_matmul", "mixed_gemm", True
    usual: ClassVar = {"dtype": ("bf16", "f16"), "b_dtype": ("u4_g128_zeros",)}
    b_dtype: str | None = column(kinds.spelling, "u4_g128_zeros")
    bias: bool = column(columns.flag, True)

    @classmethod
    def offers(cls, asked: Asked) -> Offers:
        members = {"bf16": (("u4", "u8"), [None]), "f16": (("u4", "u8"), [None]), "e4m3": (("u4",), ["f16", "bf16"])}
        return [
            {"dtype": a, "b_dtype": b, "out_dtype": out}
            for a, (elements, outputs) in members.items()
            for b in asked.get("b_dtype") or map("_".join, product(elements, ("row", "g128", "g128_zeros")))
            for out in asked.get("out_dtype") or outputs  # type: ignore[attr-defined]
        ]

    def function_name(self) -> str:
        return super().function_name().replace("_bias", "") + "_no_bias" * (not self.bias)


def _runner_operands(text: str) -> str:
    if (name := text.lower().replace("-", "_")) not in runner.OPERANDS:
        raise ValueError(f"of a gemm_runner must be one of {', '.join(runner.OPERANDS)}, not {text!r}")
    return name


@dataclass(frozen=True, kw_only=True)
class Runner(Shape):
    """A call of `GemmRunner.run` with a `c_scale`."""

    operation, exported_as, is_family = "gemm_runner", "runner", True
    usual: ClassVar = {"out_dtype": ("bf16",)}
    m: int = column(columns.size)
    n: int = column(columns.size)
    k: int = column(columns.size)
    dtype: str = column(_runner_operands, "e2m1")
    out_dtype: str = column(columns.element, "bf16")

    @classmethod
    def offers(cls, asked: Asked) -> Offers:
        return [{"dtype": name, "out_dtype": out.name} for name in runner.OPERANDS for out in runner.OUTPUTS]

    @property
    def operand_kinds(self) -> tuple[Kind, Kind]:
        return runner.OPERANDS[self.dtype]

    def example(self, ragged: bool = False) -> Self:
        size = 2047 if ragged else 512
        return replace(self, name="", m=size, n=size, k=self._example_k(ragged))

    def function(self) -> Self:
        return self.example()

    def function_name(self) -> str:
        return f"{self.exported_as}_{self.dtype}_to_{self.out_dtype}"

    def formula(self) -> str:
        return "alpha * (a @ b), for GemmRunner"

    def workload(self, device: Device, epilogue: EpilogueText | None = None) -> Workload:
        if epilogue:
            raise ValueError(f"a {self.operation} takes no epilogue")
        if (output := dtypes.dtype(self.out_dtype)) not in runner.OUTPUTS:
            raise ValueError(f"`out_dtype` must be {' or '.join(x.name for x in runner.OUTPUTS)}, not {output.name}")
        layout = runner.Layout(self.dtype, output, runner.checked_size(self.dtype, self.m, self.n, self.k), True)
        return requests.workload(matmul, **layout.arguments(device))


OPERATIONS: dict[str, type[Shape]] = {kind.operation: kind for kind in (Matmul, GatedMatmul, MixedMatmul, Runner)}
DEFAULT_OPERATION = Matmul.operation
COLUMNS = ("operation", *dict.fromkeys(field.name for kind in OPERATIONS.values() for field in fields(kind)))


def operation(cells: Mapping[str, str]) -> type[Shape]:
    name = cells.get("operation", DEFAULT_OPERATION)
    for kind in OPERATIONS.values():
        if name.lower() in (kind.operation, kind.exported_as):
            return kind
    names = (f"{kind.operation} (or {kind.exported_as})" for kind in OPERATIONS.values())
    raise ValueError(f"`operation` must be {' or '.join(names)}, not {name!r}")


def values(cells: Mapping[str, str]) -> dict[str, Any]:
    """Each cell that is a column's, parsed. A ValueError names the column."""
    kind, parsed = operation(cells), {}
    own = {field.name: field.metadata["parse"] for field in fields(kind)}
    for name in (name for name in COLUMNS[1:] if name in cells):
        if name not in own:
            raise ValueError(f"a {kind.operation} has no `{name}`; leave it out")
        try:
            parsed[name] = own[name](cells[name])
        except ValueError as error:
            raise ValueError(f"`{name}` {error}") from None
    return parsed


def parse(cells: Mapping[str, str]) -> Shape:
    """From the text of the cells that are not empty, by column."""
    kind, parsed = operation(cells), values(cells)
    if missing := [size for size in kind.sizes() if size not in parsed]:
        raise ValueError(f"`{missing[0]}` is missing; a {kind.operation} needs {', '.join(kind.sizes())}")
    return kind(**parsed)
