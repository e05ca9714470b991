"""One stage's tcgen05 instructions, in a form in which different compilers' can be compared."""

from pathlib import Path
from typing import NamedTuple

AGREED = Path(__file__).with_name("outside.json")
BITS = {"f16": 16, "bf16": 16, "tf32": 32, "e4m3": 8, "e5m2": 8, "s8": 8, "u8": 8, "e2m1": 4}
ADDRESS, _LEADING, _BASE_OFFSET = 0x3FFF, 0x3FFF << 16, 7 << 49
_SWIZZLES = {2: 128, 4: 64, 6: 32}


class Tile(NamedTuple):
    """128 bytes along K. An M of 256 is a pair's."""

    a: str
    b: str
    m: int
    n: int
    a_major: str = "k"
    b_major: str = "k"
    scale: str = ""
    block: int = 0

    @property
    def k(self):
        return 1024 // BITS[self.a]

    @property
    def group(self):
        return self.m // 128

    def __str__(self):
        return "-".join(str(field) for field in self if field)


TILES = [
    *(Tile("f16", "f16", 128, n, "k", "mn") for n in (16, 32, 64, 256)),
    *(Tile("bf16", "bf16", 256, n, "mn", "mn") for n in (32, 128, 192, 256)),
    Tile("f16", "f16", 128, 192, "mn", "k"),
    Tile("bf16", "bf16", 256, 256),
    Tile("tf32", "tf32", 128, 128),
    Tile("e4m3", "e5m2", 128, 32),
    Tile("e5m2", "e4m3", 256, 128),
    Tile("s8", "s8", 256, 64),
    Tile("u8", "u8", 128, 16),
    Tile("e4m3", "e5m2", 128, 128, scale="ue8m0", block=32),
    Tile("e4m3", "e4m3", 256, 256, scale="ue8m0", block=32),
    Tile("e2m1", "e2m1", 128, 256, scale="ue8m0", block=32),
    Tile("e2m1", "e2m1", 256, 128, scale="ue8m0", block=32),
    Tile("e2m1", "e2m1", 128, 128, scale="ue8m0", block=16),
    Tile("e2m1", "e2m1", 128, 128, scale="ue4m3", block=16),
    Tile("e2m1", "e2m1", 256, 256, scale="ue4m3", block=16),
]


def summary(tile, mmas):
    """Each MMA is its opcode, the descriptors of A and B, its instruction descriptor, and any addresses of scales.

    Addresses count from the first MMA's, and what cannot change a result is cleared.
    """
    opcodes, a, b, instructions, *scales = zip(*mmas, strict=True)
    # Discarding is the default, and with blocks of 32 the two kinds of fp4 are one.
    (opcode,) = {x.removesuffix(".collector::a::discard").replace("mxf4.", "mxf4nvf4.") for x in opcodes}
    return {
        "opcode": opcode,
        "instructions": " ".join(f"{x:08x}" for x in instructions),
        "a": _descriptors(a, tile.a_major, 128 * BITS[tile.a] // 8),
        "b": _descriptors(b, tile.b_major, tile.n // tile.group * BITS[tile.b] // 8),
        # CuTe leaves the index of the first scale in an address's top bits.
        **{f"{side}_columns": [x - xs[0] & 0xFFFF for x in xs] for side, xs in zip("ab", scales, strict=False)},
    }


def copy_form(opcode, descriptor):
    """The order of qualifiers is free. Unswizzled rows of 16 bytes use neither a leading nor a base offset."""
    return f"{'.'.join(sorted(opcode.split('.')[2:]))} {descriptor & ~(ADDRESS | _LEADING | _BASE_OFFSET):016x}"


def _descriptors(descriptors, major, width):
    """The leading offset serves only to pass from one strip to the next along M or N."""
    unused = 0 if major == "mn" and width > _SWIZZLES[descriptors[0] >> 61] else _LEADING
    return " ".join(f"{x - (descriptors[0] & ADDRESS) & ~unused:016x}" for x in descriptors)
