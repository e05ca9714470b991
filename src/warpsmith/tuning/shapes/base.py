"""What every operation's shape has."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import MISSING, dataclass, fields, replace
from math import lcm
from typing import Any, ClassVar, Self

from ...formats import Format
from ...operators.offers import Kind
from ...runtime.frameworks import Device
from .. import columns
from ..columns import column
from ..epilogue_text import EpilogueText
from ..workload import Workload

DEFAULT_OPERATION = "matmul"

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
    made_for: ClassVar[str] = ""
    """The sizes that are fixed in an exported function, in words, if any are."""
    sample: ClassVar[str] = "4096x4096x4096"
    """Its sizes, as a command line might have them."""
    name: str = column(str, "")

    @classmethod
    def noun(cls) -> str:
        return f"{'an' if cls.operation[0] in 'aeiou' else 'a'} {cls.operation}"

    @classmethod
    def column_names(cls) -> list[str]:
        """With any that are only other spellings."""
        return [field.name for field in fields(cls)]

    @classmethod
    def respelled(cls, cells: Mapping[str, str]) -> Mapping[str, str]:
        """Without those other spellings."""
        return cells

    def workload(self, device: Device, epilogue: EpilogueText | None = None) -> Workload:
        raise NotImplementedError

    @classmethod
    def offers(cls, asked: Asked) -> Offers:
        """Each combination of types and layouts that there are kernels for. Formats are endless, and must be asked."""
        raise NotImplementedError

    def example(self, ragged: bool = False) -> Self:
        """One like it with no size of 1. Every operator takes it, or else it is large and nothing in it is aligned."""
        raise NotImplementedError

    def in_blocks(self) -> Self:
        """One like it whose function is that of its `example`."""
        return self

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
class Product(Shape):
    """One whose operands may be quantised."""

    m: int = column(columns.size)
    n: int = column(columns.size)
    k: int = column(columns.size)

    @property
    def operand_kinds(self) -> tuple[Kind, Kind]:
        raise NotImplementedError

    def in_blocks(self) -> Self:
        """With a K of several blocks. A single block's scale goes to the epilogue, and makes another function."""
        return replace(self, k=2 * self._block) if self.k <= self._block else self

    @property
    def _block(self) -> int:
        return max(kind.block[1] if isinstance(kind, Format) else 0 for kind in self.operand_kinds)

    def _example_k(self, ragged: bool) -> int:
        """An odd number of blocks, so that a plan relies on no alignment of scales beyond what 128 columns give."""
        if not any(isinstance(kind, Format) for kind in self.operand_kinds):
            return example_size(ragged)
        step, per_byte = lcm(128, self._block or 1), max(getattr(kind, "per_byte", 1) for kind in self.operand_kinds)
        return 16 * step + per_byte if ragged else 5 * step


def example_size(ragged: bool) -> int:
    return 2047 if ragged else 512


def applied(activation: str | None, value: str) -> str:
    return f"{activation}({value})" if activation else value
