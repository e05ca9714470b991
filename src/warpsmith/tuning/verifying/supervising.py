"""Running a card's checks in a child process, which may hang, crash or spoil its context without harm to this one."""

import multiprocessing
import os
import signal
from collections.abc import Callable
from math import ceil
from multiprocessing.connection import Connection

from ...operators.verified import Record
from ...runtime.cuda import gpu
from .checking import Outcome, Step, check

_HOST_SECONDS = 300.0
"""For any one step that is not on the GPU, such as a compilation on a busy machine."""
_GRACE = 10
"""Seconds for a process to end."""


def verify(index: int, time_limit: float, progress: Callable[[Step], object]) -> Record:
    """`time_limit` is the seconds that one kernel may take."""
    context = multiprocessing.get_context("spawn")
    receiver, sender = context.Pipe(duplex=False)
    child = context.Process(target=_child, args=(index, time_limit, sender), daemon=True)
    child.start()
    sender.close()
    step, outcomes, ending = Step("starting", "starting"), list[Outcome](), None
    try:
        while ending is None:
            if not receiver.poll(limit := _limit(step, time_limit)):
                ending = f"it did not finish in {limit:g} s, and was stopped"
            elif isinstance(message := receiver.recv(), Step):
                progress(step := message)
            elif isinstance(message, Outcome):
                outcomes.append(message)
            else:
                ending = message
    except (EOFError, OSError):
        child.join(_GRACE)
        ending = f"the process died ({_cause(child.exitcode)})"
    finally:
        child.kill()
        child.join(_GRACE)
        receiver.close()
    failures = [f"{step.what}: {ending}"] * bool(ending) + [x.fault for x in outcomes if x.fault]
    failures += ["no kernel was checked"] * (not failures and not outcomes)
    return Record(len(outcomes), failures, set() if failures else {x for each in outcomes for x in each.subjects})


def _child(index: int, time_limit: float, sender: Connection) -> None:
    """Its last message is an error's text, or an empty one."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    for name in ("WARPSMITH_BUNDLE", "WARPSMITH_DEBUG"):  # with these, other code than calls get would be checked
        os.environ.pop(name, None)

    def tell(message: Step | Outcome) -> None:
        if isinstance(message, Step):  # should the parent be killed, a kernel that hangs must not keep the card
            signal.alarm(ceil(_limit(message, time_limit)) + _GRACE)
        sender.send(message)

    try:
        check(gpu(index), tell)
    except Exception as error:
        sender.send(f"{type(error).__name__}: {' '.join(str(error).split())[:400]}")
    else:
        sender.send("")


def _limit(step: Step, time_limit: float) -> float:
    return time_limit if step.is_on_gpu else max(time_limit, _HOST_SECONDS)


def _cause(status: int | None) -> str:
    return signal.strsignal(-status) or "" if status and status < 0 else f"status {status}"
