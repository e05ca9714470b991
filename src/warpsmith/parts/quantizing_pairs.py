"""The bits of `quantizing` in about half the instructions, for 16-bit floats on sm_90 and later.

Values stay two to a word for as long as they can, and what depends on the whole tensor's scale is worked out once.
"""

from ..dtypes import DType, bf16, e2m1, e4m3, f32, u8, u16, u32
from ..formats import MINIFLOATS
from ..lang import Value, constant, loop, maximum, narrow, packed, shared, sync_block, thread_index, where
from ..layout import Layout
from .quantizing import fma, normalizer, widened

_SCALES, _CODES = 128, 8
_PER_MASK = pow(0xFFFF, -1, 2**32)
"""Multiplying by this turns each half of ones into a 1."""


def running_maxima(so_far: Value, values: Value, *, finite_only: bool) -> Value:
    """A word with the largest magnitudes among the even values and among the odd. Its signs mean nothing."""
    dtype, words = values.dtype, values.reinterpret(u32)
    if finite_only:
        words = packed.fma(dtype, words, 0, words)  # infinity becomes NaN, which is then passed over
    while len(words) > 1:
        words = packed.larger(dtype, words[0::2], words[1::2], keep_nan=not finite_only)
    return packed.larger(dtype, so_far, words, keep_nan=not finite_only)


def paired_amax(values: Value) -> Value:
    """In f32."""
    dtype, words = values.dtype, values.reinterpret(u32)
    while len(words) > 1:
        words = packed.larger(dtype, words[0::2], words[1::2])
    words = packed.larger(dtype, packed.both_halves(words, 0), packed.both_halves(words, 1))
    return abs(widened(words.reinterpret(dtype))[0::2])


class Reciprocal:
    """Of a positive, normal scalar, as the sum of two f32.

    A product with it is within 2^-44 of the quotient before it is rounded. In fp8 that could show only at an edge of
    what f32 rounds to a tie. Values of 11 bits have few quotients near those, and a test finds each of them exact.
    """

    def __init__(self, divisor: Value) -> None:
        self.power = normalizer(divisor)
        divisor = divisor * self.power
        self.high = ((1.0 / divisor).reinterpret(u32) - 1).reinterpret(f32)  # with both parts positive, -0 stays -0
        self.low = fma(-self.high, divisor, 1.0) / divisor

    def times(self, values: Value) -> Value:
        if values.dtype is bf16:
            power = packed.both_halves(self.power.reinterpret(u32), 1)
            scaled = widened(packed.multiply(bf16, values.reinterpret(u32), power).reinterpret(bf16))
        else:
            scaled = values.to(f32) * self.power
        return fma(scaled, self.high, scaled * self.low)


class Nvfp4Encoder:
    """It rounds with no division. All of a block's `threads` make it together, from the tensor's own global scale.

    There are only 128 block scales. For each, a table has the seven magnitudes at which the code steps up, and three
    comparisons place a value among them.
    """

    SHARED_BYTES = _SCALES * _CODES * u16.itemsize

    def __init__(self, dtype: DType, overall: Value, threads: int) -> None:
        self.dtype, self.per_unit = dtype, Reciprocal(MINIFLOATS[e2m1].largest * overall)
        self.thresholds = shared(u16, (_CODES, _SCALES), name="thresholds")
        for entry in loop(thread_index(), _SCALES * _CODES, threads):
            scale, code = divmod(entry.to(u32), _CODES)
            divisor = narrow.decode(scale, e4m3) * overall
            tie = (narrow.decode(code, e2m1) + narrow.decode(code + 1, e2m1)) * 0.5
            # The neighbours of the nearest value lie well to either side of the tie, so only it is in doubt.
            nearest = (tie * divisor).to(dtype)
            ratio = nearest.to(f32) / divisor
            falls_short = where(code % 2 == 0, ratio <= tie, ratio < tie)
            self.thresholds[entry] = (nearest.reinterpret(u16).to(u32) + falls_short.to(u32)).to(u16)
        sync_block()  # these stores, before any thread's look-up

    def encode(self, values: Value) -> tuple[Value, Value]:
        """One block's scale and bytes. If it is not finite, its thresholds are NaN and its bytes zeros."""
        largest = paired_amax(values)
        ideal = fma(largest, 0.0, self.per_unit.times(largest))  # infinity becomes NaN
        scale = where(largest == 0, 1.0, maximum(ideal, 2.0**-9)).view(Layout(2, 0)).to(e4m3)[0]
        row = self.thresholds.load((0, scale.reinterpret(u8).to(u32)), _CODES).reinterpret(u32)
        steps = [packed.both_halves(row[i // 2], i % 2) for i in range(_CODES - 1)]

        words = values.reinterpret(u32)
        first, second = words[0::2], words[1::2]
        # Each byte takes an element in its high nibble, in the order 0, 2, 1, 3. The signs are there already.
        fours = packed.prmt(first, second, 0x7351) & where(ideal[0] == ideal[0], constant(0x8080_8080, u32), 0)
        for pairs, shift in ((first, 4), (second, 12)):
            fours = self._search(pairs, steps) * ((_PER_MASK << shift) % 2**32) + fours
        even, odd = (packed.prmt(fours[0::2], fours[1::2], selector) for selector in (0x5410, 0x7632))
        return scale, (odd + (even >> 4)).reinterpret(u8)

    def _search(self, pairs: Value, steps: list[Value]) -> Value:
        """The codes of the magnitudes, times 0xFFFF. Masks are summed, as the selects keep the logic unit busy."""
        high = packed.reaches(self.dtype, pairs, steps[3])
        below, step, above = (packed.select(high, steps[i + 4], steps[i]) for i in range(3))
        middle = packed.reaches(self.dtype, pairs, step)
        low = packed.reaches(self.dtype, pairs, packed.select(middle, above, below))
        return (high * 2 + middle) * 2 + low
