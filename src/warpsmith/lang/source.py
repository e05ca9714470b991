"""What the tracer learns from the Python stack: the author's lines, and the author's names."""

import contextlib
import dis
import os
import sys
from collections.abc import Callable
from types import FrameType
from typing import Any

from .. import layout
from ..ir import Frame, Location

_INTERNAL = (os.path.dirname(__file__) + os.sep, os.path.dirname(layout.__file__) + os.sep, contextlib.__file__)


class Named:
    """Something that takes the name of the first Python variable that holds it."""

    __slots__ = ()

    def _adopt(self, name: str) -> None:
        raise NotImplementedError


class Stack:
    """The author's frames, from the kernel function inwards."""

    def __init__(self, root: FrameType) -> None:
        self.root = root
        self.seen: dict[FrameType, tuple[int, Frame]] = {}
        """Each frame's instruction and line at the last call. Python searches for a line, so it is asked seldom."""

    def frames(self) -> list[FrameType]:
        frames = []
        frame: FrameType | None = sys._getframe(1)
        while frame is not None and frame is not self.root:
            if not frame.f_code.co_filename.startswith(_INTERNAL):
                frames.append(frame)
            frame = frame.f_back
        return frames[::-1]

    def locate(self) -> Location:
        """The current lines. On the way, name whatever the frames that moved since the last call have bound."""
        seen, now = self.seen, {}
        for frame in self.frames():
            place = seen.get(frame)
            if place is None or place[0] != frame.f_lasti:
                place = frame.f_lasti, Frame(frame.f_code.co_filename, frame.f_lineno, frame.f_code.co_qualname)
            now[frame] = place
        for frame in seen | now:
            if frame not in seen or frame not in now or seen[frame][1] != now[frame][1]:
                _adopt_names(frame.f_locals)
        self.seen = now
        return Location([line for _, line in now.values()])


def _adopt_names(scope: dict[str, Any]) -> None:
    for bindings in (getattr(scope.get("self"), "__dict__", {}), scope):
        for name, held in bindings.items():
            if isinstance(held, Named) and name not in ("self", "_"):
                held._adopt(name.lstrip("_"))


class Bindings:
    """The author's local variables as a traced loop begins."""

    def __init__(self, stack: Stack, matters: Callable[[object], bool]) -> None:
        self.before = [
            (frame, frame.f_lasti, {name: held for name, held in frame.f_locals.items() if matters(held)})
            for frame in stack.frames()
        ]

    def carried(self) -> tuple[str, Location] | None:
        """A name that the body read and then rebound: Python would carry it round, and a trace cannot."""
        for frame, start, before in self.before:
            for name, held in before.items():
                if frame.f_locals.get(name, held) is not held and (line := _rebound_after_read(frame, start, name)):
                    return name, Location([Frame(frame.f_code.co_filename, line, frame.f_code.co_qualname)])
        return None


def _rebound_after_read(frame: FrameType, start: int, name: str) -> int | None:
    read = False
    for instruction in dis.get_instructions(frame.f_code):
        if instruction.offset <= start or not ("FAST" in instruction.opname or "DEREF" in instruction.opname):
            continue
        # Python 3.13 fuses two accesses into one instruction, such as STORE_FAST_LOAD_FAST.
        actions = [word for word in instruction.opname.split("_") if word in ("LOAD", "STORE")]
        names = instruction.argval if isinstance(instruction.argval, tuple) else (instruction.argval,)
        for action, accessed in zip(actions, names, strict=False):
            if accessed == name and action == "STORE":
                return (instruction.positions and instruction.positions.lineno) if read else None
            read |= accessed == name
    return None
