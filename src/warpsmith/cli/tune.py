"""`warpsmith tune`."""

from collections.abc import Sequence

import typer

from ..operators import tuned
from ..tuning import store
from ..tuning.report import Result
from ..tuning.tuner import tune_workload
from ..tuning.workload import name_of
from . import options
from .running import Job, aligned, deliver, figure, run


@options.taking(options.COLUMNS)
def tune(
    context: typer.Context,
    shapes: options.Shapes = None,
    printed: options.Printed = options.Format.table,
    output: options.Output = None,
) -> None:
    """Find the fastest operator for each shape on this GPU, and save it for later calls.

    Winners go in the file that WARPSMITH_TUNING_FILE names, or else in the cache.
    """
    options.check_outputs("--output", output or [], (".csv", ".json"), shapes)
    found = options.read_shapes(shapes, context)
    device = options.require_gpu("tune")
    try:
        store.check()
    except (OSError, ValueError) as error:
        options.fail(error, status=1)
    workloads = {shape: shape.workload(device) for shape in found}
    results, status = run([Job(shape, x, x.operators(every=True)) for shape, x in workloads.items()], _tuned)
    if results:
        card = tuned.card(device)
        deliver(results, card, printed, _table(results, card), output or [], {})
    raise typer.Exit(status)


def _tuned(job: Job) -> Result:
    shape, workload, _ = job
    measurements, untuned = tune_workload(workload), workload.operators(every=False)[0]
    return Result(shape, workload.flops, workload.bytes, measurements, name_of(workload.chosen()), name_of(untuned))


def _table(results: Sequence[Result], card: str) -> str:
    rows, saved = [["shape", "us", "TFLOP/s", "over untuned", "winner"]], 0
    for result in results:
        best = result.measurements[0]
        figures = (best.microseconds, ".2f"), (result.tflops(best), ".1f"), (result.speedup(best), ".2f")
        rows.append([str(result.shape), *(figure(*x) for x in figures), best.operator if best.microseconds else "none"])
        saved += best.microseconds is not None
    return f"{aligned(rows, left=(0, 4))}\nSaved {saved} winner(s) for {card} in {tuned.location()}\n"
