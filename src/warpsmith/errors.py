"""The exceptions that warpsmith defines. Bad arguments raise the built-in ValueError and TypeError."""

from collections.abc import Iterable
from typing import Any


class TraceError(Exception):
    """A kernel's Python does something that has no meaning on the device."""


class SimulationError(RuntimeError):
    """The simulator caught a kernel doing something that would fault, hang or corrupt data on a GPU."""


class DeadlockError(SimulationError):
    """Every warp that is left waits for something that can no longer happen."""


class CompileError(RuntimeError):
    """NVRTC is missing or unsuitable, or refused a kernel."""


class DriverError(RuntimeError):
    """The CUDA driver is missing, or a call to it failed."""


def either(choices: Iterable[Any]) -> str:
    """Their names, as a message lists them: "bf16, f16 or f32"."""
    *others, last = (one.name for one in choices)
    return f"{', '.join(others)} or {last}" if others else str(last)
