"""`warpsmith doctor --verify`, and where a card stands."""

from collections.abc import Callable, Sequence

from ..export.switch import VARIABLE, entry
from ..operators import verified
from ..runtime import nvrtc
from ..runtime.cuda import CudaDevice
from ..tuning.store import require_writable
from ..tuning.verifying.cases import native_families
from ..tuning.verifying.checking import Step
from ..tuning.verifying.supervising import verify
from .running import progress_bar

_FAILURES_SHOWN = 10


def run(cards: Sequence[CudaDevice], time_limit: float) -> None:
    """They are of one kind, which passes only if each does. Raises ValueError if the result cannot be recorded."""
    path = verified.location(cards[0], "{}.{}".format(*nvrtc.version()))
    _writing(lambda: path.parent.mkdir(mode=0o700, parents=True, exist_ok=True))
    _writing(lambda: require_writable(path))
    for card in cards:
        if (record := _verify(card, time_limit)).failures:
            break
    _writing(lambda: verified.save(card, record))


def standing(card: CudaDevice) -> str:
    """Raises ValueError for a failure, or a record that cannot be used."""
    is_gated = any(map(verified.is_unproved, native_families(card.cc)))
    fallback = "calls get the portable ones" if is_gated else "calls get them, as they have run on hardware"
    found = []
    for compiler in verified.compilers(card):
        record, path = verified.read(card, compiler), verified.location(card, compiler)
        if record is None:
            state = f"have {verified.NOT_RUN} and " * is_gated + f"are not verified with NVRTC {compiler}"
            return f"its own {state}; {fallback}. To check them, run {verified.COMMAND}"
        if record.failures:
            summary = f"its own failed {len(record.failures)} check(s), which is a bug; {fallback}. See {path}"
            raise ValueError("\n".join([summary, *record.failures[:_FAILURES_SHOWN]]))
        found.append(f"its own passed {record.checks} checks with NVRTC {compiler}, as {path} records")
    switch = f"For a generated library to use them too, set {VARIABLE}='{entry(card.kind)}'"
    return "\n".join([*found, *[switch] * is_gated])


def _verify(card: CudaDevice, time_limit: float) -> verified.Record:
    with progress_bar() as bar:
        task = bar.add_task("", total=None)

        def show(step: Step) -> None:
            bar.update(task, description=f"GPU {card.index}: {step.stage}", completed=step.done, total=step.total)

        return verify(card.index, time_limit, show)


def _writing(write: Callable[[], None]) -> None:
    try:
        write()
    except OSError as error:
        raise ValueError(
            f"the result cannot be recorded in {verified.folder()} ({error.strerror}); set WARPSMITH_VERIFIED_DIR to a "
            "folder that can be written"
        ) from None
