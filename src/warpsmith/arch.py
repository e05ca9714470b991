"""Compilation targets and their limits."""

from dataclasses import dataclass

WARP = 32
WARPGROUP = 4 * WARP
MAX_THREADS = 1024
REGISTER_FILE = 65536
KNOWN_CCS = 75, 80, 86, 87, 89, 90, 100, 103, 110, 120, 121
OLDEST_CC = KNOWN_CCS[0]
PORTABLE_SHARED_BYTES = 99 * 1024
"""What a block can have on every card from sm_80 on."""

_SHARED_KIB = {75: 64, 80: 163, 87: 163, 90: 227, 100: 227, 103: 227, 110: 227}
_FIRST_NVRTC = {100: (12, 8), 120: (12, 8), 103: (12, 9), 121: (12, 9), 110: (13, 0)}


@dataclass(frozen=True)
class Arch:
    cc: int
    """The compute capability, as 90 for 9.0."""
    suffix: str = ""
    """After Hopper: "a" for code that is for this card alone, or "f" for its family."""

    @classmethod
    def named(cls, name: str) -> "Arch":
        cc = int(name.removeprefix("sm_").rstrip("af"))
        return cls(cc, name.removeprefix(f"sm_{cc}") * (cc > 90))

    @property
    def name(self) -> str:
        """As NVRTC spells it. Hopper's wgmma needs the "a" target."""
        return f"sm_{self.cc}{'a' if self.cc == 90 else self.suffix}"

    @property
    def specific(self) -> "Arch":
        """A target for the same card that has its own instructions."""
        return self if self.suffix or self.cc <= 90 else Arch(self.cc, "a")

    @property
    def virtual_name(self) -> str:
        """Of its PTX."""
        return self.name.replace("sm_", "compute_")

    @property
    def cards(self) -> range:
        """The compute capabilities that run its machine code."""
        return range(self.cc, self.cc + 1 if self.name.endswith("a") else self.cc // 10 * 10 + 10)

    @property
    def shared_bytes(self) -> int:
        """The most dynamic shared memory that one block can have."""
        return 1024 * _SHARED_KIB[self.cc] if self.cc in _SHARED_KIB else PORTABLE_SHARED_BYTES

    @property
    def max_cluster(self) -> int:
        """The largest portable cluster; 1 where there are no clusters."""
        return 8 if self.cc >= 90 else 1

    @property
    def min_nvrtc(self) -> tuple[int, int]:
        return max(_FIRST_NVRTC.get(self.cc, (12, 0)), (12, 9 * (self.suffix == "f")))


SM90A = Arch(90)
