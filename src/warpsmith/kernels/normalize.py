"""The passes that apply what is known of whole rows. Those rows are counted through all the batches."""

from collections.abc import Iterator
from itertools import cycle

from ..dtypes import f32
from ..lang import Tensor, Value, block_index, launch, minimum, wait_for_previous_kernel
from ..parts.epilogue.summaries import exp
from .sweep import Run, Sweep, Tiles


def rescale_terms(sweep: Sweep, width: int, pieces: Tensor, pivots: Tensor, gains: Tensor, out: Tensor) -> None:
    """Makes a softmax of the `Exponentials` in `out`, whose pieces are `width` columns each."""
    for run, terms, row, (pivot, gain) in _swept(sweep, out, pivots, gains):
        largest = pieces[row, 0, minimum(run.k // width, pieces.shape[2] - 1)]
        run.store(out, (terms * (exp(largest - pivot) * gain)).to(out.dtype))


def normalize(
    sweep: Sweep, x: Tensor, means: Tensor, gains: Tensor, weight: Tensor | None, bias: Tensor | None, out: Tensor
) -> None:
    """out = (x - mean) * gain * weight + bias. It may be `x`."""
    for run, values, _, (mean, gain) in _swept(sweep, x, means, gains):
        values = (values - mean) * gain
        values = values * run.load(weight, sweep.length).to(f32) if weight else values
        values = values + run.load(bias, sweep.length).to(f32) if bias else values
        run.store(out, values.to(out.dtype))


def _swept(sweep: Sweep, matrix: Tensor, *vectors: Tensor) -> Iterator[tuple[Run, Value, Value, list[Value]]]:
    """This thread's runs, each with its values, its row and that row's entries. All are loaded before any is given."""
    tiles, m = Tiles(sweep, *matrix.shape), matrix.shape[0]
    launch(blocks=tiles.count, threads=sweep.threads)
    wait_for_previous_kernel()
    runs = tiles.runs(block_index())
    loaded = [run.load(matrix, sweep.length) for run in runs]
    rows = [run.batch * m + minimum(run.row, m - 1) for run in (runs if sweep.vertical else runs[:1])]
    entries = [(row, [x[row] for x in vectors]) for row in rows]
    for run, values, (row, own) in zip(runs, loaded, cycle(entries)):
        yield run, values.to(f32), row, own
