"""The simulator as a device: where host arrays run."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from typing import Any

from ..arch import KNOWN_CCS, SM90A, Arch
from ..sim import simulate
from .printing import printed
from .program import Array, Launch, Program


@dataclass(frozen=True)
class Simulator:
    sms: int = 4
    time_limit: float | None = 60.0
    checks: bool = True
    arch: Arch = SM90A

    name = "the simulator"

    def prepare(self, program: Program, arguments: Sequence[Array | int | float], max_sms: int | None = None) -> Launch:
        kernel, sms = program.kernel, min(self.sms, max_sms or self.sms)
        bound = program.bind(arguments, max(sms // kernel.cluster, 1) * kernel.cluster)

        def launch(stream: int, values: Sequence[Any]) -> None:
            given = bound | dict(zip(kernel.arguments, values, strict=True))
            with ExitStack() as stack:
                if kernel.messages:
                    given[kernel.log] = stack.enter_context(printed(kernel, bound)).address
                simulate(kernel, given, self.checks)

        return launch

    def admit(self, what: str, seconds: float) -> None:
        """Refuse at once what would take too long."""
        if self.time_limit is not None and seconds > self.time_limit:
            raise ValueError(
                f"{what} is on the host, so it would run in the simulator, for about {seconds:,.0f} s. Move the arrays "
                "to a GPU, or call it inside `with warpsmith.simulator(time_limit=None):` to wait that long"
            )


settings = ContextVar("simulator", default=Simulator())  # noqa: B039 (it is frozen)
_UNCHANGED: Any = object()


@contextmanager
def simulator(
    *, sms: int = _UNCHANGED, time_limit: float | None = _UNCHANGED, checks: bool = _UNCHANGED, cc: int = _UNCHANGED
) -> Iterator[None]:
    """Change, for this block, the simulated GPU that host arrays run on.

    `sms` is its number of multiprocessors, 4 by default. `time_limit` is the estimated run time in seconds above which
    an operation is refused: 60 by default, and None for no limit. `checks=False` turns off the ordering checks.
    `cc` is its compute capability, 90 by default: with 100 or 120, calls run the kernels made for Blackwell.
    """
    if sms is not _UNCHANGED and not (isinstance(sms, int) and sms > 0):
        raise ValueError(f"`sms` must be a positive int, not {sms!r}")
    if time_limit not in (_UNCHANGED, None) and not (isinstance(time_limit, int | float) and time_limit > 0):
        raise ValueError(f"`time_limit` must be a positive number of seconds or None, not {time_limit!r}")
    if cc is not _UNCHANGED and not (isinstance(cc, int) and cc in KNOWN_CCS):
        raise ValueError(f"`cc` must be one of {', '.join(map(str, KNOWN_CCS))}, not {cc!r}")
    arch = cc if cc is _UNCHANGED else Arch(cc)
    changes: dict[str, Any] = {"sms": sms, "time_limit": time_limit, "checks": checks, "arch": arch}
    token = settings.set(replace(settings.get(), **{k: v for k, v in changes.items() if v is not _UNCHANGED}))
    try:
        yield
    finally:
        settings.reset(token)
