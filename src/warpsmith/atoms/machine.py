"""How an atom is declared, and what its meaning may ask of the simulated machine."""

from collections.abc import Callable, Generator, Hashable, Iterator
from typing import Any, Literal, NamedTuple, Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray

from ..dtypes import DType, u32, u64
from ..ir import Address, Atom, Location, Operand, Registers

T = TypeVar("T")
Space = Literal["global", "shared"]
Array = NDArray[Any]
Lanes = Array | list[int]
ALL_LANES = np.arange(32)

SHARED, GLOBAL, DESCRIPTOR = Address(u32), Address(u64), Address(u64)

CLUSTER_RANK_SHIFT = 24
"""A shared address carries the rank of the block that owns it, from this bit up."""


def atom(
    ptx: str = "",
    *,
    name: str = "",
    cuda: str = "",
    result: DType | Registers | None = None,
    pure: bool = False,
    **operands: Operand,
) -> Callable[[Callable[..., Any]], Atom]:
    """Make an atom of the decorated function, which is its meaning.

    The meaning gets a scalar operand as a Python int if it is uniform and as an array over the 32 lanes if not, and a
    register array as an array of (register, lane).
    """
    return lambda meaning: Atom(name or meaning.__name__, operands, result, meaning, ptx, cuda, pure)


class Site(NamedTuple):
    """An instruction as one warp runs it: all that a report says about a party to a fault."""

    who: str
    location: Location
    what: str
    advice: str
    """How to be ordered after it."""


class Fault(Exception):
    """Raised by a meaning. The simulator adds the warp and the kernel's Python line, and those of the `other` party."""

    def __init__(self, message: str, other: Site | None = None) -> None:
        super().__init__(message)
        self.other = other


class Event(NamedTuple):
    """The end of an asynchronous unit's `number`th piece of work: a barrier's phase, or a queue's group."""

    unit: Hashable
    number: int


class Hold(NamedTuple):
    """An asynchronous operation has its source and destination `until` a thread learns that it has ended."""

    what: str
    until: Event
    advice: str
    async_proxy: bool = True


class Wait(NamedTuple):
    """Yielded by a meaning to suspend its warp."""

    ready: Callable[[], bool]
    describe: Callable[[], str]


Blocking = Generator[Wait, None, None]


class Cells(Protocol):
    """Places in memory, of equal width, already checked against their bounds."""

    def get(self, dtype: np.dtype[Any]) -> Array:
        """The contents: the shape of the addresses, then the elements of one cell."""

    def set(self, data: Array) -> None: ...

    def poison(self) -> None: ...


class Scope(Protocol):
    """A warp, a block or a cluster."""

    def unit(self, kind: type[T]) -> T:
        """This scope's one instance of a piece of hardware state."""

    @property
    def running(self) -> int:
        """How many of its warps have not ended."""


class Cluster(Scope, Protocol):
    size: int
    cancelled: Iterator[int]
    """Each step cancels a cluster that has not started, and gives the index of its first block."""


class Block(Scope, Protocol):
    index: tuple[int, ...]
    grid: tuple[int, ...]
    rank: int


class Clock(Protocol):
    """What each lane of a warp knows to have happened. Two pieces of knowledge combine by `numpy.maximum`."""

    def release(self, lanes: Lanes) -> Array:
        """All that these lanes know and have done, for others to `acquire`."""

    def acquire(self, lanes: Lanes, knowledge: Array) -> None: ...

    def learn(self, lanes: Lanes, event: Event) -> None: ...

    def only(self, event: Event) -> Array:
        """Knowledge of one event and nothing else."""

    def count(self, lanes: Lanes, unit: Hashable) -> int:
        """How many of the unit's events all these lanes know of."""

    def now(self, lane: int) -> Event:
        """What the lane has done so far, as an event that its next `release` makes known."""

    def fence_proxy(self, lanes: Lanes) -> None:
        """Make the writes that these lanes know of visible to the async proxy."""


class Warp(Scope, Protocol):
    index: int
    active: Array
    """Which of the 32 lanes run this instruction."""
    checks: bool
    """Whether the ordering checks are on."""

    @property
    def block(self) -> Block: ...

    @property
    def cluster(self) -> Cluster: ...

    @property
    def clock(self) -> Clock: ...

    def site(self) -> Site: ...

    def reading(self, space: Space, addresses: Array, width: int, lanes: Lanes, hold: Hold | None = None) -> Cells:
        """`lanes` has the lane of each address or, for a bulk operation, the lanes that issue it."""

    def writing(self, space: Space, addresses: Array, width: int, lanes: Lanes, hold: Hold | None = None) -> Cells: ...

    def settler(self, addresses: Array, width: int, lanes: Lanes) -> Callable[[], None]:
        """What to call when a held write to shared memory becomes an ordinary one by these lanes."""

    def name_of(self, address: int, width: int) -> str:
        """Check a shared address, and name its buffer; with a barrier's width, its element too: `full[2]`."""

    def in_background(self, work: Callable[[], None], hold: Hold) -> None:
        """Do `work` as late as possible: when no warp can move."""

    def keep_alive(self, rank: int, name: str, until: Event, hold: Hold | None = None) -> None:
        """The block of that rank may not end before it knows of this event, as its `name` is in use."""

    def lend_registers(self, hold: Hold) -> None:
        """This instruction's `InOut` registers belong to an asynchronous operation."""

    def fence_registers(self) -> None: ...


def some(flags: Array) -> bool:
    """`flags.any()` for booleans. On a warp's worth of them, NumPy's reductions take ten times as long."""
    return 1 in flags.tobytes()


def every(flags: Array) -> bool:
    return 0 not in flags.tobytes()


def bounds(numbers: Array) -> tuple[int, int]:
    """The least and the greatest, likewise without a reduction."""
    return numbers.item(numbers.argmin()), numbers.item(numbers.argmax())


def active_lanes(warp: Warp) -> Array:
    return warp.active.nonzero()[0]


def lanes(value: Any) -> Array:
    """A scalar operand as an array over the lanes, uniform or not."""
    return value if isinstance(value, np.ndarray) else np.array(value).repeat(32)


def each_lane(warp: Warp, *operands: Any) -> Iterator[tuple[Any, ...]]:
    """For each active lane: its number, then its operands."""
    for lane in active_lanes(warp).tolist():
        yield lane, *(value[lane].item() if isinstance(value, np.ndarray) else value for value in operands)


def converged(warp: Warp) -> None:
    if not every(warp.active):
        raise Fault(f"all 32 lanes must run this instruction together, and {warp.active.sum()} do")


def uniform(value: Any, what: str) -> Any:
    if not isinstance(value, np.ndarray):
        return value
    if some(value != value[0]):
        raise Fault(f"{what} must be the same in every lane")
    return value[0].item()


def swizzled(addresses: Array, span: int) -> Array:
    """What TMA and wgmma do to an address: XOR its 16-byte chunk within `span` bytes with its 128-byte line."""
    return addresses ^ ((addresses >> 3) & (span - 16)) if span > 16 else addresses
