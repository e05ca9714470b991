"""Architectures as CMake spells them."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from ..arch import KNOWN_CCS, Arch


class Target(NamedTuple):
    arch: Arch
    real: bool = True
    """Whether the library holds machine code for it."""
    virtual: bool = True
    """Whether it holds PTX, which a driver can compile for later cards."""

    def __str__(self) -> str:
        return self.arch.name.removeprefix("sm_") + "-real" * (not self.virtual) + "-virtual" * (not self.real)

    @property
    def native(self) -> "Target":
        """What the card's own kernels are built for, as 103 means 103a."""
        return self._replace(arch=self.arch.specific)

    @property
    def flags(self) -> list[str]:
        """For nvcc."""
        codes = [self.arch.name] * self.real + [self.arch.virtual_name] * self.virtual
        return [f"-gencode=arch={self.arch.virtual_name},code={code}" for code in codes]

    @property
    def test(self) -> str:
        """C++ for whether `card` can run it."""
        cards = self.arch.cards
        if self.virtual and self.arch.name[-1].isdigit():
            return f"card.cc >= {cards[0]}"
        return f"(card.cc >= {cards[0]} && card.cc <= {cards[-1]})" if cards[1:] else f"card.cc == {cards[0]}"


_ARCHS = {
    f"{cc}{suffix}": Arch(cc, suffix if cc > 90 else "")
    for cc in KNOWN_CCS
    for suffix in ("", *"a" * (cc >= 90), *"f" * (cc >= 100))
}


def parse(text: str) -> list[Target]:
    """From a list such as "80;90-real;100f". Hopper's kernels need the "a" target, so 90 means 90a."""
    found = []
    for word in filter(None, re.split(r"[;,\s]+", text)) if text.strip(";, ") else [text]:
        name, _, kind = word.lower().removeprefix("sm").removeprefix("_").partition("-")
        if name not in _ARCHS or kind not in ("", "real", "virtual"):
            raise ValueError(
                f"{word!r} is not an architecture that there are kernels for. Give some of {', '.join(_ARCHS)}, "
                'separated by ";", and each with -real or -virtual if you wish'
            )
        found.append(Target(_ARCHS[name], kind != "virtual", kind != "real"))
    return merged(found)


def merged(targets: Iterable[Target]) -> list[Target]:
    """One for each architecture, in order."""
    found: dict[Arch, Target] = {}
    for arch, real, virtual in targets:
        earlier = found.get(arch, Target(arch, False, False))
        found[arch] = Target(arch, earlier.real or real, earlier.virtual or virtual)
    return in_order(found.values())


def in_order(targets: Iterable[Target]) -> list[Target]:
    return sorted(set(targets), key=lambda target: (target.arch.cc, target.arch.suffix))
