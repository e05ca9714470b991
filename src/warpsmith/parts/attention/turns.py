"""Consumers that issue their MMAs in a fixed order, so that one's softmax runs under another's products."""

from collections.abc import Iterator
from contextlib import contextmanager

from ...lang import Mbarriers, Value, elect_one, thread_index, variable, when


class Turns:
    """With one member it does nothing. Make it before the rings, whose synchronisation also publishes its barriers."""

    def __init__(self, members: int) -> None:
        self.members = members
        if members > 1:
            self.barriers = Mbarriers(members)
            with when(thread_index() == 0):
                for member in range(members):
                    self.barriers[member].init(4)

    def join(self, member: Value) -> None:
        self.member, self.parity = member, variable((member == 0) * 1)  # parity 1 passes at once on a fresh barrier

    @contextmanager
    def taken(self) -> Iterator[None]:
        if self.members > 1:
            self.barriers[self.member].wait(self.parity)
        yield
        if self.members > 1:
            with when(elect_one()):
                self.barriers[(self.member + 1) % self.members].arrive()
            self.parity ^= 1
