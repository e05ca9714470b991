"""How stored elements become the operands of a multiplication, and what it accumulates in."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import product

from ..dtypes import DType, bf16, f16, f32, f64, i8, i32, tf32, u32
from ..lang import Value
from ..layout import Layout


@dataclass(frozen=True, eq=False, repr=False)
class Precision:
    name: str
    accumulator: DType
    operand: DType | None = None
    """What the multiplication takes. None for the stored type."""
    split: Callable[[Value], list[Value]] = lambda stored: [stored]
    """From a register array of stored elements to arrays as long, of type `operand`."""
    products: tuple[tuple[int, int], ...] = ((0, 0),)
    """Which of those terms of A and of B to multiply, smallest product first."""
    starts_as_stored: bool = False
    """The first term has the very bits that are stored."""
    promotes: bool = False
    """Tensor cores truncate as they add: in fp8 by much, and else enough to undo what further products gain. So a
    mainloop must sum each step from zero, and add that to its accumulator in f32."""
    widens: bool = False
    """Quantised operands become `operand`, scales and all, before they are multiplied."""

    @property
    def terms(self) -> int:
        return 1 + max(map(max, self.products))

    def __reduce__(self) -> str:
        return next(name for name, known in globals().items() if known is self)

    def __repr__(self) -> str:
        return self.name


def _leading(x: Value, fraction_bits: int) -> Value:
    return (x.reinterpret(u32) & (0xFFFF_FFFF << 23 - fraction_bits) % 2**32).reinterpret(f32)


def _two_tf32(x: Value) -> list[Value]:
    """Tensor cores ignore the low 13 bits. So x is its own first term, and adding half of those rounds the second."""
    rest = x - _leading(x, 10)
    return [x.reinterpret(tf32), (rest.reinterpret(u32) + 0x1000).reinterpret(tf32)]


def _three_bf16(x: Value) -> list[Value]:
    """Eight bits each, which is all 24. A term is the upper half of an f32."""
    second = x - _leading(x, 7)
    third = second - _leading(second, 7)
    return [term.reinterpret(bf16).view(Layout(len(x), 2), 1) for term in (x, second, third)]


def _nibbles(stored: Value) -> list[Value]:
    """A byte holds two neighbours along K. Those of four bytes are widened at once."""
    words = stored.reinterpret(u32)
    halves = [words & 0x0F0F_0F0F, words >> 4 & 0x0F0F_0F0F]
    if stored.dtype is i8:
        halves = [half | (half & 0x0808_0808) * 0x1E for half in halves]
    return [half.reinterpret(i8) for half in halves]


HALF = Precision("half", f32)
F32 = Precision("f32", f32)
TF32 = Precision("tf32", f32, tf32, lambda x: [x.to(tf32)])
TF32X3 = Precision("3xtf32", f32, tf32, _two_tf32, ((1, 0), (0, 1), (0, 0)), starts_as_stored=True, promotes=True)
BF16X9 = Precision(
    "bf16x9", f32, bf16, _three_bf16, tuple(sorted(product(range(3), range(3)), key=sum))[::-1], promotes=True
)
F64 = Precision("f64", f64)
INT8 = Precision("int8", i32)
INT4 = Precision("int4", i32, i8, _nibbles, ((0, 0), (1, 1)))
FP8 = Precision("fp8", f32, promotes=True)
FP8_FAST = Precision("fp8_fast", f32)
BLOCK_SCALED = Precision("block_scaled", f32)
TO_BF16 = Precision("bf16", f32, bf16, widens=True)
TO_F16 = Precision("f16", f32, f16, widens=True)
