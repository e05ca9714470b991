"""The checks themselves. They run in a process of their own, and say what they are about to do before they do it."""

from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...operators import subjects, verified
from ...runtime.cuda import CudaDevice
from ...runtime.program import Program
from ..bench import Bench
from ..compiling import compile_all
from ..workload import name_of
from . import cases
from .cases import Trial
from .exact import ExactGemm

_MARGIN = 2**16
_REPEATS = 3
"""Launches in a row, so that one's set-up overlaps another's tail, and finds the scratch memory as that left it."""


class Step(NamedTuple):
    stage: str
    what: str
    done: int = 0
    total: int | None = None
    is_on_gpu: bool = False


class Outcome(NamedTuple):
    fault: str | None
    subjects: set[str]


Tell = Callable[[Step | Outcome], None]


def check(device: CudaDevice, tell: Tell) -> None:
    """Any error ends it, as one on the GPU spoils the whole context."""
    verified.ON_TRIAL.add(device)
    trials: list[Trial] = []

    def programs() -> Iterator[Program]:
        for trial in cases.trials(device):
            trials.append(trial)
            for operator in (cases.portable(trial.workload), *trial.operators):
                tell(Step("tracing", f"tracing {name_of(operator)} for {trial.title}"))
                yield from operator.programs(trial.workload.problem, device)

    compile_all(programs(), lambda done, total: tell(Step("compiling", "compiling", done, total)))
    for done, trial in enumerate(trials):
        step = Step("checking", f"preparing {trial.title}", done, len(trials))
        _against_portable(trial, device, tell, step)
        if trial.is_small:
            _against_float64(trial, device, tell, step)
    tell(Step("checking", "finishing", len(trials), len(trials)))


def _against_portable(trial: Trial, device: CudaDevice, tell: Tell, step: Step) -> None:
    """Whole buffers are compared, so what the portable kernel leaves poisoned must stay so."""
    tell(step)
    given = trial.workload
    with closing(Bench(ExactGemm(given.recipe, given.arguments, given.options), device, 1, _MARGIN)) as bench:
        run = partial(_run, bench, trial, tell, step, 1)
        expected = run(cases.portable(given))
        for operator in trial.operators:
            wrong = sum(_differences(x, expected[slot]) for slot, x in run(operator).items())
            tell(
                _outcome(operator, trial, f"{wrong:,} element(s) differ from the portable kernel's" if wrong else None)
            )


def _against_float64(trial: Trial, device: CudaDevice, tell: Tell, step: Step) -> None:
    """Random values have the low bits and the range that small whole numbers lack."""
    tell(step)
    with closing(Bench(trial.workload, device, 1, _MARGIN)) as bench:
        judge = trial.workload.judge(bench.on_host(bench.initial))
        for operator in trial.operators:
            is_right, error = judge(bench.on_host(_run(bench, trial, tell, step, _REPEATS, operator)))
            tell(_outcome(operator, trial, None if is_right else f"a relative error of {error:.1e} on random values"))


def _run(bench: Bench, trial: Trial, tell: Tell, step: Step, count: int, operator: Any) -> dict[int, NDArray[Any]]:
    what = f"{name_of(operator)} on {trial.title}"
    tell(step._replace(what=f"loading {what}"))
    (call,) = bench.calls(operator)
    tell(step._replace(what=what, is_on_gpu=True))
    results = bench.results(lambda: [call(0) for _ in range(count)])
    tell(step._replace(what=f"judging {what}"))
    return results


def _differences(actual: NDArray[Any], expected: NDArray[Any]) -> int:
    """A zero's sign does not count."""
    bits = f"u{actual.itemsize}"
    differ = actual.view(bits) != expected.view(bits)
    return int(np.count_nonzero(actual[differ] != expected[differ])) if differ.any() else 0


def _outcome(operator: Any, trial: Trial, fault: str | None) -> Outcome:
    described = fault and f"{name_of(operator)} on {trial.title}: {fault}"
    return Outcome(described, subjects.of(operator, trial.workload.problem))
