"""Which operators to export, as jobs that processes can share: tracing holds the GIL."""

import multiprocessing
import signal
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from typing import Any, Literal, NamedTuple

from ..arch import Arch
from ..operators import cost, selection, tuned, verified
from ..runtime.simulator import Simulator
from ..tuning.compiling import cores
from ..tuning.epilogue_text import EpilogueText
from ..tuning.shapes import Shape
from ..tuning.workload import Workload, matching
from .interfaces import Interface
from .launchers import ExportedKernel
from .plans import ExportedPlan, kernels_of, plan


class Request(NamedTuple):
    prefix: str = "ws"
    epilogue: EpilogueText | None = None
    match: str | None = None
    every: bool = False
    """Whether to go beyond the menu, and beyond the best for a shape."""
    is_bundle: bool = False


class Job(NamedTuple):
    request: Request
    shape: Shape
    arch: Arch
    """With a suffix, it is for that target's kernels that have not run on hardware. Without, it is for the rest."""
    pick: Literal["menu", "best", "last resort"]

    def workload(self) -> Workload:
        return self.shape.workload(Simulator(cost.H100.sms, arch=self.arch), self.request.epilogue)

    def operators(self, workload: Workload, every: bool) -> Sequence[Any]:
        """Best first."""
        if self.arch.suffix:
            return list(filter(verified.is_unproved, workload.operators(every)))
        return selection.proved(workload.problem, workload.device, every)

    def interface(self) -> Interface:
        name = self.shape.function_name() + "_epilogue" * bool(self.request.epilogue)
        return Interface.of(
            self.request.prefix, name, self._replace(shape=self.shape.function()).workload().signature()
        )


class Winner(NamedTuple):
    """Where tuning has put a plan ahead of the cost model's choice."""

    card: str
    sizes: tuple[tuple[str, int], ...]


class Done(NamedTuple):
    plans: list[tuple[ExportedPlan, list[Winner]]]
    kernels: list[ExportedKernel]
    """Those of the plans, and in a bundle any others that Python would launch for this very shape."""


def jobs(request: Request, shapes: Sequence[Shape], archs: Sequence[Arch], are_sized: bool) -> list[Job]:
    """Unless they `are_sized`, the shapes stand for every size. Each function also gets a plan for any strides."""
    functions = dict.fromkeys(shape.function() for shape in shapes)
    found: list[Job] = []
    for arch in dict.fromkeys([*(Arch(x.cc) for x in archs), *(x.specific for x in archs)]):
        found += (
            Job(request, x.in_blocks(), arch, "best") if are_sized else Job(request, x.example(), arch, "menu")
            for x in shapes
        )
        found += (Job(request, x.example(ragged=True), arch, "last resort") for x in functions if not arch.suffix)
    return found


def run(jobs: Sequence[Job]) -> Iterator[Done]:
    """In order. Ctrl-C is left to this process."""
    workers = min(cores(), len(jobs) // 2)
    if workers < 2:
        yield from map(_do, jobs)
        return
    context, ignoring = multiprocessing.get_context("spawn"), (signal.SIGINT, signal.SIG_IGN)
    pool = ProcessPoolExecutor(workers, context, signal.signal, ignoring)
    try:
        yield from pool.map(_do, jobs)
    finally:
        pool.shutdown(cancel_futures=True)


def _do(job: Job) -> Done:
    workload, interface, request, done = job.workload(), job.interface(), job.request, Done([], [])
    is_last_resort = job.pick == "last resort"
    offered = list(matching(job.operators(workload, request.every), request.match).values())
    count = 1 if is_last_resort or (job.pick == "best" and not request.every) else None
    winners: dict[Any, list[Winner]] = {operator: [] for operator in offered[:count]}
    if job.pick == "best":
        partners = (x for operator in offered[:count] for x in operator.partners(workload.problem))
        winners |= {operator: [] for operator in matching(partners, request.match).values()}
        tunable = matching(job.operators(workload, every=True), request.match)
        sizes = tuple(x for x in workload.signature().sizes.items() if x[0] not in interface.bounds)
        for card in sorted(tuned.saved()):
            if (name := tuned.winner_on(card, workload.problem)) in tunable:
                winners.setdefault(tunable[name], []).append(Winner(card, sizes))

    for operator, wins in winners.items():
        done.plans.append((exported := plan(operator, workload, interface, is_last_resort), wins))
        done.kernels.extend(exported.kernels)
        if request.is_bundle and job.pick == "best":
            programs = operator.programs(workload.problem, workload.device)
            done.kernels.extend(kernels_of(operator, programs, interface))
    return done
