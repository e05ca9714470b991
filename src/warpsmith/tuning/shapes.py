"""Calls described in words and numbers, as on a command line or in a row of a shape file."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import MISSING, dataclass, field, fields, replace
from itertools import product
from typing import Any, ClassVar, Self

from .. import dtypes
from ..functions.matmul import gated_matmul, matmul
from ..operators.offers import OFFERS
from ..runtime.frameworks import Device
from ..runtime.program import Array, row_major
from . import requests
from .epilogue_text import EpilogueText
from .placeholders import Placeholder
from .workload import Workload


def _size(text: str) -> int:
    """A spreadsheet may add decimals or group the thousands. "4.000" could be either, and is refused."""
    if re.fullmatch(r"[1-9][0-9]{0,2}[.,]000", text):
        raise ValueError(f"is {text!r}, which may be {text[:-4]} or {text[:-4]}000; write it in plain digits")
    if re.fullmatch(r"[1-9][0-9]{0,2}([.,' _])[0-9]{3}(\1[0-9]{3})*", text):
        digits = re.sub(r"[^0-9]", "", text)
    else:
        digits = re.sub(r"[.,]0+$", "", text)
    if not (re.fullmatch(r"[0-9]{1,10}", digits) and 0 < int(digits) < 2**31):
        raise ValueError(f"must be a whole number from 1 to below 2^31, not {text!r}")
    return int(digits)


def _dtype(text: str) -> str:
    spelled = re.sub(r"^fp(?=16|32|64)", "f", text.lower().removeprefix("torch."))
    try:
        return dtypes.dtype(spelled).name
    except TypeError:
        raise ValueError(f"must be an element type, such as bf16, f16, f32 or int8, not {text!r}") from None


def _layout(text: str) -> str:
    letters = re.sub(r"(?<=r)ow|(?<=c)ol(umn)?|[ ,_-]", "", text.lower())
    if not re.fullmatch(r"[rc]{2,3}", letters):
        raise ValueError(f"must be r (row-major) or c (column-major) for each of A, B and out, as in rcr, not {text!r}")
    return letters.ljust(3, "r")


def _flag(text: str) -> bool:
    if text.lower() not in ("yes", "true", "1", "no", "false", "0"):
        raise ValueError(f"must be yes or no, not {text!r}")
    return text.lower() in ("yes", "true", "1")


def _word(text: str) -> str | None:
    return None if text.lower() == "none" else text.lower()


def _column(parse: Callable[[str], Any], default: Any = MISSING) -> Any:
    return field(default=default, metadata={"parse": parse})


@dataclass(frozen=True, kw_only=True)
class Shape:
    """A subclass is an operation, and its fields are the columns. Those with no default are its sizes."""

    operation: ClassVar[str]
    exported_as: ClassVar[str]
    takes_epilogue: ClassVar[bool] = False
    usual: ClassVar[Mapping[str, tuple[str | None, ...]]]
    """Of the values in `offers`, those that are exported unless others are asked for."""
    name: str = _column(str, "")

    def workload(self, device: Device, epilogue: EpilogueText | None = None) -> Workload:
        raise NotImplementedError

    @classmethod
    def offers(cls) -> list[dict[str, str | None]]:
        """Each combination of types and layouts that there are kernels for."""
        raise NotImplementedError

    def example(self, ragged: bool = False) -> Self:
        """One like it with no size of 1. Every operator takes it, or else it is large and nothing in it is aligned."""
        raise NotImplementedError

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

    @classmethod
    def sizes(cls) -> list[str]:
        return [column.name for column in fields(cls) if column.default is MISSING]

    def __str__(self) -> str:
        """Its name, its sizes, and whatever else is not the default."""
        words = [self.name, self.operation * (self.operation != DEFAULT_OPERATION)]
        words.append("x".join(str(getattr(self, size)) for size in self.sizes()))
        for column in fields(self)[1:]:
            if column.default not in (MISSING, value := getattr(self, column.name)):
                words.append(column.name if value is True else f"{column.name}={value}")
        return " ".join(filter(None, words))


@dataclass(frozen=True, kw_only=True)
class Matmul(Shape):
    operation, exported_as, takes_epilogue = "matmul", "gemm", True
    usual: ClassVar = {"dtype": ("bf16", "f16"), "precision": (None,), "layout": ("rcr",)}
    m: int = _column(_size)
    n: int = _column(_size)
    k: int = _column(_size)
    batch: int = _column(_size, 1)
    dtype: str = _column(_dtype, "bf16")
    out_dtype: str | None = _column(_dtype, None)
    precision: str | None = _column(_word, None)
    layout: str = _column(_layout, "rcr")
    bias: bool = _column(_flag, False)
    activation: str | None = _column(_word, None)
    max_sms: int | None = _column(_size, None)

    @classmethod
    def offers(cls) -> list[dict[str, str | None]]:
        return [
            {"dtype": a.name, "precision": precision, "layout": "".join(majors)}
            for (a, b), offer in OFFERS.items()
            if a is b
            for precision in (None, *(x.name for x in offer.precisions[1:]))
            for majors in product("rc", repeat=3)
        ]

    def example(self, ragged: bool = False) -> Self:
        size = 2047 if ragged else 512
        return replace(self, name="", m=size, n=size, k=size * (2 if self.precision == "int4" else 1), batch=2)

    def function(self) -> Self:
        return replace(self.example(), layout="rcr")

    def function_name(self) -> str:
        words = self.exported_as, self.dtype, self.out_dtype and f"to_{self.out_dtype}", self.precision
        extras = self.bias and "bias", self.activation, self.max_sms and f"on_{self.max_sms}_sms"
        return "_".join(word for word in (*words, *extras) if word)

    def formula(self) -> str:
        value = "a @ b" + " + bias" * self.bias
        packed = ", where `k` counts bytes of two values" * (self.precision == "int4")
        return (f"{self.activation}({value})" if self.activation else value) + packed

    def workload(self, device: Device, epilogue: EpilogueText | None = None) -> Workload:
        if epilogue and not self.takes_epilogue:
            raise ValueError(f"a {self.operation} takes no epilogue besides its `bias` and `activation`")
        element = dtypes.dtype(self.dtype)
        if element is dtypes.tf32:
            raise ValueError("`dtype` is how elements are stored; use f32, with the `precision` tf32")
        k, odd = divmod(self.k, 2 if self.precision == "int4" else 1)
        if odd:
            raise ValueError(f"`k` is {self.k}, and must be even, as int4 packs two values to a byte")
        a = self._matrix(self.m, k, self.layout[0], element, device)
        b = self._matrix(k, self.n, self.layout[1], element, device)
        bias = Placeholder(Array(0, element if element.is_float else dtypes.i32, (self.n,), (1,)), device)
        options = {"out_dtype": self.out_dtype, "precision": self.precision, "max_sms": self.max_sms}
        workload = self._call(a, b, bias if self.bias else None, **options)
        if self.layout[2] == "r" and not epilogue:
            return workload
        out = self._matrix(self.m, self.n, self.layout[2], workload.written[0].array.dtype, device)
        destination = {"epilogue": epilogue.arguments(out)} if epilogue else {"out": out}
        return self._call(a, b, bias if self.bias else None, **destination, **options)

    def _call(self, a: Placeholder, b: Placeholder, bias: Placeholder | None, **options: Any) -> Workload:
        return requests.workload(matmul, a, b, bias=bias, activation=self.activation, **options)

    def _matrix(self, rows: int, columns: int, major: str, element: dtypes.DType, device: Device) -> Placeholder:
        shape = self.batch, rows, columns
        return Placeholder(
            Array(0, element, shape, row_major(shape) if major == "r" else (rows * columns, 1, rows)), device
        )


@dataclass(frozen=True, kw_only=True)
class GatedMatmul(Matmul):
    """N is that of each weight."""

    operation, exported_as, takes_epilogue = "gated_matmul", "gated_gemm", False

    def formula(self) -> str:
        gate, up = (f"a @ {name}" + f" + {name}_bias" * self.bias for name in ("gate", "up"))
        return f"{self.activation or 'silu'}({gate}) * ({up})"

    def _call(self, a: Placeholder, b: Placeholder, bias: Placeholder | None, **options: Any) -> Workload:
        options |= {"gate_bias": bias, "up_bias": bias, "activation": self.activation or "silu"}
        return requests.workload(gated_matmul, a, b, b, **options)


OPERATIONS: dict[str, type[Shape]] = {kind.operation: kind for kind in (Matmul, GatedMatmul)}
DEFAULT_OPERATION = Matmul.operation
COLUMNS = ("operation", *dict.fromkeys(column.name for kind in OPERATIONS.values() for column in fields(kind)))


def operation(cells: Mapping[str, str]) -> type[Shape]:
    name = cells.get("operation", DEFAULT_OPERATION)
    for kind in OPERATIONS.values():
        if name.lower() in (kind.operation, kind.exported_as):
            return kind
    names = (f"{kind.operation} (or {kind.exported_as})" for kind in OPERATIONS.values())
    raise ValueError(f"`operation` must be {' or '.join(names)}, not {name!r}")


def values(cells: Mapping[str, str]) -> dict[str, Any]:
    """Each cell that its operation has a column for, parsed. A ValueError names the column."""
    parsed = {}
    for column in fields(operation(cells)):
        if column.name in cells:
            try:
                parsed[column.name] = column.metadata["parse"](cells[column.name])
            except ValueError as error:
                raise ValueError(f"`{column.name}` {error}") from None
    return parsed


def parse(cells: Mapping[str, str]) -> Shape:
    """From the text of the cells that are not empty, by column."""
    kind, parsed = operation(cells), values(cells)
    if missing := [size for size in kind.sizes() if size not in parsed]:
        raise ValueError(f"`{missing[0]}` is missing; a {kind.operation} needs {', '.join(kind.sizes())}")
    return kind(**parsed)


def offered(asked: Mapping[str, Sequence[str]], every: bool, has_epilogue: bool) -> list[Shape]:
    """Shapes of any size, with the values that are `asked` for. Other columns have their usual ones, or `every` one."""
    kinds = [operation({"operation": name}) for name in asked.get("operation", ())]
    found: list[Shape] = []
    for kind in kinds or [kind for kind in OPERATIONS.values() if kind.takes_epilogue or not has_epilogue]:
        offers, fixed = kind.offers(), {}
        for column in (column for column in asked if column != "operation"):
            fixed[column] = [_offered_value(kind, column, text) for text in asked[column]]
            if column in kind.usual:
                wanted = fixed.pop(column)
                offers = [offer for offer in offers if offer[column] in wanted]
        if not offers:
            raise ValueError(f"{kind.exported_as} has no such `precision` for that `dtype`; leave out one of them")
        for column, usual in kind.usual.items() if not every else ():
            offers = offers if column in asked else [offer for offer in offers if offer[column] in usual] or offers
        for offer, others in product(offers, product(*fixed.values())):
            cells: dict[str, Any] = dict.fromkeys(kind.sizes(), 2) | offer | dict(zip(fixed, others, strict=True))
            found.append(kind(**cells))
    return list(dict.fromkeys(found))


def _offered_value(kind: type[Shape], column: str, text: str) -> Any:
    valid = list(dict.fromkeys(offer[column] for offer in kind.offers())) if column in kind.usual else None
    try:
        value = values({"operation": kind.operation, column: text})[column]
    except ValueError:
        if valid is None:
            raise
        value = text
    if valid is not None and value not in valid:
        raise ValueError(f"`{column}` must be some of {', '.join(x or 'none' for x in valid)}, not {text!r}")
    return value
